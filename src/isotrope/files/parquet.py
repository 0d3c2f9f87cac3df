"""Parquet: a table of numeric columns, or one column whose lists are the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.errors import InputError, option
from isotrope.files.arrow import matrix, texts
from isotrope.files.columns import EMPTY, TIME_NAME, identifier_kind, select
from isotrope.files.options import ReadOptions
from isotrope.files.reader import (
    MAX_ARRAY_COLUMNS,
    MAX_TABLE_COLUMNS,
    Notes,
    check_columns,
    huge_columns,
    rounding_note,
    rows_per_chunk,
)
from isotrope.files.stored import Stored, damaged
from isotrope.sources.block import Block

# Enough rows to tell a row number from a measurement.
SAMPLE_ROWS = 256
# Each column is read through a buffer of this size, so that a huge row group is never held whole.
BUFFER_BYTES = 64 * 2**10
# pyarrow pays for each column of each batch, and holds a page of each column anyway, which has more rows than this.
FEWEST_ROWS = 512


class ParquetReader:
    def __init__(self, file: Stored, options: ReadOptions) -> None:
        self._file, self._options = file, options
        with self._reading():
            self._metadata = pyarrow.parquet.read_metadata(file.path)
            self._schema = schema = self._metadata.schema.to_arrow_schema()
            self._index = (schema.pandas_metadata or {}).get("index_columns", [])
            self._names = names = tuple(schema.names)
        check_columns(file.name, len(names), MAX_TABLE_COLUMNS)
        if len(set(names)) < len(names):
            raise InputError(f"{file.name} has two columns of the same name. Rename one.")
        self.estimated_rows = self._metadata.num_rows
        self.n_rows: int | None = self._metadata.num_rows
        self.image_shape: tuple[int, ...] | None = None
        self.notes = Notes()

        types = schema.types
        whole = [at for at, kind in enumerate(types) if pa.types.is_integer(kind) and not options.columns]
        sampled = sorted({*whole, *(at for at, name in enumerate(names) if TIME_NAME.fullmatch(name))})
        self._sample = next(self._read(sampled, SAMPLE_ROWS), None) if sampled else None
        if options.column is not None and options.columns:
            raise InputError(f"Pass either {option('column')} or {option('columns')}, not both.")
        column = options.column
        lists = [name for name, kind in zip(names, types, strict=True) if _is_list(kind) and name not in options.drop]
        if column is None and len(lists) == 1 and not options.columns:
            others = (at for at, name in enumerate(names) if name not in (options.id, options.label, *options.drop))
            column = lists[0] if all(map(self._why_not, others)) else None
        self._chosen = self.selection = select(
            file.name,
            names,
            len(names),
            options if column is None else replace(options, columns=(column,)),
            self._why_not,
        )
        self._listed = column is not None
        kinds = [types[at] for at in self._chosen.values]
        for at, kind in zip(self._chosen.values, kinds, strict=True):
            if not (_is_list(kind) if self._listed else _is_number(kind) or pa.types.is_boolean(kind)):
                raise InputError(
                    f'{file.name}: column "{names[at]}" holds {kind}, not {"lists of " * self._listed}numbers.'
                )
        if self._listed:
            kinds, width = [kinds[0].value_type], self._list_width(kinds[0])
            self.selection = replace(self._chosen, header=None, width=width, values=range(width))
        self._needs_cast = any(map(_is_odd, set(kinds)))
        self.dtype: DType = np.result_type(*map(_dtype, set(kinds)))
        if self.dtype.kind != "f" and self._has_nulls():
            self.dtype = FLOAT64
        self._may_round = [self.dtype == FLOAT64 and not pa.types.is_floating(kind) for kind in kinds]

    def chunks(self) -> Iterator[Block]:
        chosen, start = self._chosen, 1
        carried = [at for at in (chosen.id, chosen.label) if at is not None]
        names = list(map(chosen.name, chosen.values))
        for table in self._read([*chosen.values, *carried], self._batch_rows()):
            numbers = table.select(names) if carried else table
            values = self._unlisted(numbers[0], start) if self._listed else self._matrix(numbers)
            self._note_rounding(values)
            try:
                ids, labels = (
                    None if at is None else texts(table[chosen.name(at)]) for at in (chosen.id, chosen.label)
                )
            except (pa.ArrowException, UnicodeError) as error:
                raise InputError(f"{self._file.name}: the IDs or labels cannot be read as text ({error}).") from None
            yield Block(values, range(start, start + len(values)), ids, labels, self._file.name)
            start += len(values)
        if start - 1 != self.n_rows:
            raise self._damaged(f"it has {start - 1:,} of {self.n_rows:,} rows")

    def _batch_rows(self) -> int:
        rows = rows_per_chunk(len(self.selection.values), self.dtype.itemsize)
        return rows if self._listed else max(rows, FEWEST_ROWS)

    def _note_rounding(self, values: Array) -> None:
        for column in huge_columns(values) if any(self._may_round) else ():
            at = 0 if self._listed else column
            if self._may_round[at]:
                self.notes.add(rounding_note(self._names[self._chosen.values[at]]))

    def _read(self, columns: Sequence[int], size: int) -> Iterator[pa.Table]:
        names = [self._names[at] for at in dict.fromkeys(columns)]
        with self._reading():
            reader = pyarrow.parquet.ParquetFile(
                self._file.path,
                metadata=self._metadata,
                buffer_size=BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            with closing(reader):
                for batch in reader.iter_batches(size, columns=names):
                    self._file.check_unchanged()
                    yield pa.Table.from_batches([batch])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._file.watched():
            try:
                yield
            except (pa.ArrowException, OSError, ValueError) as error:
                raise self._damaged(error) from None

    def _matrix(self, table: pa.Table) -> Array:
        if self._needs_cast:
            columns = [column.cast(pa.float64()) if _is_odd(column.type) else column for column in table.columns]
            table = pa.Table.from_arrays(columns, table.column_names)
        return matrix(table, self.dtype)

    def _unlisted(self, column: pa.ChunkedArray, start: int) -> Array:
        lists, width = column.chunk(0), self.selection.width
        lengths = matrix(pa.Table.from_arrays([lists.value_lengths()], ["length"]), FLOAT64)[:, 0]
        present = ~np.isnan(lengths)
        if len(odd := np.flatnonzero(present & (lengths != width))):
            raise InputError(
                f"{self._file.name}, row {start + odd[0]}: its list has {lengths[odd[0]]:.0f} values, "
                f"but the first has {width}. All must be of one length."
            )
        rows = self._matrix(pa.Table.from_arrays([lists.flatten()], ["value"])).reshape(-1, width)
        if present.all():
            return rows
        values = np.full((len(lists), width), np.nan, self.dtype)
        values[present] = rows
        return values

    def _list_width(self, kind: pa.DataType) -> int:
        found = (row for table in self._read(self._chosen.values, SAMPLE_ROWS) for row in table[0] if row.is_valid)
        width = getattr(kind, "list_size", None) or next(map(len, found), 0)
        if not width:
            raise InputError(f"{self._file.name}: the first list is empty, or there is none.")
        check_columns(self._file.name, width, MAX_ARRAY_COLUMNS)
        return width

    def _has_nulls(self) -> bool:
        """Say whether whole numbers have to be read as floating-point, to make room for NaN."""
        # The file's statistics would say too, but pyarrow ends the process if they are damaged.
        for table in self._read(self._chosen.values, self._batch_rows()):
            columns = [table[0], table[0].chunk(0).flatten()] if self._listed else table.columns
            if any(column.null_count for column in columns):
                return True
        return False

    def _why_not(self, at: int) -> str | None:
        name, kind = self._names[at], self._schema.field(at).type
        if name in self._index:
            return "row names"
        if _is_list(kind):
            return f"lists, which {option('column')} reads"
        if not _is_number(kind):
            return EMPTY if pa.types.is_null(kind) else "text or dates"
        if self._sample is not None and name in self._sample.column_names and len(self._names) > 1:
            values = [value for value in self._sample[name].to_pylist() if value is not None]
            return identifier_kind(name, values, self._options)
        return None

    def _damaged(self, error: Exception | str) -> InputError:
        return damaged(self._file.name, "Parquet", error)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _is_odd(kind: pa.DataType) -> bool:
    """Say whether pyarrow leaves a type out of its matrices."""
    return pa.types.is_decimal(kind) or pa.types.is_boolean(kind) or pa.types.is_float16(kind)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and _is_number(kind.value_type)


def _dtype(kind: pa.DataType) -> DType:
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return FLOAT64
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{letter}{kind.byte_width}")
