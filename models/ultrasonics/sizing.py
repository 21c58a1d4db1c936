"""The depth, uncertainty and extent of a region of flaw points. Depths are in micrometres."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array, select_rows
from offnominal.models.ultrasonics.flaws import LINK_DISTANCE, FlawPoints

STRONG_AMPLITUDE = 0.7
MIN_SIZING_AMPLITUDE = 0.3
"""Relative amplitudes. A floor is sized from its strong echoes, or else from many echoes of at least this."""
MIN_WEAK_FLOOR_POINTS = 30
FLOOR_TOLERANCE_UM = 3.5
FLOOR_TOLERANCE_STDS = 1.0
MAX_FLOOR_TOLERANCE_UM = 13.0
"""The floor is the points within `FLOOR_TOLERANCE_UM`, plus this many nominal deviations, of the deepest point."""
FLOOR_PERCENTILE = 60
"""Of the floor's depths. The median would underestimate a rounded floor, whose points all lie above its bottom."""
MAX_DEPTH_OUTLIERS = 4
MAX_DEPTH_OUTLIER_FRACTION = 0.25
"""The deepest point is chosen after skipping the smaller of this fraction and `MAX_DEPTH_OUTLIERS` points."""
SIZING_STD_UM = 2.0
WEAK_SIZING_STD_UM = 8.0
"""The error of a floor's depth apart from that of the nominal surface: roughness, and averaging over the beam."""
MIN_RECURRENT_POINTS = 3
MIN_UNCONFIRMED_LINES = 3
"""A region without a depth needs `MIN_RECURRENT_POINTS` or this many lines. Two bubbles may meet by chance."""
MIN_RAISED_POINTS = 10
"""A raised region of under `MIN_UNCONFIRMED_LINES` needs this many points, even if they agree."""
LOST_AMPLITUDE = 0.3
MAX_WALL_LINES = 4
MAX_WALL_POSITIONS = 12
"""A lost echo that is further from a floor than these, or that has floor on both sides, is not on that floor's wall."""


class Extent(NamedTuple):
    """The inclusive bounds of a region, and its size. If `last_position < first_position`, it crosses the seam."""

    first_line: int
    last_line: int
    first_position: int
    last_position: int
    line_count: int
    position_count: int


@dataclass(frozen=True)
class Flaw:
    """A measured region. `line`, `position`, `nominal_std_um` and `support` are those of its deepest point.

    If it is unsized, `depth_um` and `depth_std_um` are None, and the point is its centre.
    """

    line: int
    position: int
    depth_um: float | None
    depth_std_um: float | None
    extent: Extent
    nominal_std_um: float
    support: float


class _Floor(NamedTuple):
    rows: Array
    deepest_row: int
    depth_um: float
    depth_std_um: float


def _unwrap_indices(indices: Array, ascans_per_line: int, is_helical: bool) -> tuple[Array, Array, int]:
    """Return each point's line and position after cutting a helix at the region's start, and that start position.

    A region starts after its widest gap. A ring has no gap wider than `LINK_DISTANCE`, and starts at its first A-scan.
    """
    start = 0
    if is_helical:
        positions = np.unique(indices % ascans_per_line)
        gaps = np.diff(positions, prepend=positions[-1] - ascans_per_line)
        start = int(indices[0] % ascans_per_line if gaps.max() <= LINK_DISTANCE else positions[gaps.argmax()])
    lines, positions = np.divmod(indices - start, ascans_per_line)
    return lines, positions, start


def measure_extent(indices: Array, ascans_per_line: int, is_helical: bool) -> Extent:
    """Return the extent of the increasing A-scan `indices` in a scan with `ascans_per_line` positions in a line."""
    lines, positions, start = _unwrap_indices(indices, ascans_per_line, is_helical)
    return Extent(
        first_line=int(indices[0] // ascans_per_line),
        last_line=int(indices[-1] // ascans_per_line),
        first_position=int(start + positions.min()) % ascans_per_line,
        last_position=int(start + positions.max()) % ascans_per_line,
        line_count=int(np.ptp(lines)) + 1,
        position_count=int(np.ptp(positions)) + 1,
    )


def _find_floor(region: FlawPoints, sign: int) -> _Floor | None:
    """Return the floor of the part of `region` on the side `sign` of the surface, or None if no echo gives one."""
    magnitudes = sign * region.confirmed_depths_um
    is_strong = ~(region.relative_amplitudes < STRONG_AMPLITUDE)
    is_usable = (magnitudes > 0) & ~(region.relative_amplitudes < MIN_SIZING_AMPLITUDE)
    for is_candidate, sizing_std_um in ((is_usable & is_strong, SIZING_STD_UM), (is_usable, WEAK_SIZING_STD_UM)):
        candidates = np.flatnonzero(is_candidate)
        if not len(candidates):
            continue
        outlier_count = min(MAX_DEPTH_OUTLIERS, int(MAX_DEPTH_OUTLIER_FRACTION * len(candidates)))
        deepest = candidates[np.argsort(-magnitudes[candidates], kind="stable")[outlier_count]]
        nominal_std_um = float(region.nominal_stds_um[deepest])
        tolerance_um = min(FLOOR_TOLERANCE_UM + FLOOR_TOLERANCE_STDS * nominal_std_um, MAX_FLOOR_TOLERANCE_UM)
        is_floor = magnitudes >= magnitudes[deepest] - tolerance_um
        rows = np.flatnonzero(is_floor & is_candidate)
        is_strong_floor = 2 * np.count_nonzero(is_strong[rows]) > np.count_nonzero(is_floor)
        if is_strong_floor or (sizing_std_um == WEAK_SIZING_STD_UM and len(rows) >= MIN_WEAK_FLOOR_POINTS):
            depth_um = sign * float(np.percentile(magnitudes[rows], FLOOR_PERCENTILE))
            return _Floor(rows, int(deepest), depth_um, float(np.hypot(nominal_std_um, sizing_std_um)))
    return None


def _find_enclosed(groups: Array, coordinates: Array, floor_rows: Array) -> Array:
    """Return which points have a point of `floor_rows` at both a lower and a higher coordinate in their group."""
    groups = groups - groups.min()
    lowest = np.full(groups.max() + 1, np.inf)
    highest = -lowest
    np.minimum.at(lowest, groups[floor_rows], coordinates[floor_rows])
    np.maximum.at(highest, groups[floor_rows], coordinates[floor_rows])
    return np.asarray((coordinates > lowest[groups]) & (coordinates < highest[groups]))


def _has_hidden_part(region: FlawPoints, floor: _Floor, lines: Array, positions: Array) -> bool:
    """Return whether `region` loses the echo anywhere but on the walls of `floor`, so that it may be deeper there."""
    is_hidden = _find_enclosed(lines, positions, floor.rows) | _find_enclosed(positions, lines, floor.rows)
    is_measured = np.isfinite(region.confirmed_depths_um) & ~(region.relative_amplitudes < MIN_SIZING_AMPLITUDE)
    for coordinates, reach in ((lines, MAX_WALL_LINES), (positions, MAX_WALL_POSITIONS)):
        measured = coordinates[is_measured]
        is_hidden |= (coordinates < measured.min() - reach) | (coordinates > measured.max() + reach)
    is_lost = region.is_recurrent & (region.relative_amplitudes < LOST_AMPLITUDE)
    return bool(np.count_nonzero(is_hidden & is_lost) >= MIN_RECURRENT_POINTS)


def _build_flaw(region: FlawPoints, row: int, floor: _Floor | None, extent: Extent, ascans_per_line: int) -> Flaw:
    line, position = divmod(int(region.indices[row]), ascans_per_line)
    return Flaw(
        line=line,
        position=position,
        depth_um=floor.depth_um if floor else None,
        depth_std_um=floor.depth_std_um if floor else None,
        extent=extent,
        nominal_std_um=float(region.nominal_stds_um[row]),
        support=float(region.supports[row]),
    )


def measure_flaws(region: FlawPoints, ascans_per_line: int, is_helical: bool, limit_um: float) -> list[Flaw]:
    """Return the flaws of `region`: none if it is noise, or two if it has both a pit and a protrusion.

    Args:
        region: The points of one region from `group_into_regions`.
        ascans_per_line: The number of positions in a line.
        is_helical: Whether the end of a line is adjacent to the start of the next.
        limit_um: The reporting limit. A shallower floor does not size a region that may be deeper elsewhere.
    """
    lines, positions, _ = _unwrap_indices(region.indices, ascans_per_line, is_helical)
    is_short = len(np.unique(lines)) < MIN_UNCONFIRMED_LINES
    if is_short and len(lines) < MIN_RAISED_POINTS and (region.depths_um < 0).all():
        return []
    floors = [floor for sign in (1, -1) if (floor := _find_floor(region, sign))]
    deepest = max(floors, key=lambda floor: abs(floor.depth_um), default=None)
    if deepest and (abs(deepest.depth_um) >= limit_um or not _has_hidden_part(region, deepest, lines, positions)):
        flaws = []
        for floor in floors:
            is_own = ~(region.depths_um * floor.depth_um < 0)
            extent = measure_extent(select_rows(region, is_own).indices, ascans_per_line, is_helical)
            flaws.append(_build_flaw(region, floor.deepest_row, floor, extent, ascans_per_line))
        return flaws

    is_recurrent = np.count_nonzero(region.is_recurrent) >= MIN_RECURRENT_POINTS
    is_confirmed = np.isfinite(region.confirmed_depths_um).any()
    if is_short and not is_recurrent and not is_confirmed:
        return []
    centre = int((np.abs(lines - np.median(lines)) + np.abs(positions - np.median(positions))).argmin())
    extent = measure_extent(region.indices, ascans_per_line, is_helical)
    return [_build_flaw(region, centre, None, extent, ascans_per_line)]
