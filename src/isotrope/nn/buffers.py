"""Memory for outputs, used again once no array refers to it.

The allocator hands large freed blocks back to the system, and touching fresh pages then costs several times more than
normalising them does.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, DType

# Below this many bytes, allocators keep freed blocks themselves.
MIN_BYTES = 2**17
# The most bytes, and blocks, that are kept track of, in use or not. Older ones are freed along with their arrays.
MAX_BYTES, MAX_BLOCKS = 2**27, 64
# 4K aliasing: a load waits for any recent store to the same offset in another page. Large inputs start just inside a
# page, so outputs start halfway through one.
PAGE = 4096

# The blocks, oldest first. Each is a ctypes array, kept with a weak reference to the NumPy array that is built on it,
# under that reference's id. A block is free once its reference is dead.
# The references have no callbacks, since Python drops a KeyboardInterrupt that arrives in one. Threads share this
# dictionary, so only atomic operations are used on it.
_blocks: dict[int, tuple[weakref.ref[Array], Any]] = {}


def _take(size: int) -> Any:
    known = list(_blocks.values())
    for reference, block in reversed(known):
        if len(block) == size and reference() is None and _blocks.pop(id(reference), None) is not None:
            return block
    kept = size
    for count, (reference, block) in enumerate(reversed(known), 2):
        kept += len(block)
        if kept > MAX_BYTES or count > MAX_BLOCKS:
            _blocks.pop(id(reference), None)
    spare = np.empty(size + PAGE, np.uint8)
    return (ctypes.c_char * size).from_buffer(spare.data, (PAGE // 2 - spare.ctypes.data) % PAGE)


def _borrow(size: int, shape: tuple[int, ...], dtype: DType) -> Array:
    block = _take(size)
    # Every view of this array keeps it alive, since what lies under it is not an array.
    array = np.ndarray(shape, dtype, block)
    reference = weakref.ref(array)
    _blocks[id(reference)] = reference, block
    return array


def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    """Return a function that makes uninitialised arrays."""
    size = prod(shape) * dtype.itemsize
    return (
        partial(_borrow, size, shape, dtype) if MIN_BYTES <= size <= MAX_BYTES // 2 else partial(np.empty, shape, dtype)
    )
