"""The daemon: a Faust application with an agent and a Kafka consumer for each input topic, and their timers."""

import asyncio
import gc
import logging
import signal
import tempfile
import time
from collections.abc import Iterator
from functools import partial

from aiokafka.errors import KafkaError
from mode import Service
from prometheus_client import CollectorRegistry

from offnominal.agents.faust_agents import AgentClient
from offnominal.agents.handler import GaugeSample
from offnominal.agents.operations.alert_store import AlertStore
from offnominal.agents.topics import Topic
from offnominal.agents.ultrasonics.handler import ScanHandler
from offnominal.daemon.command_listener import CommandListener
from offnominal.daemon.faust_app import AgentApp
from offnominal.daemon.http_server import create_probe_app, serve_http
from offnominal.daemon.kafka.assignment import ConsumerContext, HandlerFactory
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, translate_authorization_errors
from offnominal.daemon.kafka.consumer import TopicConsumer, wait_before_retry
from offnominal.daemon.kafka.liveness_probe import PROBE_INTERVAL_SECONDS
from offnominal.daemon.kafka.topics import check_external_topics, create_topics
from offnominal.daemon.log_config import configure_logging
from offnominal.daemon.metrics import DeploymentCollector, Metrics
from offnominal.daemon.model_registry import ModelRegistry
from offnominal.daemon.schema_registry import SchemaRegistryClient
from offnominal.daemon.schema_resolver import SchemaResolver
from offnominal.daemon.settings import Settings
from offnominal.daemon.warm_up import warm_up_inspections, warm_up_model
from offnominal.models.compute import choose_device, use_reproducible_compute
from offnominal.models.errors import BrokerUnavailableError

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 25
CHECKPOINT_TIMER_SECONDS = 0.25  # the resolution of the setting checkpoint_seconds


class KafkaService(Service):
    """Runs the consumers and the command listener. Faust stops it before the agents, which take its last snapshots."""

    logger = AgentApp.logger

    def __init__(self, consumers: list[TopicConsumer], listener: CommandListener, stop_event: asyncio.Event) -> None:
        super().__init__()
        self._consumers = consumers
        self._listener = listener
        self._stop_event = stop_event
        self._kafka_tasks: list[asyncio.Task[None]] = []

    async def on_start(self) -> None:
        self._listener_task = asyncio.create_task(self._listener.follow_commands())
        consumer_tasks = [asyncio.create_task(consumer.consume_topic(self._stop_event)) for consumer in self._consumers]
        self._kafka_tasks = [*consumer_tasks, self._listener_task]
        for task in self._kafka_tasks:  # If one fails, the daemon stops.
            task.add_done_callback(lambda _: self._stop_event.set())

    async def on_stop(self) -> None:
        self._stop_event.set()
        if not self._kafka_tasks:
            return
        self._listener_task.cancel()
        _, pending_tasks = await asyncio.wait(self._kafka_tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
        if pending_tasks:
            log.warning("Stopping without a final checkpoint; the next start replays from the previous one")

    def raise_task_error(self) -> None:
        """Raise the exception of the first task that has failed, if any."""
        for task in self._kafka_tasks:
            if task.done() and not task.cancelled():
                task.result()


class Worker:
    """One daemon process. It must be created on the event loop; `data_directory` is for `AgentApp`."""

    def __init__(self, settings: Settings, registry: ModelRegistry, data_directory: str) -> None:
        self._settings = settings
        self._registry = registry
        self.stop_event = asyncio.Event()
        self._app = AgentApp(data_directory)
        self._clients = KafkaClientFactory.from_settings(settings)
        self._listener = CommandListener(self._clients, registry)
        self._metrics = Metrics(self._collect_gauges)
        self._consumers = [
            self._create_consumer(topic, handlers) for topic, handlers in self._create_handler_factories().items()
        ]
        self._kafka_service = KafkaService(self._consumers, self._listener, self.stop_event)
        self._app.service(self._kafka_service)  # type: ignore[arg-type]
        self._register_timers()

    async def run_until_stopped(self) -> None:
        """Serve until `stop_event` is set or an error cannot be retried, which is then raised."""
        settings = self._settings
        registry = CollectorRegistry()
        registry.register(DeploymentCollector(self._metrics.registry, settings.topic_prefix))
        probe_app = create_probe_app(registry, self._is_ready)
        async with serve_http(probe_app, settings.http_host, settings.http_port):
            await self._wait_for_broker()
            await self._warm_up()
            await self._app.start()
            log.info("Metrics at http://%s:%d/metrics", settings.http_host, settings.http_port)
            await self.stop_event.wait()
            await self._app.stop()
        self._kafka_service.raise_task_error()
        log.info("Stopped")

    def _create_handler_factories(self) -> dict[Topic, HandlerFactory]:
        settings = self._settings
        registry = self._registry
        factories = {
            Topic.ASCANS: HandlerFactory(partial(ScanHandler, choose_device(settings.device))),
            Topic.ALERTS: HandlerFactory(
                partial(AlertStore, lambda: self._listener.operator_state, settings.linger_seconds)
            ),
        }
        if registry.active_models:
            factories[Topic.FRAMES] = HandlerFactory(registry.create_frame_handler, registry.get_active_versions)
            factories[Topic.EPISODES] = HandlerFactory(registry.create_catalogue_handler, registry.get_active_versions)
        return factories

    def _create_consumer(self, topic: Topic, handlers: HandlerFactory) -> TopicConsumer:
        agent = AgentClient(self._app, topic)
        settings = self._settings
        schemas = None
        if topic == Topic.FRAMES and settings.schema_registry_url:
            schemas = SchemaResolver(SchemaRegistryClient(settings), self._metrics)
        return TopicConsumer(
            ConsumerContext(topic, handlers, agent, self._listener, self._clients, settings, self._metrics, schemas)
        )

    def _register_timers(self) -> None:
        self._app.timer(CHECKPOINT_TIMER_SECONDS, name="checkpoints", traced=False)(self._schedule_checkpoints)
        for consumer in self._consumers:  # One timer each, because a probe can block until its timeout.
            self._app.timer(PROBE_INTERVAL_SECONDS, name=f"probe {consumer.topic}", traced=False)(consumer.probe_broker)

    async def _schedule_checkpoints(self) -> None:
        for consumer in self._consumers:
            consumer.schedule_checkpoints()

    async def _wait_for_broker(self) -> None:
        """Create the topics and deploy the models. It retries for `wait_seconds`, as the broker may be starting too."""
        deadline = time.monotonic() + self._settings.wait_seconds
        while not self.stop_event.is_set():
            try:
                with translate_authorization_errors(f"access to {self._clients.names.get_topic(Topic.COMMANDS)}"):
                    await check_external_topics(self._clients)
                    await create_topics(self._clients, Topic)
                    await self._listener.publish_deployments()
                return
            except (KafkaError, OSError) as error:
                if time.monotonic() >= deadline:
                    message = str(error) or f"the Kafka request to {self._clients.address} timed out"
                    raise BrokerUnavailableError(message) from error
            await wait_before_retry(self.stop_event)

    async def _warm_up(self) -> None:
        """Compile before joining the consumer groups, so that this worker takes no partition that it cannot score."""
        if self.stop_event.is_set():
            return
        log.info("Warming up; the first start after an installation compiles for about a minute")
        await asyncio.to_thread(warm_up_inspections)
        for active in self._registry.active_models.values():
            await asyncio.to_thread(warm_up_model, active.model, active.classifier)

    def _is_ready(self) -> bool:
        return all(consumer.is_ready for consumer in self._consumers)

    def _collect_gauges(self) -> Iterator[GaugeSample]:
        yield GaugeSample("ready", (), self._is_ready())
        yield from self._registry.collect_gauges()
        for consumer in self._consumers:
            yield from consumer.collect_gauges()


async def _run_worker(settings: Settings, registry: ModelRegistry, data_directory: str) -> None:
    worker = Worker(settings, registry, data_directory)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, worker.stop_event.set)
    await worker.run_until_stopped()


def run_daemon(settings: Settings) -> None:
    """Run a worker with `settings` until SIGTERM or SIGINT. It takes over the process's logging and signal handlers."""
    configure_logging(settings.log_format)
    AgentApp.logger.setLevel(logging.ERROR)  # Faust logs every start and stop of a service at INFO.
    with use_reproducible_compute(), tempfile.TemporaryDirectory() as data_directory:
        registry = ModelRegistry(settings)
        gc.freeze()  # Modules and models live as long as the process, so the collector need not scan them.
        asyncio.run(_run_worker(settings, registry, data_directory))
