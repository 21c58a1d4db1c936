"""The ways in which gateways and historians deliver frames. Each function returns new `Frames`."""

import numpy as np

from offnominal.agents.engines.frames import Frames
from offnominal.daemon.demo.engines import Fault, simulate_fleet
from tests.support.flights import EGT, FUEL, START, select_frames

DAY = 86_400


def join_frames(*parts):
    times = np.concatenate([part.times for part in parts])
    return Frames([asset for part in parts for asset in part.assets], times, np.vstack([part.values for part in parts]))


def interleave_frames(*parts):
    """Alternate between `parts`, which keep their own order."""
    positions = np.concatenate([np.arange(len(part.times)) for part in parts])
    return select_frames(join_frames(*parts), np.argsort(positions, kind="stable"))


def delay_randomly(frames, max_seconds, seed=0):
    delays = np.random.default_rng(seed).uniform(0, max_seconds, len(frames.times))
    return select_frames(frames, np.argsort(frames.times + delays))


def shift_clock(frames, rows, seconds):
    times = frames.times.astype(float)
    times[rows] += seconds
    return frames._replace(times=times)


def split_samples(frames, *column_groups, lag_seconds=0):
    """Move each group of columns to frames of its own, which arrive `lag_seconds` after the remaining columns."""
    first = frames._replace(values=frames.values.copy())
    parts = [first]
    for columns in column_groups:
        values = np.full_like(frames.values, np.nan)
        values[:, columns] = frames.values[:, columns]
        first.values[:, columns] = np.nan
        parts.append(frames._replace(values=values))
    arrival_times = np.concatenate([frames.times, *[frames.times + lag_seconds] * len(column_groups)])
    return select_frames(join_frames(*parts), np.argsort(arrival_times, kind="stable"))


def coarsen_clock(frames, resolution_seconds):
    return frames._replace(times=frames.times // resolution_seconds * resolution_seconds)


def simulate_flight(day, fault=None, asset="known-0", seconds=1200):
    return simulate_fleet([asset], START + day * DAY, seconds, 20 + day, {asset: fault} if fault else {})


def simulate_mixed_deliveries():
    """Return the frames of five assets, which each have one fault and one kind of delivery."""
    fault = Fault("turbine erosion", 200, 400)
    flights = [simulate_flight(day, fault if day == 1 else None, seconds=600) for day in range(3)]
    jittered, ahead, split, coarse = (simulate_flight(0, fault, f"known-{number}", 600) for number in range(1, 5))
    return interleave_frames(
        join_frames(flights[0], flights[2], flights[1], flights[1]),
        delay_randomly(jittered, 5),
        shift_clock(ahead, slice(50, 150), 30 * DAY),
        split_samples(split, [FUEL, EGT], lag_seconds=2),
        coarsen_clock(coarse, 4),
    )
