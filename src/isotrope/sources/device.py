"""Rows multiplied on a GPU: torch tensors and CuPy arrays where they lie, and host data streamed through.

Products run in float64, which no TF32 setting touches.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from isotrope.core.arrays import Array, DType
from isotrope.core.errors import InputError, import_extra, option
from isotrope.core.layout import Layout
from isotrope.sources.block import Block, Piece
from isotrope.sources.buffers import Buffers, compiles
from isotrope.sources.dense import check_shape, real_array
from isotrope.sources.integers import has_wide_integers
from isotrope.sources.source import Held
from isotrope.sources.split import Split

# A GPU needs large pieces to be kept busy: 256 MB of float64. On a CPU, the usual size holds.
_PIECE_CELLS = 2**25


def is_tensor(x: Any) -> bool:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    return bool((torch and isinstance(x, torch.Tensor)) or (cupy and isinstance(x, cupy.ndarray)))


def to_host(array: Any) -> Any:
    """Return a tensor as a NumPy array, and anything else as it is."""
    if not is_tensor(array):
        return array
    if not hasattr(array, "detach"):
        return np.asarray(array.get())
    array = array.detach().cpu()
    return np.asarray((array.float() if "bfloat16" in str(array.dtype) else array).numpy())


@dataclass(frozen=True, eq=False)
class Device:
    """An array library, and a place where it computes."""

    xp: Any
    place: Any

    @classmethod
    def of(cls, array: Any) -> Device:
        compat = import_extra("array_api_compat", "torch")
        return cls(compat.array_namespace(array), compat.device(array))

    @classmethod
    def named(cls, name: Any) -> Device:
        torch = import_extra("torch", "torch")
        try:
            return cls.of(torch.zeros(1, dtype=torch.float64, device=name))
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"{option('device', str(name))} cannot be used: {str(error).splitlines()[0]}") from None

    def put(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            array = np.require(array, requirements=["C", "W"])  # torch refuses read-only and reversed arrays.
        return self.xp.asarray(array, device=self.place)


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceBlock(Block):
    device: Device

    on_host: ClassVar[bool] = False

    @property
    def dtype(self) -> DType:
        return self.read(slice(0)).dtype if is_tensor(self.values) else super().dtype

    def read(self, rows: slice | Array = slice(None)) -> Array:
        return np.asarray(to_host(self.values[rows]))

    def split(self, width: int | None, origin: Array | None = None) -> None:
        return None

    def step(self, dtype: DType, least: int, split: Split | None = None) -> int:
        return super().step(dtype, least) if str(self.device.place) == "cpu" else max(1, _PIECE_CELLS // self.width)

    def pieces(self, origin: Array, dtype: DType, step: int, split: Split | None = None) -> Iterator[Piece]:
        xp, at, stored = self.device.xp, self.send(origin), self.dtype
        portable = (compiles(stored) or stored == np.float16) and not has_wide_integers(stored, origin)
        for rows in self.steps(step):
            if portable:
                values = self.values[rows] if is_tensor(self.values) else self.read(rows)
                dense = xp.astype(self.device.put(values), xp.float64)
                dense -= at
            else:
                dense = self.send(Buffers(step, dtype).less(self.read(rows), origin))
            lead = self.zeros(len(dense)) + 1
            if self.weights is not None:
                lead = self.send(np.sqrt(self.weights[rows]))
                dense *= lead[:, None]
            yield Piece(rows, lead, dense)

    def send(self, array: Array) -> Any:
        return self.device.put(array)

    def fetch(self, array: Any) -> Array:
        return to_host(array)

    def column_squares(self, dense: Any) -> Array:
        return to_host((dense * dense).sum(axis=0))

    def zeros(self, *shape: int) -> Any:
        return self.device.xp.zeros(shape, dtype=self.device.xp.float64, device=self.device.place)

    def empty(self, width: int, dtype: DType) -> Any:
        if not is_tensor(self.values):
            return super().empty(width, dtype)
        home = Device.of(self.values)
        return home.xp.empty((len(self), width), dtype=getattr(home.xp, dtype.name), device=home.place)

    def store(self, out: Any, rows: slice, results: Any) -> None:
        if is_tensor(out):
            out[rows] = Device.of(out).put(results)
        else:
            out[rows] = to_host(results)


def on_device(block: Block, device: Device) -> DeviceBlock:
    return DeviceBlock(**{field.name: getattr(block, field.name) for field in fields(Block)}, device=device)


class Tensors(Held):
    """A tensor, whose results come back as tensors in the same place."""

    def __init__(self, tensor: Any, device: Device | None) -> None:
        check_shape(tuple(tensor.shape))
        tensor = tensor.detach() if hasattr(tensor, "detach") else tensor
        self.home = Device.of(tensor)
        layout = Layout.of(tensor.shape[1], real_array(to_host(tensor[:0])).dtype)
        block = Block(tensor, range(len(tensor)), len(tensor))
        if "bfloat16" in str(tensor.dtype):
            layout = replace(layout, roundoff=2.0**-8)
        elif device is None and str(self.home.place) == "cpu":
            # NumPy sees the same memory, and its route is the quicker one on a CPU.
            super().__init__(replace(block, values=to_host(tensor)), layout)
            return
        super().__init__(on_device(block, device or self.home), layout)

    def map(self, *arguments: Any) -> Any:
        return self.like(super().map(*arguments))

    def like(self, array: Any) -> Any:
        return self.home.put(array if is_tensor(array) else np.asarray(array))
