"""Frames as arrays, and the roles of their columns. A frame is one asset's readings at one time."""

from dataclasses import dataclass, field
from typing import NamedTuple

from offnominal.models.arrays import Array

DEFAULT_ASSET = "default"  # the asset of every frame if the model has no asset column
ROW_FIELD = "_row"  # the time field of a record if the model has no time column
MAX_READING = 1e30  # the largest magnitude of a valid reading


@dataclass(frozen=True)
class Columns:
    """The names of a model's columns, by role.

    Attributes:
        time: The time column, or None if consecutive rows are one second apart.
        asset: The column that identifies the asset, or None if there is one asset.
        conditions: The operating conditions, from which the signals are predicted.
        signals: The monitored sensors.
        categories: The labels of each condition that is text or Boolean. Its value in a frame is a label's index.
    """

    time: str | None
    asset: str | None
    conditions: list[str]
    signals: list[str]
    categories: dict[str, list[str]] = field(default_factory=dict)

    @property
    def numbers(self) -> list[str]:
        """The numeric columns in the order of `Frames.values`: the conditions, then the signals."""
        return self.conditions + self.signals


class Frames(NamedTuple):
    """A batch of frames of any assets.

    Attributes:
        assets: The asset of each frame.
        times: Unix seconds, with shape `(n_frames,)`. NaN means one second after the asset's latest frame.
        values: The readings, with shape `(n_frames, n_conditions + n_signals)`. NaN is a missing value.
    """

    assets: list[str]
    times: Array
    values: Array
