"""Four rows of a matrix product at a time, summed in registers.

While they multiply, the loops prefetch the next rows: from the address ``ahead`` on, ``pace`` bytes for every four
vector multiply-adds. They return the address that they reached.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from isotrope.compute.kernels.jit import inner
from isotrope.compute.kernels.lanes import UNITS_A_REGISTER, add_scaled, lane_count, load, prefetch, store
from isotrope.core.arrays import Array


def _tiles(units: int) -> Any:
    """Build the loop over the strips of ``units`` from ``column`` to ``stop``."""

    @inner
    def add_strips(
        left: Array, right: Array, out: Array, top: int, column: int, stop: int, ahead: int, pace: int
    ) -> tuple[int, int]:
        width, stride, one = lane_count(out, units), max(units * pace, 1), np.uint64(1)
        # Past the last row, that row is worked out again, which needs no second version of the loop.
        last = out.shape[0] - 1
        i1, i2, i3 = min(top + 1, last), min(top + 2, last), min(top + 3, last)
        l0, l1, l2, l3 = left[top], left[i1], left[i2], left[i3]
        for _ in range((stop - column) // width):
            a, b = load(out, top, column, units), load(out, i1, column, units)
            c, d = load(out, i2, column, units), load(out, i3, column, units)
            # Counting by the address keeps the compiler from unrolling the loops, and running out of registers.
            k, end = np.uint64(0), ahead + right.shape[0] * stride
            # Four running sums would wait for one another, so the odd terms get four more.
            if 0 < units <= UNITS_A_REGISTER:
                e = f = g = h = add_scaled(a, -1, a)
                while ahead + stride < end:
                    prefetch(ahead)
                    even, odd = load(right, k, column, units), load(right, k + one, column, units)
                    a, b = add_scaled(a, l0[k], even), add_scaled(b, l1[k], even)
                    c, d = add_scaled(c, l2[k], even), add_scaled(d, l3[k], even)
                    e, f = add_scaled(e, l0[k + one], odd), add_scaled(f, l1[k + one], odd)
                    g, h = add_scaled(g, l2[k + one], odd), add_scaled(h, l3[k + one], odd)
                    k, ahead = k + one + one, ahead + 2 * stride
                a, b, c, d = add_scaled(a, 1, e), add_scaled(b, 1, f), add_scaled(c, 1, g), add_scaled(d, 1, h)
            while ahead != end:
                prefetch(ahead)
                lanes = load(right, k, column, units)
                a, b = add_scaled(a, l0[k], lanes), add_scaled(b, l1[k], lanes)
                c, d = add_scaled(c, l2[k], lanes), add_scaled(d, l3[k], lanes)
                k, ahead = k + one, ahead + stride
            store(out, top, column, a)
            store(out, i1, column, b)
            store(out, i2, column, c)
            store(out, i3, column, d)
            column += width
        return column, ahead

    return add_strips


# Four rows of three registers make twelve, the most that leaves AVX2 room for the operands.
_by_three, _by_two = _tiles(3 * UNITS_A_REGISTER), _tiles(2 * UNITS_A_REGISTER)
_by_one, _by_unit, _by_number = _tiles(UNITS_A_REGISTER), _tiles(1), _tiles(0)


@inner
def add_rows(left: Array, right: Array, out: Array, top: int, column: int, stop: int, ahead: int, pace: int) -> int:
    """``out += left @ right``, for the four rows from ``top``, between two columns."""
    if stop - column != 4 * lane_count(out, UNITS_A_REGISTER):  # Four registers are quicker as two strips of two.
        column, ahead = _by_three(left, right, out, top, column, stop, ahead, pace)
    column, ahead = _by_two(left, right, out, top, column, stop, ahead, pace)
    column, ahead = _by_one(left, right, out, top, column, stop, ahead, pace)
    if UNITS_A_REGISTER > 1:
        column, ahead = _by_unit(left, right, out, top, column, stop, ahead, pace)
    _by_number(left, right, out, top, column, stop, ahead, pace)
    return ahead
