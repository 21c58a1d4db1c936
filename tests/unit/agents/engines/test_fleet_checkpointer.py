"""Writing and restoring a fleet's chunks."""

import pytest

from offnominal.agents.engines import checkpoints, fleet_checkpointer
from offnominal.agents.engines.admission import admit_frames
from offnominal.agents.engines.fleet_state import FleetState
from offnominal.agents.handler import HandlerOutput
from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS, simulate_fleet
from tests.support.factories import build_records, get_published_values
from tests.support.flights import START, create_handler

ASSETS = [f"engine-{number}" for number in range(1000)]


@pytest.fixture
def handler(model):
    handler = create_handler(model)
    handler.process_frames(simulate_fleet(ASSETS, START, 2, 1, {}))
    return handler


def test_state_is_under_4_kb_per_asset(handler):
    chunks = handler.snapshot().chunks
    assert len(chunks) > 1
    assert sum(map(len, chunks.values())) < 4000 * len(ASSETS)


def test_snapshot_without_changes_is_empty(handler):
    handler.snapshot()
    assert handler.snapshot() == HandlerOutput()


def test_restored_fleet_scores_as_original(model, handler):
    restored = create_handler(model, handler.snapshot().chunks)
    records = build_records(simulate_fleet(ASSETS, START + 60, 1, 1, {}), COLUMNS)
    expected = get_published_values(handler.handle(records), Topic.SCORES)
    assert get_published_values(restored.handle(records), Topic.SCORES) == expected


@pytest.mark.parametrize("removed_slots", [[0], [500], [999], range(300, 1000), range(1000)])
def test_snapshot_after_removal_holds_remaining_assets(model, removed_slots):
    fleet = FleetState(model)
    checkpointer = fleet_checkpointer.FleetCheckpointer(fleet)
    admit_frames(fleet, simulate_fleet(ASSETS, START, 1, 1, {}))
    chunks = checkpointer.write_snapshot()
    removed = {ASSETS[slot] for slot in removed_slots}
    fleet.remove_assets(removed)
    chunks = {key: data for key, data in (chunks | checkpointer.write_snapshot()).items() if data}
    assert sorted(asset for asset, *_ in checkpoints.list_assets(chunks)) == sorted(set(ASSETS) - removed)


def test_change_of_chunk_size_loses_no_asset(model, monkeypatch):
    names = [f"engine-{number}" for number in range(300)]
    handler = create_handler(model)
    handler.handle(build_records(simulate_fleet(names, START, 1, 1, {}), COLUMNS))
    stored = handler.snapshot().chunks
    monkeypatch.setattr(fleet_checkpointer, "CHUNK_BYTES", 100_000)
    handler = create_handler(model, stored)
    handler.handle(build_records(simulate_fleet(names[:1], START + 1, 1, 1, {}), COLUMNS))
    stored = {key: data for key, data in (stored | handler.snapshot().chunks).items() if data}
    assert sorted(asset for asset, *_ in checkpoints.list_assets(stored)) == sorted(names)
