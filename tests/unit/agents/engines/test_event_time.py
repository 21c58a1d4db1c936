"""Routing frames by event time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offnominal.agents.engines.event_time import (
    SECONDS_PER_DAY,
    FrameStatus,
    Route,
    Timelines,
    create_clock_state,
    get_latest_scored_time,
    order_frames,
)
from offnominal.agents.engines.frame_history import MAX_LONG_GAPS, create_frame_history
from offnominal.models.engines.config import TimingConfig
from tests.support.flights import START

YEAR = 365 * SECONDS_PER_DAY


def order_offsets(offsets, readings=None):
    """Return the ordered frames and the latest scored time. Without `readings`, frames of one time are identical."""
    timelines = Timelines(create_clock_state(1), create_clock_state(1), create_frame_history(1))
    values = np.zeros((len(offsets), 1)) if readings is None else np.array(readings, float)[:, None]
    slots = np.zeros(len(offsets), np.int64)
    statuses = np.zeros(len(offsets), np.int8)
    frames = order_frames(timelines, slots, START + np.array(offsets, float), values, statuses, TimingConfig())
    return frames, get_latest_scored_time(timelines.clocks[0]) - START


def build_runs(days, seconds=1000):
    return np.concatenate([day * SECONDS_PER_DAY + np.arange(seconds) for day in days])


@pytest.mark.parametrize(
    ("offsets", "expected_route", "expected_latest"),
    [
        pytest.param([0, 1, 1], "REPEAT", 1, id="duplicate"),
        pytest.param([0, 1, 2, 1], "REPEAT", 2, id="earlier duplicate"),
        pytest.param([0, 30, 31, 1], "PRESENT", 31, id="at the tolerance"),
        pytest.param([0, 30, 32, 1], "NEW_BACKFILL", 32, id="beyond the tolerance"),
        pytest.param([0, np.nan], "PRESENT", 1, id="no time"),
        pytest.param([0, YEAR, 5000], "CORRECTION", 5000, id="unconfirmed jump is reverted"),
        pytest.param([0, 7200, 7201, 3], "CORRECTION", 3, id="jump is reverted by a time that continues"),
        pytest.param([0, 7200, 7201, 500], "NEW_BACKFILL", 7201, id="confirmed jump stays"),
        pytest.param([0, 7200, 7201, 500, 900], "BACKFILL", 7201, id="later backfill"),
        pytest.param([0, 11 * YEAR, 11 * YEAR + 1], "PRESENT", 11 * YEAR + 1, id="second frame of long jump"),
    ],
)
def test_route_of_last_frame(offsets, expected_route, expected_latest):
    frames, latest = order_offsets(offsets)
    assert (Route(frames.routes[-1]).name, latest) == (expected_route, expected_latest)


def test_first_frame_of_long_jump_is_rejected():
    frames, latest = order_offsets([0, 11 * YEAR])
    assert (frames.statuses[-1], latest) == (FrameStatus.FUTURE_TIMESTAMP, 0)


def test_first_frame_of_each_minute_is_sampled():
    frames, _ = order_offsets(range(150))
    assert np.flatnonzero(frames.is_sampled).tolist() == [0, 60, 120]


@given(steps=st.lists(st.floats(0.01, 1e6), min_size=1))
def test_detector_gets_ascending_times_unchanged(steps):
    frames, _ = order_offsets(np.cumsum(steps))
    np.testing.assert_array_equal(frames.detector_times, START + np.cumsum(steps))


@pytest.mark.parametrize("samples_per_second", [2, 50])
def test_detector_times_ascend_and_stay_near_a_coarse_clock(samples_per_second):
    offsets = np.arange(20_000) // samples_per_second
    frames, _ = order_offsets(offsets, readings=range(20_000))
    assert (np.diff(frames.detector_times) > 0).all()
    assert (frames.detector_times - frames.times).max() <= 30


@pytest.mark.parametrize("age", [10, 100, 1000, 10_000])
def test_overlapping_export_is_not_scored_twice(age):
    frames, _ = order_offsets([*range(20_000), *range(20_000 - age, 20_100)])
    counts = np.bincount(frames.statuses, minlength=len(FrameStatus))
    assert counts[FrameStatus.SCORED] == 20_100
    assert counts[FrameStatus.LATE] <= age / 3


@pytest.mark.parametrize("age", [100, 1000, 10_000])
def test_clock_that_steps_back_is_corrected_within_a_third_of_the_step(age):
    offsets = [*range(20_000), *range(20_000 - age, 20_000 - age // 2)]
    frames, latest = order_offsets(offsets, readings=range(len(offsets)))
    assert np.count_nonzero(frames.statuses) <= age / 3 + 5
    assert latest == offsets[-1]


@pytest.mark.parametrize(
    ("later_run_count", "expected"), [(MAX_LONG_GAPS, FrameStatus.SCORED), (4 * MAX_LONG_GAPS, FrameStatus.LATE)]
)
def test_late_run_is_scored_while_its_gap_is_remembered_and_rejected_afterwards(later_run_count, expected):
    frames, _ = order_offsets(build_runs([0, *range(2, 2 + later_run_count), 1]))
    assert set(frames.statuses[-1000:]) == {expected}


def test_run_that_is_sent_again_with_its_gap_filled_has_only_the_gap_scored():
    frames, _ = order_offsets([*range(1000), *range(1100, 20_000), *range(20_000)])
    assert np.flatnonzero(frames.statuses[-20_000:] == FrameStatus.SCORED).tolist() == list(range(1000, 1100))


def test_many_short_outages_do_not_displace_the_gap_of_a_late_run():
    later_run = [2 * SECONDS_PER_DAY + second for second in range(20_000) if second % 200 < 150]
    frames, _ = order_offsets([*build_runs([0]), *later_run, *build_runs([1])])
    assert set(frames.statuses) == {FrameStatus.SCORED}


def test_long_history_that_is_sent_twice_is_scored_once():
    frames, _ = order_offsets(build_runs([*range(100), *range(100)]))
    assert np.flatnonzero(frames.statuses == FrameStatus.SCORED).tolist() == list(range(100_000))


@pytest.mark.parametrize("offsets", [np.arange(5000)[::-1], np.random.default_rng(0).permutation(5000)])
def test_reversed_or_shuffled_frames_are_mostly_rejected(offsets):
    frames, _ = order_offsets(offsets)
    assert np.mean(frames.statuses == FrameStatus.LATE) > 0.5
