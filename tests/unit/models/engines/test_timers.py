"""The event-time timers."""

import pytest

from offnominal.models.engines.config import TimingConfig
from offnominal.models.engines.timers import compute_frame_duration, update_debounce_timer, update_leaky_bucket


def test_debounce_ignores_duration_of_first_frame():
    assert update_debounce_timer(0.0, True, 3600.0) < 1e-3
    assert update_debounce_timer(2.0, True, 1.0) == 3
    assert update_debounce_timer(2.0, False, 1.0) == 0


@pytest.mark.parametrize(("level", "change", "expected"), [(5, 1, 6), (5, -2, 3), (10, 1, 10), (1, -2, 0)])
def test_leaky_bucket_stays_between_zero_and_capacity(level, change, expected):
    assert update_leaky_bucket(float(level), float(change), 10.0) == expected


@pytest.mark.parametrize(
    ("interval", "is_frame_based", "expected"), [(-5, False, 0), (3, False, 3), (60, False, 10), (60, True, 1)]
)
def test_frame_duration_is_bounded_interval_or_one_period(interval, is_frame_based, expected):
    assert compute_frame_duration(float(interval), TimingConfig(is_frame_based=is_frame_based)) == expected
