import polars as pl
import pytest

from offnominal.daemon.engines.categories import find_categories
from offnominal.daemon.tables import open_table
from offnominal.models.errors import InputFileError


def find_labels(*batches):
    tables = [open_table(pl.DataFrame({"mode": cells, "x": 1})) for cells in batches]
    return find_categories(tables, [tables[0].read_first_batch()], ["mode"]).get("mode")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([True, False, None], ["false", "true"]),
        (["Idle", "CRUISE", "idle", "Bad Input", "N/A", "None"], ["cruise", "idle", "none"]),
        (["UP", "5", "15.0", "5"], ["15", "5", "up"]),
        (["0", "1", "Bad Input"], None),
        (["0", "1"] * 10 + ["Sensor fault"], None),
        ([*map(str, range(20)), *["Sensor fault"] * 10], None),
    ],
)
def test_condition_with_text_gets_labels(cells, expected):
    assert find_labels(cells) == expected


def test_label_that_first_occurs_in_a_later_batch_is_found():
    assert find_labels(["idle"], ["cruise"]) == ["cruise", "idle"]


def test_condition_with_many_labels_is_rejected():
    with pytest.raises(InputFileError, match="'mode' has 11 distinct values"):
        find_labels(list("abcdefghijk"))
