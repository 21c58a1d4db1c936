"""CSDI's imputation of a known series."""

import numpy as np
import pytest

from offnominal.models.compute import fork_seeded_rng
from offnominal.models.ultrasonics.csdi import Csdi

INDICES = np.arange(20_000)
CLEAN = 1.4 * np.sin(INDICES / 2.5 + np.sin(INDICES / 150))
NOISY = CLEAN + np.random.default_rng(0).normal(0, 0.2, len(INDICES))
IS_SHORT_GAP = INDICES % 400 < 24
IS_LONG_GAP = (INDICES > 10_000) & (INDICES < 11_000)
IS_MISSING = IS_SHORT_GAP | IS_LONG_GAP


def sample_series(conditional):
    series = np.where(IS_MISSING, np.nan, NOISY)
    with fork_seeded_rng(0):
        csdi = Csdi(conditional)
    csdi.fit(series, step_count=150, learning_rate=0.02, seed=0)
    return csdi.impute(series, seed=0)


@pytest.fixture(scope="module")
def samples():
    return sample_series(conditional=True)


def compute_short_gap_error(samples):
    return np.abs(samples.mean(0) - CLEAN)[IS_SHORT_GAP & ~IS_LONG_GAP].mean()


def test_vibration_is_continued_across_short_gaps(samples):
    assert compute_short_gap_error(samples) < 0.25 * np.abs(CLEAN).mean()


def test_observed_values_are_kept(samples):
    np.testing.assert_array_equal(samples[0, ~IS_MISSING], NOISY[~IS_MISSING])


@pytest.mark.parametrize("is_gap", [IS_SHORT_GAP & ~IS_LONG_GAP, IS_LONG_GAP], ids=["short", "long"])
def test_spread_of_the_samples_matches_their_error(samples, is_gap):
    error_variance = np.square(samples.mean(0) - NOISY)[is_gap].mean()
    assert np.sqrt(samples.var(0)[is_gap].mean() / error_variance) == pytest.approx(1, abs=0.35)


def test_unconditional_model_is_less_accurate(samples):
    assert compute_short_gap_error(sample_series(conditional=False)) > 2 * compute_short_gap_error(samples)
