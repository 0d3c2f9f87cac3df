"""Rows multiplied on a GPU: torch tensors and CuPy arrays where they lie, and host data streamed through.

Arrays of a type that the device lacks stay on the host. So without float64, a pass in float32 sends its sums back to
be merged, and a pass in float64 runs on the host altogether.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from isotrope.compute.device import Device, is_tensor, library, to_host
from isotrope.compute.plan import Split, Storage, compiles
from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType
from isotrope.core.schema import Schema
from isotrope.sources.array import check_shape, real_array, schema_of
from isotrope.sources.block import Block, Tile
from isotrope.sources.buffers import Buffers
from isotrope.sources.integers import has_wide_integers
from isotrope.sources.source import InMemory
from isotrope.sources.sparse import SparseBlock, SparseRows, sparse_rows

# A GPU needs large tiles to be kept busy.
_TILE_BYTES = 2**28
# Each part's summary is merged on the host, so rows that are on the device already go in parts of several tiles.
_TILES_A_BLOCK = 4
# A GPU may add a product's terms one after another, however many there are. ROUNDING holds for sums cut about as a
# CPU's BLAS cuts them: into runs of this many rows, whose results are added in groups of this many.
_RUN, _GROUP = 256, 64
# A symmetric product is taken in panels of this many columns, from the diagonal on, which saves nearly half the work.
_PANEL = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceBlock(Block):
    device: Device

    on_host: ClassVar[bool] = False

    @cached_property
    def dtype(self) -> DType:
        return self.read(slice(0)).dtype if is_tensor(self.values) else super().dtype

    def read(self, rows: slice | Array = slice(None)) -> Array:
        with self.arithmetic():
            return np.asarray(to_host(self.values[rows]))

    def load(self, rows: slice | Array = slice(None)) -> Any:
        values, stored = self.values[rows], self.dtype
        portable = (compiles(stored) or stored in (np.float16, np.bool_)) and self.device.holds(stored)
        return self.device.put(values if is_tensor(values) else np.asarray(values)) if portable else self.read(rows)

    def sub_blocks(self, on_device: bool = False) -> Iterator[tuple[slice, Block]]:
        if not on_device or not len(self):
            return super().sub_blocks()
        step = self.step(self.dtype, 8 * self.width) * (_TILES_A_BLOCK if is_tensor(self.values) else 1)
        return ((rows, self.holding(self.load(rows), rows)) for rows in self.steps(step))

    def stacked(self, blocks: Sequence[Block]) -> Any:
        if not all(is_tensor(block.values) for block in blocks):
            return super().stacked(blocks)
        with self.arithmetic():
            return library(self.values).concatenate([block.values for block in blocks])

    @property
    def storage(self) -> Storage:
        return "device"

    def tile_length(self, across: int, dtype: DType, least: int) -> int:
        if self.device.is_cpu or not self.device.holds(dtype):
            return super().tile_length(across, dtype, least)
        length = max(1, _TILE_BYTES // (max(across, 1) * max(dtype.itemsize, 4)))
        return length - length % _RUN or length

    def tiles(self, origin: Array, dtype: DType, step: int, split: Split | None = None) -> Iterator[Tile]:
        if not self.device.holds(dtype):
            yield from super().tiles(origin, dtype, step)
            return
        working = self.device.working_type(dtype)
        at = self.send(origin.astype(dtype)) if origin.any() else None
        exact = np.can_cast(self.dtype, working) and not has_wide_integers(self.dtype, origin)
        for rows in self.steps(step):
            with self.arithmetic():
                if exact and is_tensor(values := self.load(rows)):
                    dense = self.device.put(values, working)
                    dense = dense if at is None else dense - at
                else:
                    dense = self.send(Buffers(step, dtype).less(self.read(rows), origin))
                if self.weights is None:
                    sqrt_weights = self._full((len(dense),), 1, working)
                else:
                    sqrt_weights = self.send(np.sqrt(self.weights[rows]).astype(dtype))
                    dense = dense * sqrt_weights[:, None]
            yield Tile(rows, sqrt_weights, dense)

    def arithmetic(self) -> AbstractContextManager[Any]:
        return self.device.arithmetic()

    def send(self, array: Array) -> Any:
        if not self.device.holds(array.dtype):
            return array
        return self.device.put(array, self.device.working_type(array.dtype))

    def add_products(self, total: Any, left: Any, right: Any) -> None:
        if not is_tensor(right):
            super().add_products(total, left, right)
            return
        if left.ndim == 1:
            total, left = total[None], left[:, None]
        elif left.shape[1] > right.shape[1]:
            total, left, right = total.T, right, left
        for start in range(0, left.shape[1], _PANEL):
            panel, first = slice(start, start + _PANEL), start if left is right else 0
            product = _product_in_runs(left[:, panel], right[:, first:])
            product = product if is_tensor(total) else to_host(product)
            total[panel, first:] += product
            if left is right:
                total[panel.stop :, panel] += product[:, _PANEL:].T

    def column_squares(self, dense: Any) -> Array:
        return to_host((dense * dense).sum(0))

    def zeros(self, *shape: int) -> Any:
        return self._full(shape, 0, FLOAT64) if self.device.holds(FLOAT64) else super().zeros(*shape)

    def _full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Any:
        array = self.device.empty(shape, dtype)
        array[...] = value
        return array

    def empty(self, width: int, dtype: DType) -> Any:
        if is_tensor(self.values) and (home := Device.of(self.values)).holds(dtype):
            return home.empty((len(self), width), dtype)
        return super().empty(width, dtype)

    def store(self, out: Any, rows: slice, results: Any) -> None:
        if not is_tensor(out):
            out[rows] = to_host(results)
        else:
            out[rows] = Device.of(out).put(results, to_host(out[:0]).dtype)


def _product_in_runs(left: Any, right: Any) -> Any:
    """Return ``left.T @ right`` as the sum of the products of short runs of rows, all taken in one batch."""
    runs, spare = divmod(len(left), _RUN)
    if not runs:
        return left.T @ right
    lefts, rights = (side[spare:].reshape(runs, _RUN, side.shape[1]) for side in (left, right))
    product = _sum_in_groups(lefts.swapaxes(1, 2) @ rights)
    return product + left[:spare].T @ right[:spare] if spare else product


def _sum_in_groups(terms: Any) -> Any:
    while len(terms) > _GROUP:
        groups, spare = divmod(len(terms), _GROUP)
        rest, terms = terms[:spare], terms[spare:].reshape(groups, _GROUP, *terms.shape[1:]).sum(1)
        if spare:
            terms[0] += rest.sum(0)
    return terms.sum(0)


def on_device(block: Block, device: Device) -> DeviceBlock:
    return DeviceBlock(**{field.name: getattr(block, field.name) for field in fields(Block)}, device=device)


def _sparse_rows(tensor: Any) -> SparseRows:
    """Copy a sparse torch tensor's entries to the host, whose loops skip the zeros."""
    from scipy.sparse import coo_array

    entries = tensor.to_sparse_coo().coalesce()
    values = to_host(entries.values())
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return sparse_rows(coo_array((values, tuple(to_host(entries.indices()))), tuple(tensor.shape)))


@dataclass(frozen=True, eq=False)
class _Bfloat16Rows:
    """A tensor's bfloat16 in the host's memory, which reads as float32: each number is the upper half of one."""

    bits: Array
    dtype: ClassVar[DType] = FLOAT32

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bits.shape

    def __getitem__(self, index: Any) -> _Bfloat16Rows:
        return _Bfloat16Rows(self.bits[index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.left_shift(self.bits, 16, dtype=np.int32).view(FLOAT32)


class Tensors(InMemory):
    """A tensor, whose results come back as tensors in the same place."""

    def __init__(self, tensor: Any, device: Device | None) -> None:
        check_shape(tuple(tensor.shape))
        tensor = tensor.detach() if hasattr(tensor, "detach") else tensor
        self.home = Device.of(tensor)
        if "sparse" in str(getattr(tensor, "layout", "")):
            entries = _sparse_rows(tensor)
            super().__init__(SparseBlock.of(entries), schema_of(entries))
            return
        schema = Schema.of(tensor.shape[1], real_array(to_host(tensor[:0])).dtype)
        if bfloat16 := "bfloat16" in str(tensor.dtype):
            schema = replace(schema, roundoff=2.0**-8)
        if device is None and self.home.is_cpu:
            # NumPy sees the same memory, and its route is the quicker one on a CPU.
            rows = _Bfloat16Rows(to_host(tensor.view(self.home.xp.int16))) if bfloat16 else to_host(tensor)
            super().__init__(Block.of(rows), schema)
            return
        self.device = device or self.home
        super().__init__(on_device(Block.of(tensor), self.device), schema)

    def map(self, *arguments: Any) -> Any:
        return self.like(super().map(*arguments))

    def like(self, array: Any) -> Any:
        """Float64 results that the device cannot hold keep their digits, in a tensor on the host."""
        fits = is_tensor(array) or self.home.holds(np.asarray(array).dtype)
        return (self.home if fits else Device.named("cpu")).put(array)
