"""From a source to a spectrum: by the chosen route, or through a tally that more rows can join."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import AccuracyWarning, option
from isotrope.core.estimate import Estimate
from isotrope.core.layout import Layout
from isotrope.core.memory import DIRECT_COPIES, fits
from isotrope.core.moments import Moments
from isotrope.core.request import Request
from isotrope.core.root import Tally
from isotrope.core.spectrum import Spectrum
from isotrope.passes.scatter import block_moments
from isotrope.solvers import covariance, gram, krylov, qr
from isotrope.solvers.choose import check_one_pass, choose
from isotrope.sources.source import Source

_DIRECT = {"covariance": covariance.solve, "gram": gram.solve, "qr": qr.solve}
# Up to this many columns, merging roots costs a few milliseconds.
_CHEAP_ROOT = 256


def solve(source: Source, request: Request) -> tuple[Spectrum, Tally | None]:
    """Decompose a source. The tally comes back too, where the route gathered one."""
    request.cut.check(
        float("inf") if source.n_rows is None or source.weights is not None else source.n_rows, source.layout.width
    )
    if source.device:
        request = replace(request, device=source.device)
    if not source.rereadable:
        check_one_pass(request)
        tally = gather(source, request)
        return from_tally(tally, source.layout, request), tally
    costs = source.costs()
    for route in choose(source.estimated_rows, source.layout, request, costs):
        solver = _DIRECT.get(route.solver) or partial(krylov.solve, costs=costs, budget=route.budget)
        # Weak components may need another pass.
        with source.between_passes() if request.cut.count is request.cut.share is None else nullcontext():
            if (estimate := solver(source, request)) is not None:
                return Spectrum.of(estimate, f"{route.solver}: {route.reason}"), estimate.tally
    raise AssertionError("The last route never hands over.")


def gather(source: Source, request: Request) -> Tally:
    """Summarise rows that will not be seen again, with enough care that no second look should be needed.

    float64 moments have digits to spare for float32 input. For float64 input they do not, so a root is kept where
    the weakest components are wanted, or where it costs little.
    """
    width = source.layout.width
    fragile = source.layout.dtype == FLOAT64 and (request.cut.count in (None, width) or width <= _CHEAP_ROOT)
    if request.solver == "qr" or not fits(DIRECT_COPIES * width**2) or (fragile and request.solver == "auto"):
        return source.reduce(qr.quick_root, width**2)
    return source.reduce(partial(block_moments, careful=True), width**2)


def estimate_from(tally: Tally, layout: Layout, request: Request) -> Estimate:
    return (
        covariance.from_moments(tally, layout, request)
        if isinstance(tally, Moments)
        else qr.from_root(tally, layout, request)
    )


def from_tally(tally: Tally, layout: Layout, request: Request) -> Spectrum:
    estimate = estimate_from(tally, layout, request)
    if isinstance(tally, Moments) and not request.invert and estimate.frame.is_graded and not estimate.is_settled():
        estimate = covariance.from_moments(tally, layout, request, graded=True)
    if doubtful := int(estimate.doubtful()[: estimate.count].sum()):
        warnings.warn(
            f"{doubtful} weak component(s) may be inexact, and the rows cannot be read again. "
            f"Fit all the rows at once, or gather them with {option('solver', 'qr')}.",
            AccuracyWarning,
            stacklevel=2,
        )
    return Spectrum.of(estimate, f"{'covariance' if isinstance(tally, Moments) else 'qr'}: the rows came in batches")
