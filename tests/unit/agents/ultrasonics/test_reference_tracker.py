"""The tracked reference of a tube whose head slips."""

import numpy as np
import pytest

from offnominal.agents.ultrasonics.reassembly import ReassemblyBuffer
from offnominal.agents.ultrasonics.reference_tracker import ReferenceTracker
from tests.support.tubes import ASCANS_PER_LINE, SETUP, UM_PER_US, Tube


@pytest.mark.parametrize("slip_turn", [11.3, 11.5, 11.7])
@pytest.mark.parametrize("direction", [0, 0.8, 1.6, 2.4])
def test_slip_of_the_head_is_not_a_ring(slip_turn, direction):
    tube = Tube(24)
    distance_um = tube.nominal_um + 150 * np.cos(tube.angles + direction) * (tube.turns > slip_turn)
    buffer = ReassemblyBuffer(ASCANS_PER_LINE)
    buffer.end_index = distance_um.size
    buffer.store_picks(np.arange(distance_um.size), distance_um.ravel() / UM_PER_US, np.zeros(distance_um.size))
    assert not ReferenceTracker(SETUP).track_window(buffer, is_last=False).rings.is_ring.any()
