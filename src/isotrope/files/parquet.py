"""Parquet: a table of numeric columns, or one column whose lists are the rows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed, natural_order
from isotrope.files.arrow import matrix, texts
from isotrope.files.columns import EMPTY, ROW_NAMES, TEXT, TIME_NAME, identifier_kind, select
from isotrope.files.options import ReadOptions
from isotrope.files.reader import (
    MAX_ARRAY_COLUMNS,
    MAX_TABLE_COLUMNS,
    PARQUET_SUFFIXES,
    Notes,
    check_columns,
    huge_columns,
    rounding_note,
    rows_per_chunk,
)
from isotrope.files.stored import Stored, damaged
from isotrope.sources.block import Block
from isotrope.sources.vectors import (
    Vectors,
    describe_ambiguity,
    dtype_of,
    first_length,
    has_nulls,
    is_number,
    is_vector,
    needs_cast,
    value_type,
)

# Enough rows to tell a row number from a measurement.
SAMPLE_ROWS = 256
# Each column is read through a buffer of this size, so that a huge row group is never held whole.
BUFFER_BYTES = 64 * 2**10
# Small batches of a wide table are slow, and save no memory: pyarrow holds a whole page of each column.
FEWEST_ROWS = 512
_HIDDEN = re.compile(r"(^|/)[._][^=/]*(/|$)")


def parquet_parts(files: Sequence[Stored]) -> list[Stored]:
    """Put the parts of any Parquet folder in its place, and leave out the Parquet files that have no rows."""
    parts = [part for file in files for part in _parts_in(file) or [file]]
    return [part for part in parts if len(parts) == 1 or not _is_empty(part)] or parts[:1]


def _parts_in(folder: Stored) -> list[Stored]:
    """Return a folder's parts in order. A name that starts with a dot or an underscore is a marker or a checksum."""
    members = folder.members() if folder.is_folder else []
    names = [name for name in members if name.lower().endswith(PARQUET_SUFFIXES) and not _HIDDEN.search(name)]
    names.sort(key=natural_order)
    return [Stored(Path(folder.name, name)) for name in names]


def _is_empty(file: Stored) -> bool:
    try:
        return file.magic.startswith(b"PAR1") and not pyarrow.parquet.read_metadata(file.path).num_rows
    except (pa.ArrowException, OSError, ValueError):
        return False  # Its reader will say what is wrong.


def _partition_keys(path: Path) -> dict[str, str]:
    """Return the columns that Hive keeps in the names of folders, such as ``year=2024``."""
    folders = list(takewhile(lambda name: "=" in name[1:], path.parent.parts[::-1]))[::-1]
    return {unquote(key): unquote(value) for key, _, value in (name.partition("=") for name in folders)}


class ParquetReader:
    """The rows of one Parquet file, streamed in batches."""

    def __init__(self, file: Stored, options: ReadOptions) -> None:
        self._file, self._options = file, options
        with self._reading():
            self._metadata = pyarrow.parquet.read_metadata(file.path)
            schema = self._metadata.schema.to_arrow_schema()
            self._keys = {key: value for key, value in _partition_keys(file.path).items() if key not in schema.names}
            self._schema = schema = pa.schema(
                [*schema, *(pa.field(key, pa.string()) for key in self._keys)], schema.metadata
            )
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
        column = self._vector_column(options)
        self._chosen = self.selection = select(
            file.name,
            names,
            len(names),
            options if column is None else replace(options, columns=(column,)),
            self._why_not,
        )
        self._listed = column is not None
        spoken_for = (column, options.id, options.label, *options.drop, *self._index)
        if self._listed and options.column is None and (others := [name for name in names if name not in spoken_for]):
            self.notes.add(f'Set aside beside the vectors in "{column}": {listed(others)}.')
        kinds = [types[at] for at in self._chosen.values]
        for at, kind in zip(self._chosen.values, kinds, strict=True):
            if not (is_vector(kind) if self._listed else is_number(kind) or pa.types.is_boolean(kind)):
                raise InputError(
                    f'{file.name}: column "{names[at]}" holds {kind}, not {"lists of " * self._listed}numbers.'
                )
        if self._listed:
            kinds, width = [value_type(kinds[0])], self._list_width(kinds[0])
            self.selection = replace(self._chosen, header=None, width=width, values=range(width))
        self._needs_cast = any(map(needs_cast, set(kinds)))
        self.dtype: DType = np.result_type(*map(dtype_of, set(kinds)))
        if self.dtype.kind != "f" and self._has_nulls():
            self.dtype = FLOAT64
        self._may_round = [self.dtype == FLOAT64 and not pa.types.is_floating(kind) for kind in kinds]

    def _vector_column(self, options: ReadOptions) -> str | None:
        """Return the column whose lists are the rows, if any. Ask if something else could be meant."""
        if options.column is not None and options.columns:
            raise InputError(f"Pass either {option('column')} or {option('columns')}, not both.")
        lists = [field.name for field in self._schema if is_vector(field.type) and field.name not in options.drop]
        if options.column is not None or options.columns or not lists:
            return options.column
        chosen = select(self._file.name, self._names, len(self._names), options, self._why_not)
        numbers = [name for name in chosen.names if name not in lists]
        if len(lists) > 1 or numbers:
            others = f", or choose among the others with {option('columns')}" * bool(numbers)
            raise InputError(
                f"{self._file.name} {describe_ambiguity(lists, numbers)} Pass {option('column', lists[0])}{others}."
            )
        return lists[0]

    def chunks(self) -> Iterator[Block]:
        chosen, start = self._chosen, 1
        carried = [at for at in (chosen.id, chosen.label) if at is not None]
        names = list(chosen.names)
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
            raise damaged(self._file.name, "Parquet", f"it has {start - 1:,} of {self.n_rows:,} rows")

    def _batch_rows(self) -> int:
        rows = rows_per_chunk(len(self.selection.values), self.dtype.itemsize)
        return rows if self._listed else max(rows, FEWEST_ROWS)

    def _note_rounding(self, values: Array) -> None:
        for column in huge_columns(values) if any(self._may_round) else ():
            at = 0 if self._listed else column
            if self._may_round[at]:
                self.notes.add(rounding_note(self._names[self._chosen.values[at]]))

    def _read(self, columns: Sequence[int], size: int) -> Iterator[pa.Table]:
        wanted = [self._names[at] for at in dict.fromkeys(columns)]
        names = [name for name in wanted if name not in self._keys]
        keys = [name for name in wanted if name in self._keys]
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
                    for key in keys:
                        batch = batch.append_column(key, pa.repeat(self._keys[key], len(batch)))
                    yield pa.Table.from_batches([batch])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._file.watched(), self._file.parsed_as("Parquet"):
            yield

    def _matrix(self, table: pa.Table) -> Array:
        if self._needs_cast:
            columns = [column.cast(pa.float64()) if needs_cast(column.type) else column for column in table.columns]
            table = pa.Table.from_arrays(columns, table.column_names)
        return matrix(table, self.dtype)

    def _unlisted(self, column: pa.ChunkedArray, start: int) -> Array:
        return Vectors(column, self.selection.width, self.dtype, f"{self._file.name}, row", start)[:]

    def _list_width(self, kind: pa.DataType) -> int:
        found = (first_length(table[0]) for table in self._read(self._chosen.values, SAMPLE_ROWS))
        width = getattr(kind, "list_size", None) or next((length for length in found if length is not None), 0)
        if not width:
            raise InputError(f"{self._file.name}: the first list is empty, or there is none.")
        check_columns(self._file.name, width, MAX_ARRAY_COLUMNS)
        return width

    def _has_nulls(self) -> bool:
        """Say whether whole numbers have to be read as floating-point, to make room for NaN."""
        # The file's statistics would say too, but pyarrow ends the process if they are damaged.
        for table in self._read(self._chosen.values, self._batch_rows()):
            if has_nulls(table[0]) if self._listed else any(column.null_count for column in table.columns):
                return True
        return False

    def _why_not(self, at: int) -> str | None:
        name, kind = self._names[at], self._schema.field(at).type
        if name in self._index:
            return ROW_NAMES
        if name in self._keys:
            return "partition keys"
        if is_vector(kind):
            return None
        if not is_number(kind):
            return EMPTY if pa.types.is_null(kind) else TEXT
        if self._sample is not None and name in self._sample.column_names and len(self._names) > 1:
            values = [value for value in self._sample[name].to_pylist() if value is not None]
            return identifier_kind(name, values, self._options)
        return None
