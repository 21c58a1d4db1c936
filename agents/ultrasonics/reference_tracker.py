"""The stiff reference and the rings of an inspection, carried from each window to the next."""

from typing import NamedTuple

import numpy as np

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup
from offnominal.agents.ultrasonics.reassembly import HISTORY_LINES, LOOKAHEAD_LINES, ReassemblyBuffer
from offnominal.models.arrays import Array, concatenate_rows, select_rows
from offnominal.models.ultrasonics.alignment import find_slipping_lines
from offnominal.models.ultrasonics.depth import convert_tof_to_um
from offnominal.models.ultrasonics.flaws import MIN_INDICATION_UM
from offnominal.models.ultrasonics.grid import CellGrid
from offnominal.models.ultrasonics.reference import (
    Reference,
    find_usable_lines,
    initialize_reference,
    track_reference,
)
from offnominal.models.ultrasonics.rings import (
    Rings,
    add_closed_rings,
    add_cut_rings,
    add_steps,
    create_empty_rings,
    has_open_ring,
)

MIN_RING_UM = 25.0
"""A flaw of 100 um over half of each line changes the level by about this, and the alignment absorbs the rest of it."""
STEP_LIMIT_FRACTION = 0.5
"""Of the reporting limit: the minimum depth of a ring of which only one side is seen."""


class TrackedWindow(NamedTuple):
    """The reference of the `scanned_rows` of a window."""

    cells_um: Array
    """The median distance in each cell, shape `(n_lines, n_cells)`."""
    reference: Reference
    rings: Rings
    is_open: bool
    """Whether the strip may hold part of a ring whose end has not arrived."""


class ReferenceTracker:
    """Tracks the reference of a scan with `setup`.

    Attributes:
        previous: The reference of the line before the window, or None until there is an echo.
        rings: Those already found in the window's first `HISTORY_LINES + LOOKAHEAD_LINES` rows.
    """

    def __init__(self, setup: AcquisitionSetup) -> None:
        self._setup = setup
        self._grid = CellGrid(setup.ascans_per_line, setup.is_helical)
        self._min_ring_um = min(MIN_RING_UM, setup.reporting_limit_um)
        self._min_step_um = max(STEP_LIMIT_FRACTION * setup.reporting_limit_um, MIN_INDICATION_UM)
        self.previous: Reference | None = None
        self.rings = create_empty_rings(HISTORY_LINES + LOOKAHEAD_LINES)

    def track_window(self, buffer: ReassemblyBuffer, is_last: bool) -> TrackedWindow | None:
        """Return the reference of `buffer`, or None if it has no echo. `is_last` is whether the scan ends in it."""
        rows = buffer.scanned_rows
        tof_us = buffer.split_lines(buffer.tof_us)[rows]
        cells_um = self._grid.compute_medians(convert_tof_to_um(tof_us, self._setup.sound_speed_m_s))
        if np.isnan(cells_um).all():
            self.previous = None
            return None
        if self.previous is None:
            self.previous = initialize_reference(cells_um, self._grid)
        reference = track_reference(cells_um, self.previous, self._grid)

        has_level = find_usable_lines(np.isfinite(cells_um) & ~reference.is_outlier)
        has_level &= ~find_slipping_lines(reference.coefficients, self._grid)
        levels_um = np.where(has_level, reference.coefficients[:, 0], np.nan)
        known_rings = select_rows(concatenate_rows([self.rings, create_empty_rings(buffer.strip_lines)]), rows)
        rings = add_closed_rings(levels_um, known_rings, self._min_ring_um)
        strip_stop = buffer.padded_strip.stop - rows.start
        is_open = has_open_ring(levels_um, rings, self._min_ring_um) or rings.is_ring[strip_stop - 1 : strip_stop].any()
        edges = (buffer.first_line <= 0, is_last)
        rings = add_steps(levels_um, rings, self._min_step_um, strip_stop, edges)
        rings = add_cut_rings(levels_um, rings, self._min_step_um, edges)
        return TrackedWindow(cells_um, reference, rings, bool(is_open))

    def advance_strip(self, buffer: ReassemblyBuffer, window: TrackedWindow | None) -> None:
        """Keep the part of `window` that the next one needs. `buffer` must not have advanced yet."""
        rings = create_empty_rings(buffer.line_count)
        if window:
            rows = buffer.scanned_rows
            for target, source in zip(rings, window.rings, strict=True):
                target[rows] = source
            dropped_count = min(buffer.strip_lines, rows.stop) - rows.start
            if dropped_count > 0:
                self.previous = Reference(*(np.array(values[dropped_count - 1]) for values in window.reference))
        self.rings = select_rows(rings, slice(buffer.strip_lines, None))
