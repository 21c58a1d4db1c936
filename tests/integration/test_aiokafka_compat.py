"""The effects of the functions that use aiokafka's private attributes, on a real broker."""

import asyncio
import time
from operator import attrgetter

import pytest
from aiokafka import AIOKafkaProducer, ConsumerRecord, TopicPartition

from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.aiokafka_compat import defer_prefetch, skip_record_copies
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, open_client
from offnominal.daemon.kafka.topic_reader import read_to_end
from offnominal.daemon.kafka.topics import create_topics

BUSY_PARTITION = TopicPartition(Topic.FRAMES.value, 0)
IDLE_PARTITION = TopicPartition(Topic.FRAMES.value, 1)
BATCH_COUNT = 3
FETCH_MAX_WAIT_SECONDS = 3


@pytest.fixture
def clients(bootstrap_servers):
    """A cluster with `BATCH_COUNT` batches of one record in `BUSY_PARTITION`, and none in `IDLE_PARTITION`."""
    clients = KafkaClientFactory(bootstrap_servers)

    async def write_batches():
        await create_topics(clients, [Topic.FRAMES], 2)
        async with AIOKafkaProducer(bootstrap_servers=bootstrap_servers, compression_type="lz4") as producer:
            for index in range(BATCH_COUNT):
                await producer.send_and_wait(BUSY_PARTITION.topic, b"%d " % index * 100, b"key", partition=0)

    asyncio.run(write_batches())
    return clients


async def read_busy_partition(clients, skip_copies):
    async with open_client(clients.create_consumer(fetch_max_wait_ms=20)) as consumer:
        if skip_copies:
            skip_record_copies(consumer)
        return [record async for record in read_to_end(consumer, BUSY_PARTITION)]


def test_uncopied_records_have_the_same_fields(clients):
    uncopied = asyncio.run(read_busy_partition(clients, skip_copies=True))
    copied = asyncio.run(read_busy_partition(clients, skip_copies=False))
    get_fields = attrgetter("key", "value", "offset", "timestamp")
    assert len(uncopied) == BATCH_COUNT
    assert list(map(get_fields, uncopied)) == list(map(get_fields, copied))


def test_skipping_copies_affects_only_the_given_consumer(clients):
    uncopied = asyncio.run(read_busy_partition(clients, skip_copies=True))
    copied = asyncio.run(read_busy_partition(clients, skip_copies=False))
    assert not any(isinstance(record, ConsumerRecord) for record in uncopied)
    assert all(isinstance(record, ConsumerRecord) for record in copied)


@pytest.mark.parametrize("is_deferred", [True, False])
def test_idle_partition_delays_a_busy_one_unless_prefetch_is_deferred(clients, is_deferred):
    async def measure_delay_after_slow_batch():
        options = {"max_partition_fetch_bytes": 1, "fetch_max_wait_ms": FETCH_MAX_WAIT_SECONDS * 1000}
        async with open_client(clients.create_consumer(**options)) as consumer:
            if is_deferred:
                defer_prefetch(consumer)
            consumer.assign([BUSY_PARTITION, IDLE_PARTITION])
            consumer.seek(BUSY_PARTITION, 0)
            consumer.seek(IDLE_PARTITION, 0)
            await consumer.getmany(timeout_ms=10_000)
            await asyncio.sleep(0.5)  # The second batch is prefetched while the first is processed.
            await consumer.getmany(timeout_ms=10_000)
            start_time = time.monotonic()
            assert await consumer.getmany(timeout_ms=10_000)
            return time.monotonic() - start_time

    delay_seconds = asyncio.run(measure_delay_after_slow_batch())
    print(f"the third batch took {delay_seconds:.3f} s")
    assert (delay_seconds < FETCH_MAX_WAIT_SECONDS / 2) == is_deferred
