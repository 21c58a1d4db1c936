"""Routing records and checkpoints by engine type."""

import pytest

from offnominal.agents.commands import DEFAULT_ENGINE_TYPE
from offnominal.agents.engines.routing import REMOVED_TYPE_TIMEOUT_SECONDS, EngineTypeRouter
from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from tests.support.factories import build_records, get_published_values
from tests.support.flights import START, create_handler

PATTERNS = {"big": ["known-[01]"], "small": ["known-*"]}


@pytest.fixture
def records():
    return build_records(simulate_fleet(["known-0", "known-2", "known-3", "other"], START, 1, 1, {}), COLUMNS)


def create_router(model, engine_types):
    return EngineTypeRouter({name: create_handler(model) for name in engine_types}, PATTERNS)


def count_assets(router):
    samples = [sample for sample in router.collect_gauges(0) if sample.name == "assets"]
    return {
        name: sum(sample.value for sample in samples if sample.labels[0] == name)
        for name, _ in (sample.labels for sample in samples)
    }


def test_first_matching_pattern_selects_engine_type(model, records):
    router = create_router(model, [*PATTERNS, DEFAULT_ENGINE_TYPE])
    assert router.handle(records).dead_letters == []
    assert count_assets(router) == {"big": 1, "small": 2, DEFAULT_ENGINE_TYPE: 1}


def test_unmatched_key_is_dead_letter_without_default_type(model, records):
    (dead_letter,) = create_router(model, PATTERNS).handle(records).dead_letters
    assert (dead_letter.record.key, dead_letter.reason) == (b"other", "no_model")


def test_each_engine_type_restores_its_own_chunks(model, records):
    router = create_router(model, PATTERNS)
    router.handle(records)
    restored = create_router(model, PATTERNS)
    assert restored.restore(router.snapshot().chunks) is None
    assert count_assets(restored) == {"big": 1, "small": 2}


def test_entities_of_two_engine_types_are_distinct(model, records):
    router = create_router(model, PATTERNS)
    records[1].value = records[0].value  # The key selects the other type.
    entities = router.index_records(records[:2]).entities
    router.handle(records[:2])
    assert set(entities) == router.list_entities()
    router.remove_entities(entities[:1])
    assert count_assets(router) == {"big": 0, "small": 1}


def test_alert_of_a_removed_type_resolves_and_fires_again_on_its_return(model):
    frames = simulate_fleet(["known-0"], 0, 600, 4, {"known-0": Fault("turbine erosion", 250, 600)})
    records = build_records(frames, COLUMNS)
    router = create_router(model, PATTERNS)
    chunks = router.handle(records[:400]).chunks | router.snapshot().chunks

    without_type = create_router(model, ["small"])
    without_type.restore(chunks)
    assert without_type.expire(0).records == []
    output = without_type.expire(REMOVED_TYPE_TIMEOUT_SECONDS)
    assert [alert["state"] for alert in get_published_values(output, Topic.ALERTS)] == ["resolved"]

    with_type = create_router(model, PATTERNS)
    with_type.restore({key: data for key, data in (chunks | output.chunks).items() if data})
    output = with_type.snapshot() + with_type.handle(records[400:])
    assert get_published_values(output, Topic.ALERTS)[0]["state"] == "firing"
