"""The agents in a running Faust application, without a broker."""

import asyncio
import threading
import weakref

import pytest

from offnominal.agents.events import RecordBatch, RestoreRequest
from offnominal.agents.faust_agents import AgentClient
from offnominal.agents.topics import INPUT_TOPICS, Topic
from offnominal.daemon.faust_app import AgentApp
from tests.support.factories import Record
from tests.support.faust_app import run_agents
from tests.support.handlers import RecordingHandler


class FailingHandler(RecordingHandler):
    def restore(self, chunks):
        raise KeyError("state")


class BlockingHandler(RecordingHandler):
    def __init__(self):
        super().__init__()
        self.release_event = threading.Event()

    def restore(self, chunks):
        assert self.release_event.wait(10)
        return threading.current_thread().name


def build_batch(handler, offset):
    return RecordBatch(handler, [Record(b"value", offset)], requires_key=False)


def test_each_input_topic_has_a_named_agent(tmp_path):
    async def get_agent_names():
        app = AgentApp(str(tmp_path))
        for topic in INPUT_TOPICS:
            AgentClient(app, topic)
        return set(app.agents)

    assert asyncio.run(get_agent_names()) == {"frames_agent", "ascans_agent", "episodes_agent", "alerts_agent"}


def test_events_are_processed_in_order():
    handler = RecordingHandler()

    async def send_batches():
        async with run_agents(Topic.FRAMES) as (agent,):
            return await asyncio.gather(*(agent.send_event(build_batch(handler, offset)) for offset in range(5)))

    outputs = asyncio.run(send_batches())
    assert handler.calls == [("handle", [offset]) for offset in range(5)]
    assert [output.records[0].value for output in outputs] == list(range(5))


def test_handler_exception_reaches_only_its_sender():
    async def send_failing_event():
        async with run_agents(Topic.FRAMES) as (agent,):
            with pytest.raises(KeyError, match="state"):
                await agent.send_event(RestoreRequest(FailingHandler(), {}))
            assert (await agent.send_event(build_batch(RecordingHandler(), 0))).records

    asyncio.run(send_failing_event())


def test_busy_agent_does_not_block_another():
    handler = BlockingHandler()

    async def send_to_both_agents():
        async with run_agents(Topic.EPISODES, Topic.FRAMES) as (episodes, frames):
            blocked_request = asyncio.create_task(episodes.send_event(RestoreRequest(handler, {})))
            await frames.send_event(build_batch(RecordingHandler(), 0))
            assert not blocked_request.done()
            handler.release_event.set()
            return await blocked_request

    assert asyncio.run(send_to_both_agents()).startswith("episodes")


def test_agent_continues_after_a_sender_is_cancelled():
    handler = BlockingHandler()

    async def cancel_sender():
        async with run_agents(Topic.FRAMES) as (agent,):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(agent.send_event(RestoreRequest(handler, {})), 0.01)
            handler.release_event.set()
            assert (await asyncio.wait_for(agent.send_event(build_batch(handler, 0)), 10)).records

    asyncio.run(cancel_sender())


def test_agent_keeps_no_reference_to_a_handler():
    async def release_handler():
        async with run_agents(Topic.FRAMES) as (agent,):
            handler = RecordingHandler()
            reference = weakref.ref(handler)
            await agent.send_event(build_batch(handler, 0))
            del handler
            async with asyncio.timeout(5):
                while reference():
                    await asyncio.sleep(0.01)

    asyncio.run(release_handler())
