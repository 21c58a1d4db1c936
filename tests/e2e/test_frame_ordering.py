"""Irregular deliveries through a real broker."""

import orjson

from offnominal.agents.json_codec import encode_json
from offnominal.agents.topics import Topic
from offnominal.daemon.engines.backtest import backtest_frames
from tests.support.daemon_process import run_daemon, select_monitor_alerts
from tests.support.deliveries import simulate_mixed_deliveries
from tests.support.factories import build_key_value_pairs
from tests.support.flights import select_frames
from tests.support.kafka import read_records, read_values, write_records
from tests.support.polling import wait_until

RESTART_ROW = 4500  # within the late flight


def test_alerts_are_those_of_a_backtest_across_a_restart(bootstrap_servers, model, model_path):
    frames = simulate_mixed_deliveries()
    backtest = backtest_frames(model, frames)
    expected_alerts = select_monitor_alerts(orjson.loads(encode_json(backtest.alerts)))
    assert len({alert["id"] for alert in expected_alerts}) == 5
    first_count = backtest_frames(model, select_frames(frames, slice(RESTART_ROW))).mode_counts.sum()
    records = build_key_value_pairs(frames)

    def read_alerts():
        return select_monitor_alerts(read_values(bootstrap_servers, Topic.ALERTS))

    write_records(bootstrap_servers, Topic.FRAMES, records[:RESTART_ROW])
    with run_daemon(bootstrap_servers, "--model", model_path) as first:
        wait_until(lambda: first.get_metric("frames_total") == first_count)
    write_records(bootstrap_servers, Topic.FRAMES, records[RESTART_ROW:])
    with run_daemon(bootstrap_servers, "--model", model_path) as second:
        wait_until(lambda: second.get_metric("repeated_total") == 600)
        wait_until(lambda: len(read_alerts()) >= len(expected_alerts))
    assert read_alerts() == expected_alerts
    assert read_records(bootstrap_servers, Topic.DEAD_LETTERS) == []
