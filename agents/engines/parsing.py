"""Parsing of the records of the frames topic.

Nearly every record holds a plain frame. The fast path decodes one, or an array of them, straight into msgspec structs.
Any other record takes the general path, which handles Arrow, envelopes, other spellings, missing fields and errors.
"""

import struct
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from offnominal.agents.engines.field_parser import DEFAULT_TIME_OPTIONS, FieldParser, TimeOptions
from offnominal.agents.engines.frames import Columns, Frames
from offnominal.agents.engines.json_records import (
    DECODE_ERRORS,
    decode_frame_items,
    describe_value,
    unwrap_telegraf_metric,
)
from offnominal.agents.engines.plain_frames import define_plain_frame
from offnominal.agents.engines.record_rows import RecordRows
from offnominal.agents.handler import DeadLetter, Record
from offnominal.agents.wire_format import reject_wire_format
from offnominal.models.arrays import Array
from offnominal.models.errors import DeadLetterReason, InvalidRecordError

ARROW_PREFIXES = (b"\xff\xff\xff\xff", b"ARROW1")  # of an IPC stream and an IPC file


class ParsedFrames(NamedTuple):
    """The result of parsing a batch of records.

    Attributes:
        frames: The valid frames. A local time in the hour that repeats is at its first occurrence.
        records: The record of each frame.
        dead_letters: One for each record that is invalid or has an invalid frame.
        fold_seconds: `(n_frames,)`. How much later each time's second occurrence is, or 0. None without a timezone.
        status_word_count: The number of status words that were read as missing readings.
    """

    frames: Frames
    records: list[Record]
    dead_letters: list[DeadLetter]
    fold_seconds: Array | None
    status_word_count: int


class FrameParser:
    """Converts records to frames with the given `columns`. `time_options` apply to their time fields."""

    def __init__(self, columns: Columns, time_options: TimeOptions = DEFAULT_TIME_OPTIONS) -> None:
        self._columns = columns
        self._fields = FieldParser(columns, time_options)
        # A column's name need not be an identifier, so each is mapped to an attribute.
        numeric_fields = {f"value_{index}": name for index, name in enumerate(columns.numbers)}
        self._plain_frame_type = define_plain_frame(self._fields, numeric_fields)
        array_type = Annotated[list[self._plain_frame_type], msgspec.Meta(min_length=1)]  # type: ignore[name-defined]
        self._decode_plain = msgspec.json.Decoder(self._plain_frame_type | array_type).decode
        time_attributes = ["time", "fold_seconds"][: self._fields.time_width]
        self._get_row = attrgetter(*time_attributes, *numeric_fields)
        self._pack_row = struct.Struct(f"{self._fields.row_length}d").pack

    def parse(self, records: Sequence[Record]) -> ParsedFrames:
        """Return the frames in `records`. An invalid record or frame becomes a dead letter, not an exception."""
        assets = []
        packed_rows = []
        frame_records = []
        dead_letters = []
        # Local names save attribute lookups in the loop.
        decode_plain = self._decode_plain
        get_row = self._get_row
        pack_row = self._pack_row
        for record in records:
            try:
                decoded = decode_plain(record.value or b"")
            except DECODE_ERRORS:
                parsed = self._parse_general_record(record)
                assets += parsed.assets
                packed_rows.append(parsed.packed_rows)
                frame_records += [record] * len(parsed.assets)
                if parsed.error:
                    dead_letters.append(DeadLetter(record, parsed.error.reason, str(parsed.error)))
                continue
            if type(decoded) is list:
                assets += [frame.asset for frame in decoded]
                packed_rows += [pack_row(*get_row(frame)) for frame in decoded]
                frame_records += [record] * len(decoded)
            else:
                assets.append(decoded.asset)
                packed_rows.append(pack_row(*get_row(decoded)))
                frame_records.append(record)
        rows = np.frombuffer(b"".join(packed_rows)).reshape(len(assets), self._fields.row_length)
        frames = Frames(assets=list(map(str, assets)), times=rows[:, 0], values=rows[:, self._fields.time_width :])
        fold_seconds = rows[:, 1] if self._fields.time_options.timezone else None
        return ParsedFrames(frames, frame_records, dead_letters, fold_seconds, self._pop_status_word_count())

    def _pop_status_word_count(self) -> int:
        counts = self._fields.readings.status_word_counts
        total = counts.total()
        counts.clear()
        return total

    def _parse_general_record(self, record: Record) -> RecordRows:
        try:
            if record.value and record.value.startswith(ARROW_PREFIXES):
                # The import of pyarrow costs memory and time, which JSON input need not pay.
                from offnominal.agents.engines.arrow_records import parse_arrow_record

                return parse_arrow_record(record, self._fields)
            reject_wire_format(record.value, "value")
            return self._parse_json_record(record)
        except InvalidRecordError as error:
            return RecordRows([], b"", error)

    def _parse_json_record(self, record: Record) -> RecordRows:
        items = decode_frame_items(record.value)
        assets = []
        packed_rows = []
        first_error = None
        for item in items:
            try:
                asset, row = self._parse_json_frame(item, record, len(items))
            except InvalidRecordError as error:
                first_error = first_error or error
            else:
                assets.append(asset)
                packed_rows.append(self._pack_row(*row))
        return RecordRows(assets, b"".join(packed_rows), first_error)

    def _parse_json_frame(self, item: Any, record: Record, frame_count: int) -> tuple[str, Sequence[float]]:
        """Return the asset and the row of `item`, which is one of the `frame_count` items of `record`."""
        if not isinstance(item, dict):
            raise InvalidRecordError(
                f"the frame is {describe_value(item)}; expected a JSON object", DeadLetterReason.BAD_JSON
            )
        parser = self._fields
        fields = unwrap_telegraf_metric(item, parser.time_field)
        try:  # a plain frame in an envelope, or in an array with other frames
            frame = msgspec.convert(fields, self._plain_frame_type)
        except DECODE_ERRORS:
            return self._parse_json_fields(parser.flatten_fields(fields), record, frame_count)
        return frame.asset, self._get_row(frame)

    def _parse_json_fields(
        self, fields: Mapping[str, Any], record: Record, frame_count: int
    ) -> tuple[str, Sequence[float]]:
        parser = self._fields
        values = parser.match_fields(fields)
        if parser.time_field in values:
            time = parser.parse_time(values[parser.time_field])
        else:
            time = parser.get_default_time(fields, record, frame_count)
        if self._columns.asset in values:
            asset = parser.parse_asset(values[self._columns.asset])
        else:
            asset = parser.get_default_asset(record)
        return asset, (*time[: parser.time_width], *parser.parse_readings(values))
