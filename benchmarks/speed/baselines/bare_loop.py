"""The minimal consumer: fetch and parse, with no model, state or output."""

import asyncio

import cpu_timer
import orjson
from aiokafka import AIOKafkaConsumer


async def main():
    options = {"auto_offset_reset": "earliest", "max_partition_fetch_bytes": 2 << 20}
    async with AIOKafkaConsumer(cpu_timer.TOPIC, bootstrap_servers=cpu_timer.BROKER, **options) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=500)).values():
                for record in records:
                    orjson.loads(record.value)
                cpu_timer.count_frames(len(records))


asyncio.run(main())
