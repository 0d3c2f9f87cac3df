"""What is asked of a solver, its answer with error bars, and whether that meets the accuracy contract."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from isotrope.compute.plan import FOR_A_PROGRAM, Planner
from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, UNDERFLOW, Array, Matrix, Vector
from isotrope.core.errors import check_amount
from isotrope.core.frame import TOLERANCES, Frame
from isotrope.core.layout import Layout
from isotrope.core.moments import Centre, Tally
from isotrope.core.truncation import Bounds, Cut

# The contract allows the variance that is left out an error of 1%. Half of that may go on subtracting it.
_RESIDUAL_RTOL = 0.005


@dataclass(frozen=True)
class Request:
    """The decomposition that is wanted.

    ``invert`` says that the singular values will be divided by, so each must be right relative to its own size, or
    be known to be null.
    """

    cut: Cut
    center: bool = True
    scale: bool = False
    ddof: float = 1
    invert: bool = False
    solver: str = "auto"
    seed: int = 0
    planner: Planner = FOR_A_PROGRAM

    def standardization(self, layout: Layout, centre: Centre, squares: Vector) -> Frame:
        """Return the matrix that this request is about, given each column's moments."""
        frame = Frame.of(layout, centre, squares, self.center, self.scale, self.ddof)
        self.cut.check(frame.height, layout.width)
        return frame

    def __post_init__(self) -> None:
        check_amount("ddof", self.ddof)


def wants_all(frame: Frame, request: Request) -> bool:
    """Say whether the whole spectrum is asked for, and with it the rank."""
    cut = request.cut
    return cut.share == 1 or (cut.share is None and (cut.count is None or cut.count >= frame.size))


def rank_limit(frame: Frame, request: Request) -> int:
    """Return how many singular values can differ from zero, from the shape alone."""
    return min(frame.centre.rows - request.center, int(np.count_nonzero(frame.squares)))


def suits_float32(frame: Frame, request: Request) -> bool:
    """Say whether a matrix's products may be taken in float32, and are many enough for that to matter."""
    squares = frame.squares[frame.squares > 0]
    return (
        frame.layout.dtype == FLOAT32
        and frame.height * frame.layout.width * frame.size > request.planner.small_job
        and UNDERFLOW[FLOAT32] < squares.min(initial=1)
        and squares.sum() < 1 / UNDERFLOW[FLOAT32]
    )


def kept_count(values: Vector, frame: Frame, request: Request) -> int:
    """Return how many components the request keeps. A share of the singular values needs all of them."""
    cut = request.cut
    if cut.share is None or cut.share == 1:
        return cut.count or frame.size
    return min(cut.reached(values, frame.total), max(len(values), 1))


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
