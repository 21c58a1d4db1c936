"""From screened frames to residuals at several time scales: the part of the detector that comes before whitening."""

from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.engines.baseline import BaselineInputs, BaselineModel, BaselineResiduals, subtract_baselines
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.engines.envelope import TRANSIENT_LAG, OperatingEnvelope, OperatingMode, is_inside_envelope
from offnominal.models.engines.operating_point import Prediction
from offnominal.models.engines.regimes import MAX_DISTANCE, OperatingPoints
from offnominal.models.engines.screening import ScreenedFrames
from offnominal.models.engines.time_scales import MultiscaleResiduals, WindowInputs, update_windows
from offnominal.models.engines.variance_model import VarianceModel, build_variance_features, predict_frame_variances

BASELINE_FEATURE_COUNT = 2  # they follow the variance features in `WindowInputs.features`
STEADY_FRACTION = 0.1  # of the movement that makes a transient: below it, the conditions are steady


class FleetResiduals(NamedTuple):
    """A row for each frame, before its asset's baseline is subtracted."""

    residuals: Array
    """`(n, n_signals)`. The readings less the fleet's mean, on the scale of the regression."""
    terms: Array
    """The regressors of the baseline."""
    features: Array
    """The inputs of the variance models."""
    modes: Array
    intervals: Array
    durations: Array
    restarts: Array
    """Whether the asset's earlier frames are no longer comparable with this one."""


def subtract_fleet_mean(
    frames: ScreenedFrames,
    signals: Array,
    located: OperatingPoints,
    modes: Array,
    prediction: Prediction,
    envelope: OperatingEnvelope,
) -> FleetResiduals:
    """Return the residuals from the fleet's mean, with the inputs of the later stages.

    Args:
        frames: From `screen_frames`.
        signals: `(n, n_signals)`. The readings of `frames` on the scale of the regression.
        located: From `locate_frames`.
        modes: `(n,)`, from `classify_modes`.
        prediction: The regression's output at `located`.
        envelope: From `fit_envelope`.
    """
    # Outside the envelope, the regression's error cancels in a step only while the conditions are steady.
    is_moving = located.movements[:, TRANSIENT_LAG] > STEADY_FRACTION * envelope.transient_movement
    is_outside = modes == OperatingMode.OUTSIDE
    is_moving[is_outside] |= (np.abs(located.points[is_outside]) >= MAX_DISTANCE).any(1)  # clipping hides movement
    restarts = frames.starts_run | ~(is_inside_envelope(modes) | is_outside) | (is_outside & is_moving)
    features = build_variance_features(located, prediction.leverage, modes)
    residuals = signals - prediction.expected
    return FleetResiduals(residuals, prediction.terms, features, modes, frames.intervals, frames.durations, restarts)


class ResidualModel(NamedTuple):
    frame_variance: VarianceModel
    baseline: BaselineModel

    def track_assets(
        self, baselines: Array, windows: Array, slots: Array, fleet: FleetResiduals, config: DetectorConfig
    ) -> tuple[BaselineResiduals, MultiscaleResiduals]:
        """Return each frame's residuals from its asset's baseline, and their means at every time scale.

        Args:
            baselines: From `create_baseline_state`. Updated in place.
            windows: From `create_window_state`. Updated in place.
            slots: `(n,)`. The index in both of each frame's asset.
            fleet: From `subtract_fleet_mean`.
            config: The hyperparameters.
        """
        is_inside = is_inside_envelope(fleet.modes)
        variances = predict_frame_variances(self.frame_variance, fleet.features, config.regression)
        baseline_inputs = BaselineInputs(fleet.residuals, fleet.terms, variances, fleet.durations, is_inside)
        frames = subtract_baselines(baselines, slots, baseline_inputs, self.baseline, config)
        log_uncertainty = np.log(frames.uncertainty.astype(np.float32).clip(max=1))
        features = np.column_stack([fleet.features, log_uncertainty, ~baselines["is_from_training"][slots]])
        is_outside = fleet.modes == OperatingMode.OUTSIDE
        window_inputs = WindowInputs(features, fleet.intervals, is_inside, is_outside, fleet.restarts)
        return frames, update_windows(windows, slots, frames, window_inputs, self.baseline.outlier_norm, config)
