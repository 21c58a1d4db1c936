"""The meaning of a frame's fields, in any record format: which field is which column, and its time and asset."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from offnominal.agents.column_names import match_names, normalize_name
from offnominal.agents.engines.frames import DEFAULT_ASSET, ROW_FIELD, Columns
from offnominal.agents.engines.json_records import decode_asset_key, describe_value
from offnominal.agents.handler import Record
from offnominal.agents.identifiers import MAX_NAME_LENGTH
from offnominal.agents.readings import ReadingParser
from offnominal.agents.timestamps import FrameTime, TimeParser
from offnominal.agents.wire_format import reject_wire_format
from offnominal.models.errors import DeadLetterReason, InvalidRecordError

COMMON_TIME_FIELDS = frozenset({"time", "timestamp", "datetime", "ts", "t"})
MAX_CACHED_LAYOUTS = 256
MAX_CACHED_LAYOUT_LENGTH = 1 << 15  # characters in all field names of a frame

_RFC_3339_REGEX = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)")
_DEFAULT_TIME_PARSER = TimeParser()


class TimeOptions(NamedTuple):
    """The arguments of `TimeParser` for the time fields of live frames."""

    timezone: str | None = None
    time_format: str | None = None


DEFAULT_TIME_OPTIONS = TimeOptions()


class FieldParser:
    """Interprets fields as the model's `columns`. Each method raises `InvalidRecordError` for an invalid field.

    Attributes:
        time_field: The name of the time column, or `ROW_FIELD` if the model has none.
        time_options: Those given, or the defaults if the model has no time column.
        readings: The parser of the numeric columns.
        time_width: 2 if a parsed row starts with a time and its fold, which needs a timezone; 1 if with a time alone.
        row_length: `time_width`, plus one for each numeric column.
    """

    def __init__(self, columns: Columns, time_options: TimeOptions) -> None:
        self.columns = columns
        self.time_field = columns.time or ROW_FIELD
        self.time_options = time_options if columns.time else DEFAULT_TIME_OPTIONS
        self.readings = ReadingParser(columns.categories)
        self.time_width = 2 if self.time_options.timezone else 1
        self.row_length = self.time_width + len(columns.numbers)
        self._time_parser = TimeParser(*self.time_options)
        self._names = [self.time_field, *filter(None, [columns.asset]), *columns.numbers]
        self._match_cached_names = lru_cache(MAX_CACHED_LAYOUTS)(partial(match_names, self._names))
        self._parent_names = {
            normalize_name(name[: dot.start()]) for name in self._names for dot in re.finditer(r"\.", name)
        }

    def is_parent_name(self, name: str) -> bool:
        """Return whether a nested object with the dotted `name` can contain a column."""
        return normalize_name(name) in self._parent_names

    def flatten_fields(self, fields: Mapping[str, Any], prefix: str = "") -> Mapping[str, Any]:
        """Return `fields` and, by their dotted names, the fields of the nested objects that can contain a column."""
        if not self._parent_names:
            return fields
        flat_fields: dict[str, Any] = {}
        for name, value in fields.items():
            if type(value) is dict and self.is_parent_name(prefix + name):
                flat_fields |= self.flatten_fields(value, f"{prefix}{name}.")
        return flat_fields | {prefix + name: value for name, value in fields.items()}

    def match_fields[Value](self, fields: Mapping[str, Value]) -> dict[str, Value]:
        """Return the value in `fields` of each column that has one, by the column's name."""
        field_names = tuple(fields)
        if sum(map(len, field_names)) <= MAX_CACHED_LAYOUT_LENGTH:
            spellings = self._match_cached_names(field_names)
        else:
            spellings = match_names(self._names, fields)
        return {name: fields[spelling] for name, spelling in spellings.items()}

    def parse_readings(self, values: Mapping[str, object]) -> list[float]:
        """Return the reading of each numeric column from `values`, a result of `match_fields`."""
        categories = self.columns.categories
        return [
            value
            if type(value := values.get(name)) is float and name not in categories
            else self.readings.parse_value(name, value)
            for name in self.columns.numbers
        ]

    def parse_time(self, value: object) -> FrameTime:
        """Return the time in the time field's `value`. RFC 3339 is unambiguous, so it is valid with any format."""
        try:
            return self._time_parser.parse_value(value)
        except InvalidRecordError:
            if type(value) is str and _RFC_3339_REGEX.fullmatch(value):
                return _DEFAULT_TIME_PARSER.parse_value(value)
            raise

    def get_default_time(self, field_names: Iterable[str], record: Record, frame_count: int) -> FrameTime:
        """Return the time of a frame whose `field_names` lack the time field, in a `record` of `frame_count` frames."""
        if not self.columns.time:
            return math.nan, 0.0
        if record.timestamp < 0 or frame_count > 1:
            raise InvalidRecordError(
                f"the frame has no time field {self.time_field!r}, and no record timestamp of its own",
                DeadLetterReason.MISSING_FIELD,
            )
        # With a misnamed time field, the record's timestamp would date a recorded flight by its upload.
        if similar_name := self._find_time_like_name(field_names):
            raise InvalidRecordError(
                f"the frame has no time field {self.time_field!r}, but has the similar field {similar_name!r}",
                DeadLetterReason.MISSING_FIELD,
            )
        return _DEFAULT_TIME_PARSER.parse_value(record.timestamp / 1000)

    def parse_asset(self, value: object) -> str:
        """Return the name in the asset field's `value`."""
        if type(value) not in (str, int) or not 0 < len(str(value)) <= MAX_NAME_LENGTH:
            raise InvalidRecordError(
                f"{self.columns.asset!r} is {describe_value(value)}; "
                f"expected an integer or a name of 1 to {MAX_NAME_LENGTH} characters",
                DeadLetterReason.WRONG_TYPE,
            )
        return str(value)

    def get_default_asset(self, record: Record) -> str:
        """Return the asset of a frame of `record` that has no asset field."""
        if not self.columns.asset:
            return DEFAULT_ASSET
        if not record.key:
            raise InvalidRecordError(
                f"the frame has no asset field {self.columns.asset!r}, and its record has no key",
                DeadLetterReason.MISSING_FIELD,
            )
        reject_wire_format(record.key, "key")
        return self.parse_asset(decode_asset_key(record.key))

    def _find_time_like_name(self, field_names: Iterable[str]) -> str | None:
        time_names = COMMON_TIME_FIELDS | {normalize_name(self.time_field)}
        for name in field_names:
            if normalize_name(name) in time_names and not match_names(self.columns.numbers, [name]):
                return name
        return None
