"""Tables in long form, which have a row for each tag and time."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from offnominal.agents.column_names import normalize_name
from offnominal.agents.timestamps import MICROSECONDS_PER_SECOND
from offnominal.daemon.tables.batch_source import LINE_COLUMN, BatchSource, CellBatch, compute_batch_rows
from offnominal.daemon.tables.header_detection import deduplicate_names
from offnominal.daemon.tables.row_batch import RowBatch
from offnominal.daemon.tables.row_keys import KeyedBatch, RowKeyReader
from offnominal.daemon.tables.table import MemoryTable, Table
from offnominal.models.errors import InputFileError, InvalidInputError

MAX_TAGS = 5000
MAX_REPEATED_FRACTION = 0.25
_TAG_NAME_REGEX = re.compile(r"(?i)_?(tag|variable|signal|sensor|metric|parameter|point|channel|field)[ _]?(name|id)?")
_VALUE_NAME_REGEX = re.compile(r"(?i)_?(value|val|reading)")
# The columns of the records. They cannot collide with a table's own.
_TIME = "\0time"
_ASSET = "\0asset"
_TAG = "\0tag"
_VALUE = "\0value"
_ROW = "\0row"


class _Tag(NamedTuple):
    name: str  # as it is first spelled
    code: int


def is_in_long_form(tables: Sequence[Table]) -> bool:
    """Return whether `tables` have the option `tag`. Raise `InvalidInputError` if only some do."""
    forms = {table.tag is not None for table in tables}
    if len(forms) > 1:
        raise InvalidInputError("only some of the tables have the option tag; expected all or none")
    return True in forms


def pivot_tables(tables: Sequence[Table], keys: RowKeyReader, other_names: Sequence[str]) -> Table:
    """Return long-form `tables` as one table in memory, with a column for each tag and its rows in order of time.

    Rows may come in any order, such as tag by tag. A tag's second value at one time starts a second row.

    Args:
        tables: Each has the options `tag` and `value`.
        keys: Reads each record's time and asset, which become columns with the same names.
        other_names: Columns to keep if the tables have them. A row takes the values of its first record.
    """
    if keys.time_column is None:
        raise InvalidInputError("--tag needs a time column, which groups the rows into samples; give --time to train")
    parts = []
    tags: dict[str, _Tag] = {}
    for table in tables:
        for batch in keys.read_batches([table]):
            parts.append(_select_records(batch, table, tags, other_names))
    records = pl.concat(parts, how="diagonal_relaxed")
    del parts
    occurrence = pl.int_range(pl.len(), dtype=pl.UInt32).over(_TIME, _ASSET, _TAG)
    records = records.with_columns(occurrence.alias(_ROW)).sort(_TIME, _ASSET, _ROW, maintain_order=True)
    records = records.with_columns(pl.struct(_TIME, _ASSET, _ROW).rle_id().alias(_ROW))
    first = tables[0]
    key_names = {_TIME: keys.time_column} | ({_ASSET: keys.asset_column} if keys.asset_column else {})
    source = BatchSource(
        partial(_pivot_records, records, key_names, [tag.name for tag in tags.values()]),
        first.separator,
        "sample from line",
    )
    label = f"{first.path} and {len(tables) - 1} more" if len(tables) > 1 else str(first.path)
    return MemoryTable(label, source, decimal=first.decimal)


def reject_long_form(batch: RowBatch, key_names: Sequence[str], signals: Sequence[str]) -> None:
    """Raise `InputFileError` if `batch` is evidently in long form, so that its tags are not trained as one signal.

    Args:
        batch: The first rows of a table.
        key_names: Its time and asset columns.
        signals: The numeric columns that would be the signals.
    """
    value_names = list(filter(_VALUE_NAME_REGEX.fullmatch, signals))
    tag_names = list(filter(_TAG_NAME_REGEX.fullmatch, batch.names)) if value_names else []
    if not tag_names and key_names and (value_names or len(signals) == 1):
        keys = [batch.get_column(name) for name in key_names]
        other_names = [name for name in batch.names if name not in (*signals, *(key.name for key in keys))]
        if _has_repeats(keys):
            tag_names = [name for name in other_names if _is_tag_column(batch.get_text(name), keys)]
    if tag_names:
        tag_name = tag_names[0]
        value_name = (value_names or signals)[0]
        raise InputFileError(
            f"{batch.path}: if {tag_name!r} names a signal in each row, "
            f"give --tag {tag_name!r} --value {value_name!r}; "
            f"if it names an asset, give --asset {tag_name!r} --signals {value_name!r}"
        )


def _is_tag_column(labels: pl.Series, keys: list[pl.Series]) -> bool:
    return labels.n_unique() <= min(len(labels) / 2, MAX_TAGS) and not _has_repeats([*keys, labels])


def _has_repeats(columns: list[pl.Series]) -> bool:
    return pl.DataFrame(columns).n_unique() < (1 - MAX_REPEATED_FRACTION) * len(columns[0])


def _select_records(batch: KeyedBatch, table: Table, tags: dict[str, _Tag], other_names: Sequence[str]) -> pl.DataFrame:
    """Return the records of `batch`, with each tag as its code. New ones are added to `tags`, by normalized name."""
    rows = batch.rows
    tag_name = table.tag or ""
    labels = rows.get_text(tag_name)
    rows.raise_for_invalid_cells(tag_name, labels.is_null(), "is empty; expected a tag")
    codes = {
        label: tags.setdefault(normalize_name(label), _Tag(label, len(tags))).code
        for label in labels.unique(maintain_order=True)
    }
    if len(tags) > MAX_TAGS:
        raise InputFileError(f"{rows.path}: column {tag_name!r} has over {MAX_TAGS:,} distinct tags; check --tag")
    microseconds = pl.Series(np.round(batch.times * MICROSECONDS_PER_SECOND).astype(np.int64))
    records = {
        LINE_COLUMN: rows.lines,
        _TIME: microseconds.cast(pl.Datetime("us", "UTC")),
        _ASSET: pl.Series(batch.assets, dtype=pl.Categorical),
        _TAG: labels.replace_strict(codes, return_dtype=pl.UInt16),
        _VALUE: rows.get_column(table.value or ""),
    }
    return pl.DataFrame(records | {name: rows.get_column(name) for name in other_names if rows.find_column(name)})


def _pivot_records(records: pl.DataFrame, key_names: dict[str, str], tags: list[str]) -> Iterator[CellBatch]:
    """Yield the rows of `records`, which are sorted by `_ROW`. `key_names` has the final names of the key columns."""
    row_count = records[_ROW][-1] + 1
    batch_rows = compute_batch_rows(len(tags))
    for first_row in range(0, row_count, batch_rows):
        start, end = records[_ROW].search_sorted(pl.Series([first_row, first_row + batch_rows], dtype=pl.UInt32))
        part = records[start:end]
        cells = part.filter(pl.col(_ROW).is_first_distinct()).rename(key_names)
        cells = cells.drop(_ASSET, _TAG, _VALUE, _ROW, strict=False)
        record_indices = np.full((len(tags), len(cells)), len(part))  # the index of the null that is appended
        record_indices[part[_TAG].to_numpy(), part[_ROW].to_numpy() - first_row] = np.arange(len(part))
        values = part[_VALUE].extend_constant(None, 1)
        names = deduplicate_names([*cells.columns, *tags])[cells.width :]
        tag_columns = [values.gather(indices).alias(name) for name, indices in zip(names, record_indices, strict=True)]
        yield CellBatch(cells.hstack(tag_columns), end / len(records))
