"""Sensor limits, on histories with known properties."""

import numpy as np
import pytest

from offnominal.models.engines.config import DetectorConfig, scale_to_learning_period
from offnominal.models.engines.sensor_limits import estimate_update_frames, find_sentinel_bounds, fit_sensor_limits

CONFIG = scale_to_learning_period(DetectorConfig(), 600)


@pytest.mark.parametrize("fraction", [0.002, 0.1, 0.3])
@pytest.mark.parametrize("codes", [[-9999], [-1], [999.9], [65_535], [-9999, -999], [-9999, 9999]])
def test_sentinels_are_outside_bounds_whatever_their_frequency(random, fraction, codes):
    readings = random.normal(500, 20, 5000).round(1)
    column = np.where(random.random(5000) < fraction, random.choice(codes, 5000), readings)
    low, high = find_sentinel_bounds(column)
    np.testing.assert_array_equal((column < low) | (column > high), np.isin(column, codes))


@pytest.mark.parametrize("column", [[0, 1] * 50, [13.8, 13.9, 13.8] * 50, [0] * 50 + list(range(500, 550))])
def test_switches_and_zero_are_not_sentinels(column):
    assert find_sentinel_bounds(np.array(column, float)) == (-np.inf, np.inf)


def test_zero_is_valid_only_where_it_lasts_in_healthy_data(random):
    values = random.normal(100, 5, (5000, 3))
    values[::50, 0] = 0
    values[1000:1200, 1] = 0
    assert (fit_sensor_limits(values, 0, CONFIG).rest_level > 0).tolist() == [True, False, True]


def test_slow_sensor_is_held_for_two_update_periods(random):
    values = random.normal(100, 5, (1000, 2))
    values[np.arange(1000) % 4 > 0, 1] = np.nan
    assert fit_sensor_limits(values, 0, CONFIG).hold_seconds.tolist() == [0, 8]


def test_random_gaps_are_not_slow_updates(random):
    assert estimate_update_frames(np.where(random.random(1000) < 0.5, np.nan, 1)) == 1


def test_stuck_limit_is_multiple_of_longest_healthy_repeat(random):
    values = random.normal(100, 5, (1000, 2))
    values[500:505, 1] = 100
    factor = CONFIG.screening.stuck_factor
    assert fit_sensor_limits(values, 0, CONFIG).stuck_seconds.tolist() == [factor, 5 * factor]


def test_only_signals_get_gross_limit(random):
    limits = fit_sensor_limits(random.normal(100, 0.1, (1000, 2)), 1, CONFIG)
    np.testing.assert_allclose(limits.valid_max, [np.inf, 100 * CONFIG.screening.gross_factor], rtol=0.01)
