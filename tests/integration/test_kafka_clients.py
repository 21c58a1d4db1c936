"""Topic creation, the readers, the command log and the model store, against a real broker."""

import asyncio
import random
from contextlib import aclosing

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError

from offnominal.agents.chunking import CHUNK_BYTES
from offnominal.agents.commands import SilenceCommand
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka import command_log
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.model_store import fetch_model, store_model
from offnominal.daemon.kafka.topic_reader import read_compacted_partition
from offnominal.daemon.kafka.topics import create_topics, read_partition_counts
from offnominal.models.errors import ConfigurationError
from tests.support.kafka import write_records

SILENCE = SilenceCommand(asset="engine-1", until=2e9)


@pytest.fixture
def clients(bootstrap_servers):
    return KafkaClientFactory(bootstrap_servers)


def test_cluster_without_the_commands_topic_is_rejected(clients):
    with pytest.raises(ConfigurationError, match="has `offnominal run` been started"):
        asyncio.run(read_partition_counts(clients))


def test_compacted_read_returns_the_latest_value_of_each_undeleted_key(clients):
    asyncio.run(create_topics(clients, [Topic.FAULT_TYPES]))
    records = [(b"a", b"1"), (b"b", b"2"), (b"c", None), (b"a", b"3"), (b"b", None), (b"c", b"4")]
    write_records(clients.address, Topic.FAULT_TYPES, records)
    values = asyncio.run(read_compacted_partition(clients, TopicPartition(Topic.FAULT_TYPES.value, 0)))
    assert values == {"a": b"3", "c": b"4"}


def test_stored_models_are_fetched_by_exact_version(clients):
    models = {"v1": random.Random(0).randbytes(2 * CHUNK_BYTES + 1), "v10": b"small"}
    asyncio.run(create_topics(clients, [Topic.MODELS]))
    for version, data in models.items():
        asyncio.run(store_model(clients, version, data))
    for version, expected in (models | {"v": b""}).items():
        assert asyncio.run(fetch_model(clients, version)) == expected


def test_follower_yields_a_new_state_only_after_a_command(clients):
    async def check_follower():
        await create_topics(clients, [Topic.COMMANDS])
        async with aclosing(command_log.follow_operator_state(clients, poll_interval=0)) as states:
            initial_state = await anext(states)
            assert await anext(states) is initial_state
            await command_log.send_commands(clients, SILENCE)
            state = initial_state
            while state is initial_state:
                state = await anext(states)
            return state

    assert asyncio.run(check_follower()).silences == {SILENCE.asset: SILENCE.until}


def test_follower_retries_after_a_kafka_error(clients, monkeypatch):
    read_operator_state = command_log.read_operator_state

    async def fail_once(clients):
        monkeypatch.setattr(command_log, "read_operator_state", read_operator_state)
        raise KafkaConnectionError

    async def get_first_state():
        await create_topics(clients, [Topic.COMMANDS])
        await command_log.send_commands(clients, SILENCE)
        async with aclosing(command_log.follow_operator_state(clients, poll_interval=0)) as states:
            return await anext(states)

    monkeypatch.setattr(command_log, "read_operator_state", fail_once)
    assert asyncio.run(get_first_state()).silences == {SILENCE.asset: SILENCE.until}
