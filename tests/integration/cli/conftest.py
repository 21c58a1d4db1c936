import pytest

from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from tests.support.factories import build_table


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path, model_path):
    """Run each test in a directory with `model` and `live.csv`, in which `known-0` has a fault from 100 s to 300 s."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").symlink_to(model_path)
    frames = simulate_fleet(["known-0", "007"], 1_800_000_000, 300, 2, {"known-0": Fault("turbine erosion", 100, 300)})
    build_table(frames, COLUMNS).write_csv("live.csv")


@pytest.fixture
def run_successfully(run_cli):
    """A function that runs a command line, asserts that it succeeds without errors, and returns its output."""

    def run_command_line(command_line):
        result = run_cli(*command_line.split())
        assert (result.exit_code, result.stderr) == (0, "")
        return result.stdout

    return run_command_line
