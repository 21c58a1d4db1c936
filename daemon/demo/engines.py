"""A simple turbofan simulator: a standard atmosphere, power laws in the lever position, unit offsets and noise."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.frames import Columns, Frames
from offnominal.models.arrays import Array


class SignalModel(NamedTuple):
    """A signal is `full_power_value` times each of three ratios to sea-level full power, raised to its exponent."""

    full_power_value: float
    lever_exponent: float
    temperature_exponent: float
    pressure_exponent: float
    relative_noise_std: float


class Fault(NamedTuple):
    """The fault `name`, a key of `FAULTS`, from `start` to `end` in seconds after the first simulated frame."""

    name: str
    start: int
    end: int


GAS_PATH = {
    "fan_rpm": SignalModel(5200, 0.45, 0.5, 0, 0.001),
    "core_rpm": SignalModel(14800, 0.15, 0.5, 0, 0.001),
    "fuel_kg_h": SignalModel(3900, 1.3, 0.6, 1, 0.004),
    "egt_k": SignalModel(1120, 0.3, 0.95, 0, 0.002),
    "hpc_exit_kpa": SignalModel(3200, 0.9, 0, 1, 0.002),
    "hpc_exit_k": SignalModel(840, 0.25, 1, 0, 0.002),
}
FAULTS = {
    "turbine erosion": (0, -0.8, 2.0, 1.8, -1.0, -0.3),
    "compressor fouling": (0, 0.9, 1.2, 0.8, -0.6, 1.5),
}
"""The change of each signal of `GAS_PATH`, in percent."""
COLUMNS = Columns("time", "engine", ["altitude_m", "mach", "lever"], list(GAS_PATH))

FLIGHT_SECONDS = 600
UNIT_OFFSET_STD = 0.004
"""The relative, constant difference between engines."""
WEATHER_AMPLITUDE = 0.002
"""The relative variation of air temperature. No condition measures it, so it correlates the residuals."""
WEATHER_SECONDS_PER_RADIAN = 150
MAX_PHASE_RADIANS = 7

# The troposphere of the International Standard Atmosphere, and isentropic compression of air (gamma = 1.4).
RELATIVE_LAPSE_RATE_PER_M = 2.2558e-5
BAROMETRIC_EXPONENT = 5.256
RAM_TEMPERATURE_COEFFICIENT = 0.2
RAM_PRESSURE_EXPONENT = 3.5


def _simulate_flight(rng: np.random.Generator) -> Array:
    """Return the conditions of one climb, cruise and descent, with shape `(FLIGHT_SECONDS, 3)`."""
    progress = np.linspace(0, 1, FLIGHT_SECONDS)
    relative_altitude = np.interp(progress, xp=[0, 0.3, 0.7, 1], fp=[0.05, 1, 1, 0.05])
    lever_settings = np.array([0.95, 0.8, 0.8, 0.55]) + rng.uniform(-0.04, 0.04)
    lever = np.interp(progress, xp=[0.3, 0.35, 0.7, 0.75], fp=lever_settings)
    lever_ripple = 0.02 * np.sin(40 * progress + rng.uniform(0, MAX_PHASE_RADIANS))
    cruise_mach_increase = rng.uniform(0.48, 0.55)
    cruise_altitude_m = rng.uniform(9000, 11000)
    mach = 0.25 + relative_altitude * cruise_mach_increase
    return np.column_stack([relative_altitude * cruise_altitude_m, mach, lever + lever_ripple])


def _simulate_engine(name: str, seconds: int, fault: Fault | None, rng: np.random.Generator) -> Array:
    """Return one engine's conditions and signals, with shape `(seconds, len(COLUMNS.numbers))`."""
    flights = [_simulate_flight(rng) for _ in range(math.ceil(seconds / FLIGHT_SECONDS))]
    conditions = np.vstack(flights)[:seconds]
    altitude_m, mach, lever = conditions.T
    ambient_ratio = 1 - RELATIVE_LAPSE_RATE_PER_M * altitude_m
    ram_ratio = 1 + RAM_TEMPERATURE_COEFFICIENT * mach**2
    weather_phase = np.arange(seconds) / WEATHER_SECONDS_PER_RADIAN + rng.uniform(0, MAX_PHASE_RADIANS)
    temperature_ratio = ambient_ratio * ram_ratio * (1 + WEATHER_AMPLITUDE * np.sin(weather_phase))
    pressure_ratio = ambient_ratio**BAROMETRIC_EXPONENT * ram_ratio**RAM_PRESSURE_EXPONENT

    full_power_values, *exponents, noise_stds = np.array(list(GAS_PATH.values())).T
    ratios = np.column_stack([lever, temperature_ratio, pressure_ratio])
    signals = full_power_values * np.exp(np.log(ratios) @ np.array(exponents))
    unit_rng = np.random.default_rng(list(name.encode()))
    signals *= 1 + unit_rng.normal(0, UNIT_OFFSET_STD, len(GAS_PATH))
    signals *= 1 + noise_stds * rng.normal(size=signals.shape)
    if fault:
        signals[fault.start : fault.end] *= 1 + np.array(FAULTS[fault.name]) / 100
    return np.hstack([conditions, signals])


def simulate_fleet(engines: list[str], start: int, seconds: int, seed: int, faults: Mapping[str, Fault]) -> Frames:
    """Return one frame per second from each engine, in time order, with the columns of `COLUMNS`.

    Args:
        engines: The asset names. An engine's constant offsets depend only on its name.
        start: The Unix time of the first frames.
        seconds: The number of frames from each engine.
        seed: Seeds the flights and the noise.
        faults: The fault of each engine that has one, by name.
    """
    rng = np.random.default_rng(seed)
    values = [_simulate_engine(name, seconds, faults.get(name), rng) for name in engines]
    times = np.repeat(start + np.arange(float(seconds)), len(engines))
    return Frames(engines * seconds, times, np.stack(values, axis=1).reshape(len(times), -1))
