"""How a batch lies in memory, and the compiled passes that suit it. Worked out once for each kind of batch."""

from __future__ import annotations

from functools import cache, lru_cache, partial
from math import prod

import numpy as np

from isotrope.core.arrays import FLOAT32, Array, DType, result_dtype
from isotrope.core.errors import InputError
from isotrope.nn.buffers import allocator
from isotrope.nn.checks import check_axis, check_count, check_eps, check_exact

# Kinds of batch to remember: more than a network has, and a bound where every batch has a new length.
CACHED_LAYOUTS = 1024


class BatchLayout:
    """A batch's axes in the order of memory, so that a transposed array needs no copy."""

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, axis: int, eps: float, training: bool
    ) -> None:
        self.arguments = shape, strides, dtype, axis, eps, training
        if len(shape) < 2:
            raise InputError(f"x needs an axis of rows and an axis of channels, as in (N, C); got shape {shape}.")
        if not -len(shape) <= check_axis(axis) < len(shape):
            raise InputError(f"axis={axis} is not an axis of x, which has shape {shape}.")
        axis %= len(shape)
        self.channels, count = shape[axis], prod(shape[:axis] + shape[axis + 1 :])
        if not self.channels:
            raise InputError(f"x has no channels on axis {axis}: its shape is {shape}.")
        if training:
            check_count(count, shape)
        self.dtype, eps = result_dtype(dtype), check_eps(eps)
        # Axes of length 1 and broadcast axes say nothing about memory, so they stay where they are.
        significant = [k for k in range(len(shape)) if shape[k] > 1 and strides[k]]
        moved = dict(zip(significant, sorted(significant, key=lambda k: -abs(strides[k])), strict=True))
        self.order = [moved.get(k, k) for k in range(len(shape))]
        self.inverse_order = np.argsort(self.order).tolist() if self.order != sorted(self.order) else None
        self.shape = tuple(shape[k] for k in self.order)
        self.new_output = allocator(self.shape, self.dtype)
        run = max(1, prod(self.shape[self.order.index(axis) + 1 :]))
        # Whether each attempt accumulates in float64. float32 needs that only where its own sums lose too many digits.
        self.attempts = (False, True) if self.dtype == FLOAT32 else (False,)
        from isotrope.compute.kernels import batch_norm as kernels  # Numba is slow to import.

        self.kernels, self.readable = kernels, kernels.readable(self.dtype)
        self.passes = cache(partial(kernels.BatchNormPass, (count // run, self.channels, run), eps, training))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # The passes hold addresses of code, which mean nothing in another process.
        return BatchLayout, self.arguments

    def flatten(self, array: Array) -> Array:
        """Return an array of the batch's shape as a vector that the passes can read."""
        if self.inverse_order:
            array = array.transpose(self.order)
        if array.dtype in self.readable and array.flags.c_contiguous:
            return array.ravel()
        check_exact(array)
        buffer = allocator(self.shape, array.dtype if array.dtype in self.readable else self.dtype)()
        return self.kernels.copy(array, buffer).ravel()

    def restore(self, output: Array) -> Array:
        return output.transpose(self.inverse_order) if self.inverse_order else output


layout_of = lru_cache(CACHED_LAYOUTS)(BatchLayout)
