"""The command line's entry point, which turns errors into one-line messages and exit codes."""

import gc
import logging
import sys
from typing import Annotated, NoReturn

import typer

from offnominal.daemon.commands import models, offline, operator, service
from offnominal.models.errors import ExitCode, OffnominalError

GC_THRESHOLD = 100_000
MALLOC_THRESHOLD_BYTES = 30 * 1024 * 1024

app = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode="markdown", epilog="Start with: offnominal demo")
for command_module in (service, offline, operator, models):
    app.add_typer(command_module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print("offnominal", version("offnominal"))
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Condition monitoring on Kafka, for engine sensor frames and ultrasonic A-scans."""


def _tune_memory_management() -> None:
    """Reduce the CPU time of garbage collection and page faults, for the whole process."""
    # Imports and fetches allocate many objects, and a full collection traverses all of torch's.
    # Measured on a 10 s backtest: 0.29 s in the collector, against 0.74 s with the default threshold.
    gc.set_threshold(GC_THRESHOLD)
    # Freeing a large block raises glibc's dynamic mmap threshold to its size, so smaller arrays then reuse heap pages
    # and are not mapped anew each time. Measured on the same backtest: 211,000 page faults against 279,000.
    bytes(MALLOC_THRESHOLD_BYTES)


def _exit_with_error(message: str, exit_code: ExitCode) -> NoReturn:
    print("offnominal:", *message.splitlines(), file=sys.stderr)
    sys.exit(exit_code.value)


def main() -> None:
    """Run the command in `sys.argv` and exit. An expected error prints one line, and exits with its `ExitCode`."""
    # These libraries repeatedly log errors that they also raise.
    for logger_name in ("aiokafka", "asyncio"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    _tune_memory_management()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "offnominal", standalone_mode=False))
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), ExitCode.INVALID_USAGE)
    except OffnominalError as error:
        _exit_with_error(str(error), error.exit_code)
    except ConnectionError as error:
        _exit_with_error(str(error), ExitCode.BROKER_UNAVAILABLE)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        _exit_with_error(message, ExitCode.INVALID_INPUT)
