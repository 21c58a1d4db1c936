"""Evident's `.nde` files: HDF5 datasets of A-scans on two scan axes, with a status bitfield for each A-scan."""

from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import h5py
import numpy as np

from offnominal.agents.ultrasonics.blocks import MIN_ASCANS_PER_LINE
from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray, select_array
from offnominal.daemon.ultrasonics.scan_formats.nde_echo import EchoOverrides, EchoSelector
from offnominal.daemon.ultrasonics.scan_formats.nde_metadata import (
    JsonObject,
    NdeGroup,
    read_creation_time,
    read_groups,
)
from offnominal.models.arrays import Array
from offnominal.models.errors import InputFileError

CHUNK_CACHE_BYTES = 64 * 2**20
"""A compressed chunk spans many lines, and would otherwise be decompressed for each of them."""
STATUS_ROWS_PER_READ = 1024
MAX_DRAWN_ASCANS = 2048
GATE_SAMPLE_COUNT = 64
"""The number of A-scans with data, among those drawn at random, on which the gates are tested."""


def _validate_group(group: NdeGroup) -> None:
    dimensions = group.amplitude["dimensions"]
    axis_names = [dimension.get("axis") for dimension in dimensions]
    if len(axis_names) != 3 or axis_names[-1] != "Ultrasound" or "StackedAScan" in axis_names:
        raise InputFileError(f"its axes are {axis_names}; expected two scan axes and 'Ultrasound'")
    if (synchronization := group.acquisition.get("ascanSynchroMode", "Pulse")) != "Pulse":
        raise InputFileError(
            f"its A-scans are aligned on the interface echo (ascanSynchroMode is {synchronization!r}), which removes "
            "every surface flaw from their times; acquire the scan with the A-scans synchronized on the pulse"
        )
    beam_offsets = [beam.get("ultrasoundOffset", 0) for beam in dimensions[1].get("beams", [{}])]
    if np.ptp(beam_offsets) > dimensions[-1]["resolution"]:
        raise InputFileError(
            f"its beams start from {1e6 * min(beam_offsets):g} to {1e6 * max(beam_offsets):g} us, as in a sectorial "
            "scan; expected parallel beams with the same ultrasoundOffset"
        )


def _get_pitch_mm(dimension: JsonObject) -> float:
    """Return the step along an axis, which is either a coordinate or a list of beams. A single beam has 1 mm."""
    if "beams" not in dimension:
        return float(1e3 * dimension["resolution"])
    offsets = [beam["vCoordinateOffset"] for beam in dimension["beams"]]
    return float(1e3 * np.ptp(offsets) / max(len(offsets) - 1, 1)) or 1.0


def _format_axis_origin(dimension: JsonObject) -> str:
    if "beams" in dimension:
        return "the first beam"
    return f"{dimension['axis'][0]} = {1e3 * dimension.get('offset', 0):g} mm"


def _decode_flags(statuses: Array, masks: JsonObject) -> dict[str, Array]:
    """Return a boolean array for each flag. `masks` lacks the flags that the instrument does not set."""
    return {name: (statuses & masks.get(name, 0)) != 0 for name in ("hasData", "noSynchro", "saturated")}


def _format_flag_counts(statuses: h5py.Dataset, masks: JsonObject) -> list[str]:
    counts: Counter[str] = Counter()
    for start in range(0, len(statuses), STATUS_ROWS_PER_READ):
        flags = _decode_flags(statuses[start : start + STATUS_ROWS_PER_READ], masks)
        counts["having no data, which are not inspected"] += int((~flags["hasData"]).sum())
        counts["not synchronized, which are not inspected"] += int((flags["hasData"] & flags["noSynchro"]).sum())
        counts["saturated"] += int((flags["hasData"] & flags["saturated"]).sum())
    return [f"The instrument flagged {count:,} A-scans as {meaning}." for meaning, count in counts.items() if count]


def _open_group(file: h5py.File, group: NdeGroup) -> LazyScanArray:
    """Return the A-scans of `group`, with the setup fields of its axes. An invalid A-scan reads as zeros."""
    amplitudes = file[group.amplitude["path"]]
    statuses = file[group.status["path"]] if group.status else None
    masks = group.status["dataValue"] if group.status else {}
    line_axis, position_axis, time_axis = group.amplitude["dimensions"]
    beam = position_axis.get("beams", [{}])[0]
    line_count, position_count, sample_count = amplitudes.shape
    is_transposed = position_count < MIN_ASCANS_PER_LINE  # Lines then run along the length of the narrow strip.
    if is_transposed:
        line_count, position_count = position_count, line_count
        line_axis, position_axis = position_axis, line_axis

    def read_positions(line: int, positions: slice) -> Array:
        index = (positions, line) if is_transposed else (line, positions)
        rows = np.array(amplitudes[index])
        if statuses is not None:
            flags = _decode_flags(statuses[index], masks)
            rows[~flags["hasData"] | flags["noSynchro"]] = 0
        return rows

    is_rectified = group.acquisition.get("rectification", "None") != "None"
    setup_fields = {
        "sample_rate_hz": 1 / time_axis["resolution"],
        "delay_us": 1e6 * (time_axis.get("offset", 0) + beam.get("ultrasoundOffset", 0)),
        "geometry": "raster",
        "ascans_per_line": position_count,
        "line_pitch_mm": _get_pitch_mm(line_axis),
        "position_pitch_mm": _get_pitch_mm(position_axis),
        "picker": "threshold" if is_rectified else "auto",  # A rectified echo has no phase.
        "saturation_level": group.scale.sample_range[1] if group.scale else None,
    }
    notes = [
        f"Group {group.name!r}: line 0 is at {_format_axis_origin(line_axis)}, "
        f"and position 0 at {_format_axis_origin(position_axis)}."
    ]
    if statuses is not None:
        notes += _format_flag_counts(statuses, masks)
    shape = (line_count, position_count, sample_count)
    return LazyScanArray(shape, read_positions, setup_fields, read_creation_time(file), notes)


def _sample_ascans(ascans: LazyScanArray) -> Array:
    """Return up to `GATE_SAMPLE_COUNT` A-scans that have data, from all over the scan."""
    indices = np.random.default_rng(0).integers(len(ascans), size=MAX_DRAWN_ASCANS)
    rows = (ascans[index : index + 1] for index in indices)
    return np.array(list(islice(filter(np.any, rows), GATE_SAMPLE_COUNT))).reshape(-1, ascans.shape[-1])


def open_nde(path: Path, name: str | None, overrides: EchoOverrides) -> LazyScanArray:
    """Open the group called `name`, or the only one, with the setup fields that complete `overrides`."""
    file = h5py.File(path, rdcc_nbytes=CHUNK_CACHE_BYTES)
    groups = {group.name: group for group in read_groups(file)}
    shapes = {key: file[group.amplitude["path"]].shape for key, group in groups.items()}
    group = groups[select_array(shapes, name, "groups")]
    _validate_group(group)
    ascans = _open_group(file, group)
    fields = ascans.setup_fields
    times_us = fields["delay_us"] + 1e6 * np.arange(ascans.shape[-1]) / fields["sample_rate_hz"]
    echo_fields, notes = EchoSelector(group, _sample_ascans(ascans), times_us).select_setup_fields(overrides)
    return replace(ascans, setup_fields=fields | echo_fields, notes=[*ascans.notes, *notes])
