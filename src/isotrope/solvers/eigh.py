"""Leading eigenpairs of a symmetric matrix that is in memory, with error bars."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from isotrope.compute.device import Device
from isotrope.compute.threads import quiet_blas, single_threaded_blas, times
from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType, Matrix, Vector
from isotrope.core.standardization import TOLERANCES
from isotrope.core.truncation import Truncation
from isotrope.solvers.estimate import Request
from isotrope.solvers.lanczos import (
    FIRST_GUESS,
    MARGIN,
    PASS_OVERHEAD,
    BlockLanczos,
    Ritz,
    block_size,
    likely_count,
    orthogonalization_cost,
    step_size,
    usual_passes,
)

# How far LAPACK's eigenvalues may be off, as a share of the largest.
_LAPACK_ERROR = 16 * float(np.finfo(float).eps)
# The same in float32.
_FLOAT32_ERROR = 8 * float(np.finfo(FLOAT32).eps)
# Vectors that are orthogonal to float32's precision are so to about its square after one Newton step.
_NEWTON_ERROR = 1e-11
# An eigenvalue of stochastically rounded data errs by more than this many standard deviations once in 500 million.
_DEVIATIONS = 6.0
# Pairs found beyond those that are kept, which open a gap below them and show how many values lie close.
_SPARE = 8
# Bisection and inverse iteration beat divide and conquer for up to one pair in this many.
_BISECTED = 14
# The columns that LAPACK reduces at a time.
_PANEL = 16
# For a matrix of order m, LAPACK takes this times m ** 3 float32 multiply-adds: for all the vectors, and for a few.
_ALL_COST, _FEW_COST = 8.0, 3.0
# Iteration multiplies in float64, which costs this many times as much as float32.
_ITERATION_COST = 2.0
# Below this order, iteration saves less than its calls cost.
_ITERATED_FROM = 128
# Below this order, float32 would save under a millisecond.
_ROUGH_FROM = 256
# Below this order, LAPACK finds all the vectors as quickly on one thread.
_THREADS_HELP_FROM = 400
# From this order, threads gain more in the reduction to tridiagonal form than their spinning costs afterwards.
_REDUCED_ON_THREADS_FROM = 2500
# From this order, guessing the count that a share needs takes under a twentieth of LAPACK's time.
_GUESSED_FROM = 1024


def lapack_cost(order: int, count: int) -> float:
    return (_FEW_COST if 3 * count <= order else _ALL_COST) * order**3


def pass_cost(order: int, count: int) -> float:
    """Estimate one pass of iteration on the matrix. Both costs are in float32 multiply-adds."""
    step = step_size(count)
    return (step + PASS_OVERHEAD) * _ITERATION_COST * order**2 + orthogonalization_cost(count, step, order)


class MatrixError(NamedTuple):
    """How far a matrix of sums of products may be off.

    Entry (i, j) errs by up to ``sqrt(entries[i] * entries[j])``. If its columns were rounded stochastically before they
    were multiplied, ``peak`` holds the largest variance of that rounding in each.
    """

    entries: Vector
    peak: Vector | None = None

    def mapped(self, function: Callable[[Vector], Vector]) -> MatrixError:
        return MatrixError(function(self.entries), None if self.peak is None else function(self.peak))

    def of_trace(self, matrix: Matrix) -> float:
        """Bound the error of the matrix's trace."""
        error = np.add.reduce(self.entries)
        if self.peak is not None:
            error += 2 * _DEVIATIONS * np.linalg.norm(np.sqrt(np.abs(matrix.diagonal())) * np.sqrt(self.peak))
        return float(error)

    def deviations(self, values: Vector, vectors: Matrix) -> Vector | None:
        """Bound the random part of leading eigenvalues' errors, which is independent from one to the next.

        Rounding the data X by E moves an eigenvalue by 2 (Xv)'(Ev), a sum of independent terms.
        """
        if self.peak is None:
            return None
        return 2 * _DEVIATIONS * np.sqrt(np.maximum(values, 0)) * np.sqrt(_along(self.peak, vectors, len(values)))

    def along(self, values: Vector, vectors: Matrix, order: int) -> Vector:
        """Bound the whole error of leading eigenvalues."""
        errors = _along(self.entries, vectors, len(values))
        if not len(values) or (random := self.deviations(values, vectors)) is None:
            return errors
        # Among c values that lie close together the errors form a random matrix, whose norm grows as sqrt(2 c).
        reach = 2 * random * (1 + math.sqrt(2 * order) / _DEVIATIONS)
        close = (-values).searchsorted(reach - values, "right") - (-values).searchsorted(-reach - values)
        close += (order - len(values)) * (values - reach <= values[-1])
        return errors + random * (1 + np.sqrt(2 * (close - 1)) / _DEVIATIONS)


def _along(variances: Vector, vectors: Matrix, count: int) -> Vector:
    """Return the columns' variances along ``count`` axes. Those past the last of the ``vectors`` get the largest."""
    known = (vectors * vectors).dot(variances)
    return known if len(known) == count else np.append(known, np.full(count - len(known), variances.max()))


def eigenpairs(matrix: Matrix, error: MatrixError, limit: int, rtol: float, request: Request) -> Ritz:
    """Return as many leading pairs as the request keeps, or more, up to ``limit``. Values may outnumber vectors."""
    truncation, order = request.truncation, len(matrix)
    count = min(truncation.count or limit, limit)
    found = _on_device(matrix, min(count + _SPARE, order), request.planner.device)
    if not found and truncation.by_variance:
        count = min(_count_for_share(matrix, rtol, request), limit)
    if not found and (found := _by_iteration(matrix, count, rtol, request.seed)) and truncation.by_variance:
        in_matrix = error.along(found.values, found.vectors, order)
        lower_bounds = (found.values - found.errors - in_matrix)[:count]
        if truncation.reached(np.sqrt(np.abs(lower_bounds)), matrix.trace()) > count:
            found = None
    if not found:
        found, count = _by_lapack(matrix, limit, rtol, request)
    values, vectors, errors = found
    errors = errors + _LAPACK_ERROR * values[:1] + error.along(values, vectors, order)
    return Ritz(values, vectors, errors).first(count)


def rough_eigenpairs(matrix: Matrix, error: MatrixError) -> Ritz:
    """Return all the pairs, found in float32."""
    from scipy.linalg import eigh

    unit = matrix.trace()
    values, columns = eigh(_in_float32(matrix, unit).T, overwrite_a=True, check_finite=False, driver="evd")
    values, vectors = values[::-1].astype(FLOAT64) * unit, columns.T[::-1].astype(FLOAT64)
    return Ritz(values, vectors, _FLOAT32_ERROR * values[0] + error.along(values, vectors, len(matrix)))


def _in_float32(matrix: Matrix, unit: float) -> Array:
    return np.divide(matrix, unit, out=np.empty(matrix.shape, FLOAT32), casting="same_kind")


def _count_for_share(matrix: Matrix, rtol: float, request: Request) -> int:
    """Return how many pairs to ask for first: as many as should reach the share, if iteration would find them."""
    order, share = len(matrix), request.truncation.share or 1
    if order < _GUESSED_FROM:
        return order
    start = _start(order, FIRST_GUESS, request.seed)
    count = likely_count(lambda rows: times(rows, matrix), start, matrix.trace(), share)
    return count if _affordable_passes(order, count, rtol) else order


def _start(order: int, count: int, seed: int) -> Matrix:
    return np.random.default_rng(seed).standard_normal((block_size(count), order))


def _affordable_passes(order: int, count: int, rtol: float) -> float:
    """Return how many passes iteration can make in LAPACK's time, or 0 if that is unlikely to do."""
    if not count or order < _ITERATED_FROM:
        return 0
    passes = lapack_cost(order, count) / pass_cost(order, count)
    return passes if passes >= usual_passes(count, rtol) else 0


def _on_device(matrix: Matrix, count: int, device: Device | None) -> Ritz | None:
    pairs = device.eigh(matrix, count) if device else None
    return pairs and Ritz(*pairs, np.zeros(len(pairs[0])))


def _by_iteration(matrix: Matrix, count: int, rtol: float, seed: int) -> Ritz | None:
    """Return None where LAPACK would be quicker."""
    order = len(matrix)
    if not (passes := _affordable_passes(order, count, rtol)):
        return None
    lanczos = BlockLanczos(
        lambda rows: times(rows, matrix),
        _ITERATION_COST * order**2,
        # A tenth of the allowance goes on the iteration, and the rest is left for the matrix's own rounding.
        lambda values: np.maximum(rtol / 5 * values[:count], _LAPACK_ERROR * values[0]),
        passes * (step_size(count) + PASS_OVERHEAD),
        margin=MARGIN * rtol,
        unit=matrix.trace() or 1.0,
    )
    with single_threaded_blas():
        return lanczos.from_random(_start(order, count, seed), count)


def _by_lapack(matrix: Matrix, limit: int, rtol: float, request: Request) -> tuple[Ritz, int]:
    """Return leading pairs, and how many of their values the caller may use. The others only show what lies close."""
    order, truncation = len(matrix), request.truncation
    # A share of the singular values sums the weakest of them too, whose error bars need their vectors.
    likely = truncation.count or (order // 4 if truncation.by_variance else order)
    if not request.planner.few_eigenpairs(order, likely) or not 0 < matrix.trace() < np.inf:
        with quiet_blas(order) if order < _THREADS_HELP_FROM else nullcontext():
            values, columns = np.linalg.eigh(matrix)
        return Ritz(values[::-1], columns.T[::-1].copy(), np.zeros(order)), limit
    import scipy.linalg  # noqa: F401  Its BLAS must be loaded before it can be limited.

    # SciPy has a BLAS of its own, whose threads would fight NumPy's idle ones for the cores.
    with single_threaded_blas() if order < _REDUCED_ON_THREADS_FROM else nullcontext():
        rough = rtol == TOLERANCES[FLOAT32][0] and order >= _ROUGH_FROM
        values, vectors = _by_tridiagonal(matrix, FLOAT32 if rough else FLOAT64, truncation)
        kept = max(len(vectors) - _SPARE, truncation.count or 0)
        count = min(kept + 1 if truncation.by_variance else kept, len(vectors), limit)
        if rough:
            return _rayleigh_ritz(matrix, vectors, values), count
        return Ritz(values, vectors, np.zeros(len(values))), limit if len(values) == order else count


def _by_tridiagonal(matrix: Matrix, dtype: DType, truncation: Truncation) -> tuple[Vector, Matrix]:
    """Reduce to tridiagonal form, and transform back only the vectors that are kept, and a few more."""
    from scipy.linalg import eigh_tridiagonal, get_lapack_funcs

    order, unit = len(matrix), matrix.trace()
    sytrd, ormqr = get_lapack_funcs(("sytrd", "ormqr"), dtype=dtype)
    scaled = _in_float32(matrix, unit) if dtype == FLOAT32 else matrix / unit
    reflectors, diagonal, off_diagonal, tau, _ = sytrd(scaled.T, lower=True, lwork=_PANEL * order, overwrite_a=True)
    values = np.empty(0)
    wanted = (truncation.count or order) + _SPARE
    if _BISECTED * wanted < order:
        with suppress(np.linalg.LinAlgError):
            largest = order - wanted, order - 1
            values, columns = eigh_tridiagonal(diagonal, off_diagonal, select="i", select_range=largest)
    # Asked for a few, LAPACK can lose members of a cluster that the cut passes through.
    if len(values) < wanted:
        values, columns = eigh_tridiagonal(diagonal, off_diagonal)
    values = values[::-1].astype(FLOAT64) * unit
    kept = truncation.count or truncation.reached(np.sqrt(np.maximum(values, 0)), unit)
    vectors = np.asfortranarray(columns[:, ::-1][:, : kept + _SPARE])
    vectors[1:] = ormqr("L", "N", reflectors[1:, :-1], tau, vectors[1:], 8 * _PANEL * order)[0]
    return values, vectors.T.astype(FLOAT64)


def reorthonormalized(rows: Matrix) -> Matrix:
    """Take one Newton step from nearly orthonormal rows, which squares their distance from being so."""
    return 1.5 * rows - 0.5 * times(rows @ rows.T, rows)


def ritz_pairs(basis: Matrix, images: Matrix) -> tuple[Vector, Matrix, Matrix]:
    """Return the Ritz values, falling, with their vectors and images, given orthonormal rows and their images."""
    values, rotation = np.linalg.eigh(times(images, basis.T))
    rotation = rotation.T[::-1].copy()
    return values[::-1], times(rotation, basis), times(rotation, images)


def _rayleigh_ritz(matrix: Matrix, vectors: Matrix, rough: Vector) -> Ritz:
    """Win back in float64 what float32 lost: a value's error is its residual squared, over the gap to those outside."""
    vectors = reorthonormalized(vectors)
    values, vectors, images = ritz_pairs(vectors, times(vectors, matrix))
    largest = rough[0]
    float32_error = _FLOAT32_ERROR * largest
    residuals = np.linalg.norm((images - values[:, None] * vectors) / largest, axis=1) * largest
    gaps = values - rough[len(values) - 1] - float32_error
    second_order = residuals * (residuals / np.maximum(gaps, residuals + np.finfo(float).tiny))
    # Without a gap, the vectors need not even be the leading ones, and only float32's own error can be promised.
    errors = np.where(gaps > residuals, second_order, float32_error)
    return Ritz(values, vectors, errors + _NEWTON_ERROR * largest)
