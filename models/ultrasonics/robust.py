"""Robust scales and fits of distances in micrometres."""

import numpy as np

from offnominal.models.arrays import Array

MAD_TO_STD = 1.4826
"""The ratio of a normal distribution's standard deviation to its median absolute deviation."""
MIN_STD_UM = 0.5
MIN_BIWEIGHT_STD_UM = 4.0
BIWEIGHT_STDS = 4.7
"""Tukey's biweight is 0 beyond this many standard deviations."""
RIDGE = 1e-3
"""The weight of a fit's initial coefficients, relative to that of all values. It bridges long runs of NaN."""


def compute_robust_std(residuals: Array, minimum: float = MIN_STD_UM) -> float:
    """Return the scaled median magnitude of the finite `residuals`, or `minimum` if that is larger."""
    magnitudes = np.abs(residuals[np.isfinite(residuals)])
    if not len(magnitudes):
        return minimum
    middle = len(magnitudes) // 2
    return max(MAD_TO_STD * float(np.partition(magnitudes, middle)[middle]), minimum)


def compute_biweights(residuals: Array, std: float) -> Array:
    """Return Tukey's biweight of each of `residuals`, which have the standard deviation `std`. That of NaN is 0."""
    return np.asarray(np.square(np.fmax(1 - np.square(residuals / (BIWEIGHT_STDS * std)), 0)))


def solve_weighted(basis: Array, residuals: Array, weights: Array) -> Array:
    """Return the weighted ridge regression of `residuals` on `basis`.

    Args:
        basis: Shape `(n_cells, n_terms)`.
        residuals: Shape `(..., n_cells)`. They may be NaN where `weights` is 0.
        weights: Of the same shape.

    Returns:
        The coefficients, shape `(..., n_terms)`.
    """
    weighted_basis = basis.T * weights[..., None, :]
    gram = weighted_basis @ basis + RIDGE * len(basis) * np.eye(basis.shape[1])
    return np.linalg.solve(gram, weighted_basis @ np.where(weights > 0, residuals, 0)[..., None])[..., 0]


def fit_biweight(
    basis: Array, values: Array, coefficients: Array, is_trusted: Array, iteration_count: int
) -> tuple[Array, float]:
    """Refine `coefficients` by iteratively reweighted least squares.

    Args:
        basis: Shape `(n_cells, n_terms)`.
        values: Shape `(n_cells,)`, NaN where missing.
        coefficients: The initial fit, shape `(n_terms,)`.
        is_trusted: The cells from which the scale of the residuals is estimated.
        iteration_count: The number of iterations.

    Returns:
        The coefficients, and the robust standard deviation of the trusted residuals.
    """
    for _ in range(iteration_count):
        residuals = values - basis @ coefficients
        std = compute_robust_std(residuals[is_trusted], MIN_BIWEIGHT_STD_UM)
        coefficients = coefficients + solve_weighted(basis, residuals, compute_biweights(residuals, std))
    return coefficients, compute_robust_std((values - basis @ coefficients)[is_trusted], MIN_BIWEIGHT_STD_UM)


def fit_least_squares(basis: Array, values: Array) -> Array:
    """Return the coefficients of `basis`, shape `(n_cells, n_terms)`, that fit the finite `values` best."""
    is_finite = np.isfinite(values)
    coefficients = np.zeros(basis.shape[1])
    coefficients[0] = np.median(values[is_finite])
    for _ in range(3):  # Each iteration removes most of the ridge's bias.
        coefficients += solve_weighted(basis, values - basis @ coefficients, is_finite.astype(float))
    return coefficients
