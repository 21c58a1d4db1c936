"""The poll loop of one aiokafka consumer, from joining the group until a stop or the first error."""

import asyncio
import time
from collections.abc import Callable, Iterator

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from offnominal.agents.handler import GaugeSample
from offnominal.daemon.kafka.aiokafka_compat import defer_prefetch, skip_record_copies
from offnominal.daemon.kafka.assignment import ConsumerContext, PartitionAssignment
from offnominal.daemon.kafka.client_factory import close_client
from offnominal.daemon.kafka.fetch_pacing import Fetch, delay_next_fetch, is_small_fetch
from offnominal.daemon.kafka.liveness_probe import LivenessProbe
from offnominal.daemon.kafka.partition_task import PartitionTask

POLL_TIMEOUT_SECONDS = 1
JOIN_TIMEOUT_SECONDS = 300
MAX_FETCH_RECORDS = 40_000  # The byte limits apply to compressed data, so they do not bound memory.
CONSUMER_OPTIONS = {
    "auto_offset_reset": "none",  # A gap in the log must raise, so that it is reported.
    "metadata_max_age_ms": 10_000,
    "session_timeout_ms": 6000,  # How long a dead worker keeps its partitions; the minimum that brokers allow.
    "heartbeat_interval_ms": 2000,
    "rebalance_timeout_ms": 120_000,
    "fetch_max_wait_ms": 2000,  # The liveness probe shares the connection, and may wait this long.
    "consumer_timeout_ms": 10_000,  # How often aiokafka's fetcher wakes when nothing happens.
    "max_partition_fetch_bytes": 2 << 20,
}


class ConsumerSession:
    def __init__(self, context: ConsumerContext, alert_partition_count: int) -> None:
        self._topic = context.topic
        self._topic_name = context.clients.names.get_topic(context.topic)
        group_id = context.clients.names.get_group_id(context.topic)
        self._consumer = context.clients.create_consumer(group_id=group_id, **CONSUMER_OPTIONS)
        self._assignment = PartitionAssignment(self._consumer, context, alert_partition_count)
        self._probe = LivenessProbe(self._consumer, self._topic_name)
        self._is_polling = False

    @property
    def is_ready(self) -> bool:
        return self._assignment.is_recovered and not (self._assignment.error or self._assignment.halted_partitions)

    def collect_gauges(self) -> Iterator[GaugeSample]:
        if not self._assignment.is_recovered:
            return
        yield GaugeSample("halted_partitions", (self._topic,), len(self._assignment.halted_partitions))
        for partition, task in self._assignment.tasks.items():
            yield GaugeSample("lag_records", (self._topic,), self._probe.get_lag(partition, task.next_offset))
            yield from task.handler.collect_gauges(time.time())
            if task.synchronized_time is not None:
                for name, labels in task.handler.collect_timestamp_gauges(time.time()):
                    yield GaugeSample(name, (str(partition.partition), *labels), task.synchronized_time)

    def schedule_checkpoints(self) -> None:
        self._assignment.schedule.mark_due_partitions(time.monotonic())

    async def probe_broker(self) -> None:
        """Run the liveness probe. An error ends the session, and is raised by `consume_until`."""
        if self._is_polling and not self._assignment.error:
            try:
                await self._probe.probe_broker(self._assignment.tasks)
            except Exception as error:
                self._assignment.record_error(error)

    async def consume_until(self, should_stop: Callable[[], bool]) -> None:
        """Process records until `should_stop()`, then checkpoint. The session is closed afterwards, on an error too."""
        assignment = self._assignment
        self._consumer.subscribe([self._topic_name], listener=assignment)
        join_task = asyncio.create_task(self._join_group())
        try:
            while not should_stop() and not assignment.error:
                if not join_task.done():
                    await asyncio.wait([join_task], timeout=POLL_TIMEOUT_SECONDS)
                    continue
                join_task.result()
                await assignment.run_exclusively(assignment.write_due_checkpoints)
                await self._poll_records()
            await assignment.run_exclusively(assignment.write_all_checkpoints)
            if assignment.error:
                raise assignment.error
        except OffsetOutOfRangeError:
            # The state is valid, and the records from which a replay would rebuild it are gone.
            await assignment.run_exclusively(assignment.write_all_checkpoints)
            raise
        finally:
            self._is_polling = False
            self._probe.cancel_request()
            join_task.cancel()
            await assignment.close()
            await close_client(self._consumer)

    async def _join_group(self) -> None:
        await asyncio.wait_for(self._consumer.start(), JOIN_TIMEOUT_SECONDS)
        defer_prefetch(self._consumer)
        skip_record_copies(self._consumer)
        self._is_polling = True

    async def _poll_records(self) -> None:
        try:
            # `getmany` ignores `timeout_ms` during a rebalance, when an error or a stop must still be noticed.
            async with asyncio.timeout(2 * POLL_TIMEOUT_SECONDS):
                fetch = await self._consumer.getmany(
                    timeout_ms=POLL_TIMEOUT_SECONDS * 1000, max_records=MAX_FETCH_RECORDS
                )
        except TimeoutError:
            return
        await self._assignment.run_exclusively(self._process_fetch, fetch, self._assignment.tasks, time.monotonic())

    async def _process_fetch(
        self, fetch: Fetch, tasks_at_fetch: dict[TopicPartition, PartitionTask], fetch_time: float
    ) -> None:
        if self._assignment.tasks is not tasks_at_fetch:
            return  # A rebalance has replaced the tasks, and the new ones fetch these records again.
        if not is_small_fetch(fetch):
            await self._assignment.process_fetch(fetch)
            return
        async with delay_next_fetch(self._consumer, tasks_at_fetch, fetch_time):
            await self._assignment.process_fetch(fetch)
            await self._assignment.write_due_checkpoints()  # Here it uses time that would be spent waiting.
