"""Arrow IPC records, as pyarrow, polars and `send` write them."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offnominal.agents.engines.field_parser import TimeOptions
from offnominal.agents.engines.frames import Columns, Frames
from offnominal.agents.engines.parsing import FrameParser
from offnominal.agents.readings import UNSEEN_CODE
from offnominal.daemon.kafka.arrow_encoding import encode_arrow_records
from offnominal.daemon.kafka.file_producer import encode_frame_records
from tests.support.factories import Record

NOW = 1_800_000_000
COLUMNS = Columns("t", "unit", ["mode"], ["x", "oil.p"], {"mode": ["2", "climb"]})
ONE_SIGNAL = Columns("t", "unit", [], ["x"])
ROWS = [
    {"T": NOW * 1000, "unit": "e7", "mode": "climb", "x": "1.5", "Oil": {"p": 3}},
    {"T": NOW * 1000 + 250, "unit": "e7", "mode": "2", "x": "Bad Input", "Oil": {"p": None}},
    {"T": NOW * 1000 + 500, "unit": "e7", "mode": "hover", "x": "Bad Input", "Oil": {"p": 5}},
]


def write_with_pyarrow(table, new_writer=pa.ipc.new_stream, compression=None, max_rows=None):
    sink = io.BytesIO()
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_rows)
    return sink.getvalue()


def build_polars_table():
    return pl.DataFrame(ROWS).cast({"mode": pl.Categorical})


WRITERS = {
    "pyarrow stream": lambda: write_with_pyarrow(pa.Table.from_pylist(ROWS)),
    "pyarrow batches": lambda: write_with_pyarrow(pa.Table.from_pylist(ROWS), compression="zstd", max_rows=2),
    "pyarrow file": lambda: write_with_pyarrow(pa.Table.from_pylist(ROWS), pa.ipc.new_file, "lz4"),
    "polars stream": lambda: build_polars_table().write_ipc_stream(None).getvalue(),
    "polars file": lambda: build_polars_table().write_ipc(None, compression="zstd").getvalue(),
}


def parse_value(value, columns=ONE_SIGNAL, **time_options):
    return FrameParser(columns, TimeOptions(**time_options)).parse([Record(value, key=b"e7")])


def parse_arrays(arrays, columns=ONE_SIGNAL, **time_options):
    return parse_value(write_with_pyarrow(pa.table(arrays)), columns, **time_options)


def list_reasons(parsed):
    return [dead_letter.reason for dead_letter in parsed.dead_letters]


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_are_frames(writer):
    parsed = parse_value(WRITERS[writer](), COLUMNS)
    assert parsed.dead_letters == []
    assert parsed.frames.assets == ["e7"] * 3
    assert parsed.frames.times.tolist() == [NOW, NOW + 0.25, NOW + 0.5]
    np.testing.assert_array_equal(parsed.frames.values, [[1, 1.5, 3], [0, np.nan, np.nan], [UNSEEN_CODE, np.nan, 5]])
    assert parsed.status_word_count == 2


def test_frames_keep_the_order_of_their_records():
    values = [orjson.dumps({"t": 1, "x": 1}), write_with_pyarrow(pa.table({"t": [2, 3]})), orjson.dumps({"t": 4})]
    parsed = FrameParser(ONE_SIGNAL).parse([Record(value, offset, b"e7") for offset, value in enumerate(values)])
    assert parsed.frames.times.tolist() == [1, 2, 3, 4]
    assert [record.offset for record in parsed.records] == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (pa.array([NOW], pa.timestamp("s")), {}, NOW),
        (
            pa.array([NOW * 10**9 + 250_000_001], pa.timestamp("ns", "Asia/Tokyo")),
            {"timezone": "Etc/GMT-1"},
            NOW + 0.25,
        ),
        (pa.array([(NOW + 3600) * 10**9 + 1], pa.timestamp("ns")), {"timezone": "Europe/Berlin"}, NOW),
        (pa.array([NOW * 10**9]), {}, NOW),
        (pa.array([5000]), {"time_format": "milliseconds"}, 5),
        (pa.array(["2027-01-15T09:00:00+01:00"]), {}, NOW),
        (pa.array([date(1970, 1, 2)]), {}, 86_400),
    ],
)
def test_time_column_may_have_any_time_type(times, options, expected):
    assert parse_arrays({"t": times, "x": [1]}, **options).frames.times.tolist() == [expected]


def test_local_time_in_the_repeated_hour_has_a_fold():
    times = [datetime(2026, 10, 25, hour, 30) for hour in (1, 2)]
    parsed = parse_arrays({"t": times, "x": [1, 2]}, timezone="Europe/Berlin")
    assert parsed.fold_seconds.tolist() == [0, 3600]
    assert parsed.frames.times[1] == datetime(2026, 10, 25, 0, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        (pa.array([1.5, None], pa.float16()), [1.5, np.nan]),
        (pa.array([7, None], pa.uint8()), [7, np.nan]),
        (pa.array([Decimal("801.53"), None]), [801.53, np.nan]),
        (pa.array([True, None]), [1, np.nan]),
        (pa.array([2.5, None]).dictionary_encode(), [2.5, np.nan]),
        (pa.nulls(2), [np.nan, np.nan]),
    ],
)
def test_reading_may_have_any_scalar_type(readings, expected):
    np.testing.assert_array_equal(parse_arrays({"t": [1, 2], "x": readings}).frames.values[:, 0], expected)


def test_numeric_category_is_a_label_and_not_a_code():
    assert parse_arrays({"t": [1], "mode": [2]}, COLUMNS).frames.values[0, 0] == 0


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"t": [1, None, 3]}, "bad_time"),
        ({"t": [1, -2, 3]}, "bad_time"),
        ({"t": pa.array([1, None, 3], pa.timestamp("s", "UTC"))}, "bad_time"),
        ({"unit": ["a", None, "a"]}, "wrong_type"),
        ({"x": ["1", "80l.5", "1"]}, "wrong_type"),
    ],
)
def test_invalid_row_does_not_reject_the_others(arrays, reason):
    parsed = parse_arrays({"t": [1, 2, 3]} | arrays)
    assert parsed.frames.times.tolist() == [1, 3]
    assert list_reasons(parsed) == [reason]


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"x": [1, 2]}, "missing_field"),
        ({"t": [1], "x": [[1.5]]}, "wrong_type"),
        ({"t": pa.array([], pa.int64())}, "empty"),
    ],
)
def test_invalid_table_is_rejected(arrays, reason):
    assert list_reasons(parse_arrays(arrays)) == [reason]


def build_overlapping_views(row_count, text_bytes):
    views = np.zeros((row_count, 4), "<i4")
    views[:, 0] = text_bytes
    buffers = [None, pa.py_buffer(views), pa.py_buffer(bytes(text_bytes))]
    return pa.Array.from_buffers(pa.string_view(), row_count, buffers)


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize(
    ("build_arrays", "compression"),
    [
        (lambda: {"t": [1], "unused": ["a" * (8 << 20)]}, "zstd"),
        (lambda: {"t": [1], "x": pa.array(["a" * (8 << 20)]).dictionary_encode()}, "zstd"),
        (lambda: {"t": [1, 2], "unused": [np.random.default_rng(0).bytes(1 << 19), bytes(64 << 20)]}, "zstd"),
        (lambda: {"t": pa.nulls(500_000)}, None),
        (lambda: {"t": np.ones(1_000_001, np.int8)}, None),
        (lambda: {"t": np.arange(1000), "x": build_overlapping_views(1000, 1 << 20)}, None),
    ],
    ids=["ratio", "dictionary", "size", "rows without data", "row count", "string views"],
)
def test_record_past_a_limit_is_rejected_before_it_expands(new_writer, build_arrays, compression):
    value = write_with_pyarrow(pa.table(build_arrays()), new_writer, compression)
    default_pool = pa.default_memory_pool()
    allocated_bytes = default_pool.total_bytes_allocated()
    assert list_reasons(parse_value(value)) == ["limit"]
    assert default_pool.total_bytes_allocated() - allocated_bytes < 2 << 20


@settings(max_examples=max(300, settings.default.max_examples))
@given(st.sampled_from(list(WRITERS)), st.data())
def test_damaged_record_never_raises(writer, data):
    value = bytearray(WRITERS[writer]())
    for index in data.draw(st.lists(st.integers(6, len(value) - 1), min_size=1, max_size=3)):
        value[index] = data.draw(st.integers(0, 255))
    parsed = parse_value(bytes(value[: data.draw(st.none() | st.integers(6, len(value)))]), COLUMNS)
    assert parsed.frames.assets or parsed.dead_letters


@pytest.mark.parametrize("time_format", [None, "milliseconds", "days", "%Y%m%d"])
@pytest.mark.parametrize("record_format", ["json", "arrow"])
def test_sent_frames_are_parsed_unchanged(record_format, time_format):
    values = np.array([[1, 0.1, np.nan], [UNSEEN_CODE, 1e-9, 2], [np.nan, 3, 4]])
    frames = Frames(["a", "a", '"b"'], np.array([NOW + 0.1, NOW + 0.123456, 5]), values)
    if record_format == "arrow":
        records = encode_arrow_records(frames, COLUMNS)
    else:
        records = encode_frame_records(frames, COLUMNS, time_format)
    parser = FrameParser(COLUMNS, TimeOptions("Asia/Tokyo", time_format))
    np.testing.assert_equal(parser.parse([Record(record.value) for record in records]).frames, frames)


def test_long_flight_is_sent_in_records_that_a_broker_accepts():
    row_count = 50_000
    frames = Frames(["a", "b"] * row_count, np.arange(2.0 * row_count), np.zeros((2 * row_count, 3)))
    records = list(encode_arrow_records(frames, COLUMNS))
    assert max(len(record.value) for record in records) < 1_000_000
    parsed = FrameParser(COLUMNS).parse([Record(record.value) for record in records if record.key == b"b"])
    np.testing.assert_array_equal(parsed.frames.times, frames.times[1::2])
