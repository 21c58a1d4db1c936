"""The timestamp grammar."""

import pytest

from offnominal.agents.timestamps import TimeParser, format_timestamp, infer_time_unit, parse_timestamp
from offnominal.models.errors import InvalidRecordError


def test_timestamp_is_formatted_as_rfc_3339():
    assert format_timestamp(1_800_000_000.25) == "2027-01-15T08:00:00.250000Z"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1970/01/01 12:00 AM", 0),
        ("1970/01/01 12:00 PM", 43_200),
        ("1970-01-01 01:00:00.000000 PM +01:00", 43_200),
        ("1970/01/01 24:00", 86_400),
        ("1970-01-01 23:59:60", 86_400),
        ("1970/01/01 00:00:01,5 -00:30", 1801.5),
        ("02.01.1970", 86_400),
        ("02/02/1970", 32 * 86_400),
    ],
)
def test_boundary_timestamp_is_parsed(text, expected):
    assert parse_timestamp(text) == expected


def test_ambiguous_date_order_is_rejected():
    with pytest.raises(InvalidRecordError, match="day or the month first"):
        parse_timestamp("05/01/2027 08:00")


@pytest.mark.parametrize(
    "text",
    ["", "08:00:00", "2027-02-30", "2027/01/15 25:00", "2027/01/15 08:00:61", "2027/01/15 08:00 +25:00", ", " * 10**6],
    ids=lambda text: text[:30],
)
def test_invalid_timestamp_is_rejected(text):
    with pytest.raises(InvalidRecordError, match="is not ISO 8601") as error_info:
        parse_timestamp(text)
    assert error_info.value.reason == "bad_time"


@pytest.mark.parametrize(
    ("count", "expected_unit"),
    [(5, "seconds"), (1.8e9, "seconds"), (5e10, None), (1.8e12, "milliseconds"), (1.8e18, "nanoseconds"), (1e20, None)],
)
def test_time_unit_is_inferred_from_magnitude(count, expected_unit):
    assert infer_time_unit(count) == expected_unit


@pytest.mark.parametrize(
    ("time_format", "value", "expected"),
    [
        ("day-first", "02/01/1970 01:00", 86_400),
        ("month-first", "02/01/1970 01:00", 31 * 86_400),
        ("milliseconds", 1500, 1.5),
        ("days", 25_570.5, 86_400 + 11 * 3600),
        ("%Y%m%d%H%M%S", 19700102010000, 86_400),
        ("%Y%m%d %H %Z", "19700102 00 UTC", 86_400),
    ],
)
def test_time_format_and_zone_apply_to_a_single_value(time_format, value, expected):
    assert TimeParser("Europe/Berlin", time_format).parse_value(value) == (expected, 0)
