import pytest
from aiokafka import TopicPartition

from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.resource_names import ResourceNames
from offnominal.models.errors import ConfigurationError


@pytest.mark.parametrize(
    ("names", "expected_topic", "expected_stem"),
    [
        (ResourceNames(), "offnominal.frames", "offnominal.frames"),
        (ResourceNames("test"), "test.frames", "test.frames"),
        (ResourceNames("test", frames_topic="offnominal.frames"), "offnominal.frames", "test.frames"),
    ],
)
def test_state_group_and_transactional_id_derive_from_prefix(names, expected_topic, expected_stem):
    source = names.get_partition(Topic.FRAMES, 3)
    assert source == TopicPartition(expected_topic, 3)
    assert names.get_state_partition(source) == TopicPartition(f"{expected_stem}.state", 3)
    assert names.get_group_id(Topic.FRAMES) == expected_stem
    assert names.get_transactional_id(source) == f"{expected_stem}-3"


@pytest.mark.parametrize("frames_topic", ["scans", "offnominal.alerts", "offnominal.frames.state.forwarded"])
def test_input_topic_with_another_use_is_refused(frames_topic):
    with pytest.raises(ConfigurationError, match=f"frames_topic: the deployment already uses {frames_topic}"):
        ResourceNames(frames_topic=frames_topic, ascans_topic="scans")
