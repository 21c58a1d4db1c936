"""A simulator of A-scans from maps of the surface, for scans with echoes that `simulate_scan` does not have."""

import numpy as np
import torch

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, Block, BlockHeader
from offnominal.agents.ultrasonics.checkpoint import decode_inspection, encode_inspection
from offnominal.agents.ultrasonics.inspection import Inspection
from offnominal.agents.ultrasonics.results import InspectionOutput

CPU = torch.device("cpu")
ASCANS_PER_LINE = 360
SAMPLE_COUNT = 288
SETUP = AcquisitionSetup(
    sample_rate_hz=100e6,
    delay_us=10.0,
    sound_speed_m_s=1480,
    wall_sound_speed_m_s=5900,
    ascans_per_line=ASCANS_PER_LINE,
    line_pitch_mm=0.25,
    radius_mm=50,
)
WALL_UM = 3000
UM_PER_US = SETUP.sound_speed_m_s / 2


class Tube:
    """Maps of shape `(line_count, ASCANS_PER_LINE)`, which a test changes before it calls `inspect`.

    Attributes:
        nominal_um: The distance to the flawless surface.
        depth_um: The depth of the flaws.
        amplitude: Of the echo from `depth_um`.
        rim_amplitude: Of an echo from the flawless surface.
        back_wall_amplitude: Of the inverted echo from the other side of the wall.
    """

    def __init__(self, line_count, **setup_fields):
        self.setup = SETUP.model_copy(update=setup_fields)
        self.lines, self.positions = np.mgrid[:line_count, :ASCANS_PER_LINE]
        self.turns = self.lines + self.positions / ASCANS_PER_LINE
        self.angles = 2 * np.pi * self.turns
        shape = 180 * np.cos(self.angles + 1) + 70 * np.cos(2.002 * self.angles) + 8 * np.cos(6.995 * self.angles)
        self.nominal_um = 8100 + shape
        self.depth_um = np.zeros(shape.shape)
        self.amplitude = np.full(shape.shape, 70.0)
        self.rim_amplitude = np.zeros(shape.shape)
        self.back_wall_amplitude = np.full(shape.shape, 25.0)

    def add_erosion(self, line, position, line_radius, position_radius, depth_um):
        radius = np.hypot((self.lines - line) / line_radius, (self.positions - position) / position_radius)
        self.depth_um += depth_um * np.cos(np.pi / 2 * radius.clip(max=1)) ** 2

    def simulate_ascans(self):
        rng = np.random.default_rng(0)
        surface_us = (self.nominal_um + rng.normal(0, 1.5, self.nominal_um.shape)) / UM_PER_US
        floor_us = surface_us + self.depth_um / UM_PER_US
        back_wall_us = floor_us + 2 * (WALL_UM - self.depth_um) / SETUP.wall_sound_speed_m_s
        echoes = [
            (floor_us, self.amplitude),
            (surface_us, self.rim_amplitude),
            (back_wall_us, -self.back_wall_amplitude),
        ]
        ascans = 2 * rng.standard_normal((surface_us.size, SAMPLE_COUNT), np.float32)
        sample_times_us = SETUP.delay_us + np.arange(SAMPLE_COUNT) / SETUP.sample_rate_hz * 1e6
        for times_us, amplitudes in echoes:
            lag_us = (sample_times_us - times_us.reshape(-1, 1)).astype(np.float32)
            ascans += amplitudes.reshape(-1, 1) * np.exp(-np.square(lag_us / 0.06)) * np.cos(2 * np.pi * 18 * lag_us)
        return ascans.round().clip(-128, 127).astype(np.int8)

    def inspect(self, block_size=10**9, restart=False):
        """Return the whole output. If `restart`, the inspection is restored from a checkpoint after each block."""
        ascans = self.simulate_ascans()
        header = BlockHeader(
            asset="tube", inspection="tube", first=0, samples=SAMPLE_COUNT, dtype="int8", time=0, setup=self.setup
        )
        inspection = Inspection(header, CPU)
        output = InspectionOutput()
        for start in range(0, len(ascans), block_size):
            if restart:
                inspection = decode_inspection(encode_inspection(inspection), CPU)
            block_header = header.model_copy(update={"first": start, "end": start + block_size >= len(ascans)})
            output.extend(inspection.add(Block(block_header, ascans[start : start + block_size]))[0])
        return output


def get_trace_map(output, name):
    return np.array([getattr(trace, name) for trace in output.traces])
