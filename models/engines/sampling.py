"""Subsampling long histories, to bound the time and memory of a fit."""


def compute_stride(row_count: int, max_rows: int) -> int:
    """Return a slice step that selects at most `max_rows` evenly spaced rows out of `row_count`."""
    return row_count // max_rows + 1
