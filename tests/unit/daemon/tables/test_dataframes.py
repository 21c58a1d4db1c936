"""pandas and polars DataFrames give the same frames as a file."""

import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.daemon.tables import batch_source, open_table, read_batches, read_frames
from offnominal.models.errors import InputFileError, InvalidInputError

COLUMNS = Columns("time", "engine", ["valve"], ["rpm"])
TIMES = [1_800_000_000.0, 1_800_000_000.25, 1_800_000_002.0]
DATETIMES = pd.to_datetime([datetime.fromtimestamp(time, UTC) for time in TIMES])
DATA = {"time": TIMES, "engine": ["7", "8", "7"], "valve": [1, 0, None], "rpm": [0.5, np.nan, 950.0]}


def assert_expected_frames(dataframe, columns=COLUMNS):
    frames = read_frames([open_table(dataframe)], columns)
    assert frames.assets == DATA["engine"]
    assert frames.times.tolist() == TIMES
    np.testing.assert_array_equal(frames.values, [[1, 0.5], [0, np.nan], [np.nan, 950]])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time", DATETIMES),
        ("time", DATETIMES.tz_convert("Asia/Kolkata")),
        ("time", DATETIMES.tz_localize(None).as_unit("ns")),
        ("time", pd.Series(DATETIMES.tz_convert("Asia/Kolkata"), dtype=object)),
        ("time", pd.Series(DATETIMES).astype("timestamp[us, tz=Asia/Kolkata][pyarrow]")),
        ("time", pd.Categorical(DATETIMES)),
        ("time", [moment.isoformat() for moment in DATETIMES]),
        ("engine", [7, 8, 7]),
        ("engine", np.array([7, 8, 7], np.uint8)),
        ("engine", pd.Categorical(["7", "8", "7"])),
        ("engine", pd.Categorical([7, 8, 7])),
        ("engine", pd.Series([7, "8", " 7 "], dtype=object)),
        ("valve", pd.array([1, 0, None], "Int64")),
        ("valve", pd.array([1, 0, None], "int32[pyarrow]")),
        ("valve", pd.array([True, False, None], "boolean")),
        ("valve", [True, False, None]),
        ("valve", pd.Categorical([1, 0, None])),
        ("rpm", pd.array([0.5, None, 950], "Float32")),
        ("rpm", ["0,5", None, "950"]),
        ("rpm", [0.5, "N/A", 950]),
    ],
    ids=lambda value: value if isinstance(value, str) else str(getattr(value, "dtype", "list")),
)
def test_pandas_dtype_gives_expected_frames(name, values):
    assert_expected_frames(pd.DataFrame(DATA | {name: values}))


def test_pandas_conversion_does_not_need_pyarrow(monkeypatch):
    with pd.option_context("mode.string_storage", "python"):
        dataframe = pd.DataFrame(DATA | {"time": DATETIMES}).convert_dtypes().astype({"engine": "category"})
        monkeypatch.setitem(sys.modules, "pyarrow", None)
        monkeypatch.setattr(pl, "from_pandas", None)
        assert_expected_frames(dataframe)


@pytest.mark.parametrize("index", ["time", ["engine", "time"]])
@pytest.mark.parametrize("drop", [True, False])
def test_named_index_is_read_as_columns(index, drop):
    assert_expected_frames(pd.DataFrame(DATA | {"time": DATETIMES}).set_index(index, drop=drop))


def test_unnamed_datetime_index_is_the_column_index():
    dataframe = pd.DataFrame(DATA, index=DATETIMES).drop(columns="time")
    assert_expected_frames(dataframe, Columns("index", "engine", ["valve"], ["rpm"]))


def test_unnamed_integer_index_is_not_a_column():
    assert open_table(pd.DataFrame(DATA, index=[5, 3, 9])).read_first_batch().names == list(DATA)


def test_column_names_become_unique_strings():
    assert open_table(pd.DataFrame([[1, 2, 3]], columns=[0, "a", "a"])).read_first_batch().names == [
        "0",
        "a",
        "a_duplicated_0",
    ]


@pytest.mark.parametrize("time_zone", [None, "Asia/Kolkata"])
def test_polars_dataframe_gives_expected_frames(time_zone):
    start = datetime(2027, 1, 15, 8)
    times = pl.Series([start + timedelta(seconds=time - TIMES[0]) for time in TIMES])
    if time_zone:
        times = times.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone)
    assert_expected_frames(pl.DataFrame(DATA).with_columns(pl.col("engine").cast(pl.Categorical), time=times))


@pytest.mark.parametrize("library", [pd, pl])
def test_column_of_nan_is_not_numeric(library):
    assert not open_table(library.DataFrame(DATA | {"rpm": [np.nan] * 3})).read_first_batch().is_numeric("rpm")


def test_long_dataframe_is_read_in_batches(monkeypatch):
    monkeypatch.setattr(batch_source, "BATCH_CELLS", 2 * len(DATA))
    progress = []
    batches = read_batches([open_table(pl.DataFrame(DATA))], COLUMNS, progress.append)
    assert [frames.times.tolist() for frames, _ in batches] == [TIMES[:2], TIMES[2:]]
    assert progress == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("dataframe", "message"),
    [
        (pd.DataFrame(DATA | {"rpm": [1, "2O0", 3]}), "<DataFrame>, row 1: '2O0' in column 'rpm'"),
        (pd.DataFrame(DATA | {"time": [*DATETIMES[:2], pd.NaT]}), "row 2: '' in column 'time'"),
        (pd.DataFrame(DATA).iloc[:0], "no rows"),
        (pd.DataFrame(), "no rows"),
        (pl.DataFrame(), "no rows"),
    ],
)
def test_invalid_dataframe_error_names_the_cause(dataframe, message):
    with pytest.raises(InputFileError, match=message):
        read_frames([open_table(dataframe)], COLUMNS)


@pytest.mark.parametrize("source", [DATA, np.zeros((2, 2)), pd.Series([1]), pl.LazyFrame(DATA), None])
def test_unsupported_source_error_names_its_type(source):
    with pytest.raises(InvalidInputError, match=f"type {type(source).__name__};"):
        open_table(source)
