"""The alignment of each line of a window, fitted to its nominal cells. Distances are in micrometres."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.grid import CellGrid
from offnominal.models.ultrasonics.reference import build_basis, find_usable_lines
from offnominal.models.ultrasonics.rings import Rings
from offnominal.models.ultrasonics.robust import compute_robust_std, solve_weighted

SLOPE_ITERATIONS = 2
INTERPOLATION_STIFFNESS = 30.0
"""The weight of the second differences in the smoothing spline that bridges lines without an alignment."""
RATE_LAG_LINES = 4
INTERPOLATION_ERROR_FRACTION = 0.4
"""The standard deviation of a bridged line, as a fraction of the typical change over its distance from the data."""
MIN_SLIP_UM = 20.0
"""A larger root-mean-square change of the alignment across a line, apart from its level, may be a slip of the head."""
SLIP_MARGIN_CELLS = 2


class Alignment(NamedTuple):
    """The fitted alignment of a window."""

    coefficients: Array
    """Shape `(n_lines, n_terms)`."""
    cells_um: Array
    """Shape `(n_lines, n_cells)`."""
    variance: Array
    """Of each line that was interpolated between others, and 0 for the rest. Shape `(n_lines,)`."""
    is_slipping: Array
    """The cells during which the head may have slipped, where no depth is valid. Shape `(n_lines, n_cells)`."""


def _bridge_lines(coefficients: Array, is_fitted: Array, rings: Rings) -> Array:
    """Return `coefficients` with those of the lines outside `is_fitted` taken from a smoothing spline."""
    if is_fitted.all():
        return coefficients
    steps = np.zeros_like(coefficients)
    steps[:, 0] = rings.steps_um.cumsum()
    identity = np.eye(len(coefficients))
    curvature = np.diff(identity, 2, axis=0)
    slope = np.diff(identity, axis=0)
    penalty = INTERPOLATION_STIFFNESS * curvature.T @ curvature + 1e-6 * slope.T @ slope
    spline = np.linalg.solve(identity * is_fitted + penalty, (coefficients - steps) * is_fitted[:, None])
    return np.where(is_fitted[:, None], coefficients, spline + steps)


def _compute_bridge_variance(cells_um: Array, is_fitted: Array) -> Array:
    if is_fitted.all():
        return np.zeros(len(cells_um))
    fitted = np.where(is_fitted[:, None], cells_um, np.nan)
    rate = compute_robust_std(fitted[RATE_LAG_LINES:] - fitted[:-RATE_LAG_LINES]) / RATE_LAG_LINES
    noise = compute_robust_std(np.diff(fitted, 2, axis=0) / np.sqrt(6))
    lines = np.arange(len(cells_um))
    to_previous = lines - np.maximum.accumulate(np.where(is_fitted, lines, -np.inf))
    to_next = np.minimum.accumulate(np.where(is_fitted, lines, np.inf)[::-1])[::-1] - lines
    distances = 1 / (1 / to_previous.clip(1) + 1 / to_next.clip(1))
    return np.where(is_fitted, 0, np.square(INTERPOLATION_ERROR_FRACTION * rate * distances) + noise**2)


def _evaluate_lines(coefficients: Array, basis: Array, is_helical: bool) -> Array:
    """Return the cells of each line. Along a helix the coefficients change within a line, by a limited slope."""
    cells_um: Array = coefficients @ basis.T
    if not is_helical or len(coefficients) < 2:
        return cells_um
    differences = np.pad(np.diff(coefficients, axis=0), ((1, 1), (0, 0)), mode="edge")
    before = differences[:-1]
    after = differences[1:]
    limits = 2 * np.minimum(np.abs(before), np.abs(after)) * (before * after > 0)
    slopes = ((before + after) / 2).clip(-limits, limits)
    return np.asarray(cells_um + slopes @ basis.T * ((np.arange(len(basis)) + 0.5) / len(basis) - 0.5))


def find_slipping_lines(coefficients: Array, grid: CellGrid) -> Array:
    """Return a mask of the lines across which the alignment changes abruptly and for good, apart from its level.

    Such a line is part of two alignments, so its own `coefficients`, shape `(n_lines, n_terms)`, mean nothing.
    """
    cells_um = np.pad(coefficients @ build_basis(grid).T, ((2, 2), (0, 0)), mode="edge")
    jumps = (cells_um[3:-1] - cells_um[1:-3]).std(1)
    changes = np.diff(cells_um, axis=0).std(1)
    return np.asarray((jumps > MIN_SLIP_UM) & (2 * np.maximum(changes[:-3], changes[3:]) < jumps))


def _splice_slips(values: Array, cells_um: Array) -> tuple[Array, Array]:
    """Where the head slipped during a line, join the alignments before and after it. Return the cells and the slips."""
    spliced = cells_um.copy()
    is_slipping = np.zeros(cells_um.shape, bool)
    for line in 1 + np.flatnonzero((cells_um[2:] - cells_um[:-2]).std(1) > MIN_SLIP_UM):
        candidates = cells_um[line - 1 : line + 2]
        costs = np.nan_to_num(np.square((values[line] - candidates) / (3 * MIN_SLIP_UM)).clip(max=1))
        cumulative = np.pad(costs.cumsum(1), ((0, 0), (1, 0)))
        pairs = [(0, 1), (1, 2), (0, 2)]
        totals = np.array([cumulative[first] + cumulative[second, -1] - cumulative[second] for first, second in pairs])
        pair, cell = np.unravel_index(totals.argmin(), totals.shape)
        if totals[pair, cell] < cumulative[1, -1] - 1:
            first, second = pairs[pair]
            spliced[line] = np.concatenate([candidates[first, :cell], candidates[second, cell:]])
            is_plausible = totals[pair, :-1] < totals[pair, cell] + 1
            is_ambiguous = is_plausible & (np.abs(candidates[first] - candidates[second]) > MIN_SLIP_UM)
            is_slipping[line] = binary_dilation(is_ambiguous, iterations=SLIP_MARGIN_CELLS)
    return spliced, is_slipping


def fit_alignment(values: Array, is_masked: Array, coefficients: Array, rings: Rings, grid: CellGrid) -> Alignment:
    """Fit each line's alignment, and interpolate that of rings and of lines with too few cells.

    Args:
        values: The measured cells less the profile or trend, shape `(n_lines, cell_count)`, NaN where missing.
        is_masked: The cells to leave out, of the same shape.
        coefficients: The initial fit, shape `(n_lines, n_terms)`.
        rings: The window's rings.
        grid: The cells of a line.
    """
    basis = build_basis(grid)
    is_usable = np.isfinite(values) & ~is_masked & ~rings.is_ring[:, None]
    is_fitted = find_usable_lines(is_usable)
    if not is_fitted.any():
        is_fitted = np.ones(len(values), bool)
    coefficients = _bridge_lines(coefficients, is_fitted, rings)
    for _ in range(SLOPE_ITERATIONS):
        residuals = values - _evaluate_lines(coefficients, basis, grid.is_helical)
        coefficients = coefficients + solve_weighted(basis, residuals, is_usable.astype(float))
        coefficients = _bridge_lines(coefficients, is_fitted, rings)
    cells_um = _evaluate_lines(coefficients, basis, grid.is_helical)
    spliced_um, is_slipping = _splice_slips(np.where(rings.is_ring[:, None], np.nan, values), cells_um)
    return Alignment(coefficients, spliced_um, _compute_bridge_variance(cells_um, is_fitted), is_slipping)
