"""Fitting the scorer to held-out residuals, and setting its thresholds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats
import torch

from offnominal.models.arrays import Array, select_rows
from offnominal.models.compute import fork_seeded_rng
from offnominal.models.engines.config import ThresholdConfig
from offnominal.models.engines.sampling import compute_stride
from offnominal.models.engines.scorer import OneClassScorer
from offnominal.models.engines.time_scales import MultiscaleResiduals, TimeScale
from offnominal.models.engines.whitening import WhiteningModel, compute_second_moment, whiten_residuals

MAX_ROWS = 100_000
MAX_FAULT_DIRECTIONS = 2000
MIN_WEAR_ASSETS = 30  # with fewer, the errors of new baselines lie along the same directions, and are not bounded
MIN_REDUNDANCY_ASSETS = 10
WEAR_DIRECTIONS = 2
WEAR_RMS_NORM = 10
RANDOM_DIRECTION_COUNT = 1000


class ThresholdCalibration(NamedTuple):
    thresholds: Array
    """`(SCALE_COUNT,)`."""
    percentiles: Array
    """`(SCALE_COUNT,)`. Of the held-out distances."""
    floors: Array
    """`(SCALE_COUNT,)`. The distance of random directions whose norm healthy frames, or pure noise, may reach."""


def sample_rows(rows: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced `rows`."""
    return rows[:: compute_stride(len(rows), max_count)]


def select_anomalies(unlabelled: Array, healthy: Array, config: ThresholdConfig) -> Array:
    """Return the whitened `unlabelled` residuals, shape `(n, n_signals)`, whose norm far exceeds the `healthy` ones."""
    limit = config.margin * np.percentile(np.linalg.norm(healthy, axis=-1), config.percentile)
    return sample_rows(unlabelled[np.linalg.norm(unlabelled, axis=-1) > limit], MAX_FAULT_DIRECTIONS)


def sample_wear_directions(residuals: MultiscaleResiduals, baselines: Array, whitening: WhiteningModel) -> Array:
    """Return whitened vectors along which assets differ most. They differ mostly by wear, so wear shows there first.

    Args:
        residuals: Of healthy frames, which supply the variances and the variance features.
        baselines: `(n_assets, n_signals)`. Each asset's mean offset from the fleet.
        whitening: The fitted whitening.

    Returns:
        `(n, n_signals)`. It is empty if there are fewer than `MIN_WEAR_ASSETS` assets.
    """
    if len(baselines) < MIN_WEAR_ASSETS:
        return np.zeros((0, baselines.shape[1]), np.float32)
    residuals = select_rows(residuals, sample_rows(np.arange(len(residuals.means)), MAX_FAULT_DIRECTIONS))
    std = np.median(residuals.stds[:, TimeScale.FRAME], axis=0)
    variances, axes = np.linalg.eigh(compute_second_moment(baselines / std))
    root = (axes * np.sqrt(variances.clip(0))).T[-WEAR_DIRECTIONS:] * std
    offsets = np.random.default_rng(0).normal(size=(len(residuals.means), 1, len(root))) @ root
    shifted = residuals._replace(means=np.broadcast_to(offsets, residuals.means.shape).astype(np.float32))
    whitened = whiten_residuals(shifted, whitening)[:, TimeScale.MEDIUM]
    return np.asarray(whitened * (WEAR_RMS_NORM / np.sqrt(np.square(whitened).sum(1).mean())))


def fit_scorer(
    healthy: Array,
    unlabelled: Array,
    fault_directions: Array,
    seed: int,
    device: torch.device,
    on_step: Callable[[], None],
) -> OneClassScorer:
    """Train a scorer on whitened residuals of shape `(n, SCALE_COUNT, n_signals)`. See `OneClassScorer.fit`."""
    signal_count = healthy.shape[-1]
    stride = compute_stride(len(healthy), MAX_ROWS)
    with fork_seeded_rng(seed):
        scorer = OneClassScorer(signal_count).to(device)
    healthy = healthy[::stride].reshape(-1, signal_count)
    unlabelled = unlabelled[::stride].reshape(-1, signal_count)
    scorer.fit(healthy, unlabelled, fault_directions, seed, on_step)
    return scorer


def calibrate_thresholds(
    scorer: OneClassScorer, whitened: Array, distances: Array, window_counts: Array, config: ThresholdConfig
) -> ThresholdCalibration:
    """Set a threshold for each time scale (Eq. 2 of KIL-AdaVAE).

    Args:
        scorer: The trained networks.
        whitened: `(n, SCALE_COUNT, n_signals)`. Of held-out healthy frames.
        distances: `(n, SCALE_COUNT)`. Of the same frames.
        window_counts: `(SCALE_COUNT,)`. How many windows of each time scale the history holds.
        config: The percentile and the margins.
    """
    signal_count = whitened.shape[-1]
    percentiles = np.percentile(distances, config.percentile, axis=0)
    # A percentile of few independent windows, for the number of signals, is fault_directions to be too low.
    margins = config.margin * (1 + config.small_sample_weight * np.sqrt(signal_count / window_counts))
    # The networks may have memorized these frames, so in a random direction the same rule on their norms is a floor.
    norms = margins * np.percentile(np.linalg.norm(whitened, axis=-1), config.percentile, axis=0)
    norms = norms.clip(scipy.stats.chi.isf(config.noise_probability, signal_count))
    directions = np.random.default_rng(0).normal(size=(RANDOM_DIRECTION_COUNT, 1, signal_count))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    floors = np.median(scorer.compute_distances((norms[:, None] * directions).astype(np.float32)), axis=0)
    thresholds = np.maximum(margins * percentiles, floors)
    thresholds[TimeScale.MEDIUM :][window_counts[TimeScale.MEDIUM :] < config.min_window_count] = np.inf
    return ThresholdCalibration(thresholds, percentiles, floors)


def compute_redundancy(covariance: Array) -> Array:
    """Return the squared multiple correlation of each variable of `covariance` with the others."""
    return np.asarray(1 - 1 / (np.diag(covariance) * np.diag(np.linalg.inv(covariance))))
