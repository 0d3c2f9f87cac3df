"""Each column's mean and variance."""

from __future__ import annotations

from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Matrix, Vector
from isotrope.core.moments import Moments
from isotrope.passes.few import FEW_CELLS, few_moments
from isotrope.passes.limits import FAINT, refuse
from isotrope.passes.origin import mean_squares_about, no_moments, origin_of, uncentred_if_harmless
from isotrope.sources.block import Block
from isotrope.sources.buffers import compiles, frozen, piece_rows
from isotrope.sources.integers import has_wide_integers
from isotrope.sources.split import Split

# What the compiled loop saves on a cell's variance, in BLAS multiply-adds.
_VARIANCE_SAVING = 60
# float64 sums have digits to spare, so a rough origin will do.
_SAMPLE_ROWS = 8
# Each piece is gone over three times with little arithmetic, so it should fit in a nearer cache than usual.
_SMALLER_PIECES = 4


@np.errstate(all="ignore")
def block_variances(block: Block) -> Moments:
    """Gather each column's moments alone, in float64."""
    if not block.count:
        return no_moments(block, block.width)
    if block.cells <= FEW_CELLS and block.is_plain and (few := few_moments(block.values, diagonal=True)):
        return few
    split, sample = block.split(1), block.sample(_SAMPLE_ROWS)
    origin = origin_of(sample, split)
    as_stored = block.is_plain and isinstance(block.values, np.ndarray) and compiles(block.dtype)
    if as_stored and block.suits_loops(_VARIANCE_SAVING) and not has_wide_integers(block.dtype, origin):
        return _checked(block, origin, *_by_loop(block, origin))
    return uncentred_if_harmless(partial(_by_pieces, block, split), origin, mean_squares_about(origin, sample))


def _by_loop(block: Block, origin: Vector) -> Matrix:
    from isotrope.kernels.columns import add_sums_by_column, add_sums_by_row

    add_sums = add_sums_by_column if block.values.strides[0] == block.dtype.itemsize else add_sums_by_row
    total = np.zeros((2, block.width))
    for rows in block.steps(piece_rows(block.width, 1, 4096)):
        part = np.zeros_like(total)
        add_sums(frozen(block.read(rows)), origin, *part)
        total += part
    return total


def _by_pieces(block: Block, split: Split | None, origin: Vector) -> Moments:
    sums, squares = np.zeros((2, block.width))
    filled, thin = split.filled if split else slice(None), np.zeros((2, len(split.thin) if split else 0))
    for piece in block.pieces(origin, FLOAT64, -(-block.step(FLOAT64, 256, split) // _SMALLER_PIECES), split):
        sums[filled] += block.fetch(piece.lead @ piece.dense)
        squares[filled] += block.column_squares(piece.dense)
        if piece.thin:
            piece.thin.add_sums(piece.lead, *thin)
    if split:
        sums[split.thin], squares[split.thin] = thin
    return _checked(block, origin, sums, squares)


def _checked(block: Block, origin: Vector, sums: Vector, squares: Vector) -> Moments:
    if not np.isfinite(squares).all() or (squares.max() < FAINT[FLOAT64] and sums.any()):
        refuse(block)
    return Moments.from_sums(block.count, origin, sums, squares, ROUNDING[FLOAT64], len(block))
