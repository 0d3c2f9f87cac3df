"""The two losses that ICA minimises, as gradients and curvatures for a step from W to about (I + step) W.

A component's sign is +1 where it is super-Gaussian and -1 where it is sub-Gaussian.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from isotrope.compute.threads import cached_job
from isotrope.core.arrays import Matrix, Vector
from isotrope.methods.ica.sums import ScoreSums, WhiteRows

# A pair of near-Gaussian components is almost flat, and Newton's step along it would be wild.
LEAST_CURVATURE = 0.01


@dataclass(frozen=True, eq=False)
class Point:
    """An unmixing matrix for whitened rows, and what a pass over them found there."""

    rows: WhiteRows
    unmixing: Matrix
    sums: ScoreSums

    @classmethod
    def at(cls, rows: WhiteRows, unmixing: Matrix, with_curvatures: bool = False) -> Point:
        return cls(rows, unmixing, rows.scores(unmixing, with_curvatures))

    @cached_job
    def contrasts(self) -> Vector:
        """Costs a pass of its own, which most points never need."""
        return self.rows.contrasts(self.unmixing)

    @property
    def products(self) -> Matrix:
        return self.sums.products / self.rows.count

    @property
    def slopes(self) -> Vector:
        return self.sums.slopes / self.rows.count

    @property
    def curvatures(self) -> Matrix:
        return self.sums.curvatures / self.rows.count

    @property
    def variances(self) -> Vector:
        return np.vecdot(self.unmixing, self.unmixing)

    @property
    def signs(self) -> Vector:
        # By Stein's lemma the two sides are equal for a Gaussian.
        return np.where(self.slopes * self.variances >= self.products.diagonal(), 1.0, -1.0)


class Objective(Protocol):
    def loss(self, point: Point, signs: Vector) -> float: ...

    def gradient(self, point: Point, signs: Vector) -> Matrix: ...

    def solve(self, point: Point, signs: Vector, gradient: Matrix) -> Matrix:
        """Divide a gradient by the Hessian, leaving out the terms that tie one pair of components to another."""

    def path(self, step: Matrix) -> tuple[Matrix, Matrix]:
        """Return what a step multiplies W by, and the step that would carry on along the same path from there."""


class Orthogonal:
    """The signed contrast, summed over uncorrelated sources. FastICA's fixed points are its stationary points."""

    def loss(self, point: Point, signs: Vector) -> float:
        return float(signs @ point.contrasts)

    def gradient(self, point: Point, signs: Vector) -> Matrix:
        signed = signs[:, None] * point.products
        return (signed - signed.T) / 2

    def solve(self, point: Point, signs: Vector, gradient: Matrix) -> Matrix:
        signed = signs[:, None] * (point.curvatures - point.products.diagonal()[:, None])
        return gradient / np.maximum((signed + signed.T) / 2, LEAST_CURVATURE)

    def path(self, step: Matrix) -> tuple[Matrix, Matrix]:
        # Cayley's transform of an antisymmetric matrix is exactly a rotation.
        identity = np.eye(len(step))
        inverse = np.linalg.inv(identity - step / 2)
        return 2 * inverse - identity, inverse @ step @ inverse.T


class Unconstrained:
    """The negative log likelihood, with score G'(y) for a super-Gaussian source and y - G'(y) for the others."""

    def loss(self, point: Point, signs: Vector) -> float:
        return signs @ point.contrasts + (signs < 0) @ point.variances / 2 - np.linalg.slogdet(point.unmixing)[1]

    def gradient(self, point: Point, signs: Vector) -> Matrix:
        covariance = point.unmixing @ point.unmixing.T
        return signs[:, None] * point.products + (signs < 0)[:, None] * covariance - np.eye(len(signs))

    def solve(self, point: Point, signs: Vector, gradient: Matrix) -> Matrix:
        # Entries (i, j) and (j, i) share the block [[h_ij, 1], [1, h_ji]], lifted here to be positive definite.
        h = signs[:, None] * point.curvatures + np.outer(signs < 0, point.variances)
        least = (h + h.T - np.hypot(h - h.T, 2)) / 2
        lifted = h + np.maximum(LEAST_CURVATURE - least, 0)
        step = (lifted.T * gradient - gradient.T) / (lifted * lifted.T - 1)
        np.fill_diagonal(step, gradient.diagonal() / (h.diagonal() + 1))
        return step

    def path(self, step: Matrix) -> tuple[Matrix, Matrix]:
        # A straight line: a curve would leak a little of the largest outliers into every source.
        turn = np.eye(len(step)) + step
        return turn, step @ np.linalg.inv(turn)
