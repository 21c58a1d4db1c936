"""One state for each asset, whichever partitions its frames arrive on, and after its checkpoint is lost."""

import random
import zlib

from aiokafka.admin import NewPartitions

from offnominal.agents.topics import (
    INPUT_TOPICS,
    ROUTED_TOPICS,
    Topic,
    get_forwarded_topic,
    get_homes_topic,
    get_state_topic,
)
from tests.support.daemon_process import run_daemon, select_monitor_alerts
from tests.support.kafka import read_records, read_values, run_admin_action, write_records
from tests.support.polling import wait_until

FRAMES = Topic.FRAMES.value
INPUT_PARTITION_COUNT = 3 * 4 + 1  # The episodes topic has one.
SCORE_COUNT = 12 * 30


def select_crc32_partition(key, partitions, _available):
    """librdkafka's default partitioner, which kcat uses."""
    return sorted(partitions)[zlib.crc32(key) % len(partitions)]


def assign_random_keys(records):
    generator = random.Random(0)
    return [(generator.randbytes(8).hex().encode(), value) for _, value in records]


def read_monitor_alerts(bootstrap_servers):
    return select_monitor_alerts(read_values(bootstrap_servers, Topic.ALERTS))


def has_group_caught_up(bootstrap_servers):
    offsets = run_admin_action(bootstrap_servers, lambda admin: admin.list_consumer_group_offsets(FRAMES))
    return sum(offset.offset for offset in offsets.values()) == len(read_records(bootstrap_servers, FRAMES))


def assert_undisturbed_output(bootstrap_servers, expected_alerts):
    wait_until(lambda: len(read_values(bootstrap_servers, Topic.SCORES)) >= SCORE_COUNT, "all scores")
    assert read_records(bootstrap_servers, Topic.DEAD_LETTERS) == []
    assert read_monitor_alerts(bootstrap_servers) == expected_alerts
    assert len(read_values(bootstrap_servers, Topic.SCORES)) == SCORE_COUNT


def test_changed_partitioner_and_added_partitions_keep_one_state(bootstrap_servers, model_path, fleet_scenario):
    """Episodes are open across each change. Every other topic grows too."""
    records, expected_alerts = fleet_scenario
    with run_daemon(bootstrap_servers, "--model", model_path, checkpoint_seconds=1) as daemon:
        write_records(bootstrap_servers, FRAMES, records[:9000])
        wait_until(lambda: daemon.get_metric("frames_total") == 9000)
        assert read_records(bootstrap_servers, get_forwarded_topic(FRAMES)) == []

        write_records(bootstrap_servers, FRAMES, records[9000:11_000], partitioner=select_crc32_partition)
        write_records(bootstrap_servers, FRAMES, records[11_000:12_000])
        wait_until(lambda: daemon.get_metric("frames_total") == 12_000)
        assert daemon.get_metric("forwarded_total")

        new_partitions = {topic.value: NewPartitions(7) for topic in Topic}
        run_admin_action(bootstrap_servers, lambda admin: admin.create_partitions(new_partitions))
        write_records(bootstrap_servers, FRAMES, records[12_000:])
        assert_undisturbed_output(bootstrap_servers, expected_alerts)
        wait_until(lambda: daemon.get_metric("open_alerts") == 0)
        assert daemon.get_metric("discontinuities_total") == daemon.get_metric(
            "discontinuities_total", cause="repartitioned"
        )
    alert_partitions = {(record.key, record.partition) for record in read_records(bootstrap_servers, Topic.ALERTS)}
    assert len(alert_partitions) == len(dict(alert_partitions))


def test_random_and_missing_keys_survive_a_killed_worker(bootstrap_servers, model_path, fleet_scenario):
    records, expected_alerts = fleet_scenario
    with (
        run_daemon(bootstrap_servers, "--model", model_path, ready=False) as first,
        run_daemon(bootstrap_servers, "--model", model_path) as second,
    ):
        wait_until(lambda: all("frames: assigned partitions [" in daemon.log for daemon in (first, second)))
        write_records(bootstrap_servers, FRAMES, assign_random_keys(records[:10_000]))
        wait_until(lambda: first.get_metric("frames_total") and second.get_metric("forwarded_total"))
        forwarded_count = first.get_metric("forwarded_total")
        write_records(bootstrap_servers, FRAMES, [(None, value) for _, value in records[10_000:]])
        wait_until(lambda: first.get_metric("forwarded_total") > forwarded_count)
        first.kill()
        assert_undisturbed_output(bootstrap_servers, expected_alerts)


def test_lost_state_is_rebuilt_under_a_running_worker(bootstrap_servers, model_path, fleet_scenario):
    """Episodes are open at the loss, and stay open. The directories are lost too."""
    records, expected_alerts = fleet_scenario
    state_topics = [*map(get_state_topic, INPUT_TOPICS), *map(get_homes_topic, ROUTED_TOPICS)]
    with run_daemon(bootstrap_servers, "--model", model_path, checkpoint_seconds=1) as daemon:
        write_records(bootstrap_servers, FRAMES, records[:9000])
        wait_until(lambda: daemon.get_metric("frames_total") == 9000 and daemon.get_metric("open_alerts") == 4)
        wait_until(lambda: has_group_caught_up(bootstrap_servers))
        run_admin_action(bootstrap_servers, lambda admin: admin.delete_topics(state_topics))
        wait_until(lambda: daemon.get_metric("discontinuities_total", cause="state_lost") == INPUT_PARTITION_COUNT)
        wait_until(lambda: daemon.get_metric("open_alerts") == 4)
        write_records(bootstrap_servers, FRAMES, records[9000:], partitioner=select_crc32_partition)
        assert_undisturbed_output(bootstrap_servers, expected_alerts)
        wait_until(lambda: daemon.get_metric("open_alerts") == 0)
    assert "its state topic was deleted" in daemon.log
