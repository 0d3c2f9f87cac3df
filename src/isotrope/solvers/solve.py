"""From a source to a spectrum: by the chosen route, or through sufficient statistics that more rows can join.

This is the solvers' only exit. Nothing leaves it that has not passed `fault_in`.
"""

from __future__ import annotations

import math
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.compute.plan import Costs
from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import AccuracyError, AccuracyWarning, option
from isotrope.core.moments import Moments, SufficientStats
from isotrope.core.resources import DIRECT_COPIES, fits
from isotrope.core.schema import Schema
from isotrope.core.spectrum import Spectrum
from isotrope.core.truncation import Bounds
from isotrope.passes.moments import block_moments
from isotrope.solvers import covariance, gram, krylov, qr, residual, subspace
from isotrope.solvers.check import fault_in
from isotrope.solvers.choose import check_one_pass, choose, is_negligible
from isotrope.solvers.estimate import Estimate, Request
from isotrope.solvers.rank import spectrum_of
from isotrope.sources.source import Source

_DIRECT = {"covariance": covariance.solve, "subspace": subspace.solve, "gram": gram.solve, "qr": qr.solve}
# Up to this many columns, merging R factors costs a few milliseconds.
_CHEAP_QR = 256


def solve(source: Source, request: Request) -> tuple[Spectrum, SufficientStats | None]:
    """Decompose a source. The sufficient statistics come back too, where the route gathered them."""
    most_rows = math.inf if source.n_rows is None or source.weights is not None else source.n_rows
    request.truncation.check(most_rows, source.schema.width)
    if source.device or source.planner is not request.planner:
        request = replace(request, planner=replace(source.planner, device=source.device))
    if not source.rereadable:
        check_one_pass(request)
        stats = gather(source, request)
        return from_stats(stats, source.schema, request), stats
    # The Gram matrix's size rests on the number of rows, which must then be more than a guess.
    n_rows = source.counted_rows() if request.solver == "gram" else source.estimated_rows
    uncosted = source.device or is_negligible(n_rows, source.schema.width, request)
    costs = Costs(source.rereading) if uncosted else source.costs()
    keeps_all = request.truncation.count is None and request.truncation.share is None
    fault = None
    for route in choose(n_rows, source.schema, request, costs):
        if route.solver == "qr" and not fits(DIRECT_COPIES * qr.factor_cells(source.estimated_rows, source.schema)):
            break
        solver = _DIRECT.get(route.solver) or partial(krylov.solve, costs=costs, budget=route.budget)
        reason = fault or route.reason
        # Weak components may need another pass.
        with source.between_passes() if keeps_all else nullcontext():
            try:
                estimate = solver(source, request)
            except np.linalg.LinAlgError as error:
                estimate, fault = None, f"LAPACK gave up: {error}"
            if estimate is not None and (found := fault_in(estimate)):
                fault = f"an answer failed its check ({found})"
            elif estimate is not None:
                unkept = residual.left_out(estimate, source)
                return spectrum_of(estimate, unkept, f"{route.solver}: {reason}"), estimate.stats
    raise _failure(fault or "the weakest components were lost, and QR would not fit in memory")


def _failure(fault: str) -> AccuracyError:
    return AccuracyError(
        f"No solver gave an answer that passed the check: {fault}. "
        f"Ask for fewer components or, if the columns' units differ, use {option('scale', True)}."
    )


def gather(source: Source, request: Request) -> SufficientStats:
    """Summarise rows that will not be seen again, accurately enough that no second pass should be needed.

    float64 moments have digits to spare for float32 input. For float64 input they do not, so an R factor is kept
    where the weakest components are wanted, or where it costs little.
    """
    width = source.schema.width
    suits_qr = source.schema.dtype == FLOAT64 and (request.truncation.count in (None, width) or width <= _CHEAP_QR)
    if request.solver == "qr" or not fits(DIRECT_COPIES * width**2) or (suits_qr and request.solver == "auto"):
        return source.reduce(qr.cholesky_or_qr, width**2)
    return source.reduce(partial(block_moments, precision="full"), width**2)


def from_stats(
    stats: SufficientStats,
    schema: Schema,
    request: Request,
    reason: str = "the rows came in batches",
    warn: bool = True,
) -> Spectrum:
    """Decompose rows that cannot be read again. ``warn`` says whether weak components matter to the caller."""
    estimate = _checked(stats, schema, request)
    inexact = np.count_nonzero(estimate.exceeds_tolerance()[: estimate.count])
    if warn and (inexact or not estimate.residual_meets_tolerance()):
        what = f"{inexact} weak component(s)" if inexact else "The variance that was left out"
        warnings.warn(
            f"{what} may be inexact, and the rows cannot be read again. "
            f"Fit all the rows at once, or gather them with {option('solver', 'qr')}.",
            AccuracyWarning,
            stacklevel=2,
        )
    solver = "covariance" if isinstance(stats, Moments) else "qr"
    return spectrum_of(estimate, residual.subtracted(estimate), f"{solver}: {reason}")


def bounds_from(stats: SufficientStats, schema: Schema, request: Request) -> Bounds:
    """Return the singular values of sufficient statistics, with their error bounds."""
    return _checked(stats, schema, request).bounds


def _checked(stats: SufficientStats, schema: Schema, request: Request) -> Estimate:
    if isinstance(stats, Moments):
        estimate = covariance.from_moments(stats, schema, request)
        accurate = estimate.meets_tolerance() and estimate.residual_meets_tolerance()
        if not (accurate or estimate.has_all_axes):
            estimate = covariance.from_moments(stats, schema, request, whole=True)
        if (accurate or not estimate.standardization.is_graded) and not fault_in(estimate):
            return estimate
        estimate = covariance.from_moments(stats, schema, request, equilibrate=True)
    else:
        estimate = qr.from_r_factor(stats, schema, request)
    if fault := fault_in(estimate):
        raise _failure(fault)
    return estimate
