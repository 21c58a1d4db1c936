"""Inspection results that are built from a given depth map, without running an inspection."""

import numpy as np

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, BlockHeader
from offnominal.agents.ultrasonics.results import Classification, Indication, InspectionOutput, Trace
from offnominal.daemon.ultrasonics.output_files import write_output_files
from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray
from offnominal.daemon.ultrasonics.scans import Scan

NOMINAL_TOF_US = 11.0
SAMPLE_COUNT = 256
SOUND_SPEED_M_S = 2000
"""A depth of 10 um is one sample at 100 MHz, and the nominal echo is at sample 100."""


def build_indication(line, position, depth_um, **fields):
    """Return an indication of 3 by 3 A-scans, classified by a limit of 100 um. `fields` replace any of its fields."""
    if depth_um is None:
        classification = Classification.UNSIZED
    else:
        classification = Classification.REPORTABLE if abs(depth_um) >= 100 else Classification.BELOW_LIMIT
    defaults = {
        "classification": classification,
        "depth_std_um": None if depth_um is None else 2.0,
        "first_line": line - 1,
        "last_line": line + 1,
        "first_position": position - 1,
        "last_position": position + 1,
        "lines": 3,
        "positions": 3,
        "length_mm": 1.5,
        "axial_mm": line / 2,
        "support": 1.0,
        "weak_support": False,
    }
    defaults |= dict.fromkeys(["rotary_deg", "along_line_mm", "width_deg", "width_mm", "nominal_std_um"])
    return Indication(line=line, position=position, depth_um=depth_um, **defaults | fields)


def build_summary(directory, depth_um, indications=(), missing_count=0, **setup_fields):
    """Write the files of a scan whose lines are 0.5 mm apart, and whose echoes are one sample of height 100.

    Args:
        depth_um: Shape `(n_lines, n_positions)`. NaN is a lost echo.
        missing_count: The number of A-scans that the last line lacks.
    """
    line_count, ascans_per_line = depth_um.shape
    setup_fields |= {"sample_rate_hz": 1e8, "delay_us": 10, "sound_speed_m_s": SOUND_SPEED_M_S, "line_pitch_mm": 0.5}
    setup = AcquisitionSetup(ascans_per_line=ascans_per_line, **setup_fields)
    header = BlockHeader(
        asset="tube-7", inspection="tube-7-2027", first=0, samples=SAMPLE_COUNT, dtype="int8", time=0, setup=setup
    )
    flat_depth_um = depth_um.ravel()[: depth_um.size - missing_count]

    def read_positions(_line, rows):
        return 100 * (np.arange(SAMPLE_COUNT) == 100 + np.round(flat_depth_um[rows, None] / 10)).astype(np.int8)

    def build_trace(line):
        depths = flat_depth_um[line * ascans_per_line : (line + 1) * ascans_per_line]
        ones = np.ones(len(depths))
        return Trace(
            asset=header.asset,
            inspection=header.inspection,
            line=line,
            tof_us=NOMINAL_TOF_US + 2 * depths / SOUND_SPEED_M_S,
            nominal_tof_us=ones * (np.nan if np.isnan(depth_um).all() else NOMINAL_TOF_US),
            nominal_std_us=ones * 0.001,
            status=np.select([np.isnan(depths), depths != 0], ["not_inspected", "anomalous"], "nominal").tolist(),
            support=ones,
            weak_support=ones < 0,
            coverage=1.0,
            last=line == line_count - 1,
            sound_speed_m_s=SOUND_SPEED_M_S,
            amplitude=100 + 0 * depths,
            wall_thickness_um=4000 - depths if setup.wall_sound_speed_m_s else ones * np.nan,
            gate_us=(10.5, 11.5),
            clipped_count=0,
        )

    scan = Scan(header, LazyScanArray((len(flat_depth_um), SAMPLE_COUNT), read_positions), "tube-7.npy")
    output = InspectionOutput(traces=list(map(build_trace, range(line_count))), indications=list(indications))
    return write_output_files(scan, [output], directory)
