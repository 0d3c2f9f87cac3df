"""A second look at the few axes whose variances drowned in the rounding of a scatter matrix.

Projecting the rows on those axes before squaring measures them to their own size. What they still hold of the
stronger axes is then taken out by first-order perturbation theory. It costs a thin product, where QR would cost
several scatters.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Array
from isotrope.core.frame import TOLERANCES
from isotrope.core.projection import SOLVING_OFFSET
from isotrope.core.spectrum import completed
from isotrope.passes.products import product
from isotrope.solvers.estimate import Estimate
from isotrope.solvers.graded import graded_pairs
from isotrope.sources.source import Source


def polished(estimate: Estimate, doubtful: Array, source: Source) -> Estimate:
    """Measure the ``doubtful`` axes of a whole estimate again."""
    frame, rounding = estimate.frame, ROUNDING[FLOAT64]
    # A square matrix, once centred, has one more axis, with no variance at all. The weak ones hold some of it too.
    count, varying = len(estimate.axes), frame.squares > 0
    axes = completed(estimate.axes, int(varying.sum()), ~varying)
    doubtful, known, known_errors = (
        np.pad(part, (0, len(axes) - count)) for part in (doubtful, estimate.eigenvalues, estimate.errors)
    )
    weak, strong, strengths = axes[doubtful], axes[~doubtful], known[~doubtful]
    affine = frame.map_in(weak.T, harmless=SOLVING_OFFSET)
    found = source.reduce(partial(product, affine, FLOAT64, True), weak.size)
    # A mean from a float32 pass is a little off, and the image's own mean shows by how much.
    drift = found.sums * estimate.request.center
    cross = found.cross.T - np.outer(frame.centre.mean - affine.origin, drift)
    gram = found.gram - np.outer(drift, drift) / frame.centre.count
    values, mix, in_gram = graded_pairs(gram, rounding * found.gram.diagonal())
    weak = mix @ weak
    coupling = strong @ (cross if frame.scale is None else cross / frame.scale[:, None]) @ mix.T

    gaps = strengths[:, None] - values
    # Turning by a larger angle than this would leave second-order terms that matter.
    small = np.abs(coupling) < 0.1 * TOLERANCES[frame.layout.dtype][0] ** 0.5 * np.abs(gaps)
    angles = np.divide(coupling, gaps, out=np.zeros_like(gaps), where=small)
    borrowed = coupling * angles
    gap_errors = np.divide(known_errors[~doubtful, None], np.abs(gaps), out=np.zeros_like(gaps), where=small)
    in_products = rounding * np.sqrt(weak**2 @ frame.scaled_squares)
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
    errors = np.append(known_errors[~doubtful], errors)
    values, axes = values[order], axes[order]
    sketch = estimate.sketch._replace(values=values, vectors=axes)
    return replace(estimate, eigenvalues=values, errors=errors[order], axes=axes, sketch=sketch)
