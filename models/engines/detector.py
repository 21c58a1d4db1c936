"""The whole engine detector: from frames to scores, of which 1 is the threshold."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array, select_rows
from offnominal.models.engines.baseline import BaselineResiduals, create_baseline_state
from offnominal.models.engines.baseline_transfer import BaselineReference, build_reference
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.engines.envelope import (
    OperatingEnvelope,
    OperatingMode,
    classify_modes,
    create_mode_state,
    is_inside_envelope,
)
from offnominal.models.engines.operating_point import AsinhTransform, OperatingPointModel
from offnominal.models.engines.regimes import ConditionSpace, create_history_state, locate_frames
from offnominal.models.engines.residuals import BASELINE_FEATURE_COUNT, ResidualModel, subtract_fleet_mean
from offnominal.models.engines.scorer import OneClassScorer
from offnominal.models.engines.screening import ScreenedFrames, create_screening_state, screen_frames
from offnominal.models.engines.sensor_limits import SensorLimits
from offnominal.models.engines.time_scales import MultiscaleResiduals, TimeScale, create_window_state
from offnominal.models.engines.variance_model import count_variance_features
from offnominal.models.engines.whitening import WhiteningModel, impute_missing, whiten_residuals

MIN_STEP_PROJECTION = 0.25  # a step is a return to the baseline if the short mean holds less of it than this


class DetectorState(NamedTuple):
    """A structured array for each stage, with a row for each asset."""

    screening: Array
    history: Array
    modes: Array
    baselines: Array
    windows: Array


class FrameScores(NamedTuple):
    """A row for each frame."""

    frames: ScreenedFrames
    modes: Array
    regimes: Array
    """The index of the nearest regime."""
    expected: Array
    """`(n, n_signals)`, in the signals' own units. NaN while the asset is off."""
    baseline: BaselineResiduals
    residuals: MultiscaleResiduals
    scores: Array
    """`(n, SCALE_COUNT)`. Eq. 1 of KIL-AdaVAE, over its threshold. 0 while the asset is off."""


@dataclass(frozen=True)
class Detector:
    """The fitted stages, in the order in which `score_frames` applies them. `fitting.fit_detector` builds it."""

    config: DetectorConfig
    limits: SensorLimits
    space: ConditionSpace
    envelope: OperatingEnvelope
    transform: AsinhTransform
    operating_point: OperatingPointModel
    residual_model: ResidualModel
    whitening: WhiteningModel
    scorer: OneClassScorer
    thresholds: Array
    """`(SCALE_COUNT,)`, on the scorer's distance."""
    signature_whitening: Array
    """`(n_signals, n_signals)`. Whitens a short mean by its scatter over all operating points."""
    redundancy: Array
    """`(n_signals,)`. The fraction of each signal's slow variance that the other signals explain."""
    typical: Array
    """`(n_signals,)`. The median healthy readings."""
    known_baselines: Array
    """The baseline states of the training assets."""

    def build_reference(self, conditions: Array | None = None) -> BaselineReference:
        """Return the origin of this detector's baselines, at `conditions` or across its envelope."""
        return build_reference(self.transform, self.space, self.operating_point, self.config.regression, conditions)

    @cached_property
    def typical_slope(self) -> Array:
        """The signals' own units in one unit of the regression's scale, at the typical readings."""
        return self.transform.compute_slope(self.typical)

    @cached_property
    def signature_precision(self) -> Array:
        """The inverse covariance that `signature_whitening` whitens."""
        return np.asarray(self.signature_whitening @ self.signature_whitening.T)

    def create_state(self, asset_count: int, learn_frames: int) -> DetectorState:
        """Return the state of `asset_count` new assets, each of which will learn from `learn_frames` frames."""
        condition_count = len(self.space.mean)
        signal_count = len(self.typical)
        feature_count = count_variance_features(self.config.regression, len(self.space.regime_centers))
        return DetectorState(
            create_screening_state(asset_count, condition_count, signal_count),
            create_history_state(asset_count, condition_count, len(self.config.regression.lag_seconds)),
            create_mode_state(asset_count),
            create_baseline_state(asset_count, signal_count, learn_frames, self.config.baseline),
            create_window_state(asset_count, signal_count, feature_count + BASELINE_FEATURE_COUNT),
        )

    def score_frames(self, state: DetectorState, slots: Array, times: Array, values: Array) -> FrameScores:
        """Score frames in order, and advance `state`.

        Args:
            state: From `create_state`.
            slots: `(n,)`. The index in `state` of each frame's asset.
            times: `(n,)`, in seconds.
            values: `(n, n_columns)`. The conditions, then the signals. A missing value is NaN.
        """
        config = self.config
        frames = screen_frames(state.screening, slots, times, values, self.limits, config.timing, config.screening)
        located = locate_frames(state.history, slots, frames, self.space, config.regression)
        modes = classify_modes(
            state.modes, slots, frames, located, self.space.is_discrete, self.envelope, config.envelope
        )
        prediction = self.operating_point.predict(located)
        signals = self.transform.forward(frames.readings)
        fleet = subtract_fleet_mean(frames, signals, located, modes, prediction, self.envelope)
        baseline, residuals = self.residual_model.track_assets(state.baselines, state.windows, slots, fleet, config)
        expected = self.transform.inverse(prediction.expected + baseline.offsets)
        scores = self.score_residuals(residuals)
        is_off = frames.running_seconds == 0
        expected[is_off] = np.nan
        scores[is_off] = 0
        return FrameScores(frames, modes, located.memberships.argmax(1), expected, baseline, residuals, scores)

    def score_residuals(self, residuals: MultiscaleResiduals) -> Array:
        """Return the scores of `residuals`, shape `(n, SCALE_COUNT)`. A signal whose mean is NaN is ignored."""
        return np.asarray(self.scorer.compute_distances(whiten_residuals(residuals, self.whitening)) / self.thresholds)

    def select_evidence(self, scores: Array, residuals: MultiscaleResiduals, modes: Array) -> Array:
        """Return the `scores` that count towards an episode in `modes`, with 0 for the others.

        A step back to the baseline is the end of a fault, and cannot raise an alert. Outside the envelope no variance
        is known, so only a step counts there, against the usual scatter of a frame.

        Args:
            scores: `(n, SCALE_COUNT)`, from `score_residuals`.
            residuals: The residuals that were scored.
            modes: `(n,)`. The `OperatingMode` of each frame.
        """
        evidence = np.where(is_inside_envelope(modes)[:, None], scores, 0)
        baseline = self.residual_model.baseline
        rows = np.flatnonzero(evidence[:, TimeScale.STEP] >= self.config.episodes.release_score)
        means = residuals.means[rows]
        products = np.nansum(means * means[:, TimeScale.STEP, None] / baseline.usual_variance, axis=2)
        is_return = products[:, TimeScale.SHORT] < MIN_STEP_PROJECTION * products[:, TimeScale.STEP]
        evidence[rows[is_return], TimeScale.STEP] = self.config.episodes.release_score
        is_outside = modes == OperatingMode.OUTSIDE
        norms = np.sqrt(np.nansum(residuals.means[is_outside, TimeScale.STEP] ** 2 / baseline.usual_variance, axis=1))
        evidence[is_outside, TimeScale.STEP] = norms / (self.config.thresholds.outside_factor * baseline.outlier_norm)
        return evidence

    def score_without(self, scored: FrameScores, rows: Array, is_hidden: Array) -> Array:
        """Score frames again without some signals, and return the result of `select_evidence`.

        Args:
            scored: From `score_frames`. It is not modified.
            rows: A mask or the indices of m of its frames.
            is_hidden: `(m, n_signals)`. The signals to exclude.
        """
        residuals = select_rows(scored.residuals, rows)
        residuals = residuals._replace(means=np.where(is_hidden[:, None], np.nan, residuals.means))
        return self.select_evidence(self.score_residuals(residuals), residuals, scored.modes[rows])

    def fill_missing(self, residuals: Array) -> Array:
        """Return `residuals`, shape `(n, n_signals)`, with each NaN imputed so that a fault keeps its direction."""
        filled = residuals.astype(float)
        impute_missing(filled, self.signature_precision)
        return filled

    def locate_signatures(self, signatures: Array) -> tuple[Array, Array]:
        """Return the latent unit vector and the Mahalanobis norm of each row of `signatures`, `(n, n_signals)`."""
        whitened = signatures @ self.signature_whitening
        return self.scorer.compute_directions(whitened), np.linalg.norm(whitened, axis=1)
