"""What every reader returns: a table's cells in batches, with line numbers for error messages."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

LINE_COLUMN = "\0line"  # no header can hold this name, because text with a NUL character is rejected
BATCH_CELLS = 1 << 19  # the batch size of columnar formats


class CellBatch(NamedTuple):
    """Consecutive rows with a `LINE_COLUMN`, and the fraction of the source that has been read after them."""

    cells: pl.DataFrame
    progress: float


class BatchSource(NamedTuple):
    """A table whose layout is known.

    Attributes:
        read_cells: Reads the table's rows from the start.
        separator: The cell separator of delimited text; empty for other formats.
        row_label: What an error message calls a value of `LINE_COLUMN`.
    """

    read_cells: Callable[[], Iterator[CellBatch]]
    separator: str = ""
    row_label: str = "line"


def compute_batch_rows(column_count: int) -> int:
    """Return the number of rows in a batch of a columnar table with `column_count` columns."""
    return max(BATCH_CELLS // max(column_count, 1), 1)
