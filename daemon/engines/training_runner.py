"""A whole training run, from tables to a model and its report."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from offnominal.agents.engines.frames import Columns
from offnominal.agents.engines.model import Model
from offnominal.daemon.engines.training import train_model
from offnominal.daemon.engines.training_input import read_training_input
from offnominal.daemon.engines.training_options import TrainingOptions, split_column_names
from offnominal.daemon.engines.training_report import format_report
from offnominal.daemon.tables import Table
from offnominal.models.compute import choose_device

ProgressFactory = Callable[[str], AbstractContextManager[Callable[[float], None]]]


class TrainingOutput(NamedTuple):
    model: Model
    report_lines: list[str]
    """They quote column names as they are, so escape them for a terminal."""


def train_from_tables(
    tables: Sequence[Table],
    options: TrainingOptions,
    track_progress: ProgressFactory = lambda title: nullcontext(lambda fraction: None),
    on_rows_read: Callable[[int], None] = lambda row_count: None,
) -> TrainingOutput:
    """Read `tables`, train a model, and format its report.

    Args:
        track_progress: Called with the title of each stage. Its context yields that stage's progress callback.
        on_rows_read: Called with the number of rows, between reading and training.
    """
    device = choose_device(options.device)
    conditions = split_column_names(options.conditions)
    signals = split_column_names(options.signals)
    with track_progress("Reading") as on_progress:
        history = read_training_input(
            tables, Columns(options.time, options.asset, conditions, signals), options.healthy, on_progress
        )
    on_rows_read(len(history.is_healthy))
    learn_frames = int(options.learn_frames) if options.learn_frames else None  # a NumPy integer is not JSON
    with track_progress("Training") as on_progress:
        result = train_model(
            history.frames, history.is_healthy, history.columns, learn_frames, int(options.seed), device, on_progress
        )
    result.excluded_rows.update(history.excluded_rows)
    return TrainingOutput(
        result.model, list(format_report(result, history.excluded_columns, history.status_word_counts))
    )
