"""The traces and A-scans that are read back around an indication."""

from dataclasses import replace

import numpy as np

from offnominal.daemon.ultrasonics import indication_windows
from offnominal.daemon.ultrasonics.indication_windows import read_window, read_window_ascans
from tests.support.inspection_results import build_indication, build_summary


def read_echo_samples(summary, indication):
    """Return the window, and the sample of the echo in each A-scan of its B-scan and in its nominal A-scan."""
    window = read_window(summary, indication)
    (ascans,) = read_window_ascans(summary.scan, [window])
    return window, window.samples.start + ascans.b_scan.argmax(1), window.samples.start + ascans.nominal_ascan.argmax()


def test_b_scan_continues_across_the_seam(tmp_path):
    depth_um = np.zeros((9, 360))
    depth_um.flat[4 * 360 - 3 : 4 * 360 + 3] = 200
    indication = build_indication(4, 1, 200, first_position=357, last_position=2)
    window, echo_samples, nominal_sample = read_echo_samples(build_summary(tmp_path, depth_um), indication)
    assert np.array(window.positions)[echo_samples == 120].tolist() == [-3, -2, -1, 0, 1, 2]
    assert nominal_sample == 100


def test_raster_window_ends_at_the_edge(tmp_path):
    summary = build_summary(tmp_path, np.zeros((9, 360)), geometry="raster")
    assert read_window(summary, build_indication(4, 1, 200)).positions.start == 0


def test_groove_takes_its_nominal_ascan_from_another_line(tmp_path):
    depth_um = np.zeros((9, 360))
    depth_um[3:6] = 200
    indication = build_indication(4, 100, 200, first_position=0, last_position=359)
    _, echo_samples, nominal_sample = read_echo_samples(build_summary(tmp_path, depth_um), indication)
    assert set(echo_samples) == {120}
    assert nominal_sample == 100


def test_window_of_a_large_indication_is_bounded_and_has_its_deepest_point(tmp_path):
    depth_um = np.full((150, 720), 150.0)
    depth_um[77, 333] = 400
    indication = build_indication(77, 333, 400, first_line=0, last_line=149, first_position=0, last_position=719)
    window, echo_samples, _ = read_echo_samples(build_summary(tmp_path, depth_um), indication)
    assert len(window.lines) <= indication_windows.MAX_LINES
    assert len(window.positions) <= indication_windows.MAX_POSITIONS
    assert echo_samples[window.column] == 140
    assert window.nominal_cell is None


def test_overlapping_windows_are_read_in_one_forward_pass(tmp_path):
    summary = build_summary(tmp_path, np.zeros((9, 360)))
    starts = []

    def read_positions(line, positions):
        starts.append(positions.start)
        return summary.scan.ascans.read_positions(line, positions)

    scan = replace(summary.scan, ascans=replace(summary.scan.ascans, read_positions=read_positions))
    read_window_ascans(
        scan, [read_window(summary, build_indication(*point, 150)) for point in ((5, 9), (5, 7), (2, 9))]
    )
    assert starts
    assert starts == sorted(set(starts))
