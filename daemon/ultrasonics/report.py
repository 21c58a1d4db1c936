"""The HTML report of an inspection. Its size is bounded, whatever the scan's length and number of indications."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import chain, islice, zip_longest

from offnominal.agents.timestamps import format_timestamp
from offnominal.agents.ultrasonics.overrides import Override
from offnominal.agents.ultrasonics.results import METHOD_VERSION, Classification, Indication
from offnominal.daemon.html_report import Section, write_report
from offnominal.daemon.ultrasonics.indication_windows import read_window, read_window_ascans, unwrap_positions
from offnominal.daemon.ultrasonics.output_files import InspectionSummary
from offnominal.daemon.ultrasonics.report_maps import InspectionMaps
from offnominal.daemon.ultrasonics.report_plots import INDICATION_PLOTS_NOTE, IndicationPlots, build_gate_section
from offnominal.daemon.ultrasonics.review import find_indication_changes
from offnominal.daemon.ultrasonics.scan_axes import build_line_axis, build_position_axis

REPORT_FILE = "report.html"
MAX_TABLE_ROWS = 1000
MAX_PLOTTED_INDICATIONS = 100


def select_indications(indications: Sequence[Indication], max_count: int) -> dict[int, Indication]:
    """Return up to `max_count` of `indications`, in order, by their number counted from 1.

    The classifications that raise alerts take turns, deepest or largest first, so that none displaces another. Those
    below the limit fill the remainder.
    """
    by_number = dict(enumerate(indications, start=1))

    def compute_priority(number: int) -> tuple[float, int]:
        indication = by_number[number]
        return abs(indication.depth_um or 0), indication.lines * indication.positions

    queues: dict[Classification, list[int]] = {classification: [] for classification in Classification}
    for number in sorted(by_number, key=compute_priority, reverse=True):
        queues[by_number[number].classification].append(number)
    below_limit = queues.pop(Classification.BELOW_LIMIT)
    alerting = filter(None, chain.from_iterable(zip_longest(*queues.values())))
    return {number: by_number[number] for number in sorted(islice(chain(alerting, below_limit), max_count))}


def _format_call(indication: Indication | None) -> str:
    if indication is None:
        return "no indication"
    classification = indication.classification.replace("_", " ")
    if indication.depth_um is None:
        return classification
    uncertainty = "" if indication.depth_std_um is None else f" ± {indication.depth_std_um:.1f}"
    direction = "deep" if indication.depth_um > 0 else "high"
    return f"{classification}, {abs(indication.depth_um):.1f}{uncertainty} µm {direction}"


def _format_setup_value(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _build_table_section(title: str, note: str, column_names: Sequence[str], rows: Sequence[list[object]]) -> Section:
    if len(rows) > MAX_TABLE_ROWS:
        note += f"The first {MAX_TABLE_ROWS:,} of {len(rows):,}."
    return Section(title, note, None, column_names, rows[:MAX_TABLE_ROWS])


class InspectionReport:
    """What was inspected, the maps, the table of indications, and the evidence for each.

    Args:
        summary: The completed inspection.
        overrides: The regions of its review, if it had one.
        unreviewed_indications: The indications that the inspection finds without `overrides`.
    """

    def __init__(
        self, summary: InspectionSummary, overrides: Sequence[Override], unreviewed_indications: Sequence[Indication]
    ) -> None:
        self._summary = summary
        self._setup = summary.scan.header.setup
        self._overrides = overrides
        self._unreviewed_indications = unreviewed_indications
        self._plotted_indications = select_indications(summary.indications, MAX_PLOTTED_INDICATIONS)
        self._position_axis = build_position_axis(self._setup)

    def write(self) -> None:
        """Write `REPORT_FILE` to the inspection's output directory."""
        summary = self._summary
        title = f"Inspection of {summary.scan.header.asset}"
        write_report(summary.output_directory / REPORT_FILE, title, summary.format_lines(), self._build_sections())

    def _build_sections(self) -> Iterator[Section]:
        maps = InspectionMaps(self._summary)
        yield self._build_header_section()
        yield maps.build_depth_section(self._plotted_indications, self._overrides)
        yield from maps.build_other_sections()
        yield build_gate_section(self._summary)
        if self._overrides:
            yield self._build_review_section()
            yield self._build_changes_section()
        if self._summary.indications:
            yield self._build_indications_section()
            yield from self._build_evidence_sections()

    def _build_header_section(self) -> Section:
        scan = self._summary.scan
        setup = self._setup
        width = self._position_axis.append_unit(f"{setup.ascans_per_line * self._position_axis.step:g}")
        extent = (
            f"{setup.geometry}, {scan.line_count * setup.line_pitch_mm:g} mm by {width}: {scan.line_count:,} by "
            f"{setup.ascans_per_line:,} A-scans, each of {scan.header.samples:,} {scan.header.dtype} samples"
        )
        setup_fields = setup.model_dump(mode="json", exclude_none=True)
        rows = [
            ["Inspection", scan.header.inspection],
            ["File", f"{scan.file_name or 'none'}, dated {format_timestamp(scan.header.time)}"],
            ["Scan", extent],
            ["Setup", ", ".join(f"{key} = {_format_setup_value(value)}" for key, value in setup_fields.items())],
            ["Software", f"offnominal {version('offnominal')}, method {METHOD_VERSION}"],
        ]
        return Section("", rows=rows)

    def _build_review_section(self) -> Section:
        rows: list[list[object]] = [
            [
                f"{override.first_line} to {override.last_line}",
                f"{override.first_position} to {override.last_position}",
                override.label.name.lower(),
                override.analyst,
                override.note,
            ]
            for override in self._overrides
        ]
        return _build_table_section("Review", "", ["Lines", "Positions", "Marked as", "By", "Note"], rows)

    def _build_changes_section(self) -> Section:
        rows: list[list[object]] = []
        for change in find_indication_changes(
            self._unreviewed_indications, self._summary.indications, self._overrides, self._setup.ascans_per_line
        ):
            if change.override:
                cause = f"{change.override.analyst}, as {change.override.label.name.lower()}"
            else:
                cause = "not marked; the fitted surface changed"
            rows.append([change.line, change.position, _format_call(change.old), _format_call(change.new), cause])
        column_names = ["Line", "Position", "Before", "After", "Marked by"]
        return _build_table_section("What the review changed", "" if rows else "No call changed.", column_names, rows)

    def _format_ranges(self, indication: Indication) -> tuple[str, str]:
        """Return the start and end of `indication` across the lines, and along them."""
        line_axis = build_line_axis(self._setup, indication.position)
        first, last = unwrap_positions(indication, self._setup.ascans_per_line)
        return (
            line_axis.format_range(indication.first_line, indication.last_line),
            self._position_axis.format_range(first, last),
        )

    def _build_indications_section(self) -> Section:
        indications = self._summary.indications
        rows = [
            [
                number,
                _format_call(indication),
                *self._format_ranges(indication),
                indication.length_mm,
                indication.width_mm,
                indication.line,
                indication.position,
                "weak support" if indication.weak_support else "",
            ]
            for number, indication in select_indications(indications, MAX_TABLE_ROWS).items()
        ]
        range_labels = [axis.label.capitalize() for axis in (build_line_axis(self._setup, 0), self._position_axis)]
        column_names = ["", "Call", *range_labels, "Length, mm", "Width, mm", "Line", "Position", "Note"]
        note = "The number is the row of indications.csv. The uncertainty is one standard deviation."
        if len(rows) < len(indications):
            note += f" These are the {len(rows):,} most severe of {len(indications):,}."
        return Section("Indications", note, None, column_names, rows)

    def _build_evidence_sections(self) -> Iterator[Section]:
        indications = self._plotted_indications
        note = INDICATION_PLOTS_NOTE
        if len(indications) < len(self._summary.indications):
            note = f"These are the {len(indications)} most severe of {len(self._summary.indications):,}. {note}"
        yield Section("Evidence", note)
        windows = [read_window(self._summary, indication) for indication in indications.values()]
        all_ascans = read_window_ascans(self._summary.scan, windows)
        for (number, indication), window, ascans in zip(indications.items(), windows, all_ascans, strict=True):
            line_range, position_range = self._format_ranges(indication)
            note = (
                f"From {line_range} mm (lines {indication.first_line} to {indication.last_line}), and from "
                f"{self._position_axis.append_unit(position_range)} "
                f"(positions {indication.first_position} to {indication.last_position})."
            )
            for noun, indices in (("line", window.lines), ("position", window.positions)):
                if indices.step > 1:
                    note += f" The plots show 1 {noun} in {indices.step}."
            figure = IndicationPlots(indication, window, ascans, self._setup).build_figure()
            yield Section(f"{number}: {_format_call(indication)}", note, figure)
