"""Reading Arrow IPC data from a record, within limits that are checked before anything is decompressed.

pyarrow does not expose the sizes of a message's buffers, so they are read from its FlatBuffers metadata.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from offnominal.models.errors import DeadLetterReason, InvalidRecordError

FILE_MAGIC = b"ARROW1"
MAX_EXPANDED_BYTES = 64 << 20
MAX_EXPANSION_RATIO = 256  # so that a fetch of many small records is bounded too
MAX_ROWS = 1_000_000

# Field indexes in Arrow's File.fbs and Message.fbs.
_FOOTER_DICTIONARIES = 2
_FOOTER_BATCHES = 3
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_LENGTH = 0
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3
_BLOCK = struct.Struct("<QI4xQ")  # a message's offset in the file, and the lengths of its metadata and its body
_BUFFER = struct.Struct("<QQ")  # its offset in the body, and its length
_LEGACY_COMPRESSION_KEY = b"ARROW:experimental_compression"


class _FlatTable(NamedTuple):
    """A FlatBuffers table at `position` in `data`."""

    data: bytes
    position: int

    def read_integer(self, code: str, position: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, position)[0])

    def find_field(self, index: int) -> int | None:
        """Return the position of the field with `index`, or None if it is absent."""
        vtable = self.position - self.read_integer("i", self.position)
        entry = 4 + 2 * index
        offset = self.read_integer("H", vtable + entry) if entry < self.read_integer("H", vtable) else 0
        return self.position + offset if offset else None

    def follow_field(self, index: int) -> "_FlatTable":
        """Return the table or the vector that the field with `index` points to."""
        position = self.find_field(index)
        if position is None:
            raise ValueError("a message lacks a required field")
        return _FlatTable(self.data, position + self.read_integer("I", position))

    def read_structs(self, index: int, layout: struct.Struct) -> list[tuple[int, ...]]:
        """Return the items of the vector in the field with `index`, which is empty if it is absent."""
        if self.find_field(index) is None:
            return []
        position = self.follow_field(index).position
        end = position + 4 + layout.size * self.read_integer("I", position)
        return list(layout.iter_unpack(self.data[position + 4 : end]))


def _read_root_table(data: bytes) -> _FlatTable:
    return _FlatTable(data, int.from_bytes(data[:4], "little"))


def read_arrow_table(data: bytes, row_bytes: int) -> pa.Table:
    """Return the table in `data`, an IPC stream or file. Its values are not validated.

    Args:
        data: A record's value.
        row_bytes: The memory that the caller needs for each row, which is limited like the buffers.

    Raises:
        InvalidRecordError: The table is past a limit.
        ArrowException, EOFError, OSError, OverflowError, ValueError, struct.error: `data` is malformed.
    """
    is_file = data.startswith(FILE_MAGIC)
    messages = _list_file_messages(data) if is_file else pa.ipc.MessageReader.open_stream(data)
    max_bytes = min(MAX_EXPANDED_BYTES, MAX_EXPANSION_RATIO * len(data))
    row_count, buffer_bytes = _measure_messages(messages)
    if row_count > MAX_ROWS:
        raise InvalidRecordError(
            f"the record has {row_count:,} rows; expected at most {MAX_ROWS:,}", DeadLetterReason.LIMIT
        )
    if (expanded_bytes := max(buffer_bytes, row_count * row_bytes)) > max_bytes:
        raise InvalidRecordError(
            f"the record of {len(data):,} bytes expands to {expanded_bytes:,}; expected at most {max_bytes:,}",
            DeadLetterReason.LIMIT,
        )
    open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
    table = open_reader(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    table.validate()
    return table


def _list_file_messages(data: bytes) -> Iterator[pa.Message]:
    """Yield the dictionaries and the batches that the footer of the IPC file in `data` points to."""
    footer_end = len(data) - len(FILE_MAGIC) - 4
    footer_length = int.from_bytes(data[footer_end : footer_end + 4], "little")
    footer = _read_root_table(data[footer_end - footer_length : footer_end])
    blocks = footer.read_structs(_FOOTER_DICTIONARIES, _BLOCK) + footer.read_structs(_FOOTER_BATCHES, _BLOCK)
    if sum(metadata_length + body_length for _, metadata_length, body_length in blocks) > len(data):
        raise ValueError("the footer's blocks are longer than the file")
    for offset, metadata_length, body_length in blocks:
        message = pa.ipc.read_message(data[offset : offset + metadata_length + body_length])
        if (message.metadata.size + 8, message.body.size) != (metadata_length, body_length):
            raise ValueError(f"the block at offset {offset} does not match its message")
        yield message


def _measure_messages(messages: Iterable[pa.Message]) -> tuple[int, int]:
    """Return the row count of `messages` and the size of their decompressed buffers."""
    row_count = 0
    buffer_bytes = 0
    dictionary_bytes = 0
    for message in messages:
        root = _read_root_table(message.metadata.to_pybytes())
        if message.type == "dictionary":
            batch = root.follow_field(_MESSAGE_HEADER).follow_field(_DICTIONARY_DATA)
            dictionary_bytes += _measure_buffers(batch, message.body)
        elif message.type == "record batch":
            batch = root.follow_field(_MESSAGE_HEADER)
            length_position = batch.find_field(_BATCH_LENGTH)
            row_count += batch.read_integer("Q", length_position) if length_position else 0
            # Each batch may get a copy of the dictionaries.
            buffer_bytes += dictionary_bytes + _measure_buffers(batch, message.body)
    return row_count, max(buffer_bytes, dictionary_bytes)


def _measure_buffers(batch: _FlatTable, body: pa.Buffer) -> int:
    """Return the decompressed size of the buffers of `batch`. A compressed one starts with that size, or with -1."""
    is_compressed = batch.find_field(_BATCH_COMPRESSION) or _LEGACY_COMPRESSION_KEY in batch.data
    return sum(
        max(length, struct.unpack_from("<q", body, offset)[0]) if is_compressed and length else length
        for offset, length in batch.read_structs(_BATCH_BUFFERS, _BUFFER)
    )
