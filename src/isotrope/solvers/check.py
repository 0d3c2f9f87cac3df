"""The check that every spectrum passes on its way out of the solvers.

It holds an answer to facts that are true of any eigendecomposition, with tolerances taken from the accuracy contract
alone. It never reads a solver's error bars, so it also catches a solver whose error bars are wrong.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from isotrope.core.arrays import Matrix, Vector
from isotrope.core.standardization import TOLERANCES
from isotrope.solvers.estimate import Estimate, Sketch

# With this many probes, an error of a hundred times the tolerance goes unseen in fewer than one fit in a million.
PROBES = 8
# A singular value within rtol has a square within twice that. The rest is for the rounding of the total.
_SQUARED = 2.5
# A probe sums many errors that are each within the contract. These multiples of rtol and atol allow for that.
_PROBE_RTOL, _PROBE_ATOL = 30.0, 300.0
# Seeding a generator takes a tenth of a small fit, so probes up to this length are kept.
_KEPT_WIDTH = 1024
# Far from any seed that users give, so that the probes are independent of an iteration's start.
_SEED = 0x150_7209E


def probes(width: int, count: int = PROBES) -> Matrix:
    """Return Gaussian vectors, one a row, that no solver has seen. They must not be changed."""
    return (_kept_probes if width <= _KEPT_WIDTH else _drawn_probes)(width, count)


def _drawn_probes(width: int, count: int) -> Matrix:
    return np.random.default_rng(_SEED).standard_normal((count, width))


_kept_probes = lru_cache(8)(_drawn_probes)


def fault_in(estimate: Estimate) -> str | None:
    """Return the first fact that an estimate contradicts, or None. Each comparison is one that NaN fails."""
    standardization = estimate.standardization
    total = standardization.total
    rtol, atol = TOLERANCES[standardization.schema.dtype]
    if not len(eigenvalues := estimate.eigenvalues):
        return "no component was found" if total else None
    kept = min(estimate.count, len(eigenvalues))
    if np.count_nonzero(eigenvalues[1:] <= eigenvalues[:-1]) < len(eigenvalues) - 1:
        return "the variances do not fall"
    sums = eigenvalues.cumsum()
    if not sums[-1] <= (1 + _SQUARED * rtol) * total:
        return "the variances add up to more than the total"
    if estimate.whole and not sums[-1] >= (1 - _SQUARED * rtol) * total:
        return "the variances add up to less than the total"
    # Schur's inequality: eigenvalues majorize the diagonal.
    longest = np.sort(standardization.scaled_sum_of_squares)[: -kept - 1 : -1].cumsum()
    if np.count_nonzero(sums[:kept] >= (1 - _SQUARED * rtol) * longest) < kept:
        return "the leading variances are less than those of the longest columns"
    if len(axes := estimate.axes[:kept]) < kept or not _is_orthonormal(axes, rtol):
        return "the axes are not orthonormal"
    return _probed(estimate.sketch, eigenvalues[:kept] / total, total, rtol, atol)


def _is_orthonormal(axes: Matrix, rtol: float) -> bool:
    combinations = probes(len(axes))
    error = combinations.dot(axes).dot(axes.T) - combinations
    return bool(np.vdot(error, error) <= (_PROBE_RTOL * rtol) ** 2 * PROBES * math.sqrt(len(axes)))


def _probed(sketch: Sketch, shares: Vector, total: float, rtol: float, atol: float) -> str | None:
    """Compare the eigenpairs with the probes' images. Eigenvalues are ``shares`` of the total, so none overflows."""
    count = len(sketch.probes)
    vectors = sketch.vectors[: len(shares)]
    images = sketch.images / total
    along, image_along = sketch.probes.dot(vectors.T), images.dot(vectors.T)
    allowed = _PROBE_RTOL * rtol * shares + _PROBE_ATOL * atol * math.sqrt(shares[0])
    if not abs((image_along - along * shares) / allowed).max() <= math.sqrt(count):
        return "the axes are not eigenvectors of the scatter"
    # Let S be the scatter without the kept components, and e the last kept eigenvalue. If none was missed, S has no
    # eigenvalue above e, and so |Sz|^2 <= e z'Sz for every probe z.
    images -= image_along.dot(vectors)
    slack = math.sqrt(count * allowed.dot(allowed))
    quadratic = max(float(np.vdot(images, sketch.probes)), 0) + slack * math.sqrt(sketch.probes.size)
    if not math.sqrt(np.vdot(images, images)) <= slack + math.sqrt((abs(shares[-1]) + allowed[-1]) * quadratic):
        return "a larger component was missed"
    return None
