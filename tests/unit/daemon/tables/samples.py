"""A small reference table, and helpers that write and check variants of it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from offnominal.agents.engines.frames import Columns
from tests.support.factories import read_table_frames

COLUMNS = Columns("time", "engine", ["mach"], ["rpm", "egt"])
DATETIMES = [datetime(2027, 1, 12, 23, 59, 58, tzinfo=UTC) + timedelta(seconds=second) for second in range(4)]
REFERENCE = pl.DataFrame(
    {
        "time": [int(moment.timestamp()) for moment in DATETIMES],
        "engine": ["007", "b", "007", "b"],
        "mach": [0.5, 0.25, -0.125, 0.75],
        "rpm": [12345.5, 950.0, None, 1200.25],
        "egt": [801.5, 802.0, 803.5, 804.0],
    }
)
CSV = REFERENCE.write_csv()
HEADER, BODY = CSV.split("\n", 1)


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_reference_frames(path, **options):
    frames = read_table_frames(path, COLUMNS, **options)
    assert frames.assets == REFERENCE["engine"].to_list()
    assert frames.times.tolist() == REFERENCE["time"].to_list()
    np.testing.assert_array_equal(frames.values, REFERENCE[COLUMNS.numbers].to_numpy())
