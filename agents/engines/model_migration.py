"""Converting a model of format 2 to format 3.

Its regression, baselines, networks and thresholds carry over exactly. Its variance was a weighted sum of seven
terms, to which the log-linear model is fitted. Parameters that format 2 lacks get permissive values: it has no
dynamics, so a transient shows only gross faults; it has no record of stops, so none is unexpected; and its durations
count frames. The string keys in this module are those of format 2.
"""

from collections.abc import Mapping

import numpy as np

from offnominal.agents.engines.stored_keys import encode_attributes, encode_fields
from offnominal.models.arrays import Array
from offnominal.models.engines.baseline import BaselineModel, create_baseline_state, estimate_gross_offset
from offnominal.models.engines.calibration import compute_redundancy
from offnominal.models.engines.config import DetectorConfig, TimingConfig, scale_to_learning_period
from offnominal.models.engines.envelope import TRANSIENT_LAG, OperatingEnvelope
from offnominal.models.engines.operating_point import PROBE_COUNT, AsinhTransform, FeatureMap, OperatingPointModel
from offnominal.models.engines.regimes import ConditionSpace
from offnominal.models.engines.residuals import BASELINE_FEATURE_COUNT, ResidualModel
from offnominal.models.engines.sensor_limits import SensorLimits, count_off_signals
from offnominal.models.engines.variance_model import (
    LEVERAGE_FLOOR,
    MOVEMENT_FLOOR,
    VarianceModel,
    count_variance_features,
)
from offnominal.models.engines.whitening import WhiteningModel

CONFIG = DetectorConfig(timing=TimingConfig(max_frame_seconds=1.0, run_gap_seconds=np.inf, is_frame_based=True))
FRAME_VIEW = 0
LEVEL_VIEW = 1
STEP_VIEW = 3
VIEWS = [FRAME_VIEW, STEP_VIEW, LEVEL_VIEW, LEVEL_VIEW, LEVEL_VIEW]  # the view of format 2 for each time scale
FEATURE_COUNT = count_variance_features(CONFIG.regression, regime_count=1)
TRANSIENT_FEATURE = FEATURE_COUNT - 2
TRANSIENT_STD_FACTOR = 10.0
SAMPLE_COUNT = 2000
STUCK_FACTOR = 20


def convert_regression_2(arrays: Mapping[str, Array]) -> tuple[AsinhTransform, ConditionSpace, OperatingPointModel]:
    """Return the regression of a model, or of a checkpoint's basis chunk, of format 2."""
    mean = arrays["point.middle"]
    kernel_length = 3.0  # in standard deviations
    space = ConditionSpace(
        mean=mean,
        std=arrays["point.spread"] / kernel_length,
        is_discrete=np.zeros(len(mean), bool),
        importance=np.ones(len(mean)),
        regime_centers=np.zeros((1, len(mean))),
        regime_width=1.0,
    )
    draws = np.random.default_rng(0).normal(size=(len(arrays["point.energy"]), PROBE_COUNT))
    probes = draws / np.sqrt(arrays["point.energy"] + arrays["point.ridge"])[:, None]
    weights = np.hstack([arrays["point.weights"], arrays["point.axes"] @ probes])
    intercept = np.append(arrays["point.intercept"], -arrays["point.usual"] @ probes)
    centers = arrays["point.centres"]
    if not len(mean):  # format 3 has one constant feature where there are no conditions
        centers = np.zeros((1, 0))
        weights = np.zeros((1, len(intercept)))
    features = FeatureMap(np.full(len(mean), 1 / kernel_length), centers, np.zeros(0, int), has_regime_terms=False)
    return AsinhTransform(arrays["knee"]), space, OperatingPointModel(features, weights, intercept)


def convert_baselines_2(arrays: Mapping[str, Array], prefix: str) -> Array:
    """Return baseline states from the arrays of format 2 whose keys start with `prefix`."""
    coefficients = arrays[f"{prefix}baseline"]
    states = create_baseline_state(len(coefficients), coefficients.shape[2], 0, CONFIG.baseline)
    states["coefficients"] = coefficients
    states["covariance"] = arrays[f"{prefix}doubt"]
    states["learned_frames"] = arrays[f"{prefix}learned"]
    states["remaining_frames"] = arrays[f"{prefix}to_learn"]
    return states


def _convert_limits(arrays: Mapping[str, Array]) -> SensorLimits:
    unbounded = np.full(len(arrays["habits.middle"]), np.inf)
    return SensorLimits(
        hold_seconds=arrays["habits.holds"].astype(float),
        valid_min=np.append(-unbounded, -arrays["habits.high"]),
        valid_max=np.append(unbounded, arrays["habits.high"]),
        rest_level=arrays["habits.rest"],
        stuck_seconds=arrays["habits.stuck"],
        frozen_seconds=1 + arrays["habits.stuck"].min() / STUCK_FACTOR,
        off_signal_count=count_off_signals(arrays["habits.rest"], CONFIG.screening.off_fraction),
    )


def _convert_envelope(arrays: Mapping[str, Array], space: ConditionSpace) -> OperatingEnvelope:
    centers = (arrays["habits.middle"] + arrays["habits.spread"] * arrays["habits.landmarks"] - space.mean) / space.std
    radius, movement = arrays["habits.bounds"]
    return OperatingEnvelope(
        running_centers=centers,
        radius=radius * np.max(arrays["habits.spread"] / space.std, initial=1),
        stop_centers=centers[:0],
        stop_margin=np.inf,
        settings=np.zeros((1, len(space.mean))),
        setting_support=np.ones((1, 1)),
        transient_movement=movement**2,
        max_movement=np.inf,
    )


def _fit_view_variance(weights: Array, is_step: bool) -> VarianceModel:
    """Fit the log of format 2's sum of terms, with `weights` `(n_terms, n_axes)`, over the usual range of features."""
    random = np.random.default_rng(0)
    leverage, movement, uncertainty = 10 ** random.uniform([-3, -3, -3], [-0.5, 0.5, -0.5], (SAMPLE_COUNT, 3)).T
    kernel_movement = movement / 9
    near = kernel_movement / (kernel_movement + 0.01)
    far = kernel_movement / (kernel_movement + 0.2)
    shape = far if is_step else np.ones(SAMPLE_COUNT)
    terms = np.column_stack([np.ones(SAMPLE_COUNT), uncertainty, leverage, shape, near, far, far * leverage])
    features = np.zeros((SAMPLE_COUNT, FEATURE_COUNT + BASELINE_FEATURE_COUNT))
    features[:, 0] = np.log(leverage + LEVERAGE_FLOOR)
    features[:, 1 + TRANSIENT_LAG] = np.log(movement + MOVEMENT_FLOOR)
    features[:, FEATURE_COUNT] = np.log(uncertainty)
    design = np.column_stack([features, np.ones(SAMPLE_COUNT)])
    log_variances = np.log(terms @ weights)
    solution = np.linalg.lstsq(design, log_variances)[0]
    return VarianceModel(solution[:-1], solution[-1], features.min(0), features.max(0))


def _convert_whitening(arrays: Mapping[str, Array]) -> WhiteningModel:
    # The standard deviation of a step is that of two means together.
    stds = arrays["limits.spread"] * np.array([[np.sqrt(2) if view == STEP_VIEW else 1] for view in VIEWS])
    models = [_fit_view_variance(arrays["limits.weights"][0, view], view == STEP_VIEW) for view in VIEWS]
    return WhiteningModel(
        axes=(stds[:, :, None] * arrays["limits.into"][VIEWS]).astype(np.float32),
        rotations=arrays["limits.back"][VIEWS].astype(np.float32),
        variances=VarianceModel(*(np.array(parts, np.float32) for parts in zip(*models, strict=True))),
        usual_stds=stds.astype(np.float32),
        usual_log_leverage=0.0,
        max_tail_factor=1.0,
        leverage_exponent=0.0,
    )


def _convert_residual_model(arrays: Mapping[str, Array], transform: AsinhTransform, baselines: Array) -> ResidualModel:
    std = arrays["limits.spread"]
    weights = np.zeros((FEATURE_COUNT + 1, len(std)), np.float32)
    weights[TRANSIENT_FEATURE] = 2 * np.log(TRANSIENT_STD_FACTOR)
    bounds = np.full(len(weights), 100, np.float32)
    level = np.abs(arrays["typical"]) / transform.compute_slope(arrays["typical"])
    prior_std = np.maximum(2 * std, CONFIG.baseline.prior_offset_fraction * level)
    baseline = BaselineModel(
        usual_variance=std**2,
        error_variance=CONFIG.baseline.correlation_frames * std**2,
        gross_offset=estimate_gross_offset(baselines["coefficients"][:, 0], len(baselines), prior_std, CONFIG.baseline),
        outlier_norm=CONFIG.thresholds.margin * (np.sqrt(len(std)) + 2),
    )
    return ResidualModel(VarianceModel(weights, 2 * np.log(std, dtype=np.float32), -bounds, bounds), baseline)


def convert_model_2(arrays: Mapping[str, Array], learn_frames: int) -> dict[str, Array]:
    """Return the arrays of format 3 that differ from, or are not among, the `arrays` of format 2."""
    transform, space, operating_point = convert_regression_2(arrays)
    baselines = convert_baselines_2(arrays, "known.")
    baselines["is_from_training"] = True
    whitening_matrix = arrays["limits.white"][LEVEL_VIEW]
    parts = {
        "config": scale_to_learning_period(CONFIG, learn_frames),
        "limits": _convert_limits(arrays),
        "space": space,
        "envelope": _convert_envelope(arrays, space),
        "transform": transform,
        "operating_point": operating_point,
        "residual_model": _convert_residual_model(arrays, transform, baselines),
        "whitening": _convert_whitening(arrays),
        "thresholds": arrays["thresholds"][VIEWS],
        "signature_whitening": whitening_matrix,
        "redundancy": compute_redundancy(np.linalg.inv(whitening_matrix @ whitening_matrix.T)),
    }
    converted = encode_fields("baselines", baselines)
    for key, part in parts.items():
        converted |= encode_attributes(part, f"{key}.")
    return converted
