"""Several deployments on one cluster."""

import asyncio
import re
import shlex
from dataclasses import replace

from aiokafka.admin import NewTopic

from offnominal.agents.topics import Topic
from offnominal.daemon.engines.model_file import save_model
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.command_log import send_commands
from offnominal.daemon.kafka.topics import create_all_topics
from tests.support.daemon_process import DaemonProcess, run_daemon, select_monitor_alerts
from tests.support.kafka import read_values, run_admin_action, write_records
from tests.support.polling import wait_until


def test_deployments_that_read_one_topic_share_nothing_else(
    bootstrap_servers, model_path, fleet_scenario, run_cli, monkeypatch
):
    run_admin_action(bootstrap_servers, lambda admin: admin.create_topics([NewTopic("telemetry", 2, 1)]))
    settings = {"frames_topic": "telemetry", "model": model_path, "checkpoint_seconds": 1}
    with (
        run_daemon(bootstrap_servers, topic_prefix="production", ready=False, **settings) as production,
        run_daemon(bootstrap_servers, topic_prefix="staging", ready=False, **settings) as staging,
    ):
        write_records(bootstrap_servers, "telemetry", fleet_scenario.records)
        record_count = len(fleet_scenario.records)
        for daemon in (production, staging):
            wait_until(lambda daemon=daemon: daemon.get_metric("frames_total") == record_count, "every frame")
            assert daemon.get_metric("reconnects_total") == 0

    for prefix in ("production", "staging"):
        alerts = read_values(bootstrap_servers, f"{prefix}.alerts")
        assert select_monitor_alerts(alerts) == fleet_scenario.expected_alerts
    topics = run_admin_action(bootstrap_servers, lambda admin: admin.list_topics())
    assert {name.partition(".")[0] for name in topics if name[0] != "_"} == {"telemetry", "production", "staging"}

    monkeypatch.setenv("OFFNOMINAL_TOPIC_PREFIX", "staging")
    monkeypatch.setenv("OFFNOMINAL_FRAMES_TOPIC", "telemetry")
    assert len(run_cli("assets", "--json", "--broker", bootstrap_servers).stdout.splitlines()) == 12
    assert run_cli("silence", "engine-0", "--for", "1h", "--broker", bootstrap_servers).exit_code == 0
    assert len(read_values(bootstrap_servers, "staging.commands")) == 2
    assert len(read_values(bootstrap_servers, "production.commands")) == 1


def test_model_of_other_signals_starts_only_after_the_command_in_its_error(bootstrap_servers, model, run_cli, tmp_path):
    clients = KafkaClientFactory(bootstrap_servers)
    asyncio.run(create_all_topics(clients, 1))
    asyncio.run(send_commands(clients, model.create_release_command("deploy", "default")))
    other_model = replace(model, columns=replace(model.columns, signals=["n1", *model.columns.signals[1:]]))
    other_path = tmp_path / "other model"
    save_model(other_model, other_path)

    stray_worker = DaemonProcess(bootstrap_servers, "--model", other_path)
    message = stray_worker.get_exit_message()
    assert "differ in fan_rpm, n1" in message
    assert "assigned partitions" not in stray_worker.log
    assert len(read_values(bootstrap_servers, Topic.COMMANDS)) == 1

    (arguments,) = re.findall("`offnominal (.*)`", message)
    assert run_cli(*shlex.split(arguments), "--broker", bootstrap_servers).exit_code == 0
    with run_daemon(bootstrap_servers, "--model", other_path) as worker:
        assert worker.get_metric("model_info", version=other_model.version) == 1
