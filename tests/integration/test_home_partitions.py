"""Claims, forwarding and reconciliation between partition tasks, each as if on a worker of its own."""

import asyncio
import math
from collections import Counter
from contextlib import AsyncExitStack

import numpy as np
import orjson
import pytest
import torch
from aiokafka import AIOKafkaProducer, TopicPartition

from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.handler import IDLE_TIMEOUT_SECONDS, FrameHandler
from offnominal.agents.json_codec import encode_json
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.agents.topics import Topic, get_forwarded_topic, get_homes_topic, get_state_topic
from offnominal.agents.ultrasonics.blocks import BlockHeader
from offnominal.agents.ultrasonics.handler import ScanHandler
from offnominal.daemon.demo import engines
from offnominal.daemon.demo.tube import SETUP
from offnominal.daemon.kafka.alert_log import read_open_engine_alerts
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.home_directory import HomeDirectory
from offnominal.daemon.kafka.partition_task import PartitionTask
from offnominal.daemon.kafka.topics import create_all_topics
from offnominal.daemon.metrics import Metrics
from offnominal.daemon.ultrasonics.scans import Scan
from tests.support.factories import build_key_value_pairs
from tests.support.faust_app import run_agents
from tests.support.flights import get_alerts
from tests.support.kafka import fetch_committed
from tests.support.scans import build_block_record

PARTITION_COUNT = 2
NO_COMMANDS = OperatorState({})
ASSET = "known-0"
FAULTY_FRAMES = engines.simulate_fleet([ASSET], 0, 1500, 4, {ASSET: engines.Fault("turbine erosion", 250, 480)})
FAULTY_RECORDS = build_key_value_pairs(FAULTY_FRAMES)


class Cluster:
    """Creates tasks of `topic`, and moves records between them as the daemon's loops would."""

    def __init__(self, clients, topic, agent, create_handler, stack):
        self.clients = clients
        self._topic = topic
        self._agent = agent
        self._create_handler = create_handler
        self._stack = stack
        self.directories = {}
        self._partitions = {}

    async def recover_task(self, partition, is_routed=True, **options):
        """A task that is not routed writes what release 0.3.0 wrote."""
        directory = None
        if is_routed:
            directory = HomeDirectory(self.clients, self._topic, PARTITION_COUNT)
            self._stack.push_async_callback(directory.close)
            await directory.load_claims()
        source = TopicPartition(self._topic.value, partition)
        task = PartitionTask(source, self._create_handler(), self._agent, self.clients, Metrics(list), directory)
        self._stack.push_async_callback(task.close)
        await task.recover_state(PARTITION_COUNT, **{"discard_damaged": False} | options)
        self.directories[task] = directory
        self._partitions[task] = partition
        return task

    async def write_records(self, topic, partition, records):
        async with AIOKafkaProducer(bootstrap_servers=self.clients.address) as producer:
            await asyncio.gather(*[await producer.send(str(topic), value, key, partition) for key, value in records])

    async def read_records(self, topic, partition=None, start_offset=0):
        records = await fetch_committed(self.clients.address, topic)
        return [record for record in records if partition in (None, record.partition) and record.offset >= start_offset]

    async def read_alert_states(self):
        return [orjson.loads(record.value)["state"] for record in await self.read_records(Topic.ALERTS)]

    async def process_input(self, task, records):
        partition = self._partitions[task]
        await self.write_records(self._topic, partition, records)
        await task.process_records(await self.read_records(self._topic, partition, task.next_offset))
        await task.write_checkpoint(NO_COMMANDS)

    async def process_forwarded(self, task):
        await asyncio.sleep(0.2)  # for the transaction markers
        topic = get_forwarded_topic(self._topic)
        messages = await self.read_records(topic, self._partitions[task], task.forwarded_offset)
        if messages:
            await task.process_forwarded(messages, messages[-1].offset + 1)
        await task.release_records(math.inf)
        await task.write_checkpoint(NO_COMMANDS)

    async def reconcile_alerts(self, task):
        assert task.needs_reconciliation
        published = await read_open_engine_alerts(self.clients)
        await self.directories[task].refresh_claims()
        await task.reconcile_alerts(published)


@pytest.fixture
def run_scenario(bootstrap_servers, model):
    clients = KafkaClientFactory(bootstrap_servers)
    handler_factories = {
        Topic.FRAMES: lambda: FrameHandler(model, ModelDriftDetector()),
        Topic.ASCANS: lambda: ScanHandler(torch.device("cpu")),
    }

    async def run_with_cluster(scenario, topic):
        await create_all_topics(clients, PARTITION_COUNT)
        async with run_agents(topic) as (agent,), AsyncExitStack() as stack:
            await scenario(Cluster(clients, topic, agent, handler_factories[topic], stack))

    return lambda scenario, topic=Topic.FRAMES: asyncio.run(run_with_cluster(scenario, topic))


def test_racing_claims_give_each_asset_one_home(run_scenario):
    assets = [f"engine-{index}" for index in range(30)]
    records = build_key_value_pairs(engines.simulate_fleet(assets, 0, 2, 4, {}))

    async def claim_concurrently(cluster):
        first, second = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await cluster.write_records(Topic.FRAMES, 0, records[:20])
        await cluster.write_records(Topic.FRAMES, 1, records[40:])
        fetches = [await cluster.read_records(Topic.FRAMES, partition) for partition in range(PARTITION_COUNT)]
        await asyncio.gather(first.process_records(fetches[0]), second.process_records(fetches[1]))
        assert sorted([*first.handler.list_entities(), *second.handler.list_entities()]) == sorted(assets)

    run_scenario(claim_concurrently)


def test_unkeyed_assets_get_homes_on_all_partitions(run_scenario):
    assets = [f"engine-{index}" for index in range(30)]
    records = [(None, value) for _, value in build_key_value_pairs(engines.simulate_fleet(assets, 0, 1, 4, {}))]

    async def send_to_one_partition(cluster):
        tasks = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await cluster.process_input(tasks[0], records)
        for task in tasks:
            await cluster.process_forwarded(task)
        asset_counts = [len(task.handler.list_entities()) for task in tasks]
        assert sum(asset_counts) == len(assets)
        assert min(asset_counts) >= 10

    run_scenario(send_to_one_partition)


def test_record_of_many_assets_is_scored_once_on_each_home(run_scenario):
    records = build_key_value_pairs(engines.simulate_fleet(["first", "second"], 0, 61, 4, {}))
    array = b"[%s, 7]" % b",".join(value for _, value in records[2:])

    async def split_array(cluster):
        first, second = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await cluster.process_input(first, records[:1])
        await cluster.process_input(second, [records[1], (records[1][0], array)])
        await cluster.process_forwarded(first)
        assert (first.handler.list_entities(), second.handler.list_entities()) == ({"first"}, {"second"})
        assert Counter(record.key for record in await cluster.read_records(Topic.SCORES)) == {b"first": 2, b"second": 2}
        assert len(await cluster.read_records(Topic.DEAD_LETTERS)) == 1

    run_scenario(split_array)


def test_expired_asset_gets_a_new_home(run_scenario):
    async def expire_asset(cluster):
        first, second = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await cluster.process_input(first, FAULTY_RECORDS[:5])
        first.add_idle_time(IDLE_TIMEOUT_SECONDS)
        await first.write_checkpoint(NO_COMMANDS)
        await cluster.process_input(second, FAULTY_RECORDS[5:10])
        assert (first.handler.list_entities(), second.handler.list_entities()) == (set(), {ASSET})

    run_scenario(expire_asset)


def test_checkpoints_without_a_directory_keep_one_state_for_each_asset(run_scenario):
    """Both partitions have the asset, as after a change of partitioner under release 0.3.0."""

    async def upgrade_checkpoints(cluster):
        await cluster.process_input(await cluster.recover_task(0, is_routed=False), FAULTY_RECORDS[:400])
        await cluster.process_input(await cluster.recover_task(1, is_routed=False), FAULTY_RECORDS[:5])
        assert await cluster.read_records(get_homes_topic(Topic.FRAMES)) == []
        first, second = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        for task in (first, second):
            await cluster.reconcile_alerts(task)
        assert await cluster.read_alert_states() == ["firing", "updated"]
        await cluster.process_input(second, FAULTY_RECORDS[400:])
        await cluster.process_forwarded(first)
        assert second.handler.list_entities() == set()
        assert await cluster.read_alert_states() == ["firing", "updated", "resolved"]

    run_scenario(upgrade_checkpoints)


@pytest.mark.parametrize("can_rebuild", [True, False])
def test_discarded_checkpoint_leaves_no_alert_without_an_owner(run_scenario, monkeypatch, can_rebuild):
    """The fault's frames were forwarded. An alert that the rebuilt state has stays open, and any other is resolved."""
    if not can_rebuild:
        monkeypatch.setattr("offnominal.daemon.kafka.state_rebuild.list_forwarded_records", lambda messages: [])

    async def discard_checkpoint(cluster):
        first, second = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await cluster.process_input(second, FAULTY_RECORDS[:200])
        await cluster.process_input(first, FAULTY_RECORDS[200:400])
        await cluster.process_forwarded(second)
        await cluster.write_records(get_state_topic(Topic.FRAMES), 1, [(b"junk", b"junk")])
        second = await cluster.recover_task(1, discard_damaged=True)
        await cluster.reconcile_alerts(second)
        expected_states = ["firing", "updated"] if can_rebuild else ["firing", "updated", "resolved"]
        assert await cluster.read_alert_states() == expected_states
        await cluster.process_input(second, FAULTY_RECORDS[490:])
        assert await cluster.read_alert_states() == ["firing", "updated", "resolved"]

    run_scenario(discard_checkpoint)


def test_alert_of_an_asset_that_no_partition_has_is_resolved_once(run_scenario, model):
    """Neither checkpoint has the asset, as when its partition is gone."""
    (firing, *_) = get_alerts(model, FAULTY_FRAMES)

    async def reconcile_concurrently(cluster):
        for partition in range(PARTITION_COUNT):
            await cluster.recover_task(partition, is_routed=False)
        await cluster.write_records(Topic.ALERTS, 1, [(ASSET.encode(), encode_json(firing))])
        tasks = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await asyncio.gather(*map(cluster.reconcile_alerts, tasks))
        assert await cluster.read_alert_states() == ["firing", "resolved"]
        assert await read_open_engine_alerts(cluster.clients) == []

    run_scenario(reconcile_concurrently)


@pytest.fixture
def blocks():
    """The keyless records of an inspection, one for each of its three lines."""
    line_length = SETUP.ascans_per_line
    header = BlockHeader(asset="tube", inspection="first", first=0, samples=192, dtype="int8", time=0, setup=SETUP)
    scan = Scan(header, np.random.default_rng(0).normal(0, 5, (3 * line_length, header.samples)))
    return [
        (None, build_block_record(scan, line * line_length, (line + 1) * line_length, end=line == 2).value)
        for line in range(3)
    ]


def test_inspection_continues_after_a_discarded_checkpoint(run_scenario, blocks):
    keyed_blocks = [(b"first", value) for _, value in blocks]

    async def discard_checkpoint(cluster):
        await cluster.process_input(await cluster.recover_task(0), keyed_blocks[:2])
        await cluster.write_records(get_state_topic(Topic.ASCANS), 0, [(b"junk", b"junk")])
        task = await cluster.recover_task(0, discard_damaged=True)
        assert task.handler.list_entities() == {"first"}
        await cluster.process_input(task, keyed_blocks[2:])
        traces = [orjson.loads(record.value) for record in await cluster.read_records(Topic.TRACES)]
        assert [trace["line"] for trace in traces] == [0, 1, 2]

    run_scenario(discard_checkpoint, Topic.ASCANS)


def test_blocks_on_two_partitions_make_one_inspection(run_scenario, blocks):
    async def scatter_blocks(cluster):
        first, second = [await cluster.recover_task(partition) for partition in range(PARTITION_COUNT)]
        await cluster.process_input(first, [blocks[0], blocks[2]])
        await cluster.process_input(second, [blocks[1]])
        await cluster.process_forwarded(first)
        await cluster.process_forwarded(second)
        assert [orjson.loads(record.value)["line"] for record in await cluster.read_records(Topic.TRACES)] == [0, 1, 2]
        assert await cluster.read_records(Topic.DEAD_LETTERS) == []

    run_scenario(scatter_blocks, Topic.ASCANS)
