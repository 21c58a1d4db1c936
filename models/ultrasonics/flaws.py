"""The A-scans of flaws, and their connected regions. Depths are in micrometres, positive away from the probe.

An A-scan belongs to a flaw if its echo is off the nominal surface, or if it is degraded (lost, weak or doubled) at the
same position as on a neighbouring line. A bubble or a loss of couplant lasts for a time, and does not recur there.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from offnominal.models.arrays import Array, group_row_indices

MIN_INDICATION_UM = 20.0
NOISE_STDS = 4.5
NOMINAL_STDS = 3.0
"""A depth counts if it exceeds `MIN_INDICATION_UM`, and these multiples of the noise and of the nominal's deviation."""
MAX_THRESHOLD_FRACTION = 0.6
"""The nominal's deviation raises that threshold to at most this fraction of the reporting limit."""
MIN_CONFIRMATION_TOLERANCE_UM = 10.0
CONFIRMATION_STDS = 3.0
MIN_DEEP_NEIGHBOURS = 2
MIN_RAISED_NEIGHBOURS = 4
"""Of 8, to confirm a depth. A crack may be one A-scan wide, but a bubble, which is raised, fills one line."""
RECURRENCE_DIVISOR = 720
"""Positions of adjacent lines are the same if they differ by at most one, or by a line's length over this."""
LINK_DISTANCE = 3
"""Points up to this many lines and positions apart are one flaw, so that a bubble does not split it."""
JITTER_DIVISOR = 144
"""Mutually nearest points of adjacent lines are linked up to a line's length over this, to allow for rotary jitter."""


class DepthMap(NamedTuple):
    """A strip with one more line at each end, in arrays of shape `(n_lines + 2, ascans_per_line)`."""

    depth_um: Array
    """NaN where there is no echo."""
    nominal_std_um: Array
    support: Array
    relative_amplitude: Array
    is_degraded: Array


class FlawPoints(NamedTuple):
    """A-scans that belong to flaws, in arrays of shape `(n_points,)`."""

    indices: Array
    """A-scan indices, increasing."""
    depths_um: Array
    """NaN if the echo is lost, or is on the nominal surface."""
    confirmed_depths_um: Array
    """The mean with the neighbours that confirm the depth, or NaN if it is not confirmed."""
    nominal_stds_um: Array
    supports: Array
    relative_amplitudes: Array
    is_recurrent: Array
    """Whether the echo is degraded both here and on a neighbouring line."""


def create_empty_points() -> FlawPoints:
    """Return no points, with the dtypes of `find_flaw_points`."""
    values = np.zeros(0, np.float32)
    return FlawPoints(np.zeros(0, np.int64), values, values, values, values, values, np.zeros(0, bool))


def _confirm_depths(depth_um: Array, is_off_surface: Array, tolerance_um: Array) -> tuple[Array, Array]:
    """Compare each depth in `is_off_surface` with its 8 neighbours. Return the confirmed depths, and the outliers."""
    ascans_per_line = depth_um.shape[1]
    indices = np.flatnonzero(is_off_surface)
    padded = np.pad(np.where(is_off_surface, depth_um, 0).ravel(), ascans_per_line + 1)
    steps = np.arange(3)
    neighbourhoods = padded[indices[:, None] + (ascans_per_line * steps[:, None] + steps).ravel()]
    depths = depth_um.take(indices)
    has_same_sign = neighbourhoods * depths[:, None] > 0
    agrees = has_same_sign & (np.abs(neighbourhoods - depths[:, None]) < tolerance_um.take(indices)[:, None])
    is_confirmed = agrees.sum(1) > np.where(depths > 0, MIN_DEEP_NEIGHBOURS, MIN_RAISED_NEIGHBOURS)
    confirmed_um = np.full(depth_um.shape, np.nan)
    confirmed_um.flat[indices] = np.where(is_confirmed, (neighbourhoods * agrees).sum(1) / agrees.sum(1), np.nan)
    is_outlier = np.zeros(depth_um.shape, bool)
    is_outlier.flat[indices] = has_same_sign.sum(1) <= np.where(depths > 0, 1, MIN_RAISED_NEIGHBOURS - 1)
    return confirmed_um, is_outlier


def _find_adjacent(mask: Array) -> Array:
    """Return where `mask` is True at the same position of the previous or the next line."""
    radius = max(mask.shape[1] // RECURRENCE_DIVISOR, 1)
    widened = np.pad(maximum_filter1d(mask, 2 * radius + 1, axis=1), ((1, 1), (0, 0)))
    return np.asarray(widened[:-2] | widened[2:])


def find_dropouts(has_echo: Array) -> Array:
    """Return the runs of at least a line without any echo in `has_echo`, shape `(n_lines, ascans_per_line)`."""
    size = has_echo.shape[1] | 1
    return np.asarray(maximum_filter1d(minimum_filter1d(~has_echo.ravel(), size), size).reshape(has_echo.shape))


def find_flaw_points(
    depth_map: DepthMap, is_dropout: Array, noise_um: float, limit_um: float
) -> tuple[FlawPoints, Array]:
    """Find the A-scans of a strip that belong to flaws.

    Args:
        depth_map: The strip with one more line at each end.
        is_dropout: Where the couplant was lost for whole lines, of the same shape.
        noise_um: The standard deviation of the depths of nominal A-scans.
        limit_um: The reporting limit.

    Returns:
        The points, with flat indices from the start of the strip; and a mask of the strip's isolated outliers, such as
        bubbles and electrical spikes, shape `(n_lines, ascans_per_line)`.
    """
    depth_um = depth_map.depth_um
    threshold_um = np.minimum(NOMINAL_STDS * depth_map.nominal_std_um, MAX_THRESHOLD_FRACTION * limit_um)
    is_off_surface = np.abs(depth_um) >= threshold_um.clip(np.clip(NOISE_STDS * noise_um, MIN_INDICATION_UM, limit_um))
    tolerance_um = max(CONFIRMATION_STDS * noise_um, MIN_CONFIRMATION_TOLERANCE_UM) + depth_map.nominal_std_um
    confirmed_um, is_outlier = _confirm_depths(depth_um, is_off_surface, tolerance_um)

    may_be_bubble = is_off_surface & (depth_um < 0) & np.isnan(confirmed_um)
    is_degraded = depth_map.is_degraded & ~may_be_bubble
    is_recurrent = is_degraded & ~is_dropout & _find_adjacent(is_degraded)
    is_wall = is_degraded & ~is_dropout & _find_adjacent(np.isfinite(confirmed_um))
    is_point = is_recurrent | is_wall | (is_off_surface & ~is_outlier)

    indices = np.flatnonzero(is_point[1:-1])
    padded_indices = indices + depth_um.shape[1]
    points = FlawPoints(
        indices=indices,
        depths_um=np.where(is_off_surface, depth_um, np.nan).take(padded_indices).astype(np.float32),
        confirmed_depths_um=confirmed_um.take(padded_indices).astype(np.float32),
        nominal_stds_um=depth_map.nominal_std_um.take(padded_indices).astype(np.float32),
        supports=depth_map.support.take(padded_indices).astype(np.float32),
        relative_amplitudes=depth_map.relative_amplitude.take(padded_indices).astype(np.float32),
        is_recurrent=is_recurrent.take(padded_indices),
    )
    return points, (is_outlier & ~is_point)[1:-1]


def _find_nearest(indices: Array, targets: Array) -> Array:
    """Return the row of `indices`, which is increasing, that is nearest to each of `targets`."""
    return np.searchsorted((indices[:-1] + indices[1:]) / 2, targets)


def get_link_reach(ascans_per_line: int) -> int:
    """Return the largest difference between the indices of two linked points."""
    return LINK_DISTANCE * ascans_per_line + max(LINK_DISTANCE, ascans_per_line // JITTER_DIVISOR)


def group_into_regions(indices: Array, ascans_per_line: int, is_helical: bool) -> list[Array]:
    """Return the rows of `indices` in each connected region.

    Args:
        indices: The increasing A-scan indices of flaw points, shape `(n_points,)`.
        ascans_per_line: The number of positions in a line.
        is_helical: Whether the end of a line is adjacent to the start of the next.
    """
    if not len(indices):
        return []
    rows = np.arange(len(indices))
    edges = []
    for line_step in range(LINK_DISTANCE + 1):
        step = line_step * ascans_per_line
        neighbours = _find_nearest(indices, indices + step) if step else (rows + 1).clip(max=rows[-1])
        distances = np.abs(indices[neighbours] - indices - step)
        is_linked = distances <= LINK_DISTANCE
        if step:
            is_mutual = _find_nearest(indices, indices - step)[neighbours] == rows
            is_linked |= is_mutual & (distances <= ascans_per_line // JITTER_DIVISOR)
        if not is_helical:
            is_linked &= indices[neighbours] // ascans_per_line - indices // ascans_per_line == line_step
        edges.append(np.stack([rows[is_linked], neighbours[is_linked]]))
    sources, targets = np.hstack(edges)
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(len(indices), len(indices)))
    _, labels = connected_components(graph, directed=False)
    return group_row_indices(labels)
