"""pandas, polars and Arrow tables, read a few rows at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np

from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.schema import Name, Schema, quoted, unit_roundoff
from isotrope.sources.array import Masked, NotNumeric, SideBySide, check_shape
from isotrope.sources.integers import DOUBLE_DOUBLE, common_dtype, is_double_double, passes_float64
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


def open_table(x: Any) -> tuple[Any, Schema]:
    """Return a table's values, as a block holds them, and its schema."""
    check_shape(tuple(x.shape))
    if nw.dependencies.is_pandas_dataframe(x):
        dtypes = x.dtypes.tolist()
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return _plain_pandas(x, dtypes)
    frame = nw.from_native(x, eager_only=True)
    dtypes, wide, casts = [], False, []
    for name, kind in frame.schema.items():
        if not (kind.is_numeric() or kind == nw.Boolean):
            raise NotNumeric(f"Column {quoted(name)} holds {kind}, not numbers. Drop it, or convert it.")
        plain = str(kind).lower().replace("boolean", "bool")
        if kind.is_float():
            dtypes.append(np.dtype(plain))
            continue
        column = frame.get_column(name)
        large = plain in np.sctypeDict and kind.is_integer() and passes_float64(column.drop_nulls(), np.dtype(plain))
        if plain in np.sctypeDict and not column.null_count():
            dtypes.append(np.dtype(plain))
        else:
            dtypes.append(DOUBLE_DOUBLE if large else FLOAT64)
            casts += [] if large else [column.cast(nw.Float64)]
        wide = wide or large
    dtype = common_dtype(dtypes, wide)
    table = TableRows(frame.with_columns(casts) if casts else frame, dtype)
    small = len(frame) * len(dtypes) <= _SMALL_TABLE * Source.planner.few_cells
    return np.asarray(table) if small else table, _schema(frame.columns, dtypes, dtype)


def _schema(columns: Any, dtypes: list[DType], common: DType) -> Schema:
    schema = Schema.of(len(dtypes), common, names_of(columns))
    return schema if len(set(dtypes)) == 1 else replace(schema, roundoff=np.array(list(map(unit_roundoff, dtypes))))


def _plain_pandas(frame: Any, dtypes: list[DType]) -> tuple[Any, Schema]:
    """Reach the arrays behind a pandas table, which is far quicker than slicing the table itself."""
    if len(set(dtypes)) == 1 and (frame.size <= _SMALL_TABLE * Source.planner.few_cells or _is_one_array(frame)):
        return frame.to_numpy(), _schema(frame.columns, dtypes, dtypes[0])
    vectors = [column.to_numpy() for _, column in frame.items()]
    dtype = common_dtype(dtypes, any(map(passes_float64, vectors, dtypes)))
    return SideBySide(vectors, dtype), _schema(frame.columns, dtypes, dtype)


def _is_one_array(frame: Any) -> bool:
    head = frame.iloc[:1]
    return bool(np.may_share_memory(head.to_numpy(), head.iloc[:, -1].to_numpy()))
