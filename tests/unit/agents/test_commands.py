"""The JSON form of operator commands."""

import orjson
import pytest

from offnominal.agents import commands
from offnominal.models.errors import InvalidRecordError

RELEASE_FIELDS = {"engine_type": "default", "model": "v1", "conditions": ["mach"], "signals": ["egt"]}


@pytest.mark.parametrize(
    ("command_class", "fields"),
    [
        (commands.AcknowledgeCommand, {"command": "acknowledged", "alert": "a", "severity": "info", "escalation": 2}),
        (commands.AcknowledgeCommand, {"command": "false", "alert": "a", "severity": "critical"}),
        (commands.SilenceCommand, {"command": "silence", "asset": "engine-7", "until": 1.5}),
        (commands.RelearnCommand, {"command": "relearn", "asset": "engine-7"}),
        (commands.NameTypeCommand, {"command": "name-type", "fault_type": "type-1", "name": "Erosion"}),
        (commands.MergeTypesCommand, {"command": "merge-types", "fault_type": "type-1", "into": "type-2"}),
        (commands.ModelReleaseCommand, {"command": "deploy"} | RELEASE_FIELDS),
        (commands.ModelReleaseCommand, {"command": "promote"} | RELEASE_FIELDS),
        (commands.RollbackCommand, {"command": "roll-back", "engine_type": "default"}),
    ],
)
def test_command_round_trips_through_json(command_class, fields):
    command = commands.parse_command(orjson.dumps(fields))
    assert type(command) is command_class
    assert orjson.loads(command.model_dump_json()) == {"version": 1, "by": "", "note": ""} | fields


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (b"", "Invalid JSON"),
        (b'{"command": "reboot"}', "reboot"),
        (b'{"command": "relearn"}', "asset: Field required"),
        (b'{"command": "relearn", "asset": ""}', "asset: .*at least 1"),
        (b'{"command": "relearn", "asset": "a", "version": 2}', "version"),
        (b'{"command": "false", "alert": "a", "severity": "info", "escalation": -1}', "escalation"),
    ],
)
def test_invalid_command_names_the_problem(value, expected_text):
    with pytest.raises(InvalidRecordError, match=f"not a command: .*{expected_text}"):
        commands.parse_command(value)
