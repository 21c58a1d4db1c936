"""Running the handlers on synthetic input, so that numba and torch compile and load before the first real record."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.catalogue.handler import CatalogueHandler
from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.frames import DEFAULT_ASSET, Frames
from offnominal.agents.engines.handler import FrameHandler
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.agents.json_codec import encode_json
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.file_producer import encode_frame_records
from offnominal.models.compute import limit_to_one_thread
from offnominal.models.ultrasonics.tof_picking import EchoSearch, find_echoes

log = logging.getLogger(__name__)

START_TIME = 1_000_000_000
PHASE_FRAMES = 200
"""The length of the healthy phase, and of the fault that follows it."""
FAULT_STDS = 30
ASCAN_SHAPE = (8, 64)


@dataclass
class SyntheticRecord:
    key: bytes | None
    value: bytes | None
    offset: int
    timestamp: int = -1
    headers: Sequence[tuple[str, bytes | None]] = ()


def warm_up_model(model: Model, classifier: Classifier | None) -> None:
    """Pass a synthetic fault through new frame and catalogue handlers of `model` and `classifier`, and discard them."""
    limit_to_one_thread()
    start_time = time.monotonic()
    frame_records = encode_frame_records(_synthesize_fault(model), model.columns)
    frame_handler = FrameHandler(model, ModelDriftDetector())
    output = frame_handler.handle(_build_records((record.key, record.value) for record in frame_records))
    frame_handler.snapshot()
    episodes = [record for record in output.records if record.topic == Topic.EPISODES]
    catalogue_handler = CatalogueHandler(model, classifier)
    catalogue_handler.handle(_build_records((record.key.encode(), encode_json(record.value)) for record in episodes))
    log.info("Model %s is warmed up after %.1f s", model.version, time.monotonic() - start_time)


def warm_up_inspections() -> None:
    """Compile the kernels that process A-scans. The networks are trained for each inspection, and need no warm-up."""
    find_echoes(np.random.default_rng(0).normal(size=ASCAN_SHAPE), EchoSearch())


def _build_records(pairs: Iterable[tuple[bytes, bytes]]) -> list[SyntheticRecord]:
    return [SyntheticRecord(key, value, offset) for offset, (key, value) in enumerate(pairs)]


def _synthesize_fault(model: Model) -> Frames:
    """Return the frames of one asset at a constant point of the envelope, whose signals all step halfway."""
    detector = model.detector
    envelope = detector.envelope
    center = envelope.running_centers[0] + envelope.settings[0]
    conditions = detector.space.mean + center * detector.space.std
    frame_count = 2 * PHASE_FRAMES
    noise = np.random.default_rng(0).normal(size=(frame_count, len(detector.typical)))
    values = np.tile(np.concatenate([conditions, detector.typical]), (frame_count, 1))
    times = START_TIME + np.arange(frame_count) * detector.config.timing.period_seconds
    frames = Frames([DEFAULT_ASSET] * frame_count, times, values)

    first_frame = Frames(frames.assets[:1], times[:1], values[:1])
    expected = FleetMonitor(model).watch(first_frame, fold_seconds=np.zeros(1)).scored.expected
    healthy = np.where(np.isnan(expected), detector.typical, expected)
    noise[PHASE_FRAMES:] += FAULT_STDS
    values[:, len(conditions) :] = healthy + noise * model.scatter
    values[PHASE_FRAMES // 2, -1] = np.nan  # A missing value takes another code path.
    return frames
