"""The moments of a source, for the statistics and for methods that need nothing else."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.memory import require_room
from isotrope.core.moments import Moments
from isotrope.kernels.pool import job
from isotrope.passes.scatter import block_moments
from isotrope.passes.variances import block_variances
from isotrope.sources.source import Source


@job
def moments_of(source: Source, diagonal: bool = False) -> Moments:
    """Gather the scatter, or only its ``diagonal``, in one pass and in float64."""
    width, hidden = source.layout.width, source.imputed_scatter
    if diagonal:
        moments = source.reduce(block_variances)
    else:
        require_room(3 * width**2, f"The covariance of {width:,} columns", "For its leading components, use PCA.")
        moments = source.reduce(partial(block_moments, careful=True), width**2)
    if hidden is None:
        return moments
    # Filled cells sit at their expected values, so their own spread has to be put back.
    if hidden.ndim != moments.scatter.ndim:
        hidden = np.diag(hidden)  # From a matrix to its diagonal, or the other way.
    return replace(moments, scatter=moments.scatter + hidden)
