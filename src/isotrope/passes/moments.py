"""A block's mean with its scatter matrix, its variances alone, or the R factor of its scatter.

Rows are measured from an origin near their mean, so that their offset is never squared.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from isotrope.compute.plan import Plan, Precision, Split
from isotrope.core.arrays import (
    FLOAT32,
    FLOAT64,
    GOLDEN,
    ROUNDING,
    UNDERFLOW,
    Array,
    DType,
    Matrix,
    Vector,
    aligned,
    column_squares,
    result_dtype,
)
from isotrope.core.moments import Centre, Moments, RFactor, leaf_rows, mean_squares, tsqr
from isotrope.core.resources import require_room
from isotrope.sources.block import Block, Tile
from isotrope.sources.buffers import frozen
from isotrope.sources.integers import can_hold_wide_integers, has_wide_integers, subtract_exactly
from isotrope.sources.source import Source

# float32 adds integers exactly up to here. No partial sum of products exceeds the largest sum of squares.
_EXACT_FLOAT32 = 2.0**24
# Exact tiles shorter than this spend longer being added up than float32 saves.
_SHORTEST_EXACT = 256
# Where under this share of a column's values repeat, its rounding errors are random, and this many times smaller than
# ROUNDING, which is the worst case.
_FEW_REPEATS, _RANDOM_GAIN = 0.03, 8.0
# A sample's bulk lacks this many values at each end. On Gaussian rows, that and chance lower its variance by up to
# about this factor.
_TRIMMED, _SAMPLE_SLACK = 2, 1.5
# The range of the origin's dither, in standard deviations: enough to change how each value rounds, and too little to
# make the rounding larger.
_DITHER = 0.2
# Variances are summed in float64, which has digits to spare, so an origin from this many rows will do.
_ROUGH_SAMPLE = 8
# NumPy's loops are slow on rows shorter than this, so such data is laid out by column.
_SHORT_ROW = 16


def moments_of(source: Source, diagonal: bool = False) -> Moments:
    """Gather a source's scatter, or only its ``diagonal``, in one pass and to float64's precision."""
    width = source.schema.width
    if diagonal:
        moments = source.reduce(block_variances)
    else:
        require_room(3 * width**2, f"The covariance of {width:,} columns", "For its leading components, use PCA.")
        moments = source.reduce(partial(block_moments, precision="full"), width**2)
    if (imputed := source.imputed_scatter) is None:
        return moments
    # Filled cells sit at their expected values, so their own variance has to be put back.
    if imputed.ndim != moments.scatter.ndim:
        imputed = np.diag(imputed)  # From a matrix to its diagonal, or the other way.
    return replace(moments, scatter=moments.scatter + imputed)


def block_moments(block: Block, precision: Precision = "input") -> Moments:
    """Gather the mean and scatter, in the cheapest arithmetic that is as exact as asked."""
    if not block.count:
        return _no_moments(block, block.width, block.width)
    gather = partial(block_moments, precision=precision)
    if can_hold_wide_integers(block.dtype) and (moments := _of_wide_integers(gather, block)):
        return moments
    return _first_in_range(scatter_by, block, block.planner.scatter(block, precision))


def block_variances(block: Block) -> Moments:
    """Gather only each column's mean and sum of squares, in float64."""
    if not block.count:
        return _no_moments(block, block.width)
    if can_hold_wide_integers(block.dtype) and (moments := _of_wide_integers(block_variances, block)):
        return moments
    return _first_in_range(variances_by, block, block.planner.variances(block))


@np.errstate(all="ignore")
def _of_wide_integers(gather: Callable[[Block], Moments], block: Block) -> Moments | None:
    """Gather the moments of integers past 2 ** 53 from their exact deviations. Return None for other numbers.

    The nearest float64 may be hundreds from their mean, so the deviations need an origin of their own.
    """
    origin = _origin(block.sample())
    if not has_wide_integers(block.dtype, origin):
        return None
    parts = (part.holding(subtract_exactly(part.values, origin)) for _, part in block.sub_blocks())
    found = reduce(operator.add, map(gather, parts))
    return replace(found, centre=replace(found.centre, origin=origin, shift=found.mean))


def _first_in_range(gather: Callable[[Plan, Block], Moments | None], block: Block, plans: Iterable[Plan]) -> Moments:
    for plan in plans:
        if moments := gather(plan, block):
            return moments
        if block.dtype.kind not in "iub":
            block.check_finite()
    return block.refuse()


def _no_moments(block: Block, *shape: int) -> Moments:
    zero = np.zeros(block.width)
    return Moments(Centre(0, zero, zero, len(block)), np.zeros(shape), zero)


@np.errstate(all="ignore")
def scatter_by(plan: Plan, block: Block) -> Moments | None:
    """Carry a plan out. Return None if its arithmetic overflows, underflows, or rounds where it should be exact."""
    if plan.kernel == "at once":
        return at_once(block.values, diagonal=False)
    sample = block.sample()
    origin = _origin(sample, plan.split)
    if plan.kernel == "packed":
        from isotrope.passes.packed import packed_scatter

        return packed_scatter(plan, block, origin, sample)
    exact = plan.arithmetic == FLOAT32 and block.dtype.kind in "iub"
    if exact:
        exact_rows = int(_EXACT_FLOAT32 / (1.5 * mean_squares(sample, origin).max() + 1))
        if exact_rows < _SHORTEST_EXACT:
            return None
        plan = plan._replace(tile_rows=min(plan.tile_rows, exact_rows))
    elif plan.arithmetic == FLOAT32:
        origin = _dithered(origin, np.sqrt(mean_squares(sample, origin)), plan.split)
    if plan.kernel == "loop":
        found = _scatter_by_loop(plan, block, origin)
    else:
        found = _scatter_by_blas(plan, block, origin, exact)
    if found is None:
        return None
    sums, products = found
    rounding = ROUNDING[FLOAT64]
    if plan.arithmetic == FLOAT32 and not exact:
        rounding = _float32_rounding(sample, products.diagonal() / block.count)
    return Moments.from_sums(block.count, origin, sums, products, rounding, len(block))


@np.errstate(all="ignore")
def at_once(rows: Array, diagonal: bool) -> Moments | None:
    """Centre a small array of floats whole, in float64. Return None if anything is out of range."""
    count, width = rows.shape
    origin = rows[0].astype(FLOAT64)
    deviations = rows.astype(FLOAT64, order="F" if width < _SHORT_ROW else "K")
    deviations -= origin
    # Each call's overhead shows at this size, so `fill`, `dot` and `argmax` stand in for `full`, `mean` and `max`.
    shares = np.empty(count)
    shares.fill(1 / count)
    shift = shares.dot(deviations)
    deviations -= shift
    scatter = column_squares(deviations) if diagonal else deviations.T.dot(deviations)
    rounding_error = ROUNDING[FLOAT64] * (scatter if diagonal else scatter.diagonal())
    in_range = UNDERFLOW[FLOAT64] < rounding_error[rounding_error.argmax()] < np.inf
    return Moments(Centre(count, origin, shift, count), scatter, rounding_error) if in_range else None


def _origin(sample: Array, split: Split | None = None) -> Vector:
    """Return a point near a sample's mean that the stored type can hold. Sparse columns keep their zeros."""
    deviations = sample - sample[0].astype(np.promote_types(sample.dtype, FLOAT64))
    # Starting from a row makes the origin of a constant column exactly its value.
    origin = (sample[0] + np.add.reduce(deviations) / len(sample)).astype(FLOAT64)
    origin = origin.astype(result_dtype(sample.dtype)).astype(FLOAT64) if sample.dtype.kind == "f" else np.rint(origin)
    if split:
        origin[split.sparse] = 0
    return origin


def _dithered(origin: Vector, stds: Vector, split: Split | None) -> Vector:
    """Move each dense column's origin by its own small amount.

    Columns that are alike and hold few distinct values would otherwise round alike in float32, and their errors
    would add up along an axis instead of averaging out, as the error estimate assumes.
    """
    moved = origin + _DITHER * stds * (np.arange(len(origin)) * GOLDEN % 1 - 0.5)
    if split:
        moved[split.sparse] = 0
    return moved.astype(FLOAT32).astype(FLOAT64)


def _float32_rounding(sample: Array, gathered: Vector) -> Any:
    """Return the relative error of each column's float32 sums of products, given the mean squares that they came to.

    Errors average out over many varied values of like size. They do not where values repeat, nor in the share of a sum
    that comes from a few wild rows, which is the share that the bulk of a sample does not account for.
    """
    if len(sample) <= 1 / _FEW_REPEATS:
        return ROUNDING[FLOAT32]
    ordered = np.sort(sample, axis=0)
    varied = (ordered[1:] == ordered[:-1]).mean(axis=0) < _FEW_REPEATS
    ratio = ordered[_TRIMMED:-_TRIMMED].var(axis=0, dtype=FLOAT64) / gathered
    # A sample that varies far more than all the rows do has fallen in step with the wild ones.
    bulk = np.where(varied, np.fmin(_SAMPLE_SLACK * np.minimum(ratio, 1 / ratio), 1), 0)
    return ROUNDING[FLOAT32] * (1 - bulk + bulk / _RANDOM_GAIN)


def _scatter_by_blas(plan: Plan, block: Block, origin: Vector, exact: bool) -> tuple[Vector, Matrix] | None:
    dtype, split = plan.arithmetic, plan.split
    width = len(split.dense) if split else block.width
    products, sums = block.zeros(width, width), block.zeros(width)
    sparse = split and _SparseSums(split, dtype)
    previous_squares = np.zeros(width)
    underflows = False
    for tile in block.tiles(origin, dtype, plan.tile_rows, split):
        block.add_products(products, tile.dense, tile.dense)
        block.add_products(sums, tile.sqrt_weights, tile.dense)
        squares = block.fetch(products.diagonal()).copy()
        sparse_peak = sparse.add(tile) if sparse else 0
        tile_peak = np.maximum((squares - previous_squares).max(initial=0), sparse_peak)
        if not tile_peak < (_EXACT_FLOAT32 if exact else np.inf):
            return None
        previous_squares = squares
        if squares.min(initial=1) < UNDERFLOW[dtype] and not exact:
            underflows = underflows or bool(tile.dense[:, np.flatnonzero(squares < UNDERFLOW[dtype])].any())
    products, sums = block.fetch(products), block.fetch(sums)
    if sparse:
        products, sums = sparse.merged(products, sums)
        tiny = (sparse.sum_of_squares > 0) & (sparse.sum_of_squares < UNDERFLOW[dtype])
        underflows = underflows or bool(tiny.any())
    # In float64 there is nothing to hand over to, so only data that underflows in every column is refused.
    lost = underflows and (dtype == FLOAT32 or products.diagonal().max() < UNDERFLOW[dtype])
    return None if lost else (sums, products)


def _scatter_by_loop(plan: Plan, block: Block, origin: Vector) -> tuple[Vector, Matrix] | None:
    from isotrope.compute.kernels.narrow import add_scatter, scatter_scratch

    dtype = plan.arithmetic
    sums, upper = np.zeros(block.width), np.zeros((block.width, block.width))
    add_scatter(frozen(block.values), *scatter_scratch(origin, dtype), sums, upper)
    upper = np.triu(upper)
    # Near a large origin, even neighbouring floats differ by too much for the square to underflow. A sum of 0 is then
    # a constant column.
    least = np.maximum(upper.diagonal(), (origin * np.finfo(dtype).eps) ** 2).min()
    return (sums, upper + np.triu(upper, 1).T) if np.isfinite(upper).all() and least >= UNDERFLOW[dtype] else None


class _SparseSums:
    """The parts of a scatter that involve a split's sparse columns."""

    def __init__(self, split: Split, dtype: DType) -> None:
        sparse, dense = len(split.sparse), len(split.dense)
        self.split = split
        self.sums, self.sum_of_squares = np.zeros(sparse), np.zeros(sparse)
        self.pairs, self.cross = np.zeros((sparse, sparse)), np.zeros((sparse, dense))
        self.scratch = aligned(sparse, dense, dtype)

    def add(self, tile: Tile) -> float:
        """Add a tile, and return its largest sum of squares."""
        entries: Any = tile.sparse
        squares = np.zeros_like(self.sum_of_squares)
        entries.add_sums(tile.sqrt_weights, self.sums, squares)
        entries.add_pairs(self.pairs)
        self.scratch.fill(0)
        entries.add_transposed_product(tile.dense, self.scratch)
        self.cross += self.scratch
        self.sum_of_squares += squares
        peak = squares.max(initial=0)
        return np.inf if peak > np.finfo(self.scratch.dtype).max else peak

    def merged(self, products: Matrix, sums: Vector) -> tuple[Matrix, Vector]:
        """Put these beside the dense columns' sums, in the columns' own order."""
        from isotrope.compute.kernels.sparse import assemble

        dense, sparse = self.split.dense, self.split.sparse
        width = len(dense) + len(sparse)
        all_products, all_sums = np.empty((width, width)), np.empty(width)
        assemble(dense, sparse, products, self.cross, self.pairs, self.sum_of_squares, all_products)
        all_sums[dense], all_sums[sparse] = sums, self.sums
        return all_products, all_sums


@np.errstate(all="ignore")
def variances_by(plan: Plan, block: Block) -> Moments | None:
    """Carry a plan for variances out, or return None as `scatter_by` does."""
    if plan.kernel == "at once":
        return at_once(block.values, diagonal=True)
    origin = _origin(block.sample(_ROUGH_SAMPLE), plan.split)
    gather = _variances_by_loop if plan.kernel == "loop" else _variances_by_blas
    sums, squares = gather(plan, block, origin)
    if _out_of_range(squares, sums):
        return None
    return Moments.from_sums(block.count, origin, sums, squares, ROUNDING[FLOAT64], len(block))


def _out_of_range(squares: Vector, unsquared: Array) -> bool:
    """Say whether some sum of squares overflowed, or all underflowed although the numbers are not all zero."""
    return bool(not np.isfinite(squares).all() or (squares.max() < UNDERFLOW[FLOAT64] and unsquared.any()))


def _variances_by_loop(plan: Plan, block: Block, origin: Vector) -> Matrix:
    from isotrope.compute.kernels.columns import add_sums_by_column, add_sums_by_row

    add_sums = add_sums_by_column if block.values.strides[0] == block.dtype.itemsize else add_sums_by_row
    total = np.zeros((2, block.width))
    for rows in block.steps(plan.tile_rows):
        part = np.zeros_like(total)
        add_sums(frozen(block.read(rows)), origin, *part)
        total += part
    return total


def _variances_by_blas(plan: Plan, block: Block, origin: Vector) -> Matrix:
    split = plan.split
    dense = split.dense if split else slice(None)
    total = np.zeros((2, block.width))
    sparse_total = np.zeros((2, len(split.sparse) if split else 0))
    for tile in block.tiles(origin, FLOAT64, plan.tile_rows, split):
        total[0, dense] += block.fetch(tile.sqrt_weights @ tile.dense)
        total[1, dense] += block.column_squares(tile.dense)
        if tile.sparse:
            tile.sparse.add_sums(tile.sqrt_weights, *sparse_total)
    if split:
        total[:, split.sparse] = sparse_total
    return total


@np.errstate(all="ignore")
def block_r_factor(block: Block) -> RFactor:
    """Gather the mean and the R factor of the scatter by TSQR, without squaring anything."""
    centre, factor = _no_moments(block).centre, np.zeros((0, block.width))
    if not block.count:
        return RFactor(centre, factor)
    origin = _origin(block.sample())
    step = min(block.step(FLOAT64, 8 * block.width), 2 * leaf_rows(block.width))
    for tile in block.tiles(origin, FLOAT64, step):
        sqrt_weights, rows = block.fetch(tile.sqrt_weights), block.fetch(tile.dense)
        count = len(sqrt_weights) if block.weights is None else float(block.weights[tile.rows].sum())
        shift: Array = sqrt_weights @ rows / (count or 1)
        centre, between = centre.join(Centre(count, origin, shift))
        factor = tsqr(factor, rows - sqrt_weights[:, None] * shift, between)
    found = RFactor(centre, factor)
    if _out_of_range(found.sum_of_squares, factor):
        block.refuse()
    return found
