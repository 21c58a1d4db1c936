"""KIL-AdaVAE and the one-class network: from a whitened residual to its latent and its distance from healthy.

KIL-AdaVAE trains the one-class network to output 1 on healthy latents (its Eq. 1). It can learn that constant, and
then detects nothing. Here it also sees healthy rows with a random perturbation, and its target is 1 less how far a
row lies beyond the usual healthy norm. It reads the reconstruction error beside the latent. Its input is residuals,
not raw signals, in which the operating point hides a fault.

Some perturbations point where faults are likely: along the anomalies of the unlabelled history, and along the
differences between assets, which come from wear. There a row counts as further away, because noise seldom points
there. That is what the networks add to a Mahalanobis distance.
"""

from collections.abc import Callable

import numpy as np
import scipy.stats
import torch
from torch import Tensor, nn

from offnominal.models.arrays import Array
from offnominal.models.inference import apply_in_tiles
from offnominal.models.kil_adavae import KilAdaVae, VaeConfig
from offnominal.models.optimizer import train_with_adam
from offnominal.models.weights import StoredLayers

HIDDEN_SIZE = 32
MAX_LATENT_SIZE = 8
VAE_STEPS = 1500
ONE_CLASS_STEPS = 3000
TRAINING_STEPS = VAE_STEPS + ONE_CLASS_STEPS
BATCH_SIZE = 512
LEARNING_RATE = 0.01
TILE_ROWS = 2560  # with fewer, the calls to torch take longer than its arithmetic
PERTURBED_ROWS = 460  # of a batch
DIRECTED_ROWS = 128  # of those, where there are likely directions
MEAN_PERTURBATION = 10.0  # in standard deviations
PROBE_NORM = 3.0  # the encoder is far from saturated at this norm
VAE_NOISE = 0.3
NOISE_TAIL_PROBABILITY = 1e-3


def _normalize_rows(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30))


class OneClassScorer(nn.Module):
    """The two networks, for whitened residuals of `signal_count` signals."""

    latent_mean: Tensor
    latent_std: Tensor

    def __init__(self, signal_count: int) -> None:
        super().__init__()
        latent_size = min(MAX_LATENT_SIZE, max(signal_count - 1, 1))
        self.vae = KilAdaVae(signal_count, VaeConfig(HIDDEN_SIZE, latent_size, noise=VAE_NOISE, steps=VAE_STEPS))
        self.one_class = nn.Sequential(
            nn.Linear(latent_size + 1, HIDDEN_SIZE),
            nn.SiLU(inplace=True),
            nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
            nn.SiLU(inplace=True),
            nn.Linear(HIDDEN_SIZE, 1),
        )
        self.knee = 4 * signal_count**0.5 + 4
        self.register_buffer("latent_mean", torch.zeros(latent_size))
        self.register_buffer("latent_std", torch.ones(latent_size))

    def get_stored_layers(self) -> StoredLayers:
        """Return the layers by their keys in a model file."""
        return {
            **{f"vae.{name}": layer for name, layer in self.vae.get_stored_layers().items()},
            "one_class.0": self.one_class[0],
            "one_class.2": self.one_class[2],
            "one_class.4": self.one_class[4],
            "latent_mean": self.latent_mean,
            "latent_spread": self.latent_std,
        }

    def compress_norms(self, rows: Tensor) -> Tensor:
        """Keep the directions, but make large norms logarithmic, so that a gross fault cannot dominate training."""
        norm = torch.linalg.vector_norm(rows, dim=-1, keepdim=True).div(self.knee).clamp(1e-6, 1e15)
        return torch.mul(torch.asinh(norm) / norm, rows)

    def extract_features(self, rows: Tensor) -> Tensor:
        """Return what the one-class network reads: the standardized latent, then the reconstruction error."""
        latent, reconstruction = self.vae(rows)
        error = torch.linalg.vector_norm(reconstruction - rows, dim=-1, keepdim=True)
        return torch.cat([(latent - self.latent_mean) / self.latent_std, error], dim=-1)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the distance from healthy: |1 - G|, the numerator of Eq. 1."""
        return torch.abs(1 - self.one_class(self.extract_features(self.compress_norms(rows)))[..., 0])

    def compute_distances(self, whitened: Array) -> Array:
        """Return the distance from healthy of each vector along the last axis of `whitened` (float32)."""
        rows = whitened.reshape(-1, whitened.shape[-1])
        return apply_in_tiles(self, rows, self.latent_mean.device, TILE_ROWS).reshape(whitened.shape[:-1])

    def compute_directions(self, whitened: Array) -> Array:
        """Return a unit vector in the latent space for each row of `whitened`, which does not depend on its norm."""
        probes = PROBE_NORM * _normalize_rows(whitened).astype(np.float32)
        features = apply_in_tiles(self.extract_features, np.stack([probes, -probes], axis=1), self.latent_mean.device)
        return _normalize_rows(features[:, 0, :-1] - features[:, 1, :-1])

    def fit(
        self, healthy: Array, unlabelled: Array, fault_directions: Array, seed: int, on_step: Callable[[], None]
    ) -> None:
        """Train both networks on whitened residuals of shape `(n, n_signals)`.

        Args:
            healthy: Of frames that are confirmed healthy.
            unlabelled: Of the other frames. It may be empty.
            fault_directions: Vectors along which faults are likely. It may be empty.
            seed: Of the batches and the perturbations.
            on_step: Called after each of the `TRAINING_STEPS`.
        """
        device = self.latent_mean.device
        rows = self.compress_norms(torch.from_numpy(np.concatenate([healthy, unlabelled, fault_directions])).to(device))
        self.vae.fit(rows, rows[: len(healthy)], seed, on_step)
        with torch.no_grad():
            latent, _ = self.vae(rows[: len(healthy)])
            self.latent_mean = latent.mean(0)
            self.latent_std = latent.std(0) + 1e-6
        self._fit_one_class(torch.from_numpy(healthy), torch.from_numpy(fault_directions), seed, on_step)

    def _fit_one_class(self, healthy: Tensor, fault_directions: Tensor, seed: int, on_step: Callable[[], None]) -> None:
        device = self.latent_mean.device
        signal_count = healthy.shape[1]
        generator = torch.Generator().manual_seed(seed)
        directed = slice(DIRECTED_ROWS if len(fault_directions) else 0)
        # Noise is as unlikely to reach a norm in all directions as to reach this fraction of it in one.
        gain = scipy.stats.chi.isf(NOISE_TAIL_PROBABILITY, signal_count) / scipy.stats.chi.isf(
            NOISE_TAIL_PROBABILITY, 1
        )

        def compute_loss() -> Tensor:
            norms = torch.empty(BATCH_SIZE, 1).exponential_(1 / MEAN_PERTURBATION, generator=generator)
            norms[directed] /= gain
            norms[PERTURBED_ROWS:] = 0
            directions = torch.randn(BATCH_SIZE, signal_count, generator=generator)
            choices = torch.randint(len(fault_directions) or 1, (directed.stop,), generator=generator)
            directions[directed] = fault_directions[choices]
            directions = nn.functional.normalize(directions)
            rows = healthy[torch.randint(len(healthy), (BATCH_SIZE,), generator=generator)] + norms * directions
            sizes = torch.linalg.vector_norm(rows, dim=1)
            sizes[directed] = sizes[directed].maximum(gain * (rows * directions)[directed].sum(1))
            targets = (sizes - signal_count**0.5).clamp(0).to(device)
            with torch.no_grad():
                features = self.extract_features(self.compress_norms(rows.to(device)))
            # A relative error, so that the fit is closest where the threshold will lie.
            error = (1 - self.one_class(features)[:, 0] - targets) / (targets + MEAN_PERTURBATION)
            return torch.square(error).mean()

        train_with_adam(self.one_class, compute_loss, ONE_CLASS_STEPS, LEARNING_RATE, on_step)
