"""`inspect_scan` on a simulated tube."""

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from offnominal.daemon.demo.tube import SETUP, Notch, simulate_scan
from offnominal.models.errors import InvalidInputError
from offnominal.ultrasonics import inspect_scan

LINE_COUNT = 12
UNCOUPLED_ASCANS = slice(1000, 1072)
REVIEW = "first_line,last_line,first_position,last_position,mark,by\n3,9,95,115,nominal,QA\n"


@pytest.fixture(scope="module")
def scan_path(tmp_path_factory):
    scan, _ = simulate_scan("tube", LINE_COUNT, [Notch(4, 100, 5, 10, 180)], 0, 0)
    scan.ascans[UNCOUPLED_ASCANS] = 0
    path = tmp_path_factory.mktemp("scan") / "tube.npy"
    np.save(path, scan.ascans)
    return path


@pytest.fixture(scope="module")
def result(scan_path):
    return inspect_scan(str(scan_path), SETUP.model_dump())


def test_flaw_table_has_the_notch(result):
    (flaw,) = result.flaws.to_dicts()
    assert flaw["line"] in range(4, 9)
    assert flaw["position"] in range(100, 110)
    assert flaw["depth_um"] == pytest.approx(180, abs=4)


def test_trace_has_a_row_for_each_ascan(result):
    expected = list(np.ndindex(LINE_COUNT, SETUP.ascans_per_line))
    assert result.trace.select("line", "position").rows() == expected


def test_trace_has_the_depth_of_each_ascan(result):
    assert result.trace.filter(line=6, position=105)["depth_um"].item() == pytest.approx(180, abs=8)
    assert result.trace[UNCOUPLED_ASCANS]["depth_um"].is_null().all()


def test_coverage_excludes_ascans_without_an_echo(result):
    assert result.coverage == pytest.approx(1 - 72 / (LINE_COUNT * SETUP.ascans_per_line))


def test_no_files_are_kept_without_output_directory(result, scan_path):
    assert list(scan_path.parent.iterdir()) == [scan_path]


def test_output_directory_receives_the_same_results(result, scan_path, tmp_path):
    (tmp_path / "setup.json").write_text(SETUP.model_dump_json())
    directory = tmp_path / "results"
    inspect_scan(scan_path, str(tmp_path / "setup.json"), output_directory=str(directory))
    expected_names = {"flaws.csv", "gaps.csv", "indications.csv", "report.html", "trace.csv"}
    assert {path.name for path in directory.iterdir()} == expected_names
    assert_frame_equal(pl.read_csv(directory / "indications.csv"), result.indications)
    assert_frame_equal(pl.read_csv(directory / "flaws.csv"), result.flaws)
    trace = pl.read_csv(directory / "trace.csv", schema_overrides={"wall_thickness_um": pl.Float64})
    assert_frame_equal(trace, result.trace.drop("line", "position", "depth_um"))


def test_review_removes_a_flaw_that_is_marked_nominal(result, scan_path, tmp_path):
    (tmp_path / "review.csv").write_text(REVIEW)
    reviewed = inspect_scan(scan_path, SETUP.model_dump(), review=str(tmp_path / "review.csv"))
    assert_frame_equal(reviewed.flaws, result.flaws.clear())


def test_results_cannot_overwrite_the_review(scan_path, tmp_path):
    (tmp_path / "flaws.csv").write_text(REVIEW)
    with pytest.raises(InvalidInputError, match="overwrite"):
        inspect_scan(scan_path, SETUP.model_dump(), output_directory=tmp_path, review=tmp_path / "flaws.csv")
    assert (tmp_path / "flaws.csv").read_text() == REVIEW


def test_invalid_setup_names_the_field(scan_path):
    with pytest.raises(InvalidInputError, match="setup: sound_speed_m_s"):
        inspect_scan(scan_path, SETUP.model_dump() | {"sound_speed_m_s": -1})


def test_thread_count_is_restored(tmp_path):
    np.save(tmp_path / "silence.npy", np.zeros((10, 64), np.int8))
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        inspect_scan(tmp_path / "silence.npy", SETUP.model_dump())
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original_thread_count)
