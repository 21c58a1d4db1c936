"""Stops, transients and conditions outside the envelope; sensors that drop out, stick or read invalid values."""

import numpy as np
import pytest
import torch

from offnominal.agents.engines.frames import Columns, Frames
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.agents.handler import HandlerOutput
from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS, GAS_PATH, Fault, simulate_fleet
from offnominal.daemon.engines.training import train_model
from offnominal.models.engines.envelope import STATE_NAMES
from tests.support.factories import build_records, get_published_values
from tests.support.flights import EGT, FAN, FUEL, LEVER, START, create_handler, get_elapsed_seconds, get_firing_alerts

GROUND_ROWS = slice(595, 605)


def simulate_flights(fault_start=None, asset="known-0", seed=7):
    faults = {asset: Fault("turbine erosion", fault_start, 1200)} if fault_start else {}
    return simulate_fleet([asset], START, 1200, seed, faults)


def get_states(model, frames):
    return np.array(STATE_NAMES)[FleetMonitor(model).watch(frames).scored.modes]


def add_stop(frames, rows):
    """Spool down over 10 frames, stay off during `rows`, and spool up over 10."""
    power = np.interp(
        np.arange(len(frames.times)), [rows.start - 10, rows.start, rows.stop, rows.stop + 10], [1, 0, 0, 1]
    )
    frames.values[:, [LEVER, FAN, FAN + 1, FUEL]] *= power[:, None]
    return frames


def add_lever_swings(frames, rows):
    """The lever swings, and the signals follow it."""
    ratios = 1 + 0.15 * np.sign(np.sin(np.arange(rows.stop - rows.start) + 0.1))
    frames.values[rows, LEVER] *= ratios
    frames.values[rows, 3:] *= ratios[:, None] ** [parameters[1] for parameters in GAS_PATH.values()]
    return frames


def leave_envelope(frames, rows):
    noise = np.random.default_rng(0).normal(1, 1e-3, (rows.stop - rows.start, 6))
    frames.values[rows, :3] = [20_000, 1.4, 0.8]
    frames.values[rows, 3:] = frames.values[rows.start, 3:] * noise
    return frames


def add_anti_ice(frames, is_on):
    frames.values[is_on, EGT] *= 1.05
    return Frames(frames.assets, frames.times, np.insert(frames.values, 3, is_on, axis=1))


@pytest.fixture(scope="module")
def ground_model():
    """Its history has stops on the ground, and anti-ice in some flights."""
    parts = []
    for seed in range(6):
        frames = add_stop(simulate_flights(asset=f"known-{seed}", seed=seed), GROUND_ROWS)
        parts.append(add_anti_ice(frames, np.arange(1200) // 600 == seed % 3))
    assets, times, values = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    columns = Columns("time", "engine", [*COLUMNS.conditions, "anti_ice"], COLUMNS.signals)
    history = Frames(assets.tolist(), times, values)
    return train_model(history, np.ones(len(times), bool), columns, 600, 0, torch.device("cpu")).model


def test_stop_under_known_conditions_raises_no_alert(ground_model):
    frames = add_anti_ice(add_stop(simulate_flights(), GROUND_ROWS), np.zeros(1200, bool))
    assert get_states(ground_model, frames)[GROUND_ROWS.stop - 1] == "off"
    assert get_firing_alerts(ground_model, frames) == []


def test_alert_stays_open_while_engine_is_off(ground_model):
    frames = add_anti_ice(add_stop(simulate_flights(fault_start=300), GROUND_ROWS), np.zeros(1200, bool))
    assert FleetMonitor(ground_model).watch(frames).is_alerting[310:].all()


def test_stop_in_cruise_pages_with_change_since_last_run(ground_model):
    frames = simulate_flights()
    fan_speed = frames.values[280, FAN]
    frames = add_anti_ice(add_stop(frames, slice(300, 400)), np.zeros(1200, bool))
    (stop,) = [alert for alert in FleetMonitor(ground_model).watch(frames).alerts if "last ran" in alert.summary][:1]
    assert (stop.kind, stop.severity, get_elapsed_seconds(stop) <= 315) == ("component", "critical", True)
    assert stop.deviations["fan_rpm"] == pytest.approx(-fan_speed, rel=0.15)


def test_known_setting_is_monitored(ground_model):
    frames = add_anti_ice(add_stop(simulate_flights(fault_start=900), GROUND_ROWS), np.arange(1200) >= 280)
    assert [900 <= get_elapsed_seconds(alert) <= 930 for alert in get_firing_alerts(ground_model, frames)] == [True]


def test_unknown_setting_is_outside_envelope(ground_model):
    frames = add_anti_ice(add_stop(simulate_flights(), GROUND_ROWS), np.zeros(1200, bool))
    frames.values[250:350, 3] = 2
    frames.values[250:350, 4:] *= 1.2
    assert set(get_states(ground_model, frames)[250:350]) == {"outside"}
    assert get_firing_alerts(ground_model, frames) == []


PERTURBATIONS = [(add_lever_swings, slice(260, 300)), (leave_envelope, slice(100, 300))]


@pytest.mark.parametrize(("perturb", "rows"), PERTURBATIONS)
def test_non_steady_mode_raises_no_alert(model, perturb, rows):
    frames = perturb(simulate_flights(), rows)
    assert "running" not in get_states(model, frames)[rows.stop - 30 : rows.stop]
    assert get_firing_alerts(model, frames) == []


@pytest.mark.parametrize(("perturb", "rows"), PERTURBATIONS)
def test_fault_is_detected_after_steady_mode_resumes(model, perturb, rows):
    (alert,) = get_firing_alerts(model, perturb(simulate_flights(fault_start=280), rows))
    assert (alert.kind, 280 <= get_elapsed_seconds(alert) <= 400) == ("component", True)


def test_step_outside_envelope_is_quoted_as_plotted(model):
    frames = leave_envelope(simulate_flights(), slice(100, 1000))
    frames.values[600:, EGT] += 300
    _, alert = get_firing_alerts(model, frames)
    assert (alert.signal, get_elapsed_seconds(alert) <= 615) == ("egt_k", True)
    assert alert.deviations["egt_k"] == pytest.approx(300, rel=0.15)


def test_two_dead_sensors_in_flight_page(model):
    frames = simulate_flights()
    frames.values[300:, [FAN, FUEL]] = 0
    assert [(alert.severity, get_elapsed_seconds(alert) <= 315) for alert in get_firing_alerts(model, frames)] == [
        ("critical", True)
    ]


@pytest.mark.parametrize("value", [np.nan, 0, -999, 65_535])
def test_only_lasting_bad_reading_raises_alert(model, value):
    frames = simulate_flights()
    frames.values[[100, 102, *range(200, 208)], EGT] = frames.values[400:, EGT] = value
    (alert,) = get_firing_alerts(model, frames)
    assert (alert.kind, alert.signal, get_elapsed_seconds(alert) >= 400) == (
        "data" if np.isnan(value) else "sensor",
        "egt_k",
        True,
    )


def test_fault_is_detected_on_remaining_signals(model):
    frames = simulate_flights(fault_start=300)
    frames.values[:, 3:][np.random.default_rng(0).random((1200, 6)) < 0.1] = np.nan
    (alert,) = get_firing_alerts(model, frames)
    assert (alert.kind, 300 <= get_elapsed_seconds(alert) <= 310) == ("component", True)


def test_sensor_stuck_at_expected_value_is_detected(model):
    frames = simulate_flights()
    frames.values[:, 3:] = FleetMonitor(model).watch(frames).scored.expected
    frames.values[:] = frames.values[350] * np.random.default_rng(0).normal(1, [0] * 3 + [1e-3] * 6, (1200, 9))
    frames.values[300:, EGT] = frames.values[:, EGT].mean()
    assert [(alert.kind, alert.signal) for alert in get_firing_alerts(model, frames)] == [("sensor", "egt_k")]


def test_modes_do_not_depend_on_batches_or_restores(model):
    frames = add_stop(leave_envelope(simulate_flights(fault_start=900), slice(100, 500)), slice(700, 750))
    frames.values[::7, EGT] = -999
    records = build_records(frames, COLUMNS)
    expected = create_handler(model).handle(records)
    output = HandlerOutput()
    for first in range(0, 1200, 37):
        handler = create_handler(model, output.chunks)
        output += handler.handle(records[first : first + 37]) + handler.snapshot()
    for topic in (Topic.ALERTS, Topic.SCORES):
        assert get_published_values(output, topic) == get_published_values(expected, topic)
    assert ("asset_states", ("off",), 0) in handler.collect_gauges(0)
    assert {alert["kind"] for alert in get_published_values(expected, Topic.ALERTS)} == {"data", "component"}
    assert {sample["state"] for sample in get_published_values(expected, Topic.SCORES)} == set(STATE_NAMES)
