"""A Gaussian with given variances along some axes, and one variance along all other directions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT32, Matrix, Vector, column_squares
from isotrope.core.resources import require_room
from isotrope.core.spectrum import complete_basis
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.passes.residuals import project, squared_distances
from isotrope.sources.block import Block

# A row has left the data's span once it is this many times further off than rounding could take it.
_OFF_THE_SPAN = 10.0
# Projecting a row on an axis in float64 leaves about this share of its length behind.
_PROJECTION_ERROR = 1e-15


@dataclass(frozen=True, eq=False)
class Gaussian:
    """``variances`` are all above zero. Where ``rest`` is zero, the distribution lies within the axes' span."""

    standardization: Standardization
    axes: Matrix
    variances: Vector
    rest: float

    @cached_property
    def rounding(self) -> float:
        """The squared distance from the span within which a row is still on it."""
        standardization = self.standardization
        # Beside a constant column, this is the only rounding. Graded rows are projected twice, which squares it.
        leak = (len(self.axes) * _PROJECTION_ERROR**2) ** (1 + standardization.is_graded) * standardization.total
        if standardization.schema.dtype == FLOAT32 and standardization.scale is None:
            # A negligible direction is null, and so outside the span, though it holds more than rounding.
            leak += (
                (standardization.schema.width - len(self.axes)) * TOLERANCES[FLOAT32][1] ** 2 * standardization.total
            )
        return _OFF_THE_SPAN**2 * (standardization.residual_tolerance(self.axes) + leak) / standardization.centre.count

    def covariance(self) -> Matrix:
        return self._matrix(self.variances, self.rest, 1)

    def precision(self) -> Matrix:
        return self._matrix(1 / self.variances, self.rest and 1 / self.rest, -1)

    def _matrix(self, along_axes: Vector, elsewhere: float, power: int) -> Matrix:
        width = self.standardization.schema.width
        require_room(2 * width**2, f"A {width:,} x {width:,} matrix", "Work with the components.")
        units = 1.0 if self.standardization.scale is None else self.standardization.scale**power
        axes = self.axes
        if elsewhere and self.standardization.is_graded:
            # Taking the axes' part from a multiple of the identity would cancel, so the other axes are spelt out.
            others = complete_basis(axes, width, column_squares(axes) == 0)[len(axes) :]
            axes = np.vstack([axes, others - others @ axes.T @ axes])
            along_axes, elsewhere = np.pad(along_axes, (0, len(others)), constant_values=elsewhere), 0.0
        axes = axes * units
        matrix = (axes * (along_axes - elsewhere)[:, None]).T @ axes
        matrix.flat[:: width + 1] += elsewhere * units**2
        return matrix

    def _distances(self, block: Block, with_q: bool = True) -> Iterator[tuple[slice, Vector, Vector]]:
        """Yield Hotelling's T2 along the axes, and the squared distance Q from their span."""
        inverse = block.send(1 / self.variances)
        measure = (
            squared_distances if with_q and len(self.axes) < block.width else partial(project, with_residuals=False)
        )
        for rows, scores, q in measure(self.standardization, self.axes, block):
            t2 = block.fetch((scores * scores) @ inverse)
            q = np.zeros_like(t2) if q is None else q
            if not np.isfinite(t2 + q).all():
                block.refuse()
            yield rows, t2, q

    @np.errstate(all="ignore")
    def distances(self, block: Block, out: Any) -> None:
        """Write T2, and Q too if ``out`` has a second column."""
        for rows, *found in self._distances(block, with_q=out.shape[1] > 1):
            block.store(out, rows, np.column_stack(found[: out.shape[1]]))

    @np.errstate(all="ignore")
    def contributions(self, block: Block, out: Any) -> None:
        """Write each column's part of T2, and then each one's part of Q: twice as many numbers as there are columns.

        T2 is the squared length of the whitened scores, which stays the same when they are turned back to the columns.
        """
        width = block.width
        to_columns = block.send(self.axes / np.sqrt(self.variances)[:, None])
        for rows, scores, residuals in project(self.standardization, self.axes, block, len(self.axes) < width):
            t2 = block.fetch(scores @ to_columns) ** 2
            parts = np.hstack([t2, np.zeros_like(t2) if residuals is None else block.fetch(residuals) ** 2])
            if not np.isfinite(parts).all():
                block.refuse()
            block.store(out, rows, parts)

    @np.errstate(all="ignore")
    def log_density(self, block: Block, out: Any) -> None:
        standardization, others = self.standardization, self.standardization.schema.dimensions - len(self.axes)
        constant = np.log(2 * math.pi * self.variances).sum() + (
            others * math.log(2 * math.pi * self.rest) if self.rest else 0
        )
        constant += 0 if standardization.scale is None else 2 * np.log(standardization.scale).sum()
        for rows, t2, q in self._distances(block):
            outside = q / self.rest if self.rest else np.where(q > self.rounding * (1 + t2), np.inf, 0)
            block.store(out, rows, -(constant + t2 + outside)[:, None] / 2)
