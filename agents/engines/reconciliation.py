"""Making the alerts topic agree with a partition's state again, after state was lost or an asset lost its partition."""

from collections.abc import Sequence
from dataclasses import replace

from offnominal.agents.alert import Alert, AlertKind
from offnominal.agents.engines.alerts import build_forced_resolution, select_alert_state
from offnominal.agents.engines.exemplars import Exemplar, encode_episode_message
from offnominal.agents.handler import OutputRecord
from offnominal.agents.topics import Topic

ORPHAN_REASON = "its state was lost; it fires again if the fault is still there"
EPISODE_KINDS = (AlertKind.COMPONENT, AlertKind.SENSOR, AlertKind.DEGRADATION)


def reconcile_alerts(published: Sequence[tuple[int, Alert]], tracked_alerts: Sequence[Alert]) -> list[OutputRecord]:
    """Return the messages after which the open alerts of the topic are exactly `tracked_alerts`.

    Args:
        published: The partition and merged state of each open alert of the alerts topic, for one handler's assets.
        tracked_alerts: The alerts that the handler has open, and so will resolve.
    """
    published_severities = {alert.id: alert.severity for _, alert in published}
    tracked_ids = {alert.id for alert in tracked_alerts}
    records = []
    for alert in tracked_alerts:
        if alert.severity != published_severities.get(alert.id):
            state = select_alert_state(was_open=alert.id in published_severities, is_open=True)
            records.append(OutputRecord(Topic.ALERTS, alert.asset, replace(alert, state=state)))
    for partition, alert in published:
        if alert.id not in tracked_ids:
            resolution = build_forced_resolution(alert, latest_time=0, reason=ORPHAN_REASON)
            records.append(OutputRecord(Topic.ALERTS, alert.asset, resolution, partition))
            if alert.kind in EPISODE_KINDS:
                records.append(OutputRecord(Topic.EPISODES, alert.asset, encode_episode_message(Exemplar(resolution))))
    return records
