import asyncio
import time
from unittest.mock import Mock, call

import pytest

from offnominal.daemon.kafka.fetch_pacing import (
    SMALL_FETCH_BYTES,
    SMALL_FETCH_INTERVAL_SECONDS,
    delay_next_fetch,
    is_small_fetch,
)
from tests.support.factories import Record


@pytest.mark.parametrize(
    ("fetch", "expected"),
    [
        pytest.param({}, False, id="empty"),
        pytest.param({"a": [Record(b"value")]}, True, id="one record"),
        pytest.param(dict.fromkeys("ab", [Record(bytes(SMALL_FETCH_BYTES // 4))] * 2), False, id="large in total"),
    ],
)
def test_only_a_nonempty_fetch_below_the_limit_is_small(fetch, expected):
    assert is_small_fetch(fetch) == expected


def test_partitions_are_paused_until_the_interval_ends():
    consumer = Mock()
    fetch_time = time.monotonic()

    async def process_fetch():
        async with delay_next_fetch(consumer, ["a", "b"], fetch_time):
            assert consumer.mock_calls == [call.pause("a", "b")]

    asyncio.run(process_fetch())
    assert consumer.mock_calls == [call.pause("a", "b"), call.resume("a", "b")]
    assert time.monotonic() - fetch_time > 0.99 * SMALL_FETCH_INTERVAL_SECONDS
