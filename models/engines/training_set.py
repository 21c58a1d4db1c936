"""Training frames, screened as live frames are, and their division into folds."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array, group_row_indices
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.engines.screening import ScreenedFrames, create_screening_state, screen_frames
from offnominal.models.engines.sensor_limits import SensorLimits, fit_sensor_limits

MIN_ASSET_FRAMES = 20  # an asset with fewer usable frames is left out of the fit
MIN_HELD_OUT_ASSETS = 3
BLOCKS_PER_ASSET = 50


class HeldOutUnit(StrEnum):
    """What a cross-validation fold consists of. The values appear in the training report."""

    RUNS = "runs"
    ASSETS = "assets"
    BLOCKS = "blocks of time"


class TrainingSet(NamedTuple):
    """Arrays have a row for each frame. Frames are grouped by asset, numbered from 0, and in order of time."""

    assets: Array
    times: Array
    values: Array
    """`(n, n_columns)`, as given."""
    frames: ScreenedFrames
    """The readings of broken sensors are NaN here."""
    is_healthy: Array
    is_usable: Array
    """Whether the frame is healthy and running, has every condition, and is of an asset with enough such frames."""
    limits: SensorLimits


def build_training_set(
    assets: Array, times: Array, values: Array, is_healthy: Array, condition_count: int, config: DetectorConfig
) -> TrainingSet:
    """Learn the sensor limits from the healthy frames, and screen all frames with them.

    Args:
        assets: `(n,)`. The index of each frame's asset, in ascending order.
        times: `(n,)`, in seconds, ascending within each asset.
        values: `(n, n_columns)`. The conditions, then the signals. A missing value is NaN.
        is_healthy: `(n,)`. Whether the frame is confirmed healthy.
        condition_count: How many of the leading columns are conditions.
        config: Scaled to the period of the frames.
    """
    limits = fit_sensor_limits(values[is_healthy], condition_count, config)
    states = create_screening_state(assets.max() + 1, condition_count, values.shape[1] - condition_count)
    frames = screen_frames(states, assets, times, values, limits, config.timing, config.screening)
    frames.readings[frames.is_broken] = np.nan
    is_usable = is_healthy & (frames.running_seconds > 0) & ~frames.is_frozen
    is_usable &= ~np.isnan(frames.conditions).any(1) & ~np.isnan(frames.readings).all(1)
    is_usable &= np.bincount(assets, is_usable)[assets] >= MIN_ASSET_FRAMES
    return TrainingSet(assets, times, values, frames, is_healthy, is_usable, limits)


def find_run_starts(training_set: TrainingSet) -> Array:
    """Return, for each frame, the time at which its run began."""
    rows = np.arange(len(training_set.times))
    return np.asarray(training_set.times[np.maximum.accumulate(rows * training_set.frames.starts_run)])


def assign_folds(training_set: TrainingSet, fold_count: int) -> tuple[Array, HeldOutUnit]:
    """Return the fold of each usable frame, out of at most `fold_count`, and what the folds consist of.

    Runs that begin together, such as the engines of one flight, share their conditions and so share a fold.
    """
    assets = training_set.assets[training_set.is_usable]
    run_starts = find_run_starts(training_set)[training_set.is_usable]
    _, runs, run_lengths = np.unique(run_starts, return_inverse=True, return_counts=True)
    _, asset_numbers, asset_lengths = np.unique(assets, return_inverse=True, return_counts=True)
    if run_lengths.max() <= len(assets) / 3 and len(run_lengths) >= fold_count and np.median(run_lengths) > 1:
        folds = ((np.cumsum(run_lengths) - run_lengths / 2) * fold_count // len(assets)).astype(int)[runs]
        unit = HeldOutUnit.RUNS
    elif len(asset_lengths) >= MIN_HELD_OUT_ASSETS:
        folds = asset_numbers % fold_count
        unit = HeldOutUnit.ASSETS
    else:
        folds = np.empty(len(assets), int)
        for rows in group_row_indices(assets):
            block_count = min(BLOCKS_PER_ASSET, max(len(rows) // MIN_ASSET_FRAMES, fold_count))
            folds[rows] = np.arange(len(rows)) * block_count // len(rows) % fold_count
        unit = HeldOutUnit.BLOCKS
    return np.unique(folds, return_inverse=True)[1], unit
