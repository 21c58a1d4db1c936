"""The partitions that the consumer group has assigned to this worker, and the rebalance listener that changes them."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from offnominal.agents.faust_agents import AgentClient
from offnominal.agents.handler import PartitionHandler, Record
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.agents.topics import ROUTED_TOPICS, Topic
from offnominal.daemon.kafka.alert_log import read_open_engine_alerts
from offnominal.daemon.kafka.checkpoint_schedule import CheckpointSchedule
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.fetch_pacing import Fetch
from offnominal.daemon.kafka.forwarding import ForwardingService
from offnominal.daemon.kafka.home_directory import HomeDirectory
from offnominal.daemon.kafka.partition_task import IndexedRecords, PartitionTask, Transcoders
from offnominal.daemon.kafka.topics import create_input_topics
from offnominal.daemon.metrics import DiscontinuityCause, Metrics
from offnominal.daemon.schema_resolver import SchemaResolver
from offnominal.daemon.settings import Settings
from offnominal.models.errors import CorruptDataError

log = logging.getLogger(__name__)

GROUP_COMMIT_TIMEOUT_SECONDS = 2
GROUP_COMMIT_INTERVAL_SECONDS = 1
STARTUP_POLL_SECONDS = 0.1
SCHEMA_TIMEOUT_SECONDS = 30


class CommandSource(Protocol):
    operator_state: OperatorState

    async def refresh_state(self) -> None:
        """Bring `operator_state` up to the end of the commands topic."""


@dataclass(frozen=True)
class HandlerFactory:
    create_handler: Callable[[], PartitionHandler]
    get_version: Callable[[], object] = lambda: None
    """When its result changes, all handlers are checkpointed and created again."""


@dataclass(frozen=True)
class ConsumerContext:
    """What the consumer of `topic` depends on."""

    topic: Topic
    handlers: HandlerFactory
    agent: AgentClient
    commands: CommandSource
    clients: KafkaClientFactory
    settings: Settings
    metrics: Metrics
    schemas: SchemaResolver | None = None


async def _gather_all(awaitables: Iterable[Awaitable[None]]) -> None:
    """Wait for all `awaitables` before raising the first error, so that none is left running."""
    for result in await asyncio.gather(*awaitables, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


class PartitionAssignment(ConsumerRebalanceListener):  # type: ignore[misc]
    """One `PartitionTask` for each partition of `consumer`. Whatever changes a task goes through `run_exclusively`."""

    def __init__(self, consumer: AIOKafkaConsumer, context: ConsumerContext, alert_partition_count: int) -> None:
        self.tasks: dict[TopicPartition, PartitionTask] = {}
        """Every rebalance replaces this dictionary with a new one."""
        self.halted_partitions: set[TopicPartition] = set()
        """Assigned, but paused and without a task, because their checkpoint is damaged."""
        self.is_recovered = False
        self.error: Exception | None = None
        self._consumer = consumer
        self._context = context
        self._alert_partition_count = alert_partition_count
        self._directory: HomeDirectory | None = None
        self._background_task: asyncio.Task[None] | None = None
        self._group_offsets: dict[TopicPartition, int] = {}
        self._next_group_commit_time = 0.0
        self._lock = asyncio.Lock()
        self._reset_schedule()

    def record_error(self, error: Exception) -> None:
        """Stop all further work. The poll loop raises the first `error`."""
        self.error = self.error or error

    async def run_exclusively[*Args](self, operation: Callable[[*Args], Awaitable[None]], *arguments: *Args) -> None:
        """Run `operation(*arguments)` under the lock, unless an error has left the state ahead of what is committed.

        An error is recorded and not raised, because aiokafka swallows the exceptions of a rebalance listener.
        """
        async with self._lock:
            if not self.error:
                try:
                    await operation(*arguments)
                except Exception as error:
                    self.error = error

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        for partition in assigned:  # Otherwise the consumer would start fetching from the group's offsets.
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)
        await self.run_exclusively(self._recover_tasks, assigned)

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        # aiokafka rebalances eagerly, so `revoked` is the whole assignment.
        await self.run_exclusively(self._checkpoint_and_close_tasks)

    async def process_fetch(self, fetch: Fetch) -> None:
        """Pass the records in `fetch` to their tasks, and let the other tasks commit their pending output."""
        batches = {
            task: await self._index_records(partition, fetch.get(partition, []))
            for partition, task in self.tasks.items()
            if partition in fetch or task.has_pending_output
        }
        changes = {task: batch.changed_entities for task, batch in batches.items() if batch.changed_entities}
        await _gather_all(
            task.process_indexed_records(
                batch, set().union(*(changes[other] for other in changes if other is not task))
            )
            for task, batch in batches.items()
        )
        for partition, task in self.tasks.items():
            task.skip_transaction_markers(await self._consumer.position(partition))
        if time.monotonic() >= self._next_group_commit_time:
            await self._commit_group_offsets()

    async def write_due_checkpoints(self) -> None:
        """Checkpoint the partitions that the schedule has marked, and those with a command to apply."""
        operator_state = self._context.commands.operator_state
        with_commands = {
            partition for partition, task in self.tasks.items() if task.has_pending_commands(operator_state)
        }
        await self._write_checkpoints(self.schedule.pop_due_partitions() | with_commands)

    async def write_all_checkpoints(self) -> None:
        await self._write_checkpoints(self.tasks)

    async def close(self) -> None:
        """Close the tasks without a checkpoint, and ignore any later rebalance."""
        async with self._lock:
            self.record_error(KafkaError("the consumer is closed"))
            await self._close_tasks()

    async def _index_records(self, partition: TopicPartition, records: Sequence[Record]) -> IndexedRecords:
        """Index `records` up to the first whose schema is unavailable, and fetch again from that one."""
        if not self._context.schemas:
            return await self.tasks[partition].index_records(records)
        ready_records, transcoders = await self._context.schemas.resolve_records(records)
        if len(ready_records) < len(records):
            self._consumer.seek(partition, records[len(ready_records)].offset)
        return await self.tasks[partition].index_records(ready_records, transcoders)

    async def _fetch_transcoders(self, records: Sequence[Record]) -> Transcoders:
        """Return the transcoders of all `records`, or raise `TimeoutError` if a schema stays unavailable."""
        async with asyncio.timeout(SCHEMA_TIMEOUT_SECONDS):
            while self._context.schemas:
                ready_records, transcoders = await self._context.schemas.resolve_records(records)
                if len(ready_records) == len(records):
                    return transcoders
        return {}

    async def _recover_tasks(self, partitions: set[TopicPartition]) -> None:
        # The traceback of an earlier error holds its handlers in a cycle, and model drift counts every live handler.
        gc.collect()
        context = self._context
        partition_count = await create_input_topics(context.clients, context.topic)  # The topic may have grown.
        if context.topic in ROUTED_TOPICS and partitions:
            self._directory = HomeDirectory(context.clients, context.topic, partition_count)
        tasks = {partition: self._create_task(partition) for partition in partitions}
        try:
            await _gather_all(task.fence_previous_owner() for task in tasks.values())
            if self._directory:
                await self._directory.load_claims()
            # The previous owner may have applied a command that this worker has not read.
            await context.commands.refresh_state()
            await _gather_all(self._recover_task(partition, task, partition_count) for partition, task in tasks.items())
        finally:  # `close` must find the tasks after an error too.
            self.tasks = {partition: tasks[partition] for partition in partitions - self.halted_partitions}
        self._reset_schedule()
        for partition, task in self.tasks.items():
            self._consumer.seek(partition, task.next_offset)
        if self._directory and self.tasks:
            self._background_task = asyncio.create_task(self._serve_routed_tasks(self._directory))
        else:
            self._consumer.resume(*self.tasks)
        topic_name = context.clients.names.get_topic(context.topic)
        log.info("%s: assigned partitions %s", topic_name, sorted(partition.partition for partition in partitions))
        self.is_recovered = True

    async def _recover_task(self, partition: TopicPartition, task: PartitionTask, partition_count: int) -> None:
        """Recover `task`, or halt its partition if the checkpoint is damaged."""
        context = self._context
        group_offset = await self._consumer.committed(partition)
        discard_damaged = context.settings.discard_damaged_checkpoints
        try:
            await task.recover_state(partition_count, discard_damaged, group_offset, context.commands.operator_state)
        except CorruptDataError as error:
            log.error("%s is halted: %s", task, error)
            context.metrics.discontinuities.labels(context.topic, DiscontinuityCause.DAMAGED_CHECKPOINT).inc()
            await task.register_entities()  # Other partitions wait for the registration.
            await task.close()
            self.halted_partitions.add(partition)

    def _create_task(self, partition: TopicPartition) -> PartitionTask:
        context = self._context
        handler = context.handlers.create_handler()
        return PartitionTask(
            partition,
            handler,
            context.agent,
            context.clients,
            context.metrics,
            self._directory,
            self._alert_partition_count,
            self._fetch_transcoders,
        )

    async def _serve_routed_tasks(self, directory: HomeDirectory) -> None:
        """Start the tasks once all workers have registered, and serve them until cancelled or an error is recorded."""
        try:
            await directory.wait_until_complete()
            await self._reconcile_alerts(directory)
            self._consumer.resume(*self.tasks)
            while any(task.is_replaying for task in self.tasks.values()):
                await asyncio.sleep(STARTUP_POLL_SECONDS)
            service = ForwardingService(
                self._context.clients, self._consumer, self.tasks, directory.partition_count, self.run_exclusively
            )
            async with asyncio.TaskGroup() as group:
                group.create_task(service.read_forwarded_records())
                group.create_task(service.release_buffers())
        except Exception as error:
            self.record_error(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)

    async def _reconcile_alerts(self, directory: HomeDirectory) -> None:
        if tasks := [task for task in self.tasks.values() if task.needs_reconciliation]:
            # A checkpoint between the read and the comparison could resolve an alert.
            async def reconcile_tasks() -> None:
                published = await read_open_engine_alerts(self._context.clients)
                await directory.refresh_claims()  # An asset is claimed before its first alert is published.
                await _gather_all(task.reconcile_alerts(published) for task in tasks)

            await self.run_exclusively(reconcile_tasks)

    def _reset_schedule(self) -> None:
        self.schedule = CheckpointSchedule(self.tasks, self._context.settings.checkpoint_seconds, time.monotonic())

    async def _write_checkpoints(self, partitions: Collection[TopicPartition]) -> None:
        if not partitions:
            return
        operator_state = self._context.commands.operator_state
        await _gather_all(self.tasks[partition].write_checkpoint(operator_state) for partition in partitions)
        await self._commit_group_offsets()

    async def _commit_group_offsets(self) -> None:
        """Tell lag tools and other workers how far output is published. The checkpoint says where to resume."""
        offsets = {partition: task.published_offset for partition, task in self.tasks.items()}
        if offsets and offsets != self._group_offsets:
            self._next_group_commit_time = time.monotonic() + GROUP_COMMIT_INTERVAL_SECONDS
            with suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(self._consumer.commit(offsets), GROUP_COMMIT_TIMEOUT_SECONDS)
                self._group_offsets = offsets

    async def _checkpoint_and_close_tasks(self) -> None:
        await self.write_all_checkpoints()
        await self._close_tasks()

    async def _close_tasks(self) -> None:
        closing = [task.close() for task in self.tasks.values()]
        if self._background_task:
            self._background_task.cancel()
            await asyncio.wait([self._background_task])
        if self._directory:
            closing.append(self._directory.close())
        self.tasks = {}
        self.halted_partitions = set()
        self.is_recovered = False
        self._background_task = None
        self._directory = None
        self._group_offsets = {}
        self._reset_schedule()
        await _gather_all(closing)
