"""How loops are compiled. Importing this imports Numba, so only modules of loops do, and those load lazily."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets them vectorise. The other fast-math flags would delete NaN checks.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_INNER: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function, **options: Any) -> Function:
    """Compile a serial loop that releases the GIL, and keep the machine code on disk where that is possible."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # No folder is writable.
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, and is called so often that reference counts would show."""
    return kernel(function, _nrt=False)


def inner(function: Function) -> Function:
    """Compile a part of a kernel. It allocates nothing, so its arrays need no reference counts."""
    return cast(Function, numba.njit(**_OPTIONS, **_INNER)(function))
