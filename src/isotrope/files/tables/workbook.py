"""One sheet of an .xlsx workbook, as records of text like those of a CSV file."""

from __future__ import annotations

import re
import zipfile
import zlib
from functools import partial
from typing import IO, Any

import fastexcel
import numpy as np
import pyarrow as pa

from isotrope.compute import threads
from isotrope.core.arrays import FLOAT64, Array
from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed
from isotrope.files.arrow import matrix
from isotrope.files.columns import folded
from isotrope.files.options import ReadOptions
from isotrope.files.reader import CHUNK_BYTES, MAX_SHEET_CELLS, MAX_SHEET_COLUMNS, MAX_WORKBOOK_BYTES, check_columns
from isotrope.files.stored import Stored
from isotrope.files.tables.cells import Record
from isotrope.files.tables.rows import HeldReader
from isotrope.files.tables.table import Table

# The address of a cell that has content. One that is merely formatted closes its own tag, and costs nothing.
FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>/]{0,200}>""")
LONGEST_TAG = 512
# As text, the library rounds a number to this many places, so a sheet is read as numbers too.
SHOWN_PLACES = 9


def sheet_records(file: Stored, wanted: str | None) -> tuple[list[Record], set[int], str, list[str]]:
    """Return a sheet's records, the columns in which it has fractions, its name, and the names of all the sheets."""
    with file.watched():
        _check_size(file)
        content = file.path.read_bytes()
    try:
        book = fastexcel.read_excel(content)
        sheets = [_named(file, book.sheet_names, wanted)] if wanted is not None else book.sheet_names
        for sheet in sheets:
            records, fractional = _load(content, sheet, hidden_too=wanted is not None)
            if any(map(Record.is_filled, records)):
                break
        else:
            raise InputError(f"{file.name} has no rows of data in {listed(sheets)}.")
    except fastexcel.FastExcelError as error:
        raise _unreadable(file, str(error).splitlines()[0]) from None
    return records, fractional, sheet, book.sheet_names


def read_workbook(file: Stored, options: ReadOptions) -> HeldReader:
    records, fractional, sheet, sheets = sheet_records(file, options.sheet)
    several = len(sheets) > 1
    table = Table(f'{file.name} (sheet "{sheet}")' if several else file.name, "row", records, options)
    reader = HeldReader(table, records)
    if table.decimal == "," and (mixed := fractional.intersection(table.selection.values)):
        raise InputError(
            f'{table.file}: column "{table.selection.name(min(mixed))}" has decimal points, '
            "and other numbers are text with decimal commas. Convert that text to numbers."
        )
    if several and options.sheet is None:
        reader.notes.add(f'Read sheet "{sheet}" of {file.name}. {option("sheet")} chooses among {listed(sheets)}.')
    return reader


def _named(file: Stored, names: list[str], wanted: str) -> str:
    for name in names:
        if folded(name) == folded(wanted):
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f'{file.name} has no sheet "{wanted}". Its sheets are {listed(names)}.')


def _sheet(content: bytes, name: str, kind: Any) -> fastexcel.ExcelSheet:
    # A reader serves one thread, so each opens its own.
    return fastexcel.read_excel(content).load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


def _load(content: bytes, name: str, hidden_too: bool) -> tuple[list[Record], set[int]]:
    """Return a sheet's records, and the columns in which it has fractions."""
    sheet, exact = threads.run(partial(_sheet, content, name), ["string", "float"])
    if not sheet.width or not (hidden_too or sheet.visible == "visible"):
        return [], set()
    texts, errors = sheet.to_arrow_with_errors()
    numbers = exact.to_arrow()
    values = matrix(pa.Table.from_batches([numbers]), FLOAT64)
    with np.errstate(all="ignore"):
        fractions = values % 1 > 0
        rounded = fractions & (values.round(SHOWN_PLACES) != values)
    columns = [
        [cell or "" for cell in _in_full(*column).to_pylist()]
        for column in zip(texts.columns, numbers.columns, rounded.T, strict=True)
    ]
    for error in errors.errors if errors else ():
        row, at = error.offset_position
        columns[at][row] = "#N/A" if "Error(NA)" in error.detail else "#ERROR!"
    lines = enumerate(zip(*columns, strict=True), 1)
    # An empty row of a lone column is like a blank line of text.
    records = [Record(line, list(cells) if len(cells) > 1 or cells[0].strip() else []) for line, cells in lines]
    return records, set(np.flatnonzero(fractions.any(axis=0)).tolist())


def _in_full(shown: pa.Array, numbers: pa.Array, rounded: Array) -> pa.Array:
    """Spell the rounded numbers again. What shows more places was typed as text, and stays as it is."""
    if not rounded.any():
        return shown
    import pyarrow.compute as pc

    mask = pa.Array.from_buffers(pa.bool_(), len(shown), [None, pa.py_buffer(np.packbits(rounded, bitorder="little"))])
    typed = pc.match_substring_regex(shown, rf"\.\d{{{SHOWN_PLACES + 1}}}|[eE]")
    return pc.if_else(pc.and_not(mask, typed), numbers.cast(pa.string()), shown)


def _check_size(file: Stored) -> None:
    """Refuse a workbook past the limits. The library holds every cell up to the furthest filled one."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise _other_zip(file, archive.namelist())
            if max(file.size, sum(part.file_size for part in archive.infolist())) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES >> 20} MB"
                raise InputError(f"{file.name} unpacks to more than the limit of {limit}. Save the sheet as CSV.")
            for part in archive.infolist():
                with archive.open(part) as stream:
                    _check_extent(file, stream)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
        raise _unreadable(file, str(error)) from None


def _check_extent(file: Stored, xml: IO[bytes]) -> None:
    rows, columns, rest = 0, 0, b""
    while piece := xml.read(CHUNK_BYTES):
        if cells := FILLED_CELL.findall(rest + piece):
            rows = max(rows, *(int(row) for row in {row for _, row in cells}))
            for letters in {letters.upper() for letters, _ in cells}:
                columns = max(columns, sum((code - ord("@")) * 26**power for power, code in enumerate(letters[::-1])))
        check_columns(file.name, columns, MAX_SHEET_COLUMNS)
        if rows * columns > MAX_SHEET_CELLS:
            raise InputError(
                f"{file.name} has a sheet that reaches row {rows:,} and column {columns:,}, past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Clear any stray cells far from the table, or save the sheet as CSV."
            )
        rest = piece[-LONGEST_TAG:]


def _other_zip(file: Stored, names: list[str]) -> InputError:
    if "model.json" in names:
        return InputError(f"{file.name} is a saved model, not data. To use it: isotrope apply {file.name} FILE -o OUT")
    return InputError(
        f"{file.name} is a zip archive of {listed(names)}, not a workbook. Unpack the file that you need."
    )


def _unreadable(file: Stored, why: str) -> InputError:
    return InputError(
        f"{file.name} cannot be read as an .xlsx workbook ({why}). Save it as .xlsx, without a password, or as CSV."
    )
