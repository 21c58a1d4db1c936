"""The plots of echoes in an inspection's report: the evidence for each indication, and a whole A-scan with the gate."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup
from offnominal.agents.ultrasonics.results import AscanStatus, Indication
from offnominal.daemon.html_report import Section, create_figure
from offnominal.daemon.ultrasonics import report_style as style
from offnominal.daemon.ultrasonics.indication_windows import IndicationWindow, WindowAscans, unwrap_positions
from offnominal.daemon.ultrasonics.output_files import InspectionSummary
from offnominal.daemon.ultrasonics.scan_axes import ScanAxis, build_line_axis, build_position_axis
from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.depth import compute_depth_um, convert_tof_to_um, convert_um_to_tof

INDICATION_HEIGHT_INCHES = 4.4
GATE_HEIGHT_INCHES = 2.4
TICK_COUNT = 4
MAX_SEARCHED_LINES = 16
TIME_LABEL = "time, µs"
INDICATION_PLOTS_NOTE = (
    "Dashed lines mark the start and the end. Red is the indication's measured echo, and blue is the nominal surface, "
    "with a band of two standard deviations. Dotted lines are the reporting limit. The plan view has the colours of "
    "the depth map, and its cross is the A-scan that is shown."
)


def _convert_samples_to_us(samples: Array, setup: AcquisitionSetup) -> Array:
    return setup.delay_us + 1e6 * samples / setup.sample_rate_hz


def _compute_extent(axis: ScanAxis, indices: range) -> tuple[float, float]:
    return axis.convert_index(indices[0] - indices.step / 2), axis.convert_index(indices[-1] + indices.step / 2)


class IndicationPlots:
    """The plan view, B-scan, profiles and A-scans of `indication`, from its `window` and `ascans`."""

    def __init__(
        self, indication: Indication, window: IndicationWindow, ascans: WindowAscans, setup: AcquisitionSetup
    ) -> None:
        self._window = window
        self._ascans = ascans
        self._setup = setup
        self._position_axis = build_position_axis(setup)
        self._line_axis = build_line_axis(setup, indication.position)
        self._position_edges = self._position_axis.compute_edges(*unwrap_positions(indication, setup.ascans_per_line))
        self._line_edges = self._line_axis.compute_edges(indication.first_line, indication.last_line)
        self._position_extent = _compute_extent(self._position_axis, window.positions)
        self._line_extent = _compute_extent(self._line_axis, window.lines)
        self._position_coordinates = self._position_axis.convert_index(np.array(window.positions))
        self._line_coordinates = self._line_axis.convert_index(np.array(window.lines))
        self._times_us = _convert_samples_to_us(np.array(window.samples), setup)
        self._depth_um = compute_depth_um(window.trace.tof_us, window.trace.nominal_tof_us, setup.sound_speed_m_s)

    def build_figure(self) -> Figure:
        """Return a figure with all the plots."""
        figure = create_figure(INDICATION_HEIGHT_INCHES)
        (plan, b_scan, ascan), (line_profile, position_profile, nominal_ascan) = figure.subplots(
            2, 3, gridspec_kw={"hspace": 0.55, "wspace": 0.3}
        )
        for axes in figure.axes:
            axes.locator_params(nbins=TICK_COUNT)
            axes.xaxis.set_label_coords(0.5, -0.19)  # An automatic position would lay out the ticks again.
            axes.yaxis.set_label_coords(-0.17, 0.5)
        self._draw_plan_view(plan)
        self._draw_b_scan(b_scan)
        self._draw_line_profile(line_profile)
        self._draw_position_profile(position_profile)
        self._draw_ascans(ascan, nominal_ascan)
        return figure

    @staticmethod
    def _set_title(axes: Axes, title: str) -> None:
        axes.set_title(title, y=1)

    @staticmethod
    def _draw_edges(axes: Axes, axis: ScanAxis, edges: tuple[float, float], extent: tuple[float, float]) -> None:
        for edge in edges:
            axes.axvline(edge, color=style.OUTLINE_COLOUR, linestyle="--", linewidth=0.8)
        axes.set_xlim(extent)
        axis.configure_axis(axes.xaxis, TICK_COUNT)

    def _draw_plan_view(self, axes: Axes) -> None:
        window = self._window
        extent = (*self._position_extent, *self._line_extent[::-1])
        scale = style.build_depth_scale(self._setup)
        axes.imshow(self._depth_um, style.DEPTH_COLOUR_MAP, scale, aspect="auto", interpolation="none", extent=extent)
        left, right = self._position_edges
        top, bottom = self._line_edges
        axes.add_artist(Rectangle((left, top), right - left, bottom - top, fill=False, linestyle="--", linewidth=0.8))
        point = (self._position_coordinates[window.column], self._line_coordinates[window.row])
        axes.plot(*point, "+", color=style.OUTLINE_COLOUR)
        self._position_axis.configure_axis(axes.xaxis, TICK_COUNT)
        self._line_axis.configure_axis(axes.yaxis, TICK_COUNT)
        self._set_title(axes, "Plan view")

    def _draw_b_scan(self, axes: Axes) -> None:
        window = self._window
        top, bottom = _convert_samples_to_us(np.array([window.samples.start, window.samples.stop]) - 0.5, self._setup)
        extent = (*self._position_extent, bottom, top)
        axes.imshow(self._ascans.b_scan.T, "gray_r", aspect="auto", interpolation="none", extent=extent)
        nominal_tof_us = window.trace.nominal_tof_us[window.row]
        axes.plot(self._position_coordinates, nominal_tof_us, color=style.NOMINAL_COLOUR, linewidth=1, scaley=False)
        self._draw_edges(axes, self._position_axis, self._position_edges, self._position_extent)
        axes.set_ylabel(TIME_LABEL)
        self._set_title(axes, f"B-scan of line {window.lines[window.row]}")

    def _draw_profile(
        self, axes: Axes, coordinates: Array, measured_um: Array, nominal_um: Array, std_us: Array
    ) -> None:
        band_um = 2 * convert_tof_to_um(std_us, self._setup.sound_speed_m_s)
        axes.fill_between(
            coordinates, nominal_um - band_um, nominal_um + band_um, color=style.NOMINAL_COLOUR, alpha=0.3
        )
        axes.plot(coordinates, nominal_um, color=style.NOMINAL_COLOUR, linewidth=1)
        axes.plot(coordinates, measured_um, color=style.MEASURED_COLOUR, linewidth=1)
        is_isolated = np.convolve(np.isfinite(measured_um), [1, 1, 1])[1:-1] == 1  # A line needs two points.
        axes.plot(coordinates[is_isolated], measured_um[is_isolated], ".", color=style.MEASURED_COLOUR, markersize=3)
        sign = -1 if self._depth_um[self._window.row, self._window.column] < 0 else 1
        limit_um = nominal_um + sign * self._setup.reporting_limit_um
        axes.plot(coordinates, limit_um, color=style.OUTLINE_COLOUR, linestyle=":", linewidth=0.8)
        axes.invert_yaxis()

    def _draw_line_profile(self, axes: Axes) -> None:
        column = self._window.column
        std_us = self._window.trace.nominal_std_us[:, column]
        self._draw_profile(axes, self._line_coordinates, self._depth_um[:, column], np.zeros(len(std_us)), std_us)
        self._draw_edges(axes, self._line_axis, self._line_edges, self._line_extent)
        axes.set_ylabel("depth, µm")
        self._set_title(axes, f"Profile across the lines, at position {self._window.positions[column]}")

    def _draw_position_profile(self, axes: Axes) -> None:
        trace = self._window.trace
        row = self._window.row
        origin_us = np.nan_to_num(trace.nominal_tof_us[row, self._window.column])
        measured_um = compute_depth_um(trace.tof_us[row], origin_us, self._setup.sound_speed_m_s)
        nominal_um = compute_depth_um(trace.nominal_tof_us[row], origin_us, self._setup.sound_speed_m_s)
        self._draw_profile(axes, self._position_coordinates, measured_um, nominal_um, trace.nominal_std_us[row])
        self._draw_edges(axes, self._position_axis, self._position_edges, self._position_extent)
        axes.set_ylabel("surface, µm")
        self._set_title(axes, f"Profile along line {self._window.lines[row]}")

    def _draw_ascans(self, axes: Axes, nominal_axes: Axes) -> None:
        window = self._window
        cell = (window.row, window.column)
        self._draw_ascan(axes, "A-scan", self._ascans.b_scan[window.column], cell, style.MEASURED_COLOUR)
        if not window.nominal_cell:
            nominal_axes.set_axis_off()
            self._set_title(nominal_axes, "No A-scan near it is nominal")
            return
        nominal_axes.sharey(axes)
        nominal_ascan = self._ascans.nominal_ascan
        self._draw_ascan(nominal_axes, "Nominal A-scan", nominal_ascan, window.nominal_cell, style.NOMINAL_COLOUR)

    def _draw_ascan(self, axes: Axes, title: str, ascan: Array, cell: tuple[int, int], colour: str) -> None:
        window = self._window
        axes.plot(self._times_us, ascan, color=colour, linewidth=0.8)
        axes.axvline(window.trace.nominal_tof_us[cell], color=style.NOMINAL_COLOUR, linewidth=0.8, alpha=0.6)
        axes.axvline(window.trace.tof_us[cell], color=colour, linewidth=0.8, alpha=0.6)
        axes.set(xlabel=TIME_LABEL, xlim=self._times_us[[0, -1]], ylabel="amplitude")
        line_shift, position = divmod(window.positions[cell[1]], self._setup.ascans_per_line)
        self._set_title(axes, f"{title} at line {window.lines[cell[0]] + line_shift}, position {position}")


def _find_nominal_ascan(summary: InspectionSummary) -> int | None:
    """Return the index of a nominal A-scan, searching lines from the middle of the scan."""
    line_count = summary.scan.line_count
    lines = range(0, line_count, max(line_count // MAX_SEARCHED_LINES, 1))
    for line in sorted(lines, key=lambda line: abs(line - line_count // 2)):
        positions = np.flatnonzero(summary.read_trace(range(line, line + 1))["status"] == AscanStatus.NOMINAL)
        if len(positions):
            return line * summary.scan.header.setup.ascans_per_line + int(positions[len(positions) // 2])
    return None


def build_gate_section(summary: InspectionSummary) -> Section:
    """Return a plot of a whole nominal A-scan, or of the middle one if none is found, with the gate that was used."""
    scan = summary.scan
    setup = scan.header.setup
    nominal_index = _find_nominal_ascan(summary)
    index = len(scan.ascans) // 2 if nominal_index is None else nominal_index
    line, position = divmod(index, setup.ascans_per_line)
    row = summary.read_trace(range(line, line + 1)).row(position, named=True)
    times_us = _convert_samples_to_us(np.arange(scan.header.samples), setup)
    figure = create_figure(GATE_HEIGHT_INCHES)
    axes = figure.subplots()
    axes.plot(times_us, scan.ascans[index : index + 1][0], color=style.NOMINAL_COLOUR, linewidth=0.7, label="A-scan")
    if summary.gate_us:
        axes.axvspan(*summary.gate_us, color=style.GATE_COLOUR, zorder=0, label="gate")
    if row["tof_us"] is not None:
        axes.axvline(row["tof_us"], color=style.MEASURED_COLOUR, linewidth=0.8, label="picked echo")
    if row["wall_thickness_um"] is not None and row["tof_us"] is not None and setup.wall_sound_speed_m_s:
        back_wall_us = row["tof_us"] + convert_um_to_tof(row["wall_thickness_um"], setup.wall_sound_speed_m_s)
        axes.axvline(back_wall_us, color=style.OUTLINE_COLOUR, linestyle="--", linewidth=0.8, label="back wall")
    axes.set(xlabel=TIME_LABEL, xlim=times_us[[0, -1]], ylabel="amplitude")
    axes.legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    status = row["status"].replace("_", " ")
    note = f"The whole A-scan at line {line}, position {position} ({status}). Confirm that the right echo is picked."
    if summary.gate_us and not setup.gate_us:
        note += " The gate moves with the surface, and the band is its range over the whole scan."
    return Section("Gate", note, figure)
