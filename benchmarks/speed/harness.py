"""The inputs, processes and output format that the speed benchmarks share."""

import asyncio
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np

import offnominal
from benchmarks import reference
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.embedded_broker import find_free_port, run_broker
from offnominal.daemon.kafka.file_producer import send_records
from tests.support.commands import COMMAND, run_command
from tests.support.daemon_process import run_daemon
from tests.support.factories import read_table_frames

REPEAT_COUNT = 3
SEED = 104  # The detector was not tuned on this seed.
# Healthy engines. Each fleet also has 34 with a fault.
SMALL_FLEET = 14
LARGE_FLEET = 366
TRAINING_FLAGS = [
    "--asset=engine",
    "--time=time",
    "--conditions=alt,MN,PLA,S2_Tt",
    "--healthy=healthy",
    "--learn-frames=1800",
]
ROOT = Path(__file__).parents[2]
CACHE_DIRECTORY = ROOT / "build/benchmarks"


def get_fleet_directory(healthy_count):
    """Return the directory of a fleet's history.csv.gz and live.csv.gz, which are simulated on first use."""
    directory = CACHE_DIRECTORY / f"fleet-{healthy_count}"
    if not (directory / "live_truth.csv").exists():
        reference.load_module("make_fleet").write(directory, SEED, healthy_count)
    return directory


@cache
def get_model_path():
    path = CACHE_DIRECTORY / "fleet.model"
    if not path.exists():
        run_command("train", get_fleet_directory(LARGE_FLEET) / "history.csv.gz", "--out", path, *TRAINING_FLAGS)
    return path


@cache
def get_columns():
    return offnominal.load_model(get_model_path()).columns


@cache
def get_live_frames():
    return read_table_frames(get_fleet_directory(LARGE_FLEET) / "live.csv.gz", get_columns())


def compile_kernels():
    """Fill numba's cache, so that no figure includes compilation."""
    with tempfile.TemporaryDirectory() as directory:
        run_command("backtest", get_model_path(), get_fleet_directory(SMALL_FLEET) / "live.csv.gz", "--out", directory)


def run_process(*arguments, **options):
    """Return the standard output of the process, or exit with its standard error if it fails."""
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=1800, **options)
    if result.returncode:
        sys.exit(result.stderr[-3000:])
    return result.stdout


def run_offnominal(*arguments, **options):
    return run_process(*COMMAND, *arguments, **options)


def run_baseline(script, *arguments, environment="baselines"):
    """Run `baselines/SCRIPT` in the virtual environment `.tools/ENVIRONMENT`, and return the last number it prints."""
    python = ROOT / ".tools" / environment / "bin/python"
    variables = os.environ | {"PYTHONPATH": str(Path(offnominal.__file__).parents[1])}
    script_path = Path(__file__).with_name("baselines") / script
    with tempfile.TemporaryDirectory() as directory:
        output = run_process(python, script_path, *arguments, cwd=directory, env=variables)
    return float(output.split()[-1])


@contextmanager
def run_temporary_broker():
    with tempfile.TemporaryDirectory() as directory, run_broker(Path(directory), find_free_port()) as broker:
        yield broker


@contextmanager
def run_worker(broker, **settings):
    with ExitStack() as stack:
        yield stack.enter_context(run_daemon(broker.address, "--model", get_model_path(), **settings))
        with redirect_stdout(None):  # `run_daemon` prints the log on exit.
            stack.close()


def fill_topic(broker, topic, records):
    """Send `records` at full speed, and return their count."""
    return asyncio.run(send_records(KafkaClientFactory(broker.address), topic, records, math.inf))


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def read_cpu_seconds(process):
    user_ticks, system_ticks = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def read_peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def format_range(values):
    """Return the median of `values` to three significant digits, and their range if there are several."""
    median = np.median(values)
    decimals = max(2 - math.floor(math.log10(median)), 0) if median > 0 else 0
    text = f"{median:,.{decimals}f}"
    if len(values) > 1:
        text += f" ({min(values):,.{decimals}f} to {max(values):,.{decimals}f})"
    return text


def format_comparison(runs, unit):
    """Yield a line for each name in `runs`, a list of figures by name. Ratios are to the first name, within a run."""
    first_name = next(iter(runs[0]))
    for name in runs[0]:
        line = f"{name}: {format_range([run[name] for run in runs])} {unit}"
        if name != first_name:
            line += f"; {format_range([run[name] / run[first_name] for run in runs])} times the first"
        yield line
