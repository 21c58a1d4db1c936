"""Confluent's wire format: a key or a value that starts with the ID of its schema, or has that ID in a header.

The daemon fetches the schemas. Such records are transcoded to plain JSON before any handler sees them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from offnominal.agents.avro_codec import AvroTranscoder
from offnominal.agents.handler import DeadLetter, Record
from offnominal.models.errors import DeadLetterReason, InvalidInputError, InvalidRecordError

type SchemaId = int | UUID
type Transcoder = Callable[[bytes], bytes]
"""Returns a payload as JSON, or raises `InvalidRecordError` with a message that lacks its subject."""

KEY_SCHEMA_HEADER = "__key_schema_id"
VALUE_SCHEMA_HEADER = "__value_schema_id"
ID_PREFIX_BYTES = 5  # a 0, and the ID as a big-endian integer
GUID_PREFIX_BYTES = 17  # a 1, and the GUID


class FramedData(NamedTuple):
    schema_id: SchemaId
    payload: bytes


@dataclass(slots=True)
class TranscodedRecord:
    """A `Record` whose key and value are plain."""

    key: bytes | None
    value: bytes | None
    offset: int
    timestamp: int
    headers: Sequence[tuple[str, bytes | None]]


def split_prefix(data: bytes | None) -> FramedData | None:
    """Return the schema ID at the start of `data` and the rest, or None if `data` is not in the wire format."""
    if not data or data[0] > 1:
        return None
    if data[0] == 1:
        has_guid = len(data) >= GUID_PREFIX_BYTES
        return FramedData(UUID(bytes=data[1:GUID_PREFIX_BYTES]), data[GUID_PREFIX_BYTES:]) if has_guid else None
    schema_id = int.from_bytes(data[1:ID_PREFIX_BYTES])
    # No schema has the ID 0, but the keys of Kafka's LongSerializer start with it.
    return FramedData(schema_id, data[ID_PREFIX_BYTES:]) if schema_id and len(data) >= ID_PREFIX_BYTES else None


def reject_wire_format(data: bytes | None, part: str) -> None:
    """Raise `InvalidRecordError` if `data`, a record's `part`, has not been transcoded for lack of a registry."""
    if framed := split_prefix(data):
        raise InvalidRecordError(
            f"the {part} is in Confluent's wire format, with schema {framed.schema_id}; "
            "give the setting schema_registry_url",
            DeadLetterReason.BAD_SCHEMA,
        )


def list_schema_ids(record: Record) -> list[SchemaId]:
    """Return the IDs of the schemas that `transcode_records` needs for `record`."""
    return [framed.schema_id for framed in _split_record(record) if framed]


def create_transcoder(schema_type: str, definitions: Sequence[str]) -> Transcoder:
    """Return the transcoder of a schema. If the schema cannot be used, it rejects every payload with the reason.

    Args:
        schema_type: The registry's name for the format, such as AVRO.
        definitions: For Avro, the argument of `AvroTranscoder`.
    """
    if schema_type == "JSON":
        return bytes
    if schema_type != "AVRO":
        return create_rejecting_transcoder(f"is {schema_type.title()}, which is not supported; expected Avro or JSON")
    try:
        return AvroTranscoder(definitions).transcode
    except InvalidInputError as error:
        return create_rejecting_transcoder(f"has an Avro schema that cannot be used: {error}")


def create_rejecting_transcoder(problem: str) -> Transcoder:
    """Return a transcoder that raises `InvalidRecordError` with the message `problem`."""

    def reject_payload(payload: bytes) -> bytes:
        raise InvalidRecordError(problem, DeadLetterReason.BAD_SCHEMA)

    return reject_payload


def transcode_records(
    records: Sequence[Record], transcoders: Mapping[SchemaId, Transcoder]
) -> tuple[list[Record], list[DeadLetter]]:
    """Return `records` with plain keys and values, and a dead letter in place of each that cannot be transcoded.

    Args:
        records: In any format.
        transcoders: One for each ID that `list_schema_ids` returns for `records`.
    """
    plain_records: list[Record] = []
    dead_letters = []
    for record in records:
        framed_key, framed_value = _split_record(record)
        try:
            key = _transcode_data(framed_key, "key", transcoders) if framed_key else record.key
            value = _transcode_data(framed_value, "value", transcoders) if framed_value else record.value
        except InvalidRecordError as error:
            dead_letters.append(DeadLetter(record, error.reason, str(error)))
        else:
            headers = [header for header in record.headers if header[0] not in (KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER)]
            plain_records.append(TranscodedRecord(key, value, record.offset, record.timestamp, headers))
    return plain_records, dead_letters


def _split_record(record: Record) -> tuple[FramedData | None, FramedData | None]:
    """Return the key and the value of `record`, each with its schema ID, or None for one that has no schema."""
    if not record.headers:
        return split_prefix(record.key), split_prefix(record.value)
    headers = dict(record.headers)
    return (
        _split_data(record.key, headers.get(KEY_SCHEMA_HEADER)),
        _split_data(record.value, headers.get(VALUE_SCHEMA_HEADER)),
    )


def _split_data(data: bytes | None, header: bytes | None) -> FramedData | None:
    if data and (framed_header := split_prefix(header)):
        return FramedData(framed_header.schema_id, data)
    return split_prefix(data)


def _transcode_data(framed: FramedData, part: str, transcoders: Mapping[SchemaId, Transcoder]) -> bytes:
    try:
        return transcoders[framed.schema_id](framed.payload)
    except InvalidRecordError as error:
        raise InvalidRecordError(f"the {part} (schema {framed.schema_id}) {error}", error.reason) from None
