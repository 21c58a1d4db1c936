"""NumPy helpers. This module does not import torch, so that commands which only read messages start quickly."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""An array of any dtype. Docstrings give its shape and unit."""


def split_into_tiles(rows: Array, tile_rows: int) -> Array:
    """Return `rows` `(n, ...)` as one or more tiles `(n_tiles, tile_rows, ...)`. The last is padded with zeros.

    Numerical libraries select their kernels by shape, so the last bits of a row's result vary with the batch
    size. With a fixed shape, a replay reproduces the results of the first run exactly.
    """
    tile_count = max(math.ceil(len(rows) / tile_rows), 1)
    tiled_shape = (tile_count, tile_rows, *rows.shape[1:])
    if len(rows) == tile_count * tile_rows and rows.flags.c_contiguous:
        return rows.reshape(tiled_shape)
    padded = np.zeros((tile_count * tile_rows, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded.reshape(tiled_shape)


def multiply_in_tiles(rows: Array, matrices: Array, tile_rows: int = 128) -> Array:
    """Return `(n, k, b)` for `rows` `(n, k, a)` and `matrices` `(k, a, b)`. No row's result depends on `n`."""
    tiles = split_into_tiles(rows, tile_rows)
    products = np.empty((*tiles.shape[:-1], matrices.shape[-1]), rows.dtype)
    np.matmul(tiles.swapaxes(1, 2), matrices, out=products.swapaxes(1, 2))
    return products.reshape(-1, *products.shape[2:])[: len(rows)]


def group_row_indices(labels: Array) -> list[Array]:
    """Return the ascending row indices of each distinct value in `labels` `(n,)`, in ascending order of value."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def select_rows[Rows: tuple[Array, ...]](arrays: Rows, rows: Array | slice) -> Rows:
    """Index every array of the named tuple `arrays` with `rows`, which is indices, a mask or a slice."""
    return type(arrays)(*(array[rows] for array in arrays))


def concatenate_rows[Rows: tuple[Array, ...]](parts: Sequence[Rows]) -> Rows:
    """Concatenate the named tuples in `parts` field by field, along the first axis."""
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
