import pytest

from offnominal.agents.engines.frames import Frames
from offnominal.daemon.engines.backtest import Backtest, backtest_frames, format_summary, get_latest_episode_states
from offnominal.models.errors import InvalidInputError
from tests.support.alerts import build_alert


def test_summary_counts_frames_and_episodes(model, faulty_frames):
    lines = list(format_summary(backtest_frames(model, faulty_frames)))
    assert lines[0] == "Scored 600 frames. Episodes: 1, of which critical: 1."


def test_summary_counts_skipped_rows_by_reason(model, faulty_frames):
    last_rows = Frames._make(field[-4:] for field in faulty_frames)
    lines = list(format_summary(Backtest(model).run([faulty_frames, last_rows])))
    assert [line for line in lines if line.startswith("Not")] == ["Not scored: 4 rows that repeat an earlier frame."]


def test_reversed_rows_are_rejected(model, faulty_frames):
    with pytest.raises(InvalidInputError, match=r"\(538 of 600\).*oldest first"):
        backtest_frames(model, Frames._make(field[::-1] for field in faulty_frames))


def test_data_quality_alert_is_not_an_episode():
    episodes = get_latest_episode_states([build_alert("fault"), build_alert("gap", kind="data")])
    assert [episode.id for episode in episodes] == ["fault"]


def test_summary_without_scored_frames_lists_no_states(model):
    assert "States: none." in format_summary(Backtest(model))
