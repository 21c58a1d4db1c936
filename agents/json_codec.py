"""JSON output, and one-line messages for input that fails validation."""

import orjson
from pydantic import ValidationError


def encode_json(value: object) -> bytes:
    """Return `value` as compact JSON. It may contain dataclasses and NumPy arrays; NaN becomes null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def format_validation_error(error: ValidationError) -> str:
    """Return the first problem in `error`, as `dotted.path: message`."""
    problem = error.errors()[0]
    path = ".".join(map(str, problem["loc"]))
    return f"{path}: {problem['msg']}" if path else problem["msg"]
