"""The CSV files of an inspection. Traces are written as they are produced, so memory use does not grow with them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from offnominal.agents.alert import AlertKind
from offnominal.agents.ultrasonics.results import AscanStatus, Classification, Indication, InspectionOutput, Trace
from offnominal.daemon.atomic_files import open_output_file, write_output_file
from offnominal.daemon.ultrasonics.c_scan import CScan
from offnominal.daemon.ultrasonics.scans import Scan

TRACE_FILE = "trace.csv"
FLAWS_FILE = "flaws.csv"
INDICATIONS_FILE = "indications.csv"
GAPS_FILE = "gaps.csv"
TRACE_SCHEMA = pl.Schema(
    {
        "tof_us": pl.Float64,
        "nominal_tof_us": pl.Float64,
        "nominal_std_us": pl.Float64,
        "status": pl.String,
        "support": pl.Float64,
        "weak_support": pl.Boolean,
        "amplitude": pl.Float64,
        "wall_thickness_um": pl.Float64,
    }
)
FLAW_SCHEMA = pl.Schema(
    {
        "line": pl.Int64,
        "position": pl.Int64,
        "depth_um": pl.Float64,
        "axial_mm": pl.Float64,
        "rotary_deg": pl.Float64,
        "length_mm": pl.Float64,
        "width_deg": pl.Float64,
        "width_mm": pl.Float64,
        "along_line_mm": pl.Float64,
        "nominal_std_um": pl.Float64,
        "support": pl.Float64,
        "weak_support": pl.Boolean,
    }
)
INDICATION_SCHEMA = pl.Schema(
    {name: FLAW_SCHEMA[name] for name in ("line", "position", "depth_um")}
    | {"depth_std_um": pl.Float64(), "classification": pl.String()}
    | dict(FLAW_SCHEMA)
    | {name: pl.Int64() for name in ("first_line", "last_line", "first_position", "last_position")}
)
WALL_MEDIAN_POSITIONS = 5
"""The least wall thickness is a median of this many adjacent A-scans, so that it is not a single bad pick."""

FlawDetails = dict[str, Any]
"""The fields of an `Indication`."""


class WallThickness(NamedTuple):
    """A wall thickness, and the A-scan at which it was measured."""

    thickness_um: float
    line: int
    position: int


@dataclass
class InspectionSummary:
    """What is kept in memory of an inspection whose files are in `output_directory`."""

    scan: Scan
    output_directory: Path
    c_scan: CScan
    indications: list[Indication] = field(default_factory=list)
    """Of every classification, ordered by line and position."""
    gate_us: tuple[float, float] | None = None
    """The interval in which the interface echoes were picked, or None if there were none."""
    clipped_count: int = 0
    """The number of A-scans whose interface echo clips."""
    min_wall_thickness: WallThickness | None = None
    coverage_warning: str | None = None
    """The summary of the alert for poor coverage, if there was one."""
    status_counts: Counter[str] = field(default_factory=Counter)
    line_offsets: list[int] = field(default_factory=list)
    """The byte offset of each line in `TRACE_FILE`, followed by the file's size."""

    @property
    def flaws(self) -> list[FlawDetails]:
        """The reportable indications."""
        return [asdict(item) for item in self.indications if item.classification == Classification.REPORTABLE]

    @property
    def coverage(self) -> float:
        """The fraction of the A-scans that were inspected."""
        return 1 - self.status_counts[AscanStatus.NOT_INSPECTED] / len(self.scan.ascans)

    def format_lines(self) -> list[str]:
        """Return the sentences that summarize the inspection."""
        ascan_count = len(self.scan.ascans)
        percentages = ", ".join(
            f"{self.status_counts[status] / ascan_count:.2%} {status.replace('_', ' ')}" for status in AscanStatus
        )
        counts = Counter(indication.classification for indication in self.indications)
        limit_um = self.scan.header.setup.reporting_limit_um
        lines = [
            *self.scan.notes,
            f"{ascan_count:,} A-scans: {percentages}.",
            f"Flaws of {limit_um:g} um or more: {counts[Classification.REPORTABLE]:,}.",
            f"Other indications: {counts[Classification.BORDERLINE]:,} borderline, "
            f"{counts[Classification.UNSIZED]:,} unsized, {counts[Classification.BELOW_LIMIT]:,} below the limit.",
        ]
        if self.coverage_warning:
            lines.append(f"{self.coverage_warning}.")
        if self.gate_us:
            source = "as set up" if self.scan.header.setup.gate_us else "following the first interface echo"
            lines.append(f"Gate: {self.gate_us[0]:g} to {self.gate_us[1]:g} us, {source}.")
        if self.clipped_count:
            lines.append(f"The interface echo clips in {self.clipped_count:,} A-scans; reduce the gain.")
        if wall := self.min_wall_thickness:
            lines.append(
                f"Least wall thickness: {wall.thickness_um / 1000:.3f} mm, "
                f"at line {wall.line}, position {wall.position}."
            )
        return lines

    def add_trace(self, trace: Trace) -> None:
        """Include the line of `trace` in the counts, the gate, the least wall thickness and the C-scan."""
        self.status_counts.update(trace.status)
        self.c_scan.add_trace(trace)
        self.clipped_count += trace.clipped_count
        if trace.gate_us:
            start_us, stop_us = self.gate_us or trace.gate_us
            self.gate_us = (min(start_us, trace.gate_us[0]), max(stop_us, trace.gate_us[1]))
        wall = _find_min_wall_thickness(trace)
        if wall and (self.min_wall_thickness is None or wall < self.min_wall_thickness):
            self.min_wall_thickness = wall

    def read_trace(self, lines: range) -> pl.DataFrame:
        """Return the rows of `TRACE_FILE` for the consecutive scan `lines`."""
        start = self.line_offsets[lines.start]
        with (self.output_directory / TRACE_FILE).open("rb") as file:
            file.seek(start)
            data = file.read(self.line_offsets[lines.stop] - start)
        return pl.read_csv(data, has_header=False, schema=TRACE_SCHEMA)


def _find_min_wall_thickness(trace: Trace) -> WallThickness | None:
    if np.isnan(trace.wall_thickness_um).all():
        return None
    radius = WALL_MEDIAN_POSITIONS // 2
    windows = sliding_window_view(np.pad(trace.wall_thickness_um, radius, constant_values=np.nan), 2 * radius + 1)
    medians = np.sort(windows)[:, radius]  # NaN sorts last, so a median needs a majority of measurements.
    if np.isnan(medians).all():
        return None
    position = int(np.nanargmin(medians))
    return WallThickness(float(medians[position]), trace.line, position)


def build_indication_table(indications: Sequence[Indication]) -> pl.DataFrame:
    """Return `indications` with the columns of `INDICATIONS_FILE`."""
    return pl.DataFrame([asdict(indication) for indication in indications], schema=INDICATION_SCHEMA)


def build_flaw_table(flaws: Sequence[FlawDetails]) -> pl.DataFrame:
    """Return `flaws` with the columns of `FLAWS_FILE`."""
    return pl.DataFrame(flaws, schema=FLAW_SCHEMA)


def _format_gap_rows(trace: Trace) -> str:
    """Return a CSV row for each run of A-scans in `trace` that were not inspected."""
    is_gap = np.array(trace.status, object) == AscanStatus.NOT_INSPECTED.value
    edges = np.flatnonzero(np.diff(is_gap, prepend=False, append=False))
    return "".join(f"{trace.line},{start},{stop - 1}\n" for start, stop in edges.reshape(-1, 2).tolist())


def write_output_files(scan: Scan, outputs: Iterable[InspectionOutput], output_directory: Path) -> InspectionSummary:
    """Consume `outputs`, the results for each block of `scan`, and write the CSV files to `output_directory`."""
    summary = InspectionSummary(scan, output_directory, CScan(scan.line_count, scan.header.setup.ascans_per_line))
    with (
        open_output_file(output_directory / GAPS_FILE) as gaps_file,
        open_output_file(output_directory / TRACE_FILE) as trace_file,
    ):
        trace_file.write(",".join(TRACE_SCHEMA).encode() + b"\n")
        summary.line_offsets.append(trace_file.tell())
        gaps_file.write(b"line,first_position,last_position\n")
        for output in outputs:
            for trace in output.traces:
                table = pl.DataFrame({name: getattr(trace, name) for name in TRACE_SCHEMA}, nan_to_null=True)
                trace_file.write(table.write_csv(include_header=False).encode())
                gaps_file.write(_format_gap_rows(trace).encode())
                summary.line_offsets.append(trace_file.tell())
                summary.add_trace(trace)
            summary.indications += output.indications
            for alert in output.alerts:
                if alert.kind == AlertKind.COVERAGE:
                    summary.coverage_warning = alert.summary
    summary.indications.sort(key=lambda indication: (indication.line, indication.position))
    write_output_file(output_directory / FLAWS_FILE, build_flaw_table(summary.flaws).write_csv().encode())
    indication_table = build_indication_table(summary.indications)
    write_output_file(output_directory / INDICATIONS_FILE, indication_table.write_csv().encode())
    return summary
