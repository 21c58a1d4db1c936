"""A-scans a second after warm-up: from a file to trace.csv, through Kafka, and for PyPOTS's CSDI."""

import tempfile
import time
from pathlib import Path

import torch

from benchmarks import reference
from benchmarks.speed import harness
from benchmarks.speed.backlog import MEASURED_FRACTION, measure_backlog
from offnominal.agents.topics import Topic
from offnominal.daemon.kafka.file_producer import encode_block_records
from offnominal.daemon.ultrasonics.file_inspection import inspect_blocks
from offnominal.daemon.ultrasonics.output_files import write_output_files
from offnominal.daemon.ultrasonics.scans import read_scan

REVOLUTION_COUNT = 200
WARM_UP_FRACTION = 0.2  # It includes the first fit of the networks.


def measure_file_rate(scan):
    block_times = []
    outputs = inspect_blocks(scan, [], torch.device("cpu"), lambda _: block_times.append(time.monotonic()))
    with tempfile.TemporaryDirectory() as directory:
        write_output_files(scan, outputs, Path(directory))
    first = int(WARM_UP_FRACTION * len(block_times))
    last = int(MEASURED_FRACTION * len(block_times))
    ascan_count = len(scan.ascans) * (last - first) / len(block_times)
    return ascan_count / (block_times[last] - block_times[first])


def measure_kafka_rate(broker, ascan_count):
    return (
        1e6 / measure_backlog(broker, Topic.ASCANS, ascan_count, warm_up_count=WARM_UP_FRACTION * ascan_count).wall_us
    )


def compare_ascan_rates():
    directory = harness.CACHE_DIRECTORY / "tube"
    if not (directory / "true_flaws.csv").exists():
        reference.load_module("make_tube").write(directory, harness.SEED, REVOLUTION_COUNT)
    scan = read_scan(directory / "ascans.npy", None)
    with harness.run_temporary_broker() as broker:
        harness.fill_topic(broker, Topic.ASCANS, encode_block_records(scan.blocks()))
        runs = [
            {
                "inspect": measure_file_rate(scan),
                "through Kafka": measure_kafka_rate(broker, len(scan.ascans)),
                "PyPOTS, sampling alone": harness.run_baseline("pypots_csdi.py"),
            }
            for _ in range(harness.REPEAT_COUNT)
        ]
    yield from harness.format_comparison(runs, "A-scans a second")
