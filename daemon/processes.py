"""Child processes that are stopped at the end of a `with` block."""

import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

STOP_TIMEOUT_SECONDS = 30


def interrupt_on_termination() -> None:
    """Make SIGINT, SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that the stack unwinds and children are stopped."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)


@contextmanager
def run_child_process(
    command: Sequence[object], log_file: IO[bytes], cwd: Path | None = None, env: dict[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process, and send it SIGTERM after the block, then SIGKILL after `STOP_TIMEOUT_SECONDS` or on Ctrl-C.

    Args:
        command: The program and its arguments, which are converted with `str`.
        log_file: Receives standard output and standard error.
        cwd: The working directory, or None for this process's.
        env: The environment variables, or None for this process's.
    """
    process = subprocess.Popen(
        [str(argument) for argument in command],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=log_file,
        stderr=log_file,
        # In its own process group a child does not receive the terminal's SIGINT, so children stop in block order.
        process_group=0,
    )
    try:
        yield process
    finally:
        try:
            process.terminate()
            process.wait(STOP_TIMEOUT_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            process.kill()
            process.wait()
