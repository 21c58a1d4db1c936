"""Alerts that an asset cannot be monitored, or only in part. They are not faults."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from offnominal.agents.alert import Alert, AlertKind, Severity
from offnominal.agents.engines.alerts import select_alert_state
from offnominal.agents.engines.model import Model
from offnominal.agents.identifiers import compute_stable_id
from offnominal.agents.readings import decode_category
from offnominal.agents.timestamps import format_timestamp
from offnominal.models.arrays import Array
from offnominal.models.engines.config import TimingConfig
from offnominal.models.engines.detector import FrameScores
from offnominal.models.engines.envelope import OperatingMode
from offnominal.models.engines.timers import compute_frame_duration, update_leaky_bucket
from offnominal.models.jit import compile_kernel

NO_COLUMN = -1
UNCHANGED = -1
CLEARING_RATE = 2.0  # a second of valid frames drains this many seconds from the leaky buckets


class DataIssue(IntEnum):
    NONE = 0
    MISSING_SIGNAL = 1  # the only one under which the asset is still monitored
    MISSING_CONDITION = 2
    NO_SIGNALS = 3
    OUTSIDE = 4
    FROZEN = 5
    ALL_ZEROS = 6
    UNKNOWN = 7  # the asset is off, so the quality of its data is unknown


DESCRIPTIONS = {
    DataIssue.MISSING_SIGNAL: "has no reading of {column}, and is scored on the rest",
    DataIssue.MISSING_CONDITION: "cannot be monitored: it has no valid value of the condition {column}",
    DataIssue.NO_SIGNALS: "cannot be monitored: it has no valid reading of any signal",
    DataIssue.OUTSIDE: "is outside the conditions that the model was trained on, so only large, sudden faults show",
    DataIssue.FROZEN: "cannot be monitored: it sends the same readings in every frame",
    DataIssue.ALL_ZEROS: "cannot be monitored: every signal reads zero, under conditions in which it should run",
}


class FrameIssues(NamedTuple):
    """A row for each frame, whether it was scored or lacked values."""

    slots: Array
    times: Array
    values: Array
    issues: Array
    columns: Array
    """The index in `values` of the column that is missing, or NO_COLUMN."""


def create_data_quality_state(asset_count: int) -> Array:
    """Return the state of `asset_count` assets that have sent no frame. `issue` is set while an alert is open."""
    fields = [
        ("time", "f8"),
        ("onset", "f8"),
        ("seconds", "f4"),
        ("unmonitored_seconds", "f4"),
        ("issue", "i4"),
        ("column", "i4"),
    ]
    return np.zeros(asset_count, np.dtype(fields, align=True))


def find_missing_values(is_missing: Array, condition_count: int) -> tuple[Array, Array]:
    """Return the `DataIssue` and the first missing column of each row of `is_missing`, shape `(n, n_columns)`."""
    columns = np.where(is_missing.any(1), is_missing.argmax(1), NO_COLUMN)
    choices = {
        DataIssue.NONE: columns == NO_COLUMN,
        DataIssue.MISSING_CONDITION: columns < condition_count,
        DataIssue.NO_SIGNALS: is_missing[:, condition_count:].all(1),
    }
    return np.select(list(choices.values()), list(choices), DataIssue.MISSING_SIGNAL), columns


def classify_scored_frames(scored: FrameScores) -> tuple[Array, Array]:
    """Return the `DataIssue` and the first missing column of each frame."""
    frames = scored.frames
    issues = np.zeros(len(scored.modes), np.int64)
    columns = np.full(len(scored.modes), NO_COLUMN)
    if np.isnan(frames.conditions).any() or np.isnan(frames.readings).any():
        is_missing = np.isnan(np.hstack([frames.conditions, frames.readings]))
        issues, columns = find_missing_values(is_missing, frames.conditions.shape[1])
    issues[(scored.modes == OperatingMode.OUTSIDE) & (issues != DataIssue.MISSING_CONDITION)] = DataIssue.OUTSIDE
    issues[frames.running_seconds == 0] = DataIssue.UNKNOWN
    issues[scored.modes == OperatingMode.FROZEN] = DataIssue.FROZEN
    issues[scored.modes == OperatingMode.ALL_ZEROS] = DataIssue.ALL_ZEROS
    return issues, columns


@compile_kernel
def _update_states(states: Array, frames: FrameIssues, timing: TimingConfig, timeout: float, changes: Array) -> Array:
    """Write the state to `changes` for each frame that changes an alert. Return the previous issues, or `UNCHANGED`.

    Each asset has two leaky buckets of `timeout` seconds: one for any issue, and one for the issues that leave it
    unmonitored. An alert fires when a bucket is full, and resolves when that bucket is empty.
    """
    previous_issues = np.full(len(frames.slots), UNCHANGED)
    for row, slot in enumerate(frames.slots):
        state = states[slot]
        issue = frames.issues[row]
        if np.isnan(frames.times[row]):  # an incomplete frame of a model without a time column
            frames.times[row] = state["time"] + 1
        duration = compute_frame_duration(frames.times[row] - state["time"], timing)
        state["time"] = frames.times[row]
        if issue == DataIssue.UNKNOWN:
            continue
        if not state["seconds"] and not state["issue"]:
            state["onset"] = frames.times[row]
        is_unmonitored = issue > DataIssue.MISSING_SIGNAL
        drain = -CLEARING_RATE * duration
        state["seconds"] = update_leaky_bucket(state["seconds"], duration if issue else drain, timeout)
        state["unmonitored_seconds"] = update_leaky_bucket(
            state["unmonitored_seconds"], duration if is_unmonitored else drain, timeout
        )
        level = state["unmonitored_seconds"] if is_unmonitored else state["seconds"]
        previous_issue = state["issue"]
        if previous_issue > DataIssue.MISSING_SIGNAL:
            if not state["unmonitored_seconds"]:
                state["issue"] = DataIssue.NONE.value
                state["seconds"] = 0
        elif level >= np.float32(timeout):
            if is_unmonitored or not previous_issue:
                state["issue"] = issue
                state["column"] = frames.columns[row]
        elif not state["seconds"]:
            state["issue"] = DataIssue.NONE.value
        if state["issue"] != previous_issue:
            previous_issues[row] = previous_issue
            changes[row] = state
    return previous_issues


def _describe_outside(model: Model, conditions: Array) -> tuple[str | None, str]:
    """Return the condition that is furthest beyond its range in training, if any is, and a clause about it."""
    categories = model.columns.categories
    space = model.detector.space
    envelope = model.detector.envelope
    settings = envelope.settings
    low = np.where(space.is_discrete, settings.min(0), envelope.running_centers.min(0))
    high = np.where(space.is_discrete, settings.max(0), envelope.running_centers.max(0))
    points = (conditions - space.mean) / space.std
    excess = np.nan_to_num(np.maximum(low - points, points - high))
    if excess.max() < envelope.radius / 2:
        values = ", ".join(
            f"{name} {decode_category(value, categories[name])}" if name in categories else f"{name} {value:g}"
            for name, value in zip(model.columns.conditions, conditions, strict=True)
        )
        return None, f": it never saw {values} together"
    index = excess.argmax()
    name = model.columns.conditions[index]
    if name in categories:
        return name, f": {name} has a value with which no asset ran in training"
    seen = " to ".join(f"{space.mean[index] + space.std[index] * bound[index]:.4g}" for bound in (low, high))
    return name, f": {name} is {conditions[index]:.4g}, and was about {seen} in training; check its units"


def get_data_alert_id(asset: str, state: np.void) -> str:
    """Return the ID of the data alert that `state`, of `asset`, has open or has just resolved."""
    return compute_stable_id(asset, AlertKind.DATA, format_timestamp(state["onset"]))


def _build_alert(model: Model, asset: str, time: float, values: Array, state: np.void, previous_issue: int) -> Alert:
    alert_state = select_alert_state(was_open=bool(previous_issue), is_open=bool(state["issue"]))
    issue = DataIssue(state["issue"] or previous_issue)
    severity: Severity = "info" if issue == DataIssue.MISSING_SIGNAL else "warning"
    has_column = issue in (DataIssue.MISSING_SIGNAL, DataIssue.MISSING_CONDITION)
    column = model.columns.numbers[state["column"]] if has_column else None
    summary = f"{asset} {DESCRIPTIONS[issue].format(column=column)}"
    if alert_state == "resolved":
        summary = f"No longer so: {summary}"
    elif issue == DataIssue.OUTSIDE:
        column, clause = _describe_outside(model, values[: len(model.columns.conditions)])
        summary += clause
    return Alert(
        id=get_data_alert_id(asset, state),
        state=alert_state,
        kind=AlertKind.DATA,
        asset=asset,
        onset=format_timestamp(state["onset"]),
        time=format_timestamp(time),
        severity=severity,
        score=1,
        summary=summary,
        model=model.version,
        signal=column,
        details={"cause": issue.name.lower()},
    )


def update_data_alerts(
    model: Model, names: list[str], states: Array, frames: FrameIssues
) -> Iterator[tuple[int, Alert]]:
    """Advance the data alerts, and yield each message with the index of the frame that causes it.

    Args:
        model: Supplies the timeout and the column names.
        names: The asset in each slot.
        states: From `create_data_quality_state`. Updated in place.
        frames: The scored and the incomplete frames, in order.
    """
    timing = model.detector.config.timing
    timeout = model.detector.config.episodes.data_timeout_seconds
    changes = np.empty(len(frames.slots), states.dtype)
    previous_issues = _update_states(states, frames, timing, timeout, changes)
    for row in np.flatnonzero(previous_issues != UNCHANGED).tolist():
        asset = names[frames.slots[row]]
        yield row, _build_alert(model, asset, frames.times[row], frames.values[row], changes[row], previous_issues[row])
