"""Refinement: one more pass, for the few axes whose variances were lost in the rounding of a scatter matrix.

Projecting the rows on those axes before squaring measures them to their own size. What they still hold of the
stronger axes is then taken out by first-order perturbation theory. It costs a thin product, where QR would cost
several scatters.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Array
from isotrope.core.projection import SOLVING_OFFSET
from isotrope.core.spectrum import complete_basis
from isotrope.core.standardization import TOLERANCES
from isotrope.passes.products import product
from isotrope.solvers.eigh import MatrixError
from isotrope.solvers.equilibrate import equilibrated_eigh
from isotrope.solvers.estimate import Estimate
from isotrope.sources.source import Source

# The largest rotation to correct for, as a share of sqrt(rtol). Beyond it, second-order terms would matter.
_LARGEST_ANGLE = 0.1


def refine(estimate: Estimate, inexact: Array, source: Source) -> Estimate:
    """Measure the ``inexact`` axes of a whole estimate again."""
    standardization = estimate.standardization
    rtol, _ = TOLERANCES[standardization.schema.dtype]
    varying = standardization.sum_of_squares > 0
    # A square matrix, once centred, has one more axis, with no variance at all. The weak ones hold some of it too.
    axes = complete_basis(estimate.axes, int(varying.sum()), ~varying)
    added = len(axes) - len(estimate.axes)
    inexact = np.pad(inexact, (0, added))
    weak, strong = axes[inexact], axes[~inexact]
    strong_values = np.pad(estimate.eigenvalues, (0, added))[~inexact]
    strong_errors = np.pad(estimate.errors, (0, added))[~inexact]

    # A Rayleigh-Ritz step within the weak axes, on products that are measured afresh.
    affine = standardization.map_in(weak.T, harmless=SOLVING_OFFSET)
    found = source.reduce(partial(product, affine, FLOAT64, once=True), weak.size)
    # A mean from a float32 pass is a little off, and the image's own mean shows by how much.
    drift = found.sums * estimate.request.center
    cross = found.cross.T - np.outer(standardization.centre.mean - affine.origin, drift)
    if standardization.scale is not None:
        cross = cross / standardization.scale[:, None]
    gram = found.gram - np.outer(drift, drift) / standardization.centre.count
    values, rotation, gram_errors = equilibrated_eigh(gram, MatrixError(ROUNDING[FLOAT64] * found.gram.diagonal()))
    weak = rotation @ weak

    # Their coupling to each strong axis is corrected where it is small, and otherwise counts as error.
    coupling = strong @ cross @ rotation.T
    gaps = strong_values[:, None] - values
    small = np.abs(coupling) < _LARGEST_ANGLE * rtol**0.5 * np.abs(gaps)
    angles = np.divide(coupling, gaps, out=np.zeros_like(gaps), where=small)
    shifts = coupling * angles
    gap_errors = np.divide(strong_errors[:, None], np.abs(gaps), out=np.zeros_like(gaps), where=small)
    product_errors = ROUNDING[FLOAT64] * np.sqrt(weak**2 @ standardization.scaled_sum_of_squares)
    errors = (
        (np.abs(shifts) * gap_errors).sum(axis=0)
        + np.linalg.norm(np.where(small, 0, coupling), axis=0)
        + gram_errors
        + product_errors * (2 * np.sqrt(np.abs(values)) + product_errors)
    )
    values = np.append(strong_values, values - shifts.sum(axis=0))
    errors = np.append(strong_errors, errors)
    axes = np.vstack([strong + angles @ weak, weak - angles.T @ strong])

    # The added axes are the last of the strong ones, and are dropped again.
    kept = np.delete(np.arange(len(values)), np.s_[len(strong) - added : len(strong)])
    order = kept[np.argsort(-values[kept], kind="stable")]
    values, axes = values[order], axes[order]
    sketch = estimate.sketch._replace(values=values, vectors=axes)
    return replace(estimate, eigenvalues=values, errors=errors[order], axes=axes, sketch=sketch)
