"""Local times in an IANA time zone.

A wall time is a clock's reading, as the Unix seconds that it would be in UTC. Where daylight saving time ends, an hour
of wall times occurs twice: that is a fold, as in PEP 495. `engines.folds` chooses between the two occurrences.
"""

import difflib
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from offnominal.models.errors import DeadLetterReason, InvalidInputError, InvalidRecordError

UTC_ABBREVIATIONS = ("Z", "UT", "UTC", "GMT")
_WALL_EPOCH = datetime(1970, 1, 1)


class UtcOffset(NamedTuple):
    """What relates a wall time to Unix time."""

    seconds: float
    """The wall time less the Unix time of its first occurrence."""
    fold_seconds: float = 0.0
    """How much later its second occurrence is, or 0 if it has none."""


def load_timezone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`. Raise `InvalidInputError` if there is none."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        similar_names = difflib.get_close_matches(str(name), sorted(available_timezones()), n=1, cutoff=0.7)
        example = similar_names[0] if similar_names else "Europe/Berlin"
        raise InvalidInputError(f"timezone is {name!r}; expected an IANA time zone such as {example}") from None


@lru_cache(maxsize=4096)
def find_utc_offset(wall_minute: int, abbreviation: str | None, zone: ZoneInfo | None) -> UtcOffset:
    """Return the offset of a timestamp that has no numeric one.

    Args:
        wall_minute: The wall time in whole minutes.
        abbreviation: The timestamp's zone, such as CEST, or None. It is looked up in `zone`, because several
            countries use abbreviations such as CST and IST.
        zone: None means UTC.

    Raises:
        InvalidRecordError: `zone` has no such time. The message is a predicate whose subject is the time.
    """
    abbreviation = abbreviation and abbreviation.upper()
    if abbreviation in UTC_ABBREVIATIONS or not (zone or abbreviation):
        return UtcOffset(0.0)
    if zone is None:
        raise InvalidRecordError(
            f"has the zone {abbreviation}; give its IANA name, such as Europe/Berlin, "
            "in --timezone or the setting timezone",
            DeadLetterReason.BAD_TIME,
        )
    occurrences = _list_occurrences(wall_minute, zone)
    offsets = [offset for name, offset in occurrences if abbreviation in (None, name.upper())]
    if offsets:
        return UtcOffset(offsets[0], offsets[0] - offsets[-1])
    if occurrences:
        problem = f"has the zone {abbreviation}, but {zone.key} is then in {occurrences[0][0]}"
    else:
        problem = f"does not exist in {zone.key}"
    raise InvalidRecordError(f"{problem}; check --timezone or the setting timezone", DeadLetterReason.BAD_TIME)


@lru_cache(maxsize=4096)
def is_fold_in_any_zone(wall_minute: int) -> bool:
    """Return whether a wall time, in whole minutes, occurs twice in some time zone."""
    return any(len(_list_occurrences(wall_minute, zone)) == 2 for zone in _load_all_zones())


@lru_cache(maxsize=1)
def _load_all_zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]


def _list_occurrences(wall_minute: int, zone: ZoneInfo) -> list[tuple[str, float]]:
    """Return the abbreviation and the UTC offset in seconds of each occurrence of a wall time, earliest first."""
    try:
        wall_time = _WALL_EPOCH + timedelta(minutes=wall_minute)
    except OverflowError:
        return []
    first, second = (
        (zone.tzname(moment) or "", (zone.utcoffset(moment) or timedelta()).total_seconds())
        for moment in (wall_time, wall_time.replace(fold=1))
    )
    if first[1] == second[1]:
        return [first]
    return [first, second] if first[1] > second[1] else []
