"""The partition that an alert's messages go to, and reading which alerts the topic has open."""

import orjson
from aiokafka import TopicPartition

from offnominal.agents.alert import Alert, merge_alert, parse_alert
from offnominal.agents.operations.alert_store import INSPECTION_KINDS
from offnominal.agents.topics import Topic, get_state_topic
from offnominal.daemon.kafka.checkpoint import read_checkpoint
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, open_client
from offnominal.daemon.kafka.home_directory import REGISTRATION_KEY_PREFIX, get_directory_partition
from offnominal.daemon.kafka.topic_reader import (
    READER_OPTIONS,
    fetch_high_watermarks,
    read_compacted_partition,
    read_to_end,
)
from offnominal.daemon.kafka.topics import create_topics, read_partition_counts
from offnominal.models.errors import InvalidRecordError


async def read_alert_partition_count(clients: KafkaClientFactory) -> int:
    """Return the number of partitions over which alerts are spread, which is what the topic had at the first start.

    Were added partitions used, an open alert's later messages would miss the `AlertStore` that holds it. The count is
    stored in the directory of the A-scans topic, which every worker consumes.
    """
    (partition_count,) = (await create_topics(clients, [Topic.ALERTS])).values()
    existing_topics = await read_partition_counts(clients)
    directory = get_directory_partition(clients, Topic.ASCANS)
    stored_counts = []
    if directory.topic in existing_topics:
        registrations = await read_compacted_partition(clients, directory, REGISTRATION_KEY_PREFIX)
        stored_counts = [orjson.loads(value)["alert_partitions"] for value in registrations.values()]
    if not stored_counts and clients.names.get_topic(get_state_topic(Topic.ALERTS)) in existing_topics:
        checkpoint = await read_checkpoint(clients, clients.names.get_partition(Topic.ALERTS, 0))
        stored_counts = [checkpoint.metadata.progress.partition_count]
    return min(filter(None, [partition_count, *stored_counts]))


async def read_open_engine_alerts(clients: KafkaClientFactory) -> list[tuple[int, Alert]]:
    """Read the whole alerts topic, and return the partition and merged state of each open alert that is an engine's."""
    ((topic_name, partition_count),) = (await create_topics(clients, [Topic.ALERTS])).items()
    partitions = [TopicPartition(topic_name, index) for index in range(partition_count)]
    high_watermarks = await fetch_high_watermarks(clients, partitions)
    alerts: dict[tuple[TopicPartition, str], Alert] = {}
    async with open_client(clients.create_consumer(**READER_OPTIONS)) as consumer:
        for partition in partitions:
            async for record in read_to_end(consumer, partition, min_end_offset=high_watermarks[partition]):
                try:
                    message = parse_alert(record.value)
                except InvalidRecordError:
                    continue
                key = (partition, message.id)
                if message.state == "resolved":
                    alerts.pop(key, None)
                elif message.state == "firing" and message.kind not in INSPECTION_KINDS:
                    alerts[key] = message
                elif key in alerts:
                    alerts[key] = merge_alert(alerts[key], message)
    return [(partition.partition, alert) for (partition, _), alert in alerts.items()]
