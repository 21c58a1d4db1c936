"""Which records pass at once, and the order in which the others are released."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offnominal.agents import reorder_buffer
from offnominal.agents.entities import RoutedRecord
from offnominal.agents.handler import RecordIndex
from offnominal.agents.reorder_buffer import ReorderBuffer

HOME = 0


def build_record(position, partition=HOME, key=b"key", entities=("asset",)):
    return RoutedRecord(key, b"value", position, -1, partition, dict.fromkeys(entities, float(position)))


def get_offsets(records):
    return [record.offset for record in records]


@pytest.fixture
def buffer():
    return ReorderBuffer(HOME, partition_count=4)


def test_usual_route_passes_and_stores_nothing(buffer):
    records = [build_record(2), build_record(1)]
    assert buffer.add_records(records, now=0) == records
    assert buffer.snapshot() == {}
    assert buffer.find_changed_routes(RecordIndex(["asset", "new"], records)) == {"new"}


@pytest.mark.parametrize("route", [{"partition": 1}, {"key": b"other"}, {"key": None}])
def test_other_route_buffers_that_entity_only(buffer, route):
    buffer.add_records([build_record(0)], now=0)
    records = [build_record(2, **route), build_record(1), build_record(3, entities=["other"])]
    assert get_offsets(buffer.add_records(records, now=1)) == [3]
    assert buffer.release_records(arrived_before=1) == []
    assert get_offsets(buffer.release_records(arrived_before=2)) == [1, 2]


def test_single_partition_buffers_nothing():
    records = [build_record(0, key=None), build_record(1), build_record(2, key=b"other")]
    assert ReorderBuffer(HOME, partition_count=1).add_records(records, now=0) == records


def test_release_includes_earlier_records_that_arrived_later(buffer):
    buffer.add_records([build_record(2, partition=1)], now=0)
    buffer.add_records([build_record(1), build_record(3)], now=5)
    assert get_offsets(buffer.release_records(arrived_before=1)) == [1, 2]


def test_stable_new_route_passes_and_the_old_one_does_not(buffer):
    buffer.add_records([build_record(0, partition=1)], now=0)
    buffer.add_records([build_record(1, partition=1)], now=5)
    assert get_offsets(buffer.release_records(arrived_before=1)) == [0, 1]
    restored = ReorderBuffer(HOME, partition_count=4)
    restored.restore(buffer.snapshot(), now=0)
    assert get_offsets(restored.add_records([build_record(2, partition=1)], now=6)) == [2]
    assert restored.add_records([build_record(3)], now=7) == []


def test_record_of_two_entities_is_split_and_reports_errors_once(buffer):
    buffer.mark_unordered(["first"])
    (passed,) = buffer.add_records([build_record(0, entities=["first", "second"])], now=0)
    (released,) = buffer.release_records(arrived_before=1)
    assert (list(released.positions), list(passed.positions)) == (["first"], ["second"])
    assert released.reports_errors != passed.reports_errors


def test_full_buffer_releases_its_oldest_records(buffer, monkeypatch):
    record_bytes = build_record(0, key=None).size_bytes
    monkeypatch.setattr(reorder_buffer, "MAX_BUFFER_BYTES", 4 * record_bytes)
    monkeypatch.setattr(reorder_buffer, "OVERFLOW_TARGET_BYTES", 3 * record_bytes)
    outputs = [
        get_offsets(buffer.add_records([build_record(position, key=None)], now=0)) for position in [1, 0, 2, 3, 4]
    ]
    assert outputs == [[], [], [], [], [0, 1]]


@given(st.permutations(range(12)), st.lists(st.booleans(), min_size=12, max_size=12))
def test_each_record_is_released_once_and_in_order_across_restores(positions, restarts):
    buffer = ReorderBuffer(HOME, partition_count=4)
    stored = {}
    for position, is_restart in zip(positions, restarts, strict=True):
        assert buffer.add_records([build_record(position, position % 4, key=None)], now=0) == []
        stored = {key: data for key, data in (stored | buffer.snapshot()).items() if data}
        if is_restart:
            buffer = ReorderBuffer(HOME, partition_count=4)
            buffer.restore(stored, now=0)
    assert get_offsets(buffer.release_records(arrived_before=1)) == list(range(12))
    buffer.retain_entities([])
    assert not any((stored | buffer.snapshot()).values())
