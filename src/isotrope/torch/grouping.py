"""A batch seen by groups of channels, and its sums and products, in whichever order its memory makes quickest.

A grouped batch is (groups, size, length), or (samples, groups, size, length) where that saves a copy. Vectors that go
with it are (groups, size, 1).
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from isotrope.torch.precision import matmul

# From this size, a group's channels fill a SIMD vector, so a channels-last batch is quickest multiplied in that order.
WIDE_GROUP = 16


def grouped(x: Tensor, size: int) -> Tensor:
    """Group a batch of the shape (N, C, ...)."""
    groups, length = x.shape[1] // size, x.shape[2:].numel()
    if x.stride(1) == 1:
        return x.movedim(1, -1).reshape(x.shape[0] * length, groups, size).permute(1, 2, 0)
    if length >= 2 * size and x.is_contiguous():
        return x.view(x.shape[0], groups, size, length)
    return x.transpose(0, 1).reshape(groups, size, x.shape[0] * length)


def ungrouped(y: Tensor, like: Tensor) -> Tensor:
    samples, channels, *rest = like.shape
    if like.stride(1) == 1:
        rows = y.permute(2, 0, 1).flatten(1).contiguous()
        return rows.view(samples, *rest, channels).movedim(-1, 1) if rest else rows
    if y.ndim == 4:
        return y.reshape(like.shape)
    y = y.reshape(channels, samples, *rest).transpose(0, 1)
    return y.contiguous() if like.is_contiguous() else y


def count(x: Tensor) -> int:
    """Return the number of values in a channel."""
    return x.shape[-1] * x.shape[:-3].numel()


def total(x: Tensor) -> Tensor:
    sums = x.sum(-1, keepdim=True)
    return sums if x.ndim == 3 else sums.sum(0)


def centre(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a batch less its mean, and the mean. Summing about one of the values saves an offset's digits."""
    origin = (x if x.ndim == 3 else x[0]).detach().narrow(2, 0, 1)
    centred = x - origin
    sums, each = total(centred), 1 / count(x)
    return centred.sub_(sums, alpha=each), origin.add(sums, alpha=each)


def products(a: Tensor, b: Tensor, multiply: Callable[[Tensor, Tensor], Tensor] = torch.matmul) -> Tensor:
    """Return each group's sum of outer products."""
    return multiply(a, b.mT) if a.ndim == 3 else multiply(a, b.mT).sum(0)


def _channels_last(batch: Tensor) -> bool:
    return batch.ndim == 3 and batch.stride(1) == 1 and batch.shape[1] >= WIDE_GROUP


def mapped(offset: Tensor, matrices: Tensor, batch: Tensor) -> Tensor:
    """Return the offset plus the matrices times the batch, for autograd to differentiate."""
    if _channels_last(batch):
        return matmul(batch.mT, matrices.mT).add_(offset.mT).mT
    return matmul(matrices, batch).add_(offset)


def combine(offset: Tensor, *terms: tuple[Tensor, Tensor]) -> Tensor:
    """Return the offset plus each term's matrices times its batch. The caller must hold `true_float32`."""
    matrices, batch = terms[0]
    if batch.ndim == 4:
        out = batch.new_empty(batch.shape).copy_(offset)
        for matrices, batch in terms:
            stack = matrices.contiguous().expand(len(batch), -1, -1, -1)
            out.flatten(0, 1).baddbmm_(stack.flatten(0, 1), batch.flatten(0, 1))
        return out
    transposed = _channels_last(batch)
    out = torch.baddbmm(offset.mT, batch.mT, matrices.mT) if transposed else torch.baddbmm(offset, matrices, batch)
    for matrices, batch in terms[1:]:
        out.baddbmm_(*((batch.mT, matrices.mT) if transposed else (matrices, batch)))
    return out.mT if transposed else out
