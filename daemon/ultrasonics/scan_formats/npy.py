"""NumPy's `.npy` files."""

import mmap
from pathlib import Path

import numpy as np

from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray, wrap_array
from offnominal.models.arrays import Array


def open_npy(path: Path) -> LazyScanArray:
    """Map the array at `path` into memory."""
    array = np.lib.format.open_memmap(path, mode="r")
    mapped_ascans = wrap_array(array)

    def read_positions(line: int, positions: slice) -> Array:
        rows = mapped_ascans.read_positions(line, positions)
        if isinstance(array.base, mmap.mmap):  # Release the pages, or the whole file becomes resident.
            array.base.madvise(mmap.MADV_DONTNEED)
        return rows

    return LazyScanArray(array.shape, read_positions)
