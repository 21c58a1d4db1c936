"""The wall time of each command, reader and page, including startup, at a typical size and at ten times that.

Every engine of the fleet has a fault at the same time.
"""

import gzip
import re
import tempfile
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import orjson

from benchmarks.speed import harness
from offnominal.agents.topics import Topic
from offnominal.daemon.demo import engines, tube
from offnominal.daemon.kafka.embedded_broker import find_free_port
from offnominal.daemon.processes import run_child_process
from offnominal.daemon.ultrasonics.scans import read_scan
from tests.support.commands import COMMAND
from tests.support.factories import build_table, read_table_frames
from tests.support.kafka import read_values
from tests.support.polling import wait_until

LIVE_ENGINES = 100
LIVE_SECONDS = 600
TRAINING_ENGINES = 16
SCAN_LINES = 100
FILE_COMMANDS = [
    "--help",
    "train history.csv --out model --time=time --asset=engine --conditions=altitude_m,mach,lever --learn-frames=200",
    "describe model",
    "backtest model live.csv --out results",
    "compare model model live.csv",
    "train-classifier model results/episodes.jsonl --out classifier",
    "inspect tube.npy --out inspected",
]


class StepTimer:
    def __init__(self):
        self.seconds_by_step = defaultdict(list)

    @contextmanager
    def time_step(self, name):
        start = time.monotonic()
        yield
        self.seconds_by_step[name].append(time.monotonic() - start)

    def time_command(self, directory, command_line):
        arguments = command_line.split()
        with self.time_step(f"`{arguments[0]}`"):
            harness.run_offnominal(*arguments, cwd=directory)


def fetch_page(port, path):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
        return response.read().decode()
    return ""


def sum_metric(port, name):
    return sum(map(float, re.findall(rf"^offnominal_{name}\b\S* (\S+)", fetch_page(port, "/metrics"), re.MULTILINE)))


def has_no_lag(port):
    time.sleep(2)  # the interval at which the daemon samples its lag
    return sum_metric(port, "lag_records") == 0


def write_inputs(directory, scale):
    training_assets = [f"known-{index}" for index in range(scale * TRAINING_ENGINES)]
    history = engines.simulate_fleet(training_assets, 0, 4500, 0, {})
    build_table(history, engines.COLUMNS).write_csv(directory / "history.csv", float_precision=4)

    assets = [f"engine-{index}" for index in range(scale * LIVE_ENGINES)]
    fault_names = list(engines.FAULTS)
    faults = {asset: engines.Fault(fault_names[index % 2], 300, 450) for index, asset in enumerate(assets)}
    table = build_table(engines.simulate_fleet(assets, 1_800_000_000, LIVE_SECONDS, 1, faults), engines.COLUMNS)
    table.write_csv(directory / "live.csv", float_precision=4)
    (directory / "live.csv.gz").write_bytes(gzip.compress((directory / "live.csv").read_bytes(), 1))
    table.write_ndjson(directory / "live.jsonl")
    table.write_parquet(directory / "live.parquet")
    table[: len(table) // 20].write_excel(directory / "live.xlsx")

    notches = [tube.Notch(line, 7 * line % 700, 4, 8, 200) for line in range(10, scale * SCAN_LINES - 10, 10)]
    scan, _ = tube.simulate_scan("tube", scale * SCAN_LINES, notches, 0, seed=0)
    np.save(directory / "tube.npy", scan.ascans)
    np.savez(directory / "tube.npz", scan.ascans)
    (directory / "acquisition.json").write_text(tube.SETUP.model_dump_json())


def time_file_steps(timer, directory):
    for name in ("live.csv", "live.csv.gz", "live.jsonl", "live.parquet", "live.xlsx"):
        with timer.time_step(f"read {name}"):
            read_table_frames(directory / name, engines.COLUMNS)
    for name in ("tube.npy", "tube.npz"):
        with timer.time_step(f"read {name}"):
            sum(block.ascans.sum() for block in read_scan(directory / name, None).blocks())
    for command_line in FILE_COMMANDS:
        timer.time_command(directory, command_line)


def time_kafka_steps(timer, directory, frame_count):
    metrics_port = find_free_port()
    dashboard_port = find_free_port()
    with ExitStack() as stack:
        log_file = stack.enter_context(tempfile.TemporaryFile())
        with timer.time_step("`broker`, until it listens"):
            broker = stack.enter_context(harness.run_temporary_broker())
        broker_flag = f"--broker={broker.address}"
        timer.time_command(directory, f"send live.csv --model model {broker_flag}")

        with timer.time_step("`run`, until it is ready"):
            command = [*COMMAND, "run", broker_flag, "--model=model", f"--http-port={metrics_port}"]
            stack.enter_context(run_child_process(command, log_file, directory))
            wait_until(lambda: fetch_page(metrics_port, "/readyz"))
        with timer.time_step("`run`, from then until every frame is scored"):
            wait_until(lambda: sum_metric(metrics_port, "frames_total") >= frame_count, timeout=900)
        with timer.time_step("`run`, from then until every episode has a type"):
            wait_until(lambda: has_no_lag(metrics_port), timeout=900)
        with timer.time_step("`/metrics`"):
            fetch_page(metrics_port, "/metrics")

        type_id = read_values(broker.address, Topic.FAULT_TYPES)[0]["id"]
        for command_line in ("alerts", "assets", "types", f"name-type {type_id} wear"):
            timer.time_command(directory, f"{command_line} {broker_flag}")

        with timer.time_step("`watch`, until it shows assets"):
            command = [*COMMAND, "watch", broker_flag, f"--port={dashboard_port}"]
            stack.enter_context(run_child_process(command, log_file))
            wait_until(lambda: orjson.loads(fetch_page(dashboard_port, "/state") or "{}").get("assets"))
        with timer.time_step("`watch`, one page update"):
            fetch_page(dashboard_port, "/state")


def time_commands():
    timer = StepTimer()
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(Path(directory), scale)
            time_file_steps(timer, Path(directory))
            time_kafka_steps(timer, Path(directory), scale * LIVE_ENGINES * LIVE_SECONDS)
    for step, (typical_seconds, large_seconds) in timer.seconds_by_step.items():
        yield f"| {step} | {typical_seconds:.2g} | {large_seconds:.3g} |"
