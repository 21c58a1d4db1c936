"""The measurements of a strip: each A-scan's pick, depth and wall thickness, given the nominal surface."""

from typing import NamedTuple

import numpy as np

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup
from offnominal.agents.ultrasonics.surface_estimator import StripSurface
from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.depth import convert_tof_to_um, convert_um_to_tof
from offnominal.models.ultrasonics.echo_train import EchoTrain, find_echo_jumps
from offnominal.models.ultrasonics.flaws import MIN_INDICATION_UM, DepthMap
from offnominal.models.ultrasonics.surface import AnalystLabel

COUPLANT_MULTIPLE_TOLERANCE = 0.01
"""An echo within this fraction of twice the time of flight crossed the couplant twice, and is not the back wall."""


class StripMeasurements(NamedTuple):
    """Arrays of shape `(n_lines, ascans_per_line)`, NaN where unknown."""

    tof_us: Array
    nominal_distance_um: Array
    wall_thickness_um: Array
    depth_map: DepthMap


def measure_strip(
    tof_us: Array, train: EchoTrain, wall_delay: float, surface: StripSurface, labels: Array, setup: AcquisitionSetup
) -> StripMeasurements:
    """Select the echo that gives each A-scan's depth, and measure the depth and the wall.

    Args:
        tof_us: The time of flight of each interface echo, shape `(n_lines, ascans_per_line)`.
        train: The later echoes, of the same shape.
        wall_delay: The median delay of the back wall in samples, or NaN.
        surface: The nominal surface, of the same shape.
        labels: An `AnalystLabel` for each A-scan.
        setup: The inspection's acquisition setup.
    """
    us_per_sample = 1e6 / setup.sample_rate_hz
    nominal_um = surface.nominal.distance_um
    lateness_us = tof_us - convert_um_to_tof(nominal_um, setup.sound_speed_m_s)
    is_jump = find_echo_jumps(lateness_us / us_per_sample, train.wall_delay, wall_delay)
    is_raised = convert_tof_to_um(lateness_us, setup.sound_speed_m_s) <= -MIN_INDICATION_UM
    tof_us = tof_us + np.where(is_raised, 0, np.nan_to_num(train.floor_delay)) * us_per_sample
    tof_us[is_jump | surface.is_slipping] = np.nan

    # An A-scan that is labelled nominal must not become an indication, even where the fit cannot follow it.
    is_labelled_nominal = labels == AnalystLabel.NOMINAL
    distance_um = convert_tof_to_um(tof_us, setup.sound_speed_m_s)
    is_off_surface = np.abs(distance_um - nominal_um) >= MIN_INDICATION_UM
    nominal_um = np.where(is_labelled_nominal & is_off_surface, distance_um, nominal_um)

    wall_us = train.wall_delay * us_per_sample
    has_wall = np.abs(wall_us - tof_us) > COUPLANT_MULTIPLE_TOLERANCE * np.abs(tof_us)
    thickness_um = convert_tof_to_um(np.where(has_wall, wall_us, np.nan), setup.wall_sound_speed_m_s or np.nan)
    depth_map = DepthMap(
        depth_um=distance_um - nominal_um,
        nominal_std_um=surface.nominal.std_um,
        support=surface.nominal.support,
        relative_amplitude=np.where(is_jump, 0, train.relative_amplitude),
        is_degraded=(train.is_degraded | is_jump) & ~is_labelled_nominal,
    )
    return StripMeasurements(tof_us, nominal_um, thickness_um, depth_map)
