"""The decomposition that every solver leads to. Signs, rank and the number kept are settled here, once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, Array, DType, Matrix, Vector, reciprocal
from isotrope.core.errors import InputError
from isotrope.core.estimate import Estimate, wants_all
from isotrope.core.frame import TOLERANCES, Frame
from isotrope.core.layout import Layout
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, Record
from isotrope.core.request import Cut

# Entries this close to an axis's largest are tied with it: well above a solver's error, and far below chance.
_SIGN_TIE = {FLOAT32: 1e-3, FLOAT64: 1e-6}
# A column's rounding is a rival to another's spread from this share of it, and the two then mix along the axes.
_RIVAL = 1e-2


def axis_signs(axes: Matrix, dtype: DType = FLOAT64) -> Vector:
    """Return the signs that make each row's largest entry positive. Near-ties go to the first such entry."""
    sizes = np.abs(axes)
    first = (sizes >= np.maximum.reduce(sizes, 1, keepdims=True) * (1 - _SIGN_TIE[dtype])).argmax(axis=1)
    return np.copysign(1.0, axes[np.arange(len(axes)), first])


def completed(axes: Matrix, count: int, constant: Array) -> Matrix:
    """Add null axes up to ``count``. They depend only on the span of the others, and so not on the solver."""
    free = np.flatnonzero(~constant)
    mixed = min(count, len(free)) - len(axes)
    added = np.zeros((count - len(axes), len(constant)))
    if mixed:
        known = axes[:, free]
        draws = np.random.default_rng(0).standard_normal((mixed, len(free)))
        for _ in range(2):
            draws -= draws @ known.T @ known
        added[:mixed, free] = np.linalg.qr(draws.T)[0].T
    plain = np.arange(mixed, len(added))
    added[plain, np.flatnonzero(constant)[: len(plain)]] = 1
    return np.vstack([axes, added])


def _null_axes(frame: Frame, values: Vector, axes: Matrix, whole: bool) -> Array:
    """Mark the axes along which the rows vary no more than their own rounding would make them."""
    if not len(values) or frame.clears_floor(values[-1]):
        return np.zeros(len(values), bool)
    floors = frame.floor_along(axes)
    null = values <= floors
    varying = frame.squares > 0
    if whole and null.any() and frame.floor.max() > _RIVAL * np.sqrt(frame.scaled_squares[varying].min()):
        # Units must not decide the rank, so count it on columns scaled alike.
        alike = (values[:, None] * axes)[:, varying] / frame.floor[varying]
        rank = np.count_nonzero(np.linalg.svd(alike, compute_uv=False) > 1)
        null[:] = True
        null[np.argsort(-values / floors)[:rank]] = False
    return null


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The kept singular values of a frame, falling, and their axes.

    Attributes
    ----------
    values : ndarray of shape (k,)
    axes : ndarray of shape (k, d)
    null : ndarray of shape (k,)
        Marks the axes that hold nothing but the input's rounding.
    tail : ndarray or None
        The singular values that were not kept, where they were worked out. They are outside the contract.
    rank : int or None
        None where only leading components were asked for.
    solver : str
        What ran, and why.
    """

    frame: Frame
    values: Vector
    axes: Matrix
    null: Array
    tail: Vector | None
    rank: int | None
    solver: str

    @classmethod
    def of(cls, estimate: Estimate, solver: str) -> Spectrum:
        """Cut and tidy an estimate."""
        frame, count, everything = estimate.frame, estimate.count, wants_all(estimate.frame, estimate.request)
        found = estimate.values
        values, axes = found[:count], estimate.axes[:count]
        null = _null_axes(frame, values, axes, everything)
        rank = len(null) - int(np.count_nonzero(null))
        if rank < count:
            # Zeros have no axes of their own, and get ones that every solver agrees on.
            real = np.flatnonzero(~null | (values > TOLERANCES[frame.layout.dtype][1] / 2 * values[:1]))
            if estimate.request.cut.share == 1:
                count = int(np.flatnonzero(~null).max(initial=0)) + 1
                real = real[real < count]
            axes = completed(axes[real], count, frame.squares == 0)
            values = np.pad(values[real], (0, count - len(real)))
            null = np.pad(null[real], (0, count - len(real)), constant_values=True)
        tail = None
        if estimate.whole:
            tail = found[count:]
            if (missing := frame.size - count - len(tail)) > 0:
                tail = np.append(tail, np.zeros(missing))
        axes = np.ascontiguousarray(axes * axis_signs(axes, frame.layout.dtype)[:, None])
        return cls(frame, values, axes, null, tail, rank if everything else None, solver)

    def to_fields(self) -> Fields:
        return self.frame.to_fields() | {
            "singular_values": self.values,
            "components": self.axes,
            "null": self.null,
            "unkept_singular_values": self.tail,
            "rank": self.rank,
            "solver": self.solver,
        }

    @classmethod
    def from_record(cls, record: Record, layout: Layout) -> Spectrum:
        return cls(
            Frame.from_record(record, layout),
            record.array("singular_values", "k"),
            record.array("components", "k d"),
            record.array("null", "k", kind="b"),
            record.array("unkept_singular_values", "*", None),
            record.value("rank", int, None),
            record.value("solver", str),
        )

    @property
    def variances(self) -> Vector:
        return self.values**2 / self.frame.degrees

    @property
    def shares(self) -> Vector:
        """Each kept component's share of the total variance."""
        return self.values**2 / (self.frame.total or 1.0)

    @property
    def noise_variance(self) -> float:
        """The mean variance of the directions that were not kept: zero where they hold only rounding."""
        frame, others = self.frame, self.frame.layout.width - len(self.values)
        residual = frame.total - self.values @ self.values if self.tail is None else self.tail @ self.tail
        if (
            not others
            or self.null.any()
            or residual <= max(float(frame.floor @ frame.floor), ROUNDING[FLOAT64] * frame.total)
        ):
            return 0.0
        return float(residual) / frame.degrees / others

    def cut(self, cut: Cut, values: Vector) -> Spectrum:
        """Keep fewer. For a share of the singular values, ``values`` must hold them all."""
        kept = len(self.values)
        if cut.share is None:
            count = cut.count or kept
        elif cut.share == 1 and self.rank is not None:
            count = max(self.rank, 1)
        else:
            count = min(cut.reached(values, values.sum() if cut.power == 1 else self.frame.total), self.frame.size)
        if count > kept:
            raise InputError(f"That needs more than the {kept:,} components that were found.")
        tail = None if self.tail is None else np.append(self.values[count:], self.tail)
        return replace(self, values=self.values[:count], axes=self.axes[:count], null=self.null[:count], tail=tail)

    def stretched(self, spreads: Vector) -> Projection:
        """Return the projection whose scores are divided by ``spreads``. A spread of zero gives a score of zero."""
        forward = self.frame.map_in(self.axes.T * reciprocal(spreads))
        return Projection(forward, self.frame.map_out(spreads[:, None] * self.axes))

    def facts(self) -> list[str]:
        rank = [] if self.rank is None else [f"Rank {self.rank:,} of {self.frame.layout.width:,} columns."]
        return [*rank, f"Solved by {self.solver}."]
