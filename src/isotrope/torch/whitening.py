"""Whitening a grouped batch, forward and backward, in few passes over the data."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from isotrope.compute.torch_precision import true_float32
from isotrope.core.errors import InputError
from isotrope.torch import roots
from isotrope.torch.grouping import centre, combine, count, products, total
from isotrope.torch.precision import cast_like, widened

# Above this standard deviation, the gradient with respect to a covariance underflows float32.
HUGE = 1e12

NOT_FINITE = "DecorrelatedBatchNorm got a batch with NaN or infinite values, or a covariance that overflows."


def _roots(centred: Tensor, eps: float, eigh: bool) -> roots.Roots:
    """Find the roots of a batch's covariances, in float64 where its own precision would not do."""
    covariance = products(centred, centred).div_(count(centred))
    found, rcond = (roots.by_eigh if eigh else roots.by_newton)(covariance, eps)
    if rcond > roots.WELL_CONDITIONED:
        return found
    if not covariance.isfinite().all() and not centred.isfinite().all():
        raise InputError(NOT_FINITE)
    # float32 sums stay accurate under unequal scales and dead channels, but not under strong correlations.
    if centred.dtype != torch.float64 and roots.correlated(covariance, eps):
        wide = widened(centred)
        covariance = products(wide, wide).div_(count(centred))
        if eigh:
            found, rcond = roots.by_eigh(covariance, eps)
    return found if rcond > roots.EIGH_SHARE[centred.dtype] else roots.float64_roots(covariance, eps)


def _forward(x: Tensor, weight: Tensor, bias: Tensor, eps: float, eigh: bool) -> tuple[Tensor, ...]:
    centred, mean = centre(x)
    with true_float32(x.device):
        found = _roots(centred, eps, eigh)
        y = combine(bias, (weight * cast_like(found[0], x), centred))
    # An activation may overwrite the output, which autograd allows only if it does not count as a view.
    return y.detach(), mean, centred, *found


def _backward(dy: Tensor, weight: Tensor, centred: Tensor, *found: Tensor) -> list[Tensor]:
    given = dy
    if float(found[-1].max()) > HUGE:
        dy, weight, centred = widened(dy), widened(weight), widened(centred)
    with true_float32(dy.device):
        inverse, dbias, outer = cast_like(found[0], dy), total(dy), products(dy, centred)
        dweight = (outer * inverse).sum(-1, keepdim=True)
        dinverse = cast_like(outer * (weight / count(centred)), found[0])
        dcovariance = cast_like(roots.gradient(found, dinverse + dinverse.mT), dy)
        back = (weight * inverse).mT
        offset = torch.baddbmm(dbias, back, dbias, beta=0, alpha=-1 / count(centred))
        dx = combine(offset, (dcovariance, centred), (back, dy))
    return [cast_like(gradient, given) for gradient in (dx, dweight, dbias)]


# torch.compile calls the passes as operators, and so need not trace loops whose length depends on the data. It must
# know their outputs beforehand, so they always take Newton's iteration. The device may lack float64, so the roots pass
# between them as two tensors of x's dtype: the rounded values and the remainders. The schemas are written out because
# torch 2.6 cannot infer one from list[Tensor].
@torch.library.custom_op(
    "isotrope::whiten", mutates_args=(), schema="(Tensor x, Tensor weight, Tensor bias, float eps) -> Tensor[]"
)
def _forward_operator(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    y, mean, centred, inverse, root = _forward(x, weight, bias, eps, eigh=False)
    exact = torch.stack([inverse, root])
    rounded = cast_like(exact, x)
    remainder = cast_like(exact - cast_like(rounded, exact), x)
    return [y, mean.contiguous(), centred, rounded[0].clone(), torch.stack([rounded, remainder])]


@_forward_operator.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    centred, matrices = centre(x)[0], weight.new_empty(*weight.shape[:2], weight.shape[1])
    with true_float32(x.device):
        y = combine(bias, (matrices, centred)).detach()
    return [y, x.new_empty(weight.shape), centred, matrices, x.new_empty(2, 2, *matrices.shape)]


@torch.library.custom_op(
    "isotrope::whiten_backward",
    mutates_args=(),
    schema="(Tensor dy, Tensor weight, Tensor centred, Tensor inverse, Tensor split) -> Tensor[]",
)
def _backward_operator(dy: Tensor, weight: Tensor, centred: Tensor, inverse: Tensor, split: Tensor) -> list[Tensor]:
    dx, dweight, dbias = _backward(dy, weight, centred, *widened(split).sum(0))
    return [dx, dweight.contiguous(), dbias.contiguous()]


@_backward_operator.register_fake
def _(dy: Tensor, weight: Tensor, centred: Tensor, inverse: Tensor, split: Tensor) -> list[Tensor]:
    with true_float32(dy.device):
        return [combine(weight, (inverse, centred)), dy.new_empty(weight.shape), dy.new_empty(weight.shape)]


class Whiten(torch.autograd.Function):
    """Maps a grouped batch to weight * W (x - mean) + bias, the mean and W."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        if torch.compiler.is_compiling():
            y, mean, centred, *found = _forward_operator(x, weight, bias, eps)
        else:
            y, mean, centred, *found = _forward(x, weight, bias, eps, roots.suits_eigh(x))
        ctx.mark_non_differentiable(mean, found[0])
        ctx.save_for_backward(weight, centred, *found)
        return y, mean, found[0]

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        if torch.compiler.is_compiling():
            return *_backward_operator(dy, *ctx.saved_tensors), None
        if torch.is_grad_enabled():
            raise InputError("For second derivatives, give DecorrelatedBatchNorm a fixed number of iterations.")
        return *_backward(dy, *ctx.saved_tensors), None
