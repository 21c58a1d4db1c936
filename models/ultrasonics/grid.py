"""The grid on which the surface is modelled. A cell is a few adjacent A-scans of one line."""

import math

import numpy as np
from scipy.interpolate import make_interp_spline

from offnominal.models.arrays import Array

MAX_CELLS_PER_LINE = 600


class CellGrid:
    """Divides lines of `position_count` A-scans evenly into at most `MAX_CELLS_PER_LINE` cells.

    If `is_helical`, the end of each line is adjacent to the start of the next.
    """

    def __init__(self, position_count: int, is_helical: bool) -> None:
        self.position_count = position_count
        self.is_helical = is_helical
        width = math.ceil(position_count / MAX_CELLS_PER_LINE)
        self.cell_count = math.ceil(position_count / width)
        edges = np.arange(self.cell_count + 1) * position_count // self.cell_count
        self._starts = edges[:-1]
        self._widths = np.diff(edges)

    def compute_fractions(self, mask: Array) -> Array:
        """Return the fraction of each cell in which `mask`, shape `(n_lines, position_count)`, is True."""
        return np.asarray(np.add.reduceat(mask, self._starts, axis=1, dtype=float) / self._widths)

    def compute_means(self, values: Array) -> Array:
        """Return each cell's mean of `values`, shape `(n_lines, position_count)`; NaN if under half of it is finite."""
        is_finite = np.isfinite(values)
        fractions = self.compute_fractions(is_finite)
        sums = np.add.reduceat(np.where(is_finite, values, 0), self._starts, axis=1)
        return np.asarray(sums / np.where(fractions >= 0.5, fractions * self._widths, np.nan))

    def compute_medians(self, values: Array) -> Array:
        """Return each cell's median of `values`, shape `(n_lines, position_count)`, ignoring NaN."""
        offsets = np.arange(self._widths.max())
        cells = values.take(self._starts[:, None] + offsets, axis=1, mode="clip")
        cells[:, offsets >= self._widths[:, None]] = np.nan
        cells.sort(axis=2)  # NaN sorts last.
        counts = np.isfinite(cells).sum(2, keepdims=True)
        middle = np.take_along_axis(cells, np.concatenate([(counts - 1) // 2, counts // 2], axis=2), axis=2)
        return np.asarray(middle.mean(2))

    def repeat_cells(self, cells: Array) -> Array:
        """Return the value in `cells`, shape `(n_lines, cell_count)`, of each A-scan's cell."""
        return cells.repeat(self._widths, axis=1)

    def interpolate_cells(self, cells: Array, degree: int = 1) -> Array:
        """Return the spline of `degree` through the finite `cells`, shape `(n_lines, cell_count)`, at each A-scan."""
        centres = (np.arange(self.cell_count) + 0.5) * self.position_count / self.cell_count - 0.5
        return np.asarray(make_interp_spline(centres, cells, k=degree, axis=1)(np.arange(self.position_count)))
