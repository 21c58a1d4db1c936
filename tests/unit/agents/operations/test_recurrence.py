"""Suppressing the recurrences of an alert that is marked false."""

from dataclasses import replace

import pytest

from offnominal.agents.commands import AcknowledgeCommand, RelearnCommand, parse_command
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.agents.operations.recurrence import extract_pattern
from offnominal.agents.timestamps import format_timestamp
from tests.support.alerts import build_alert
from tests.support.flights import EROSION, FOULING, get_alerts, simulate_engine

FALSE_ALARM = build_alert("a", time=100, details={"z_scores": {"egt": 8, "fuel": -6}})
RECURRENCE = replace(FALSE_ALARM, id="b", onset=format_timestamp(5000), time=format_timestamp(5010), summary="Fault")


def mark_false(alert, *later_commands):
    command = AcknowledgeCommand(
        command="false", alert=alert.id, severity=alert.severity, pattern=extract_pattern(alert)
    )
    stored_command = parse_command(command.model_dump_json().encode())
    return OperatorState(dict(enumerate([stored_command, *later_commands])))


def test_suppressed_alert_names_the_false_alarm():
    state = mark_false(FALSE_ALARM)
    assert state.get_handling(RECURRENCE, 0) == "suppressed"
    assert state.format_summary(RECURRENCE) == "Fault. Suppressed: it repeats alert a, which is marked false"


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"asset": "other"}, id="other asset"),
        pytest.param({"severity": "critical"}, id="more severe"),
        pytest.param({"onset": format_timestamp(31 * 86_400)}, id="a month later"),
        pytest.param({"onset": format_timestamp(50)}, id="concurrent"),
        pytest.param({"details": {"z_scores": {"egt": 16, "fuel": -12}}}, id="twice as large"),
        pytest.param({"details": {"z_scores": {"egt": -8, "fuel": 6}}}, id="opposite"),
        pytest.param({"details": {"z_scores": {"egt": 8, "fuel": -6, "fan": 5}}}, id="another signal"),
        pytest.param({"details": {"z_scores": {"egt": 0}}}, id="zero"),
        pytest.param({"details": {"z_scores": {"egt": "high"}}}, id="malformed"),
        pytest.param({"details": {}}, id="no z-scores"),
    ],
)
def test_different_alert_is_not_suppressed(change):
    assert mark_false(FALSE_ALARM).get_handling(replace(RECURRENCE, **change), 0) == "none"


@pytest.mark.parametrize(
    "command",
    [RelearnCommand(asset="engine-a"), AcknowledgeCommand(command="acknowledged", alert="a", severity="warning")],
)
def test_later_command_ends_the_suppression(command):
    assert mark_false(FALSE_ALARM, command).get_handling(RECURRENCE, 0) == "none"


@pytest.mark.parametrize(
    ("factors", "start", "expected"),
    [
        pytest.param(EROSION, 1400, "suppressed", id="same flight phase"),
        pytest.param(EROSION, 1650, "suppressed", id="descent"),
        pytest.param(EROSION**2, 1400, "none", id="twice as large"),
        pytest.param(FOULING, 1400, "none", id="other fault"),
    ],
)
def test_next_flight_pages_only_if_it_is_different_or_worse(model, factors, start, expected):
    frames = simulate_engine(seconds=1800)
    frames.values[800:920, -len(factors) :] *= EROSION
    frames.values[start : start + 120, -len(factors) :] *= factors
    pages = [alert for alert in get_alerts(model, frames) if alert.severity == "critical" and alert.state != "resolved"]
    state = mark_false(pages[0])
    assert {state.get_handling(alert, 0) for alert in pages if alert.id != pages[0].id} == {expected}
