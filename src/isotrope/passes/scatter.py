"""A block's mean and scatter matrix, in the cheapest arithmetic that is good enough."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, DType, Vector, result_dtype
from isotrope.core.moments import Moments
from isotrope.passes.few import FEW_CELLS, few_moments
from isotrope.passes.limits import FAINT, SMALL_JOB, float32_rounding, refuse
from isotrope.passes.origin import (
    dithered,
    is_near_zero,
    mean_squares_about,
    no_moments,
    origin_of,
    uncentred_if_harmless,
)
from isotrope.sources.block import Block
from isotrope.sources.buffers import frozen
from isotrope.sources.split import Split

# float32 adds integers exactly up to here. No partial sum of products exceeds the largest sum of squares.
_EXACT_FLOAT32 = 2.0**24
# Exact pieces shorter than this spend longer being added up than float32 saves.
_SHORTEST_EXACT = 256
# Up to this many columns, the compiled loop beats BLAS, by about this many of its multiply-adds a cell.
_NARROW, _NARROW_SAVING = 256, 80
# Up to this many columns, centring takes a good share of a pass, and is left out where it would gain little.
_CENTRING_SHOWS = 400
# float32 has few digits to spare, so its means have to be within this many standard deviations of zero.
_FLOAT32_OFFSET = 0.5


class _OutOfRange(Exception):
    """The working type overflowed, underflowed or rounded where it was meant to be exact."""


def block_moments(block: Block, careful: bool = False) -> Moments:
    """Gather the mean and scatter. Unless ``careful``, float32 input is multiplied in float32."""
    if not block.count:
        return no_moments(block, block.width, block.width)
    # Rows that take no more room than their scatter may as well be centred at once.
    at_once = block.cells <= FEW_CELLS or (len(block) <= block.width and (careful or block.dtype == FLOAT64))
    if at_once and block.is_plain and (few := few_moments(block.values, diagonal=False)):
        return few
    return _in_pieces(block, careful)


@np.errstate(all="ignore")
def _in_pieces(block: Block, careful: bool) -> Moments:
    split, sample = block.split(None), block.sample()
    origin = origin_of(sample, split)
    mean_squares = mean_squares_about(origin, sample)
    may_skip_centring = not split and block.width <= _CENTRING_SHOWS and not _suits_loop(block)
    if len(block) * block.width**2 > SMALL_JOB:
        try:
            # Exact pieces are too short to keep a device busy.
            if block.dtype.kind in "iub" and block.is_plain:
                exact_rows = int(_EXACT_FLOAT32 / (1.5 * mean_squares.max() + 1))
                if exact_rows >= _SHORTEST_EXACT:
                    return _scatter(block, split, FLOAT32, ROUNDING[FLOAT64], origin, exact_rows)
            elif not careful and result_dtype(block.dtype) == FLOAT32:
                rounding = float32_rounding(sample)
                varied = may_skip_centring and rounding.max() < ROUNDING[FLOAT32]
                skip = varied and is_near_zero(origin, mean_squares, _FLOAT32_OFFSET)
                moved = np.zeros_like(origin) if skip else dithered(origin, mean_squares, split)
                return _scatter(block, split, FLOAT32, rounding, moved)
        except _OutOfRange:
            block.check_finite()
    gather = partial(_scatter, block, split, FLOAT64, ROUNDING[FLOAT64])
    try:
        return uncentred_if_harmless(gather, origin, mean_squares) if may_skip_centring else gather(origin)
    except _OutOfRange:
        refuse(block)


def _scatter(
    block: Block, split: Split | None, dtype: DType, rounding: Any, origin: Vector, exact_rows: int = 0
) -> Moments:
    """Sum the products in ``dtype``: without any rounding, if they are integers taken ``exact_rows`` at a time."""
    exact, step = exact_rows > 0, block.step(dtype, min(8 * block.width, 2**15), split)
    if not split and not exact and (narrow := _narrow_scatter(block, origin, dtype, rounding)):
        return narrow
    width = len(split.filled) if split else block.width
    products, sums = block.zeros(width, width), block.zeros(width)
    thin, faint, earlier = None, False, np.zeros(width)
    if split:
        from isotrope.passes.thin import ThinSums

        thin = ThinSums(split, dtype)
    for piece in block.pieces(origin, dtype, min(step, exact_rows or step), split):
        block.add_products(products, piece.dense, piece.dense)
        block.add_products(sums, piece.lead, piece.dense)
        squares = block.fetch(products.diagonal()).copy()
        peak, earlier = np.maximum((squares - earlier).max(initial=0), thin.add(piece) if thin else 0), squares
        if not peak < (_EXACT_FLOAT32 if exact else np.inf):
            raise _OutOfRange
        if squares.min(initial=1) < FAINT[dtype] and not exact:
            faint = faint or bool(piece.dense[:, np.flatnonzero(squares < FAINT[dtype])].any())
    products, sums = block.fetch(products), block.fetch(sums)
    if thin:
        products, sums = thin.merged(products, sums)
        faint = faint or bool(((thin.squares > 0) & (thin.squares < FAINT[dtype])).any())
    if faint and (dtype == FLOAT32 or products.diagonal().max() < FAINT[dtype]):
        raise _OutOfRange
    return Moments.from_sums(block.count, origin, sums, products, rounding, len(block))


def _suits_loop(block: Block) -> bool:
    return block.width <= _NARROW and block.suits_loops(_NARROW_SAVING) and block.lies_in_rows(block.dtype)


def _narrow_scatter(block: Block, origin: Vector, dtype: DType, rounding: Any) -> Moments | None:
    """Use the compiled loop if it suits the block. Anything amiss is left for the general pass to find."""
    values, width = block.values, block.width
    if not _suits_loop(block) or block.dtype != dtype:
        return None
    from isotrope.kernels.narrow import add_scatter, scatter_scratch

    sums, upper = np.zeros(width), np.zeros((width, width))
    add_scatter(frozen(values), *scatter_scratch(origin, dtype), sums, upper)
    upper = np.triu(upper)
    squares = upper.diagonal()
    # Around an origin this far from zero, no step that the type can take is faint.
    if not np.isfinite(upper).all() or (np.maximum(squares, (origin * np.finfo(dtype).eps) ** 2) < FAINT[dtype]).any():
        return None
    return Moments.from_sums(len(block), origin, sums, upper + np.triu(upper, 1).T, rounding, len(block))
