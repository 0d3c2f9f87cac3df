"""Turn loadings towards simple structure. Every criterion goes through Jennrich's gradient projection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from isotrope.compute.threads import spans
from isotrope.core.arrays import FLOAT32, Array, Matrix, Vector
from isotrope.core.spectrum import axis_signs

# A loss to minimise, and its gradient, for loadings whose last two axes are variables and factors.
Criterion: TypeAlias = Callable[[Array], tuple[Array, Array]]

# Keeps geomin's logarithm finite; the value of Browne (2001) and GPArotation.
GEOMIN_DELTA = 0.01
# The power of promax's target, as in R.
PROMAX_POWER = 4
# The projected gradient, as a share of the squared loadings, at which a loss stops changing in float64.
TOLERANCE = 1e-7
# At this share a loss is good to about eight digits, which is enough to choose among the starts.
ROUGH_TOLERANCE = 1e-5
# Typical starts need under a hundred trials.
MOST_TRIALS = 4000
# A step this short that still does not help is lost in rounding.
SHORTEST_STEP = 1e-12
# A later start must win by more than that error, so that the seed does not choose between equal answers.
CLEARLY_BETTER = 1e-7
# Starts descend side by side, which saves calls, in groups whose loadings take a few megabytes.
GROUP_CELLS = 2**18


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("...ij,...ij", left, right)


def varimax(loadings: Array) -> tuple[Array, Array]:
    squares = loadings**2
    shortfalls = np.subtract(squares.mean(axis=-2, keepdims=True), squares, out=squares)
    return -_dot(shortfalls, shortfalls) / 4, loadings * shortfalls


def quartimax(loadings: Array) -> tuple[Array, Array]:
    squares = loadings**2
    return -_dot(squares, squares) / 4, -loadings * squares


def quartimin(loadings: Array) -> tuple[Array, Array]:
    squares = loadings**2
    others = squares.sum(axis=-1, keepdims=True) - squares
    return _dot(squares, others) / 4, loadings * others


def geomin(loadings: Array) -> tuple[Array, Array]:
    padded = loadings**2 + GEOMIN_DELTA
    means = np.exp(np.log(padded).mean(axis=-1, keepdims=True))
    return means.sum(axis=(-2, -1)), loadings / padded * (means * (2 / loadings.shape[-1]))


@dataclass(frozen=True)
class Rotation:
    """A criterion, whether its factors may correlate, and whether it gets Kaiser's normalisation by default."""

    criterion: Criterion
    oblique: bool
    kaiser: bool


ROTATIONS = {
    "varimax": Rotation(varimax, oblique=False, kaiser=True),
    "quartimax": Rotation(quartimax, oblique=False, kaiser=False),
    "promax": Rotation(varimax, oblique=False, kaiser=True),  # Varimax first, then `_promax`.
    "oblimin": Rotation(quartimin, oblique=True, kaiser=False),
    "geomin": Rotation(geomin, oblique=True, kaiser=False),
}


@dataclass(frozen=True, eq=False)
class Rotated:
    """Pattern loadings P and factor correlations C, with P C Pt equal to the unrotated L Lt.

    The columns of ``axes`` are the new factors in terms of the old, so that L is P times their transpose.
    """

    pattern: Matrix
    correlation: Matrix
    axes: Matrix
    converged: bool = True

    @classmethod
    def unrotated(cls, loadings: Matrix) -> Rotated:
        return cls(loadings.copy(), np.eye(loadings.shape[1]), np.eye(loadings.shape[1]))

    def in_order(self) -> Rotated:
        """Sort factors by the variance that they explain, and make each one's largest loading positive."""
        order = np.argsort(-explained_variances(self.pattern, self.correlation), kind="stable")
        signs = axis_signs(self.pattern.T[order], FLOAT32)
        correlation = self.correlation[np.ix_(order, order)] * np.outer(signs, signs)
        return Rotated(self.pattern[:, order] * signs, correlation, self.axes[:, order] * signs, self.converged)


def explained_variances(pattern: Matrix, correlation: Matrix) -> Vector:
    """Share the common variance among factors that may correlate, as psych does."""
    return np.sum(pattern * (pattern @ correlation), axis=0)


def rotate(loadings: Matrix, name: str, kaiser: bool | None, n_starts: int, rng: np.random.Generator) -> Rotated:
    """Return the best rotation found from the loadings as they are and from ``n_starts - 1`` random turns."""
    rotation, found = ROTATIONS[name], Rotated.unrotated(loadings)
    live = np.flatnonzero(loadings.any(axis=0))  # An empty factor would make an oblique turn singular.
    if len(live) < 2:
        return found
    loadings = loadings[:, live]
    weighted = loadings
    if rotation.kaiser if kaiser is None else kaiser:
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        weighted = loadings / np.where(lengths > 0, lengths, 1)

    k = len(live)
    starts = np.concatenate([np.eye(k)[None], np.linalg.qr(rng.standard_normal((n_starts - 1, k, k)))[0]])
    axes, converged = _best_axes(np.asfortranarray(weighted), rotation, starts)
    if name == "promax":
        axes = axes @ _promax(loadings @ axes)
    found.pattern[:, live], found.axes[np.ix_(live, live)] = loadings @ np.linalg.inv(axes).T, axes
    if rotation.oblique or name == "promax":
        found.correlation[np.ix_(live, live)] = axes.T @ axes
        np.fill_diagonal(found.correlation, 1)
    return replace(found, converged=converged)


def _promax(loadings: Matrix) -> Matrix:
    """Return the unit axes that bring varimax loadings closest to a power of themselves."""
    target = loadings * np.abs(loadings) ** (PROMAX_POWER - 1)
    axes = np.linalg.inv(np.linalg.lstsq(loadings, target / np.linalg.norm(target, axis=0))[0]).T
    return axes / np.linalg.norm(axes, axis=0)


def _best_axes(loadings: Matrix, rotation: Rotation, starts: Array) -> tuple[Matrix, bool]:
    """Descend roughly from every start, and finish from the best. Return the axes, and whether they settled."""
    groups = spans(len(starts), 1 + len(starts) * loadings.size // GROUP_CELLS)
    found = [_descend(loadings, rotation, starts[group], ROUGH_TOLERANCE) for group in groups]
    axes, losses = (np.concatenate([each[part] for each in found]) for part in (0, 1))
    best = np.argmax(losses <= losses.min() + CLEARLY_BETTER * abs(losses.min()))
    axes, _, settled = _descend(loadings, rotation, axes[[best]], TOLERANCE)
    return axes[0], settled


def _position(loadings: Matrix, rotation: Rotation, near: Array) -> tuple[Array, Vector, Array]:
    """Move each of a stack to the nearest allowed axes. Return those, the loss, and its gradient among allowed axes."""
    if rotation.oblique:
        axes = near / np.linalg.norm(near, axis=1, keepdims=True)
        inverse = np.linalg.inv(axes)
    else:
        # Any nearby rotation serves, and Cholesky's is the cheapest.
        inverse = np.linalg.inv(np.linalg.cholesky(near.mT @ near)) @ near.mT
        axes = inverse.mT
    pattern = (inverse.reshape(-1, near.shape[1]) @ loadings.T).reshape(*near.shape[:2], -1)
    loss, slope = rotation.criterion(pattern.mT)
    turn = pattern @ slope
    if not rotation.oblique:
        return axes, loss, axes @ (turn - turn.mT) / 2
    gradient = -(turn @ inverse).mT
    return axes, loss, gradient - axes * np.sum(axes * gradient, axis=1, keepdims=True)


def _descend(loadings: Matrix, rotation: Rotation, starts: Array, tolerance: float) -> tuple[Array, Vector, bool]:
    """Return where a stack of starts end, their losses, and whether all have settled."""
    axes, loss, gradient = _position(loadings, rotation, starts)
    flat, rates = tolerance * _dot(loadings, loadings), np.full(len(starts), np.inf)
    for _ in range(MOST_TRIALS):
        steepness = np.sqrt(_dot(gradient, gradient))
        moving = np.flatnonzero((steepness > flat) & (rates * np.maximum(steepness, flat) > SHORTEST_STEP))
        if not len(moving):
            return axes, loss, True
        rate, here, slope = np.minimum(rates[moving], 1 / steepness[moving]), axes[moving], gradient[moving]
        there, new_loss, new_slope = _position(loadings, rotation, here - rate[:, None, None] * slope)
        # Barzilai and Borwein's rate: the inverse of the curvature along the step just taken.
        change = new_slope - slope
        curvature = _dot(there - here, change)
        onward = np.divide(curvature, _dot(change, change), out=2 * rate, where=curvature > 0)
        better = new_loss < loss[moving]
        rates[moving], moved = np.where(better, onward, rate / 2), moving[better]
        axes[moved], loss[moved], gradient[moved] = there[better], new_loss[better], new_slope[better]
    return axes, loss, False
