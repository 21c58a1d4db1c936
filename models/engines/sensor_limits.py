"""Each sensor's valid range, rest level, update rate and repeat limit, learned from healthy history."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage

from offnominal.models.arrays import Array
from offnominal.models.engines.config import DetectorConfig

LEVEL_PERCENTILE = 99.5
NEAR_ZERO_FRACTION = 0.04  # of a signal's level, for the first estimate of which frames are off
MIN_DISTINCT_VALUES = 10  # a column with no more is a switch, and does not show whether the asset runs
MAX_SENTINELS = 3  # at each end of a column's range
MIN_RESTING_SIGNALS = 2
SPOOL_SECONDS = 60.0  # frames this near to a stop do not set a signal's running minimum
RUNNING_MIN_PERCENTILE = 0.2
MAX_DROPOUT_FRACTION = 0.15  # a signal that is low in more of the running frames has no rest level
HOLD_UPDATE_PERIODS = 2


class SensorLimits(NamedTuple):
    """Arrays of shape `(n_columns,)` cover the conditions and then the signals."""

    hold_seconds: Array
    """`(n_columns,)`. How long the last reading of a slow sensor is held. 0 for the others."""
    valid_min: Array
    """`(n_columns,)`."""
    valid_max: Array
    """`(n_columns,)`."""
    rest_level: Array
    """`(n_signals,)`. A smaller magnitude is at rest. 0 where a running asset may read zero."""
    stuck_seconds: Array
    """`(n_signals,)`. How long a value must repeat for its sensor to be stuck."""
    frozen_seconds: float
    """How long all signals must repeat for the feed to be frozen."""
    off_signal_count: float
    """How many signals are at rest in an asset that is off."""


def estimate_update_frames(column: Array) -> int:
    """Return the frames between the readings in `column` if they come at a slow, regular rate; otherwise 1."""
    gaps = np.diff(np.flatnonzero(~np.isnan(column)))
    short_gap, long_gap = np.percentile(gaps, [25, 90]) if len(gaps) > 2 else (1, 1)
    return int(long_gap) if short_gap >= 2 and long_gap <= 2 * short_gap else 1


def find_sentinel_bounds(column: Array) -> tuple[float, float]:
    """Return a range that excludes the missing-value codes in `column`, such as -9999.

    A code is a repeated, non-zero extreme that lies far from the other distinct values. Each distinct value counts
    once, so the fraction of rows that hold the code does not matter.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return -_find_upper_bound(-values[::-1], counts[::-1]), _find_upper_bound(values, counts)


def _find_upper_bound(values: Array, counts: Array) -> float:
    for first in range(max(len(values) - MAX_SENTINELS, 2), len(values)):
        span = np.ptp(values[min(MAX_SENTINELS, (first - 2) // 2) : first])
        min_gap = span / 2 if first > MIN_DISTINCT_VALUES else 10 * max(span, abs(values[first - 1]))
        is_isolated = values[first] - values[first - 1] > min_gap
        if is_isolated and values[first] > 0 and (counts[first:] > 1).all():
            return float(values[first] - (values[first] - values[first - 1]) / 10)
    return np.inf


def _fill_forward(column: Array) -> Array:
    return np.asarray(column[np.maximum.accumulate(np.where(np.isnan(column), 0, np.arange(len(column))))])


def _count_longest_run(is_repeat: Array) -> int:
    return int(np.diff(np.flatnonzero(np.concatenate([[True], ~is_repeat, [True]]))).max())


def _estimate_off_frames(magnitudes: Array, level: Array, off_fraction: float) -> Array:
    """Return the frames in which many of the signals that are otherwise far from zero are near it."""
    is_near_zero = magnitudes < NEAR_ZERO_FRACTION * level
    is_informative = np.array([
        len(np.unique(column)) > MIN_DISTINCT_VALUES and np.percentile(column[~is_zero], 25) > 0.1 * column_level
        for column, is_zero, column_level in zip(magnitudes.T, is_near_zero.T, level, strict=True)
    ])  # fmt: skip
    resting_count = is_near_zero[:, is_informative].sum(1)
    return np.asarray(resting_count >= max(MIN_RESTING_SIGNALS, off_fraction * is_informative.sum()))


def _find_running_frames(magnitudes: Array, level: Array, config: DetectorConfig) -> Array:
    is_off = _estimate_off_frames(magnitudes, level, config.screening.off_fraction)
    spool_frames = round(SPOOL_SECONDS / config.timing.period_seconds)
    is_running = ~scipy.ndimage.maximum_filter1d(is_off, 2 * spool_frames + 1)
    return np.asarray(is_running if is_running.sum() > MIN_DISTINCT_VALUES else np.ones_like(is_off))


def fit_sensor_limits(values: Array, condition_count: int, config: DetectorConfig) -> SensorLimits:
    """Learn the limits from healthy frames.

    Args:
        values: `(n_frames, n_columns)`, grouped by asset and in order of time. A missing value is NaN.
        condition_count: How many of the leading columns are conditions.
        config: Scaled to the period of the frames.
    """
    screening = config.screening
    period = config.timing.period_seconds
    update_frames = np.array([estimate_update_frames(column) for column in values.T])
    valid_min, valid_max = np.array([find_sentinel_bounds(column) for column in values.T]).T
    readings = np.where((values >= valid_min) & (values <= valid_max), values, np.nan)[:, condition_count:]
    level = np.nanpercentile(np.abs(readings), LEVEL_PERCENTILE, axis=0)
    gross_level = np.where(level > 0, screening.gross_factor * level, np.inf)
    readings = np.apply_along_axis(_fill_forward, 0, readings)

    # The maximum filter removes dropouts, so that only a zero that lasts counts as a healthy reading.
    dropout_frames = round(screening.dropout_seconds / period)
    magnitudes = np.abs(np.where(np.isnan(readings), level, readings))
    magnitudes = scipy.ndimage.maximum_filter1d(magnitudes, dropout_frames, axis=0)
    is_running = _find_running_frames(magnitudes, level, config)
    running_min = np.percentile(magnitudes[is_running], RUNNING_MIN_PERCENTILE, axis=0)
    never_rests = (running_min > NEAR_ZERO_FRACTION * level) & (np.nanpercentile(readings[is_running], 1, axis=0) >= 0)
    is_rare = np.mean(np.abs(readings[is_running]) < running_min / 2, axis=0) < MAX_DROPOUT_FRACTION
    rest_level = np.where(never_rests & is_rare, np.minimum(running_min / 2, screening.rest_fraction * level), 0)

    is_repeat = np.diff(readings[is_running], axis=0) == 0
    longest_runs = np.array([_count_longest_run(column) for column in is_repeat.T])
    valid_min[condition_count:] = np.maximum(valid_min[condition_count:], -gross_level)
    valid_max[condition_count:] = np.minimum(valid_max[condition_count:], gross_level)
    return SensorLimits(
        hold_seconds=np.where(update_frames > 1, HOLD_UPDATE_PERIODS * update_frames * period, 0),
        valid_min=valid_min.copy(),
        valid_max=valid_max.copy(),
        rest_level=rest_level,
        stuck_seconds=screening.stuck_factor * longest_runs * period,
        frozen_seconds=screening.frozen_factor * _count_longest_run(is_repeat.all(1)) * period,
        off_signal_count=count_off_signals(rest_level, screening.off_fraction),
    )


def count_off_signals(rest_level: Array, off_fraction: float) -> float:
    """Return how many signals must be below their `rest_level` for an asset to be off."""
    return float(max(MIN_RESTING_SIGNALS, off_fraction * np.count_nonzero(rest_level)))
