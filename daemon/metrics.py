"""Prometheus metrics. Gauges are read from the assigned partitions at each scrape, so none outlives a rebalance."""

import collections
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from itertools import product
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from offnominal.agents.alert import AlertKind
from offnominal.agents.handler import DeadLetter, GaugeSample, HandlerOutput
from offnominal.agents.topics import INPUT_TOPICS, ROUTED_TOPICS, Topic
from offnominal.models.errors import DeadLetterReason

log = logging.getLogger(__name__)

DEAD_LETTER_LOG_INTERVAL_SECONDS = 600  # for each topic and reason
MAX_LOGGED_DETAIL_LENGTH = 300
LATENCY_BUCKETS_SECONDS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class DiscontinuityCause(StrEnum):
    """Why a partition did not resume exactly where its checkpoint ended. The values are metric labels."""

    RETENTION = "retention"
    RECREATED = "recreated"
    REPARTITIONED = "repartitioned"
    MODEL_CHANGED = "model_changed"
    DAMAGED_CHECKPOINT = "damaged_checkpoint"
    STATE_LOST = "state_lost"


class GaugeDefinition(NamedTuple):
    description: str
    label_names: str
    """Separated by spaces, in the order of `GaugeSample.labels`."""


GAUGES = {
    "ready": GaugeDefinition("1 while every consumer has recovered its partitions and reaches the broker.", ""),
    "halted_partitions": GaugeDefinition("Partitions that wait because their checkpoint is damaged.", "topic"),
    "lag_records": GaugeDefinition("Unprocessed records in this worker's partitions.", "topic"),
    "alert": GaugeDefinition(
        "1 for an open or recently resolved alert.", "asset id kind severity fault_type new_type handling summary"
    ),
    "unlisted_alerts": GaugeDefinition("Unhandled alerts beyond the series limit of offnominal_alert.", "severity"),
    "alerts_timestamp_seconds": GaugeDefinition(
        "When a partition of the alerts topic was last up to date.", "partition"
    ),
    "notification_timestamp_seconds": GaugeDefinition(
        "That time, for each page or notice of an unhandled alert.",
        "partition asset id kind severity escalation fault_type new_type summary",
    ),
    "unlisted_timestamp_seconds": GaugeDefinition("That time, while alerts are unlisted.", "partition severity"),
    "open_alerts": GaugeDefinition("Open alerts, handled or not.", "kind severity"),
    "assets": GaugeDefinition("Monitored assets.", "engine_type baseline"),
    "asset_states": GaugeDefinition("Assets by the operating state of their latest frame.", "engine_type state"),
    "asset_level": GaugeDefinition("The score of an asset's recent mean; 1 is the threshold.", "engine_type asset"),
    "asset_score": GaugeDefinition("The score of one recent frame; 1 is the threshold.", "engine_type asset"),
    "signal_observed": GaugeDefinition("A recent reading, in the signal's units.", "engine_type asset signal"),
    "signal_expected": GaugeDefinition("The reading predicted for a healthy asset.", "engine_type asset signal"),
    "model_info": GaugeDefinition("1 for the active model.", "engine_type version"),
    "model_drift": GaugeDefinition("1 while most assets deviate from their baselines.", "engine_type"),
    "model_unloadable": GaugeDefinition("1 while a promoted model cannot be loaded.", "engine_type"),
    "classifier_disabled": GaugeDefinition("1 while the active model lacks a signal of the classifier.", "engine_type"),
    "fault_types": GaugeDefinition("Fault types in the catalogue.", "engine_type"),
    "catalogue_exemplars": GaugeDefinition("Episodes in the catalogue.", "engine_type"),
    "open_inspections": GaugeDefinition("Inspections in progress.", ""),
    "inspection_lines": GaugeDefinition("Lines with a published trace.", "asset inspection"),
    "inspection_coverage_ratio": GaugeDefinition("The fraction of A-scans that were inspected.", "asset inspection"),
}


class GaugeCollector(Collector):
    """Exports the samples from `collect_gauges`, summing those with the same name and labels."""

    def __init__(self, collect_gauges: Callable[[], Iterable[GaugeSample]]) -> None:
        self._collect_gauges = collect_gauges

    def collect(self) -> Iterator[GaugeMetricFamily]:
        totals: dict[str, dict[tuple[str, ...], float]] = collections.defaultdict(dict)
        for name, labels, value in self._collect_gauges():
            totals[name][labels] = totals[name].get(labels, 0.0) + value
        for name, gauge in GAUGES.items():
            family = GaugeMetricFamily(f"offnominal_{name}", gauge.description, labels=gauge.label_names.split())
            for labels, value in totals[name].items():
                family.add_metric(labels, value)
            yield family


class DeploymentCollector(Collector):
    """Exports the metrics of `registry`, each with the label `deployment`."""

    def __init__(self, registry: CollectorRegistry, deployment: str) -> None:
        self._registry = registry
        self._labels = {"deployment": deployment}

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample._replace(labels=self._labels | sample.labels) for sample in family.samples]
            yield family


class Metrics:
    """The daemon's metrics, in `registry`. `collect_gauges` is called at each scrape."""

    def __init__(self, collect_gauges: Callable[[], Iterable[GaugeSample]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(GaugeCollector(collect_gauges))
        ProcessCollector(registry=self.registry)
        self._next_log_times: dict[tuple[Topic, DeadLetterReason], float] = {}
        self._processed = {
            Topic.FRAMES: self._create_counter("frames_total", "Frames scored."),
            Topic.ASCANS: self._create_counter("ascans_total", "A-scans processed."),
        }
        self._repeated = self._create_counter("repeated_total", "Duplicate records skipped.", topic=INPUT_TOPICS)
        self._status_words = self._create_counter("status_words_total", "Status words read as missing readings.")
        self._dead_letters = self._create_counter(
            "dead_letters_total", "Records rejected.", topic=INPUT_TOPICS, reason=DeadLetterReason
        )
        self._messages = self._create_counter("messages_total", "Messages committed.", topic=[Topic.ALERTS])
        self._alerts_fired = self._create_counter("alerts_fired_total", "Alerts that started firing.", kind=AlertKind)
        self.forwarded = self._create_counter(
            "forwarded_total",
            "Records forwarded to the home partition of their asset or inspection.",
            topic=ROUTED_TOPICS,
        )
        self.reconnects = self._create_counter(
            "reconnects_total", "Restarts from the checkpoint after a Kafka error.", topic=INPUT_TOPICS
        )
        self.schema_registry_errors = self._create_counter(
            "schema_registry_errors_total", "Failed requests for a schema that records are waiting for."
        )
        self.discontinuities = self._create_counter(
            "discontinuities_total", "Discontinuities in input or state.", topic=INPUT_TOPICS, cause=DiscontinuityCause
        )
        self.latency = Histogram(
            "offnominal_latency_seconds",
            "From the Kafka timestamp of a fetch's oldest record until it is scored and any alert is committed.",
            ["topic"],
            registry=self.registry,
            buckets=LATENCY_BUCKETS_SECONDS,
        )

    def count_output(self, input_topic: Topic, output: HandlerOutput) -> None:
        """Add `output`, which a handler of `input_topic` produced and which is committed, to the counters."""
        if input_topic in self._processed:
            self._processed[input_topic].inc(output.processed_count)
        self._repeated.labels(input_topic).inc(output.repeated_count)
        self._status_words.inc(output.status_word_count)
        self._count_dead_letters(input_topic, output.dead_letters)
        for topic, count in collections.Counter(record.topic for record in output.records).items():
            self._messages.labels(topic).inc(count)
        for record in output.records:
            if record.topic == Topic.ALERTS and record.value.state == "firing":
                self._alerts_fired.labels(record.value.kind).inc()

    def _count_dead_letters(self, topic: Topic, dead_letters: list[DeadLetter]) -> None:
        for reason, count in collections.Counter(letter.reason for letter in dead_letters).items():
            self._dead_letters.labels(topic, reason).inc(count)
            if time.monotonic() >= self._next_log_times.get((topic, reason), 0):
                self._next_log_times[topic, reason] = time.monotonic() + DEAD_LETTER_LOG_INTERVAL_SECONDS
                detail = next(letter.detail for letter in dead_letters if letter.reason == reason)
                log.warning("%s: dead letters (%s), for example: %r", topic, reason, detail[:MAX_LOGGED_DETAIL_LENGTH])

    def _create_counter(self, name: str, description: str, **label_values: Iterable[str]) -> Counter:
        """Create each series at 0, because Prometheus sees no increase in a series whose first sample is 1."""
        counter = Counter(f"offnominal_{name}", description, list(label_values), registry=self.registry)
        if label_values:
            for labels in product(*label_values.values()):
                counter.labels(*labels)
        return counter
