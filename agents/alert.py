"""The message of the alerts topic: its schema, its parser, and how an episode's messages combine."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, get_args

import orjson
from pydantic import TypeAdapter, ValidationError

from offnominal.agents.json_codec import encode_json, format_validation_error
from offnominal.agents.serialization import StoredFields
from offnominal.models.errors import DeadLetterReason, InvalidRecordError

AlertState = Literal["firing", "updated", "resolved"]
AlertSource = Literal["monitor", "catalogue"]
Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""In ascending order."""


class AlertKind(StrEnum):
    """The values of `Alert.kind` that this release writes."""

    COMPONENT = "component"
    SENSOR = "sensor"
    DEGRADATION = "degradation"
    FLAW = "flaw"
    COVERAGE = "coverage"
    SILENT = "silent"
    DATA = "data"


@dataclass(frozen=True)
class Alert:
    """One message of an episode. The field names are its JSON keys; docs/reference.md describes them."""

    id: str
    state: AlertState
    kind: str
    """An `AlertKind`, or a kind that a later release has added."""
    asset: str
    onset: str
    time: str
    severity: Severity
    score: float
    summary: str
    model: str
    signal: str | None = None
    fault_type: str | None = None
    deviations: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    source: AlertSource = "monitor"
    """The writer. The catalogue's messages revise `fault_type`; their other fields may be out of date."""

    @property
    def escalation(self) -> int:
        """The number of times that the fault has become significantly worse."""
        count = self.details.get("escalation")
        return count if isinstance(count, int) else 0


_ALERT_ADAPTER = TypeAdapter(Alert)


def parse_alert(value: bytes | None) -> Alert:
    """Return the alert in `value`, the value of a record of the alerts topic. Unknown fields are ignored.

    Raises:
        InvalidRecordError: `value` is not an alert that can be merged and checkpointed.
    """
    try:
        alert = _ALERT_ADAPTER.validate_json(value or b"")
        encode_json(alert)  # A checkpoint cannot hold everything that JSON can, such as integers over 64 bits.
        _validate_timestamp("onset", alert.onset)
        _validate_timestamp("time", alert.time)
        # Release 0.3 wrote no `source`, and the topic is retained indefinitely. Only its catalogue wrote `former_type`.
        if alert.source == "monitor" and "former_type" in alert.details and "source" not in orjson.loads(value or b""):
            return replace(alert, source="catalogue")
    except (ValueError, TypeError) as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise InvalidRecordError(f"not an alert: {cause}", DeadLetterReason.BAD_JSON) from None
    return alert


def _validate_timestamp(field_name: str, text: str) -> None:
    try:
        has_time_zone = datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        has_time_zone = False
    if not has_time_zone:
        raise ValueError(f"{field_name} is {text[:40]!r}; expected an RFC 3339 timestamp with a time zone")


def merge_alert(current: Alert, message: Alert) -> Alert:
    """Return the state of an episode after one more message.

    Only the catalogue sets or clears `fault_type`. Its messages can arrive after newer ones from the monitor, so a
    message older than `current` changes only `fault_type` and `details`, and never the escalation count.

    Args:
        current: The episode's state so far. For its first message, pass that message.
        message: The next message with the same ID.

    Returns:
        The merged state, which is "resolved" if either argument is and "firing" otherwise. Its `source` is always
        "monitor", so it equals what `decode_alert` restores.
    """
    if datetime.fromisoformat(message.time) < datetime.fromisoformat(current.time):
        newest = current
        new_details = {key: value for key, value in message.details.items() if key != "escalation"}
    else:
        newest = message
        new_details = message.details
    return replace(
        newest,
        state="resolved" if "resolved" in (current.state, message.state) else "firing",
        fault_type=message.fault_type if message.source == "catalogue" else current.fault_type,
        details=current.details | new_details,
        source="monitor",
    )


def merge_alerts_by_episode(messages: Iterable[Alert]) -> list[Alert]:
    """Return the latest state of each episode in `messages`, in the order of the episodes' first messages."""
    states: dict[str, Alert] = {}
    for message in messages:
        states[message.id] = merge_alert(states.get(message.id, message), message)
    return list(states.values())


def encode_alert(alert: Alert) -> dict[str, Any]:
    """Return the stored form of `alert`, for checkpoints and the episodes topic. It has no `source`."""
    return {
        "id": alert.id,
        "state": alert.state,
        "kind": alert.kind,
        "asset": alert.asset,
        "onset": alert.onset,
        "time": alert.time,
        "severity": alert.severity,
        "score": alert.score,
        "summary": alert.summary,
        "model": alert.model,
        "signal": alert.signal,
        "fault_type": alert.fault_type,
        "deviations": alert.deviations,
        "details": alert.details,
    }


def decode_alert(fields: StoredFields[Any]) -> Alert:
    """Return the alert that `encode_alert` stored as `fields`."""
    return Alert(
        id=fields["id"],
        state=fields["state"],
        kind=fields["kind"],
        asset=fields["asset"],
        onset=fields["onset"],
        time=fields["time"],
        severity=fields["severity"],
        score=fields["score"],
        summary=fields["summary"],
        model=fields["model"],
        signal=fields["signal"],
        fault_type=fields["fault_type"],
        deviations=fields["deviations"],
        details=fields["details"],
    )
