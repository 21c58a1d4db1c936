"""A fleet and a tube go through two workers to the pager's webhook, under injected faults.

No output or page may be lost or repeated, no page may end early, and no alert may stay open.

python -m benchmarks.delivery [--faults 100] [--assets 500] [--lines 480] [--seed 7]
"""

import math
import random
import tempfile
from pathlib import Path

import typer

from offnominal.daemon.engines.model_file import save_model
from tests.support import chaos
from tests.support.factories import train_on_toy_fleet

SECONDS_PER_FAULT = 100
MIN_DURATION_SECONDS = 1800


def print_counts(title, counts_by_output):
    print(f"\n{title:<24}{'expected':>10}{'lost':>8}{'unexpected':>12}")
    for name, counts in counts_by_output.items():
        print(f"{name:<24}{counts.expected:>10,}{counts.lost:>8,}{counts.unexpected:>12,}")


def run_benchmark(faults: int = 100, assets: int = 500, lines: int = 480, seed: int = 7):
    """Inject `faults` faults, each kind about equally often, while `assets` engines and a tube of `lines` are sent."""
    repetitions = math.ceil(faults / len(chaos.FAULTS))
    schedule = random.Random(seed).sample(chaos.FAULTS * repetitions, faults)
    duration_seconds = max(faults * SECONDS_PER_FAULT, MIN_DURATION_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        save_model(train_on_toy_fleet(range(5), seed=0), model_path)
        results = chaos.run_chaos_scenario(Path(directory), model_path, assets, duration_seconds, lines, schedule, seed)
    print_counts("This release", results.outputs)
    print_counts("Rule of release 0.3.0", results.release_rule)
    print('\nOf the "page ends", a lost one is left open, and an unexpected one came while its fault lasted.')
    raise typer.Exit(any(counts.lost or counts.unexpected for counts in results.outputs.values()))


if __name__ == "__main__":
    typer.run(run_benchmark)
