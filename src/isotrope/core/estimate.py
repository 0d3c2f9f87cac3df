"""A solver's answer with its error bars, and whether it meets the accuracy contract."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Array, DType, Matrix, Vector
from isotrope.core.frame import TOLERANCES, Frame
from isotrope.core.request import Request
from isotrope.core.root import Tally

# The contract allows the variance that is left out an error of 1%. Half of that may go on subtracting it.
_RESIDUAL_RTOL = 0.005


def wants_all(frame: Frame, request: Request) -> bool:
    """Say whether the whole spectrum is asked for, and with it the rank."""
    cut = request.cut
    return cut.share == 1 or (cut.share is None and (cut.count is None or cut.count >= frame.size))


def rank_limit(frame: Frame, request: Request) -> int:
    """Return how many singular values can differ from zero, from the shape alone."""
    return min(frame.centre.rows - request.center, int(np.count_nonzero(frame.squares)))


def kept_count(values: Vector, frame: Frame, request: Request) -> int:
    """Return how many components the request keeps. A share of the singular values needs all of them."""
    cut = request.cut
    if cut.share is None or cut.share == 1:
        return cut.count or frame.size
    return min(cut.reached(values, frame.total), max(len(values), 1))


class Bounds(NamedTuple):
    """Singular values, falling, with the least and the most that each may be."""

    values: Vector
    low: Vector
    high: Vector

    @classmethod
    def of(cls, eigenvalues: Vector, errors: Vector) -> Bounds:
        squares = np.maximum(eigenvalues, 0)
        return cls(np.sqrt(squares), np.sqrt(np.maximum(squares - errors, 0)), np.sqrt(squares + errors))

    def within_contract(self, dtype: DType) -> Array:
        rtol, atol = TOLERANCES[dtype]
        return (
            np.maximum(self.high - self.values, self.values - self.low) <= rtol * self.values + atol * self.values[:1]
        )

    def beyond_contract(self, dtype: DType) -> Bounds:
        """Take the values that meet the contract as exact."""
        exact = self.within_contract(dtype)
        return Bounds(self.values, np.where(exact, self.values, self.low), np.where(exact, self.values, self.high))

    def agreed_count(self, rule: Callable[[Vector], int]) -> int | None:
        """Return the count that a rule keeps, or None unless every spectrum within the bounds gives the same."""
        count, place = rule(self.values), np.arange(len(self.values))
        # Each rule weighs the values up to the cut against the others, so its extremes have one side low and one high.
        heads = [place < cut for cut in (count - 1, count, count + 1)]
        extremes = (np.where(side, self.low, self.high) for head in heads for side in (head, ~head))
        return count if all(rule(values) == count for values in extremes) else None


class Sketch(NamedTuple):
    """Random ``probes`` and their ``images`` under the matrix that was decomposed, beside its leading eigenpairs.

    That matrix is the scatter or, on the Gram route, the products of the rows. All vectors are rows.
    """

    probes: Matrix
    images: Matrix
    values: Vector
    vectors: Matrix


@dataclass(frozen=True, eq=False)
class Estimate:
    """Leading eigenvalues of a frame's scatter, falling, with their axes (one a row) and how far each may be off.

    ``whole`` says that none is left out but exact zeros. ``tally`` is what the solver gathered, if more rows can be
    merged into it. ``total_error`` is how far the frame's total may be off, beyond float64's rounding.
    """

    frame: Frame
    request: Request
    eigenvalues: Vector
    errors: Vector
    axes: Matrix
    whole: bool
    sketch: Sketch
    tally: Tally | None = None
    total_error: float = 0.0

    @property
    def values(self) -> Vector:
        return np.sqrt(np.maximum(self.eigenvalues, 0))

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds.of(self.eigenvalues, self.errors)

    @cached_property
    def count(self) -> int:
        return self.request.cut.count or kept_count(self.values, self.frame, self.request)

    @cached_property
    def residual(self) -> tuple[float, float]:
        """The sum of the eigenvalues that are not kept, and how far it may be off."""
        count, total = self.count, self.frame.total
        if self.whole:
            return float(np.add.reduce(self.eigenvalues[count:])), float(np.add.reduce(self.errors[count:]))
        error = float(self.errors[:count].sum()) + self.total_error + ROUNDING[FLOAT64] * total
        return total - float(self.eigenvalues[:count].sum()), error

    def residual_is_sure(self) -> bool:
        """Say whether subtraction leaves the residual its digits, or shows it to be only the input's rounding."""
        size, error = self.residual
        return error <= _RESIDUAL_RTOL * size or size + error <= self.frame.floor_beside(self.axes[: self.count])

    def doubtful(self) -> Array:
        """Mark the singular values, of those that have an axis, that may miss the contract."""
        dtype, known = self.frame.layout.dtype, slice(len(self.axes))
        doubtful = self.errors[known] > 2 * TOLERANCES[dtype][0] * self.eigenvalues[known]
        if not np.count_nonzero(doubtful):
            return doubtful
        passable = self.bounds.within_contract(dtype)[known]
        if self.request.invert or wants_all(self.frame, self.request):
            passable &= self.bounds.high[known] <= self.frame.floor_along(self.axes)
        return doubtful & ~passable

    def count_is_sure(self) -> bool:
        """Say whether every spectrum within the error bars gives the same count."""
        if self.request.cut.share in (None, 1) or not self.frame.total:
            return True
        return self.bounds.agreed_count(lambda values: kept_count(values, self.frame, self.request)) is not None

    def is_settled(self) -> bool:
        return not np.count_nonzero(self.doubtful()[: self.count]) and self.count_is_sure()
