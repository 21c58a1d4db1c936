"""MATLAB's `.mat` files. An array in a struct or a cell array is named as in MATLAB: `scans(2).rf` or `scans{2}`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray, select_array, wrap_array
from offnominal.models.arrays import Array

CONTRAST_SAMPLE_COUNT = 16
CONTAINER_CLASSES = ("struct", "cell")
NON_NUMERIC_CLASSES = ("char", "logical", "sparse", "object", "function", "opaque")


def _format_element_name(name: str, index: int, element_count: int) -> str:
    return name if element_count == 1 else f"{name}({index + 1})"


def _walk_variable(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Yield the name and the value of each numeric array in `value`, which `scipy.io.loadmat` returned."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names:
        for index, element in enumerate(value.ravel("F")):
            for field in value.dtype.names:
                yield from _walk_variable(f"{_format_element_name(name, index, value.size)}.{field}", element[field])
    elif value.dtype == object:
        for index, element in enumerate(value.ravel("F")):
            yield from _walk_variable(f"{name}{{{index + 1}}}", element)
    elif np.issubdtype(value.dtype, np.number):
        yield name, value


def _load_version_5(path: Path, name: str | None) -> Array:
    def load_variable(variable: str) -> dict[str, Array]:
        return dict(_walk_variable(variable, scipy.io.loadmat(path, variable_names=[variable])[variable]))

    shapes: dict[str, tuple[int, ...]] = {}
    for variable, shape, matlab_class in scipy.io.whosmat(path):
        if matlab_class in CONTAINER_CLASSES:  # Its contents cannot be listed without loading it.
            shapes |= {key: array.shape for key, array in load_variable(variable).items()}
        elif matlab_class not in NON_NUMERIC_CLASSES:
            shapes[variable] = shape
    name = select_array(shapes, name)
    return load_variable(re.split(r"[.({]", name)[0])[name]


def _get_matlab_class(item: h5py.HLObject) -> str:
    return str(np.asarray(item.attrs.get("MATLAB_class", "")).astype(str).item())


def _walk_hdf5_item(name: str, item: h5py.HLObject) -> Iterator[tuple[str, h5py.Dataset]]:
    """Yield the name and the dataset of each numeric array in `item`."""
    if isinstance(item, h5py.Group):
        for field, member in item.items():
            if _has_references(member) and _get_matlab_class(member) != "cell":  # A field of a struct array.
                for index, reference in enumerate(member[()].flat):
                    element_name = _format_element_name(name, index, member.size)
                    yield from _walk_hdf5_item(f"{element_name}.{field}", item.file[reference])
            else:
                yield from _walk_hdf5_item(f"{name}.{field}", member)
    elif _has_references(item):
        for index, reference in enumerate(item[()].flat):
            yield from _walk_hdf5_item(f"{name}{{{index + 1}}}", item.file[reference])
    elif _get_matlab_class(item) not in NON_NUMERIC_CLASSES:
        yield name, item


def _has_references(item: h5py.HLObject) -> bool:
    return isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype) is not None


def _load_version_7_3(path: Path, name: str | None) -> Array:
    """Load from HDF5, in which MATLAB reverses the axes, and keeps its own groups under names that start with #."""
    with h5py.File(path) as file:
        datasets: dict[str, h5py.Dataset] = {}
        for variable, item in file.items():
            if not variable.startswith("#"):
                datasets.update(_walk_hdf5_item(variable, item))
        name = select_array({key: dataset.shape[::-1] for key, dataset in datasets.items()}, name)
        return np.asarray(datasets[name][()]).T


def _compute_contrast(array: Array) -> float:
    """Return the coefficient of variation of the mean amplitude along the last axis. It is high for a time axis."""
    rows = array[:: max(len(array) // CONTRAST_SAMPLE_COUNT, 1)].reshape(-1, array.shape[-1]).astype(float)
    amplitudes = np.abs(rows - np.median(rows)).mean(0)
    return float(amplitudes.std() / (amplitudes.mean() + 1e-300))


def open_mat(path: Path, name: str | None) -> LazyScanArray:
    """Load the array `name` into memory. Its time axis is the first or the last, whichever has more contrast."""
    array = _load_version_7_3(path, name) if h5py.is_hdf5(path) else _load_version_5(path, name)
    return wrap_array(max(array.T, array, key=_compute_contrast))
