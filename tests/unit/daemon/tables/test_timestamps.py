"""Time columns, and their agreement with the times of live frames."""

from datetime import UTC, datetime, timedelta, timezone

import orjson
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offnominal.agents.engines.frames import Columns
from offnominal.agents.engines.parsing import FrameParser
from offnominal.daemon.tables import open_table, read_frames
from offnominal.models.errors import InputFileError, InvalidInputError
from tests.support.factories import Record, read_table_frames
from tests.unit.daemon.tables.samples import COLUMNS, DATETIMES, REFERENCE, assert_reference_frames, write_file

TIME_COLUMNS = Columns("t", None, [], ["x"])
PATTERNS = (
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y/%m/%d %H:%M:%S UTC", "%d.%m.%Y %H:%M:%S", "%Y%m%dT%H%M%SZ"),
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S", "%B %d, %Y %H:%M:%S", "%G-W%V-%uT%H:%M:%S"),
)
TIME_CELLS = {
    **{pattern: [moment.strftime(pattern) for moment in DATETIMES] for pattern in PATTERNS},
    "offset": [moment.astimezone(timezone(-timedelta(hours=3.5))).isoformat() for moment in DATETIMES],
    **{f"1e{exponent} per second": REFERENCE["time"] * 10**exponent for exponent in (3, 6, 9)},
}
SPREADSHEET_DAYS = [time / 86_400 + 25_569 for time in REFERENCE["time"]]
DIGIT_STRINGS = [f"{moment:%Y%m%d%H%M%S}" for moment in DATETIMES]


def write_with_times(directory, cells):
    return write_file(directory, REFERENCE.with_columns(time=pl.Series(cells)).write_csv())


def read_times(cells, column="t", **options):
    table = open_table(pl.DataFrame({column: cells, "x": 1.0}), **options)
    return read_frames([table], Columns(column, None, [], ["x"])).times.tolist()


def parse_as_table(cell):
    """Return the time of a table with one row, or None if it is rejected."""
    try:
        return read_times([cell])[0]
    except InputFileError:
        return None


def parse_as_frame(value):
    """Return the time of a live frame, or None if it is rejected."""
    frames, *_ = FrameParser(TIME_COLUMNS).parse([Record(orjson.dumps({"t": value, "x": 1.0}))])
    return frames.times[0] if len(frames.times) else None


@pytest.mark.usefixtures("each_batch_size")
@pytest.mark.parametrize("time_format", TIME_CELLS)
def test_time_format_is_detected(tmp_path, time_format):
    assert_reference_frames(write_with_times(tmp_path, TIME_CELLS[time_format]))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"05/01/2027 00:00:0{second}" for second in range(4)], "--time-format day-first"),
        ([f"{digit}0000000000" for digit in range(1, 5)], "seconds or milliseconds.*--time-format"),
        (["NaN", "20000000000", "30000000000", "40000000000"], "line 3.*seconds or milliseconds"),
        (SPREADSHEET_DAYS, "days.*--time-format"),
        ([46_279 + hour / 24 for hour in range(4)], "days.*--time-format"),
        (DIGIT_STRINGS, "--time-format"),
        (["13/01/2027", "14/01/2027", "01/15/2027", "16/01/2027"], "line 4: '01/15/2027'.*--time-format"),
    ],
    ids=["date order", "unit", "unit after NaN", "spreadsheet days", "hourly days", "digits", "mixed date orders"],
)
def test_ambiguous_time_error_names_the_option(tmp_path, cells, message):
    with pytest.raises(InputFileError, match=message):
        read_table_frames(write_with_times(tmp_path, cells), COLUMNS)


@pytest.mark.parametrize(
    ("cells", "time_format", "expected"),
    [
        (SPREADSHEET_DAYS, "days", REFERENCE["time"].to_list()),
        (DIGIT_STRINGS, "%Y%m%d%H%M%S", REFERENCE["time"].to_list()),
        (["02/01/1970"], "day-first", [86_400]),
        (["02/01/1970"], "month-first", [31 * 86_400]),
        (["1500"], "milliseconds", [1.5]),
    ],
)
def test_time_format_option_resolves_ambiguity(cells, time_format, expected):
    assert read_times(cells, time_format=time_format) == expected


def test_unknown_time_format_option_is_rejected():
    with pytest.raises(InvalidInputError, match="--time-format is 'iso'"):
        read_times([1], time_format="iso")


def test_small_count_in_a_column_named_for_milliseconds_is_ambiguous():
    with pytest.raises(InputFileError, match="seconds or milliseconds"):
        read_times(["1500"], column="time_ms")


@pytest.mark.usefixtures("each_batch_size")
@pytest.mark.parametrize(
    ("time_column", "expected"),
    [("date,clock,zone", [176_398, 176_399, 176_400]), ("Clock", [86_398, 86_399, 86_400])],
    ids=["several columns", "time of day"],
)
def test_time_continues_past_midnight(tmp_path, time_column, expected):
    rows = ["1970-01-02,23:59:58", "1970-01-02,23:59:59", "1970-01-03,00:00:00"]
    path = write_file(tmp_path, "Date,Clock,Zone,x\n" + "".join(f"{row},-01:00,1\n" for row in rows))
    assert read_table_frames(path, Columns(time_column, None, [], ["x"])).times.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        *("2027/01/15 09:00:00 +01:00", "2027-01-15 08:00:00 UTC", "20270115T080000Z", "20270115T0900+01"),
        *("15.01.2027 08:00", "01/15/2027 8:00:00 AM", "Fri, 15 Jan 2027 08:00:00 GMT", " 2027-01-15t08:00:00z "),
        *("2027-W02-5T08", "20270115 080000", "2027-01-15T08:00:00.0000009Z", "1800000000000", "1.8e9"),
        *("Fri Jan 15 08:00:00 2027", "Fri Jan 15 08:00:00 UTC 2027", "Fri Jan 15 09:00:00 2027 +0100"),
        *("Fri Jan 15 08:00:00 +0000 2027", "Fri Jan 15 2027 09:00:00 GMT+0100 (Central European Standard Time)"),
        *("2027-01-15 09:00:00 +0100 CET", "2027-01-15T09:00+01:00[Europe/Berlin]", "Friday, January 15, 2027 8:00 AM"),
    ],
)
def test_table_and_frame_accept_the_same_format(text):
    assert parse_as_table(text) == parse_as_frame(text) == 1_800_000_000


@st.composite
def formatted_timestamps(draw):
    """An unambiguous timestamp as text, and its Unix seconds."""
    moment = draw(st.datetimes(datetime(1970, 1, 3), datetime(2200, 1, 1))).replace(microsecond=0)
    date_patterns = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%a, %d %b %Y"]
    if moment.day > 12:
        date_patterns += ["%d/%m/%Y", "%m/%d/%Y"]
    digits = draw(st.text("0123456789", max_size=9))
    fraction = draw(st.sampled_from(".,")) + digits if digits else ""
    clock_patterns = ["T%H:%M:%S{}", " %H:%M:%S{}", "_%H:%M:%S{}", " %I:%M:%S{} %p", "T%H%M%S{}"]
    offsets = {"": 0, "Z": 0, " UTC": 0, "+01:00": 60, " -0330": -210, "+05": 300, " GMT+05:45": 345}
    suffix = draw(st.sampled_from(list(offsets)))
    pattern = draw(st.sampled_from(date_patterns)) + draw(st.sampled_from(clock_patterns)).format(fraction) + suffix
    utc_moment = moment.replace(microsecond=int(digits.ljust(6, "0")[:6])) - timedelta(minutes=offsets[suffix])
    return moment.strftime(pattern), utc_moment.replace(tzinfo=UTC).timestamp()


@settings(max_examples=150)
@given(formatted_timestamps())
def test_table_and_frame_give_the_true_time(timestamp):
    text, expected = timestamp
    assert parse_as_table(text) == parse_as_frame(text) == expected


@settings(max_examples=150)
@given(formatted_timestamps(), st.integers(0, 40), st.integers(0, 3), st.text("0169:-+/., TZW", max_size=2))
def test_table_and_frame_agree_on_edited_timestamps(timestamp, index, deleted_count, inserted):
    text, _ = timestamp
    edited = text[:index] + inserted + text[index + deleted_count :]
    assert parse_as_table(edited) == parse_as_frame(edited)
