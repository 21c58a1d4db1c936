"""The alerts that have been published as firing and not yet as resolved.

Each is checkpointed in the transaction of its message, not with the snapshot. So it can be resolved even when the
frames that raised it cannot be replayed.
"""

from collections.abc import Mapping

from offnominal.agents.alert import Alert, decode_alert, encode_alert
from offnominal.agents.handler import HandlerOutput, OutputRecord
from offnominal.agents.serialization import StorageFormat
from offnominal.agents.topics import Topic

FORMAT = StorageFormat("open alert", version=1)
KEY_PREFIX = "alerts/"


class OpenAlerts:
    """The latest message of each open alert of one handler."""

    def __init__(self) -> None:
        self._alerts: dict[str, Alert] = {}

    def list_alerts(self) -> list[Alert]:
        """Return the open alerts."""
        return list(self._alerts.values())

    def publish_alert(self, alert: Alert, output: HandlerOutput) -> None:
        """Add `alert` to the records of `output`, and the resulting change of state to its chunks."""
        output.records.append(OutputRecord(Topic.ALERTS, alert.asset, alert))
        if alert.state == "resolved":
            self._alerts.pop(alert.id, None)
            output.chunks[KEY_PREFIX + alert.id] = None
        else:
            self._alerts[alert.id] = alert
            output.chunks[KEY_PREFIX + alert.id] = FORMAT.serialize(encode_alert(alert))

    def restore(self, chunks: Mapping[str, bytes]) -> None:
        """Load the open alerts from a checkpoint's `chunks`, and ignore its other keys."""
        stored = (FORMAT.deserialize(data) for key, data in chunks.items() if key.startswith(KEY_PREFIX))
        alerts = (decode_alert(item.metadata) for item in stored)
        self._alerts = {alert.id: alert for alert in alerts}
