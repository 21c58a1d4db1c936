"""Whitening and imputation, against linear algebra."""

import numpy as np

from offnominal.models.engines.whitening import compute_whitening_matrix, impute_missing


def test_imputation_is_conditional_mean(random):
    root = random.normal(size=(4, 40))
    covariance = root @ root.T
    rows = np.array([[np.nan, 1.0, np.nan, -2.0]])
    impute_missing(rows, np.linalg.inv(covariance))
    expected = covariance[::2, 1::2] @ np.linalg.solve(covariance[1::2, 1::2], [1, -2])
    np.testing.assert_allclose(rows[0, ::2], expected, atol=1e-8)


def test_whitening_matrix_gives_identity_covariance(random):
    covariance = np.cov(random.normal(size=(4, 4)) @ random.normal(size=(4, 100)))
    matrix = compute_whitening_matrix(covariance)
    np.testing.assert_allclose(matrix.T @ covariance @ matrix, np.eye(4), atol=1e-9)
