import asyncio
import random

from aiokafka import AIOKafkaProducer
from aiokafka.record.memory_records import MemoryRecords

from offnominal.daemon.kafka.aiokafka_compat import use_fast_lz4

VALUE = str(random.Random(0).choices(range(1000), k=2000)).encode()


async def encode_batch(is_fast):
    """Return the bytes that a producer would send for `VALUE`. The producer is never started."""
    producer = AIOKafkaProducer(compression_type="lz4")
    if is_fast:
        use_fast_lz4(producer)
    batch = producer.create_batch()
    batch.append(key=None, value=VALUE, timestamp=0)
    await producer.stop()
    return bytes(batch._build())


def test_fast_lz4_batch_decodes_to_its_value():
    batch = MemoryRecords(asyncio.run(encode_batch(is_fast=True))).next_batch()
    assert [record.value for record in batch] == [VALUE]


def test_fast_lz4_affects_only_the_given_producer():
    fast_batch = asyncio.run(encode_batch(is_fast=True))
    default_batch = asyncio.run(encode_batch(is_fast=False))
    assert len(default_batch) < len(fast_batch) < len(VALUE)
