"""Running the episodes of every isolation level. Each level sees the frames without the sensors isolated before it."""

from collections.abc import Iterator

import numpy as np

from offnominal.agents.engines.episode_state import (
    ISOLATION_LEVELS,
    NO_SIGNAL,
    EpisodeInputs,
    EpisodeOutputs,
)
from offnominal.agents.engines.episodes import EpisodeModel, update_episodes
from offnominal.models.arrays import Array
from offnominal.models.engines.detector import Detector, FrameScores


def _build_inputs(detector: Detector, slots: Array, times: Array, scored: FrameScores) -> EpisodeInputs:
    frames = scored.frames
    deviations = frames.readings - scored.expected
    deviations[frames.has_stopped] = frames.stop_deviations[frames.has_stopped]
    slopes = np.sqrt(np.square(frames.readings - deviations) + np.square(detector.transform.knee))
    return EpisodeInputs(
        slots=slots,
        times=times,
        durations=frames.durations,
        modes=scored.modes,
        regimes=scored.regimes,
        is_active=np.ones(len(slots), bool),
        is_broken=frames.is_broken,
        scores=detector.select_evidence(scored.scores, scored.residuals, scored.modes),
        fleet_scores=scored.baseline.fleet_scores,
        deviations=deviations,
        slopes=slopes,
        means=scored.residuals.means,
        stds=scored.residuals.stds,
    )


def _hide_sensors(detector: Detector, scored: FrameScores, inputs: EpisodeInputs, sensors: Array) -> EpisodeInputs:
    """Return the inputs of the next level. `sensors` has an index or NO_SIGNAL for each frame."""
    is_active = inputs.is_active & (sensors != NO_SIGNAL)
    deviations = inputs.deviations.copy()
    deviations[is_active, sensors[is_active]] = np.nan
    scores = inputs.scores.copy()
    scores[is_active] = detector.score_without(scored, is_active, np.isnan(deviations[is_active]))
    fleet_scores = np.zeros_like(inputs.fleet_scores)
    return inputs._replace(is_active=is_active, scores=scores, fleet_scores=fleet_scores, deviations=deviations)


def _has_pending_episodes(episodes: Array, slots: Array, first_level: int) -> bool:
    return any(episodes[field][slots, first_level:].any() for field in ("state", "is_suspect"))


def update_levels(
    detector: Detector, episodes: Array, slots: Array, times: Array, scored: FrameScores
) -> Iterator[tuple[EpisodeInputs, EpisodeOutputs]]:
    """Advance the episodes, and yield the inputs and outputs of level 0 and of each further level in use.

    Args:
        detector: The detector that scored the frames.
        episodes: From `create_episode_state`. Updated in place.
        slots: `(n,)`. The index in `episodes` of each frame's asset.
        times: `(n,)`, in Unix seconds.
        scored: From `Detector.score_frames`.
    """
    model = EpisodeModel.from_detector(detector)
    inputs = _build_inputs(detector, slots, times, scored)
    for level in range(ISOLATION_LEVELS):
        outputs = update_episodes(episodes, level, inputs, model, detector.config.episodes)
        yield inputs, outputs
        has_isolated = (outputs.isolated_sensors != NO_SIGNAL).any()
        if level + 1 == ISOLATION_LEVELS or not (has_isolated or _has_pending_episodes(episodes, slots, level + 1)):
            return
        inputs = _hide_sensors(detector, scored, inputs, outputs.isolated_sensors)
