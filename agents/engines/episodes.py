"""The episode state machine, which turns scores into alerts. Every transition of an engine alert is in this file.

| from      | when                                                      | to        | message  |
|-----------|-----------------------------------------------------------|-----------|----------|
| NORMAL    | a score stays over its threshold, and it rose slowly      | DEGRADING | firing   |
| NORMAL    | the same, but it rose quickly; or a sensor is broken      | FAULT     | firing   |
| any       | the asset stops where training saw no stop                | CRITICAL  | either   |
| DEGRADING | the signals step                                          | FAULT     | updated  |
| FAULT     | size and duration together reach their limit              | CRITICAL  | updated  |
| any open  | the deviation is clearly larger, or is in other signals   | the same  | updated  |
| any open  | a review changes the leading signal or the broken sensor  | the same  | updated  |
| any open  | regimes that showed the fault have shown that it is gone  | NORMAL    | resolved |

An episode is reviewed each time its age doubles. `EpisodeConfig` has the parameters.
"""

from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.episode_state import (
    ALL_REGIMES,
    ISOLATION_LEVELS,
    NO_SIGNAL,
    EpisodeEvent,
    EpisodeInputs,
    EpisodeOutputs,
    EpisodeState,
)
from offnominal.agents.engines.signatures import (
    compute_visibility,
    isolate_sensor,
    measure_worsening,
    project_on_signature,
    rank_signals,
    record_stop,
    restart_means,
    update_means,
)
from offnominal.models.arrays import Array
from offnominal.models.engines.config import EpisodeConfig
from offnominal.models.engines.detector import Detector
from offnominal.models.engines.envelope import OperatingMode
from offnominal.models.engines.time_scales import FRAME, LONG, MEDIUM, SCALE_COUNT, SHORT, STEP
from offnominal.models.engines.timers import update_debounce_timer
from offnominal.models.jit import compile_kernel, inline_kernel

# Ages, in frames.
FIRST_REVIEW_AGE = 16
MATURE_AGE = 64
MAX_SAMPLE_AGE = 4096
MAX_AGE = 2**30 + 1  # fits int32, and is not a power of two, so it causes no review

SAMPLES_PER_DOUBLING = 16
BROKEN_SENSOR_SCORE = 2.0
PRESENT_FRACTION = 0.5  # a frame shows the fault if its projection on the signature is at least this
MAX_RECOVERY_RATE = 3.0  # bounds the log-likelihood ratio of a frame
MIN_DEBOUNCE_RATE = 0.1  # for a score that barely exceeds the threshold
LEADING_SIGNAL_HYSTERESIS = 1.5  # another signal must be this much larger to become the leading one


class EpisodeModel(NamedTuple):
    """The parameters of a `Detector` that the kernels read, in a form that numba accepts."""

    precision: Array
    is_redundant: Array
    outlier_norm: float

    @classmethod
    def from_detector(cls, detector: Detector) -> "EpisodeModel":
        is_redundant = detector.redundancy >= detector.config.episodes.min_redundancy
        return cls(detector.signature_precision, is_redundant, detector.residual_model.baseline.outlier_norm)


def update_episodes(
    episodes: Array, level: int, inputs: EpisodeInputs, model: EpisodeModel, config: EpisodeConfig
) -> EpisodeOutputs:
    """Advance the episodes of one isolation level by a batch of frames.

    Args:
        episodes: From `create_episode_state`. Updated in place.
        level: The isolation level, from 0.
        inputs: The frames, in order of time for each asset.
        model: From `EpisodeModel.from_detector`.
        config: The hyperparameters.
    """
    row_count = len(inputs.slots)
    outputs = EpisodeOutputs(
        is_alerting=np.zeros(row_count, bool),
        isolated_sensors=np.full(row_count, NO_SIGNAL),
        events=np.zeros(row_count, np.int8),
        episodes=np.empty(row_count, episodes.dtype),
    )
    _update_episodes(episodes.reshape(-1), inputs.slots * ISOLATION_LEVELS + level, inputs, model, config, outputs)
    return outputs


@compile_kernel
def accumulate_exposure(exposure: float, score: float, duration: float, config: EpisodeConfig) -> float:
    """Return `exposure` after a frame of `duration` seconds with `score`.

    It is a CUSUM of the squared score, which is an inverse-time curve: the larger a fault, the sooner it is critical.
    """
    rate = min(score**2 - config.critical_drift, config.critical_seconds / config.min_critical_seconds)
    return max(exposure + rate * duration, 0.0)


@compile_kernel
def accumulate_recovery(seconds: float, projection: float, duration: float) -> float:
    """Return the recovery timer `seconds` after a frame of `duration` seconds.

    It is a CUSUM of the log-likelihood ratio of a healthy asset to one with the episode's signature. `projection` is
    the frame's residual as a multiple of that signature.
    """
    return max(seconds + duration * min(max(1 - 2 * projection, -MAX_RECOVERY_RATE), MAX_RECOVERY_RATE), 0.0)


@compile_kernel
def _update_episodes(
    episodes: Array,
    indices: Array,
    inputs: EpisodeInputs,
    model: EpisodeModel,
    config: EpisodeConfig,
    outputs: EpisodeOutputs,
) -> None:
    for row, index in enumerate(indices):
        episode = episodes[index]
        episode["previous_state"] = episode["state"]
        mode = inputs.modes[row]
        event = EpisodeEvent.NONE.value
        if mode == OperatingMode.UNEXPECTED_STOP:
            event = _handle_stop(episodes, index, inputs, row)
        elif episode["state"] == EpisodeState.NORMAL:
            if _detect_onset(episodes, index, inputs, row, config):
                _open_episode(episodes, index, inputs, row, model, config)
                event = EpisodeEvent.MESSAGE.value
        elif mode == OperatingMode.RUNNING or mode == OperatingMode.TRANSIENT:
            event = _update_open_episode(episodes, index, inputs, row, model, config)
        if event:
            outputs.events[row] = event
            outputs.episodes[row] = episode
        if episode["state"] != EpisodeState.NORMAL:
            outputs.is_alerting[row] = True
            if episode["is_isolation_confirmed"]:
                outputs.isolated_sensors[row] = episode["isolated_sensor"]


@inline_kernel
def _find_broken_sensor(inputs: EpisodeInputs, row: int) -> int:
    for signal in range(inputs.is_broken.shape[1]):
        if inputs.is_broken[row, signal] and not np.isnan(inputs.deviations[row, signal]):
            return signal
    return NO_SIGNAL


@inline_kernel
def _read_armed_score(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, scale: int, config: EpisodeConfig
) -> float:
    """Hysteresis: return the score of `scale`, or 0 until it has fallen since the previous episode ended."""
    episode = episodes[index]
    score = inputs.scores[row, scale]
    if score < config.release_score and inputs.modes[row] == OperatingMode.RUNNING:
        episode["disarmed_scales"] &= ~(1 << scale)
    return 0.0 if episode["disarmed_scales"] & (1 << scale) else float(score)


@inline_kernel
def _detect_onset(episodes: Array, index: int, inputs: EpisodeInputs, row: int, config: EpisodeConfig) -> bool:
    """Debounce the highest score of the armed time scales. The means start when a score begins to rise."""
    episode = episodes[index]
    if not inputs.is_active[row]:
        episode["is_suspect"] = False
        episode["exceedance_seconds"] = 0
        return False
    score = inputs.fleet_scores[row]
    if _find_broken_sensor(inputs, row) != NO_SIGNAL and inputs.modes[row] != OperatingMode.FROZEN:
        score = BROKEN_SENSOR_SCORE
    for scale in range(SCALE_COUNT):
        score = max(score, _read_armed_score(episodes, index, inputs, row, scale, config))
    is_sudden = inputs.scores[row, FRAME] >= 1 or inputs.scores[row, STEP] >= 1
    is_suspect = score >= config.release_score
    is_stale = episode["mean_seconds"] > 2 * config.debounce_seconds and not episode["exceedance_seconds"]
    if is_suspect and (not episode["is_suspect"] or (is_sudden and is_stale)):
        episode["onset"] = inputs.times[row]
        restart_means(episodes, index, inputs, row)
    if is_suspect:
        update_means(episodes, index, inputs, row, config.mean_seconds)
    episode["is_suspect"] = is_suspect
    episode["score"] = score
    duration = inputs.durations[row] * min(max((score - 1) / config.debounce_excess, MIN_DEBOUNCE_RATE), 1.0)
    episode["exceedance_seconds"] = update_debounce_timer(episode["exceedance_seconds"], score >= 1, duration)
    return bool(episode["exceedance_seconds"] >= config.debounce_seconds)


@compile_kernel
def _open_episode(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, model: EpisodeModel, config: EpisodeConfig
) -> None:
    episode = episodes[index]
    _reset_counters(episodes, index)
    _review_signals(episodes, index, inputs, row, model, config)
    long_fraction = project_on_signature(episodes, index, inputs, row, LONG, model.precision)
    is_sudden = (
        max(inputs.scores[row, FRAME], inputs.scores[row, STEP], inputs.fleet_scores[row]) >= 1
        or episode["is_isolation_confirmed"]
    )
    leading = episode["leading_signal"]
    is_long_filled = inputs.stds[row, LONG, leading] < 2 * inputs.stds[row, FRAME, leading]
    is_long_valid = is_long_filled and not episode["disarmed_scales"] & (1 << LONG)
    is_gradual = is_long_valid and long_fraction >= config.degradation_ratio
    episode["state"] = EpisodeState.DEGRADING.value if is_gradual and not is_sudden else EpisodeState.FAULT.value
    episode["announced"][:] = np.abs(episode["signature"])
    is_outside = inputs.modes[row] == OperatingMode.OUTSIDE
    episode["shown_regimes"] = ALL_REGIMES if is_outside else 1 << inputs.regimes[row]


@inline_kernel
def _reset_counters(episodes: Array, index: int) -> None:
    episode = episodes[index]
    episode["age"] = episode["escalation"] = 0
    episode["fault_seconds"] = episode["exposure"] = episode["recovery_seconds"] = episode["worsening_seconds"] = 0
    episode["is_isolation_confirmed"] = episode["is_stop"] = False


@compile_kernel
def _handle_stop(episodes: Array, index: int, inputs: EpisodeInputs, row: int) -> int:
    """Make the episode critical, once, at the level that monitors the whole asset. Return the `EpisodeEvent`."""
    episode = episodes[index]
    is_open = episode["state"] != EpisodeState.NORMAL
    if not inputs.is_active[row] or (is_open and (episode["is_stop"] or episode["is_isolation_confirmed"])):
        return EpisodeEvent.NONE.value
    if is_open:
        episode["escalation"] += 1
    else:
        _reset_counters(episodes, index)
        episode["onset"] = inputs.times[row]
    record_stop(episodes, index, inputs, row)
    episode["state"] = EpisodeState.CRITICAL.value
    episode["is_stop"] = True
    episode["isolated_sensor"] = NO_SIGNAL
    episode["leading_signal"] = np.abs(episode["signature"]).argmax()
    episode["shown_regimes"] = ALL_REGIMES
    episode["recovery_seconds"] = 0
    episode["score"] = max(episode["score"], 1)
    return EpisodeEvent.MESSAGE.value


@compile_kernel
def _update_open_episode(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, model: EpisodeModel, config: EpisodeConfig
) -> int:
    """Advance an open episode by a frame inside the envelope, and return the `EpisodeEvent`."""
    episode = episodes[index]
    scores = inputs.scores[row]
    duration = inputs.durations[row]
    is_broken = episode["isolated_sensor"] != NO_SIGNAL and inputs.is_broken[row, episode["isolated_sensor"]]
    level = max(scores[SHORT], inputs.fleet_scores[row], BROKEN_SENSOR_SCORE * is_broken)
    level = max(level, _read_armed_score(episodes, index, inputs, row, MEDIUM, config))
    long_score = _read_armed_score(episodes, index, inputs, row, LONG, config)
    episode["score"] = max(level, scores[FRAME], scores[STEP], long_score)
    if is_broken or (scores[FRAME] >= config.release_score and not episode["is_isolation_confirmed"]):
        projection = np.inf  # a fault that oscillates has no mean to project on
    else:
        projection = project_on_signature(episodes, index, inputs, row, FRAME, model.precision)
    if _detect_recovery(episodes, index, inputs, row, projection, config):
        episode["state"] = EpisodeState.NORMAL.value
        episode["disarmed_scales"] = 1 << STEP | 1 << SHORT | 1 << MEDIUM | 1 << LONG
        episode["exceedance_seconds"] = 0
        episode["is_suspect"] = False
        return EpisodeEvent.MESSAGE.value
    shows_fault = projection >= PRESENT_FRACTION
    if not shows_fault and scores[SHORT] < 1:  # one frame of a small fault is too noisy to classify
        shows_fault = project_on_signature(episodes, index, inputs, row, SHORT, model.precision) >= PRESENT_FRACTION
    if episode["is_stop"] or not shows_fault or episode["score"] < 2 * config.release_score:
        return EpisodeEvent.NONE.value

    is_worse = _detect_worsening(episodes, index, inputs, row, model, config)
    update_means(episodes, index, inputs, row, config.mean_seconds)
    if is_worse:
        episode["escalation"] += 1
        episode["announced"][:] = np.maximum(episode["announced"], np.abs(episode["signature"]))
    if episode["state"] == EpisodeState.DEGRADING and scores[STEP] >= 1:
        episode["state"] = EpisodeState.FAULT.value
    if episode["state"] == EpisodeState.FAULT:
        episode["exposure"] = accumulate_exposure(
            episode["exposure"], level * (projection >= PRESENT_FRACTION), duration, config
        )
        if episode["exposure"] >= config.critical_seconds:
            episode["state"] = EpisodeState.CRITICAL.value

    age = min(episode["age"] + 1, MAX_AGE)
    episode["age"] = age
    is_changed = is_worse or episode["state"] != episode["previous_state"]
    is_power_of_two = not age & (age - 1)
    is_review_due = age >= FIRST_REVIEW_AGE and is_power_of_two
    if is_changed or is_review_due or _find_broken_sensor(inputs, row) == episode["leading_signal"]:
        is_changed |= _review_signals(episodes, index, inputs, row, model, config)
    return select_event(age, is_changed, is_review_due)


@compile_kernel
def select_event(age: int, is_changed: bool, is_review_due: bool) -> int:
    """Return the `EpisodeEvent` of a frame. The sampling rate halves each time the `age`, in frames, doubles."""
    if is_changed:
        return EpisodeEvent.MESSAGE.value
    if is_review_due and age >= MATURE_AGE:
        return EpisodeEvent.REVIEW.value
    stride = 1 << int(np.log2(max(age // SAMPLES_PER_DOUBLING, 1)))
    return EpisodeEvent.SAMPLE.value if age <= MAX_SAMPLE_AGE and not age % stride else EpisodeEvent.NONE.value


@inline_kernel
def _detect_recovery(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, projection: float, config: EpisodeConfig
) -> bool:
    """Only a regime that showed the fault can show that it is gone, and only as well as its variance allows."""
    episode = episodes[index]
    regime = 1 << inputs.regimes[row]
    duration = inputs.durations[row] * compute_visibility(episodes, index, inputs, row)
    if projection >= PRESENT_FRACTION and inputs.scores[row, SHORT] >= 1:
        episode["shown_regimes"] |= regime
    if not episode["shown_regimes"] & regime:
        return False
    episode["recovery_seconds"] = accumulate_recovery(episode["recovery_seconds"], projection, duration)
    if not episode["recovery_seconds"]:
        episode["fault_seconds"] += duration
    required = min(max(2 * episode["fault_seconds"], config.min_recovery_seconds), config.max_recovery_seconds)
    is_released = inputs.scores[row, SHORT] < config.release_score or episode["is_isolation_confirmed"]
    return bool(episode["recovery_seconds"] >= required and is_released and inputs.fleet_scores[row] < 1)


@inline_kernel
def _detect_worsening(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, model: EpisodeModel, config: EpisodeConfig
) -> bool:
    """Debounce a significant excess over what was announced. The means start again with it."""
    episode = episodes[index]
    is_excessive = measure_worsening(episodes, index, inputs, row, config.escalation_factor) >= model.outlier_norm
    is_excessive &= inputs.scores[row, FRAME] >= config.release_score
    if is_excessive and not episode["worsening_seconds"]:
        restart_means(episodes, index, inputs, row)
    episode["worsening_seconds"] = update_debounce_timer(
        episode["worsening_seconds"], is_excessive, inputs.durations[row]
    )
    is_worse = episode["worsening_seconds"] >= config.debounce_seconds
    if is_worse:
        episode["worsening_seconds"] = 0
    return bool(is_worse)


@compile_kernel
def _review_signals(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, model: EpisodeModel, config: EpisodeConfig
) -> bool:
    """Set the leading signal and the isolated sensor, and return whether either has changed.

    A sensor is isolated if it is broken, or if it alone moved although other signals always move with it.
    """
    episode = episodes[index]
    if episode["is_isolation_confirmed"]:
        return False
    sizes = rank_signals(episode["signature"], episode["precisions"])
    leading = episode["leading_signal"]
    if not episode["age"] or sizes.max() > LEADING_SIGNAL_HYSTERESIS * sizes[leading]:
        leading = sizes.argmax()
    sensor = _find_broken_sensor(inputs, row)
    is_broken = sensor != NO_SIGNAL and (sensor == leading or not episode["age"])
    if not is_broken:
        is_known = ~np.isnan(episode["deviations"])
        sensor = isolate_sensor(episode["signature"], is_known, model.precision, config.isolation_ratio)
        sensor = sensor if sensor != NO_SIGNAL and model.is_redundant[sensor] else NO_SIGNAL
    leading = leading if sensor == NO_SIGNAL else sensor
    is_unchanged = sensor == episode["isolated_sensor"] and leading == episode["leading_signal"]
    episode["is_isolation_confirmed"] = is_broken or (sensor != NO_SIGNAL and episode["age"] >= MATURE_AGE)
    episode["isolated_sensor"] = sensor
    episode["leading_signal"] = leading
    return not is_unchanged
