"""The home partition of each entity of an input topic, kept in a compacted topic of one partition.

A partition claims an entity with the key `claim/PARTITION/ENTITY`, and releases it with a tombstone. The claim with
the lowest offset is the home. Compaction keeps offsets, so workers that race for an entity agree on the winner. Only a
partition's own transactional producer writes its keys, so its view of what it owns is never out of date.

The key `partition/PARTITION` says that the entities in that partition's checkpoint are claimed. No new entity is
claimed until every partition has it, so an empty directory is rebuilt from the checkpoints.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable

import orjson
from aiokafka import TopicPartition

from offnominal.agents.topics import Topic, get_homes_topic
from offnominal.daemon.kafka.client_factory import CONNECT_TIMEOUT_SECONDS, KafkaClientFactory, close_client
from offnominal.daemon.kafka.topic_reader import READER_OPTIONS, fetch_high_watermarks, read_to_end
from offnominal.daemon.kafka.transaction_writer import TransactionWriter

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.1
WARNING_INTERVAL_SECONDS = 30
CLAIM_KEY_PREFIX = "claim/"
REGISTRATION_KEY_PREFIX = "partition/"
CLAIM_VALUE = b"{}"


def get_directory_partition(clients: KafkaClientFactory, topic: Topic) -> TopicPartition:
    """Return the partition that holds the directory of the input `topic`."""
    return clients.names.get_partition(get_homes_topic(topic), 0)


class HomeDirectory:
    """This worker's copy of the directory of `topic`, for one assignment. It is read only when a caller needs it.

    Args:
        clients: The cluster.
        topic: The input topic.
        partition_count: Of `topic`. Claims of other partitions, from before it was recreated, are ignored.
    """

    def __init__(self, clients: KafkaClientFactory, topic: Topic, partition_count: int) -> None:
        self.topic_partition = get_directory_partition(clients, topic)
        self.partition_count = partition_count
        self._clients = clients
        self._consumer = clients.create_consumer(**READER_OPTIONS)
        self._lock = asyncio.Lock()
        self._next_offset = 0
        self._claimants: dict[str, tuple[int, ...]] = {}  # in offset order
        self._claims: defaultdict[int, set[str]] = defaultdict(set)
        self._registered_partitions: set[int] = set()

    def is_registered(self, partition: int) -> bool:
        return partition in self._registered_partitions

    def get_home(self, entity: str) -> int | None:
        """Return the home partition of `entity`, or None if it has none."""
        claimants = self._claimants.get(entity)
        return claimants[0] if claimants else None

    def get_claims(self, partition: int) -> set[str]:
        """Return the entities that `partition` has claimed, successfully or not. The caller must not change the set."""
        return self._claims[partition]

    async def load_claims(self) -> None:
        """Connect, and read all that is written so far. The previous owners must be fenced first."""
        await asyncio.wait_for(self._consumer.start(), CONNECT_TIMEOUT_SECONDS)
        high_watermarks = await fetch_high_watermarks(self._clients, [self.topic_partition])
        await self.refresh_claims(high_watermarks[self.topic_partition])

    async def close(self) -> None:
        await close_client(self._consumer)

    async def refresh_claims(self, min_end_offset: int = 0) -> None:
        """Read to the end of the committed records, and at least to `min_end_offset`."""
        async with self._lock:
            start_offset = self._next_offset or None
            async for record in read_to_end(self._consumer, self.topic_partition, start_offset, min_end_offset):
                self._apply_record((record.key or b"").decode(errors="replace"), is_deletion=record.value is None)
            self._next_offset = await self._consumer.position(self.topic_partition)
            self._consumer.pause(self.topic_partition)

    async def wait_until_complete(self) -> None:
        """Return once every partition has claimed the entities of its checkpoint."""
        warning_time = time.monotonic() + WARNING_INTERVAL_SECONDS
        while missing := sorted(set(range(self.partition_count)) - self._registered_partitions):
            if time.monotonic() >= warning_time:
                warning_time += WARNING_INTERVAL_SECONDS
                log.warning(
                    "%s: waiting for the owners of partitions %s; stop any worker of an earlier release",
                    self.topic_partition.topic,
                    missing,
                )
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            await self.refresh_claims()

    async def claim_entities(self, writer: TransactionWriter, entities: Iterable[str]) -> None:
        """Claim `entities` for the partition of `writer`. Afterwards `get_home` says which claims have won."""
        await self._write_records(writer, self._build_claims(writer.partition, entities))

    async def register_partition(self, writer: TransactionWriter, entities: Iterable[str]) -> None:
        """Claim `entities`, which are all those in the checkpoint of the partition of `writer`, and record that."""
        records = self._build_claims(writer.partition, entities)
        if not self.is_registered(writer.partition):
            registration = orjson.dumps({"alert_partitions": writer.alert_partition_count})
            records[f"{REGISTRATION_KEY_PREFIX}{writer.partition}"] = registration
        await self._write_records(writer, records)

    async def release_entities(self, writer: TransactionWriter, entities: Iterable[str]) -> None:
        """Delete the claims that the partition of `writer` has on `entities`."""
        await self._write_records(writer, {_format_claim_key(writer.partition, entity): None for entity in entities})

    def _build_claims(self, partition: int, entities: Iterable[str]) -> dict[str, bytes | None]:
        # Writing a claim again would move it behind its rivals, once the first record is compacted.
        new_entities = sorted(set(entities) - self._claims[partition])
        return {_format_claim_key(partition, entity): CLAIM_VALUE for entity in new_entities}

    async def _write_records(self, writer: TransactionWriter, records: dict[str, bytes | None]) -> None:
        if records:
            end_offset = await writer.commit_records(self.topic_partition, records, is_nonempty=self._next_offset > 0)
            await self.refresh_claims(end_offset)

    def _apply_record(self, key: str, is_deletion: bool) -> None:
        number, _, entity = key.partition("/")[2].partition("/")
        if not number.isdecimal() or int(number) >= self.partition_count:
            return
        partition = int(number)
        if key.startswith(REGISTRATION_KEY_PREFIX):
            self._registered_partitions.add(partition)
        elif is_deletion:
            self._claims[partition].discard(entity)
            if others := tuple(other for other in self._claimants.pop(entity, ()) if other != partition):
                self._claimants[entity] = others
        elif entity not in self._claims[partition]:
            self._claims[partition].add(entity)
            self._claimants[entity] = (*self._claimants.get(entity, ()), partition)


def _format_claim_key(partition: int, entity: str) -> str:
    return f"{CLAIM_KEY_PREFIX}{partition}/{entity}"
