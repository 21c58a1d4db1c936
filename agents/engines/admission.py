"""From frames as they arrive to frames that the detector can score: slots, merging, and timelines."""

from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.event_time import FrameStatus, Route, order_frames
from offnominal.agents.engines.fleet_state import NO_SLOT, FleetState
from offnominal.agents.engines.folds import resolve_folds
from offnominal.agents.engines.frames import MAX_READING, Frames
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.sample_merging import NO_ROW
from offnominal.models.arrays import Array


class AdmittedFrames(NamedTuple):
    """A row for each frame after merging, in order. `OrderedFrames` documents the fields that it also has."""

    rows: Array
    """The input row that completed the frame, or `NO_ROW`."""
    slots: Array
    """Of the frame's timeline. `NO_SLOT` where a limit on the number of assets is reached."""
    values: Array
    statuses: Array
    routes: Array
    times: Array
    detector_times: Array
    is_sampled: Array


def _find_complete_frames(model: Model, is_present: Array) -> Array:
    """Return whether each row of `is_present`, `(n, n_columns)`, has all conditions and a signal."""
    condition_count = len(model.columns.conditions)
    is_known = is_present | (model.detector.limits.hold_seconds > 0)
    return np.asarray(is_known[:, :condition_count].all(1) & is_present[:, condition_count:].any(1))


def _validate_values(model: Model, values: Array) -> tuple[Array, Array, Array]:
    """Return `values` with NaN for each invalid number, whether each frame has a NaN, and whether it can be scored."""
    values = np.require(values, float, ["C_CONTIGUOUS", "WRITEABLE"])  # numba compiles again for each layout
    is_present = np.abs(values) < MAX_READING
    if is_present.all():
        return values, np.zeros(len(values), bool), np.ones(len(values), bool)
    return np.where(is_present, values, np.nan), ~is_present.all(1), _find_complete_frames(model, is_present)


def admit_frames(fleet: FleetState, frames: Frames, fold_seconds: Array | None = None) -> tuple[Array, AdmittedFrames]:
    """Merge and route `frames`, which are in order of arrival, and advance the clocks of `fleet`.

    Args:
        fleet: Updated in place.
        frames: n frames.
        fold_seconds: `(n,)`. See `resolve_folds`. None if no time is ambiguous.

    Returns:
        The `FrameStatus` of each of `frames`, and the frames after merging.
    """
    values, is_partial, is_complete = _validate_values(fleet.model, frames.values)
    slots = fleet.assign_slots(frames.assets, is_complete)
    has_slot = slots != NO_SLOT
    fleet.arrays.is_changed[slots[has_slot]] = True
    times = frames.times.astype(float)
    if fold_seconds is not None:
        times = resolve_folds(fleet.arrays.folds, slots, times, fold_seconds.astype(float))  # a writable copy
    merged = fleet.merger.merge_frames(frames.assets, times, values, is_partial & has_slot & ~np.isnan(times))
    if merged.values is not values:
        is_complete = _find_complete_frames(fleet.model, ~np.isnan(merged.values))
        slots = fleet.assign_slots([frames.assets[row] for row in merged.trigger_rows.tolist()], is_complete)
        has_slot = slots != NO_SLOT

    statuses = np.full(len(slots), FrameStatus.SCORED, np.int8)
    statuses[~has_slot] = FrameStatus.ASSET_LIMIT
    statuses[~is_complete] = FrameStatus.INCOMPLETE
    timing = fleet.model.detector.config.timing
    ordered = order_frames(fleet.timelines, slots, merged.times, merged.values, statuses, timing)
    # Incomplete frames raise a data alert. Repeated and late ones raise none, so they must not prevent a silent alert.
    is_active = has_slot & ((ordered.statuses == FrameStatus.SCORED) | ~is_complete)
    fleet.arrays.idle_since[slots[is_active]] = np.nan
    is_backfill = (ordered.routes == Route.BACKFILL) | (ordered.routes == Route.NEW_BACKFILL)
    if is_backfill.any():
        slots[is_backfill] = fleet.assign_backfill_slots(slots[is_backfill])
        fleet.arrays.is_changed[slots[is_backfill]] = True

    has_row = merged.rows != NO_ROW
    merged.statuses[merged.rows[has_row]] = ordered.statuses[has_row]
    return merged.statuses, AdmittedFrames(merged.rows, slots, merged.values, *ordered)
