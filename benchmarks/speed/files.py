"""The wall time of `backtest` and `train`."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import polars as pl

from benchmarks import detection, reference
from benchmarks.speed import harness
from offnominal.models.engines import scorer

BASELINES_BY_FLEET = {
    harness.SMALL_FLEET: ["autoencoder", "half-space-trees"],
    harness.LARGE_FLEET: ["autoencoder"],  # river's trees would take minutes.
}


def run_file_scorer(baseline, table_path, *columns):
    harness.run_baseline("file_scorer.py", baseline, harness.CACHE_DIRECTORY / baseline, table_path, *columns)


def time_backtests(table_path, baselines):
    arguments = ("backtest", harness.get_model_path(), table_path, "--out", table_path.parent)
    seconds = {"offnominal": harness.measure_seconds(harness.run_offnominal, *arguments)}
    return seconds | {name: harness.measure_seconds(run_file_scorer, name, table_path) for name in baselines}


def compare_backtests():
    """Times include startup and exclude fitting. The baselines write a score for each row, and no report."""
    history_path = harness.get_fleet_directory(harness.SMALL_FLEET) / "history.csv.gz"
    for baseline in BASELINES_BY_FLEET[harness.SMALL_FLEET]:
        run_file_scorer(baseline, history_path, *harness.get_columns().numbers)
    for healthy_count, baselines in BASELINES_BY_FLEET.items():
        table = pl.read_csv(harness.get_fleet_directory(healthy_count) / "live.csv.gz")
        yield f"{len(table):,} rows of CSV"
        with tempfile.TemporaryDirectory() as directory:
            table_path = Path(directory, "live.csv")
            table.write_csv(table_path)
            runs = [time_backtests(table_path, baselines) for _ in range(harness.REPEAT_COUNT)]
        yield from harness.format_comparison(runs, "s")


def train_on_paper_case():
    """Return the seconds that `train` takes on the KIL-AdaVAE paper's case, and the resulting figures as text."""
    seconds_by_command = {}
    run_command = detection.run_command

    def time_command(*arguments):
        seconds_by_command[arguments[0]] = harness.measure_seconds(run_command, *arguments)

    with patch.object(detection, "run_command", time_command):
        figures = detection.compute_figures("case", scorer.OneClassScorer)
    summary = "; ".join(f"{name.split(': ')[1]} {value:.4g}" for name, value in figures.items())
    return seconds_by_command["train"], summary


def compare_training_schedules():
    """The paper's Table 4 has 800 epochs in batches of 512, then 300 in batches of 16. That is slow, and runs once."""
    splits = pl.read_csv(reference.DIRECTORY / "data/agtf30/paper_case.csv.gz", columns=["split"])["split"]
    paper_schedule = {
        "VAE_STEPS": 800 * int(splits.is_in(["L", "U"]).sum()) // 512,
        "ONE_CLASS_STEPS": 300 * int((splits == "L").sum()) // 16,
        "LEARNING_RATE": 0.001,
        "BATCH_SIZE": 16,
        "PERTURBED_ROWS": 14,
        "DIRECTED_ROWS": 4,
    }
    _, summary = train_on_paper_case()  # also the warm-up
    durations = [train_on_paper_case()[0] for _ in range(harness.REPEAT_COUNT)]
    with patch.multiple(scorer, **paper_schedule):
        paper_seconds, paper_summary = train_on_paper_case()
    ratios = harness.format_range([paper_seconds / seconds for seconds in durations])
    yield f"offnominal: {harness.format_range(durations)} s, without imports; {summary}"
    yield f"the paper's schedule: {paper_seconds:.0f} s, {ratios} times that; {paper_summary}"
