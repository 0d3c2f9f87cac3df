"""NumPy arrays, memory maps, masked arrays and nested lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE, FLOAT64, Array, DType, result_dtype
from isotrope.core.errors import InputError


class NotNumeric(InputError, TypeError):
    """A value is not a real number. NumPy raises either base class for that, so callers catch either."""


@dataclass(frozen=True, eq=False)
class Masked:
    """A masked array whose masked cells read as NaN."""

    array: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> DType:
        stored = self.array.dtype
        return stored if stored.kind == "f" else np.dtype(np.longdouble if stored.itemsize == 8 else FLOAT64)

    def __getitem__(self, index: Any) -> Masked:
        return Masked(self.array[index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.array.astype(self.dtype).filled(np.nan))


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Vectors that read as the columns of a matrix."""

    vectors: Sequence[Any]
    dtype: DType

    @property
    def shape(self) -> tuple[int, int]:
        return self.vectors[0].shape[0], len(self.vectors)

    def __getitem__(self, index: Any) -> SideBySide:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        return SideBySide([vector[rows] for vector in self.vectors[columns]], self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array([np.asarray(vector) for vector in self.vectors], self.dtype).T


def passes_float64(values: Any, dtype: DType) -> bool:
    """Say whether some of the values are integers that float64 would round."""
    if dtype.kind not in "iu" or dtype.itemsize < 8 or not len(values):
        return False
    return max(int(values.max()), -int(values.min())) > EXACT_WHOLE


def common_dtype(dtypes: Sequence[DType], wide_integers: bool) -> DType:
    """Return a type that holds them all. Beside floats, integers past 2 ** 53 need more than float64."""
    common = np.result_type(*set(dtypes))
    if common.kind != "f":
        return common
    if wide_integers:
        return np.dtype(np.longdouble)
    return common if all(result_dtype(dtype) != FLOAT64 for dtype in dtypes) else np.promote_types(common, FLOAT64)


def real_array(x: Any) -> Any:
    """Return ``x`` as real numbers of any shape, without a copy where it holds them already."""
    try:
        array = x if isinstance(x, np.ma.MaskedArray) else np.asarray(x)
    except ValueError:
        lengths = [np.size(row) for row in x]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(f"Row {row} has {lengths[row]} values, but row 0 has {lengths[0]}.") from None
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as separate columns.")
    if array.dtype.kind == "O" and not array.ndim:
        advice = " Call its collect() first." if hasattr(x, "collect") else ""
        raise NotNumeric(f"Expected rows of numbers; got {type(x).__name__}.{advice}")
    if array.dtype.kind in "OUS":
        array = _parsed(np.asarray(x, dtype=object))
    elif array.dtype.kind not in "fiub":
        raise NotNumeric(f"Values of type {array.dtype} are not numbers. Convert them first.")
    return array


def _parsed(cells: Array) -> Array:
    numbers = np.empty(cells.shape)
    for index, cell in np.ndenumerate(cells):
        try:
            if isinstance(cell, str | bytes):
                raise TypeError("it is text")
            numbers[index] = np.nan if cell is None else float(cell)
        except (TypeError, ValueError) as error:
            place = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))
            raise NotNumeric(f"The value at {place}, {cell!r}, is not a number: {error}.") from None
    return numbers


def readable(array: Any) -> Any:
    """Wrap a masked array, so that reading it shows the gaps."""
    if not isinstance(array, np.ma.MaskedArray):
        return array
    return Masked(array) if np.ma.is_masked(array) else np.asarray(array)


def check_shape(shape: tuple[Any, ...]) -> None:
    if len(shape) != 2:
        advice = (
            "x.reshape(len(x), -1)"
            if len(shape) > 2
            else "x.reshape(-1, 1) for one column, or x.reshape(1, -1) for one row"
        )
        raise InputError(
            f"Expected a 2D array, with one observation a row; got shape {shape}. Reshape your data with {advice}."
        )
    if not shape[1]:
        raise InputError(f"Found 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
