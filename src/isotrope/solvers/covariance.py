"""The route for tall data: one pass for the scatter matrix, then its eigenvectors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, Matrix, Vector, add_outer
from isotrope.core.moments import Moments
from isotrope.core.schema import Schema
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.core.truncation import Truncation
from isotrope.passes.moments import block_moments
from isotrope.solvers.check import probes
from isotrope.solvers.eigh import count_for_share, eigenpairs
from isotrope.solvers.equilibrate import equilibrated_eigh
from isotrope.solvers.estimate import Estimate, Request, Sketch, rank_limit, wants_all
from isotrope.solvers.lanczos import Ritz
from isotrope.solvers.refine import refine
from isotrope.sources.source import Source

# Measuring this share of the axes again costs as much as gathering the whole scatter in float64.
_REFINED_SHARE = 0.2
# A second round takes out what the first one's corrections left. What remains after it needs QR.
_REFINEMENT_ROUNDS = 2
# With fewer rows a column, the eigenproblem outweighs the pass, and float32 would likely have it solved twice.
_NEAR_SQUARE = 8
# Equilibration is tried before refining k axes on n rows once n k exceeds this times d ** 2. It then takes under a
# quarter of refinement's time.
_EQUILIBRATION = 40


def solve(source: Source, request: Request) -> Estimate | None:
    """Return None where squaring the data loses digits that cannot be won back."""
    schema, truncation = source.schema, request.truncation
    near_square = (
        truncation.count is None and not truncation.by_variance and source.estimated_rows < _NEAR_SQUARE * schema.width
    )
    for precise in (True,) if near_square else (False, True):
        moments = source.reduce(partial(block_moments, precise=precise), schema.width**2)
        estimate = from_moments(moments, schema, request)
        final = precise or moments.rounding_error.sum() < np.finfo(FLOAT32).eps * moments.sum_of_squares.sum()
        if not (estimate.whole or estimate.residual_is_sure()):
            estimate = from_moments(moments, schema, request, whole=True)
        if not estimate.residual_is_sure():
            if not final:  # Rounding hides the unkept values, which counts and outlier limits need.
                continue
            if estimate.standardization.is_graded:
                estimate = from_moments(moments, schema, request, graded=True)
        if estimate.meets_tolerance():
            return estimate
        if (refined := _refined(estimate, moments, source, final)) or final:
            return refined
    return None


def _refined(estimate: Estimate, moments: Moments, source: Source, final: bool) -> Estimate | None:
    """Bring an estimate within tolerance without gathering the scatter again, or return None."""
    standardization, request, width = estimate.standardization, estimate.request, source.schema.width
    if _needs_equilibration(standardization, request) or standardization.centre.rows < width:
        return None
    if not estimate.whole:
        estimate = from_moments(moments, source.schema, request, whole=True)
    # Often the scatter is accurate, and the weak axes were lost only because the columns' units differ.
    if _EQUILIBRATION * width**2 < standardization.centre.rows * np.count_nonzero(estimate.exceeds_tolerance()):
        equilibrated = from_moments(moments, source.schema, request, graded=True)
        if equilibrated.meets_tolerance():
            return equilibrated
    for _ in range(_REFINEMENT_ROUNDS if standardization.centre.rows * width**2 > request.planner.small_job else 0):
        inexact = estimate.exceeds_tolerance()
        if not inexact.any() or (not final and inexact.mean() > _REFINED_SHARE):
            break
        estimate = refine(estimate, inexact, source)
        if estimate.meets_tolerance():
            return estimate
    return None


def _needs_equilibration(standardization: Standardization, request: Request) -> bool:
    return (request.invert or wants_all(standardization, request)) and standardization.is_graded


def from_moments(
    moments: Moments, schema: Schema, request: Request, whole: bool = False, graded: bool = False
) -> Estimate:
    standardization = request.standardization(schema, moments.centre, moments.sum_of_squares)
    scatter, rounding_error = moments.scatter, moments.rounding_error
    if not request.center:
        offset = moments.mean * moments.count**0.5
        scatter, rounding_error = scatter.copy(), rounding_error + ROUNDING[FLOAT64] * offset**2
        add_outer(scatter, offset, offset)
    if standardization.scale is not None:
        scatter, rounding_error = (
            scatter / standardization.scale / standardization.scale[:, None],
            rounding_error / standardization.scale**2,
        )
    vectors = probes(schema.width)
    images = vectors.dot(scatter)
    # Constant columns stay out, so that every axis is exactly zero on them.
    varying = standardization.sum_of_squares.nonzero()[0]
    if len(varying) < schema.width:
        scatter, rounding_error = scatter.take(varying, 0).take(varying, 1), rounding_error[varying]
    limit = rank_limit(standardization, request)
    if graded or _needs_equilibration(standardization, request):
        found = equilibrated_eigh(scatter, rounding_error)
    else:
        found = _leading_pairs(
            scatter, rounding_error, limit, schema, replace(request, truncation=Truncation()) if whole else request
        )
    values, axes, errors = found.first(limit)
    if len(varying) < schema.width:
        narrow, axes = axes, np.zeros((len(axes), schema.width))
        axes[:, varying] = narrow
    sketch = Sketch(vectors, images, values, axes)
    return Estimate(
        standardization,
        request,
        values,
        errors,
        axes,
        len(values) == limit,
        sketch,
        moments,
        np.add.reduce(rounding_error),
    )


def _leading_pairs(scatter: Matrix, rounding_error: Vector, limit: int, schema: Schema, request: Request) -> Ritz:
    """Return as many pairs as the request keeps, or more."""
    truncation, rtol = request.truncation, TOLERANCES[schema.dtype][0]
    if (
        truncation.share
        and truncation.by_variance
        and (count := count_for_share(scatter, truncation.share, rtol, request.seed)) < limit
    ):
        found = eigenpairs(scatter, rounding_error, count, rtol, request)
        if (found.values - found.errors).sum() > truncation.share * scatter.trace():
            return found
    return eigenpairs(scatter, rounding_error, min(truncation.count or limit, limit), rtol, request)
