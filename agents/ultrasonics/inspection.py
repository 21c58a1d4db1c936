"""The monitor of one inspection: blocks in, traces, indications and alerts out. Files and Kafka both use it.

Lines are completed a strip at a time, once the lookahead beyond the strip has arrived. All work is scheduled and seeded
by line number, so the result depends neither on the clock nor on a restore from a checkpoint.
"""

from collections.abc import Sequence

import numpy as np
import torch

from offnominal.agents.alert import Alert
from offnominal.agents.identifiers import compute_stable_id
from offnominal.agents.ultrasonics import alerts
from offnominal.agents.ultrasonics.blocks import Block, BlockHeader
from offnominal.agents.ultrasonics.flaw_detector import FlawDetector
from offnominal.agents.ultrasonics.overrides import Override, build_label_grid
from offnominal.agents.ultrasonics.reassembly import MAX_STRIP_LINES, ReassemblyBuffer
from offnominal.agents.ultrasonics.reference_tracker import ReferenceTracker, TrackedWindow
from offnominal.agents.ultrasonics.results import Classification, InspectionOutput
from offnominal.agents.ultrasonics.strip import measure_strip
from offnominal.agents.ultrasonics.surface_estimator import SurfaceEstimator
from offnominal.agents.ultrasonics.tof_picker import TofPicker
from offnominal.agents.ultrasonics.trace_builder import TraceBuilder, TraceValues
from offnominal.models.arrays import select_rows
from offnominal.models.errors import DeadLetterReason, InvalidRecordError
from offnominal.models.ultrasonics.echo_train import interpret_levels
from offnominal.models.ultrasonics.flaws import FlawPoints, find_dropouts, find_flaw_points
from offnominal.models.ultrasonics.robust import compute_robust_std
from offnominal.models.ultrasonics.tof_picking import EchoLevels

MAX_GAP_LINES = 1000
MAX_GAP_ASCANS = 4_000_000


class Inspection:
    """The state of one inspection.

    Args:
        header: The header of any of its blocks.
        device: Where the networks run.
        overrides: Regions that an analyst has labelled.
    """

    def __init__(self, header: BlockHeader, device: torch.device, overrides: Sequence[Override] = ()) -> None:
        seed = int(compute_stable_id(header.inspection)[:8], 16)
        self.header = header  # Replaced by that of each new block.
        self.has_ended = False
        self.has_coverage_alert = False
        self.buffer = ReassemblyBuffer(header.setup.ascans_per_line)
        self.picker = TofPicker(header.setup, device, seed)
        self.reference_tracker = ReferenceTracker(header.setup)
        self.surface_estimator = SurfaceEstimator(header.setup, device, seed)
        self.flaw_detector = FlawDetector(header.setup)
        self.trace_builder = TraceBuilder()
        self._overrides = overrides

    def add(self, block: Block) -> tuple[InspectionOutput, int]:
        """Process `block`, which may be a duplicate or out of order.

        Returns:
            The traces and alerts that the block completes, and the number of its A-scans that are new.

        Raises:
            InvalidRecordError: The block does not match the inspection, or is too early or too late. Nothing changes.
        """
        self._validate_block(block)
        self.header = block.header
        indices = block.header.first + np.arange(len(block.ascans))
        self.buffer.end_index = max(self.buffer.end_index, block.header.first + len(indices))
        output = InspectionOutput()
        new_count = 0
        while True:
            new_rows = self.buffer.accept_ascans(indices)
            if len(new_rows):
                levels = self.picker.add_ascans(indices[new_rows], block.ascans[new_rows])
                self.buffer.store_levels(indices[new_rows], levels)
                self._store_picks(force_calibration=False)
                new_count += len(new_rows)
            if not self.buffer.is_overflowing:
                break
            window = self._track_window()
            if window and window.is_open and self.buffer.strip_lines < MAX_STRIP_LINES:
                self.buffer.extend_strip()
            else:
                output.extend(self._complete_strip(window))
        if block.header.end:
            output.extend(self.end())
        return output, new_count

    def end(self) -> InspectionOutput:
        """End the inspection, and return the traces and alerts of its remaining lines."""
        self.has_ended = True
        if not self.buffer.pending_count:
            return InspectionOutput()
        while self.buffer.pending_count > self.buffer.strip_lines * self.header.setup.ascans_per_line:
            self.buffer.extend_strip()
        return self._complete_strip(self._track_window())

    def _validate_block(self, block: Block) -> None:
        header = block.header
        actual_fields = {"asset": header.asset, **vars(header.setup)}
        expected_fields = {"asset": self.header.asset, **vars(self.header.setup)}
        for name, expected in expected_fields.items():
            if actual_fields[name] != expected:
                raise InvalidRecordError(
                    f"{name} is {actual_fields[name]!r}; expected {expected!r}, as in the inspection's first block",
                    DeadLetterReason.BAD_BLOCK,
                )
        gap = header.first - self.buffer.end_index
        max_gap = min(MAX_GAP_LINES * header.setup.ascans_per_line, MAX_GAP_ASCANS)
        if gap > max_gap:
            raise InvalidRecordError(
                f"first is {header.first}, which skips {gap:,} A-scans; expected at most {max_gap:,}, "
                "or a new inspection name",
                DeadLetterReason.LIMIT,
            )
        # Without gaps, a block for completed lines can only be a duplicate, which is not an error.
        first_open_index = self.buffer.next_line * header.setup.ascans_per_line
        if self.buffer.has_gaps and header.first + len(block.ascans) <= first_open_index:
            raise InvalidRecordError(
                f"first is {header.first}, but the traces before A-scan {first_open_index} are already published",
                DeadLetterReason.LATE,
            )

    def _store_picks(self, force_calibration: bool) -> None:
        if picks := self.picker.pop_picks(force_calibration):
            self.buffer.store_picks(picks.indices, picks.tof_us, picks.echo_errors)

    def _track_window(self) -> TrackedWindow | None:
        self._store_picks(force_calibration=True)
        return self.reference_tracker.track_window(self.buffer, self.has_ended)

    def _measure_strip(self, window: TrackedWindow | None) -> tuple[TraceValues, FlawPoints]:
        buffer = self.buffer
        setup = self.header.setup
        tof_us = buffer.split_lines(buffer.tof_us)
        levels = EchoLevels(*map(buffer.split_lines, buffer.levels))
        labels = build_label_grid(self._overrides, buffer.first_line, buffer.line_count, setup.ascans_per_line)
        train, wall_delay = interpret_levels(levels, np.isfinite(tof_us))
        surface = self.surface_estimator.estimate_strip(buffer, window, train.is_degraded, labels)

        rows = buffer.padded_strip
        strip = measure_strip(tof_us[rows], select_rows(train, rows), wall_delay, surface, labels[rows], setup)
        noise_um = compute_robust_std(strip.depth_map.depth_um[surface.is_nominal])
        is_dropout = find_dropouts(np.isfinite(tof_us))[rows]
        points, is_outlier = find_flaw_points(strip.depth_map, is_dropout, noise_um, setup.reporting_limit_um)
        is_flaw = np.zeros(is_outlier.shape, bool)
        is_flaw.flat[points.indices] = True
        values = TraceValues(
            tof_us=np.where(is_outlier, np.nan, strip.tof_us[1:-1]),  # A bubble or a spike hid the surface.
            nominal_distance_um=strip.nominal_distance_um[1:-1],
            nominal_std_um=surface.nominal.std_um[1:-1],
            support=surface.nominal.support[1:-1],
            amplitude=levels.amplitude[rows][1:-1],
            wall_thickness_um=strip.wall_thickness_um[1:-1],
            is_clipped=levels.is_clipped[rows][1:-1],
            is_nominal=surface.is_nominal[1:-1],
            is_flaw=is_flaw,
        )
        return values, points

    def _complete_strip(self, window: TrackedWindow | None) -> InspectionOutput:
        buffer = self.buffer
        values, points = self._measure_strip(window)
        previous_inspected_count = self.trace_builder.inspected_count
        traces = self.trace_builder.build_traces(
            self.header, buffer.next_line, values, end_index=buffer.end_index, has_ended=self.has_ended
        )
        lines = range(buffer.next_line, buffer.next_line + len(traces))
        flaws = self.flaw_detector.add_strip(lines, points, self.has_ended)
        indications = [alerts.build_indication(flaw, self.header.setup) for flaw in flaws]
        output = InspectionOutput(traces, [], indications)
        for indication in indications:
            if indication.classification != Classification.BELOW_LIMIT:
                output.alerts.append(alerts.build_flaw_alert(indication, self.header))
        inspected_count = self.trace_builder.inspected_count - previous_inspected_count
        output.alerts += self._check_coverage(lines, inspected_count / sum(len(trace.status) for trace in traces))
        self.reference_tracker.advance_strip(buffer, window)
        buffer.advance_strip()
        return output

    def _check_coverage(self, lines: range, strip_coverage: float) -> list[Alert]:
        """Return the inspection's one coverage alert, if the strip `lines` with `strip_coverage` is the first cause."""
        coverage = self.trace_builder.inspected_count / self.buffer.end_index
        if self.has_coverage_alert:
            return []
        if self.has_ended and coverage < alerts.MIN_COVERAGE:
            alert = alerts.build_coverage_alert(coverage, range(lines.stop), self.header)
        elif strip_coverage < alerts.MIN_STRIP_COVERAGE:
            alert = alerts.build_coverage_alert(strip_coverage, lines, self.header)
        else:
            return []
        self.has_coverage_alert = True
        return [alert]
