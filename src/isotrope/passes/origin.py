"""The point that a block's rows are measured from, so that their offset is never squared."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, GOLDEN, Array, Vector, column_squares, result_dtype
from isotrope.core.moments import Centre, Moments
from isotrope.core.projection import SCORING_OFFSET, SOLVING_OFFSET
from isotrope.sources.block import Block
from isotrope.sources.split import Split

# In standard deviations: enough to change every rounding, and too little to add to it.
_DITHER = 0.2


def origin_of(sample: Array, split: Split | None = None) -> Vector:
    """Return a point near a sample's mean that the stored type can hold."""
    deviations = sample - sample[0].astype(np.promote_types(sample.dtype, FLOAT64))
    # Starting from a row makes the origin of a constant column exactly its value.
    origin = (sample[0] + np.add.reduce(deviations) / len(sample)).astype(FLOAT64)
    origin = origin.astype(result_dtype(sample.dtype)).astype(FLOAT64) if sample.dtype.kind == "f" else np.rint(origin)
    if split:
        origin[split.thin] = 0
    return origin


def mean_squares_about(origin: Vector, sample: Array) -> Vector:
    return column_squares(np.subtract(sample, origin, dtype=FLOAT64)) / len(sample)


def is_near_zero(origin: Vector, mean_squares: Vector, reach: float) -> bool:
    """Say whether every column's origin is within ``reach`` standard deviations of zero, and so may be left on."""
    return bool((origin * origin <= reach**2 * mean_squares).all())


def uncentred_if_harmless(gather: Callable[[Vector], Moments], origin: Vector, mean_squares: Vector) -> Moments:
    """Gather float64 moments about zero, which saves a copy of the rows, unless that would cost over a digit or two."""
    if origin.any() and is_near_zero(origin, mean_squares, SOLVING_OFFSET):
        found = gather(np.zeros_like(origin))
        # One stray row in the sample can make a column look far wider than it is.
        if is_near_zero(found.mean, found.squares / found.count, SCORING_OFFSET):
            return found
    return gather(origin)


def dithered(origin: Vector, mean_squares: Vector, split: Split | None) -> Vector:
    """Move each filled column's origin by its own small amount.

    Columns that are alike and hold few distinct values would otherwise round alike in float32, and their errors
    would add up along an axis instead of averaging out, as the error estimate assumes.
    """
    moved = origin + _DITHER * np.sqrt(mean_squares) * (np.arange(len(origin)) * GOLDEN % 1 - 0.5)
    if split:
        moved[split.thin] = 0
    return moved.astype(FLOAT32).astype(FLOAT64)


def no_moments(block: Block, *shape: int) -> Moments:
    zero = np.zeros(block.width)
    return Moments(Centre(0, zero, zero, len(block)), np.zeros(shape), zero)
