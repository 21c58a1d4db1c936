"""numba's disk cache is invalidated by a change to any module that a kernel depends on."""

import subprocess
import sys

import pytest

MODULES = {
    "base": "OFFSET = 1000\n",
    "shared": """
from enum import IntEnum
from offnominal.models.jit import inline_kernel
from .base import OFFSET

LIMIT = 60

class Mode(IntEnum):
    OFF = 3

@inline_kernel
def scale_value(value):
    return 2 * value + OFFSET
""",
    "kernel": """
from example import shared
from offnominal.models.jit import compile_kernel

@compile_kernel
def compute_sum(value):
    return shared.scale_value(value) + shared.LIMIT + shared.Mode.OFF.value
""",
}
SCRIPT = "from example.kernel import compute_sum; print(compute_sum(100), len(compute_sum.stats.cache_hits))"


def run_kernel(package):
    """Return the kernel's result in a new process, and whether it was loaded from the cache."""
    result = subprocess.run([sys.executable, "-B", "-c", SCRIPT], cwd=package.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    value, hit_count = map(int, result.stdout.split())
    return value, hit_count > 0


@pytest.fixture
def package(tmp_path):
    """A package whose kernel is compiled and cached."""
    directory = tmp_path / "example"
    directory.mkdir()
    for name, source in MODULES.items():
        (directory / f"{name}.py").write_text(source)
    assert run_kernel(directory) == (1263, False)
    return directory


def test_unchanged_kernel_is_loaded_from_cache(package):
    assert run_kernel(package) == (1263, True)


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        pytest.param("shared", "LIMIT = 60", "LIMIT = 5", 1208, id="constant"),
        pytest.param("shared", "OFF = 3", "OFF = 4", 1264, id="enum"),
        pytest.param("shared", "2 * value", "3 * value", 1363, id="inlined function"),
        pytest.param("base", "1000", "2000", 2263, id="indirect import"),
    ],
)
def test_changed_dependency_recompiles_kernel(package, module, old, new, expected):
    (package / f"{module}.py").write_text(MODULES[module].replace(old, new))
    assert run_kernel(package) == (expected, False)
