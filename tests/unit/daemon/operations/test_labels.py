import asyncio

import pytest

from offnominal.agents.commands import AcknowledgeCommand
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar, encode_episode_message
from offnominal.agents.json_codec import encode_json
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.operations import labels
from offnominal.daemon.operations.state_reader import KafkaStateReader
from tests.support.alerts import build_alert
from tests.support.factories import Record

MESSAGES = [Exemplar(build_alert("a")), EpisodeSample("a", "engine-a", 0, {}), EpisodeSample("b", "engine-b", 0, {})]
MALFORMED_VALUES = [None, b"\xff", b"[]", b'{"id": "a"}', b'{"id": [], "fault_type": "type-1"}']


class InMemoryReader(KafkaStateReader):
    """A cluster with `MESSAGES`, in which episode a has the fault type that is named Erosion."""

    def __init__(self):
        super().__init__(KafkaClientFactory("unused"), {Topic.EPISODES: 1, Topic.ALERTS: 1}, OperatorState({}))
        self.values = {}
        self.values[Topic.EPISODES] = [encode_json(encode_episode_message(message)) for message in MESSAGES]
        self.values[Topic.ALERTS] = [encode_json(build_alert("a", fault_type="type-1"))]
        self.descriptions = {"type-1": {"name": "Erosion", "latest_episodes": []}}

    async def read_fault_types(self):
        return self.descriptions

    async def read_records(self, clients, partition):
        for offset, value in enumerate(self.values[partition.topic]):
            yield Record(value, offset)


@pytest.fixture
def reader(monkeypatch):
    reader = InMemoryReader()
    monkeypatch.setattr(labels, "read_partition", reader.read_records)
    return reader


@pytest.mark.parametrize("topic", [Topic.EPISODES, Topic.ALERTS])
def test_malformed_records_are_skipped_and_counted(reader, caplog, topic):
    reader.values[topic] = MALFORMED_VALUES + reader.values[topic]
    assert asyncio.run(labels.read_episodes(reader)) == (MESSAGES, {"a": "Erosion"})
    (warning,) = caplog.messages
    assert f"{topic}: {len(MALFORMED_VALUES)}. The first is at partition 0, offset 0" in warning


def test_episode_that_is_marked_false_is_omitted(reader):
    command = AcknowledgeCommand(command="false", alert="a", severity="warning")
    reader.operator_state = OperatorState({"command-id": command})
    messages, _ = asyncio.run(labels.read_episodes(reader))
    assert [message.id for message in messages] == ["b"]


def test_episode_list_of_a_type_overrides_the_alerts(reader):
    reader.descriptions["type-2"] = {"name": "Fouling", "latest_episodes": ["a"]}
    reader.descriptions["type-3"] = {"name": None, "latest_episodes": ["b"]}
    _, class_names = asyncio.run(labels.read_episodes(reader))
    assert class_names == {"a": "Fouling"}
