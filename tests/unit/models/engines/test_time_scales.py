"""The exponential means, against pandas and simulated noise."""

import numpy as np
import pandas as pd
import pytest

from offnominal.models.engines import baseline, time_scales
from offnominal.models.engines.config import DetectorConfig, scale_to_learning_period
from offnominal.models.engines.time_scales import TimeScale
from offnominal.models.engines.whitening import compute_noise_gains

CONFIG = scale_to_learning_period(DetectorConfig(), 600)


def compute_means(residuals, variances):
    count = len(residuals)
    is_true = np.ones(count, bool)
    frames = baseline.BaselineResiduals(
        residuals[:, None].astype(np.float32), np.zeros((count, 1)), variances[:, None].astype(np.float32),
        np.zeros(count), ~is_true, ~is_true, np.zeros(count, np.float32),
    )  # fmt: skip
    inputs = time_scales.WindowInputs(np.zeros((count, 1), np.float32), np.ones(count), is_true, ~is_true, ~is_true)
    states = time_scales.create_window_state(1, 1, 1)
    return time_scales.update_windows(states, np.zeros(count, int), frames, inputs, np.inf, CONFIG)


@pytest.mark.parametrize("scale", [TimeScale.SHORT, TimeScale.MEDIUM, TimeScale.LONG])
def test_window_is_precision_weighted_ewma(random, scale):
    residuals = random.normal(size=500)
    variances = random.uniform(0.1, 10, 500)
    smoothed = (
        pd.DataFrame([residuals / variances, 1 / variances]).T.ewm(com=time_scales.get_spans(CONFIG)[scale]).mean()
    )
    means = compute_means(residuals, variances).means[:, scale, 0]
    np.testing.assert_allclose(means, smoothed[0] / smoothed[1], atol=1e-4)


def test_noise_gains_match_simulated_white_noise(random):
    residuals = compute_means(random.normal(size=400_000), np.ones(400_000))
    variances = np.var((residuals.means / residuals.stds)[3000:, :, 0], axis=0)
    np.testing.assert_allclose(variances, compute_noise_gains(time_scales.get_spans(CONFIG)), rtol=0.2)
