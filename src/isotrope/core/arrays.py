"""Names for the arrays in signatures, and the dtype rules of the accuracy contract."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
DType: TypeAlias = np.dtype[Any]


class _Tensor(Protocol):
    def data_ptr(self) -> int: ...


class _DaskCollection(Protocol):
    def __dask_graph__(self) -> Any: ...


# Input whose results come back as tensors, Dask arrays or iterators, and not as NumPy arrays.
OwnKind: TypeAlias = _Tensor | _DaskCollection | Iterator[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# The relative error of a long sum of products. Sums are taken in blocks, so it does not grow with their length. It is
# largest for data that repeats a few values, which round the same way each time. This is five standard deviations of
# the error on such data.
ROUNDING: dict[DType, float] = {dtype: 64 * float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}
# Sums of squares below these have lost digits to underflow.
UNDERFLOW: dict[DType, float] = {FLOAT32: 1e-28, FLOAT64: 1e-290}
# Past this, float64 skips whole numbers.
EXACT_WHOLE = 2**53
# Multiples of this number, modulo 1, spread evenly and never repeat.
GOLDEN = (5**0.5 - 1) / 2
# Temporaries of this many cells stay in a core's cache.
CACHED_CELLS = 2**16
CACHE_LINE = 64


def result_dtype(stored: DType) -> DType:
    """Return the dtype of transformed data: float32 for float32 and float16 input, else float64."""
    return FLOAT32 if stored.kind == "f" and stored.itemsize <= 4 else FLOAT64


def add_outer(matrix: Matrix, left: Vector, right: Vector) -> None:
    """Add an outer product in place, without building a second matrix."""
    step = max(1, CACHED_CELLS // len(right))
    for start in range(0, len(left), step):
        matrix[start : start + step] += left[start : start + step, None] * right


def column_squares(matrix: Matrix) -> Vector:
    """Return each column's sum of squares."""
    by_column = matrix.strides[0] == matrix.itemsize
    return np.asarray(np.vecdot(matrix.T, matrix.T) if by_column else np.einsum("ij,ij->j", matrix, matrix))


def reciprocal(values: Vector) -> Vector:
    """Return ``1 / values``, and 0 where they are 0."""
    return np.divide(1, values, out=np.zeros(np.shape(values)), where=values != 0)


def aligned(height: int, width: int, dtype: DType, values: Array | float | None = 0) -> Array:
    """Allocate a matrix that starts on a cache line, so that vector loads do not straddle two. None leaves it unset."""
    spare = np.empty(height * width + CACHE_LINE // dtype.itemsize, dtype)
    start = -spare.ctypes.data % CACHE_LINE // dtype.itemsize
    matrix = spare[start : start + height * width].reshape(height, width)
    if values is not None:
        matrix[:] = values
    return matrix
