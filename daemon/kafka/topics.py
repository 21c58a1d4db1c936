"""Making sure that a deployment's topics exist, and that their configuration keeps its data."""

import asyncio
from collections.abc import Iterable

from aiokafka.admin import AIOKafkaAdminClient

from offnominal.agents.topics import (
    INPUT_TOPICS,
    ROUTED_TOPICS,
    SINGLE_PARTITION_TOPICS,
    Topic,
    get_forwarded_topic,
    get_homes_topic,
    get_state_topic,
)
from offnominal.daemon.kafka import topic_admin
from offnominal.daemon.kafka.aiokafka_compat import fetch_partition_counts, fetch_replicas
from offnominal.daemon.kafka.client_factory import CONNECT_TIMEOUT_SECONDS, KafkaClientFactory
from offnominal.daemon.kafka.topic_admin import TopicSpec
from offnominal.daemon.kafka.topic_config import COMPACTED_CONFIG, FORWARDED_CONFIG, TOPIC_CONFIGS, TopicConfig
from offnominal.models.errors import ConfigurationError

DEFAULT_PARTITION_COUNT = 4
METADATA_POLL_SECONDS = 0.05


async def read_partition_counts(clients: KafkaClientFactory) -> dict[str, int]:
    """Return the partition count of each topic that `clients` may see, without creating any.

    Raises:
        ConfigurationError: The commands topic is not among them, so no daemon has run on this cluster.
    """
    async with clients.open_admin_client() as admin:
        partition_counts = await fetch_partition_counts(admin)
    commands_topic = clients.names.get_topic(Topic.COMMANDS)
    if commands_topic not in partition_counts:
        raise ConfigurationError(
            f"{commands_topic} is missing or hidden by ACLs at {clients.address}; has `offnominal run` been started?"
        )
    return partition_counts


async def check_external_topics(clients: KafkaClientFactory) -> None:
    """Raise `ConfigurationError` if `frames_topic` or `ascans_topic` is missing, so that a typo is not monitored."""
    async with clients.open_admin_client() as admin:
        existing_names = await admin.list_topics()
    for topic in filter(clients.names.is_external, Topic):
        name = clients.names.get_topic(topic)
        if name not in existing_names:
            raise ConfigurationError(
                f"setting {topic.name.lower()}_topic: {name} is missing or hidden by ACLs at {clients.address}; "
                "correct the name, or create it with `offnominal topics`"
            )


async def _wait_for_partition_counts(admin: AIOKafkaAdminClient, specs: list[TopicSpec]) -> dict[str, int]:
    """Return the partition count of each of `specs`, once the metadata of new topics has reached the broker."""
    async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
        while True:
            partition_counts = await fetch_partition_counts(admin)
            if all(partition_counts.get(spec.name) for spec in specs):
                return {spec.name: partition_counts[spec.name] for spec in specs}
            await asyncio.sleep(METADATA_POLL_SECONDS)


async def _ensure_topics(admin: AIOKafkaAdminClient, specs: list[TopicSpec]) -> dict[str, int]:
    """Create or correct each of `specs`, and return its actual partition count."""
    existing_names = await admin.list_topics()
    created_specs = []
    if missing_specs := [spec for spec in specs if spec.name not in existing_names]:
        min_replication_factor = await topic_admin.fetch_min_replication_factor(admin)
        created_specs = [
            spec for spec in missing_specs if await topic_admin.create_topic(admin, spec, min_replication_factor)
        ]
    partition_counts = await _wait_for_partition_counts(admin, specs)
    replicas = await fetch_replicas(admin)
    for spec in specs:
        if spec not in created_specs:
            await topic_admin.correct_config(admin, spec)
            if spec.config.is_durable:
                await topic_admin.correct_replication(admin, spec.name, replicas.get(spec.name, {}))
    return partition_counts


async def create_topics(
    clients: KafkaClientFactory, names: Iterable[str], partitions: int = DEFAULT_PARTITION_COUNT
) -> dict[str, int]:
    """Create the topics that do not exist, correct those that do, and return their partition counts by actual name.

    Args:
        clients: The cluster.
        names: The logical names of the topics that must exist.
        partitions: The partition count of each new topic that is not in `SINGLE_PARTITION_TOPICS`.

    Raises:
        AuthorizationError, ConfigurationError: The ACLs or a policy forbid a necessary change, which the message names.
    """
    specs = [
        TopicSpec(
            clients.names.get_topic(name),
            1 if name in SINGLE_PARTITION_TOPICS else partitions,
            TOPIC_CONFIGS.get(name, TopicConfig()),
        )
        for name in names
    ]
    async with clients.open_admin_client() as admin:
        return await _ensure_topics(admin, specs)


def _list_state_specs(clients: KafkaClientFactory, input_topic: Topic, partition_count: int) -> list[TopicSpec]:
    get_name = clients.names.get_topic
    specs = [TopicSpec(get_name(get_state_topic(input_topic)), partition_count, COMPACTED_CONFIG)]
    if input_topic in ROUTED_TOPICS:
        specs.append(TopicSpec(get_name(get_homes_topic(input_topic)), 1, COMPACTED_CONFIG))
        specs.append(TopicSpec(get_name(get_forwarded_topic(input_topic)), partition_count, FORWARDED_CONFIG))
    return specs


async def create_input_topics(clients: KafkaClientFactory, input_topic: Topic) -> int:
    """Create or correct `input_topic` and its state topics, which grow with it, and return its partition count."""
    (partition_count,) = (await create_topics(clients, [input_topic])).values()
    specs = _list_state_specs(clients, input_topic, partition_count)
    async with clients.open_admin_client() as admin:
        actual_counts = await _ensure_topics(admin, specs)
        for spec in specs:
            if actual_counts[spec.name] < spec.partition_count:
                await topic_admin.add_partitions(admin, spec)
    return partition_count


async def create_all_topics(clients: KafkaClientFactory, partitions: int) -> dict[str, int]:
    """Call `create_topics` with `partitions` for every `Topic`, add the state topics, and return all counts."""
    partition_counts = await create_topics(clients, Topic, partitions)
    for input_topic in INPUT_TOPICS:
        specs = _list_state_specs(clients, input_topic, await create_input_topics(clients, input_topic))
        partition_counts |= {spec.name: spec.partition_count for spec in specs}
    return partition_counts
