"""The background work of an assignment whose records are routed: reading forwarded records, and releasing buffers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition

from offnominal.daemon.kafka.aiokafka_compat import defer_prefetch
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, open_client
from offnominal.daemon.kafka.partition_task import PartitionTask

POLL_INTERVAL_SECONDS = 0.2
PRODUCER_SKEW_SECONDS = 1
"""How much later than a record an earlier one may reach another partition."""
BARRIER_TIMEOUT_SECONDS = 60
MAX_FETCH_MESSAGES = 64
CONSUMER_OPTIONS = {
    "auto_offset_reset": "none",
    "fetch_max_wait_ms": 2000,
    "consumer_timeout_ms": 10_000,
    "max_partition_fetch_bytes": 16 << 20,
}
# With `read_uncommitted`, end offsets include open transactions.
BARRIER_OPTIONS = {"isolation_level": "read_uncommitted", "metadata_max_age_ms": 1000}

type Operation = Callable[[], Awaitable[None]]


class ForwardingService:
    """Serves `tasks`, which are by input partition and have finished their replay.

    Args:
        clients: The cluster.
        group_consumer: The consumer of the input topic, through which the group's offsets are read.
        tasks: At least one.
        partition_count: Of the input topic.
        run_exclusively: Runs an operation while nothing else uses the tasks.
    """

    def __init__(
        self,
        clients: KafkaClientFactory,
        group_consumer: AIOKafkaConsumer,
        tasks: Mapping[TopicPartition, PartitionTask],
        partition_count: int,
        run_exclusively: Callable[[Operation], Awaitable[None]],
    ) -> None:
        self._clients = clients
        self._group_consumer = group_consumer
        self._tasks = {clients.names.get_forwarded_partition(source): task for source, task in tasks.items()}
        self._input_topic = next(iter(tasks)).topic
        self._partition_count = partition_count
        self._run_exclusively = run_exclusively

    async def read_forwarded_records(self) -> None:
        """Pass the records that other partitions forward to their tasks, until cancelled."""
        async with open_client(self._clients.create_consumer(**CONSUMER_OPTIONS)) as consumer:
            defer_prefetch(consumer)
            consumer.assign(list(self._tasks))
            for partition, task in self._tasks.items():
                consumer.seek(partition, task.forwarded_offset)
            while True:
                await self._poll_messages(consumer)

    async def release_buffers(self) -> None:
        """Release buffered records once no earlier record can arrive, until cancelled."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if self._has_buffered_records():
                async with open_client(self._clients.create_consumer(**BARRIER_OPTIONS)) as consumer:
                    while self._has_buffered_records():
                        await self._release_after_barrier(consumer)

    def _has_buffered_records(self) -> bool:
        return any(task.has_buffered_records for task in self._tasks.values())

    async def _poll_messages(self, consumer: AIOKafkaConsumer) -> None:
        # A transaction marker moves the position but does not end `getmany`, and a barrier may be waiting for it.
        timeout_ms = POLL_INTERVAL_SECONDS * 1000 if self._has_buffered_records() else 1000
        fetch = await consumer.getmany(timeout_ms=timeout_ms, max_records=MAX_FETCH_MESSAGES)
        positions = {partition: await consumer.position(partition) for partition in self._tasks}

        async def process_messages() -> None:
            for partition, task in self._tasks.items():
                if positions[partition] != task.forwarded_offset:
                    await task.process_forwarded(fetch.get(partition, []), positions[partition])

        await self._run_exclusively(process_messages)

    async def _release_after_barrier(self, consumer: AIOKafkaConsumer) -> None:
        arrived_before = time.monotonic()
        await asyncio.sleep(PRODUCER_SKEW_SECONDS)
        with suppress(TimeoutError):  # A partition that is halted, or far behind, must not block the others.
            await asyncio.wait_for(self._wait_for_barrier(consumer), BARRIER_TIMEOUT_SECONDS)

        async def release_records() -> None:
            for task in self._tasks.values():
                await task.release_records(arrived_before)

        await self._run_exclusively(release_records)

    async def _wait_for_barrier(self, consumer: AIOKafkaConsumer) -> None:
        """Return when every record that is in the input topic now has reached its home, if that is one of the tasks."""
        # Producers may know of added partitions before the group has rebalanced.
        partition_count = max(self._partition_count, len(consumer.partitions_for_topic(self._input_topic) or ()))
        input_partitions = [TopicPartition(self._input_topic, index) for index in range(partition_count)]
        for partition, end_offset in (await consumer.end_offsets(input_partitions)).items():
            while (await self._group_consumer.committed(partition) or 0) < end_offset:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        for partition, end_offset in (await consumer.end_offsets(list(self._tasks))).items():
            while self._tasks[partition].forwarded_offset < end_offset:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
