"""The traces and A-scans around indications, read back from the files. A window's size is bounded."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup
from offnominal.agents.ultrasonics.results import AscanStatus, Indication
from offnominal.daemon.ultrasonics.output_files import InspectionSummary
from offnominal.daemon.ultrasonics.scans import Scan
from offnominal.models.arrays import Array

MAX_LINES = 48
MAX_POSITIONS = 200
MAX_SAMPLES = 768
MIN_MARGIN_LINES = 5
MIN_MARGIN_POSITIONS = 15
MARGIN_FRACTION = 0.25
MARGIN_SAMPLES = 48
CLEARANCE = 2
"""The lines and positions between an indication and its nominal A-scan. The beam is wider than one A-scan."""


class TraceGrid(NamedTuple):
    """Columns of the trace, each of shape `(n_lines, n_positions)`. They are NaN or False outside the scan."""

    tof_us: Array
    nominal_tof_us: Array
    nominal_std_us: Array
    is_nominal: Array


@dataclass(frozen=True)
class IndicationWindow:
    """A grid of A-scans around an indication, which has the indication's own A-scan at `row` and `column`.

    Attributes:
        lines: The line of each row. A long indication has every n-th line.
        positions: The position of each column. Beyond the seam, they are negative or exceed the line's length.
        samples: The part of each A-scan around the echoes of `row`.
        nominal_cell: The row and column of the nearest nominal A-scan, clear of the indication's edge, if there is one.
    """

    lines: range
    positions: range
    row: int
    column: int
    trace: TraceGrid
    samples: range
    nominal_cell: tuple[int, int] | None


class WindowAscans(NamedTuple):
    """The `samples` of the A-scans of a window. They are NaN outside the scan."""

    b_scan: Array
    """The window's `row`, shape `(n_positions, n_samples)`."""
    nominal_ascan: Array


def unwrap_positions(indication: Indication, ascans_per_line: int) -> tuple[int, int]:
    """Return the first and last position, continued across the seam so that they enclose `indication.position`."""
    first = indication.position - (indication.position - indication.first_position) % ascans_per_line
    return first, first + (indication.last_position - indication.first_position) % ascans_per_line


def _build_range(first: int, last: int, centre: int, min_margin: int, bounds: range, max_count: int) -> range:
    """Return up to `max_count` evenly spaced indices around `first` to `last`, in `bounds` and including `centre`."""
    margin = max(min_margin, round(MARGIN_FRACTION * (last - first)))
    start = max(first - margin, bounds.start)
    stop = min(last + margin + 1, bounds.stop)
    step = math.ceil((stop - start) / max_count)
    return range(start + (centre - start) % step, stop, step)


def _read_trace_grid(summary: InspectionSummary, indices: Array) -> TraceGrid:
    """Return the trace of the A-scans at `indices` in the scan."""
    lines, positions = np.divmod(indices, summary.scan.header.setup.ascans_per_line)
    is_in_scan = (indices >= 0) & (indices < len(summary.scan.ascans))
    times_us = np.full((*indices.shape, 3), np.nan)
    is_nominal = np.zeros(indices.shape, bool)
    for line in np.unique(lines[is_in_scan]):
        is_in_line = is_in_scan & (lines == line)
        table = summary.read_trace(range(line, line + 1))[positions[is_in_line]]
        times_us[is_in_line] = table["tof_us", "nominal_tof_us", "nominal_std_us"].to_numpy()
        is_nominal[is_in_line] = table["status"].to_numpy() == AscanStatus.NOMINAL
    return TraceGrid(times_us[..., 0], times_us[..., 1], times_us[..., 2], is_nominal)


def _select_samples(times_us: Array, centre_us: float, setup: AcquisitionSetup, sample_count: int) -> range:
    """Return up to `MAX_SAMPLES` samples around the finite `times_us`, and if those are too many, `centre_us`."""
    if np.isnan(times_us).all():
        return range(sample_count)[setup.get_gate_slice(sample_count)][:MAX_SAMPLES]
    first, last, centre = (
        round((time_us - setup.delay_us) * setup.sample_rate_hz / 1e6)
        for time_us in (np.nanmin(times_us), np.nanmax(times_us), np.nan_to_num(centre_us, nan=np.nanmedian(times_us)))
    )
    start = max(first - MARGIN_SAMPLES, min(centre + MAX_SAMPLES // 2, last + MARGIN_SAMPLES) - MAX_SAMPLES)
    start = min(max(start, 0), max(sample_count - MARGIN_SAMPLES, 0))
    stop = max(last, start) + MARGIN_SAMPLES
    return range(start, min(stop, sample_count))[:MAX_SAMPLES]


def read_window(summary: InspectionSummary, indication: Indication) -> IndicationWindow:
    """Return the window around `indication`, from the trace file of `summary`."""
    header = summary.scan.header
    ascans_per_line = header.setup.ascans_per_line
    first, last = unwrap_positions(indication, ascans_per_line)
    position_bounds = range(ascans_per_line)
    if header.setup.is_helical:  # One revolution, centred on the indication.
        start = (first + last + 1 - ascans_per_line) // 2
        position_bounds = range(start, start + ascans_per_line)
    positions = _build_range(first, last, indication.position, MIN_MARGIN_POSITIONS, position_bounds, MAX_POSITIONS)
    line_bounds = range(summary.scan.line_count)
    lines = _build_range(
        indication.first_line, indication.last_line, indication.line, MIN_MARGIN_LINES, line_bounds, MAX_LINES
    )
    row = lines.index(indication.line)
    column = positions.index(indication.position)
    line_grid, position_grid = np.meshgrid(lines, positions, indexing="ij")
    trace = _read_trace_grid(summary, line_grid * ascans_per_line + position_grid)

    is_inside = (indication.first_line - CLEARANCE <= line_grid) & (line_grid <= indication.last_line + CLEARANCE)
    is_inside &= (first - CLEARANCE <= position_grid) & (position_grid <= last + CLEARANCE)
    nominal_cell = None
    if len(cells := np.argwhere(trace.is_nominal & ~is_inside)):
        nominal_cell = tuple(cells[np.abs(cells - (row, column)).sum(1).argmin()].tolist())
    times_us = np.concatenate([trace.tof_us[row], trace.nominal_tof_us[row]])
    if nominal_cell:
        times_us = np.append(times_us, trace.tof_us[nominal_cell])
    samples = _select_samples(times_us, trace.tof_us[row, column], header.setup, header.samples)
    return IndicationWindow(lines, positions, row, column, trace, samples, nominal_cell)


def read_window_ascans(scan: Scan, windows: Sequence[IndicationWindow]) -> list[WindowAscans]:
    """Return the A-scans of each of `windows`. The file is read in one pass, as a compressed one cannot seek back."""
    results = []
    targets_by_index = defaultdict(list)
    for window in windows:
        rows = np.full((len(window.positions) + 1, len(window.samples)), np.nan, np.float32)
        results.append(WindowAscans(rows[:-1], rows[-1]))
        cells = [(window.row, column) for column in range(len(window.positions))]
        for target, cell in zip(rows, [*cells, window.nominal_cell], strict=True):
            if cell:
                index = window.lines[cell[0]] * scan.header.setup.ascans_per_line + window.positions[cell[1]]
                targets_by_index[index].append((target, window.samples))
    for index in sorted(targets_by_index):
        if 0 <= index < len(scan.ascans):
            (ascan,) = scan.ascans[index : index + 1]
            for target, samples in targets_by_index[index]:
                target[:] = ascan[samples.start : samples.stop]
    return results
