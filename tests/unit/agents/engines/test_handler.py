"""The frame handler: rejected frames, idle assets and forced resolutions."""

import gc
import math
from dataclasses import replace

import numpy as np
import pytest

from offnominal.agents.engines import checkpoints
from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.handler import IDLE_TIMEOUT_SECONDS, FrameHandler
from offnominal.agents.engines.routing import EngineTypeRouter
from offnominal.agents.timestamps import format_timestamp
from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from tests.support.factories import build_records, get_published_values
from tests.support.flights import (
    START,
    create_handler,
    select_frames,
    simulate_engine,
)

SILENT_SECONDS = 72 * 3600
EROSION_FAULT = Fault("turbine erosion", 100, 500)


@pytest.fixture
def handler(model):
    return create_handler(model, silent_seconds=SILENT_SECONDS)


def handle_frames(handler, frames):
    return handler.handle(build_records(frames, COLUMNS))


def simulate_incomplete_frames(seconds):
    frames = simulate_engine("typo", seconds)
    frames.values[:] = np.nan
    return frames


def list_alerts(output):
    return [(alert["asset"], alert["kind"], alert["state"]) for alert in get_published_values(output, Topic.ALERTS)]


def test_rejected_frame_of_unknown_asset_raises_no_silent_alert(handler):
    output = handle_frames(handler, simulate_incomplete_frames(1))
    assert [dead_letter.reason for dead_letter in output.dead_letters] == ["missing_field"]
    assert list_alerts(handler.expire(0) + handler.expire(SILENT_SECONDS)) == []


def test_rejected_frame_raises_no_silent_alert_after_restore(model, handler):
    output = handle_frames(handler, simulate_incomplete_frames(1)) + handler.expire(0) + handler.snapshot()
    assert list_alerts(create_handler(model, output.chunks, SILENT_SECONDS).expire(SILENT_SECONDS)) == []


def test_provisional_asset_is_not_listed(handler):
    handle_frames(handler, simulate_incomplete_frames(1))
    assert list(checkpoints.list_assets(handler.snapshot().chunks)) == []


def test_provisional_asset_is_not_in_gauges(handler):
    handle_frames(handler, simulate_incomplete_frames(1))
    assert {sample.value for sample in handler.collect_gauges(0)} == {0}


def test_idle_provisional_asset_leaves_checkpoint(handler):
    output = handle_frames(handler, simulate_engine(seconds=1)) + handle_frames(handler, simulate_incomplete_frames(1))
    output += handler.expire(0) + handler.snapshot()
    output += handler.expire(SILENT_SECONDS) + handler.snapshot()
    assert not any(b"typo" in data for data in output.chunks.values() if data)


def test_data_alert_of_provisional_asset_resolves_when_it_stops_sending(handler):
    assert list_alerts(handle_frames(handler, simulate_incomplete_frames(400))) == [("typo", "data", "firing")]
    output = handler.expire(0) + handler.expire(SILENT_SECONDS)
    assert list_alerts(output) == [("typo", "data", "resolved")]
    assert get_published_values(output, Topic.EPISODES) == []


def test_data_alert_of_provisional_asset_resolves_when_frames_are_complete(handler):
    frames = simulate_engine("new", 700)
    frames.values[:400] = np.nan
    assert list_alerts(handle_frames(handler, frames)) == [("new", "data", "firing"), ("new", "data", "resolved")]


def test_incomplete_frames_without_time_get_data_alert(handler):
    frames = simulate_incomplete_frames(400)
    frames.times[:] = np.nan
    _, output = handler.process_frames(frames)
    assert list_alerts(output) == [("typo", "data", "firing")]


@pytest.mark.parametrize("offset", [pytest.param(0, id="repeated"), pytest.param(1e9, id="future")])
def test_skipped_frame_neither_delays_nor_dates_silent_alert(handler, offset):
    frames = simulate_engine(seconds=1)
    handle_frames(handler, frames)
    handler.expire(0)
    assert handle_frames(handler, frames._replace(times=frames.times + offset)).processed_count == 0
    (alert,) = get_published_values(handler.expire(SILENT_SECONDS), Topic.ALERTS)
    assert (alert["kind"], alert["onset"]) == ("silent", format_timestamp(START))


def test_silent_alert_resolves_when_frames_resume(handler):
    frames = simulate_engine(seconds=2)
    output = handle_frames(handler, select_frames(frames, [0])) + handler.expire(0) + handler.expire(SILENT_SECONDS)
    output += handle_frames(handler, select_frames(frames, [1])) + handler.expire(SILENT_SECONDS + 1)
    assert list_alerts(output) == [("known-0", "silent", "firing"), ("known-0", "silent", "resolved")]
    assert get_published_values(output, Topic.EPISODES) == []


def test_forced_resolution_reaches_alerts_and_episodes_topics(handler):
    handle_frames(handler, simulate_engine(seconds=200, fault=EROSION_FAULT))
    handler.skip_replay()
    output = handler.snapshot()
    (exemplar,) = get_published_values(output, Topic.EPISODES)
    assert list_alerts(output) == [("known-0", "component", "resolved")]
    assert (exemplar["alert"]["state"], exemplar["signature"], exemplar["announced"]) == ("resolved", {}, True)


def test_model_of_other_signals_resolves_inherited_episodes(model, handler):
    output = handle_frames(handler, simulate_engine(seconds=400, fault=EROSION_FAULT))
    restored = create_handler(replace(model, columns=replace(COLUMNS, signals=COLUMNS.signals[::-1])))
    assert "afresh" in restored.restore(output.chunks | handler.snapshot().chunks)
    (resolution,) = get_published_values(restored.snapshot(), Topic.ALERTS)
    assert (resolution["id"], resolution["state"]) == (get_published_values(output, Topic.ALERTS)[0]["id"], "resolved")


class TestIdleTimeout:
    """known-0 has a fault and stops sending before a restore; known-1 continues."""

    @pytest.fixture
    def records(self):
        return build_records(simulate_fleet(["known-0", "known-1"], START, 500, 1, {"known-0": EROSION_FAULT}), COLUMNS)

    @pytest.fixture
    def chunks(self, handler, records):
        return (handler.handle(records[:600]) + handler.expire(0) + handler.snapshot()).chunks

    @pytest.fixture
    def restored(self, model, chunks, records):
        restored = create_handler(model, chunks)
        restored.handle(records[601:800:2])
        assert restored.expire(IDLE_TIMEOUT_SECONDS - 1).records == []
        return restored

    def test_alerts_of_expired_asset_are_resolved(self, restored):
        assert list_alerts(restored.expire(IDLE_TIMEOUT_SECONDS)) == [("known-0", "component", "resolved")]

    def test_expired_asset_leaves_checkpoint(self, restored, chunks):
        output = restored.expire(IDLE_TIMEOUT_SECONDS) + restored.snapshot()
        assert not any(b"known-0" in data for data in (chunks | output.chunks).values() if data)

    def test_remaining_asset_is_unaffected(self, model, restored, records):
        restored.expire(IDLE_TIMEOUT_SECONDS)
        control = create_handler(model)
        control.handle(records[:800])
        expected = get_published_values(control.handle(records[801::2]), Topic.SCORES)
        assert get_published_values(restored.handle(records[801::2]), Topic.SCORES) == expected != []


class TestDrift:
    """Three of four engines have a fault."""

    @pytest.fixture
    def frames(self):
        assets = [f"known-{number}" for number in range(4)]
        return simulate_fleet(assets, START, 1200, 1, dict.fromkeys(assets[:3], Fault("turbine erosion", 0, 1200)))

    @pytest.mark.parametrize(
        ("silent_seconds", "now"), [(math.inf, IDLE_TIMEOUT_SECONDS), (SILENT_SECONDS, SILENT_SECONDS)]
    )
    def test_expired_or_silent_assets_stop_counting(self, model, frames, silent_seconds, now):
        drift = ModelDriftDetector()
        handler = FrameHandler(model, drift, silent_seconds)
        handler.process_frames(frames)
        handler.expire(0)
        assert drift.drifted
        handler.expire(now)
        assert not drift.drifted

    def test_assets_of_released_partition_stop_counting_without_garbage_collection(self, model, frames):
        drift = ModelDriftDetector()
        router = EngineTypeRouter({"big": FrameHandler(model, drift)}, {"big": ["*"]})
        handle_frames(router, frames)
        assert drift.drifted
        gc.disable()
        try:
            del router
            assert not drift.drifted
        finally:
            gc.enable()
