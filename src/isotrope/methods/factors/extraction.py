"""Three ways to split a correlation matrix R into common and unique parts: R = L Lt + diag(uniquenesses)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.methods.factors.correlations import Correlations, WideCorrelations
from isotrope.methods.factors.fit_statistics import degrees_of_freedom

Bounds = tuple[float, float]

# A fit whose loss has stopped changing in float64 counts as converged if its gradient is below this.
ROUNDING_GRADIENT = 1e-4
# L-BFGS steps remembered. They cost nothing beside an eigendecomposition, and flat likelihoods need many.
MEMORY = 30
# Newton steps, by the Hessian's diagonal, go on while each leaves under this share of the gradient. Then L-BFGS wins.
NEWTON_GAIN = 0.4
# The likelihood is flat along a column that has a factor to itself, and Newton's step there would be wild.
LEAST_CURVATURE = 0.25
# A uniqueness within this share of the bound is at the bound.
AT_THE_BOUND = 1e-6
# Rival maxima come from weak factors that rest on a few columns. In trials, nine in ten fits that had one showed a
# column with this leverage, and a Heywood case or a last factor less than this many times as strong as the next.
HIGH_LEVERAGE, WEAK_FACTOR = 0.3, 2.0
# Past this many columns further starts take seconds, and no trial found a rival.
MOST_COLUMNS = 100
# If this many starts all end at one maximum, no more are tried.
AGREEING_STARTS = 5
# Further starts stop at this gradient, where losses closer than this are one maximum.
ROUGH_GRADIENT, SAME_LOSS = 1e-5, 1e-6


@dataclass(frozen=True)
class Limits:
    """The least uniqueness allowed, when to stop iterating, and the most starts from which to seek the maximum."""

    min_uniqueness: float
    tol: float
    max_iter: int
    n_starts: int = 1
    seed: int = 0

    def at_bound(self, uniquenesses: Vector) -> Array:
        return uniquenesses <= self.min_uniqueness * (1 + AT_THE_BOUND)


@dataclass(frozen=True, eq=False)
class Extraction:
    """Unrotated loadings, d x k, and how they were reached."""

    loadings: Matrix
    uniquenesses: Vector
    n_iter: int
    converged: bool
    beat_first_start: bool = False


class _Point(NamedTuple):
    """Where a search stands, and the best loadings there."""

    position: Vector
    loss: float
    gradient: Vector
    loadings: Matrix

    def gradient_norm(self, bounds: Bounds) -> float:
        """Return the largest entry of the gradient, once it is projected on the bounds."""
        return float(np.abs(np.clip(self.position - self.gradient, *bounds) - self.position).max())


class _Likelihood:
    """The loss as a function of log uniquenesses. Given those, the best loadings are eigenvectors."""

    def __init__(self, correlations: Correlations | WideCorrelations, k: int, limits: Limits) -> None:
        self.correlations, self.k, self.limits = correlations, k, limits
        self.bounds = (np.log(limits.min_uniqueness), 0.0)
        self.vectors: Matrix = np.eye(correlations.size, k)

    def at(self, logs: Vector) -> _Point:
        unique = np.exp(logs)
        values, self.vectors = self.correlations.scaled_eigenpairs(unique**-0.5, self.k, self.vectors)
        excess = np.maximum(values - 1, 0)
        loss = (logs + 1 / unique).sum() + (np.log1p(excess) - excess).sum()
        gradient = self.vectors**2 @ excess + 1 - 1 / unique
        return _Point(logs, loss, gradient, self.vectors * np.sqrt(np.outer(unique, excess)))

    def descend(self, unique: Vector, tol: float) -> tuple[_Point, int]:
        """Return the local minimum that these uniquenesses lead to, and the steps taken."""
        start = self.at(np.clip(np.log(unique), *self.bounds))
        return _descend(self.at, self._newton_step, start, self.bounds, tol, self.limits.max_iter)

    def _newton_step(self, here: _Point) -> Vector:
        curvature = np.maximum((1 - self._leverages()) ** 2, LEAST_CURVATURE)
        return np.log(np.maximum(1 - here.gradient / curvature, self.limits.min_uniqueness))

    def may_have_other_maxima(self, found: _Point) -> bool:
        """Say whether the maximum just found shows a sign of others, and they are worth seeking."""
        unique = np.exp(found.position)
        d = len(unique)
        if d > MOST_COLUMNS or degrees_of_freedom(d, self.k) < 0 or self._leverages().max() < HIGH_LEVERAGE:
            return False
        last, following = self.correlations.scaled_eigenpairs(unique**-0.5, self.k + 1)[0][-2:] - 1
        return bool(self.limits.at_bound(unique).any() or last < WEAK_FACTOR * following)

    def better_start(self, to_beat: float) -> Vector | None:
        """Search from random uniquenesses, and return some beside a minimum that is lower than this loss."""
        rng, limits = np.random.default_rng(self.limits.seed), self.limits
        found: list[_Point] = []
        for tried in range(1, limits.n_starts):
            if tried == AGREEING_STARTS and all(abs(point.loss - to_beat) <= SAME_LOSS for point in found):
                break
            start = rng.uniform(limits.min_uniqueness, 1, self.correlations.size)
            found.append(self.descend(start, max(limits.tol, ROUGH_GRADIENT))[0])
        best = min(found, key=lambda point: point.loss, default=None)
        # Two decimals make the final descent the same, whichever start led there.
        return np.exp(best.position.round(2)) if best and best.loss < to_beat - SAME_LOSS else None

    def _leverages(self) -> Vector:
        """Return each column's share in the factors, at the last point."""
        return np.vecdot(self.vectors, self.vectors)


def maximum_likelihood(correlations: Correlations | WideCorrelations, k: int, limits: Limits) -> Extraction:
    """Maximise the Gaussian likelihood, from random starts too if there may be several maxima."""
    likelihood = _Likelihood(correlations, k, limits)
    best, n_iter = likelihood.descend(_start(correlations, k, limits), limits.tol)
    first = best.loss
    search_on = n_iter < limits.max_iter and likelihood.may_have_other_maxima(best)
    if search_on and (start := likelihood.better_start(first)) is not None:
        best, n_iter = min((best, n_iter), likelihood.descend(start, limits.tol), key=lambda end: end[0].loss)
    fit = _extraction_at(best, n_iter, likelihood.bounds, limits)
    return replace(fit, uniquenesses=np.exp(best.position), beat_first_start=bool(best.loss < first - SAME_LOSS))


def minimum_residual(correlations: Correlations | WideCorrelations, k: int, limits: Limits) -> Extraction:
    """Minimise the sum of squared residual correlations."""

    def at(unique: Vector) -> _Point:
        loadings = _principal_axes(correlations, unique, k)
        gradient = unique + np.vecdot(loadings, loadings) - 1
        return _Point(unique, correlations.misfit(loadings, unique) / 2, gradient, loadings)

    bounds, start = (limits.min_uniqueness, 1.0), at(_start(correlations, k, limits))
    # With many columns for each factor, the Hessian is close to the identity.
    best, n_iter = _descend(at, lambda here: -here.gradient, start, bounds, limits.tol, limits.max_iter)
    return _capped(_extraction_at(best, n_iter, bounds, limits))


def principal_axis(correlations: Correlations | WideCorrelations, k: int, limits: Limits) -> Extraction:
    """Put the communalities on the diagonal and take principal axes, until the communalities settle."""
    unique, change, n_iter = _start(correlations, k, limits), np.inf, 0
    while change > limits.tol and n_iter < limits.max_iter:
        loadings = _principal_axes(correlations, unique, k)
        previous, unique = unique, np.maximum(1 - np.sum(loadings**2, axis=1), limits.min_uniqueness)
        change, n_iter = np.abs(unique - previous).max(), n_iter + 1
    return _capped(Extraction(loadings, unique, n_iter, bool(change <= limits.tol)))


EXTRACTIONS: dict[str, Callable[..., Extraction]] = {
    "ml": maximum_likelihood,
    "minres": minimum_residual,
    "paf": principal_axis,
}


def _start(correlations: Correlations | WideCorrelations, k: int, limits: Limits) -> Vector:
    if correlations.inverse is not None:
        # Joreskog's start: a little under the variance that the other columns cannot predict.
        unique = (1 - k / (2 * correlations.size)) / correlations.inverse.diagonal()
    else:
        values, vectors = correlations.scaled_eigenpairs(np.ones(correlations.size), k)
        unique = 1 - vectors**2 @ values
    return np.clip(unique, limits.min_uniqueness, 1)


def _principal_axes(correlations: Correlations | WideCorrelations, unique: Vector, k: int) -> Matrix:
    values, vectors = correlations.reduced_eigenpairs(unique, k)
    return vectors * np.sqrt(np.maximum(values, 0))


def _capped(fit: Extraction) -> Extraction:
    """Shorten the rows of a Heywood case, to which least squares gives more than all of their variance."""
    common = np.sum(fit.loadings**2, axis=1)
    room = 1 - fit.uniquenesses
    shrink = np.sqrt(np.divide(room, common, out=np.ones_like(room), where=common > room))
    return replace(fit, loadings=fit.loadings * shrink[:, None])


def _descend(
    at: Callable[[Vector], _Point],
    newton_step: Callable[[_Point], Vector],
    here: _Point,
    bounds: Bounds,
    tol: float,
    max_iter: int,
) -> tuple[_Point, int]:
    """Take Newton steps for as long as they gain quickly, then run L-BFGS-B. Return the end, and the steps taken."""
    n_iter = 0
    while here.gradient_norm(bounds) > tol and n_iter < max_iter:
        there = at(np.clip(here.position + newton_step(here), *bounds))
        if there.gradient_norm(bounds) > NEWTON_GAIN * here.gradient_norm(bounds):
            here, steps = _minimise(at, here, bounds, tol, max_iter - n_iter)
            return here, n_iter + steps
        here, n_iter = there, n_iter + 1
    return here, n_iter


def _minimise(
    at: Callable[[Vector], _Point], start: _Point, bounds: Bounds, tol: float, max_iter: int
) -> tuple[_Point, int]:
    """Run L-BFGS-B, and return where it ends and its steps."""
    from scipy.optimize import minimize

    last = start

    def visit(position: Vector) -> tuple[float, Vector]:
        nonlocal last
        if not np.array_equal(position, last.position):
            last = at(position.copy())
        return last.loss, last.gradient

    options = {"gtol": tol, "ftol": 0, "maxiter": max_iter, "maxfun": np.inf, "maxcor": MEMORY}
    best = minimize(
        visit, start.position, jac=True, method="L-BFGS-B", bounds=[bounds] * len(start.position), options=options
    )
    visit(best.x)
    return last, best.nit


def _extraction_at(point: _Point, n_iter: int, bounds: Bounds, limits: Limits) -> Extraction:
    enough = limits.tol if n_iter >= limits.max_iter else max(limits.tol, ROUNDING_GRADIENT)
    return Extraction(point.loadings, point.position, max(n_iter, 1), point.gradient_norm(bounds) <= enough)
