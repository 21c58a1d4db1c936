"""Reading output topics that contain malformed records, with a real broker and no worker."""

import asyncio
from contextlib import aclosing

import orjson
import pytest

from offnominal.agents.json_codec import encode_json
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.topics import create_topics
from offnominal.daemon.operations import queries
from offnominal.daemon.operations.state_reader import KafkaStateReader
from tests.support.alerts import build_alert, encode_fault_type
from tests.support.kafka import delete_all_topics, write_records

MALFORMED_VALUES = [b"\xff", b"[]", b"{}", b'{"id": "incomplete"}']


@pytest.fixture(scope="module")
def reader(kafka_broker):
    address = kafka_broker.address
    delete_all_topics(address)
    clients = KafkaClientFactory(address)
    asyncio.run(create_topics(clients, [Topic.ALERTS, Topic.FAULT_TYPES, Topic.COMMANDS], 1))

    alert_values = [
        *MALFORMED_VALUES,
        None,
        encode_json(build_alert("invalid", summary=None)),
        orjson.dumps(vars(build_alert("a")) | {"added_later": 1}),
        encode_json(build_alert("b", severity="critical")),
    ]
    write_records(address, Topic.ALERTS, [(b"key", value) for value in alert_values])

    fault_type_records = [(f"malformed-{index}".encode(), value) for index, value in enumerate(MALFORMED_VALUES)]
    fault_type_records += [
        (b"type-1", encode_fault_type(id="type-1")),
        (b"type-2", encode_fault_type(id="type-2", episodes=5)),
        (b"deleted", encode_fault_type(id="deleted")),
        (b"deleted", None),
    ]
    write_records(address, Topic.FAULT_TYPES, fault_type_records)
    return asyncio.run(KafkaStateReader.from_cluster(clients))


def test_valid_fault_types_are_listed_by_episode_count(reader):
    assert [row["id"] for row in asyncio.run(queries.list_fault_types(reader))] == ["type-2", "type-1"]


def test_valid_alerts_are_listed_by_urgency(reader):
    assert [row["id"] for row in asyncio.run(queries.list_open_alerts(reader))] == ["b", "a"]


def test_first_valid_alert_is_followed_despite_its_unknown_field(reader):
    async def read_first_alert():
        async with asyncio.timeout(60), aclosing(reader.follow_alerts(from_start=True)) as alerts:
            return await anext(alerts)

    assert asyncio.run(read_first_alert()) == build_alert("a")
