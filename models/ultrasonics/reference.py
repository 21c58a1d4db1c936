"""The stiff reference: a surface with too few degrees of freedom to follow a flaw. Distances are in micrometres.

Each line is the sum of an alignment and a profile. The alignment has a few terms that may change freely from line to
line: the stand-off, eccentricity and ovality of a tube, or the stand-off, tilt and bow of a plate. The profile is the
rest of the cross-section. It changes slowly, and hardly at all under an outlier.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_propagation, median_filter

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.grid import CellGrid
from offnominal.models.ultrasonics.robust import (
    BIWEIGHT_STDS,
    compute_biweights,
    compute_robust_std,
    fit_biweight,
    fit_least_squares,
)

ALIGNMENT_ORDER = 2
"""The highest harmonic of a tube's alignment, and the polynomial degree of a plate's."""
PROFILE_HARMONIC = 3
PROFILE_DEGREE = 5
"""A profile's flaws are its outliers from a fit of this harmonic for a tube, or of this degree for a plate."""
CELLS_PER_ORDER = 8
MIN_LINE_FRACTION = 0.2
"""A line with a smaller fraction of usable cells has no alignment of its own."""
PROFILE_GAIN = 1 / 40
"""The fraction of a line's residual that is added to the profile."""
PROFILE_LEAK_UM = 0.05
"""The profile moves by this much per line towards an outlier, so that a stale profile recovers."""
PROFILE_OUTLIER_STDS = 4.0
PROFILE_EDGE_STDS = 1.5
MIN_PROFILE_STD_UM = 6.0
PROFILE_MEDIAN_DIVISOR = 12
"""A narrow flaw in a wavy profile is an outlier from the running median over the line's length divided by this."""
TRACKING_ITERATIONS = 2
ACQUISITION_ITERATIONS = 10
REACQUISITION_STD_RATIO = 1.5
"""A line is also fitted from scratch if its residuals are this much larger than the previous line's."""


class Reference(NamedTuple):
    """The reference of one line, or with a leading axis, of each line of a window."""

    profile_um: Array
    """Shape `(n_cells,)`."""
    coefficients: Array
    """Of the alignment, shape `(n_terms,)`. The first is the line's level."""
    is_outlier: Array
    """Shape `(n_cells,)`."""
    std_um: Array
    """The robust standard deviation of the residuals, shape `()`."""


def build_basis(grid: CellGrid, order: int = ALIGNMENT_ORDER) -> Array:
    """Return a constant and the harmonics or Legendre polynomials up to `order`, shape `(cell_count, n_terms)`."""
    order = min(order, grid.cell_count // CELLS_PER_ORDER)
    fractions = (np.arange(grid.cell_count) + 0.5) / grid.cell_count
    if not grid.is_helical:
        return np.polynomial.legendre.legvander(2 * fractions - 1, order)
    angles = 2 * np.pi * fractions[:, None] * np.arange(1, order + 1)
    return np.column_stack([np.ones(grid.cell_count), np.cos(angles), np.sin(angles)])


def find_usable_lines(is_usable: Array) -> Array:
    """Return a mask of the lines that have enough cells in `is_usable`, shape `(n_lines, n_cells)`, to be aligned."""
    return np.asarray(is_usable.mean(1) >= MIN_LINE_FRACTION)


def _acquire_fit(basis: Array, values: Array, is_trusted: Array) -> tuple[Array, float]:
    initial = fit_least_squares(basis, np.where(is_trusted, values, np.nan))
    return fit_biweight(basis, values, initial, is_trusted, ACQUISITION_ITERATIONS)


def _replace_outliers(profile_um: Array, fit_um: Array) -> Array:
    residuals = profile_um - fit_um
    deviations = np.abs(residuals) / compute_robust_std(residuals, MIN_PROFILE_STD_UM)
    is_flaw = binary_propagation(deviations > PROFILE_OUTLIER_STDS, mask=deviations > PROFILE_EDGE_STDS)
    return np.where(is_flaw, fit_um, profile_um)


def _remove_profile_flaws(profile_um: Array, grid: CellGrid) -> Array:
    """Return `profile_um` without the flaws that run along the scan, which no comparison between lines can show."""
    basis = build_basis(grid, PROFILE_HARMONIC if grid.is_helical else PROFILE_DEGREE)
    coefficients, _ = _acquire_fit(basis, profile_um, np.ones(grid.cell_count, bool))
    fit_um = basis @ coefficients
    profile_um = _replace_outliers(profile_um, fit_um)
    size = grid.cell_count // PROFILE_MEDIAN_DIVISOR | 1
    waviness_um = median_filter(profile_um - fit_um, size, mode="wrap" if grid.is_helical else "nearest")
    return _replace_outliers(profile_um, fit_um + waviness_um)


def initialize_reference(cells: Array, grid: CellGrid) -> Reference:
    """Return the reference before the first line of `cells`, shape `(n_lines, cell_count)`, which has a finite cell."""
    basis = build_basis(grid)
    is_finite = np.isfinite(cells)
    is_usable = find_usable_lines(is_finite)
    lines = cells[is_usable if is_usable.any() else is_finite.any(1)]
    coefficients = np.array([_acquire_fit(basis, line, np.isfinite(line))[0] for line in lines])
    residuals = lines - coefficients @ basis.T
    measured = np.flatnonzero(np.isfinite(residuals).any(0))
    profile_um = np.interp(np.arange(grid.cell_count), measured, np.nanmedian(residuals[:, measured], axis=0))
    std_um = np.array(compute_robust_std(residuals - profile_um))
    return Reference(profile_um, coefficients[0], np.zeros(grid.cell_count, bool), std_um)


def _track_line(line: Array, previous: Reference, basis: Array) -> Reference:
    values = line - previous.profile_um
    is_finite = np.isfinite(values)
    if is_finite.mean() < MIN_LINE_FRACTION:
        return previous
    is_trusted = is_finite & ~previous.is_outlier
    if is_trusted.mean() < MIN_LINE_FRACTION:
        is_trusted = is_finite
    initial = previous.coefficients.copy()
    initial[0] += np.median((values - basis @ initial)[is_trusted])
    coefficients, std_um = fit_biweight(basis, values, initial, is_trusted, TRACKING_ITERATIONS)
    if std_um > REACQUISITION_STD_RATIO * previous.std_um:
        acquired, acquired_std_um = _acquire_fit(basis, values, is_trusted)
        if acquired_std_um < std_um:
            coefficients = acquired
            std_um = acquired_std_um
    residuals = np.where(is_finite, values - basis @ coefficients, 0)
    is_outlier = np.abs(residuals) > BIWEIGHT_STDS * std_um
    update = PROFILE_GAIN * compute_biweights(residuals, std_um) * residuals
    update += PROFILE_LEAK_UM * np.sign(residuals) * is_outlier
    is_outlier |= previous.is_outlier & ~is_finite
    return Reference(previous.profile_um + update, coefficients, is_outlier, np.array(std_um))


def track_reference(cells: Array, previous: Reference, grid: CellGrid) -> Reference:
    """Return the reference of each line of `cells`, shape `(n_lines, cell_count)`, which follow the line `previous`."""
    basis = build_basis(grid)
    previous = previous._replace(profile_um=_remove_profile_flaws(previous.profile_um, grid))
    references = []
    for line in cells:
        previous = _track_line(line, previous, basis)
        references.append(previous)
    return Reference(*map(np.array, zip(*references, strict=True)))
