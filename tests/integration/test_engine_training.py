"""Training on unusual histories: recorder artifacts, an unlabelled fault, and fast or slow frame rates."""

import numpy as np
import pytest
import torch

from offnominal.agents.engines.frames import Columns, Frames
from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from offnominal.daemon.engines.training import is_counter, train_model
from offnominal.daemon.engines.training_report import format_report
from offnominal.models.compute import fork_seeded_rng
from offnominal.models.engines.scorer import OneClassScorer
from tests.support.flights import (
    EGT,
    EROSION,
    FAN,
    FUEL,
    START,
    get_alerts,
    get_firing_alerts,
    get_seconds_to_page,
    simulate_engine,
)


def add_recorder_artifacts(frames):
    """Fuel flow comes every fourth frame, and a tenth of the fan speeds are a missing-value code."""
    frames.values[frames.times % 4 > 0, FUEL] = np.nan
    frames.values[frames.times % 10 == 7, FAN] = -9999
    return frames


@pytest.fixture(scope="module")
def artifact_training():
    frames = add_recorder_artifacts(simulate_fleet([f"known-{n}" for n in range(30)], START, 1200, 1, {}))
    volts = np.where(np.random.default_rng(0).random(len(frames.times)) < 0.02, 13.9, 13.8)
    extra = np.column_stack([volts, frames.values[:, EGT], frames.times // 36, np.ones(len(frames.times))])
    columns = Columns("time", "engine", COLUMNS.conditions, [*COLUMNS.signals, "volts", "copy", "hours", "flat"])
    history = Frames(
        frames.assets, frames.times + 100 * (frames.times >= START + 300), np.hstack([frames.values, extra])
    )
    return train_model(history, np.ones(len(frames.times), bool), columns, 300, 0, torch.device("cpu"))


@pytest.mark.parametrize(
    "expected",
    [
        "30; the longest is 101 s",
        "fuel_kg_h every 4 frames",
        "fan_rpm 3,600, from -9999 to -9999",
        "copy a duplicate of egt_k hours it only counts up flat constant",
        "0 false alerts, or 0.0 per 1,000 hours",
        "every stop will page",
        "Enough data: yes",
    ],
)
def test_training_report_describes_history(artifact_training, expected):
    assert expected in " ".join(" ".join(format_report(artifact_training, {}, {})).split())


@pytest.mark.parametrize(
    ("fault", "expected_kinds"), [(None, []), (Fault("turbine erosion", 300, 1200), ["component"])]
)
def test_sentinels_and_one_step_of_coarse_sensor_are_no_fault(artifact_training, fault, expected_kinds):
    frames = add_recorder_artifacts(simulate_engine(seconds=1200, fault=fault))
    frames = Frames(frames.assets, frames.times, np.column_stack([frames.values, np.full(1200, 13.9)]))
    assert [alert.kind for alert in get_firing_alerts(artifact_training.model, frames)] == expected_kinds


@pytest.mark.parametrize(("factor", "expected_count"), [(0.15, 0), (1.5, 1)])
def test_reported_detectable_change_is_detected(artifact_training, factor, expected_count):
    frames = add_recorder_artifacts(simulate_engine(seconds=1200))
    frames.values[300:330, EGT] += factor * artifact_training.validation.detectable_changes[1, EGT - 3]
    frames = Frames(frames.assets, frames.times, np.column_stack([frames.values, np.full(1200, 13.8)]))
    assert len(get_firing_alerts(artifact_training.model, frames)) == expected_count


def test_model_that_fails_replay_is_reported_as_not_ready():
    history = simulate_fleet(
        [f"known-{n}" for n in range(5)], START, 2400, 0, {"known-1": Fault("turbine erosion", 900, 906)}
    )
    history.values[5 * 900 + 1 : 5 * 906 : 5, 3:] *= EROSION**10
    result = train_model(history, np.ones(len(history.times), bool), COLUMNS, 600, 0, torch.device("cpu"))
    report = "\n".join(format_report(result, {}, {}))
    assert ("Not ready for service" in report, "nough" in report) == (True, False)


def simulate_pumps(period, row_count, seed):
    random = np.random.default_rng(seed)
    speed = random.uniform(1, 2, row_count)
    readings = speed[:, None] * [80, 6, 30] * random.normal(1, 0.002, (row_count, 3))
    return Frames(["pump"] * row_count, START + period * np.arange(row_count), np.column_stack([speed, readings]))


@pytest.mark.parametrize(("period", "row_count"), [(0.125, 16_000), (18_000.0, 600)])
def test_time_to_page_is_in_seconds_at_any_rate(period, row_count):
    history = simulate_pumps(period, row_count, 0)
    columns = Columns("time", "asset", ["speed"], ["flow", "pressure", "current"])
    model = train_model(history, np.ones(row_count, bool), columns, None, 0, torch.device("cpu")).model
    frames = simulate_pumps(period, 600, 1)
    frames.values[200:, 1:3] *= 1.1
    delay = get_seconds_to_page(get_alerts(model, frames)) - 200 * period
    assert max(6, 2 * period) <= delay <= max(9, 4 * period)


def test_network_is_more_sensitive_along_likely_direction():
    random = np.random.default_rng(0)
    healthy = random.normal(size=(5000, 12)).astype(np.float32)
    axes = np.eye(12, dtype=np.float32)
    with fork_seeded_rng(0):
        scorer = OneClassScorer(12)
    scorer.fit(healthy, healthy[:0], np.tile(10 * axes[0], (200, 1)), 0, lambda: None)
    along, *across = (np.median(scorer.compute_distances(healthy[:500] + 5 * axis)) for axis in axes[:4])
    assert along > 1.3 * max(across)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(400), True),
        (np.arange(400) % 100, True),
        (np.arange(400) % 4, True),
        (np.arange(400) // 6 / 10, True),
        (np.arange(400) % 2, False),
        (np.sin(np.arange(400) / 20), False),
        (np.arange(400) + np.random.default_rng(0).normal(0, 3, 400), False),
    ],
)
def test_counters_and_hour_meters_are_recognized(values, expected):
    assert is_counter(values, np.zeros(400)) == expected
