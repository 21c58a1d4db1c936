"""What the catalogue stores about episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from offnominal.agents.engines.episodes import MATURE_AGE
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar
from offnominal.agents.timestamps import parse_timestamp

MAX_LISTED_ASSETS = 100

# Describing a fault type sorts the timestamps of all its exemplars.
_parse_cached_timestamp = lru_cache(maxsize=8192)(parse_timestamp)


@dataclass(eq=False)
class CatalogueEntry:
    """One episode. Its type IDs are internal ones; see `FaultTypeAliases`."""

    exemplar: Exemplar
    """The latest."""
    sequence_number: int
    """The position of `exemplar` among all exemplars that the catalogue has received."""
    fault_type: str | None = None
    type_assigned_at: int = 0
    """The sequence number at which the entry got `fault_type`."""
    former_type: str | None = None
    prediction: dict[str, Any] = field(default_factory=dict)
    """The latest result of `Classifier.predict`."""
    samples: list[EpisodeSample] = field(default_factory=list)
    """The classifier's input, kept while more samples can arrive."""

    @property
    def episode_id(self) -> str:
        return self.exemplar.alert.id

    @property
    def is_resolved(self) -> bool:
        return self.exemplar.alert.state == "resolved"

    @property
    def is_sensor_fault(self) -> bool:
        return self.exemplar.alert.kind == "sensor"

    @property
    def is_mature(self) -> bool:
        """Whether the signature is stable enough to be clustered."""
        return self.exemplar.frames >= MATURE_AGE or self.is_resolved

    @property
    def predicted_class(self) -> str | None:
        """The most probable class in `prediction`."""
        return next(iter(self.prediction.get("classes", ())), None)

    def assign_type(self, type_id: str | None, sequence_number: int) -> bool:
        """Set `fault_type` to `type_id` at `sequence_number`, and return whether it changed."""
        if type_id == self.fault_type:
            return False
        self.former_type = self.fault_type
        self.fault_type = type_id
        self.type_assigned_at = sequence_number
        return True


@dataclass
class EvictedEpisodeSummary:
    """The statistics of a set of episodes. The catalogue keeps one per fault type for the entries that it evicted.

    The sum of two summaries is normalized: it has at most `MAX_LISTED_ASSETS` sorted, distinct assets, and only the
    first and the last timestamp.
    """

    episode_count: int = 0
    assets: list[str] = field(default_factory=list)
    timestamps: list[str] = field(default_factory=list)

    @classmethod
    def from_entries(cls, entries: Sequence[CatalogueEntry]) -> Self:
        """Return the summary of `entries`, not normalized."""
        alerts = [entry.exemplar.alert for entry in entries]
        timestamps = [timestamp for alert in alerts for timestamp in (alert.onset, alert.time)]
        return cls(len(alerts), [alert.asset for alert in alerts], timestamps)

    def __add__(self, other: "EvictedEpisodeSummary") -> "EvictedEpisodeSummary":
        timestamps = sorted({*self.timestamps, *other.timestamps}, key=_parse_cached_timestamp)
        assets = sorted({*self.assets, *other.assets})[:MAX_LISTED_ASSETS]
        return EvictedEpisodeSummary(self.episode_count + other.episode_count, assets, timestamps[:1] + timestamps[-1:])
