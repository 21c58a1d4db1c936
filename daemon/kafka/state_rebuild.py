"""Rebuilding the state of a partition whose checkpoint is lost, from the input whose output is already published."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from operator import attrgetter

from aiokafka import TopicPartition

from offnominal.agents.entities import RoutedRecord, list_routed_records, sort_records, split_records
from offnominal.agents.handler import Record, RecordIndex
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, open_client
from offnominal.daemon.kafka.partition_router import PartitionRouter, list_forwarded_records
from offnominal.daemon.kafka.topic_reader import READER_OPTIONS, fetch_offset_range, read_to_end

MAX_INPUT_BYTES = 256 << 20
"""How much of a partition of frames or A-scans is read again. Nothing new is processed meanwhile."""
MAX_FORWARDED_BYTES = 64 << 20
SAMPLE_RECORD_COUNT = 20
BATCH_BYTES = 2 << 20


async def read_batches(
    clients: KafkaClientFactory, source: TopicPartition, offsets: range
) -> AsyncIterator[list[Record]]:
    """Yield the committed records of `source` at `offsets`, in batches of about `BATCH_BYTES`."""
    if not offsets:
        return
    batch: list[Record] = []
    batch_bytes = 0
    async with (
        open_client(clients.create_consumer(**READER_OPTIONS)) as consumer,
        aclosing(read_to_end(consumer, source, offsets.start)) as records,
    ):
        async for record in records:
            if record.offset >= offsets.stop:
                break
            batch.append(record)
            batch_bytes += len(record.value or b"")
            if batch_bytes >= BATCH_BYTES:
                yield batch
                batch = []
                batch_bytes = 0
    if batch:
        yield batch


async def _limit_offsets(clients: KafkaClientFactory, source: TopicPartition, offsets: range, max_bytes: int) -> range:
    """Return the last `offsets` that hold about `max_bytes`, as estimated from the sizes of the last records."""
    batches = read_batches(clients, source, offsets[-SAMPLE_RECORD_COUNT:])
    sizes = [len(record.value or b"") async for batch in batches for record in batch]
    record_count = max_bytes * (len(sizes) + 1) // (sum(sizes) + 1)
    return offsets[-max(record_count, 1) :]


async def _read_forwarded_records(
    clients: KafkaClientFactory, source: TopicPartition, router: PartitionRouter
) -> deque[RoutedRecord]:
    """Return the latest records that were forwarded to `source`, by timestamp, and move `router` past them."""
    partition = clients.names.get_forwarded_partition(source)
    offsets = await fetch_offset_range(clients, partition)
    router.forwarded_offset = offsets.stop
    batches = read_batches(clients, partition, await _limit_offsets(clients, partition, offsets, MAX_FORWARDED_BYTES))
    records = [record async for batch in batches for record in list_forwarded_records(batch)]
    return deque(sorted(records, key=attrgetter("timestamp")))


async def read_routed_batches(
    clients: KafkaClientFactory,
    source: TopicPartition,
    offsets: range,
    router: PartitionRouter,
    index_records: Callable[[Sequence[Record]], Awaitable[RecordIndex]],
) -> AsyncIterator[Sequence[Record]]:
    """Yield the recent records of the entities that have no other home than `source`, whichever partition they are on.

    Args:
        clients: The cluster.
        source: The input partition.
        offsets: Of the records of `source` whose output is published.
        router: Of `source`.
        index_records: Returns the entities in a batch of records.
    """
    forwarded = await _read_forwarded_records(clients, source, router)
    async for batch in read_batches(clients, source, await _limit_offsets(clients, source, offsets, MAX_INPUT_BYTES)):
        index = await index_records(batch)
        foreign_entities = router.find_foreign_entities(set(index.entities))
        earlier_records = []
        while forwarded and forwarded[0].timestamp <= batch[-1].timestamp:
            earlier_records.append(forwarded.popleft())
        _, own_records = split_records(list_routed_records(index, source.partition).values(), foreign_entities)
        yield (
            sort_records(own_records + earlier_records)
            if earlier_records
            else sorted(own_records, key=attrgetter("offset"))
        )
    yield sort_records(forwarded)
