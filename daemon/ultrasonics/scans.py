"""A scan file with its acquisition setup, as a sequence of blocks."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offnominal.agents.json_codec import format_validation_error
from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, Block, BlockHeader
from offnominal.daemon.ultrasonics.scan_formats import open_scan
from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray
from offnominal.daemon.ultrasonics.scan_formats.nde_echo import EchoOverrides
from offnominal.models.arrays import Array
from offnominal.models.errors import InputFileError, InvalidInputError

BLOCK_BYTES = 600_000
DEFAULT_SETUP_FILE = "acquisition.json"
FINGERPRINT_ASCAN_COUNT = 64
MAX_STEM_LENGTH = 200


@dataclass(frozen=True)
class Scan:
    """All A-scans of an inspection. A slice of `ascans` has shape `(n_ascans, header.samples)`."""

    header: BlockHeader
    ascans: Array | LazyScanArray
    file_name: str | None = None
    notes: Sequence[str] = ()
    """Sentences for the analyst about how the file was read."""

    @property
    def line_count(self) -> int:
        """The number of lines, including a partial last one."""
        return math.ceil(len(self.ascans) / self.header.setup.ascans_per_line)

    def blocks(self) -> Iterator[Block]:
        """Yield the scan in blocks of up to `BLOCK_BYTES` of samples. The last one ends the inspection."""
        block_size = max(BLOCK_BYTES // self.ascans[:1].nbytes, 1)
        for start in range(0, len(self.ascans), block_size):
            stop = start + block_size
            header = self.header.model_copy(update={"first": start, "end": stop >= len(self.ascans)})
            yield Block(header, self.ascans[start:stop])


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f"{key} is given twice, as {fields[key]!r} and as {value!r}")
        fields[key] = value
    return fields


def _read_setup_file(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputFileError(f"the setup file {path} does not exist; specify one with --setup")
    try:
        fields = json.loads(path.read_bytes(), object_pairs_hook=_build_unique_dict)
    except (ValueError, RecursionError) as error:
        raise InputFileError(f"{path}: invalid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputFileError(f"{path}: its JSON is of type {type(fields).__name__}; expected an object")
    return fields


def _compute_fingerprint(ascans: LazyScanArray) -> str:
    """Return 8 hex digits that hash an evenly spaced sample of `ascans`."""
    step = max(len(ascans) // FINGERPRINT_ASCAN_COUNT, 1)
    sample = b"".join(ascans[row : row + 1].tobytes() for row in range(0, len(ascans), step))
    return hashlib.sha256(sample).hexdigest()[:8]


def read_scan(
    path: Path, setup_path: Path | None, array: str | None = None, *, setup_fields: Mapping[str, Any] | None = None
) -> Scan:
    """Open a scan file.

    The asset is the file's stem, and the inspection's name adds a fingerprint of the data. The time is the one recorded
    in the file, or else the file's modification time.

    Args:
        path: A `.npy`, `.npz`, `.mat` or `.nde` file.
        setup_path: A JSON file of `AcquisitionSetup` fields, which override those recorded in the scan file.
            If nothing else gives a setup, it defaults to `DEFAULT_SETUP_FILE` in the directory of `path`.
        array: The array or group to read, if the file has several.
        setup_fields: Fields that override those of both files.

    Raises:
        InvalidInputError: A file or `setup_fields` is invalid, or the setup does not match the data.
    """
    user_fields = {**(_read_setup_file(setup_path) if setup_path else {}), **(setup_fields or {})}
    try:
        ascans = open_scan(path, array, EchoOverrides.model_validate(user_fields))
        if setup_path is None and setup_fields is None and not ascans.setup_fields:
            setup_path = path.with_name(DEFAULT_SETUP_FILE)
            user_fields = _read_setup_file(setup_path)
        setup = AcquisitionSetup.model_validate(ascans.setup_fields | user_fields)
    except ValidationError as error:
        if setup_fields is not None:
            raise InvalidInputError(f"setup: {format_validation_error(error)}") from None
        raise InputFileError(f"{setup_path or path}: {format_validation_error(error)}") from None
    if len(ascans.shape) == 3 and ascans.shape[1] != setup.ascans_per_line:
        raise InputFileError(
            f"{path}: its lines have {ascans.shape[1]} A-scans, but ascans_per_line is {setup.ascans_per_line}"
        )
    header_fields = {
        "asset": path.stem,
        "inspection": f"{path.stem[:MAX_STEM_LENGTH]}-{_compute_fingerprint(ascans)}",
        "first": 0,
        "samples": ascans.shape[-1],
        "dtype": ascans[:1].dtype.name,
        "time": ascans.creation_time or int(path.stat().st_mtime),
        "setup": setup,
    }
    try:
        return Scan(BlockHeader.model_validate(header_fields), ascans, path.name, ascans.notes)
    except ValidationError as error:
        raise InputFileError(f"{path}: {format_validation_error(error)}") from None
