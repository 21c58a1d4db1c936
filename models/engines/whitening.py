"""From the residuals at each time scale to vectors that are close to a unit Gaussian in a healthy asset.

False alerts come from model error, not from noise. That error lies along few axes, and its variance along each
depends on the operating point. So each time scale has its own axes, and a variance model for them.
"""

from typing import NamedTuple

import numpy as np
import scipy.stats

from offnominal.models.arrays import Array, multiply_in_tiles
from offnominal.models.engines.config import ThresholdConfig
from offnominal.models.engines.sampling import compute_stride
from offnominal.models.engines.time_scales import SCALE_COUNT, MultiscaleResiduals, TimeScale
from offnominal.models.engines.variance_model import (
    VarianceModel,
    count_independent_values,
    fit_variance_model,
    predict_log_variances,
)
from offnominal.models.jit import compile_kernel

MAX_ROWS = 25_000
TAIL_QUANTILE = 0.9995
MAX_STANDARDIZED = 50  # standardized residuals are clipped to this in the fit
USUAL_LEVERAGE_PERCENTILE = 80
LEVERAGE_FEATURE = 0  # the column of the log leverage in `MultiscaleResiduals.features`
IMPUTATION_SWEEPS = 20


class WhiteningModel(NamedTuple):
    """Each array has a leading axis for the time scale."""

    axes: Array
    """`(SCALE_COUNT, n_signals, n_signals)`. From standardized residuals to uncorrelated axes."""
    rotations: Array
    """`(SCALE_COUNT, n_signals, n_signals)`. From those axes to the ones that all time scales share."""
    variances: VarianceModel
    """Along `axes`."""
    usual_stds: Array
    """`(SCALE_COUNT, n_signals)`. The median of `MultiscaleResiduals.stds`."""
    usual_log_leverage: float
    max_tail_factor: float
    leverage_exponent: float


def compute_whitening_matrix(covariance: Array) -> Array:
    """Return the ZCA-cor whitening of `covariance`, which keeps each axis as near as possible to one signal."""
    std = np.sqrt(np.diag(covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(std, std))
    return np.asarray(eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T / std[:, None])


def compute_second_moment(rows: Array) -> Array:
    """Return the mean outer product of `rows`, in which NaN counts as 0."""
    filled = np.nan_to_num(rows.astype(float))
    return np.asarray(filled.T @ filled / len(rows))


def _widen_for_few_values(projections: Array) -> Array:
    """Return the factor by which a Student-t quantile exceeds the Gaussian one, for each column's sample size."""
    degrees_of_freedom = (count_independent_values(projections) - 2).clip(2)
    return np.asarray(scipy.stats.t.ppf(TAIL_QUANTILE, degrees_of_freedom) / scipy.stats.norm.ppf(TAIL_QUANTILE))


def compute_noise_gains(span_frames: Array) -> Array:
    """Return the variance that white noise leaves in the standardized residual at each time scale."""
    gains = 1 / (2 * span_frames + 1)
    cross_gain = 1 / (span_frames[TimeScale.SHORT] + span_frames[TimeScale.STEP] + 1)
    gains[TimeScale.STEP] = (gains[TimeScale.SHORT] + gains[TimeScale.STEP]) / 2 - cross_gain
    gains[TimeScale.FRAME] = 1
    return np.asarray(gains)


def _widen_for_new_assets(model: VarianceModel, error_fractions: Array, factor: float) -> VarianceModel:
    """Multiply the part of each axis that is model error by `factor`, where the last feature marks a new asset."""
    model.weights[-1] += np.log1p((factor**2 - 1) * error_fractions)
    model.feature_min[-1] = 0
    return model


def fit_whitening(
    residuals: MultiscaleResiduals,
    rows: Array,
    noise_floor: Array,
    span_frames: Array,
    asset_count: int,
    config: ThresholdConfig,
) -> WhiteningModel:
    """Fit the model to healthy, held-out residuals.

    Args:
        residuals: Of n replayed frames.
        rows: The indices of the frames to use, grouped by asset and in order of time.
        noise_floor: `(n, n_signals)`. A change of this size is always within the noise.
        span_frames: `(SCALE_COUNT,)`. The span of each time scale.
        asset_count: The number of assets in those frames.
        config: The hyperparameters.
    """
    stride = compute_stride(len(rows), MAX_ROWS)
    previous_rows = rows[:-1:stride]
    rows = rows[1::stride]
    standardized = (residuals.means[rows] / residuals.stds[rows]).clip(-MAX_STANDARDIZED, MAX_STANDARDIZED)
    floors = np.square(noise_floor[rows, None] / residuals.stds[rows])
    previous = residuals.means[previous_rows, TimeScale.FRAME] / residuals.stds[rows, TimeScale.FRAME]
    changes = standardized[:, TimeScale.FRAME] - previous.clip(-MAX_STANDARDIZED, MAX_STANDARDIZED)
    noise = compute_second_moment(changes) / 2
    shared_axes = compute_whitening_matrix(noise + np.diag(floors[:, TimeScale.FRAME].mean(0)))
    # A new baseline keeps the noise of the frames that it was learned from, which span the long time scale.
    baseline_gains = (np.arange(SCALE_COUNT) != TimeScale.STEP) / span_frames[TimeScale.LONG]
    noise_gains = compute_noise_gains(span_frames) + baseline_gains
    new_asset_factor = min(1 + config.new_asset_weight / asset_count, config.max_new_asset_factor)
    axes = []
    rotations = []
    variances = []
    for scale in TimeScale:
        covariance = compute_second_moment(standardized[:, scale]) + np.diag(floors[:, scale].mean(0))
        rotation = np.linalg.eigh(shared_axes.T @ covariance @ shared_axes)[1].T
        own_axes = shared_axes @ rotation.T
        projections = _fill_missing(standardized[:, scale], covariance) @ own_axes
        squares = projections**2 + floors[:, scale] @ own_axes**2
        ridge = config.variance_ridge * max(span_frames[scale], span_frames[TimeScale.SHORT]) / stride
        model = fit_variance_model(residuals.features[rows, scale], squares, ridge)
        noise_variances = noise_gains[scale] * np.diag(own_axes.T @ noise @ own_axes)
        error_fractions = (np.mean(projections**2, 0) - noise_variances).clip(0) / squares.mean(0)
        model = _widen_for_new_assets(model, error_fractions, new_asset_factor)
        widening = 2 * np.log(_widen_for_few_values(projections))
        axes.append(own_axes)
        rotations.append(rotation)
        variances.append(model._replace(intercept=model.intercept + widening))
    stacked = (np.array(arrays, np.float32) for arrays in zip(*variances, strict=True))
    return WhiteningModel(
        axes=np.array(axes, np.float32),
        rotations=np.array(rotations, np.float32),
        variances=VarianceModel(*stacked),
        usual_stds=np.median(residuals.stds[rows], axis=0),
        usual_log_leverage=float(
            np.percentile(residuals.features[rows, TimeScale.FRAME, LEVERAGE_FEATURE], USUAL_LEVERAGE_PERCENTILE)
        ),
        max_tail_factor=config.max_tail_factor,
        leverage_exponent=config.leverage_exponent,
    )


def measure_tail_widths(whitened: Array) -> Array:
    """Return `(SCALE_COUNT, n_signals)`: how much longer than a Gaussian's the tails of held-out `whitened` are."""
    quantiles = np.quantile(np.abs(whitened), 2 * TAIL_QUANTILE - 1, axis=0)
    return np.asarray((quantiles / scipy.stats.norm.ppf(TAIL_QUANTILE)).clip(1), np.float32)


def _fill_missing(rows: Array, covariance: Array) -> Array:
    filled = rows.astype(float)
    impute_missing(filled, np.linalg.inv(covariance))
    return filled


@compile_kernel
def impute_missing(rows: Array, precision: Array) -> None:
    """Replace each NaN in `rows` by its conditional mean under a zero-mean Gaussian with `precision`."""
    for row in rows:
        if not np.isnan(row.sum()):
            continue
        missing = np.flatnonzero(np.isnan(row))
        row[missing] = 0
        for _ in range(IMPUTATION_SWEEPS if len(missing) > 1 else 1):  # Gauss-Seidel
            for signal in missing:
                row[signal] -= (precision[signal] * row).sum() / precision[signal, signal]


def whiten_residuals(residuals: MultiscaleResiduals, model: WhiteningModel) -> Array:
    """Return `residuals` whitened, `(n, SCALE_COUNT, n_signals)`. The span of missing signals is projected out."""
    inverse_stds = np.exp(predict_log_variances(model.variances, residuals.features) * -0.5)
    standardized = _standardize_residuals(residuals, model)
    is_missing = np.isnan(standardized)
    has_missing = is_missing.any()
    if has_missing:
        standardized[is_missing] = 0
    projections = multiply_in_tiles(standardized, model.axes) * inverse_stds
    if has_missing:
        _remove_missing(projections, is_missing, inverse_stds, model.axes)
    return multiply_in_tiles(projections, model.rotations)


@compile_kernel
def _standardize_residuals(residuals: MultiscaleResiduals, model: WhiteningModel) -> Array:
    """Divide by the standard deviations, widened for their tails. The fit leaves that out, or it would undo it."""
    standardized = np.empty_like(residuals.means)
    one = np.float32(1)
    max_factor = np.float32(model.max_tail_factor)
    for row in range(len(standardized)):
        for scale in range(SCALE_COUNT):
            excess = residuals.features[row, scale, LEVERAGE_FEATURE] - model.usual_log_leverage
            leverage_factor = np.float32(np.exp(model.leverage_exponent * excess)) if excess > 0 else one
            for signal in range(standardized.shape[2]):
                std = residuals.stds[row, scale, signal]
                factor = min(max(np.sqrt(std / model.usual_stds[scale, signal]), one), max_factor) * leverage_factor
                standardized[row, scale, signal] = residuals.means[row, scale, signal] / (std * factor)
    return standardized


@compile_kernel
def _remove_missing(projections: Array, is_missing: Array, inverse_stds: Array, axes: Array) -> None:
    for row in range(len(projections)):
        if is_missing[row, 0].any():
            for scale in range(SCALE_COUNT):
                _project_out(projections[row, scale], axes[scale][is_missing[row, scale]] * inverse_stds[row, scale])


@compile_kernel
def _project_out(vector: Array, directions: Array) -> None:
    """Remove from `vector` its part in the span of the rows of `directions`, by Gram-Schmidt."""
    for index, direction in enumerate(directions):
        for earlier in directions[:index]:
            direction -= (direction * earlier).sum() * earlier
        direction /= np.sqrt(np.square(direction).sum()) + np.float32(1e-30)
        vector -= (vector * direction).sum() * direction
