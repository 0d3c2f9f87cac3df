"""Arrays of any number of axes, of which one holds the variables and all the others count rows."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from isotrope.core.errors import InputError, is_number, option
from isotrope.core.schema import Name, listed


@dataclass(frozen=True, eq=False)
class Axes:
    """Where an array's rows lie, so that results can be put back in their places.

    ``labelled`` is the xarray DataArray that they came from, if any. Results keep its rows' coordinates.
    """

    shape: tuple[int, ...]
    feature_axis: int
    labelled: Any = None

    @classmethod
    def of(cls, shape: tuple[int, ...], feature_axis: Any, labelled: Any = None) -> Axes:
        dims = () if labelled is None else labelled.dims
        if isinstance(feature_axis, str) and feature_axis in dims:
            return cls(shape, dims.index(feature_axis), labelled)
        if not (is_number(feature_axis, Integral) and -len(shape) <= feature_axis < len(shape)):
            named = f", or one of {listed(dims)}" if dims else ""
            raise InputError(
                f"{option('feature_axis')} must be from {-len(shape)} to {len(shape) - 1}{named}, "
                f"as the data has shape {shape}; got {feature_axis!r}."
            )
        return cls(shape, int(feature_axis) % len(shape), labelled)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[: self.feature_axis] + self.shape[self.feature_axis + 1 :]

    @property
    def names(self) -> tuple[Name, ...] | None:
        """The variables' coordinate, if it is words or whole numbers. Others could not be saved and restored."""
        if self.labelled is None or (dim := self.labelled.dims[self.feature_axis]) not in self.labelled.coords:
            return None
        coordinate = self.labelled.coords[dim].values
        names = tuple(coordinate.tolist()) if coordinate.dtype.kind not in "mM" else (None,)
        return names if all(type(name) in (str, int) for name in names) else None

    @property
    def coordinate(self) -> str | None:
        """Describe the variables' coordinate, of whatever type, well enough to tell it from another."""
        index = None if self.labelled is None else self.labelled.indexes.get(self.labelled.dims[self.feature_axis])
        if index is None or not len(index):
            return None
        spelt = cache(_spelt)  # A stacked grid repeats each level's few values many times.
        texts = [f"({', '.join(map(spelt, point))})" if isinstance(point, tuple) else _spelt(point) for point in index]
        # Fractions that differ only past float32's digits are spelt alike, so their order counts too.
        order = index.argsort().tolist() if index.dtype.kind in "iuf" else None
        return f"{texts[0]} to {texts[-1]} (checksum {zlib.crc32(repr((texts, order)).encode()):08x})"

    def rows_of(self, array: Any) -> Any:
        """Return the matrix of rows. It is a copy unless `is_view` says otherwise."""
        if len(self.shape) == 2:
            return array if self.feature_axis else array.T
        return _moved(array, self.feature_axis, -1).reshape(math.prod(self.row_shape), self.shape[self.feature_axis])

    def is_view(self, array: Any) -> bool:
        ends = (np.moveaxis(array, self.feature_axis, end) for end in (0, -1))
        return array.ndim <= 2 or any(moved.flags.c_contiguous for moved in ends)

    def broadcast(self, weights: Any) -> Any:
        """Spread a DataArray over the rows, matching its dimensions and coordinates to theirs."""
        rows = self._one_variable()
        return weights.reindex_like(rows).broadcast_like(rows).transpose(*rows.dims, ...)

    def in_place(self, results: Any, names: Sequence[Name] | None = None) -> Any:
        """Put each row's results where its variables were. A vector, of one result a row, loses that axis."""
        if results.ndim == 1:
            placed = results if len(self.shape) == 2 else results.reshape(self.row_shape)
        elif len(self.shape) == 2:
            placed = self.rows_of(results)
        else:
            placed = _moved(results.reshape(*self.row_shape, results.shape[1]), -1, self.feature_axis)
        if self.labelled is None:
            return placed
        rows, dims = self._one_variable(), self.labelled.dims
        if results.ndim == 1:
            return type(rows)(placed, rows.coords, rows.dims)
        labelled = type(rows)(placed, rows.coords, dims)
        return labelled.assign_coords({dims[self.feature_axis]: list(names)}) if names else labelled

    def _one_variable(self) -> Any:
        """Return a DataArray with only the dimensions and coordinates of the rows."""
        dim = self.labelled.dims[self.feature_axis]
        along = [name for name, coordinate in self.labelled.coords.items() if dim in coordinate.dims]
        return self.labelled.drop_vars(along).isel({dim: 0})


def _spelt(value: Any) -> str:
    """Spell a value of a coordinate, in the same way whichever type of number it was stored as."""
    if isinstance(value, float | np.floating):
        return str(int(value) if float(value).is_integer() else np.float32(value))
    return str(value)


def _moved(array: Any, axis: int, to: int) -> Any:
    return array.movedim(axis, to) if hasattr(array, "movedim") else np.moveaxis(array, axis, to)
