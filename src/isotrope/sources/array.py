"""NumPy arrays, memory maps, masked arrays and nested lists."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType
from isotrope.core.errors import InputError, option
from isotrope.core.schema import Schema
from isotrope.sources.integers import (
    DOUBLE_DOUBLE,
    exceeds_float64,
    from_numbers,
    held_as,
    is_double_double,
    may_be_rounded,
)


class NotNumeric(InputError, TypeError):
    """A value is not a real number. NumPy raises either base class for that, so callers catch either."""


@contextmanager
def explained(container: Any) -> Iterator[None]:
    """Turn an error of the container's library into an `InputError`. Each library, and each codec, has its own."""
    try:
        yield
    except (InputError, MemoryError, ImportError, Warning):
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read the {type(container).__name__} ({type(error).__name__}: {str(error)[:300]}). "
            "Check that it is open and undamaged, or convert it to a NumPy array of numbers."
        ) from error


@dataclass(frozen=True, eq=False)
class Masked:
    """An array that reads as another type, with NaN for any masked cells."""

    array: Any
    dtype: DType

    @classmethod
    def of(cls, array: Any) -> Masked:
        stored = array.dtype
        if _is_narrow(stored):
            return cls(array, FLOAT32)
        if stored.kind == "f":
            return cls(array, stored)
        return cls(array, DOUBLE_DOUBLE if exceeds_float64(array, stored) else FLOAT64)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __getitem__(self, index: Any) -> Masked:
        return Masked(self.array[index], self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        values, mask = held_as(np.ma.getdata(self.array), self.dtype), np.ma.getmask(self.array)
        return (values if mask is np.ma.nomask else np.where(mask, np.nan, values)).astype(self.dtype, copy=False)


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
        if not isinstance(x, Sequence):
            raise
        if np.ndim(x[0]) > 1:
            raise InputError(
                "Expected rows; got arrays of different shapes. For blocks of rows, pass iter(x)."
            ) from None
        lengths = [np.size(row) for row in x]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(f"Row {row} has {lengths[row]} values, but row 0 has {lengths[0]}.") from None
    if is_double_double(array.dtype) or _is_narrow(array.dtype):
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


def _is_narrow(dtype: DType) -> bool:
    """Say whether this is bfloat16, or another of the small types that JAX and TensorFlow add to NumPy."""
    return dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name


def schema_of(values: Any) -> Schema:
    """Describe a block's values, which may have been stored with fewer digits than they read as."""
    schema = Schema.of(values.shape[1], values.dtype)
    if isinstance(values, Masked) and _is_narrow(stored := values.array.dtype):
        roundoff = float(sys.modules["ml_dtypes"].finfo(stored).eps) / 2 if "float" in stored.name else 0.0
        return replace(schema, roundoff=roundoff)
    return schema


def _is_masked_type(kind: type) -> bool:
    # NumPy imports `ma` on first use, which takes milliseconds. Until then there can be no masked array.
    return "numpy.ma" in sys.modules and issubclass(kind, np.ma.MaskedArray)


def _as_array(x: Any, dtype: Any = None) -> Any:
    """Convert as `numpy.asarray` does, but keep any masks, however deep in a list they are."""
    if _is_masked_type(type(x)):
        return x if dtype is None else x.astype(dtype)
    if isinstance(x, list | tuple) and _holds_masks(x):
        return np.ma.stack([_as_array(item, dtype) for item in x])
    return np.asarray(x, dtype)


def _holds_masks(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if any(map(_is_masked_type, kinds)):
        return True
    if not any(issubclass(kind, list | tuple) for kind in kinds):
        return False
    return _holds_masks(list(chain.from_iterable(item for item in items if isinstance(item, list | tuple))))


def _parsed(cells: Any) -> Array:
    cells = np.where(np.ma.getmaskarray(cells), np.array(None), np.ma.getdata(cells))
    numbers = np.empty(cells.shape)
    pandas_null = getattr(sys.modules.get("pandas"), "NA", None)
    for index, cell in np.ndenumerate(cells):
        try:
            numbers[index] = np.nan if cell is None or cell is pandas_null else float(cell)
        except (TypeError, ValueError) as error:
            place = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))
            reason = "it is text" if isinstance(cell, str | bytes) else error
            raise NotNumeric(f"The value at {place}, {cell!r:.60}, is not a number: {reason}.") from None
    return from_numbers(cells, numbers)


def readable(array: Any) -> Any:
    """Wrap a masked array, so that reading it shows the gaps, and one of a type that BLAS lacks."""
    if _is_narrow(array.dtype):
        return Masked.of(array)
    if not _is_masked_type(type(array)):
        return array
    return Masked.of(array) if np.ma.is_masked(array) else np.asarray(array)


def check_shape(shape: tuple[Any, ...]) -> None:
    if len(shape) > 2:
        raise InputError(
            f"Expected a 2D array, with one observation a row; got shape {shape}. If each item is one observation, as "
            "an image is, reshape your data with x.reshape(len(x), -1). If one axis holds the variables, as the last "
            f"of (batch, tokens, hidden) does, name it, as with {option('feature_axis', -1)}."
        )
    if len(shape) < 2:
        raise InputError(
            f"Expected a 2D array, with one observation a row; got shape {shape}. "
            "Reshape your data with x.reshape(-1, 1) for one column, or x.reshape(1, -1) for one row."
        )
    if not shape[1]:
        raise InputError(f"Found 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
