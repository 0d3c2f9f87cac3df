"""Which solver suits a job, and why. Costs are in float32 multiply-adds at the speed of BLAS."""

from __future__ import annotations

import math
from typing import NamedTuple

from isotrope.compute.plan import ITERATION_PASSES, Costs
from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import InputError, option
from isotrope.core.resources import DIRECT_COPIES, fits, require_room
from isotrope.core.schema import Schema
from isotrope.core.standardization import TOLERANCES
from isotrope.solvers.check import PROBES
from isotrope.solvers.eigh import lapack_cost, pass_cost
from isotrope.solvers.estimate import Request
from isotrope.solvers.lanczos import (
    FIRST_GUESS,
    PASS_OVERHEAD,
    block_size,
    orthogonalization_cost,
    step_size,
    usual_passes,
)

# Passes that a whole block of vectors needs in float32, counting the one for the means.
_BLOCK_PASSES = 6
# Allocating, centring and merging one entry of a direct route's matrix.
_HANDLING = 1200
# Planning one pass, and handing it to the threads.
_PASS_CALLS = 3e7
# A share may need any number of components, so iterating has to promise this many times more.
_SHARE_MARGIN = 3
# How much slower narrow products are in a job too small for the compiled loops.
_UNCOMPILED = 2
# The subspace route keeps no moments and may have to hand over, so it must cost under this share of the other.
_SUBSPACE_MARGIN = 0.8
# That route finds every axis of its matrix, which costs this times d ** 3 more than finding a few.
_ALL_AXES = 3
# Below this cost, any route takes a few milliseconds, and the one that keeps its moments is the most useful.
_NEGLIGIBLE = 2e8


class Route(NamedTuple):
    """A solver, the reason for it and, for iteration, the vectors that it may multiply before it should give way."""

    solver: str
    reason: str
    budget: float = math.inf


_SMALL = Route("covariance", "the job is small")
_QR = Route("qr", "squaring the data would lose its weakest components")


def is_negligible(n: int, d: int, request: Request) -> bool:
    """Say whether the job is too small for its costs to be worth working out."""
    return request.solver == "auto" and DIRECT_COPIES * max(n, d) * d**2 < _NEGLIGIBLE


def choose(n_rows: int, schema: Schema, request: Request, costs: Costs) -> list[Route]:
    """Return the routes to try, in order. Each but the last may hand over to the next."""
    n, d = max(n_rows, 1), schema.width
    truncation = request.truncation
    if is_negligible(n, d, request):
        return [_SMALL, _QR]
    order = min(n, d)
    count = min(truncation.count or order, order)
    if request.solver != "auto":
        side = {"covariance": d, "gram": n, "qr": math.sqrt(order * d)}.get(request.solver, 0)
        require_room(DIRECT_COPIES * side**2, option("solver", request.solver), f"Use {option('solver', 'auto')}.")
        asked = Route(request.solver, "asked for")
        return [asked] if request.solver == "qr" else [asked, _QR]

    unit = schema.dtype.itemsize // 4
    if n < d:
        direct = [Route("gram", f"there are more columns ({d:,}) than rows ({n:,})"), _QR]
        scatter = costs.scatter if costs.density == 1 else 1  # This route does not skip zeros.
        products = scatter * n / 2 + count + 3 * PASS_OVERHEAD
        direct_cost = n * d * (unit * products + costs.rereading)
        cells = DIRECT_COPIES * n**2 + 3 * count * d + n * d * (costs.rereading > 0)
    else:
        direct = [Route("covariance", f"one pass gives the products of all {d:,} columns"), _QR]
        direct_cost = n * d * (unit * costs.scatter * d / 2 + costs.rereading)
        cells = DIRECT_COPIES * d**2
        if (by_subspace := _subspace_cost(n, d, request, costs)) < _SUBSPACE_MARGIN * direct_cost:
            direct.insert(0, Route("subspace", "a few components of a tall float64 matrix"))
            direct_cost = by_subspace
    direct_cost += _HANDLING * order**2

    if (truncation.by_variance or truncation.count) and 2 * block_size(truncation.count or FIRST_GUESS) < order:
        if not fits(cells):
            return [Route("krylov", f"a matrix of order {order:,} would not fit in memory"), _QR]
        if budget := _iteration_budget(n, schema, request, costs, direct_cost):
            flat = direct[0]._replace(reason="the spectrum is too flat for iteration to pay")
            return [Route("krylov", "a few components of a large matrix", budget), flat, *direct[1:]]
    what = f"Finding {'all ' if count == order else ''}{count:,} components of {n:,} x {d:,} data"
    require_room(cells, what, f"Ask for a few leading ones, as with {option('n_components', 50)}.")
    return direct


def _subspace_cost(n: int, d: int, request: Request, costs: Costs) -> float:
    """Estimate a scatter in int16 and a pass in float64, for float64 data, beyond the usual eigenproblem."""
    if costs.coarse == costs.scatter or not (count := request.truncation.count):
        return math.inf
    vectors = block_size(count) + PROBES + PASS_OVERHEAD
    return n * d * (costs.coarse * d + costs.product(FLOAT64) * vectors + 2 * costs.rereading) + _ALL_AXES * d**3


def _iteration_budget(n: int, schema: Schema, request: Request, costs: Costs, direct_cost: float) -> float:
    """Return how many vectors iteration can multiply in a direct route's time, or 0 if that is unlikely to do."""
    d = schema.width
    order = min(n, d)
    sought = request.truncation.count or FIRST_GUESS
    usual = usual_passes(sought, TOLERANCES[schema.dtype][0])
    if request.truncation.count and not costs.rereading:
        step, needed = step_size(sought), usual
    else:
        step, needed = block_size(sought), _BLOCK_PASSES * (4 + schema.dtype.itemsize) / 8
    compiled = request.planner.products_loop(ITERATION_PASSES * n * d, schema.dtype)
    product = costs.product(schema.dtype) * (1 if compiled else _UNCOMPILED)
    products = n * d * (product * (step + PASS_OVERHEAD) + costs.rereading)
    one_pass = products + orthogonalization_cost(sought, step, d) + _PASS_CALLS
    # A direct route must also find its matrix's eigenvectors, by LAPACK or by iterating on that matrix. The second
    # cost grows in proportion to the passes over the data, so it is subtracted from the cost of each.
    passes = (direct_cost + lapack_cost(order, sought)) / one_pass
    if (net_pass := one_pass - pass_cost(order, sought) * usual / needed) > 0:
        passes = min(passes, direct_cost / net_pass)
    margin = 1 if request.truncation.count else _SHARE_MARGIN
    return passes * (step + PASS_OVERHEAD) if passes > needed * margin else 0


def check_one_pass(request: Request) -> None:
    if request.solver in ("gram", "krylov"):
        raise InputError(
            f"{option('solver', request.solver)} has to read the rows more than once, and these cannot be."
        )
