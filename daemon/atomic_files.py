"""Writing output files so that a failure or an interrupt leaves the previous ones intact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from offnominal.models.errors import InvalidInputError


def _set_error_path(error: OSError, path: Path) -> OSError:
    return OSError(error.errno, error.strerror or str(error), str(path))


@contextmanager
def open_output_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, and flush it to disk on exit. A write error, such as a full disk, names `path`."""
    try:
        with path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.filename:
            raise
        raise _set_error_path(error, path) from error


def write_output_file(path: Path, data: bytes) -> None:
    with open_output_file(path) as file:
        file.write(data)


def _publish_files(staging_directory: Path, output_directory: Path) -> None:
    targets = {path: output_directory / path.name for path in staging_directory.iterdir()}
    for target in targets.values():
        if target.is_dir():
            raise InvalidInputError(f"the output file {target} is a directory")
    for path, target in targets.items():
        path.replace(target)


@contextmanager
def stage_files(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory whose files replace those in `output_directory`, but only if the block succeeds.

    `output_directory` is created if necessary. An `OSError` about a staged file names its final path.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        temporary_directory = TemporaryDirectory(prefix=".staging-", dir=output_directory)
    except OSError as error:
        raise _set_error_path(error, output_directory) from error
    with temporary_directory:
        staging_directory = Path(temporary_directory.name)
        try:
            yield staging_directory
            _publish_files(staging_directory, output_directory)
        except OSError as error:
            path = Path(str(error.filename))
            if path.parent != staging_directory:
                raise
            raise _set_error_path(error, output_directory / path.name) from error
