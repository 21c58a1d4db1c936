"""Decorators that compile recurrences with numba, for loops that NumPy cannot vectorize.

numba compiles imported constants, enums and functions into a kernel, but invalidates its disk cache only when the
kernel's own file changes. It names each cache file after the function's `__qualname__`, so these decorators append a
digest of the source of every module of this package that the kernel's module imports, directly or indirectly.
"""

import ast
import hashlib
import linecache
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from typing import cast

from numba import njit, vectorize


def _read_source(module_name: str) -> str:
    path = getattr(sys.modules[module_name], "__file__", None)  # a namespace package has no file
    return "".join(linecache.getlines(path)) if path else ""


@cache
def _find_imports(module_name: str) -> set[str]:
    """Return the modules of its own top-level package that `module_name` imports at module level."""
    names: set[str] = set()
    for statement in ast.parse(_read_source(module_name)).body:
        if isinstance(statement, ast.Import):
            names.update(alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            relative_name = "." * statement.level + (statement.module or "")
            parent = resolve_name(relative_name, module_name.rpartition(".")[0])
            names.add(parent)
            names.update(f"{parent}.{alias.name}" for alias in statement.names)
    package_prefix = module_name.partition(".")[0] + "."
    return {name for name in names if name.startswith(package_prefix) and name in sys.modules}


@cache
def _hash_dependencies(module_name: str) -> str:
    """Return a digest of the source of `module_name` and of its transitive imports."""
    visited: set[str] = set()
    pending = {module_name}
    while pending:
        name = pending.pop()
        visited.add(name)
        pending |= _find_imports(name) - visited
    source = "".join(_read_source(name) for name in sorted(visited))
    return hashlib.blake2b(source.encode(), digest_size=6).hexdigest()


def _add_cache_key(function: Callable[..., object]) -> None:
    function.__qualname__ += f"_{_hash_dependencies(function.__module__)}"


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on its first call, and cache it on disk. It releases the GIL, and x / 0 is inf or NaN."""
    _add_cache_key(function)
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))


def compile_ufunc[Function: Callable[..., object]](function: Function) -> Function:
    """Compile the scalar `function` into a NumPy ufunc, and cache it on disk."""
    _add_cache_key(function)
    return cast(Function, vectorize(cache=True)(function))


def inline_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Inline `function` into the kernels that call it. A call would copy the descriptor of every array argument."""
    return cast(Function, njit(inline="always")(function))
