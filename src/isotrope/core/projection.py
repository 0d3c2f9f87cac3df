"""The affine maps that every fitted method comes down to."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from isotrope.core.arrays import FLOAT64, Array, DType, Matrix, Vector
from isotrope.core.moments import Centre

# Subtracting a mean after a product saves a copy of the rows, but loses digits. Within this many standard deviations of
# zero, it loses about one. A solver squares the mean, and so allows less than scoring does.
SCORING_OFFSET, SOLVING_OFFSET = 16.0, 4.0


def split_mean(centre: Centre, squares: Vector, harmless: float) -> tuple[Vector, Vector]:
    """Split a mean into an origin, to subtract before any product, and the rest, which can be subtracted after it.

    The origin is 0 in the columns whose mean is within ``harmless`` standard deviations of zero.
    """
    mean = centre.mean
    origin = np.where(abs(mean) > np.sqrt(squares * (harmless**2 / centre.count)), mean, 0.0)
    return origin, centre.less(origin)


@dataclass(frozen=True, eq=False)
class Affine:
    """The map ``z @ factors[0] @ factors[1] ... + z * diagonal + bias``, where ``z = x - origin``.

    Two thin factors and a diagonal stand in for a d x d matrix that would be too large.
    """

    origin: Array
    factors: tuple[Array, ...]
    bias: Array
    diagonal: Array | None = None
    _casts: dict[DType, Affine] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def centring(
        cls,
        centre: Centre,
        squares: Vector,
        *factors: Matrix,
        diagonal: Vector | None = None,
        harmless: float = SCORING_OFFSET,
    ) -> Affine:
        """Build the map that centres rows and then multiplies. ``squares`` are the columns' sums of squares."""
        origin, rest = split_mean(centre, squares, harmless)
        return cls(origin, factors, -_linear(rest, factors, diagonal), diagonal)

    @classmethod
    def restoring(cls, mean: Vector, *factors: Matrix, diagonal: Vector | None = None) -> Affine:
        """Build the map that multiplies and then adds the mean back."""
        return cls(np.zeros(len(factors[0])), factors, mean, diagonal)

    @property
    def width(self) -> int:
        """The number of columns that come out."""
        return len(self.bias)

    def __call__(self, rows: Array) -> Array:
        """Map a few rows that are known to be finite. Sources map any number, with checks."""
        return _linear(rows - self.origin, self.factors, self.diagonal) + self.bias

    def matrix(self) -> Matrix:
        """Multiply the factors out."""
        product = reduce(np.matmul, self.factors)
        return product if self.diagonal is None else product + np.diag(self.diagonal)

    def cast(self, dtype: DType) -> Affine:
        """Return the same map in another precision. What rounding takes from the origin moves into the bias."""
        if dtype == FLOAT64:
            return self
        if dtype not in self._casts:
            origin = self.origin.astype(dtype)
            bias = self.bias + _linear(origin - self.origin, self.factors, self.diagonal)
            factors = tuple(factor.astype(dtype, order="C") for factor in self.factors)
            diagonal = None if self.diagonal is None else self.diagonal.astype(dtype)
            self._casts[dtype] = Affine(origin, factors, bias.astype(dtype), diagonal)
        return self._casts[dtype]


def _linear(rows: Array, factors: tuple[Array, ...], diagonal: Array | None) -> Array:
    product = rows
    for factor in factors:
        product = product.dot(factor)
    return product if diagonal is None else product + rows * diagonal


@dataclass(frozen=True, eq=False)
class Projection:
    """The map from rows to scores, and the reconstruction of rows from scores."""

    forward: Affine
    backward: Affine
