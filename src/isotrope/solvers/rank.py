"""From an estimate to a spectrum. The rank, the null axes and the signs are settled here, alike for every solver."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.spectrum import Residual, Spectrum, axis_signs, complete_basis, negligible_values
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.solvers.estimate import Estimate, wants_all

# Once one column's rounding error reaches this share of another's norm, the axes mix the two, and the rank has to be
# counted on equilibrated columns.
_RIVAL = 1e-2


def spectrum_of(estimate: Estimate, residual: Residual, solver: str) -> Spectrum:
    """Truncate an estimate, and settle its null axes and signs."""
    standardization, count = estimate.standardization, estimate.count
    dtype = standardization.schema.dtype
    whole = wants_all(standardization, estimate.request)
    found = estimate.values
    values, axes = found[:count], estimate.axes[:count]
    null = _null_axes(standardization, values, axes, whole)
    # Zeros have no axes of their own, and get ones that every solver agrees on.
    _, atol = TOLERANCES[dtype]
    zero = null & (values <= atol / 2 * values[:1]) if null.any() else null
    null = null | negligible_values(standardization, values)
    rank = len(null) - int(np.count_nonzero(null))
    if rank < count:
        nonzero = np.flatnonzero(~zero)
        if estimate.request.truncation.share == 1:
            count = int(np.flatnonzero(~null).max(initial=0)) + 1
            nonzero = nonzero[nonzero < count]
            residual = Residual(0.0)
        axes = complete_basis(axes[nonzero], count, standardization.sum_of_squares == 0)
        values = np.pad(values[nonzero], (0, count - len(nonzero)))
        null = np.pad(null[nonzero], (0, count - len(nonzero)), constant_values=True)
    tail = tail_errors = None
    if estimate.whole:
        tail, tail_errors = found[count:], estimate.errors[count:]
        if (missing := standardization.size - count - len(tail)) > 0:
            tail, tail_errors = (np.append(part, np.zeros(missing)) for part in (tail, tail_errors))
    axes = np.ascontiguousarray(axes * axis_signs(axes, dtype)[:, None])
    return Spectrum(standardization, values, axes, null, tail, tail_errors, residual, rank if whole else None, solver)


def _null_axes(standardization: Standardization, values: Vector, axes: Matrix, whole: bool) -> Array:
    """Mark the axes along which the rows vary no more than their own rounding would make them."""
    if not len(values) or standardization.exceeds_rank_tolerance(values[-1]):
        return np.zeros(len(values), bool)
    tolerances = standardization.rank_tolerance_along(axes)
    null = values <= tolerances
    if not (whole and null.any()):
        return null
    varying = standardization.sum_of_squares > 0
    shortest = np.sqrt(standardization.scaled_sum_of_squares[varying].min())
    if standardization.rank_tolerance.max() > _RIVAL * shortest:
        # Units must not decide the rank, so count it on columns scaled alike.
        equilibrated = (values[:, None] * axes)[:, varying] / standardization.rank_tolerance[varying]
        rank = np.count_nonzero(np.linalg.svd(equilibrated, compute_uv=False) > 1)
        null[:] = True
        null[np.argsort(-values / tolerances)[:rank]] = False
    return null
