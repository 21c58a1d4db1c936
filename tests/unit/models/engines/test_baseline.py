"""Baselines, against ridge regression."""

import numpy as np
from sklearn.linear_model import Ridge

from offnominal.models.engines import baseline
from offnominal.models.engines.config import DetectorConfig, scale_to_learning_period

CONFIG = scale_to_learning_period(DetectorConfig(), 600)


def test_recursive_and_batch_baselines_equal_bayesian_regression(random):
    terms = np.column_stack([np.ones(200), random.normal(size=(200, baseline.TERM_COUNT - 1))])
    residuals = terms @ random.normal(size=(baseline.TERM_COUNT, 3)) + random.normal(size=(200, 3))
    slots = np.zeros(200, int)
    model = baseline.BaselineModel(np.ones(3), np.ones(3), np.full(3, np.inf), np.inf)
    inputs = baseline.BaselineInputs(residuals, terms, np.ones((200, 3), np.float32), np.ones(200), np.ones(200, bool))
    recursive, batch = (baseline.create_baseline_state(1, 3, 150, CONFIG.baseline) for _ in range(2))
    baseline.subtract_baselines(recursive, slots, inputs, model, CONFIG)
    baseline.fit_baselines(batch, slots[:150], residuals[:150], terms[:150], np.ones(150), CONFIG.baseline)
    scaled_terms = terms[:150] * np.sqrt(np.diag(baseline.create_prior(CONFIG.baseline)))
    oracle = Ridge(1, fit_intercept=False).fit(scaled_terms, residuals[:150]).predict(scaled_terms)
    for state in (recursive, batch):
        np.testing.assert_allclose(terms[:150] @ state["coefficients"][0], oracle, atol=1e-6)
