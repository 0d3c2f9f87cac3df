"""An orthonormal basis of a Krylov space, and an operator's matrix in it. Vectors are rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isotrope.compute.threads import times
from isotrope.core.arrays import Matrix, Vector

_EPS = float(np.finfo(float).eps)
# Normalising a direction magnifies its rounding. If its squared length is at least this share of the largest, it stays
# orthogonal to working precision, and needs no further round.
_WELL_CONDITIONED = 1e-2


def orthonormal(rows: Matrix, basis: Matrix, near: int = 0) -> tuple[Matrix, Matrix]:
    """Return orthonormal rows for what ``rows`` add to ``basis``, and the coordinates of ``rows`` in both together.

    ``rows`` is overwritten. It should have next to nothing along the vectors before ``near``.
    """
    # Throughout, the given rows equal in_basis @ basis + in_rows @ rows.
    in_basis, in_rows = np.zeros((len(rows), len(basis))), np.eye(len(rows))
    in_basis[:, near:] = _project_out(rows, basis[near:])
    rank_tolerance = 0.0
    while len(rows):
        removed = _project_out(rows, basis)
        in_basis += in_rows @ removed
        squares, rotation = np.linalg.eigh(rows @ rows.T)
        rank_tolerance = rank_tolerance or _EPS**2 * max(squares[-1], np.vdot(in_basis, in_basis))
        # What is too weak for this round to measure is stretched as far as is safe, and measured in the next.
        lengths = np.sqrt(np.maximum(squares, len(squares) * _EPS * squares[-1]))
        in_rows = in_rows @ rotation * lengths
        kept = np.einsum("ij,ij->j", in_rows, in_rows) > rank_tolerance
        rows = times((rotation[:, kept] / lengths[kept]).T, rows)
        in_rows = in_rows[:, kept]
        if squares[kept].min(initial=np.inf) > _WELL_CONDITIONED * max(squares[-1], np.vdot(removed, removed)):
            break
    return rows, np.hstack([in_basis, in_rows])


def _project_out(rows: Matrix, basis: Matrix) -> Matrix:
    """Take the basis out of the rows in place, and return their coordinates in it."""
    coordinates = times(rows, basis.T)
    if len(basis):
        rows -= times(coordinates, basis)
    return coordinates


class _Cycle(NamedTuple):
    """The Lanczos relation between two restarts, in the Ritz vectors, and the block that it began with."""

    values: Vector
    residuals: Matrix
    start_in_ritz: Matrix
    start_in_waiting: Matrix

    def transfer(self, point: complex) -> Matrix:
        """For an eigenvector of that eigenvalue, map its parts along the waiting vectors to those along the start."""
        return (self.residuals.T / (point - self.values)) @ self.start_in_ritz + self.start_in_waiting


class Basis:
    """The basis of a block Lanczos iteration, with ``known`` vectors.

    The operator has been applied to the first ``used`` of them. The others are ``waiting`` for it.

    Row i of ``images`` holds the coordinates of vector i's image, so residuals are found without the long vectors.
    All are kept orthogonal to ``locked``, which takes those eigenvectors out of the operator.
    """

    def __init__(self, start: Matrix, locked: Matrix, basis_size: int) -> None:
        first, coordinates = orthonormal(start.copy(), locked)
        self.used, self.known = 0, len(first)
        self.n_locked = len(locked)
        self.stored = np.empty((self.n_locked + basis_size + self.known, start.shape[1]))
        self.stored[: self.n_locked] = locked
        self.vectors = self.stored[self.n_locked :]
        self.vectors[: self.known] = first
        self.images = np.zeros((basis_size, basis_size + self.known))
        # The coordinates of the block that this cycle began with, and the cycles before it.
        self.start = np.zeros((len(start), len(self.vectors)))
        self.start[:, : self.known] = coordinates[:, self.n_locked :]
        self.cycles: list[_Cycle] = []

    @property
    def waiting(self) -> int:
        return self.known - self.used

    def grow(self, apply: Callable[[Matrix], Matrix], count: int) -> None:
        """Apply the operator to the first ``count`` vectors that are waiting."""
        new = slice(self.used, self.used + count)
        # By symmetry, their images lie along only those vectors whose images lay along them.
        near = int(np.append(self.images[: self.used, new].any(axis=1), True).argmax())
        before = self.stored[: self.n_locked + self.known]
        fresh, coordinates = orthonormal(apply(self.vectors[new]), before, self.n_locked + near)
        self.vectors[self.known : self.known + len(fresh)] = fresh
        self.used, self.known = new.stop, self.known + len(fresh)
        self.images[new, : self.known] = coordinates[:, self.n_locked :]

    def rotate_towards(self, directions: Matrix) -> None:
        """Rotate the waiting vectors so that the first of them span ``directions``, given in their coordinates."""
        waiting = slice(self.used, self.known)
        rotation = np.linalg.qr(directions.T, mode="complete")[0]
        self.vectors[waiting] = times(rotation.T, self.vectors[waiting])
        self.images[: self.used, waiting] = self.images[: self.used, waiting] @ rotation
        self.start[:, waiting] = self.start[:, waiting] @ rotation

    def _cycle(self, values: Vector, coefficients: Matrix) -> _Cycle:
        used, waiting = slice(self.used), slice(self.used, self.known)
        return _Cycle(
            values,
            residuals=coefficients @ self.images[used, waiting],
            start_in_ritz=coefficients @ self.start[:, used].T,
            start_in_waiting=self.start[:, waiting].T,
        )

    def missed_length(self, values: Vector, coefficients: Matrix, point: complex) -> float:
        """Bound the length that the starting vectors have along any eigenvector whose eigenvalue is near ``point``.

        ``values`` and ``coefficients`` are all the Ritz pairs. Any longer, and iteration would have amplified that
        eigenvector enough for it to show. The bound is van Dorsselaer, Hochstenbach and van der Vorst's, extended to
        blocks and restarts.
        """
        transfer = self._cycle(values, coefficients).transfer(point)
        for cycle in reversed(self.cycles):
            transfer = transfer @ cycle.transfer(point)
        return float(np.linalg.norm(transfer, 2))

    def restart(self, values: Vector, coefficients: Matrix, kept: int) -> None:
        """Keep, of the used vectors, only the leading Ritz vectors: a thick restart."""
        self.cycles.append(self._cycle(values, coefficients))
        self.start = np.eye(self.waiting, len(self.vectors), kept)
        waiting = slice(self.used, self.known)
        values, coefficients = values[:kept], coefficients[:kept]
        images = np.hstack([np.diag(values), coefficients @ self.images[: self.used, waiting]])
        self.vectors[:kept] = times(coefficients, self.vectors[: self.used])
        self.vectors[kept : kept + self.waiting] = self.vectors[waiting]
        self.used, self.known = images.shape
        self.images.fill(0)
        self.images[:kept, : self.known] = images
