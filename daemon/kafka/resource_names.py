"""The names that one deployment's topics, consumer groups and transactional IDs have on the cluster."""

from dataclasses import dataclass
from typing import Self

from aiokafka import TopicPartition

from offnominal.agents.topics import (
    DEFAULT_TOPIC_PREFIX,
    INPUT_TOPICS,
    ROUTED_TOPICS,
    Topic,
    get_forwarded_topic,
    get_homes_topic,
    get_state_topic,
)
from offnominal.daemon.settings import Settings
from offnominal.models.errors import ConfigurationError


@dataclass(frozen=True)
class ResourceNames:
    """Maps logical names, which are `Topic` values and their state topics, to actual ones.

    State topics, groups and transactional IDs derive from `prefix` alone, so deployments that read the same
    `frames_topic` or `ascans_topic` share nothing else. The `topic` of a `TopicPartition` is always an actual name.
    """

    prefix: str = DEFAULT_TOPIC_PREFIX
    frames_topic: str | None = None
    ascans_topic: str | None = None

    def __post_init__(self) -> None:
        logical_names = [*Topic, *map(get_state_topic, INPUT_TOPICS)]
        logical_names += [*map(get_homes_topic, ROUTED_TOPICS), *map(get_forwarded_topic, ROUTED_TOPICS)]
        actual_names = [self.get_topic(topic) for topic in logical_names]
        for setting, name in {"frames_topic": self.frames_topic, "ascans_topic": self.ascans_topic}.items():
            if name and actual_names.count(name) > 1:
                raise ConfigurationError(f"setting {setting}: the deployment already uses {name} for other records")

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.topic_prefix, settings.frames_topic, settings.ascans_topic)

    def get_topic(self, topic: str) -> str:
        """Return the actual name of the logical `topic`."""
        overrides: dict[str, str | None] = {Topic.FRAMES: self.frames_topic, Topic.ASCANS: self.ascans_topic}
        return overrides.get(topic) or self._replace_prefix(topic)

    def is_external(self, topic: str) -> bool:
        """Return whether the logical `topic` is an existing topic that the deployment reads but does not manage."""
        return self.get_topic(topic) != self._replace_prefix(topic)

    def get_logical_topic(self, name: str) -> Topic:
        """Return the `Topic` whose actual name is `name`."""
        return {self.get_topic(topic): topic for topic in Topic}[name]

    def get_partition(self, topic: str, index: int = 0) -> TopicPartition:
        """Return partition `index` of the logical `topic`."""
        return TopicPartition(self.get_topic(topic), index)

    def get_state_partition(self, source: TopicPartition) -> TopicPartition:
        """Return the partition that holds the checkpoint of the input partition `source`."""
        return self.get_partition(get_state_topic(self.get_logical_topic(source.topic)), source.partition)

    def get_forwarded_partition(self, source: TopicPartition) -> TopicPartition:
        """Return the partition that holds the records that are forwarded to the input partition `source`."""
        return self.get_partition(get_forwarded_topic(self.get_logical_topic(source.topic)), source.partition)

    def get_group_id(self, input_topic: Topic) -> str:
        return self._replace_prefix(input_topic)

    def get_transactional_id(self, source: TopicPartition) -> str:
        """Return the ID that all owners of the input partition `source` share, so that each fences the one before."""
        return f"{self.get_group_id(self.get_logical_topic(source.topic))}-{source.partition}"

    def _replace_prefix(self, topic: str) -> str:
        return self.prefix + topic.removeprefix(DEFAULT_TOPIC_PREFIX)
