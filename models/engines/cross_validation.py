"""Replaying healthy history through regressions and baselines that never saw the frame being scored."""

from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array, concatenate_rows, group_row_indices, select_rows
from offnominal.models.engines.baseline import BaselineResiduals, create_baseline_state, fit_baselines
from offnominal.models.engines.config import DetectorConfig
from offnominal.models.engines.operating_point import OperatingPointModel, Prediction
from offnominal.models.engines.regimes import OperatingPoints
from offnominal.models.engines.residuals import BASELINE_FEATURE_COUNT, FleetResiduals, ResidualModel
from offnominal.models.engines.time_scales import MultiscaleResiduals, create_window_state
from offnominal.models.engines.variance_model import predict_frame_variances

NO_FOLD = -1  # the fold of a frame that is not usable for fitting
MAX_LEARNING_FRACTION = 0.75  # of an asset's usable frames, in a replay as a new asset
MIN_KNOWN_FRAMES = 20  # in a replay as a known asset, a baseline of fewer frames continues to learn


class Replay(NamedTuple):
    """A row for each replayed frame, grouped by slot and in order of time."""

    rows: Array
    """The frame's index in the training set."""
    slots: Array
    """One for each replay of an asset."""
    baseline: BaselineResiduals
    residuals: MultiscaleResiduals


def predict_out_of_fold(
    model: OperatingPointModel, fold_models: list[OperatingPointModel], located: OperatingPoints, folds: Array
) -> Prediction:
    """Predict each frame with the model of its fold, or with `model` where its entry in `folds` is `NO_FOLD`."""
    groups = group_row_indices(folds)
    models = dict(enumerate(fold_models)) | {NO_FOLD: model}
    parts = [models[folds[rows[0]]].predict(select_rows(located, rows)) for rows in groups]
    return select_rows(concatenate_rows(parts), np.argsort(np.concatenate(groups)))


class Replayer:
    """Runs the baseline and window stages over the training set."""

    def __init__(
        self, model: ResidualModel, fleet: FleetResiduals, assets: Array, folds: Array, config: DetectorConfig
    ) -> None:
        """Prepare replays of a training set of n frames.

        Args:
            model: The fitted frame variance and baseline model.
            fleet: The residuals from the fleet's mean.
            assets: `(n,)`. The index of each frame's asset.
            folds: `(n,)`. The index of each frame's fold, or `NO_FOLD`.
            config: The hyperparameters.
        """
        self._model = model
        self._fleet = fleet
        self._assets = assets
        self._folds = folds
        self._config = config
        self._asset_count = int(assets.max()) + 1
        self._signal_count = fleet.residuals.shape[1]
        variances = predict_frame_variances(model.frame_variance, fleet.features, config.regression)
        self._weights = 1 / (variances / model.baseline.usual_variance).mean(1)

    def fit_known_baselines(self, learn_frames: int, held_out_fold: int = NO_FOLD) -> Array:
        """Return each asset's baseline state, from all of its usable frames outside `held_out_fold`."""
        rows = (self._folds != NO_FOLD) & (self._folds != held_out_fold)
        states = create_baseline_state(self._asset_count, self._signal_count, learn_frames, self._config.baseline)
        fleet = self._fleet
        fit_baselines(
            states,
            self._assets[rows],
            fleet.residuals[rows],
            fleet.terms[rows],
            self._weights[rows],
            self._config.baseline,
        )
        return states

    def replay_frames(self, baselines: Array, rows: Array, windows: Array | None = None) -> Replay:
        """Replay those `rows` of the training set, and advance `baselines` and `windows`."""
        slots = self._assets[rows]
        windows = self._create_windows() if windows is None else windows
        fleet = select_rows(self._fleet, rows)
        return Replay(rows, slots, *self._model.track_assets(baselines, windows, slots, fleet, self._config))

    def replay_as_new(self, rows: Array, learn_frames: int) -> Replay:
        """Replay `rows` as assets that the model does not know. Each learns from at most `learn_frames`."""
        baselines = create_baseline_state(self._asset_count, self._signal_count, learn_frames, self._config.baseline)
        frame_counts = np.bincount(self._assets, self._folds != NO_FOLD)
        baselines["remaining_frames"] = np.minimum(learn_frames, MAX_LEARNING_FRACTION * frame_counts)
        return self.replay_frames(baselines, rows)

    def replay_as_known(self, rows: Array, learn_frames: int) -> Replay:
        """Replay `rows` in segments of one fold, each with the baselines of the other folds."""
        usable = np.flatnonzero(self._folds != NO_FOLD)
        folds = self._folds[usable[np.searchsorted(usable, rows).clip(max=len(usable) - 1)]]
        learn_frames = min(learn_frames, MIN_KNOWN_FRAMES)
        fold_baselines = [self.fit_known_baselines(learn_frames, fold) for fold in range(self._folds.max() + 1)]
        windows = self._create_windows()
        segments = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(folds)) + 1)
        parts = [self.replay_frames(fold_baselines[folds[segment[0]]], rows[segment], windows) for segment in segments]
        replay = join_replays(parts)
        return replay._replace(slots=replay.slots + self._asset_count)

    def _create_windows(self) -> Array:
        feature_count = self._fleet.features.shape[1] + BASELINE_FEATURE_COUNT
        return create_window_state(self._asset_count, self._signal_count, feature_count)


def join_replays(parts: list[Replay]) -> Replay:
    """Return the concatenation of `parts`."""
    rows, slots, baselines, residuals = zip(*parts, strict=True)
    return Replay(np.concatenate(rows), np.concatenate(slots), concatenate_rows(baselines), concatenate_rows(residuals))
