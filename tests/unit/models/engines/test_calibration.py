"""Thresholds, with the Euclidean norm in place of the networks."""

import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import Ridge

from offnominal.models.engines.calibration import (
    calibrate_thresholds,
    compute_redundancy,
    sample_rows,
    select_anomalies,
)
from offnominal.models.engines.config import ThresholdConfig
from offnominal.models.engines.time_scales import SCALE_COUNT, TimeScale

CONFIG = ThresholdConfig()
SIGNAL_COUNT = 4


class NormScorer:
    def compute_distances(self, whitened):
        return np.linalg.norm(whitened, axis=-1)


def calibrate_on_noise(random, std=1.0, window_count=1e12):
    whitened = random.normal(0, std, (50_000, SCALE_COUNT, SIGNAL_COUNT))
    scorer = NormScorer()
    window_counts = np.full(SCALE_COUNT, window_count)
    return calibrate_thresholds(scorer, whitened, scorer.compute_distances(whitened), window_counts, CONFIG).thresholds


def test_threshold_is_margin_times_percentile(random):
    expected = CONFIG.margin * scipy.stats.chi.ppf(CONFIG.percentile / 100, SIGNAL_COUNT)
    np.testing.assert_allclose(calibrate_on_noise(random), expected, rtol=0.03)


def test_threshold_is_never_within_reach_of_unit_noise(random):
    expected = scipy.stats.chi.isf(CONFIG.noise_probability, SIGNAL_COUNT)
    np.testing.assert_allclose(calibrate_on_noise(random, std=0.01), expected, rtol=1e-5)


def test_few_windows_raise_threshold(random):
    ratios = calibrate_on_noise(random, window_count=16) / calibrate_on_noise(random)
    np.testing.assert_allclose(ratios, 1 + CONFIG.small_sample_weight / 2, rtol=0.04)


def test_slow_time_scales_are_disabled_without_enough_windows(random):
    thresholds = calibrate_on_noise(random, window_count=CONFIG.min_window_count - 1)
    assert np.flatnonzero(np.isinf(thresholds)).tolist() == [TimeScale.MEDIUM, TimeScale.LONG]


def test_only_rows_far_beyond_healthy_norm_are_anomalies():
    unlabelled = np.array([[1.4, 0], [0, 1.6]])
    assert select_anomalies(unlabelled, np.eye(2), CONFIG).tolist() == [[0, 1.6]]


@pytest.mark.parametrize("row_count", [0, 9, 10, 11, 1000])
def test_sample_has_at_most_max_count_rows(row_count):
    assert min(row_count, 5) <= len(sample_rows(np.arange(row_count), 10)) <= 10


def test_redundancy_is_coefficient_of_determination(random):
    values = random.normal(size=(2000, 3)) @ [[1, 1, 0], [0, 0.5, 0], [0, 0, 1]]
    expected = Ridge(1e-9).fit(values[:, 1:], values[:, 0]).score(values[:, 1:], values[:, 0])
    assert compute_redundancy(np.cov(values.T))[0] == pytest.approx(expected)
