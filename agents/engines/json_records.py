"""Decoding of JSON keys and values, and of the envelopes that Kafka Connect and Telegraf put around frames."""

import json
from typing import Any

import msgspec

from offnominal.models.errors import DeadLetterReason, InvalidRecordError

DECODE_ERRORS = (ValueError, RecursionError)


def decode_asset_key(key: bytes | None) -> str:
    """Return the asset name in a record's `key`: plain text, or the output of Kafka Connect's JSON converter."""
    text = (key or b"").decode(errors="replace")
    if not text.startswith(("{", '"')):
        return text
    try:
        name = _unwrap_connect_envelope(msgspec.json.decode(text))
    except DECODE_ERRORS:
        return text
    if isinstance(name, dict) and len(name) == 1:  # the ValueToKey transform writes a struct of one field
        (name,) = name.values()
    return str(name) if type(name) in (str, int) else text


def decode_frame_items(value: bytes | None) -> list[Any]:
    """Return the items of a record's `value` that should each be a frame. There is at least one.

    Raises:
        InvalidRecordError: `value` is empty or is not JSON.
    """
    decoded = _unwrap_connect_envelope(_decode_json(value))
    if isinstance(decoded, dict) and decoded.keys() == {"metrics"}:  # a Telegraf batch
        decoded = decoded["metrics"]
    return decoded if isinstance(decoded, list) and decoded else [decoded]


def unwrap_telegraf_metric(fields: dict[str, Any], time_field: str) -> dict[str, Any]:
    """Return the tags and fields of a Telegraf metric, with its timestamp as `time_field`, or else `fields`."""
    if not (isinstance(fields.get("fields"), dict) and "timestamp" in fields):
        return fields
    tags = fields["tags"] if isinstance(fields.get("tags"), dict) else {}
    return {time_field: fields["timestamp"]} | tags | fields["fields"]  # type: ignore[no-any-return]


def describe_value(value: object) -> str:
    """Return a short description of a JSON `value` for an error message."""
    if isinstance(value, list):
        return "an array"
    if isinstance(value, dict):
        return "an object"
    return repr(value)[:40]


def _decode_json(value: bytes | None) -> Any:
    """Decode a record's `value`, including the NaN and Infinity literals that Python's json module writes."""
    if not value:
        raise InvalidRecordError("the record has no value", DeadLetterReason.EMPTY)
    try:
        return msgspec.json.decode(value)
    except DECODE_ERRORS:
        pass  # msgspec is faster than json, but accepts only finite numbers
    try:
        decoded = json.loads(value.decode())
        if b"\\u" in value:
            msgspec.json.encode(decoded)  # rejects unpaired surrogates, which no output could encode
    except DECODE_ERRORS as error:
        raise InvalidRecordError(f"not JSON: {error}", DeadLetterReason.BAD_JSON) from None
    return decoded


def _unwrap_connect_envelope(value: Any) -> Any:
    """Return the payload if `value` is an envelope of Kafka Connect's JSON converter, or else `value`."""
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        return value["payload"]
    return value
