"""Throughput on a backlog in a real broker. The daemon uses transactions, and checkpoints as often as the baselines."""

import time
import uuid
from collections import defaultdict
from contextlib import ExitStack
from itertools import batched
from typing import NamedTuple

import numpy as np

from benchmarks.speed import harness
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.file_producer import TimedRecord, encode_frame_records
from tests.support.polling import wait_until

WARM_UP_FRAMES = 150_000
FRAMES_PER_ARRAY = 100
MEASURED_FRACTION = 0.9  # Later, some partitions are empty.
SCRAPE_SECONDS = 2


class Cost(NamedTuple):
    """Microseconds for each frame or A-scan."""

    wall_us: float
    worker_cpu_us: float
    broker_cpu_us: float


def measure_backlog(broker, topic, total_count, worker_count=1, warm_up_count=WARM_UP_FRAMES):
    """Return the `Cost` of processing `topic`, after each worker has processed `warm_up_count` inputs."""
    metric = f"{topic.name.lower()}_total"
    # A new prefix gives each run empty state, on the same input topic.
    settings = {"topic_prefix": uuid.uuid4().hex, f"{topic.name.lower()}_topic": topic.value, "checkpoint_seconds": 5}

    def read_counters():
        processed_count = sum(worker.get_metric(metric) for worker in workers)
        worker_seconds = sum(harness.read_cpu_seconds(worker.process) for worker in workers)
        return processed_count, np.array([time.monotonic(), worker_seconds, harness.read_cpu_seconds(broker.process)])

    with ExitStack() as stack:
        workers = [stack.enter_context(harness.run_worker(broker, **settings)) for _ in range(worker_count)]
        wait_until(lambda: all(worker.get_metric(metric) >= warm_up_count for worker in workers))
        samples = [read_counters()]
        while samples[-1][0] < MEASURED_FRACTION * total_count:
            time.sleep(SCRAPE_SECONDS)
            samples.append(read_counters())
    first_count, first_seconds = samples[0]
    last_count, last_seconds = samples[-2]
    return Cost(*1e6 * (last_seconds - first_seconds) / (last_count - first_count))


def encode_live_frames():
    return encode_frame_records(harness.get_live_frames(), harness.get_columns())


def pack_into_arrays(records):
    """Yield records of `FRAMES_PER_ARRAY` frames each, from the assets in turn."""
    values_by_key = defaultdict(list)
    for record in records:
        values_by_key[record.key].append(record.value)
    batches_by_key = (batched(values, FRAMES_PER_ARRAY, strict=True) for values in values_by_key.values())
    for batches in zip(*batches_by_key, strict=True):
        for key, batch in zip(values_by_key, batches, strict=True):
            yield TimedRecord(0, key, b"[" + b",".join(batch) + b"]")


def compare_stream_processors():
    def measure_baseline(script, *arguments, frame_range=None):
        frame_range = frame_range or (WARM_UP_FRAMES, int(MEASURED_FRACTION * frame_count))
        environment = "bytewax" if script.startswith("bytewax") else "baselines"
        arguments = (broker.address, harness.get_model_path(), *frame_range, *arguments)
        return 1e6 * harness.run_baseline(script, *arguments, environment=environment)

    with harness.run_temporary_broker() as broker:
        frame_count = harness.fill_topic(broker, Topic.FRAMES, encode_live_frames())
        yield f"{frame_count:,} frames of {len(harness.get_columns().numbers)} numbers, one in each record"
        short_range = (WARM_UP_FRAMES, 3 * WARM_UP_FRAMES)
        runs = [
            {
                "offnominal": measure_backlog(broker, Topic.FRAMES, frame_count).worker_cpu_us,
                "Quix Streams": measure_baseline("quix_sink.py"),
                "Bytewax, state by partition": measure_baseline("bytewax_flow.py", "partition"),
                "Bytewax, state by asset": measure_baseline("bytewax_flow.py", "key", frame_range=short_range),
                "Faust, one event at a time": measure_baseline("faust_agent.py", frame_range=(1000, 4000)),
                "aiokafka and orjson alone": measure_baseline("bare_loop.py"),
            }
            for _ in range(harness.REPEAT_COUNT)
        ]
    yield from harness.format_comparison(runs, "CPU us a frame")


def compare_record_sizes():
    with harness.run_temporary_broker() as array_broker, harness.run_temporary_broker() as single_broker:
        frame_count = harness.fill_topic(single_broker, Topic.FRAMES, encode_live_frames())
        harness.fill_topic(array_broker, Topic.FRAMES, pack_into_arrays(encode_live_frames()))
        brokers = {f"{FRAMES_PER_ARRAY} frames a record": array_broker, "one frame a record": single_broker}
        runs = [
            {name: measure_backlog(broker, Topic.FRAMES, frame_count).worker_cpu_us for name, broker in brokers.items()}
            for _ in range(harness.REPEAT_COUNT)
        ]
    yield from harness.format_comparison(runs, "CPU us a frame")


def compare_worker_counts():
    runs = []
    broker_loads = []
    with harness.run_temporary_broker() as broker:
        frame_count = harness.fill_topic(broker, Topic.FRAMES, encode_live_frames())
        for _ in range(harness.REPEAT_COUNT):
            two_workers = measure_backlog(broker, Topic.FRAMES, frame_count, worker_count=2)
            one_worker = measure_backlog(broker, Topic.FRAMES, frame_count)
            runs.append({"two workers": two_workers.wall_us, "one worker": one_worker.wall_us})
            broker_loads.append(two_workers.broker_cpu_us / two_workers.wall_us)
    yield from harness.format_comparison(runs, "us of wall time a frame")
    yield f"with two workers, the broker used {harness.format_range(broker_loads)} of a core"
