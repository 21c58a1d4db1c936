"""Names that users give, and IDs that are derived from data."""

import hashlib
from typing import Annotated

import orjson
from pydantic import Field

MAX_NAME_LENGTH = 256

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]


def compute_stable_id(*parts: str | int) -> str:
    """Return 16 hex digits that depend only on `parts`. Floats are excluded, because their last bits vary by device."""
    return hashlib.blake2b(orjson.dumps(parts), digest_size=8).hexdigest()
