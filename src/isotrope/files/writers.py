"""Streaming rows to .npy, CSV, TSV or Parquet."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from isotrope.compute import threads
from isotrope.core.arrays import Array, result_dtype
from isotrope.core.errors import InputError
from isotrope.files.atomic import atomic, check_folder
from isotrope.files.binary import npy_header
from isotrope.files.columns import distinct_names
from isotrope.sources.block import Block

# The columns of text in a chunk, and its numbers.
Part = tuple[list[Sequence[str]], Array]
# What a spreadsheet would run as a formula. A signed number, or a sign alone, is harmless.
FORMULA = re.compile(r"(?![+-]+$|[+-][\d.]+([eE][+-]?\d+)?$)\s*[=+\-@]")
_SIGN_FIRST = re.compile(r"\n[^\S\n]*[=+\-@]")
# A thread spells a megabyte or two of text at a time, and enough rows to spread pyarrow's cost for each column.
_CELLS_A_THREAD, _ROWS_A_THREAD = 2**16, 256


def check_writable(path: str | PathLike[str]) -> None:
    """Refuse an unknown suffix or a missing folder, before any work is done."""
    if str(path) == "-":
        if sys.stdout is None:
            raise InputError("Cannot write to standard output: it is closed. Redirect it to a file.")
        return
    if Path(path).suffix.lower() not in WRITERS:
        raise InputError(f"Cannot tell which format to write to {path}. End its name with {', '.join(WRITERS)}.")
    check_folder(path)


def write_rows(
    path: str | PathLike[str],
    chunks: Iterable[Block],
    names: Sequence[str],
    id_name: str | None = None,
    label_name: str | None = None,
) -> int:
    """Write chunks atomically, or as CSV to standard output for ``"-"``, and return the number of rows.

    IDs and labels come first, where they are given a name. A .npy file holds the numbers alone.
    """
    check_writable(path)
    header = distinct_names([name for name in (id_name, label_name) if name is not None] + list(names))
    count = 0

    def parts() -> Iterator[Part]:
        nonlocal count
        for chunk in chunks:
            count += len(chunk)
            carried = ((id_name, chunk.ids), (label_name, chunk.labels))
            yield [texts or [""] * len(chunk) for name, texts in carried if name is not None], chunk.values

    rest = parts()
    nothing: Part = ([()] * (len(header) - len(names)), np.empty((0, len(names))))
    first = next(rest, nothing)
    stored = first[1].dtype
    dtype = result_dtype(stored) if stored.kind == "f" else stored
    uniform = ((texts, values.astype(dtype, copy=False)) for texts, values in chain([first], rest))
    if str(path) == "-":
        sys.stdout.flush()
        _write_delimited(",", sys.stdout.buffer, header, uniform)
        sys.stdout.buffer.flush()
    else:
        with atomic(path) as temporary, temporary.open("wb") as stream:
            WRITERS[temporary.suffix.lower()](stream, header, uniform)
    return count


def _write_npy(stream: BinaryIO, header: Sequence[str], parts: Iterator[Part]) -> None:
    count = 0
    stream.write(npy_header((0, 0), np.dtype(float)))
    for _, values in parts:
        stream.write(np.ascontiguousarray(values).data)
        count += len(values)
    stream.seek(0)
    stream.write(npy_header((count, values.shape[1]), values.dtype))


def _write_delimited(separator: str, stream: BinaryIO, header: Sequence[str], parts: Iterator[Part]) -> None:
    import pyarrow.csv

    line = io.StringIO()
    csv.writer(line, delimiter=separator, lineterminator="\n").writerow(_inert(header))
    stream.write(line.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)

    def spelled(batch: Any) -> Any:
        pyarrow.csv.write_csv(batch, text := pyarrow.BufferOutputStream(), options)
        return text.getvalue()

    for texts, values in parts:
        batch = _batch(header, list(map(_inert, texts)), values)
        step, n_threads = max(_CELLS_A_THREAD // len(header), _ROWS_A_THREAD), threads.thread_count()
        shares = [batch[start : start + step] for start in range(0, len(batch), step)]
        for start in range(0, len(shares), n_threads):
            stream.writelines(threads.run(spelled, shares[start : start + n_threads]))


def _write_parquet(stream: BinaryIO, header: Sequence[str], parts: Iterator[Part]) -> None:
    import pyarrow.parquet

    batches = (_batch(header, texts, values) for texts, values in parts)
    first = next(batches)
    # Scores never repeat, so a dictionary of them, or compression, would only cost time.
    packing = {field.name: "snappy" if field.type == pyarrow.string() else "none" for field in first.schema}
    with pyarrow.parquet.ParquetWriter(stream, first.schema, use_dictionary=False, compression=packing) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _inert(texts: Sequence[str]) -> Sequence[str]:
    """Put a spreadsheet's own mark for text, an apostrophe, before what it would run."""
    if not _SIGN_FIRST.search("\n" + "\n".join(texts)):
        return texts
    return ["'" + text if FORMULA.match(text) else text for text in texts]


def _batch(header: Sequence[str], texts: list[Sequence[str]], values: Array) -> Any:
    # Arrays are built from buffers because pyarrow.array imports pandas, which takes longer than a small job.
    import pyarrow as pa

    def array(kind: Any, *buffers: Any) -> Any:
        return pa.Array.from_buffers(kind, len(values), [None, *map(pa.py_buffer, buffers)])

    arrays = []
    for column in texts:
        joined = "".join(column)
        sizes = np.fromiter(chain([0], map(len, column if joined.isascii() else map(str.encode, column))), np.int32)
        arrays.append(array(pa.string(), sizes.cumsum(dtype=np.int32), joined.encode()))
    columns = np.ascontiguousarray(values.T, np.uint8 if values.dtype == bool else None)
    arrays += [array(pa.from_numpy_dtype(columns.dtype), column) for column in columns]
    return pa.RecordBatch.from_arrays(arrays, names=list(header))


WRITERS: dict[str, Callable[[BinaryIO, Sequence[str], Iterator[Part]], None]] = {
    ".npy": _write_npy,
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".parquet": _write_parquet,
}
