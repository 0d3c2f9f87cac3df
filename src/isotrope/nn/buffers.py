"""Memory for outputs, used again once no array refers to it.

The allocator hands large freed blocks back to the system, and touching fresh pages then costs several times more than
normalising them does.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, DType

# Below this many bytes, allocators keep freed blocks themselves.
SMALLEST = 2**17
# The most bytes, and blocks, that are held while idle.
MOST_BYTES, MOST_BLOCKS = 2**26, 32
# A load waits for any recent store to the same place in another page. Large inputs start just inside a page, so blocks
# start halfway through one.
PAGE = 4096

# A block is a ctypes array, which NumPy can build on, and which equals only itself. Blocks come back in whichever
# thread drops the last reference, at any moment, so only atomic operations are used on these two.
_idle: list[Any] = []
_lent: dict[int, tuple[weakref.ref[Array], Any]] = {}


def _take(size: int) -> Any:
    for block in _idle[::-1]:
        if len(block) == size:
            try:
                _idle.remove(block)
            except ValueError:  # Another thread was first.
                continue
            return block
    spare = np.empty(size + PAGE, np.uint8)
    return (ctypes.c_char * size).from_buffer(spare.data, (PAGE // 2 - spare.ctypes.data) % PAGE)


def _give_back(watcher: weakref.ref[Array]) -> None:
    _idle.append(_lent.pop(id(watcher))[1])
    while len(_idle) > MOST_BLOCKS or sum(map(len, _idle)) > MOST_BYTES:
        with suppress(IndexError):
            del _idle[0]


def _borrow(size: int, shape: tuple[int, ...], dtype: DType) -> Array:
    block = _take(size)
    # Every view of this array keeps it alive, since what lies under it is not an array.
    array = np.ndarray(shape, dtype, block)
    watcher = weakref.ref(array, _give_back)
    _lent[id(watcher)] = watcher, block
    return array


def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    """Return a function that makes uninitialised arrays."""
    size = prod(shape) * dtype.itemsize
    return partial(_borrow, size, shape, dtype) if SMALLEST <= size <= MOST_BYTES else partial(np.empty, shape, dtype)
