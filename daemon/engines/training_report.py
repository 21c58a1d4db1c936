"""The report of `train`: the model's parameters, its results on held-out history, and data quality."""

from collections.abc import Iterator, Mapping

import numpy as np

from offnominal.agents.timestamps import format_timestamp
from offnominal.daemon.engines.training import TrainingResult
from offnominal.models.arrays import Array
from offnominal.models.engines.calibration import MIN_WEAR_ASSETS
from offnominal.models.engines.envelope import OperatingMode, count_states
from offnominal.models.engines.time_scales import TimeScale, get_spans
from offnominal.models.engines.training_set import MIN_HELD_OUT_ASSETS

MIN_GAP_PERIODS = 5
BINS_PER_CONDITION = 5
MIN_CELL_FRAMES = 10
MIN_CALIBRATION_FRAMES = 10_000  # the 99.9th percentile then has ten frames above it
MAX_OUTSIDE_FRACTION = 0.05
MAX_FALSE_ALERT_RATE = 15  # per 1,000 hours


def _format_list(title: str, items: Mapping[str, str]) -> Iterator[str]:
    yield f"{title}:{'' if items else ' none'}"
    yield from (f"  {name:<24} {text}" for name, text in items.items())


def _format_model(result: TrainingResult) -> Iterator[str]:
    model = result.model
    healthy_count = int(result.training_set.is_healthy.sum())
    unlabelled_count = len(result.training_set.is_healthy) - healthy_count
    yield f"Learned from {healthy_count:,} healthy and {unlabelled_count:,} unlabelled rows."
    yield f"Assets with a baseline: {len(model.assets):,}. A new one learns its own over {model.learn_frames:,} frames."
    yield f"Conditions: {', '.join(model.columns.conditions) or 'none'}"
    yield "Signals: a frame's scatter (standard deviation), and the smallest step change that alerts within seconds"
    yield f"  {'':<24} {'scatter':>10} {'at best':>10} {'at worst':>10}"
    for name, *sizes in zip(model.columns.signals, model.scatter, *result.validation.detectable_changes, strict=True):
        yield f"  {name:<24} " + " ".join(f"{size:>10.3g}" for size in sizes)


def _format_calibration(result: TrainingResult) -> Iterator[str]:
    validation = result.validation
    calibration = result.fit.calibration
    config = result.model.detector.config
    yield f"Calibrated on {validation.frame_count:,} frames of held-out {result.fit.held_out_unit}."
    for scale, span in zip(TimeScale, get_spans(config), strict=True):
        threshold = calibration.thresholds[scale]
        outcome = f"threshold {threshold:.2f}" if np.isfinite(threshold) else "not used: the history is too short"
        percentile = f"P{config.thresholds.percentile} {calibration.percentiles[scale]:.2f}"
        yield f"  {scale.name.lower():<6} {span:>8.4g} s, {percentile}, {outcome}"
    yield (
        f"Replay of {validation.hours:,.1f} held-out hours: {validation.alert_count} false alerts, or "
        f"{validation.false_alert_rate:,.1f} per 1,000 hours, and {validation.critical_count} false pages."
    )


def _format_gaps(result: TrainingResult) -> str:
    times = result.training_set.times
    period = result.model.detector.config.timing.period_seconds
    intervals = np.where(np.diff(result.training_set.assets) == 0, np.diff(times), 0)
    longest = intervals.argmax()
    count = np.count_nonzero(intervals > MIN_GAP_PERIODS * period)
    title = f"Gaps in time, at a median frame period of {period:.3g} s"
    if not count:
        return f"{title}: none"
    return f"{title}: {count:,}; the longest is {intervals[longest]:,.6g} s, from {format_timestamp(times[longest])}"


def _format_count_and_range(readings: Array) -> str:
    return f"{len(readings):,}, from {readings.min():g} to {readings.max():g}"


def _format_columns(result: TrainingResult) -> Iterator[str]:
    columns = result.model.columns
    limits = result.model.detector.limits
    values = result.training_set.values
    update_frames = limits.hold_seconds / (2 * result.model.detector.config.timing.period_seconds)
    slow_sensors = {
        name: f"every {count:.0f} frames" for name, count in zip(columns.numbers, update_frames, strict=True) if count
    }
    yield from _format_list("Slow sensors, held between readings", slow_sensors)
    missing = zip(columns.numbers, np.isnan(values).sum(0), strict=True)
    yield from _format_list(
        "Missing values", {name: f"{count:,}" for name, count in missing if count and name not in slow_sensors}
    )
    is_dropped = (values < limits.valid_min) | (values > limits.valid_max)
    is_dropped[:, len(columns.conditions) :] |= np.isnan(result.training_set.frames.readings)
    is_dropped &= ~np.isnan(values)
    dropped = {name: column[rows] for name, column, rows in zip(columns.numbers, values.T, is_dropped.T, strict=True)}
    yield from _format_list(
        "Impossible values and dropouts, left out",
        {name: _format_count_and_range(readings) for name, readings in dropped.items() if len(readings)},
    )
    drifting = np.array(columns.signals)[result.fit.is_drifting]
    yield from _format_list("Drifting columns", dict.fromkeys(drifting, "only large changes in it will be detected"))


def _format_envelope(result: TrainingResult) -> Iterator[str]:
    names = result.model.columns.conditions
    points = result.training_set.frames.conditions[result.training_set.is_usable]
    low = points.min(0)
    high = points.max(0)
    ranges = {name: f"{start:.5g} to {end:.5g}" for name, start, end in zip(names, low, high, strict=True)}
    for name, labels in result.model.columns.categories.items():
        ranges[name] = ", ".join(labels[int(code)] for code in np.unique(points[:, names.index(name)]))
    yield from _format_list("Envelope", ranges)
    if names:
        widths = np.where(high > low, high - low, 1)
        bins = (BINS_PER_CONDITION * (points - low) / widths).astype(int).clip(0, BINS_PER_CONDITION - 1)
        _, frame_counts = np.unique(bins, axis=0, return_counts=True)
        covered_count = np.count_nonzero(frame_counts >= MIN_CELL_FRAMES)
        cell_count = BINS_PER_CONDITION ** int(np.count_nonzero(high > low))
        yield (
            f"  With {BINS_PER_CONDITION} bins per condition, it covers {covered_count:,} of {cell_count:,} cells "
            f"({covered_count / cell_count:.0%})."
        )
        yield f"  {result.fit.outside_fraction:.1%} of held-out frames lay outside the envelope of the others."
    if not len(result.model.detector.envelope.stop_centers):
        yield "  The history holds no stop, so every stop will page. Include shutdowns if the assets stop normally."


def _list_data_warnings(result: TrainingResult) -> Iterator[str]:
    frame_count = result.validation.frame_count
    asset_count = len(np.unique(result.training_set.assets[result.training_set.is_usable]))
    if frame_count < MIN_CALIBRATION_FRAMES:
        yield f"The thresholds use {frame_count:,} frames, and are reliable from about {MIN_CALIBRATION_FRAMES:,}."
    if result.fit.outside_fraction > MAX_OUTSIDE_FRACTION:
        yield "The history does not cover all operating points, so expect frames outside the envelope."
    if asset_count < MIN_HELD_OUT_ASSETS:
        yield f"With fewer than {MIN_HELD_OUT_ASSETS} assets, new ones get wide limits."
    if asset_count < MIN_WEAR_ASSETS:
        yield f"The earliest warning of wear needs {MIN_WEAR_ASSETS} assets, and there are {asset_count}."


def _format_readiness(result: TrainingResult) -> Iterator[str]:
    warnings = list(_list_data_warnings(result))
    if result.validation.critical_count or result.validation.false_alert_rate > MAX_FALSE_ALERT_RATE:
        yield "Not ready for service: the model raised false alerts on its own held-out history."
        yield "  Look for faults among the healthy rows, and for a condition that is missing from --conditions."
    else:
        yield f"Enough data: {'enough to start, but more would help' if warnings else 'yes'}"
    yield from (f"  {line}" for line in warnings)


def format_report(
    result: TrainingResult, excluded_input: Mapping[str, str], status_word_counts: Mapping[str, int]
) -> Iterator[str]:
    """Yield the lines of the report.

    Args:
        excluded_input: The reason for each column that was not read.
        status_word_counts: The number of status words in each column that has any.
    """
    yield from _format_model(result)
    yield from _format_calibration(result)
    yield ""
    yield "Data quality"
    yield _format_gaps(result)
    states = count_states(np.bincount(result.fit.modes, minlength=len(OperatingMode)))
    yield f"States: {', '.join(f'{count:,} {state}' for state, count in states.items())}."
    yield from _format_columns(result)
    status_words = {name: f"{count:,}" for name, count in status_word_counts.items()}
    yield from _format_list("Status words, read as missing values", status_words)
    yield from _format_list("Left out", {**excluded_input, **result.excluded_columns})
    yield from (f"Rows left out for {reason}: {count:,}" for reason, count in result.excluded_rows.items())
    yield from _format_envelope(result)
    yield from _format_readiness(result)
