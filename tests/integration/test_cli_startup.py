"""What a new command-line process imports, and how many native threads it uses."""

import os
import subprocess
import sys

import pytest

THREAD_COUNT_SCRIPT = """
from offnominal.daemon.commands.compute import compute_reproducibly

with compute_reproducibly():
    import scipy.linalg, sklearn, threadpoolctl, torch

    print({torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())})
"""


@pytest.fixture(scope="module")
def help_process():
    command = [sys.executable, "-X", "importtime", "-m", "offnominal.daemon", "--help"]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_help_lists_the_commands(help_process):
    assert "backtest" in help_process.stdout


@pytest.mark.parametrize("package", ["torch", "numpy", "polars", "aiokafka", "pydantic"])
def test_help_does_not_import_slow_packages(help_process, package):
    assert package not in help_process.stderr


def test_libraries_that_a_command_imports_use_one_thread():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", THREAD_COUNT_SCRIPT], env=environment, text=True) == "{1}\n"
