from types import SimpleNamespace

import pytest

from offnominal.agents.timestamps import format_timestamp
from offnominal.daemon.engines.backtest import backtest_frames
from offnominal.daemon.engines.comparison import count_totals, describe_model, find_differences
from tests.support.alerts import build_alert
from tests.support.factories import compute_frame_scores


def build_episode(onset, end=None, asset="a", **fields):
    """Return the last message of an episode, which is open if `end` is None."""
    state = "firing" if end is None else "resolved"
    return build_alert(
        f"{asset}-{onset}", state, time=end or onset, onset=format_timestamp(onset), asset=asset, **fields
    )


def compare_episodes(current, candidate):
    backtests = {"current": SimpleNamespace(alerts=current), "candidate": SimpleNamespace(alerts=candidate)}
    return [(row["asset"], row["current"], row["candidate"]) for row in find_differences(backtests)]


@pytest.mark.parametrize(
    ("current", "candidate"),
    [
        pytest.param([build_episode(10, 20)], [build_episode(15, 30)], id="overlapping"),
        pytest.param([build_episode(10, 20)], [build_episode(20, 30)], id="touching"),
        pytest.param([build_episode(10)], [build_episode(500, 600)], id="open"),
        pytest.param([build_episode(10, 90)], [build_episode(20, 30), build_episode(70, 80)], id="split"),
        pytest.param([build_episode(10, kind="data")], [], id="data quality"),
    ],
)
def test_equivalent_episodes_are_no_difference(current, candidate):
    assert compare_episodes(current, candidate) == []


def test_disjoint_episodes_are_two_differences():
    assert compare_episodes([build_episode(10, 20)], [build_episode(21, 30)]) == [
        ("a", "warning component", "nothing"),
        ("a", "nothing", "warning component"),
    ]


def test_episodes_of_different_assets_are_not_grouped():
    assert compare_episodes([build_episode(10, asset="b")], [build_episode(10)]) == [
        ("a", "nothing", "warning component"),
        ("b", "warning component", "nothing"),
    ]


def test_most_severe_episode_represents_its_model():
    candidate = [build_episode(20, 30, severity="critical", kind="sensor"), build_episode(40, 50)]
    assert compare_episodes([build_episode(10)], candidate) == [("a", "warning component", "critical sensor")]


def test_totals_count_frames_and_episodes(model, faulty_frames):
    (row,) = count_totals({"current": backtest_frames(model, faulty_frames)})
    assert row == {
        "model": "current",
        "scored": 600,
        "over_threshold": (compute_frame_scores(model, faulty_frames) >= 1).sum(),
        "in_alert": pytest.approx(200, abs=10),
        "episodes": 1,
        "critical": 1,
        "drifted": False,
    }


def test_description_has_the_version_and_every_signal(model):
    description = describe_model(model)
    assert description["version"] == model.version
    assert list(description["scatter"]) == description["signals"] == model.columns.signals
