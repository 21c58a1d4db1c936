"""The engine monitor: frames in, alerts out. Backtests and the daemon both use it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from offnominal.agents.alert import Alert
from offnominal.agents.engines.admission import AdmittedFrames, admit_frames
from offnominal.agents.engines.alerts import build_alert, get_episode_id
from offnominal.agents.engines.data_quality import (
    FrameIssues,
    classify_scored_frames,
    find_missing_values,
    get_data_alert_id,
    update_data_alerts,
)
from offnominal.agents.engines.episode_state import EpisodeEvent, EpisodeInputs, EpisodeOutputs, EpisodeState
from offnominal.agents.engines.event_time import FrameStatus, Route
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar, build_exemplar, convert_to_own_units
from offnominal.agents.engines.fleet_state import NO_SLOT, FleetState
from offnominal.agents.engines.frames import Frames
from offnominal.agents.engines.isolation import update_levels
from offnominal.agents.engines.model import Model
from offnominal.agents.timestamps import format_timestamp
from offnominal.models.arrays import Array, select_rows
from offnominal.models.engines.detector import FrameScores
from offnominal.models.engines.envelope import STATE_NAMES
from offnominal.models.engines.time_scales import TimeScale

type MonitorEvent = Alert | Exemplar | EpisodeSample


@dataclass(frozen=True)
class MonitorResult:
    """The result of one batch of frames."""

    statuses: Array
    """The `FrameStatus` of each frame."""
    rows: Array
    """The index of the frame that completed each scored sample, or `NO_ROW` if the sample timed out.

    `scored` and `is_alerting` have a row for each.
    """
    scored: FrameScores
    is_alerting: Array
    """Whether the asset has an open episode after the frame."""
    events: list[MonitorEvent]
    """The messages of the alerts topic and of the episodes topic, in the order of the frames."""
    score_messages: list[dict[str, Any]]
    """The messages of the scores topic."""
    present_score_messages: list[dict[str, Any]]
    """Those that are not of a backfill, and so describe the current state of their assets."""

    @property
    def alerts(self) -> list[Alert]:
        """The alert messages, in the order of the frames."""
        return [event for event in self.events if isinstance(event, Alert)]


class _PartResult(NamedTuple):
    """The result of consecutive frames. The fields are those of `MonitorResult`."""

    scored: FrameScores
    is_alerting: Array
    events: list[MonitorEvent]
    score_messages: list[dict[str, Any]]


def _concatenate_parts(parts: Sequence[Any]) -> Any:
    """Concatenate `parts`, which are arrays, lists, or named tuples of those at any depth."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return type(parts[0])(*map(_concatenate_parts, zip(*parts, strict=True)))
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)


def _select_frames[Rows: tuple[Array, ...]](frames: Rows, is_selected: Array) -> Rows:
    """Return the selected rows of `frames`. Usually that is all of them, which needs no copy."""
    return frames if is_selected.all() else select_rows(frames, is_selected)


class FleetMonitor:
    """Monitors assets with `model`. Its results depend on the frames alone: not on batching, a clock or a restore."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.fleet = FleetState(model)

    def watch(self, frames: Frames, fold_seconds: Array | None = None) -> MonitorResult:
        """Score `frames`, which continue those of earlier calls, and return their scores and alerts.

        Args:
            frames: n frames, in order of arrival.
            fold_seconds: `(n,)`. See `resolve_folds`. None if no time is ambiguous.
        """
        statuses, admitted = admit_frames(self.fleet, frames, fold_seconds)
        # A backfill starts from the baseline as it is after the frames before it, so the batch is divided there.
        bounds = [0, *(np.flatnonzero(admitted.routes[1:] == Route.NEW_BACKFILL) + 1), len(admitted.rows)]
        parts = [self._score_part(select_rows(admitted, slice(start, end))) for start, end in pairwise(bounds)]
        result: _PartResult = _concatenate_parts(parts)
        is_present = admitted.routes[admitted.is_sampled] < Route.BACKFILL
        return MonitorResult(
            statuses=statuses,
            rows=admitted.rows[admitted.statuses == FrameStatus.SCORED],
            scored=result.scored,
            is_alerting=result.is_alerting,
            events=result.events,
            score_messages=result.score_messages,
            present_score_messages=list(compress(result.score_messages, is_present.tolist())),
        )

    def list_present_alert_ids(self, asset: str) -> list[str]:
        """Return the IDs of the open episodes and data alert on the present timeline of `asset`."""
        slot = self.fleet.get_slot(asset)
        episodes = enumerate(self.fleet.arrays.episodes[slot])
        ids = [get_episode_id(asset, level, item) for level, item in episodes if item["state"] != EpisodeState.NORMAL]
        data_state = self.fleet.arrays.data_quality[slot]
        return [*ids, get_data_alert_id(asset, data_state)] if data_state["issue"] else ids

    def _score_part(self, admitted: AdmittedFrames) -> _PartResult:
        """Score frames of which only the first may start a backfill."""
        if len(admitted.routes) and admitted.routes[0] == Route.NEW_BACKFILL:
            self.fleet.restart_backfill(admitted.slots[0])
        detector = self.model.detector
        is_scored = admitted.statuses == FrameStatus.SCORED
        rows = np.flatnonzero(is_scored)
        frames = _select_frames(admitted, is_scored)
        scored = detector.score_frames(self.fleet.detector_state, frames.slots, frames.detector_times, frames.values)

        levels = list(update_levels(detector, self.fleet.arrays.episodes, frames.slots, frames.times, scored))
        events = [
            (rows[row], event)
            for level, (inputs, outputs) in enumerate(levels)
            for row, event in self._build_events(scored, inputs, outputs, level)
        ]
        events += self._check_data_quality(admitted, is_scored, scored)
        events.sort(key=itemgetter(0))
        all_signal_inputs, _ = levels[0]
        return _PartResult(
            scored=scored,
            is_alerting=np.any([outputs.is_alerting for _, outputs in levels], axis=0),
            events=[event for _, event in events],
            score_messages=self._build_score_messages(scored, all_signal_inputs, frames.is_sampled),
        )

    def _check_data_quality(
        self, admitted: AdmittedFrames, is_scored: Array, scored: FrameScores
    ) -> list[tuple[int, Alert]]:
        """Return each data alert with its row. Incomplete frames count too, because they leave an asset unmonitored."""
        values = admitted.values
        issues = np.zeros(len(values), np.int64)
        columns = np.zeros(len(values), np.int64)
        issues[is_scored], columns[is_scored] = classify_scored_frames(scored)
        is_incomplete = (admitted.statuses == FrameStatus.INCOMPLETE) & (admitted.slots != NO_SLOT)
        if is_incomplete.any():
            condition_count = len(self.model.columns.conditions)
            is_missing = np.isnan(values[is_incomplete])
            is_missing[:, :condition_count] &= self.model.detector.limits.hold_seconds[:condition_count] == 0
            issues[is_incomplete], columns[is_incomplete] = find_missing_values(is_missing, condition_count)
        is_counted = is_scored | is_incomplete
        rows = np.flatnonzero(is_counted)
        frames = _select_frames(FrameIssues(admitted.slots, admitted.times, values, issues, columns), is_counted)
        alerts = update_data_alerts(self.model, self.fleet.names, self.fleet.arrays.data_quality, frames)
        return [(rows[row], alert) for row, alert in alerts]

    def _build_events(
        self, scored: FrameScores, inputs: EpisodeInputs, outputs: EpisodeOutputs, level: int
    ) -> Iterator[tuple[int, MonitorEvent]]:
        """Yield the messages of one isolation `level`, each with its row in `scored`."""
        rows = np.flatnonzero(outputs.events)
        if not len(rows):
            return
        residuals = np.where(np.isnan(inputs.deviations[rows]), np.nan, inputs.means[rows, TimeScale.FRAME])
        for row, imputed in zip(rows.tolist(), self.model.detector.fill_missing(residuals), strict=True):
            episode = outputs.episodes[row]
            event = int(outputs.events[row])
            asset = self.fleet.names[inputs.slots[row]]
            time = float(inputs.times[row])
            if event in (EpisodeEvent.REVIEW, EpisodeEvent.MESSAGE):
                alert = build_alert(self.model, asset, level, time, episode, bool(scored.baseline.is_learning[row]))
                is_announced = event == EpisodeEvent.MESSAGE
                if is_announced:
                    yield row, alert
                yield row, build_exemplar(self.model, alert, episode, is_announced)
            if outputs.is_alerting[row] and not episode["is_stop"]:
                episode_id = get_episode_id(asset, level, episode)
                seconds = time - float(episode["onset"])
                yield row, EpisodeSample(episode_id, asset, seconds, convert_to_own_units(self.model, imputed))

    def _build_score_messages(self, scored: FrameScores, inputs: EpisodeInputs, rows: Array) -> list[dict[str, Any]]:
        signals = self.model.columns.signals
        columns = (
            inputs.slots,
            inputs.times,
            scored.modes,
            inputs.scores,
            scored.baseline.is_learning,
            scored.frames.readings,
            scored.expected,
        )
        return [
            {
                "asset": self.fleet.names[slot],
                "time": format_timestamp(time),
                "state": STATE_NAMES[mode],
                "score": scores[TimeScale.FRAME],
                "level": scores[TimeScale.SHORT],
                "learning": is_learning,
                "observed": dict(zip(signals, observed, strict=True)),
                "expected": dict(zip(signals, expected, strict=True)),
                "model": self.model.version,
            }
            for slot, time, mode, scores, is_learning, observed, expected in zip(
                *(column[rows].tolist() for column in columns), strict=True
            )
        ]
