"""Avro and Arrow records through a real broker and a daemon."""

import orjson
import polars as pl
from confluent_kafka.serialization import MessageField

from offnominal.agents.topics import Topic
from offnominal.daemon.demo.engines import COLUMNS
from tests.support.daemon_process import run_daemon, select_monitor_alerts
from tests.support.kafka import read_records, read_values, write_records
from tests.support.polling import wait_until
from tests.support.schema_registry import build_record_schema, create_avro_serializer, run_registry, serialize_data

FRAME_TYPES = {COLUMNS.time: "double", COLUMNS.asset: "string"} | dict.fromkeys(COLUMNS.numbers, "double")
JSON_COUNT = 6000
AVRO_END = 12_000
UNKNOWN_SCHEMA_RECORD = (b"engine-1", b"\0\0\0\0\x63data")


def encode_as_avro(registry, records):
    key_serializer = create_avro_serializer(registry, "string")
    value_serializer = create_avro_serializer(registry, build_record_schema(FRAME_TYPES))
    return [
        (
            serialize_data(key_serializer, key.decode(), MessageField.KEY),
            serialize_data(value_serializer, orjson.loads(value)),
        )
        for key, value in records
    ]


def test_json_avro_and_arrow_give_the_alerts_of_a_backtest_despite_a_registry_outage(
    bootstrap_servers, model_path, fleet_scenario, run_cli, tmp_path
):
    records = fleet_scenario.records
    pl.DataFrame([orjson.loads(value) for _, value in records[AVRO_END:]]).write_parquet(tmp_path / "flights.parquet")
    # An asset's plain key and its Avro key would be hashed to different partitions.
    assert run_cli("topics", "--broker", bootstrap_servers, "--partitions", 1).exit_code == 0
    with run_registry() as registry:
        avro_records = encode_as_avro(registry, records[JSON_COUNT:AVRO_END])
        write_records(bootstrap_servers, Topic.FRAMES, [*records[:JSON_COUNT], *avro_records, UNKNOWN_SCHEMA_RECORD])
        send_flags = ["--broker", bootstrap_servers, "--model", model_path, "--format", "arrow"]
        assert "Sent 12 records" in run_cli("send", tmp_path / "flights.parquet", *send_flags).stdout
        registry.forced_response = (503, b"")
        with run_daemon(bootstrap_servers, "--model", model_path, **registry.settings) as daemon:
            wait_until(lambda: daemon.get_metric("schema_registry_errors_total") >= 2)
            wait_until(lambda: daemon.get_metric("frames_total") == JSON_COUNT)
            assert daemon.get_metric("dead_letters_total") == 0
            registry.forced_response = None
            wait_until(lambda: daemon.get_metric("frames_total") == len(records))
            assert daemon.get_metric("reconnects_total") == 0
    assert select_monitor_alerts(read_values(bootstrap_servers, Topic.ALERTS)) == fleet_scenario.expected_alerts
    (dead_letter,) = read_records(bootstrap_servers, Topic.DEAD_LETTERS)
    assert (dead_letter.key, dead_letter.value) == UNKNOWN_SCHEMA_RECORD
    assert dict(dead_letter.headers)["__connect.errors.exception.class.name"] == b"bad_schema"
