"""A command that cannot write its results names the file, and leaves the previous results intact."""

import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from offnominal.daemon.demo import tube
from offnominal.daemon.engines.model_file import save_model
from offnominal.daemon.engines.report import BacktestReport

BACKTEST_FILES = ["alerts.jsonl", "episodes.jsonl", "fault-types.jsonl", "frames.csv", "report.html"]
INSPECTION_FILES = ["flaws.csv", "gaps.csv", "indications.csv", "report.html", "trace.csv"]


@contextmanager
def limit_file_size(byte_count):
    """Make writes past `byte_count` fail, as they do on a full disk."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def write_previous_results(names):
    Path("out").mkdir()
    for name in names:
        Path("out", name).write_text("previous")
    return dict.fromkeys(names, "previous")


def read_results():
    return {path.name: path.read_text() for path in Path("out").iterdir()}


@pytest.mark.parametrize("name", ["alerts.jsonl", "frames.csv", "report.html"])
def test_failed_backtest_write_names_the_file_and_keeps_previous_results(run_cli, run_successfully, name):
    run_successfully("backtest model live.csv --out complete")
    expected = write_previous_results(BACKTEST_FILES)
    with limit_file_size(Path("complete", name).stat().st_size - 1):
        result = run_cli("backtest", "model", "live.csv", "--out", "out")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"offnominal: out/{name}: File too large")
    assert read_results() == expected


@pytest.mark.parametrize(("name", "byte_count"), [("trace.csv", 1000), ("report.html", 20_000)])
def test_failed_inspection_write_names_the_file_and_keeps_previous_results(run_cli, name, byte_count):
    np.save("scan.npy", np.zeros((200, tube.SAMPLE_COUNT), np.int8))
    Path("acquisition.json").write_text(tube.SETUP.model_dump_json())
    run_cli("inspect", "scan.npy", "--out", "complete")  # Writes the kernel and font caches before the limit applies.
    expected = write_previous_results(INSPECTION_FILES)
    with limit_file_size(byte_count):
        result = run_cli("inspect", "scan.npy", "--out", "out")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"offnominal: out/{name}: File too large")
    assert read_results() == expected


def test_interrupted_backtest_keeps_previous_results(run_cli, monkeypatch):
    def interrupt_report(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(BacktestReport, "write", interrupt_report)
    expected = write_previous_results(BACKTEST_FILES)
    assert run_cli("backtest", "model", "live.csv", "--out", "out").exit_code == 130
    assert read_results() == expected


def test_directory_in_place_of_one_result_keeps_the_others(run_cli):
    expected = write_previous_results(BACKTEST_FILES[:-1])
    Path("out/report.html").mkdir()
    result = run_cli("backtest", "model", "live.csv", "--out", "out")
    assert "out/report.html is a directory" in result.stderr
    Path("out/report.html").rmdir()
    assert read_results() == expected


def test_failed_model_write_names_the_file_and_keeps_previous_model(model):
    expected = write_previous_results(["fleet.model"])
    with limit_file_size(1000), pytest.raises(OSError, match="File too large") as error:
        save_model(model, "out/fleet.model")
    assert error.value.filename == "out/fleet.model"
    assert read_results() == expected
