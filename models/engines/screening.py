"""The first stage of the detector: each frame's duration, its valid readings, and whether the asset is running."""

from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.engines.config import ScreeningConfig, TimingConfig
from offnominal.models.engines.sensor_limits import SensorLimits
from offnominal.models.engines.timers import compute_frame_duration, update_leaky_bucket
from offnominal.models.jit import compile_kernel, inline_kernel


class ScreenedFrames(NamedTuple):
    """A row for each frame."""

    conditions: Array
    """`(n, n_conditions)`. NaN where there is no valid value."""
    readings: Array
    """`(n, n_signals)`. NaN where a reading is missing or dropped."""
    intervals: Array
    """Seconds since the asset's previous frame, by which its means decay."""
    durations: Array
    """Seconds that the frame adds to a timer."""
    starts_run: Array
    """Whether the frame is the asset's first, or follows a gap."""
    running_seconds: Array
    """Seconds since the asset was last off. 0 while it is off, and infinite if no stop was seen in this run."""
    has_stopped: Array
    """Whether the asset is off, and was running earlier in this run."""
    is_frozen: Array
    """Whether all signals have repeated their values for too long."""
    is_broken: Array
    """`(n, n_signals)`. Whether the sensor is stuck, or has been invalid for longer than a dropout."""
    stop_deviations: Array
    """`(n, n_signals)`. Where `has_stopped`, the readings less their mean before the stop."""


def create_screening_state(asset_count: int, condition_count: int, signal_count: int) -> Array:
    """Return the state of `asset_count` assets that have sent no frame."""
    column_count = condition_count + signal_count
    fields = [
        ("time", "f8"),
        ("last_values", "f8", (column_count,)),
        ("running_seconds", "f4"),
        ("resting_seconds", "f4"),
        ("frozen_seconds", "f4"),
        ("has_run", "?"),
        ("hold_seconds", "f4", (column_count,)),
        ("dropout_seconds", "f4", (signal_count,)),
        ("repeat_seconds", "f4", (signal_count,)),
        ("reference", "f4", (signal_count,)),
    ]
    states = np.zeros(asset_count, np.dtype(fields, align=True))
    states["time"] = -np.inf
    return states


def screen_frames(
    states: Array,
    slots: Array,
    times: Array,
    values: Array,
    limits: SensorLimits,
    timing: TimingConfig,
    config: ScreeningConfig,
) -> ScreenedFrames:
    """Screen frames in order, and advance `states`.

    Args:
        states: From `create_screening_state`.
        slots: `(n,)`. The index in `states` of each frame's asset.
        times: `(n,)`, in seconds.
        values: `(n, n_columns)`. The conditions, then the signals. A missing value is NaN.
        limits: From `fit_sensor_limits`.
        timing: Converts `times` to durations.
        config: The hyperparameters.
    """
    row_count = len(values)
    signal_count = len(limits.rest_level)
    frames = ScreenedFrames(
        conditions=values[:, :-signal_count].copy(),
        readings=values[:, -signal_count:].copy(),
        intervals=np.empty(row_count),
        durations=np.empty(row_count),
        starts_run=np.empty(row_count, bool),
        running_seconds=np.empty(row_count),
        has_stopped=np.empty(row_count, bool),
        is_frozen=np.empty(row_count, bool),
        is_broken=np.zeros((row_count, signal_count), bool),
        stop_deviations=np.zeros((row_count, signal_count), np.float32),
    )
    _screen_frames(states, slots, times, limits, timing, config, frames)
    return frames


@compile_kernel
def _screen_frames(
    states: Array,
    slots: Array,
    times: Array,
    limits: SensorLimits,
    timing: TimingConfig,
    config: ScreeningConfig,
    frames: ScreenedFrames,
) -> None:
    for row, slot in enumerate(slots):
        _advance_clock(states, slot, times[row], timing, frames, row)
        for column in range(frames.conditions.shape[1]):
            value = frames.conditions[row, column]
            if value < limits.valid_min[column] or value > limits.valid_max[column]:
                value = np.nan
            frames.conditions[row, column] = _hold_value(states, slot, column, value, limits, frames.durations[row])
        _detect_stop(states, slot, limits, config, frames, row)
        _detect_repeats(states, slot, limits, frames, row)
        _drop_invalid_readings(states, slot, limits, config, frames, row)
        _update_reference(states, slot, limits, config, frames, row)


@inline_kernel
def _advance_clock(
    states: Array, slot: int, time: float, timing: TimingConfig, frames: ScreenedFrames, row: int
) -> None:
    interval = time - states[slot]["time"]
    states[slot]["time"] = time
    frames.starts_run[row] = not 0 < interval < timing.run_gap_seconds
    if frames.starts_run[row] or timing.is_frame_based:
        interval = timing.period_seconds
    frames.intervals[row] = interval
    frames.durations[row] = compute_frame_duration(interval, timing)


@inline_kernel
def _hold_value(states: Array, slot: int, column: int, value: float, limits: SensorLimits, duration: float) -> float:
    """Zero-order hold: return `value`, or the last value of a slow sensor until its hold time expires."""
    state = states[slot]
    if not np.isnan(value):
        state["last_values"][column] = value
        state["hold_seconds"][column] = limits.hold_seconds[column]
    elif state["hold_seconds"][column] > 0:
        state["hold_seconds"][column] -= duration
        value = state["last_values"][column]
    return value


@inline_kernel
def _detect_stop(
    states: Array, slot: int, limits: SensorLimits, config: ScreeningConfig, frames: ScreenedFrames, row: int
) -> None:
    """Debounce the count of signals at rest. A run that begins at rest is off from its first frame."""
    state = states[slot]
    resting_count = 0
    for signal in range(len(limits.rest_level)):
        column = frames.conditions.shape[1] + signal
        value = frames.readings[row, signal]
        if np.isnan(value) and state["hold_seconds"][column] > 0:
            value = state["last_values"][column]
        resting_count += abs(value) < limits.rest_level[signal]
    if frames.starts_run[row]:
        state["resting_seconds"] = np.inf
        state["running_seconds"] = np.inf
        state["has_run"] = False
    is_resting = resting_count >= limits.off_signal_count
    state["resting_seconds"] = state["resting_seconds"] + frames.durations[row] if is_resting else 0
    is_off = state["resting_seconds"] > config.dropout_seconds or (is_resting and state["running_seconds"] == 0)
    state["running_seconds"] = 0 if is_off else state["running_seconds"] + frames.intervals[row]
    state["has_run"] |= state["running_seconds"] > config.dropout_seconds
    frames.running_seconds[row] = state["running_seconds"]
    frames.has_stopped[row] = is_off and state["has_run"]


@inline_kernel
def _detect_repeats(states: Array, slot: int, limits: SensorLimits, frames: ScreenedFrames, row: int) -> None:
    """Time the repeats of all signals (a frozen feed), and of each one while others change (a stuck sensor)."""
    state = states[slot]
    first_column = frames.conditions.shape[1]
    duration = frames.durations[row]
    is_off = frames.running_seconds[row] == 0
    has_change = False
    for signal in range(len(limits.rest_level)):
        has_change |= abs(frames.readings[row, signal] - state["last_values"][first_column + signal]) > 0
    state["frozen_seconds"] = 0 if has_change or is_off else state["frozen_seconds"] + duration
    frames.is_frozen[row] = state["frozen_seconds"] > limits.frozen_seconds
    for signal in range(len(limits.rest_level)):
        change = abs(frames.readings[row, signal] - state["last_values"][first_column + signal])
        if change > 0 or is_off:
            state["repeat_seconds"][signal] = 0
        elif change == 0 and has_change:
            state["repeat_seconds"][signal] += duration
        frames.is_broken[row, signal] = state["repeat_seconds"][signal] >= limits.stuck_seconds[signal]


@inline_kernel
def _drop_invalid_readings(
    states: Array, slot: int, limits: SensorLimits, config: ScreeningConfig, frames: ScreenedFrames, row: int
) -> None:
    """Debounce readings that are invalid or at rest. One that outlasts a dropout is scored."""
    state = states[slot]
    duration = frames.durations[row]
    is_off = frames.running_seconds[row] == 0
    for signal in range(len(limits.rest_level)):
        column = frames.conditions.shape[1] + signal
        value = frames.readings[row, signal]
        rest_level = limits.rest_level[signal]
        is_invalid = value < limits.valid_min[column] or value > limits.valid_max[column]
        seconds = state["dropout_seconds"][signal]
        if is_invalid or (value < rest_level and rest_level > 0 and not is_off):
            seconds = update_leaky_bucket(seconds, duration, config.dropout_seconds + duration)
            if seconds <= config.dropout_seconds or (state["resting_seconds"] > 0 and not is_off):
                value = np.nan
            frames.is_broken[row, signal] |= is_invalid
        elif not np.isnan(value):
            seconds = update_leaky_bucket(seconds, -duration, np.inf)
        state["dropout_seconds"][signal] = seconds
        value = _hold_value(states, slot, column, value, limits, duration)
        frames.readings[row, signal] = value
        frames.is_broken[row, signal] &= not np.isnan(value) and (seconds > config.dropout_seconds or not is_invalid)


@inline_kernel
def _update_reference(
    states: Array, slot: int, limits: SensorLimits, config: ScreeningConfig, frames: ScreenedFrames, row: int
) -> None:
    """Keep an EWMA of the readings while no signal is at rest, and compare a stopped asset with it."""
    state = states[slot]
    rate = 1.0 if frames.starts_run[row] else frames.intervals[row] / (frames.intervals[row] + config.reference_seconds)
    is_running = frames.running_seconds[row] > 0
    for signal in range(len(limits.rest_level)):
        is_running &= state["dropout_seconds"][signal] == 0 or frames.is_broken[row, signal]
    for signal in range(len(limits.rest_level)):
        deviation = frames.readings[row, signal] - state["reference"][signal]
        if frames.has_stopped[row]:
            frames.stop_deviations[row, signal] = deviation
        elif is_running and not np.isnan(deviation) and not frames.is_broken[row, signal]:
            state["reference"][signal] += rate * deviation
