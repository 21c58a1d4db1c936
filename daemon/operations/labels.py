"""The classifier's training data from Kafka: the episodes, and the names that operators gave their fault types."""

import logging
from collections.abc import AsyncIterator, Callable

from offnominal.agents.alert import parse_alert
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar, parse_episode_message
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.topic_reader import read_partition
from offnominal.daemon.operations.state_reader import KafkaStateReader
from offnominal.models.errors import InvalidRecordError

log = logging.getLogger(__name__)


async def read_episodes(reader: KafkaStateReader) -> tuple[list[Exemplar | EpisodeSample], dict[str, str]]:
    """Read the training data from the cluster of `reader`. Malformed records are skipped, with a warning.

    Returns:
        The messages of the episodes topic, except those of alerts that are marked as false, and class names by
        episode ID.
    """
    false_positive_ids = reader.operator_state.get_false_positive_ids()
    messages = []
    async for message in _read_valid_messages(reader, Topic.EPISODES, parse_episode_message):
        episode_id = message.id if isinstance(message, EpisodeSample) else message.alert.id
        if episode_id not in false_positive_ids:
            messages.append(message)
    return messages, await _read_class_names(reader)


async def _read_class_names(reader: KafkaStateReader) -> dict[str, str]:
    """Return the name of each episode's fault type by episode ID, for the types that have one."""
    alerts = _read_valid_messages(reader, Topic.ALERTS, parse_alert)
    type_ids = {alert.id: alert.fault_type async for alert in alerts if alert.fault_type}
    names_by_type = {}
    for type_id, description in (await reader.read_fault_types()).items():
        # A type's list takes precedence, because an operator's merge does not update the alerts of resolved episodes.
        type_ids |= dict.fromkeys(description["latest_episodes"], type_id)
        if description["name"]:
            names_by_type[type_id] = description["name"]
    return {episode_id: names_by_type[type_id] for episode_id, type_id in type_ids.items() if type_id in names_by_type}


async def _read_valid_messages[Message](
    reader: KafkaStateReader, topic: Topic, parse_message: Callable[[bytes], Message]
) -> AsyncIterator[Message]:
    """Yield the messages of `topic`, and log how many records were malformed.

    Such records cannot be fatal: the topics are retained indefinitely, and the daemon only dead-letters them.
    """
    skipped_count = 0
    first_error = None
    for partition in reader.get_partitions(topic):
        async for record in read_partition(reader.clients, partition):
            try:
                message = parse_message(record.value or b"")
            except InvalidRecordError as error:
                skipped_count += 1
                first_error = first_error or f"partition {partition.partition}, offset {record.offset}: {error}"
            else:
                yield message
    if skipped_count:
        log.warning("Malformed records skipped in %s: %d. The first is at %s", topic, skipped_count, first_error)
