"""The nominal (flaw-free) surface of a window of lines: partition, CSDI imputation, then Savitzky-Golay smoothing.

This is the Nominal Data Model of the paper "Evaluating Diffusion Models for the Automation of Ultrasonic
Nondestructive Evaluation Data Analysis" (2024): the partition is its Eq. 2, and the estimate its Eq. 6. There are
two departures. The partition also uses the distance from a stiff reference, because a flaw's flat floor gives the same
echo as intact metal. CSDI samples only what each line's alignment and a smooth trend leave, such as chatter and
machining marks, which a small network can learn from one inspection. Distances are in micrometres from the probe.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_fill_holes, binary_opening, convolve1d, uniform_filter
from scipy.signal import savgol_coeffs

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.alignment import Alignment, fit_alignment
from offnominal.models.ultrasonics.csdi import ATTENTION_RADIUS, Csdi
from offnominal.models.ultrasonics.flaw_mask import (
    MIN_OUTLIER_UM,
    OUTLIER_STDS,
    dilate_mask,
    find_outliers,
    find_wide_flaws,
)
from offnominal.models.ultrasonics.grid import CellGrid
from offnominal.models.ultrasonics.reference import Reference
from offnominal.models.ultrasonics.rings import Rings
from offnominal.models.ultrasonics.robust import compute_robust_std
from offnominal.models.ultrasonics.trend import Trend, fit_trend

MASK_ITERATIONS = 3
TREND_ITERATIONS = 2
DRIFT_CELLS = 61
"""The residuals' mean over this many cells of a line, as from a plume of warm water, is kept out of the next trend."""
MIN_TREND_OUTLIER_UM = 10.0
MIN_ASCAN_OUTLIER_UM = 15.0
SAVGOL_WINDOWS = (7, 9, 13, 21, 41, 101, 301)
"""In cells along the acquisition order. Cross-validation selects one for each window of lines."""
SAVGOL_ORDER = 4
VARIANCE_POOLING = (3, 13)
"""The variance of CSDI's samples is averaged over the missing cells within this many lines and cells."""
IMPUTATION_VARIANCE_INFLATION = 2.5
"""The samples vary too little, because CSDI is trained on residuals to which the trend has been fitted."""
TREND_VARIANCE_INFLATION = 2.0
"""The posterior variance is too low, because the spectrum is estimated with the missing cells filled smoothly."""
ROUGH_MODE_RATIO = 3.0
MAX_ROUGH_MODE_VARIANCE = 6.0
"""The modes that the trend leaves out add this multiple of its variance, up to this many square micrometres."""
SUPPORT_WINDOW = (15, 17)
"""In lines and cells."""


class AnalystLabel(IntEnum):
    """An analyst's classification of an A-scan, which overrides the automatic partition."""

    NONE = 0
    NOMINAL = 1
    ANOMALOUS = 2


class WindowPicks(NamedTuple):
    """The measurements of a window, in arrays of shape `(n_lines, n_positions)`."""

    distance_um: Array
    """NaN where there is no echo."""
    has_anomalous_echo: Array
    is_degraded: Array
    """Whether the echo is lost, weak or doubled."""
    labels: Array
    """An `AnalystLabel` for each A-scan."""


class NominalPartition(NamedTuple):
    """The nominal A-scans of a window, and the smooth surface that is fitted to them."""

    is_nominal: Array
    """Shape `(n_lines, n_positions)`."""
    alignment: Alignment
    trend: Trend
    residuals_um: Array
    """Shape `(n_lines, n_cells)`; NaN where a cell has too few nominal A-scans."""


class SurfaceEstimate(NamedTuple):
    """The nominal surface, in arrays of shape `(n_lines, n_positions)`."""

    distance_um: Array
    std_um: Array
    support: Array
    """The fraction of nominal cells in the surrounding `SUPPORT_WINDOW`."""


def _average_finite(values: Array, size: tuple[int, int]) -> Array:
    """Return the mean of the finite `values` in a window of `size` lines and cells, or 0 where there are none."""
    fractions = uniform_filter(np.isfinite(values).astype(float), size)
    return np.asarray(uniform_filter(np.nan_to_num(values), size) / fractions.clip(1e-6))


def _pool_variance(variance: Array, is_missing: Array) -> Array:
    return _average_finite(np.where(is_missing, variance, np.nan), VARIANCE_POOLING)


def _mask_flaws(
    cells: Array, candidate_cells: Array, is_enclosed: Array, reference: Reference, rings: Rings, grid: CellGrid
) -> tuple[Array, Alignment]:
    """Alternate between aligning `reference` with `candidate_cells` and masking flaws. Return both results."""
    is_masked = reference.is_outlier
    coefficients = reference.coefficients
    is_ring = rings.is_ring[:, None]
    for _ in range(MASK_ITERATIONS):
        alignment = fit_alignment(candidate_cells - reference.profile_um, is_masked, coefficients, rings, grid)
        coefficients = alignment.coefficients
        surface = np.where(is_ring, np.nan, alignment.cells_um + reference.profile_um)
        is_wide_flaw = find_wide_flaws(cells - surface, is_masked, grid.is_helical)
        is_masked = is_wide_flaw | find_outliers(candidate_cells - surface, is_masked, MIN_OUTLIER_UM)
        is_masked |= is_enclosed | is_ring
    return is_masked, alignment


def partition_ascans(
    picks: WindowPicks, cells: Array, reference: Reference, rings: Rings, grid: CellGrid, echo_only: bool = False
) -> NominalPartition | None:
    """Classify the A-scans of a window as nominal or anomalous. Return None if no cell is nominal.

    Args:
        picks: The window's measurements.
        cells: The median distance in each cell, shape `(n_lines, cell_count)`.
        reference: The stiff reference of each line of `cells`.
        rings: The window's rings.
        grid: The cells of a line.
        echo_only: Ignore the distance from the reference, as the paper does.
    """
    is_labelled_nominal = (picks.labels == AnalystLabel.NOMINAL) & np.isfinite(picks.distance_um)
    is_excluded = (picks.has_anomalous_echo | picks.is_degraded) & ~is_labelled_nominal
    candidates = np.where(is_excluded | (picks.labels == AnalystLabel.ANOMALOUS), np.nan, picks.distance_um)
    candidate_cells = grid.compute_medians(candidates)
    is_wall = grid.compute_fractions(picks.is_degraded) > 0
    is_enclosed = (binary_fill_holes(is_wall) & ~is_wall) | dilate_mask(binary_opening(is_wall, np.ones((3, 1))))
    is_masked, alignment = _mask_flaws(cells, candidate_cells, is_enclosed, reference, rings, grid)

    stiff_um = alignment.cells_um + reference.profile_um
    residuals = candidates - grid.interpolate_cells(stiff_um)
    if echo_only:
        is_masked = np.zeros_like(is_masked)
    else:
        scatter = residuals - grid.repeat_cells(grid.compute_medians(residuals))
        residuals[np.abs(scatter) > max(OUTLIER_STDS * compute_robust_std(scatter), MIN_ASCAN_OUTLIER_UM)] = np.nan
    means = stiff_um + grid.compute_means(residuals)
    # Cells that are labelled nominal are fitted only near the reference. A steeper step would cause ringing.
    is_kept = (grid.compute_fractions(is_labelled_nominal) > 0.5) & (np.abs(means - stiff_um) < MIN_OUTLIER_UM)

    shape_um = reference.profile_um
    drift_um = np.zeros(means.shape)
    for iteration in range(TREND_ITERATIONS):
        is_masked = is_masked & ~is_kept
        alignment = fit_alignment(means - shape_um, is_masked, alignment.coefficients, rings, grid)
        aligned = np.where(is_masked | alignment.is_slipping, np.nan, means - alignment.cells_um)
        if np.isnan(aligned).all():
            return None
        trend = fit_trend(aligned - drift_um, shape_um, reference.profile_um.mean(0), grid.is_helical)
        shape_um = trend.cells_um
        drift_um = _average_finite(aligned - shape_um, (1, DRIFT_CELLS))
        if iteration == 0 and not echo_only:
            is_masked |= find_outliers(aligned - shape_um - drift_um, is_masked, MIN_TREND_OUTLIER_UM)
    is_nominal = (np.isfinite(residuals) & ~grid.repeat_cells(is_masked)) | is_labelled_nominal
    return NominalPartition(is_nominal, alignment, trend, aligned - shape_um)


def standardize_residuals(partition: NominalPartition) -> tuple[Array, float]:
    """Return the series that CSDI is trained on and imputes, of about unit variance, and its scale in micrometres."""
    scale = compute_robust_std(partition.residuals_um)
    return partition.residuals_um.ravel() / scale, scale


@cache
def _get_savgol_kernel(window: int) -> Array:
    return np.asarray(savgol_coeffs(window, SAVGOL_ORDER))


def _select_savgol_kernel(series: Array, is_observed: Array) -> tuple[Array, float]:
    """Return the filter with the least leave-one-out error on the observed part of `series`, and the noise variance."""
    kernels = [_get_savgol_kernel(window) for window in SAVGOL_WINDOWS]
    if not is_observed.any():
        return kernels[-1], 1.0
    leverages = np.array([kernel[len(kernel) // 2] for kernel in kernels])
    errors = np.array([np.square(series - convolve1d(series, kernel))[is_observed].mean() for kernel in kernels])
    best = (errors / np.square(1 - leverages)).argmin()
    return kernels[best], errors[best] / (1 - leverages[best])


def estimate_surface(
    partition: NominalPartition, csdi: Csdi, lines: slice, grid: CellGrid, seed: int
) -> SurfaceEstimate:
    """Return the nominal surface of some lines of a window.

    Args:
        partition: The partition of the whole window.
        csdi: An imputer trained on `standardize_residuals(partition)`.
        lines: The lines to estimate. Only these and the margin that the imputer reads are imputed.
        grid: The cells of a line.
        seed: Seeds the sampling.
    """
    series, scale = standardize_residuals(partition)
    start = max(lines.start * grid.cell_count - ATTENTION_RADIUS, 0)
    series = series[start : lines.stop * grid.cell_count + ATTENTION_RADIUS]
    samples = csdi.impute(series, seed)
    kernel, noise_variance = _select_savgol_kernel(samples.mean(0), np.isfinite(series))
    cells = slice(lines.start * grid.cell_count - start, lines.stop * grid.cell_count - start)
    smoothed = convolve1d(samples, kernel)[:, cells].reshape(len(samples), -1, grid.cell_count)

    # The samples decorrelate too quickly to show slow errors after smoothing, but their excess over the noise does.
    is_missing = np.isnan(partition.residuals_um[lines])
    excess_variance = _pool_variance(samples[:, cells].var(0).reshape(is_missing.shape), is_missing) - noise_variance
    smoothed_variance = smoothed.var(0)
    imputation_variance = np.maximum(_pool_variance(smoothed_variance, is_missing), excess_variance)
    imputation_variance *= IMPUTATION_VARIANCE_INFLATION
    variance = np.where(is_missing, imputation_variance, smoothed_variance) + noise_variance * kernel @ kernel
    variance *= scale**2
    trend_variance = TREND_VARIANCE_INFLATION * partition.trend.compute_variance(lines)
    variance += trend_variance + (ROUGH_MODE_RATIO * trend_variance).clip(max=MAX_ROUGH_MODE_VARIANCE)
    variance += partition.alignment.variance[lines, None]

    distance_um = partition.alignment.cells_um[lines] + partition.trend.cells_um[lines] + scale * smoothed.mean(0)
    support = uniform_filter(np.isfinite(partition.residuals_um).astype(float), SUPPORT_WINDOW)[lines]
    return SurfaceEstimate(
        distance_um=grid.interpolate_cells(distance_um, degree=3),
        std_um=grid.interpolate_cells(np.sqrt(variance)).clip(0),
        support=grid.interpolate_cells(support).clip(0, 1),
    )
