"""Validating operator commands against the cluster's state, and sending them.

Every action takes a `reader` of the target cluster, and returns a confirmation to print. `note` is the operator's
reason, which is stored with the command. If validation fails, it raises `InvalidInputError` and sends nothing.
"""

import difflib
import getpass
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from offnominal.agents.commands import (
    AcknowledgeCommand,
    Command,
    MergeTypesCommand,
    ModelReleaseCommand,
    NameTypeCommand,
    RelearnCommand,
    RollbackCommand,
    SilenceCommand,
)
from offnominal.agents.operations.recurrence import extract_pattern
from offnominal.agents.timestamps import format_timestamp
from offnominal.daemon.kafka.command_log import send_commands
from offnominal.daemon.kafka.model_store import store_model
from offnominal.daemon.operations.state_reader import KafkaStateReader
from offnominal.daemon.release_policy import describe_column_difference, has_same_columns
from offnominal.models.errors import InvalidInputError

if TYPE_CHECKING:  # Importing the model imports torch, which only `promote` needs.
    from offnominal.agents.engines.model import Model


def _require_known(name: str, known_names: Collection[str], description: str, hint: str = "") -> None:
    if name in known_names:
        return
    close_matches = difflib.get_close_matches(name, known_names, n=1)
    suggestion = f"; did you mean {close_matches[0]!r}?" if close_matches else ""
    raise InvalidInputError(f"there is no {description} {name!r}{suggestion}{hint}")


async def _require_known_asset(reader: KafkaStateReader, asset: str) -> None:
    if any(alert.asset == asset for alert in await reader.read_open_alerts()):
        return
    known_assets = {*await reader.read_assets(), *reader.operator_state.silences}
    _require_known(asset, known_assets, "asset", hint=" (for a new one, add --unseen)")


def _get_releases(reader: KafkaStateReader, engine_type: str) -> list[ModelReleaseCommand]:
    _require_known(engine_type, reader.operator_state.releases, "engine type")
    return reader.operator_state.releases[engine_type]


async def _send_as_current_user(reader: KafkaStateReader, *commands: Command, note: str = "") -> None:
    audit_fields = {"by": getpass.getuser(), "note": note}
    await send_commands(reader.clients, *(command.model_copy(update=audit_fields) for command in commands))


async def acknowledge_alerts(
    reader: KafkaStateReader, names: list[str], handling: Literal["acknowledged", "false"], note: str
) -> str:
    """Acknowledge alerts at their current severity and escalation count, or mark them as false.

    Args:
        reader: The target cluster.
        names: Alert IDs, or asset names, which select all open alerts of the asset.
        handling: The new handling. "false" also suppresses recurrences. It accepts the ID of a resolved alert too,
            because a false positive is often recognized only afterwards. "acknowledged" withdraws that mark.
        note: The operator's reason.
    """
    open_alerts = await reader.read_open_alerts()
    alerts = [alert for alert in open_alerts if alert.id in names or alert.asset in names]
    known_names = {name for alert in open_alerts for name in (alert.id, alert.asset)}
    resolved_ids = set(names) - known_names
    if handling != "false":
        resolved_ids &= reader.operator_state.get_false_positive_ids()
    if resolved_ids:
        alerts += await reader.read_alerts_by_id(resolved_ids)
        known_names |= {alert.id for alert in alerts}
    for name in names:
        _require_known(name, known_names, "open alert with the ID or asset")
    commands = [
        AcknowledgeCommand(
            command=handling,
            alert=alert.id,
            severity=alert.severity,
            escalation=alert.escalation,
            pattern=extract_pattern(alert) if handling == "false" else None,
        )
        for alert in alerts
    ]
    await _send_as_current_user(reader, *commands, note=note)
    return f"Marked as {handling}: {', '.join(alert.id for alert in alerts)}"


async def silence_asset(reader: KafkaStateReader, asset: str, seconds: float, unseen: bool, note: str) -> str:
    """Stop `asset` from paging for `seconds`, or end its silence if that is 0. `unseen` allows an unknown asset."""
    if not unseen:
        await _require_known_asset(reader, asset)
    until = round(time.time() + seconds) if seconds else 0
    await _send_as_current_user(reader, SilenceCommand(asset=asset, until=until), note=note)
    return f"{asset} is silenced until {format_timestamp(until)}" if seconds else f"{asset} is not silenced"


async def relearn_baseline(reader: KafkaStateReader, asset: str, unseen: bool, note: str) -> str:
    """Reset the baseline of `asset`, and resolve its open episodes. `unseen` allows an unknown asset."""
    if not unseen:
        await _require_known_asset(reader, asset)
    await _send_as_current_user(reader, RelearnCommand(asset=asset), note=note)
    return f"{asset} will learn a new baseline from its next frames, and its open episodes will be resolved"


async def name_fault_type(reader: KafkaStateReader, fault_type: str, name: str) -> str:
    """Give the display name `name` to the fault type with the ID `fault_type`."""
    _require_known(fault_type, await reader.read_fault_types(), "fault type")
    await _send_as_current_user(reader, NameTypeCommand(fault_type=fault_type, name=name))
    return f"{fault_type} is named {name!r}"


async def merge_fault_types(reader: KafkaStateReader, fault_type: str, into: str) -> str:
    """Merge the type with the ID `fault_type` into the type `into`, which must have the same kind and engine type."""
    fault_types = await reader.read_fault_types()
    _require_known(fault_type, fault_types, "fault type")
    _require_known(into, fault_types, "fault type")
    if fault_type == into:
        raise InvalidInputError(f"cannot merge {fault_type!r} into itself")
    for field in ("engine_type", "kind"):
        actual = fault_types[fault_type][field]
        expected = fault_types[into][field]
        if actual != expected:
            raise InvalidInputError(f"{field} of {fault_type!r} is {actual!r}; expected {expected!r}, as in {into!r}")
    await _send_as_current_user(reader, MergeTypesCommand(fault_type=fault_type, into=into))
    return f"{fault_type} is merged into {into}"


def _validate_model_change(current: ModelReleaseCommand, replacement: ModelReleaseCommand, afresh: bool) -> str:
    """Return a confirmation that says which state carries over. Different columns are an error unless `afresh`."""
    confirmation = f"Model {replacement.model} replaces {current.model}."
    if has_same_columns(current, replacement):
        return f"{confirmation} Baselines, open episodes and type names carry over."
    reason = describe_column_difference(current, replacement)
    if not afresh:
        raise InvalidInputError(
            f"baselines and open episodes cannot carry over, because {reason}; add --afresh to discard them"
        )
    return f"{confirmation} Type names carry over. Open episodes are resolved and baselines reset, because {reason}."


async def promote_model(reader: KafkaStateReader, model: "Model", engine_type: str, afresh: bool, note: str) -> str:
    """Upload `model` and activate it for `engine_type`. `afresh` allows other columns than the active model's."""
    current = _get_releases(reader, engine_type)[-1]
    release = model.create_release_command("promote", engine_type)
    if current.model == release.model:
        return f"Model {release.model} is in use already."
    confirmation = _validate_model_change(current, release, afresh)
    await store_model(reader.clients, model.version, model.to_bytes())
    await _send_as_current_user(reader, release, note=note)
    return confirmation


async def roll_back_model(reader: KafkaStateReader, engine_type: str, afresh: bool, note: str) -> str:
    """Revert the latest promotion for `engine_type`. `afresh` allows other columns than the active model's."""
    *earlier, current = _get_releases(reader, engine_type)
    if not earlier:
        raise InvalidInputError(f"there is no promotion to roll back: model {current.model} is the deployed model file")
    confirmation = _validate_model_change(current, earlier[-1], afresh)
    await _send_as_current_user(reader, RollbackCommand(engine_type=engine_type), note=note)
    return confirmation
