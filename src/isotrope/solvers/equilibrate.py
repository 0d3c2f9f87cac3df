"""Decompositions of graded matrices, which stay accurate however much the columns' units differ."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Matrix, Vector
from isotrope.core.moments import leaf_rows
from isotrope.solvers.eigh import MatrixError
from isotrope.solvers.lanczos import Ritz

# A plain SVD is off by about 1e-16 of the largest value, which below this share of it is more than rtol.
_PLAIN_REACH = 1e-7
# Jacobi's method does better only where the columns' lengths differ, by this much or more.
_GRADED = 1e2


def _svd(factor: Matrix) -> tuple[Vector, Matrix]:
    """Return the singular values and right vectors. Long rows are first shortened by TSQR, a leaf at a time."""
    if (leaves := factor.shape[1] // leaf_rows(len(factor))) < 2:
        return np.linalg.svd(factor, full_matrices=False)[1:]
    bases, r_factors = zip(*map(np.linalg.qr, np.array_split(factor.T, leaves)), strict=True)
    values, vectors = _svd(np.vstack(r_factors).T)
    return values, np.hstack([part @ basis.T for part, basis in zip(np.hsplit(vectors, leaves), bases, strict=True)])


def singular_axes(factor: Matrix, limit: int, relative: bool) -> tuple[Vector, Matrix]:
    """Return the first ``limit`` singular values and axes: each to its own size if ``relative``, whatever the units."""
    values, axes = _svd(factor)
    values, axes = values[:limit], axes[:limit]
    if not relative or not len(values) or values[-1] > _PLAIN_REACH * values[0]:
        return values, axes
    lengths = np.linalg.norm(factor, axis=0)
    if lengths.max() < _GRADED * lengths.min():
        return values, axes
    from scipy.linalg.lapack import dgejsv

    tall = len(factor) >= factor.shape[1]
    # joba=2 allows for badly scaled rows and columns alike; jobr=0 and jobp=0 leave tiny values alone.
    values, left, right, work, _, info = dgejsv(factor if tall else factor.T, joba=2, jobr=0, jobp=0)
    if info:
        raise np.linalg.LinAlgError("Jacobi's SVD did not converge.")
    return (values * (work[0] / work[1]))[:limit], (right if tall else left).T[:limit]


def equilibrated_eigh(scatter: Matrix, error: MatrixError) -> Ritz:
    """Return all the eigenpairs, through a factor of the correlations."""
    # A diagonal entry that has cancelled says nothing of its column's size. The rounding in its row still does.
    lengths = np.sqrt(np.maximum(scatter.diagonal(), error.entries + np.finfo(float).tiny))
    eigenvalues, vectors = np.linalg.eigh(scatter / lengths / lengths[:, None])
    factor = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * vectors.T * lengths
    values, axes = singular_axes(factor, len(factor), relative=True)
    # Raising a negative eigenvalue to zero moves the correlations by as much.
    moved = ROUNDING[FLOAT64] * eigenvalues[-1] + max(-eigenvalues[0], 0)
    errors = axes**2 @ (moved * lengths**2) + error.along(values**2, axes, len(factor))
    return Ritz(values**2, axes, errors)
