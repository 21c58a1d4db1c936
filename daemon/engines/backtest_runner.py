"""A whole backtest, from tables to an output directory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.engines.model import Model
from offnominal.daemon.atomic_files import stage_files
from offnominal.daemon.engines.backtest import Backtest, backtest_tables
from offnominal.daemon.engines.backtest_output import RESULT_FILES, FrameSpool, write_results
from offnominal.daemon.engines.report import BacktestReport
from offnominal.daemon.tables import Table
from offnominal.models.errors import InvalidInputError

REPORT_FILE = "report.html"


def _create_output_directory(output_directory: Path, tables: Sequence[Table]) -> None:
    """Create `output_directory`, or raise `InvalidInputError` if an output file would overwrite one of `tables`."""
    input_paths = {table.path.resolve() for table in tables if table.is_file}
    for name in (*RESULT_FILES, REPORT_FILE):
        path = output_directory / name
        if path.resolve() in input_paths:
            raise InvalidInputError(f"the results would overwrite the input {path}; choose another --out")
    output_directory.mkdir(parents=True, exist_ok=True)


@contextmanager
def run_spooled_backtest(
    model: Model,
    tables: Sequence[Table],
    output_directory: Path | None,
    classifier: Classifier | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Iterator[tuple[Backtest, FrameSpool]]:
    """Run `backtest_tables`, and yield the backtest and the spool of its frames, which is deleted on exit.

    The result files and the report are written to `output_directory`, which also holds the spool. If it is None,
    they are not written, and the spool is in the system's temporary directory.
    """
    if output_directory is not None:
        _create_output_directory(output_directory, tables)
    with TemporaryDirectory(prefix=".", dir=output_directory) as spool_directory:
        spool = FrameSpool(Path(spool_directory), model.detector)
        backtest = backtest_tables(model, tables, classifier, on_progress, spool.add)
        if output_directory is not None:
            with stage_files(output_directory) as staging_directory:
                write_results(backtest, spool, staging_directory)
                BacktestReport(backtest, spool).write(staging_directory / REPORT_FILE)
        yield backtest, spool


def backtest_to_directory(
    model: Model,
    tables: Sequence[Table],
    output_directory: Path,
    classifier: Classifier | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Backtest:
    """Run `backtest_tables`, and write its result files and its report to `output_directory`."""
    with run_spooled_backtest(model, tables, output_directory, classifier, on_progress) as (backtest, _):
        return backtest
