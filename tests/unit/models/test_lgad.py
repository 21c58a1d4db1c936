"""LGAd against `torch.distributions`."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from offnominal.models.compute import fork_seeded_rng
from offnominal.models.lgad import MIN_LOG_VARIANCE, Lgad, Series


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    return [
        Series(np.sort(rng.uniform(0, 50, length)), rng.normal(size=(length, 3)), np.ones(1)) for length in (1, 9, 30)
    ]


@pytest.fixture
def network():
    with fork_seeded_rng(0):
        network = Lgad(signal_count=3, metadata_size=1, class_count=4)
        torch.nn.init.normal_(network.latent_given_class.mean)
    return network


def test_class_probabilities_sum_to_one(network, series):
    probabilities, _ = network.predict(series)
    assert probabilities.sum(1) == pytest.approx(1)


def test_information_score_is_the_negative_expected_divergence_from_the_class_prior(network, series):
    initial_log_variance = MIN_LOG_VARIANCE + torch.nn.functional.softplus(torch.tensor(-MIN_LOG_VARIANCE))
    prior = Normal(network.latent_given_class.mean, initial_log_variance.exp().sqrt())
    for item, probabilities, score in zip(series, *network.predict(series), strict=True):
        # Encoding each series alone also shows that padding has no effect.
        mean, log_variance = network.encode(network.build_batch([item]))
        divergences = kl_divergence(Normal(mean, log_variance.exp().sqrt()), prior).sum(1).detach().numpy()
        assert score == pytest.approx(-probabilities @ divergences, rel=1e-4)
