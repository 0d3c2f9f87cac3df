"""Leading eigenpairs of a symmetric operator, by block Lanczos with restarts. Vectors are rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from isotrope.core.arrays import Matrix, Vector
from isotrope.kernels.pool import times
from isotrope.solvers.basis import Basis
from isotrope.solvers.effort import LOOK_COST, MOST_BLOCKS, PASS_OVERHEAD, in_whole_vectors, passes_left, step_size

# A basis this small costs next to nothing, and a flat spectrum needs its length.
_LEAST_ROOM = 128
# Residuals below this share of the largest value may be the basis's own rounding, which no pass takes out.
_OWN_ROUNDING = 1e-12
# Looks without the residual halving, after which it is reported as it stands: down there, and anywhere.
_PATIENCE_AT_ROUNDING, _PATIENCE = 4, 1000
# Values within this many error bars may be copies of one. Further apart, a missed one shows in the residuals.
_ALIKE = 30
# To tell crowded values from copies, residuals are taken down to as little as this share of what is allowed.
_TIGHTEST = 0.01
# The chance that one search misses an eigenvalue above those that it returns. A fit makes at most a few searches.
MISS_CHANCE = 1e-7
# An eigenvalue may be off by twice rtol. Iteration gets this much of that, and rounding the rest.
MARGIN = 1.6
# Found values within this many margins above the last could be copies of a missed one, and use up starting vectors.
_NEAR_THE_CUT = 3


class Ritz(NamedTuple):
    """A block of approximate eigenpairs, falling. A true eigenvalue lies within ``errors`` of each value."""

    values: Vector
    vectors: Matrix
    errors: Vector

    def first(self, count: int) -> Ritz:
        return (
            self if count >= len(self.values) else Ritz(self.values[:count], self.vectors[:count], self.errors[:count])
        )


@dataclass(frozen=True)
class Search:
    """An operator, and when to stop.

    Attributes
    ----------
    apply : callable
        Returns the images of some rows, as a new array.
    cost : float
        Of one image, in float32 multiply-adds.
    allowed : callable
        Given the leading values, returns the residual that each wanted pair may have. Infinity ends the search.
    budget : float
        Counted in vectors multiplied. The search gives None as soon as finishing looks like costing more.
    locked : ndarray, optional
        Eigenvectors that have been found already, and are to be left out.
    margin : float
        The search goes on until no eigenvalue is likely to hide this share above the last wanted one. A small residual
        shows only that a value is *an* eigenvalue: on a plateau, every vector has one.
    unit : float
        About the operator's size. It is divided out, so that squaring the residuals cannot overflow.
    """

    apply: Callable[[Matrix], Matrix]
    cost: float
    allowed: Callable[[Vector], Vector]
    budget: float = math.inf
    locked: Matrix | None = None
    margin: float = math.inf
    unit: float = 1.0

    def from_random(self, start: Matrix, count: int) -> Ritz | None:
        """Find ``count`` pairs from only a few of some random vectors, which takes fewer products in all.

        A value can show no more copies than there were vectors. Where it shows over half as many, all are used.
        A search that is ended early can vouch for nothing, and its errors are infinite.
        """
        step = step_size(count)
        if step >= len(start):
            return self.from_block(start)
        copies = step // 2 + 1

        def allowed(values: Vector) -> Vector:
            limits = self.allowed(values)
            apart = _closest(values, limits, copies) / (2 * _ALIKE)
            return limits * min(max(apart, _TIGHTEST), 1)

        found = replace(self, allowed=allowed)._iterate(start[:step], len(start), 2 * count + step)
        if found is None:
            return None
        limits = self.allowed(found.values)
        if not np.isfinite(limits).all():
            return found._replace(errors=found.errors + np.inf)
        held = len(found.values) == len(start) and len(limits) == count
        return (
            found if held and _closest(found.values, found.errors[:count], copies) > _ALIKE else self.from_block(start)
        )

    def from_block(self, start: Matrix) -> Ritz | None:
        """Iterate on all of some standard Gaussian vectors, which takes the fewest passes."""
        return self._iterate(start, len(start), 0)

    def _iterate(self, start: Matrix, size: int, first_look: int) -> Ritz | None:
        width = start.shape[1]
        room = min(max(MOST_BLOCKS * size, _LEAST_ROOM), width)
        basis, rounding = Basis(start, start[:0] if self.locked is None else self.locked, room), np.zeros(size)
        step, spent, best, idle = basis.waiting, 0, math.inf, 0
        while True:
            spent += self._advance(basis, step, first_look, room)
            projected = basis.images[: basis.used, : basis.used]
            values, mixes = np.linalg.eigh(projected, "U")
            values, mixes = values[::-1], mixes.T[::-1].copy()
            leading = mixes[:size]
            # Within the basis an exact operator leaves no residual, so what is there measures its rounding.
            within = np.linalg.norm(leading @ projected - values[:size, None] * leading, axis=1)
            residuals = leading @ basis.images[: basis.used, basis.used : basis.known]
            sizes, left, doubt = np.linalg.norm(residuals, axis=1), 0.0, 0.0
            if basis.waiting:
                limits = self.allowed(values[:size] * self.unit) / self.unit
                count = len(limits)
                lag = sizes / np.append(limits, np.full(len(sizes) - count, limits[-1]))
                left = sizes[:count].max(where=lag[:count] > 1, initial=0)
                if not left and (odds := self._too_soon(basis, values, mixes, limits, len(start))) > 1:
                    left = doubt = odds * limits[-1]
                    lag.fill(odds)
            best, idle = (left, 0) if left < best / 2 else (best, idle + 1)
            if not left or idle > (_PATIENCE_AT_ROUNDING if left < _OWN_ROUNDING * abs(values[0]) else _PATIENCE):
                errors = sizes + doubt + np.hypot(within, rounding[: len(sizes)])
                return Ritz(values[:size] * self.unit, times(leading, basis.vectors[: basis.used]), errors * self.unit)
            unfinished = np.argsort(-lag)[: in_whole_vectors(np.count_nonzero(lag > 1))]
            step = min(len(unfinished), basis.waiting)
            # What is spent is gone either way, so it counts against the budget only once it is half of it.
            ahead = (step + PASS_OVERHEAD) * passes_left(values, count, len(sizes), lag[:count].max())
            if basis.used > size and ahead + max(spent - self.budget / 2, 0) > self.budget:
                return None
            if step < basis.waiting:
                basis.prefer(residuals[unfinished])
            if basis.used + step > room:
                kept = min(max(room // 2, size), room - step)
                basis.restart(values, mixes, kept)
                rounding = np.hypot(within, rounding)

    def _too_soon(self, basis: Basis, values: Vector, mixes: Matrix, limits: Vector, n_starts: int) -> float:
        """Return how many times too long the start could still be along a missed eigenvector: 1 or less will do."""
        last = values[len(limits) - 1]
        margin = max(self.margin * abs(last), limits[-1]) if self.margin < math.inf else math.inf
        if margin == math.inf:
            return 0
        above = (values[: len(limits)] - last) / margin
        dof = max(n_starts - int(np.count_nonzero((above > 0.5) & (above < _NEAR_THE_CUT))), 1)
        # A complex point keeps that distance from every Ritz value, and gives a larger bound than last + margin.
        return basis.hidden(values, mixes, complex(last, margin)) / shortest_gaussian(dof)

    def _advance(self, basis: Basis, step: int, least: int, room: int) -> int:
        """Grow the basis until a look at its eigenpairs is worth its cost. Return the vectors' worth of work done."""
        spent = 0
        while True:
            basis.grow(lambda rows: self.apply(rows) / self.unit, step)
            spent += step + PASS_OVERHEAD
            step = min(step, basis.waiting)
            due = basis.used >= least and spent * self.cost >= LOOK_COST * basis.used**3
            if due or not step or basis.used + step > room:
                return spent


def shortest_gaussian(dof: int) -> float:
    """Return a length that a standard Gaussian vector falls short of with at most the `MISS_CHANCE`."""
    return math.sqrt(2) * math.exp((math.log(MISS_CHANCE) + math.lgamma(dof / 2 + 1)) / dof)


def _closest(values: Vector, errors: Vector, run: int) -> float:
    """Return the least that a ``run`` of the values that have ``errors`` spreads over, in its widest error bar."""
    runs = np.arange(len(errors) - run + 1)[:, None] + np.arange(run)
    bars = errors[runs].max(axis=1) + np.finfo(float).eps * abs(values[0]) + np.finfo(float).tiny
    return float((np.ptp(values[runs], axis=1) / bars).min(initial=np.inf))
