"""From the rows of a history, in any order, to samples in order of time.

Training has all rows at once, so it sorts them. Parts and repeats are recognized by the monitor's rule, `find_sample`.
"""

from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.sample_merging import MAX_SAMPLES, Sample, find_sample
from offnominal.models.arrays import Array, select_rows
from offnominal.models.errors import InvalidInputError

MAX_SHARED_TIME_FRACTION = 0.25  # above it, the samples that share a time must form one series
MIN_CHANGE_RATIO = 0.9  # in one series, a sample is no more like that of the previous time than like its neighbour
MAX_SAMPLES_PER_TIME = 1000


class Samples(NamedTuple):
    """A row for each sample."""

    assets: Array
    """The index of the asset."""
    times: Array
    values: Array
    """`(n, n_columns)`. A missing value is NaN."""
    is_healthy: Array


def _find_time_groups(samples: Samples) -> tuple[Array, Array]:
    """Return the first row and the size of each group of sorted `samples` that have the same asset and time."""
    is_first = np.append(True, (np.diff(samples.assets) != 0) | (np.diff(samples.times) != 0))
    first_rows = np.flatnonzero(is_first)
    return first_rows, np.diff(first_rows, append=len(is_first))


def _drop_identical_rows(samples: Samples) -> Samples:
    first_rows, sizes = _find_time_groups(samples)
    rows = np.flatnonzero(np.repeat(sizes > 1, sizes))
    keys = np.column_stack([np.repeat(first_rows, sizes)[rows], samples.values[rows]])
    row_bytes = np.ascontiguousarray(keys).view(f"V{keys.itemsize * keys.shape[1]}")
    is_kept = np.repeat(sizes == 1, sizes)
    is_kept[rows[np.unique(row_bytes, return_index=True)[1]]] = True
    return select_rows(samples, is_kept)


def _merge_parts(samples: Samples) -> Samples:
    """Merge each part into the first row of its sample, in place. A sample is healthy if any part is labelled so."""
    first_rows, sizes = _find_time_groups(samples)
    has_parts = (sizes > 1) & np.logical_or.reduceat(np.isnan(samples.values).any(1), first_rows)
    is_kept = np.ones(len(samples.times), bool)
    for first_row, size in zip(first_rows[has_parts].tolist(), sizes[has_parts].tolist(), strict=True):
        time = samples.times[first_row]
        rows: dict[Sample, int] = {}
        for row in range(first_row, first_row + size):
            sample, _ = find_sample(rows, time, samples.values[row])
            if sample is None:
                rows[Sample(time, samples.values[row])] = row
                if len(rows) > MAX_SAMPLES:
                    del rows[next(iter(rows))]
            else:
                sample.add_part(samples.values[row])
                samples.values[rows[sample]] = sample.values
                samples.is_healthy[rows[sample]] |= samples.is_healthy[row]
                is_kept[row] = False
    return select_rows(samples, is_kept)


def _is_interleaved(values: Array, rows: Array, group_sizes: Array) -> bool:
    """Return whether `rows` of `values` are more like the rows `group_sizes` before them than like their neighbours."""
    neighbour_changes = np.abs(values[rows] - values[rows - 1])
    periodic_changes = np.abs(values[rows] - values[np.maximum(rows - group_sizes, 0)])
    is_known = ~np.isnan(neighbour_changes + periodic_changes)
    neighbour_totals = neighbour_changes.sum(0, where=is_known)
    periodic_totals = periodic_changes.sum(0, where=is_known)
    is_varying = neighbour_totals > 0
    ratios = periodic_totals[is_varying] / neighbour_totals[is_varying]
    return bool(len(ratios) and np.median(ratios) < MIN_CHANGE_RATIO)


def _spread_times(samples: Samples) -> Samples:
    """Space the samples that share a time evenly over the resolution of the clock."""
    first_rows, sizes = _find_time_groups(samples)
    ranks = np.arange(len(samples.times)) - np.repeat(first_rows, sizes)
    rows = np.flatnonzero(ranks)
    if not len(rows):
        return samples
    is_frequent = len(rows) > MAX_SHARED_TIME_FRACTION * len(ranks)
    steps = np.where(np.diff(samples.assets[first_rows]) == 0, np.diff(samples.times[first_rows]), np.inf)
    has_clock = np.isfinite(steps).any() and np.median(sizes) <= MAX_SAMPLES_PER_TIME
    if is_frequent and (not has_clock or _is_interleaved(samples.values, rows, np.repeat(sizes, sizes)[rows])):
        raise InvalidInputError(
            f"{len(rows):,} of {len(ranks):,} rows repeat the time of another, and do not form one series; "
            "give --asset if the table holds several assets, or times with fractions of a second"
        )
    resolution = np.median(steps[np.isfinite(steps)]) if has_clock else 1.0
    intervals = np.minimum(np.append(steps, np.inf), resolution) / sizes
    return samples._replace(times=samples.times + ranks * np.repeat(intervals, sizes))


def build_samples(rows: Samples) -> Samples:
    """Return `rows` by asset and in strictly ascending time, with parts merged and without repeats.

    Raises:
        InvalidInputError: Many rows share a time, and look like those of several assets.
    """
    samples = select_rows(rows, np.lexsort((rows.times, rows.assets)))
    return _spread_times(_drop_identical_rows(_merge_parts(samples)))
