"""Unit conversion and downsampling."""

import numpy as np
import pytest

from offnominal.models.ultrasonics.depth import compute_depth_um, convert_um_to_tof, downsample_by_magnitude


def test_depth_is_half_the_extra_sound_path():
    assert compute_depth_um(np.array([11.0, 9.5]), np.array([10.0, 10.0]), 1480) == pytest.approx([740, -370])


def test_time_of_flight_covers_the_distance_twice():
    assert convert_um_to_tof(np.array([740.0]), 1480) == pytest.approx([1])


def test_downsampling_keeps_the_signed_extreme_of_each_bin():
    values = np.array([1, -5, 3, np.nan, np.nan, np.nan, 2])
    np.testing.assert_array_equal(downsample_by_magnitude(values, np.array([0, 2, 4, 6])), [-5, 3, np.nan, 2])
