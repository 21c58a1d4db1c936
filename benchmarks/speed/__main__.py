"""Run every speed benchmark, or the named ones. The machine should be otherwise idle.

make benchmark PARTS="streaming live"
"""

import sys

from benchmarks.speed import backlog, capacity, clustering, commands, files, harness, inspections, latency
from offnominal.models.compute import use_reproducible_compute

PARTS = {
    "streaming": backlog.compare_stream_processors,
    "arrays": backlog.compare_record_sizes,
    "workers": backlog.compare_worker_counts,
    "ascans": inspections.compare_ascan_rates,
    "live": latency.measure_steady_load,
    "storm": latency.measure_alert_burst,
    "idle": latency.measure_idle_cpu,
    "rigs": latency.measure_mixed_load,
    "backtest": files.compare_backtests,
    "train": files.compare_training_schedules,
    "commands": commands.time_commands,
    "optics": clustering.compare_with_refit,
    "memory": capacity.measure_memory,
    "limits": capacity.measure_rejections,
}


def main(names):
    for name in names:
        if name not in PARTS:
            sys.exit(f"There is no part {name!r}; expected one of {', '.join(PARTS)}.")
    harness.compile_kernels()
    for name in names or PARTS:
        print(f"\n{name}", flush=True)
        for line in PARTS[name]():
            print(" ", line, flush=True)


if __name__ == "__main__":
    with use_reproducible_compute():
        main(sys.argv[1:])
