"""The models topic, which carries promoted models to every worker."""

from offnominal.agents.chunking import join_chunks, split_into_chunks
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, open_client
from offnominal.daemon.kafka.topic_reader import read_compacted_partition


async def store_model(clients: KafkaClientFactory, version: str, data: bytes) -> None:
    """Write `data`, a serialized model, in chunks whose keys start with `version`."""
    async with open_client(clients.create_producer()) as producer:
        for key, chunk in split_into_chunks(version, data).items():
            await producer.send_and_wait(clients.names.get_topic(Topic.MODELS), chunk, key.encode(), partition=0)


async def fetch_model(clients: KafkaClientFactory, version: str) -> bytes:
    """Return the serialized model that was stored as `version`, or empty bytes if there is none."""
    partition = clients.names.get_partition(Topic.MODELS)
    return join_chunks(await read_compacted_partition(clients, partition, key_prefix=f"{version}/"))
