"""`offnominal inspect`."""

import numpy as np
import polars as pl
import pytest

from offnominal.daemon.cli import app
from offnominal.daemon.demo import tube

REVIEW = """first_line,last_line,first_position,last_position,mark,by
3,9,95,115,nominal,<QA>
20,21,715,4,Anomalous,QC
"""


def run_inspect(*arguments):
    assert not app(["inspect", *map(str, arguments)], standalone_mode=False)


def write_scan(directory, line_count, notches, setup_name):
    scan, _ = tube.simulate_scan("tube", line_count, notches, 0, seed=0)
    np.save(directory / "scan.npy", scan.ascans)
    (directory / setup_name).write_text(tube.SETUP.model_dump_json())
    return directory / "scan.npy"


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inspect")
    scan_path = write_scan(directory, 20, [tube.Notch(8, 100, 5, 10, 180)], "rig.json")
    run_inspect(scan_path, "--setup", directory / "rig.json", "--out", directory / "out")
    return directory / "out"


@pytest.fixture(scope="module")
def reviewed_directory(tmp_path_factory):
    """The results for two notches, of which `REVIEW` marks the first as nominal. The setup is found by its name."""
    directory = tmp_path_factory.mktemp("review")
    notches = [tube.Notch(4, 100, 5, 10, 180), tube.Notch(12, 400, 5, 10, 130)]
    scan_path = write_scan(directory, 24, notches, "acquisition.json")
    (directory / "review.csv").write_text(REVIEW)
    run_inspect(scan_path, "--review", directory / "review.csv", "--out", directory / "out")
    return directory / "out"


def test_trace_has_one_row_per_ascan(output_directory):
    trace = pl.read_csv(output_directory / "trace.csv")
    assert trace.columns[:4] == ["tof_us", "nominal_tof_us", "nominal_std_us", "status"]
    assert len(trace) == 20 * tube.SETUP.ascans_per_line


def test_flaw_has_the_location_and_depth_of_the_notch(output_directory):
    (flaw,) = pl.read_csv(output_directory / "flaws.csv").rows(named=True)
    assert flaw["line"] in range(8, 13)
    assert flaw["position"] in range(100, 110)
    assert flaw["depth_um"] == pytest.approx(180, abs=4)


def test_region_reviewed_as_nominal_has_no_flaw(reviewed_directory):
    assert pl.read_csv(reviewed_directory / "flaws.csv")["depth_um"].to_list() == pytest.approx([130], abs=4)


def test_review_overrides_the_status_in_the_trace(reviewed_directory):
    status = pl.read_csv(reviewed_directory / "trace.csv")["status"].to_numpy().reshape(24, -1)
    assert set(status[3:10, 95:116].flat) == {"nominal"}
    assert set(status[20:22, np.arange(-5, 5)].flat) == {"anomalous"}


def test_report_has_the_escaped_reviewer_name(reviewed_directory):
    report = (reviewed_directory / "report.html").read_text()
    assert "&lt;QA&gt;, as nominal" in report
    assert "<QA>" not in report
