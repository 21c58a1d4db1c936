"""Blocks of A-scans through the handler, compared with the ground truth of a simulated tube."""

import numpy as np
import pytest
import torch

from offnominal.agents.handler import HandlerOutput
from offnominal.agents.topics import Topic
from offnominal.agents.ultrasonics.blocks import Block
from offnominal.agents.ultrasonics.handler import IDLE_TIMEOUT_SECONDS, ScanHandler
from offnominal.daemon.demo.tube import SETUP, Notch, simulate_scan
from offnominal.models.errors import DeadLetterReason
from tests.support.factories import Record, get_published_values
from tests.support.scans import build_block_record

CPU = torch.device("cpu")
ASCANS_PER_LINE = SETUP.ascans_per_line
LINE_COUNT = 44
START_TIME = 1_800_000_000
NOTCH_ACROSS_STRIPS = Notch(12, 100, 8, 10, 150)
NOTCH_ACROSS_SEAM = Notch(30, 714, 5, 12, 220)
NOTCH_BELOW_LIMIT = Notch(20, 400, 5, 10, 60)


@pytest.fixture(scope="module")
def simulation():
    return simulate_scan("tube", LINE_COUNT, [NOTCH_ACROSS_STRIPS, NOTCH_ACROSS_SEAM, NOTCH_BELOW_LIMIT], START_TIME, 1)


@pytest.fixture(scope="module")
def scan(simulation):
    scan, _ = simulation
    return scan


@pytest.fixture(scope="module")
def reference_output(scan):
    """The output of one handler that receives every block once, in order."""
    return ScanHandler(CPU).handle([Record(block.to_bytes()) for block in scan.blocks()])


def get_trace_column(output, name):
    return np.concatenate([trace[name] for trace in get_published_values(output, Topic.TRACES)])


def get_trace_lines(output):
    return [trace["line"] for trace in get_published_values(output, Topic.TRACES)]


def get_flaw_values(output, name):
    return [alert["details"][name] for alert in get_published_values(output, Topic.ALERTS) if alert["kind"] == "flaw"]


def inspect_ascans(scan, ascans, **setup_fields):
    header = scan.header.model_copy(update={"setup": SETUP.model_copy(update=setup_fields), "end": True})
    return ScanHandler(CPU).handle([Record(Block(header, ascans).to_bytes())])


def test_each_line_has_one_trace(reference_output):
    assert get_trace_lines(reference_output) == list(range(LINE_COUNT))


def test_nominal_surface_ignores_flaws(simulation, reference_output):
    _, true_tof_us = simulation
    error_um = (get_trace_column(reference_output, "nominal_tof_us") - true_tof_us) * SETUP.sound_speed_m_s / 2
    assert np.abs(error_um).max() < 4


def test_status_separates_flaws_from_intact_surface(reference_output):
    statuses = get_trace_column(reference_output, "status").reshape(LINE_COUNT, -1)
    assert set(statuses[14, 100:110]) == {"anomalous"}
    assert np.mean(statuses[40] == "nominal") > 0.97


def test_each_reportable_flaw_has_one_alert(reference_output):
    assert get_flaw_values(reference_output, "depth_um") == pytest.approx([150, 220], abs=4)
    assert get_flaw_values(reference_output, "length_mm") == [8 * 0.25, 5 * 0.25]
    assert get_flaw_values(reference_output, "width_deg") == [5, 6]


def test_output_is_independent_of_block_size_duplicates_and_restarts(scan, reference_output):
    block_size = 2500
    checkpoint = {}
    combined = HandlerOutput()
    for start in range(0, len(scan.ascans), block_size):
        handler = ScanHandler(CPU)
        handler.restore({key: value for key, value in checkpoint.items() if value})
        duplicate = build_block_record(scan, max(start - 100, 0), start)
        record = build_block_record(scan, start, start + block_size, end=start + block_size >= len(scan.ascans))
        output = handler.handle([duplicate, record])
        combined += output
        checkpoint |= output.chunks | handler.snapshot().chunks
    assert combined.processed_count == len(scan.ascans)
    for topic in (Topic.TRACES, Topic.ALERTS):
        assert get_published_values(combined, topic) == get_published_values(reference_output, topic)
    assert [key for key, value in checkpoint.items() if value] == ["ended"]


def test_interleaved_inspections_with_reordered_blocks_stay_separate(scan):
    other_scan, _ = simulate_scan("other", 10, [Notch(4, 300, 3, 10, 110)], START_TIME, 2)
    starts = np.arange(0, len(scan.ascans), ASCANS_PER_LINE)
    starts[8:-2] = starts[8:-2].reshape(-1, 2)[:, ::-1].ravel()  # Swap adjacent lines.
    records = [
        build_block_record(scan, start, start + ASCANS_PER_LINE, end=start == starts[-1]) for start in starts.tolist()
    ]
    for index, block in enumerate(other_scan.blocks()):
        records.insert(5 * index, Record(block.to_bytes()))
    output = ScanHandler(CPU).handle(records)
    depths = [(alert["asset"], alert["details"]["depth_um"]) for alert in get_published_values(output, Topic.ALERTS)]
    expected = [("other", 110), ("tube", 150), ("tube", 220)]
    assert sorted(depths) == [(asset, pytest.approx(depth, abs=4)) for asset, depth in expected]
    assert len(get_trace_lines(output)) == LINE_COUNT + 10
    assert "not_inspected" not in get_trace_column(output, "status")


def test_bubbles_spikes_and_lost_couplant_are_not_flaws():
    scan, _ = simulate_scan("tube", 16, [], 0, 3)
    rng = np.random.default_rng(0)
    ascans = scan.ascans.copy()
    bubbles = (rng.integers(len(ascans) - 3, size=(60, 1)) + np.arange(3)).ravel()
    ascans[bubbles] = np.roll(ascans[bubbles], -30, axis=1)
    ascans[rng.integers(len(ascans), size=300), rng.integers(ascans.shape[1], size=300)] = 127
    uncoupled = 6 * ASCANS_PER_LINE + np.arange(200, 500)
    ascans[uncoupled] = rng.normal(0, 2, ascans[uncoupled].shape).round()
    output = inspect_ascans(scan, ascans)
    statuses = get_trace_column(output, "status")
    assert get_published_values(output, Topic.ALERTS) == []
    assert set(statuses[uncoupled]) == {"not_inspected"}
    assert "nominal" not in statuses[bubbles]


def test_raster_scan_reports_two_flaws_at_opposite_edges():
    scan, _ = simulate_scan("plate", 16, [Notch(6, 712, 4, 16, 60)], 0, 4)
    output = inspect_ascans(scan, scan.ascans, geometry="raster", reporting_limit_um=50)
    assert get_flaw_values(output, "depth_um") == pytest.approx([60, 60], abs=4)


def test_gate_excludes_a_stronger_echo():
    scan, _ = simulate_scan("tube", 16, [Notch(6, 300, 4, 10, 150)], 0, 5)
    ascans = scan.ascans.copy()
    ascans[:, :24] = 127 * np.cos(np.arange(24))
    output = inspect_ascans(scan, ascans, gate_us=(10.3, 11.9))
    assert get_flaw_values(output, "depth_um") == pytest.approx([150], abs=4)


class TestIdleInspectionWithMissingBlock:
    @pytest.fixture(scope="class")
    @staticmethod
    def outputs_by_idle_time(scan):
        handler = ScanHandler(CPU)
        handler.handle([build_block_record(scan, 0, 1000), build_block_record(scan, 1100, 2000)])
        return {now: handler.expire(now) for now in (0, IDLE_TIMEOUT_SECONDS - 1, IDLE_TIMEOUT_SECONDS)}

    def test_inspection_ends_at_the_idle_timeout(self, outputs_by_idle_time):
        assert outputs_by_idle_time[0].records == []
        assert outputs_by_idle_time[IDLE_TIMEOUT_SECONDS - 1].records == []
        assert len(get_trace_column(outputs_by_idle_time[IDLE_TIMEOUT_SECONDS], "status")) == 2000

    def test_missing_block_is_not_inspected(self, outputs_by_idle_time):
        output = outputs_by_idle_time[IDLE_TIMEOUT_SECONDS]
        assert np.flatnonzero(get_trace_column(output, "status") == "not_inspected").tolist() == list(range(1000, 1100))
        assert set(get_trace_column(output, "tof_us")[1000:1100]) == {None}
        assert None not in get_trace_column(output, "nominal_tof_us")


def test_lines_are_not_republished_when_their_blocks_cannot_be_replayed(scan):
    first_output = ScanHandler(CPU).handle([build_block_record(scan, 0, 34 * ASCANS_PER_LINE)])
    successor = ScanHandler(CPU)
    successor.restore(first_output.chunks)
    second_output = successor.handle([build_block_record(scan, 34 * ASCANS_PER_LINE, None, end=True)])
    assert get_trace_lines(first_output + second_output) == list(range(LINE_COUNT))


def test_block_for_a_published_gap_is_late(scan):
    late_record = build_block_record(scan, 0, ASCANS_PER_LINE)
    output = ScanHandler(CPU).handle([build_block_record(scan, ASCANS_PER_LINE, 26 * ASCANS_PER_LINE), late_record])
    assert [(letter.record, letter.reason) for letter in output.dead_letters] == [(late_record, DeadLetterReason.LATE)]


@pytest.mark.parametrize("ascan_count", [1, 5, ASCANS_PER_LINE + 1])
def test_very_short_inspection_has_a_status_for_each_ascan(scan, ascan_count):
    output = ScanHandler(CPU).handle([build_block_record(scan, 0, ascan_count, end=True)])
    assert len(get_trace_column(output, "status")) == ascan_count
