"""Monitoring of successive batches from Python, without Kafka."""

from collections.abc import Sized
from copy import deepcopy
from dataclasses import dataclass
from typing import Unpack

import polars as pl

from offnominal.agents.alert import Alert
from offnominal.agents.engines.frames import Frames
from offnominal.arguments import ClassifierLike, ModelLike, resolve_classifier, resolve_model
from offnominal.daemon.engines.backtest import get_latest_episode_states
from offnominal.daemon.engines.backtest_output import build_frame_rows
from offnominal.daemon.engines.pipeline import EnginePipeline
from offnominal.daemon.table_options import TableOptions
from offnominal.daemon.tables import FrameReader, Table, TableLike, open_table
from offnominal.dataframes import SCORE_SCHEMA, build_alert_table, build_fault_type_table, build_score_table
from offnominal.models.compute import use_reproducible_compute


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The result of `StreamingMonitor.process_batch`. Each DataFrame has `to_pandas()`."""

    alerts: pl.DataFrame
    """The alert messages that the batch caused. Those whose `source` is `catalogue` have the fault type."""
    episodes: pl.DataFrame
    """The latest state of each fault episode that has a message in `alerts`, with its fault type."""
    scores: pl.DataFrame
    """A row for each row of the batch, in order."""


class StreamingMonitor:
    """The daemon's engine monitor and fault catalogue, which keep their state from one batch to the next.

    The results do not depend on how rows are divided into batches. An instance is not thread-safe, and its memory
    grows with the number of assets and episodes.

    Args:
        model: A `Model`, or the path of a model file.
        classifier: The path of a file from `offnominal train-classifier`. It adds classes and novelty to alerts.
        device: Where a `model` or `classifier` path is loaded: `cpu`, `cuda`, `cuda:N` or `auto`.
        table_options: How to read the tables, such as `timezone`. See `TableOptions`.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        classifier: ClassifierLike | None = None,
        device: str = "auto",
        **table_options: Unpack[TableOptions],
    ) -> None:
        self.model = resolve_model(model, device)
        self._pipeline = EnginePipeline(self.model, resolve_classifier(classifier, self.model, device))
        self._table_options = table_options
        self._reader = FrameReader(self.model.columns, is_complete=False)
        self._episodes: dict[str, Alert] = {}

    @property
    def episodes(self) -> pl.DataFrame:
        """The latest state of each fault episode so far, with its fault type."""
        return build_alert_table(self._episodes.values())

    @property
    def fault_types(self) -> pl.DataFrame:
        """The current catalogue."""
        return build_fault_type_table(self._pipeline.fault_types.values())

    @property
    def drifted(self) -> bool:
        """Whether most assets are off their baselines, which suggests that the model does not fit them."""
        return self._pipeline.drift_detector.drifted

    @property
    def status_word_counts(self) -> dict[str, int]:
        """The number of status words so far, by column. Each was read as a missing reading."""
        return dict(self._reader.status_word_counts)

    def process_batch(self, data: TableLike) -> BatchResult:
        """Score the next rows: a path, or a pandas or polars DataFrame, which may be empty.

        Raises:
            InvalidInputError: `data` lacks a column or has an invalid cell. The monitor's state is unchanged.
        """
        table = open_table(data, **self._table_options)
        is_empty = not table.is_file and isinstance(data, Sized) and len(data) == 0
        alerts: list[Alert] = []
        scores = [SCORE_SCHEMA.to_frame()]
        if not is_empty:
            with use_reproducible_compute():
                for output in self._pipeline.process_frames(self._read_frames(table)):
                    alerts += output.alerts
                    scores.append(build_score_table(build_frame_rows(output.frames, output.result)))
        episodes = self._update_episodes(alerts)
        return BatchResult(build_alert_table(alerts), build_alert_table(episodes), pl.concat(scores))

    def _read_frames(self, table: Table) -> Frames:
        reader = deepcopy(self._reader)  # an invalid table must leave the state unchanged
        frames = reader.read_frames([table])
        self._reader = reader
        return frames

    def _update_episodes(self, alerts: list[Alert]) -> list[Alert]:
        """Merge `alerts` into the episodes' states, and return the states of their episodes."""
        ids = dict.fromkeys(alert.id for alert in alerts)
        previous_states = [self._episodes[episode_id] for episode_id in ids if episode_id in self._episodes]
        episodes = get_latest_episode_states(previous_states + alerts)
        self._episodes.update((episode.id, episode) for episode in episodes)
        return episodes
