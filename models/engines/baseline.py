"""Each asset's own offset from the fleet: a small function of the operating point, by recursive least squares.

A new asset learns it online. Meanwhile the asset is compared with the fleet, and a gross offset is not learned.
"""

from typing import NamedTuple

import numpy as np
import scipy.stats

from offnominal.models.arrays import Array, group_row_indices
from offnominal.models.engines.config import BaselineConfig, DetectorConfig
from offnominal.models.engines.operating_point import SHAPE_COUNT
from offnominal.models.jit import compile_kernel, inline_kernel

TERM_COUNT = 1 + SHAPE_COUNT
CONSTANT_PRIOR = 1e4  # an uninformative prior variance for the constant term
PRIOR_ASSET_COUNT = 3  # the weight of the prior in the scatter between assets
MIN_GROSS_RATIO = 3  # a gross offset is at least this multiple of the largest training baseline
GROSS_RELEASE_FRACTION = 0.5  # of the gross offset: the hysteresis of `is_gross`
MAX_FLEET_RESIDUAL = 4  # in gross offsets: larger residuals are clipped before they enter the EWMA
MIN_UNCERTAINTY = 1e-12


class BaselineModel(NamedTuple):
    """Arrays have the shape `(n_signals,)`, on the scale of the regression."""

    usual_variance: Array
    """A frame with this variance has the weight 1."""
    error_variance: Array
    """The variance of a baseline's error is this value times its `uncertainty`."""
    gross_offset: Array
    """A new asset that is further from the fleet has a fault."""
    outlier_norm: float
    """A frame whose standardized residuals have a larger norm is an outlier, and is not learned."""


class BaselineResiduals(NamedTuple):
    """A row for each frame."""

    residuals: Array
    """`(n, n_signals)`. The readings less the fleet's mean and the baseline. NaN where missing."""
    offsets: Array
    """`(n, n_signals)`. The baseline's value."""
    variances: Array
    """`(n, n_signals)`. Of `residuals`, with the baseline's error."""
    uncertainty: Array
    """The variance of the baseline, in units of `BaselineModel.error_variance`."""
    is_outlier: Array
    is_learning: Array
    fleet_scores: Array
    """While the asset learns, its offset from the fleet over the gross offset; otherwise 0."""


def create_prior(config: BaselineConfig) -> Array:
    """Return the covariance of a baseline before any frame. It accounts for the autocorrelation of frames."""
    return np.diag([CONSTANT_PRIOR, *[1 / config.correlation_frames] * SHAPE_COUNT])


def create_baseline_state(asset_count: int, signal_count: int, learn_frames: int, config: BaselineConfig) -> Array:
    """Return the state of `asset_count` new assets, each of which will learn from `learn_frames` frames."""
    fields = [
        ("coefficients", "f8", (TERM_COUNT, signal_count)),
        ("covariance", "f8", (TERM_COUNT, TERM_COUNT)),
        ("learned_frames", "f8"),
        ("remaining_frames", "f8"),
        ("is_from_training", "?"),
        ("is_gross", "?"),
        ("accepts_offset", "?"),  # an operator has confirmed that a gross offset is healthy
        ("fleet_residuals", "f4", (signal_count,)),
    ]
    states = np.zeros(asset_count, np.dtype(fields, align=True))
    states["covariance"] = create_prior(config)
    states["remaining_frames"] = learn_frames
    return states


def fit_baselines(
    states: Array, assets: Array, residuals: Array, terms: Array, weights: Array, config: BaselineConfig
) -> None:
    """Set the `states` of `assets` to the batch solution, which equals that of recursive least squares.

    Args:
        states: From `create_baseline_state`.
        assets: `(n,)`. The index in `states` of each frame's asset.
        residuals: `(n, n_signals)`. The readings less the fleet's mean. NaN where missing.
        terms: `(n, TERM_COUNT)`. The regressors, from `Prediction.terms`.
        weights: `(n,)`. The precision of each frame, relative to the usual one.
        config: Defines the prior.
    """
    prior_precision = np.linalg.inv(create_prior(config))
    for rows in group_row_indices(assets) if len(assets) else []:
        state = states[assets[rows[0]]]
        weighted = terms[rows].T * weights[rows]
        state["covariance"] = np.linalg.inv(weighted @ terms[rows] + prior_precision)
        for signal, column in enumerate(residuals[rows].T):
            is_present = ~np.isnan(column)
            precision = (weighted * is_present) @ terms[rows] + prior_precision
            state["coefficients"][:, signal] = np.linalg.solve(precision, weighted @ np.nan_to_num(column))
        state["is_from_training"] = True
        state["learned_frames"] = len(rows)
        state["remaining_frames"] = max(state["remaining_frames"] - len(rows), 0)


def estimate_gross_offset(offsets: Array, asset_count: int, prior_std: Array, config: BaselineConfig) -> Array:
    """Return the Student-t prediction limit for the offset of one more asset, in each signal.

    Args:
        offsets: `(n, n_signals)`. The baseline of each training frame.
        asset_count: The number of assets in those frames.
        prior_std: `(n_signals,)`. The prior standard deviation between assets.
        config: Holds the tail probability.
    """
    degrees_of_freedom = asset_count - 1 + PRIOR_ASSET_COUNT
    variance = (asset_count * np.mean(offsets**2, 0) + PRIOR_ASSET_COUNT * prior_std**2) / degrees_of_freedom
    quantile = scipy.stats.t.isf(config.gross_probability / (2 * len(variance)), degrees_of_freedom)
    prediction_limit = quantile * np.sqrt(variance * (1 + 1 / asset_count))
    return np.asarray(np.maximum(prediction_limit, MIN_GROSS_RATIO * np.abs(offsets).max(0)))


class BaselineInputs(NamedTuple):
    """A row for each frame."""

    fleet_residuals: Array
    """`(n, n_signals)`. The readings less the fleet's mean. NaN where missing."""
    terms: Array
    variances: Array
    """`(n, n_signals)`. Of the residuals from an exact baseline."""
    durations: Array
    is_inside: Array
    """Whether the asset runs inside the envelope. Only such frames are learned."""


def subtract_baselines(
    states: Array, slots: Array, inputs: BaselineInputs, model: BaselineModel, config: DetectorConfig
) -> BaselineResiduals:
    """Subtract each frame's baseline, and then update the baseline from that frame.

    Args:
        states: From `create_baseline_state`. Updated in place.
        slots: `(n,)`. The index in `states` of each frame's asset.
        inputs: The frames, in order of time for each asset.
        model: The fitted variances and limits.
        config: The hyperparameters.
    """
    row_count = len(slots)
    shape = inputs.fleet_residuals.shape
    outputs = BaselineResiduals(
        residuals=np.empty(shape, np.float32),
        offsets=np.zeros(shape),
        variances=np.empty(shape, np.float32),
        uncertainty=np.empty(row_count),
        is_outlier=np.empty(row_count, bool),
        is_learning=np.empty(row_count, bool),
        fleet_scores=np.zeros(row_count, np.float32),
    )
    prior = create_prior(config.baseline)
    period_seconds = config.timing.period_seconds
    short_seconds = config.windows.short_seconds
    _subtract_baselines(states, slots, inputs, model, prior, config.baseline, period_seconds, short_seconds, outputs)
    return outputs


@compile_kernel
def _subtract_baselines(
    states: Array,
    slots: Array,
    inputs: BaselineInputs,
    model: BaselineModel,
    prior: Array,
    config: BaselineConfig,
    period_seconds: float,
    short_seconds: float,
    outputs: BaselineResiduals,
) -> None:
    gain = np.empty(TERM_COUNT)
    for row, slot in enumerate(slots):
        state = states[slot]
        _evaluate_baseline(states, slot, inputs, model, gain, outputs, row)
        outputs.is_learning[row] = state["remaining_frames"] > 0
        if not (outputs.is_learning[row] and inputs.is_inside[row]):
            continue
        has_learned_offset = is_frame_gross = False
        if not state["accepts_offset"]:
            has_learned_offset, is_frame_gross = _compare_with_fleet(
                states, slot, inputs, model, short_seconds, outputs, row
            )
        is_contradicted = outputs.is_outlier[row] and state["learned_frames"] < config.min_frames
        if is_contradicted or (state["is_gross"] and has_learned_offset):
            state["remaining_frames"] += state["learned_frames"]
            state["learned_frames"] = 0
            state["coefficients"][:] = 0
            state["covariance"][:] = prior
        elif not (outputs.is_outlier[row] or state["is_gross"] or is_frame_gross):
            _update_baseline(states, slot, inputs, model, inputs.durations[row] / period_seconds, gain, outputs, row)


@inline_kernel
def _evaluate_baseline(
    states: Array,
    slot: int,
    inputs: BaselineInputs,
    model: BaselineModel,
    gain: Array,
    outputs: BaselineResiduals,
    row: int,
) -> None:
    """Write the frame's offsets, residuals and variances to `outputs`, and the unscaled RLS gain to `gain`."""
    coefficients = states[slot]["coefficients"]
    covariance = states[slot]["covariance"]
    uncertainty = 0.0
    for term in range(TERM_COUNT):
        value = inputs.terms[row, term]
        for signal in range(coefficients.shape[1]):
            outputs.offsets[row, signal] += value * coefficients[term, signal]
        gain[term] = 0
        for other in range(TERM_COUNT):
            gain[term] += covariance[term, other] * inputs.terms[row, other]
        uncertainty += value * gain[term]
    uncertainty = max(uncertainty, MIN_UNCERTAINTY)
    outputs.uncertainty[row] = uncertainty
    squared_norm = 0.0
    for signal in range(coefficients.shape[1]):
        residual = inputs.fleet_residuals[row, signal] - outputs.offsets[row, signal]
        variance = inputs.variances[row, signal] + uncertainty * model.error_variance[signal]
        outputs.residuals[row, signal] = residual
        outputs.variances[row, signal] = variance
        squared_norm += 0 if np.isnan(residual) else residual * residual / variance
    outputs.is_outlier[row] = squared_norm > model.outlier_norm**2


@inline_kernel
def _compare_with_fleet(
    states: Array,
    slot: int,
    inputs: BaselineInputs,
    model: BaselineModel,
    short_seconds: float,
    outputs: BaselineResiduals,
    row: int,
) -> tuple[bool, bool]:
    """Score an EWMA of the offset from the fleet, and latch `is_gross` until half of it is gone.

    Return whether the baseline has absorbed half of a gross offset, and whether this frame alone has one.
    """
    state = states[slot]
    rate = inputs.durations[row] / (inputs.durations[row] + short_seconds)
    score = size = learned_size = 0.0
    is_frame_gross = False
    for signal in range(len(model.gross_offset)):
        limit = model.gross_offset[signal]
        noise_limit = model.outlier_norm * np.sqrt(inputs.variances[row, signal])
        if not np.isnan(inputs.fleet_residuals[row, signal]):
            max_residual = MAX_FLEET_RESIDUAL * limit
            residual = min(max(inputs.fleet_residuals[row, signal], -max_residual), max_residual)
            state["fleet_residuals"][signal] += rate * (residual - state["fleet_residuals"][signal])
        is_frame_gross |= abs(inputs.fleet_residuals[row, signal]) > limit
        mean = abs(state["fleet_residuals"][signal])
        score = max(score, mean / max(limit, noise_limit))
        size = max(size, mean / limit)
        learned_size = max(learned_size, abs(outputs.offsets[row, signal]) / limit)
    outputs.fleet_scores[row] = score
    state["is_gross"] = score >= 1 or (state["is_gross"] and size >= GROSS_RELEASE_FRACTION)
    return learned_size >= GROSS_RELEASE_FRACTION, is_frame_gross


@inline_kernel
def _update_baseline(
    states: Array,
    slot: int,
    inputs: BaselineInputs,
    model: BaselineModel,
    frame_count: float,
    gain: Array,
    outputs: BaselineResiduals,
    row: int,
) -> None:
    """One step of recursive least squares, in which the frame is weighted by its precision."""
    state = states[slot]
    signal_count = len(model.usual_variance)
    noise = 0.0
    for signal in range(signal_count):
        noise += inputs.variances[row, signal] / model.usual_variance[signal] / signal_count
    noise /= min(frame_count, 1.0)
    for term in range(TERM_COUNT):
        rate = gain[term] / (noise + outputs.uncertainty[row])
        for signal in range(signal_count):
            residual = inputs.fleet_residuals[row, signal] - outputs.offsets[row, signal]
            state["coefficients"][term, signal] += 0 if np.isnan(residual) else rate * residual
        for other in range(TERM_COUNT):
            state["covariance"][term, other] -= rate * gain[other]
    state["learned_frames"] += frame_count
    state["remaining_frames"] = max(state["remaining_frames"] - frame_count, 0)
