"""The route for a few components of a large matrix: the scatter is applied, and never formed."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, DType, Matrix, Vector, add_outer
from isotrope.core.errors import InputError
from isotrope.core.estimate import Estimate, rank_limit
from isotrope.core.frame import TOLERANCES, Frame
from isotrope.core.memory import DIRECT_COPIES, fits, require_room
from isotrope.core.projection import SOLVING_OFFSET, split_mean
from isotrope.core.request import Request
from isotrope.kernels.pool import single_threaded_blas
from isotrope.passes.limits import suits_float32
from isotrope.passes.products import product
from isotrope.passes.variances import block_variances
from isotrope.solvers.effort import MOST_BLOCKS, PASS_OVERHEAD, block_size, passes_left
from isotrope.solvers.lanczos import Ritz, Search
from isotrope.solvers.shares import FIRST_GUESS, likely_count
from isotrope.sources.source import Costs, Held, Source

# About how many vectors are multiplied for each component of a share, and the most components to look for at first.
_PRODUCTS_A_COMPONENT, _BOLDEST_GUESS = 8, 200
# The rounding in a product, as a share of the largest eigenvalue. float64 can afford a wider margin.
_NOISE = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-50}
# An eigenvalue may be off by twice rtol. The residual gets this much, and measured rounding the rest.
_RESIDUAL = 1.6
# The share of atol that iteration may use: null directions must still come out under their floor.
_ATOL_SPENT = 0.05
# Pairs this strong beside the strongest are found so exactly that they can be taken out of the operator.
_LOCKED = 1e-3
# A sample needs this many rows for each vector to show its axis. It pays only if it is a small share of the rows.
_SAMPLE_ROWS_A_VECTOR, _SHORTEST_STRIDE, _LONGEST_STRIDE, _SAMPLE_PASSES = 20, 8, 24, 3
# A few random vectors take about as much work as a whole block would that started this far from the axes.
_LIKE_A_BLOCK_FROM = 0.2
# A sample's own noise flattens its spectrum, so it has to overshoot the budget by this much to be believed.
_SAMPLE_DOUBT = 1.4


class _Scatter:
    """A frame's scatter as an operator on rows."""

    def __init__(self, source: Source, request: Request, costs: Costs) -> None:
        moments = source.reduce(block_variances)
        self.source, self.frame = source, Frame.of(source.layout, moments.centre, moments.squares, request)
        self.request, self.costs = request, costs
        scale = 1.0 if self.frame.scale is None else self.frame.scale
        self.constant = np.flatnonzero(self.frame.squares == 0)
        self.rest = split_mean(self.frame.centre, self.frame.squares, SOLVING_OFFSET)[1]
        # What is left of the mean is multiplied along with the rows, and adds to the rounding.
        self.offset = self.frame.centre.count * float(np.sum((self.rest / scale) ** 2))

    def times(self, dtype: DType, rows: Matrix, source: Source | None = None) -> Matrix:
        affine = self.frame.map_in(rows.T, harmless=SOLVING_OFFSET)
        found = (source or self.source).reduce(partial(product, affine, dtype, False), rows.size)
        images = found.cross
        add_outer(images, -found.sums, self.rest)
        if self.frame.scale is not None:
            images /= self.frame.scale
        images[:, self.constant] = 0
        return images

    def looks_too_flat(self, start: Matrix, count: int, dtype: DType, budget: float) -> bool:
        """Say whether a sample's spectrum is too flat for the budget, if the rows are many and at hand.

        Its axes are not used: from them, the others could converge before a direction that it missed had shown.
        """
        size = len(start)
        stride = sample_stride(self.frame.centre.rows, size, self.costs)
        if not isinstance(self.source, Held) or not stride or budget == math.inf:
            return False
        sample = Held(self.source.whole()[::stride], self.source.layout)
        for _ in range(_SAMPLE_PASSES):
            columns, stretch = np.linalg.qr(self.times(dtype, start, sample).T)
            start = columns.T
        values, rtol = np.linalg.svd(stretch, compute_uv=False), TOLERANCES[self.frame.layout.dtype][0]
        passes = 1 + passes_left(values, count, size, _LIKE_A_BLOCK_FROM / rtol)
        return passes * (size + PASS_OVERHEAD) > _SAMPLE_DOUBT * budget


def sample_stride(n_rows: int, size: int, costs: Costs) -> int:
    """Return the step between the rows of a sample for a block of vectors, or 0 where none would pay."""
    # A sparse sample must hold enough entries to show as much as a dense one.
    stride = min(int(n_rows * costs.fill) // (_SAMPLE_ROWS_A_VECTOR * size), _LONGEST_STRIDE)
    return stride if stride >= _SHORTEST_STRIDE and not costs.rereading else 0


def solve(source: Source, request: Request, costs: Costs, budget: float) -> Estimate | None:
    """Return None where the spectrum is too flat to finish within ``budget``, counted in vectors multiplied."""
    scatter = _Scatter(source, request, costs)
    frame, limit = scatter.frame, rank_limit(scatter.frame, request)
    rng, varying = np.random.default_rng(request.seed), frame.squares > 0
    share = request.cut.share if request.cut.by_variance else None
    count = min(FIRST_GUESS if share else request.cut.count or limit, limit)
    vectors, dtype = np.empty((0, len(varying))), FLOAT32 if suits_float32(frame) else FLOAT64

    def random_start() -> Matrix:
        size = min(block_size(count), int(varying.sum()))
        require_room(2 * MOST_BLOCKS * size * len(varying), f"Finding {count:,} components", "Ask for fewer.")
        return np.vstack([vectors, rng.standard_normal((size - len(vectors), len(varying))) * varying])

    if share and count < limit:
        likely = likely_count(partial(scatter.times, dtype), random_start(), frame.total, share)
        if _PRODUCTS_A_COMPONENT * likely > budget:
            return None
        count = min(likely, limit)
        if budget == math.inf:  # With no route to fall back on, a wild guess must not decide the memory asked for.
            count = min(count, _BOLDEST_GUESS)
    while count:
        # Threads that BLAS woke between passes would go on spinning, in the way of ours.
        with single_threaded_blas():
            start = random_start()
            if not len(vectors) and scatter.looks_too_flat(start, count, dtype, budget):
                return None
            # A few random vectors need the fewest products, and a whole block the fewest passes.
            small_steps = not len(vectors) and not costs.rereading
            found = _leading(scatter, start, count, dtype, budget, small_steps)
        if found is None:
            return None
        values, vectors, errors = found
        estimate = Estimate(frame, request, values[:count], errors[:count], vectors[:count], count == limit)
        short = share and count < limit and request.cut.reached(estimate.bounds[0], frame.total) > count
        if short and (dtype == FLOAT64 or not estimate.doubtful().any()):
            count, vectors = min(2 * count, limit), vectors[:0] if small_steps else vectors
        elif dtype == FLOAT64:
            return _unless_beyond_reach(estimate)
        elif not short and estimate.is_settled():
            return estimate
        else:
            dtype, budget, vectors = FLOAT64, budget / 2, vectors[np.isfinite(errors)]
    return Estimate(frame, request, np.empty(0), np.empty(0), vectors, whole=True)


def _unless_beyond_reach(estimate: Estimate) -> Estimate | None:
    """Iteration is good to atol of the largest value. Dividing by smaller ones, or a stall, is a job for QR."""
    frame, request = estimate.frame, estimate.request
    if not (estimate.doubtful().any() or (request.invert and estimate.whole and frame.is_graded)):
        return estimate
    if fits(DIRECT_COPIES * frame.size * frame.layout.width):
        return None
    if replace(estimate, request=replace(request, invert=False)).doubtful().any():
        raise InputError(f"The weakest of {len(estimate.axes):,} components did not converge. Ask for fewer.")
    return estimate


def _leading(
    scatter: _Scatter, start: Matrix, count: int, dtype: DType, budget: float, small_steps: bool
) -> Ritz | None:
    """Converge ``count`` pairs. In float64, strong ones that would drown the rest are locked and taken out."""
    rtol, atol = TOLERANCES[scatter.frame.layout.dtype]
    # A share's count turns on sums of values, so it goes as far as the arithmetic allows.
    rtol = TOLERANCES[dtype][0] if scatter.request.cut.share else rtol
    done = Ritz(np.empty(0), start[:0], np.empty(0))

    def noise(values: Vector) -> float:
        # What was locked, and what is left of the mean, still pass through the products and leave their rounding.
        top, hidden = abs(values[0]), scatter.offset + done.values[:1].sum()
        return float(_NOISE[dtype] * (top + math.sqrt(hidden * top)) + np.finfo(float).tiny)

    def tolerances(values: Vector) -> Vector:
        sizes = np.sqrt(np.abs(values[: count - len(done.values)]))
        least = _ATOL_SPENT * atol * math.sqrt(done.values[0] if len(done.values) else abs(values[0]))
        return rtol * sizes**2 + least * (sizes + least)

    def drowned(values: Vector) -> bool:
        return bool(tolerances(values).min() < noise(values))

    def allowed(values: Vector) -> Vector:
        if not drowned(values):
            return _RESIDUAL * tolerances(values) - noise(values)
        if dtype == FLOAT32:
            return np.full_like(tolerances(values), np.inf)  # No number of passes would do: leave it to float64.
        return np.full(len(_strong(values[: count - len(done.values)])), 4 * noise(values))

    cost = scatter.costs.product(dtype) * scatter.frame.centre.rows * start.shape[1]
    while True:
        search = Search(partial(scatter.times, dtype), cost, allowed, budget, done.vectors)
        found = search.from_random(start, count) if small_steps and not len(done.values) else search.from_block(start)
        if found is None:
            return None
        last = dtype == FLOAT32 or not drowned(found.values)
        taken = len(found.values) if last else len(_strong(found.values))
        found = found._replace(errors=found.errors + noise(found.values))
        done = Ritz(*(np.concatenate([old, new[:taken]]) for old, new in zip(done, found, strict=True)))
        if last or len(done.values) >= count:
            return done
        start = found.vectors[taken:]


def _strong(values: Vector) -> Vector:
    return values[: max(1, np.count_nonzero(values > _LOCKED * values[0]))]
