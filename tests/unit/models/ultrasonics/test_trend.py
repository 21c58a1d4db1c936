"""The trend, compared with known surfaces."""

import numpy as np
import pytest

from offnominal.models.ultrasonics.trend import fit_trend

LINES, CELLS = np.mgrid[:30, :240]
SURFACE = 0.5 * LINES + 20 * np.sin(2 * np.pi * 3 * CELLS / 240 + LINES / 50) + 4 * np.cos(2 * np.pi * 13 * CELLS / 240)
MISSING = np.s_[8:20, 50:70]


def fit_noisy_surface(surface, is_periodic):
    cells = surface + np.random.default_rng(0).normal(0, 1.5, surface.shape)
    cells[MISSING] = np.nan
    trend = fit_trend(cells, np.zeros(cells.shape), np.zeros(240), is_periodic)
    return fit_trend(cells, trend.cells_um, np.zeros(240), is_periodic)


@pytest.mark.parametrize("is_periodic", [True, False])
def test_missing_cells_are_interpolated(is_periodic):
    assert np.abs(fit_noisy_surface(SURFACE, is_periodic).cells_um - SURFACE)[MISSING].max() < 2.5


def test_variance_matches_the_exact_posterior():
    trend = fit_noisy_surface(SURFACE, is_periodic=True)
    design = np.kron(trend.line_basis, trend.cell_basis)[:, trend.modes]
    covariance = np.linalg.inv(trend.precision_cholesky @ trend.precision_cholesky.T)
    expected = (design @ covariance * design).sum(1).reshape(SURFACE.shape)
    np.testing.assert_allclose(np.sqrt(trend.compute_variance(slice(None))), np.sqrt(expected), rtol=0.3)


def test_variance_is_largest_under_missing_cells():
    variance = fit_noisy_surface(SURFACE, is_periodic=True).compute_variance(slice(None))
    assert variance[14, 60] > 2 * variance[14, 180]


def test_chatter_is_not_followed():
    chatter = 10 * np.sin(2 * np.pi * 37 * CELLS / 240 + np.random.default_rng(1).uniform(0, 7, (30, 1)))
    assert np.abs(fit_noisy_surface(SURFACE + chatter, is_periodic=True).cells_um - SURFACE).mean() < 2
