"""Sums of products of packed columns: in int16 or bytes, two or four times as fast as in float32, or in float64.

Bytes and small integers are multiplied exactly. For int16, floats are first rounded to fixed point, with a scale for
each column of each panel of rows: the idea of Ozaki's scheme, with one slice.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np

from isotrope.compute.kernels import packed_ir as code
from isotrope.compute.kernels.jit import kernel
from isotrope.compute.kernels.lanes import READS_FLOAT16, intrinsic
from isotrope.compute.kernels.packed_ir import STEP, Variant
from isotrope.core.arrays import CACHE_LINE, FLOAT64, Array, Matrix, Vector, aligned

_BYTE = np.dtype(np.uint8)


def _as_intrinsic(build: Callable[..., None]) -> Any:
    """Wrap a generator of IR, to be called with a `Variant` as a constant text and its arguments as a tuple."""

    def typed(typing: Any, variant: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            build(builder, _VARIANTS[variant.literal_value], *numba.core.cgutils.unpack_tuple(builder, values[1]))

        return numba.void(variant, arguments), generate

    return intrinsic(prefer_literal=True)(typed)


_pack, _multiply = _as_intrinsic(code.pack), _as_intrinsic(code.multiply)
_VARIANTS: dict[str, Variant] = {}


@cache
def _compiled(variant: Variant) -> Any:
    name = "_".join(map(str, variant))
    _VARIANTS[name] = variant
    # Numba takes these from the closure as constants.
    lanes, depth, by_column, itemsize = variant.lanes, variant.depth, variant.by_column, variant.itemsize
    word_bytes, group_bytes = variant.word_bytes, variant.group_bytes
    across, strip_groups = variant.tile_columns, variant.strip_groups
    strip = strip_groups * lanes
    strip_lines = strip * itemsize // CACHE_LINE + 1
    panel_rows = variant.panel_words * depth

    def add_panels(
        source: int,
        stride: int,
        height: int,
        firsts: Array,
        blank: int,
        staged: int,
        packed: int,
        table: int,
        state: int,
        totals: int,
    ) -> None:
        """Pack and multiply ``height`` rows. ``source`` and the last five arguments are addresses.

        ``firsts`` holds each group's first column. The ``blank`` groups before them only fill the first strip.
        """
        groups = len(firsts)
        panels, words_in_all = -(-height // panel_rows), -(-height // depth)
        row_stride, column_stride = (itemsize, stride) if by_column else (stride, itemsize)
        table_stride = 8 * lanes * groups
        steps = table + STEP * table_stride
        for panel in range(panels):
            # Even panels, so that none is shorter than a vector.
            start = words_in_all * panel // panels * depth
            stop = min(words_in_all * (panel + 1) // panels * depth, height)
            words = -(-(stop - start) // depth)
            rows = source + start * row_stride
            tile = totals
            for first in range(0, groups, strip_groups):
                # Each strip is packed just before it is used, and the next one is fetched behind its products.
                for group in range(max(first, blank), first + strip_groups):
                    columns = rows + firsts[group] * column_stride
                    out = packed + group * group_bytes
                    entries, generator = table + 8 * lanes * group, state + 8 * lanes * group
                    _pack(name, (columns, stride, stop - start, staged, out, entries, table_stride, generator))
                right, right_steps = packed + first * group_bytes, steps + 8 * lanes * first
                wraps = first + strip_groups == groups
                coming = (source + stop * row_stride) if wraps else rows + firsts[first + strip_groups] * column_stride
                for count, column in enumerate(range(blank * lanes, (first + strip_groups) * lanes, across)):
                    ahead, pace = coming, 0
                    if by_column and count < strip:
                        ahead, pace = coming + count * stride, depth * itemsize
                    elif count < depth * strip_lines and not by_column:
                        ahead, pace = coming + count // depth * CACHE_LINE + count % depth * stride, depth * stride
                    left = packed + column // lanes * group_bytes + column % lanes * word_bytes
                    left_steps = steps + 8 * column
                    skip = max(column // lanes - first, 0)  # Those groups are blank, or wholly under the diagonal.
                    _multiply(name, (left, right, left_steps, right_steps, words, tile, skip, ahead, pace))
                    tile += 8 * across * strip

    add_panels.__qualname__ += f"_{name}"
    return kernel(add_panels, _nrt=False)


@partial(kernel, fastmath=False, _nrt=False)
def _unpack(tiles: Array, columns: Array, blank: int, terms: Matrix, out: Matrix) -> None:
    """Write ``(total - t0[i] + t1[i] t2[j] + t2[i] t1[j]) t3[i] t3[j] - t4[i] t4[j]`` in the columns' own order.

    ``columns`` holds the input's column at each packed place, or -1. The sum in brackets is of whole numbers or halves,
    and is exact.
    """
    _, across, strip = tiles.shape
    tile = 0
    for first in range(0, len(columns), strip):
        for left in range(blank, first + strip, across):
            for b in range(strip):
                j = columns[first + b]
                for a in range(min(across, first + b + 1 - left)):
                    i = columns[left + a]
                    if i >= 0 and j >= 0:
                        total = tiles[tile, a, b] - terms[i, 0] + terms[i, 1] * terms[j, 2] + terms[i, 2] * terms[j, 1]
                        out[i, j] = out[j, i] = total * terms[i, 3] * terms[j, 3] - terms[i, 4] * terms[j, 4]
            tile += 1


class Sums(NamedTuple):
    """What `PackedProducts` found of each column, in the input's units and about ``origin``.

    Stochastic rounding gives a cell an error whose variance is at most a quarter of its step's square. ``variance`` is
    the sum of that bound over the column, and ``peak`` its largest value.
    """

    origin: Vector
    sums: Vector
    squares: Vector
    variance: Vector
    peak: Vector


class PackedProducts:
    """The running sums of products of ``width`` columns, which must be no fewer than the lanes.

    Floats are measured from ``origin``, and multiplied by ``gain``: powers of two that bring them near 1. ``seed``
    decides their rounding. Bytes at a depth of 4 need neither.
    """

    def __init__(
        self, lanes: int, vnni: bool, depth: int, width: int, origin: Any = 0, gain: Any = 1, seed: Any = 0
    ) -> None:
        self.lanes, self.vnni, self.depth, self.width = lanes, vnni, depth, width
        self.count = 0
        self.offset = 0  # What was taken off unsigned bytes to make them signed.
        variant = Variant(lanes, vnni, "f4", False, depth)  # The buffers' sizes do not depend on the input's type.
        used = -(-width // lanes)
        strip_groups = variant.strip_groups
        # Blank groups come first, where a strip has the fewest tiles. The last group overlaps the one before it.
        self.blank = -used % strip_groups
        self.firsts = np.clip(lanes * np.arange(-self.blank, used), 0, width - lanes)
        columns = (self.firsts[:, None] + np.arange(lanes)).ravel()
        self.places = np.append(np.arange(lanes * (used - 1)), np.arange(lanes * (used - 1) - width, 0) + lanes * used)
        self.places += lanes * self.blank

        groups = len(self.firsts)
        self.table = aligned(code.TABLE_ROWS, lanes * groups, FLOAT64)
        self.table[code.ORIGIN] = np.broadcast_to(origin, width)[columns]
        self.table[code.GAIN] = np.broadcast_to(gain, width)[columns]
        self.table[STEP] = 1
        self.state = np.random.default_rng(seed).integers(2**32, size=2 * lanes * groups, dtype=np.uint32) | 1
        self.staged = aligned((variant.panel_words + 1) * depth, 8 * lanes, _BYTE, None)
        self.packed = aligned(groups, variant.group_bytes, _BYTE, None)
        self.packed[: self.blank] = 0
        strip = strip_groups * lanes
        height = sum(lanes * (stop - self.blank) for stop in range(strip_groups, groups + 1, strip_groups))
        self.totals = aligned(height, strip, FLOAT64).reshape(-1, variant.tile_columns, strip)

    def add(self, rows: Array) -> None:
        """Add rows of any real type. They are read where they lie, if along either axis they are contiguous."""
        rows = rows.astype(rows.dtype.newbyteorder("="), copy=False)
        rows = rows.astype(np.int8) if rows.dtype == np.bool_ else rows  # Any byte but 0 is True: Pillow's is 255.
        rows = rows.astype(np.float32) if rows.dtype == np.float16 and not READS_FLOAT16 else rows
        by_column = rows.strides[1] != rows.itemsize and rows.strides[0] == rows.itemsize and len(rows) >= self.lanes
        rows = rows if by_column or rows.strides[1] == rows.itemsize else np.ascontiguousarray(rows)
        self.count += len(rows)
        self.offset = 128 if rows.dtype == _BYTE else 0
        buffers = (array.ctypes.data for array in (self.staged, self.packed, self.table, self.state, self.totals))
        add_panels = _compiled(Variant(self.lanes, self.vnni, rows.dtype.str[1:], by_column, self.depth))
        add_panels(rows.ctypes.data, rows.strides[by_column], len(rows), self.firsts, self.blank, *buffers)

    def __iadd__(self, other: PackedProducts) -> PackedProducts:
        """Take in the sums of other rows, from the same origin and gain."""
        summed = [code.SUMS, code.SQUARES, code.ROUNDED_SUMS, code.VARIANCE, code.FAULT]
        self.table[summed] += other.table[summed]
        self.table[code.PEAK] = np.maximum(self.table[code.PEAK], other.table[code.PEAK])
        self.totals += other.totals
        self.count += other.count
        return self

    def result(self, center: bool) -> tuple[Matrix, Sums] | None:
        """Return the products, about the mean or else the origin, or None if some number was out of range."""
        table, count = self.table[:, self.places], self.count
        if table[code.FAULT].any() or not np.isfinite(table).all():
            return None
        terms = np.zeros((5, self.width))
        origin, units = table[code.ORIGIN], 1 / table[code.GAIN]
        sums, rounded = table[code.SUMS] * units, table[code.ROUNDED_SUMS] * units
        rounded = sums if self.depth == 1 else rounded
        if self.depth == 4:
            # The sums are exact, so they move exactly to the whole numbers nearest the means, or else to zero.
            moved = np.rint(sums / count) if center else np.full(self.width, -float(self.offset))
            terms[:3] = 128 * sums, -moved, sums - count * moved / 2
            origin, sums = moved + self.offset, sums - count * moved
            rounded = sums
        terms[3], terms[4] = units, center * rounded / np.sqrt(count)
        columns = np.full(self.table.shape[1], -1)
        columns[self.places] = np.arange(self.width)
        products = np.empty((self.width, self.width))
        _unpack(self.totals, columns, self.blank * self.lanes, terms.T.copy(), products)
        squares, variance, peak = table[[code.SQUARES, code.VARIANCE, code.PEAK]] * units**2
        return products, Sums(origin, sums, squares, variance / 4, peak / 4)
