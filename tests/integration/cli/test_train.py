"""`offnominal train` and `offnominal train-classifier`."""

from pathlib import Path

import numpy as np
import orjson
import polars as pl
import pytest

from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from tests.support.factories import build_table


@pytest.fixture
def plain_table():
    """`plain.csv`: 400 rows of noise, a constant and text, without time or asset columns."""
    noise = np.random.default_rng(0).normal(size=(400, 3))
    pl.DataFrame(noise).with_columns(flat=1, note=pl.lit("text")).write_csv("plain.csv")


@pytest.mark.usefixtures("plain_table")
def test_training_is_reproducible(run_successfully):
    run_successfully("train plain.csv --out first")
    run_successfully("train plain.csv --out second")
    assert Path("first").read_bytes() == Path("second").read_bytes()


@pytest.mark.usefixtures("plain_table")
def test_table_without_column_roles_is_one_asset_timed_by_row(run_successfully):
    run_successfully("train plain.csv --out plain.model")
    run_successfully("backtest plain.model plain.csv --out out")
    frames = pl.read_csv("out/frames.csv")
    assert set(frames["asset"]) == {"default"}
    assert frames["time"].to_list() == list(range(400))


def test_real_flight_recorder_export_needs_no_preprocessing(run_successfully, reference_directory):
    table_path = reference_directory / "data/exports/ntsb_recorder.csv"
    run_successfully(f"train {table_path} --time Time --out recorder")
    run_successfully(f"backtest recorder {table_path} --out out")
    assert pl.read_csv("out/frames.csv")["score"].count() == 1486
    assert "Wind Spd-WX St" in Path("recorder.quality.txt").read_text()


def build_faulty_table(fault_names, seed):
    """Return a table in which `known-0` to `known-3` have `fault_names`, and `known-4` has a fault of no class."""
    faults = {f"known-{index}": Fault(name, 50, 250) for index, name in enumerate(fault_names)}
    frames = simulate_fleet([*faults, "known-4"], 1_800_000_000, 250, seed, faults)
    is_novel = (np.array(frames.assets) == "known-4") & (frames.times >= 1_800_000_050)
    shaft_speeds = [COLUMNS.numbers.index(name) for name in ("fan_rpm", "core_rpm")]
    frames.values[np.ix_(is_novel, shaft_speeds)] *= 0.97
    return build_table(frames, COLUMNS)


def read_latest_alerts(directory):
    alerts = map(orjson.loads, Path(directory, "alerts.jsonl").read_bytes().splitlines())
    return {alert["asset"]: alert for alert in alerts}


def test_classifier_from_a_backtest_separates_named_unnamed_and_novel_faults(run_successfully):
    erosion = "turbine erosion"
    fouling = "compressor fouling"
    build_faulty_table([erosion, fouling] * 2, seed=1).remove(engine="known-4").write_csv("past.csv")
    build_faulty_table([fouling, erosion] * 2, seed=2).remove(engine="known-4").write_csv("known.csv")
    build_faulty_table([erosion] * 4, seed=3).filter(engine="known-4").write_csv("novel.csv")
    run_successfully("backtest model past.csv --out past")
    erosion_type = read_latest_alerts("past")["known-0"]["fault_type"]
    Path("names.csv").write_text(f"id,name\n{erosion_type},erosion\n")

    run_successfully("train-classifier model past/episodes.jsonl --names names.csv --out classifier")
    run_successfully("backtest model known.csv novel.csv --classifier classifier --out out")

    *known_details, novel_details = (alert["details"] for _, alert in sorted(read_latest_alerts("out").items()))
    assert [next(iter(details["classes"])) for details in known_details] == ["class-1", "erosion"] * 2
    assert novel_details["novelty"] > 2 * max(details["novelty"] for details in known_details)
