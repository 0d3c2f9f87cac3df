"""An Arrow column whose cells are vectors, read as a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.errors import InputError
from isotrope.core.schema import Name, listed, quoted


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_vector(kind: pa.DataType) -> bool:
    """Say whether a type holds lists or tensors of numbers. A library's own type counts by what it is stored as."""
    kind = getattr(kind, "storage_type", kind)
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and (is_number(kind.value_type) or pa.types.is_boolean(kind.value_type))


def value_type(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind).value_type


def dtype_of(kind: pa.DataType) -> DType:
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return FLOAT64
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{letter}{kind.byte_width}")


def needs_cast(kind: pa.DataType) -> bool:
    """Say whether a type must become float64 first, because pyarrow's ``to_tensor`` does not take it."""
    return pa.types.is_decimal(kind) or pa.types.is_boolean(kind) or pa.types.is_float16(kind)


def describe_ambiguity(vectors: Sequence[Name], numbers: Sequence[Name]) -> str:
    """Describe a table that could be read in several ways."""
    others = f", and numbers in {listed(numbers)}" if numbers else ""
    return f"has vectors in {listed(vectors)}{others}. Which should be analysed?"


def first_length(column: pa.ChunkedArray) -> int | None:
    """Return the length of the first vector that is not null."""
    lengths = (lists.value_lengths().drop_null() for lists in _lists(column))
    return next((found[0].as_py() for found in lengths if len(found)), None)


def has_nulls(column: pa.ChunkedArray) -> bool:
    return any(lists.null_count or lists.flatten().null_count for lists in _lists(column))


def _lists(column: pa.ChunkedArray) -> list[pa.Array]:
    return [getattr(chunk, "storage", chunk) for chunk in column.chunks if len(chunk)]


def _numbers(values: pa.Array, dtype: DType) -> Array:
    """Convert with NaN for null, by a route that does not import pandas."""
    if not len(values):
        return np.empty(0, dtype)
    values = values.cast(pa.float64()) if needs_cast(values.type) else values
    if not values.null_count:
        return np.from_dlpack(values).astype(dtype, copy=False)
    return np.asarray(pa.record_batch([values], ["values"]).to_tensor(null_to_nan=True), dtype)[:, 0]


@dataclass(frozen=True, eq=False)
class Vectors:
    """The column as a store, whose slices are arrays.

    A message names a row as ``place`` followed by its number, and the first row has the number ``first``.
    """

    column: pa.ChunkedArray
    width: int
    dtype: DType
    place: str = "Row"
    first: int = 0

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray, name: Name | None = None) -> Vectors:
        column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
        dtype = dtype_of(value_type(column.type))
        dtype = FLOAT64 if dtype.kind != "f" and has_nulls(column) else dtype
        width = getattr(column.type, "list_size", None) or first_length(column) or 0
        return cls(column, width, dtype, "Row" if name is None else f"Column {quoted(name)}, row")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.column), self.width

    def __getitem__(self, rows: slice) -> Array:
        parts = []
        start = self.first + rows.indices(len(self.column))[0]
        for lists in _lists(self.column[rows]):
            parts.append(self._rows(lists, start))
            start += len(lists)
        values = parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, self.width), self.dtype), *parts])
        if order := getattr(self.column.type, "permutation", None):  # A tensor that is stored with its axes swapped.
            tensors = values.reshape(len(values), *self.column.type.shape)
            return tensors.transpose(0, *np.add(order, 1)).reshape(len(values), math.prod(tensors.shape[1:]))
        return values

    def _rows(self, lists: pa.Array, start: int) -> Array:
        lengths = _numbers(lists.value_lengths(), FLOAT64)
        present = ~np.isnan(lengths)
        if len(ragged := np.flatnonzero(present & (lengths != self.width))):
            raise InputError(
                f"{self.place} {start + ragged[0]}: its list has {lengths[ragged[0]]:.0f} values, "
                f"but the first has {self.width}. All must be of one length."
            )
        rows = _numbers(lists.flatten(), self.dtype).reshape(-1, self.width)
        if present.all():
            return rows
        values = np.full((len(lists), self.width), np.nan, self.dtype)
        values[present] = rows
        return values
