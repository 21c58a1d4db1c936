"""Timestamps as text and as Unix seconds: the grammar of both live frames and tables.

A text timestamp is ISO 8601, or matches `TIMESTAMP_PATTERN` after `TRAILING_YEAR_PATTERN` has moved its year. Its
fraction is truncated to microseconds. The table reader applies the patterns to whole columns, and calls `parse_date`
and `parse_clock` once per distinct value.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from offnominal.agents.time_zones import find_utc_offset, load_timezone
from offnominal.models.errors import DeadLetterReason, InvalidInputError, InvalidRecordError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_TIMESTAMP = 253_402_214_400  # 9999-12-31, the last day that RFC 3339 can write
SECONDS_PER_DAY = 86_400
MICROSECOND_DIGITS = 6
MICROSECONDS_PER_SECOND = 1_000_000
MAX_TIMESTAMP_LENGTH = 128  # bounds regex backtracking and the size of cache keys

UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
MIN_PLAUSIBLE_SECONDS = 6.3e8  # about 1990
MAX_PLAUSIBLE_SECONDS = 1e10  # in 2286
MAX_TIME_COUNT = 1e30  # above any time in any unit, and low enough for an integer to convert to a float
SPREADSHEET_EPOCH_DAYS = 25_569  # 1970-01-01 as a spreadsheet's serial date

# Valid, with the same meaning, in Python's re and in the Rust regex engine of polars.
TIMESTAMP_PATTERN = r"""(?ix)
    ^(?P<date>[^:+]*?)
    (?:
        (?P<clock>(?:^|[T\ ,_]+)[0-9]{1,2}:[0-5][0-9]|T[0-9]{2}[0-5][0-9])
        (?::?(?P<second>[0-5][0-9]|60)(?:[.,](?P<fraction>[0-9]+))?)?
        \s*(?P<meridiem>[AP]M)?
        \s*(?P<zone>Z|[A-Z]{2,5})?
        \s*(?:
            (?P<offset>[-+](?:[01][0-9]|2[0-3]):?(?:[0-5][0-9])?)
            \s*(?:[A-Z]{3,5}|\([A-Z\ ]+\)|\[[A-Z_/-]+\])?
        )?
    )?$"""
# The forms of ctime, such as "Tue Sep  1 00:00:00 PDT 2026". The groups are the date, the clock, the year and the rest.
TRAILING_YEAR_PATTERN = r"^([A-Za-z][^:]*?) +([0-9]{1,2}:.*?) +([0-9]{4})( .*)?$"
_TIMESTAMP_REGEX = re.compile(TIMESTAMP_PATTERN)
_TRAILING_YEAR_REGEX = re.compile(TRAILING_YEAR_PATTERN)

# strptime patterns, in which a space stands for any separator.
DATE_ORDERS = {"day-first": "%d %m", "month-first": "%m %d"}
_UNAMBIGUOUS_DATE_PATTERNS = (
    *("%Y %m %d", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
    *("%a %d %b %Y", "%a %b %d %Y", "%A %d %B %Y", "%A %B %d %Y"),
)
NUMERIC_FORMATS = [*UNITS_PER_SECOND, "days"]
TIME_FORMATS = [*NUMERIC_FORMATS, *DATE_ORDERS]

type FrameTime = tuple[float, float]  # Unix seconds, and `UtcOffset.fold_seconds`


def format_timestamp(seconds: float) -> str:
    """Return Unix time `seconds` in RFC 3339, in UTC."""
    return (EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def parse_timestamp(text: str) -> float:
    """Return `text`, which is a number or a date with an optional time, in Unix seconds. A number is not rescaled.

    >>> parse_timestamp("2027/01/15 09:00:00 +01:00")
    1800000000.0

    Raises:
        InvalidRecordError: The format is unknown, or the order of day and month is ambiguous.
    """
    count = _parse_count(text)
    return TimeParser().parse_text(text)[0] if count is None else count


def check_time_format(time_format: str | None) -> None:
    """Raise `InvalidInputError` unless `time_format` is None, one of `TIME_FORMATS` or a strptime pattern."""
    if time_format and time_format not in TIME_FORMATS and "%" not in time_format:
        raise InvalidInputError(
            f"--time-format is {time_format!r}; expected one of {', '.join(TIME_FORMATS)}, "
            "or a pattern such as %Y%m%d%H%M%S"
        )


class TimeParser:
    """Parses single times.

    Args:
        timezone: The IANA zone of dates that have no offset. None means UTC.
        time_format: One of `TIME_FORMATS`, a strptime pattern, or None to detect the format of each value.
    """

    def __init__(self, timezone: str | None = None, time_format: str | None = None) -> None:
        check_time_format(time_format)
        self._zone = load_timezone(timezone) if timezone else None
        self._format = time_format
        self._pattern = time_format if time_format and "%" in time_format else None

    def parse_value(self, value: object) -> FrameTime:
        """Return the time in a field's `value`: text, a count since 1970, or a `datetime`.

        Raises:
            InvalidRecordError: `value` is invalid, ambiguous, or not between 1970 and 9999.
        """
        if type(value) is str:
            count = None if self._pattern else _parse_count(value)
            time = self.parse_text(value) if count is None else self._convert_count(count)
        elif type(value) is float or type(value) is int:
            is_formatted = self._pattern and type(value) is int
            time = self.parse_text(str(value)) if is_formatted else self._convert_count(value)
        elif isinstance(value, datetime):
            time = self.parse_text(value.isoformat(), use_pattern=False)
        else:
            time = None
        if time and 0 <= time[0] <= MAX_TIMESTAMP:
            return time
        raise InvalidRecordError(
            f"the time is {repr(value)[:40]}; expected a time between 1970 and 9999", DeadLetterReason.BAD_TIME
        )

    def parse_text(self, text: str, use_pattern: bool = True) -> FrameTime:
        """Return the time in `text`, which is a date and not a count. Raise `InvalidRecordError` if it is invalid."""
        try:
            if self._pattern and use_pattern:
                return self._parse_with_strptime(text.strip(), self._pattern)
            if "M" not in text and "m" not in text:  # fromisoformat skips AM or PM after a long fraction
                try:
                    moment = datetime.fromisoformat(text.strip())
                except ValueError:
                    pass
                else:
                    return (moment.timestamp(), 0.0) if moment.tzinfo else self._localize_datetime(moment)
            return self._parse_with_grammar(text.strip())
        except InvalidRecordError as error:
            raise InvalidRecordError(f"the time {text[:40]!r} {error}", DeadLetterReason.BAD_TIME) from None

    def _convert_count(self, count: float) -> FrameTime | None:
        if not 0 <= count < MAX_TIME_COUNT:
            return None
        if self._format == "days":
            return self._localize(round((count - SPREADSHEET_EPOCH_DAYS) * SECONDS_PER_DAY * 1000) * 1000)
        unit = self._format if self._format in UNITS_PER_SECOND else infer_time_unit(count)
        return count / UNITS_PER_SECOND[unit or "seconds"], 0.0

    def _localize(self, wall_microseconds: int, abbreviation: str | None = None) -> FrameTime:
        wall_seconds = wall_microseconds / MICROSECONDS_PER_SECOND
        offset = find_utc_offset(int(wall_seconds // 60), abbreviation, self._zone)
        return wall_seconds - offset.seconds, offset.fold_seconds

    def _localize_datetime(self, moment: datetime, abbreviation: str | None = None) -> FrameTime:
        if not (self._zone or abbreviation):
            return moment.replace(tzinfo=UTC).timestamp(), 0.0
        return self._localize((moment.replace(tzinfo=UTC) - EPOCH) // timedelta(microseconds=1), abbreviation)

    def _parse_with_strptime(self, text: str, pattern: str) -> FrameTime:
        # strptime's %Z accepts only the host's own abbreviations and discards them, so each word is tried in its place.
        words = re.findall("[A-Za-z]+", text[:MAX_TIMESTAMP_LENGTH]) if "%Z" in pattern else []
        for abbreviation in [*reversed(words), None]:
            try:
                moment = datetime.strptime(text, pattern.replace("%Z", abbreviation or "%z"))
            except (ValueError, re.error):
                continue
            if moment.tzinfo:
                return moment.timestamp(), 0.0
            return self._localize_datetime(moment, abbreviation or ("Z" if pattern.endswith("Z") else None))
        raise InvalidRecordError(f"does not match the time format {pattern!r}", DeadLetterReason.BAD_TIME)

    def _parse_with_grammar(self, text: str) -> FrameTime:
        problem = "is not ISO 8601, a count since 1970, or a date in another known format"
        is_short = len(text) <= MAX_TIMESTAMP_LENGTH
        if is_short and (match := _TIMESTAMP_REGEX.match(_TRAILING_YEAR_REGEX.sub(r"\1 \3 \2\4", text))):
            midnights = list_date_readings(match["date"], self._format if self._format in DATE_ORDERS else None)
            clock_seconds = parse_clock(match["clock"], match["meridiem"], match["offset"])
            if len(midnights) > 1:
                problem = "may have the day or the month first; write the year first, or give the setting time_format"
            elif midnights and clock_seconds is not None:
                whole_seconds = midnights.pop() + clock_seconds + int(match["second"] or 0)
                microseconds = int((match["fraction"] or "").ljust(MICROSECOND_DIGITS, "0")[:MICROSECOND_DIGITS])
                abbreviation = "UTC" if match["offset"] else match["zone"]
                return self._localize(whole_seconds * MICROSECONDS_PER_SECOND + microseconds, abbreviation)
        raise InvalidRecordError(problem, DeadLetterReason.BAD_TIME)


@lru_cache(maxsize=4096)
def parse_date(date: str, order: str | None = None) -> int | None:
    """Return the Unix time of 00:00 UTC on a date, or None if it is invalid or needs an `order`.

    Args:
        date: The `date` group of `TIMESTAMP_PATTERN`.
        order: A key of `DATE_ORDERS`, for a numeric date that ends in its year. With None, a date with points is
            day-first.
    """
    if order is None and "." in date:
        order = "day-first"
    patterns = list(_UNAMBIGUOUS_DATE_PATTERNS)
    if order:
        patterns += [f"{DATE_ORDERS[order]} %Y", f"{DATE_ORDERS[order]} %y"]
    normalized_date = re.sub(r"[-/., ]+", " ", date)
    for pattern in patterns:
        with suppress(ValueError):
            return int(datetime.strptime(normalized_date, pattern).replace(tzinfo=UTC).timestamp())
    return None


def list_date_readings(date: str, order: str | None = None) -> set[int]:
    """Return every result of `parse_date` that `date` can have: none if it is invalid, two if it needs an `order`."""
    midnight = parse_date(date, order)
    if midnight is not None:
        return {midnight}
    midnights = () if order else (parse_date(date, candidate) for candidate in DATE_ORDERS)
    return {midnight for midnight in midnights if midnight is not None}


def parse_clock(clock: str | None, meridiem: str | None, offset: str | None) -> int | None:
    """Return the seconds from 00:00 UTC to the start of a minute, or None if the hour is invalid.

    Args:
        clock: The hour and minute. Each argument is the group of `TIMESTAMP_PATTERN` with its name, or None.
        meridiem: AM or PM.
        offset: The offset from UTC.
    """
    if clock is None:
        return 0
    hour, minute = divmod(int(clock.lstrip("Tt ,_").replace(":", "")), 100)
    if meridiem:
        hour = hour % 12 + (12 if meridiem.upper() == "PM" else 0)
    if hour > 24:
        return None
    minutes = 60 * hour + minute
    if offset:
        offset_hours, offset_minutes = divmod(int(offset[1:].replace(":", "").ljust(4, "0")), 100)
        sign = -1 if offset.startswith("-") else 1
        minutes -= sign * (60 * offset_hours + offset_minutes)
    return 60 * minutes


def infer_time_unit(count: float) -> str | None:
    """Return the key of `UNITS_PER_SECOND` for `count` since 1970.

    A count below `MAX_PLAUSIBLE_SECONDS` is seconds. A larger one is in the unit that makes it a plausible time, or
    the result is None.
    """
    if not count >= MAX_PLAUSIBLE_SECONDS:
        return "seconds"
    for unit, per_second in UNITS_PER_SECOND.items():
        if MIN_PLAUSIBLE_SECONDS * per_second <= count < MAX_PLAUSIBLE_SECONDS * per_second:
            return unit
    return None


def _parse_count(text: str) -> float | None:
    if ":" in text:
        return None
    try:
        return float(text)
    except ValueError:
        return None
