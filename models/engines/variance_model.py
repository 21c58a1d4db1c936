"""The variance of healthy residuals as a log-linear function of leverage, movement and regime: a gamma GLM."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.signal

from offnominal.models.arrays import Array, multiply_in_tiles
from offnominal.models.engines.config import RegressionConfig
from offnominal.models.engines.envelope import TRANSIENT_LAG, OperatingMode
from offnominal.models.engines.regimes import OperatingPoints
from offnominal.models.engines.sampling import compute_stride

MAX_ROWS = 25_000
ITERATIONS = 20
MAX_STANDARDIZED_RESIDUAL = 6.0  # an outlier has no more influence than a residual of this size
MOVEMENT_FLOOR = 4e-4
LEVERAGE_FLOOR = 1e-4


class VarianceModel(NamedTuple):
    weights: Array
    """`(n_features, n_outputs)`. The log variance of each output, for each feature."""
    intercept: Array
    """`(n_outputs,)`."""
    feature_min: Array
    """`(n_features,)`. Features are clipped to the range that training saw."""
    feature_max: Array
    """`(n_features,)`."""


def build_variance_features(located: OperatingPoints, leverage: Array, modes: Array) -> Array:
    """Return `(n, n_features)`: log leverage, log movements, start decays, the transient flag and the memberships."""
    sizes = np.column_stack([leverage + LEVERAGE_FLOOR, located.movements + MOVEMENT_FLOOR]).astype(np.float32)
    parts = [np.log(sizes), located.start_decays, modes == OperatingMode.TRANSIENT, located.memberships]
    return np.column_stack(parts).astype(np.float32)


def count_variance_features(config: RegressionConfig, regime_count: int) -> int:
    """Return the number of columns that `build_variance_features` gives."""
    return 2 + len(config.lag_seconds) + len(config.start_seconds) + regime_count


def predict_log_variances(model: VarianceModel, features: Array) -> Array:
    """Return `(n, k, n_outputs)` for `features` `(n, k, n_features)` and `k` stacked models, or one."""
    clipped = np.minimum(np.maximum(features, model.feature_min), model.feature_max)
    return np.asarray(multiply_in_tiles(clipped, model.weights) + model.intercept)


def add_interactions(features: Array, config: RegressionConfig) -> Array:
    """Append the movement within each regime to `features` from `build_variance_features`."""
    movement = features[:, 1 + TRANSIENT_LAG, None] - np.float32(np.log(MOVEMENT_FLOOR))
    first_membership = count_variance_features(config, regime_count=0)
    return np.hstack([features, movement * features[:, first_membership:]])


def predict_frame_variances(model: VarianceModel, features: Array, config: RegressionConfig) -> Array:
    """Return `(n, n_signals)` for `features` from `build_variance_features`.

    Where the leverage or a movement exceeds all that training saw, the variance grows in proportion.
    """
    size_count = 1 + len(config.lag_seconds)
    excesses = (features[:, :size_count] - model.feature_max[:size_count]).T
    log_variances = predict_log_variances(model, add_interactions(features, config)[:, None])[:, 0]
    return np.asarray(np.exp(log_variances + reduce(np.maximum, excesses).clip(0)[:, None]))


def fit_variance_model(features: Array, squares: Array, ridge: float) -> VarianceModel:
    """Fit by Fisher scoring.

    Args:
        features: `(n, n_features)`.
        squares: `(n, n_outputs)`. Positive squared residuals; NaN where missing.
        ridge: The penalty on the weights, in rows.
    """
    stride = compute_stride(len(features), MAX_ROWS)
    mean = features.mean(0, dtype=float)
    design = features[::stride] - mean
    squares = squares[::stride].astype(float)
    penalty = ridge / stride
    inverse = np.linalg.inv(design.T @ design + penalty * np.eye(len(mean)))
    weights = np.zeros((len(mean), squares.shape[1]))
    intercept = np.log(np.nanmean(squares, 0))
    for _ in range(ITERATIONS):
        ratios = np.nan_to_num(squares * np.exp(-(design @ weights + intercept)), nan=1)
        ratios = ratios.clip(max=MAX_STANDARDIZED_RESIDUAL**2)
        intercept += np.log(ratios.mean(0))
        step = inverse @ (design.T @ (ratios / ratios.mean(0) - 1) - penalty * weights)
        weights += step / np.abs(design @ step).max(0).clip(1)  # no log variance changes by over 1 in a step
    arrays = (weights, intercept - mean @ weights, features.min(0), features.max(0))
    return VarianceModel(*(array.astype(np.float32) for array in arrays))


def count_independent_values(series: Array) -> Array:
    """Return the effective sample size of each column of `series`, from its integrated autocorrelation."""
    covariance = scipy.signal.fftconvolve(series, series[::-1], axes=0)[len(series) - 1 :][: len(series) // 2]
    correlation = covariance / (covariance[0] + 1e-30)
    correlation_frames = 2 * (correlation * np.minimum.accumulate(correlation > 0)).sum(0) - 1
    return np.asarray(len(series) / correlation_frames.clip(1))
