"""How the rows are centred and scaled before they are decomposed, and the rank tolerance that follows from that."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, Matrix, Vector
from isotrope.core.moments import Centre
from isotrope.core.projection import SCORING_OFFSET, Affine
from isotrope.core.record import Fields, SavedFields
from isotrope.core.schema import Schema

# The accuracy contract: a singular value s is within rtol * s + atol * s_max.
TOLERANCES = {FLOAT32: (1e-4, 1e-7), FLOAT64: (1e-8, 1e-13)}
# Data has usually been through some arithmetic before it is stored, which leaves errors of this share of each column's
# standard deviation.
_ARITHMETIC = {FLOAT32: 2e-6, FLOAT64: 1e-13}
# Columns whose norms differ by more than this ratio are graded. An axis's entries are off by 1e-16 of the largest, and
# beyond this ratio that exceeds rtol of the smallest.
_GRADED = 1e6
# scikit-learn requires a weighted fit to have as many components as a fit to the repeated rows, though the extra ones
# are null. Weights raise the count to at most this, so that wide data with large weights builds nothing d x d.
_NULL_COPIES = 32
# Data stored with this roundoff or more is assumed to have been computed in float32, and other data in float64.
_FLOAT32_ROUNDOFF = 2.0**-24


@dataclass(frozen=True, eq=False)
class Standardization:
    """The rows less ``centre`` and divided by ``scale``.

    Attributes
    ----------
    centre : Centre
        The mean, or zero where the request is not to centre.
    sum_of_squares : ndarray of shape (d,)
        Each column's sum of squares about that centre, in the input's units.
    scale : ndarray of shape (d,) or None
    dof : float
        The count less ddof: what turns a sum of squares into a variance.
    """

    schema: Schema
    centre: Centre
    sum_of_squares: Vector
    scale: Vector | None
    dof: float

    @classmethod
    def of(
        cls, schema: Schema, centre: Centre, squares: Vector, center: bool, scale: bool, ddof: float
    ) -> Standardization:
        dof = centre.degrees_of_freedom(ddof)
        if not center:
            squares = squares + centre.count * centre.mean**2
            centre = Centre(centre.count, np.zeros_like(squares), np.zeros_like(squares), centre.rows)
        std = np.sqrt(np.where(squares > 0, squares / dof, 1.0)) if scale else None
        return cls(schema, centre.normalized(), squares, std, dof)

    def to_fields(self) -> Fields:
        return self.centre.to_fields() | {
            "scale": self.scale,
            "sum_of_squares": self.sum_of_squares,
            "divisor": self.dof,
            "fitted_roundoff": self.schema.roundoff,
        }

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> Standardization:
        return cls(
            replace(schema, roundoff=record.number_or_vector("fitted_roundoff")),
            Centre.from_record(record),
            record.array("sum_of_squares", "d"),
            record.array("scale", "d", None),
            record.value("divisor", float),
        )

    @property
    def height(self) -> int:
        """The number of rows. A weight counts as that many copies of its row."""
        return max(self.centre.rows, int(self.centre.count))

    @property
    def size(self) -> int:
        """The number of singular values."""
        return min(max(self.centre.rows, min(self.height, _NULL_COPIES)), self.schema.dimensions)

    @property
    def scaled_sum_of_squares(self) -> Vector:
        return self.sum_of_squares if self.scale is None else self.sum_of_squares / self.scale**2

    @property
    def scaled_stds(self) -> Vector:
        return np.sqrt(self.scaled_sum_of_squares / self.dof)

    @cached_property
    def total(self) -> float:
        """The sum of all the squared singular values."""
        return float(np.add.reduce(self.scaled_sum_of_squares))

    @cached_property
    def is_graded(self) -> bool:
        """Whether the columns' lengths differ so much that errors must be measured against each one's own."""
        squares = self.scaled_sum_of_squares
        return bool(squares.max() > _GRADED**2 * squares.min(initial=np.inf, where=squares > 0))

    @cached_property
    def rank_tolerance(self) -> Vector:
        """The largest singular value that rounding in each column could produce alone."""
        roundoff, count = self.schema.roundoff, self.centre.count
        std = np.sqrt(self.sum_of_squares / count)
        arithmetic = np.where(roundoff >= _FLOAT32_ROUNDOFF, _ARITHMETIC[FLOAT32], _ARITHMETIC[FLOAT64])
        rounding = roundoff * np.hypot(self.centre.mean, std) + arithmetic * std
        rounding *= (self.sum_of_squares > 0) * math.sqrt(count) * self._noise_edge
        # Where rows and columns repeat, a decomposition's own errors repeat too, and add up instead of averaging out.
        repeated = _ARITHMETIC[FLOAT64] * np.sqrt(self.sum_of_squares * np.count_nonzero(self.sum_of_squares))
        tolerance = np.maximum(rounding, repeated)
        return tolerance if self.scale is None else tolerance / self.scale

    @property
    def _noise_edge(self) -> float:
        """The largest singular value of random errors, over the norm of one column of them: Marchenko-Pastur's edge."""
        return 1 + math.sqrt(self.schema.width / self.height)

    def exceeds_rank_tolerance(self, value: float) -> bool:
        """Say, from a quick bound, that no axis with this singular value can be null."""
        if self.scale is not None or not isinstance(self.schema.roundoff, float):
            return False
        mean = self.centre.mean
        uncentred_norm = math.sqrt(self.total + self.centre.count * mean.dot(mean))
        return bool(value > (self.schema.roundoff + _ARITHMETIC[FLOAT32]) * uncentred_norm * self._noise_edge)

    def rank_tolerance_along(self, axes: Matrix) -> Vector:
        """Return, for each axis (a row), the singular value at or below which it is null."""
        return np.sqrt(np.einsum("ij,ij,j->i", axes, axes, self.rank_tolerance**2))

    def residual_tolerance(self, axes: Matrix) -> float:
        """Return the sum of squares that rounding alone could leave in the directions orthogonal to these axes."""
        return float(self.rank_tolerance**2 @ np.maximum(1 - np.einsum("ij,ij->j", axes, axes), 0))

    def map_in(self, *factors: Matrix, diagonal: Vector | None = None, harmless: float = SCORING_OFFSET) -> Affine:
        """Build the map that centres and scales input rows, and then multiplies."""
        if self.scale is not None:
            factors = (factors[0] / self.scale[:, None], *factors[1:])
            diagonal = None if diagonal is None else diagonal / self.scale
        return Affine.centring(self.centre, self.sum_of_squares, *factors, diagonal=diagonal, harmless=harmless)

    def map_out(self, *factors: Matrix, diagonal: Vector | None = None) -> Affine:
        """Build the map that multiplies, and then undoes the scaling and the centring."""
        if self.scale is not None:
            factors = (*factors[:-1], factors[-1] * self.scale)
            diagonal = None if diagonal is None else diagonal * self.scale
        return Affine.restoring(self.centre.mean, *factors, diagonal=diagonal)
