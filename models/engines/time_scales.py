"""The residuals at several time scales: precision-weighted exponential means, and a step between two of them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.engines.baseline import BaselineResiduals
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.jit import compile_kernel, inline_kernel


class TimeScale(IntEnum):
    FRAME = 0
    STEP = 1  # the short mean less an earlier one
    SHORT = 2
    MEDIUM = 3
    LONG = 4


SCALE_COUNT = len(TimeScale)
# The window of each time scale has the scale's own index. That of STEP is the earlier mean, and FRAME has none.
FIRST_WINDOW = TimeScale.STEP.value
WINDOW_COUNT = SCALE_COUNT - FIRST_WINDOW
SHORT_LIMIT = 10.0  # times the outlier norm: the largest standardized residual that enters the short means
FRAME = TimeScale.FRAME.value  # kernels index arrays with plain integers
STEP = TimeScale.STEP.value
SHORT = TimeScale.SHORT.value
MEDIUM = TimeScale.MEDIUM.value
LONG = TimeScale.LONG.value


class MultiscaleResiduals(NamedTuple):
    """Arrays of shape `(n, SCALE_COUNT, ...)`."""

    means: Array
    """For each signal, on the scale of the regression. NaN where the signal is missing in this frame."""
    stds: Array
    """For each signal, the root harmonic mean of the frames' variances. It is larger while the window is not full."""
    features: Array
    """The window's mean `WindowInputs.features`."""


class WindowInputs(NamedTuple):
    """A row for each frame."""

    features: Array
    """`(n, n_features)`. The variance features, the log baseline uncertainty, and 1 if the asset is new."""
    intervals: Array
    is_inside: Array
    """Whether the frame enters all means."""
    is_outside: Array
    """Whether it enters only the short ones."""
    restarts: Array
    """Whether the earlier frames are no longer comparable, so that the short means start again."""


def get_spans(config: DetectorConfig) -> Array:
    """Return the span in seconds of each `TimeScale`."""
    windows = config.windows
    spans = [windows.reference_seconds, windows.short_seconds, windows.medium_seconds, windows.long_seconds]
    return np.array([config.timing.period_seconds, *spans])


def create_window_state(asset_count: int, signal_count: int, feature_count: int) -> Array:
    """Return the empty windows of `asset_count` assets, for `WindowInputs.features` of `feature_count` columns."""
    fields = [
        ("weighted_sums", "f4", (WINDOW_COUNT, signal_count)),
        ("precisions", "f4", (WINDOW_COUNT, signal_count)),
        ("feature_means", "f4", (WINDOW_COUNT, feature_count)),
        ("was_outlier", "?"),
        ("was_outside", "?"),
    ]
    return np.zeros(asset_count, np.dtype(fields, align=True))


def update_windows(
    states: Array,
    slots: Array,
    frames: BaselineResiduals,
    inputs: WindowInputs,
    outlier_norm: float,
    config: DetectorConfig,
) -> MultiscaleResiduals:
    """Add each frame to its asset's windows, and return the residuals at every time scale.

    Args:
        states: From `create_window_state`. Updated in place.
        slots: `(n,)`. The index in `states` of each frame's asset.
        frames: From `subtract_baselines`.
        inputs: The features and modes of the same frames.
        outlier_norm: See `BaselineModel`. Standardized residuals are winsorized at multiples of it.
        config: The hyperparameters.
    """
    row_count, signal_count = frames.residuals.shape
    outputs = MultiscaleResiduals(
        means=np.empty((row_count, SCALE_COUNT, signal_count), np.float32),
        stds=np.empty((row_count, SCALE_COUNT, signal_count), np.float32),
        features=np.empty((row_count, SCALE_COUNT, inputs.features.shape[1]), np.float32),
    )
    _update_windows(states, slots, frames, inputs, get_spans(config), outlier_norm, outputs)
    np.sqrt(outputs.stds, out=outputs.stds)
    return outputs


@compile_kernel
def _update_windows(
    states: Array,
    slots: Array,
    frames: BaselineResiduals,
    inputs: WindowInputs,
    spans: Array,
    outlier_norm: float,
    outputs: MultiscaleResiduals,
) -> None:
    precisions, standardized, inverse_stds = np.empty((3, frames.residuals.shape[1]), np.float32)
    for row, slot in enumerate(slots):
        state = states[slot]
        restarts = inputs.restarts[row] or inputs.is_outside[row] != state["was_outside"]
        # Debounce: a single outlier stays out of the means. Outside the envelope every frame may be one.
        is_spike = frames.is_outlier[row] and not state["was_outlier"] and not inputs.is_outside[row]
        state["was_outlier"] = frames.is_outlier[row]
        state["was_outside"] = inputs.is_outside[row]
        for signal in range(len(precisions)):
            is_present = not np.isnan(frames.residuals[row, signal])
            precisions[signal] = 1 / frames.variances[row, signal] if is_present else 0
            inverse_stds[signal] = np.sqrt(precisions[signal])
            standardized[signal] = frames.residuals[row, signal] * inverse_stds[signal] if is_present else 0
        for window in range(WINDOW_COUNT):
            scale = FIRST_WINDOW + window
            is_short = scale <= TimeScale.SHORT
            interval = inputs.intervals[row]
            decay = spans[scale] / (spans[scale] + interval)
            information_seconds = min(interval, spans[FRAME])  # a gap makes no frame more precise
            rate = information_seconds / (spans[scale] + information_seconds)
            # Faster time scales report an outlier. In the long mean it would persist for several runs.
            is_excluded = frames.is_outlier[row] if scale == TimeScale.LONG else is_spike
            if is_excluded or not (inputs.is_inside[row] or (is_short and inputs.is_outside[row])):
                decay = 1.0
                rate = 0.0
            if is_short and restarts:
                decay = 0.0
            # Winsorize, so that a gross fault leaves the slow means soon after it ends.
            limit = np.inf if inputs.is_outside[row] else outlier_norm * (SHORT_LIMIT if is_short else 1)
            weights = (np.float32(decay), np.float32(rate), np.float32(limit))
            _add_frame(states, slot, window, weights, precisions, standardized, inverse_stds, inputs.features[row])
        _read_windows(states, slot, frames, inputs, outputs, row)


@inline_kernel
def _add_frame(
    states: Array,
    slot: int,
    window: int,
    weights: tuple[np.float32, np.float32, np.float32],
    precisions: Array,
    standardized: Array,
    inverse_stds: Array,
    features: Array,
) -> None:
    state = states[slot]
    sums = state["weighted_sums"]
    total_precisions = state["precisions"]
    feature_means = state["feature_means"]
    decay, rate, limit = weights
    influence = np.float32(0)
    for signal in range(len(precisions)):
        weighted = min(max(standardized[signal], -limit), limit) * inverse_stds[signal]
        sums[window, signal] = decay * sums[window, signal] + rate * weighted
        total_precisions[window, signal] = decay * total_precisions[window, signal] + rate * precisions[signal]
    for signal in range(len(precisions)):
        influence += rate * precisions[signal] / (total_precisions[window, signal] + np.float32(1e-20))
    influence /= np.float32(len(precisions))
    for index in range(len(features)):
        feature_means[window, index] += influence * (features[index] - feature_means[window, index])


@inline_kernel
def _read_windows(
    states: Array, slot: int, frames: BaselineResiduals, inputs: WindowInputs, outputs: MultiscaleResiduals, row: int
) -> None:
    """Write variances in place of `stds`. The caller takes the root of the whole array."""
    state = states[slot]
    sums = state["weighted_sums"]
    total_precisions = state["precisions"]
    feature_means = state["feature_means"]
    signal_count = frames.residuals.shape[1]
    feature_count = inputs.features.shape[1]
    for signal in range(signal_count):
        outputs.means[row, FRAME, signal] = frames.residuals[row, signal]
        outputs.stds[row, FRAME, signal] = frames.variances[row, signal]
    for index in range(feature_count):
        outputs.features[row, FRAME, index] = inputs.features[row, index]
    for window in range(WINDOW_COUNT):
        scale = FIRST_WINDOW + window
        for signal in range(signal_count):
            inverse = np.float32(1) / (total_precisions[window, signal] + np.float32(1e-20))
            nan_if_missing = np.float32(0) * frames.residuals[row, signal]
            outputs.means[row, scale, signal] = sums[window, signal] * inverse + nan_if_missing
            outputs.stds[row, scale, signal] = inverse
        for index in range(feature_count):
            outputs.features[row, scale, index] = feature_means[window, index]
    for signal in range(signal_count):
        outputs.means[row, STEP, signal] = outputs.means[row, SHORT, signal] - outputs.means[row, STEP, signal]
        outputs.stds[row, STEP, signal] += outputs.stds[row, SHORT, signal]
    for index in range(feature_count):
        outputs.features[row, STEP, index] += outputs.features[row, SHORT, index]
        outputs.features[row, STEP, index] /= 2
