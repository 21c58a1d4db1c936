"""The alert store's state for one episode, and its chunk in the checkpoint."""

from dataclasses import dataclass, replace
from typing import Self

from offnominal.agents.alert import Alert, decode_alert, encode_alert, merge_alert
from offnominal.agents.serialization import StorageFormat

FORMAT = StorageFormat("posted alert", version=1)
RESERVED_KEY = "position"
"""The key of the checkpoint's own record."""


def get_chunk_key(alert_id: str) -> str:
    """Return `alert_id`, with a leading slash if it is `RESERVED_KEY` or could be mistaken for its escaped form."""
    return f"/{alert_id}" if alert_id.lstrip("/") == RESERVED_KEY else alert_id


@dataclass
class StoredAlert:
    """The merged state of one episode. Its level is its severity and its escalation count."""

    alert: Alert
    initial_kind: str
    """The kind when the alert reached its severity. A notification keeps it, because a new label would page again."""
    initial_escalation: int
    """The escalation count when the alert reached its severity."""
    level_since: float | None = None
    """The idle clock when the level last changed. None until the next `AlertStore.expire` sets it."""
    has_lingered: bool = False
    """Whether the gauges have shown the level for `linger_seconds`."""
    is_resolved: bool = False
    resolved_time: float | None = None
    """The Kafka timestamp of the "resolved" message, in Unix seconds, if it had one."""

    @classmethod
    def from_message(cls, message: Alert) -> Self:
        """Return the state after the "firing" `message`."""
        return cls(merge_alert(message, message), message.kind, message.escalation)

    def apply_message(self, message: Alert, record_time: float | None) -> None:
        """Merge a later `message`, whose record has the timestamp `record_time` in Unix seconds."""
        previous = self.alert
        merged = merge_alert(previous, message)
        if merged.state == "resolved" and not self.is_resolved:
            self.is_resolved = True
            self.resolved_time = record_time
        if self.is_resolved:
            # A lingering alert keeps the severity and summary that it had while it was firing.
            self.alert = replace(previous, fault_type=merged.fault_type, details=merged.details)
            return
        self.alert = merged
        if merged.severity != previous.severity:
            self.initial_kind = merged.kind
            self.initial_escalation = merged.escalation
        if merged.severity != previous.severity or merged.escalation != previous.escalation:
            self.level_since = None
            self.has_lingered = False

    def serialize(self) -> bytes:
        """Return the chunk."""
        fields = {
            "alert": encode_alert(self.alert),
            "since": self.level_since,
            "ended": self.is_resolved,
            "initial_kind": self.initial_kind,
            "initial_escalation": self.initial_escalation,
            "lingered": self.has_lingered,
            "resolved_time": self.resolved_time,
        }
        return FORMAT.serialize(fields)

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        """Parse the chunk `data`. Release 0.3 wrote only the keys `alert`, `since` and `ended`."""
        fields = FORMAT.deserialize(data).metadata
        alert = decode_alert(fields.get_object("alert"))
        return cls(
            alert,
            initial_kind=fields.get("initial_kind", alert.kind),
            initial_escalation=fields.get("initial_escalation", alert.escalation),
            level_since=fields["since"],
            has_lingered=fields.get("lingered", False),
            is_resolved=fields["ended"],
            resolved_time=fields.get("resolved_time"),
        )
