"""The variance that a fit leaves out: by subtraction where that is good enough, and else measured on the rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from isotrope.core.arrays import Matrix, reciprocal
from isotrope.core.spectrum import Residual
from isotrope.passes.residuals import ResidualSums
from isotrope.solvers.check import probes
from isotrope.solvers.estimate import Estimate
from isotrope.sources.source import Source

# This many probes estimate the sum of the unkept eigenvalues' squares to about 25% at worst, enough for Q's limit.
MANY_PROBES = 32


def left_out(estimate: Estimate, source: Source) -> Residual:
    return subtracted(estimate) if estimate.residual_meets_tolerance() else _measured(estimate, source)


def subtracted(estimate: Estimate) -> Residual:
    """Take the residual from the estimate. Without the unkept values or the scatter, probes give its concentration."""
    size, error = estimate.residual
    if size <= error:
        return Residual(0.0)
    if estimate.whole or estimate.stats is not None:
        return Residual(size)
    sketch = estimate.sketch
    # The spare Ritz pairs hold the largest values that are left, which probes would estimate worst.
    spare = np.maximum(sketch.values[estimate.count :], 0) / size
    vectors, images = (part - part @ sketch.vectors.T @ sketch.vectors for part in (sketch.probes, sketch.images))
    second, third = _power_sums(vectors, images / size)
    return Residual(size, (second + float(np.sum(spare**2)), third + float(np.sum(spare**3))))


def _measured(estimate: Estimate, source: Source) -> Residual:
    """Sum the rows' squared distances from the kept axes, in one more pass."""
    axes = estimate.axes[: estimate.count]
    vectors = probes(axes.shape[1], MANY_PROBES)
    sums = source.reduce(partial(ResidualSums.of, estimate.standardization, axes, vectors), axes.size + vectors.size)
    # An axis that is a little off leaks a share of its own variance into the residuals. Regressing them on the scores
    # takes that out again, and leaves an error of second order in the residual's own size.
    units = reciprocal(np.sqrt(sums.gram.diagonal()))
    cross = units[:, None] * sums.cross
    slopes = np.linalg.pinv(sums.gram * units * units[:, None], hermitian=True) @ cross
    if (size := sums.sum_of_squares - float(np.vdot(cross, slopes))) <= 0:
        return Residual(0.0)
    return Residual(size, _power_sums(vectors, (sums.images - vectors @ cross.T @ slopes) / size))


def _power_sums(vectors: Matrix, images: Matrix) -> tuple[float, float]:
    """Estimate the traces of a symmetric matrix's square and cube from Gaussian probes, as Hutchinson does."""
    count = len(vectors)
    once, twice = vectors @ images.T, images @ images.T  # Z A Z' and Z A A Z', for probes Z.
    pairs = np.vdot(once, twice) - once.diagonal() @ twice.diagonal()
    return float(twice.trace() / count), float(pairs / (count * (count - 1)))
