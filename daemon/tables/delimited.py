"""Text in which a delimiter or white space separates the cells."""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from offnominal.daemon.tables.batch_source import LINE_COLUMN, BatchSource, CellBatch
from offnominal.daemon.tables.header_detection import NO_HEADER_MESSAGE, SAMPLE_ROWS, HeaderLayout, detect_header
from offnominal.daemon.tables.text_file import MAX_LINE_LENGTH, TextFile
from offnominal.models.errors import InputFileError

DELIMITERS = "\t;|,"  # the comma is last, because it may be a decimal mark
_OVERFLOW_COLUMN = "\0overflow"
_WORD_PATTERN = r'^#\s+\S+|"(?:[^"]|"")*"|\S+'
_DATE_AND_CLOCK_PATTERN = r"\d[\w/.-]*[-/.]\d+ \d{1,2}:\S+(?: [AP]M\b)?"


class _Dialect(NamedTuple):
    """With a `cell_pattern`, white space separates the cells, and they are joined with `delimiter` before parsing."""

    delimiter: str
    cell_pattern: str | None = None

    def convert_text(self, text: str) -> str:
        if self.cell_pattern is None:
            return text
        cells = pl.Series(text.split("\n")).str.extract_all(self.cell_pattern)
        return "\n".join(cells.list.join(self.delimiter))


# A date and its time of day are two cells, or one if the header has one name for both.
_WHITESPACE_DIALECTS = (_Dialect("\t", _WORD_PATTERN), _Dialect("\t", f"{_DATE_AND_CLOCK_PATTERN}|{_WORD_PATTERN}"))


def open_delimited(file: TextFile, names: Sequence[str] | None) -> BatchSource:
    """Detect the dialect and the header of `file`. `names` are the columns of a table that has no header."""
    dialect, layout = _detect_dialect(file.read_sample(SAMPLE_ROWS), names)
    layout.check_width()
    return BatchSource(partial(_read_cells, file, dialect, layout), dialect.delimiter)


def _detect_layouts(
    sample: str, dialects: Sequence[_Dialect], names: Sequence[str] | None
) -> dict[_Dialect, HeaderLayout]:
    """Return the layout of `sample` in each of `dialects` that gives one, with `data_start` in lines."""
    layouts = {}
    for dialect in dialects:
        lines = io.StringIO(dialect.convert_text(sample))
        reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
        rows = []
        start_lines = [0]  # a quoted cell may span lines
        for row in reader:
            rows.append(row)
            start_lines.append(reader.line_num)
        if layout := detect_header(rows, names):
            layouts[dialect] = layout._replace(data_start=start_lines[layout.data_start])
    return layouts


def _detect_dialect(sample: str, names: Sequence[str] | None) -> tuple[_Dialect, HeaderLayout]:
    """Return the delimiter that gives `sample` the most columns. White space is tried if none gives it several."""
    dialects = [_Dialect(delimiter) for delimiter in DELIMITERS if delimiter in sample or delimiter == ","]
    layouts = _detect_layouts(sample, dialects, names)

    def rank_delimiter(dialect: _Dialect) -> tuple[bool, int, bool]:
        # A data line that is split at its decimal commas resembles a header, but its names hold the real delimiter.
        layout = layouts[dialect]
        preferred_delimiters = set(DELIMITERS[: DELIMITERS.index(dialect.delimiter)])
        name_count = min(sum(map(preferred_delimiters.isdisjoint, layout.names)), layout.width)
        return bool(names) and layout.fits_rows, name_count, dialect.delimiter == "," and not names

    best = max(layouts, key=rank_delimiter, default=None)
    if best is None or layouts[best].width <= 1 or not layouts[best].fits_rows:
        spaced_layouts = _detect_layouts(sample, _WHITESPACE_DIALECTS, names)
        for dialect, layout in sorted(spaced_layouts.items(), key=lambda item: not item[1].fits_rows):
            is_better = best is None or layouts[best].width <= 1 or layout.fits_rows
            if is_better and layout.width > 1 and set(DELIMITERS).isdisjoint("".join(layout.names)):
                return dialect, layout
    if best is None or (len(layouts[best].names) == 1 and not set(DELIMITERS).isdisjoint(layouts[best].names[0])):
        raise InputFileError(NO_HEADER_MESSAGE)
    return best, layouts[best]


def _split_at_open_quote(text: str) -> tuple[str, str]:
    """Return the complete rows of `text`, and the remainder if it ends inside a quoted cell."""
    if text.count('"') % 2 == 0:
        return text, ""
    row_start = text.rfind("\n", 0, text.rfind('"')) + 1
    if len(text) - row_start >= MAX_LINE_LENGTH:
        return text, ""
    return text[:row_start], text[row_start:]


def _is_number(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$").fill_null(False)


def _check_overflow(cells: pl.DataFrame, names: list[str]) -> None:
    """Reject a row with an extra cell unless it is text after a numeric column, which no stray delimiter explains."""
    overflow = cells[_OVERFLOW_COLUMN]
    has_overflow = (overflow.str.strip_chars() != "").fill_null(False)
    if not has_overflow.any():
        return
    is_number = _is_number(cells[names[-1]])
    is_numeric_column = (is_number | has_overflow).sum() > len(cells) / 2 and (is_number & ~has_overflow).any()
    lines = cells[LINE_COLUMN].filter(has_overflow & _is_number(overflow) if is_numeric_column else has_overflow)
    if len(lines):
        raise InputFileError(f"line {lines[0]} has more cells than the table's {len(names)} columns")


def _read_cells(file: TextFile, dialect: _Dialect, layout: HeaderLayout) -> Iterator[CellBatch]:
    schema = dict.fromkeys([*layout.names, _OVERFLOW_COLUMN], pl.String)
    padding_row = dialect.delimiter * len(layout.names) + "\n"  # polars takes the column count from the first row
    incomplete_row = ""
    for chunk in file.read_chunks(skip_lines=layout.data_start):
        first_line = chunk.first_line - incomplete_row.count("\n")
        text, incomplete_row = _split_at_open_quote(incomplete_row + chunk.text)
        padded_cells = pl.read_csv(
            (padding_row + dialect.convert_text(text)).encode(),
            has_header=False,
            separator=dialect.delimiter,
            schema=schema,
            truncate_ragged_lines=True,
        )
        cells = padded_cells.slice(1).with_row_index(LINE_COLUMN, first_line)
        if dialect.cell_pattern:  # the words of a comment are cells
            cells = cells.filter(~cells[layout.names[0]].str.starts_with("# ").fill_null(False))
        _check_overflow(cells, layout.names)
        yield CellBatch(cells.drop(_OVERFLOW_COLUMN), chunk.progress)
    if incomplete_row:
        raise InputFileError(f"a quotation mark is never closed, in {incomplete_row[:40]!r}")
