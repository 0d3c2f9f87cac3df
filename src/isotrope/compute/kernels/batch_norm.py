"""Plans and runs a pass of batch normalisation.

The tiling depends on the shape alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

from functools import cache
from math import ceil, log2
from typing import Any

import numpy as np
from numba import from_dtype, types

from isotrope.compute import threads
from isotrope.compute.kernels import batch_norm_steps as steps
from isotrope.compute.kernels.batch_norm_steps import CENTRE, CHECKSUM, GAP, OFFSET, SCALE, STATS_ROWS, SUMS, VARIANCE
from isotrope.compute.kernels.jit import bare_kernel, compile_for
from isotrope.compute.kernels.lanes import MAX_LANES, READS_FLOAT16
from isotrope.compute.kernels.spin_pool import LARGE_JOB, STEPS, pool, run_rounds
from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType, result_dtype

# Values in a tile: enough to hide its set-up. Tiles are as wide as they can be, since memory is quickest read in order.
TILE = 2**16
# Values that repay one more thread.
THREAD_SHARE = 2**15
# A run this long repays a vector loop of its own.
LONG_RUN = 96
# Narrow rows are folded to fill up to this many lanes, which makes a long vector loop.
FOLDED_LANES = 512
# Rows that each lane should serve, to repay its set-up.
LANE_ROWS = 128
# Setting up a lane costs about as much as this many rows do.
SET_UP_ROWS = 4
# Tiles enough to keep the threads evenly busy. Rows are cut only to reach this many.
ENOUGH_TILES = 32

FLOAT16: DType = np.dtype(np.float16)
_ROWS, _ROW = types.float64[:, ::1], types.float64[::1]


def _even_size(length: int, most: int) -> int:
    """Return the size of the fewest equal parts of at most ``most``."""
    return ceil(length / ceil(length / max(1, most)))


def _tile_shape(rows: int, channels: int, run: int) -> tuple[int, int, int]:
    """Return a tile's channels and rows, and how many rows make one row of lanes (0 where runs are vectorised)."""
    if run >= LONG_RUN:
        band, fold = _even_size(channels, TILE // run), 0
    else:
        band = _even_size(channels, MAX_LANES // run)
        # A power of two, so that the lanes tend to fill whole vectors.
        fold = 2 ** int(log2(max(1, min(FOLDED_LANES / (channels * run), 2 * rows / LANE_ROWS))))
    depth = max(LANE_ROWS * fold, TILE // (band * run))
    if band == channels and rows * channels * run >= 2 * THREAD_SHARE:
        depth = min(depth, ceil(rows / 2))
    blocks = ceil(ENOUGH_TILES / ceil(channels / band))
    return band, _even_size(rows, max(depth, ceil(rows / blocks))), fold


def readable(dtype: DType) -> tuple[DType, ...]:
    """Return the dtypes that a pass with this dtype of output reads as they are."""
    return (dtype, FLOAT16) if dtype == FLOAT32 and READS_FLOAT16 else (dtype,)


def copy(values: Array, out: Array) -> Array:
    """Fill ``out`` with a batch that the passes cannot read as it is."""
    if values.size < LARGE_JOB:
        np.copyto(out, values)
    else:
        threads.run(lambda rows: np.copyto(out[rows], values[rows]), threads.spans(len(out), threads.thread_count()))
    return out


def mean_of(stats: Array) -> Array:
    return stats[CENTRE] + stats[GAP]


def variance_of(stats: Array) -> Array:
    return stats[VARIANCE].copy()


def running_statistics(stats: Array) -> tuple[Array, Array]:
    """Return the new running mean and variance. A training pass leaves them in its scratch, under its statistics."""
    return stats[STATS_ROWS + SUMS], stats[STATS_ROWS + SUMS + 1]


@cache
def _address(step: Any, *dtypes: DType | None) -> int:
    """Compile a step for these dtypes of x, dy and the output, and return where its C entry point is."""
    pointers = (
        types.none if dtype is None else types.CPointer(types.uint16 if dtype == FLOAT16 else from_dtype(dtype))
        for dtype in (*dtypes, FLOAT64, FLOAT64)
    )
    arguments = (*pointers, steps.PARAMS_TYPE, types.int64)
    compile_for(step, types.int64(*arguments))
    return types.CompileResultWAP(step.overloads[arguments]).__wrapper_address__()


@cache
def _entry(function: Any, batches: tuple[DType, ...], rest: tuple[Any, ...]) -> Any:
    """Compile a pass, which sees its batches as bits. What is returned does not check its arguments' types.

    Numba's checks would cost as much as the pass over a small batch does.
    """
    bits = (from_dtype(np.dtype(f"u{dtype.itemsize}"))[::1] for dtype in batches)
    return compile_for(
        function, (types.int64[::1], types.int64, types.int64[:, ::1], types.int64[::1], _ROWS, *bits, *rest)
    )


class BatchNormPass:
    """A pass over contiguous batches of the shape (rows, channels, run): forward if ``dy`` has no dtype, else backward.

    ``training`` says that the statistics are the batch's own. ``in_float64`` accumulates even float32 in float64.
    """

    def __init__(
        self, shape: tuple[int, int, int], eps: float, training: bool, x: DType, dy: DType | None, in_float64: bool
    ) -> None:
        rows, channels, run = shape
        band, depth, fold = _tile_shape(max(1, rows), channels, run)
        strips, blocks = ceil(channels / band), max(1, ceil(rows / depth))
        out = result_dtype(x)
        precision = FLOAT64 if in_float64 else out
        summing, writing = (steps.sum_lanes, steps.write_lanes) if fold else (steps.sum_runs, steps.write_runs)
        stages = [(strips, steps.finalize, out), (strips * blocks, writing, out)]
        if summed := training or dy is not None:
            stages.insert(0, (strips * blocks, summing, precision))
        if training and dy is None:
            stages.insert(0, (strips, steps.pick_origins, out))
        rounds = [[tasks, _address(step, x, dy, kind)] for tasks, step, kind in stages]
        if blocks == 1:  # A tile that holds whole channels need not wait for the others.
            rounds = [[strips, *(step for _, step in rounds)]]
        self.rounds = np.array([row + [0] * (1 + STEPS - len(row)) for row in rounds], np.int64)
        sizes = (*shape, band, depth, fold, blocks * summed, precision == FLOAT32)
        self.params = np.array([(*sizes, 1 / (rows * run) if training else 0, eps)], steps.PARAMS).view(np.int64)
        self.stats_shape = STATS_ROWS * (dy is None) + SUMS + 2 * blocks * summed, channels
        self.count = rows * run * training
        self.work = (rows + SET_UP_ROWS * bool(fold)) * channels * run
        self.threads = max(1, min(strips * blocks, self.work // THREAD_SHARE))
        if dy is None:
            self.entry = _entry(_forward, (x, out), (types.int64, types.float64, _ROW, _ROW, _ROW, _ROW))
        else:
            self.entry = _entry(_backward, (x, dy, out), (_ROWS,))

    def forward(
        self, x: Array, y: Array, weight: float, gamma: Array, beta: Array, mean: Array, var: Array
    ) -> tuple[Array, bool, int]:
        """Fill ``y``. Return the statistics, whether all was finite and accurate, and a checksum of ``x``.

        The four vectors must be contiguous float64. In training the last two are the running statistics. They
        are not changed: `running_statistics` reads their new values, moved towards the batch's by ``weight``.
        """
        stats = np.empty(self.stats_shape)
        threads = 1 if self.threads == 1 else pool.wake(self.threads, self.work)
        done, checksum = self.entry(
            pool.state, threads, self.rounds, self.params, stats, x, y, self.count, weight, gamma, beta, mean, var
        )
        return stats, done, checksum

    def backward(self, x: Array, dy: Array, dx: Array, stats: Array) -> tuple[Array, Array, bool, int]:
        """Fill ``dx``. Return dgamma, dbeta, whether all was finite, and a checksum of ``x``."""
        scratch = np.empty(self.stats_shape)
        threads = 1 if self.threads == 1 else pool.wake(self.threads, self.work)
        done, checksum = self.entry(pool.state, threads, self.rounds, self.params, scratch, x, dy, dx, stats)
        return scratch[SUMS + 1], scratch[SUMS], done, checksum


@bare_kernel
def _forward(
    state: Array, threads: int, rounds: Array, params: Array, stats: Array, x: Array, y: Array, count: int,
    weight: float, gamma: Array, beta: Array, mean: Array, var: Array,
) -> tuple[bool, Any]:  # fmt: skip
    scratch = stats[STATS_ROWS:]
    for c in range(len(gamma)):
        stats[SCALE, c], scratch[OFFSET, c] = gamma[c], beta[c]
    for c in range(0 if count else len(gamma)):
        stats[CENTRE, c], stats[GAP, c], stats[VARIANCE, c] = mean[c], 0, var[c]
    scratch[CHECKSUM, 0] = 0
    pointers = x.ctypes.data, x.ctypes.data, y.ctypes.data, stats.ctypes.data, scratch.ctypes.data, params.ctypes.data
    failed = not run_rounds(state, threads, rounds, pointers)
    unbiased = weight * (count / (count - 1))
    for c in range(len(gamma) if count else 0):
        scratch[SUMS, c] = new_mean = (1 - weight) * mean[c] + weight * (stats[CENTRE, c] + stats[GAP, c])
        scratch[SUMS + 1, c] = new_var = (1 - weight) * var[c] + unbiased * stats[VARIANCE, c]
        failed |= not (abs(new_mean) < np.inf) & (new_var < np.inf) & (var[c] >= 0)
    return not failed, np.float64(scratch[CHECKSUM, 0]).view(np.int64)


@bare_kernel
def _backward(
    state: Array,
    threads: int,
    rounds: Array,
    params: Array,
    scratch: Array,
    x: Array,
    dy: Array,
    dx: Array,
    stats: Array,
) -> tuple[bool, Any]:
    scratch[CHECKSUM, 0] = 0
    pointers = x.ctypes.data, dy.ctypes.data, dx.ctypes.data, stats.ctypes.data, scratch.ctypes.data, params.ctypes.data
    done = run_rounds(state, threads, rounds, pointers)
    return done, np.float64(scratch[CHECKSUM, 0]).view(np.int64)
