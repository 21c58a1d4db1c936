"""Encoding frames as Arrow IPC records, each with many frames of one asset."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from offnominal.agents.engines.frames import ROW_FIELD, Columns, Frames
from offnominal.agents.readings import decode_category
from offnominal.agents.timestamps import MICROSECONDS_PER_SECOND
from offnominal.daemon.kafka.file_producer import TimedRecord
from offnominal.models.arrays import Array

RECORD_DATA_BYTES = 512 << 10  # with the schema, under a broker's default limit of 1 MB


def encode_arrow_records(frames: Frames, columns: Columns) -> Iterator[TimedRecord]:
    """Yield `frames` as uncompressed IPC streams, keyed by asset. Each asset's frames keep their order."""
    rows_by_asset = defaultdict(list)
    for row, asset in enumerate(frames.assets):
        rows_by_asset[asset].append(row)
    max_rows = max(RECORD_DATA_BYTES // (8 * (len(columns.numbers) + 2)), 1)
    for asset, asset_rows in rows_by_asset.items():
        for start in range(0, len(asset_rows), max_rows):
            rows = asset_rows[start : start + max_rows]
            batch = _build_batch(asset, frames.times[rows], frames.values[rows], columns)
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            yield TimedRecord(frames.times[rows[-1]], asset.encode(), sink.getvalue().to_pybytes())


def _build_batch(asset: str, times: Array, values: Array, columns: Columns) -> pa.RecordBatch:
    if columns.time:
        microseconds = np.rint(times * MICROSECONDS_PER_SECOND).astype(np.int64)
        arrays = {columns.time: pa.array(microseconds, pa.timestamp("us", "UTC"))}
    else:
        arrays = {ROW_FIELD: pa.array(times)}
    if columns.asset:
        arrays[columns.asset] = pa.DictionaryArray.from_arrays(np.zeros(len(times), np.int8), [asset])
    for name, readings in zip(columns.numbers, values.T, strict=True):
        if name in columns.categories:
            labels = [decode_category(code, columns.categories[name]) for code in readings.tolist()]
            arrays[name] = pa.array(labels, pa.string()).dictionary_encode()
        else:
            arrays[name] = pa.array(readings)
    return pa.record_batch(arrays)
