"""Applying operator commands in order."""

import pytest

from offnominal.agents.commands import (
    AcknowledgeCommand,
    ModelReleaseCommand,
    RelearnCommand,
    RollbackCommand,
    SilenceCommand,
)
from offnominal.agents.operations.operator_state import OperatorState
from tests.support.alerts import build_alert

ROLLBACK = RollbackCommand(engine_type="default")


def build_state(*commands):
    return OperatorState({f"id-{index}": command for index, command in enumerate(commands)})


def build_release(command, model, engine_type="default"):
    return ModelReleaseCommand(command=command, engine_type=engine_type, model=model, conditions=[], signals=[])


def build_acknowledgement(command, alert_id="a", escalation=0):
    return AcknowledgeCommand(command=command, alert=alert_id, severity="warning", escalation=escalation)


@pytest.mark.parametrize(("commands", "expected"), [([], ""), ([ROLLBACK, ROLLBACK], "id-1")])
def test_state_has_the_id_of_its_last_command(commands, expected):
    assert build_state(*commands).last_command_id == expected


@pytest.mark.parametrize(("last_applied_id", "expected"), [("", "abc"), ("id-0", "bc"), ("id-2", ""), ("id-9", "abc")])
def test_commands_after_an_id_are_in_log_order(last_applied_id, expected):
    state = build_state(*(RelearnCommand(asset=asset) for asset in "abc"))
    assert [command.asset for command in state.get_commands_after(last_applied_id)] == list(expected)


@pytest.mark.parametrize(
    ("severity", "escalation", "expected"),
    [("info", 0, "acknowledged"), ("warning", 1, "acknowledged"), ("critical", 1, "none"), ("warning", 2, "none")],
)
def test_acknowledgement_applies_until_the_alert_worsens(severity, escalation, expected):
    state = build_state(build_acknowledgement("acknowledged", escalation=1))
    assert state.get_handling(build_alert(severity=severity, details={"escalation": escalation}), 0) == expected


def test_acknowledgement_takes_precedence_over_a_silence():
    state = build_state(build_acknowledgement("false"), SilenceCommand(asset="engine-a", until=100))
    assert state.get_handling(build_alert(), 0) == "false"


def test_later_acknowledgement_replaces_a_false_mark():
    state = build_state(
        build_acknowledgement("false", "a"), build_acknowledgement("false", "b"), build_acknowledgement("acknowledged")
    )
    assert state.get_false_positive_ids() == {"b"}


@pytest.mark.parametrize(("deadlines", "expected"), [([], False), ([100], True), ([50], False), ([100, 0], False)])
def test_last_silence_command_sets_the_deadline(deadlines, expected):
    state = build_state(*(SilenceCommand(asset="engine-a", until=until) for until in deadlines))
    assert state.is_silenced("engine-a", now=50) == expected


@pytest.mark.parametrize(
    ("later_commands", "expected_models"),
    [
        pytest.param([], ["v1", "v2"], id="promotion"),
        pytest.param([ROLLBACK], ["v1"], id="rollback"),
        pytest.param([ROLLBACK, ROLLBACK], ["v1"], id="rollback keeps the deployed model"),
        pytest.param([build_release("deploy", "v3")], ["v3"], id="deployment discards promotions"),
        pytest.param([build_release("promote", "v3", "other")], ["v1", "v2"], id="promotion of an unknown type"),
        pytest.param([RollbackCommand(engine_type="other")], ["v1", "v2"], id="rollback of an unknown type"),
    ],
)
def test_releases_form_a_stack(later_commands, expected_models):
    state = build_state(build_release("deploy", "v1"), build_release("promote", "v2"), *later_commands)
    assert list(state.releases) == ["default"]
    assert [release.model for release in state.releases["default"]] == expected_models
