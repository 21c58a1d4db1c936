"""The conditions under which training saw assets run and stop, and the operating mode of each frame."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from offnominal.models.arrays import Array, select_rows
from offnominal.models.engines.config import EnvelopeConfig
from offnominal.models.engines.regimes import MAX_CLUSTERING_ROWS, ConditionSpace, OperatingPoints, select_centers
from offnominal.models.engines.sampling import compute_stride
from offnominal.models.engines.screening import ScreenedFrames
from offnominal.models.jit import compile_kernel, inline_kernel

MAX_CENTERS = 160
MAX_SETTINGS = 256
TRANSIENT_LAG = 1  # the index of the exponential mean from which movement is measured
MIN_TRANSIENT_MOVEMENT = 0.04
TRANSIENT_MEDIAN_RATIO = 9  # a transient moves at least this many times the median (squared) movement
MAX_MOVEMENT_MARGIN = 2  # times the fastest movement in training
RADIUS_PERCENTILE = 99.9  # of the distances from training frames to their nearest centers
RADIUS_MARGIN = 1.5


class OperatingMode(IntEnum):
    RUNNING = 0
    TRANSIENT = 1  # just started, or the conditions move fast; it is monitored with its own variance
    OUTSIDE = 2  # training saw no such conditions
    OFF = 3
    UNEXPECTED_STOP = 4  # it stopped under conditions in which training saw no stop
    ALL_ZEROS = 5  # like UNEXPECTED_STOP, but every signal is exactly zero, which indicates a data fault
    FROZEN = 6


STATE_NAMES = ("running", "transient", "outside", "off", "off", "off", "running")  # by OperatingMode


class OperatingEnvelope(NamedTuple):
    """Points are standardized conditions in which the discrete ones are 0."""

    running_centers: Array
    """`(n_centers, n_conditions)`. Points that cover where assets ran."""
    radius: float
    """How far the envelope reaches from a center."""
    stop_centers: Array
    """`(n_stop_centers, n_conditions)`. Points that cover where assets were off."""
    stop_margin: float
    """See `EnvelopeConfig`. It is infinite in a model that holds no record of stops."""
    settings: Array
    """`(n_settings, n_conditions)`. The known combinations of standardized discrete values, with 0 for the others."""
    setting_support: Array
    """`(n_settings, n_regimes)`. 1 where training saw the setting in the regime for long enough, otherwise 0."""
    transient_movement: float
    """The conditions move fast above this."""
    max_movement: float
    """Above this, over the shortest lag, they move faster than training saw."""


def count_states(mode_counts: Array) -> dict[str, int]:
    """Return the count of each user-visible state, from a count for each `OperatingMode`."""
    return {state: int(mode_counts[np.array(STATE_NAMES) == state].sum()) for state in STATE_NAMES}


def is_inside_envelope(modes: Array) -> Array:
    """Return which of `modes` are monitored on every time scale."""
    return np.asarray((modes == OperatingMode.RUNNING) | (modes == OperatingMode.TRANSIENT))


def fit_envelope(
    running: OperatingPoints, stop_points: Array, space: ConditionSpace, period_seconds: float, config: EnvelopeConfig
) -> OperatingEnvelope:
    """Learn the envelope from healthy frames.

    Args:
        running: The operating points of the frames in which an asset runs.
        stop_points: `(n_stops, n_conditions)`. The standardized conditions of the frames in which it is off.
        space: The standardization of the conditions.
        period_seconds: The usual interval between frames.
        config: The hyperparameters.
    """
    max_movement = max(MAX_MOVEMENT_MARGIN * float(running.movements[:, 0].max()), MIN_TRANSIENT_MOVEMENT)
    stride = compute_stride(len(running.points), MAX_CLUSTERING_ROWS)
    running = select_rows(running, slice(None, None, stride))
    continuous = running.points * ~space.is_discrete
    centers = select_centers(continuous, MAX_CENTERS)
    distances = KDTree(centers).query(continuous)[0] if continuous.size else [0]
    settings, indices, counts = np.unique(
        running.points * space.is_discrete, axis=0, return_inverse=True, return_counts=True
    )
    frame_counts = np.zeros((len(settings), running.memberships.shape[1]))
    np.add.at(frame_counts, indices, running.memberships)
    # In a short history, a tenth of a regime's frames is enough.
    min_counts = np.minimum(config.min_setting_seconds / (stride * period_seconds), frame_counts.sum(0) / 10)
    most_frequent = np.argsort(-counts, kind="stable")[:MAX_SETTINGS]
    median_movement, fast_movement = np.percentile(running.movements[:, TRANSIENT_LAG], [50, 90])
    return OperatingEnvelope(
        running_centers=centers,
        radius=max(RADIUS_MARGIN * float(np.percentile(distances, RADIUS_PERCENTILE)), config.min_radius),
        stop_centers=select_centers(stop_points * ~space.is_discrete, MAX_CENTERS),
        stop_margin=config.stop_margin,
        settings=settings[most_frequent],
        setting_support=(frame_counts >= min_counts)[most_frequent].astype(float),
        transient_movement=float(max(TRANSIENT_MEDIAN_RATIO * median_movement, fast_movement, MIN_TRANSIENT_MOVEMENT)),
        max_movement=max_movement,
    )


def create_mode_state(asset_count: int) -> Array:
    """Return the state of `asset_count` assets that have sent no frame."""
    return np.zeros(asset_count, [("mode", "i4"), ("nearest_center", "i4")])


@compile_kernel
def classify_modes(
    states: Array,
    slots: Array,
    frames: ScreenedFrames,
    located: OperatingPoints,
    is_discrete: Array,
    envelope: OperatingEnvelope,
    config: EnvelopeConfig,
) -> Array:
    """Return the `OperatingMode` of each frame, shape `(n,)`.

    Args:
        states: From `create_mode_state`. Updated in place.
        slots: `(n,)`. The index in `states` of each frame's asset.
        frames: From `screen_frames`.
        located: From `locate_frames`.
        is_discrete: `(n_conditions,)`.
        envelope: From `fit_envelope`.
        config: The hyperparameters.
    """
    modes = np.empty(len(slots), np.int8)
    continuous = np.empty(len(is_discrete))
    for row, slot in enumerate(slots):
        is_located = True
        for column in range(len(is_discrete)):
            continuous[column] = 0 if is_discrete[column] else located.points[row, column]
            is_located &= not np.isnan(frames.conditions[row, column])
        if frames.running_seconds[row] == 0:
            mode = OperatingMode.OFF
            if is_located and _is_stop_unexpected(continuous, envelope):
                if not (np.abs(frames.readings[row]) > 0).any():
                    mode = OperatingMode.ALL_ZEROS
                elif frames.has_stopped[row]:
                    mode = OperatingMode.UNEXPECTED_STOP
        elif frames.is_frozen[row]:
            mode = OperatingMode.FROZEN
        elif not (
            is_located
            and located.movements[row, 0] <= envelope.max_movement
            and _is_near_center(states, slot, continuous, envelope)
            and _is_setting_known(located, row, is_discrete, envelope)
        ):
            mode = OperatingMode.OUTSIDE
        elif (
            frames.running_seconds[row] < config.warm_up_seconds
            or located.movements[row, TRANSIENT_LAG] > envelope.transient_movement
        ):
            mode = OperatingMode.TRANSIENT
        else:
            mode = OperatingMode.RUNNING
        modes[row] = mode.value
        states[slot]["mode"] = mode.value
    return modes


@inline_kernel
def _measure_squared_distance(point: Array, centers: Array, index: int) -> float:
    distance = 0.0
    for column in range(len(point)):
        distance += (point[column] - centers[index, column]) ** 2
    return distance


@inline_kernel
def _is_near_center(states: Array, slot: int, point: Array, envelope: OperatingEnvelope) -> bool:
    """Return whether `point` is within the radius of a center. The search starts at the previous frame's center."""
    center_count = len(envelope.running_centers)
    index = states[slot]["nearest_center"]
    for _ in range(center_count):
        if _measure_squared_distance(point, envelope.running_centers, index) <= envelope.radius**2:
            states[slot]["nearest_center"] = index
            return True
        index = index + 1 if index + 1 < center_count else 0
    return False


@inline_kernel
def _is_setting_known(located: OperatingPoints, row: int, is_discrete: Array, envelope: OperatingEnvelope) -> bool:
    for setting in range(len(envelope.settings)):
        is_match = True
        for column in range(len(is_discrete)):
            if is_discrete[column]:
                is_match &= abs(located.points[row, column] - envelope.settings[setting, column]) < 0.5
        if is_match:
            support = 0.0
            for regime in range(located.memberships.shape[1]):
                support += located.memberships[row, regime] * envelope.setting_support[setting, regime]
            return support > 0.5
    return False


@compile_kernel
def _is_stop_unexpected(point: Array, envelope: OperatingEnvelope) -> bool:
    """Return whether `point` is much nearer to the running centers than to the stop centers.

    A new airport or season is far from both, so it does not make a stop unexpected.
    """
    stop_distance = running_distance = np.inf
    for index in range(len(envelope.stop_centers)):
        stop_distance = min(stop_distance, _measure_squared_distance(point, envelope.stop_centers, index))
    for index in range(len(envelope.running_centers)):
        running_distance = min(running_distance, _measure_squared_distance(point, envelope.running_centers, index))
    return stop_distance > running_distance + envelope.stop_margin**2
