"""A table in long form gives the frames of the wide table."""

import numpy as np
import polars as pl
import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.daemon.tables import FrameReader, Table, batch_source, open_table, read_frames
from offnominal.models.errors import InputFileError, InvalidInputError
from tests.support.factories import read_table_frames
from tests.unit.daemon.tables.samples import COLUMNS, REFERENCE, assert_reference_frames, write_file

OPTIONS = {"tag": "variable", "value": "value"}
BY_TAG = REFERENCE.unpivot(index=["time", "engine"]).drop_nulls().with_columns(quality=pl.int_range(pl.len()))
ORDERS = {"by tag": BY_TAG, "by time": BY_TAG.sort("time"), "reversed": BY_TAG.reverse()}


@pytest.mark.usefixtures("each_batch_size")
@pytest.mark.parametrize("order", ORDERS)
def test_rows_in_any_order_give_reference_frames(tmp_path, monkeypatch, order):
    monkeypatch.setattr(batch_source, "BATCH_CELLS", 9)
    assert_reference_frames(write_file(tmp_path, ORDERS[order].write_csv()), **OPTIONS)


def test_files_of_one_tag_each_are_joined():
    tables = [open_table(part, **OPTIONS) for part in BY_TAG.partition_by("variable")]
    np.testing.assert_array_equal(read_frames(tables, COLUMNS).values, REFERENCE[COLUMNS.numbers].to_numpy())


def test_condition_may_be_a_column_beside_the_tags(tmp_path):
    table = REFERENCE.unpivot(index=["time", "engine", "mach"])
    assert_reference_frames(write_file(tmp_path, table.write_csv()), **OPTIONS)


def test_second_value_of_a_tag_at_one_time_starts_a_row(tmp_path):
    path = write_file(tmp_path, "t;variable;value\n1;a;1,5\n1;b;Bad Input\n1;a;3\n1;b;4\n")
    frames = read_table_frames(path, Columns("t", None, [], ["a", "b"]), **OPTIONS)
    np.testing.assert_array_equal(frames.values, [[1.5, np.nan], [3, 4]])


def test_tags_match_in_any_letter_case(tmp_path):
    assert_reference_frames(write_file(tmp_path, BY_TAG.write_csv().replace("egt", "EGT", 1)), **OPTIONS)


def test_absent_tag_is_an_error_in_a_whole_input():
    with pytest.raises(InputFileError, match="no column 'rpm'"):
        read_frames([open_table(BY_TAG.filter(pl.col("variable") != "rpm"), **OPTIONS)], COLUMNS)


def test_absent_tag_is_a_missing_reading_in_part_of_a_stream():
    frames = FrameReader(COLUMNS, is_complete=False).read_frames([open_table(BY_TAG[0], **OPTIONS)])
    np.testing.assert_array_equal(frames.values, [[0.5, np.nan, np.nan]])


def test_long_form_without_the_options_error_names_them():
    with pytest.raises(InputFileError, match=r"a value of 'variable'.*--tag and --value"):
        read_frames([open_table(BY_TAG)], COLUMNS)


def test_tag_needs_a_time_column():
    with pytest.raises(InvalidInputError, match="--tag needs a time column"):
        read_frames([open_table(BY_TAG, **OPTIONS)], Columns(None, None, [], ["egt"]))


def test_tag_needs_value():
    with pytest.raises(InvalidInputError, match="--value is None"):
        Table("table.csv", tag="variable")
