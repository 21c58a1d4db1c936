"""Status words, Booleans and categories, in tables and in live frames alike."""

import numpy as np
import polars as pl
import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.agents.readings import UNSEEN_CODE, ReadingParser
from offnominal.daemon.tables import FrameReader, Table, open_table, read_frames
from offnominal.models.errors import InputFileError
from tests.unit.daemon.tables.samples import write_file

SIGNAL_COLUMNS = Columns(None, None, [], ["x"])
STATUS_WORDS = ["Bad Input", "N/A", "I/O Timeout", "#DIV/0!", "[-11059] No Good Data", "E42", "---", "Défaut"]


def build_table(cells):
    return open_table(pl.DataFrame({"x": cells, "y": 1.0}))


@pytest.mark.parametrize("word", STATUS_WORDS)
def test_status_word_is_a_counted_missing_reading(word):
    cells = ["1.5", word, None, "NaN", "2.5"]
    reader = FrameReader(SIGNAL_COLUMNS)
    parser = ReadingParser({})
    expected = [1.5, np.nan, np.nan, np.nan, 2.5]
    np.testing.assert_array_equal(reader.read_frames([build_table(cells)]).values[:, 0], expected)
    np.testing.assert_array_equal([parser.parse_value("x", cell) for cell in cells], expected)
    assert reader.status_word_counts == parser.status_word_counts == {"x": 1}


def test_column_that_is_mostly_status_words_is_named():
    with pytest.raises(InputFileError, match="column 'x' is mostly text such as 'Bad Input'"):
        read_frames([build_table(["1", "Bad Input", "Bad Input"])], SIGNAL_COLUMNS)


@pytest.mark.usefixtures("each_batch_size")
def test_outage_that_fills_a_batch_is_not_an_error(tmp_path):
    path = write_file(tmp_path, "t,x\n" + "1,Bad Input\n" * 20 + "1,2.5\n" * 21)
    assert np.isnan(read_frames([Table(path)], SIGNAL_COLUMNS).values).sum() == 20


def test_slow_sensor_may_be_mostly_placeholders():
    assert np.isnan(read_frames([build_table(["1", "NA", "NA", "NA"])], SIGNAL_COLUMNS).values).sum() == 3


def test_part_of_a_stream_may_be_only_status_words():
    assert np.isnan(FrameReader(SIGNAL_COLUMNS, is_complete=False).read_frames([build_table(["Bad"])]).values).all()


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        (None, ["TRUE", "false", "0.5"], [1, 0, 0.5]),
        (["false", "true"], [True, False, None], [1, 0, np.nan]),
        (["false", "true"], [1.0, 0.0, 2.0], [1, 0, UNSEEN_CODE]),
        (["false", "true"], ["True", "FALSE", "half"], [1, 0, UNSEEN_CODE]),
        (["high load", "none"], ["HIGH  Load", "None", "Bad Input", "low"], [0, 1, np.nan, UNSEEN_CODE]),
        (["15", "5", "up"], [5, 15, 1], [1, 0, UNSEEN_CODE]),
    ],
)
def test_condition_has_the_same_code_in_a_table_and_a_frame(labels, cells, expected):
    categories = {"x": labels} if labels else {}
    frames = read_frames([build_table(cells)], Columns(None, None, ["x"], ["y"], categories))
    np.testing.assert_array_equal(frames.values[:, 0], expected)
    np.testing.assert_array_equal([ReadingParser(categories).parse_value("x", cell) for cell in cells], expected)


def test_nested_objects_have_dotted_names(tmp_path):
    path = write_file(tmp_path, '{"Core": {"egt": 1.5, "fan": {"n1": 2}}}\n{"Core": {"egt": 2.5}}\n', "table.jsonl")
    frames = read_frames([Table(path)], Columns(None, None, [], ["core.egt", "core.fan.n1"]))
    np.testing.assert_array_equal(frames.values, [[1.5, 2], [2.5, np.nan]])
