"""The steps of batch normalisation on one tile: pick origins, sum, finalize each channel, write.

The batch is seen as (rows, channels, run), where a run is the values of one channel that lie together, such as an
image's pixels. Long runs are vectorised along the run. Otherwise the tile is read as a matrix, each of whose columns
(a lane) belongs to one channel, and the loops are vectorised across the lanes.

Every step takes pointers to x, dy, the output, the statistics, the scratch and the parameters. Its types choose what is
compiled: where ``dy`` is None only the forward branch is, and a step works in the precision of ``out``.

The steps that write also take a checksum of x, while its values are in registers anyway. Both passes write in the
same order, so their checksums agree unless x has changed.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils

from isotrope.compute.kernels.jit import kernel
from isotrope.compute.kernels.lanes import MAX_LANES, cast, intrinsic, stack_lanes

Pointer: TypeAlias = Any

# The rows of the statistics, which the forward pass leaves for the backward one. The mean is CENTRE + GAP: the centre
# is a number of the output's precision, and the gap keeps the digits that it loses under a large offset.
CENTRE, GAP, VARIANCE, INVERSE_SD, SCALE, STATS_ROWS = range(6)
# The rows of the scratch: two more coefficients of the output, one whose first cell holds the bits of x's checksum,
# then two rows of sums for each block of the batch's rows. The first two of those end as the running mean and
# variance, or as dbeta and dgamma.
OFFSET, SLOPE, CHECKSUM, SUMS = range(4)

# A tile is `band` channels by `depth` rows, and `fold` of its rows make one row of lanes. `inv_count` is one over the
# number of values in a channel, or 0 where the statistics are given.
_SIZES = ["rows", "channels", "run", "band", "depth", "fold", "blocks", "in_float32"]
PARAMS = np.dtype([*((name, np.int64) for name in _SIZES), ("inv_count", np.float64), ("eps", np.float64)], align=True)
PARAMS_TYPE = from_dtype(PARAMS)

# Under this length a run does not fill a vector, so loops over lanes go across the channels instead.
SHORT_RUN = 8
# Rows of x and dy that are read for each update of a lane's totals. More would evict each other from the cache.
STREAMS = 4
# The totals move to float64 after this many updates of a lane, or values of a run, so float32 stays good to about 1e-7.
LANE_UPDATES, RUN_VALUES = 32, 1024
# float32 sums are refused where the mean's squared distance from the origin exceeds this many variances, since too many
# digits then cancel.
MAX_CANCELLATION = 64.0
# They are also refused where var + eps is under this, since squares may have underflowed.
UNDERFLOW_LIMIT = 1e-25
# An odd multiplier for each place in a row, so that a hash notices values that have changed places.
_KEYS = (np.random.default_rng(0).integers(2**31, size=MAX_LANES) | 1).tolist()


@intrinsic
def add_word(typing: Any, pointer: Any, index: Any, word: Any) -> Any:
    """Add atomically to the bits of a float64 cell, as to an integer."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        return builder.atomic_rmw("add", cell, values[2], "monotonic")

    return types.uint64(pointer, types.int64, types.uint64), build


@intrinsic
def no_hash(typing: Any, pointer: Any) -> Any:
    """Return a zero of the type in which `hashed` sums the values that a pointer points to."""
    word = types.uint64 if pointer.dtype == types.float64 else types.uint32
    return word(pointer), lambda context, builder, signature, values: context.get_constant(word, 0)


@intrinsic
def hashed(typing: Any, total: Any, value: Any, place: Any) -> Any:
    """Add a value's bits times its place's key to a total. In Numba, the integers would be widened to 64 bits.

    The high half of the bits is first folded onto the low half, or any two changes of sign would cancel. Both steps
    can be undone, so a different value always gives a different total.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keys = builder.module.globals.get("hash_keys")
        if keys is None:
            keys = cgutils.global_constant(builder, "hash_keys", ir.ArrayType(ir.IntType(32), MAX_LANES)(_KEYS))
            keys.align = 64  # Loads that straddle cache lines slow the pass by several percent.
        word, key = values[0].type, builder.load(builder.gep(keys, [values[2].type(0), values[2]]))
        bits = builder.zext(builder.bitcast(values[1], ir.IntType(value.bitwidth)), word)
        folded = builder.xor(bits, builder.lshr(bits, word(word.width // 2)))
        return builder.add(values[0], builder.mul(folded, builder.zext(key, word)))

    return total(total, value, types.int64), build


@kernel
def _tile(params: Any, task: int) -> tuple[int, int, int, int]:
    """Return a tile's block of rows, first channel and number of channels, and the index of its first value."""
    strips = (params.channels + params.band - 1) // params.band
    block, first = task // strips, task % strips * params.band
    return (
        block,
        first,
        min(params.band, params.channels - first),
        (block * params.depth * params.channels + first) * params.run,
    )


@kernel
def _end(params: Any, block: int) -> int:
    """Return the index just past a block of rows."""
    return min(params.rows, (block + 1) * params.depth) * params.channels * params.run


@kernel
def _terms(x: Pointer, dy: Pointer, out: Pointer, i: int, origin: float) -> tuple[Any, Any]:
    """Return what a value adds to the two sums: its deviation and the square, or dy and dy times the deviation."""
    deviation = cast(out, x[i]) - origin
    weight = deviation if dy is None else cast(out, dy[i])
    return weight, weight * deviation


@kernel
def _output(x: Pointer, dy: Pointer, out: Pointer, i: int, coefficients: tuple[Any, ...]) -> Any:
    centre, scale, offset, inverse, slope = coefficients
    # Centring comes first, so a large mean costs no digits and a constant channel gives exactly beta.
    deviation = cast(out, x[i]) - centre
    if dy is None:
        return deviation * scale + offset
    return (deviation * inverse * slope + (cast(out, dy[i]) + offset)) * scale


@kernel
def _chained(checksum: Any, row_hash: Any) -> Any:
    """Take a row into a checksum, by a multiply and a shift that lose no bits, and that make the rows' order count."""
    mixed = (np.uint64(checksum) ^ np.uint64(row_hash)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


@kernel
def _broadcast(values: Pointer, start: int, band: int, lanes: Pointer, params: Any) -> Pointer:
    """Give each lane its channel's value."""
    run = params.run
    for repeat in range(params.fold):
        if run == 1:
            for c in range(band):
                lanes[repeat * band + c] = values[start + c]
        elif run < SHORT_RUN:
            for k in range(run):
                for c in range(band):
                    lanes[(repeat * band + c) * run + k] = values[start + c]
        else:
            for c in range(band):
                value = cast(lanes, values[start + c])
                for k in range(run):
                    lanes[(repeat * band + c) * run + k] = value
    return lanes


@kernel
def _reduce(scratch: Pointer, start: int, band: int, lanes: Pointer, params: Any) -> None:
    """Add each lane to its channel's value."""
    run = params.run
    for repeat in range(params.fold):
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
def pick_origins(
    x: Pointer, dy: Pointer, out: Pointer, stats: Pointer, scratch: Pointer, params: Any, task: int
) -> int:
    """Choose the number that each channel's sums are taken about: the mean of four of its values."""
    _, first, band, start = _tile(params, task)
    d, run = params.channels, params.run
    stride = (params.rows - 1) // 3 * d * run + (run - 1) // 3
    for c in range(band):
        i = start + c * run
        value, gaps = cast(out, x[i]), cast(out, 0)
        for other in range(1, 4):
            gaps += cast(out, x[i + other * stride]) - value
        stats[CENTRE * d + first + c] = value + gaps * cast(out, 0.25)
    return 1


@kernel
def sum_runs(x: Pointer, dy: Pointer, out: Pointer, stats: Pointer, scratch: Pointer, params: Any, task: int) -> int:
    block, first, band, corner = _tile(params, task)
    d, run, end = params.channels, params.run, _end(params, block)
    sums = (SUMS + 2 * block) * d + first
    for c in range(band):
        scratch[sums + c] = scratch[sums + d + c] = 0
    for row in range(corner, end, d * run):
        for c in range(band):
            origin, start, stop = cast(out, stats[CENTRE * d + first + c]), row + c * run, row + (c + 1) * run
            while start < stop:
                weights = products = cast(out, 0)
                for k in range(min(RUN_VALUES, stop - start)):
                    weight, product = _terms(x, dy, out, start + k, origin)
                    weights += weight
                    products += product
                scratch[sums + c] += weights
                scratch[sums + d + c] += products
                start += RUN_VALUES
    return 1


@kernel
def sum_lanes(x: Pointer, dy: Pointer, out: Pointer, stats: Pointer, scratch: Pointer, params: Any, task: int) -> int:
    block, first, band, start = _tile(params, task)
    d, end = params.channels, _end(params, block)
    width, pitch, sums = params.fold * band * params.run, params.fold * d * params.run, (SUMS + 2 * block) * d + first
    origins = _broadcast(stats, CENTRE * d + first, band, stack_lanes(out), params)
    weights, products, parts = stack_lanes(out), stack_lanes(out), STREAMS if dy is None else STREAMS // 2
    for c in range(band):
        scratch[sums + c] = scratch[sums + d + c] = 0
    # Rows are taken from parts of the tile that lie far apart, so that each part is read in order.
    gap = ((end - start - width) // pitch + 1) // parts * pitch
    stop = start + gap
    while start < end:
        for j in range(width):
            weights[j] = products[j] = 0
        for _ in range(LANE_UPDATES):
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
        _reduce(scratch, sums, band, weights, params)
        _reduce(scratch, sums + d, band, products, params)
    return 1


@kernel
def finalize(x: Pointer, dy: Pointer, out: Pointer, stats: Pointer, scratch: Pointer, params: Any, task: int) -> int:
    """Turn a band's sums into its statistics, or into dbeta and dgamma, and then into its coefficients."""
    _, first, band, _ = _tile(params, task)
    d, inv_count, eps, in_float32 = params.channels, params.inv_count, params.eps, params.in_float32 != 0
    for row in range(2, 2 * params.blocks):
        for c in range(first, first + band):
            scratch[(SUMS + row % 2) * d + c] += scratch[(SUMS + row) * d + c]
    failed = False
    if dy is not None:
        for c in range(first, first + band):
            inverse, gap, dbeta = stats[INVERSE_SD * d + c], stats[GAP * d + c], scratch[SUMS * d + c]
            scratch[(SUMS + 1) * d + c] = dgamma = (scratch[(SUMS + 1) * d + c] - gap * dbeta) * inverse
            scratch[OFFSET * d + c], scratch[SLOPE * d + c] = (
                (gap * inverse * dgamma - dbeta) * inv_count,
                -dgamma * inv_count,
            )
        return True
    for c in range(first, first + band if inv_count else first):
        stats[GAP * d + c] = shift = scratch[SUMS * d + c] * inv_count
        stats[VARIANCE * d + c] = variance = abs(scratch[(SUMS + 1) * d + c] * inv_count - shift * shift)
        failed |= in_float32 & ((shift * shift > MAX_CANCELLATION * variance) | (variance + eps < UNDERFLOW_LIMIT))
    for c in range(first, first + band):
        origin, shift, variance = stats[CENTRE * d + c], stats[GAP * d + c], stats[VARIANCE * d + c]
        stats[CENTRE * d + c] = centre = cast(out, origin + shift)
        stats[GAP * d + c] = (origin - centre) + shift
        stats[INVERSE_SD * d + c] = 1 / np.sqrt(variance + eps)
        failed |= not (variance >= 0) & (variance < np.inf)
    # The scale and the offset came in as gamma and beta.
    for c in range(first, first + band):
        stats[SCALE * d + c] = scale = stats[SCALE * d + c] * stats[INVERSE_SD * d + c]
        scratch[OFFSET * d + c] -= stats[GAP * d + c] * scale
    return not failed


@kernel
def write_runs(x: Pointer, dy: Pointer, out: Pointer, stats: Pointer, scratch: Pointer, params: Any, task: int) -> int:
    """Write a tile, and return whether all of it is finite."""
    block, first, band, corner = _tile(params, task)
    d, run = params.channels, params.run
    # Times zero, a finite value adds nothing to the probe and any other makes it NaN, with no branch in the loop.
    probe = zero = cast(out, 0)
    checksum = _chained(task, 0)
    for row in range(corner, _end(params, block), d * run):
        for c in range(first, first + band):
            centre, scale = cast(out, stats[CENTRE * d + c]), cast(out, stats[SCALE * d + c])
            offset, inverse = cast(out, scratch[OFFSET * d + c]), cast(out, stats[INVERSE_SD * d + c])
            slope, start = cast(out, scratch[SLOPE * d + c]), row + (c - first) * run
            stop = start + run
            while start < stop:
                row_hash = no_hash(x)
                for k in range(min(MAX_LANES, stop - start)):
                    row_hash = hashed(row_hash, x[start + k], k)
                    out[start + k] = value = _output(x, dy, out, start + k, (centre, scale, offset, inverse, slope))
                    probe += value * zero
                checksum = _chained(checksum, row_hash)
                start += MAX_LANES
    add_word(scratch, CHECKSUM * d, checksum)
    return probe == 0


@kernel
def write_lanes(x: Pointer, dy: Pointer, out: Pointer, stats: Pointer, scratch: Pointer, params: Any, task: int) -> int:
    """Write a tile, and return whether all of it is finite."""
    block, first, band, start = _tile(params, task)
    d, end = params.channels, _end(params, block)
    width, pitch = params.fold * band * params.run, params.fold * d * params.run
    centre = _broadcast(stats, CENTRE * d + first, band, stack_lanes(out), params)
    scale = _broadcast(stats, SCALE * d + first, band, stack_lanes(out), params)
    offset = inverse = slope = _broadcast(scratch, OFFSET * d + first, band, stack_lanes(out), params)
    if dy is not None:
        inverse = _broadcast(stats, INVERSE_SD * d + first, band, stack_lanes(out), params)
        slope = _broadcast(scratch, SLOPE * d + first, band, stack_lanes(out), params)
    probe = other_probe = zero = cast(out, 0)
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
            probe, other_probe = probe + value * zero, other_probe + other * zero
        checksum = _chained(_chained(checksum, row_hash), other_hash)
    for row in range(start + 2 * gap, end, pitch):
        row_hash = no_hash(x)
        for j in range(min(width, end - row)):
            row_hash = hashed(row_hash, x[row + j], j)
            out[row + j] = value = _output(x, dy, out, row + j, (centre[j], scale[j], offset[j], inverse[j], slope[j]))
            probe += value * zero
        checksum = _chained(checksum, row_hash)
    add_word(scratch, CHECKSUM * d, checksum)
    return probe + other_probe == 0
