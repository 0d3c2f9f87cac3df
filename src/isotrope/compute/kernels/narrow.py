"""Matrix products with one short side, where BLAS spends longer repacking its operands than multiplying them.

Every matrix here is C-contiguous, and of one floating type.
"""

from __future__ import annotations

import numpy as np

from isotrope.compute.kernels.jit import inner, kernel
from isotrope.compute.kernels.lanes import UNIT_BYTES, add_scaled, lane_count, load, store, strided
from isotrope.compute.kernels.tiles import add_rows
from isotrope.core.arrays import CACHE_LINE, Array, DType, aligned

# Rows taken through both products together, so that the second finds them in cache.
_ROWS_FUSED = 16
# Columns of those rows, and rows of the other matrix, that stay in cache together.
_COLUMNS_FUSED = 4096
# Rows that lie a multiple of this many bytes apart compete for the same few places in a cache.
_CLASHING = 2048
# Rows centred and squared at a time, and how many such runs are summed before they move to float64.
_ROWS_SQUARED, _RUNS_SUMMED = 128, 3


def in_whole_units(count: int, dtype: DType) -> int:
    return count + -count % (UNIT_BYTES // dtype.itemsize)


def _room_for(height: int, row: Array) -> Array:
    """Allocate rows like this one that lie an odd number of cache lines apart, and so spread over a whole cache."""
    lines = -(-row.nbytes // CACHE_LINE) | 1
    return aligned(height, lines * CACHE_LINE // row.itemsize, row.dtype)


def products_scratch(origin: Array) -> Array:
    """Return a buffer for a few centred rows, or none where they are best multiplied as they lie."""
    return _room_for(_ROWS_FUSED if origin.any() or not origin.nbytes % _CLASHING else 0, origin)


@kernel
def add_products(rows: Array, origin: Array, centred: Array, right: Array, image: Array, out: Array) -> None:
    """``image += (rows - origin) @ right`` and then, if ``out`` has any rows, ``out += image.T @ (rows - origin)``."""
    (height, width), count = rows.shape, image.shape[1]
    zero = count - count  # A literal 0 would have the tiles compiled a second time.
    pace = -(-4 * UNIT_BYTES // (count + len(out)))
    for start in range(0, height, _ROWS_FUSED):
        raw, their_image = rows[start : start + _ROWS_FUSED], image[start : start + _ROWS_FUSED]
        for i in range(min(len(raw), len(centred))):
            for j in range(width):
                centred[i, j] = raw[i, j] - origin[j]
        some = strided(centred[: len(raw)]) if len(centred) else strided(raw)
        ahead = int(np.int64(raw.ctypes.data)) + raw.nbytes
        for first in range(0, width, _COLUMNS_FUSED):
            left, part = some[:, first:], strided(right[first : first + _COLUMNS_FUSED])
            for top in range(0, len(raw), 4):
                ahead = add_rows(left, part, their_image, top, zero, count, ahead, pace)
        for first in range(0, width, _COLUMNS_FUSED):
            stop = min(first + _COLUMNS_FUSED, width)
            for top in range(0, len(out), 4):
                ahead = add_rows(strided(their_image.T), some, out, top, first, stop, ahead, pace)


def scatter_scratch(origin: Array, dtype: DType) -> tuple[Array, Array, Array]:
    """Return the origin, and buffers for centred rows and for partial sums, each padded to whole units."""
    width = len(origin)
    padded = np.pad(origin, (0, in_whole_units(width, dtype) - width)).astype(dtype)[None]
    return padded, _room_for(_ROWS_SQUARED, padded), aligned(width + 1, padded.size, dtype)


@kernel
def add_scatter(rows: Array, origin: Array, centred: Array, partial: Array, sums: Array, products: Array) -> None:
    """Add the sums of ``rows`` less ``origin``, and their products, of which only the upper triangle is whole."""
    height, width = rows.shape
    pace = -(-8 * UNIT_BYTES // (origin.size + lane_count(rows, 1)))
    for run, start in enumerate(range(0, height, _ROWS_SQUARED)):
        some = centred[: min(_ROWS_SQUARED, height - start)]
        _centre(rows[start:], origin, some, partial)
        ahead = int(np.int64(rows[start + len(some) - 1 :].ctypes.data))
        for top in range(0, width, 4):
            first = top - top % lane_count(rows, 1)
            ahead = add_rows(strided(some.T), strided(some), partial[:width], top, first, origin.size, ahead, pace)
        if (run + 1) % _RUNS_SUMMED == 0 or start + len(some) == height:
            for i in range(width):
                sums[i] += partial[width, i]
                for j in range(width):
                    products[i, j] += partial[i, j]
            partial.fill(0)


@inner
def _centre(rows: Array, origin: Array, centred: Array, partial: Array) -> None:
    """Centre the first rows, and sum them into the last row of ``partial``."""
    count, last, lanes = centred.shape[0], partial.shape[0] - 1, lane_count(rows, 1)
    if count + lanes > rows.shape[0]:
        for i in range(count):
            for j in range(rows.shape[1]):
                centred[i, j] = rows[i, j] - origin[0, j]
                partial[last, j] += centred[i, j]
        return
    # More rows follow, so a load may run on into them: what it finds there lands in the padding.
    for j in range(0, origin.shape[1], lanes):
        at, total = load(origin, 0, j, 1), load(partial, last, j, 1)
        for i in range(0, count, 2):
            one, other = add_scaled(load(rows, i, j, 1), -1, at), add_scaled(load(rows, i + 1, j, 1), -1, at)
            store(centred, i, j, one)
            store(centred, i + 1, j, other)
            total = add_scaled(total, 1, add_scaled(one, 1, other))
        store(partial, last, j, total)
