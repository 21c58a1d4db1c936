"""The operating-point regression, on known functions."""

import numpy as np

from offnominal.models.engines.config import DetectorConfig, scale_to_learning_period
from offnominal.models.engines.regimes import fit_condition_space, locate_steady_conditions
from offnominal.models.engines.regression import fit_regression

CONFIG = scale_to_learning_period(DetectorConfig(), 600)


def fit_steady_regression(conditions, signals, assets, probes):
    space = fit_condition_space(conditions, signals, CONFIG.regression)
    located, probed = (locate_steady_conditions(rows, space, CONFIG.regression) for rows in (conditions, probes))
    folds = np.arange(len(assets)) % 5
    return fit_regression(located, signals, assets, folds, space, np.zeros(1), CONFIG.regression).model.predict(probed)


def test_regression_ignores_asset_offsets(random):
    assets = np.repeat(np.arange(4), 500)
    conditions = random.uniform(0, 1, (2000, 1)) + assets[:, None] / 2  # each asset runs elsewhere
    signals = np.sin(2 * conditions) + np.array([3, -3, 3, -3])[assets, None] + random.normal(0, 0.01, (2000, 1))
    probes = np.array([[0.3], [1.2], [2.2], [5.0]])
    prediction = fit_steady_regression(conditions, signals, assets, probes)
    np.testing.assert_allclose(prediction.expected[:3], np.sin(2 * probes[:3]), atol=0.02)
    assert prediction.leverage[3] > 100 * prediction.leverage[:3].max()


def test_regression_learns_effect_of_switch_that_depends_on_operating_point(random):
    conditions = np.column_stack([random.uniform(0, 1, 4000), random.random(4000) < 0.2])
    signals = (3 + conditions[:, 1:]) * conditions[:, :1] + random.normal(0, 0.01, (4000, 1))
    probes = np.array([[0.2, 0], [0.2, 1], [0.8, 0], [0.8, 1]])
    prediction = fit_steady_regression(conditions, signals, np.zeros(4000, int), probes)
    np.testing.assert_allclose(prediction.expected[:, 0], [0.6, 0.8, 2.4, 3.2], atol=0.02)
