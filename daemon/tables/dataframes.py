"""pandas and polars DataFrames as batches of cells.

pandas and pyarrow are not dependencies. A pandas object is therefore recognized by its attributes, and converted
through NumPy: `polars.from_pandas` needs pyarrow for text, nullable and categorical columns.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from offnominal.daemon.tables.batch_source import LINE_COLUMN, BatchSource, CellBatch, compute_batch_rows
from offnominal.daemon.tables.header_detection import deduplicate_names

UNNAMED_INDEX_COLUMN = "index"  # the name that `pandas.DataFrame.reset_index` gives it


@runtime_checkable
class PandasDataFrame(Protocol):
    """The attributes that identify a `pandas.DataFrame`."""

    @property
    def columns(self) -> Any: ...

    @property
    def index(self) -> Any: ...

    def items(self) -> Any: ...


def convert_dataframe(dataframe: pl.DataFrame | PandasDataFrame) -> pl.DataFrame:
    """Return `dataframe` as a polars DataFrame, with null in place of NaN.

    Each level of a pandas index becomes a column if it has a name or holds datetimes, unless a column has that name.
    """
    if isinstance(dataframe, pl.DataFrame):
        return dataframe.fill_nan(None)
    names = [str(name) for name in dataframe.columns]
    columns = [column for _, column in dataframe.items()]
    for level, level_name in enumerate(dataframe.index.names):
        values = dataframe.index.get_level_values(level)
        name = UNNAMED_INDEX_COLUMN if level_name is None else str(level_name)
        if (level_name is not None or values.dtype.kind == "M") and name not in names:
            names.append(name)
            columns.append(values.to_series())
    return pl.DataFrame(dict(zip(deduplicate_names(names), map(_convert_pandas_series, columns), strict=True)))


def open_dataframe(dataframe: pl.DataFrame) -> BatchSource:
    """Return the rows of `dataframe` in batches. Error messages give a row's position, counted from 0."""
    return BatchSource(partial(_slice_dataframe, dataframe), row_label="row")


def _slice_dataframe(dataframe: pl.DataFrame) -> Iterator[CellBatch]:
    rows_read = 0
    for cells in dataframe.with_row_index(LINE_COLUMN).iter_slices(compute_batch_rows(dataframe.width)):
        rows_read += len(cells)
        yield CellBatch(cells, rows_read / len(dataframe))


def _convert_pandas_series(series: Any) -> pl.Series:
    if series.dtype.kind == "O":  # text, categorical or mixed
        series = series.astype(object).convert_dtypes()
    match series.dtype.kind:
        case "f":
            return pl.Series(series.to_numpy(dtype=np.float64, na_value=np.nan), nan_to_null=True)
        case "M":  # values with a time zone are converted to UTC
            column = pl.Series(series.to_numpy(dtype="datetime64[us]", na_value=np.datetime64("NaT", "us")))
            return column if series.dt.tz is None else column.dt.replace_time_zone("UTC")
        case "b":
            column = pl.Series(series.to_numpy(dtype=bool, na_value=False))
        case "i" | "u":
            column = pl.Series(series.to_numpy(dtype=f"{series.dtype.kind}8", na_value=0))
        case _:  # parsed like the cells of a text file
            column = pl.Series([str(value) for value in series.tolist()], dtype=pl.String)
    return column.set(pl.Series(series.isna().to_numpy()), None)
