"""Saving and loading a model."""

from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from offnominal.agents.engines.model import Model
from offnominal.daemon.engines.model_file import load_model
from tests.support.factories import compute_frame_scores
from tests.support.flights import simulate_engine

CPU = torch.device("cpu")


def test_saved_model_scores_as_original(model):
    loaded = Model.from_bytes(model.to_bytes(), torch.device("cpu"))
    assert loaded.version == model.version
    np.testing.assert_array_equal(
        compute_frame_scores(loaded, simulate_engine()), compute_frame_scores(model, simulate_engine())
    )


def test_modified_model_saves_its_changes(model):
    assert Model.from_bytes(replace(model, learn_frames=50).to_bytes(), CPU).learn_frames == 50


def test_loading_changes_no_thread_limits_or_torch_flags(model_path):
    def get_process_settings():
        pools = [(pool["filepath"], pool["num_threads"]) for pool in threadpool_info()]
        return (
            pools,
            torch.get_num_threads(),
            torch.backends.cudnn.deterministic,
            torch.are_deterministic_algorithms_enabled(),
        )

    thread_count = torch.get_num_threads()
    with threadpool_limits(2), torch.backends.cudnn.flags(deterministic=False):
        torch.set_num_threads(2)
        try:
            expected = get_process_settings()
            load_model(model_path)
            assert get_process_settings() == expected
        finally:
            torch.set_num_threads(thread_count)


def test_loading_leaves_torch_generator_unchanged(model_path):
    expected = torch.get_rng_state()
    load_model(model_path)
    assert torch.equal(torch.get_rng_state(), expected)
