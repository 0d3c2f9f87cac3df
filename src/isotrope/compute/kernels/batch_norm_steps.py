"""The steps of batch normalisation on one tile: pick origins, sum, settle each channel, write.

The batch is seen as (rows, channels, run). Long runs are vectorised along the run. Otherwise the tile is read as a
matrix, and each of its columns, a lane, carries its channel's numbers.

Every step takes pointers to x, dy, the output, the table, the scratch and the plan. Its types choose what is compiled:
where ``dy`` is None only the forward branch is, and a step works in the precision of ``out``.

The steps that write also take a checksum of x, while its values are in registers anyway. Both passes write in the
same order, so their checksums agree unless x has changed.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numba import from_dtype

from isotrope.compute.kernels.batch_norm_intrinsics import MOST_LANES, add_word, hashed, like, no_hash, stack_lanes
from isotrope.compute.kernels.batch_norm_rows import (
    CENTRE,
    CHECKSUM,
    GAP,
    INVERSE_SD,
    OFFSET,
    SCALE,
    SLOPE,
    SUMS,
    VARIANCE,
)
from isotrope.compute.kernels.jit import kernel

Pointer: TypeAlias = Any

# A tile is `band` channels by `depth` rows, and `fold` of its rows make one row of lanes. `each` is one over the number
# of values in a channel, or 0 where the statistics are given. `quick` says that the sums are taken in float32.
_SIZES = ["rows", "channels", "run", "band", "depth", "fold", "blocks", "quick"]
PLAN = np.dtype([*((name, np.int64) for name in _SIZES), ("each", np.float64), ("eps", np.float64)], align=True)
PLAN_TYPE = from_dtype(PLAN)

# Under this length a run does not fill a vector, so loops over lanes go across the channels instead.
SHORT_RUN = 8
# Rows of x and dy read for each visit to a lane's totals, which are in memory. More would evict each other.
STREAMS = 4
# Visits to a lane, and values of a run, after which the totals move to float64: float32 stays good to about 1e-7.
VISITS, STRETCH = 32, 1024
# Quick sums are refused where the mean lies this many variances from the origin, as too many digits cancel,
FAR = 64.0
# and where var + eps is so small that squares may have underflowed.
TINY = 1e-25


@kernel
def _tile(plan: Any, task: int) -> tuple[int, int, int, int]:
    """Return a tile's block of rows, first channel and number of channels, and the index of its first value."""
    strips = (plan.channels + plan.band - 1) // plan.band
    block, first = task // strips, task % strips * plan.band
    return block, first, min(plan.band, plan.channels - first), (block * plan.depth * plan.channels + first) * plan.run


@kernel
def _end(plan: Any, block: int) -> int:
    return min(plan.rows, (block + 1) * plan.depth) * plan.channels * plan.run


@kernel
def _terms(x: Pointer, dy: Pointer, out: Pointer, i: int, origin: float) -> tuple[Any, Any]:
    deviation = like(out, x[i]) - origin
    weight = deviation if dy is None else like(out, dy[i])
    return weight, weight * deviation


@kernel
def _output(x: Pointer, dy: Pointer, out: Pointer, i: int, coefficients: tuple[Any, ...]) -> Any:
    centre, scale, offset, inverse, slope = coefficients
    # Centring comes first, so a large mean costs no digits and a constant channel gives exactly beta.
    deviation = like(out, x[i]) - centre
    if dy is None:
        return deviation * scale + offset
    return (deviation * inverse * slope + (like(out, dy[i]) + offset)) * scale


@kernel
def _chained(checksum: Any, row_hash: Any) -> Any:
    """Take a row into a checksum, by a multiply and a shift that lose no bits, and that make the rows' order count."""
    mixed = (np.uint64(checksum) ^ np.uint64(row_hash)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


@kernel
def _spread(values: Pointer, start: int, band: int, lanes: Pointer, plan: Any) -> Pointer:
    """Give each lane its channel's value."""
    run = plan.run
    for repeat in range(plan.fold):
        if run == 1:
            for c in range(band):
                lanes[repeat * band + c] = values[start + c]
        elif run < SHORT_RUN:
            for k in range(run):
                for c in range(band):
                    lanes[(repeat * band + c) * run + k] = values[start + c]
        else:
            for c in range(band):
                value = like(lanes, values[start + c])
                for k in range(run):
                    lanes[(repeat * band + c) * run + k] = value
    return lanes


@kernel
def _gather(scratch: Pointer, start: int, band: int, lanes: Pointer, plan: Any) -> None:
    """Add each lane to its channel's value."""
    run = plan.run
    for repeat in range(plan.fold):
        if run == 1:
            for c in range(band):
                scratch[start + c] += lanes[repeat * band + c]
        elif run < SHORT_RUN:
            for k in range(run):
                for c in range(band):
                    scratch[start + c] += lanes[(repeat * band + c) * run + k]
        else:
            for c in range(band):
                total = scratch[start + c]
                for k in range(run):
                    total += lanes[(repeat * band + c) * run + k]
                scratch[start + c] = total


@kernel
def pick_origins(x: Pointer, dy: Pointer, out: Pointer, table: Pointer, scratch: Pointer, plan: Any, task: int) -> int:
    """Choose the number that each channel's sums are taken about: the mean of four of its values."""
    _, first, band, start = _tile(plan, task)
    d, run = plan.channels, plan.run
    stride = (plan.rows - 1) // 3 * d * run + (run - 1) // 3
    for c in range(band):
        i = start + c * run
        value, gaps = like(out, x[i]), like(out, 0)
        for other in range(1, 4):
            gaps += like(out, x[i + other * stride]) - value
        table[CENTRE * d + first + c] = value + gaps * like(out, 0.25)
    return 1


@kernel
def sum_runs(x: Pointer, dy: Pointer, out: Pointer, table: Pointer, scratch: Pointer, plan: Any, task: int) -> int:
    block, first, band, corner = _tile(plan, task)
    d, run, end = plan.channels, plan.run, _end(plan, block)
    sums = (SUMS + 2 * block) * d + first
    for c in range(band):
        scratch[sums + c] = scratch[sums + d + c] = 0
    for row in range(corner, end, d * run):
        for c in range(band):
            origin, start, stop = like(out, table[CENTRE * d + first + c]), row + c * run, row + (c + 1) * run
            while start < stop:
                weights = products = like(out, 0)
                for k in range(min(STRETCH, stop - start)):
                    weight, product = _terms(x, dy, out, start + k, origin)
                    weights += weight
                    products += product
                scratch[sums + c] += weights
                scratch[sums + d + c] += products
                start += STRETCH
    return 1


@kernel
def sum_lanes(x: Pointer, dy: Pointer, out: Pointer, table: Pointer, scratch: Pointer, plan: Any, task: int) -> int:
    block, first, band, start = _tile(plan, task)
    d, end = plan.channels, _end(plan, block)
    width, pitch, sums = plan.fold * band * plan.run, plan.fold * d * plan.run, (SUMS + 2 * block) * d + first
    origins = _spread(table, CENTRE * d + first, band, stack_lanes(out), plan)
    weights, products, parts = stack_lanes(out), stack_lanes(out), STREAMS if dy is None else STREAMS // 2
    for c in range(band):
        scratch[sums + c] = scratch[sums + d + c] = 0
    # Rows are taken from parts of the tile that lie far apart, so that each part is read in order.
    gap = ((end - start - width) // pitch + 1) // parts * pitch
    stop = start + gap
    while start < end:
        for j in range(width):
            weights[j] = products[j] = 0
        for _ in range(VISITS):
            if start < stop:
                for j in range(width):
                    few_weights, few_products = _terms(x, dy, out, start + j, origins[j])
                    for part in range(1, parts):
                        weight, product = _terms(x, dy, out, start + part * gap + j, origins[j])
                        few_weights += weight
                        few_products += product
                    weights[j] += few_weights
                    products[j] += few_products
            else:
                for j in range(min(width, end - start)):
                    weight, product = _terms(x, dy, out, start + j, origins[j])
                    weights[j] += weight
                    products[j] += product
            start += pitch
            if start == stop:
                start += (parts - 1) * gap
        _gather(scratch, sums, band, weights, plan)
        _gather(scratch, sums + d, band, products, plan)
    return 1


@kernel
def settle(x: Pointer, dy: Pointer, out: Pointer, table: Pointer, scratch: Pointer, plan: Any, task: int) -> int:
    """Turn a band's sums into its statistics, or into dbeta and dgamma, and then into its coefficients."""
    _, first, band, _ = _tile(plan, task)
    d, each, eps, quick = plan.channels, plan.each, plan.eps, plan.quick != 0
    for row in range(2, 2 * plan.blocks):
        for c in range(first, first + band):
            scratch[(SUMS + row % 2) * d + c] += scratch[(SUMS + row) * d + c]
    failed = False
    if dy is not None:
        for c in range(first, first + band):
            inverse, gap, dbeta = table[INVERSE_SD * d + c], table[GAP * d + c], scratch[SUMS * d + c]
            scratch[(SUMS + 1) * d + c] = dgamma = (scratch[(SUMS + 1) * d + c] - gap * dbeta) * inverse
            scratch[OFFSET * d + c], scratch[SLOPE * d + c] = (gap * inverse * dgamma - dbeta) * each, -dgamma * each
        return True
    for c in range(first, first + band if each else first):
        table[GAP * d + c] = shift = scratch[SUMS * d + c] * each
        table[VARIANCE * d + c] = variance = abs(scratch[(SUMS + 1) * d + c] * each - shift * shift)
        failed |= quick & ((shift * shift > FAR * variance) | (variance + eps < TINY))
    for c in range(first, first + band):
        origin, shift, variance = table[CENTRE * d + c], table[GAP * d + c], table[VARIANCE * d + c]
        table[CENTRE * d + c] = centre = like(out, origin + shift)
        table[GAP * d + c] = (origin - centre) + shift
        table[INVERSE_SD * d + c] = 1 / np.sqrt(variance + eps)
        failed |= not (variance >= 0) & (variance < np.inf)
    # The scale and the offset came in as gamma and beta.
    for c in range(first, first + band):
        table[SCALE * d + c] = scale = table[SCALE * d + c] * table[INVERSE_SD * d + c]
        scratch[OFFSET * d + c] -= table[GAP * d + c] * scale
    return not failed


@kernel
def write_runs(x: Pointer, dy: Pointer, out: Pointer, table: Pointer, scratch: Pointer, plan: Any, task: int) -> int:
    """Write a tile, and return whether all of it is finite."""
    block, first, band, corner = _tile(plan, task)
    d, run = plan.channels, plan.run
    poison = zero = like(out, 0)
    checksum = _chained(task, 0)
    for row in range(corner, _end(plan, block), d * run):
        for c in range(first, first + band):
            centre, scale = like(out, table[CENTRE * d + c]), like(out, table[SCALE * d + c])
            offset, inverse = like(out, scratch[OFFSET * d + c]), like(out, table[INVERSE_SD * d + c])
            slope, start = like(out, scratch[SLOPE * d + c]), row + (c - first) * run
            stop = start + run
            while start < stop:
                row_hash = no_hash(x)
                for k in range(min(MOST_LANES, stop - start)):
                    row_hash = hashed(row_hash, x[start + k], k)
                    out[start + k] = value = _output(x, dy, out, start + k, (centre, scale, offset, inverse, slope))
                    poison += value * zero
                checksum = _chained(checksum, row_hash)
                start += MOST_LANES
    add_word(scratch, CHECKSUM * d, checksum)
    return poison == 0


@kernel
def write_lanes(x: Pointer, dy: Pointer, out: Pointer, table: Pointer, scratch: Pointer, plan: Any, task: int) -> int:
    """Write a tile, and return whether all of it is finite."""
    block, first, band, start = _tile(plan, task)
    d, end = plan.channels, _end(plan, block)
    width, pitch = plan.fold * band * plan.run, plan.fold * d * plan.run
    centre = _spread(table, CENTRE * d + first, band, stack_lanes(out), plan)
    scale = _spread(table, SCALE * d + first, band, stack_lanes(out), plan)
    offset = inverse = slope = _spread(scratch, OFFSET * d + first, band, stack_lanes(out), plan)
    if dy is not None:
        inverse = _spread(table, INVERSE_SD * d + first, band, stack_lanes(out), plan)
        slope = _spread(scratch, SLOPE * d + first, band, stack_lanes(out), plan)
    poison = more_poison = zero = like(out, 0)
    checksum = _chained(task, 0)
    # Two rows share each load of the coefficients. They lie far apart, so that each half of the tile is read in order.
    gap = ((end - start - width) // pitch + 1) // 2 * pitch
    for row in range(start, start + gap, pitch):
        row_hash = other_hash = no_hash(x)
        for j in range(width):
            row_hash, other_hash = hashed(row_hash, x[row + j], j), hashed(other_hash, x[row + gap + j], j)
            coefficients = centre[j], scale[j], offset[j], inverse[j], slope[j]
            value, other = _output(x, dy, out, row + j, coefficients), _output(x, dy, out, row + gap + j, coefficients)
            out[row + j], out[row + gap + j] = value, other
            poison, more_poison = poison + value * zero, more_poison + other * zero
        checksum = _chained(_chained(checksum, row_hash), other_hash)
    for row in range(start + 2 * gap, end, pitch):
        row_hash = no_hash(x)
        for j in range(min(width, end - row)):
            row_hash = hashed(row_hash, x[row + j], j)
            out[row + j] = value = _output(x, dy, out, row + j, (centre[j], scale[j], offset[j], inverse[j], slope[j]))
            poison += value * zero
        checksum = _chained(checksum, row_hash)
    add_word(scratch, CHECKSUM * d, checksum)
    return poison + more_poison == 0
