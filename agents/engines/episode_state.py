"""The stored state of an episode, and the per-frame inputs and outputs of its state machine."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array

ISOLATION_LEVELS = 3  # once a level has isolated a broken sensor, the next one monitors the other signals
NO_SIGNAL = -1
ALL_REGIMES = -1  # as a bit mask


class EpisodeState(IntEnum):
    NORMAL = 0
    DEGRADING = 1
    FAULT = 2
    CRITICAL = 3


class EpisodeEvent(IntEnum):
    """The output that a frame causes. Each value implies the lower ones."""

    NONE = 0
    SAMPLE = 1  # the frame joins the episode's series
    REVIEW = 2  # the catalogue gets the episode's signature
    MESSAGE = 3  # the alerts topic gets a message


def create_episode_state(asset_count: int, signal_count: int) -> Array:
    """Return `(asset_count, ISOLATION_LEVELS)` episodes in the state NORMAL."""
    fields = [
        ("onset", "f8"),
        ("state", "i4"),
        ("previous_state", "i4"),
        ("age", "i4"),  # in frames
        ("escalation", "i4"),  # how often the fault has become clearly worse
        ("leading_signal", "i4"),
        ("isolated_sensor", "i4"),
        ("shown_regimes", "i4"),  # a bit for each regime in which the fault showed
        ("disarmed_scales", "i4"),  # a bit for each time scale that the previous episode still raises
        ("score", "f4"),
        ("exceedance_seconds", "f4"),
        ("worsening_seconds", "f4"),
        ("fault_seconds", "f4"),
        ("exposure", "f4"),
        ("recovery_seconds", "f4"),
        ("is_isolation_confirmed", "?"),
        ("is_suspect", "?"),  # whether the means below describe a possible onset
        ("is_stop", "?"),
        ("deviations", "f4", (signal_count,)),  # the recent mean, in the signals' own units; NaN if unknown
        ("signature", "f4", (signal_count,)),  # the mean since the onset, on the scale of the regression
        ("precisions", "f4", (signal_count,)),  # the mean precision of those frames
        ("announced", "f4", (signal_count,)),  # the magnitude of the signature at the latest escalation
        ("offsets", "f4", (signal_count,)),  # outside the envelope, the residuals before the step
        ("mean_seconds", "f4"),  # the time in `signature`
    ]
    episodes = np.zeros((asset_count, ISOLATION_LEVELS), np.dtype(fields, align=True))
    episodes["isolated_sensor"] = NO_SIGNAL
    return episodes


class EpisodeInputs(NamedTuple):
    """A row for each frame."""

    slots: Array
    times: Array
    durations: Array
    modes: Array
    regimes: Array
    is_active: Array
    """Whether this level may open an episode."""
    is_broken: Array
    """`(n, n_signals)`."""
    scores: Array
    """`(n, SCALE_COUNT)`, from `Detector.select_evidence`."""
    fleet_scores: Array
    deviations: Array
    """`(n, n_signals)`, in the signals' own units. NaN where a signal is missing, or hidden from this level."""
    slopes: Array
    """`(n, n_signals)`. The signals' own units in one unit of the regression's scale."""
    means: Array
    """`(n, SCALE_COUNT, n_signals)`, on the scale of the regression."""
    stds: Array
    """`(n, SCALE_COUNT, n_signals)`. The standard deviations of `means`."""


class EpisodeOutputs(NamedTuple):
    """A row for each frame."""

    is_alerting: Array
    isolated_sensors: Array
    """The index of the sensor whose isolation is confirmed, or NO_SIGNAL."""
    events: Array
    episodes: Array
    """The episode after the frame. It is written only where there is an event."""
