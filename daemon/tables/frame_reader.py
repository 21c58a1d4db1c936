"""The rows of tables as frames."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from offnominal.agents.engines.frames import Columns, Frames
from offnominal.agents.readings import MISSING_VALUE_TOKENS
from offnominal.daemon.tables.long_form import is_in_long_form, pivot_tables
from offnominal.daemon.tables.row_batch import MAX_QUOTED_CELL_LENGTH, RowBatch
from offnominal.daemon.tables.row_keys import RowKeyReader
from offnominal.daemon.tables.table import ProgressCallback, Table, ignore_progress
from offnominal.models.arrays import Array
from offnominal.models.errors import InputFileError


class FrameReader:
    """Reads consecutive tables as one stream of frames.

    Args:
        columns: The columns to read. With no time column, a row's time is its index in the stream.
        is_complete: Whether each call reads the whole input. If so, a column that is mostly status words, or a tag
            that a long-form table lacks, is an error. In a part of a stream, both are missing readings.

    Attributes:
        status_word_counts: The number of status words so far, by column. Each was read as a missing reading.
    """

    def __init__(self, columns: Columns, is_complete: bool = True) -> None:
        self.status_word_counts = Counter[str]()
        self._columns = columns
        self._is_complete = is_complete
        self._keys = RowKeyReader(columns.time, columns.asset)
        self._reading_counts = Counter[str]()
        # Words such as NA are not among these, because they fill the gaps of a sensor that is sampled less often.
        self._text_counts = Counter[str]()
        self._text_examples: dict[str, str] = {}

    def read_batches(
        self, tables: Sequence[Table], on_progress: ProgressCallback = ignore_progress
    ) -> Iterator[tuple[Frames, RowBatch]]:
        """Yield the rows of `tables` in batches, each as frames and as the cells that they came from.

        Args:
            tables: The tables, oldest first.
            on_progress: Called with the fraction of the whole input that each batch adds.

        Raises:
            InputFileError: A table is malformed, lacks a column, or has an invalid or ambiguous cell.
        """
        is_long_form = is_in_long_form(tables)
        if is_long_form:
            tables = [pivot_tables(tables, self._keys, self._columns.numbers)]
        for batch, assets, times in self._keys.read_batches(tables, on_progress):
            if is_long_form and not self._is_complete:
                batch.add_missing_columns(self._columns.numbers)
            values = np.column_stack([self._read_column(batch, name) for name in self._columns.numbers])
            yield Frames(assets, times, values), batch
        if self._is_complete:
            self._check_status_words(", ".join(str(table.path) for table in tables[:3]))

    def read_frames(self, tables: Sequence[Table]) -> Frames:
        """Return all rows of `tables` as frames in memory. See `read_batches`."""
        batches = [frames for frames, _ in self.read_batches(tables)]
        return Frames(
            assets=[asset for frames in batches for asset in frames.assets],
            times=np.concatenate([frames.times for frames in batches]),
            values=np.vstack([frames.values for frames in batches]),
        )

    def _read_column(self, batch: RowBatch, name: str) -> Array:
        readings = batch.parse_readings(name, self._columns.categories.get(name))
        self._reading_counts[name] += int(np.count_nonzero(~np.isnan(readings.values)))
        for word, count in readings.status_words.items():
            self.status_word_counts[name] += count
            if word.casefold() not in MISSING_VALUE_TOKENS:
                self._text_counts[name] += count
                self._text_examples.setdefault(name, word[:MAX_QUOTED_CELL_LENGTH])
        return readings.values

    def _check_status_words(self, location: str) -> None:
        for name, text_count in self._text_counts.items():
            if text_count > self._reading_counts[name]:
                raise InputFileError(
                    f"{location}: column {name!r} is mostly text such as {self._text_examples[name]!r} "
                    f"({text_count:,} cells, and {self._reading_counts[name]:,} readings); expected numbers"
                )


def read_batches(
    tables: Sequence[Table], columns: Columns, on_progress: ProgressCallback = ignore_progress
) -> Iterator[tuple[Frames, RowBatch]]:
    """Yield `columns` of all rows of `tables` in batches. See `FrameReader.read_batches`."""
    return FrameReader(columns).read_batches(tables, on_progress)


def read_frames(tables: Sequence[Table], columns: Columns) -> Frames:
    """Return `columns` of all rows of `tables` as frames in memory. See `FrameReader.read_batches`."""
    return FrameReader(columns).read_frames(tables)


def format_status_words(counts: Counter[str]) -> str:
    """Return the line that reports `FrameReader.status_word_counts`."""
    columns = ", ".join(f"{count:,} in {name}" for name, count in counts.most_common())
    return f"Status words, read as missing values: {columns}."
