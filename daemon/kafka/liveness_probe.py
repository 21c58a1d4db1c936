"""A periodic request for end offsets, which detects a lost broker or state topic, and measures lag and idle time."""

import asyncio
import time
from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition

from offnominal.daemon.kafka.partition_task import PartitionTask
from offnominal.daemon.kafka.transaction_writer import StateTopicLostError

PROBE_INTERVAL_SECONDS = 2
PROBE_TIMEOUT_SECONDS = 10


class LivenessProbe:
    """aiokafka retries a lost broker without raising, so only a request with a timeout detects it."""

    def __init__(self, consumer: AIOKafkaConsumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self._request: asyncio.Task[dict[TopicPartition, int]] | None = None
        # Of the last successful probe:
        self._start_time = 0.0
        self._start_unix_time = 0.0
        self._tasks: Mapping[TopicPartition, PartitionTask] = {}
        self._end_offsets: dict[TopicPartition, int] = {}

    def get_lag(self, partition: TopicPartition, next_offset: int) -> int:
        """Return how far `next_offset` is behind the end of `partition` at the last probe, or 0 before the first."""
        return max(self._end_offsets.get(partition, 0) - next_offset, 0)

    async def probe_broker(self, tasks: Mapping[TopicPartition, PartitionTask]) -> None:
        """Advance the idle clocks for the time since the last probe, and request the end offsets for `tasks`.

        Raises:
            KafkaError, OSError: The request failed, or took over `PROBE_TIMEOUT_SECONDS`.
            StateTopicLostError: A partition that holds state of `tasks` is empty.
        """
        start_time = time.monotonic()
        start_unix_time = time.time()
        self._advance_idle_clocks(start_time)
        state_partitions = {partition for task in tasks.values() for partition in task.state_partitions}
        partitions = [*tasks, *state_partitions] or [TopicPartition(self._topic, 0)]
        request = asyncio.create_task(asyncio.wait_for(self._consumer.end_offsets(partitions), PROBE_TIMEOUT_SECONDS))
        self._request = request
        await asyncio.wait([request])
        if not request.cancelled():
            self._check_state_partitions(state_partitions, request.result())
            self._end_offsets = request.result()
            self._tasks = tasks
            self._start_time = start_time
            self._start_unix_time = start_unix_time

    def cancel_request(self) -> None:
        """Cancel the request in flight, whose retries would reconnect a closed consumer, and release the tasks."""
        self._tasks = {}
        if self._request:
            self._request.cancel()

    def _check_state_partitions(self, partitions: set[TopicPartition], end_offsets: dict[TopicPartition, int]) -> None:
        # It takes two probes, because the first commit becomes visible shortly after it has returned.
        for partition in partitions:
            if end_offsets[partition] == self._end_offsets.get(partition) == 0:
                raise StateTopicLostError(partition.topic)

    def _advance_idle_clocks(self, now: float) -> None:
        # The cap keeps the time for which this process was suspended from counting as idle.
        idle_seconds = min(now - self._start_time, PROBE_TIMEOUT_SECONDS)
        for partition, task in self._tasks.items():
            if task.next_offset >= self._end_offsets[partition]:
                task.add_idle_time(idle_seconds)
                task.synchronized_time = self._start_unix_time
        self._tasks = {}
