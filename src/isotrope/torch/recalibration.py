"""Exact running statistics for the batch-norm layers of a model."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import InputError, IsotropeWarning
from isotrope.core.moments import Moments
from isotrope.torch.decorrelated import DecorrelatedBatchNorm
from isotrope.torch.precision import cast, widened
from isotrope.torch.roots import float64_roots

Layer = _BatchNorm | DecorrelatedBatchNorm
Run = Callable[[Any], object]

# Values that are widened to float64 at a time: few enough to stay in cache, and to bound the extra memory.
CHUNK = 2**19
# Small inputs are pooled until they hold this many values, since taking moments has a fixed cost in calls.
POOLED = 2**16


class _SeenEnough(BaseException):
    """Ends a forward pass once the layer in hand has had its input. No handler in the model should catch it."""


def recalibrate(model: nn.Module, batches: Iterable[Any], *, forward: Run | None = None) -> nn.Module:
    """Set every batch-norm layer's running statistics to the exact ones of its inputs, and return the model.

    The inputs are those of evaluation mode, over all the batches together, so the batches' order and sizes do not
    matter. A layer's inputs depend on the layers before it, so the batches are read once for each layer.
    If anything fails, the model is left as it was.

    Parameters
    ----------
    model : torch.nn.Module
        Its ``BatchNorm``, ``SyncBatchNorm`` and `DecorrelatedBatchNorm` layers that keep statistics are set.
    batches : iterable
        Each is a tensor, a tuple or list that starts with one, or a dict of keyword arguments. An iterator that can be
        read only once is held in memory.
    forward : callable, optional
        Runs the model on one batch, where none of those forms will do.

    Returns
    -------
    torch.nn.Module
        The same model.

    Examples
    --------
    >>> import torch
    >>> batches = [torch.tensor([[1.0], [2.0]]), torch.tensor([[6.0]])]
    >>> iso.torch.recalibrate(torch.nn.BatchNorm1d(1), batches).running_mean
    tensor([3.])
    """
    names = {
        layer: name or type(model).__name__
        for name, layer in model.named_modules()
        if isinstance(layer, Layer) and layer.running_mean is not None
    }
    for name, module in model.named_modules():
        # Scripting and exporting keep a layer's buffers, but replace its class.
        is_converted = isinstance(module, torch.jit.ScriptModule) or type(module) is nn.Module
        if is_converted and hasattr(module, "running_mean"):
            raise InputError(f"Layer {name!r} has been scripted or exported. Recalibrate the model before that.")
    if not names:
        return model
    if isinstance(batches, Tensor):
        raise InputError("batches is one tensor. Pass [x], or x.split(256).")
    batches = list(batches) if isinstance(batches, Iterator) else batches
    run = forward or partial(_call, model, next(chain(model.parameters(), model.buffers())).device)
    # A compiled model would not see hooks that are added after it was traced.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), ExitStack() as always, ExitStack() as on_failure:
        for module in model.modules():
            always.callback(setattr, module, "training", module.training)
        model.eval()
        calls = _count_calls(names, run, batches)
        for layer in calls:
            for buffer in layer.buffers(recurse=False):
                on_failure.callback(buffer.copy_, buffer.clone())
            layer.reset_running_stats()
        for layer, most in calls.items():
            _set(layer, names[layer], *_gather(layer, most, run, batches))
        if unused := [name for layer, name in names.items() if layer not in calls]:
            warnings.warn(f"No batch reached {', '.join(unused)}, so nothing changed there.", IsotropeWarning, 2)
        on_failure.pop_all()
    return model


def _call(model: nn.Module, device: torch.device, batch: Any) -> object:
    def moved(value: Any) -> Any:
        return value.to(device) if isinstance(value, Tensor) else value

    if isinstance(batch, Mapping):
        return model(**{key: moved(value) for key, value in batch.items()})
    return model(moved(batch[0] if isinstance(batch, tuple | list) else batch))


def _count_calls(layers: Iterable[Layer], run: Run, batches: Iterable[Any]) -> Counter[Layer]:
    """Return the most calls that each layer gets in one batch, in the order in which the layers are reached."""
    most: Counter[Layer] = Counter()
    reached: list[Any] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: reached.append(layer)))
        for batch in batches:
            run(batch)
            most |= Counter(reached)
            reached.clear()
    if not most:
        raise InputError("No batch reached a batch-norm layer. Is batches empty?")
    return most


def _gather(layer: Layer, most: int, run: Run, batches: Iterable[Any]) -> tuple[list[Moments], int]:
    """Return the moments of the layer's inputs, for all channels or for each group, and the number of batches."""
    inputs = _InputMoments(layer.group_size if isinstance(layer, DecorrelatedBatchNorm) else None)
    count = calls = 0

    def record(layer: Layer, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        nonlocal calls
        inputs.add(next(chain(args, kwargs.values())))
        calls += 1
        if calls == most:
            raise _SeenEnough

    with layer.register_forward_pre_hook(record, with_kwargs=True), np.errstate(invalid="ignore", over="ignore"):
        for batch in batches:
            count, calls = count + 1, 0
            with suppress(_SeenEnough):
                run(batch)
        inputs.flush()
    return inputs.totals, count


class _InputMoments:
    """The moments of the inputs so far: of each group of channels, or the variances of them all."""

    def __init__(self, group_size: int | None) -> None:
        self.group_size, self.held = group_size, 0
        self.waiting: list[Tensor] = []
        self.totals: list[Moments] = []

    def add(self, x: Tensor) -> None:
        for chunk in x.split(max(1, CHUNK // x.shape[1:].numel())) if x.numel() else ():
            columns = widened(chunk.transpose(0, 1), memory_format=torch.contiguous_format, copy=True)
            self.waiting.append(columns.flatten(1))
            self.held += columns.numel()
            if self.held >= POOLED:
                self.flush()

    def flush(self) -> None:
        if not self.waiting:
            return
        columns = self.waiting[0] if len(self.waiting) == 1 else torch.cat(self.waiting, 1)
        found = [self._moments(group) for group in columns.split(self.group_size or len(columns))]
        self.totals = [a + b for a, b in zip(self.totals, found, strict=True)] if self.totals else found
        self.waiting, self.held = [], 0

    def _moments(self, group: Tensor) -> Moments:
        origin = group.mean(1)
        group -= origin[:, None]
        sums = group.sum(1)
        products = group @ group.T if self.group_size else group.square_().sum(1)
        origins, totals, scatter = (tensor.cpu().numpy() for tensor in (origin, sums, products))
        return Moments.from_sums(group.shape[1], origins, totals, scatter, float(np.finfo(FLOAT64).eps))


def _store(buffer: Tensor, values: Any) -> None:
    # Rounding comes before the move, since the buffer's device may lack float64.
    buffer.copy_(cast(torch.as_tensor(values, device="cpu"), buffer.dtype))


def _set(layer: Any, name: str, totals: list[Moments], batches: int) -> None:
    if not totals or totals[0].count < 2:
        raise InputError(f"Layer {name!r} needs more than one value in each channel, over all the batches.")
    if not all(np.isfinite(moments.scatter).all() for moments in totals):
        raise InputError(f"Layer {name!r} has NaN or infinite values among its inputs.")
    _store(layer.running_mean, np.concatenate([moments.mean for moments in totals]))
    if isinstance(layer, DecorrelatedBatchNorm):
        matrices = (matrix for _, _, whitening in layer.parts() for matrix in whitening)
        for matrix, moments in zip(matrices, totals, strict=True):
            _store(matrix, float64_roots(torch.from_numpy(moments.covariance())[None], layer.eps)[0][0])
    else:
        _store(layer.running_var, totals[0].variance())
    if not all(buffer.isfinite().all() for buffer in layer.buffers(recurse=False)):
        raise InputError(f"The statistics of layer {name!r} overflow {layer.running_mean.dtype}.")
    layer.num_batches_tracked.fill_(batches)
