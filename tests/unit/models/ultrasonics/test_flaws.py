"""Flaw points, regions and sizes on hand-built depth maps."""

from itertools import product

import numpy as np
import pytest

from offnominal.models.arrays import select_rows
from offnominal.models.ultrasonics.flaws import (
    LINK_DISTANCE,
    DepthMap,
    find_dropouts,
    find_flaw_points,
    group_into_regions,
)
from offnominal.models.ultrasonics.sizing import measure_extent, measure_flaws

ASCANS_PER_LINE = 32
SHAPE = (24, ASCANS_PER_LINE)
LOST = (np.nan, 0.05)


def find_flaws(*patches):
    """Each patch is a region and its (depth, relative amplitude). The first line is padding, so it is line -1."""
    depth_um = np.zeros(SHAPE)
    amplitude = np.ones(SHAPE)
    for region, (patch_depth_um, patch_amplitude) in patches:
        depth_um[region] = patch_depth_um
        amplitude[region] = patch_amplitude
    depth_map = DepthMap(depth_um, np.ones(SHAPE), np.ones(SHAPE), amplitude, is_degraded=amplitude < 0.6)
    points, _ = find_flaw_points(depth_map, find_dropouts(np.isfinite(depth_um)), noise_um=2, limit_um=100)
    regions = group_into_regions(points.indices, ASCANS_PER_LINE, is_helical=True)
    return [flaw for rows in regions for flaw in measure_flaws(select_rows(points, rows), ASCANS_PER_LINE, True, 100)]


def find_depths(*patches):
    return [flaw.depth_um for flaw in find_flaws(*patches)]


@pytest.mark.parametrize(
    "patches",
    [
        [(np.s_[:], (19, 1))],
        [(np.s_[4, 10], (150, 1))],
        [(np.s_[4, 10:20], (-150, 0.5))],
        [(np.s_[4, 10:20], (-150, 0.5)), (np.s_[5, 12:18], (-400, 0.5))],
        [(np.s_[4, 5:25], LOST)],
        [(np.s_[4, 9:], LOST), (np.s_[5:8], LOST), (np.s_[8, :20], LOST)],
        [(np.s_[4, 5:25], LOST), (np.s_[5, 12:18], (-400, 0.5))],
    ],
    ids=["shallow", "spike", "bubble", "two bubbles", "couplant", "couplant for lines", "bubble beside couplant"],
)
def test_transients_are_not_flaws(patches):
    assert find_flaws(*patches) == []


@pytest.mark.parametrize("region", [np.s_[4, 10:15], np.s_[2:7, 10]], ids=["one_line", "one_position"])
def test_thin_crack_is_sized(region):
    assert find_depths((region, (150, 1))) == [150]


@pytest.mark.parametrize("echo", [LOST, (0, 0.4), (80, 0.2)], ids=["lost", "weak", "too weak to size"])
def test_recurrent_degraded_echo_is_unsized(echo):
    (flaw,) = find_flaws((np.s_[4:7, 10:13], echo))
    assert (flaw.depth_um, flaw.line, flaw.position) == (None, 4, 11)


def test_extent_includes_walls_that_lost_the_echo():
    (flaw,) = find_flaws((np.s_[3:12, 8:20], LOST), (np.s_[5:10, 11:17], (150, 1)))
    assert flaw.depth_um == 150
    assert flaw.extent == (2, 10, 8, 19, 9, 12)


def test_shallow_floor_with_lost_walls_is_sized():
    assert find_depths((np.s_[3:12, 8:20], LOST), (np.s_[5:10, 11:17], (60, 1))) == [60]


@pytest.mark.parametrize("crack", [np.s_[5:9, 13], np.s_[10:20, 13]], ids=["inside", "leaving"])
def test_shallow_floor_does_not_size_a_crack(crack):
    assert find_depths((np.s_[4:10, 10:18], (60, 1)), (crack, LOST)) == [None]


def test_shallow_rim_does_not_size_a_deeper_pit():
    assert find_depths((np.s_[3:12, 8:20], (30, 0.7)), (np.s_[4:11, 9:19], (120, 0.2))) == [None]


def test_pit_and_adjacent_protrusion_are_both_sized():
    assert find_depths((np.s_[4:9, 10:15], (150, 1)), (np.s_[4:9, 15:20], (-200, 1))) == [150, -200]


@pytest.mark.parametrize("sign", [1, -1])
def test_depth_is_the_floor_without_outliers_or_walls(sign):
    walls = (np.s_[3:12, 8:20], (sign * 60, 1))
    floor = (np.s_[5:10, 11:17], (sign * 150, 1))
    assert find_depths(walls, floor, (np.s_[6, 12:15], (sign * 400, 1))) == [sign * 150]


@pytest.mark.parametrize("stride", [1, ASCANS_PER_LINE], ids=["positions", "lines"])
@pytest.mark.parametrize(("distance", "region_count"), [(LINK_DISTANCE, 1), (LINK_DISTANCE + 1, 2)])
def test_points_within_the_link_distance_are_one_region(stride, distance, region_count):
    indices = np.array([5, 5 + distance * stride])
    assert len(group_into_regions(indices, ASCANS_PER_LINE, is_helical=True)) == region_count


def test_rotary_jitter_does_not_split_a_notch():
    indices = 3600 * np.arange(6) + [100, 102, 99, 118, 120, 117]
    assert len(group_into_regions(indices, 3600, is_helical=True)) == 1


def test_parallel_notches_stay_separate():
    indices = np.sort(np.append(3600 * np.arange(12) + 100, 3600 * np.arange(3, 8) + 110))
    assert len(group_into_regions(indices, 3600, is_helical=True)) == 2


@pytest.mark.parametrize(("is_helical", "region_count"), [(True, 1), (False, 2)])
def test_only_helical_regions_cross_the_seam(is_helical, region_count):
    indices = np.array([ASCANS_PER_LINE - 1, ASCANS_PER_LINE])
    assert len(group_into_regions(indices, ASCANS_PER_LINE, is_helical)) == region_count


@pytest.mark.parametrize("is_helical", [True, False])
@pytest.mark.parametrize("line_count", [1, 3])
def test_extent_of_every_rectangle_is_exact(is_helical, line_count):
    for first_position, position_count in product(range(ASCANS_PER_LINE), range(1, ASCANS_PER_LINE + 1)):
        if not is_helical and first_position + position_count > ASCANS_PER_LINE:
            continue
        indices = ASCANS_PER_LINE * np.arange(2, 2 + line_count)[:, None] + first_position + np.arange(position_count)
        extent = measure_extent(indices.ravel(), ASCANS_PER_LINE, is_helical)
        expected = (first_position, line_count, position_count)
        assert (extent.first_position, extent.line_count, extent.position_count) == expected


@pytest.mark.parametrize(
    ("is_helical", "first_position", "slope"),
    [(False, 2, 3), (False, 29, -3), (True, 2, 3), (True, 29, -3), (True, 20, 3), (True, 10, -3)],
)
def test_diagonal_crack_spans_all_of_its_lines(is_helical, first_position, slope):
    indices = first_position + np.arange(8) * (ASCANS_PER_LINE + slope)
    assert measure_extent(indices, ASCANS_PER_LINE, is_helical).line_count == 8
