"""Fitting the whole detector, stage by stage. Every stage after the regression sees only held-out residuals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from offnominal.models.arrays import Array, group_row_indices, select_rows
from offnominal.models.engines import calibration
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.engines.cross_validation import NO_FOLD, Replay, Replayer, join_replays, predict_out_of_fold
from offnominal.models.engines.detector import Detector, FrameScores
from offnominal.models.engines.envelope import (
    OperatingEnvelope,
    classify_modes,
    create_mode_state,
    fit_envelope,
    is_inside_envelope,
)
from offnominal.models.engines.operating_point import AsinhTransform, Prediction, fit_transform
from offnominal.models.engines.regimes import (
    ConditionSpace,
    OperatingPoints,
    create_history_state,
    fit_condition_space,
    locate_frames,
)
from offnominal.models.engines.regression import RegressionResult, fit_regression
from offnominal.models.engines.residual_fitting import ResidualFit, estimate_resolution, fit_residual_model
from offnominal.models.engines.residuals import FleetResiduals, ResidualModel, subtract_fleet_mean
from offnominal.models.engines.scorer import TRAINING_STEPS
from offnominal.models.engines.time_scales import MultiscaleResiduals, TimeScale, get_spans
from offnominal.models.engines.training_set import HeldOutUnit, TrainingSet, assign_folds
from offnominal.models.engines.whitening import (
    WhiteningModel,
    compute_second_moment,
    compute_whitening_matrix,
    fit_whitening,
    measure_tail_widths,
    whiten_residuals,
)

MAX_HELD_OUT_OUTSIDE = 0.3
# The fractions of the progress bar.
REGRESSION_PROGRESS = 0.25
WHITENING_PROGRESS = 0.35
NETWORK_PROGRESS = 0.4


class FitResult(NamedTuple):
    detector: Detector
    modes: Array
    """The `OperatingMode` of each frame of the training set."""
    held_out_unit: HeldOutUnit
    calibration: calibration.ThresholdCalibration
    is_drifting: Array
    """`(n_signals,)`."""
    outside_fraction: float
    """The fraction of held-out frames that lie outside the envelope of the other folds."""
    replay: Replay
    replay_scores: FrameScores


class _ConditionFit(NamedTuple):
    """The result of step 1. Arrays have a row for each frame of the training set."""

    transform: AsinhTransform
    signals: Array
    """The readings on the scale of the regression."""
    space: ConditionSpace
    located: OperatingPoints
    envelope: OperatingEnvelope
    modes: Array
    held_out_modes: Array
    """The modes under the envelope of the other folds."""
    outside_fraction: float


class _MeanFit(NamedTuple):
    """The result of step 2."""

    regression: RegressionResult
    typical: Array
    noise_floor: Array
    """`(n, n_signals)`. The resolution of each reading, on the scale of the regression."""
    prediction: Prediction
    """Out of fold, as is `held_out`."""
    held_out: FleetResiduals
    in_sample: FleetResiduals


class _DetectorFitter:
    """The steps of `fit_detector`, and the training set, folds and configuration that they share."""

    def __init__(self, training_set: TrainingSet, config: DetectorConfig) -> None:
        self._data = training_set
        self._config = config
        self._asset_count = training_set.assets.max() + 1
        usable_folds, self.held_out_unit = assign_folds(training_set, config.regression.fold_count)
        self.folds = np.full(len(training_set.assets), NO_FOLD)
        self.folds[training_set.is_usable] = usable_folds
        self.span_frames = get_spans(config) / config.timing.period_seconds

    def fit_conditions(self) -> _ConditionFit:
        data = self._data
        config = self._config
        frames = data.frames
        transform = fit_transform(frames.readings[data.is_usable])
        signals = transform.forward(frames.readings)
        space = fit_condition_space(frames.conditions[data.is_usable], signals[data.is_usable], config.regression)
        history = create_history_state(self._asset_count, len(space.mean), len(config.regression.lag_seconds))
        located = locate_frames(history, data.assets, frames, space, config.regression)
        is_stopped = data.is_healthy & (frames.running_seconds == 0) & ~np.isnan(frames.conditions).any(1)
        stop_points = located.points[is_stopped]

        def classify_frames(is_included: Array) -> tuple[OperatingEnvelope, Array]:
            running = select_rows(located, is_included)
            envelope = fit_envelope(running, stop_points, space, config.timing.period_seconds, config.envelope)
            states = create_mode_state(self._asset_count)
            modes = classify_modes(states, data.assets, frames, located, space.is_discrete, envelope, config.envelope)
            return envelope, modes

        envelope, modes = classify_frames(data.is_usable)
        held_out_modes = modes.copy()
        for fold in range(self.folds.max() + 1):
            in_fold = self.folds == fold
            _, fold_modes = classify_frames(data.is_usable & ~in_fold)
            held_out_modes[in_fold] = fold_modes[in_fold]
        outside_fraction = 1 - is_inside_envelope(held_out_modes[data.is_usable]).mean()
        if outside_fraction > MAX_HELD_OUT_OUTSIDE:  # the folds barely overlap, so too few frames would calibrate
            held_out_modes = modes
        return _ConditionFit(transform, signals, space, located, envelope, modes, held_out_modes, outside_fraction)

    def fit_fleet_mean(self, conditions: _ConditionFit, unordered_conditions: Sequence[int]) -> _MeanFit:
        frames = self._data.frames
        is_usable = self._data.is_usable
        located = conditions.located
        typical = np.nanmedian(frames.readings[is_usable], axis=0)
        slopes = conditions.transform.compute_slope(np.where(np.isnan(frames.readings), typical, frames.readings))
        noise_floor = estimate_resolution(frames.readings[is_usable], self._config) / slopes
        regression = fit_regression(
            select_rows(located, is_usable),
            conditions.signals[is_usable],
            self._data.assets[is_usable],
            self.folds[is_usable],
            conditions.space,
            noise_floor[is_usable].mean(0),
            self._config.regression,
            unordered_conditions,
        )

        def compute_residuals(modes: Array, prediction: Prediction) -> FleetResiduals:
            return subtract_fleet_mean(frames, conditions.signals, located, modes, prediction, conditions.envelope)

        prediction = predict_out_of_fold(regression.model, regression.fold_models, located, self.folds)
        held_out = compute_residuals(conditions.held_out_modes, prediction)
        in_sample = compute_residuals(conditions.modes, regression.model.predict(located))
        return _MeanFit(regression, typical, noise_floor, prediction, held_out, in_sample)

    def fit_residuals(self, transform: AsinhTransform, mean: _MeanFit, is_fitted: Array) -> ResidualFit:
        return fit_residual_model(
            select_rows(mean.held_out, is_fitted),
            self._data.assets[is_fitted],
            mean.noise_floor[is_fitted],
            np.abs(mean.typical) / transform.compute_slope(mean.typical),
            mean.regression.shape_sizes,
            self._config,
        )

    def fit_known_baselines(
        self, model: ResidualModel, fleet: FleetResiduals, learn_frames: int
    ) -> tuple[Array, Replay]:
        """Return the baselines of the training assets, and a replay of the unlabelled frames from those baselines."""
        replayer = Replayer(model, fleet, self._data.assets, self.folds, self._config)
        baselines = replayer.fit_known_baselines(learn_frames)
        # Only a replay as known assets validates narrower limits for these baselines than for those of new assets.
        baselines["is_from_training"] &= self.held_out_unit != HeldOutUnit.ASSETS
        return baselines, replayer.replay_frames(baselines.copy(), np.flatnonzero(~self._data.is_healthy))

    def replay_healthy_frames(self, model: ResidualModel, fleet: FleetResiduals, learn_frames: int) -> Replay:
        assets = self._data.assets
        replayer = Replayer(model, fleet, assets, self.folds, self._config)
        rows = np.flatnonzero(self._data.is_healthy & np.isin(assets, assets[self._data.is_usable]))
        replays = [replayer.replay_as_new(rows, learn_frames)]
        if self.held_out_unit != HeldOutUnit.ASSETS:
            replays.append(replayer.replay_as_known(rows, learn_frames))
        return join_replays(replays)

    def fit_time_scales(self, replay: Replay, noise_floor: Array, is_fitted: Array) -> tuple[WhiteningModel, Array]:
        """Return the whitening, and the residuals of `replay` whitened out of fold."""
        assets = self._data.assets
        asset_count = len(np.unique(assets[is_fitted]))
        fold_count = self._config.regression.fold_count
        is_counted = is_fitted[replay.rows]

        def fit_on_rows(is_included: Array) -> WhiteningModel:
            rows = np.flatnonzero(is_included)
            floors = noise_floor[replay.rows]
            return fit_whitening(replay.residuals, rows, floors, self.span_frames, asset_count, self._config.thresholds)

        whitening = fit_on_rows(is_counted)
        whitened = whiten_residuals(replay.residuals, whitening)
        folds = self.folds[replay.rows]
        if asset_count >= fold_count:
            _, asset_numbers = np.unique(assets[replay.rows], return_inverse=True)
            folds = asset_numbers % fold_count
        for fold in range(folds.max() + 1):
            in_fold = folds == fold
            fold_whitening = fit_on_rows(is_counted & ~in_fold)
            whitened[in_fold] = whiten_residuals(select_rows(replay.residuals, in_fold), fold_whitening)
        tail_widths = measure_tail_widths(whitened[is_counted])
        whitened /= tail_widths
        return whitening._replace(rotations=whitening.rotations / tail_widths[:, None]), whitened


def _fit_signature_metrics(residuals: MultiscaleResiduals, noise_floor: Array, offsets: Array) -> tuple[Array, Array]:
    """Return `Detector.signature_whitening` and `Detector.redundancy`. `offsets` has a row for each asset."""
    floor_variance = np.diag(np.mean(noise_floor**2, 0))
    short_covariance = compute_second_moment(residuals.means[:, TimeScale.SHORT]) + floor_variance
    slow_covariance = compute_second_moment(residuals.means[:, TimeScale.MEDIUM]) + floor_variance
    if len(offsets) >= calibration.MIN_REDUNDANCY_ASSETS:
        slow_covariance += compute_second_moment(offsets)
    return compute_whitening_matrix(short_covariance), calibration.compute_redundancy(slow_covariance)


def fit_detector(
    training_set: TrainingSet,
    learn_frames: int,
    config: DetectorConfig,
    seed: int,
    device: torch.device,
    on_progress: Callable[[float], None],
    unordered_conditions: Sequence[int] = (),
) -> FitResult:
    """Fit the stages in the order in which `Detector.score_frames` applies them, through the same functions.

    Args:
        training_set: From `build_training_set`.
        learn_frames: The number of frames from which a new asset learns its baseline.
        config: Scaled to the period of the frames and to `learn_frames`.
        seed: Of the networks' weights and batches.
        device: Where the networks are trained.
        on_progress: Called with each completed increment, as a fraction of the whole fit.
        unordered_conditions: The indices of the conditions whose values are codes with no order.
    """
    fitter = _DetectorFitter(training_set, config)

    # 1. The conditions: their scale, regimes and envelope.
    conditions = fitter.fit_conditions()
    is_fitted = training_set.is_usable & is_inside_envelope(conditions.held_out_modes)

    # 2. The expected values.
    mean = fitter.fit_fleet_mean(conditions, unordered_conditions)
    on_progress(REGRESSION_PROGRESS)

    # 3. The variance of a frame, and the baselines.
    residual_fit = fitter.fit_residuals(conditions.transform, mean, is_fitted)
    noise_floor = np.maximum(mean.noise_floor, residual_fit.drift_floor)
    known_baselines, unlabelled_replay = fitter.fit_known_baselines(residual_fit.model, mean.in_sample, learn_frames)
    asset_rows = group_row_indices(training_set.assets[is_fitted])
    offsets = np.array([residual_fit.offsets[rows].mean(0) for rows in asset_rows])

    # 4. The variance at each time scale, from a replay of the healthy frames.
    replay = fitter.replay_healthy_frames(residual_fit.model, mean.held_out, learn_frames)
    whitening, whitened = fitter.fit_time_scales(replay, noise_floor, is_fitted)
    is_counted = is_fitted[replay.rows]
    healthy_residuals = select_rows(replay.residuals, is_counted)
    signature_whitening, redundancy = _fit_signature_metrics(healthy_residuals, noise_floor[is_fitted], offsets)
    wear_directions = calibration.sample_wear_directions(healthy_residuals, offsets, whitening)
    del healthy_residuals  # a copy of most of the replay
    on_progress(WHITENING_PROGRESS)

    # 5. The networks.
    healthy = whitened[is_counted]
    is_monitored = is_inside_envelope(conditions.modes[unlabelled_replay.rows])
    unlabelled = whiten_residuals(unlabelled_replay.residuals, whitening)[is_monitored]
    anomalies = calibration.select_anomalies(
        unlabelled[:, TimeScale.SHORT], healthy[:, TimeScale.SHORT], config.thresholds
    )
    fault_directions = np.concatenate([anomalies, wear_directions])
    scorer = calibration.fit_scorer(
        healthy, unlabelled, fault_directions, seed, device, lambda: on_progress(NETWORK_PROGRESS / TRAINING_STEPS)
    )

    # 6. The thresholds.
    distances = scorer.compute_distances(whitened)
    window_counts = is_fitted.sum() / fitter.span_frames
    calibrated = calibration.calibrate_thresholds(
        scorer, healthy, distances[is_counted], window_counts, config.thresholds
    )

    detector = Detector(
        config=config,
        limits=training_set.limits,
        space=conditions.space,
        envelope=conditions.envelope,
        transform=conditions.transform,
        operating_point=mean.regression.model,
        residual_model=residual_fit.model,
        whitening=whitening,
        scorer=scorer,
        thresholds=calibrated.thresholds,
        signature_whitening=signature_whitening,
        redundancy=redundancy,
        typical=mean.typical,
        known_baselines=known_baselines,
    )
    replay_scores = FrameScores(
        frames=select_rows(training_set.frames, replay.rows),
        modes=conditions.held_out_modes[replay.rows],
        regimes=conditions.located.memberships.argmax(1)[replay.rows],
        expected=conditions.transform.inverse(mean.prediction.expected[replay.rows] + replay.baseline.offsets),
        baseline=replay.baseline,
        residuals=replay.residuals,
        scores=distances / calibrated.thresholds,
    )
    return FitResult(
        detector=detector,
        modes=conditions.modes,
        held_out_unit=fitter.held_out_unit,
        calibration=calibrated,
        is_drifting=residual_fit.is_drifting,
        outside_fraction=conditions.outside_fraction,
        replay=replay,
        replay_scores=replay_scores,
    )
