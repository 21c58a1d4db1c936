"""The array that every reader returns, and the selection of one array from those in a file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.errors import InputFileError

MAX_METADATA_AXIS_LENGTH = 3
"""An array is taken for a scan only if at least two of its axes are longer than this."""
MAX_LISTING_LENGTH = 600


@dataclass(frozen=True)
class LazyScanArray:
    """A-scans that are read from their file on demand. Slicing indexes A-scans, whatever the stored `shape`."""

    shape: tuple[int, ...]
    """`(n_ascans, n_samples)` or `(n_lines, n_positions, n_samples)`."""
    read_positions: Callable[[int, slice], Array]
    """Returns a slice of the positions of one line. A two-dimensional array is a single line."""
    setup_fields: dict[str, Any] = field(default_factory=dict)
    """The `AcquisitionSetup` fields that the file records."""
    creation_time: float | None = None
    notes: Sequence[str] = ()
    """Sentences for the analyst about how the file was read."""

    def __len__(self) -> int:
        return math.prod(self.shape[:-1])

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self))
        line_length = self.shape[-2]
        parts = []
        for line in range(start // line_length, math.ceil(stop / line_length)):
            line_start = line * line_length
            positions = slice(max(start - line_start, 0), min(stop - line_start, line_length))
            parts.append(self.read_positions(line, positions))
        return np.concatenate(parts)


def wrap_array(array: Array) -> LazyScanArray:
    """Return a view of `array` that copies only the A-scans that are read."""
    return LazyScanArray(
        array.shape, lambda line, positions: np.array(array[positions] if array.ndim == 2 else array[line, positions])
    )


def _is_scan_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) in (2, 3) and sum(length > MAX_METADATA_AXIS_LENGTH for length in shape) >= 2


def select_array(shapes: Mapping[str, tuple[int, ...]], name: str | None, plural_noun: str = "arrays") -> str:
    """Return `name` if it is in `shapes`, or if it is None, the name of the only array that could be a scan."""
    if name is not None and name in shapes:
        return name
    candidates = [key for key, shape in shapes.items() if _is_scan_shape(shape)] or list(shapes)
    if name is None and len(candidates) == 1:
        return candidates[0]
    listing = ", ".join(f"{key!r} ({' x '.join(map(str, shapes[key])) or 'scalar'})" for key in candidates)
    raise InputFileError(
        f"its {plural_noun} are {listing[:MAX_LISTING_LENGTH] or 'none'}; select the one with the A-scans by --array"
    )
