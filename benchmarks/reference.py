"""Access to the reference data, simulators and scoring scripts, which docs/accuracy.md describes."""

import importlib
import sys
from pathlib import Path

DIRECTORY = Path(__file__).parents[2] / "shared"


def load_module(name):
    """Import the reference script `name`, or exit with a message if the reference directory is absent."""
    if not DIRECTORY.is_dir():
        print(f"Skipped: this benchmark needs the reference data in {DIRECTORY}")
        sys.exit()
    sys.dont_write_bytecode = True
    sys.path.append(str(DIRECTORY))
    return importlib.import_module(name)
