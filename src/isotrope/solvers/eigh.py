"""Leading eigenpairs of a symmetric matrix that is in memory, with error bars."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np

from isotrope.compute.device import Device
from isotrope.compute.plan import Planner
from isotrope.compute.threads import quiet_blas, single_threaded_blas, times
from isotrope.core.arrays import Matrix, Vector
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
# For a matrix of order m, LAPACK takes this times m ** 3 float32 multiply-adds: for all the vectors, and for a few.
_ALL_COST, _FEW_COST = 8.0, 4.0
# Iteration multiplies in float64, which costs this many times as much as float32.
_ITERATION_COST = 2.0
# Below this order, iteration saves less than its calls cost.
_ITERATED_FROM = 128
# Below this order, LAPACK finds all the vectors as quickly on one thread.
_THREADS_HELP_FROM = 400
# From this order, guessing the count that a share needs takes under a twentieth of LAPACK's time.
_GUESSED_FROM = 1024


def lapack_cost(order: int, count: int) -> float:
    return (_FEW_COST if 5 * count <= order else _ALL_COST) * order**3


def pass_cost(order: int, count: int) -> float:
    """Estimate one pass of iteration on the matrix. Both costs are in float32 multiply-adds."""
    step = step_size(count)
    return (step + PASS_OVERHEAD) * _ITERATION_COST * order**2 + orthogonalization_cost(count, step, order)


def eigenpairs(matrix: Matrix, rounding_error: Vector, count: int, rtol: float, request: Request) -> Ritz:
    """Return at least ``count`` leading pairs.

    Entry (i, j) of the matrix may be off by ``sqrt(rounding_error[i] * rounding_error[j])``.
    """
    values, vectors, errors = (
        _on_device(matrix, count, request.planner.device)
        or _by_iteration(matrix, count, rtol, request.seed)
        or (*_by_lapack(matrix, count, request.planner), 0.0)
    )
    largest = values[0] if len(values) else 0.0
    return Ritz(values, vectors, (vectors * vectors).dot(rounding_error) + (errors + _LAPACK_ERROR * largest))


def count_for_share(matrix: Matrix, share: float, rtol: float, seed: int) -> int:
    """Return how many pairs to ask for first: as many as should reach the share, if iteration would find them."""
    order = len(matrix)
    if order < _GUESSED_FROM:
        return order
    count = likely_count(lambda rows: times(rows, matrix), _start(order, FIRST_GUESS, seed), matrix.trace(), share)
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
        found = lanczos.from_random(_start(order, count, seed), count)
    return found and found.first(count)


def _by_lapack(matrix: Matrix, count: int, planner: Planner) -> tuple[Vector, Matrix]:
    order, values = len(matrix), None
    if planner.few_eigenpairs(order, count):
        from scipy.linalg import eigh

        # SciPy has a BLAS of its own, whose threads would fight NumPy's idle ones for the cores.
        with quiet_blas(order):
            values, columns = eigh(matrix.T, subset_by_index=(order - count, order - 1), check_finite=False)
    # Asked for a few, LAPACK can lose members of a cluster that the cut passes through.
    if values is None or len(values) < count:
        with quiet_blas(order) if order < _THREADS_HELP_FROM else nullcontext():
            values, columns = np.linalg.eigh(matrix)
    return values[::-1], columns.T[::-1].copy()
