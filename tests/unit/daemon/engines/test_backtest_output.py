import numpy as np
import orjson
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from offnominal.agents.engines.frames import Frames
from offnominal.daemon.engines import backtest_output, pipeline
from offnominal.daemon.engines.backtest import Backtest
from offnominal.daemon.engines.backtest_output import FrameSpool, write_results
from tests.support.factories import compute_frame_scores


def write_backtest(model, frames, directory):
    """Write the result files to `directory`, and return the rows of frames.csv."""
    directory.mkdir(exist_ok=True)
    spool = FrameSpool(directory, model.detector)
    write_results(Backtest(model).run([frames], spool.add), spool, directory)
    return pl.read_csv(directory / "frames.csv", schema_overrides={"asset": pl.String})


def test_scores_equal_those_of_the_monitor(model, faulty_frames, tmp_path):
    rows = write_backtest(model, faulty_frames, tmp_path)
    np.testing.assert_allclose(rows["score"], compute_frame_scores(model, faulty_frames), rtol=1e-6)


def test_only_frames_below_the_threshold_are_in_the_healthy_segment(model, faulty_frames, tmp_path):
    rows = write_backtest(model, faulty_frames, tmp_path)
    assert (rows["segment"] == 0).to_list() == (rows["score"] < 1).to_list()
    assert rows["segment"].max() >= 1


def test_skipped_frame_keeps_its_row(model, faulty_frames, tmp_path):
    values = faulty_frames.values[:10].copy()
    values[4, 0] = np.nan
    rows = write_backtest(model, Frames(faulty_frames.assets[:10], faulty_frames.times[:10], values), tmp_path)
    assert rows.row(4) == ("known-0", 1_800_000_002, None, 0, -1, None)
    assert rows["score"].count() == 9


def test_spooling_to_disk_does_not_change_sampled_segments(model, faulty_frames, tmp_path, monkeypatch):
    monkeypatch.setattr(backtest_output, "MAX_SEGMENTATION_POINTS", 70)
    expected = write_backtest(model, faulty_frames, tmp_path / "memory")
    monkeypatch.setattr(backtest_output, "PART_BYTES", 1)
    monkeypatch.setattr(pipeline, "MAX_BATCH_FRAMES", 70)
    assert_frame_equal(write_backtest(model, faulty_frames, tmp_path / "disk"), expected, check_exact=True)
    assert len(list((tmp_path / "disk").glob("*.arrow"))) == 9


@pytest.mark.parametrize(("offset", "expected_type"), [(0, pl.Int64), (0.5, pl.Float64)])
def test_times_are_integers_only_if_all_are_whole(model, faulty_frames, tmp_path, offset, expected_type):
    frames = Frames(["a", "a"], np.array([10, 11 + offset], float), faulty_frames.values[:2])
    assert write_backtest(model, frames, tmp_path)["time"].dtype == expected_type


def test_asset_names_that_are_formulas_are_escaped(model, faulty_frames, tmp_path):
    frames = Frames(["=1+1", "@a", "-a", "-1.5", "a=b"], np.ones(5), faulty_frames.values[:5])
    assert write_backtest(model, frames, tmp_path)["asset"].to_list() == ["'=1+1", "'@a", "'-a", "-1.5", "a=b"]


def test_json_files_refer_to_the_same_episode(model, faulty_frames, tmp_path):
    write_backtest(model, faulty_frames, tmp_path)
    alerts, episodes, fault_types = (
        [orjson.loads(line) for line in (tmp_path / name).read_bytes().splitlines()]
        for name in ("alerts.jsonl", "episodes.jsonl", "fault-types.jsonl")
    )
    (episode_id,) = {alert["id"] for alert in alerts}
    assert {message.get("alert", message)["id"] for message in episodes} == {episode_id}
    assert [fault_type["latest_episodes"] for fault_type in fault_types] == [[episode_id]]
