"""A backtest: recorded frames go through the daemon's handlers, and their output is collected."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from offnominal.agents.alert import Alert, AlertKind, merge_alerts_by_episode
from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.engines.event_time import LATE_DETAIL, MAX_TIME_JUMP_YEARS, FrameStatus
from offnominal.agents.engines.fleet_state import MAX_ASSETS
from offnominal.agents.engines.frames import Frames
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.monitor import MonitorResult
from offnominal.agents.timestamps import parse_timestamp
from offnominal.daemon.engines.pipeline import EnginePipeline, PipelineOutput
from offnominal.daemon.tables import FrameReader, Table
from offnominal.daemon.tables.frame_reader import format_status_words
from offnominal.models.engines.envelope import OperatingMode, count_states
from offnominal.models.engines.time_scales import TimeScale
from offnominal.models.errors import InvalidInputError

SKIP_REASONS = {
    FrameStatus.REPEATED: "repeat an earlier frame",
    FrameStatus.LATE: f"are older than their asset's latest frame, and {LATE_DETAIL}",
    FrameStatus.INCOMPLETE: "lack a condition or have no signal",
    FrameStatus.FUTURE_TIMESTAMP: f"are more than {MAX_TIME_JUMP_YEARS} years after their asset's latest frame",
    FrameStatus.ASSET_LIMIT: f"are of assets after the first {MAX_ASSETS:,}",
}

BatchCallback = Callable[[Frames, MonitorResult], None]


class Backtest:
    """The messages and totals of a backtest. Memory grows with the assets and episodes, and not with the frames."""

    def __init__(self, model: Model, classifier: Classifier | None = None) -> None:
        self.model = model
        self.pipeline = EnginePipeline(model, classifier)
        self.fault_types = self.pipeline.fault_types
        self.alerts: list[Alert] = []
        self.episode_messages: list[bytes] = []  # as JSON
        self.drifted = False  # whether model drift was detected at any time
        self.status_counts = np.zeros(len(FrameStatus), int)
        self.mode_counts = np.zeros(len(OperatingMode), int)
        self.status_word_counts = Counter[str]()  # by column, if the frames come from tables
        self.exceedance_count = 0  # frames whose score reached the threshold
        self.alerting_count = 0  # frames inside an episode

    def run(self, batches: Iterable[Frames], on_batch: BatchCallback | None = None) -> Self:
        """Score `batches` as one stream.

        Args:
            batches: Frames in order of arrival.
            on_batch: Called with each batch of frames and the monitor's result for it.

        Raises:
            InvalidInputError: Most frames are out of order.
        """
        for frames in batches:
            for output in self.pipeline.process_frames(frames):
                self._collect_output(output)
                if on_batch:
                    on_batch(output.frames, output.result)
        late_count = self.status_counts[FrameStatus.LATE]
        row_count = self.status_counts.sum()
        if late_count > row_count / 2:
            raise InvalidInputError(
                f"most rows {SKIP_REASONS[FrameStatus.LATE]} ({late_count:,} of {row_count:,}); "
                "sort the rows, and give the files, oldest first"
            )
        return self

    def _collect_output(self, output: PipelineOutput) -> None:
        result = output.result
        self.alerts += output.alerts
        self.episode_messages += output.episode_messages
        self.drifted |= self.pipeline.drift_detector.drifted
        self.status_counts += np.bincount(result.statuses, minlength=len(FrameStatus))
        self.mode_counts += np.bincount(result.scored.modes, minlength=len(OperatingMode))
        self.exceedance_count += int(np.count_nonzero(result.scored.scores[:, TimeScale.FRAME] >= 1))
        self.alerting_count += int(np.count_nonzero(result.is_alerting))


def backtest_frames(model: Model, frames: Frames, classifier: Classifier | None = None) -> Backtest:
    """Return the backtest of `model`, and optionally `classifier`, on `frames`."""
    return Backtest(model, classifier).run([frames])


def backtest_tables(
    model: Model,
    tables: Sequence[Table],
    classifier: Classifier | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
    on_batch: BatchCallback | None = None,
) -> Backtest:
    """Return the backtest of `model` on `tables`, which are read one batch at a time.

    Args:
        tables: Oldest first.
        classifier: Adds classes and novelty to the alerts.
        on_progress: Called with each fraction of the input once it is read.
        on_batch: See `Backtest.run`.
    """
    reader = FrameReader(model.columns)
    batches = (frames for frames, _ in reader.read_batches(tables, on_progress))
    backtest = Backtest(model, classifier).run(batches, on_batch)
    backtest.status_word_counts = reader.status_word_counts
    return backtest


def get_latest_episode_states(alerts: Iterable[Alert]) -> list[Alert]:
    """Return the latest state of each fault episode in `alerts`. Data quality alerts are not faults."""
    return merge_alerts_by_episode(alert for alert in alerts if alert.kind != AlertKind.DATA)


def get_end_time(episode: Alert) -> float:
    """Return the Unix time at which `episode` was resolved, or infinity if it is open."""
    return parse_timestamp(episode.time) if episode.state == "resolved" else math.inf


def count_critical(episodes: Iterable[Alert]) -> int:
    """Return how many of `episodes` have critical severity."""
    return sum(episode.severity == "critical" for episode in episodes)


def format_summary(backtest: Backtest) -> Iterator[str]:
    """Yield the lines that summarize `backtest`."""
    episodes = get_latest_episode_states(backtest.alerts)
    yield (
        f"Scored {backtest.mode_counts.sum():,} frames. "
        f"Episodes: {len(episodes):,}, of which critical: {count_critical(episodes):,}."
    )
    states = [f"{count:,} {state}" for state, count in count_states(backtest.mode_counts).items() if count]
    yield f"States: {', '.join(states) or 'none'}."
    yield f"Fault types: {len(backtest.fault_types):,}."
    if merged_count := backtest.status_counts[FrameStatus.MERGED]:
        yield f"Merged: {merged_count:,} rows that hold a part of a sample."
    for status, reason in SKIP_REASONS.items():
        if backtest.status_counts[status]:
            yield f"Not scored: {backtest.status_counts[status]:,} rows that {reason}."
    if backtest.status_word_counts:
        yield format_status_words(backtest.status_word_counts)
    data_alerts = [alert for alert in backtest.alerts if alert.kind == AlertKind.DATA and alert.state == "firing"]
    if data_alerts:
        yield f"Data notices: {len(data_alerts):,}. The first: {data_alerts[0].summary}."
    if backtest.drifted:
        yield "Most assets left their baselines, so the model may not fit this fleet."
