"""Names, values and times of live frames, as gateways write them."""

from datetime import UTC, datetime

import numpy as np
import orjson
import pytest

from offnominal.agents.engines.field_parser import TimeOptions
from offnominal.agents.engines.frames import Columns
from offnominal.agents.engines.parsing import FrameParser
from offnominal.agents.readings import UNSEEN_CODE
from tests.support.factories import Record

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
COLUMNS = Columns("t", "unit", [], ["x"])


def parse_values(values, columns=COLUMNS, **time_options):
    records = [Record(orjson.dumps(value), offset, b"key", NOW * 1000) for offset, value in enumerate(values)]
    return FrameParser(columns, TimeOptions(**time_options)).parse(records)


@pytest.mark.parametrize("word", ["Bad Input", "N/A", "I/O Timeout", "[-11059] No Good Data For Calculation"])
def test_status_word_is_a_counted_missing_reading(word):
    parsed = parse_values([{"t": NOW, "x": word, "y": 2}], Columns("t", None, [], ["x", "y"]))
    np.testing.assert_array_equal(parsed.frames.values, [[np.nan, 2]])
    assert parsed.status_word_count == 1


def test_status_word_is_counted_once_in_an_array_and_across_batches():
    parser = FrameParser(Columns("t", None, ["mode"], ["x"], {"mode": ["climb"]}))
    frames = [{"t": NOW, "mode": "Bad Input", "x": 1}, {"t": NOW, "mode": "climb", "x": "Bad Input"}]
    assert [parser.parse([Record(orjson.dumps(frames))]).status_word_count for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("signal_name", ["x", "X"], ids=["fast path", "general path"])
@pytest.mark.parametrize(
    ("labels", "values", "expected_codes"),
    [
        (["false", "true"], [True, False, "TRUE", 0, 1.0], [1, 0, 1, 0, 1]),
        (["climb", "cruise"], ["Cruise ", "climb", "hover", None], [1, 0, UNSEEN_CODE, np.nan]),
        (["2", "idle", "1"], [2, 1.0, "2"], [0, 2, 0]),
    ],
)
def test_category_is_the_index_of_its_label(signal_name, labels, values, expected_codes):
    columns = Columns("t", None, ["mode"], ["x"], {"mode": labels})
    parsed = parse_values([{"t": NOW, "mode": value, signal_name: 1.5} for value in values], columns)
    np.testing.assert_array_equal(parsed.frames.values[:, 0], expected_codes)


def test_boolean_in_a_numeric_column_is_one_or_zero():
    parsed = parse_values([{"t": NOW, "x": value} for value in (True, "False")])
    assert parsed.frames.values.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    "value",
    [
        {"HEAD.T": 5, "Unit ": "e7", "oil.main.P": 1.5},
        {"Head": {"T": 5}, "UNIT": "e7", "Oil": {"Main": {"p": 1.5}, "unused": {"p": 9}}},
        {"head": {"t": 5}, "unit": "e7", "oil.main": {"p": 1.5}},
        {"head.t": 5, "unit": "e7", "OIL.MAIN.P": 9, "oil": {"main": {"p": 1.5}}},
        {"timestamp": 5, "tags": {"Unit": "e7"}, "fields": {"OIL.main.p": 1.5}},
        {"head.t": 5, "Unit": "e7", "oil.main.p": 1.5, "n" * 100_000: 0},
    ],
    ids=["letter case", "nested", "partly nested", "exact name first", "Telegraf", "long name"],
)
def test_field_matches_its_column_in_any_case_and_nesting(value):
    frames = parse_values([value], Columns("head.t", "unit", [], ["oil.main.p"])).frames
    assert frames.assets == ["e7"]
    assert frames.times.tolist() == [5]
    assert frames.values.tolist() == [[1.5]]


def test_signal_with_a_time_like_name_does_not_block_the_record_timestamp():
    parsed = parse_values([{"t": 300.0}], Columns("time", None, [], ["T"]))
    assert parsed.frames.times.tolist() == [NOW]


@pytest.mark.parametrize("signal_name", ["x", "X"], ids=["fast path", "general path"])
@pytest.mark.parametrize(
    ("time", "options"),
    [
        ("Fri Jan 15 08:00:00 2027", {}),
        ("20270115T080000Z", {}),
        ("2027-01-15 09:00:00", {"timezone": "Europe/Berlin"}),
        ("2027-01-15 00:00:00 PST", {"timezone": "America/Los_Angeles"}),
        (NOW, {"timezone": "Europe/Berlin"}),
        ("15/01/2027 08:00", {"time_format": "day-first"}),
        (20270115080000, {"time_format": "%Y%m%d%H%M%S"}),
        ("2027-01-15T09:00:00+01:00", {"time_format": "%Y%m%d%H%M%S"}),
        (46402 + 9 / 24, {"time_format": "days", "timezone": "Europe/Berlin"}),
    ],
)
def test_time_is_read_with_the_time_options(signal_name, time, options):
    parsed = parse_values([{"t": time, "unit": "e7", signal_name: 1.5}], **options)
    assert parsed.frames.times.tolist() == [NOW]
    assert parsed.frames.values.tolist() == [[1.5]]


def test_time_options_apply_to_neither_record_timestamps_nor_row_numbers():
    assert parse_values([{"x": 1}], time_format="milliseconds").frames.times.tolist() == [NOW]
    without_time = Columns(None, None, [], ["x"])
    assert parse_values([{"_row": 7, "x": 1}], without_time, time_format="days").frames.times.tolist() == [7]


def test_zone_abbreviation_without_a_timezone_names_the_setting():
    (dead_letter,) = parse_values([{"t": "2027-01-15 00:00:00 PST", "unit": "e7", "x": 1}]).dead_letters
    assert dead_letter.reason == "bad_time"
    assert "timezone" in dead_letter.detail


def test_time_in_the_repeated_hour_has_a_fold():
    values = [
        {"t": "2026-10-25 01:30", "unit": "e7", "x": 1, "unit_": 99},
        {"t": "2026-10-25 02:30", "unit": "e7", "x": 1},
        {"T": "2026-10-25 02:30", "x": 1},
    ]
    parsed = parse_values(values, timezone="Europe/Berlin")
    assert parsed.fold_seconds.tolist() == [0, 3600, 3600]
    assert parsed.frames.times[1] == datetime(2026, 10, 25, 0, 30, tzinfo=UTC).timestamp()
