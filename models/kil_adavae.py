"""KIL-AdaVAE: a knowledge-induced variational autoencoder (VAE) with adaptive sampling.

It trains on healthy and unlabelled data together. An extra Kullback-Leibler (KL) term keeps the healthy data
compact in the latent space, so that faults separate from it and from each other.

Equation, algorithm and table numbers refer to: M. Arias Chao, B. T. Adey and O. Fink, "Implicit supervision for
fault detection and segmentation of emerging fault types with Deep Variational Autoencoders", arXiv:1912.12502.

Departures from it:
- Eq. 13 has a sign error and lacks the factor 1/2, so the standard Gaussian KL divergence is used.
- Training takes a few thousand steps with a decaying learning rate. The 800 epochs of Table 4 gain nothing on
  residuals.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from offnominal.models.optimizer import train_with_adam
from offnominal.models.weights import StoredLayers


@dataclass(frozen=True)
class VaeConfig:
    """Hyperparameters. `gamma=0` with `adaptive=False` gives a plain VAE."""

    hidden: int = 20
    """The width of the hidden layer of the encoder and of the decoder."""
    latent: int = 8
    """The dimension d of the latent space."""
    beta: float = 1.0
    """The weight of the KL term of all rows (Eq. 8)."""
    gamma: float | None = None
    """The weight of the KL term of the healthy rows (Eq. 10). None means the number of inputs, as published."""
    adaptive: bool = True
    """Whether latent vectors are sampled by Eq. 11 instead of Eq. 7."""
    noise: float = 0.1
    """The standard deviation of the decoder's Gaussian likelihood, in the units of the inputs."""
    steps: int = 2000
    """The number of optimizer steps."""
    batch: int = 512
    """The number of rows in a mini-batch."""
    learning_rate: float = 0.005


class _SigmoidTanh(nn.Module):
    """tanh(x) as 2 sigmoid(2x) - 1. It takes 34 us for 1,024 x 20 values; `nn.Tanh` takes 68 us (AMD EPYC)."""

    def forward(self, rows: Tensor) -> Tensor:
        sigmoid = torch.sigmoid_(rows + rows)
        return sigmoid.add(sigmoid).sub_(1)


class KilAdaVae(nn.Module):
    """A VAE for rows of `input_size` values."""

    def __init__(self, input_size: int, config: VaeConfig) -> None:
        super().__init__()
        self.config = config
        self.gamma = input_size if config.gamma is None else config.gamma
        self.encoder = _build_perceptron(input_size, config.hidden, 2 * config.latent)
        self.decoder = _build_perceptron(config.latent, config.hidden, input_size)

    def get_stored_layers(self) -> StoredLayers:
        """Return the layers by their stored names."""
        return {
            "encoder.0": self.encoder[0],
            "encoder.2": self.encoder[2],
            "decoder.0": self.decoder[0],
            "decoder.2": self.decoder[2],
        }

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log variance, each `(n, latent)`, for `rows` `(n, input_size)`."""
        mean, log_variance = self.encoder(rows).chunk(2, dim=-1)
        return mean, log_variance

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean of `rows` and its reconstruction. Nothing is sampled, so it is deterministic."""
        mean, _ = self.encode(rows)
        return mean, self.decoder(mean)

    def compute_loss(self, rows: Tensor, healthy_rows: Tensor, epsilon: Tensor) -> Tensor:
        """Return the loss of Eq. 10: the negative evidence lower bound (ELBO), plus gamma times a KL divergence.

        Args:
            rows: `(n, input_size)`, for the ELBO.
            healthy_rows: `(m, input_size)`, for the KL divergence from the prior.
            epsilon: `(n, latent)` standard normal samples, for the reparameterization.
        """
        config = self.config
        row_count = len(rows)
        mean, log_variance = self.encode(torch.cat([rows, healthy_rows]))
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1)
        mean = mean[:row_count]
        log_variance = log_variance[:row_count]
        # Eq. 11 with alpha = d / 2, or Eq. 7.
        scale = config.latent / 2 * log_variance if config.adaptive else (log_variance / 2).exp()
        error = (self.decoder(mean + scale * epsilon) - rows) / config.noise
        negative_elbo: Tensor = 0.5 * error.square().sum(-1).mean() + config.beta * divergence[:row_count].mean()
        return negative_elbo + self.gamma * divergence[row_count:].mean()

    def fit(self, rows: Tensor, healthy_rows: Tensor, seed: int, on_step: Callable[[], None] = lambda: None) -> None:
        """Train the network (Algorithm 1, lines 2-7).

        Args:
            rows: `(n, input_size)`: all data, labelled and unlabelled.
            healthy_rows: `(m, input_size)`: the data that is known to be healthy.
            seed: Seeds the mini-batches and the latent samples.
            on_step: Called after each of the `config.steps` optimizer steps.
        """
        config = self.config
        generator = torch.Generator().manual_seed(seed)  # on the CPU, so that all devices get the same samples

        def sample_batch(data: Tensor) -> Tensor:
            return data[torch.randint(len(data), (config.batch,), generator=generator)]

        def compute_batch_loss() -> Tensor:
            batch = sample_batch(rows)
            healthy_batch = sample_batch(healthy_rows)
            epsilon = torch.randn(config.batch, config.latent, generator=generator).to(rows.device)
            return self.compute_loss(batch, healthy_batch, epsilon)

        train_with_adam(self, compute_batch_loss, config.steps, config.learning_rate, on_step)


def _build_perceptron(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), _SigmoidTanh(), nn.Linear(hidden_size, output_size))
