"""Deciding, for each record of one partition, whether it is processed now, buffered, or forwarded to its home.

A replay cannot repeat these decisions. So once a record is forwarded, buffered or received, the next commit must be a
snapshot. A replay then covers only records that were processed at once, and needs no router.
"""

import logging
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from offnominal.agents.entities import (
    RoutedRecord,
    decode_records,
    list_routed_records,
    pack_records,
    split_records,
    strip_namespaces,
)
from offnominal.agents.handler import DeadLetter, Record, RecordIndex
from offnominal.agents.reorder_buffer import ReorderBuffer
from offnominal.agents.serialization import StorageFormat
from offnominal.daemon.kafka.home_directory import HomeDirectory
from offnominal.daemon.kafka.transaction_writer import TransactionWriter
from offnominal.models.errors import CorruptDataError, DeadLetterReason

log = logging.getLogger(__name__)

FORMAT = StorageFormat("router state", version=1)
KEY_PREFIX = "#routing/"
STATE_KEY = "state"
MAX_FORWARDED_RECORD_BYTES = 7 << 20


@dataclass
class RoutingOutput:
    """What the next commit must include."""

    messages: list[tuple[int, bytes]] = field(default_factory=list)
    """For the topic of forwarded records: the home partition and the value."""
    dead_letters: list[DeadLetter] = field(default_factory=list)
    forwarded_count: int = 0
    requires_snapshot: bool = False


def list_forwarded_records(messages: Iterable[Record]) -> list[RoutedRecord]:
    """Return the records in `messages`, which are from the topic of forwarded records."""
    records = []
    for message in messages:
        try:
            records += decode_records(message.value or b"")
        except CorruptDataError as error:
            log.warning("Skipping offset %d of a topic of forwarded records: %s", message.offset, error)
    return records


def _find_unkeyed_entities(index: RecordIndex, entities: set[str]) -> set[str]:
    """Return those of `entities` that have several keys in `index`, or a record without one."""
    first_keys: dict[str, bytes | None] = {}
    return {
        entity
        for entity, record in zip(index.entities, index.records, strict=True)
        if entity in entities and (not record.key or first_keys.setdefault(entity, record.key) != record.key)
    }


class PartitionRouter:
    """Routes the records of the input partition of `writer`, by the homes in `directory`.

    Attributes:
        forwarded_offset: The next offset to read in this partition of the topic of forwarded records.
        needs_reconciliation: Whether the alerts topic may disagree with this partition's open alerts.
    """

    def __init__(self, directory: HomeDirectory, writer: TransactionWriter) -> None:
        self.buffer = ReorderBuffer(writer.partition, directory.partition_count)
        self.output = RoutingOutput()
        self.forwarded_offset = 0
        self.needs_reconciliation = False
        self.directory_partition = directory.topic_partition
        self._directory = directory
        self._writer = writer
        self._partition = writer.partition
        self._stored_state: dict[str, int] = {}

    @property
    def is_registered(self) -> bool:
        return self._directory.is_registered(self._partition)

    def restore(self, chunks: Mapping[str, bytes]) -> dict[str, bytes]:
        """Load the router's keys of a checkpoint's `chunks`, and return the others, which are the handler's."""
        own_chunks = {key.removeprefix(KEY_PREFIX): data for key, data in chunks.items() if key.startswith(KEY_PREFIX)}
        if state := own_chunks.pop(STATE_KEY, None):
            fields = FORMAT.deserialize(state).metadata
            self.forwarded_offset = fields["forwarded_offset"]
            self.needs_reconciliation = fields["needs_reconciliation"]
        self._stored_state = self._encode_state()
        self.buffer.restore(own_chunks, time.monotonic())
        return {key: data for key, data in chunks.items() if not key.startswith(KEY_PREFIX)}

    def snapshot(self) -> dict[str, bytes | None]:
        """Return the router's chunks that changed since the last snapshot or restore."""
        chunks = self.buffer.snapshot()
        if self._encode_state() != self._stored_state:
            self._stored_state = self._encode_state()
            chunks[STATE_KEY] = FORMAT.serialize(self._stored_state)
        return {KEY_PREFIX + key: data for key, data in chunks.items()}

    def pop_output(self) -> RoutingOutput:
        """Return `output` for a commit, and start a new one."""
        output = self.output
        self.output = RoutingOutput()
        return output

    async def route_input(
        self, records: Sequence[Record], index: RecordIndex, changed: set[str], seen_elsewhere: set[str]
    ) -> Sequence[Record]:
        """Return what to process now of `records`, which are from this input partition.

        Args:
            records: In offset order.
            index: Of `records`.
            changed: The result of `buffer.find_changed_routes(index)`.
            seen_elsewhere: Entities that other partitions have in the same fetch.
        """
        scattered = seen_elsewhere.intersection(index.entities) if seen_elsewhere else set()
        if not changed and not scattered:
            return records
        unknown = {entity for entity in changed if self._directory.get_home(entity) is None}
        # With changing or missing keys, one partition would see every entity first, and get the whole load.
        unkeyed = _find_unkeyed_entities(index, unknown) if self._directory.partition_count > 1 else set()
        await self._find_homes(unknown, unclaimable=unkeyed)
        self.buffer.mark_unordered(self._select_owned(scattered) | unkeyed)
        routed_records = list_routed_records(index, self._partition)
        accepted = self._dispatch_records([routed_records[offset] for offset in sorted(routed_records)])
        if len(accepted) == len(routed_records) and all(routed_records.get(item.offset) is item for item in accepted):
            return records
        self.output.requires_snapshot = True
        return [*(record for record in records if record.offset not in routed_records), *accepted]

    async def route_forwarded(self, messages: Sequence[Record], next_offset: int) -> Sequence[Record]:
        """Return what to process now of the records in `messages`, which precede `next_offset` in their partition."""
        self.forwarded_offset = next_offset
        records = list_forwarded_records(messages)
        if not records:
            return []
        self.output.requires_snapshot = True
        entities = {entity for record in records for entity in record.positions}
        await self._find_homes(entities - self._select_owned(entities))  # The sender's directory may be out of date.
        return self._dispatch_records(records)

    def release_records(self, arrived_before: float) -> Sequence[Record]:
        """Return the result of `ReorderBuffer.release_records`."""
        records = self.buffer.release_records(arrived_before)
        self.output.requires_snapshot |= bool(records)
        return records

    def find_foreign_entities(self, entities: Iterable[str]) -> set[str]:
        """Return those of `entities` whose home is another partition."""
        return {entity for entity in entities if self._directory.get_home(entity) not in (None, self._partition)}

    async def claim_entities(self, entities: set[str]) -> set[str]:
        """Claim those of `entities` that have no home, and return those whose home is another partition."""
        await self._find_homes(entities)
        return self.find_foreign_entities(entities)

    async def register_entities(self, entities: set[str]) -> set[str]:
        """Claim the `entities` that have state here, and return those whose home is another partition."""
        await self._directory.register_partition(self._writer, entities)
        return self.find_foreign_entities(entities)

    async def release_other_entities(self, entities: set[str]) -> None:
        """Release all but `entities` and the buffered ones. The state that lacks them must be committed already."""
        entities = entities | self.buffer.list_entities()
        self.buffer.retain_entities(entities)
        await self._directory.release_entities(self._writer, self._directory.get_claims(self._partition) - entities)

    async def claim_asset_names(self, names: set[str]) -> set[str]:
        """Claim those of the asset `names` that no partition has, and return those that only this partition has."""
        own_names: set[str] = set()
        other_names: set[str] = set()
        for partition in range(self._directory.partition_count):
            claimed_names = names & strip_namespaces(self._directory.get_claims(partition))
            (own_names if partition == self._partition else other_names).update(claimed_names)
        unclaimed_names = names - own_names - other_names
        return (own_names - other_names) | (unclaimed_names - await self.claim_entities(unclaimed_names))

    def _encode_state(self) -> dict[str, int]:
        return {"forwarded_offset": self.forwarded_offset, "needs_reconciliation": self.needs_reconciliation}

    def _select_owned(self, entities: Iterable[str]) -> set[str]:
        return {entity for entity in entities if self._directory.get_home(entity) == self._partition}

    async def _find_homes(self, entities: set[str], unclaimable: Collection[str] = ()) -> None:
        """Look `entities` up in the latest directory, and claim those that have no home and are not `unclaimable`."""
        if not entities:
            return
        await self._directory.refresh_claims()
        unclaimed = {entity for entity in entities.difference(unclaimable) if self._directory.get_home(entity) is None}
        await self._directory.claim_entities(self._writer, unclaimed)
        await self._directory.release_entities(self._writer, self.find_foreign_entities(unclaimed))

    def _dispatch_records(self, records: list[RoutedRecord]) -> list[RoutedRecord]:
        """Forward the `records` that have other homes, pass the rest to the buffer, and return what that returns."""
        entities_by_home: defaultdict[int, set[str]] = defaultdict(set)
        for entity in {entity for record in records for entity in record.positions}:
            home = self._directory.get_home(entity)
            if home is None:  # The receiver claims it, even if that is this partition.
                entities_by_home[zlib.crc32(entity.encode()) % self._directory.partition_count].add(entity)
            elif home != self._partition:
                entities_by_home[home].add(entity)
        for home, entities in entities_by_home.items():
            foreign_records, records = split_records(records, entities)
            self._forward_records(home, foreign_records)
        return self.buffer.add_records(records, time.monotonic())

    def _forward_records(self, home: int, records: Iterable[RoutedRecord]) -> None:
        forwarded = []
        for record in records:
            if record.size_bytes <= MAX_FORWARDED_RECORD_BYTES:
                forwarded.append(record)
            else:
                detail = (
                    f"the record has {record.size_bytes:,} bytes and belongs on partition {home}; "
                    f"expected at most {MAX_FORWARDED_RECORD_BYTES:,} in a record that must be forwarded"
                )
                self.output.dead_letters.append(DeadLetter(record, DeadLetterReason.LIMIT, detail))
        self.output.messages += [(home, message) for message in pack_records(forwarded)]
        self.output.forwarded_count += len(forwarded)
