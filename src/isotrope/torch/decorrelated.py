"""Batch normalisation that also removes the correlations between channels."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from isotrope.core.errors import InputError, whole_number
from isotrope.nn.checks import check_count, check_eps, check_momentum
from isotrope.torch import newton
from isotrope.torch.grouping import centre, count, grouped, mapped, products, ungrouped
from isotrope.torch.precision import cast, cast_like, matmul
from isotrope.torch.roots import harmonic_mean, with_ridge
from isotrope.torch.whitening import NOT_FINITE, Whiten

# Groups of one size: their channels, running means and running whitening matrices. None stands for all the channels,
# since even a slice of everything would cost a copy of the gradient.
Part = tuple[slice | None, Tensor, Tensor]
# Their output, with the means and the whitening matrices that gave it.
Whitened = tuple[Tensor, Tensor, Tensor]


class DecorrelatedBatchNorm(nn.Module):
    """ZCA whitening of channels by groups, then a learnt scale and shift (Huang et al., 2018 and 2019).

    The input is (N, C), (N, C, L), (N, C, H, W) or (N, C, D, H, W), and the output has its shape and dtype.

    Parameters
    ----------
    num_features : int
        The number of channels, C.
    group_size : int
        How many neighbouring channels are whitened together. The last group may be smaller. 1 gives batch norm.
    iterations : int or None
        None whitens fully. A number takes so many steps of Newton's iteration, as the 2019 paper does with 5, which
        leaves weak directions only partly whitened.
    eps : float
        Added to the diagonal of the covariance.
    momentum : float or None
        The weight of each new batch in the running statistics. None averages all batches equally.
    affine : bool
        Whether to learn ``weight`` and ``bias``.
    device, dtype : optional
        Those of the parameters and the running statistics.

    Attributes
    ----------
    running_mean : Tensor of shape (C,)
    running_whitening : Tensor of shape (C, group_size)
        The groups' whitening matrices for evaluation, one under another. A smaller last one is padded with zeros.
        Each is the inverse of a running average of the batches' inverse whitening matrices.

    Examples
    --------
    >>> import torch
    >>> x = torch.tensor([[0.0, 0.0], [2.0, 1.0], [4.0, 2.0], [6.0, 5.0]])
    >>> y = iso.torch.DecorrelatedBatchNorm(2)(x)
    >>> torch.allclose(y.T.cov(correction=0), torch.eye(2), atol=1e-3)
    True
    """

    running_mean: Tensor
    running_whitening: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        group_size: int = 16,
        iterations: int | None = None,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_features = whole_number("num_features", num_features)
        self.group_size = min(whole_number("group_size", group_size), self.num_features)
        self.iterations = None if iterations is None else whole_number("iterations", iterations)
        self.eps, self.momentum, self.affine = check_eps(eps), check_momentum(momentum), affine
        vector = torch.empty(num_features, device=device, dtype=dtype)
        self.weight = nn.Parameter(vector.clone()) if affine else None
        self.bias = nn.Parameter(vector.clone()) if affine else None
        self.register_buffer("running_mean", vector)
        self.register_buffer("running_whitening", vector.new_empty(num_features, self.group_size))
        self.register_buffer("num_batches_tracked", vector.new_empty((), dtype=torch.long))
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget all batches, so that the running mean is 0 and the whitening is the identity.

        Examples
        --------
        >>> layer = iso.torch.DecorrelatedBatchNorm(2)
        >>> layer.reset_running_stats()
        >>> layer.running_whitening.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        self.running_mean.zero_()
        self.running_whitening.zero_()
        self.num_batches_tracked.zero_()
        for _, _, whitening in self.parts():
            whitening.copy_(newton.identity(whitening))

    def reset_parameters(self) -> None:
        """Reset the running statistics, and set ``weight`` to 1 and ``bias`` to 0.

        Examples
        --------
        >>> layer = iso.torch.DecorrelatedBatchNorm(2)
        >>> layer.reset_parameters()
        >>> layer.weight.tolist()
        [1.0, 1.0]
        """
        self.reset_running_stats()
        if self.weight is not None and self.bias is not None:
            nn.init.ones_(self.weight)
            nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        names = "group_size", "iterations", "eps", "momentum", "affine"
        return ", ".join([str(self.num_features), *(f"{name}={getattr(self, name)}" for name in names)])

    def parts(self) -> list[Part]:
        """Return the full groups, then any smaller one: their channels, and views of their running statistics."""
        mean, matrices, size = self.running_mean, self.running_whitening, self.group_size
        if not (rest := self.num_features % size):
            return [(None, mean.view(-1, size, 1), matrices.view(-1, size, size))]
        return [
            (slice(-rest), mean[:-rest].view(-1, size, 1), matrices[:-rest].view(-1, size, size)),
            (slice(-rest, None), mean[None, -rest:, None], matrices[None, -rest:, :rest]),
        ]

    def forward(self, x: Tensor) -> Tensor:
        """Whiten a batch: by its own statistics in training, and by the running ones in evaluation.

        Parameters
        ----------
        x : Tensor of shape (N, C, ...)

        Returns
        -------
        Tensor of the same shape and dtype

        Examples
        --------
        >>> import torch
        >>> iso.torch.DecorrelatedBatchNorm(4)(torch.randn(8, 4, 5, 5)).shape
        torch.Size([8, 4, 5, 5])
        """
        if not 2 <= x.ndim <= 5 or x.shape[1] != self.num_features or not x.is_floating_point():
            raise InputError(
                f"Expected floating-point input of shape (N, {self.num_features}, ...) with 2 to 5 axes; "
                f"got {x.dtype} of shape {tuple(x.shape)}."
            )
        if self.training:
            check_count(x.numel() // self.num_features, tuple(x.shape))
        # Half precision is too coarse for a covariance.
        wide, parts = _at_least_float32(x), self.parts()
        results = [self._whiten(wide, *part) for part in parts]
        if self.training:
            self._track(parts, results)
        return cast(results[0][0] if len(parts) == 1 else torch.cat([y for y, _, _ in results], 1), x.dtype)

    def _whiten(self, x: Tensor, channels: slice | None, mean: Tensor, whitening: Tensor) -> Whitened:
        weight: Tensor | None = self.weight
        bias: Tensor | None = self.bias
        if weight is None or bias is None:
            weight, bias = x.new_ones(self.num_features), x.new_zeros(self.num_features)
        if channels:
            x, weight, bias = x[:, channels], weight[channels], bias[channels]
        weight, bias = cast(weight.view_as(mean), x.dtype), cast(bias.view_as(mean), x.dtype)
        batch = grouped(x, whitening.shape[-1])
        if self.training and self.iterations is None:
            y, mean, whitening = Whiten.apply(batch, weight, bias, self.eps)
            return ungrouped(y, x), mean, whitening
        if self.training and self.iterations:
            centred, mean = centre(batch)
            covariance = products(centred, centred, matmul) / count(batch)
            whitening = newton.partial_inverse_root(with_ridge(covariance, self.eps), self.iterations)
            if torch.compiler.is_compiling():
                torch._assert_async(whitening.isfinite().all(), NOT_FINITE)
            elif not whitening.isfinite().all():
                raise InputError(NOT_FINITE)
        else:
            centred = batch - cast(mean, x.dtype)
        return ungrouped(mapped(bias, weight * cast(whitening, x.dtype), centred), x), mean, whitening

    @torch.no_grad()
    def _track(self, parts: list[Part], results: list[Whitened]) -> None:
        seen = self.num_batches_tracked.add_(1)
        if self.momentum == 0:  # Rounding in the harmonic mean would move statistics that are meant to be frozen.
            return
        for (_, running_mean, running_whitening), (_, mean, whitening) in zip(parts, results, strict=True):
            old = _at_least_float32(running_whitening)
            weight = 1 / seen.to(old.dtype) if self.momentum is None else self.momentum
            running_mean.copy_(cast(running_mean, old.dtype).lerp(cast(mean, old.dtype), weight))
            running_whitening.copy_(harmonic_mean(old, cast_like(whitening, old), weight))


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else cast(tensor, torch.float32)
