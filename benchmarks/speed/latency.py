"""Alert latency and CPU load of a daemon with default settings, fed in real time.

The producer, the alert consumer and the broker share its machine.
"""

import asyncio
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import orjson
import polars as pl

from benchmarks.speed import harness
from offnominal.agents.timestamps import parse_timestamp
from offnominal.agents.topics import Topic
from offnominal.daemon.demo import tube
from offnominal.daemon.kafka.client_factory import KafkaClientFactory, open_client
from offnominal.daemon.kafka.file_producer import TimedRecord, encode_block_records, send_records

WARM_UP_SECONDS = 25
MEASURED_SECONDS = 60  # two checkpoints, and one score message for each engine
TOTAL_SECONDS = WARM_UP_SECONDS + MEASURED_SECONDS
TICKS_PER_SECOND = 50
SCRAPE_SECONDS = 15
FLIGHT_COUNT = 101
FLIGHT_START_ROW = 400
RIG_LINES_PER_SECOND = 5
IDLE_INTERVAL_SECONDS = 30


class EncodedFlight(NamedTuple):
    """For each second, the numeric fields of a JSON frame, without its opening brace."""

    healthy: list[bytes]
    faulty: list[bytes]


def encode_flights():
    """Return parts of healthy flights. In the faulty copies, the last three signals are 10% higher."""
    frames = harness.get_live_frames()
    column_names = harness.get_columns().numbers
    truth = pl.read_csv(harness.get_fleet_directory(harness.LARGE_FLEET) / "live_truth.csv")
    assets = np.array(frames.assets)
    fault_gains = np.ones(len(column_names))
    fault_gains[-3:] = 1.1

    def encode_rows(values):
        return [orjson.dumps(dict(zip(column_names, row, strict=True)))[1:] for row in values.round(3).tolist()]

    flights = []
    for asset in truth.filter(kind="none")["engine"][:FLIGHT_COUNT]:
        values = frames.values[assets == asset][FLIGHT_START_ROW : FLIGHT_START_ROW + TOTAL_SECONDS]
        flights.append(EncodedFlight(encode_rows(values), encode_rows(values * fault_gains)))
    return flights


def generate_records(flights, engine_count, onsets):
    """Yield frames stamped with their scheduled send time, so that a late producer counts against the daemon."""
    start = time.time()
    for tick in range(TOTAL_SECONDS * TICKS_PER_SECOND):
        second = tick // TICKS_PER_SECOND
        send_time = start + tick / TICKS_PER_SECOND
        for engine in range(tick % TICKS_PER_SECOND, engine_count, TICKS_PER_SECOND):
            flight = flights[engine % len(flights)]
            rows = flight.faulty if second >= onsets.get(engine, np.inf) else flight.healthy
            value = b'{"time":%.3f,"engine":"%d",%s' % (send_time, engine, rows[second])
            yield TimedRecord(send_time, b"%d" % engine, value)


async def collect_latencies(clients, latencies_ms):
    consumer = clients.create_consumer()
    consumer.subscribe([Topic.ALERTS.value])
    async with open_client(consumer):
        async for record in consumer:
            alert = orjson.loads(record.value)
            if alert["kind"] != "flaw" and alert["state"] == "firing":
                latencies_ms.append(1e3 * (time.time() - parse_timestamp(alert["time"])))


async def measure_cpu_fraction(worker):
    await asyncio.sleep(WARM_UP_SECONDS)
    start_seconds = harness.read_cpu_seconds(worker.process)
    for _ in range(MEASURED_SECONDS // SCRAPE_SECONDS):
        await asyncio.gather(asyncio.to_thread(worker.get, "/metrics"), asyncio.sleep(SCRAPE_SECONDS))
    return (harness.read_cpu_seconds(worker.process) - start_seconds) / MEASURED_SECONDS


async def stream_inputs(broker, worker, frame_records, scans):
    """Send the inputs in real time, and return the figures by name."""
    clients = KafkaClientFactory(broker.address)
    latencies_ms = []
    collector = asyncio.create_task(collect_latencies(clients, latencies_ms))
    producers = [send_records(clients, Topic.FRAMES, frame_records, speed=1)]
    producers += [send_records(clients, Topic.ASCANS, encode_block_records(scan.blocks()), speed=1) for scan in scans]
    cpu_fraction, *_ = await asyncio.gather(measure_cpu_fraction(worker), *producers)
    collector.cancel()
    await asyncio.wait([collector])
    return {
        "fraction of a core": cpu_fraction,
        "peak memory, MB": harness.read_peak_megabytes(worker.process),
        "alerts": len(latencies_ms),
        "latency from frame to committed alert, median ms": np.median(latencies_ms),
        "latency, 99th percentile ms": np.percentile(latencies_ms, 99),
    }


def measure_load(engine_count, onsets, scans=(), repeat_count=1):
    """`onsets` has the second at which each faulty engine's fault begins, by engine index."""
    flights = encode_flights()
    values_by_name = defaultdict(list)
    for _ in range(repeat_count):
        with harness.run_temporary_broker() as broker, harness.run_worker(broker) as worker:
            figures = asyncio.run(stream_inputs(broker, worker, generate_records(flights, engine_count, onsets), scans))
        for name, value in figures.items():
            values_by_name[name].append(value)
    yield f"{engine_count:,} engines at 1 Hz, {len(onsets):,} faults, {len(scans)} rigs"
    for name, values in values_by_name.items():
        yield f"{name}: {harness.format_range(values)}"


def draw_onsets(engine_count, fault_count):
    rng = np.random.default_rng(0)
    seconds = rng.integers(WARM_UP_SECONDS, TOTAL_SECONDS - 3, fault_count).tolist()
    return dict(zip(rng.permutation(engine_count)[:fault_count].tolist(), seconds, strict=True))


def measure_steady_load():
    return measure_load(10_000, draw_onsets(10_000, 200), repeat_count=harness.REPEAT_COUNT)


def measure_alert_burst():
    return measure_load(10_000, dict.fromkeys(range(2000), WARM_UP_SECONDS))


def measure_mixed_load():
    line_count = RIG_LINES_PER_SECOND * TOTAL_SECONDS
    scans = [tube.simulate_scan(f"tube-{index}", line_count, [], 0, seed=index)[0] for index in range(4)]
    return measure_load(200, draw_onsets(200, 200), scans)


def measure_idle_cpu():
    with harness.run_temporary_broker() as broker, harness.run_worker(broker) as worker:
        time.sleep(5)
        cpu_seconds = [harness.read_cpu_seconds(worker.process)]
        for _ in range(harness.REPEAT_COUNT):
            time.sleep(IDLE_INTERVAL_SECONDS)
            cpu_seconds.append(harness.read_cpu_seconds(worker.process))
    yield f"percent of a core: {harness.format_range(100 * np.diff(cpu_seconds) / IDLE_INTERVAL_SECONDS)}"
