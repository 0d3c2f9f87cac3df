"""What is asked of a solver, its answer with error bars, and whether that meets the accuracy contract."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from isotrope.compute.plan import FOR_A_PROGRAM, Planner
from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, UNDERFLOW, Array, DType, Matrix, Vector
from isotrope.core.errors import check_amount
from isotrope.core.moments import Centre, SufficientStats
from isotrope.core.schema import Schema
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.core.truncation import Bounds, Truncation

# The contract allows the variance that is left out an error of 1%. Half of that may go on subtracting it.
_RESIDUAL_RTOL = 0.005


@dataclass(frozen=True)
class Request:
    """The decomposition that is wanted.

    ``invert`` says that the singular values will be divided by, so each must be right relative to its own size, or
    be known to be null.
    """

    truncation: Truncation
    center: bool = True
    scale: bool = False
    ddof: float = 1
    invert: bool = False
    solver: str = "auto"
    seed: int = 0
    planner: Planner = FOR_A_PROGRAM

    def standardization(self, schema: Schema, centre: Centre, squares: Vector) -> Standardization:
        """Return the centring and scaling that this request asks for, given each column's moments."""
        standardization = Standardization.of(schema, centre, squares, self.center, self.scale, self.ddof)
        self.truncation.check(standardization.height, schema.width)
        return standardization

    def __post_init__(self) -> None:
        check_amount("ddof", self.ddof)


def wants_all(standardization: Standardization, request: Request) -> bool:
    """Say whether the whole spectrum is asked for, and with it the rank."""
    truncation = request.truncation
    if truncation.share is not None:
        return truncation.share == 1
    return truncation.count is None or truncation.count >= standardization.size


def rank_limit(standardization: Standardization, request: Request) -> int:
    """Return how many singular values can differ from zero, from the shape alone."""
    return min(standardization.centre.rows - request.center, int(np.count_nonzero(standardization.sum_of_squares)))


def suits_float32(standardization: Standardization, request: Request) -> bool:
    """Say whether a matrix's products may be taken in float32, and are many enough for that to matter."""
    squares = standardization.sum_of_squares[standardization.sum_of_squares > 0]
    return (
        standardization.schema.dtype == FLOAT32
        and standardization.height * standardization.schema.width * standardization.size > request.planner.small_job
        and UNDERFLOW[FLOAT32] < squares.min(initial=1)
        and squares.sum() < 1 / UNDERFLOW[FLOAT32]
    )


def needs_relative_accuracy(standardization: Standardization, request: Request) -> bool:
    """Say whether each value must be right relative to its own size: to be divided by, or to settle the rank."""
    return request.invert or wants_all(standardization, request)


def correlated_rounding(eigenvalues: Vector, dtype: DType) -> Vector:
    """Bound the error that does not average out: alike rows round alike, so all of ROUNDING can reach a value."""
    return ROUNDING[dtype] * np.abs(eigenvalues)


def with_constant_columns(axes: Matrix, varying: Array, width: int) -> Matrix:
    """Widen axes that cover only the ``varying`` columns, with zeros in the others."""
    wide = np.zeros((len(axes), width))
    wide[:, varying] = axes
    return wide


def kept_count(values: Vector, standardization: Standardization, request: Request) -> int:
    """Return how many components the request keeps. A share of the singular values needs all of them."""
    truncation = request.truncation
    if truncation.share is None or truncation.share == 1:
        return truncation.count or standardization.size
    return min(truncation.reached(values, standardization.total), max(len(values), 1))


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
    """The scatter's leading eigenvalues, falling, with their axes (one a row) and how far each may be off.

    ``whole`` says that it has every non-zero eigenvalue. ``stats`` is what the solver gathered, if more rows can be
    merged into it. ``total_error`` is how far the scatter's trace may be off, beyond float64's rounding.
    ``independent`` is the part of each error bar that adds in quadrature, given where a share sums the eigenvalues.
    """

    standardization: Standardization
    request: Request
    eigenvalues: Vector
    errors: Vector
    axes: Matrix
    whole: bool
    sketch: Sketch
    stats: SufficientStats | None = None
    total_error: float = 0.0
    independent: Vector | None = None

    @property
    def values(self) -> Vector:
        return np.sqrt(np.maximum(self.eigenvalues, 0))

    @property
    def has_all_axes(self) -> bool:
        return self.whole and len(self.axes) == len(self.eigenvalues)

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds.of(self.eigenvalues, self.errors)

    @cached_property
    def count(self) -> int:
        return self.request.truncation.count or kept_count(self.values, self.standardization, self.request)

    @cached_property
    def residual(self) -> tuple[float, float]:
        """The sum of the eigenvalues that are not kept, and how far it may be off."""
        count, total = self.count, self.standardization.total
        if self.whole:
            return float(np.add.reduce(self.eigenvalues[count:])), float(np.add.reduce(self.errors[count:]))
        error = float(self.errors[:count].sum()) + self.total_error + ROUNDING[FLOAT64] * total
        return total - float(self.eigenvalues[:count].sum()), error

    def residual_meets_tolerance(self) -> bool:
        """Say whether the total less the kept eigenvalues is accurate, or is surely only the input's rounding."""
        size, error = self.residual
        if error <= _RESIDUAL_RTOL * size:
            return True
        return abs(size) + error <= self.standardization.residual_tolerance(self.axes[: self.count])

    def exceeds_tolerance(self) -> Array:
        """Mark the singular values, of those that have an axis, that may miss the contract."""
        dtype = self.standardization.schema.dtype
        known = slice(len(self.axes))
        inexact = self.errors[known] > 2 * TOLERANCES[dtype][0] * self.eigenvalues[known]
        if not np.count_nonzero(inexact):
            return inexact
        allowed = self.bounds.within_contract(dtype)[known]
        if needs_relative_accuracy(self.standardization, self.request):
            allowed &= self.bounds.high[known] <= self.standardization.rank_tolerance_along(self.axes)
        return inexact & ~allowed

    def count_is_certain(self) -> bool:
        """Say whether every spectrum within the error bars gives the same count."""
        if self.request.truncation.share in (None, 1) or not self.standardization.total:
            return True
        bounds = self.bounds
        if (random := self.independent) is not None:
            # The rule needs only the kept values' sum. These bars add up to the norm of their random parts.
            errors = self.errors - random + random**2 / (np.linalg.norm(random[: self.count]) or 1)
            errors[0] += self.total_error
            bounds = Bounds.of(self.eigenvalues, errors)
        return bounds.agreed_count(lambda values: kept_count(values, self.standardization, self.request)) is not None

    def meets_tolerance(self) -> bool:
        return not np.count_nonzero(self.exceeds_tolerance()[: self.count]) and self.count_is_certain()
