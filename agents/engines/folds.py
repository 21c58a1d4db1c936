"""The choice between the two occurrences of a local time in the hour that repeats when daylight saving time ends.

The first occurrence is chosen unless it lies well before the asset's previous frame. Hourly data does not step back
but repeats a time, so there the second occurrence starts once a time has as many frames as the time before it had.
"""

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.jit import compile_kernel

MAX_LATE_FRACTION = 0.2  # of the repeated period; a shorter step back is a frame that is out of order


def create_fold_state(asset_count: int) -> Array:
    """Return the state of `asset_count` assets that have sent no frame. It is all zeros."""
    fields = [("time", "f8"), ("step", "f8"), ("frame_count", "i4"), ("previous_frame_count", "i4")]
    return np.zeros(asset_count, fields)


@compile_kernel
def resolve_folds(states: Array, slots: Array, times: Array, fold_seconds: Array) -> Array:
    """Return the Unix seconds of frames in order of arrival, and advance `states`.

    Args:
        states: From `create_fold_state`.
        slots: `(n,)`. The index in `states` of each frame's asset. A frame with a negative one keeps its time.
        times: `(n,)`. The first occurrence of each frame's local time, in Unix seconds.
        fold_seconds: `(n,)`. How much later its second occurrence is, or 0.
    """
    resolved = times.copy()
    for row, slot in enumerate(slots):
        if slot < 0:
            continue
        state = states[slot]
        fold = fold_seconds[row]
        is_hourly_repeat = (
            times[row] == state["time"]
            and state["step"] == fold
            and state["frame_count"] >= state["previous_frame_count"]
        )
        if is_hourly_repeat or state["time"] - times[row] > MAX_LATE_FRACTION * fold:
            resolved[row] += fold
        if resolved[row] != state["time"]:
            state["step"] = resolved[row] - state["time"]
            state["time"] = resolved[row]
            state["previous_frame_count"] = state["frame_count"]
            state["frame_count"] = 0
        state["frame_count"] += 1
    return resolved
