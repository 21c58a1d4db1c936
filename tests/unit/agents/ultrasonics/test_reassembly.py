"""The sliding window of A-scans."""

import numpy as np
import pytest

from offnominal.agents.ultrasonics.reassembly import HISTORY_LINES, LOOKAHEAD_LINES, STRIP_LINES, ReassemblyBuffer

ASCANS_PER_LINE = 10


def test_duplicates_are_not_accepted():
    buffer = ReassemblyBuffer(ASCANS_PER_LINE)
    buffer.accept_ascans(np.array([3, 4]))
    assert buffer.accept_ascans(np.array([2, 3, 4, 5])).tolist() == [0, 3]


def test_ascans_beyond_the_lookahead_are_not_accepted():
    capacity = (STRIP_LINES + LOOKAHEAD_LINES) * ASCANS_PER_LINE
    assert len(ReassemblyBuffer(ASCANS_PER_LINE).accept_ascans(np.arange(capacity + 5))) == capacity


def test_completed_strip_moves_into_the_history():
    buffer = ReassemblyBuffer(ASCANS_PER_LINE)
    buffer.store_picks(np.array([3]), np.array([11.5]), np.array([0.1]))
    buffer.advance_strip()
    assert np.flatnonzero(np.isfinite(buffer.tof_us)).tolist() == [(HISTORY_LINES - STRIP_LINES) * ASCANS_PER_LINE + 3]


@pytest.mark.parametrize(("indices", "expected"), [([0, 1, 2], False), ([0, 2], True)])
def test_only_ascans_missing_before_end_index_are_gaps(indices, expected):
    buffer = ReassemblyBuffer(ASCANS_PER_LINE)
    buffer.end_index = 3
    buffer.accept_ascans(np.array(indices))
    buffer.advance_strip()
    assert buffer.has_gaps is expected
