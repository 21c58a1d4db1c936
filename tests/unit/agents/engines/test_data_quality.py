"""Data alerts."""

import numpy as np
import pytest

from offnominal.agents.engines.monitor import FleetMonitor
from tests.support.flights import LEVER, get_alerts, get_elapsed_seconds, simulate_engine


@pytest.mark.parametrize(
    ("columns", "edit", "cause", "signal"),
    [
        (slice(None), lambda values: values[0], "frozen", None),
        (slice(3, None), lambda values: 0, "all_zeros", None),
        (slice(3, None), lambda values: np.nan, "no_signals", None),
        (LEVER, lambda values: np.nan, "missing_condition", "lever"),
        (LEVER, lambda values: 100 * values, "outside", "lever"),
    ],
)
def test_unmonitored_asset_gets_data_warning_with_cause(model, columns, edit, cause, signal):
    frames = simulate_engine(seconds=1200)
    frames.values[250:700, columns] = edit(frames.values[250:700, columns])
    alerts = FleetMonitor(model).watch(frames).alerts
    assert [(alert.state, alert.kind, alert.severity) for alert in alerts] == [
        ("firing", "data", "warning"),
        ("resolved", "data", "warning"),
    ]
    assert (alerts[0].details["cause"], alerts[0].signal, get_elapsed_seconds(alerts[0]) <= 570) == (
        cause,
        signal,
        True,
    )


def test_data_alert_resolves_in_half_of_its_timeout(model):
    frames = simulate_engine(seconds=1200)
    frames.values[250:700, LEVER] = np.nan
    timeout = model.detector.config.episodes.data_timeout_seconds
    assert [get_elapsed_seconds(alert) + 1 for alert in get_alerts(model, frames)] == [250 + timeout, 700 + timeout / 2]
