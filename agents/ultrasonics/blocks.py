"""The block of raw A-scans that an acquisition system sends: one line of JSON, then the little-endian samples.

The alias of each field is its JSON key, and must not change when the attribute is renamed.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from offnominal.agents.identifiers import Name
from offnominal.agents.json_codec import format_validation_error
from offnominal.agents.serialization import StoredFields
from offnominal.agents.timestamps import MAX_TIMESTAMP
from offnominal.models.arrays import Array
from offnominal.models.errors import DeadLetterReason, InvalidRecordError
from offnominal.models.ultrasonics.flaws import MIN_INDICATION_UM
from offnominal.models.ultrasonics.tof_picking import MIN_SAMPLES, PickingMethod

MAX_HEADER_BYTES = 4096
MAX_SAMPLES = 65_536
MIN_ASCANS_PER_LINE = 8
MAX_ASCANS_PER_LINE = 16_384
"""A line's trace must fit in one Kafka record."""

PositiveFloat = Annotated[float, Field(gt=1e-6, lt=1e12)]
Microseconds = Annotated[float, Field(gt=-1e9, lt=1e9)]


def _is_none(value: object) -> bool:
    """Keys added after release 0.3.0 are omitted while unset, because that release rejects unknown keys."""
    return value is None


class AcquisitionSetup(BaseModel):
    """The settings that are constant during an inspection.

    The ultrasonic CSDI paper uses `echo_model="vae"` with an `echo_percentile` and `partition="echo"`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    sample_rate_hz: PositiveFloat = Field(alias="sample_rate_hz")
    delay_us: Microseconds = Field(alias="delay_us", default=0.0)
    """The time from the pulse to an A-scan's first sample."""
    sound_speed_m_s: PositiveFloat = Field(alias="sound_speed_m_s")
    ascans_per_line: int = Field(alias="ascans_per_line", ge=MIN_ASCANS_PER_LINE, le=MAX_ASCANS_PER_LINE)
    line_pitch_mm: PositiveFloat = Field(alias="line_pitch_mm")
    geometry: Literal["helical", "raster"] = Field(alias="geometry", default="helical")
    radius_mm: PositiveFloat | None = Field(alias="radius_mm", default=None)
    position_pitch_mm: PositiveFloat | None = Field(alias="position_pitch_mm", default=None)
    """The distance between the positions of a raster scan."""
    gate_us: tuple[Microseconds, Microseconds] | None = Field(alias="gate_us", default=None)
    """The interval after the pulse in which to search for the echo."""
    reporting_limit_um: float = Field(alias="reporting_limit_um", default=100.0, ge=MIN_INDICATION_UM, lt=1e9)
    picker: Literal["auto"] | PickingMethod = Field(alias="picker", default="auto")
    echo_model: Literal["kil-adavae", "vae"] = Field(alias="echo_model", default="kil-adavae")
    echo_percentile: float | None = Field(alias="echo_percentile", default=None, ge=50, le=100)
    partition: Literal["echo and tof", "echo"] = Field(alias="partition", default="echo and tof")
    imputer: Literal["csdi", "ddpm"] = Field(alias="imputer", default="csdi")
    wall_sound_speed_m_s: PositiveFloat | None = Field(alias="wall_sound_speed_m_s", default=None, exclude_if=_is_none)
    """The speed of sound in the part. The wall thickness is measured only if it is given."""
    saturation_level: PositiveFloat | None = Field(alias="saturation_level", default=None, exclude_if=_is_none)
    """The sample value at which the digitiser clips, if it is not the limit of the samples' integer type."""

    @property
    def is_helical(self) -> bool:
        return self.geometry == "helical"

    @property
    def gate_start(self) -> int:
        """The index of the first sample in the gate."""
        return int(self.get_gate_slice(MAX_SAMPLES).start)

    def get_gate_slice(self, sample_count: int) -> slice:
        """Return the samples within `gate_us`, for an A-scan of `sample_count` samples."""
        if not self.gate_us:
            return slice(0, sample_count)
        start, stop = (max(round((time - self.delay_us) * self.sample_rate_hz / 1e6), 0) for time in self.gate_us)
        return slice(start, min(stop, sample_count))


class BlockHeader(BaseModel):
    """The JSON line of a block."""

    model_config = ConfigDict(serialize_by_alias=True)

    version: Literal[1] = Field(alias="version", default=1)
    asset: Name = Field(alias="asset")
    inspection: Name = Field(alias="inspection")
    first: int = Field(alias="first", ge=0, lt=2**53)
    """The index of the block's first A-scan, counted from the start of the scan."""
    samples: int = Field(alias="samples", ge=MIN_SAMPLES, le=MAX_SAMPLES)
    """The number of samples in each A-scan."""
    dtype: Literal["int8", "uint8", "int16", "uint16", "int32", "float32", "float64"] = Field(alias="dtype")
    time: float = Field(alias="time", ge=0, le=MAX_TIMESTAMP)
    """Unix time in seconds."""
    setup: AcquisitionSetup = Field(alias="setup")
    end: bool = Field(alias="end", default=False)
    """Whether this block ends the inspection."""

    @property
    def sample_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype).newbyteorder("<")

    @model_validator(mode="after")
    def _validate_gate(self) -> Self:
        gate = self.setup.get_gate_slice(self.samples)
        gated_count = max(gate.stop - gate.start, 0)
        if gated_count < MIN_SAMPLES:
            raise ValueError(
                f"gate_us {self.setup.gate_us} contains {gated_count} samples; expected at least {MIN_SAMPLES}"
            )
        return self


def decode_stored_header(fields: StoredFields[Any]) -> BlockHeader:
    """Decode the header `fields` of a checkpoint. Unlike in a block, keys that have defaults are required too."""
    fields.require_keys(field.alias for field in BlockHeader.model_fields.values() if field.alias)
    fields.get_object("setup").require_keys(
        field.alias for field in AcquisitionSetup.model_fields.values() if field.alias and not field.exclude_if
    )
    return BlockHeader.model_validate(fields)


class Block(NamedTuple):
    """Consecutive A-scans, shape `(n_ascans, header.samples)`."""

    header: BlockHeader
    ascans: Array

    def to_bytes(self) -> bytes:
        """Return the value of the block's Kafka record."""
        return self.header.model_dump_json().encode() + b"\n" + self.ascans.astype(self.header.sample_dtype).tobytes()


def parse_block(data: bytes) -> Block:
    """Return the block in the record value `data`, or raise `InvalidRecordError`."""
    header_size = data.find(b"\n", 0, MAX_HEADER_BYTES)
    if header_size < 0:
        raise InvalidRecordError(
            f"no newline in the first {MAX_HEADER_BYTES} bytes; expected a line of JSON before the samples",
            DeadLetterReason.BAD_BLOCK,
        )
    try:
        header = BlockHeader.model_validate_json(data[:header_size])
    except ValidationError as error:
        raise InvalidRecordError(
            f"block header: {format_validation_error(error)}", DeadLetterReason.BAD_BLOCK
        ) from None
    payload = memoryview(data)[header_size + 1 :]
    ascan_bytes = header.samples * header.sample_dtype.itemsize
    if len(payload) % ascan_bytes:
        raise InvalidRecordError(
            f"the samples have {len(payload)} bytes; expected a multiple of {ascan_bytes}, "
            f"for A-scans of {header.samples} {header.dtype} samples",
            DeadLetterReason.BAD_BLOCK,
        )
    return Block(header, np.frombuffer(payload, header.sample_dtype).reshape(-1, header.samples))
