"""Building the alert messages of engine episodes and of silent assets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offnominal.agents.alert import Alert, AlertKind, AlertState, Severity
from offnominal.agents.engines.episode_state import NO_SIGNAL, EpisodeState
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.signatures import rank_signals
from offnominal.agents.identifiers import compute_stable_id
from offnominal.agents.timestamps import MAX_TIMESTAMP, format_timestamp, parse_timestamp
from offnominal.models.arrays import Array

MIN_CONTRIBUTION = 0.3  # of the largest deviation, each in units of its standard deviation
MAX_SIGNALS = 8
SUMMARY_SIGNALS = 3
MAX_Z_SCORES = 32


class _Description(NamedTuple):
    severity: Severity
    kind: AlertKind
    title: str
    sensor_title: str
    """The title if a sensor is isolated."""


DESCRIPTIONS: dict[int, _Description] = {
    EpisodeState.DEGRADING: _Description("warning", AlertKind.DEGRADATION, "Slow wear", "Sensor drift"),
    EpisodeState.FAULT: _Description("warning", AlertKind.COMPONENT, "Fault", "Sensor fault"),
    EpisodeState.CRITICAL: _Description("critical", AlertKind.COMPONENT, "Critical fault", "Critical sensor fault"),
}


def select_alert_state(was_open: bool, is_open: bool) -> AlertState:
    """Return the state of the message for an alert that `was_open` before a frame and `is_open` after it."""
    if not was_open:
        return "firing"
    return "updated" if is_open else "resolved"


def get_episode_id(asset: str, level: int, episode: np.void) -> str:
    """Return the alert ID of `episode`, which is at isolation `level` of `asset`."""
    return compute_stable_id(asset, level, format_timestamp(episode["onset"]))


def select_contributions(signals: list[str], deviations: Array, sizes: Array) -> dict[str, float]:
    """Return the deviations of the signals that contribute most, largest first, to four significant digits.

    Args:
        signals: The names of all signals.
        deviations: `(n_signals,)`, in the signals' own units.
        sizes: `(n_signals,)`. The magnitudes in standard deviations, by which the signals are ranked.
    """
    ranked = np.argsort(-sizes, kind="stable")[:MAX_SIGNALS]
    contributing = ranked[sizes[ranked] >= MIN_CONTRIBUTION * sizes[ranked[0]]]
    return {signals[index]: float(f"{deviations[index]:.4g}") for index in contributing}


def _select_deviations(model: Model, episode: np.void) -> dict[str, float]:
    """Return the contributions with the leading signal first. An isolated sensor is the only contribution."""
    sizes = rank_signals(episode["signature"], episode["precisions"])
    if episode["isolated_sensor"] != NO_SIGNAL:
        sizes[:] = 0
    largest_size = max(sizes.max(), np.float32(1e-9))
    sizes[episode["leading_signal"]] = np.nextafter(largest_size, np.float32(np.inf))
    return select_contributions(model.columns.signals, np.nan_to_num(episode["deviations"]), sizes)


def _select_z_scores(model: Model, episode: np.void) -> dict[str, float]:
    """Return the largest means since the onset, in standard deviations of a frame. A stop has no such scale."""
    if episode["is_stop"]:
        return {}
    z_scores = np.nan_to_num(episode["signature"] * np.sqrt(episode["precisions"]))
    ranked = np.argsort(-np.abs(z_scores), kind="stable")[:MAX_Z_SCORES]
    return {model.columns.signals[index]: round(float(z_scores[index]), 1) for index in ranked}


def build_alert(model: Model, asset: str, level: int, time: float, episode: np.void, is_learning: bool) -> Alert:
    """Return the alert message for a frame that has changed an episode.

    Args:
        model: The model that scored the frame.
        asset: The name of the asset.
        level: The episode's isolation level.
        time: Of the frame, in Unix seconds.
        episode: The state after the frame, from `EpisodeOutputs.episodes`.
        is_learning: Whether the asset is still learning its baseline.
    """
    is_open = episode["state"] != EpisodeState.NORMAL
    description = DESCRIPTIONS[episode["state"] if is_open else episode["previous_state"]]
    kind = description.kind
    title = description.title
    comparison = "from expected"
    if episode["is_stop"]:
        title = "Unexpected stop"
        comparison = "since it last ran"
    elif episode["isolated_sensor"] != NO_SIGNAL:
        kind = AlertKind.SENSOR
        title = description.sensor_title
        comparison = "from expected, and the other signals contradict it"
    status = ""
    if not is_open:
        status = " is over"
    elif episode["escalation"] and not episode["is_stop"]:
        status = " has become worse"
    deviations = _select_deviations(model, episode)
    largest = ", ".join(f"{signal} {deviation:+g}" for signal, deviation in list(deviations.items())[:SUMMARY_SIGNALS])
    return Alert(
        id=get_episode_id(asset, level, episode),
        state=select_alert_state(was_open=episode["previous_state"] != EpisodeState.NORMAL, is_open=is_open),
        kind=kind,
        asset=asset,
        onset=format_timestamp(episode["onset"]),
        time=format_timestamp(time),
        severity=description.severity,
        score=round(float(episode["score"]), 3),
        summary=f"{title} on {asset}{status}: {largest} {comparison}",
        model=model.version,
        signal=next(iter(deviations)),
        deviations=deviations,
        details={
            "learning": is_learning,
            "escalation": int(episode["escalation"]),
            "z_scores": _select_z_scores(model, episode),
        },
    )


def build_silent_alert(model: Model, asset: str, latest_time: float, silent_seconds: float) -> Alert:
    """Return the alert that `asset` has been idle for `silent_seconds` since its frame at Unix time `latest_time`."""
    onset = format_timestamp(min(max(latest_time, 0), MAX_TIMESTAMP))
    return Alert(
        id=compute_stable_id(asset, AlertKind.SILENT, onset),
        state="firing",
        kind=AlertKind.SILENT,
        asset=asset,
        onset=onset,
        time=format_timestamp(min(latest_time + silent_seconds, MAX_TIMESTAMP)),
        severity="warning",
        score=1,
        summary=f"No frame from {asset} for {silent_seconds / 3600:g} hours; its latest is of {onset}",
        model=model.version,
    )


def build_forced_resolution(alert: Alert, latest_time: float, reason: str) -> Alert:
    """Return the message that resolves `alert` for a `reason` other than recovery.

    Its time is that of the asset's latest frame, `latest_time` in Unix seconds, unless that of `alert` is later.
    """
    time = format_timestamp(max(latest_time, parse_timestamp(alert.time)))
    return replace(alert, state="resolved", time=time, summary=f"No longer followed on {alert.asset}: {reason}")
