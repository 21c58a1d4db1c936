"""From frames to a model: selection of rows and signals, fitting, and validation on held-out history."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from offnominal.agents.engines.frames import MAX_READING, Columns, Frames
from offnominal.agents.engines.model import Model
from offnominal.daemon.engines.training_samples import Samples, build_samples
from offnominal.daemon.engines.validation import Validation, validate_fit
from offnominal.models.arrays import Array, select_rows
from offnominal.models.engines.config import DetectorConfig, scale_to_learning_period, scale_to_period
from offnominal.models.engines.fitting import FitResult, fit_detector
from offnominal.models.engines.sensor_limits import estimate_update_frames
from offnominal.models.engines.training_set import MIN_ASSET_FRAMES, TrainingSet, build_training_set
from offnominal.models.errors import InvalidInputError

MIN_FRAMES = 200
MIN_USABLE_FRAMES = 100
MAX_SIGNALS = 200
MIN_DEFAULT_LEARN_FRAMES = 20
SECONDS_PER_HOUR = 3600
MAX_RUN_LEARN_SECONDS = 4 * SECONDS_PER_HOUR

MIN_COUNTER_INCREMENTS = 5
MIN_INCREMENTS_PER_WRAP = 2.9  # admits a two-bit counter, which has three increments per wraparound
MIN_WRAP_SIZE = 2.5  # in median increments


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    training_set: TrainingSet
    fit: FitResult
    validation: Validation
    excluded_columns: dict[str, str]
    """The reason for exclusion, by column name."""
    excluded_rows: Counter[str]
    """The number of rows, by reason for exclusion."""


def is_counter(values: Array, assets: Array) -> bool:
    """Return whether a column only increases, apart from wraparound, as a frame counter or an hour meter does.

    Args:
        values: `(n,)`, without NaN, sorted by asset and time.
        assets: `(n,)`. The asset index of each value.
    """
    is_same_asset = np.diff(assets) == 0
    steps = np.diff(values)[is_same_asset]
    increments = steps[steps > 0]
    decrements = -steps[steps < 0]
    if len(increments) < max(MIN_COUNTER_INCREMENTS, MIN_INCREMENTS_PER_WRAP * len(decrements)):
        return False
    return bool((decrements >= MIN_WRAP_SIZE * np.median(increments)).all())


def _find_exclusion_reason(name: str, column: Array, assets: Array, names_by_hash: dict[bytes, str]) -> str | None:
    """Return why `column` cannot be a signal, or None. `names_by_hash` collects the columns, to find duplicates."""
    is_present = ~np.isnan(column)
    if is_present.sum() * estimate_update_frames(column) <= len(column) / 2:
        return "mostly empty"
    if np.ptp(column[is_present]) == 0:
        return "constant"
    first_name = names_by_hash.setdefault(hashlib.sha256(column.tobytes()).digest(), name)
    if first_name != name:
        return f"a duplicate of {first_name}"
    return "it only counts up" if is_counter(column[is_present], assets[is_present]) else None


def _select_signals(columns: Columns, assets: Array, readings: Array, excluded: dict[str, str]) -> Columns:
    """Return `columns` without the signals that cannot be monitored, and add those to `excluded`."""
    names_by_hash: dict[bytes, str] = {}
    for name, column in zip(columns.signals, readings.T, strict=True):
        if reason := _find_exclusion_reason(name, column, assets, names_by_hash):
            excluded[name] = reason
    signals = [name for name in columns.signals if name not in excluded]
    if not 0 < len(signals) <= MAX_SIGNALS:
        raise InvalidInputError(f"{len(signals)} signals vary in the healthy rows; a model needs 1 to {MAX_SIGNALS}")
    return replace(columns, signals=signals)


def _select_samples(rows: Samples, condition_count: int, excluded: Counter[str]) -> Samples:
    """Return the usable samples in `rows`, by asset and in order of time. Count the other rows in `excluded`."""
    samples = build_samples(rows)
    # A condition that is sampled less often than the frames is held between readings, so it may be missing.
    is_required = [estimate_update_frames(column) == 1 for column in samples.values[:, :condition_count].T]
    is_incomplete = np.isnan(samples.values[:, np.flatnonzero(is_required)]).any(axis=1)
    merged_count = len(rows.times) - len(samples.times)
    excluded += Counter({"merging with another row": merged_count, "a missing condition": is_incomplete.sum()})
    return select_rows(samples, ~is_incomplete)


def _require_rows(row_count: int, min_count: int, qualifier: str = "") -> None:
    if row_count < min_count:
        raise InvalidInputError(f"training needs {min_count} healthy rows{qualifier}, and there are {row_count}")


def _choose_learn_frames(training_set: TrainingSet, period_seconds: float) -> int:
    """Return a third of the median asset's history, limited to the longer of an hour and two median runs."""
    is_usable = training_set.is_usable
    asset_lengths = np.unique_counts(training_set.assets[is_usable]).counts
    run_lengths = np.unique_counts(np.cumsum(training_set.frames.starts_run)[is_usable]).counts
    hour_frames = SECONDS_PER_HOUR / min(period_seconds, 1)  # data slower than 1 Hz gets the frame count of 1 Hz
    two_run_frames = min(2 * np.median(run_lengths), MAX_RUN_LEARN_SECONDS / period_seconds)
    return int(np.clip(np.median(asset_lengths) // 3, MIN_DEFAULT_LEARN_FRAMES, max(hour_frames, two_run_frames)))


def train_model(
    frames: Frames,
    is_healthy: Array,
    columns: Columns,
    learn_frames: int | None,
    seed: int,
    device: torch.device,
    on_progress: Callable[[float], None] = lambda fraction: None,
    config: DetectorConfig = DetectorConfig(),  # noqa: B008 (immutable)
) -> TrainingResult:
    """Train a model.

    Args:
        frames: The history, in any order.
        is_healthy: `(n,)`. Whether each frame is confirmed healthy. The others are unlabelled.
        columns: The names of the columns of `frames.values`. Signals that cannot be monitored are excluded.
        learn_frames: The frames from which a new asset learns its baseline. None chooses them from the history.
        seed: The same seed, history and device give the same model.
        device: Where the networks are trained, and where the model's networks remain.
        on_progress: Called with each fraction of the work once it is done.
        config: The hyperparameters, before they are scaled to the frame period and to `learn_frames`.

    Raises:
        InvalidInputError: There are too few healthy rows, no usable signal, or several assets under one name.
    """
    _require_rows(is_healthy.sum(), MIN_FRAMES)
    excluded_columns: dict[str, str] = {}
    excluded_rows = Counter[str]()
    asset_names, assets = np.unique(frames.assets, return_inverse=True)
    condition_count = len(columns.conditions)
    values = np.where(np.abs(frames.values) < MAX_READING, frames.values, np.nan)
    rows = Samples(assets, frames.times.astype(float), values, is_healthy)
    assets, times, values, is_healthy = _select_samples(rows, condition_count, excluded_rows)
    _require_rows(is_healthy.sum(), MIN_FRAMES, " with every condition")
    intervals = np.diff(times)[np.diff(assets) == 0]
    config = scale_to_period(config, float(np.median(intervals)) if len(intervals) else 1.0)

    used = _select_signals(columns, assets[is_healthy], values[is_healthy, condition_count:], excluded_columns)
    while True:  # a column may prove to vary only in frames that screening rejects
        used_values = values[:, [columns.numbers.index(name) for name in used.numbers]]
        training_set = build_training_set(assets, times, used_values, is_healthy, condition_count, config)
        is_usable = training_set.is_usable
        qualifier = f" of running assets that have at least {MIN_ASSET_FRAMES} each"
        _require_rows(is_usable.sum(), MIN_USABLE_FRAMES, qualifier)
        screened = _select_signals(used, assets[is_usable], training_set.frames.readings[is_usable], excluded_columns)
        if screened == used:
            break
        used = screened

    learn_frames = learn_frames or _choose_learn_frames(training_set, config.timing.period_seconds)
    config = scale_to_learning_period(config, learn_frames)
    unordered = [used.conditions.index(name) for name, labels in used.categories.items() if len(labels) > 2]
    fit = fit_detector(training_set, learn_frames, config, seed, device, on_progress, unordered)
    validation = validate_fit(training_set, fit)
    model = Model(used, fit.detector, asset_names[: assets.max() + 1].tolist(), learn_frames, validation.scatter)
    model = Model.from_bytes(model.to_bytes(), device)  # so that it scores exactly as its file will
    return TrainingResult(model, training_set, fit, validation, excluded_columns, excluded_rows)
