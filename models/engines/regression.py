"""Fitting the operating-point model by cross-validated, robust ridge regression."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.linalg

from offnominal.models.arrays import Array, group_row_indices, select_rows
from offnominal.models.engines.config import RegressionConfig
from offnominal.models.engines.operating_point import (
    PROBE_COUNT,
    SHAPE_COUNT,
    FeatureMap,
    OperatingPointModel,
    compute_features,
)
from offnominal.models.engines.regimes import ConditionSpace, OperatingPoints, select_centers

MAX_ROWS = 40_000
LINEAR_PRIOR_STD = 3.0  # lets the linear trend continue where the kernel fades
UNORDERED_KERNEL_SCALE = 1.0  # kernel lengths between two codes, so that their effects are nearly independent
HUBER_LIMIT = 5.0  # in robust standard deviations
HUBER_ITERATIONS = 12
SHAPE_FEATURE_COUNT = 16
SHAPE_RIDGE = 30.0
GAUSSIAN_STD_PER_MEAN_ABS = 1.25


class RegressionResult(NamedTuple):
    model: OperatingPointModel
    fold_models: list[OperatingPointModel]
    """Each was fitted without the frames of its fold. All share the shapes of `model`."""
    shape_sizes: Array
    """`(n_signals,)`. How much assets differ along the shapes in each signal, relative to the mean over signals."""


class _Ridges(NamedTuple):
    """The penalties on the Gaussian process and on the regimes' terms."""

    kernel: float
    regime: float


def _subtract_asset_means(values: Array, assets: Array) -> Array:
    centered = values.copy()
    for rows in group_row_indices(assets):
        centered[rows] -= np.nansum(values[rows], 0) / (~np.isnan(values[rows])).sum(0).clip(1)
    return centered


def compute_robust_std(residuals: Array) -> Array:
    """Return each column's mean absolute value, scaled for a Gaussian. The median would be 0 for a coarse sensor."""
    return np.asarray(GAUSSIAN_STD_PER_MEAN_ABS * np.nanmean(np.abs(residuals), 0) + 1e-12)


class _RidgeProblem:
    """The regression within assets, so that an asset's own offset is not taken for an effect of where it ran."""

    def __init__(self, features: Array, signals: Array, assets: Array, folds: Array, centers: Array) -> None:
        self.smooth_count = sum(centers.shape)
        kernel = compute_features(centers, centers, 0)[: len(centers)] + 1e-7 * np.eye(len(centers))
        linear = np.eye(centers.shape[1]) / LINEAR_PRIOR_STD**2
        precision = scipy.linalg.block_diag(kernel, linear, np.eye(features.shape[1] - self.smooth_count))
        self.basis = np.linalg.inv(np.linalg.cholesky(precision)).T  # in it, the prior of the weights is isotropic
        self.design = _subtract_asset_means(features, assets) @ self.basis
        self.targets = _subtract_asset_means(signals, assets)
        self.fold_rows = [folds == fold for fold in range(folds.max() + 1)]
        self._fold_grams = [self.design[rows].T @ self.design[rows] for rows in self.fold_rows]
        self.gram = sum(self._fold_grams, np.zeros_like(self.basis))

    def compute_cholesky_factor(self, ridges: _Ridges, fold: int | None = None) -> Array:
        """Return the upper Cholesky factor of the penalized Gram matrix, without `fold`."""
        penalties = np.where(np.arange(len(self.gram)) < self.smooth_count, ridges.kernel, ridges.regime)
        gram = self.gram if fold is None else self.gram - self._fold_grams[fold]
        return np.asarray(scipy.linalg.cholesky(gram + np.diag(penalties + 1e-13 * self.gram.trace())))

    def winsorize_targets(self, ridges: _Ridges) -> Array:
        """Huber's method of modified residuals: outliers move towards the fit, and the fit replaces missing values."""
        factor = self.compute_cholesky_factor(ridges)
        targets = np.nan_to_num(self.targets)
        for _ in range(HUBER_ITERATIONS):
            fitted = self.design @ scipy.linalg.cho_solve((factor, False), self.design.T @ targets)
            residuals = self.targets - fitted
            limit = HUBER_LIMIT * compute_robust_std(residuals)
            targets = fitted + np.nan_to_num(residuals).clip(-limit, limit)
            targets -= targets.mean(0)
        return targets

    def solve_weights(self, targets: Array, ridges: _Ridges, fold: int | None = None) -> tuple[Array, Array]:
        """Return the weights, and `PROBE_COUNT` samples of their posterior error for unit noise."""
        factor = self.compute_cholesky_factor(ridges, fold)
        included = targets if fold is None else targets * ~self.fold_rows[fold][:, None]
        draws = np.random.default_rng(0).normal(size=(len(factor), PROBE_COUNT))
        weights = scipy.linalg.cho_solve((factor, False), self.design.T @ included)
        return weights, scipy.linalg.solve_triangular(factor, draws)

    def cross_validate(self, targets: Array, ridges: _Ridges, noise_floor: Array) -> float:
        """Return the sum over signals of the log mean absolute error on held-out folds."""
        residuals = self.targets.copy()
        for fold, rows in enumerate(self.fold_rows):
            weights, _ = self.solve_weights(targets, ridges, fold)
            residuals[rows] -= self.design[rows] @ weights
        return float(np.log(compute_robust_std(residuals) + noise_floor).sum())


def _fit_shapes(problem: _RidgeProblem, residuals: Array, assets: Array) -> tuple[Array, Array]:
    """Return the weights of the functions along which assets differ, and `RegressionResult.shape_sizes`.

    Each function is scaled to its usual size, in robust standard deviations of the residuals. Only what both halves
    of an asset's history agree on counts, which excludes noise.
    """
    smooth = slice(problem.smooth_count)
    eigenvalues, axes = np.linalg.eigh(problem.gram[smooth, smooth])
    leading = np.flatnonzero(eigenvalues > 1e-6 * len(assets))[::-1][:SHAPE_FEATURE_COUNT]
    components = axes[:, leading] * np.sqrt(len(assets) / eigenvalues[leading])
    features = problem.design[:, smooth] @ components
    residuals = residuals / compute_robust_std(residuals)
    groups = group_row_indices(assets)
    # A history of few assets cannot show how the next one differs, so the smoothest functions get a prior size.
    prior = np.diag(np.arange(len(leading)) < SHAPE_COUNT) / len(groups) ** 2
    agreement = np.tile(prior, (residuals.shape[1], 1, 1))
    for rows in groups:
        first_half, second_half = (
            np.linalg.solve(features[half].T @ features[half] + SHAPE_RIDGE * np.eye(len(leading)), features[half].T)
            @ residuals[half]
            for half in np.array_split(rows, 2)
        )
        agreement += np.einsum("as,bs->sab", first_half, second_half) / len(groups)
    pooled = agreement.mean(0)
    sizes, directions = np.linalg.eigh((pooled + pooled.T) / 2)
    shapes = (directions * np.sqrt(sizes.clip(0)))[:, ::-1][:, :SHAPE_COUNT]
    weights = np.zeros((len(problem.gram), SHAPE_COUNT))
    weights[smooth, : shapes.shape[1]] = components @ shapes
    signal_sizes = np.trace(agreement, axis1=1, axis2=2).clip(1e-12)
    return weights, signal_sizes / signal_sizes.mean()


def fit_regression(
    located: OperatingPoints,
    signals: Array,
    assets: Array,
    folds: Array,
    space: ConditionSpace,
    noise_floor: Array,
    config: RegressionConfig,
    unordered_conditions: Sequence[int] = (),
) -> RegressionResult:
    """Fit the model to healthy running frames.

    Args:
        located: The frames' operating points.
        signals: `(n, n_signals)`, on the scale of the regression. A missing value is NaN.
        assets: `(n,)`. The index of each frame's asset.
        folds: `(n,)`. The index of each frame's fold, from 0.
        space: From `fit_condition_space`.
        noise_floor: `(n_signals,)`. Errors below this do not influence the choice of the penalties.
        config: The hyperparameters.
        unordered_conditions: The indices of the conditions whose values are codes with no order.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(assets))[:MAX_ROWS])
    located = select_rows(located, rows)
    signals = signals[rows]
    kernel_scale = np.sqrt(space.importance) / config.kernel_length
    kernel_scale[list(unordered_conditions)] = UNORDERED_KERNEL_SCALE
    centers = select_centers(located.points * kernel_scale, config.kernel_center_count)
    feature_map = FeatureMap(kernel_scale, centers, np.flatnonzero(space.is_discrete), has_regime_terms=True)
    features = compute_features(feature_map.stack_inputs(located), centers, len(space.regime_centers)).T
    problem = _RidgeProblem(features, signals, assets[rows], folds[rows], centers)

    candidates = [_Ridges(*pair) for pair in product(config.kernel_ridges, config.regime_ridges)]
    targets = problem.winsorize_targets(candidates[0])
    ridges = min(candidates, key=lambda candidate: problem.cross_validate(targets, candidate, noise_floor))
    targets = problem.winsorize_targets(ridges)
    fleet_weights, _ = problem.solve_weights(targets, ridges)
    residuals = targets - problem.design @ fleet_weights
    shapes, shape_sizes = _fit_shapes(problem, residuals, assets[rows])

    feature_count = features.shape[1]
    if ridges.regime == max(config.regime_ridges):
        feature_count = problem.smooth_count
        feature_map = feature_map._replace(has_regime_terms=False)

    def build_model(fold: int | None) -> OperatingPointModel:
        signal_weights, probes = problem.solve_weights(targets, ridges, fold)
        weights = (problem.basis @ np.hstack([signal_weights, shapes, probes]))[:feature_count]
        outputs = features[:, :feature_count] @ weights
        intercept = -outputs.mean(0)
        intercept[: signals.shape[1]] = np.nanmean(signals - outputs[:, : signals.shape[1]], 0)
        return OperatingPointModel(feature_map, weights, intercept)

    return RegressionResult(build_model(None), [build_model(fold) for fold in range(folds.max() + 1)], shape_sizes)
