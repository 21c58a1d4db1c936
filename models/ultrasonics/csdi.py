"""CSDI: conditional score-based diffusion for imputation (Tashiro, Song, Song and Ermon, 2021).

Equation numbers refer to the paper "Evaluating Diffusion Models for the Automation of Ultrasonic
Nondestructive Evaluation Data Analysis" (2024). The series is in acquisition order, in which chatter is periodic.
Three departures let it train in seconds on one inspection, and keep up with live acquisition:

- Attention to the observed values depends on their lag alone, so it is a convolution, and runs once for all steps.
- That conditioning network also gives each missing value a location and a scale; the standardized value is diffused.
- The denoiser predicts the velocity v = sqrt(a) noise - sqrt(1 - a) data, which keeps a few deterministic (DDIM) steps
  stable. The diffusion step is an angle with cos(angle) = sqrt(a), from 0 (data) to pi / 2 (noise).
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor, nn
from torch.nn import functional

from offnominal.models.arrays import Array
from offnominal.models.optimizer import train_with_adam
from offnominal.models.weights import StoredLayers

ATTENTION_RADIUS = 96
ATTENTION_SCALES = (1.5, 4.0, 12.0, 32.0)
"""The lags over which each head's attention falls by a factor of e."""
VALUES_PER_HEAD = 2
LAG_WEIGHT_GAIN = 4.0
"""Multiplies the lag weights, so that they learn faster than the other parameters."""
MIN_ATTENTION = 1e-3
CONDITION_CHANNELS = 32
CHANNEL_COUNT = 12
DILATIONS = (1, 3, 9)
TARGET_LENGTH = 48
"""The length of the part of a training patch in which the loss is computed."""
MAX_GAP_LENGTH = 256
GAPS_PER_PATCH = 2
BATCH_SIZE = 48
SAMPLE_COUNT = 10
SAMPLING_STEPS = 3
MAX_LOG_SCALE = 4.0


class _Condition(NamedTuple):
    location: Tensor
    scale: Tensor
    """With `location`, of each value given the observed ones, shape `(batch, length)`."""


class _ConditioningNetwork(nn.Module):
    lag_distances: Tensor
    attention: Tensor

    def __init__(self) -> None:
        super().__init__()
        head_count = len(ATTENTION_SCALES)
        self.register_buffer("lag_distances", torch.arange(-ATTENTION_RADIUS, ATTENTION_RADIUS + 1).abs())
        self.register_buffer("attention", torch.exp(-self.lag_distances / torch.tensor(ATTENTION_SCALES)[:, None]))
        self.lag_weights = nn.Parameter(torch.zeros(VALUES_PER_HEAD, head_count, ATTENTION_RADIUS + 1))
        self.hidden = nn.Linear((VALUES_PER_HEAD + 2) * head_count, CONDITION_CHANNELS)
        self.output = nn.Linear(CONDITION_CHANNELS, VALUES_PER_HEAD * head_count + 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, observed: Tensor, is_condition: Tensor) -> _Condition:
        """Condition on `observed` where `is_condition`. The result is `ATTENTION_RADIUS` shorter at each end."""
        mask = is_condition.float()
        observed = observed * mask
        totals = _convolve(mask, self.attention).clamp(0) + MIN_ATTENTION
        powers = _convolve(observed.square(), self.attention).clamp(0) / totals
        kernels = LAG_WEIGHT_GAIN * self.lag_weights[..., self.lag_distances] * self.attention
        values = _convolve(observed, kernels.flatten(0, 1)) / totals.repeat(1, 1, VALUES_PER_HEAD)
        features = torch.cat([values, totals.log() / 3, powers.sqrt()], dim=2)
        outputs = self.output(functional.silu(self.hidden(features)))
        location = (values * torch.sigmoid(outputs[..., 1:] - 1)).sum(2)
        return _Condition(location, outputs[..., 0].clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp())


def _convolve(series: Tensor, kernels: Tensor) -> Tensor:
    """Return the valid part of each row of `series` convolved with `kernels`, shape `(batch, length, n_kernels)`."""
    return series.unfold(1, kernels.shape[1], 1).contiguous() @ kernels.T


class _GatedResidualLayer(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.step_projection = nn.Linear(2, CHANNEL_COUNT)
        self.convolution = nn.Conv1d(CHANNEL_COUNT, 2 * CHANNEL_COUNT, 3, padding=dilation, dilation=dilation)

    def forward(self, hidden: Tensor, step_embedding: Tensor) -> Tensor:
        value, gate = self.convolution(hidden + self.step_projection(step_embedding)[:, :, None]).chunk(2, dim=1)
        result: Tensor = hidden + value * torch.sigmoid(gate)
        return result


def _draw_gaps(generator: torch.Generator) -> Tensor:
    """Return masks of gaps of log-uniform length, shape `(BATCH_SIZE, patch_length)`. The first meets the target."""
    centres, sizes = torch.rand(2, BATCH_SIZE, GAPS_PER_PATCH, 1, generator=generator)
    lengths = MAX_GAP_LENGTH**sizes + 1
    spans = torch.full_like(lengths, TARGET_LENGTH + 2 * ATTENTION_RADIUS)
    spans[:, 0] = lengths[:, 0] / 2
    offsets = torch.arange(TARGET_LENGTH + 2 * ATTENTION_RADIUS) - ATTENTION_RADIUS - TARGET_LENGTH // 2
    return torch.le((offsets - (centres - 0.5) * spans).abs(), lengths / 2).any(1)


class Csdi(nn.Module):
    """An imputer for a series of about unit variance, which has NaN where nothing nominal was observed.

    Args:
        conditional: If False, this is the unconditional DDPM that the paper compares with, which uses
            the observed values only during sampling.
    """

    def __init__(self, conditional: bool = True) -> None:
        super().__init__()
        self.conditional = conditional
        self.conditioning = _ConditioningNetwork()
        self.input_projection = nn.Conv1d(3, CHANNEL_COUNT, 1)
        self.layers = nn.ModuleList(map(_GatedResidualLayer, DILATIONS))
        self.output_projection = nn.Conv1d(CHANNEL_COUNT, 1, 1)

    def get_stored_layers(self) -> StoredLayers:
        """Return the layers by their keys in a checkpoint."""
        layers: dict[str, nn.Module | Tensor] = {
            "conditioning.lag_weights": self.conditioning.lag_weights,
            "conditioning.hidden": self.conditioning.hidden,
            "conditioning.output": self.conditioning.output,
            "input": self.input_projection,
            "output": self.output_projection,
        }
        for index, layer in enumerate(self.layers):
            layers[f"layers.{index}.step"] = layer.step_projection
            layers[f"layers.{index}.convolution"] = layer.convolution
        return layers

    def forward(self, noisy: Tensor, is_condition: Tensor, scale: Tensor, angle: Tensor) -> Tensor:
        """Return the predicted velocity: the denoiser of Eq. 18.

        Args:
            noisy: The diffused standardized values, shape `(batch, length)`.
            is_condition: The observed values that they are conditioned on, of the same shape.
            scale: By which they were standardized, of the same shape.
            angle: The diffusion step in radians, shape `(batch,)`.
        """
        hidden = self.input_projection(torch.stack([noisy * ~is_condition, is_condition.float(), scale.log()], dim=1))
        step_embedding = torch.stack([angle.cos(), angle.sin()], dim=1)
        for layer in self.layers:
            hidden = layer(hidden, step_embedding)
        velocity: Tensor = self.output_projection(hidden)[:, 0]
        return velocity

    def fit(self, series: Array, step_count: int, learning_rate: float, seed: int) -> None:
        """Train by Eq. 20, self-supervised: mask runs of observed values, and learn to restore them.

        Args:
            series: Shape `(length,)`, NaN where unobserved. At least one value is observed.
            step_count: The number of optimizer steps, starting from the current weights.
            learning_rate: Adam's initial learning rate.
            seed: Seeds the patches, the masks and the noise.
        """
        device = self.output_projection.weight.device
        generator = torch.Generator().manual_seed(seed)
        padded = np.pad(series, ATTENTION_RADIUS + TARGET_LENGTH // 2, constant_values=np.nan)
        patches = torch.from_numpy(padded).float().unfold(0, TARGET_LENGTH + 2 * ATTENTION_RADIUS, 1)
        centres = torch.from_numpy(np.flatnonzero(np.isfinite(series)))
        target = np.s_[:, ATTENTION_RADIUS:-ATTENTION_RADIUS]

        def compute_loss() -> Tensor:
            data = patches[centres[torch.randint(len(centres), (BATCH_SIZE,), generator=generator)]].to(device)
            is_masked = (_draw_gaps(generator) | (not self.conditional)).to(device)
            angle = (torch.rand(BATCH_SIZE, generator=generator) * math.pi / 2).to(device)
            noise = torch.randn(BATCH_SIZE, TARGET_LENGTH, generator=generator).to(device)
            is_observed = ~data.isnan()
            is_condition = is_observed & ~is_masked
            data = data.nan_to_num()
            location, scale = self.conditioning(data, is_condition)
            standardized = (data[target] - location) / scale
            likelihood_loss = standardized.square() / 2 + scale.log()

            clean = standardized.detach() * is_observed[target]
            cos = angle.cos()[:, None]
            sin = angle.sin()[:, None]
            velocity = self(cos * clean + sin * noise, is_condition[target], scale.detach(), angle)
            losses: Tensor = likelihood_loss + (velocity - (cos * noise - sin * clean)).square()
            is_target = (is_observed & is_masked)[target]
            return (losses * is_target).sum() / is_target.sum().clamp(1)

        train_with_adam(self, compute_loss, step_count, learning_rate, lambda: None)

    @torch.inference_mode()
    def impute(self, series: Array, seed: int) -> Array:
        """Return `SAMPLE_COUNT` copies of `series`, shape `(length,)`, with its NaN sampled from noise of `seed`.

        The noise is drawn in antithetic pairs, so that the samples' mean has almost no sampling error.
        """
        is_missing = np.isnan(series)
        samples = np.tile(series, (SAMPLE_COUNT, 1))
        if not is_missing.any():
            return samples
        device = self.output_projection.weight.device
        padded = torch.from_numpy(np.pad(series, ATTENTION_RADIUS, constant_values=np.nan)).float().to(device)
        # Only the values within the denoiser's receptive field of a missing one are processed.
        indices = np.flatnonzero(maximum_filter1d(is_missing, 2 * sum(DILATIONS) + 1))
        contexts = padded.unfold(0, 2 * ATTENTION_RADIUS + 1, 1)[torch.from_numpy(indices).to(device)]
        is_context = ~contexts.isnan() & self.conditional
        location, scale = (part.T for part in self.conditioning(contexts.nan_to_num(), is_context))
        data = contexts[:, ATTENTION_RADIUS]
        is_observed = ~data.isnan().expand(SAMPLE_COUNT, -1)
        clean = (data.nan_to_num() - location) / scale

        noise = torch.randn(SAMPLE_COUNT // 2, len(indices), generator=torch.Generator().manual_seed(seed)).to(device)
        noise = torch.cat([noise, -noise])
        angle_step = math.pi / 2 / SAMPLING_STEPS
        state = noise
        for step in range(SAMPLING_STEPS, 0, -1):
            angle = step * angle_step
            state = torch.where(is_observed, math.cos(angle) * clean + math.sin(angle) * noise, state)
            angles = torch.full((SAMPLE_COUNT,), angle, device=device)
            velocity = self(state, is_observed & self.conditional, scale.expand_as(state), angles)
            # A DDIM step shrinks unit Gaussian data by the cosine of its angle. Dividing by it keeps the variance.
            state = state - math.tan(angle_step) * velocity
        samples[:, is_missing] = (location + scale * state).cpu().numpy()[:, is_missing[indices]]
        return samples
