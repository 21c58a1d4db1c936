"""Frames that are out of order, repeated, split or wrongly dated give the alerts of the clean frames."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import offnominal
from offnominal.agents.engines import checkpoints
from offnominal.agents.engines.event_time import FrameStatus
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.agents.timestamps import format_timestamp, parse_timestamp
from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from tests.support.deliveries import (
    DAY,
    coarsen_clock,
    delay_randomly,
    interleave_frames,
    join_frames,
    shift_clock,
    simulate_flight,
    simulate_mixed_deliveries,
    split_samples,
)
from tests.support.factories import get_published_values
from tests.support.flights import (
    EGT,
    FAN,
    FUEL,
    LEVER,
    START,
    create_handler,
    get_alerts,
    select_frames,
    simulate_engine,
)

FAULT = Fault("turbine erosion", 200, 400)
LASTING_FAULT = Fault("turbine erosion", 200, 1200)
EPISODE_STATES = ["firing", "updated", "resolved"]


def count_statuses(result):
    return Counter(FrameStatus(status).name for status in result.statuses)


def list_states(alerts):
    return [alert.state for alert in alerts]


def list_published_states(output):
    return [(alert["state"], alert["onset"]) for alert in get_published_values(output, Topic.ALERTS)]


def get_onset(alert):
    return parse_timestamp(alert.onset) - START


@pytest.mark.parametrize("max_seconds", [2, 5, 10])
def test_delayed_frames_are_all_scored_and_give_one_episode_for_each_fault(model, max_seconds):
    assets = [f"known-{number}" for number in range(5)] + list("abc")
    frames = simulate_fleet(assets, START, 1800, 11, {"known-0": FAULT})
    result = FleetMonitor(model).watch(delay_randomly(frames, max_seconds))
    assert count_statuses(result) == {"SCORED": len(frames.times)}
    assert [(alert.asset, alert.state) for alert in result.alerts] == [("known-0", state) for state in EPISODE_STATES]
    assert get_onset(result.alerts[0]) == pytest.approx(200, abs=max_seconds)


def test_frame_after_gap_is_scored_at_once(model):
    monitor = FleetMonitor(model)
    frames = simulate_engine(seconds=20)
    assert [len(monitor.watch(select_frames(frames, [row])).rows) for row in (0, 3, 1, 2, 9, 19)] == [1] * 6


@pytest.mark.parametrize("resolution_seconds", [2, 4, 10])
def test_samples_that_share_a_time_are_all_scored(model, resolution_seconds):
    result = FleetMonitor(model).watch(coarsen_clock(simulate_engine(fault=FAULT), resolution_seconds))
    assert (count_statuses(result), list_states(result.alerts)) == ({"SCORED": 1800}, EPISODE_STATES)


class TestLateFlight:
    @pytest.mark.parametrize("deliver", [join_frames, interleave_frames])
    def test_its_alerts_are_those_of_a_flight_that_is_on_time(self, model, deliver):
        first = simulate_flight(0)
        late = simulate_flight(1, FAULT)
        later = [select_frames(simulate_flight(2), rows) for rows in (slice(100), slice(100, None))]
        alerts = get_alerts(model, join_frames(first, later[0], deliver(later[1], late)))
        assert list_states(alerts) == EPISODE_STATES
        assert get_onset(alerts[0]) == DAY + 200
        assert alerts[0].id == get_alerts(model, join_frames(first, late))[0].id

    def test_scores_of_the_present_are_unchanged(self, model):
        present = simulate_flight(2, FAULT, "new", 1800)
        start, rest = (select_frames(present, rows) for rows in (slice(300), slice(300, None)))
        frames = join_frames(start, interleave_frames(rest, simulate_flight(1, LASTING_FAULT, "new")))
        scores = FleetMonitor(model).watch(frames).scored.scores[frames.times >= START + 2 * DAY]
        np.testing.assert_array_equal(scores, FleetMonitor(model).watch(present).scored.scores)

    def test_it_uses_the_baseline_that_the_asset_has_learned(self, model):
        frames = join_frames(simulate_flight(2, None, "new", 1800), simulate_flight(1, FAULT, "new"))
        assert [alert.details["learning"] for alert in get_alerts(model, frames)] == [False] * 3

    @pytest.mark.parametrize("days", [[9, 8, 7, 6, 5, 4, 3], [9, 3, 4, 5], [5, 2, 9, 7, 1, 3]])
    def test_flights_in_any_order_are_scored_once_when_all_are_sent_twice(self, model, days):
        flights = [simulate_flight(day, FAULT) for day in days]
        result = FleetMonitor(model).watch(join_frames(*flights, *flights))
        assert count_statuses(result) == {"SCORED": 1200 * len(days), "REPEATED": 1200 * len(days)}
        assert [get_onset(alert) // DAY for alert in result.alerts if alert.state == "firing"] == days

    @pytest.mark.parametrize(
        "deliver",
        [
            lambda frames: delay_randomly(frames, 5),
            lambda frames: coarsen_clock(frames, 4),
            lambda frames: split_samples(frames, [FUEL, EGT]),
        ],
    )
    def test_irregular_flight_that_is_sent_twice_is_scored_once(self, model, deliver):
        monitor = FleetMonitor(model)
        flight = deliver(simulate_flight(0, FAULT))
        monitor.watch(flight)
        counts = count_statuses(monitor.watch(flight))
        assert counts["SCORED"] == 0
        assert counts["LATE"] < 5  # those that arrive before the flight's earliest frame

    def test_backlog_that_alternates_with_live_frames_is_scored_as_one_run(self, model):
        frames = simulate_engine(fault=FAULT)
        before, backlog, live = (select_frames(frames, rows) for rows in np.split(np.arange(1800), [100, 1200]))
        result = FleetMonitor(model).watch(join_frames(before, interleave_frames(live, backlog)))
        assert (count_statuses(result), list_states(result.alerts)) == ({"SCORED": 1800}, EPISODE_STATES)

    def test_it_is_not_listed_or_counted_as_an_asset(self, model):
        handler = create_handler(model)
        handler.process_frames(simulate_flight(2))
        expected_gauges = list(handler.collect_gauges(0))
        handler.process_frames(simulate_flight(1, LASTING_FAULT))
        assert list(handler.collect_gauges(0)) == expected_gauges
        assert list(checkpoints.list_assets(handler.snapshot().chunks)) == [("known-0", START + 2 * DAY + 1199, 0)]

    def test_only_its_open_alert_is_resolved_after_three_idle_days(self, model):
        handler = create_handler(model)
        _, output = handler.process_frames(join_frames(*(simulate_flight(day, LASTING_FAULT) for day in (2, 1))))
        output += handler.expire(0) + handler.snapshot()
        restored = create_handler(model, output.chunks)
        assert restored.expire(3 * DAY - 1).records == []
        (resolution,) = get_published_values(restored.expire(3 * DAY), Topic.ALERTS)
        expected = ("resolved", format_timestamp(START + DAY + 200), format_timestamp(START + DAY + 1199))
        assert (resolution["state"], resolution["onset"], resolution["time"]) == expected


class TestWrongClock:
    @pytest.mark.parametrize("seconds", [20, 120, 3600, 30 * DAY, 5 * 365 * DAY, -3600, -5 * 365 * DAY])
    @pytest.mark.parametrize("rows", [slice(0, 500), slice(300, 301), slice(300, 500)])
    def test_fault_is_found_once_the_clock_is_right(self, model, rows, seconds):
        frames = shift_clock(simulate_engine(fault=Fault("turbine erosion", 700, 900)), rows, seconds)
        result = FleetMonitor(model).watch(frames)
        assert [(alert.state, get_onset(alert)) for alert in result.alerts] == [
            (state, 700) for state in EPISODE_STATES
        ]
        is_step_back = rows.start == 0 and seconds == 120  # its frames are rejected until an anchor differs
        assert count_statuses(result)["SCORED"] >= (1750 if is_step_back else 1800)

    @pytest.mark.parametrize("seconds", [120, 3600, 30 * DAY])
    def test_episode_continues_through_the_error(self, model, seconds):
        frames = shift_clock(simulate_engine(fault=Fault("turbine erosion", 200, 900)), slice(300, 700), seconds)
        assert list_states(get_alerts(model, frames)) == EPISODE_STATES

    def test_flights_after_one_with_a_future_date_become_the_present(self, model):
        handler = create_handler(model)
        handler.process_frames(join_frames(simulate_flight(0), simulate_flight(400, LASTING_FAULT)))
        outputs = []
        for day in range(1, 10):
            handler.process_frames(simulate_flight(day))
            outputs.append(list_published_states(handler.expire(day * DAY)))
        assert outputs == [[]] * 7 + [[("resolved", format_timestamp(START + 400 * DAY + 200))], []]
        assert list(checkpoints.list_assets(handler.snapshot().chunks)) == [("known-0", START + 9 * DAY + 1199, 0)]


class TestSplitSamples:
    @pytest.mark.parametrize("column_groups", [[[FUEL, EGT]], [[LEVER]], [[LEVER, FAN], [FUEL], [EGT]]])
    @pytest.mark.parametrize("lag_seconds", [0, 10])
    def test_alerts_are_those_of_whole_samples(self, model, column_groups, lag_seconds):
        frames = simulate_engine(fault=FAULT)
        alerts = get_alerts(model, split_samples(frames, *column_groups, lag_seconds=lag_seconds))
        expected = get_alerts(model, frames)
        assert [(alert.id, alert.state, alert.signal) for alert in alerts] == [
            (alert.id, alert.state, alert.signal) for alert in expected
        ]

    @pytest.mark.parametrize("deliver", [lambda parts: delay_randomly(parts, 4), lambda parts: coarsen_clock(parts, 4)])
    def test_parts_may_also_be_delayed_or_share_times(self, model, deliver):
        result = FleetMonitor(model).watch(deliver(split_samples(simulate_engine(fault=FAULT), [FUEL, EGT])))
        assert list_states(result.alerts) == EPISODE_STATES
        assert len(result.rows) == pytest.approx(1800, abs=5)

    def test_source_that_stops_raises_data_alert_and_loses_no_sample(self, model):
        parts = split_samples(simulate_engine(), [FUEL])
        is_lost = (parts.times >= START + 100) & ~np.isnan(parts.values[:, FUEL])
        result = FleetMonitor(model).watch(select_frames(parts, ~is_lost))
        assert [(alert.kind, alert.signal) for alert in result.alerts] == [("data", "fuel_kg_h")]
        assert len(result.rows) == 1 + 1800  # the first part was scored alone too


def test_backtest_has_a_row_for_each_input_row(model):
    frames = simulate_mixed_deliveries()
    table = pl.DataFrame(frames.values, COLUMNS.numbers, nan_to_null=True).with_columns(
        pl.Series(COLUMNS.asset, frames.assets), pl.Series(COLUMNS.time, frames.times)
    )
    result = offnominal.run_backtest(model, table)
    assert result.scores["asset"].to_list() == frames.assets
    assert (result.scores["status"] == "scored").to_list() == result.scores["score"].is_not_null().to_list()
    assert sorted(result.episodes["asset"]) == [f"known-{number}" for number in range(5)]
