"""What each topic needs of its configuration, and which values of an existing topic must change."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from offnominal.agents.topics import Topic

MEBIBYTE = 1024 * 1024
UNLIMITED_RETENTION = {"retention.ms": "-1", "retention.bytes": "-1"}


@dataclass(frozen=True)
class TopicConfig:
    """The needs of one topic. Each mapping is from the name of a Kafka topic setting to its value."""

    required: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Required, unless the topic has its own value and does not merely inherit the broker's."""
    minimums: Mapping[str, int] = field(default_factory=dict)
    tunings: tuple[Mapping[str, str], ...] = ()
    """Optional values for a new topic. The first set that the cluster's policy accepts is used."""
    is_durable: bool = False
    """Whether the topic holds the only copy of state, which must survive the loss of a broker."""

    def list_creation_configs(self) -> list[dict[str, str]]:
        """Return the configurations with which to try creating the topic, in order of preference."""
        minimums = {name: str(value) for name, value in self.minimums.items()}
        return [{**self.required, **self.defaults, **minimums, **tuning} for tuning in (*self.tunings, {})]

    def find_corrections(self, values: Mapping[str, str], overridden_names: Collection[str]) -> dict[str, str]:
        """Return the settings to change in a topic that has `values`, of which `overridden_names` are its own."""
        expected = {name: value for name, value in self.defaults.items() if name not in overridden_names}
        expected |= self.required
        expected |= {name: str(max(value, int(values.get(name, value)))) for name, value in self.minimums.items()}
        return {name: value for name, value in expected.items() if values.get(name, value) != value}


# Kafka compacts only closed segments, so small segments keep a restore short. Confluent Cloud allows only the second.
COMPACTED_CONFIG = TopicConfig(
    required={"cleanup.policy": "compact"},
    tunings=(
        {"segment.bytes": str(16 * MEBIBYTE), "min.cleanable.dirty.ratio": "0.2"},
        {"segment.bytes": str(50 * MEBIBYTE)},
    ),
    is_durable=True,
)
# Checkpoints hold the open alerts and the catalogue, so a deliberate retention limit deletes only history.
HISTORY_CONFIG = TopicConfig(required={"cleanup.policy": "delete"}, defaults=UNLIMITED_RETENTION, is_durable=True)
FORWARDED_CONFIG = TopicConfig(
    required={"cleanup.policy": "delete"}, minimums={"max.message.bytes": 8 * MEBIBYTE}, is_durable=True
)
TOPIC_CONFIGS: dict[str, TopicConfig] = {
    Topic.ALERTS: HISTORY_CONFIG,
    Topic.EPISODES: HISTORY_CONFIG,
    Topic.COMMANDS: TopicConfig(required={"cleanup.policy": "delete", **UNLIMITED_RETENTION}, is_durable=True),
    Topic.FAULT_TYPES: COMPACTED_CONFIG,
    Topic.MODELS: COMPACTED_CONFIG,
    # A dead letter is the rejected record, which can be as large as the broker allows, plus headers.
    Topic.DEAD_LETTERS: TopicConfig(minimums={"max.message.bytes": 2 * MEBIBYTE}),
}
