"""NumPy's `.npz` archives."""

import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray, select_array, wrap_array
from offnominal.models.arrays import Array


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def _read_npy_header(file: IO[bytes]) -> _NpyHeader:
    if np.lib.format.read_magic(file) == (1, 0):
        return _NpyHeader(*np.lib.format.read_array_header_1_0(file))
    return _NpyHeader(*np.lib.format.read_array_header_2_0(file))


def open_npz(path: Path, name: str | None) -> LazyScanArray:
    """Stream the array from the archive. `np.load` would decompress all of it into memory."""
    archive = zipfile.ZipFile(path)
    files = {member.removesuffix(".npy"): archive.open(member) for member in archive.namelist()}
    headers = {key: _read_npy_header(file) for key, file in files.items()}
    name = select_array({key: header.shape for key, header in headers.items()}, name)
    shape, fortran_order, dtype = headers[name]
    if fortran_order:  # An A-scan's samples are not contiguous, so it cannot be streamed.
        return wrap_array(np.load(path)[name])
    file = files[name]
    data_offset = file.tell()

    def read_positions(line: int, positions: slice) -> Array:
        *_, line_length, sample_count = shape
        ascan_bytes = sample_count * dtype.itemsize
        file.seek(data_offset + (line * line_length + positions.start) * ascan_bytes)
        data = file.read((positions.stop - positions.start) * ascan_bytes)
        return np.frombuffer(data, dtype).reshape(-1, sample_count)

    return LazyScanArray(shape, read_positions)
