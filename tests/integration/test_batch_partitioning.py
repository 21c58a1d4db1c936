"""`BatchProducer` against aiokafka's own producer, on a real broker."""

import asyncio
import math
from operator import attrgetter

from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.file_producer import TimedRecord, send_records
from offnominal.daemon.kafka.topics import create_all_topics
from tests.support.kafka import read_records, write_records


def test_batched_records_get_the_default_partitions_and_offsets(bootstrap_servers):
    clients = KafkaClientFactory(bootstrap_servers)
    records = [(f"moteur-é{index % 50}".encode(), b"%d " % index * 2000) for index in range(400)]
    asyncio.run(create_all_topics(clients, 4))
    write_records(bootstrap_servers, Topic.ASCANS, records)
    asyncio.run(send_records(clients, Topic.FRAMES, (TimedRecord(0, key, value) for key, value in records), math.inf))

    get_fields = attrgetter("partition", "offset", "key", "value")
    actual = list(map(get_fields, read_records(bootstrap_servers, Topic.FRAMES)))
    expected = list(map(get_fields, read_records(bootstrap_servers, Topic.ASCANS)))
    assert len(actual) == len(records)
    assert actual == expected
