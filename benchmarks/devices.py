"""The time of each network on one CPU core and on CUDA. It needs only offnominal.models, and no Kafka.

python -m benchmarks.devices
"""

import sys
import time
from functools import partial

import numpy as np
import torch

from offnominal.models.compute import fork_seeded_rng, use_reproducible_compute
from offnominal.models.engines.scorer import OneClassScorer
from offnominal.models.lgad import Lgad, Series
from offnominal.models.ultrasonics.csdi import Csdi
from offnominal.models.ultrasonics.echo_anomaly import EchoAnomalyModel
from offnominal.models.ultrasonics.tof_picking import ENVELOPE_POINTS

SIGNAL_COUNT = 14
CLASS_COUNT = 6
REPEAT_COUNT = 5


def create_workloads(device):
    """Yield the name and the function of each workload, with networks on `device` and seeded random input."""
    rng = np.random.default_rng(0)

    def sample_noise(*shape):
        return rng.normal(size=shape).astype(np.float32)

    with fork_seeded_rng(0):
        scorer = OneClassScorer(SIGNAL_COUNT).to(device)
        lgad = Lgad(SIGNAL_COUNT, 1, CLASS_COUNT).to(device)
        echo_model = EchoAnomalyModel(ENVELOPE_POINTS).to(device)
        csdi = Csdi().to(device)

    for frame_count in (256, 4096, 65_536):
        residuals = sample_noise(frame_count, 5, SIGNAL_COUNT)
        yield f"KIL-AdaVAE, score {frame_count:,} frames", partial(scorer.compute_distances, residuals)
    training_sets = [sample_noise(row_count, SIGNAL_COUNT) for row_count in (50_000, 9000, 500)]
    yield "KIL-AdaVAE, train", partial(scorer.fit, *training_sets, 0, lambda: None)
    yield "KIL-AdaVAE, score 28,800 echoes", partial(echo_model.compute_errors, sample_noise(28_800, ENVELOPE_POINTS))

    series = [Series(np.arange(100.0), sample_noise(100, SIGNAL_COUNT), sample_noise(1)) for _ in range(300)]
    yield "LGAd, train", partial(lgad.fit, series, np.arange(len(series)) % CLASS_COUNT, 0)
    yield "LGAd, classify an episode", partial(lgad.predict, series[:1])

    yield "CSDI, first fit", partial(csdi.fit, sample_noise(44 * 600), 150, 0.02, 0)
    for line_count in (10, 90):
        series = np.where(sample_noise(line_count * 600) > 1, np.nan, sample_noise(line_count * 600))
        yield f"CSDI, impute {line_count} lines", partial(csdi.impute, series, 0)


def measure_milliseconds(workload):
    """Return the time of each repeat of `workload`, after one warm-up call."""
    durations = []
    for _ in range(1 + REPEAT_COUNT):
        start = time.perf_counter()
        workload()
        torch.cuda.synchronize()
        durations.append(1e3 * (time.perf_counter() - start))
    return np.array(durations[1:])


def main():
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n| workload | one core, ms | CUDA, ms | ratio |")
    for (name, cpu_workload), (_, cuda_workload) in zip(create_workloads("cpu"), create_workloads("cuda"), strict=True):
        cpu_ms = measure_milliseconds(cpu_workload)
        cuda_ms = measure_milliseconds(cuda_workload)
        ratios = cpu_ms / cuda_ms
        ratio_cell = f"{np.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"| {name} | {np.median(cpu_ms):,.1f} | {np.median(cuda_ms):,.1f} | {ratio_cell} |", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    with use_reproducible_compute():
        main()
