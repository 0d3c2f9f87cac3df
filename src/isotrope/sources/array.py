"""NumPy arrays, memory maps, masked arrays and nested lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.errors import InputError
from isotrope.sources.integers import (
    DOUBLE_DOUBLE,
    from_numbers,
    held_as,
    is_double_double,
    may_be_rounded,
    passes_float64,
)


class NotNumeric(InputError, TypeError):
    """A value is not a real number. NumPy raises either base class for that, so callers catch either."""


@dataclass(frozen=True, eq=False)
class Masked:
    """A masked array whose masked cells read as NaN."""

    array: Any
    dtype: DType

    @classmethod
    def of(cls, array: Any) -> Masked:
        stored = array.dtype
        return cls(array, stored if stored.kind == "f" else DOUBLE_DOUBLE if passes_float64(array, stored) else FLOAT64)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __getitem__(self, index: Any) -> Masked:
        return Masked(self.array[index], self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        values = held_as(np.ma.getdata(self.array), self.dtype)
        return np.where(np.ma.getmaskarray(self.array), np.nan, values).astype(self.dtype, copy=False)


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
        return np.array([held_as(np.asarray(vector), self.dtype) for vector in self.vectors], self.dtype).T


def real_array(x: Any) -> Any:
    """Return ``x`` as real numbers of any shape, without a copy where it holds them already."""
    try:
        array = _as_array(x)
    except ValueError:
        lengths = [np.size(row) for row in x]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(f"Row {row} has {lengths[row]} values, but row 0 has {lengths[0]}.") from None
    if is_double_double(array.dtype):
        return array
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as separate columns.")
    if array.dtype.kind == "O" and not array.ndim:
        advice = " Call its collect() first." if hasattr(x, "collect") else ""
        raise NotNumeric(f"Expected rows of numbers; got {type(x).__name__}.{advice}")
    if array.dtype.kind in "OUS" or (isinstance(x, list | tuple) and may_be_rounded(array)):
        array = _parsed(_as_array(x, object))
    elif array.dtype.kind not in "fiub":
        raise NotNumeric(f"Values of type {array.dtype} are not numbers. Convert them first.")
    return array


def _as_array(x: Any, dtype: Any = None) -> Any:
    """Convert as `numpy.asarray` does, but keep any masks, however deep in a list they are."""
    if isinstance(x, np.ma.MaskedArray):
        return x if dtype is None else x.astype(dtype)
    if isinstance(x, list | tuple) and _holds_masks(x):
        return np.ma.stack([_as_array(item, dtype) for item in x])
    return np.asarray(x, dtype)


def _holds_masks(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    if not any(issubclass(kind, list | tuple) for kind in kinds):
        return False
    return _holds_masks(list(chain.from_iterable(item for item in items if isinstance(item, list | tuple))))


def _parsed(cells: Any) -> Array:
    cells = np.where(np.ma.getmaskarray(cells), np.array(None), np.ma.getdata(cells))
    numbers = np.empty(cells.shape)
    for index, cell in np.ndenumerate(cells):
        try:
            if isinstance(cell, str | bytes):
                raise TypeError("it is text")
            numbers[index] = np.nan if cell is None else float(cell)
        except (TypeError, ValueError) as error:
            place = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))
            raise NotNumeric(f"The value at {place}, {cell!r}, is not a number: {error}.") from None
    return from_numbers(cells, numbers)


def readable(array: Any) -> Any:
    """Wrap a masked array, so that reading it shows the gaps."""
    if not isinstance(array, np.ma.MaskedArray):
        return array
    return Masked.of(array) if np.ma.is_masked(array) else np.asarray(array)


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
