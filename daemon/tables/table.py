"""A table in a file or in memory, and its rows in batches."""

import csv
import gzip
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Unpack

import polars as pl
from fastexcel import FastExcelError

from offnominal.agents.time_zones import load_timezone
from offnominal.agents.timestamps import check_time_format
from offnominal.daemon.table_options import DecimalMark, TableOptions
from offnominal.daemon.tables.batch_source import BatchSource
from offnominal.daemon.tables.dataframes import PandasDataFrame, convert_dataframe, open_dataframe
from offnominal.daemon.tables.readers import open_file
from offnominal.daemon.tables.row_batch import RowBatch
from offnominal.models.errors import InputFileError, InvalidInputError

type ProgressCallback = Callable[[float], None]
type TableLike = str | PathLike[str] | pl.DataFrame | PandasDataFrame | Table

_READ_ERRORS = (
    InputFileError,
    pl.exceptions.PolarsError,
    FastExcelError,
    csv.Error,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
)


def ignore_progress(fraction: float) -> None:
    """The default `ProgressCallback`."""


class Table:
    """A file of delimited text, JSON Lines or Parquet, or a workbook. The extension of `path` selects the format.

    `TableOptions` documents the other arguments. The file's layout is detected on the first read.
    """

    is_file = True

    def __init__(
        self,
        path: str | PathLike[str],
        time_format: str | None = None,
        decimal: DecimalMark | None = None,
        sheet: str | None = None,
        *,
        timezone: str | None = None,
        columns: str | Sequence[str] | None = None,
        tag: str | None = None,
        value: str | None = None,
    ) -> None:
        if decimal not in (None, "point", "comma"):
            raise InvalidInputError(f"decimal is {decimal!r}; expected 'point' or 'comma'")
        if (tag is None) != (value is None) or (tag is not None and tag == value):
            raise InvalidInputError(f"--tag is {tag!r} and --value is {value!r}; expected two columns, or neither")
        check_time_format(time_format)
        if timezone is not None:
            load_timezone(timezone)
        self.path = Path(path)
        self.time_format = time_format
        self.decimal = decimal
        self.sheet = sheet
        self.timezone = timezone
        self.columns = [name.strip() for name in columns.split(",")] if isinstance(columns, str) else columns
        self.tag = tag
        self.value = value

    @property
    def separator(self) -> str:
        """The cell separator of delimited text; empty for other formats."""
        return self._source.separator

    def iter_batches(self, on_progress: ProgressCallback = ignore_progress) -> Iterator[RowBatch]:
        """Yield the data rows in batches, and call `on_progress` with the fraction of the table that each one adds.

        Raises:
            InputFileError: The table is malformed or has no rows.
            OSError: The file cannot be opened.
        """
        names: list[str] = []
        reported_progress = 0.0
        try:
            for cells, progress in self._source.read_cells():
                batch = RowBatch(self.path, cells, self._source, self.decimal)
                if len(batch):
                    batch.add_missing_columns(names)
                    names = batch.names
                    yield batch
                on_progress(progress - reported_progress)
                reported_progress = progress
        except _READ_ERRORS as error:
            raise InputFileError(f"{self.path}: not a readable table: {str(error).splitlines()[0]}") from error
        if not names:
            raise InputFileError(f"{self.path}: the table has no rows")

    def read_first_batch(self) -> RowBatch:
        """Return the first batch, which is the whole of a text file of up to four million characters."""
        return next(self.iter_batches())

    def read_single_batch(self) -> RowBatch:
        """Return all rows of a short table, such as a review file. Raise `InputFileError` if it exceeds one batch."""
        batches = self.iter_batches()
        first_batch = next(batches)
        if next(batches, None) is not None:
            raise InputFileError(f"{self.path}: too long; expected at most {len(first_batch):,} rows in this table")
        return first_batch

    @cached_property
    def _source(self) -> BatchSource:
        return open_file(self.path, self.sheet, self.columns)


class MemoryTable(Table):
    """A table whose `source` is in memory. Its `label` stands for a path in error messages."""

    is_file = False

    def __init__(self, label: str, source: BatchSource, **options: Unpack[TableOptions]) -> None:
        super().__init__(label, **options)
        self._source = source


def open_table(source: TableLike, **options: Unpack[TableOptions]) -> Table:
    """Return a path, or a pandas or polars DataFrame, as a `Table` with `options`.

    A `source` that is already a `Table` is returned unchanged, with its own options.

    Raises:
        InvalidInputError: `source` has another type, or an option is invalid.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | PathLike):
        return Table(source, **options)
    if isinstance(source, pl.DataFrame | PandasDataFrame):
        return MemoryTable("<DataFrame>", open_dataframe(convert_dataframe(source)), **options)
    raise InvalidInputError(
        f"the table has type {type(source).__name__}; expected a path, or a pandas or polars DataFrame"
    )
