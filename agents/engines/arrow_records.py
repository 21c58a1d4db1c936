"""Parsing of an Arrow IPC record, whose rows are frames. Its fields mean what they do in JSON."""

import struct
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from offnominal.agents.arrow_ipc import MAX_EXPANDED_BYTES, read_arrow_table
from offnominal.agents.engines.field_parser import FieldParser
from offnominal.agents.engines.record_rows import RecordRows
from offnominal.agents.handler import Record
from offnominal.agents.timestamps import MAX_TIMESTAMP, MICROSECONDS_PER_SECOND, UNITS_PER_SECOND, infer_time_unit
from offnominal.models.arrays import Array
from offnominal.models.errors import DeadLetterReason, InvalidRecordError

_FORMAT_ERRORS = (pa.ArrowException, EOFError, OSError, ValueError, OverflowError, struct.error)
_VIEW_WORDS = 4  # a string view is four 32-bit integers, of which the first is its length


def parse_arrow_record(record: Record, fields: FieldParser) -> RecordRows:
    """Return the valid frames of `record`, whose value is an Arrow IPC stream or file.

    Raises:
        InvalidRecordError: The whole record is invalid, or past a limit.
    """
    try:
        table = read_arrow_table(record.value or b"", row_bytes=8 * fields.row_length)
        if not table.num_rows:
            raise InvalidRecordError("the record has no rows", DeadLetterReason.EMPTY)
        return _TableParser(table, record, fields).parse_rows()
    except InvalidRecordError:
        raise
    except _FORMAT_ERRORS as error:
        raise InvalidRecordError(f"not valid Arrow IPC: {error}", DeadLetterReason.BAD_ARROW) from None


class _TableParser:
    """Parses the `table` of one `record`: numbers by column, and anything else once for each distinct value."""

    def __init__(self, table: pa.Table, record: Record, fields: FieldParser) -> None:
        self._record = record
        self._fields = fields
        self._row_count = table.num_rows
        self._arrays = self._flatten_structs(zip(table.column_names, table.columns, strict=True))
        self._columns = {
            name: _validate_column(name, array) for name, array in fields.match_fields(self._arrays).items()
        }
        self._is_valid = np.ones(self._row_count, bool)
        self._first_error: InvalidRecordError | None = None

    def parse_rows(self) -> RecordRows:
        rows = np.empty((self._row_count, self._fields.row_length))
        time_width = self._fields.time_width
        rows[:, :time_width] = self._parse_times()[:, :time_width]
        assets = self._parse_assets()
        for index, name in enumerate(self._fields.columns.numbers, time_width):
            rows[:, index] = self._parse_readings(name)
        if self._first_error:
            return RecordRows(assets[self._is_valid].tolist(), rows[self._is_valid].tobytes(), self._first_error)
        return RecordRows(assets.tolist(), rows.tobytes(), None)

    def _flatten_structs(self, arrays: Iterable[tuple[str, pa.ChunkedArray]]) -> dict[str, pa.ChunkedArray]:
        own_arrays = dict(arrays)
        nested_arrays: dict[str, pa.ChunkedArray] = {}
        for name, array in own_arrays.items():
            if pa.types.is_struct(array.type) and self._fields.is_parent_name(name):
                child_names = [f"{name}.{field.name}" for field in array.type]
                nested_arrays |= self._flatten_structs(zip(child_names, array.flatten(), strict=True))
        return nested_arrays | own_arrays

    def _parse_times(self) -> Array:
        """Return the Unix seconds and the fold seconds of each row, with shape `(n_rows, 2)` or `(1, 2)`."""
        column = self._columns.get(self._fields.time_field)
        if column is None:
            return np.array([self._fields.get_default_time(self._arrays, self._record, self._row_count)])
        seconds = self._convert_absolute_times(column)
        if seconds is not None and seconds.min() >= 0 and seconds.max() <= MAX_TIMESTAMP:
            return np.column_stack([seconds, np.zeros_like(seconds)])
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("us", "UTC" if column.type.tz else None), safe=False)
        return self._parse_distinct_values(column, lambda value, _: self._fields.parse_time(value), np.dtype("2f8"))

    def _convert_absolute_times(self, column: pa.Array) -> Array | None:
        """Return `column` in Unix seconds, NaN for a null, or None if its times must be parsed one by one."""
        options = self._fields.time_options
        if pa.types.is_timestamp(column.type) and (column.type.tz or not options.timezone):
            microseconds = column.cast(pa.timestamp("us", column.type.tz), safe=column.type.unit != "ns")
            return _to_floats(microseconds.cast(pa.int64())) / MICROSECONDS_PER_SECOND
        if _is_numeric(column.type) and not options.time_format:
            counts = _to_floats(column)
            unit = infer_time_unit(counts.min())
            if unit and unit == infer_time_unit(counts.max()):
                return counts / UNITS_PER_SECOND[unit]
        return None

    def _parse_assets(self) -> Array:
        column = self._columns.get(self._fields.columns.asset or "")
        if column is None:
            return np.array([self._fields.get_default_asset(self._record)], object).repeat(self._row_count)
        return self._parse_distinct_values(column, lambda value, _: self._fields.parse_asset(value), np.dtype(object))

    def _parse_readings(self, name: str) -> Array | float:
        column = self._columns.get(name)
        if column is None:
            return np.nan
        if _is_numeric(column.type) and name not in self._fields.columns.categories:
            return _to_floats(column)
        return self._parse_distinct_values(column, partial(self._fields.readings.parse_value, name), np.dtype(float))

    def _parse_distinct_values(self, column: pa.Array, parse: Callable[[Any, int], Any], dtype: np.dtype) -> Array:
        """Return `parse(value, row_count)` for each row of `column`, and mark the rows for which it raises."""
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        values = [*encoded.dictionary.to_pylist(), None]
        indexes: Array = encoded.indices.cast(pa.int64()).fill_null(len(values) - 1).to_numpy()
        results = np.zeros(len(values), dtype)
        is_valid = np.ones(len(values), bool)
        for index, row_count in enumerate(np.bincount(indexes).tolist()):
            if not row_count:
                continue
            try:
                results[index] = parse(values[index], row_count)
            except InvalidRecordError as error:
                self._first_error = self._first_error or error
                is_valid[index] = False
        self._is_valid &= is_valid[indexes]
        return results[indexes]


def _validate_column(name: str, column: pa.ChunkedArray) -> pa.Array:
    """Return `column`, which the model calls `name`, as one valid array of scalars."""
    is_dictionary = pa.types.is_dictionary(column.type)
    value_type = column.type.value_type if is_dictionary else column.type
    if pa.types.is_null(value_type):
        return pa.nulls(len(column), pa.float64())
    is_text = value_type in (pa.string(), pa.large_string(), pa.string_view())
    is_date = pa.types.is_timestamp(value_type) or pa.types.is_date(value_type)
    if not (is_text or is_date or _is_numeric(value_type) or pa.types.is_boolean(value_type)):
        raise InvalidRecordError(
            f"{name!r} has the type {value_type}; expected numbers, text or timestamps", DeadLetterReason.WRONG_TYPE
        )
    if value_type == pa.string_view():
        _check_view_size(name, [chunk.dictionary if is_dictionary else chunk for chunk in column.chunks])
    column.validate(full=True)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # a direct cast is not correctly rounded
    elif pa.types.is_float16(column.type):
        column = column.cast(pa.float64())
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _check_view_size(name: str, arrays: Iterable[pa.Array]) -> None:
    """String views may overlap, so the size of their buffers does not bound that of their text."""
    views = (np.frombuffer(array.buffers()[1], "<u4", _VIEW_WORDS * len(array)) for array in arrays if len(array))
    text_bytes = sum(int(words[::_VIEW_WORDS].sum(dtype=np.int64)) for words in views)
    if text_bytes > MAX_EXPANDED_BYTES:
        raise InvalidRecordError(
            f"{name!r} expands to {text_bytes:,} bytes; expected at most {MAX_EXPANDED_BYTES:,}", DeadLetterReason.LIMIT
        )


def _is_numeric(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_floating(data_type) or pa.types.is_integer(data_type) or pa.types.is_decimal(data_type))


def _to_floats(column: pa.Array) -> Array:
    return np.asarray(column.to_numpy(zero_copy_only=False), float)
