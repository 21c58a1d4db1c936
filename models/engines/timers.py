"""Event-time timers that screening, episodes and data alerts share. All values are in seconds."""

from offnominal.models.engines.config import TimingConfig
from offnominal.models.jit import compile_kernel

FIRST_FRAME_SECONDS = 1e-6


@compile_kernel
def compute_frame_duration(interval: float, timing: TimingConfig) -> float:
    """Return the time that a frame adds to a timer, given the `interval` since the asset's previous frame."""
    if timing.is_frame_based:
        return timing.period_seconds
    return min(max(interval, 0.0), timing.max_frame_seconds)


@compile_kernel
def update_debounce_timer(seconds: float, is_set: bool, duration: float) -> float:
    """Return the timer `seconds` advanced by a frame's `duration` if the condition `is_set`, otherwise 0.

    The first frame counts as `FIRST_FRAME_SECONDS`, so one frame cannot reach a timeout, however long it is.
    """
    if not is_set:
        return 0.0
    return seconds + duration if seconds else FIRST_FRAME_SECONDS


@compile_kernel
def update_leaky_bucket(level: float, change: float, capacity: float) -> float:
    """Return `level + change`, clipped to the range from 0 to `capacity`."""
    return min(max(level + change, 0.0), capacity)
