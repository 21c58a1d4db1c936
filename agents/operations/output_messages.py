"""Validating parsers for the fault-types, scores and traces topics.

Other producers can write to these topics, so a reader must not assume that a record is well-formed. Each parser takes
a record's value, ignores unknown fields, and raises `InvalidRecordError`. docs/reference.md describes the fields.
"""

from typing import Annotated

import msgspec

from offnominal.models.errors import DeadLetterReason, InvalidRecordError

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
"""An integer that JavaScript represents exactly."""
LineValues = Annotated[list[float | None], msgspec.Meta(min_length=1)]
"""One value for each A-scan of a line, or None where there is none."""


class FaultTypeMessage(msgspec.Struct):
    """A message of the fault-types topic."""

    id: str
    kind: str
    signature: dict[str, float | None]
    episodes: Count
    latest_episodes: list[str]
    assets: list[str]
    first_seen: str
    last_seen: str
    name: str | None
    engine_type: str


class ScoreMessage(msgspec.Struct):
    """The fields of a message of the scores topic that the dashboard shows."""

    asset: str
    time: str
    level: float
    learning: bool
    observed: dict[str, float | None]
    expected: dict[str, float | None]


class TraceMessage(msgspec.Struct):
    """The fields of a message of the traces topic that the dashboard shows."""

    asset: str
    inspection: str
    line: Count
    tof_us: LineValues
    nominal_tof_us: LineValues
    coverage: float
    last: bool
    sound_speed_m_s: float

    def __post_init__(self) -> None:
        if len(self.nominal_tof_us) != len(self.tof_us):
            raise ValueError(f"nominal_tof_us has length {len(self.nominal_tof_us)}; expected {len(self.tof_us)}")


def parse_fault_type(value: bytes | None) -> FaultTypeMessage:
    """Return the fault type in `value`. The caller handles tombstones."""
    return _parse_message(value, FaultTypeMessage, "fault type")


def parse_score(value: bytes | None) -> ScoreMessage:
    """Return the score in `value`."""
    return _parse_message(value, ScoreMessage, "score")


def parse_trace(value: bytes | None) -> TraceMessage:
    """Return the trace in `value`."""
    return _parse_message(value, TraceMessage, "trace")


def _parse_message[Message](value: bytes | None, schema: type[Message], description: str) -> Message:
    try:
        return msgspec.json.decode(value or b"", type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRecordError(f"not a {description}: {error}", DeadLetterReason.BAD_JSON) from None
