"""The colours of an inspection's report. Plots and their legends both take them from here."""

from matplotlib import colormaps
from matplotlib.colors import Normalize

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup

MEASURED_COLOUR = "#c0392b"
NOMINAL_COLOUR = "#1f5fa8"
OUTLINE_COLOUR = "#000000"
GATE_COLOUR = "#fdf0c4"
OVERRIDE_COLOUR = "#1a7f37"
NO_VALUE_COLOUR = "#8c8c8c"
PARTIAL_GAP_COLOUR = "#cfcfcf"

DEPTH_COLOUR_MAP = colormaps["RdBu_r"].with_extremes(bad=NO_VALUE_COLOUR)
SEQUENTIAL_COLOUR_MAP = colormaps["viridis"].with_extremes(bad=NO_VALUE_COLOUR)


def build_depth_scale(setup: AcquisitionSetup) -> Normalize:
    """Return the colour scale of depths in micrometres. It ends at twice the reporting limit."""
    return Normalize(-2 * setup.reporting_limit_um, 2 * setup.reporting_limit_um)
