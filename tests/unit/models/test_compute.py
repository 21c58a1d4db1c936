import pytest
import torch

from offnominal.models.compute import choose_device, fork_seeded_rng, use_reproducible_compute
from offnominal.models.errors import ConfigurationError


def test_unknown_device_is_a_configuration_error():
    with pytest.raises(ConfigurationError, match=r"no device 'tpu'.* expected auto, cpu"):
        choose_device("tpu")


def test_seeded_block_leaves_the_global_generator_unchanged():
    state = torch.get_rng_state()
    with fork_seeded_rng(3):
        values = torch.rand(4)
    assert torch.equal(values, torch.rand(4, generator=torch.Generator().manual_seed(3)))
    assert torch.equal(torch.get_rng_state(), state)


def test_reproducible_compute_restores_the_cudnn_setting(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    with use_reproducible_compute():
        assert torch.backends.cudnn.deterministic
    assert not torch.backends.cudnn.deterministic
