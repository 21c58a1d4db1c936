"""Rings and steps in hand-built series of line levels."""

import numpy as np
import pytest

from offnominal.models.ultrasonics.rings import (
    add_closed_rings,
    add_cut_rings,
    add_steps,
    create_empty_rings,
    has_open_ring,
)

LINES = np.arange(80)
MIN_DEPTH_UM = 50
NO_RINGS = create_empty_rings(len(LINES))
ROLLED_JOINT = 400 * (0.5 - 0.5 * np.cos(np.pi * ((LINES - 30) / 20).clip(0, 1)))


def build_levels(shape, slope=0.0):
    return 8000 + slope * LINES + shape + np.random.default_rng(0).normal(0, 0.5, len(LINES))


def build_groove(start, stop, depth_um=150):
    return depth_um * ((start <= LINES) & (stop > LINES))


def find_ring_lines(levels_um, edges=(False, False)):
    rings = add_steps(levels_um, add_closed_rings(levels_um, NO_RINGS, MIN_DEPTH_UM), MIN_DEPTH_UM, len(LINES), edges)
    return np.flatnonzero(add_cut_rings(levels_um, rings, MIN_DEPTH_UM, edges).is_ring).tolist()


@pytest.mark.parametrize("slope", [0, 40])
@pytest.mark.parametrize("depth_um", [150, -150])
@pytest.mark.parametrize("stop", [11, 20, 70])
def test_square_groove_is_found_with_a_line_of_margin(stop, depth_um, slope):
    assert find_ring_lines(build_levels(build_groove(10, stop, depth_um), slope)) == list(range(9, stop + 1))


def test_rounded_groove_includes_its_tails():
    groove = 150 * np.cos(np.pi / 2 * ((LINES - 40) / 20).clip(-1, 1)) ** 2
    assert set(find_ring_lines(build_levels(groove))) >= set(np.flatnonzero(groove > 8))


def test_square_groove_within_a_rolled_joint_is_found():
    lines = find_ring_lines(build_levels(ROLLED_JOINT + build_groove(37, 43)))
    assert set(range(37, 43)) <= set(lines) <= set(range(35, 46))


def test_land_between_two_grooves_is_not_a_ring():
    levels_um = build_levels(build_groove(10, 30) + build_groove(45, 65))
    assert find_ring_lines(levels_um) == [*range(9, 31), *range(44, 66)]


@pytest.mark.parametrize(
    "shape",
    [ROLLED_JOINT, ROLLED_JOINT / 4, -2.0 * LINES, 0.1 * (LINES - 40) ** 2],
    ids=["joint", "low joint", "drift", "bow"],
)
def test_smooth_change_that_does_not_return_is_not_a_ring(shape):
    assert find_ring_lines(build_levels(shape), edges=(True, True)) == []


@pytest.mark.parametrize(("start", "stop"), [(0, 6), (70, 80)])
def test_groove_cut_by_an_end_of_the_scan_is_found(start, stop):
    lines = find_ring_lines(build_levels(build_groove(start, stop)), edges=(True, True))
    assert set(range(start, stop)) <= set(lines) <= set(range(start - 1, stop + 1))


@pytest.mark.parametrize("centre", [0, 79])
def test_rounded_groove_cut_by_an_end_of_the_scan_is_found(centre):
    groove = 150 * np.cos(np.pi / 2 * ((LINES - centre) / 10).clip(-1, 1)) ** 2
    assert set(find_ring_lines(build_levels(groove), edges=(True, True))) >= set(np.flatnonzero(groove > 15))


def test_abrupt_step_is_a_ring_on_its_deeper_side():
    lines = find_ring_lines(build_levels(build_groove(40, 80)))
    assert set(range(40, 44)) <= set(lines) <= set(range(39, 46))


@pytest.mark.parametrize(("shape", "expected"), [(build_groove(70, 80), True), (3.0 * LINES, False)])
def test_ring_is_open_until_the_level_returns(shape, expected):
    assert has_open_ring(build_levels(shape), NO_RINGS, MIN_DEPTH_UM) is expected
