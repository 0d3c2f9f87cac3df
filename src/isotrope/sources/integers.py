"""Integers past 2 ** 53, such as nanosecond timestamps, which float64 would round.

They stay exact until an origin near them has been subtracted. By themselves they stay 64-bit integers. Beside floats or
empty cells, each number becomes a double-double: the nearest float64, and what that is off by. NumPy's long double
cannot serve, because it is float64 on Windows and Apple silicon.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE, FLOAT64, Array, DType, result_dtype

# The two floats are the parts of a complex number, which NumPy can slice, stack, subtract and test for NaN as one cell.
# Their ``real`` is the rounded number. The metadata tells them from a user's complex data, which is refused.
DOUBLE_DOUBLE: DType = np.dtype(np.complex128, metadata={"double-double": True})
# Without its lowest 11 bits, a 64-bit integer converts to float64 exactly.
_LOW_BITS = 2**11 - 1


def is_double_double(dtype: DType) -> bool:
    return dtype.metadata == DOUBLE_DOUBLE.metadata


def _is_64_bit_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def exceeds_float64(values: Any, dtype: DType) -> bool:
    """Say whether some of the values are integers that float64 would round."""
    if not _is_64_bit_integer(dtype) or not len(values):
        return is_double_double(dtype)
    # Where every value is masked, the extremes are masked too, and compare as false.
    return bool(values.max() > EXACT_WHOLE or values.min() < -EXACT_WHOLE)


def may_be_rounded(array: Array) -> bool:
    """Say whether floats reach the range in which they skip whole numbers."""
    return array.dtype == FLOAT64 and bool((np.abs(array) >= EXACT_WHOLE).any())


def can_hold_wide_integers(dtype: DType) -> bool:
    return dtype.kind == "c" or _is_64_bit_integer(dtype)


def has_wide_integers(dtype: DType, origin: Array) -> bool:
    """Say whether rows near this origin need `subtract_exactly`."""
    return dtype.kind == "c" or (_is_64_bit_integer(dtype) and bool(np.abs(origin).max(initial=0) >= EXACT_WHOLE / 2))


def common_dtype(dtypes: Sequence[DType], wide_integers: bool) -> DType:
    """Return a type that holds them all. ``wide_integers`` says that float64 would round some values."""
    common = np.result_type(*set(dtypes))
    if common.kind in "iub":
        return common
    if wide_integers:
        return DOUBLE_DOUBLE
    return common if all(result_dtype(dtype) != FLOAT64 for dtype in dtypes) else np.promote_types(common, FLOAT64)


def held_as(values: Array, dtype: DType) -> Array:
    """Convert values to a type from `common_dtype`."""
    converted = values.astype(dtype, copy=False)
    if is_double_double(dtype) and _is_64_bit_integer(values.dtype):
        converted.imag = subtract_exactly(values, converted.real)
    return converted


def from_numbers(numbers: Array, nearest: Array) -> Array:
    """Return ``nearest``, the float64 values of an object array, or double-doubles if those round any integer."""
    errors = np.zeros(nearest.shape)
    for index in map(tuple, np.argwhere(np.abs(nearest) >= EXACT_WHOLE)):
        if isinstance(numbers[index], Integral):
            errors[index] = int(numbers[index]) - int(nearest[index])
    return (nearest + 1j * errors).view(DOUBLE_DOUBLE) if errors.any() else nearest


def subtract_exactly(values: Array, origin: Array, out: Array | None = None) -> Array:
    """Return ``values - origin`` as floats, rounding only the difference."""
    if values.dtype.kind == "c":
        return np.add(values.real - origin, values.imag, out=out)
    if not _is_64_bit_integer(values.dtype):
        return np.subtract(values, origin, out=out)
    low = values & _LOW_BITS
    return np.add((values - low) - origin, low, out=out)
