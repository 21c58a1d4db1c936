"""The thread limits of the commands that train or score."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def compute_reproducibly() -> Iterator[None]:
    """Run a block or a decorated command inside `use_reproducible_compute`, importing torch only when it runs.

    `use_reproducible_compute` limits only the native libraries that are already loaded. Commands import SciPy and
    scikit-learn later, so those are limited through the environment variables that they read as they load.
    """
    os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, "1"))
    from offnominal.models.compute import use_reproducible_compute

    with use_reproducible_compute():
        yield
