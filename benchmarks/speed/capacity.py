"""One worker's memory and state size, and the time to reject input that exceeds a limit."""

import os
import resource
import time
from pathlib import Path

import numpy as np

from benchmarks.speed import harness
from offnominal.agents.engines.frames import Frames
from offnominal.agents.topics import Topic, get_state_topic
from offnominal.daemon.demo import tube
from offnominal.daemon.kafka.file_producer import encode_block_records, encode_frame_records
from tests.support.kafka import read_records, write_records
from tests.support.polling import wait_until

MEMORY_HEADROOM_BYTES = 1 << 30


def replicate_flight(asset_count, seconds):
    """Yield the records of `asset_count` assets that all fly the first `seconds` of one flight."""
    frames = harness.get_live_frames()
    flight = frames.values[np.array(frames.assets) == frames.assets[0]][:seconds]
    assets = [f"engine-{index}" for index in range(asset_count)]
    for second, values in enumerate(flight):
        batch = Frames(assets, np.full(asset_count, 1.8e9 + second), np.tile(values, (asset_count, 1)))
        yield from encode_frame_records(batch, harness.get_columns())


def measure_footprint(topic, records, input_count):
    with harness.run_temporary_broker() as broker:
        harness.fill_topic(broker, topic, records)
        with harness.run_worker(broker) as worker:
            wait_until(lambda: worker.get_metric(f"{topic.name.lower()}_total") >= input_count, timeout=900)
            peak_mb = harness.read_peak_megabytes(worker.process)
        state_records = read_records(broker.address, get_state_topic(topic))
        sizes = {(record.partition, record.key): len(record.value or b"") for record in state_records}
        start = time.monotonic()
        with harness.run_worker(broker) as worker:
            restore_seconds = time.monotonic() - start
            restore_mb = harness.read_peak_megabytes(worker.process)
    state_mb = sum(sizes.values()) / 1e6
    return (
        f"{peak_mb:,.0f} MB; {state_mb:.3g} MB of state; restored in {restore_seconds:.1f} s, with {restore_mb:,.0f} MB"
    )


def measure_memory():
    for asset_count, seconds in ((1000, 200), (1000, 2000), (100_000, 5)):
        footprint = measure_footprint(Topic.FRAMES, replicate_flight(asset_count, seconds), asset_count * seconds)
        yield f"{asset_count:,} engines, a backlog of {seconds:,} s: {footprint}"
    for rig_count, line_count in ((1, 100), (1, 1000), (10, 100)):
        scans = [tube.simulate_scan(f"tube-{index}", line_count, [], 0, seed=index)[0] for index in range(rig_count)]
        rounds = zip(*(scan.blocks() for scan in scans), strict=True)
        blocks = [block for blocks in rounds for block in blocks if not block.header.end]  # The inspections stay open.
        ascan_count = sum(len(block.ascans) for block in blocks)
        footprint = measure_footprint(Topic.ASCANS, encode_block_records(blocks), ascan_count)
        yield f"{rig_count} rigs, a backlog of {line_count:,} lines: {footprint}"


def limit_address_space(process):
    page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[0])
    limit = page_count * os.sysconf("SC_PAGESIZE") + MEMORY_HEADROOM_BYTES
    resource.prlimit(process.pid, resource.RLIMIT_AS, (limit, limit))


def measure_rejections():
    scan, _ = tube.simulate_scan("tube", 5, [], 0, seed=0)
    block = next(scan.blocks()).to_bytes()
    cases = {
        "a record of 40 MB": (Topic.FRAMES, b'{"a":[' + b"0," * 20_000_000 + b"0]}"),
        "5 million levels of nesting": (Topic.FRAMES, b"[" * 5_000_000),
        "a line of a billion A-scans": (Topic.ASCANS, block.replace(b'line":720', b'line":1000000000', 1)),
        "a gap of a trillion A-scans": (Topic.ASCANS, block.replace(b'"first":0', b'"first":1000000000000', 1)),
    }
    with harness.run_temporary_broker() as broker, harness.run_worker(broker) as worker:
        limit_address_space(worker.process)
        for count, (name, (topic, value)) in enumerate(cases.items(), 1):
            write_records(broker.address, topic, [(b"key", value)], max_request_size=1 << 26, compression_type="zstd")
            start = time.monotonic()
            wait_until(lambda count=count: worker.get_metric("dead_letters_total") == count, timeout=10)
            yield f"{name}, with 1 GB of headroom: rejected in {time.monotonic() - start:.1f} s"
