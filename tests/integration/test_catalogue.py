"""The catalogue with the monitor, across restarts, and across a change of model."""

from dataclasses import replace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from offnominal.daemon.demo import engines
from offnominal.daemon.engines.backtest import backtest_frames
from offnominal.daemon.engines.training import train_model
from tests.support.catalogue import EROSION, FOULING, CatalogueRecorder, build_test_exemplar

STEPS = st.fixed_dictionaries(
    {
        "episode_id": st.sampled_from("abcdefgh"),
        "erosion_fraction": st.floats(0, 1),
        "frames": st.sampled_from([1, 64]),
        "kind": st.sampled_from(["component", "sensor"]),
        "restart": st.booleans(),
    }
)


def test_one_fault_in_climb_cruise_and_descent_is_one_type(model):
    faults = {
        f"known-{index}": engines.Fault("compressor fouling", onset, onset + 100)
        for index, onset in enumerate([20, 250, 480])
    }
    (description,) = backtest_frames(model, engines.simulate_fleet([*faults], 0, 700, 1, faults)).fault_types.values()
    assert description["episodes"] == 3


def test_types_survive_a_retrained_encoder(model):
    recorder = CatalogueRecorder(model)
    erosion_type = recorder.add_episode("a", EROSION)
    fouling_type = recorder.add_episode("b", FOULING)

    signal_selection = slice(None, 0, -1)  # all but the first, in reverse order
    columns = replace(engines.COLUMNS, signals=engines.COLUMNS.signals[signal_selection])
    frames = engines.simulate_fleet(list("xyz"), 0, 900, seed=5, faults={})
    frames = frames._replace(values=frames.values[:, [engines.COLUMNS.numbers.index(name) for name in columns.numbers]])
    is_healthy = np.ones(len(frames.times), bool)
    recorder.restart_handler(train_model(frames, is_healthy, columns, 300, 1, torch.device("cpu")).model)

    assert recorder.add_episode("c", EROSION[signal_selection]) == erosion_type
    assert recorder.add_episode("d", FOULING[signal_selection]) == fouling_type


@given(steps=st.lists(STEPS, max_size=25))
def test_output_is_consistent_and_independent_of_restarts(model, steps):
    uninterrupted = CatalogueRecorder(model)
    restarted = CatalogueRecorder(model)
    ages = {}
    for step in steps:
        episode_id = step["episode_id"]
        ages[episode_id] = max(step["frames"], ages.get(episode_id, 0))
        percentages = step["erosion_fraction"] * EROSION + (1 - step["erosion_fraction"]) * FOULING
        exemplar = build_test_exemplar(model, episode_id, percentages, ages[episode_id], kind=step["kind"])
        uninterrupted.send_messages([exemplar])
        restarted.send_messages([exemplar])
        if step["restart"]:
            restarted.restart_handler()

    assert restarted.alerts == uninterrupted.alerts
    assert restarted.fault_types == uninterrupted.fault_types
    listed_types = {
        episode_id: type_id
        for type_id, description in uninterrupted.fault_types.items()
        for episode_id in description["latest_episodes"]
    }
    assert listed_types == {alert.id: alert.fault_type for alert in uninterrupted.alerts.values() if alert.fault_type}
