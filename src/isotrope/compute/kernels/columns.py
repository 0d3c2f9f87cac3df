"""Column sums in float64 at the speed of memory, which NumPy cannot do in one pass."""

from __future__ import annotations

import numpy as np

from isotrope.compute.kernels.jit import kernel
from isotrope.core.arrays import Array


@kernel
def add_sums_by_column(rows: Array, origin: Array, sums: Array, squares: Array) -> None:
    for j in range(len(origin)):
        column, at, total, square = np.ascontiguousarray(rows[:, j]), origin[j], 0.0, 0.0
        for i in range(len(column)):
            total += column[i] - at
            square += (column[i] - at) * (column[i] - at)
        sums[j] += total
        squares[j] += square


@kernel
def add_sums_by_row(rows: Array, origin: Array, sums: Array, squares: Array) -> None:
    whole = rows.shape[0] - rows.shape[0] % 4
    for i in range(0, whole, 4):
        for j in range(len(origin)):
            at = origin[j]
            a, b, c, d = rows[i, j] - at, rows[i + 1, j] - at, rows[i + 2, j] - at, rows[i + 3, j] - at
            sums[j] += a + b + c + d
            squares[j] += a * a + b * b + c * c + d * d
    for i in range(whole, rows.shape[0]):
        for j in range(len(origin)):
            a = rows[i, j] - origin[j]
            sums[j] += a
            squares[j] += a * a
