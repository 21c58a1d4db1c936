"""LGAd: a variational model of variable-length, irregularly sampled series, with classes and a novelty score.

    p(x, z, y, f | t) = p(x | z, t) p(z | y) p(f | y) p(y)        q = q(z | x, t) q(y | z, f)

x is a series' values at the times t, z its continuous latent variable, y its class and f its metadata.

The source is the LGAd project's description, "LGAd is a variational generative model for variable length and
irregularly sampled times series", which names no author and says that a master's thesis calls the model TS-VaDE.
Its equations have no numbers: `compute_loss` is its L^LGAd-supervised, and `predict` returns its information
anomaly score (IAS). It does not specify the networks. The choices here are:

- q(y | z, f) is Bayes' rule applied to the generative model.
- The encoder averages over samples. It sees each with its time and its difference from the previous sample.
- The mean of z is the normalized vector of the series' moments, plus a small learned correction. An unconstrained
  encoder maps novel series into the known classes, and IAS is then little better than chance.

The Gaussian density and entropy are written out. With `torch.distributions.Normal`, predicting one series takes
0.68 ms instead of 0.53 ms, and a training step 4.6 ms instead of 3.9 ms (100 samples of 10 signals, AMD EPYC).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from offnominal.models.arrays import Array
from offnominal.models.optimizer import train_with_adam
from offnominal.models.weights import StoredLayers

UNLABELLED = -1

HIDDEN_SIZE = 32
LOG_FEATURE_DIVISOR = 4  # brings the logarithms of times and sample counts to about unit scale
NOISE_MEAN_SQUARE = 0.64  # of asinh of a standard normal variable
FIRST_MOMENT_WEIGHT = 0.3  # relative to the second moment
LATENT_NORM = 8.0  # of the moment vector
CORRECTION_WEIGHT = 0.02  # of the learned part of the latent mean
MIN_LOG_VARIANCE = -4.0
POSTERIOR_LOG_VARIANCE_OFFSET = -4  # makes the untrained posterior narrow

TRAINING_STEPS = 300
BATCH_SIZE = 32
PRETRAINING_LEARNING_RATE = 0.01
FINE_TUNING_LEARNING_RATE = 0.005
CLASS_VARIANCE_OFFSET = 0.1  # added to each class's initial variance, which is 0 for a class with one member


class Series(NamedTuple):
    """One input of the model."""

    times: Array
    """`(n_samples,)`: the time since the start, in units of the typical sampling interval."""
    values: Array
    """`(n_samples, n_signals)`: asinh of deviations that are standard normal in the absence of a fault."""
    metadata: Array
    """`(metadata_size,)`."""


class SeriesBatch(NamedTuple):
    """The fields of several `Series`, stacked along a new first axis and padded with zeros to one length."""

    times: Tensor
    values: Tensor
    metadata: Tensor
    mask: Tensor
    """`(n_series, n_samples)`: 1 for a sample, 0 for padding."""


def _compute_log_density(
    value: Tensor, mean: Tensor, log_variance: Tensor, value_variance: Tensor | float = 0.0
) -> Tensor:
    """Return E[log N(v; `mean`, exp(`log_variance`))] for v ~ N(`value`, `value_variance`), over the last axis."""
    squared_error = (value - mean).square() + value_variance
    return -0.5 * (math.log(2 * math.pi) + log_variance + squared_error / log_variance.exp()).sum(-1)


def _compute_entropy(log_variance: Tensor) -> Tensor:
    return 0.5 * (math.log(2 * math.pi * math.e) + log_variance).sum(-1)


def _bound_log_variance(log_variance: Tensor) -> Tensor:
    return MIN_LOG_VARIANCE + nn.functional.softplus(log_variance - MIN_LOG_VARIANCE)


class _ClassGaussians(nn.Module):
    """One diagonal Gaussian per class."""

    def __init__(self, class_count: int, size: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(class_count, size))
        self.log_variance = nn.Parameter(torch.zeros(class_count, size))

    def forward(self, value: Tensor, value_variance: Tensor | float = 0.0) -> Tensor:
        """Return the log density of `value` `(n, size)` under each class, as `(n, class_count)`."""
        return _compute_log_density(value[:, None], self.mean, _bound_log_variance(self.log_variance), value_variance)

    def initialize_class(self, class_index: int, members: Tensor) -> None:
        self.mean[class_index] = members.mean(0)
        self.log_variance[class_index] = (members.var(0, correction=0) + CLASS_VARIANCE_OFFSET).log()


class Lgad(nn.Module):
    """The model for series of `signal_count` signals, with `metadata_size` metadata and `class_count` classes."""

    def __init__(self, signal_count: int, metadata_size: int, class_count: int) -> None:
        super().__init__()
        self.latent_size = 2 * signal_count  # two moments per signal
        self.sample_encoder = nn.Sequential(nn.Linear(2 * signal_count + 2, HIDDEN_SIZE), nn.SiLU())
        self.posterior = nn.Linear(HIDDEN_SIZE + 1, 2 * self.latent_size)
        self.decoder = nn.Sequential(
            nn.Linear(self.latent_size + 1, HIDDEN_SIZE), nn.SiLU(), nn.Linear(HIDDEN_SIZE, 2 * signal_count)
        )
        self.latent_given_class = _ClassGaussians(class_count, self.latent_size)
        self.metadata_given_class = _ClassGaussians(class_count, metadata_size)
        self.class_logits = nn.Parameter(torch.zeros(class_count))

    def get_stored_layers(self) -> StoredLayers:
        """Return the layers and tensors by their stored names."""
        return {
            "sample.0": self.sample_encoder[0],
            "posterior": self.posterior,
            "decoder.0": self.decoder[0],
            "decoder.2": self.decoder[2],
            "latent_given_class.mean": self.latent_given_class.mean,
            "latent_given_class.log_variance": self.latent_given_class.log_variance,
            "metadata_given_class.mean": self.metadata_given_class.mean,
            "metadata_given_class.log_variance": self.metadata_given_class.log_variance,
            "class_logits": self.class_logits,
        }

    def build_batch(self, series: Sequence[Series]) -> SeriesBatch:
        """Return `series` as a batch on the model's device."""

        def pad_arrays(arrays: list[Array]) -> Tensor:
            tensors = [torch.tensor(array).float() for array in arrays]
            return nn.utils.rnn.pad_sequence(tensors, batch_first=True).to(self.class_logits.device)

        return SeriesBatch(
            times=pad_arrays([item.times for item in series]),
            values=pad_arrays([item.values for item in series]),
            metadata=pad_arrays([item.metadata for item in series]),
            mask=pad_arrays([np.ones(len(item.times)) for item in series]),
        )

    def encode(self, batch: SeriesBatch) -> tuple[Tensor, Tensor]:
        """Return the mean and log variance of q(z | x, t) for `batch`, each `(n_series, latent_size)`."""
        times = batch.times[..., None]
        values = batch.values
        sample_counts = batch.mask.sum(1, keepdim=True)

        def average_samples(samples: Tensor) -> Tensor:
            return (samples * batch.mask[..., None]).sum(1) / sample_counts

        differences = values.diff(dim=1, prepend=values[:, :1])
        intervals = times.diff(dim=1, prepend=times[:, :1]).clamp(0)
        features = torch.cat([values, differences, times.log1p() / LOG_FEATURE_DIVISOR, intervals.log1p()], dim=-1)
        pooled = average_samples(self.sample_encoder(features))
        pooled = torch.cat([pooled, sample_counts.log() / LOG_FEATURE_DIVISOR], dim=-1)
        correction, log_variance = self.posterior(pooled).chunk(2, dim=-1)

        second_moments = average_samples(values.square()) - NOISE_MEAN_SQUARE
        moments = torch.cat([second_moments, FIRST_MOMENT_WEIGHT * average_samples(values)], dim=-1)
        mean = LATENT_NORM * nn.functional.normalize(moments) + CORRECTION_WEIGHT * correction
        return mean, _bound_log_variance(log_variance + POSTERIOR_LOG_VARIANCE_OFFSET)

    def compute_loss(self, batch: SeriesBatch, labels: Tensor, epsilon: Tensor) -> Tensor:
        """Return the negative evidence lower bound plus the cross-entropy of the known labels, averaged over `batch`.

        Args:
            batch: The series.
            labels: `(n_series,)` class indices, or `UNLABELLED`.
            epsilon: `(n_series, latent_size)` standard normal samples, for the reparameterization.
        """
        mean, log_variance = self.encode(batch)
        latent = mean + (log_variance / 2).exp() * epsilon
        log_likelihood = self._compute_log_likelihood(batch, latent)
        class_log_probabilities = self._compute_class_log_probabilities(latent, batch.metadata)
        # E over q(y | z, f) of log p(z | y) + log p(f | y) + log p(y) - log q(y | z, f)
        log_densities = self.latent_given_class(latent) + self.metadata_given_class(batch.metadata)
        class_probabilities = class_log_probabilities.exp()
        log_ratios = log_densities + self.class_logits.log_softmax(0) - class_log_probabilities
        prior_term = (class_probabilities * log_ratios).sum(1)
        cross_entropy = nn.functional.nll_loss(
            class_log_probabilities, labels, ignore_index=UNLABELLED, reduction="none"
        )
        losses: Tensor = cross_entropy - log_likelihood - prior_term - _compute_entropy(log_variance)
        return losses.mean()

    def predict(self, series: Sequence[Series]) -> tuple[Array, Array]:
        """Classify `series`.

        Returns:
            The class probabilities `(n_series, class_count)`, and IAS = E[log p(z | y)] + h(z | x) `(n_series,)`
            in nats, which is low for a novel series.
        """
        with torch.inference_mode():
            batch = self.build_batch(series)
            mean, log_variance = self.encode(batch)
            probabilities = self._compute_class_log_probabilities(mean, batch.metadata).exp()
            log_densities = self.latent_given_class(mean, log_variance.exp()[:, None])
            information_scores = (probabilities * log_densities).sum(1) + _compute_entropy(log_variance)
            return probabilities.cpu().numpy(), information_scores.cpu().numpy()

    def fit(
        self, series: Sequence[Series], labels: Array, seed: int, on_step: Callable[[], None] = lambda: None
    ) -> None:
        """Pretrain without labels for half of the steps, initialize the classes, and fine-tune with labels.

        Args:
            series: The training data.
            labels: `(n_series,)` class indices, or `UNLABELLED`. Classes above the highest label are found by
                clustering the unlabelled series.
            seed: Seeds the mini-batches, the latent samples and k-means.
            on_step: Called after each of the `TRAINING_STEPS` optimizer steps.
        """
        dataset = self.build_batch(series)
        device = dataset.times.device
        generator = torch.Generator().manual_seed(seed)

        def train_phase(phase_labels: Tensor, learning_rate: float) -> None:
            def compute_batch_loss() -> Tensor:
                rows = torch.randint(len(series), (BATCH_SIZE,), generator=generator)
                epsilon = torch.randn(BATCH_SIZE, self.latent_size, generator=generator).to(device)
                batch = SeriesBatch(*(tensor[rows] for tensor in dataset))
                return self.compute_loss(batch, phase_labels[rows].to(device), epsilon)

            train_with_adam(self, compute_batch_loss, TRAINING_STEPS // 2, learning_rate, on_step)

        train_phase(torch.full((len(series),), UNLABELLED), PRETRAINING_LEARNING_RATE)
        self._initialize_classes(dataset, labels, seed)
        train_phase(torch.from_numpy(labels), FINE_TUNING_LEARNING_RATE)

    def _compute_log_likelihood(self, batch: SeriesBatch, latent: Tensor) -> Tensor:
        """Return log p(x | z, t) of each series."""
        repeated_latent = latent[:, None].expand(-1, batch.times.shape[1], -1)
        inputs = torch.cat([repeated_latent, batch.times[..., None].log1p() / LOG_FEATURE_DIVISOR], -1)
        mean, log_variance = self.decoder(inputs).chunk(2, dim=-1)
        return (_compute_log_density(batch.values, mean, _bound_log_variance(log_variance)) * batch.mask).sum(1)

    def _compute_class_log_probabilities(self, latent: Tensor, metadata: Tensor) -> Tensor:
        """Return log q(y | z, f), as `(n_series, class_count)`."""
        log_joint: Tensor = self.latent_given_class(latent) + self.metadata_given_class(metadata) + self.class_logits
        return log_joint.log_softmax(-1)

    @torch.no_grad()
    def _initialize_classes(self, dataset: SeriesBatch, labels: Array, seed: int) -> None:
        """Initialize labelled classes from their series, and the others by k-means on the unlabelled series."""
        latents, _ = self.encode(dataset)
        class_indices = labels.copy()
        labelled_class_count = labels.max() + 1
        cluster_count = len(self.class_logits) - labelled_class_count
        if cluster_count:
            is_unlabelled = labels == UNLABELLED
            k_means = KMeans(cluster_count, n_init=10, random_state=seed)
            cluster_indices = k_means.fit_predict(latents.cpu().numpy()[is_unlabelled])
            class_indices[is_unlabelled] = labelled_class_count + cluster_indices
        for class_index in np.unique(class_indices[class_indices != UNLABELLED]):
            is_member = torch.from_numpy(class_indices == class_index)
            self.latent_given_class.initialize_class(class_index, latents[is_member])
            self.metadata_given_class.initialize_class(class_index, dataset.metadata[is_member])
