"""Batch normalisation, beside ATen's kernels called directly, with no module or autograd around them."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from benchmarks.registry import Contest, workload

EPS = 1e-5


def exact(x, dy, axis, statistics=None):
    """Return y and dx in float64, for gamma 1 and beta 0."""
    x, dy = (np.moveaxis(values, axis, -1).astype(float) for values in (x, dy))
    average = partial(np.mean, axis=tuple(range(x.ndim - 1)))
    mean, var = statistics or (average(x), average((x - average(x)) ** 2))
    y = (x - mean) / np.sqrt(var + EPS)
    dx = (dy - average(dy) - y * average(dy * y)) / np.sqrt(var + EPS)
    return np.moveaxis(y, -1, axis), np.moveaxis(dx, -1, axis)


def against_aten(shape, axis=1, dtype=np.float32, training=True):
    import torch

    from isotrope.nn import BatchNorm

    rng = np.random.default_rng(0)
    x, dy = 3 * rng.standard_normal(shape, dtype) + 1, rng.standard_normal(shape, dtype)
    layer = BatchNorm(shape[axis], axis=axis).train(training)
    # torch gets the same bytes in its own aligned memory. It spells channels-last as a permuted tensor.
    their_x, their_dy = (torch.tensor(values).movedim(axis, 1) for values in (x, dy))
    gamma, beta, mean, var = (their_x.new_full([shape[axis]], value) for value in (1, 0, 0, 1))
    their_backward = torch.ops.aten.native_batch_norm_backward.default

    def ours():
        return (layer.forward(x), layer.backward(dy)) if training else (layer.forward(x),)

    def aten():
        y, *saved = torch.native_batch_norm(their_x, gamma, beta, mean, var, training, 0.1, EPS)
        return y, training and their_backward(their_dy, their_x, gamma, mean, var, *saved, True, EPS, [True] * 3)

    def check(answer):
        for got, expected in zip(answer, exact(x, dy, axis, None if training else (0, 1)), strict=False):
            assert_allclose(got, expected, rtol=0, atol=np.finfo(dtype).eps ** 0.75 * max(1, np.abs(expected).max()))

    return Contest(ours, {"ATen": aten}, check)


def register(row, job, floor, goal, *shape, **options):
    workload(row, job, floor, goal)(partial(against_aten, shape, **options))


BOTH, EVALUATION = "Batch norm forward and backward", "Batch norm in evaluation mode"
register("20", f"{BOTH}, 32 x 784", 1.8, 4, 32, 784)
register("21", f"{BOTH}, 256 x 1,024", 1.5, 3, 256, 1024)
register("22", f"{BOTH}, 64 x 64 x 32 x 32", 1.5, 5, 64, 64, 32, 32)
register("22a", f"{EVALUATION}, 64 x 64 x 32 x 32", 1, None, 64, 64, 32, 32, training=False)
register("22b", f"{BOTH}, channels-last, 64 x 32 x 32 x 64", 1, None, 64, 32, 32, 64, axis=-1)
register("22c", f"{BOTH}, 32 x 512 x 7 x 7 float64", 1, None, 32, 512, 7, 7, dtype=np.float64)


def whitened_by_eigh(x, weight, bias, running_mean, running_matrix):
    """The layer of Huang et al. (2018), differentiated by autograd."""
    import torch

    groups = x.transpose(0, 1).reshape(*running_matrix.shape[:2], -1)
    mean, size = groups.mean(-1, keepdim=True), groups.shape[1]
    centred = groups - mean
    covariance = torch.baddbmm(
        torch.eye(size, dtype=x.dtype), centred, centred.mT, beta=EPS, alpha=1 / groups.shape[-1]
    )
    variances, axes = torch.linalg.eigh(covariance)
    matrix = (axes * variances.rsqrt()[:, None]) @ axes.mT
    running_mean.lerp_(mean.detach().float(), 0.1)
    running_matrix.lerp_(matrix.detach().float(), 0.1)
    # The scale goes into the small matrix, and the shift into the product, which saves two passes.
    y = torch.baddbmm(bias.view_as(mean), weight.view_as(mean) * matrix, centred)
    return y.view(x.transpose(0, 1).shape).transpose(0, 1).contiguous()


def against_eigh(shape, size):
    import torch

    from isotrope.torch import DecorrelatedBatchNorm

    torch.manual_seed(0)
    channels = shape[1]
    mixing = torch.eye(channels) + torch.randn(channels, channels) / channels**0.5
    x = (torch.randn(shape).movedim(1, -1) @ mixing).relu().movedim(-1, 1).contiguous().requires_grad_()
    dy, layer = torch.randn(shape), DecorrelatedBatchNorm(channels, group_size=size)
    running = torch.zeros(channels // size, size, 1), torch.zeros(channels // size, size, size)

    def both_passes(function, x=x):
        y = function(x)
        return y.detach(), torch.autograd.grad(y, (x, layer.weight, layer.bias), dy)[0]

    def eigh(x):
        return whitened_by_eigh(x, layer.weight.to(x.dtype), layer.bias.to(x.dtype), *running)

    def check(answer):
        for got, expected in zip(answer, both_passes(eigh, x.double()), strict=True):
            assert_allclose(got, expected, rtol=0, atol=1e-4)

    return Contest(partial(both_passes, layer), {"eigh": partial(both_passes, eigh)}, check)


DECORRELATED = "Decorrelated batch norm forward and backward"
workload("22d", f"{DECORRELATED}, 64 x 64 x 32 x 32 in groups of 16", 2)(partial(against_eigh, (64, 64, 32, 32), 16))
workload("22e", f"{DECORRELATED}, 256 x 1,024 in groups of 16", 1)(partial(against_eigh, (256, 1024), 16))
