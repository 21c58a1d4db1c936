"""Conversion of times of flight to depths, and downsampling for display. It needs NumPy only."""

import numpy as np

from offnominal.models.arrays import Array


def convert_tof_to_um(tof_us: Array, sound_speed_m_s: float) -> Array:
    """Return the one-way distance in micrometres for the round-trip times `tof_us`, in microseconds."""
    return tof_us * (sound_speed_m_s / 2)


def convert_um_to_tof(distance_um: Array, sound_speed_m_s: float) -> Array:
    """Return the round-trip time in microseconds for the one-way distances `distance_um`, in micrometres."""
    return distance_um / (sound_speed_m_s / 2)


def compute_depth_um(tof_us: Array, nominal_tof_us: Array, sound_speed_m_s: float) -> Array:
    """Return the distance of each echo from the nominal surface in micrometres, positive away from the probe.

    Args:
        tof_us: Measured times of flight in microseconds, NaN where there is no echo.
        nominal_tof_us: Times of flight to the nominal surface, of the same shape.
        sound_speed_m_s: The speed of sound in metres per second.
    """
    return convert_tof_to_um(tof_us - nominal_tof_us, sound_speed_m_s)


def downsample_by_magnitude(values: Array, bin_starts: Array) -> Array:
    """Return the value of largest magnitude in each bin, with its sign, so that a narrow flaw is not averaged away.

    Args:
        values: Shape `(n,)`. NaN is ignored, and a bin that has only NaN gives NaN.
        bin_starts: The first index of each bin, strictly increasing, shape `(n_bins,)`.
    """
    maxima = np.fmax.reduceat(values, bin_starts)
    minima = np.fmin.reduceat(values, bin_starts)
    return np.where(maxima >= -minima, maxima, minima)
