"""A fixed-size record of the frames that an asset has had scored, by which a repeat is recognized.

It holds the fingerprints of the latest frames, and the periods of time that have been scored, as segments. A segment
has the fingerprint of its first frame, its anchor. A frame that matches an anchor verifies that its segment is being
sent again. Frames that pass an anchor without a match are other data with the same times, so a clock was wrong.

When the segments run out, two neighbours are joined. The gaps that are longest for their age are kept, so that a late
run is known to be new. Within runs, a segment's length grows with its age.
"""

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.jit import compile_kernel, inline_kernel

RECENT_FRAMES = 64
MAX_SEGMENTS = 40
MAX_LONG_GAPS = 24  # those over the reorder tolerance
ANCHOR_INTERVAL_FRAMES = 32
MAX_STEP_PERIODS = 2.5  # a longer step between two frames is a gap
MIN_GAP_SECONDS = 1.0  # times may be in whole seconds
GAP_WEIGHT = 8.0  # the cost of forgetting a second of a gap, relative to that of a second without an anchor
MIN_MISMATCH_FRAMES = 5  # after an anchor's time, because the anchor may arrive out of order
NO_SEGMENT = -1
PARTIAL_BIT = 1  # of a fingerprint: the frame has a missing value
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
HALF_WORD_BITS = np.uint64(32)


def create_frame_history(asset_count: int) -> Array:
    """Return the histories of `asset_count` assets that have sent no frame."""
    capacity = (MAX_SEGMENTS + 1,)  # a segment is inserted before two are joined
    fields = [
        ("frame_count", "i8"),
        ("segment_count", "i4"),
        ("frames_since_anchor", "i4"),
        ("verified_start", "f8"),  # the period that is known to be sent again
        ("verified_end", "f8"),
        ("unverified_start", "f8"),  # the first and the latest time of a sequence of frames that matched nothing
        ("unverified_end", "f8"),
        ("mismatch_count", "i8"),  # how many of those frames lie past an anchor
        ("starts", "f8", capacity),  # ascending
        ("ends", "f8", capacity),
        ("anchors", "u4", capacity),
        ("recent", "u4", (RECENT_FRAMES,)),  # a ring buffer of fingerprints
    ]
    histories = np.zeros(asset_count, np.dtype(fields, align=True))
    histories["verified_end"] = -np.inf
    histories["unverified_end"] = -np.inf
    return histories


@inline_kernel
def _mix_hash(state: np.uint64, value: float) -> np.uint64:
    product = (state ^ np.float64(value).view(np.uint64)) * HASH_MULTIPLIER
    return product ^ (product >> HALF_WORD_BITS)


@inline_kernel
def compute_fingerprint(time: float, values: Array, row: int) -> int:
    """Return a 32-bit hash of `time` and of `values[row]`. Checkpoints store it, so it must not change."""
    state = _mix_hash(HASH_MULTIPLIER, time)
    is_partial = False
    for column in range(values.shape[1]):
        state = _mix_hash(state, values[row, column])
        is_partial |= np.isnan(values[row, column])
    return int(np.int64((state * HASH_MULTIPLIER) >> HALF_WORD_BITS) & ~PARTIAL_BIT | is_partial)


@inline_kernel
def _find_preceding_segment(history: np.void, time: float) -> int:
    """Return the index of the last segment that starts at or before `time`, or `NO_SEGMENT`."""
    index = int(history["segment_count"]) - 1
    while index > NO_SEGMENT and history["starts"][index] > time:
        index -= 1
    return index


@compile_kernel
def find_segment(history: np.void, time: float) -> int:
    """Return the index of the segment that contains `time`, or `NO_SEGMENT`."""
    index = _find_preceding_segment(history, time)
    return index if index != NO_SEGMENT and time <= history["ends"][index] else NO_SEGMENT


@inline_kernel
def record_frame(history: np.void, time: float, fingerprint: int, period: float, tolerance: float) -> None:
    """Add a scored frame to `history`. The frame `period` and the reorder `tolerance` are in seconds."""
    history["recent"][history["frame_count"] % RECENT_FRAMES] = fingerprint
    history["frame_count"] += 1
    history["frames_since_anchor"] += 1
    index = _find_preceding_segment(history, time)
    step = np.inf if index == NO_SEGMENT else time - history["ends"][index]
    is_gap = step > max(MAX_STEP_PERIODS * period, MIN_GAP_SECONDS)
    if step <= 0:
        # The first part of a split sample may have been scored alone. The whole sample is what is sent again.
        if time == history["starts"][index] and history["anchors"][index] & PARTIAL_BIT:
            history["anchors"][index] = fingerprint
    elif is_gap or history["frames_since_anchor"] >= ANCHOR_INTERVAL_FRAMES:
        _insert_segment(history, index + 1, time, fingerprint, tolerance)
    else:
        history["ends"][index] = time


@inline_kernel
def _copy_segment(history: np.void, source: int, target: int) -> None:
    history["starts"][target] = history["starts"][source]
    history["ends"][target] = history["ends"][source]
    history["anchors"][target] = history["anchors"][source]


@compile_kernel
def _insert_segment(history: np.void, index: int, time: float, anchor: int, tolerance: float) -> None:
    for source in range(history["segment_count"] - 1, index - 1, -1):
        _copy_segment(history, source, source + 1)
    history["starts"][index] = time
    history["ends"][index] = time
    history["anchors"][index] = anchor
    history["frames_since_anchor"] = 0
    if history["segment_count"] < MAX_SEGMENTS:
        history["segment_count"] += 1
        return
    joined = _select_joined_segment(history, time, tolerance)
    history["ends"][joined] = history["ends"][joined + 1]
    for target in range(joined + 1, MAX_SEGMENTS):
        _copy_segment(history, target + 1, target)


@inline_kernel
def _select_joined_segment(history: np.void, time: float, tolerance: float) -> int:
    """Return the index of the segment to join with its successor. Age is the distance from `time`."""
    long_gap_count = 0
    long_gap_index = short_gap_index = 0
    long_gap_cost = short_gap_cost = np.inf
    for index in range(MAX_SEGMENTS):
        gap = history["starts"][index + 1] - history["ends"][index]
        age = abs(time - history["starts"][index + 1])
        if gap > tolerance:
            long_gap_count += 1
            if gap / age < long_gap_cost:
                long_gap_cost = gap / age
                long_gap_index = index
        else:
            cost = (history["ends"][index + 1] - history["starts"][index] + GAP_WEIGHT * gap) / age
            if cost < short_gap_cost:
                short_gap_cost = cost
                short_gap_index = index
    return long_gap_index if long_gap_count > MAX_LONG_GAPS else short_gap_index


@compile_kernel
def detect_repeat(history: np.void, time: float, fingerprint: int, tolerance: float) -> bool:
    """Return whether the frame has been scored before.

    One that matches an anchor verifies the anchor's segment, and the scored periods within `tolerance` seconds of it.
    """
    for position in range(min(history["frame_count"], RECENT_FRAMES)):
        if history["recent"][position] == fingerprint:
            return True
    index = find_segment(history, time)
    if index == NO_SEGMENT:
        return False
    if time == history["starts"][index] and fingerprint == history["anchors"][index]:
        history["verified_start"] = time - tolerance
        history["verified_end"] = min(history["ends"][index] + tolerance, history["ends"][history["segment_count"] - 1])
        history["unverified_end"] = -np.inf
    return bool(history["verified_start"] <= time <= history["verified_end"])


@compile_kernel
def detect_conflict(history: np.void, segment: int, time: float, run_gap_seconds: float) -> bool:
    """Note a frame in `segment` that is no known repeat. Return whether its sequence differs from what was scored."""
    if abs(time - history["unverified_end"]) >= run_gap_seconds:
        history["unverified_start"] = time
        history["mismatch_count"] = 0
    history["unverified_end"] = time
    history["mismatch_count"] += history["starts"][segment] >= history["unverified_start"]
    return bool(history["mismatch_count"] >= MIN_MISMATCH_FRAMES)


@compile_kernel
def truncate_history(history: np.void, time: float) -> None:
    """Forget the periods after `time`, which a wrong clock produced."""
    index = _find_preceding_segment(history, time)
    history["segment_count"] = index + 1
    if index != NO_SEGMENT:
        history["ends"][index] = min(history["ends"][index], time)
    history["verified_end"] = -np.inf
    history["unverified_end"] = -np.inf
