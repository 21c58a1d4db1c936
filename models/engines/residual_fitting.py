"""Fitting the variance of a frame's residual, and the scatter of baselines."""

from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.engines.baseline import (
    BaselineModel,
    create_baseline_state,
    estimate_gross_offset,
    fit_baselines,
)
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.engines.regression import compute_robust_std
from offnominal.models.engines.residuals import FleetResiduals, ResidualModel
from offnominal.models.engines.variance_model import (
    add_interactions,
    count_independent_values,
    fit_variance_model,
    predict_frame_variances,
)

SHAPE_SIZE_RANGE = (0.3, 3.0)


class ResidualFit(NamedTuple):
    model: ResidualModel
    is_drifting: Array
    """`(n_signals,)`. Whether the signal drifts throughout the history, so that only gross changes count."""
    drift_floor: Array
    """`(n_signals,)`. The noise floor of a drifting signal; 0 for the others."""
    offsets: Array
    """`(n, n_signals)`. Each frame's baseline."""


def estimate_resolution(readings: Array, config: DetectorConfig) -> Array:
    """Return the quantization error of each column of `readings`, shape `(n, n_signals)`, in its own units."""
    steps = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in readings.T]
    level = np.nanmedian(np.abs(readings), axis=0)
    return np.asarray(np.maximum(np.array(steps) / np.sqrt(12), config.thresholds.resolution_fraction * level))


def fit_residual_model(
    fleet: FleetResiduals, assets: Array, noise_floor: Array, level: Array, shape_sizes: Array, config: DetectorConfig
) -> ResidualFit:
    """Fit the model to usable, held-out frames.

    Args:
        fleet: The residuals from the fleet's mean.
        assets: `(n,)`. The index of each frame's asset.
        noise_floor: `(n, n_signals)`. The resolution of each reading, on the scale of the regression.
        level: `(n_signals,)`. The typical magnitude of each signal, on that scale.
        shape_sizes: See `RegressionResult`.
        config: The hyperparameters.
    """
    thresholds = config.thresholds
    states = create_baseline_state(assets.max() + 1, noise_floor.shape[1], 0, config.baseline)
    fit_baselines(states, assets, fleet.residuals, fleet.terms, np.ones(len(assets)), config.baseline)
    offsets = np.zeros_like(fleet.residuals)
    for term, values in enumerate(fleet.terms.T):
        offsets += values[:, None] * states["coefficients"][assets, term]
    residuals = fleet.residuals - offsets

    is_drifting = count_independent_values(np.nan_to_num(residuals)) < thresholds.min_independent_values
    drift_floor = is_drifting * thresholds.drift_factor * np.nanstd(residuals, 0)
    noise_floor = np.maximum(noise_floor, drift_floor)
    ridge = thresholds.variance_ridge * config.baseline.correlation_frames
    features = add_interactions(fleet.features, config.regression)
    variance = fit_variance_model(features, residuals**2 + noise_floor**2, ridge)
    variances = predict_frame_variances(variance, fleet.features, config.regression)
    norms = np.sqrt(np.nansum(residuals**2 / variances, axis=1))
    outlier_norm = thresholds.margin * max(np.percentile(norms, thresholds.percentile), np.sqrt(len(level)) + 2)

    usual_std = np.hypot(compute_robust_std(residuals), noise_floor.mean(0))
    asset_count = len(np.unique(assets))
    # The fleet's mean is nearer to the assets that it was fitted to than to the next one.
    shape_variance = shape_sizes.clip(*SHAPE_SIZE_RANGE) * (asset_count + 1) / max(asset_count - 1, 1)
    prior_std = np.maximum(2 * usual_std, config.baseline.prior_offset_fraction * level)
    baseline = BaselineModel(
        usual_variance=usual_std**2,
        error_variance=config.baseline.correlation_frames * shape_variance * usual_std**2,
        gross_offset=estimate_gross_offset(offsets, asset_count, prior_std, config.baseline),
        outlier_norm=float(outlier_norm),
    )
    return ResidualFit(ResidualModel(variance, baseline), is_drifting, drift_floor, offsets)
