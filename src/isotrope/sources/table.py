"""pandas, polars and Arrow tables, read a few rows at a time."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import narwhals as nw
import numpy as np

from isotrope.compute.device import to_host
from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.errors import InputError
from isotrope.core.schema import Name, Schema, listed, quoted, unit_roundoff
from isotrope.sources.array import Masked, NotNumeric, SideBySide, real_array
from isotrope.sources.integers import DOUBLE_DOUBLE, common_dtype, exceeds_float64, held_as, is_double_double
from isotrope.sources.source import Source

# A table may be copied whole if it has up to this many times the cells that are centred at once.
_SMALL_TABLE = 8


@dataclass(frozen=True, eq=False)
class TableRows:
    frame: nw.DataFrame[Any]
    dtype: DType

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape

    def __getitem__(self, index: Any) -> TableRows:
        if isinstance(index, slice) and index.step is not None:
            index = np.arange(*index.indices(len(self.frame)))  # Arrow has no slices with a step.
        return TableRows(self.frame[index], self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if is_double_double(self.dtype) or not len(self.frame):
            return np.asarray(SideBySide(list(map(_exact, self.frame.iter_columns())), self.dtype))
        return self.frame.to_numpy().astype(self.dtype, copy=False)


def _exact(column: nw.Series[Any]) -> Any:
    """Read a column. Beside nulls, integers would come out as float64, which rounds the large ones."""
    if not (column.dtype.is_integer() and column.null_count()):
        return column.to_numpy()
    return Masked(np.ma.array(column.fill_null(0).to_numpy(), mask=column.is_null().to_numpy()), DOUBLE_DOUBLE)


def names_of(columns: Any) -> tuple[Name, ...]:
    return tuple(int(name) if isinstance(name, int | np.integer) else str(name) for name in columns)


def inside_table(table: Any) -> tuple[Any, tuple[Name, ...] | None, tuple[str, ...]]:
    """Unwrap a table that is really one matrix: all sparse columns, or one column of vectors.

    Return that matrix, its column names, and notes on what was set aside. Any other table is returned as it is.
    """
    is_pandas = nw.dependencies.is_pandas_dataframe(table)
    if is_pandas:
        dtypes = table.dtypes.tolist()
        if dtypes and all(hasattr(dtype, "subtype") and getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return table.sparse.to_coo(), names_of(table.columns), ()
        names = names_of(table.columns)
        numeric = [_stored_as(dtype) is not None for dtype in dtypes]
    else:
        table = sys.modules["pyarrow"].table(table) if type(table).__name__ == "RecordBatch" else table
        schema = nw.from_native(table, eager_only=True).schema
        names = names_of(schema)
        numeric = [kind.is_numeric() or kind == nw.Boolean for kind in schema.values()]
    columns = {at: table.iloc[:, at] if is_pandas else table[name] for at, name in enumerate(names) if not numeric[at]}
    vectors = {at: found for at, column in columns.items() if (found := vectors_in(column, names[at]))}
    if not vectors:
        return table, None, ()
    from isotrope.sources.vectors import describe_ambiguity

    holders = [names[at] for at in vectors]
    if len(vectors) > 1 or any(numeric):
        fault = describe_ambiguity(holders, list(compress(names, numeric)))
        raise InputError(f"The table {fault} Pass table[{quoted(holders[0])}], or the other columns.")
    others = [name for at, name in enumerate(names) if at not in vectors]
    notes = (f"Set aside as not numbers: {listed(others)}.",) if others else ()
    return vectors.popitem()[1], None, notes


def vectors_in(column: Any, name: Name | None = None) -> Any:
    """Return a Series, an Arrow array or an array of objects as a store, if its cells are vectors. Else None."""
    import pyarrow as pa

    from isotrope.sources.vectors import Vectors, is_vector

    if hasattr(column, "to_arrow"):
        column = column.to_arrow() if column.dtype.is_nested() or hasattr(column.dtype, "ext_storage") else None
    elif hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = pa.array(column)
    elif hasattr(column, "dtype"):
        cells = (cell for cell in column if not _may_be_null(cell))
        if column.dtype != object or np.ndim(next(cells, 0)) != 1:
            return None
        column = pa.array(list(map(to_host, column)), from_pandas=True)
    return Vectors.of(column, name) if column is not None and is_vector(column.type) else None


def _may_be_null(cell: Any) -> bool:
    return cell is None or isinstance(cell, float) or type(cell).__name__ == "NAType"


def open_table(x: Any) -> tuple[Any, Schema]:
    """Return a table's values, as a block holds them, and its schema."""
    if nw.dependencies.is_pandas_dataframe(x):
        return _open_pandas(x)
    frame = nw.from_native(x, eager_only=True)
    dtypes, casts = [], []
    any_wide = False
    for name, kind in frame.schema.items():
        if not (kind.is_numeric() or kind == nw.Boolean):
            raise _not_numbers(name, kind)
        numpy_name = str(kind).lower().replace("boolean", "bool")
        if kind.is_float():
            dtypes.append(np.dtype(numpy_name))
            continue
        column = frame.get_column(name)
        in_numpy = numpy_name in np.sctypeDict
        wide = in_numpy and kind.is_integer() and exceeds_float64(column.drop_nulls(), np.dtype(numpy_name))
        if in_numpy and not column.null_count():
            dtypes.append(np.dtype(numpy_name))
        elif wide:
            dtypes.append(DOUBLE_DOUBLE)
        else:
            dtypes.append(FLOAT64)
            casts.append(column.cast(nw.Float64))
        any_wide = any_wide or wide
    dtype = common_dtype(dtypes, any_wide)
    table = TableRows(frame.with_columns(casts) if casts else frame, dtype)
    small = len(frame) * len(dtypes) <= _SMALL_TABLE * Source.planner.few_cells
    return np.asarray(table) if small else table, _schema(frame.columns, dtypes, dtype)


def _schema(columns: Any, dtypes: list[DType], common: DType) -> Schema:
    schema = Schema.of(len(dtypes), common, names_of(columns))
    return schema if len(set(dtypes)) == 1 else replace(schema, roundoff=np.array(list(map(unit_roundoff, dtypes))))


def _not_numbers(name: Name, kind: Any) -> NotNumeric:
    return NotNumeric(f"Column {quoted(name)} holds {kind}, not numbers. Drop it, or convert it.")


def _open_pandas(frame: Any) -> tuple[Any, Schema]:
    """Reach the arrays behind a pandas table, which is far quicker than slicing the table itself."""
    dtypes = frame.dtypes.tolist()
    is_plain = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "fiub"
    if is_plain and (frame.size <= _SMALL_TABLE * Source.planner.few_cells or _is_one_array(frame)):
        return frame.to_numpy(), _schema(frame.columns, dtypes, dtypes[0])
    vectors, wide = zip(*(_pandas_column(name, column) for name, column in frame.items()), strict=True)
    dtypes = [vector.dtype for vector in vectors]
    dtype = common_dtype(dtypes, any(wide))
    return SideBySide(vectors, dtype), _schema(frame.columns, dtypes, dtype)


def _stored_as(dtype: Any) -> DType | None:
    """Return the NumPy type of the numbers in a pandas column, which may be nullable, sparse or Arrow's."""
    stored = getattr(dtype, "numpy_dtype", dtype.subtype if hasattr(dtype, "fill_value") else dtype)
    return stored if isinstance(stored, np.dtype) and stored.kind in "fiub" else None


def _pandas_column(name: Name, column: Any) -> tuple[Any, bool]:
    """Return a column as a vector that can be sliced, and whether float64 would round it."""
    if (stored := _stored_as(column.dtype)) is None:  # Objects, categories and text may all be numbers.
        try:
            vector = real_array(column.to_numpy(object, na_value=None) if column.dtype.kind not in "mM" else column)
        except InputError:
            raise _not_numbers(name, nw.from_native(column.rename("x"), series_only=True).dtype) from None
    elif isinstance(column.dtype, np.dtype):
        vector = column.to_numpy()
    else:
        wide = stored.kind in "iu" and exceeds_float64(column.dropna().to_numpy(stored), stored)
        fits_as_stored = stored.kind == "f" or not column.hasnans
        with_nulls = DOUBLE_DOUBLE if wide else FLOAT64
        return _Extension(column.array, stored, stored if fits_as_stored else with_nulls), wide
    return vector, exceeds_float64(vector, vector.dtype)


@dataclass(frozen=True, eq=False)
class _Extension:
    """One of pandas' own kinds of array, whose nulls read as NaN."""

    array: Any
    stored: DType
    dtype: DType

    @property
    def shape(self) -> tuple[int]:
        return (len(self.array),)

    def __getitem__(self, rows: Any) -> _Extension:
        return replace(self, array=self.array[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        nulls = np.asarray(self.array.isna())
        if not nulls.any():
            return held_as(self.array.to_numpy(self.stored), self.dtype)
        values = np.full(len(nulls), np.nan, self.dtype)
        values[~nulls] = held_as(self.array[~nulls].to_numpy(self.stored), self.dtype)
        return values


def _is_one_array(frame: Any) -> bool:
    head = frame.iloc[:1]
    return bool(np.may_share_memory(head.to_numpy(), head.iloc[:, -1].to_numpy()))
