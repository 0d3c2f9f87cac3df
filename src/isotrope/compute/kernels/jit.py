"""How loops are compiled. Importing this imports Numba, so only modules of loops do, and those load lazily."""

from __future__ import annotations

import hashlib
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from isotrope.core import __version__, arrays

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets them vectorise. The other fast-math flags would delete NaN checks.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_INNER: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _source_digest() -> str:
    """Identify all the code and constants that a kernel can be compiled from."""
    paths = [*sorted(Path(__file__).parent.rglob("*.py")), Path(arrays.__file__)]
    sources = [path.read_bytes() for path in paths if path.is_file()]  # A zipped package has only its version.
    return hashlib.sha256(b"".join([__version__.encode(), *sources])).hexdigest()[:12]


_DIGEST = _source_digest()


def kernel(function: Function, **options: Any) -> Function:
    """Compile a serial loop that releases the GIL, and keep the machine code on disk where that is possible."""
    # Numba checks only the kernel's own file, and not those that it imports. It names the cache after the function.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return cast(Function, numba.njit(cache=True, **(_OPTIONS | options))(function))
    except RuntimeError:  # No folder is writable.
        return cast(Function, numba.njit(**(_OPTIONS | options))(function))


def compile_for(function: Any, signature: Any) -> Any:
    """Compile a kernel for these types now, and return its entry point. Ctrl-C takes effect once that is done.

    Python drops a KeyboardInterrupt that arrives in a finaliser or a C callback, and the compiler runs many of both.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        return function.compile(signature)
    arrived: list[int] = []
    try:
        signal.signal(signal.SIGINT, lambda number, frame: arrived.append(number))
        return function.compile(signature)
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(signal.SIGINT, None)


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, and is called so often that reference counts would show."""
    return kernel(function, _nrt=False)


def inner(function: Function) -> Function:
    """Compile a part of a kernel. It allocates nothing, so its arrays need no reference counts."""
    return cast(Function, numba.njit(**_OPTIONS, **_INNER)(function))
