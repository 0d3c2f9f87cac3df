"""The forward and backward passes, as functions with no state."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from isotrope.core.arrays import FLOAT64, Array, Matrix, Vector
from isotrope.core.errors import InputError
from isotrope.nn.checks import check_finite, check_variance, per_channel, real_array
from isotrope.nn.layout import BatchLayout, layout_of


class Saved(NamedTuple):
    """What the backward pass needs. It refers to the batch and holds no copy, so leave the batch unchanged.

    Attributes
    ----------
    mean, var : ndarray of shape (C,)
        The statistics that each channel was normalised by. The other fields are private to the two passes.

    Examples
    --------
    >>> x = np.array([[1.0, 10.0], [3.0, 30.0]])
    >>> _, saved = iso.nn.batch_norm_forward(x, np.ones(2), np.zeros(2))
    >>> saved.mean, saved.var
    (array([ 2., 20.]), array([  1., 100.]))
    """

    shape: tuple[int, ...]
    flat: Array
    checksum: int
    layout: BatchLayout
    stats: Matrix
    in_float64: bool

    @property
    def mean(self) -> Vector:
        """The mean that each channel was centred on."""
        return self.layout.kernels.mean_of(self.stats)

    @property
    def var(self) -> Vector:
        """The variance that each channel was scaled by. A batch's own is the biased one."""
        return self.layout.kernels.variance_of(self.stats)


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

    Returns
    -------
    y : ndarray
    saved : Saved

    Examples
    --------
    >>> x = np.array([[1.0, 10.0], [3.0, 30.0]])
    >>> y, saved = iso.nn.batch_norm_forward(x, gamma=[1, 2], beta=[0, 5])
    >>> y.round(3)
    array([[-1.,  3.],
           [ 1.,  7.]])
    """
    x, training = real_array("x", x), mean is None
    if training != (var is None):
        raise InputError("Give both mean and var, or neither.")
    layout = layout_of(x.shape, x.strides, x.dtype, axis, eps, training)
    if training:
        mean = var = np.zeros(layout.channels)
    return normalise(x, layout, gamma, beta, mean, var, 0.0, "")


def normalise(
    x: Array, layout: BatchLayout, gamma: Any, beta: Any, mean: Any, var: Any, weight: float, prefix: str
) -> tuple[Array, Saved]:
    """Run the forward pass.

    In training, ``mean`` and ``var`` are the running statistics, and what is saved holds their new values, moved
    towards the batch's by ``weight``. Errors put ``prefix`` before their names.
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
    for in_float64 in layout.attempts:
        compiled = layout.passes(flat.dtype, None, in_float64)
        stats, done, checksum = compiled.forward(flat, y.ravel(), weight, gamma, beta, mean, var)
        if done:
            return layout.restore(y), Saved(x.shape, flat, checksum, layout, stats, in_float64)
    check_finite(x=x, **_named((gamma, beta, mean, var), layout.channels, prefix))
    check_variance(prefix + "var", var)
    raise InputError(f"Normalising x overflows {layout.dtype}. Scale x or gamma down, or raise eps.")


def _named(vectors: tuple[Any, ...], channels: int, prefix: str) -> dict[str, Vector]:
    names = "gamma", "beta", prefix + "mean", prefix + "var"
    return {name: per_channel(name, values, channels) for name, values in zip(names, vectors, strict=True)}


def batch_norm_backward(dy: Any, saved: Saved) -> tuple[Array, Vector, Vector]:
    """Return the gradients of a loss with respect to x, gamma and beta.

    Statistics that were given to the forward pass count as constants.

    Parameters
    ----------
    dy : array of y's shape
        The gradient of the loss with respect to y.
    saved : Saved
        From `batch_norm_forward`.

    Returns
    -------
    dx : ndarray of y's shape and dtype
    dgamma, dbeta : float64 ndarray of shape (C,)

    Examples
    --------
    >>> x = np.array([[1.0, 10.0], [3.0, 30.0]])
    >>> y, saved = iso.nn.batch_norm_forward(x, np.ones(2), np.zeros(2))
    >>> dx, dgamma, dbeta = iso.nn.batch_norm_backward(np.ones_like(y), saved)
    >>> dbeta
    array([2., 2.])
    """
    shape, flat, checksum, layout, stats, in_float64 = saved
    dy = real_array("dy", dy)
    if dy.shape != shape:
        raise InputError(f"dy must have the shape of the forward pass's output, {shape}; got {dy.shape}.")
    flat_dy, dx = layout.flatten(dy), layout.new_output()
    for attempt in (True,) if in_float64 else layout.attempts:
        compiled = layout.passes(flat.dtype, flat_dy.dtype, attempt)
        dgamma, dbeta, done, found = compiled.backward(flat, flat_dy, dx.ravel(), stats)
        if found != checksum:
            raise InputError("x was changed in place after the forward pass, but backward needs it. Pass a copy.")
        if done:
            return layout.restore(dx), dgamma, dbeta
    check_finite(dy=dy)
    raise InputError(f"The gradient overflows {layout.dtype}. Scale dy down, or raise eps.")
