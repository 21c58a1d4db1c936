"""Simulated flights of the toy engine, and shorthands for what the engine monitor reports on them."""

import math

import numpy as np

from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.frames import Frames
from offnominal.agents.engines.handler import FrameHandler
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.agents.timestamps import parse_timestamp
from offnominal.daemon.demo.engines import COLUMNS, FAULTS, simulate_fleet

START = 1_800_000_000
LEVER = COLUMNS.numbers.index("lever")
FAN = COLUMNS.numbers.index("fan_rpm")
FUEL = COLUMNS.numbers.index("fuel_kg_h")
EGT = COLUMNS.numbers.index("egt_k")
PRESSURE = COLUMNS.numbers.index("hpc_exit_kpa")
# The factor by which each fault multiplies each signal.
EROSION = 1 + np.array(FAULTS["turbine erosion"]) / 100
FOULING = 1 + np.array(FAULTS["compressor fouling"]) / 100


def simulate_engine(asset="known-0", seconds=1800, fault=None):
    return simulate_fleet([asset], START, seconds, 7, {asset: fault} if fault else {})


def select_frames(frames, rows):
    return Frames(np.array(frames.assets)[rows].tolist(), frames.times[rows], frames.values[rows])


def get_alerts(model, frames):
    return FleetMonitor(model).watch(frames).alerts


def get_firing_alerts(model, frames):
    return [alert for alert in get_alerts(model, frames) if alert.state == "firing"]


def get_elapsed_seconds(alert):
    return parse_timestamp(alert.time) - START


def get_seconds_to_page(alerts):
    return min(get_elapsed_seconds(alert) for alert in alerts if alert.severity == "critical")


def create_handler(model, chunks=None, silent_seconds=math.inf):
    """Return a `FrameHandler` that is restored from `chunks`, in which None marks a deleted key."""
    handler = FrameHandler(model, ModelDriftDetector(), silent_seconds)
    handler.restore({key: data for key, data in (chunks or {}).items() if data})
    return handler
