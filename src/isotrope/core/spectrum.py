"""The decomposition that every solver leads to."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType, Matrix, Vector, reciprocal
from isotrope.core.errors import InputError, IsotropeWarning
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, SavedFields
from isotrope.core.resources import require_room
from isotrope.core.schema import Schema
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.core.truncation import Bounds, Truncation

# Entries this close to an axis's largest are tied with it: well above a solver's error, and far below chance.
_SIGN_TIE = {FLOAT32: 1e-3, FLOAT64: 1e-6}


def axis_signs(axes: Matrix, dtype: DType = FLOAT64) -> Vector:
    """Return the signs that make each row's largest entry positive. Near-ties go to the first such entry."""
    sizes = np.abs(axes)
    first = (sizes >= np.maximum.reduce(sizes, 1, keepdims=True) * (1 - _SIGN_TIE[dtype])).argmax(axis=1)
    return np.copysign(1.0, axes[np.arange(len(axes)), first])


def complete_basis(axes: Matrix, count: int, constant: Array) -> Matrix:
    """Add null axes up to ``count``. They depend only on the span of the others, and so not on the solver."""
    require_room(3 * count * len(constant), f"Holding {count:,} axes of {len(constant):,} columns", "Ask for fewer.")
    varying = np.flatnonzero(~constant)
    n_random = min(count, len(varying)) - len(axes)
    added = np.zeros((count - len(axes), len(constant)))
    if n_random:
        known = axes[:, varying]
        draws = np.random.default_rng(0).standard_normal((n_random, len(varying)))
        for _ in range(2):
            draws -= draws @ known.T @ known
        # QR magnifies what is left along the known axes by the draws' condition number, so it is taken out once more.
        draws = np.linalg.qr(draws.T)[0].T
        added[:n_random, varying] = draws - draws @ known.T @ known
    # Once the varying columns are spanned, each further axis is one constant column.
    further = np.arange(n_random, len(added))
    added[further, np.flatnonzero(constant)[: len(further)]] = 1
    return np.vstack([axes, added])


def negligible_values(standardization: Standardization, values: Vector) -> Array:
    """Mark the values of float32 data, in its own units, that are too small for the contract to give them a digit.

    An embedding's dead dimensions are an example. They are more than rounding, but whitening must not amplify them.
    """
    applies = standardization.schema.dtype == FLOAT32 and standardization.scale is None
    return values < applies * TOLERANCES[FLOAT32][1] * values[:1]


class Residual(NamedTuple):
    """What the kept components leave of the rows.

    With p each unkept eigenvalue's share of ``sum_of_squares``, ``concentration`` is the sums of p**2 and of p**3,
    which Q's limit needs. It is None where the eigenvalues themselves are available.
    """

    sum_of_squares: float
    concentration: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The kept singular values of the standardized rows, falling, and their axes.

    Attributes
    ----------
    values : ndarray of shape (k,)
    axes : ndarray of shape (k, d)
    null : ndarray of shape (k,)
        Marks the axes that hold nothing but the input's rounding.
    tail : ndarray or None
        The singular values that were not kept, where they were worked out.
    tail_errors : ndarray or None
        How far their squares may be off: they are not held to the contract.
    residual : Residual
    rank : int or None
        None where only leading components were asked for.
    solver : str
        What ran, and why.
    """

    standardization: Standardization
    values: Vector
    axes: Matrix
    null: Array
    tail: Vector | None
    tail_errors: Vector | None
    residual: Residual
    rank: int | None
    solver: str

    def to_fields(self) -> Fields:
        return self.standardization.to_fields() | {
            "singular_values": self.values,
            "components": self.axes,
            "null": self.null,
            "unkept_singular_values": self.tail,
            "unkept_errors": self.tail_errors,
            "residual_sum_of_squares": self.residual.sum_of_squares,
            "residual_concentration": self.residual.concentration,
            "rank": self.rank,
            "solver": self.solver,
        }

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> Spectrum:
        standardization = Standardization.from_record(record, schema)
        values = record.array("singular_values", "k")
        tail = record.array("unkept_singular_values", "t", None)
        # Version 1 has neither the unkept values' errors nor the residual.
        subtracted = max(standardization.total - values @ values, 0) if tail is None else tail @ tail
        concentration = record.items("residual_concentration", float, None)
        record.require(concentration is None or len(concentration) == 2, "residual_concentration")
        return cls(
            standardization,
            values,
            axes=record.array("components", "k d"),
            null=record.array("null", "k", kind="b"),
            tail=tail,
            tail_errors=None if tail is None else record.array("unkept_errors", "t", np.zeros_like(tail)),
            residual=Residual(record.value("residual_sum_of_squares", float, float(subtracted)), concentration),
            rank=record.value("rank", int, None),
            solver=record.value("solver", str),
        )

    @property
    def variances(self) -> Vector:
        return self.values**2 / self.standardization.dof

    @property
    def shares(self) -> Vector:
        """Each kept component's share of the total variance."""
        return self.values**2 / (self.standardization.total or 1.0)

    @property
    def noise_variance(self) -> float:
        """The mean variance of the directions that were not kept: zero where they hold only rounding."""
        unkept = self.standardization.schema.dimensions - len(self.values)
        squares = self.residual.sum_of_squares
        if unkept > 0 and squares > self.standardization.residual_tolerance(self.axes):
            return squares / self.standardization.dof / unkept
        return 0.0

    @property
    def bounds(self) -> Bounds | None:
        """Every singular value, if the fit worked them all out. Those that meet the contract count as exact."""
        if self.tail is None or self.tail_errors is None:
            return None
        errors = np.append(np.zeros_like(self.values), self.tail_errors)
        bounds = Bounds.of(np.append(self.values, self.tail) ** 2, errors)
        return bounds.beyond_contract(self.standardization.schema.dtype)

    @property
    def negligible(self) -> Array:
        """Marks the axes that are null only because they are negligible beside the first."""
        if (marked := negligible_values(self.standardization, self.values) & self.null).any():
            marked[marked] = self.values[marked] > self.standardization.rank_tolerance_along(self.axes[marked])
        return marked

    def count_for(self, truncation: Truncation) -> int:
        """Return how many components a count, or a share of the variance, would keep."""
        if truncation.share is None:
            return truncation.count or len(self.values)
        if truncation.share == 1 and self.rank is not None:
            return max(self.rank, 1)
        return min(truncation.reached(self.values, self.standardization.total), self.standardization.size)

    def truncated(self, count: int) -> Spectrum:
        """Keep only the first ``count`` components."""
        if count > len(self.values):
            raise InputError(f"That needs more than the {len(self.values):,} components that were found.")
        dropped = self.values[count:]
        tail, errors = self.tail, self.tail_errors
        if tail is not None and errors is not None:
            tail, errors = np.append(dropped, tail), np.append(np.zeros_like(dropped), errors)
        residual = Residual(self.residual.sum_of_squares + float(dropped @ dropped))
        kept = self.values[:count], self.axes[:count], self.null[:count]
        return Spectrum(self.standardization, *kept, tail, errors, residual, self.rank, self.solver)

    def stretched(self, stds: Vector) -> Projection:
        """Return the projection whose scores are divided by ``stds``. Where that is 0, so is the score."""
        forward = self.standardization.map_in(self.axes.T * reciprocal(stds))
        return Projection(forward, self.standardization.map_out(stds[:, None] * self.axes))

    def facts(self) -> list[str]:
        rank = [] if self.rank is None else [f"Rank {self.rank:,} of {self.standardization.schema.width:,} columns."]
        return [*rank, *filter(None, [self._note_on_negligible()]), f"Solved by {self.solver}."]

    def warn_of_negligible(self) -> None:
        if note := self._note_on_negligible():
            warnings.warn(note, IsotropeWarning, stacklevel=3)

    def _note_on_negligible(self) -> str | None:
        if not (count := np.count_nonzero(self.negligible)):
            return None
        return (
            f"{count:,} direction(s) vary less than 1e-7 times as much as the first, which in float32 counts as null. "
            "If that is only because of their units, standardise the columns, or convert them to float64."
        )
