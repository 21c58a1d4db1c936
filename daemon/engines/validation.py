"""Validation of a fitted detector on held-out history: its false alerts and its minimum detectable changes."""

from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.episode_state import EpisodeEvent, EpisodeState, create_episode_state
from offnominal.agents.engines.isolation import update_levels
from offnominal.models.arrays import Array, select_rows
from offnominal.models.engines.calibration import sample_rows
from offnominal.models.engines.detector import Detector
from offnominal.models.engines.envelope import is_inside_envelope
from offnominal.models.engines.fitting import FitResult
from offnominal.models.engines.time_scales import MultiscaleResiduals, TimeScale
from offnominal.models.engines.training_set import TrainingSet
from offnominal.models.engines.whitening import whiten_residuals

SENSITIVITY_ROWS = 500
BEST_PERCENTILE = 5
WORST_PERCENTILE = 95
PROBE_NORMS = np.geomspace(
    1, 100, 24, dtype=np.float32
)  # of whitened residuals; distances are interpolated between them


class Validation(NamedTuple):
    frame_count: int
    """The number of held-out frames that were monitored."""
    hours: float
    """The running time that was replayed. An asset may be replayed twice: as a known one and as a new one."""
    alert_count: int
    critical_count: int
    """The alerts that reached critical severity."""
    scatter: Array
    """`(n_signals,)`. The median standard deviation of a frame, in the signals' own units."""
    detectable_changes: Array
    """`(2, n_signals)`. The smallest step change that alerts within seconds, at the best and worst percentile."""

    @property
    def false_alert_rate(self) -> float:
        """The number of alerts per 1,000 hours."""
        return 1000 * self.alert_count / self.hours


def _compute_detectable_changes(detector: Detector, residuals: MultiscaleResiduals) -> Array:
    """Return `(n, n_signals)`: the change in each signal alone that takes the short mean's score to 1."""
    signal_count = len(detector.typical)
    changes = np.empty((len(residuals.means), signal_count))
    for signal in range(signal_count):
        means = np.zeros_like(residuals.means)
        means[:, TimeScale.SHORT, signal] = 1
        whitened = whiten_residuals(residuals._replace(means=means), detector.whitening)[:, TimeScale.SHORT]
        unit_norm = np.linalg.norm(whitened, axis=1, keepdims=True)
        direction = (whitened / unit_norm).mean(0)
        probes = PROBE_NORMS[:, None, None] * np.stack([direction, -direction]) / np.linalg.norm(direction)
        distances = np.maximum.accumulate(detector.scorer.compute_distances(probes).min(1))
        changes[:, signal] = np.interp(detector.thresholds[TimeScale.SHORT], distances, PROBE_NORMS) / unit_norm[:, 0]
    return changes


def validate_fit(training_set: TrainingSet, fit: FitResult) -> Validation:
    """Run the episode state machine over the held-out scores of `fit`, which was fitted to `training_set`."""
    detector = fit.detector
    scored = fit.replay_scores
    slots = fit.replay.slots
    episodes = create_episode_state(slots.max() + 1, len(detector.typical))
    levels = update_levels(detector, episodes, slots, training_set.times[fit.replay.rows], scored)
    messages = np.concatenate([outputs.episodes[outputs.events == EpisodeEvent.MESSAGE] for _, outputs in levels])
    was_critical = messages["previous_state"] == EpisodeState.CRITICAL
    became_critical = (messages["state"] == EpisodeState.CRITICAL) & ~was_critical

    is_monitored = is_inside_envelope(scored.modes)
    is_steady = is_monitored & ~scored.baseline.is_learning & ~np.isnan(scored.frames.readings).any(1)
    rows = sample_rows(np.flatnonzero(is_steady if is_steady.any() else is_monitored), SENSITIVITY_ROWS)
    slopes = detector.transform.compute_slope(scored.expected[rows])
    changes = _compute_detectable_changes(detector, select_rows(scored.residuals, rows)) * slopes
    return Validation(
        frame_count=len(np.unique(fit.replay.rows[is_monitored])),
        hours=float(scored.frames.durations[scored.frames.running_seconds > 0].sum() / 3600),
        alert_count=int(np.count_nonzero(messages["previous_state"] == EpisodeState.NORMAL)),
        critical_count=int(np.count_nonzero(became_critical)),
        scatter=np.median(scored.residuals.stds[rows, TimeScale.FRAME] * slopes, axis=0),
        detectable_changes=np.percentile(changes, [BEST_PERCENTILE, WORST_PERCENTILE], axis=0),
    )
