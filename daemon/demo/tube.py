"""A simple simulator of a helical ultrasonic scan of an oval, eccentric tube with notches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, BlockHeader
from offnominal.daemon.ultrasonics.scans import Scan
from offnominal.models.arrays import Array

SETUP = AcquisitionSetup(
    sample_rate_hz=100e6, delay_us=10.0, sound_speed_m_s=1480, ascans_per_line=720, line_pitch_mm=0.25, radius_mm=50
)
SAMPLE_COUNT = 192
PROBE_FREQUENCY_MHZ = 15
MEAN_WATER_PATH_UM = 8100
ROUGHNESS_STD_UM = 1.5
PULSE_WIDTH_US = 0.07
ECHO_AMPLITUDE = 90
NOISE_STD = 2


class Notch(NamedTuple):
    """A rectangular flaw that starts at `line` and `position`, and covers `lines` by `positions` A-scans."""

    line: int
    position: int
    lines: int
    positions: int
    depth_um: float


def _compute_water_path_um(angle: Array) -> Array:
    """Return the distance to the nominal surface. Non-integer harmonics make the shape twist along the tube."""
    eccentricity = 180 * np.cos(angle + 1)
    ovality = 70 * np.cos(2.002 * angle)
    waviness = 8 * np.cos(6.995 * angle)
    return np.asarray(MEAN_WATER_PATH_UM + eccentricity + ovality + waviness)


def simulate_scan(name: str, lines: int, notches: Sequence[Notch], time: float, seed: int) -> tuple[Scan, Array]:
    """Simulate a scan with `SETUP`.

    Args:
        name: The name of the asset and of the inspection.
        lines: The number of revolutions of the probe.
        notches: The flaws.
        time: The Unix time of the scan.
        seed: Seeds the surface roughness and the noise.

    Returns:
        The scan, and the true nominal time of flight in microseconds, with shape `(lines * ascans_per_line,)`.
    """
    rng = np.random.default_rng(seed)
    ascans_per_line = SETUP.ascans_per_line
    angle = 2 * np.pi * np.arange(lines * ascans_per_line) / ascans_per_line
    water_path_um = _compute_water_path_um(angle)
    depth_um = rng.normal(0, ROUGHNESS_STD_UM, len(angle))
    for notch in notches:
        first_index = notch.line * ascans_per_line + notch.position
        line_starts = first_index + ascans_per_line * np.arange(notch.lines)
        depth_um[line_starts[:, None] + np.arange(notch.positions)] += notch.depth_um
    nominal_tof_us = 2 * water_path_um / SETUP.sound_speed_m_s
    tof_us = 2 * (water_path_um + depth_um) / SETUP.sound_speed_m_s

    sample_times_us = SETUP.delay_us + np.arange(SAMPLE_COUNT) / SETUP.sample_rate_hz * 1e6
    lag_us = sample_times_us - tof_us[:, None]
    envelope = ECHO_AMPLITUDE * np.exp(-((lag_us / PULSE_WIDTH_US) ** 2))
    ascans = envelope * np.cos(2 * np.pi * PROBE_FREQUENCY_MHZ * lag_us) + rng.normal(0, NOISE_STD, lag_us.shape)
    header = BlockHeader(
        asset=name, inspection=name, first=0, samples=SAMPLE_COUNT, dtype="int8", time=time, setup=SETUP
    )
    return Scan(header, ascans.round().astype(np.int8)), nominal_tof_us
