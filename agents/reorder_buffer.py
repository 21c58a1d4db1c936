"""Restoring the order of an entity's records when they arrive on several partitions.

Kafka orders the records of one partition only. So a record passes at once only if it has a key, and comes by the same
route as its entity's previous record. Otherwise the entity is unordered: its records are buffered, and released in
sorted order. It is ordered again once all its buffered records have one partition and one key.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import orjson

from offnominal.agents.chunking import join_chunks, split_into_chunks
from offnominal.agents.entities import RoutedRecord, decode_records, encode_records, sort_records, split_records
from offnominal.agents.handler import RecordIndex

MAX_BUFFER_BYTES = 64 << 20
OVERFLOW_TARGET_BYTES = MAX_BUFFER_BYTES * 3 // 4
UNORDERED = -1
SOURCES_KEY = "sources"
BATCH_KEY_PREFIX = "batch-"

type Route = tuple[int, bytes | None]
"""A record's input partition and key."""


@dataclass
class BufferedBatch:
    arrival_time: float
    records: list[RoutedRecord]

    def __post_init__(self) -> None:
        self.size_bytes = sum(record.size_bytes for record in self.records)


class ReorderBuffer:
    """The buffered records of the entities whose home is `partition`, of a topic that has `partition_count`."""

    def __init__(self, partition: int, partition_count: int) -> None:
        self._partition = partition
        self._is_only_partition = partition_count == 1
        self._keys: dict[str, bytes | None] = {}  # of the ordered entities that arrive on `partition`
        self._sources: dict[str, int] = {}  # of all others: their input partition, or UNORDERED
        self._batches: dict[str, BufferedBatch] = {}  # by checkpoint key, oldest first
        self._next_batch_number = 0
        self._changed_keys: set[str] = set()
        self._chunk_keys: dict[str, list[str]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._batches

    def list_entities(self) -> set[str]:
        """Return the entities that have buffered records."""
        return {entity for batch in self._batches.values() for record in batch.records for entity in record.positions}

    def find_changed_routes(self, index: RecordIndex) -> set[str]:
        """Return the entities in `index`, of this partition's input, that are not known to arrive here by that key."""
        keys = list(map(attrgetter("key"), index.records))
        expected_keys = list(map(self._keys.get, index.entities, [NotImplemented] * len(keys)))
        if keys == expected_keys:
            return set()
        rows = zip(index.entities, keys, expected_keys, strict=True)
        return {entity for entity, key, expected_key in rows if key != expected_key}

    def mark_unordered(self, entities: Iterable[str]) -> None:
        """Buffer the next records of `entities`."""
        for entity in entities:
            self._set_source(entity, UNORDERED)

    def add_records(self, records: Sequence[RoutedRecord], now: float) -> list[RoutedRecord]:
        """Buffer those of `records` that may be out of order, and return the records to process now.

        Args:
            records: Of entities whose home is this partition, in the order of their arrival.
            now: A monotonic time in seconds, which `release_records` compares.
        """
        routes = {(entity, record.partition, record.key) for record in records for entity in record.positions}
        self.mark_unordered([entity for entity, partition, key in routes if not self._is_usual(entity, partition, key)])
        unordered = {entity for entity, _, _ in routes if self._sources.get(entity) == UNORDERED}
        if not unordered:
            return list(records)
        buffered, ordered = split_records(records, unordered)
        self._set_batch(f"{BATCH_KEY_PREFIX}{self._next_batch_number:012}", BufferedBatch(now, buffered))
        self._next_batch_number += 1
        return ordered + self._release_overflow()

    def release_records(self, arrived_before: float) -> list[RoutedRecord]:
        """Return, in order, the records that arrived before that time, and any others that precede them.

        The caller knows that all records that were produced before those have arrived.
        """
        due_batches = [batch for batch in self._batches.values() if batch.arrival_time < arrived_before]
        last_positions = _find_last_positions(due_batches)
        routes: defaultdict[str, set[Route]] = defaultdict(set)
        for batch in self._batches.values():
            for record in batch.records:
                for entity in record.positions:
                    routes[entity].add((record.partition, record.key))
        for entity in last_positions:
            partition, key = routes[entity].pop()
            if key and not routes[entity]:
                self._set_source(entity, partition)
                last_positions[entity] = math.inf
        return self._remove_records(last_positions)

    def retain_entities(self, entities: Collection[str]) -> None:
        """Forget the routes of all entities other than `entities`."""
        for entity in (self._keys.keys() | self._sources.keys()).difference(entities):
            self._set_source(entity, self._partition)

    def snapshot(self) -> dict[str, bytes | None]:
        """Return the chunks that changed since the last snapshot or restore. None deletes a chunk."""
        chunks: dict[str, bytes | None] = {}
        for key in sorted(self._changed_keys):
            chunks |= dict.fromkeys(self._chunk_keys.pop(key, ()))
            if new_chunks := split_into_chunks(key, self._encode_value(key)):
                self._chunk_keys[key] = list(new_chunks)
                chunks |= new_chunks
        self._changed_keys.clear()
        return chunks

    def restore(self, chunks: Mapping[str, bytes], now: float) -> None:
        """Load the `chunks` that `snapshot` has written. Their records count as arriving at `now`."""
        chunks_by_key: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        for chunk_key, data in sorted(chunks.items()):
            chunks_by_key[chunk_key.partition("/")[0]][chunk_key] = data
        for key, value_chunks in chunks_by_key.items():
            self._chunk_keys[key] = list(value_chunks)
            if key == SOURCES_KEY:
                self._sources = orjson.loads(join_chunks(value_chunks))
            else:
                self._batches[key] = BufferedBatch(now, decode_records(join_chunks(value_chunks)))
                self._next_batch_number = int(key.removeprefix(BATCH_KEY_PREFIX)) + 1

    def _encode_value(self, key: str) -> bytes:
        if key == SOURCES_KEY:
            return orjson.dumps(self._sources) if self._sources else b""
        return encode_records(self._batches[key].records) if key in self._batches else b""

    def _is_usual(self, entity: str, partition: int, key: bytes | None) -> bool:
        """Return whether `entity` is known to arrive by this route. The first key on this partition is recorded."""
        if self._sources.get(entity, self._partition) != partition:
            return False
        if self._is_only_partition:
            self._keys[entity] = key
            return True
        return bool(key) and (partition != self._partition or self._keys.setdefault(entity, key) == key)

    def _set_source(self, entity: str, source: int) -> None:
        self._keys.pop(entity, None)
        if self._sources.get(entity, self._partition) == source:
            return
        self._changed_keys.add(SOURCES_KEY)
        if source == self._partition:
            del self._sources[entity]
        else:
            self._sources[entity] = source

    def _set_batch(self, key: str, batch: BufferedBatch) -> None:
        self._changed_keys.add(key)
        if batch.records:
            self._batches[key] = batch
        else:
            del self._batches[key]

    def _release_overflow(self) -> list[RoutedRecord]:
        """Release the oldest batches if the buffer is over `MAX_BUFFER_BYTES`."""
        size_bytes = sum(batch.size_bytes for batch in self._batches.values())
        if size_bytes <= MAX_BUFFER_BYTES:
            return []
        oldest_batches = []
        for batch in self._batches.values():
            if size_bytes > OVERFLOW_TARGET_BYTES:
                oldest_batches.append(batch)
                size_bytes -= batch.size_bytes
        return self._remove_records(_find_last_positions(oldest_batches))

    def _remove_records(self, last_positions: Mapping[str, float]) -> list[RoutedRecord]:
        """Remove the records of each entity up to its last position, and return them in order."""
        removed = []
        for key, batch in list(self._batches.items()):
            pairs = [record.split_entities(_find_due_entities(record, last_positions)) for record in batch.records]
            if due_records := [due for due, _ in pairs if due]:
                removed += due_records
                self._set_batch(key, BufferedBatch(batch.arrival_time, [rest for _, rest in pairs if rest]))
        return sort_records(removed)


def _find_last_positions(batches: Iterable[BufferedBatch]) -> dict[str, float]:
    last_positions: dict[str, float] = {}
    for batch in batches:
        for record in batch.records:
            for entity, position in record.positions.items():
                last_positions[entity] = max(position, last_positions.get(entity, position))
    return last_positions


def _find_due_entities(record: RoutedRecord, last_positions: Mapping[str, float]) -> set[str]:
    positions = record.positions
    return {entity for entity, position in positions.items() if position <= last_positions.get(entity, -math.inf)}
