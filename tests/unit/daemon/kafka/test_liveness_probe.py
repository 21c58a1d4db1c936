import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from aiokafka import TopicPartition

from offnominal.agents.topics import Topic
from offnominal.daemon.kafka import liveness_probe
from offnominal.daemon.kafka.liveness_probe import PROBE_TIMEOUT_SECONDS, LivenessProbe
from offnominal.daemon.kafka.transaction_writer import StateTopicLostError

END_OFFSET = 100


def create_probe():
    return LivenessProbe(Mock(end_offsets=AsyncMock(return_value={"partition": END_OFFSET})), Topic.FRAMES)


def create_unanswered_probe():
    return LivenessProbe(Mock(end_offsets=lambda partitions: asyncio.Event().wait()), Topic.FRAMES)


@pytest.mark.parametrize(
    ("next_offset", "elapsed_seconds", "expected_idle_seconds"),
    [
        pytest.param(END_OFFSET, 2, 2, id="no backlog"),
        pytest.param(END_OFFSET - 1, 2, 0, id="backlog"),
        pytest.param(END_OFFSET, 3600, PROBE_TIMEOUT_SECONDS, id="suspended process"),
    ],
)
def test_idle_clock_counts_observed_time_without_backlog(
    monkeypatch, next_offset, elapsed_seconds, expected_idle_seconds
):
    monkeypatch.setattr(liveness_probe, "time", Mock(monotonic=Mock(side_effect=[50, 50 + elapsed_seconds])))
    idle_times = []
    tasks = {
        "partition": SimpleNamespace(next_offset=next_offset, add_idle_time=idle_times.append, state_partitions=[])
    }
    probe = create_probe()
    asyncio.run(probe.probe_broker(tasks))
    asyncio.run(probe.probe_broker(tasks))
    assert sum(idle_times) == expected_idle_seconds


@pytest.mark.parametrize(("next_offset", "expected_time"), [(END_OFFSET, 1000), (END_OFFSET - 1, None)])
def test_task_is_synchronized_as_of_the_probe_that_it_has_caught_up_with(monkeypatch, next_offset, expected_time):
    monkeypatch.setattr(liveness_probe, "time", Mock(monotonic=lambda: 50, time=Mock(side_effect=[1000, 5000])))
    task = Mock(state_partitions=[], next_offset=next_offset, synchronized_time=None)
    probe = create_probe()
    asyncio.run(probe.probe_broker({"partition": task}))
    asyncio.run(probe.probe_broker({"partition": task}))
    assert task.synchronized_time == expected_time


@pytest.mark.parametrize(("next_offset", "expected_lag"), [(60, 40), (END_OFFSET + 5, 0)])
def test_lag_is_the_distance_to_the_end_offset(next_offset, expected_lag):
    probe = create_probe()
    asyncio.run(probe.probe_broker({"partition": Mock(state_partitions=[])}))
    assert probe.get_lag("partition", next_offset) == expected_lag


def test_unanswered_probe_times_out(monkeypatch):
    monkeypatch.setattr(liveness_probe, "PROBE_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(TimeoutError):
        asyncio.run(create_unanswered_probe().probe_broker({}))


def test_cancelled_request_does_not_cancel_the_timer():
    async def cancel_during_probe():
        probe = create_unanswered_probe()
        asyncio.get_running_loop().call_later(0.01, probe.cancel_request)
        await asyncio.wait_for(probe.probe_broker({}), PROBE_TIMEOUT_SECONDS / 2)

    asyncio.run(cancel_during_probe())


def test_state_partition_that_stays_empty_is_lost():
    state_partition = TopicPartition("state", 0)
    tasks = {"partition": Mock(next_offset=0, state_partitions=[state_partition])}
    end_offsets = {"partition": END_OFFSET, state_partition: 0}
    probe = LivenessProbe(Mock(end_offsets=AsyncMock(return_value=end_offsets)), Topic.FRAMES)
    asyncio.run(probe.probe_broker(tasks))
    with pytest.raises(StateTopicLostError):
        asyncio.run(probe.probe_broker(tasks))
