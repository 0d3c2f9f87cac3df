"""What batch normalisation refuses, and how it says so.

sources/ is imported on first use: arrays of floats never need it, and it would slow this package's import by a third.
"""

from __future__ import annotations

from math import inf
from numbers import Real
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT64, Array, Vector
from isotrope.core.errors import InputError, whole_number


def check_axis(axis: Any) -> int:
    return whole_number("axis", axis, -inf)


def check_eps(eps: Any) -> float:
    if not isinstance(eps, Real) or not 0 < float(eps) < inf:
        raise InputError(f"eps must be a positive number; got {eps!r}.")
    return float(eps)


def check_momentum(momentum: Any) -> float | None:
    if momentum is None:
        return None
    if (type(momentum) is not float and not isinstance(momentum, Real)) or not 0 <= float(momentum) <= 1:
        raise InputError(f"momentum must be between 0 and 1, or None for a plain average; got {momentum!r}.")
    return float(momentum)


def check_count(count: int, shape: tuple[int, ...]) -> None:
    if count < 2:
        raise InputError(
            f"Training needs more than one value in each channel, but x has shape {shape}. "
            "Use a larger batch, or evaluation mode."
        )


def real_array(name: str, values: Any) -> Array:
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    from isotrope.sources import array as arrays

    try:
        array = arrays.real_array(values)
    except InputError as error:
        raise InputError(f"{name} is not an array of real numbers. {error}") from None
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked cells, and batch normalisation cannot leave them out. Fill them first.")
    return np.asarray(array)


def check_exact(values: Array) -> None:
    if values.dtype.kind == "f" or not values.size:
        return
    from isotrope.sources.integers import exceeds_float64

    if exceeds_float64(values, values.dtype):
        raise InputError("The batch has integers beyond 2**53, which float64 would round. Subtract an origin first.")


def per_channel(name: str, values: Any, channels: int) -> Vector:
    """Return a contiguous copy with one float64 for each channel."""
    vector = real_array(name, values).astype(FLOAT64)
    if vector.shape != (channels,):
        raise InputError(f"{name} must have shape ({channels},), one value for each channel; got {vector.shape}.")
    return vector


def check_finite(**arrays: Array) -> None:
    for name, values in arrays.items():
        _refuse(name, values, ~np.isfinite(values), "NaN or infinite")


def check_variance(name: str, values: Array) -> None:
    _refuse(name, values, values < 0, "negative")


def _refuse(name: str, values: Array, wrong: Array, fault: str) -> None:
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(
            f"{name} has {np.count_nonzero(wrong)} {fault} value(s) "
            f"(first: {name}[{', '.join(map(str, index))}] is {values[index]})."
        )
