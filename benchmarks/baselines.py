"""PyOD's and river's detectors on the reference scorer's splits, given the readings or offnominal's residuals.

pip install pyod tqdm; python -m benchmarks.baselines case fleet:1 skab cmapss tep

Each baseline is fitted on the healthy training rows. Its smoothing and threshold are then tuned on the test data: the
setting that detects most within the false-alarm target, or else the one with the fewest false alarms.
"""

import sys
import tempfile
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from pyod.models.auto_encoder import AutoEncoder
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.mcd import MCD
from pyod.models.pca import PCA
from river.anomaly import GaussianScorer, HalfSpaceTrees
from scipy.signal import lfilter

from benchmarks import reference
from benchmarks.detection import run_command
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.daemon.engines.model_file import load_model
from offnominal.daemon.tables import Table, read_frames
from offnominal.models.arrays import group_row_indices
from offnominal.models.compute import use_reproducible_compute
from offnominal.models.engines.sampling import compute_stride
from offnominal.models.engines.time_scales import TimeScale
from offnominal.models.engines.whitening import whiten_residuals

MAX_FIT_ROWS = 5000
SMOOTHING_SPANS = (1, 8, 30)
THRESHOLDS = (0.3, 0.5, 0.7, 1, 1.3, 1.7, 2.2, 3, 4, 6, 10, 20)
RECOVERY_FRAMES = 16  # under the threshold, to end an alert
INPUT_GROUPS = {"readings": ["readings"], "our residuals": [TimeScale.FRAME, TimeScale.SHORT]}
# For each task, substrings of the names of the figure to maximize and of the false-alarm figure.
OBJECTIVES = {
    "case": ("faulty frames", "healthy frames"),
    "fleet": ("faults alerted", "false alerts"),
    "skab": ("F1", "healthy rows"),
    "cmapss": ("median warning", "first 50"),
    "tep": ("faulty rows", "healthy rows"),
}


def score_with_pyod(create_detector, training_rows, rows):
    return create_detector().fit(training_rows).decision_function(rows)


def score_with_half_space_trees(training_rows, rows):
    """The trees stop learning after training, or they would learn a persistent fault as normal."""
    limits = dict(enumerate(zip(training_rows.min(0), training_rows.max(0), strict=True)))
    trees = HalfSpaceTrees(n_trees=25, window_size=len(training_rows), limits=limits, seed=0)
    for row in training_rows.tolist():
        trees.learn_one(dict(enumerate(row)))
    return np.array([trees.score_one(dict(enumerate(row))) for row in rows.tolist()])


def score_with_gaussians(training_rows, rows):
    """Fit one Gaussian for each column, and score each row by its least likely column."""
    scores = []
    for training_column, column in zip(training_rows.T.tolist(), rows.T.tolist(), strict=True):
        scorer = GaussianScorer(grace_period=0)
        for value in training_column:
            scorer.learn_one({}, value)
        scores.append([scorer.score_one({}, value) for value in column])
    return -np.log1p(-np.max(scores, axis=0).clip(max=1 - 1e-16))


BASELINES = {
    "PyOD PCA": partial(score_with_pyod, PCA),
    "PyOD MCD": partial(score_with_pyod, partial(MCD, random_state=0)),
    "PyOD KNN": partial(score_with_pyod, KNN),
    "PyOD IForest": partial(score_with_pyod, partial(IForest, random_state=0)),
    "PyOD AutoEncoder": partial(score_with_pyod, partial(AutoEncoder, verbose=0)),
    "river HalfSpaceTrees": score_with_half_space_trees,
    "river GaussianScorer": score_with_gaussians,
}


def compute_inputs(model, frames):
    """Return the readings and the whitened residuals of `frames`, by the input names of `INPUT_GROUPS`."""
    result = FleetMonitor(model).watch(frames)
    whitened = whiten_residuals(result.scored.residuals, model.detector.whitening)
    residuals = np.zeros((len(frames.times), *whitened.shape[1:]))
    residuals[result.rows] = whitened
    return {"readings": frames.values} | {scale: residuals[:, scale] for scale in TimeScale}


class DataSplit:
    """A training table and a test table, on which any baseline can be evaluated."""

    def __init__(self, directory, training_table, test_table, training_flags):
        training_path = directory / "train.csv"
        test_path = directory / "test.csv"
        training_table.to_csv(training_path, index=False)
        test_table.to_csv(test_path, index=False)
        model_path = directory / f"{pd.util.hash_pandas_object(training_table).sum()}.model"
        if not model_path.exists():
            run_command("train", training_path, "--out", model_path, *training_flags)
        model = load_model(model_path)

        self._test_frames = read_frames([Table(test_path)], model.columns)
        self._test_inputs = compute_inputs(model, self._test_frames)
        self._training_inputs = compute_inputs(model, read_frames([Table(training_path)], model.columns))
        healthy_rows = np.arange(len(training_table))
        if "healthy" in training_table:
            healthy_rows = np.flatnonzero(training_table.healthy == "1")
        self._fit_rows = healthy_rows[:: compute_stride(len(healthy_rows), MAX_FIT_ROWS)]
        self._assets = np.array(self._test_frames.assets)
        self._rows_by_asset = group_row_indices(np.unique(self._assets, return_inverse=True)[1])
        self._get_scores = cache(self._compute_scores)

    def _compute_scores(self, baseline, input_name):
        """Return the test scores, scaled so that the training rows' median is 0 and their 99th percentile is 1."""
        training = self._training_inputs[input_name][self._fit_rows]
        is_varying = training.std(0) > 1e-9 * np.abs(training).max(0)
        rows = np.vstack([training, self._test_inputs[input_name]])
        rows = ((rows - training.mean(0)) / training.std(0).clip(1e-300))[:, is_varying]
        training_scores, test_scores = np.split(BASELINES[baseline](rows[: len(training)], rows), [len(training)])
        median, high_percentile = np.percentile(training_scores, [50, 99])
        return (test_scores - median) / (high_percentile - median + 1e-300)

    def simulate_backtest(self, baseline, input_name, span, threshold):
        """Return the tables of frames and alerts that the reference scorer reads from a backtest."""
        scores = self._get_scores(baseline, input_name)
        is_over, is_alerting, is_onset = np.zeros((3, len(self._assets)), int)
        for rows in self._rows_by_asset:
            is_over[rows] = lfilter([1 / span], [1, 1 / span - 1], scores[rows]) >= threshold
            is_alerting[rows] = np.convolve(is_over[rows], np.ones(RECOVERY_FRAMES))[: len(rows)] > 0
            is_onset[rows] = np.diff(is_alerting[rows], prepend=0) > 0
        onsets = np.flatnonzero(is_onset)
        alerts = pd.DataFrame({"id": onsets, "asset": self._assets[onsets], "second": self._test_frames.times[onsets]})
        alerts = alerts.assign(state="firing", kind="component", severity="warning", signal=None, fault_type=None)
        return pd.DataFrame({"score": is_over, "alerting": is_alerting, "segment": 0}), alerts


def cache_by_path(read_file):
    contents = {}

    def read_cached(path, **options):
        if path not in contents:
            contents[path] = read_file(path, **options)
        return contents[path]

    return read_cached


def compare_baselines(case, directory):
    """Print the best figures of each baseline on `case`, which is a task and its arguments."""
    score = reference.load_module("score")
    task, *arguments = case.split(":")
    run_task = partial(getattr(score, task), directory, *map(int, arguments))
    splits = []

    def record_split(_directory, training_table, test_table, *training_flags):
        splits.append(DataSplit(directory, training_table, test_table, training_flags))
        return splits[-1].simulate_backtest("PyOD PCA", "readings", 1, 1)

    def compute_figures(*setting):
        backtests = (split.simulate_backtest(*setting) for split in splits)
        with patch.object(score, "backtest", lambda *_: next(backtests)):
            return list(islice(run_task(), 3))

    def rank_figures(figures):
        detection, false_alarms = (next(f for f in figures if name in f.name) for name in OBJECTIVES[task])
        return (True, detection.value) if false_alarms.holds else (False, -false_alarms.value)

    with patch.object(score, "backtest", record_split):
        list(run_task())
    # The reference scorer would otherwise generate and read its data again for every setting.
    with (
        patch.object(score.make_fleet, "write", lambda *_: None),
        patch.object(pd, "read_csv", cache_by_path(pd.read_csv)),
        patch.object(np, "loadtxt", cache_by_path(np.loadtxt)),
    ):
        for (group, input_names), baseline in product(INPUT_GROUPS.items(), BASELINES):
            settings = product(input_names, SMOOTHING_SPANS, THRESHOLDS)
            best = max((compute_figures(baseline, *setting) for setting in settings), key=rank_figures)
            cells = [
                f"{figure.name.split(': ')[1]} {figure.value:.4g}" for figure in best if "detection" in figure.name
            ]
            print(f"{case}, {baseline}, on {group}:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or ["skab"]:
        with tempfile.TemporaryDirectory() as temporary_directory, use_reproducible_compute():
            compare_baselines(case, Path(temporary_directory))
