"""The sliding window of lines into which an inspection's blocks are reassembled, in whatever order they arrive."""

import math

import numpy as np

from offnominal.models.arrays import Array, concatenate_rows, select_rows
from offnominal.models.ultrasonics.tof_picking import EchoLevels, create_empty_levels

HISTORY_LINES = 20
STRIP_LINES = 8
"""The lines that are completed at a time. A strip is extended by as many while it may hold the start of a ring."""
MAX_STRIP_LINES = 88
LOOKAHEAD_LINES = 16


class ReassemblyBuffer:
    """The picks of a strip, its history and its lookahead. Indices count from the start of the scan.

    Attributes:
        next_line: The first line of the current strip, which is the first line without a trace.
        end_index: One more than the highest index received.
        has_gaps: Whether a completed strip lacked any A-scan.
        is_received: For each A-scan of the window, shape `(line_count * ascans_per_line,)`.
        tof_us: Times of flight, of the same shape, NaN where there is no pick.
        echo_errors: Reconstruction errors of the echoes, likewise.
        levels: The amplitudes and later echoes, with a row for each A-scan of the window.
    """

    def __init__(self, ascans_per_line: int) -> None:
        self._ascans_per_line = ascans_per_line
        self.next_line = 0
        self.end_index = 0
        self.has_gaps = False
        self.is_received: Array = np.zeros(0, bool)
        self.tof_us: Array = np.zeros(0)
        self.echo_errors: Array = np.zeros(0, np.float32)
        self.levels = create_empty_levels(0)
        self._slide(0, HISTORY_LINES + STRIP_LINES + LOOKAHEAD_LINES)

    @property
    def line_count(self) -> int:
        """The number of lines in the window."""
        return len(self.tof_us) // self._ascans_per_line

    @property
    def strip_lines(self) -> int:
        """The number of lines in the current strip."""
        return self.line_count - HISTORY_LINES - LOOKAHEAD_LINES

    @property
    def padded_strip(self) -> slice:
        """The window's rows for the strip and one more line at each end."""
        return slice(HISTORY_LINES - 1, HISTORY_LINES + self.strip_lines + 1)

    @property
    def first_line(self) -> int:
        """The line in the window's first row. It is negative at the start of a scan."""
        return self.next_line - HISTORY_LINES

    @property
    def _first_index(self) -> int:
        return self.first_line * self._ascans_per_line

    @property
    def is_overflowing(self) -> bool:
        """Whether an A-scan beyond the window has arrived."""
        return self.end_index > self._first_index + len(self.tof_us)

    @property
    def pending_count(self) -> int:
        """The number of indices from the start of the current strip to `end_index`."""
        return max(self.end_index - self.next_line * self._ascans_per_line, 0)

    @property
    def scanned_rows(self) -> slice:
        """The window's rows that lie between the start of the scan and `end_index`."""
        row_count = math.ceil((self.end_index - self._first_index) / self._ascans_per_line)
        return slice(max(-self.first_line, 0), min(row_count, self.line_count))

    def split_lines(self, values: Array) -> Array:
        """Return `values`, which has a row for each A-scan of the window, with axes for the line and the position."""
        return values.reshape(self.line_count, self._ascans_per_line, *values.shape[1:])

    def accept_ascans(self, indices: Array) -> Array:
        """Mark as received those of `indices` that are new and in the strip or lookahead. Return their rows."""
        offsets = indices - self._first_index
        rows = np.flatnonzero((offsets >= HISTORY_LINES * self._ascans_per_line) & (offsets < len(self.tof_us)))
        new_rows: Array = rows[~self.is_received[offsets[rows]]]
        self.is_received[offsets[new_rows]] = True
        return new_rows

    def store_levels(self, indices: Array, levels: EchoLevels) -> None:
        """Store `levels` for the accepted A-scans at `indices`."""
        for target, source in zip(self.levels, levels, strict=True):
            target[indices - self._first_index] = source

    def store_picks(self, indices: Array, tof_us: Array, echo_errors: Array) -> None:
        """Store `tof_us` and `echo_errors` for the accepted A-scans at `indices`."""
        offsets = indices - self._first_index
        self.tof_us[offsets] = tof_us
        self.echo_errors[offsets] = echo_errors

    def extend_strip(self) -> None:
        """Lengthen the current strip, and so the window, by `STRIP_LINES`."""
        self._slide(0, STRIP_LINES)

    def advance_strip(self) -> None:
        """Complete the current strip, and start the next with `STRIP_LINES`."""
        strip_size = self.strip_lines * self._ascans_per_line
        start = HISTORY_LINES * self._ascans_per_line
        self.has_gaps |= not self.is_received[start : start + min(strip_size, self.pending_count)].all()
        self.next_line += self.strip_lines
        self._slide(self.strip_lines, STRIP_LINES)

    def _slide(self, dropped_lines: int, added_lines: int) -> None:
        kept = slice(dropped_lines * self._ascans_per_line, None)
        added_count = added_lines * self._ascans_per_line
        self.is_received = np.append(self.is_received[kept], np.zeros(added_count, bool))
        self.tof_us = np.append(self.tof_us[kept], np.full(added_count, np.nan))
        self.echo_errors = np.append(self.echo_errors[kept], np.full(added_count, np.nan, np.float32))
        self.levels = concatenate_rows([select_rows(self.levels, kept), create_empty_levels(added_count)])
