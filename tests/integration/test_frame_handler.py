"""The frame handler across batches, restarts and model changes, and together with the catalogue."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offnominal.agents.handler import HandlerOutput
from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from offnominal.daemon.engines.backtest import backtest_frames
from tests.support.deliveries import simulate_mixed_deliveries
from tests.support.factories import build_records, get_published_values
from tests.support.flights import EGT, FUEL, START, create_handler, select_frames


@pytest.fixture(scope="module")
def scenario(model):
    """Records with faults, missing values, a duplicate and a late frame; and their output in one batch."""
    faults = {"known-0": Fault("turbine erosion", 100, 300), "new": Fault("compressor fouling", 650, 750)}
    frames = simulate_fleet(["known-0", "known-1", "new"], START, 900, 9, faults)
    frames.values[::37, FUEL] = np.nan
    frames.values[1350:2550:3, EGT] += 50  # a sensor of known-0 breaks, and a component fault follows
    frames.values[1800:2100:3, 3:6] *= 1.03
    rows = np.insert(np.arange(len(frames.times)), [500, 1500], [499, 10])
    records = build_records(select_frames(frames, rows), COLUMNS)
    output = create_handler(model).handle(records)
    fired = [alert["kind"] for alert in get_published_values(output, Topic.ALERTS) if alert["state"] == "firing"]
    assert fired == ["component", "sensor", "component", "component"]
    assert (output.repeated_count, [dead_letter.reason for dead_letter in output.dead_letters]) == (1, ["late"])
    return records, output


@pytest.fixture(scope="module")
def mixed_scenario(model):
    """Records that are out of order, repeated, split or wrongly dated; and their output in one batch."""
    records = build_records(simulate_mixed_deliveries(), COLUMNS)
    output = create_handler(model).handle(records)
    assert [alert["state"] for alert in get_published_values(output, Topic.ALERTS)].count("firing") == 5
    return records, output


def generate_boundaries(record_count):
    return st.dictionaries(st.integers(0, record_count), st.sampled_from(["batch", "snapshot", "restart"]), max_size=40)


@given(boundaries=generate_boundaries(2702))
def test_output_does_not_depend_on_batches_or_restarts(model, scenario, boundaries):
    assert_same_output(model, *scenario, boundaries)


@given(boundaries=generate_boundaries(5400))
def test_output_for_irregular_deliveries_does_not_depend_on_batches_or_restarts(model, mixed_scenario, boundaries):
    assert_same_output(model, *mixed_scenario, boundaries)


def assert_same_output(model, records, expected, boundaries):
    handler = create_handler(model)
    chunks = {}
    actual = HandlerOutput()
    for start, end in pairwise([0, *sorted(boundaries), len(records)]):
        actual += handler.handle(records[start:end])
        if boundaries.get(end) in ("snapshot", "restart"):
            chunks |= handler.snapshot().chunks
        if boundaries.get(end) == "restart":
            handler = create_handler(model)
            assert handler.restore(chunks) is None
    for topic in (Topic.ALERTS, Topic.EPISODES, Topic.SCORES):
        assert get_published_values(actual, topic) == get_published_values(expected, topic)
    assert actual.dead_letters == expected.dead_letters
    assert (actual.processed_count, actual.repeated_count) == (expected.processed_count, expected.repeated_count)


def get_expected_readings(output):
    return np.array([list(score["expected"].values()) for score in get_published_values(output, Topic.SCORES)])


def test_baselines_transferred_to_retrained_model_keep_expected_readings(model, retrained_model):
    records = build_records(simulate_fleet([f"new-{number}" for number in range(8)], START, 1500, 1, {}), COLUMNS)
    old_handler = create_handler(model)
    new_handler = create_handler(retrained_model)
    old_handler.handle(records[: 8 * 900])
    assert "carried over" in new_handler.restore(old_handler.snapshot().chunks)
    old_output = old_handler.handle(records[8 * 900 :])
    new_output = new_handler.handle(records[8 * 900 :])
    assert get_published_values(new_output, Topic.ALERTS) == []
    differences = np.abs(get_expected_readings(new_output) - get_expected_readings(old_output))
    assert (differences.mean(0) < 0.5 * model.scatter).all()
    assert not any(score["learning"] for score in get_published_values(new_output, Topic.SCORES))


def test_same_fault_on_other_engines_gets_same_type(model):
    kinds = {"known-0": "turbine erosion", "known-1": "compressor fouling", "known-2": "turbine erosion"}
    faults = {engine: Fault(kind, 200 + 200 * n, 1200) for n, (engine, kind) in enumerate(kinds.items())}
    types = {
        alert.asset: alert.fault_type
        for alert in backtest_frames(model, simulate_fleet([*kinds], START, 1200, 5, faults)).alerts
    }
    assert None not in types.values()
    assert types["known-0"] == types["known-2"] != types["known-1"]


@pytest.mark.parametrize(("faulty_count", "expected"), [(1, False), (8, True)])
def test_model_drift_needs_most_of_fleet(model, faulty_count, expected):
    names = list("abcdefgh")
    faults = {name: Fault("turbine erosion", 900, 2400) for name in names[:faulty_count]}
    assert backtest_frames(model, simulate_fleet(names, START, 2400, 3, faults)).drifted == expected
