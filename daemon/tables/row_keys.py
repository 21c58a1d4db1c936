"""The asset and the Unix time of each row, across the consecutive tables of one stream."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from offnominal.agents.engines.folds import create_fold_state, resolve_folds
from offnominal.agents.engines.frames import DEFAULT_ASSET
from offnominal.agents.time_zones import is_fold_in_any_zone
from offnominal.daemon.tables.row_batch import RowBatch
from offnominal.daemon.tables.table import ProgressCallback, Table, ignore_progress
from offnominal.daemon.tables.timestamps import TimestampParser, resolve_time_columns
from offnominal.models.arrays import Array

SECONDS_PER_HOUR = 3600


class KeyedBatch(NamedTuple):
    """The `rows` of a batch, and the asset and the Unix time of each."""

    rows: RowBatch
    assets: list[str]
    times: Array


class RowKeyReader:
    """Reads the keys of rows, and remembers each asset's previous time to resolve local times that occur twice.

    Args:
        time_column: With None, a row's time is its index in the stream.
        asset_column: With None, all rows are of `DEFAULT_ASSET`.
    """

    def __init__(self, time_column: str | None, asset_column: str | None) -> None:
        self.time_column = time_column
        self.asset_column = asset_column
        self._row_count = 0
        self._slots: dict[str, int] = {}
        self._fold_states = create_fold_state(0)

    def read_batches(
        self, tables: Sequence[Table], on_progress: ProgressCallback = ignore_progress
    ) -> Iterator[KeyedBatch]:
        """Yield the rows of `tables`, and call `on_progress` with the fraction of all of them that each batch adds."""
        for table in tables:
            parser = TimestampParser(self.time_column, table) if self.time_column else None
            for batch in table.iter_batches(lambda fraction: on_progress(fraction / len(tables))):
                assets = batch.parse_assets(self.asset_column) if self.asset_column else [DEFAULT_ASSET] * len(batch)
                if parser:
                    times = self._read_times(parser, batch, self._get_slots(assets))
                else:
                    times = np.arange(self._row_count, self._row_count + len(batch), dtype=float)
                self._row_count += len(batch)
                yield KeyedBatch(batch, assets, times)

    def _get_slots(self, assets: list[str]) -> Array:
        for asset in dict.fromkeys(assets):
            self._slots.setdefault(asset, len(self._slots))
        if len(self._slots) > len(self._fold_states):
            self._fold_states = np.concatenate([self._fold_states, create_fold_state(len(self._slots))])
        return np.fromiter(map(self._slots.__getitem__, assets), np.int64, len(assets))

    def _read_times(self, parser: TimestampParser, batch: RowBatch, slots: Array) -> Array:
        times = parser.parse_batch(batch)
        if times.has_no_zone.any():
            batch.raise_for_invalid_cells(
                resolve_time_columns(batch, parser.time_column)[0],
                pl.Series(times.has_no_zone & self._find_fold_starts(slots, times.seconds)),
                "repeats an hour, as local time does when daylight saving time ends; "
                "give the zone in --timezone, or --timezone UTC",
            )
        return resolve_folds(self._fold_states, slots, times.seconds, times.fold_seconds)

    def _find_fold_starts(self, slots: Array, wall_times: Array) -> Array:
        """Return which rows step from late in an hour back to its start, in an hour that some time zone repeats."""
        rows = pl.DataFrame({"slot": slots, "time": wall_times, "earlier": self._fold_states["time"][slots]})
        previous = rows.select(pl.col("time").shift().over("slot").fill_null(pl.col("earlier"))).to_series().to_numpy()
        is_same_hour = previous // SECONDS_PER_HOUR == wall_times // SECONDS_PER_HOUR
        is_fold_start: Array = is_same_hour & (previous - wall_times > SECONDS_PER_HOUR / 2)
        hours = (wall_times[is_fold_start] // SECONDS_PER_HOUR).astype(int).tolist()
        is_fold_start[is_fold_start.copy()] = [is_fold_in_any_zone(60 * hour) for hour in hours]
        return is_fold_start
