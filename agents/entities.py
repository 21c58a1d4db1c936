"""Entities, and the records that are routed by them.

An entity is whatever must have one state: an asset on the frames topic, or an inspection on the A-scans topic.
"""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import ClassVar, Self

import msgspec

from offnominal.agents.chunking import CHUNK_BYTES
from offnominal.agents.handler import DeadLetter, Record, RecordIndex
from offnominal.models.errors import CorruptDataError, FormatVersionError

FORMAT_VERSION = 1
NAMESPACE_SEPARATOR = "\0"
"""In an entity, between an engine type other than the default and the asset's name."""
RECORD_OVERHEAD_BYTES = 64
ENTITY_OVERHEAD_BYTES = 16


class RoutedRecord(msgspec.Struct, array_like=True, gc=False):
    """A `Record` that is forwarded or buffered. The order of the fields is its stored format."""

    key: bytes | None
    value: bytes | None
    offset: int
    timestamp: int
    partition: int
    """The input partition that `offset` refers to."""
    positions: dict[str, float]
    """The entities to process, each with its first position in the record, such as a frame's time."""
    is_partial: bool = False
    """True if the record has other entities too, which another copy covers."""
    reports_errors: bool = True
    """True in one copy only, so that a parse error gives one dead letter."""

    headers: ClassVar[Sequence[tuple[str, bytes | None]]] = ()
    """Only transcoding reads headers, and it precedes routing."""

    @property
    def size_bytes(self) -> int:
        """An estimate of the encoded size."""
        entity_bytes = sum(len(entity) + ENTITY_OVERHEAD_BYTES for entity in self.positions)
        return len(self.key or b"") + len(self.value or b"") + entity_bytes + RECORD_OVERHEAD_BYTES

    def split_entities(self, entities: Container[str]) -> tuple[Self | None, Self | None]:
        """Return a copy for those of its entities that are in `entities`, and one for the rest. None has no entity."""
        selected = {entity: position for entity, position in self.positions.items() if entity in entities}
        if len(selected) == len(self.positions):
            return self, None
        if not selected:
            return None, self
        rest = {entity: position for entity, position in self.positions.items() if entity not in selected}
        return (
            msgspec.structs.replace(self, positions=selected, is_partial=True, reports_errors=False),
            msgspec.structs.replace(self, positions=rest, is_partial=True),
        )


def strip_namespaces(entities: Iterable[str]) -> set[str]:
    """Return the asset or inspection names of `entities`."""
    return {entity.split(NAMESPACE_SEPARATOR, 1)[-1] for entity in entities}


def list_routed_records(index: RecordIndex, partition: int) -> dict[int, RoutedRecord]:
    """Return the records of `index`, which are from the input `partition`, by offset."""
    routed_records: dict[int, RoutedRecord] = {}
    for entity, record, position in zip(index.entities, index.records, index.positions, strict=True):
        if record.offset not in routed_records:
            routed_records[record.offset] = RoutedRecord(
                record.key, record.value, record.offset, record.timestamp, partition, positions={}
            )
        known_position = record.timestamp / 1000 if math.isnan(position) else float(position)
        routed_records[record.offset].positions.setdefault(entity, known_position)
    return routed_records


def split_records(
    records: Iterable[RoutedRecord], entities: Collection[str]
) -> tuple[list[RoutedRecord], list[RoutedRecord]]:
    """Return the `records` of `entities`, and those of other entities. A record that has both is in both lists."""
    pairs = [record.split_entities(entities) for record in records]
    return [selected for selected, _ in pairs if selected], [rest for _, rest in pairs if rest]


def sort_records(records: Iterable[RoutedRecord]) -> list[RoutedRecord]:
    """Return `records` by position, and then by timestamp."""
    return sorted(
        records, key=lambda record: (min(record.positions.values()), record.timestamp, record.partition, record.offset)
    )


def get_source_partition(record: Record, default: int) -> int:
    """Return the input partition that `record` arrived on, which is `default` unless it was routed."""
    return record.partition if isinstance(record, RoutedRecord) else default


def restore_original_records(
    dead_letters: Sequence[DeadLetter], records: Sequence[Record], partition: int
) -> list[DeadLetter]:
    """Return `dead_letters` by offset. Those of `records`, from the input `partition`, get the bytes as received."""
    originals = {(partition, record.offset): record for record in records} if dead_letters else {}
    restored = []
    for letter in sorted(dead_letters, key=attrgetter("record.offset")):
        source = (get_source_partition(letter.record, partition), letter.record.offset)
        restored.append(replace(letter, record=originals.get(source, letter.record)))
    return restored


def encode_records(records: Sequence[RoutedRecord]) -> bytes:
    """Return `records` as a version byte and MessagePack."""
    return bytes([FORMAT_VERSION]) + msgspec.msgpack.encode(records)


def decode_records(data: bytes) -> list[RoutedRecord]:
    """Return the records that `encode_records` wrote as `data`.

    Raises:
        FormatVersionError: A later release wrote it.
        CorruptDataError: It is something else.
    """
    if data and FORMAT_VERSION < data[0] < ord(" "):
        raise FormatVersionError(
            f"routed record format {data[0]} is newer than this release reads ({FORMAT_VERSION}); upgrade it"
        )
    try:
        return msgspec.msgpack.decode(data[1:], type=list[RoutedRecord])
    except msgspec.DecodeError as error:
        raise CorruptDataError(f"invalid routed records: {error}") from error


def pack_records(records: Iterable[RoutedRecord]) -> Iterator[bytes]:
    """Yield `records` encoded in groups of up to `CHUNK_BYTES`. A larger record is a group of its own."""
    group: list[RoutedRecord] = []
    group_bytes = 0
    for record in records:
        size_bytes = record.size_bytes
        if group and group_bytes + size_bytes > CHUNK_BYTES:
            yield encode_records(group)
            group = []
            group_bytes = 0
        group.append(record)
        group_bytes += size_bytes
    if group:
        yield encode_records(group)
