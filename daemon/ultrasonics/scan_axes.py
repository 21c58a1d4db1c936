"""Conversion of line and position indices to the millimetres and degrees that a report shows."""

from typing import NamedTuple

from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup
from offnominal.models.arrays import Array

DEGREES = "°"


class ScanAxis(NamedTuple):
    """A scan direction. The A-scan at `index` is centred on `(index + offset) * step`."""

    name: str
    unit: str
    step: float
    offset: float = 0

    @property
    def label(self) -> str:
        return f"{self.name}, {self.unit}"

    def convert_index[Index: (float, Array)](self, index: Index) -> Index:
        """Return the coordinate of `index`."""
        return (index + self.offset) * self.step

    def compute_edges(self, first: int, last: int) -> tuple[float, float]:
        """Return the coordinates at which the A-scan `first` starts and the A-scan `last` ends."""
        return self.convert_index(first - 0.5), self.convert_index(last + 0.5)

    def format_coordinate(self, coordinate: float) -> str:
        """Return `coordinate` as text. An angle beyond the seam is wrapped into 0 to 360."""
        if self.unit == DEGREES and not 0 <= coordinate <= 360:
            coordinate %= 360
        return f"{round(coordinate, 2) + 0:g}"

    def append_unit(self, text: str) -> str:
        """Return `text` followed by the unit."""
        return text + self.unit if self.unit == DEGREES else f"{text} {self.unit}"

    def format_range(self, first: int, last: int) -> str:
        """Return the start of the A-scan `first` and the end of the A-scan `last`, without the unit."""
        if self.unit == DEGREES and round((last + 1 - first) * self.step, 6) >= 360:
            return "0 to 360"
        return " to ".join(map(self.format_coordinate, self.compute_edges(first, last)))

    def configure_axis(self, axis: Axis, tick_count: int) -> None:
        """Give a plot's `axis` the label, and up to about `tick_count` ticks."""
        axis.set_label_text(self.label)
        steps = [1, 2, 3, 5, 6, 10] if self.unit == DEGREES else [1, 2, 5, 10]
        axis.set_major_locator(MaxNLocator(tick_count, steps=steps))
        axis.set_major_formatter(lambda coordinate, _: self.format_coordinate(coordinate))


def build_position_axis(setup: AcquisitionSetup) -> ScanAxis:
    """Return the direction along a line. A raster without `position_pitch_mm` has only indices."""
    if setup.is_helical:
        return ScanAxis("rotary", DEGREES, 360 / setup.ascans_per_line)
    if setup.position_pitch_mm:
        return ScanAxis("along the line", "mm", setup.position_pitch_mm)
    return ScanAxis("along the line", "positions", 1)


def build_line_axis(setup: AcquisitionSetup, position: float) -> ScanAxis:
    """Return the direction across the lines at `position`. A helix advances by one pitch along each line."""
    if setup.is_helical:
        return ScanAxis("axial", "mm", setup.line_pitch_mm, position / setup.ascans_per_line)
    return ScanAxis("across the lines", "mm", setup.line_pitch_mm)
