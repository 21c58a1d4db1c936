"""Spacing out small fetches, because each fetch has a fixed CPU cost.

The delay follows a fetch, so the first record after an idle period is still processed at once.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from offnominal.agents.handler import Record

SMALL_FETCH_BYTES = 1 << 20
SMALL_FETCH_INTERVAL_SECONDS = 0.12
BROKER_RESPONSE_SECONDS = 0.01  # for all brokers to respond; a slower one's records wait for a whole interval

type Fetch = Mapping[TopicPartition, Sequence[Record]]


def is_small_fetch(fetch: Fetch) -> bool:
    """Return whether `fetch` has data, but under `SMALL_FETCH_BYTES` as estimated from each partition's first value."""
    estimated_bytes = sum(len(records) * len(records[0].value or b"") for records in fetch.values())
    return 0 < estimated_bytes < SMALL_FETCH_BYTES


@asynccontextmanager
async def delay_next_fetch(
    consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition], fetch_time: float
) -> AsyncIterator[None]:
    """Pause `partitions` in the block, and until `SMALL_FETCH_INTERVAL_SECONDS` after the monotonic `fetch_time`."""
    consumer.pause(*partitions)
    yield
    resume_time = fetch_time + SMALL_FETCH_INTERVAL_SECONDS - BROKER_RESPONSE_SECONDS
    await asyncio.sleep(resume_time - time.monotonic())
    consumer.resume(*partitions)
    await asyncio.sleep(BROKER_RESPONSE_SECONDS)
