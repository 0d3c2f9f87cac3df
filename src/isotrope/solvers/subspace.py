"""The route for a few components of tall float64 data: axes from a scatter in int16, finished by one pass in float64.

That pass gives a Rayleigh-Ritz step within the leading axes, and their coupling to all the others. The rough scatter
knows those others well enough to correct for the coupling by perturbation theory, and to bound what is left.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from isotrope.compute.plan import Costs
from isotrope.compute.threads import single_threaded_blas, times
from isotrope.core.arrays import FLOAT64, ROUNDING
from isotrope.passes.moments import block_moments
from isotrope.solvers.covariance import standardized_scatter
from isotrope.solvers.eigh import reorthonormalized, ritz_pairs, rough_eigenpairs
from isotrope.solvers.estimate import Estimate, Request, Sketch, rank_limit
from isotrope.solvers.krylov import ScatterOperator
from isotrope.solvers.lanczos import block_size
from isotrope.sources.source import Source

# Unless the rough values have three digits, the correction would not reach the contract, and the pass is not made.
_ROUGHEST = 1e-3


def solve(source: Source, request: Request) -> Estimate | None:
    """Return None where the rough scatter cannot tell the leading axes from the others."""
    moments = source.reduce(partial(block_moments, precision="coarse"), source.schema.width**2)
    operator = ScatterOperator(source, request, Costs(), moments)
    standardization = operator.standardization
    count = request.truncation.count or 0
    size = block_size(count)
    if standardization.sum_of_squares.min() == 0 or size >= rank_limit(standardization, request):
        return None
    with single_threaded_blas():
        rough, axes, rough_errors = rough_eigenpairs(*standardized_scatter(moments, standardization, request))
        if (rough_errors[:count] > _ROUGHEST * rough[:count]).any():
            return None
        leading = np.linalg.qr(axes[:size].T)[0].T
        values, leading, images = ritz_pairs(leading, operator.times(FLOAT64, leading))
        coupling = times(images - values[:, None] * leading, axes[size:].T)[:count]
        gaps = values[:count, None] - rough[size:]
        gap_error = rough_errors[size:].max()
        if not gaps.min() > 4 * gap_error:
            return None
        angles = coupling / gaps
        shifts = np.vecdot(angles, coupling)
        corrected = reorthonormalized(leading[:count] + times(angles, axes[size:]))
    # Two leading axes are also coupled through the others. That moves their values by its square over the gap between
    # them, or by at most its own size.
    indirect = np.abs(angles @ coupling.T) * (1 - np.eye(count))
    leading_gaps = np.abs(values[:count, None] - values[:count]) + np.finfo(float).tiny
    indirect_shifts = indirect * (indirect / np.maximum(indirect, leading_gaps))
    # Each shift is only as accurate as the gaps that it was divided by.
    errors = shifts * (2 * gap_error / gaps.min(axis=1) + _ROUGHEST) + indirect_shifts.sum(axis=1)
    errors += ROUNDING[FLOAT64] * (values[0] + np.sqrt(operator.shift_squares) * np.sqrt(values[0]))
    values[:count] = np.minimum.accumulate(values[:count] + shifts)
    leading[:count] = corrected
    sketch = Sketch(operator.probes, operator.probed[FLOAT64], values, leading)
    estimate = Estimate(standardization, request, values[:count], errors, corrected, whole=False, sketch=sketch)
    return estimate if estimate.meets_tolerance() else None
