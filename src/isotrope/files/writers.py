"""Streaming rows to .npy, CSV, TSV, Parquet or a workbook, and writing them as images or sound."""

from __future__ import annotations

import csv
import io
import math
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from isotrope.compute import threads
from isotrope.core.arrays import FLOAT64, Array, result_dtype
from isotrope.core.errors import InputError, option
from isotrope.core.schema import Schema
from isotrope.files.arrays import check_held
from isotrope.files.atomic import atomic, check_folder, names_folder
from isotrope.files.binary import npy_header
from isotrope.files.columns import distinct_names
from isotrope.files.reader import IMAGE_SUFFIXES
from isotrope.sources.block import Block

# The columns of text in a chunk, and its numbers.
Part = tuple[list[Sequence[str]], Array]
# What a spreadsheet would run as a formula. A signed number, or a sign alone, is harmless.
FORMULA = re.compile(r"(?![+-]+$|[+-][\d.]+([eE][+-]?\d+)?$)\s*[=+\-@]")
_SIGN_FIRST = re.compile(r"\n[^\S\n]*[=+\-@]")
# A thread formats a megabyte or two of text at a time, and enough rows to outweigh pyarrow's fixed cost a column.
_CELLS_A_THREAD, _ROWS_A_THREAD = 2**16, 256
# Excel opens no more rows or columns than these, nor a longer text in a cell.
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 2**20, 2**14, 2**15 - 1


def check_writable(path: str | PathLike[str], vector_column: str | None = None) -> None:
    """Refuse an unknown suffix or a missing folder, before any work is done."""
    if vector_column is not None and Path(path).suffix.lower() != ".parquet":
        raise InputError(f"{option('vector_column')} needs an output whose name ends with .parquet.")
    if str(path) == "-":
        if sys.stdout is None:
            raise InputError("Cannot write to standard output: it is closed. Redirect it to a file.")
        return
    if Path(path).suffix.lower() not in SUFFIXES and not names_folder(path):
        raise InputError(
            f"Cannot tell which format to write to {path}. "
            f"End its name with {', '.join(SUFFIXES)}, or with / for a folder of images or tracks."
        )
    check_folder(path)


def write_rows(
    path: str | PathLike[str],
    chunks: Iterable[Block],
    names: Sequence[str],
    id_name: str | None = None,
    label_name: str | None = None,
    *,
    vector_column: str | None = None,
    schema: Schema | None = None,
) -> int:
    """Write chunks atomically, or as CSV to standard output for ``"-"``, and return the number of rows.

    IDs and labels come first, where they are given a name. A .npy file holds the numbers alone. In Parquet,
    ``vector_column`` names one column of fixed-size lists to hold them all. ``schema`` says how the rows make images or
    sound.
    """
    check_writable(path, vector_column)
    if names_folder(path) or Path(path).suffix.lower() in _MEDIA:
        return _write_media(path, chunks, names, schema or Schema.of(len(names), FLOAT64))
    text_names = [name for name in (id_name, label_name) if name is not None]
    header = distinct_names([*text_names, *(names if vector_column is None else [vector_column])])
    count = 0

    def parts() -> Iterator[Part]:
        nonlocal count
        for chunk in chunks:
            count += len(chunk)
            carried = ((id_name, chunk.ids), (label_name, chunk.labels))
            yield [texts or [""] * len(chunk) for name, texts in carried if name is not None], chunk.values

    rest = parts()
    nothing: Part = ([()] * len(text_names), np.empty((0, len(names))))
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
            write = WRITERS[temporary.suffix.lower()] if vector_column is None else partial(_write_parquet, lists=True)
            write(stream, header, uniform)
    return count


def check_medium(path: str | PathLike[str], schema: Schema) -> None:
    """Refuse images or sound as the output for rows that are neither."""
    if names_folder(path) and not (schema.holds_images or schema.sample_rate):
        raise InputError(
            f"Cannot write {path}: a folder takes rows that are images or sound, and these are not. "
            f"{option('rebuilt')} and apply {option('inverse')} turn scores back into images."
        )
    if not names_folder(path) and Path(path).suffix.lower() == ".wav" and not schema.sample_rate:
        raise InputError(f"Cannot write {path}: the rows did not come from a WAV file, so they have no sample rate.")


def _write_media(path: str | PathLike[str], chunks: Iterable[Block], names: Sequence[str], schema: Schema) -> int:
    from isotrope.files import images, sound

    check_medium(path, schema)
    with atomic(path) as temporary:
        if temporary.is_dir() and schema.holds_images:
            return images.write_images(temporary, chunks, schema)
        # The level, or the contrast, depends on all the rows.
        parts, size = [np.empty((0, len(names)), np.float32)], 0
        for chunk in chunks:
            check_held(str(path), size := size + chunk.values.nbytes, "Write .npy instead.")
            parts.append(chunk.values)
        values, suffix = np.concatenate(parts), temporary.suffix.lower()
        del parts
        if temporary.is_dir():
            sound.write_tracks(temporary, names, values, schema)
        elif suffix == ".wav":
            sound.write_wav(temporary, values, schema)
        else:
            images.write_picture(temporary, values, schema)
    return len(values)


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


def _write_parquet(stream: BinaryIO, header: Sequence[str], parts: Iterator[Part], lists: bool = False) -> None:
    import pyarrow.parquet

    batches = (_batch(header, texts, values, lists) for texts, values in parts)
    first = next(batches)
    # Scores never repeat, so a dictionary of them, or compression, would only cost time.
    packing = {field.name: "snappy" if field.type == pyarrow.string() else "none" for field in first.schema}
    with pyarrow.parquet.ParquetWriter(stream, first.schema, use_dictionary=False, compression=packing) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _write_workbook(stream: BinaryIO, header: Sequence[str], parts: Iterator[Part]) -> None:
    import xlsxwriter

    def write_texts(row: int, texts: Iterable[str]) -> None:
        for column, text in enumerate(texts):
            if len(text) > _CELL_LETTERS:
                raise too_large(f"{_CELL_LETTERS:,} characters in a cell")
            if text.startswith("<r>"):  # In one piece, XlsxWriter would take it for its own markup.
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            elif text:
                sheet.write_string(row, column, text)

    def too_large(limit: str) -> InputError:
        return InputError(f"A sheet holds at most {limit}, and this output has more. Write .csv or .parquet.")

    if len(header) > _SHEET_COLUMNS:
        raise too_large(f"{_SHEET_COLUMNS:,} columns")
    with tempfile.TemporaryDirectory(prefix="isotrope-", ignore_cleanup_errors=True) as scratch:
        settings = {"constant_memory": True, "tmpdir": scratch, "nan_inf_to_errors": True, "use_zip64": True}
        book = xlsxwriter.Workbook(stream, settings)
        sheet, row = book.add_worksheet(), 0
        sheet.freeze_panes(1, 0)
        with sheet.fh:  # The rows' scratch file, which the library closes only on success.
            write_texts(0, header)
            for texts, values in parts:
                if row + len(values) >= _SHEET_ROWS:
                    raise too_large(f"{_SHEET_ROWS:,} rows")
                for numbers, *cells in zip(values, *texts, strict=True):
                    write_texts(row := row + 1, cells)
                    for column, number in enumerate(numbers.astype(float).tolist(), len(cells)):
                        if not math.isnan(number):
                            sheet.write_number(row, column, number)
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None


def _inert(texts: Sequence[str]) -> Sequence[str]:
    """Put an apostrophe, which marks text, before anything that a spreadsheet would run as a formula."""
    if not _SIGN_FIRST.search("\n" + "\n".join(texts)):
        return texts
    return ["'" + text if FORMULA.match(text) else text for text in texts]


def _batch(header: Sequence[str], texts: list[Sequence[str]], values: Array, lists: bool = False) -> Any:
    # Arrays are built from buffers because pyarrow.array imports pandas, which takes longer than a small job.
    import pyarrow as pa

    def array(kind: Any, length: int, *buffers: Any) -> Any:
        return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])

    arrays = []
    for column in texts:
        joined = "".join(column)
        sizes = np.fromiter(chain([0], map(len, column if joined.isascii() else map(str.encode, column))), np.int32)
        arrays.append(array(pa.string(), len(values), sizes.cumsum(dtype=np.int32), joined.encode()))
    columns = np.ascontiguousarray(values.reshape(1, -1) if lists else values.T, "u1" if values.dtype == bool else None)
    numbers = [array(pa.from_numpy_dtype(columns.dtype), len(column), column) for column in columns]
    arrays += [pa.FixedSizeListArray.from_arrays(numbers[0], values.shape[1])] if lists else numbers
    return pa.RecordBatch.from_arrays(arrays, names=list(header))


WRITERS: dict[str, Callable[[BinaryIO, Sequence[str], Iterator[Part]], None]] = {
    ".npy": _write_npy,
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
_MEDIA = (*IMAGE_SUFFIXES, ".wav")
SUFFIXES = (*WRITERS, *_MEDIA)
