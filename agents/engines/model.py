"""A trained model: the detector, and what the columns mean."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import torch

from offnominal.agents.commands import ModelReleaseCommand
from offnominal.agents.engines.frames import Columns
from offnominal.agents.engines.model_migration import convert_model_2
from offnominal.agents.engines.stored_keys import decode_attributes, decode_fields, encode_attributes, encode_fields
from offnominal.agents.serialization import StorageFormat
from offnominal.models.arrays import Array
from offnominal.models.compute import fork_seeded_rng
from offnominal.models.engines.baseline import create_baseline_state
from offnominal.models.engines.detector import Detector
from offnominal.models.engines.scorer import OneClassScorer
from offnominal.models.weights import export_weights, import_weights

FORMAT = StorageFormat("model", version=3, min_version=2, obsolete_hint="train the model again")


@dataclass(frozen=True)
class Model:
    """The contents of a model file."""

    columns: Columns
    detector: Detector = field(repr=False)
    assets: list[str] = field(repr=False)
    """The training assets, in the order of `Detector.known_baselines`."""
    learn_frames: int
    """The number of frames from which a new asset learns its baseline."""
    scatter: Array = field(repr=False)
    """`(n_signals,)`. The standard deviation of each healthy signal's residual, in its own units."""
    _original_bytes: bytes | None = field(default=None, init=False, repr=False)
    """The file as it was read, so that a format migration keeps `version`. `dataclasses.replace` does not copy it."""

    @cached_property
    def version(self) -> str:
        """The first 12 hex digits of the SHA-256 of the model file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()[:12]

    def create_release_command(self, command: Literal["deploy", "promote"], engine_type: str) -> ModelReleaseCommand:
        """Return the `command` that makes this model the active one for `engine_type`."""
        return ModelReleaseCommand(
            command=command,
            engine_type=engine_type,
            model=self.version,
            conditions=self.columns.conditions,
            signals=self.columns.signals,
        )

    def to_bytes(self) -> bytes:
        """Return the model file."""
        if self._original_bytes:
            return self._original_bytes
        columns = {
            "time": self.columns.time,
            "asset": self.columns.asset,
            "conditions": self.columns.conditions,
            "signals": self.columns.signals,
            "categories": self.columns.categories,
        }
        arrays = encode_attributes(self.detector) | {"scatter": self.scatter}
        arrays |= encode_fields("baselines", self.detector.known_baselines)
        arrays |= export_weights(self.detector.scorer.get_stored_layers(), "scorer")
        return FORMAT.serialize({"columns": columns, "assets": self.assets, "learn_frames": self.learn_frames}, arrays)

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device) -> Self:
        """Load the model file `data`, with its networks on `device`. Raises as `StorageFormat.deserialize` does."""
        version, metadata, arrays = FORMAT.deserialize(data)
        names = metadata.get_object("columns")
        categories = names.get("categories", {})  # absent in version 2
        columns = Columns(names["time"], names["asset"], names["conditions"], names["signals"], categories)
        if version == 2:
            arrays |= convert_model_2(arrays, metadata["learn_frames"])
        with fork_seeded_rng(0):  # the initial weights must not advance the caller's generator
            scorer = OneClassScorer(len(columns.signals))
        import_weights(scorer.get_stored_layers(), "scorer", arrays)
        attributes = decode_attributes(Detector, arrays)
        baselines = create_baseline_state(
            len(metadata["assets"]), len(columns.signals), 0, attributes["config"].baseline
        )
        decode_fields("baselines", arrays, baselines, slice(None))
        detector = Detector(scorer=scorer.to(device), known_baselines=baselines, **attributes)
        model = cls(columns, detector, metadata["assets"], metadata["learn_frames"], arrays["scatter"])
        object.__setattr__(model, "_original_bytes", data)
        return model
