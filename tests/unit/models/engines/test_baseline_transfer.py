"""Transferring baselines between models whose difference is known."""

import numpy as np
import pytest

from offnominal.models.engines.baseline_transfer import BaselineReference, BaselineTransfer
from offnominal.models.engines.operating_point import AsinhTransform, Prediction

CONDITIONS = np.linspace(-1, 1, 50)[:, None]
TERMS = np.column_stack([np.ones(50), CONDITIONS])
COEFFICIENTS = np.array([[[0.02], [0.01]]])
COVARIANCES = 1e-3 * np.eye(2)[None]


def build_reference(readings, knee=1.0):
    transform = AsinhTransform(np.array([knee]))
    return BaselineReference(CONDITIONS, Prediction(transform.forward(readings), TERMS, np.zeros(50)), transform)


def predict_readings(reference, coefficients):
    return reference.transform.inverse(reference.prediction.expected + TERMS @ coefficients)


def transfer_baseline(old, new):
    return BaselineTransfer(old, new, 1e6 * np.eye(2), 1000).transfer_baselines(COEFFICIENTS, COVARIANCES)


def test_transfer_to_same_model_keeps_coefficients():
    reference = build_reference(100 + 10 * CONDITIONS)
    coefficients, _ = transfer_baseline(reference, reference)
    np.testing.assert_allclose(coefficients, COEFFICIENTS, atol=1e-8)


def test_transfer_adds_uncertainty_of_its_own_fit():
    reference = build_reference(100 + 10 * CONDITIONS)
    _, covariances = transfer_baseline(reference, reference)
    np.testing.assert_allclose(covariances, COVARIANCES + np.linalg.inv(TERMS.T @ TERMS * 1000 / 50), atol=1e-8)


@pytest.mark.parametrize("knee", [1.0, 1000.0])
def test_transfer_keeps_expected_readings_under_other_mean_and_scale(knee):
    old = build_reference(100 + 10 * CONDITIONS)
    new = build_reference(103 + 9 * CONDITIONS, knee)
    coefficients, _ = transfer_baseline(old, new)
    np.testing.assert_allclose(predict_readings(new, coefficients), predict_readings(old, COEFFICIENTS), rtol=3e-3)
