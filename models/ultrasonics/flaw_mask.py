"""The cells of a window that must be left out of the nominal surface, from their residuals in micrometres."""

import numpy as np
from scipy.ndimage import find_objects, label, maximum_filter, maximum_filter1d, median_filter

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.robust import compute_robust_std

OUTLIER_STDS = 4.5
MIN_OUTLIER_UM = 30.0
"""Waviness that the stiff reference cannot follow stays under this. Smaller flaws are outliers from the trend."""
MEDIAN_LINES = 5
MEDIAN_CELLS = 9
"""Median filters of these lengths suppress chatter, and keep a wide flaw's edges."""
EDGE_STDS = 3.5
MIN_EDGE_UM = 20.0
SEED_RATIO = 1.5
"""A wide flaw is a region beyond the edge threshold that somewhere exceeds it by this factor."""
TAIL_RATIO = 3.0
"""A tail's length, over the width of the wall from the threshold to twice that depth. A parabola's is 2.4."""
MAX_TAIL_FRACTION = 0.8


def dilate_mask(mask: Array) -> Array:
    """Return `mask`, shape `(n_lines, n_cells)`, grown by one line and one cell."""
    return np.asarray(maximum_filter(mask, 3))


def find_outliers(residuals: Array, is_masked: Array, minimum_um: float) -> Array:
    """Return the dilated mask of the `residuals` that exceed `minimum_um` and the noise outside `is_masked`."""
    return dilate_mask(np.abs(residuals) > max(OUTLIER_STDS * compute_robust_std(residuals[~is_masked]), minimum_um))


def _compute_half_chord(region: Array, axis: int) -> float:
    """Return half the mean length of the runs of `region` along `axis`. The window's border does not end a run."""
    return int(np.count_nonzero(region)) / max(int(np.count_nonzero(np.diff(region, axis=axis))), 1)


def _add_tails(region: Array, core: Array, is_helical: bool) -> Array:
    """Return `region` grown along each axis in proportion to the width of its walls, which lie outside `core`."""
    sizes = []
    for axis in range(2):
        half_chord = min(_compute_half_chord(region, axis), region.shape[axis])
        tail = TAIL_RATIO * max(half_chord - _compute_half_chord(core, axis), 0)
        sizes.append(2 * round(min(tail, MAX_TAIL_FRACTION * half_chord)) + 1)
    grown = maximum_filter1d(region, sizes[0], axis=0)
    return np.asarray(maximum_filter1d(grown.ravel() if is_helical else grown, sizes[1]).reshape(region.shape))


def find_wide_flaws(residuals: Array, is_masked: Array, is_helical: bool) -> Array:
    """Return a mask of the flaws that span several lines and cells, including tails too shallow to detect.

    Args:
        residuals: From the stiff reference, shape `(n_lines, n_cells)`, NaN where missing.
        is_masked: The cells that are left out of the estimate of the noise.
        is_helical: Whether the end of a line is adjacent to the start of the next.
    """
    smoothed = median_filter(np.nan_to_num(residuals), (MEDIAN_LINES, 1), mode="mirror")
    smoothed = median_filter(smoothed.ravel(), MEDIAN_CELLS).reshape(residuals.shape)
    threshold = max(EDGE_STDS * compute_robust_std(smoothed[np.isfinite(residuals) & ~is_masked]), MIN_EDGE_UM)
    depths = np.abs(smoothed) / threshold
    labels, _ = label(depths > 1, np.ones((3, 3)))
    mask = np.zeros(residuals.shape, bool)
    for number, box in enumerate(find_objects(labels), 1):
        if depths[box][labels[box] == number].max() > SEED_RATIO:
            region = labels == number
            mask |= _add_tails(region, region & (depths > 2), is_helical)
    return dilate_mask(mask)
