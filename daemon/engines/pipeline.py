"""The daemon's engine handlers, connected in process instead of through Kafka topics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from offnominal.agents.alert import Alert
from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.catalogue.handler import CatalogueHandler
from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.frames import Frames
from offnominal.agents.engines.handler import FrameHandler
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.monitor import MonitorResult
from offnominal.agents.handler import OutputRecord
from offnominal.agents.json_codec import encode_json
from offnominal.agents.topics import Topic

MAX_BATCH_FRAMES = 8192  # bounds the memory of the detector's intermediate arrays


@dataclass
class _InMemoryRecord:
    key: bytes | None
    value: bytes | None
    offset: int = 0
    timestamp: int = -1
    headers: Sequence[tuple[str, bytes | None]] = ()


@dataclass(frozen=True)
class PipelineOutput:
    """What one batch of frames produced."""

    frames: Frames
    result: MonitorResult
    alerts: list[Alert] = field(default_factory=list)
    """The messages of the alerts topic, from the monitor and the catalogue."""
    episode_messages: list[bytes] = field(default_factory=list)
    """The messages of the episodes topic, as JSON."""


class EnginePipeline:
    """Frames go to a `FrameHandler`, and its episode messages to a `CatalogueHandler`.

    The catalogue handles each message before the next one is routed, so the order of the alerts does not depend on
    the batching.
    """

    def __init__(self, model: Model, classifier: Classifier | None = None) -> None:
        self.drift_detector = ModelDriftDetector()
        self.catalogue_handler = CatalogueHandler(model, classifier)
        self.fault_types: dict[str, dict[str, Any]] = {}  # the fault types topic, compacted
        self._frame_handler = FrameHandler(model, self.drift_detector)

    def process_frames(self, frames: Frames) -> Iterator[PipelineOutput]:
        """Score `frames` in order, and yield the output of each `MAX_BATCH_FRAMES` of them."""
        for start in range(0, len(frames.times), MAX_BATCH_FRAMES):
            rows = slice(start, start + MAX_BATCH_FRAMES)
            batch = Frames(frames.assets[rows], frames.times[rows], frames.values[rows])
            result, handler_output = self._frame_handler.process_frames(batch)
            output = PipelineOutput(batch, result)
            self._route_records(handler_output.records, output)
            yield output

    def _route_records(self, records: Iterable[OutputRecord], output: PipelineOutput) -> None:
        """Deliver `records` by topic. The scores topic is dropped, since `output.result` has every frame's score."""
        for record in records:
            match record.topic:
                case Topic.ALERTS:
                    output.alerts.append(record.value)
                case Topic.EPISODES:
                    message = encode_json(record.value)
                    output.episode_messages.append(message)
                    catalogue_output = self.catalogue_handler.handle([_InMemoryRecord(record.key.encode(), message)])
                    self._route_records(catalogue_output.records, output)
                case Topic.FAULT_TYPES if record.value is None:
                    self.fault_types.pop(record.key, None)
                case Topic.FAULT_TYPES:
                    self.fault_types[record.key] = record.value
