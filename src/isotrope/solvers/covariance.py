"""The route for tall data: one pass for the scatter matrix, then its eigenvectors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, Matrix, Vector, add_outer
from isotrope.core.frame import TOLERANCES, Frame
from isotrope.core.layout import Layout
from isotrope.core.moments import Moments
from isotrope.core.truncation import Cut
from isotrope.passes.moments import block_moments
from isotrope.solvers.check import probes
from isotrope.solvers.eigen import count_for_share, eigenpairs
from isotrope.solvers.estimate import Estimate, Request, Sketch, rank_limit, wants_all
from isotrope.solvers.graded import graded_pairs
from isotrope.solvers.lanczos import Ritz
from isotrope.solvers.polish import polished
from isotrope.sources.source import Source

# Measuring this share of the axes again costs as much as gathering the whole scatter in float64.
_POLISHED_SHARE = 0.2
# A second round takes out what the first one's corrections left. What remains after it needs QR.
_POLISH_ROUNDS = 2
# With fewer rows a column, the eigenproblem outweighs the pass, and float32 would likely have it solved twice.
_NEAR_SQUARE = 8
# Regrading d columns takes a quarter of the time of polishing k axes on n rows, where this times d ** 2 is n k.
_REGRADING = 40


def solve(source: Source, request: Request) -> Estimate | None:
    """Return None where squaring the data loses digits that cannot be won back."""
    layout, cut = source.layout, request.cut
    near_square = cut.count is None and not cut.by_variance and source.estimated_rows < _NEAR_SQUARE * layout.width
    for precise in (True,) if near_square else (False, True):
        moments = source.reduce(partial(block_moments, precise=precise), layout.width**2)
        estimate = from_moments(moments, layout, request)
        final = precise or moments.noise.sum() < np.finfo(FLOAT32).eps * moments.squares.sum()
        if not (estimate.whole or estimate.residual_is_sure()):
            estimate = from_moments(moments, layout, request, whole=True)
        if not estimate.residual_is_sure():
            if not final:  # The unkept values have drowned, and counts and limits are read off them later.
                continue
            if estimate.frame.is_graded:
                estimate = from_moments(moments, layout, request, graded=True)
        if estimate.is_settled():
            return estimate
        if (refined := _refined(estimate, moments, source, final)) or final:
            return refined
    return None


def _refined(estimate: Estimate, moments: Moments, source: Source, final: bool) -> Estimate | None:
    """Settle an estimate's doubts without gathering the scatter again, if that can be done."""
    frame, request, width = estimate.frame, estimate.request, source.layout.width
    if _needs_regrading(frame, request) or frame.centre.rows < width:
        return None
    if not estimate.whole:
        estimate = from_moments(moments, source.layout, request, whole=True)
    # Often it is only the columns' units that have drowned the weak axes, and the scatter itself is good enough.
    if _REGRADING * width**2 < frame.centre.rows * np.count_nonzero(estimate.doubtful()):
        regraded = from_moments(moments, source.layout, request, graded=True)
        if regraded.is_settled():
            return regraded
    for _ in range(_POLISH_ROUNDS if frame.centre.rows * width**2 > request.planner.small_job else 0):
        doubtful = estimate.doubtful()
        if not doubtful.any() or (not final and doubtful.mean() > _POLISHED_SHARE):
            break
        estimate = polished(estimate, doubtful, source)
        if estimate.is_settled():
            return estimate
    return None


def _needs_regrading(frame: Frame, request: Request) -> bool:
    return (request.invert or wants_all(frame, request)) and frame.is_graded


def from_moments(
    moments: Moments, layout: Layout, request: Request, whole: bool = False, graded: bool = False
) -> Estimate:
    frame = request.standardization(layout, moments.centre, moments.squares)
    scatter, noise = moments.scatter, moments.noise
    if not request.center:
        offset = moments.mean * moments.count**0.5
        scatter, noise = scatter.copy(), noise + ROUNDING[FLOAT64] * offset**2
        add_outer(scatter, offset, offset)
    if frame.scale is not None:
        scatter, noise = scatter / frame.scale / frame.scale[:, None], noise / frame.scale**2
    vectors = probes(layout.width)
    images = vectors.dot(scatter)
    # Constant columns stay out, so that every axis is exactly zero on them.
    varying = frame.squares.nonzero()[0]
    if len(varying) < layout.width:
        scatter, noise = scatter.take(varying, 0).take(varying, 1), noise[varying]
    limit = rank_limit(frame, request)
    if graded or _needs_regrading(frame, request):
        found = graded_pairs(scatter, noise)
    else:
        found = _leading_pairs(scatter, noise, limit, layout, replace(request, cut=Cut()) if whole else request)
    values, axes, errors = found.first(limit)
    if len(varying) < layout.width:
        narrow, axes = axes, np.zeros((len(axes), layout.width))
        axes[:, varying] = narrow
    sketch = Sketch(vectors, images, values, axes)
    return Estimate(frame, request, values, errors, axes, len(values) == limit, sketch, moments, np.add.reduce(noise))


def _leading_pairs(scatter: Matrix, noise: Vector, limit: int, layout: Layout, request: Request) -> Ritz:
    """Return as many pairs as the request keeps, or more."""
    cut, rtol = request.cut, TOLERANCES[layout.dtype][0]
    if cut.share and cut.by_variance and (count := count_for_share(scatter, cut.share, rtol, request.seed)) < limit:
        found = eigenpairs(scatter, noise, count, rtol, request)
        if (found.values - found.errors).sum() > cut.share * scatter.trace():
            return found
    return eigenpairs(scatter, noise, min(cut.count or limit, limit), rtol, request)
