"""Slots, and the limits on the number of assets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offnominal.agents.engines import admission, fleet_state
from offnominal.agents.engines.event_time import FrameStatus
from offnominal.agents.engines.fleet_state import FleetState
from offnominal.agents.engines.frames import Frames
from offnominal.daemon.demo.engines import COLUMNS
from tests.support.flights import START


@pytest.fixture(autouse=True, scope="module")
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fleet_state, "MAX_ASSETS", 2)
        patch.setattr(fleet_state, "MAX_PROVISIONAL_ASSETS", 2)
        yield


def admit_frames(fleet, letters, first_second=0):
    """Admit a frame for each of `letters`, which is its asset. A capital marks an incomplete frame."""
    values = np.array([[1.0 if letter.islower() else np.nan] * len(COLUMNS.numbers) for letter in letters])
    times = START + first_second + np.arange(len(letters))
    frames = Frames(list(letters.lower()), times, values.reshape(-1, len(COLUMNS.numbers)))
    statuses, _ = admission.admit_frames(fleet, frames)
    return [FrameStatus(status).name for status in statuses]


def test_asset_beyond_limit_is_rejected(model):
    assert admit_frames(FleetState(model), "abca") == ["SCORED", "SCORED", "ASSET_LIMIT", "SCORED"]


def test_provisional_assets_do_not_count_towards_limit(model):
    assert admit_frames(FleetState(model), "XYZab") == 3 * ["INCOMPLETE"] + 2 * ["SCORED"]


def test_provisional_assets_have_their_own_limit(model):
    fleet = FleetState(model)
    admit_frames(fleet, "WXYZ")
    assert fleet.names == ["w", "x"]


def test_provisional_asset_counts_once_it_is_scored(model):
    assert admit_frames(FleetState(model), "XYxay")[2:] == ["SCORED", "SCORED", "ASSET_LIMIT"]


@given(letters=st.text("abcdABCD", max_size=12), split=st.integers(0, 12))
def test_admission_does_not_depend_on_batching(model, letters, split):
    one_batch = FleetState(model)
    two_batches = FleetState(model)
    statuses = admit_frames(two_batches, letters[:split]) + admit_frames(two_batches, letters[split:], split)
    assert statuses == admit_frames(one_batch, letters)
    assert two_batches.names == one_batch.names
