"""The array libraries that reach a GPU, torch and CuPy, behind the few calls in which they differ."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, DType, Matrix, Vector
from isotrope.core.errors import InputError, import_extra, option

# From this order, a GPU finds all the eigenpairs sooner than the host finds a few.
_EIGH_FROM = 384


def library(array: Any) -> Any:
    """Return the module whose functions take this array: torch, CuPy or NumPy."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return torch
    return cupy if cupy and isinstance(array, cupy.ndarray) else np


def is_tensor(x: Any) -> bool:
    return library(x) is not np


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
    """A place where an array library computes."""

    place: Any

    @staticmethod
    def of(tensor: Any) -> Device:
        return TorchDevice(tensor.device) if hasattr(tensor, "detach") else CupyDevice(tensor.device.id)

    @staticmethod
    def named(name: Any) -> Device:
        torch = import_extra("torch", "torch")
        try:
            return Device.of(torch.zeros(1, dtype=torch.float32, device=name))
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"{option('device', str(name))} cannot be used: {str(error).splitlines()[0]}") from None

    @property
    def xp(self) -> Any:
        raise NotImplementedError

    @property
    def is_cpu(self) -> bool:
        return str(self.place) == "cpu"

    def arithmetic(self) -> AbstractContextManager[Any]:
        """Return the context that all work on this device runs in."""
        raise NotImplementedError

    def holds(self, dtype: DType) -> bool:
        """Say whether the device has this type. Apple's have no float64."""
        return True

    def working_type(self, dtype: DType) -> DType:
        """Return the type that gives products at least the precision of ``dtype``."""
        return dtype

    def put(self, array: Any, dtype: DType | None = None) -> Any:
        """Return the array on this device, without a copy if it is there already and of that type."""
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        raise NotImplementedError

    def eigh(self, matrix: Matrix, count: int) -> tuple[Vector, Matrix] | None:
        """Return the leading eigenvalues and their vectors, one a row, or None where the host should find them."""
        if len(matrix) < _EIGH_FROM or self.is_cpu or not self.holds(FLOAT64):
            return None
        try:
            with self.arithmetic():
                values, columns = self.xp.linalg.eigh(self.put(matrix))
                first = len(matrix) - count
                return to_host(values[first:])[::-1], to_host(columns.T[first:])[::-1].copy()
        except (MemoryError, RuntimeError):  # Its workspace is several times the matrix, and the host has more room.
            return None


class TorchDevice(Device):
    @property
    def xp(self) -> Any:
        import torch

        return torch

    def arithmetic(self) -> AbstractContextManager[Any]:
        from isotrope.compute.torch_precision import true_float32

        return true_float32(self.place)

    @cached_property
    def _has_float64(self) -> bool:
        try:
            self.xp.ones(1, dtype=self.xp.float64, device=self.place)
        except (TypeError, RuntimeError):
            return False
        return True

    def holds(self, dtype: DType) -> bool:
        return dtype != FLOAT64 or self._has_float64

    def put(self, array: Any, dtype: DType | None = None) -> Any:
        if library(array) is not self.xp:
            # torch refuses read-only and reversed arrays.
            array = self.xp.from_numpy(np.require(to_host(array), dtype, ["C", "W"]))
        return array.to(self.place, getattr(self.xp, dtype.name) if dtype else None)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype.name), device=self.place)


class CupyDevice(Device):
    @property
    def xp(self) -> Any:
        import cupy

        return cupy

    def arithmetic(self) -> Any:
        """CuPy allocates and computes on the current card, whichever one the arrays are on."""
        return self.xp.cuda.Device(self.place)

    @cached_property
    def _uses_tf32(self) -> bool:
        """CuPy has no public way to read or change this setting, so try a product that TF32 would round."""
        with self.arithmetic():
            probe = self.xp.full((2, 256, 256), 1 + 2.0**-12, FLOAT32)
            return bool((probe @ probe)[0, 0, 0] == 256)

    def working_type(self, dtype: DType) -> DType:
        return FLOAT64 if dtype == FLOAT32 and self._uses_tf32 else dtype

    def put(self, array: Any, dtype: DType | None = None) -> Any:
        with self.arithmetic():
            moved = self.xp.asarray(array if library(array) is self.xp else to_host(array))
            return moved.astype(dtype or moved.dtype, copy=False)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        with self.arithmetic():
            return self.xp.empty(shape, dtype)
