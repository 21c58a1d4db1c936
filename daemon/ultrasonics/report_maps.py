"""The maps of a whole inspection in its report: depth, amplitude, nominal surface and wall thickness."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from offnominal.agents.ultrasonics.overrides import Override
from offnominal.agents.ultrasonics.results import Indication
from offnominal.daemon.html_report import Section, create_figure
from offnominal.daemon.ultrasonics import report_style as style
from offnominal.daemon.ultrasonics.output_files import InspectionSummary
from offnominal.daemon.ultrasonics.scan_axes import build_line_axis, build_position_axis
from offnominal.models.arrays import Array

MIN_HEIGHT_INCHES = 2.5
MARGINS_INCHES = 0.8
ROWS_PER_INCH = 48
LABEL_HEIGHT_INCHES = 0.2
LABEL_WIDTH_FRACTION = 0.04
MAX_PARTIAL_GAP_DEPTH_FRACTION = 0.5
"""A pixel with a gap keeps its depth's colour from this fraction of the reporting limit, so that no flaw is hidden."""
AMPLITUDE_RANGE_DB = (-20, 3)
MIN_THICKNESS_RANGE_MM = 0.05


class InspectionMaps:
    """Draws the images of `summary.c_scan` on axes in millimetres and degrees."""

    def __init__(self, summary: InspectionSummary) -> None:
        self._summary = summary
        self._c_scan = summary.c_scan
        self._setup = summary.scan.header.setup
        self._position_axis = build_position_axis(self._setup)
        self._line_axis = build_line_axis(self._setup, self._setup.ascans_per_line / 2)

    def build_depth_section(self, indications: Mapping[int, Indication], overrides: Sequence[Override]) -> Section:
        """Return the depth map, with the numbers of `indications` and the outlines of `overrides`."""
        c_scan = self._c_scan
        scale = style.build_depth_scale(self._setup)
        figure, axes = self._draw_map(c_scan.depth_um, style.DEPTH_COLOUR_MAP, scale, "depth, µm", "both")
        is_shallow = np.abs(c_scan.depth_um) < MAX_PARTIAL_GAP_DEPTH_FRACTION * self._setup.reporting_limit_um
        handles: list[Artist] = [Patch(color=style.NO_VALUE_COLOUR, label="no depth")]
        if (is_partial_gap := c_scan.has_gap & is_shallow).any():
            self._draw_image(axes, np.where(is_partial_gap, 0, np.nan), ListedColormap([style.PARTIAL_GAP_COLOUR]))
            handles.append(Patch(color=style.PARTIAL_GAP_COLOUR, label="no depth in part of the pixel"))
        if overrides:
            self._draw_overrides(axes, overrides)
            handles.append(Patch(fill=False, edgecolor=style.OVERRIDE_COLOUR, label="reviewed region"))
        self._draw_numbers(axes, indications)
        self._draw_legend(axes, handles)
        note = (
            "The distance from the nominal surface, positive away from the probe. "
            f"{self._describe_pixel('the largest deviation')}Numbers mark indications, and +n counts more beside one. "
            "A grey area is not inspected, and is in gaps.csv, or it is part of an indication."
        )
        return Section("Depth map", note, figure)

    def build_other_sections(self) -> Iterator[Section]:
        """Yield the maps of amplitude, nominal surface and wall thickness, each only if it has a value."""
        if (self._c_scan.amplitude > 0).any():
            yield self._build_amplitude_section()
        if np.isfinite(self._c_scan.nominal_distance_um).any():
            yield self._build_surface_section()
            yield self._build_surface_change_section()
        if self._summary.min_wall_thickness:
            yield self._build_thickness_section()

    def _build_amplitude_section(self) -> Section:
        amplitude = self._c_scan.amplitude
        median = np.median(amplitude[amplitude > 0])
        amplitude_db = 20 * np.log10((amplitude / median).clip(min=1e-6))
        scale = Normalize(*AMPLITUDE_RANGE_DB)
        figure, axes = self._draw_map(amplitude_db, style.SEQUENTIAL_COLOUR_MAP, scale, "amplitude, dB", "both")
        self._draw_legend(axes, [Patch(color=style.NO_VALUE_COLOUR, label="no echo")])
        note = (
            f"The strength of the picked echo. 0 dB is the median of the map, {median:.4g} in the unit of the samples. "
            f"{self._describe_pixel('the weakest')}A sloped wall or a crack weakens the echo on line after line."
        )
        return Section("Amplitude C-scan", note, figure)

    def _build_surface_section(self) -> Section:
        distance_um = self._c_scan.nominal_distance_um
        median_um = np.nanmedian(distance_um)
        label = "nominal surface, µm"
        figure, axes = self._draw_map(distance_um - median_um, style.SEQUENTIAL_COLOUR_MAP, Normalize(), label)
        self._draw_legend(axes, [Patch(color=style.NO_VALUE_COLOUR, label="no estimate")])
        note = (
            f"The surface from which depths are measured, relative to its median at {median_um / 1000:.3f} mm of sound "
            "path. It shows the part's shape and the rig's motion."
        )
        return Section("Nominal surface", note, figure)

    def _build_surface_change_section(self) -> Section:
        distance_um = np.ma.masked_invalid(self._c_scan.nominal_distance_um)
        change_um = distance_um - np.ma.median(distance_um, axis=0)
        limit_um = max(np.abs(change_um).max(), 2 * self._setup.reporting_limit_um)
        figure, _ = self._draw_map(change_um, style.DEPTH_COLOUR_MAP, Normalize(-limit_um, limit_um), "change, µm")
        note = (
            "The same, minus its median over the lines, which removes eccentricity and ovality. A red patch is a "
            "hollow that was taken for shape or rig motion: if it is a flaw, mark it anomalous in a review."
        )
        return Section("", note, figure)

    def _build_thickness_section(self) -> Section:
        assert self._summary.min_wall_thickness
        thickness_um, line, position = self._summary.min_wall_thickness
        thickness_mm = self._c_scan.wall_thickness_um / 1000
        min_mm = thickness_um / 1000
        scale = Normalize(min_mm, max(float(np.nanpercentile(thickness_mm, 99)), min_mm + MIN_THICKNESS_RANGE_MM))
        figure, axes = self._draw_map(thickness_mm, style.SEQUENTIAL_COLOUR_MAP, scale, "wall thickness, mm", "max")
        self._draw_label(axes, f"{min_mm:.3f} mm", line, position)
        self._draw_legend(axes, [Patch(color=style.NO_VALUE_COLOUR, label="no back-wall echo")])
        coordinates = ((build_line_axis(self._setup, position), line), (self._position_axis, position))
        location = ", ".join(
            f"{axis.name} {axis.append_unit(axis.format_coordinate(axis.convert_index(index)))}"
            for axis, index in coordinates
        )
        note = (
            f"The least thickness is {min_mm:.3f} mm, at {location} (line {line}, position {position}). "
            f"{self._describe_pixel('the thinnest')}"
        )
        return Section("Wall thickness", note, figure)

    def _describe_pixel(self, extreme: str) -> str:
        ascan_count = self._c_scan.lines_per_pixel * self._c_scan.positions_per_pixel
        return f"A pixel shows {extreme} of {ascan_count:,} A-scans. " if ascan_count > 1 else ""

    def _draw_map(
        self, image: Array, colour_map: Colormap, scale: Normalize, label: str, extend: str = "neither"
    ) -> tuple[Figure, Axes]:
        figure = create_figure(max(MIN_HEIGHT_INCHES, MARGINS_INCHES + len(image) / ROWS_PER_INCH))
        axes = figure.subplots()
        self._draw_image(axes, image, colour_map, scale)
        figure.colorbar(axes.images[0], label=label, fraction=0.08, aspect=25, pad=0.01, extend=extend)
        axes.set_xlim(self._position_axis.compute_edges(0, self._setup.ascans_per_line - 1))
        axes.set_ylim(self._line_axis.compute_edges(0, self._summary.scan.line_count - 1)[::-1])
        axes.spines[["left", "bottom"]].set_position(("outward", 2))  # A spine would cover the first pixels.
        self._position_axis.configure_axis(axes.xaxis, 14)
        self._line_axis.configure_axis(axes.yaxis, 8)
        return figure, axes

    def _draw_image(self, axes: Axes, image: Array, colour_map: Colormap, scale: Normalize | None = None) -> None:
        left, right = self._position_axis.compute_edges(0, image.shape[1] * self._c_scan.positions_per_pixel - 1)
        top, bottom = self._line_axis.compute_edges(0, len(image) * self._c_scan.lines_per_pixel - 1)
        axes.imshow(image, colour_map, scale, aspect="auto", interpolation="none", extent=(left, right, bottom, top))

    @staticmethod
    def _draw_legend(axes: Axes, handles: Sequence[Artist]) -> None:
        axes.legend(handles=handles, ncols=len(handles), loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)

    def _draw_numbers(self, axes: Axes, indications: Mapping[int, Indication]) -> None:
        """Label `indications`. Those whose labels would overlap share one, such as "7 +2"."""
        line_count = self._summary.scan.line_count
        min_line_distance = LABEL_HEIGHT_INCHES / (axes.bbox.height / axes.figure.dpi) * line_count
        min_position_distance = LABEL_WIDTH_FRACTION * self._setup.ascans_per_line
        unlabelled = dict(indications)
        while unlabelled:
            number, first = next(iter(unlabelled.items()))
            group = [
                other_number
                for other_number, other in unlabelled.items()
                if abs(other.line - first.line) < min_line_distance
                and abs(other.position - first.position) < min_position_distance
            ]
            text = f"{number} +{len(group) - 1}" if len(group) > 1 else str(number)
            self._draw_label(axes, text, first.line, first.position)
            unlabelled = {key: value for key, value in unlabelled.items() if key not in group}

    def _draw_label(self, axes: Axes, text: str, line: int, position: int) -> None:
        """Draw `text` in a box that points at an A-scan from the direction of the map's centre."""
        x_sign = -1 if position >= 0.9 * self._setup.ascans_per_line else 1
        y_sign = -1 if line < 0.15 * self._summary.scan.line_count else 1
        axes.annotate(
            text,
            xy=(self._position_axis.convert_index(position), self._line_axis.convert_index(line)),
            xytext=(16 * x_sign, 12 * y_sign),
            textcoords="offset points",
            horizontalalignment="left" if x_sign > 0 else "right",
            verticalalignment="center",
            bbox={"boxstyle": "round,pad=0.2", "facecolor": "white", "linewidth": 0.6},
            arrowprops={"arrowstyle": "-", "linewidth": 0.6, "shrinkB": 4},
        )

    def _draw_overrides(self, axes: Axes, overrides: Sequence[Override]) -> None:
        ascans_per_line = self._setup.ascans_per_line
        rectangles = []
        for override in overrides:
            top, bottom = self._line_axis.compute_edges(override.first_line, override.last_line)
            width = (override.last_position - override.first_position) % ascans_per_line
            crosses_seam = override.last_position < override.first_position
            for shift in (0, ascans_per_line) if crosses_seam else (0,):
                first = override.first_position - shift
                left, right = self._position_axis.compute_edges(first, first + width)
                rectangles.append(Rectangle((left, top), right - left, bottom - top))
        outlines = PatchCollection(rectangles, facecolor="none", edgecolor=style.OVERRIDE_COLOUR, linewidth=1.5)
        axes.add_collection(outlines, autolim=False)
