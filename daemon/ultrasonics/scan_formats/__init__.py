"""Readers for each format of scan file: NumPy's `.npy` and `.npz`, MATLAB's `.mat` and Evident's `.nde`."""

import math
import zipfile
import zlib
from pathlib import Path

import scipy.io

from offnominal.daemon.ultrasonics.scan_formats.lazy_array import LazyScanArray
from offnominal.daemon.ultrasonics.scan_formats.mat import open_mat
from offnominal.daemon.ultrasonics.scan_formats.nde import open_nde
from offnominal.daemon.ultrasonics.scan_formats.nde_echo import EchoOverrides
from offnominal.daemon.ultrasonics.scan_formats.npy import open_npy
from offnominal.daemon.ultrasonics.scan_formats.npz import open_npz
from offnominal.models.errors import InputFileError

DECODING_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    ZeroDivisionError,
    scipy.io.matlab.MatReadError,
    zipfile.BadZipFile,
    zlib.error,
)


def open_scan(path: Path, array_name: str | None, overrides: EchoOverrides) -> LazyScanArray:
    """Open the A-scans of a file.

    Args:
        path: Its suffix selects the format. An unknown suffix is read as `.npy`.
        array_name: The array or group to read, or None if only one can be a scan.
        overrides: What the user gave. The setup fields of an `.nde` file are chosen to match.

    Raises:
        OSError: The file cannot be opened.
        InputFileError: It is truncated, damaged or ambiguous, or its array has the wrong shape.
    """
    path.open("rb").close()  # Raises the same error for a missing file, whatever the format.
    try:
        match path.suffix.lower():
            case ".npz":
                ascans = open_npz(path, array_name)
            case ".mat":
                ascans = open_mat(path, array_name)
            case ".nde":
                ascans = open_nde(path, array_name, overrides)
            case _:
                ascans = open_npy(path)
        if len(ascans.shape) not in (2, 3) or not math.prod(ascans.shape):
            raise InputFileError(
                f"its shape is {ascans.shape}; expected (A-scans, samples) or (lines, positions, samples)"
            )
        ascans[-1:].reshape(ascans.shape[-1])  # A truncated file fails here instead of during the inspection.
    except InputFileError as error:
        raise InputFileError(f"{path}: {error}") from None
    except DECODING_ERRORS as error:
        raise InputFileError(f"{path}: not a whole .npy, .npz, .mat or .nde file of numbers") from error
    return ascans
