"""The inspection of a simulated field tube in memory."""

import torch

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, BlockHeader
from offnominal.agents.ultrasonics.inspection import Inspection
from offnominal.agents.ultrasonics.results import InspectionOutput
from offnominal.daemon.ultrasonics.scans import Scan


def inspect_ascans(simulator, ascans, **setup_fields):
    """Return the whole `InspectionOutput` for `ascans`, which the module `simulator` generated."""
    setup = AcquisitionSetup(
        sample_rate_hz=simulator.RATE_HZ,
        delay_us=simulator.DELAY_US,
        sound_speed_m_s=simulator.SPEED_M_S,
        ascans_per_line=simulator.PER_REV,
        line_pitch_mm=simulator.PITCH_MM,
        radius_mm=simulator.RADIUS_MM,
        **setup_fields,
    )
    header = BlockHeader(
        asset="tube", inspection="tube", first=0, samples=simulator.SAMPLES, dtype="int8", time=0, setup=setup
    )
    inspection = Inspection(header, torch.device("cpu"))
    output = InspectionOutput()
    for block in Scan(header, ascans).blocks():
        output.extend(inspection.add(block)[0])
    return output
