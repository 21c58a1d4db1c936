"""The pages that a workload must cause, from its backtest and from when its frames were sent."""

import math
import time

from offnominal.agents.timestamps import parse_timestamp


class PageOracle:
    """`alerts` are the messages of a backtest. A fault pages when it becomes critical, and at each later escalation."""

    def __init__(self, alerts):
        critical = [alert for alert in alerts if alert.severity == "critical" and alert.state != "resolved"]
        self._start_times = {(alert.id, alert.escalation): parse_timestamp(alert.time) for alert in reversed(critical)}
        self._end_times = {alert.id: parse_timestamp(alert.time) for alert in alerts if alert.state == "resolved"}
        self._sends = []

    def record_send(self, latest_event_time):
        """Note that the frames up to `latest_event_time`, in Unix seconds, are about to be sent."""
        self._sends.append((time.monotonic(), float(latest_event_time)))

    def list_expected_pages(self):
        """Return the alert ID of each page."""
        return [alert_id for alert_id, _ in self._start_times]

    def list_lasting_faults(self):
        """Return the IDs of the faults that are critical throughout the latest second, which may be partly sent."""
        sent_time = self._get_sent_event_time(math.inf)
        return {
            alert_id
            for (alert_id, _), start_time in self._start_times.items()
            if start_time < sent_time < self._end_times.get(alert_id, math.inf)
        }

    def list_ending_pages(self):
        """Return the alert ID of each page whose episode the backtest resolves before the data ends."""
        return [alert_id for alert_id in self.list_expected_pages() if alert_id in self._end_times]

    def is_premature(self, resolution):
        """Return whether the webhook got `resolution`, a `Transition`, before the end of its fault was even sent."""
        return self._get_sent_event_time(resolution.time) < self._end_times.get(resolution.labels["id"], math.inf)

    def _get_sent_event_time(self, monotonic_time):
        return max((event_time for send_time, event_time in self._sends if send_time <= monotonic_time), default=0)
