"""An episode's signature, which is its mean residual: updating it, projecting on it, and isolating a sensor.

The inlined functions operate on `episodes[index]` and on frame `row` of `inputs`.
"""

import numpy as np

from offnominal.agents.engines.episode_state import NO_SIGNAL, EpisodeInputs
from offnominal.models.arrays import Array
from offnominal.models.engines.envelope import OperatingMode
from offnominal.models.engines.time_scales import FRAME, SHORT, STEP
from offnominal.models.jit import compile_kernel, inline_kernel

VISIBLE_SQUARED_NORM = 100.0  # a fault of ten standard deviations is fully visible in any frame


@inline_kernel
def restart_means(episodes: Array, index: int, inputs: EpisodeInputs, row: int) -> None:
    """Reset the means. Outside the envelope the regression is biased, so they measure from before the step."""
    episode = episodes[index]
    episode["mean_seconds"] = 0
    for signal in range(len(episode["signature"])):
        earlier = inputs.means[row, SHORT, signal] - inputs.means[row, STEP, signal]
        is_offset = inputs.modes[row] == OperatingMode.OUTSIDE and not np.isnan(earlier)
        episode["offsets"][signal] = earlier if is_offset else 0
        episode["deviations"][signal] = np.nan
        episode["signature"][signal] = 0
        episode["precisions"][signal] = 0


@inline_kernel
def update_means(episodes: Array, index: int, inputs: EpisodeInputs, row: int, span_seconds: float) -> None:
    """Add a frame to the precision-weighted means: the signature since the onset, the deviations over a span."""
    episode = episodes[index]
    duration = inputs.durations[row]
    episode["mean_seconds"] += duration
    rate = duration / episode["mean_seconds"]
    recent_rate = duration / min(episode["mean_seconds"], max(span_seconds, duration))
    is_outside = inputs.modes[row] == OperatingMode.OUTSIDE
    for signal in range(len(episode["signature"])):
        if np.isnan(inputs.deviations[row, signal]):
            continue
        offset = episode["offsets"][signal] if is_outside else 0
        deviation = inputs.deviations[row, signal] - offset * inputs.slopes[row, signal]
        precision = 1 / np.square(inputs.stds[row, FRAME, signal])
        earlier_precision = episode["precisions"][signal]
        episode["precisions"][signal] += rate * (precision - earlier_precision)
        weight = rate * precision / episode["precisions"][signal]
        episode["signature"][signal] += weight * (
            inputs.means[row, FRAME, signal] - offset - episode["signature"][signal]
        )
        if np.isnan(episode["deviations"][signal]):
            episode["deviations"][signal] = deviation
        weight = recent_rate * precision / (recent_rate * precision + (1 - recent_rate) * earlier_precision)
        episode["deviations"][signal] += weight * (deviation - episode["deviations"][signal])


@inline_kernel
def record_stop(episodes: Array, index: int, inputs: EpisodeInputs, row: int) -> None:
    """Set the means to this frame's change since the asset last ran."""
    episode = episodes[index]
    for signal in range(len(episode["signature"])):
        change = inputs.deviations[row, signal] / inputs.slopes[row, signal]
        episode["deviations"][signal] = inputs.deviations[row, signal]
        episode["signature"][signal] = 0 if np.isnan(change) else change
        episode["precisions"][signal] = 1


@inline_kernel
def project_on_signature(
    episodes: Array, index: int, inputs: EpisodeInputs, row: int, scale: int, precision: Array
) -> float:
    """Return the residual at time scale `scale` as a multiple of the signature: 1 if the fault is there, 0 if gone."""
    signature = episodes[index]["signature"]
    product = 0.0
    squared_norm = 1e-30
    for signal in range(len(signature)):
        if np.isnan(inputs.deviations[row, signal]):
            continue
        weight = 0.0
        for other in range(len(signature)):
            weight += 0 if np.isnan(inputs.deviations[row, other]) else precision[signal, other] * signature[other]
        product += weight * inputs.means[row, scale, signal]
        squared_norm += weight * signature[signal]
    return product / squared_norm


@inline_kernel
def compute_visibility(episodes: Array, index: int, inputs: EpisodeInputs, row: int) -> float:
    """Return how well this frame could show the fault, relative to the frames that did: from 0 to 1."""
    episode = episodes[index]
    current = 0.0
    usual = 1e-30
    for signal in range(len(episode["signature"])):
        square = episode["signature"][signal] ** 2
        usual += square * episode["precisions"][signal]
        if not np.isnan(inputs.deviations[row, signal]):
            current += square / np.square(inputs.stds[row, FRAME, signal])
    return min(current / min(usual, VISIBLE_SQUARED_NORM), 1.0)


@inline_kernel
def measure_worsening(episodes: Array, index: int, inputs: EpisodeInputs, row: int, factor: float) -> float:
    """Return the norm, in standard deviations, of what the short mean has beyond `factor` times the announced one."""
    episode = episodes[index]
    squared_norm = 0.0
    for signal in range(len(episode["signature"])):
        if episode["is_isolation_confirmed"] or np.isnan(inputs.deviations[row, signal]):
            continue
        excess = abs(inputs.means[row, SHORT, signal]) - factor * episode["announced"][signal]
        squared_norm += (max(excess, 0) / inputs.stds[row, SHORT, signal]) ** 2
    return float(np.sqrt(squared_norm))


@compile_kernel
def rank_signals(signature: Array, precisions: Array) -> Array:
    """Return the magnitude of `signature` in standard deviations. It and `precisions` are `(n_signals,)`."""
    return np.asarray(np.abs(signature) * np.sqrt(precisions))


@compile_kernel
def isolate_sensor(signature: Array, is_known: Array, precision: Array, min_ratio: float) -> int:
    """Return the index of the one signal that explains a deviation, or `NO_SIGNAL`.

    Args:
        signature: `(n_signals,)`. The mean residual.
        is_known: `(n_signals,)`. The other signals are marginalized out.
        precision: `(n_signals, n_signals)`. The inverse covariance of healthy residuals.
        min_ratio: The fraction of the squared Mahalanobis norm that the signal must exceed.
    """
    for signal in np.flatnonzero(~is_known):  # marginalize it out
        precision = precision - np.outer(precision[signal], precision[signal]) / precision[signal, signal]
    weighted = precision @ signature.astype(np.float64)
    explained = np.where(is_known, weighted**2 / np.diag(precision), 0)
    is_isolated = is_known.sum() > 1 and explained.max() > min_ratio * (weighted * signature).sum()
    return int(explained.argmax()) if is_isolated else NO_SIGNAL
