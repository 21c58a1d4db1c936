import polars as pl
import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.daemon.engines import training_input
from offnominal.daemon.engines.training_input import read_training_input
from offnominal.daemon.tables import open_table
from offnominal.models.errors import InputFileError, InvalidInputError

NO_ROLES = Columns(None, None, [], [])
FLEET_COLUMNS = Columns("t", "unit", [], [])


def build_tables(**columns):
    return [open_table(pl.DataFrame(columns))]


@pytest.fixture
def small_limits(monkeypatch):
    """Limit training to 300 rows, in blocks of 10 frames."""
    monkeypatch.setattr(training_input, "MAX_VALUES", 300 * training_input.MIN_ROW_VALUES)
    monkeypatch.setattr(training_input, "BLOCK_FRAMES", 10)


def test_signals_default_to_the_other_numeric_columns():
    tables = build_tables(t=[1, 2], mach=[0.7, 0.8], egt=[800, 801], note=["a", "b"], unused=[None, None])
    history = read_training_input(tables, Columns("t", None, ["mach"], []))
    assert history.columns.signals == ["egt"]
    assert history.excluded_columns == {"note": "not numeric", "unused": "empty"}
    assert history.frames.values.tolist() == [[0.7, 800], [0.8, 801]]


def test_column_that_is_numeric_in_a_later_table_is_a_signal():
    tables = build_tables(x=[1], y=[None]) + build_tables(x=[2], y=[3])
    assert read_training_input(tables, NO_ROLES).columns.signals == ["x", "y"]


def test_table_without_numeric_columns_is_rejected():
    with pytest.raises(InputFileError, match="no numeric column"):
        read_training_input(build_tables(note=["a"]), NO_ROLES)


def test_column_with_two_roles_is_rejected_in_any_letter_case():
    with pytest.raises(InvalidInputError, match="'t' is given two roles"):
        read_training_input(build_tables(t=[1], x=[1]), Columns("t", None, ["T"], []))


@pytest.mark.parametrize("labels", [["1", "0", None], ["TRUE", "False", "n/a"], [1.0, 0.0, None], [True, False, None]])
def test_only_confirmed_rows_are_healthy(labels):
    history = read_training_input(build_tables(x=[1, 2, 3], ok=labels), NO_ROLES, "ok")
    assert history.is_healthy.tolist() == [True, False, False]


def test_invalid_healthy_label_is_named():
    with pytest.raises(InputFileError, match="'maybe' in column 'ok'"):
        read_training_input(build_tables(x=[1], ok=["maybe"]), NO_ROLES, "ok")


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("batch_rows", [37, 1000])
def test_long_history_keeps_evenly_spaced_blocks(batch_rows):
    rows = pl.DataFrame({"t": [row // 2 for row in range(1000)], "unit": ["a", "b"] * 500, "x": 1})
    history = read_training_input([open_table(batch) for batch in rows.iter_slices(batch_rows)], FLEET_COLUMNS)
    assert history.frames.times.tolist() == [time for time in range(500) if time // 10 % 4 == 0 for _ in range(2)]
    assert history.excluded_rows == {"subsampling (1 block in 4 is used)": 740}


@pytest.mark.usefixtures("small_limits")
def test_too_many_assets_are_rejected():
    with pytest.raises(InvalidInputError, match=r"too many assets \(301\)"):
        read_training_input(build_tables(t=1, unit=range(301), x=1), FLEET_COLUMNS)


def test_column_of_mostly_status_words_is_not_a_default_signal():
    history = read_training_input(build_tables(x=["1", "Bad", "2"], y=["1", "Bad", "Bad"]), NO_ROLES)
    assert history.status_word_counts == {"x": 1}
    assert history.excluded_columns == {"y": "mostly text or status words"}


@pytest.mark.parametrize(
    ("table", "asset"),
    [
        ({"t": [1, 1, 2, 2], "what": list("abab"), "level": [1, 2, 3, 4]}, None),
        ({"t": [1, 2, 3, 4], "TagName": list("aaaa"), "Value": [1, 2, 3, 4], "quality": 192}, None),
        ({"t": [1, 1, 2, 2], "tag": list("abab"), "value": [1, 2, 3, 4]}, "tag"),
    ],
    ids=["repeated times", "first tag of many", "tags as assets"],
)
def test_long_form_without_the_options_is_rejected(table, asset):
    with pytest.raises(InputFileError, match=r"give --tag '\w+' --value '\w+'"):
        read_training_input(build_tables(**table), Columns("t", asset, [], []))


def test_tags_of_a_long_form_table_are_the_default_signals():
    rows = pl.DataFrame({"t": 1, "tag": ["mode", "a", "b"], "value": ["idle", "1", "2"], "quality": 192, "ok": 1})
    history = read_training_input([open_table(rows, tag="tag", value="value")], Columns("t", None, ["mode"], []), "ok")
    assert history.columns == Columns("t", None, ["mode"], ["a", "b"], {"mode": ["idle"]})
    assert history.frames.values.tolist() == [[0, 1, 2]]
