"""A fitted estimator as a torch module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from isotrope.core.errors import InputError
from isotrope.methods.portable import Portable, exported_model
from isotrope.torch.precision import cast, matmul


def as_module(fitted: Any, *, inverse: bool = False, l2: bool = False, dtype: Any = None) -> FittedMap:
    """Return a fitted estimator's ``transform`` as a module with no parameters, which gradients pass through.

    Parameters
    ----------
    fitted : fitted estimator
    inverse : bool
        Give ``inverse_transform`` instead.
    l2 : bool
        Scale each row that comes out to length 1. A zero row stays zero.
    dtype : torch.float32, torch.float64 or None
        The precision that the map is kept and worked in. By default, that of the data it was fitted on.

    Returns
    -------
    torch.nn.Module

    Examples
    --------
    >>> import torch
    >>> module = iso.torch.as_module(iso.PCA(1).fit([[-3, -4], [3, 4]]))
    >>> module(torch.tensor([[6.0, 8.0]]))
    tensor([[10.]])
    """
    return FittedMap(Portable.of(exported_model(fitted), inverse, l2, dtype))


class FittedMap(nn.Module):
    """Maps the last axis of a tensor. Floating-point input keeps its type, whatever the map's own precision."""

    fill: Tensor | None
    origin: Tensor
    first: Tensor
    second: Tensor | None
    diagonal: Tensor | None
    bias: Tensor
    floor: Tensor | None

    def __init__(self, steps: Portable) -> None:
        super().__init__()
        affine = steps.affine
        first, second = affine.factors if len(affine.factors) > 1 else (affine.factors[0], None)
        parts = {"origin": affine.origin, "first": first, "second": second, "diagonal": affine.diagonal}
        for name, values in (parts | {"bias": affine.bias, "fill": steps.fill, "floor": steps.floor}).items():
            if values is None:
                setattr(self, name, None)  # torch.export fails on a buffer that is None.
            else:
                self.register_buffer(name, torch.tensor(values.copy()))

    def extra_repr(self) -> str:
        return f"{len(self.origin)} -> {len(self.bias)}, l2={self.floor is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Leave a float64 map on the host when it is moved to a device that lacks that type."""

        def moved(buffer: Tensor) -> Tensor:
            try:
                return fn(buffer)
            except TypeError:
                if buffer.dtype != torch.float64:
                    raise
                return buffer.cpu()

        return super()._apply(moved, recurse)

    def forward(self, x: Tensor) -> Tensor:
        origin = self.origin
        if x.shape[-1:] != origin.shape or x.is_complex():
            raise InputError(
                f"Expected {len(origin)} real numbers on the last axis; got {x.dtype} of shape {tuple(x.shape)}."
            )
        if origin.is_cpu and origin.dtype == torch.float64 and not x.is_cpu:
            return self.forward(x.cpu()).to(x.dtype if x.is_floating_point() else torch.float32).to(x.device)
        rows = x if self.fill is None else torch.where(x.isnan(), self.fill, x)
        # The origin comes off in the finer of the two types, while a large offset still has its digits.
        rows = cast(rows - origin, origin.dtype)
        # TF32 and half precision cannot hold the weak directions that whitening stretches.
        image = matmul(rows if x.ndim > 1 else rows[None], self.first)
        if self.second is not None:
            image = matmul(image, self.second)
        image = (image if x.ndim > 1 else image[0]).add_(self.bias)
        if self.diagonal is not None:
            image.addcmul_(rows, self.diagonal)
        if self.floor is not None:
            image = _unit_length(image, self.floor)
        return cast(image, x.dtype) if x.is_floating_point() else image


def _unit_length(rows: Tensor, floor: Tensor) -> Tensor:
    # Dividing by the largest entry keeps the squares in range. It leaves the direction alone, so needs no gradient.
    sizes = rows.detach().abs()
    largest = sizes.amax(-1, keepdim=True)
    rows = rows / largest.masked_fill_(sizes.sub_(floor).amax(-1, keepdim=True) <= 0, torch.inf)
    return rows / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(0.5)
