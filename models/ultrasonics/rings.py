"""Rings: flaws that span whole lines, such as a groove round a tube. They show only in the level of each line.

A ring leaves the level and returns to it. A rolled joint or a drift does not return, and is nominal. An abrupt step
that does not return cannot be told from one wall of a long groove, so its deeper side is treated as a ring.
So is a change that is still under way at an end of the scan.
Levels are in micrometres, in arrays of shape `(n_lines,)`, and NaN for a line that has none.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.robust import compute_robust_std

FLANK_LINES = 5
"""The level has returned if this many lines on each side of a ring are collinear."""
FLANK_STDS = 2.0
MIN_FLANK_TOLERANCE_UM = 2.5
MAX_OFFSET_FRACTION = 0.5
"""The flanks must also differ, apart from the window's drift, by under this fraction of the ring's depth."""
MARGIN_LINES = 1
WALL_LINES_PER_TAIL_LINE = 3
"""A ring's margin is longer by a line for this many of its lines that have under half of its depth."""
MIN_RING_STDS = 6.0
OPEN_FRACTION = 0.5
"""A ring may be open if the levels depart from a straight line by this fraction of the minimum depth of a ring."""
STEP_LINES = 2
MAX_STEP_SHOULDER_FRACTION = 0.25
"""A step is abrupt if it takes `STEP_LINES`, and the level changes by under this fraction of it on either side."""
STEP_BACKGROUND_LINES = 9
"""A step is measured against the median slope of this many lines."""
STEP_RING_LINES = 4
"""The lines on the deeper side of a step that are treated as a ring."""
PLATEAU_LINES = 12
"""The level has settled at an end of the scan if this many lines there are collinear."""


class Rings(NamedTuple):
    """The rings of a window, in arrays of shape `(n_lines,)`."""

    is_ring: Array
    steps_um: Array
    """The permanent change of the nominal level from the previous line."""


def create_empty_rings(line_count: int) -> Rings:
    """Return `line_count` lines without a ring."""
    return Rings(np.zeros(line_count, bool), np.zeros(line_count))


def _select_levels(levels_um: Array, rings: Rings) -> tuple[Array, Array]:
    """Return the lines that have a level and are not in `rings`, and their levels without the steps."""
    lines = np.flatnonzero(np.isfinite(levels_um) & ~rings.is_ring)
    return lines, (levels_um - rings.steps_um.cumsum())[lines]


def _estimate_noise(levels_um: Array) -> float:
    return compute_robust_std(np.diff(levels_um, 2) / np.sqrt(6))


def _compute_flank_tolerance(levels_um: Array) -> float:
    return max(FLANK_STDS * _estimate_noise(levels_um), MIN_FLANK_TOLERANCE_UM)


def _find_first_ring(lines: Array, levels_um: Array, min_depth_um: float) -> slice | None:
    """Return the lines between the first, and then closest, two collinear flanks that have a ring between them."""
    if len(lines) <= 2 * FLANK_LINES:
        return None
    flanks = sliding_window_view(np.arange(len(lines)), FLANK_LINES)
    after, before = np.tril_indices(len(flanks), -FLANK_LINES - 1)
    rows = np.hstack([flanks[before], flanks[after]])
    offsets = lines - lines[rows].mean(1, keepdims=True)
    deviations = levels_um - levels_um[rows].mean(1, keepdims=True)
    flank_offsets = np.take_along_axis(offsets, rows, 1)
    slopes = (flank_offsets * np.take_along_axis(deviations, rows, 1)).sum(1) / np.square(flank_offsets).sum(1)
    deviations -= slopes[:, None] * offsets

    noise_um = _estimate_noise(levels_um)
    flank_errors = np.take_along_axis(deviations, rows, 1).std(1)
    indices = np.arange(len(lines))
    is_inside = (indices >= before[:, None] + FLANK_LINES) & (indices < after[:, None])
    depths = (np.abs(deviations) * is_inside).max(1)
    drift = np.median(
        (levels_um[FLANK_LINES:] - levels_um[:-FLANK_LINES]) / (lines[FLANK_LINES:] - lines[:-FLANK_LINES])
    )
    has_returned = np.abs(slopes - drift) * (lines[after] - lines[before]) < MAX_OFFSET_FRACTION * depths
    is_deep = depths > max(min_depth_um, MIN_RING_STDS * noise_um)
    pairs = np.flatnonzero(is_deep & has_returned & (flank_errors < _compute_flank_tolerance(levels_um)))
    if not len(pairs):
        return None
    pair = pairs[after[pairs] == after[pairs[0]]][-1]
    wall_count = np.count_nonzero(is_inside[pair] & (np.abs(deviations[pair]) < depths[pair] / 2))
    margin = MARGIN_LINES + min(int(wall_count) // WALL_LINES_PER_TAIL_LINE, FLANK_LINES - MARGIN_LINES - 1)
    return slice(lines[before[pair] + FLANK_LINES - 1] + 1 - margin, lines[after[pair]] + margin)


def add_closed_rings(levels_um: Array, rings: Rings, min_depth_um: float) -> Rings:
    """Return `rings` with those in `levels_um` that are at least `min_depth_um` deep or high, and have both flanks."""
    rings = rings._replace(is_ring=rings.is_ring.copy())
    while lines := _find_first_ring(*_select_levels(levels_um, rings), min_depth_um):
        rings.is_ring[lines] = True
    return rings


def _count_unsettled_lines(lines: Array, levels_um: Array, min_depth_um: float) -> int:
    """Return the number of leading `levels_um` before the first plateau, if they depart from it by `min_depth_um`."""
    tolerance_um = _compute_flank_tolerance(levels_um)
    for start in range(len(lines) - PLATEAU_LINES + 1):
        plateau = slice(start, start + PLATEAU_LINES)
        deviations = levels_um - np.polyval(np.polyfit(lines[plateau], levels_um[plateau], 1), lines)
        if deviations[plateau].std() < tolerance_um:
            min_depth_um = max(min_depth_um, MIN_RING_STDS * _estimate_noise(levels_um))
            return start + MARGIN_LINES if np.abs(deviations[:start]).max(initial=0) > min_depth_um else 0
    return 0


def add_cut_rings(levels_um: Array, rings: Rings, min_depth_um: float, edges: tuple[bool, bool]) -> Rings:
    """Return `rings` with those that an end of the scan cuts. The parameters are those of `add_steps`."""
    lines, levels_um = _select_levels(levels_um, rings)
    is_ring = rings.is_ring.copy()
    if edges[0] and (count := _count_unsettled_lines(lines, levels_um, min_depth_um)):
        is_ring[: lines[count]] = True
    if edges[1] and (count := _count_unsettled_lines(lines[::-1], levels_um[::-1], min_depth_um)):
        is_ring[lines[-count] :] = True
    return rings._replace(is_ring=is_ring)


def has_open_ring(levels_um: Array, rings: Rings, min_depth_um: float) -> bool:
    """Return whether the lines of `levels_um` outside `rings` may hold the start of a ring of `min_depth_um`."""
    lines, levels_um = _select_levels(levels_um, rings)
    if len(lines) <= FLANK_LINES:
        return False
    deviations = levels_um - np.polyval(np.polyfit(lines, levels_um, 1), lines)
    return bool(
        np.abs(deviations).max() > OPEN_FRACTION * max(min_depth_um, MIN_RING_STDS * _estimate_noise(levels_um))
    )


def _measure_steps(lines: Array, levels_um: Array, min_depth_um: float) -> Array:
    """Return the height of the abrupt step from each of `lines` to the one `STEP_LINES` later, or else 0."""
    spans = lines[STEP_LINES:] - lines[:-STEP_LINES]
    changes = levels_um[STEP_LINES:] - levels_um[:-STEP_LINES]
    changes -= spans * median_filter(changes / spans, STEP_BACKGROUND_LINES, mode="mirror")
    padded = np.pad(np.abs(changes), STEP_LINES)
    shoulders = np.maximum(padded[: len(changes)], padded[-len(changes) :])
    is_step = np.abs(changes) > max(min_depth_um, MIN_RING_STDS * _estimate_noise(levels_um))
    is_step &= shoulders < MAX_STEP_SHOULDER_FRACTION * np.abs(changes)
    return np.asarray(changes * (is_step & (spans <= FLANK_LINES)))  # The level may drift across a longer gap.


def add_steps(levels_um: Array, rings: Rings, min_depth_um: float, stop_line: int, edges: tuple[bool, bool]) -> Rings:
    """Return `rings` with the deeper side of each abrupt step.

    Args:
        levels_um: The level of each line.
        rings: The rings that are already known.
        min_depth_um: The minimum height of a step.
        stop_line: Steps from this line on are left for a later window.
        edges: Whether the window's first and last lines are those of the scan. A ring that reaches one is whole.
    """
    rings = Rings(rings.is_ring.copy(), rings.steps_um.copy())
    while True:
        lines, levels = _select_levels(levels_um, rings)
        if len(lines) <= FLANK_LINES:
            return rings
        changes = _measure_steps(lines, levels, min_depth_um)
        steps = np.flatnonzero(changes)
        if not len(steps) or lines[steps[0]] >= stop_line:
            return rings
        index = steps[0] + np.abs(changes[steps[0] : steps[0] + STEP_LINES]).argmax()
        far_walls = steps[changes[steps] < 0]
        if changes[index] > 0 and len(far_walls):  # A groove on a slope that is not straight.
            start = lines[index] + 1
            stop = lines[far_walls[0] + STEP_LINES] + MARGIN_LINES
        elif changes[index] > 0:
            start = lines[index] + 1
            stop = len(levels_um) if edges[1] else lines[index + STEP_LINES] + STEP_RING_LINES
            rings.steps_um[stop : stop + 1] += changes[index]
        else:
            start = 0 if edges[0] else max(lines[index] + 1 - STEP_RING_LINES, 0)
            stop = lines[index + STEP_LINES]
            rings.steps_um[start] += changes[index]
        rings.is_ring[start:stop] = True
