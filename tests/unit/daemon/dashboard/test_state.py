"""From the records of the output topics to the response that the page renders."""

import time

import orjson
import pytest

from offnominal.agents.json_codec import encode_json
from offnominal.agents.operations.alert_store import AlertStore
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.agents.topics import Topic
from offnominal.daemon.dashboard.state import (
    BROKER_TIMEOUT_SECONDS,
    C_SCAN_WIDTH_PIXELS,
    MAX_INSPECTIONS,
    DashboardState,
)
from tests.support.alerts import build_alert, encode_fault_type, encode_score, encode_trace
from tests.support.factories import Record


@pytest.fixture
def state():
    operator_state = OperatorState({})
    return DashboardState(AlertStore(lambda: operator_state), operator_state)


def apply_values(state, topic, *values):
    for value in values:
        state.apply_record(topic.value, Record(value, key=b"key"))


def get_response(state, first_line=0):
    return orjson.loads(encode_json(state.build_response("engine-a", "scan-1", first_line)))


def test_scores_are_those_of_the_selected_asset(state):
    apply_values(state, Topic.SCORES, encode_score(level=0.1), encode_score(asset="other"), encode_score(level=0.2))
    assert [score["level"] for score in get_response(state)["scores"]] == [0.1, 0.2]


def test_assets_with_alerts_precede_those_with_high_levels(state):
    levels = {"low": 0.2, "high": 0.9, "engine-a": 0.1}
    apply_values(state, Topic.SCORES, *(encode_score(asset=asset, level=level) for asset, level in levels.items()))
    apply_values(state, Topic.ALERTS, encode_json(build_alert("a")))
    assert [row["asset"] for row in get_response(state)["assets"]] == ["engine-a", "high", "low"]


def test_asset_has_the_highest_severity_of_its_alerts(state):
    apply_values(state, Topic.SCORES, encode_score())
    alerts = [build_alert("a"), build_alert("b", asset="engine-a", severity="info")]
    apply_values(state, Topic.ALERTS, *map(encode_json, alerts))
    assert [row["severity"] for row in get_response(state)["assets"]] == ["warning"]


def test_tombstone_removes_a_fault_type(state):
    apply_values(state, Topic.FAULT_TYPES, encode_fault_type())
    assert get_response(state)["fault_types"] == [orjson.loads(encode_fault_type())]
    apply_values(state, Topic.FAULT_TYPES, None)
    assert get_response(state)["fault_types"] == []


def test_lines_start_at_the_requested_line(state):
    apply_values(state, Topic.TRACES, encode_trace(line=0), encode_trace(line=1))
    assert get_response(state, first_line=1)["lines"] == [{"line": 1, "depths_um": [75, None]}]


def test_downsampling_preserves_a_narrow_flaw(state):
    nominal_tof_us = [10.0] * (3 * C_SCAN_WIDTH_PIXELS)
    tof_us = [10.0, 9.8, *nominal_tof_us[2:]]
    apply_values(state, Topic.TRACES, encode_trace(tof_us=tof_us, nominal_tof_us=nominal_tof_us))
    (line,) = get_response(state)["lines"]
    assert line["depths_um"] == [-150] + [0] * (C_SCAN_WIDTH_PIXELS - 1)


def test_least_recently_updated_inspection_is_evicted(state):
    names = [f"scan-{index}" for index in range(MAX_INSPECTIONS)]
    apply_values(state, Topic.TRACES, *(encode_trace(inspection=name) for name in [*names, "scan-0", "new"]))
    assert [row["inspection"] for row in get_response(state)["inspections"]] == [*names[2:], "scan-0", "new"]


def test_response_is_stale_until_the_broker_responds(state, monkeypatch):
    after_timeout = time.monotonic() + BROKER_TIMEOUT_SECONDS + 1
    monkeypatch.setattr(time, "monotonic", lambda: after_timeout)
    assert get_response(state)["stale"]
    state.update_operator_state(OperatorState({}))
    assert not get_response(state)["stale"]


@pytest.mark.parametrize(
    ("topic", "value"),
    [
        (Topic.ALERTS, b"{"),
        (Topic.FAULT_TYPES, b"[1]"),
        (Topic.FAULT_TYPES, encode_fault_type(signature=None)),
        (Topic.SCORES, None),
        (Topic.SCORES, encode_score(asset="other", level="high")),
        (Topic.TRACES, encode_trace(tof_us=[], nominal_tof_us=[])),
        (Topic.TRACES, encode_trace(line="first")),
    ],
)
def test_malformed_record_changes_nothing(state, topic, value):
    apply_values(state, Topic.SCORES, encode_score())
    apply_values(state, Topic.TRACES, encode_trace())
    expected = get_response(state)
    apply_values(state, topic, value)
    assert get_response(state) == expected
