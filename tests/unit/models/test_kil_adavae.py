"""KIL-AdaVAE against `torch.distributions` and `torch.tanh`."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from offnominal.models.compute import fork_seeded_rng
from offnominal.models.kil_adavae import KilAdaVae, VaeConfig

INPUT_SIZE = 5
LATENT_SIZE = 4
NOISE_STD = 0.5


@pytest.mark.parametrize("adaptive", [True, False])
def test_loss_is_the_negative_elbo_plus_gamma_times_the_healthy_divergence(adaptive):
    with fork_seeded_rng(0):
        vae = KilAdaVae(INPUT_SIZE, VaeConfig(latent=LATENT_SIZE, adaptive=adaptive, noise=NOISE_STD))
        rows = torch.randn(9, INPUT_SIZE)
        healthy_rows = torch.randn(7, INPUT_SIZE)
        epsilon = torch.randn(9, LATENT_SIZE)

    def compute_divergence(batch):
        mean, log_variance = vae.encode(batch)
        return kl_divergence(Normal(mean, log_variance.exp().sqrt()), Normal(0, 1)).sum(1).mean()

    mean, log_variance = vae.encode(rows)
    latent = mean + epsilon * (LATENT_SIZE / 2 * log_variance if adaptive else log_variance.exp().sqrt())
    normalization = Normal(0, NOISE_STD).log_prob(torch.zeros(()))
    log_likelihood = Normal(vae.decoder(latent), NOISE_STD).log_prob(rows) - normalization
    expected = -log_likelihood.sum(1).mean() + compute_divergence(rows) + INPUT_SIZE * compute_divergence(healthy_rows)
    torch.testing.assert_close(vae.compute_loss(rows, healthy_rows, epsilon), expected)


def test_activation_is_tanh():
    _, activation, _ = KilAdaVae(INPUT_SIZE, VaeConfig()).encoder
    values = torch.linspace(-20, 20, 401)
    torch.testing.assert_close(activation(values), torch.tanh(values))
