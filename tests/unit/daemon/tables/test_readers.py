"""Every file format gives the same frames, or an error that names the cause."""

import gzip

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from offnominal.agents.engines.frames import Columns
from offnominal.models.errors import InputFileError
from tests.support.factories import read_table_frames
from tests.unit.daemon.tables.samples import (
    BODY,
    COLUMNS,
    CSV,
    DATETIMES,
    HEADER,
    REFERENCE,
    assert_reference_frames,
    write_file,
)

DIALECTS = {
    "plain": CSV,
    "BOM and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "trailing commas": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "reordered with multiline cells": REFERENCE.select(
        pl.lit("a,\nb").alias("note"), *reversed(REFERENCE.columns)
    ).write_csv(),
}
JSON_COLUMNS = Columns("t", None, [], ["egt"])


def write_workbook(table, path):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Notes").write_column(0, 0, ["About", "Nothing here"])
        sheet = workbook.add_worksheet("Data")
        table.write_excel(workbook, sheet, position="B4")
        sheet.write(1, 1, "Test cell 4")


WRITERS = {
    "table.parquet": pl.DataFrame.write_parquet,
    "table.jsonl": pl.DataFrame.write_ndjson,
    "table.xlsx": write_workbook,
    "table.tsv.gz": lambda table, path: path.write_bytes(gzip.compress(table.write_csv(separator="\t").encode())),
    "table.jsonl.gz": lambda table, path: path.write_bytes(gzip.compress(table.write_ndjson().encode())),
}


@pytest.fixture
def two_table_workbook(tmp_path):
    path = tmp_path / "table.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        REFERENCE.reverse().write_excel(workbook, "Old")
        REFERENCE.write_excel(workbook, "New")
    return path


@pytest.mark.usefixtures("each_batch_size")
@pytest.mark.parametrize("dialect", DIALECTS)
def test_csv_dialect_gives_reference_frames(tmp_path, dialect):
    assert_reference_frames(write_file(tmp_path, DIALECTS[dialect]))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "times", [REFERENCE["time"], pl.Series(DATETIMES).dt.replace_time_zone(None)], ids=["seconds", "datetimes"]
)
def test_file_format_gives_reference_frames(tmp_path, name, times):
    WRITERS[name](REFERENCE.with_columns(time=times), tmp_path / name)
    assert_reference_frames(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("803.5", "803,5"), "line 4 has more cells"),
        (BODY, "no header.*--columns"),
        (CSV.encode("utf-16-le"), "byte order mark"),
        (CSV + '1,"a\n', "never closed"),
    ],
    ids=["extra cell", "no header", "UTF-16 without BOM", "open quote"],
)
def test_malformed_csv_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputFileError, match=message):
        read_table_frames(write_file(tmp_path, content), COLUMNS)


def test_workbook_with_two_tables_error_lists_the_sheets(two_table_workbook):
    with pytest.raises(InputFileError, match=r"'Old', 'New'.*--sheet"):
        read_table_frames(two_table_workbook, COLUMNS)


def test_sheet_option_selects_a_table(two_table_workbook):
    assert_reference_frames(two_table_workbook, sheet="New")


def test_nonfinite_json_literals_are_missing_values(tmp_path):
    lines = '{"t": 1, "egt": NaN}\n\n{"t": 2, "egt": 801.25}\n{"t": 3, "egt": -Infinity}\n'
    frames = read_table_frames(write_file(tmp_path, lines, "flight.jsonl"), JSON_COLUMNS)
    np.testing.assert_array_equal(frames.values[:, 0], [np.nan, 801.25, np.nan])


@pytest.mark.parametrize("line", ['{"t": 2,}', "[1]", "// a comment"])
def test_malformed_json_line_error_gives_its_number(tmp_path, line):
    path = write_file(tmp_path, f'{{"t": 1, "egt": 800}}\n{line}\n', "flight.jsonl")
    with pytest.raises(InputFileError, match="line 2 is not one JSON object"):
        read_table_frames(path, JSON_COLUMNS)


def test_text_in_a_workbook_column_does_not_round_its_numbers(tmp_path):
    cells = [1.23456789012e-7, "-", 801.123456789012, 3e-12]
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for column, values in enumerate([["t", 1, 2, 3, 4], ["engine", "007", 8, "b", "1.50"], ["egt", *cells]]):
            sheet.write_column(0, column, values)
    frames = read_table_frames(tmp_path / "table.xlsx", Columns("t", "engine", [], ["egt"]))
    np.testing.assert_array_equal(frames.values[:, 0], [cells[0], np.nan, *cells[2:]])
    assert frames.assets == ["007", "8", "b", "1.50"]


def test_columns_option_names_the_columns_of_a_sheet(tmp_path):
    REFERENCE.write_excel(tmp_path / "table.xlsx", include_header=False)
    assert_reference_frames(tmp_path / "table.xlsx", columns=HEADER)
