"""Splitting data that exceeds Kafka's default record size of 1 MB."""

CHUNK_BYTES = 800_000


def split_into_chunks(key_prefix: str, data: bytes) -> dict[str, bytes]:
    """Return `data` in chunks of `CHUNK_BYTES`, under keys `key_prefix/OFFSET` that sort in the order of the data."""
    return {
        f"{key_prefix}/{start:012}": data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)
    }


def join_chunks(chunks: dict[str, bytes]) -> bytes:
    """Return the data that `split_into_chunks` turned into `chunks`, which may be in any order."""
    return b"".join(chunks[key] for key in sorted(chunks))
