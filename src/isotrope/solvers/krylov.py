"""The route for a few components of a large matrix: the scatter is applied, and never formed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.compute.plan import Costs
from isotrope.compute.threads import single_threaded_blas
from isotrope.core.arrays import FLOAT32, FLOAT64, DType, Matrix, Vector, add_outer
from isotrope.core.errors import InputError
from isotrope.core.moments import Moments
from isotrope.core.projection import SOLVING_OFFSET, split_mean
from isotrope.core.resources import DIRECT_COPIES, fits, require_room
from isotrope.core.standardization import TOLERANCES
from isotrope.passes.moments import block_variances
from isotrope.passes.products import product
from isotrope.solvers.check import probes
from isotrope.solvers.estimate import Estimate, Request, Sketch, correlated_rounding, rank_limit, suits_float32
from isotrope.solvers.lanczos import FIRST_GUESS, MARGIN, MOST_BLOCKS, BlockLanczos, Ritz, block_size, likely_count
from isotrope.sources.source import Source

# About how many vectors are multiplied for each component that a share of the variance needs.
_PRODUCTS_A_COMPONENT = 8
# The most components to look for at first, for such a share.
_LARGEST_GUESS = 200
# The rounding in a product, as a share of the largest eigenvalue. float64 can afford a wider margin.
_ROUNDING_ERROR = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-50}
# The share of atol that iteration may use: null directions must still come out under the rank tolerance.
_ATOL_SPENT = 0.05
# Eigenvalues above this share of the largest are found accurately enough to be locked: deflated from the operator.
_LOCKED = 1e-3


class ScatterOperator:
    """The standardized rows' scatter as an operator on rows."""

    def __init__(self, source: Source, request: Request, costs: Costs, moments: Moments) -> None:
        standardization = request.standardization(source.schema, moments.centre, moments.sum_of_squares)
        self.source, self.request, self.costs, self.standardization = source, request, costs, standardization
        self.constant = np.flatnonzero(standardization.sum_of_squares == 0)
        _, self.shift = split_mean(standardization.centre, standardization.sum_of_squares, SOLVING_OFFSET)
        # What is left of the mean is multiplied along with the rows, and adds to the rounding.
        scale = 1.0 if standardization.scale is None else standardization.scale
        self.shift_squares = standardization.centre.count * float(np.sum((self.shift / scale) ** 2))
        self.probes = probes(source.schema.width)
        self.probed: dict[DType, Matrix] = {}

    def times(self, dtype: DType, rows: Matrix) -> Matrix:
        """Apply the scatter. The first pass in each dtype also multiplies the check's probes, to save a pass."""
        if dtype in self.probed:
            return self._images(dtype, rows)
        images, self.probed[dtype] = np.split(self._images(dtype, np.vstack([rows, self.probes])), [len(rows)])
        return images

    def _images(self, dtype: DType, rows: Matrix) -> Matrix:
        affine = self.standardization.map_in(rows.T, harmless=SOLVING_OFFSET)
        found = self.source.reduce(partial(product, affine, dtype), rows.size)
        images = found.cross
        add_outer(images, -found.sums, self.shift)
        if self.standardization.scale is not None:
            images /= self.standardization.scale
        images[:, self.constant] = 0
        return images


def solve(source: Source, request: Request, costs: Costs, budget: float) -> Estimate | None:
    """Return None where the spectrum is too flat to finish within ``budget``, counted in vectors multiplied."""
    scatter = ScatterOperator(source, request, costs, source.reduce(block_variances))
    standardization = scatter.standardization
    limit = rank_limit(standardization, request)
    rng = np.random.default_rng(request.seed)
    varying = standardization.sum_of_squares > 0
    share = request.truncation.share if request.truncation.by_variance else None
    count = min(FIRST_GUESS if share else request.truncation.count or limit, limit)
    dtype = FLOAT32 if suits_float32(standardization, request) else FLOAT64

    def random_start(count: int) -> Matrix:
        """Earlier answers are not reused: from those, iteration could converge before a missed direction showed."""
        size = min(block_size(count), int(varying.sum()))
        require_room(2 * MOST_BLOCKS * size * len(varying), f"Finding {count:,} components", "Ask for fewer.")
        return rng.standard_normal((size, len(varying))) * varying

    if share and count < limit:
        likely = likely_count(partial(scatter.times, dtype), random_start(count), standardization.total, share)
        if _PRODUCTS_A_COMPONENT * likely > budget:
            return None
        count = min(likely, limit)
        if budget == math.inf:  # With no route to fall back on, a wild guess must not decide the memory asked for.
            count = min(count, _LARGEST_GUESS)
    while count:
        # Threads that BLAS woke between passes would go on spinning, in the way of ours.
        with single_threaded_blas():
            found = _leading(scatter, random_start, count, dtype, budget)
        if found is None:
            return None
        values, vectors, errors = found.first(count)
        errors = errors + correlated_rounding(values, dtype)
        sketch = Sketch(scatter.probes, scatter.probed[dtype], found.values, found.vectors)
        estimate = Estimate(standardization, request, values, errors, vectors, count == limit, sketch)
        too_few = False
        if share and count < limit:
            too_few = request.truncation.reached(estimate.bounds.low, standardization.total) > count
        if too_few and (dtype == FLOAT64 or not estimate.exceeds_tolerance().any()):
            count = min(2 * count, limit)
        elif dtype == FLOAT64:
            return _accept_or_hand_over(estimate)
        elif not too_few and estimate.meets_tolerance():
            return estimate
        else:
            dtype, budget = FLOAT64, budget / 2
    # No column varies.
    values, vectors = np.empty(0), np.empty((0, len(varying)))
    sketch = Sketch(vectors, vectors, values, vectors)
    return Estimate(standardization, request, values, values, vectors, whole=True, sketch=sketch)


def _accept_or_hand_over(estimate: Estimate) -> Estimate | None:
    """Return None, to hand over to QR, if iteration has stalled or a value that is divided by is inaccurate.

    Iteration is accurate only to atol of the largest value.
    """
    standardization, request = estimate.standardization, estimate.request
    if not (estimate.exceeds_tolerance().any() or (request.invert and estimate.whole and standardization.is_graded)):
        return estimate
    if fits(DIRECT_COPIES * standardization.size * standardization.schema.width):
        return None
    if replace(estimate, request=replace(request, invert=False)).exceeds_tolerance().any():
        raise InputError(f"The weakest of {len(estimate.axes):,} components did not converge. Ask for fewer.")
    return estimate


def _leading(
    scatter: ScatterOperator, random_start: Callable[[int], Matrix], count: int, dtype: DType, budget: float
) -> Ritz | None:
    """Converge ``count`` pairs. In float64, large ones whose rounding would hide the rest are locked first."""
    rtol, atol = TOLERANCES[scatter.standardization.schema.dtype]
    # The count for a share depends on sums of values, so those are converged as far as the arithmetic allows.
    rtol = TOLERANCES[dtype][0] if scatter.request.truncation.share else rtol
    width = scatter.standardization.schema.width
    converged = Ritz(np.empty(0), np.empty((0, width)), np.empty(0))

    def rounding_error(values: Vector) -> float:
        # What was locked, and what is left of the mean, still pass through the products and leave their rounding.
        top = abs(values[0])
        deflated = scatter.shift_squares + converged.values[:1].sum()
        return float(_ROUNDING_ERROR[dtype] * (top + math.sqrt(deflated) * math.sqrt(top)) + np.finfo(float).tiny)

    def tolerances(values: Vector) -> Vector:
        sizes = np.sqrt(np.abs(values[: count - len(converged.values)]))
        least = _ATOL_SPENT * atol * math.sqrt(converged.values[0] if len(converged.values) else abs(values[0]))
        return rtol * sizes**2 + least * (sizes + least)

    def below_rounding(values: Vector) -> bool:
        return bool(tolerances(values).min() < rounding_error(values))

    def allowed(values: Vector) -> Vector:
        if not below_rounding(values):
            return MARGIN * tolerances(values) - rounding_error(values)
        if dtype == FLOAT32:
            return np.full_like(tolerances(values), np.inf)  # No number of passes would do: leave it to float64.
        return np.full(len(_lockable(values[: count - len(converged.values)])), 4 * rounding_error(values))

    cost = scatter.costs.product(dtype) * scatter.standardization.centre.rows * width
    while True:
        lanczos = BlockLanczos(
            partial(scatter.times, dtype),
            cost,
            allowed,
            budget,
            locked=converged.vectors,
            margin=MARGIN * rtol,
            unit=scatter.standardization.total,
        )
        start = random_start(count - len(converged.values))
        # A few random vectors need the fewest products, and a whole block the fewest passes.
        few = not (scatter.costs.rereading or len(converged.values))
        found = lanczos.from_random(start, count) if few else lanczos.from_block(start)
        if found is None:
            return None
        last = dtype == FLOAT32 or not below_rounding(found.values)
        taken = len(found.values) if last else len(_lockable(found.values))
        found = found._replace(errors=found.errors + rounding_error(found.values))
        converged = Ritz(*(np.concatenate([old, new[:taken]]) for old, new in zip(converged, found, strict=True)))
        if last or len(converged.values) >= count:
            order = np.argsort(-converged.values, kind="stable")
            return Ritz(*(part[order] for part in converged))


def _lockable(values: Vector) -> Vector:
    return values[: max(1, np.count_nonzero(values > _LOCKED * values[0]))]
