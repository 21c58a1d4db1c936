"""Training from Python."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from offnominal.agents.engines.model import Model
from offnominal.arguments import open_tables
from offnominal.daemon.engines.training_options import TrainingOptions
from offnominal.daemon.engines.training_runner import train_from_tables
from offnominal.daemon.table_options import TableOptions
from offnominal.daemon.tables import TableLike
from offnominal.models.compute import use_reproducible_compute


class TrainedModel(NamedTuple):
    """The result of `train_model`."""

    model: Model
    report: str
    """The text that `offnominal train` prints: false alerts on held-out history, sensitivity and data quality."""


def train_model(
    data: TableLike | Sequence[TableLike],
    *,
    time: str | None = None,
    asset: str | None = None,
    conditions: str | Sequence[str] = (),
    signals: str | Sequence[str] = (),
    healthy: str | None = None,
    learn_frames: int | None = None,
    seed: int = 0,
    device: str = "auto",
    **table_options: Unpack[TableOptions],
) -> TrainedModel:
    """Train a model of healthy behaviour, as `offnominal train` does.

    Args:
        data: A path, a pandas or polars DataFrame, or a sequence of them, oldest first.
        time: The time column, or several with commas between them. With None, rows are one second apart.
        asset: The column that names each row's asset. With None, all rows are of one asset.
        conditions: The columns that set the operating point, as a sequence or with commas between them.
        signals: The columns to monitor, in the same form. By default, the other numeric columns.
        healthy: The column in which 1 or true marks a row as confirmed healthy. With None, all rows are.
        learn_frames: The frames from which a new asset learns its baseline. None chooses them from `data`.
        seed: The same seed, data and device give the same model.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA if it is available.
        table_options: How to read the tables, such as `timezone`. See `TableOptions`.

    Raises:
        InvalidInputError: An option is invalid, a table is malformed, or there is too little usable data.
        ConfigurationError: `device` does not exist.
        OSError: A file cannot be opened.
    """
    options = TrainingOptions(
        time=time,
        asset=asset,
        conditions=conditions,
        signals=signals,
        healthy=healthy,
        learn_frames=learn_frames,
        seed=seed,
        device=device,
    )
    with use_reproducible_compute():
        output = train_from_tables(open_tables(data, table_options), options)
    return TrainedModel(output.model, "\n".join(output.report_lines))
