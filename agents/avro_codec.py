"""Transcoding of Avro's binary encoding to JSON."""

import io
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import fastavro
import orjson

from offnominal.models.errors import DeadLetterReason, InvalidInputError, InvalidRecordError

MAX_AVRO_BYTES = 4 << 20  # one byte can decode to a whole object


class AvroTranscoder:
    """Transcodes the data of one writer schema.

    Args:
        definitions: The JSON text of the schemas that it references, each after its own references, and then its own.

    Raises:
        InvalidInputError: A definition is invalid, or allows data whose decoding is unbounded.
    """

    def __init__(self, definitions: Sequence[str]) -> None:
        named_schemas: dict[str, Any] = {}
        try:
            # fastavro keeps references only in a record's schema. The root record adds no bytes.
            *references, schema = (json.loads(text, object_hook=_remove_default) for text in definitions)
            root = {"type": "record", "name": "OffnominalRoot", "fields": [{"name": "datum", "type": schema}]}
            for definition in [*references, root]:
                self._schema = fastavro.parse_schema(definition, named_schemas)
                _check_bounded(self._schema)
        except Exception as error:  # fastavro raises many types for a malformed schema
            raise InvalidInputError(f"{type(error).__name__}: {error}") from None

    def transcode(self, payload: bytes) -> bytes:
        """Return the datum in `payload` as JSON. A timestamp becomes ISO 8601, a decimal a number, and NaN null.

        Raises:
            InvalidRecordError: `payload` is too large, or is not exactly one datum of the schema.
        """
        if len(payload) > MAX_AVRO_BYTES:
            raise InvalidRecordError(
                f"has {len(payload):,} bytes of Avro; expected at most {MAX_AVRO_BYTES:,}", DeadLetterReason.LIMIT
            )
        stream = io.BytesIO(payload)
        try:
            root: Any = fastavro.schemaless_reader(stream, self._schema, None)
            encoded = orjson.dumps(root["datum"], default=_convert_value)
        except Exception as error:  # and for malformed data
            raise InvalidRecordError(f"does not match its schema: {error!r}", DeadLetterReason.BAD_AVRO) from None
        if extra_bytes := len(payload) - stream.tell():
            raise InvalidRecordError(f"has {extra_bytes:,} bytes more than its schema", DeadLetterReason.BAD_AVRO)
        return encoded


def _remove_default(attributes: dict[str, Any]) -> dict[str, Any]:
    """A writer's defaults are never used, and fastavro rejects some that registries accept."""
    return {name: value for name, value in attributes.items() if name != "default"}


def _convert_value(value: object) -> object:
    """Return the JSON value of a type that JSON lacks. Bytes become an array, which no column accepts."""
    return float(value) if isinstance(value, Decimal) else []


def _check_bounded(schema: Any, ancestors: tuple[str, ...] = ()) -> None:
    """Raise `ValueError` if a few bytes of the parsed `schema` can exhaust the stack or the memory of fastavro.

    Args:
        schema: Any named type in it is either defined in it or has been checked.
        ancestors: The full names of the records that contain `schema`.
    """
    match schema:
        case str() if schema in ancestors:
            raise ValueError(f"the record {schema} is recursive")
        case list():
            for branch in schema:
                _check_bounded(branch, ancestors)
        case {"type": "record" | "error", "name": name, "fields": fields}:
            if all(_is_null(field["type"]) for field in fields):
                raise ValueError(f"the record {name} has no data")
            for field in fields:
                _check_bounded(field["type"], (*ancestors, name))
        case {"type": "array", "items": items} | {"type": "map", "values": items}:
            if _is_null(items):
                raise ValueError("an array or a map of nulls has no data")
            _check_bounded(items, ancestors)
        case {"type": inner_schema}:
            _check_bounded(inner_schema, ancestors)


def _is_null(schema: Any) -> bool:
    return bool(_is_null(schema["type"]) if isinstance(schema, dict) else schema == "null")
