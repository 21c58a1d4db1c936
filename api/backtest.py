"""Backtests from Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Unpack

import polars as pl

from offnominal.arguments import ClassifierLike, ModelLike, open_tables, resolve_classifier, resolve_model
from offnominal.daemon.engines.backtest import format_summary, get_latest_episode_states
from offnominal.daemon.engines.backtest_runner import run_spooled_backtest
from offnominal.daemon.table_options import TableOptions
from offnominal.daemon.tables import TableLike
from offnominal.dataframes import build_alert_table, build_fault_type_table, build_score_table
from offnominal.models.compute import use_reproducible_compute


@dataclass(frozen=True, eq=False)
class BacktestResult:
    """The result of `run_backtest`. Each DataFrame has `to_pandas()`."""

    alerts: pl.DataFrame
    """A row for each message that the daemon would publish to the alerts topic."""
    episodes: pl.DataFrame
    """The latest state of each fault episode, with its fault type. It has the columns of `alerts`."""
    fault_types: pl.DataFrame
    """The catalogue at the end of the data."""
    scores: pl.DataFrame
    """A row for each input row, in order."""
    drifted: bool
    """Whether most assets left their baselines at some time, which suggests that the model does not fit them."""
    summary: str
    """The text that `offnominal backtest` prints."""


def run_backtest(
    model: ModelLike,
    data: TableLike | Sequence[TableLike],
    *,
    output_directory: str | PathLike[str] | None = None,
    classifier: ClassifierLike | None = None,
    device: str = "auto",
    **table_options: Unpack[TableOptions],
) -> BacktestResult:
    """Run recorded frames through the daemon's handlers, as `offnominal backtest` does.

    Args:
        model: A `Model`, or the path of a model file.
        data: A path, a pandas or polars DataFrame, or a sequence of them. Rows and tables go oldest first.
        output_directory: Where to write the command's result files and HTML report. None writes none.
        classifier: The path of a file from `offnominal train-classifier`. It adds classes and novelty to alerts.
        device: Where a `model` or `classifier` path is loaded: `cpu`, `cuda`, `cuda:N` or `auto`.
        table_options: How to read the tables, such as `timezone`. See `TableOptions`.

    Raises:
        InvalidInputError: An option or a file is invalid, `data` lacks a column, or most rows are out of order.
        ConfigurationError: `device` does not exist.
        OSError: A file cannot be opened or written.
    """
    tables = open_tables(data, table_options)
    directory = None if output_directory is None else Path(output_directory)
    with use_reproducible_compute():
        model = resolve_model(model, device)
        classifier = resolve_classifier(classifier, model, device)
        with run_spooled_backtest(model, tables, directory, classifier) as (backtest, spool):
            scores = [build_score_table(part).with_columns(part["segment"]) for part in spool.read_segmented_parts()]
    return BacktestResult(
        alerts=build_alert_table(backtest.alerts),
        episodes=build_alert_table(get_latest_episode_states(backtest.alerts)),
        fault_types=build_fault_type_table(backtest.fault_types.values()),
        scores=pl.concat(scores),
        drifted=backtest.drifted,
        summary="\n".join(format_summary(backtest)),
    )
