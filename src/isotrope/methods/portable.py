"""A fitted model as steps that any runtime can take: fill empty cells, map, and scale to unit length."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE, FLOAT32, FLOAT64, Array, DType
from isotrope.core.errors import InputError, IsotropeWarning, option
from isotrope.core.projection import Affine
from isotrope.core.resources import require_room
from isotrope.methods.model import Model

# A short sum that should cancel leaves less than this many roundings of its terms' total size.
_CANCELLED = 4


def model_of(fitted: Any) -> Model[Any]:
    """Return the model behind a fitted estimator."""
    if isinstance(fitted, type) or not hasattr(fitted, "from_model"):
        given = f"the class {fitted.__name__}" if isinstance(fitted, type) else type(fitted).__name__
        raise InputError(f"Expected a fitted estimator of isotrope's, such as PCA().fit(X); got {given}.")
    try:
        model: Model[Any] = fitted.model_
    except InputError as error:
        raise InputError(
            f"This {type(fitted).__name__} cannot be solved from the rows it has so far. {error}"
        ) from None
    return model


def exported_model(fitted: Any) -> Model[Any]:
    """Return the model behind an estimator whose `transform` an exported map can match."""
    model = model_of(fitted)
    if fitted.feature_axis not in (None, -1):
        raise InputError(
            f"An exported map takes the variables on the last axis, and this model has "
            f"{option('feature_axis', fitted.feature_axis)}. Call set_params(feature_axis=-1), and move that axis last."
        )
    return model


def zero_floor(model: Model[Any], inverse: bool, dtype: DType) -> Array:
    """Return the size up to which each result may be only what rounding has left of zero, as at the mean."""
    affine = _direction(model, inverse)
    # The roundings of a long sum add up as a random walk, of steps that are under a quarter of eps on average.
    error = (_CANCELLED + len(affine.origin) ** 0.5 / 4) * float(np.finfo(dtype).eps)
    if inverse:
        return (error * np.abs(affine.bias)).astype(dtype)
    mean = model.result.centre.mean
    input_error = error * np.abs(mean - affine.origin)
    # A mean that is coarser than the integers that it was taken from says nothing of their rounding.
    input_error += _CANCELLED * np.finfo(FLOAT64).eps * np.abs(mean) * (np.abs(mean) < EXACT_WHOLE)
    floor = reduce(np.matmul, map(np.abs, affine.factors), input_error)
    return (floor if affine.diagonal is None else floor + input_error * np.abs(affine.diagonal)).astype(dtype)


def _direction(model: Model[Any], inverse: bool) -> Affine:
    return model.result.projection.backward if inverse else model.result.projection.forward


def scale_to_unit_length(rows: Array, floor: Array) -> None:
    """Divide each row by its length, in place. Rows that are all within ``floor`` of zero become zero."""
    # Dividing by the largest entry first keeps the squares in range, and leaves any other row a length of 1 or more.
    sizes = np.abs(rows)
    rows /= np.where((sizes <= floor).all(axis=1, keepdims=True), np.inf, sizes.max(axis=1, keepdims=True))
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


@dataclass(frozen=True, eq=False)
class Portable:
    """One direction of a model, in one precision.

    Attributes
    ----------
    fill : ndarray or None
        What stands in for NaN. Without it, a row that holds NaN gives NaN.
    affine : Affine
    floor : ndarray or None
        The `zero_floor`, if rows are to be scaled to unit length.
    """

    fill: Array | None
    affine: Affine
    floor: Array | None
    input_names: list[str]
    output_names: list[str]

    @classmethod
    def of(cls, model: Model[Any], inverse: bool, l2: bool, dtype: Any) -> Portable:
        dtype = _precision(dtype, model)
        names = [model.schema.labels, model.output_names]
        affine = _direction(model, inverse)
        by_mean = model.missing_values.policy in ("mean", "pairwise") and not inverse
        fill = np.asarray(model.missing_values.mean, dtype) if by_mean else None
        if model.schema.empty and not (by_mean or inverse):
            fill = np.where(np.isin(np.arange(model.schema.width), model.schema.empty), 0, np.nan).astype(dtype)
        if model.missing_values.policy == "em" and not inverse:
            _warn_unfilled("em", f"Fill them first, or fit with {option('missing', 'mean')}.")
        cast = _cast(affine, dtype, f"Use {option('dtype', 'float64')}.")
        return cls(fill, cast, zero_floor(model, inverse, dtype) if l2 else None, *names[:: -1 if inverse else 1])


def linear_layer(model: Model[Any]) -> tuple[Array, Array]:
    """Return the float32 weight and bias of ``x @ weight.T + bias``, for libraries that have only such a layer."""
    if (policy := model.missing_values.policy) not in ("error", "drop"):
        _warn_unfilled(policy, "Fill them first.")
    affine = model.result.projection.forward
    width = len(affine.origin)
    require_room(2 * width * affine.width, f"A matrix of {width:,} x {affine.width:,}", "Keep fewer components.")
    with np.errstate(all="ignore"):
        matrix = affine.matrix()
        # The mean goes through the rounded matrix, as the rows will, so that the matrix's rounding cancels.
        bias = affine.bias - affine.origin @ matrix.astype(FLOAT32)
    layer = _cast(Affine(np.zeros(width), (matrix,), bias), FLOAT32, "Rescale the rows, and fit again.")
    return np.ascontiguousarray(layer.factors[0].T), layer.bias


def _warn_unfilled(policy: str, remedy: str) -> None:
    warnings.warn(
        f"The exported map does not fill empty cells as {option('missing', policy)} does: a row with one gives NaN. "
        + remedy,
        IsotropeWarning,
        4,
    )


def _cast(affine: Affine, dtype: DType, remedy: str) -> Affine:
    with np.errstate(all="ignore"):
        cast = affine.cast(dtype)
    overflows = not all(np.isfinite(part).all() for part in (cast.origin, cast.bias, *cast.factors))
    if overflows or any(0 < np.abs(factor).max() < np.finfo(dtype).tiny for factor in affine.factors):
        raise InputError(f"This model's numbers are out of the range of {dtype}. {remedy}")
    return cast


def _precision(dtype: Any, model: Model[Any]) -> DType:
    if dtype is None:
        return model.schema.dtype
    for known in (FLOAT32, FLOAT64):
        if dtype is known.type or str(dtype).removeprefix("torch.") == known.name:
            return known
    raise InputError(f"{option('dtype')} must be float32 or float64; got {dtype!r}.")
