"""The inspection of one scan file by the daemon's monitor, shared by the `inspect` command and the Python API."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from offnominal.agents.ultrasonics.inspection import Inspection
from offnominal.agents.ultrasonics.overrides import Override
from offnominal.agents.ultrasonics.results import InspectionOutput
from offnominal.daemon.atomic_files import stage_files
from offnominal.daemon.ultrasonics.output_files import (
    FLAWS_FILE,
    GAPS_FILE,
    INDICATIONS_FILE,
    TRACE_FILE,
    InspectionSummary,
    write_output_files,
)
from offnominal.daemon.ultrasonics.report import REPORT_FILE, InspectionReport
from offnominal.daemon.ultrasonics.review import read_review
from offnominal.daemon.ultrasonics.scans import Scan, read_scan
from offnominal.models.compute import choose_device
from offnominal.models.errors import InvalidInputError

ProgressCallback = Callable[[float], None]


def _ignore_progress(_description: str) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(lambda _fraction: None)


def inspect_blocks(
    scan: Scan, overrides: Sequence[Override], device: torch.device, on_progress: ProgressCallback
) -> Iterator[InspectionOutput]:
    """Yield the output for each block of `scan`, and call `on_progress` with the block's fraction of the scan."""
    inspection = Inspection(scan.header, device, overrides)
    for block in scan.blocks():
        output, _ = inspection.add(block)
        yield output
        on_progress(len(block.ascans) / len(scan.ascans))


def _validate_output_paths(output_directory: Path, review_path: Path | None) -> None:
    for name in (TRACE_FILE, FLAWS_FILE, INDICATIONS_FILE, GAPS_FILE, REPORT_FILE):
        path = output_directory / name
        if path.is_dir():
            raise InvalidInputError(f"the output file {path} is a directory; choose another --out")
        if review_path and path.resolve() == review_path.resolve():
            raise InvalidInputError(f"the results would overwrite the input {review_path}; choose another --out")


def inspect_file(
    scan_path: Path,
    output_directory: Path,
    *,
    setup: Path | Mapping[str, Any] | None = None,
    array_name: str | None = None,
    review_path: Path | None = None,
    device_name: str = "auto",
    write_report: bool = True,
    track_progress: Callable[[str], AbstractContextManager[ProgressCallback]] = _ignore_progress,
) -> InspectionSummary:
    """Inspect a scan file, and write the results.

    Args:
        scan_path: A `.npy`, `.npz`, `.mat` or `.nde` file.
        output_directory: Receives the CSV files and the report, unless there is an error. It is created if necessary.
        setup: A JSON file or a mapping of `AcquisitionSetup` fields. See `read_scan` for the default.
        array_name: The array or group to read, if the file has several.
        review_path: A table of regions that an analyst has labelled.
        device_name: `auto`, `cpu`, `cuda` or `cuda:N`.
        write_report: Whether to write `REPORT_FILE`. With a review, this takes a second pass over the scan.
        track_progress: Is called with the description of each pass, and yields its progress callback.
    """
    if isinstance(setup, Mapping):
        scan = read_scan(scan_path, None, array_name, setup_fields=setup)
    else:
        scan = read_scan(scan_path, setup, array_name)
    device = choose_device(device_name)
    overrides = read_review(review_path, scan) if review_path else []
    _validate_output_paths(output_directory, review_path)

    with stage_files(output_directory) as staging_directory:
        unreviewed_indications = []
        if overrides and write_report:
            with track_progress("Inspecting without the review") as on_progress:
                for output in inspect_blocks(scan, (), device, on_progress):
                    unreviewed_indications += output.indications
        with track_progress("Inspecting") as on_progress:
            summary = write_output_files(scan, inspect_blocks(scan, overrides, device, on_progress), staging_directory)
        if write_report:
            InspectionReport(summary, overrides, unreviewed_indications).write()
    return replace(summary, output_directory=output_directory)
