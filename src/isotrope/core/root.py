"""A mergeable square root of the scatter, for data whose weak directions would not survive squaring."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isotrope.core.arrays import ROUNDING, Matrix, Vector, column_squares
from isotrope.core.moments import Centre, Moments
from isotrope.core.record import Fields, Record

# Householder's sums over repeated values round the same way each time. Over this many, that stays well within atol.
_LEAF_ROWS = 1024


def leaf_rows(width: int) -> int:
    """Return the most rows that one QR should take at a time."""
    return max(_LEAF_ROWS, 4 * width)


def triangle(*stacked: Matrix) -> Matrix:
    """Return at most d rows with the same sums of products as all the given ones."""
    rows = np.vstack(stacked)
    if (leaves := len(rows) // leaf_rows(rows.shape[1])) > 1:
        return triangle(*map(triangle, np.array_split(rows, leaves)))
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows


@dataclass(frozen=True, eq=False)
class Root:
    """The centre of some rows, and a ``factor`` R of their scatter R'R."""

    centre: Centre
    factor: Matrix

    @property
    def squares(self) -> Vector:
        return column_squares(self.factor)

    def to_fields(self) -> Fields:
        return self.centre.to_fields() | {"r_factor": self.factor}

    def moments(self) -> Moments:
        return Moments(self.centre, self.factor.T @ self.factor, ROUNDING[self.factor.dtype] * self.squares)

    def __add__(self, other: Root | Moments) -> Root | Moments:
        if isinstance(other, Moments):
            return self.moments() + other
        centre, between = self.centre.join(other.centre)
        return Root(centre, triangle(self.factor, other.factor, between))

    def __radd__(self, other: Moments) -> Moments:
        return other + self.moments()


# All that a direct solver needs to know about the rows.
Tally = Moments | Root


def tally_from_record(record: Record) -> Tally | None:
    if "r_factor" in record:
        return Root(Centre.from_record(record), record.array("r_factor", "* d"))
    return Moments.from_record(record) if "scatter" in record else None
