"""The conditions in the coordinates that the detector works in: their scale, their regimes and their recent history."""

from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

from offnominal.models.arrays import Array
from offnominal.models.engines.config import RegressionConfig
from offnominal.models.engines.sampling import compute_stride
from offnominal.models.engines.screening import ScreenedFrames
from offnominal.models.jit import compile_kernel, inline_kernel

MAX_DISTANCE = 10.0  # in standard deviations; conditions are clipped to this, so that nothing overflows
MIN_IMPORTANCE = 0.05
MAX_CLUSTERING_ROWS = 30_000


class ConditionSpace(NamedTuple):
    mean: Array
    """`(n_conditions,)`."""
    std: Array
    """`(n_conditions,)`. For a discrete condition, the smallest difference between two of its values."""
    is_discrete: Array
    """`(n_conditions,)`."""
    importance: Array
    """`(n_conditions,)`. How much each condition moves the signals. The primary condition has 1."""
    regime_centers: Array
    """`(n_regimes, n_conditions)`, in standard deviations times importance."""
    regime_width: float
    """The squared distance that scales the kernel of a regime's membership."""


class OperatingPoints(NamedTuple):
    """A row for each frame."""

    points: Array
    """`(n, n_conditions)`. The standardized conditions; 0 where one is missing."""
    memberships: Array
    """`(n, n_regimes)`. Each row sums to 1."""
    lags: Array
    """`(n, n_lags + 1)`. The primary condition's exponential means less its value; then the next one's slowest."""
    movements: Array
    """`(n, n_lags)`. The squared distance of all conditions from each of their exponential means."""
    start_decays: Array
    """`(n, n_start_decays)`. Each falls from 1 after a start."""


def select_distinct_points(points: Array, decimals: int) -> Array:
    """Return the distinct rows of `points` rounded to `decimals`, so that dwell time has no weight."""
    stride = compute_stride(len(points), MAX_CLUSTERING_ROWS)
    return np.unique(points[::stride].round(decimals), axis=0)


def select_centers(points: Array, max_count: int) -> Array:
    """Return at most `max_count` rows of `points`, spread evenly over the region that they cover."""
    if not points.size:
        return points[:1].copy()
    distinct = select_distinct_points(points, 2)
    return np.asarray(kmeans_plusplus(distinct, min(max_count, len(distinct)), random_state=0)[0])


def _estimate_importance(points: Array, signals: Array) -> Array:
    """Return each condition's RMS linear effect on the standardized signals, relative to the largest."""
    centered = points - points.mean(0)
    targets = np.nan_to_num((signals - np.nanmean(signals, 0)) / np.nanstd(signals, 0))
    gram = centered.T @ centered + 0.01 * len(points) * np.eye(points.shape[1])
    effects = np.linalg.norm(np.linalg.solve(gram, centered.T @ targets), axis=1)
    return np.asarray((effects / effects.max(initial=1e-30)).clip(MIN_IMPORTANCE))


def _find_smallest_step(distinct_values: Array) -> float:
    """Return the smallest gap in sorted `distinct_values`. For a constant, it is a tenth of the value, or 1."""
    if len(distinct_values) > 1:
        return float(np.diff(distinct_values).min())
    return float(abs(distinct_values[0]) / 10 or 1.0)


def fit_condition_space(conditions: Array, signals: Array, config: RegressionConfig) -> ConditionSpace:
    """Learn the space from healthy running frames.

    Args:
        conditions: `(n, n_conditions)`, with no missing value.
        signals: `(n, n_signals)`, on the scale of the regression.
        config: The hyperparameters.
    """
    distinct_values = [np.unique(column) for column in conditions.T]
    is_discrete = np.array([len(values) <= config.max_discrete_values for values in distinct_values], bool)
    steps = [_find_smallest_step(values) for values in distinct_values]
    mean = conditions.mean(0)
    std = np.where(is_discrete, steps, conditions.std(0))
    points = ((conditions - mean) / std).clip(-MAX_DISTANCE, MAX_DISTANCE)
    importance = _estimate_importance(points, signals)
    if not points.size:
        return ConditionSpace(mean, std, is_discrete, importance, np.zeros((1, 0)), 1.0)
    # Discrete conditions act within a regime. They divide regimes only where there is nothing else to divide by.
    weights = importance * (~is_discrete | is_discrete.all())
    distinct = select_distinct_points(points * weights, 1)
    clusters = KMeans(min(config.regime_count, len(distinct)), n_init=3, random_state=0).fit(distinct)
    width = max(8 * clusters.inertia_ / len(distinct), 0.01)
    return ConditionSpace(mean, std, is_discrete, importance, clusters.cluster_centers_, width)


def create_history_state(asset_count: int, condition_count: int, lag_count: int) -> Array:
    """Return the exponential means of the conditions of `asset_count` assets that have sent no frame."""
    return np.zeros(asset_count, [("condition_means", "f8", (lag_count, max(condition_count, 1)))])


def locate_frames(
    states: Array, slots: Array, frames: ScreenedFrames, space: ConditionSpace, config: RegressionConfig
) -> OperatingPoints:
    """Return the operating point of each frame.

    Args:
        states: From `create_history_state`. Updated in place.
        slots: `(n,)`. The index in `states` of each frame's asset.
        frames: From `screen_frames`.
        space: From `fit_condition_space`.
        config: The hyperparameters.
    """
    row_count = len(slots)
    lag_seconds = np.array(config.lag_seconds)
    located = OperatingPoints(
        points=np.empty(frames.conditions.shape),
        memberships=np.empty((row_count, len(space.regime_centers))),
        lags=np.zeros((row_count, len(lag_seconds) + 1)),
        movements=np.zeros((row_count, len(lag_seconds))),
        start_decays=np.exp(frames.running_seconds[:, None] / -np.array(config.start_seconds)),
    )
    _locate_frames(states, slots, frames, space, lag_seconds, located)
    return located


def locate_steady_conditions(conditions: Array, space: ConditionSpace, config: RegressionConfig) -> OperatingPoints:
    """Return the steady-state operating points of `conditions`, shape `(n, n_conditions)`, in their own units."""
    points = (conditions - space.mean) / space.std
    memberships = np.empty((len(points), len(space.regime_centers)))
    for row in range(len(points)):
        _compute_memberships(points, space, memberships, row)
    return OperatingPoints(
        points=points,
        memberships=memberships,
        lags=np.zeros((len(points), len(config.lag_seconds) + 1)),
        movements=np.zeros((len(points), len(config.lag_seconds))),
        start_decays=np.zeros((len(points), len(config.start_seconds))),
    )


@compile_kernel
def _locate_frames(
    states: Array,
    slots: Array,
    frames: ScreenedFrames,
    space: ConditionSpace,
    lag_seconds: Array,
    located: OperatingPoints,
) -> None:
    ranks = np.argsort(np.argsort(-space.importance, kind="mergesort"))
    for row, slot in enumerate(slots):
        means = states[slot]["condition_means"]
        for column in range(len(space.mean)):
            value = (frames.conditions[row, column] - space.mean[column]) / space.std[column]
            value = means[0, column] if np.isnan(value) else min(max(value, -MAX_DISTANCE), MAX_DISTANCE)
            located.points[row, column] = value
        for index in range(len(lag_seconds)):
            decay = 0 if frames.starts_run[row] else lag_seconds[index] / (lag_seconds[index] + frames.intervals[row])
            for column in range(len(space.mean)):
                lag = decay * (means[index, column] - located.points[row, column])
                means[index, column] = located.points[row, column] + lag
                located.movements[row, index] += (lag * space.importance[column]) ** 2
                if ranks[column] == 0:
                    located.lags[row, index] = lag
                elif ranks[column] == 1:
                    located.lags[row, -1] = lag
        _compute_memberships(located.points, space, located.memberships, row)


@inline_kernel
def _compute_memberships(points: Array, space: ConditionSpace, memberships: Array, row: int) -> None:
    """Write a normalized rational quadratic kernel around each regime's center."""
    total = 0.0
    for regime in range(len(space.regime_centers)):
        distance = 0.0
        for column in range(len(space.mean)):
            distance += (points[row, column] * space.importance[column] - space.regime_centers[regime, column]) ** 2
        memberships[row, regime] = (space.regime_width / (space.regime_width + distance)) ** 4
        total += memberships[row, regime]
    for regime in range(len(space.regime_centers)):
        memberships[row, regime] /= total
