"""What the amplitude of each interface echo, and the echoes that follow it, say about a window of lines.

A beam that is wider than a notch echoes from both the rim and the floor, and shares its amplitude between them.
A sloped wall deflects the beam. Arrays have shape `(n_lines, n_positions)`, and delays are in samples.
"""

from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.robust import compute_robust_std
from offnominal.models.ultrasonics.tof_picking import EchoLevels

WEAK_STDS = 5.0
WEAK_RANGE = (0.25, 0.6)
"""An echo is weak if it is `WEAK_STDS` under the median amplitude. The threshold is kept within these fractions."""
MIN_BACK_WALL_FRACTION = 0.5
"""The record has a back wall if at least this fraction of the A-scans have a later echo."""
MAX_FLOOR_DELAY_FRACTION = 0.6
"""An echo after this fraction of the back wall's delay is not a floor."""
MIN_FLOOR_AMPLITUDE = 0.2
MAX_RIM_AMPLITUDE = 0.8
"""An early second echo is a floor if it has `MIN_FLOOR_AMPLITUDE`, and the first is under this. Both are relative."""
RINGING_PERCENTILE = 75
RINGING_RATIO = 2.0
"""A second echo must also exceed this multiple of that percentile of all early second echoes: the probe's ringing."""
JUMP_TOLERANCE = 0.1
"""A fraction of the back wall's delay."""
STATISTICS_STRIDE = 7


class EchoTrain(NamedTuple):
    """The interpretation of a window's `EchoLevels`."""

    relative_amplitude: Array
    """Of the interface echo, plus its floor if it has one, as a fraction of the median. NaN where unknown."""
    is_degraded: Array
    """Whether the interface echo is lost, weak or doubled."""
    floor_delay: Array
    """From the rim's echo to the floor's, or NaN."""
    wall_delay: Array
    """From the interface echo to the back wall's, or NaN."""


def _compute_median_delay(delays: Array, has_echo: Array) -> float:
    """Return the median of `delays` where `has_echo`, or NaN if too few are finite for them to be a back wall."""
    sample = delays[has_echo][::STATISTICS_STRIDE]
    finite = sample[np.isfinite(sample)]
    return float(np.median(finite)) if len(finite) > MIN_BACK_WALL_FRACTION * len(sample) else np.nan


def interpret_levels(levels: EchoLevels, has_echo: Array) -> tuple[EchoTrain, float]:
    """Return the interpretation of `levels`, and the median delay of the back wall, or NaN if there is none.

    Args:
        levels: The levels of a window.
        has_echo: Whether each A-scan has a time of flight.
    """
    is_measured = has_echo & np.isfinite(levels.amplitude)
    median_amplitude = np.median(levels.amplitude[is_measured][::STATISTICS_STRIDE]) if is_measured.any() else np.nan
    amplitude = levels.amplitude / median_amplitude
    amplitude_std = compute_robust_std(amplitude[is_measured][::STATISTICS_STRIDE] - 1, 0)
    is_weak = (amplitude < np.clip(1 - WEAK_STDS * amplitude_std, *WEAK_RANGE)) | (np.isfinite(amplitude) & ~has_echo)

    strongest_delay, other_delay = np.moveaxis(levels.later_delays, -1, 0)
    strongest_amplitude, other_amplitude = np.moveaxis(levels.later_amplitudes, -1, 0)
    median_delay = _compute_median_delay(strongest_delay, is_measured)
    max_delay = MAX_FLOOR_DELAY_FRACTION * median_delay if np.isfinite(median_delay) else np.inf
    is_strongest_early = strongest_delay < max_delay
    early_amplitude = np.where(is_strongest_early, strongest_amplitude, other_amplitude * (other_delay < max_delay))
    early_amplitude = early_amplitude / median_amplitude
    ringing = np.percentile(early_amplitude.ravel()[::STATISTICS_STRIDE], RINGING_PERCENTILE)
    is_doubled = has_echo & (early_amplitude > max(MIN_FLOOR_AMPLITUDE, RINGING_RATIO * ringing))
    has_floor = is_doubled & (amplitude < MAX_RIM_AMPLITUDE)
    has_wall = ~has_floor & np.isfinite(median_delay)  # The rim and the floor each have their own back wall.
    train = EchoTrain(
        relative_amplitude=amplitude + has_floor * early_amplitude,
        is_degraded=is_weak | is_doubled,
        floor_delay=np.where(has_floor, np.where(is_strongest_early, strongest_delay, other_delay), np.nan),
        wall_delay=np.where(has_wall, strongest_delay, np.nan),
    )
    return train, median_delay


def find_echo_jumps(lateness: Array, wall_delay: Array, median_delay: float) -> Array:
    """Return a mask of the picks that are the back wall, or one of its multiples, because the interface echo was lost.

    Args:
        lateness: The delay of each pick from the nominal surface.
        wall_delay: The delay from each pick to the next echo. A real floor has a thinner wall behind it.
        median_delay: The delay of the back wall from the nominal surface, or NaN.
    """
    multiples = lateness / median_delay
    is_at_multiple = (multiples > 0.5) & (np.abs(multiples - multiples.round()) < JUMP_TOLERANCE)
    return np.asarray(is_at_multiple & ~(wall_delay < (1 - JUMP_TOLERANCE) * median_delay))
