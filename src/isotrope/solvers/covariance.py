"""The route for tall data: one pass for the scatter matrix, then its eigenvectors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.compute.plan import Precision
from isotrope.core.arrays import FLOAT64, ROUNDING, Matrix, add_outer
from isotrope.core.moments import Moments
from isotrope.core.schema import Schema
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.core.truncation import Truncation
from isotrope.passes.moments import block_moments
from isotrope.solvers.check import probes
from isotrope.solvers.eigh import MatrixError, eigenpairs
from isotrope.solvers.equilibrate import equilibrated_eigh
from isotrope.solvers.estimate import (
    Estimate,
    Request,
    Sketch,
    needs_relative_accuracy,
    rank_limit,
    with_constant_columns,
)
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
# A scatter whose rounding is under this share of its trace was gathered in float64, or exactly.
_EXACT = 1e-10


def solve(source: Source, request: Request) -> Estimate | None:
    """Return None where squaring the data loses digits that cannot be won back."""
    schema, truncation = source.schema, request.truncation
    needs_weak_values = truncation.count is None and not truncation.by_variance
    near_square = source.estimated_rows < _NEAR_SQUARE * schema.width
    ladder: tuple[Precision, ...] = ("full",) if needs_weak_values and near_square else ("input", "full")
    for precision in ladder:
        moments = source.reduce(partial(block_moments, precision=precision), schema.width**2)
        estimate = from_moments(moments, schema, request)
        final = precision == "full" or moments.rounding_error.sum() <= _EXACT * moments.sum_of_squares.sum()
        if not (estimate.has_all_axes or estimate.residual_meets_tolerance()):
            estimate = from_moments(moments, schema, request, whole=True)
        if not estimate.residual_meets_tolerance():
            if not final:  # Rounding hides the unkept values, which counts and outlier limits need.
                continue
            if estimate.standardization.is_graded:
                estimate = from_moments(moments, schema, request, equilibrate=True)
        if estimate.meets_tolerance():
            return estimate
        if (refined := _refined(estimate, moments, source, final)) or final:
            return refined
    return None


def _refined(estimate: Estimate, moments: Moments, source: Source, final: bool) -> Estimate | None:
    """Bring an estimate within tolerance without gathering the scatter again, or return None."""
    standardization, request = estimate.standardization, estimate.request
    height, width = standardization.centre.rows, source.schema.width
    if _needs_equilibration(standardization, request) or height < width:
        return None
    if not estimate.has_all_axes:
        estimate = from_moments(moments, source.schema, request, whole=True)
        if estimate.meets_tolerance():
            return estimate
    # Often the scatter is accurate, and the weak axes were lost only because the columns' units differ.
    if _EQUILIBRATION * width**2 < height * np.count_nonzero(estimate.exceeds_tolerance()):
        equilibrated = from_moments(moments, source.schema, request, equilibrate=True)
        if equilibrated.meets_tolerance():
            return equilibrated
    if height * width**2 <= request.planner.small_job:
        return None
    for _ in range(_REFINEMENT_ROUNDS):
        inexact = estimate.exceeds_tolerance()
        if not inexact.any() or (not final and inexact.mean() > _REFINED_SHARE):
            break
        estimate = refine(estimate, inexact, source)
        if estimate.meets_tolerance():
            return estimate
    return None


def _needs_equilibration(standardization: Standardization, request: Request) -> bool:
    return needs_relative_accuracy(standardization, request) and standardization.is_graded


def standardized_scatter(
    moments: Moments, standardization: Standardization, request: Request
) -> tuple[Matrix, MatrixError]:
    """Return the scatter about the centre and in the units that the request asks for."""
    scatter, error = moments.scatter, MatrixError(moments.rounding_error, moments.rounding_peak)
    if not request.center:
        offset = moments.mean * moments.count**0.5
        scatter = scatter.copy()
        error = error._replace(entries=error.entries + ROUNDING[FLOAT64] * offset**2)
        add_outer(scatter, offset, offset)
    if (scale := standardization.scale) is not None:
        scatter = scatter / scale / scale[:, None]
        error = error.mapped(lambda part: part / scale**2)
    return scatter, error


def from_moments(
    moments: Moments, schema: Schema, request: Request, whole: bool = False, equilibrate: bool = False
) -> Estimate:
    """Decompose a scatter: ``whole`` for every axis, and ``equilibrate`` for each value to its own size."""
    standardization = request.standardization(schema, moments.centre, moments.sum_of_squares)
    scatter, error = standardized_scatter(moments, standardization, request)
    total_error = error.of_trace(scatter)
    limit = rank_limit(standardization, request)
    vectors = probes(schema.width)
    images = vectors.dot(scatter)
    # Constant columns stay out, so that every axis is exactly zero on them.
    varying = standardization.sum_of_squares.nonzero()[0]
    if len(varying) < schema.width:
        scatter = scatter.take(varying, 0).take(varying, 1)
        error = error.mapped(lambda part: part[varying])
    if equilibrate or _needs_equilibration(standardization, request):
        values, axes, errors = equilibrated_eigh(scatter, error).first(limit)
    else:
        wanted = replace(request, truncation=Truncation()) if whole else request
        values, axes, errors = eigenpairs(scatter, error, limit, TOLERANCES[schema.dtype][0], wanted)
    independent = error.deviations(values, axes) if request.truncation.by_variance else None
    if len(varying) < schema.width:
        axes = with_constant_columns(axes, varying, schema.width)
    return Estimate(
        standardization,
        request,
        values,
        errors,
        axes,
        whole=len(values) == limit,
        sketch=Sketch(vectors, images, values, axes),
        stats=moments,
        total_error=total_error,
        independent=independent,
    )
