"""A correlation matrix as the extraction methods see it: whole, or as a root when there are more columns than rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isotrope.compute import threads
from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.truncation import Truncation
from isotrope.solvers.eigh import MatrixError, eigenpairs
from isotrope.solvers.estimate import Request

# A column is a combination of the others, but for rounding, when they leave only this share of its variance.
SINGULAR = 1e-11
# LAPACK is as quick as iteration on a smaller matrix than this, or with fewer columns than this for each vector.
ITERATED_FROM, COLUMNS_PER_VECTOR = 100, 8
# A relative residual that moves the likelihood's gradient by far less than any tolerance.
RESIDUAL_TOLERANCE = 1e-12
# Iteration that shrinks the residual by less than this in a round would lose to LAPACK.
LEAST_GAIN = 4

_REQUEST = Request(Truncation())


def leading_eigenpairs(matrix: Matrix, count: int) -> tuple[Vector, Matrix]:
    """Return the largest eigenvalues, falling, and their vectors as columns. Zeros make up any shortfall."""
    size = len(matrix)
    found = eigenpairs(matrix, MatrixError(np.zeros(size)), min(count, size), RESIDUAL_TOLERANCE, _REQUEST).first(count)
    values, vectors = np.zeros(count), np.zeros((size, count))
    values[:size], vectors[:, :size] = found.values, found.vectors.T
    return values, vectors


def _by_subspace_iteration(times: Callable[[Matrix], Matrix], near: Matrix) -> tuple[Vector, Matrix] | None:
    """Return the eigenpairs on which subspace iteration settles, if it does so quickly. They may not be the largest.

    Extraction asks for nearly the same pairs again and again. From the last ones, this takes two or three products,
    where the solvers' block Lanczos has to start from random vectors and build a basis.
    """
    image, previous = times(near), np.inf
    while True:
        basis = np.linalg.qr(image)[0]
        image = times(basis)
        inner = basis.T @ image
        residual = np.linalg.norm(image - basis @ inner) / (1 + np.linalg.norm(inner))
        if residual <= RESIDUAL_TOLERANCE:
            values, turn = np.linalg.eigh(inner)
            return values[::-1], basis @ turn[:, ::-1]
        if not residual < previous / LEAST_GAIN:
            return None
        previous = float(residual)


def _by_lanczos(times: Callable[[Matrix], Matrix], size: int, count: int, norm: float) -> tuple[Vector, Matrix]:
    """Return the leading eigenpairs of a matrix that is known by its products, and by a bound on its norm.

    On so thin a root, ARPACK's single vectors take a fraction of the time of the solvers' blocks.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    if not _worth_iterating(size, count):
        return leading_eigenpairs(times(np.eye(size)), count)
    # ARPACK's tolerance is relative to each eigenvalue. The shift puts it within reach of those that are near zero.
    shifted = LinearOperator((size, size), lambda v: times(v.reshape(-1, 1)).ravel() + norm * v.ravel(), dtype=float)
    start = np.random.default_rng(0).standard_normal(size)
    values, vectors = eigsh(shifted, count, which="LA", v0=start, tol=RESIDUAL_TOLERANCE)
    return values[::-1] - norm, vectors[:, ::-1]


def _worth_iterating(order: int, count: int) -> bool:
    return order >= max(ITERATED_FROM, COLUMNS_PER_VECTOR * count)


@dataclass(frozen=True, eq=False)
class Correlations:
    """A d x d correlation matrix."""

    matrix: Matrix

    @property
    def size(self) -> int:
        return len(self.matrix)

    order = size  # That of the matrices which are decomposed.

    @threads.cached_job
    def eigenvalues(self) -> Array:
        return np.linalg.eigvalsh(self.matrix)[::-1]

    @threads.cached_job
    def _cholesky(self) -> Matrix | None:
        from scipy.linalg.lapack import dpotrf

        triangle, failed = dpotrf(self.matrix)
        return None if failed else triangle

    @threads.cached_job
    def inverse(self) -> Matrix | None:
        """None where the matrix is singular."""
        from scipy.linalg.lapack import dpotri

        if self._cholesky is None:
            return None
        upper = dpotri(self._cholesky)[0]
        return upper + np.triu(upper, 1).T if upper.diagonal().max() < 1 / SINGULAR else None

    @property
    def log_determinant(self) -> float:
        return -np.inf if self._cholesky is None else float(2 * np.log(self._cholesky.diagonal()).sum())

    def scaled_eigenpairs(self, scale: Vector, count: int, near: Matrix | None = None) -> tuple[Vector, Matrix]:
        """Return the leading eigenpairs of diag(scale) R diag(scale). ``near`` are the vectors for a nearby scale."""
        scaled = self.matrix * scale
        scaled *= scale[:, None]
        # Where a factor model fits, the other eigenvalues are near 1, so iteration on the matrix less I is fast.
        if (
            near is not None
            and _worth_iterating(self.order, count)
            and (found := _by_subspace_iteration(lambda v: scaled @ v - v, near))
        ):
            values, vectors = found
            # The squares of all its other eigenvalues add up to this, so it proves that none of them is larger.
            others = np.vdot(scaled, scaled) - 2 * scaled.trace() + len(scaled) - values @ values
            if values[-1] > np.sqrt(abs(others)):
                return 1 + values, vectors
        return leading_eigenpairs(scaled, count)

    def reduced_eigenpairs(self, unique: Vector, count: int) -> tuple[Vector, Matrix]:
        """Return the leading eigenpairs of R - diag(unique)."""
        return leading_eigenpairs(self.matrix - np.diag(unique), count)

    def misfit(self, loadings: Matrix, unique: Vector) -> float:
        """Return the sum of squares, up to a constant, that the principal axes of R - diag(unique) leave of it."""
        residual = self.matrix - loadings @ loadings.T - np.diag(unique)
        return float(np.vdot(residual, residual))

    def variances_of(self, weights: Matrix) -> Vector:
        """Return the variance of the sum of the standardised columns, under each column of weights."""
        return np.sum(weights * (self.matrix @ weights), axis=0)


@dataclass(frozen=True, eq=False)
class WideCorrelations:
    """The correlation matrix ``root.T @ root + diag(hidden)``, which is never formed.

    The root has fewer rows than columns. ``hidden`` is each column's share of variance that filling its gaps took away.
    """

    root: Matrix
    hidden: Vector | float = 0.0
    inverse = None

    @property
    def size(self) -> int:
        return self.root.shape[1]

    @property
    def order(self) -> int:
        """The order of the matrices that are decomposed."""
        return len(self.root)

    @threads.cached_job
    def eigenvalues(self) -> Array:
        """The n eigenvalues that are not zero, without ``hidden``. Parallel analysis of n rows judges no more."""
        return np.linalg.eigvalsh(self.root @ self.root.T)[::-1]

    def scaled_eigenpairs(self, scale: Vector, count: int, near: Matrix | None = None) -> tuple[Vector, Matrix]:
        return self._eigenpairs(scale, self.hidden * scale**2, count, near)

    def reduced_eigenpairs(self, unique: Vector, count: int) -> tuple[Vector, Matrix]:
        return self._eigenpairs(np.ones(self.size), self.hidden - unique, count)

    def misfit(self, loadings: Matrix, unique: Vector) -> float:
        # The constant is the sum of the squared correlations off the diagonal.
        return float(np.sum((1 - unique) ** 2) - np.sum(np.sum(loadings**2, axis=0) ** 2))

    def variances_of(self, weights: Matrix) -> Vector:
        return np.sum((self.root @ weights) ** 2, axis=0) + np.sum(weights.T**2 * self.hidden, axis=1)

    def _eigenpairs(
        self, scale: Vector, diagonal: Vector, count: int, near: Matrix | None = None
    ) -> tuple[Vector, Matrix]:
        """Return the leading eigenpairs of diag(scale) root.T root diag(scale) + diag(diagonal)."""

        def times(vectors: Matrix) -> Matrix:
            image = threads.times(threads.times(vectors.T * scale, self.root.T), self.root) * scale
            return (image + vectors.T * diagonal).T

        # A round takes two products with the root, so iteration pays only from twice the order.
        if _worth_iterating(self.order // 2, count):
            found = _by_subspace_iteration(times, self.root[:count].T * scale[:, None] if near is None else near)
            # By the theorems of Ostrowski and Weyl, no later eigenvalue is above this.
            if found and found[0][-1] > self.eigenvalues[count] * scale.max() ** 2 + diagonal.max():
                return found
        if diagonal.any():
            norm = self.eigenvalues[0] * scale.max() ** 2 + np.abs(diagonal).max()
            return _by_lanczos(times, self.size, count, norm)
        scaled = self.root * scale
        values, left = leading_eigenpairs(scaled @ scaled.T, count)
        return values, scaled.T @ (left / np.sqrt(np.where(values > 0, values, np.inf)))
