"""The Python API for ultrasonic inspections."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from offnominal.daemon.ultrasonics.file_inspection import inspect_file
from offnominal.daemon.ultrasonics.output_files import InspectionSummary, build_flaw_table, build_indication_table
from offnominal.models.compute import use_reproducible_compute
from offnominal.models.ultrasonics.depth import compute_depth_um


@dataclass(frozen=True)
class InspectionResult:
    """The result of `inspect_scan`.

    Attributes:
        flaws: A row for each reportable flaw, with the columns of `flaws.csv`.
        trace: A row for each A-scan, with `line`, `position`, the columns of `trace.csv`, and `depth_um`, which is
            the distance from the nominal surface, positive away from the probe.
        coverage: The fraction of the A-scans that were inspected, from 0 to 1.
        summary: The text that the `inspect` command prints.
        indications: A row for each indication, with the columns of `indications.csv`. A scan is clean only if none
            is `reportable`, `borderline` or `unsized`.
    """

    flaws: pl.DataFrame
    trace: pl.DataFrame
    coverage: float
    summary: str
    indications: pl.DataFrame


def _build_trace_table(summary: InspectionSummary) -> pl.DataFrame:
    setup = summary.scan.header.setup
    table = summary.read_trace(range(summary.scan.line_count))
    depth_um = compute_depth_um(table["tof_us"].to_numpy(), table["nominal_tof_us"].to_numpy(), setup.sound_speed_m_s)
    index = pl.int_range(pl.len())
    return table.select(
        (index // setup.ascans_per_line).alias("line"),
        (index % setup.ascans_per_line).alias("position"),
        pl.all(),
        pl.Series("depth_um", depth_um, nan_to_null=True),
    )


def inspect_scan(
    path: str | PathLike[str],
    setup: str | PathLike[str] | Mapping[str, Any] | None = None,
    *,
    output_directory: str | PathLike[str] | None = None,
    array: str | None = None,
    review: str | PathLike[str] | None = None,
    device: str = "auto",
) -> InspectionResult:
    """Estimate the nominal surface of a scan and find its flaws, as the `inspect` command does.

    Args:
        path: A `.npy`, `.npz`, `.mat` or `.nde` file.
        setup: The acquisition setup, as a JSON file or a dict. By default it is the one that an `.nde` file records,
            or else `acquisition.json` in the directory of `path`.
        output_directory: Where to write the CSV files and `report.html`. If None, no files are kept.
        array: The array or group to read, if the file has several.
        review: A table file of regions that an analyst has marked nominal or anomalous.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Raises:
        InvalidInputError: The scan, the setup or the review is invalid.
        ConfigurationError: `device` does not exist.
        OSError: A file cannot be opened or written.
    """
    with use_reproducible_compute(), TemporaryDirectory(prefix="offnominal-") as temporary_directory:
        summary = inspect_file(
            Path(path),
            Path(temporary_directory if output_directory is None else output_directory),
            setup=Path(setup) if isinstance(setup, str | PathLike) else setup,
            array_name=array,
            review_path=None if review is None else Path(review),
            device_name=device,
            write_report=output_directory is not None,
        )
        return InspectionResult(
            flaws=build_flaw_table(summary.flaws),
            trace=_build_trace_table(summary),
            coverage=summary.coverage,
            summary="\n".join(summary.format_lines()),
            indications=build_indication_table(summary.indications),
        )
