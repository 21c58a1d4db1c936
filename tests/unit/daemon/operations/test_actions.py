"""Validation of operator commands, against a stub of the cluster."""

import asyncio
import time
from unittest.mock import AsyncMock

import orjson
import pytest

from offnominal.agents.commands import ModelReleaseCommand
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.daemon.operations import actions
from offnominal.daemon.operations.state_reader import KafkaStateReader
from offnominal.models.errors import InvalidInputError
from tests.support.alerts import build_alert, encode_fault_type


def build_release(command, engine_type, model, signals):
    return ModelReleaseCommand(command=command, engine_type=engine_type, model=model, conditions=[], signals=signals)


@pytest.fixture
def reader():
    releases = [
        build_release("deploy", "small", "v1", ["egt"]),
        build_release("deploy", "large", "v1", ["egt"]),
        build_release("promote", "large", "v2", ["egt", "n1"]),
    ]
    fault_types = {
        "type-1": orjson.loads(encode_fault_type()),
        "sensor-1": orjson.loads(encode_fault_type(id="sensor-1", kind="sensor")),
    }
    alerts = [build_alert("a", details={"escalation": 2}), build_alert("b", asset="engine-a"), build_alert("c")]
    stub = KafkaStateReader(None, {}, OperatorState(dict(enumerate(releases))))
    stub.read_open_alerts = AsyncMock(return_value=alerts)
    resolved = build_alert("resolved", "resolved", severity="critical", details={"z_scores": {"egt_k": 9.0}})
    stub.read_alerts_by_id = AsyncMock(side_effect=lambda alert_ids: [resolved] if "resolved" in alert_ids else [])
    stub.read_assets = AsyncMock(return_value={"healthy": {}})
    stub.read_fault_types = AsyncMock(return_value=fault_types)
    return stub


@pytest.fixture
def sent_commands(monkeypatch):
    commands = []

    async def record_commands(clients, *new_commands):
        commands.extend(new_commands)

    monkeypatch.setattr(actions, "send_commands", record_commands)
    return commands


def test_asset_name_acknowledges_all_of_its_alerts(reader, sent_commands):
    asyncio.run(actions.acknowledge_alerts(reader, ["engine-a"], "acknowledged", "seen"))
    sent_fields = [(command.alert, command.severity, command.escalation, command.note) for command in sent_commands]
    assert sent_fields == [("a", "warning", 2, "seen"), ("b", "warning", 0, "seen")]


def test_resolved_episode_can_be_marked_false(reader, sent_commands):
    asyncio.run(actions.acknowledge_alerts(reader, ["resolved"], "false", ""))
    assert [(command.alert, command.severity) for command in sent_commands] == [("resolved", "critical")]
    assert sent_commands[0].pattern.z_scores == {"egt_k": 9.0}


def test_false_mark_of_a_resolved_episode_can_be_withdrawn(reader, sent_commands):
    asyncio.run(actions.acknowledge_alerts(reader, ["resolved"], "false", ""))
    reader.operator_state = OperatorState(dict(enumerate(sent_commands)))
    asyncio.run(actions.acknowledge_alerts(reader, ["resolved"], "acknowledged", ""))
    assert OperatorState(dict(enumerate(sent_commands))).get_false_positive_ids() == set()


@pytest.mark.parametrize(("asset", "unseen"), [("healthy", False), ("engine-c", False), ("new", True)])
def test_silence_ends_after_its_duration(reader, sent_commands, asset, unseen):
    asyncio.run(actions.silence_asset(reader, asset, 7200, unseen, ""))
    (command,) = sent_commands
    assert command.until == pytest.approx(time.time() + 7200, abs=60)


def test_afresh_allows_a_rollback_to_other_columns(reader, sent_commands):
    assert "Model v1 replaces v2" in asyncio.run(actions.roll_back_model(reader, "large", True, ""))
    assert [command.command for command in sent_commands] == ["roll-back"]


@pytest.mark.parametrize(
    ("action", "arguments", "expected_text"),
    [
        (actions.acknowledge_alerts, (["a", "resolved"], "acknowledged", ""), "no open alert .*'resolved'"),
        (actions.acknowledge_alerts, (["a", "unknown"], "false", ""), "no open alert .*'unknown'"),
        (actions.silence_asset, ("helthy", 60, False, ""), "did you mean 'healthy'"),
        (actions.relearn_baseline, ("new", False, ""), "add --unseen"),
        (actions.name_fault_type, ("type-2", "Erosion"), "no fault type 'type-2'"),
        (actions.merge_fault_types, ("type-1", "type-1"), "into itself"),
        (actions.merge_fault_types, ("type-1", "sensor-1"), "kind of 'type-1' is 'component'; expected 'sensor'"),
        (actions.roll_back_model, ("medium", False, ""), "no engine type 'medium'"),
        (actions.roll_back_model, ("small", False, ""), "no promotion"),
        (actions.roll_back_model, ("large", False, ""), "differ in n1; add --afresh"),
    ],
)
def test_invalid_action_sends_nothing(reader, sent_commands, action, arguments, expected_text):
    with pytest.raises(InvalidInputError, match=expected_text):
        asyncio.run(action(reader, *arguments))
    assert sent_commands == []
