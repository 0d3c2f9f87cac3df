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


def refine(estimate: Estimate, inexact: Array, source: Source) -> Estimate:
    """Measure the ``inexact`` axes of a whole estimate again."""
    standardization, rounding = estimate.standardization, ROUNDING[FLOAT64]
    # A square matrix, once centred, has one more axis, with no variance at all. The weak ones hold some of it too.
    count, varying = len(estimate.axes), standardization.sum_of_squares > 0
    axes = complete_basis(estimate.axes, int(varying.sum()), ~varying)
    inexact, known, known_errors = (
        np.pad(part, (0, len(axes) - count)) for part in (inexact, estimate.eigenvalues, estimate.errors)
    )
    weak, strong, strengths = axes[inexact], axes[~inexact], known[~inexact]
    affine = standardization.map_in(weak.T, harmless=SOLVING_OFFSET)
    found = source.reduce(partial(product, affine, FLOAT64, True), weak.size)
    # A mean from a float32 pass is a little off, and the image's own mean shows by how much.
    drift = found.sums * estimate.request.center
    cross = found.cross.T - np.outer(standardization.centre.mean - affine.origin, drift)
    gram = found.gram - np.outer(drift, drift) / standardization.centre.count
    values, mix, in_gram = equilibrated_eigh(gram, MatrixError(rounding * found.gram.diagonal()))
    weak = mix @ weak
    coupling = strong @ (cross if standardization.scale is None else cross / standardization.scale[:, None]) @ mix.T

    gaps = strengths[:, None] - values
    # Turning by a larger angle than this would leave second-order terms that matter.
    small = np.abs(coupling) < 0.1 * TOLERANCES[standardization.schema.dtype][0] ** 0.5 * np.abs(gaps)
    angles = np.divide(coupling, gaps, out=np.zeros_like(gaps), where=small)
    borrowed = coupling * angles
    gap_errors = np.divide(known_errors[~inexact, None], np.abs(gaps), out=np.zeros_like(gaps), where=small)
    in_products = rounding * np.sqrt(weak**2 @ standardization.scaled_sum_of_squares)
    errors = (
        (np.abs(borrowed) * gap_errors).sum(axis=0)
        + np.linalg.norm(np.where(small, 0, coupling), axis=0)
        + in_gram
        + in_products * (2 * np.sqrt(np.abs(values)) + in_products)
    )
    values = np.append(strengths, values - borrowed.sum(axis=0))
    kept = np.delete(np.arange(len(values)), np.s_[len(strong) - len(axes) + count : len(strong)])
    order = kept[np.argsort(-values[kept], kind="stable")]
    axes = np.vstack([strong + angles @ weak, weak - angles.T @ strong])
    errors = np.append(known_errors[~inexact], errors)
    values, axes = values[order], axes[order]
    sketch = estimate.sketch._replace(values=values, vectors=axes)
    return replace(estimate, eigenvalues=values, errors=errors[order], axes=axes, sketch=sketch)
