"""From an estimate to a spectrum. The rank, the null axes and the signs are settled here, alike for every solver."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.frame import TOLERANCES, Frame
from isotrope.core.spectrum import Residual, Spectrum, axis_signs, completed, negligible_values
from isotrope.solvers.estimate import Estimate, wants_all

# A column's rounding is a rival to another's spread from this share of it, and the two then mix along the axes.
_RIVAL = 1e-2


def spectrum_of(estimate: Estimate, residual: Residual, solver: str) -> Spectrum:
    """Truncate an estimate, and settle its null axes and signs."""
    frame, count, everything = estimate.frame, estimate.count, wants_all(estimate.frame, estimate.request)
    found = estimate.values
    values, axes = found[:count], estimate.axes[:count]
    null = _null_axes(frame, values, axes, everything)
    # Zeros have no axes of their own, and get ones that every solver agrees on.
    zero = null & (values <= TOLERANCES[frame.layout.dtype][1] / 2 * values[:1]) if null.any() else null
    null = null | negligible_values(frame, values)
    rank = len(null) - int(np.count_nonzero(null))
    if rank < count:
        real = np.flatnonzero(~zero)
        if estimate.request.cut.share == 1:
            count = int(np.flatnonzero(~null).max(initial=0)) + 1
            real = real[real < count]
            residual = Residual(0.0)
        axes = completed(axes[real], count, frame.squares == 0)
        values = np.pad(values[real], (0, count - len(real)))
        null = np.pad(null[real], (0, count - len(real)), constant_values=True)
    tail = tail_errors = None
    if estimate.whole:
        tail, tail_errors = found[count:], estimate.errors[count:]
        if (missing := frame.size - count - len(tail)) > 0:
            tail, tail_errors = (np.append(part, np.zeros(missing)) for part in (tail, tail_errors))
    axes = np.ascontiguousarray(axes * axis_signs(axes, frame.layout.dtype)[:, None])
    return Spectrum(frame, values, axes, null, tail, tail_errors, residual, rank if everything else None, solver)


def _null_axes(frame: Frame, values: Vector, axes: Matrix, whole: bool) -> Array:
    """Mark the axes along which the rows vary no more than their own rounding would make them."""
    if not len(values) or frame.clears_floor(values[-1]):
        return np.zeros(len(values), bool)
    floors = frame.floor_along(axes)
    null = values <= floors
    varying = frame.squares > 0
    if whole and null.any() and frame.floor.max() > _RIVAL * np.sqrt(frame.scaled_squares[varying].min()):
        # Units must not decide the rank, so count it on columns scaled alike.
        alike = (values[:, None] * axes)[:, varying] / frame.floor[varying]
        rank = np.count_nonzero(np.linalg.svd(alike, compute_uv=False) > 1)
        null[:] = True
        null[np.argsort(-values / floors)[:rank]] = False
    return null
