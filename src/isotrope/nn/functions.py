"""The forward and backward passes, as functions with no state."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from isotrope.compute.kernels.batch_norm_rows import CENTRE, GAP, SUMS, VARIANCE
from isotrope.core.arrays import FLOAT64, Array, Matrix, Vector
from isotrope.core.errors import InputError
from isotrope.nn.checks import check_finite, check_variance, per_channel, real_array
from isotrope.nn.layout import Layout, layout_of


class Saved(NamedTuple):
    """What the backward pass needs. It refers to the batch and holds no copy, so leave the batch unchanged."""

    shape: tuple[int, ...]
    flat: Array
    checksum: int
    layout: Layout
    table: Matrix
    careful: bool

    @property
    def mean(self) -> Vector:
        """The mean that each channel was centred on."""
        return self.table[CENTRE] + self.table[GAP]

    @property
    def var(self) -> Vector:
        """The variance that each channel was scaled by. A batch's own is the biased one."""
        return self.table[VARIANCE].copy()


def batch_norm_forward(
    x: Any, gamma: Any, beta: Any, *, mean: Any = None, var: Any = None, eps: float = 1e-5, axis: int = 1
) -> tuple[Array, Saved]:
    """Return ``y = gamma * (x - mean) / sqrt(var + eps) + beta``, and what `batch_norm_backward` needs.

    Parameters
    ----------
    x : array of two or more axes
        The batch. y has its shape, and is float32 for float32 and float16 input, else float64.
    gamma, beta : arrays of shape (C,)
        Each channel's scale and shift.
    mean, var : arrays of shape (C,), optional
        Fixed statistics, as in evaluation. By default the batch's own mean and biased variance are used.
    eps : float
        Added to the variance.
    axis : int
        The axis of channels; -1 for channels-last.
    """
    x, training = real_array("x", x), mean is None
    if training != (var is None):
        raise InputError("Give both mean and var, or neither.")
    layout = layout_of(x.shape, x.strides, x.dtype, axis, eps, training)
    if training:
        mean = var = np.zeros(layout.channels)
    return normalise(x, layout, gamma, beta, mean, var, 0.0, "")


def normalise(
    x: Array, layout: Layout, gamma: Any, beta: Any, mean: Any, var: Any, weight: float, prefix: str
) -> tuple[Array, Saved]:
    """Run the forward pass. In training, ``mean`` and ``var`` are running statistics, and the saved table has them
    moved towards the batch's by ``weight``. Errors put ``prefix`` before their names.
    """
    # The compiled pass takes these on trust. On a small batch, a call to check each would cost more than the pass.
    if not (
        type(gamma) is type(beta) is type(mean) is type(var) is np.ndarray
        and gamma.dtype == beta.dtype == mean.dtype == var.dtype == FLOAT64
        and gamma.strides == beta.strides == mean.strides == var.strides == (8,)
        and len(gamma) == len(beta) == len(mean) == len(var) == layout.channels
    ):
        gamma, beta, mean, var = _named((gamma, beta, mean, var), layout.channels, prefix).values()
    flat, y = layout.flatten(x), layout.new_output()
    for careful in layout.attempts:
        compiled = layout.passes(flat.dtype, None, careful)
        table, done, checksum = compiled.forward(flat, y.ravel(), weight, gamma, beta, mean, var)
        if done:
            return layout.restore(y), Saved(x.shape, flat, checksum, layout, table, careful)
    check_finite(x=x, **_named((gamma, beta, mean, var), layout.channels, prefix))
    check_variance(prefix + "var", var)
    raise InputError(f"Normalising x overflows {layout.dtype}. Scale x or gamma down, or raise eps.")


def _named(vectors: tuple[Any, ...], channels: int, prefix: str) -> dict[str, Vector]:
    names = "gamma", "beta", prefix + "mean", prefix + "var"
    return {name: per_channel(name, values, channels) for name, values in zip(names, vectors, strict=True)}


def batch_norm_backward(dy: Any, saved: Saved) -> tuple[Array, Vector, Vector]:
    """Return the gradients dx, dgamma and dbeta of a loss whose gradient with respect to y is ``dy``.

    dx has y's dtype, and the other two are float64. Statistics that were given to the forward pass count as constants.
    """
    shape, flat, checksum, layout, table, careful = saved
    dy = real_array("dy", dy)
    if dy.shape != shape:
        raise InputError(f"dy must have the shape of the forward pass's output, {shape}; got {dy.shape}.")
    flat_dy, dx = layout.flatten(dy), layout.new_output()
    for attempt in (True,) if careful else layout.attempts:
        compiled = layout.passes(flat.dtype, flat_dy.dtype, attempt)
        scratch, done, found = compiled.backward(flat, flat_dy, dx.ravel(), table)
        if found != checksum:
            raise InputError("x was changed in place after the forward pass, but backward needs it. Pass a copy.")
        if done:
            return layout.restore(dx), scratch[SUMS + 1], scratch[SUMS]
    check_finite(dy=dy)
    raise InputError(f"The gradient overflows {layout.dtype}. Scale dy down, or raise eps.")
