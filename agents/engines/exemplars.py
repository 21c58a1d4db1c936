"""The messages of the episodes topic, which the monitor writes and the catalogue reads.

Their values are in the signals' own units, so that they stay valid under another model.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from offnominal.agents.alert import Alert, decode_alert, encode_alert
from offnominal.agents.engines.frames import MAX_READING
from offnominal.agents.engines.model import Model
from offnominal.agents.json_codec import encode_json, format_validation_error
from offnominal.agents.serialization import StoredFields
from offnominal.agents.timestamps import parse_timestamp
from offnominal.models.arrays import Array
from offnominal.models.errors import DeadLetterReason, InvalidInputError, InvalidRecordError

FORMAT_NAME = "message of the episodes topic"
Number = Annotated[float, Field(gt=-1e3 * MAX_READING, lt=1e3 * MAX_READING)]


@with_config(ConfigDict(revalidate_instances="always"))
@dataclass(frozen=True)
class Exemplar:
    """The latest state of a fault episode."""

    alert: Alert
    frames: int = 0
    """The age of the episode. 0 in a forced resolution, which has no signature either."""
    signature: dict[str, Number] = field(default_factory=dict)
    """The mean deviation of each signal, scaled to the `typical` readings."""
    typical: dict[str, Number] = field(default_factory=dict)
    """The median healthy reading of each signal."""
    announced: bool = True
    """Whether `alert` was also published to the alerts topic."""


@with_config(ConfigDict(revalidate_instances="always"))
@dataclass(frozen=True)
class EpisodeSample:
    """One frame of an episode's time series."""

    id: str
    asset: str
    seconds: Annotated[Number, Field(ge=0)]
    """Since the onset."""
    deviations: dict[str, Number]
    """Of each signal, scaled to the typical readings."""


_EXEMPLAR_ADAPTER = TypeAdapter(Exemplar)
_SAMPLE_ADAPTER = TypeAdapter(EpisodeSample)


def encode_episode_message(message: Exemplar | EpisodeSample) -> dict[str, Any]:
    """Return `message` as the JSON object of its record."""
    if isinstance(message, EpisodeSample):
        return {"id": message.id, "asset": message.asset, "seconds": message.seconds, "deviations": message.deviations}
    return {
        "alert": encode_alert(message.alert),
        "frames": message.frames,
        "signature": message.signature,
        "typical": message.typical,
        "announced": message.announced,
    }


def decode_exemplar(fields: StoredFields[Any]) -> Exemplar:
    """Return the exemplar that was encoded as `fields`, without validating the values."""
    return Exemplar(
        alert=decode_alert(fields.get_object("alert")),
        frames=fields["frames"],
        signature=fields["signature"],
        typical=fields["typical"],
        announced=fields["announced"],
    )


def decode_sample(fields: StoredFields[Any]) -> EpisodeSample:
    """Return the sample that was encoded as `fields`, without validating the values."""
    return EpisodeSample(
        id=fields["id"], asset=fields["asset"], seconds=fields["seconds"], deviations=fields["deviations"]
    )


def parse_episode_message(value: bytes) -> Exemplar | EpisodeSample:
    """Return the message in a record's `value`, or raise `InvalidRecordError`."""
    try:
        fields = StoredFields[Any](FORMAT_NAME, orjson.loads(value))
        if "seconds" in fields or "deviations" in fields:  # either identifies a sample, so a missing one is named
            return _SAMPLE_ADAPTER.validate_python(decode_sample(fields))
        exemplar = _EXEMPLAR_ADAPTER.validate_python(decode_exemplar(fields))
    except orjson.JSONDecodeError as error:
        raise InvalidRecordError(f"not a {FORMAT_NAME}: {error}", DeadLetterReason.BAD_JSON) from None
    except ValidationError as error:
        raise InvalidRecordError(
            f"not a {FORMAT_NAME}: {format_validation_error(error)}", DeadLetterReason.BAD_JSON
        ) from None
    except InvalidInputError as error:
        raise InvalidRecordError(str(error), DeadLetterReason.BAD_JSON) from None
    for time in (exemplar.alert.onset, exemplar.alert.time):
        parse_timestamp(time)
    try:
        encode_json(exemplar)
    except TypeError as error:
        raise InvalidRecordError(f"the episode cannot be encoded as JSON: {error}", DeadLetterReason.BAD_JSON) from None
    return exemplar


def convert_to_own_units(model: Model, residuals: Array) -> dict[str, float]:
    """Return `residuals`, shape `(n_signals,)`, in the signals' units at the typical readings. NaN is omitted."""
    deviations = zip(model.columns.signals, (residuals * model.detector.typical_slope).tolist(), strict=True)
    return {name: float(f"{deviation:.6g}") for name, deviation in deviations if not math.isnan(deviation)}


def build_exemplar(model: Model, alert: Alert, episode: np.void, announced: bool) -> Exemplar:
    """Return the exemplar of an episode.

    Args:
        model: The model that scored it.
        alert: Its current message.
        episode: Its state, from `EpisodeOutputs.episodes`.
        announced: Whether `alert` is also published to the alerts topic.
    """
    signature = convert_to_own_units(model, np.where(np.isnan(episode["deviations"]), np.nan, episode["signature"]))
    typical = dict(zip(model.columns.signals, model.detector.typical.tolist(), strict=True))
    return Exemplar(alert, int(episode["age"]), signature, typical, announced)


def convert_to_scale(model: Model, exemplar: Exemplar) -> Array:
    """Return the signature of `exemplar` on the scale of `model`, `(n_signals,)`, with NaN for missing signals."""
    deviations = np.array([exemplar.signature.get(name, np.nan) for name in model.columns.signals])
    typical = np.array([exemplar.typical.get(name, np.nan) for name in model.columns.signals])
    return np.asarray(deviations / model.detector.transform.compute_slope(typical))
