"""What the stream-processing baselines share.

Each runs as `SCRIPT BROKER MODEL WARM_UP_FRAMES TOTAL_FRAMES`, and prints the CPU seconds of a frame after the warm-up.
"""

import gc
import os
import sys
import time
from functools import cache
from pathlib import Path

BROKER = sys.argv[1]
MODEL_PATH = Path(sys.argv[2])
WARM_UP_FRAMES = int(sys.argv[3])
TOTAL_FRAMES = int(sys.argv[4])
TOPIC = "offnominal.frames"
CHECKPOINT_SECONDS = 5
BATCH_SIZE = 8192

_samples = [(0, 0.0)]  # the cumulative frame count and CPU time


def _tune_memory_like_daemon():
    gc.freeze()
    gc.set_threshold(100_000)
    bytes(30 << 20)


def count_frames(frame_count):
    """Record `frame_count` more processed frames. At `TOTAL_FRAMES`, print the result and end the process."""
    previous_count, _ = _samples[-1]
    if previous_count == 0:
        _tune_memory_like_daemon()
    last_count = previous_count + frame_count
    last_seconds = time.process_time()
    _samples.append((last_count, last_seconds))
    if last_count >= TOTAL_FRAMES:
        first_count, first_seconds = next((count, seconds) for count, seconds in _samples if count >= WARM_UP_FRAMES)
        print(f"\n{(last_seconds - first_seconds) / (last_count - first_count)}", file=sys.__stdout__, flush=True)
        os._exit(0)


@cache
def _load_shared_state():
    from offnominal.agents.engines.drift import ModelDriftDetector
    from offnominal.daemon.engines.model_file import load_model
    from offnominal.models.compute import limit_to_one_thread

    limit_to_one_thread()
    return load_model(MODEL_PATH), ModelDriftDetector()


def create_handler():
    """Return the daemon's frame handler. A baseline runs neither the catalogue nor the metrics."""
    from offnominal.agents.engines.handler import FrameHandler

    return FrameHandler(*_load_shared_state())
