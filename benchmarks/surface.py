"""The error of the nominal surface under flaws with CSDI, and with its alternatives on the same partition.

python -m benchmarks.surface [SEED...]
"""

import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from benchmarks import reference
from benchmarks.tubes import inspect_ascans
from offnominal.models.compute import limit_to_one_thread
from offnominal.models.ultrasonics.csdi import Csdi

SCENARIO_NAMES = ("reference", "chatter", "severe_chatter", "machining_marks")
MIN_FLAW_DEPTH_UM = 20


def impute_zeros(csdi, series, seed):
    return np.nan_to_num(series)[None]


def impute_linearly(csdi, series, seed):
    observed = np.flatnonzero(np.isfinite(series))
    return np.interp(np.arange(len(series)), observed, series[observed])[None]


def replace_csdi(impute):
    return patch.multiple(Csdi, fit=lambda *arguments: None, impute=impute)


METHODS = {
    "Trend alone": ({}, lambda: replace_csdi(impute_zeros)),
    "Linear": ({}, lambda: replace_csdi(impute_linearly)),
    "DDPM": ({"imputer": "ddpm"}, nullcontext),
    "CSDI": ({}, nullcontext),
}
"""The setup fields of each method, and a factory of the context in which it runs."""


def measure_error_um(simulator, scan, setup_fields):
    """Return the mean absolute error of the nominal surface under the flaws of `scan`."""
    traces = inspect_ascans(simulator, scan["ascans"], **setup_fields).traces
    tof_us = np.concatenate([trace.tof_us for trace in traces])
    nominal_tof_us = np.concatenate([trace.nominal_tof_us for trace in traces])
    picker_offset_us = np.nanmedian((tof_us - scan["true_nominal_tof_us"])[scan["true_flaw_id"] == 0])
    error_us = np.abs(nominal_tof_us - picker_offset_us - scan["true_nominal_tof_us"])
    return np.nanmean(error_us[np.abs(scan["true_depth_um"]) > MIN_FLAW_DEPTH_UM]) / simulator.US_PER_UM


def main(seeds):
    limit_to_one_thread()
    simulator = reference.load_module("make_field_tube")
    print(f"| Scenario | {' | '.join(METHODS)} | CSDI below the trend |")
    for scenario_name in SCENARIO_NAMES:
        errors_um = dict.fromkeys(METHODS, 0.0)
        for seed in seeds:
            scan = simulator.simulate_scan(simulator.SCENARIOS[scenario_name], seed)
            for method, (setup_fields, create_context) in METHODS.items():
                with create_context():
                    errors_um[method] += measure_error_um(simulator, scan, setup_fields) / len(seeds)
        cells = " | ".join(f"{error_um:.2f}" for error_um in errors_um.values())
        print(f"| `{scenario_name}` | {cells} | {1 - errors_um['CSDI'] / errors_um['Trend alone']:.0%} |", flush=True)


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [1, 2, 3])
