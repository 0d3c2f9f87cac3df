"""Leading eigenpairs of a symmetric operator, by block Lanczos with restarts. Vectors are rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, SupportsInt

import numpy as np

from isotrope.compute.threads import single_threaded_blas, times
from isotrope.core.arrays import Matrix, Vector
from isotrope.solvers.basis import Basis

# A basis this small costs next to nothing, and a flat spectrum needs its length.
_SMALLEST_BASIS = 128
# Residuals below this share of the largest value may be the basis's own rounding, which no pass takes out.
_OWN_ROUNDING = 1e-12
# Give up after this many Rayleigh-Ritz steps in which the residual has not halved, and report it as it stands.
_MAX_STALLED_STEPS = 1000
# The same, once the residual is below _OWN_ROUNDING.
_MAX_STALLED_AT_ROUNDING = 4
# Values within this many error bars may be copies of one. Further apart, a missed one shows in the residuals.
_ALIKE = 30
# To tell crowded values from copies, residuals are taken down to as little as this share of what is allowed.
_TIGHTEST = 0.01
# The chance that one search misses an eigenvalue above those that it returns. A fit makes at most a few searches.
MISS_CHANCE = 1e-7
# An eigenvalue may be off by twice rtol. Iteration gets this much of that, and rounding the rest.
MARGIN = 1.6
# A Ritz value within this many margins above the last wanted one could be a copy of a missed eigenvalue. Each such
# value leaves one starting vector fewer to reveal that eigenvalue.
_NEAR_THE_CUT = 3
# At this many blocks, orthogonalization costs more than a longer basis gains. A thick restart then keeps half of it.
MOST_BLOCKS = 4
# Each pass costs as much as this many more vectors would: the rows are read whatever the block's size.
PASS_OVERHEAD = 10
# Iteration takes about this share of the passes that Chebyshev's bound gives. The bound supposes that the spectrum is
# dense below the gap, and that no vector finishes early.
_SHARE_OF_BOUND = 0.65
# A Rayleigh-Ritz step on a basis of m vectors costs this times m ** 3 float32 multiply-adds.
RAYLEIGH_RITZ_COST = 25
# The costs of orthogonalizing one entry of a new vector against one basis vector, and of a pass's calls into NumPy.
_ORTHOGONAL_COST, _CALLS = 6, 1e7
# Finding k pairs with blocks of b vectors takes about 2.5 k + 6 b products, plus PASS_OVERHEAD for each pass. The total
# is least when b is about this times sqrt(k).
_STEP_FACTOR = 1.6
# How many leading eigenvalues `likely_count` extrapolates from.
FIRST_GUESS = 24
# It stops when each residual is under rtol times its value plus atol times the largest: three or four passes.
_GUESS_RTOL, _GUESS_ATOL = 0.15, 1e-10


class Ritz(NamedTuple):
    """A block of approximate eigenpairs, falling. A true eigenvalue lies within ``errors`` of each value."""

    values: Vector
    vectors: Matrix
    errors: Vector

    def first(self, count: int) -> Ritz:
        whole = count >= len(self.values)
        return self if whole else Ritz(self.values[:count], self.vectors[:count], self.errors[:count])


@dataclass(frozen=True)
class BlockLanczos:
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

        A block of b vectors can find at most b copies of a repeated eigenvalue. So if some value appears more than
        b / 2 times, the search is run again from all the vectors. One that ``allowed`` ends early has infinite errors.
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
        complete = len(found.values) == len(start) and len(limits) == count
        if complete and _closest(found.values, found.errors[:count], copies) > _ALIKE:
            return found
        return self.from_block(start)

    def from_block(self, start: Matrix) -> Ritz | None:
        """Iterate on all of some standard Gaussian vectors, which takes the fewest passes."""
        return self._iterate(start, len(start), 0)

    def _iterate(self, start: Matrix, size: int, first_ritz_step: int) -> Ritz | None:
        """Return ``size`` pairs. No Rayleigh-Ritz step is taken until ``first_ritz_step`` vectors have been used."""
        width = start.shape[1]
        basis_size = min(max(MOST_BLOCKS * size, _SMALLEST_BASIS), width)
        basis = Basis(start, start[:0] if self.locked is None else self.locked, basis_size)
        step = basis.waiting
        restart_rounding = np.zeros(size)
        spent = 0
        best, stalled = math.inf, 0
        while True:
            spent += self._advance(basis, step, first_ritz_step, basis_size)
            projected = basis.images[: basis.used, : basis.used]
            values, coefficients = np.linalg.eigh(projected, "U")
            values, coefficients = values[::-1], coefficients.T[::-1].copy()
            leading = coefficients[:size]
            # Within the basis an exact operator leaves no residual, so what is there measures its rounding.
            rounding = np.linalg.norm(leading @ projected - values[:size, None] * leading, axis=1)
            residuals = leading @ basis.images[: basis.used, basis.used : basis.known]
            norms = np.linalg.norm(residuals, axis=1)

            # `excess` is each residual over its limit, and `worst` the largest wanted residual that is over it.
            worst = miss_error = 0.0
            if basis.waiting:
                limits = self.allowed(values[:size] * self.unit) / self.unit
                count = len(limits)
                excess = norms / np.append(limits, np.full(len(norms) - count, limits[-1]))
                worst = norms[:count].max(where=excess[:count] > 1, initial=0)
                if not worst and (ratio := self._miss_ratio(basis, values, coefficients, limits, len(start))) > 1:
                    worst = miss_error = ratio * limits[-1]
                    excess.fill(ratio)
            best, stalled = (worst, 0) if worst < best / 2 else (best, stalled + 1)
            at_rounding = worst < _OWN_ROUNDING * abs(values[0])
            if not worst or stalled > (_MAX_STALLED_AT_ROUNDING if at_rounding else _MAX_STALLED_STEPS):
                errors = norms + miss_error + np.hypot(rounding, restart_rounding[: len(norms)])
                return Ritz(values[:size] * self.unit, times(leading, basis.vectors[: basis.used]), errors * self.unit)

            unfinished = np.argsort(-excess)[: in_whole_vectors(np.count_nonzero(excess > 1))]
            step = min(len(unfinished), basis.waiting)
            remaining = (step + PASS_OVERHEAD) * passes_left(values, count, len(norms), excess[:count].max())
            # Work already done cannot be won back, so only the part of it beyond half the budget counts.
            if basis.used > size and remaining + max(spent - self.budget / 2, 0) > self.budget:
                return None
            if step < basis.waiting:
                basis.rotate_towards(residuals[unfinished])
            if basis.used + step > basis_size:
                kept = min(max(basis_size // 2, size), basis_size - step)
                basis.restart(values, coefficients, kept)
                restart_rounding = np.hypot(rounding, restart_rounding)

    def _miss_ratio(self, basis: Basis, values: Vector, coefficients: Matrix, limits: Vector, n_starts: int) -> float:
        """Return a ratio that is above 1 while an eigenvalue may still have been missed.

        It is the most that the starting vectors can have along a missed eigenvector, over the least that random
        vectors are likely to have along any direction.
        """
        if math.inf in (self.margin, limits[-1]):
            return 0
        last = values[len(limits) - 1]
        margin = max(self.margin * abs(last), limits[-1])
        above = (values[: len(limits)] - last) / margin
        dof = max(n_starts - int(np.count_nonzero((above > 0.5) & (above < _NEAR_THE_CUT))), 1)
        # A complex point keeps that distance from every Ritz value, and gives a larger bound than last + margin.
        return basis.missed_length(values, coefficients, complex(last, margin)) / shortest_gaussian(dof)

    def _advance(self, basis: Basis, step: int, least: int, basis_size: int) -> int:
        """Grow the basis until a Rayleigh-Ritz step is worth its cost. Return the work done, counted in vectors."""
        spent = 0
        while True:
            basis.grow(lambda rows: self.apply(rows) / self.unit, step)
            spent += step + PASS_OVERHEAD
            step = min(step, basis.waiting)
            due = basis.used >= least and spent * self.cost >= RAYLEIGH_RITZ_COST * basis.used**3
            if due or not step or basis.used + step > basis_size:
                return spent


def shortest_gaussian(dof: int) -> float:
    """Return a length that a standard Gaussian vector falls short of with at most the `MISS_CHANCE`."""
    return math.sqrt(2) * math.exp((math.log(MISS_CHANCE) + math.lgamma(dof / 2 + 1)) / dof)


def _closest(values: Vector, errors: Vector, run: int) -> float:
    """Return the range of the tightest cluster of ``run`` neighbouring values, in units of its widest error bar."""
    runs = np.arange(len(errors) - run + 1)[:, None] + np.arange(run)
    bars = errors[runs].max(axis=1) + np.finfo(float).eps * abs(values[0]) + np.finfo(float).tiny
    return float((np.ptp(values[runs], axis=1) / bars).min(initial=np.inf))


def block_size(count: int) -> int:
    """Return a block with spare vectors, which widen the gap that sets the rate."""
    return in_whole_vectors(count + max(4, count // 8))


def step_size(count: int) -> int:
    """Return how few random vectors to start from: fewer need fewer products in all, but more passes."""
    return in_whole_vectors(_STEP_FACTOR * math.sqrt(count))


def usual_passes(count: int, rtol: float) -> float:
    """Estimate the passes that a block of `step_size` vectors needs, where the spectrum falls as a power."""
    return 2 * count / step_size(count) + 3 - math.log10(rtol)


def in_whole_vectors(count: SupportsInt) -> int:
    """Round up to fill the processor's vector registers, which costs no more than leaving them part empty."""
    return -(-int(count) // 8) * 8


def orthogonalization_cost(count: int, step: int, width: int) -> float:
    """Estimate a pass's work on the basis, in float32 multiply-adds: keeping it orthogonal, and its eigenproblem."""
    basis_size = MOST_BLOCKS * block_size(count)
    return _CALLS + step * basis_size * (_ORTHOGONAL_COST * width + RAYLEIGH_RITZ_COST * basis_size / 2)


def passes_left(values: Vector, count: int, size: int, worst: float) -> float:
    """Apply Chebyshev's rate to the gap between the last wanted value and the last that the block covers."""
    gap = values[count - 1] / max(values[size - 1], np.finfo(float).eps * values[0], np.finfo(float).tiny) - 1
    return _SHARE_OF_BOUND * math.log(worst) / math.acosh(1 + 2 * max(gap, 1e-6))


def likely_count(apply: Callable[[Matrix], Matrix], start: Matrix, total: float, share: float) -> int:
    """Guess how many eigenvalues reach ``share`` of the ``total``, from a rough solve. It tends to be a little high."""

    def allowed(values: Vector) -> Vector:
        return _GUESS_RTOL * abs(values) + _GUESS_ATOL * values[0]

    with single_threaded_blas():
        found = BlockLanczos(apply, math.inf, allowed, unit=total or 1.0).from_block(start)
    assert found
    values = found.values[:FIRST_GUESS]
    left, wanted = total - values.sum(), total * (1 - share)
    if left <= wanted or values[-1] <= 0:
        return min(int(values.cumsum().searchsorted(share * total)) + 2, len(values))
    # What is left over is taken to go on falling as a power of the count, as it does here.
    power = len(values) * values[-1] / left
    return int(len(values) * math.exp(min(math.log(left / wanted) / power, math.log(start.size)))) + 2
