"""Carrying out a plan for the packed kernels, on a block's scatter."""

from __future__ import annotations

import operator
import zlib
from functools import reduce

import numpy as np

from isotrope.compute import threads
from isotrope.compute.kernels.packed import PackedProducts
from isotrope.compute.plan import INT8, INT16, Plan
from isotrope.core.arrays import FLOAT64, ROUNDING, Array, Vector, result_dtype
from isotrope.core.moments import Centre, Moments, mean_squares
from isotrope.sources.block import Block

# The rows that one word holds.
_DEPTHS = {INT8: 4, INT16: 2, FLOAT64: 1}
# Entry (i, j) of a rounded scatter errs by under this many of its standard deviations.
_DEVIATIONS = 10.0
# float32 has room for a gain of 2 to this power, either way.
_LARGEST_EXPONENT = 120


def accumulator(
    plan: Plan, block: Block, width: int, start: int, origin: Array | float = 0, stds: Array | float = 1
) -> PackedProducts:
    """Return empty sums for ``width`` columns, whose standard deviations are about ``stds``.

    The rounding is seeded by the block's place and by ``start``, so that parts which repeat do not round alike.
    """
    target = block.planner.target()
    lanes = target.float64_lanes if plan.arithmetic == FLOAT64 else target.lanes
    seed = [zlib.crc32((block.path or "").encode(errors="replace")), int(block.numbers[0]), start]
    gain = np.ldexp(1.0, np.clip(1 - np.frexp(stds)[1], -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    return PackedProducts(lanes, target.vnni, _DEPTHS[plan.arithmetic], width, origin, gain, seed)


def packed_scatter(plan: Plan, block: Block, origin: Vector, sample: Array) -> Moments | None:
    """Return the moments, which are exact for integers, or None if the numbers are out of the kernel's range."""
    rounds = block.dtype.kind == "f" and plan.arithmetic == INT16
    stds = np.sqrt(mean_squares(sample, origin)) if rounds else 1

    def gather(rows: slice) -> PackedProducts:
        products = accumulator(plan, block, block.width, rows.start, origin, stds)
        part = block[rows]
        for tile in part.steps(plan.tile_rows):
            products.add(part.read(tile))
        return products

    # A thread's sums are half the size of its moments, so threads pay here on fewer rows than in `Source.reduce`.
    spans = threads.spans(len(block), min(plan.threads, threads.thread_count()))
    products = reduce(operator.iadd, threads.run(gather, spans))
    if (found := products.result(center=True)) is None:
        return None
    scatter, sums = found
    centre = Centre(len(block), sums.origin, sums.sums / len(block), len(block))
    rounding_error = ROUNDING[FLOAT64] * (scatter.diagonal() + sums.sums * centre.shift)
    if not rounds:
        return Moments(centre, scatter, rounding_error)
    rounding_error += sums.variance
    if result_dtype(block.dtype) == FLOAT64:
        # The columns' own variances were summed in float64, and are needed to that precision. The matrix is then
        # no longer the exact scatter of the rounded rows, so every entry's whole error can reach the weak axes.
        np.fill_diagonal(scatter, np.maximum(sums.squares - sums.sums * centre.shift, 0))
        rounding_error += _DEVIATIONS * np.sqrt(scatter.diagonal() * sums.peak)
    return Moments(centre, scatter, rounding_error, rounding_peak=sums.peak)
