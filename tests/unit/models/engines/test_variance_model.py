"""The variance model, against scikit-learn and closed forms."""

import numpy as np
import pytest
import scipy.signal
from sklearn.linear_model import GammaRegressor

from offnominal.models.engines.variance_model import count_independent_values, fit_variance_model, predict_log_variances


def test_variance_model_equals_gamma_glm(random):
    features = random.normal(size=(5000, 3))
    squares = random.normal(size=(5000, 1)) ** 2 * np.exp(features @ [[1.0], [-0.5], [0]] + 2)
    model = fit_variance_model(features, squares, ridge=1e-6)
    oracle = GammaRegressor(alpha=0, tol=1e-8).fit(features, squares[:, 0])
    np.testing.assert_allclose([*model.weights[:, 0], *model.intercept], [*oracle.coef_, oracle.intercept_], atol=1e-3)


def test_prediction_does_not_extrapolate_beyond_training_features(random):
    features = random.uniform(-1, 1, (2000, 1))
    model = fit_variance_model(features, np.exp(2 * features), ridge=1e-6)
    probes = np.array([0.5, 1, 100], np.float32).reshape(3, 1, 1)
    np.testing.assert_allclose(predict_log_variances(model, probes).ravel(), [1, 2, 2], atol=0.01)


def test_missing_squares_do_not_bias_fit(random):
    features = random.uniform(-1, 1, (2000, 1))
    squares = np.exp(2 * features)
    squares[::5] = np.nan
    assert fit_variance_model(features, squares, ridge=1e-6).weights[0, 0] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_effective_sample_size_matches_autoregressive_process(random, correlation):
    series = scipy.signal.lfilter([1], [1, -correlation], random.normal(size=(100_000, 1)), axis=0)
    expected = len(series) * (1 - correlation) / (1 + correlation)
    assert count_independent_values(series)[0] == pytest.approx(expected, rel=0.15)
