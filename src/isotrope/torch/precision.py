"""The precision of work: float64 on any device, and float32 products that torch's settings cannot round."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from isotrope.compute.torch_precision import true_float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # Asking first is much quicker than a call to torch that changes nothing.
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def widened(tensor: Tensor, **options: Any) -> Tensor:
    """Convert to float64: on the tensor's device, or on the host if the device lacks that type, as Apple's GPUs do."""
    try:
        return tensor.to(torch.float64, **options)
    except TypeError:
        return tensor.cpu().to(torch.float64, **options)


def cast_like(tensor: Tensor, like: Tensor) -> Tensor:
    """Convert to another tensor's dtype, where one of the two may have been `widened` onto the host."""
    if tensor.dtype == like.dtype:
        return tensor
    return tensor.to(like.device).double() if like.dtype == torch.float64 else tensor.to(like.dtype).to(like.device)


class InTrueFloat32:
    """A function of tensors that runs under `true_float32`, in compiled code too.

    Compiled code cannot change torch's settings, so it calls the function as an operator, which can.
    """

    def __init__(self, name: str, arguments: str, function: Callable[..., Tensor]) -> None:
        def run(*tensors: Tensor) -> Tensor:
            with true_float32(tensors[0].device):
                return function(*tensors).contiguous()

        self.function, self.run = function, run
        self.operator = torch.library.custom_op(name, run, mutates_args=(), schema=f"({arguments}) -> Tensor")
        self.operator.register_fake(run)

    def __call__(self, *tensors: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return self.run(*tensors)
        # An exported graph must hold only torch's own operators. torch.compiler.is_exporting() will not do: torch 2.6
        # lacks it, and in some later versions it is true under torch.compile as well.
        if getattr(torch.compiler, "_is_exporting_flag", False):
            with torch.autocast(tensors[0].device.type, enabled=False):
                return self.function(*tensors)
        return self.operator(*tensors)


_product = InTrueFloat32("isotrope::matmul", "Tensor a, Tensor b", torch.matmul)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b`` for operands of two or more axes. It and its derivatives are taken under `true_float32`."""
    if a.dtype == torch.float64:
        return torch.bmm(a, b) if a.ndim == b.ndim == 3 else a @ b  # bmm has the shorter backward pass.
    if torch.compiler.is_compiling():
        # torch.func cannot differentiate an operator.
        return _Matmul.apply(a, b) if torch._C._are_functorch_transforms_active() else _product(a, b)
    needs_gradient = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    return _Matmul.apply(a, b) if needs_gradient and not torch.jit.is_tracing() else _product(a, b)


def _gradients(multiply: Callable[..., Tensor], ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (a, b), (needs_a, needs_b) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        multiply(gradient, b.mT).sum_to_size(a.shape) if needs_a else None,
        multiply(a.mT, gradient).sum_to_size(b.shape) if needs_b else None,
    )


class _Matmul(torch.autograd.Function):
    """A product with a backward pass of its own, since autograd's would run after the context has been left."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:
        return _product.run(a, b)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        return _gradients(matmul, ctx, gradient)

    @staticmethod
    def jvp(ctx: Any, da: Tensor, db: Tensor) -> Tensor:
        a, b = ctx.saved_tensors
        return matmul(da, b) + matmul(a, db)


_product.operator.register_autograd(partial(_gradients, _product.operator), setup_context=_Matmul.setup_context)
