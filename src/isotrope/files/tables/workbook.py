"""One sheet of an .xlsx workbook, as rows of cells like those of a CSV file."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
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
from isotrope.files.lines import is_among
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_SHEET_CELLS, MAX_SHEET_COLUMNS, MAX_WORKBOOK_BYTES, check_columns
from isotrope.files.stored import Stored
from isotrope.files.tables.cells import MISSING, Row
from isotrope.files.tables.layout import TOP_ROWS
from isotrope.files.tables.parser import SAMPLE_ROWS, TELLING_CELLS, Captions, TableParser
from isotrope.files.tables.rows import HeldReader, RowFilter
from isotrope.sources.block import Block

# The layout and the columns' kinds are judged on about this many cells. A larger sheet is converted a column at a time.
HEAD_CELLS = 20_000
# Notes and totals are looked for in this many of a large sheet's last rows.
TAIL_ROWS = 100
# A cell's address has at most this many letters and digits, and its tag this many characters.
LONGEST_ADDRESS, LONGEST_TAG = 17, 512
# The XML is checked in pieces that stay in cache.
SCANNED_BYTES = 2**19
# fastexcel gives a column as text, rounded to this many places, or as numbers without its words. So it is read twice.
SHOWN_PLACES = 9


class Sheet:
    """A sheet's cells, both as text and as numbers. ``lines`` are the numbers of the rows that are not skipped."""

    def __init__(self, content: bytes, name: str, skipped: Sequence[range]) -> None:
        text, exact = threads.run(partial(_load, content, name), ["string", "float"])
        self.visible, self.width = text.visible == "visible", text.width
        self.lines = np.arange(1, text.height + 1 if text.width else 1)
        self.lines = self.lines[~is_among(self.lines, skipped)]
        if len(self.lines):
            self._texts, errors = text.to_arrow_with_errors()
            self.values = matrix(pa.Table.from_batches([exact.to_arrow()]), FLOAT64)
            self._errors = {
                error.offset_position: "#N/A" if "Error(NA)" in error.detail else "#ERROR!"
                for error in (errors.errors if errors else ())
            }

    def is_filled(self) -> bool:
        if not len(self.lines):
            return False
        return not np.isnan(self.values).all() or any(map(Row.is_filled, self.rows(self.lines)))

    def rows(self, lines: Array) -> list[Row]:
        columns = zip(*(self.cells(at, lines) for at in range(self.width)), strict=True) if len(lines) else ()
        # An empty row of a lone column is like a blank line of text.
        return [
            Row(line, list(cells) if self.width > 1 or cells[0].strip() else [])
            for line, cells in zip(lines.tolist(), columns, strict=True)
        ]

    def cells(self, at: int, lines: Array) -> list[str]:
        """Return one column's cells in some rising lines."""
        first, values = int(lines[0]) - 1, self.values[lines - 1, at]
        span = self._texts.column(at)[first : lines[-1]].to_pylist()
        cells = [span[row - first] or self._errors.get((row, at), "") for row in (lines - 1).tolist()]
        with np.errstate(all="ignore"):
            rounded = np.flatnonzero((values % 1 > 0) & (values.round(SHOWN_PLACES) != values))
        for row, value in zip(rounded.tolist(), values[rounded].tolist(), strict=True):
            # A cell that reads as the exact number was typed as text, and stays as it is.
            with suppress(ValueError):
                cells[row] = cells[row] if float(cells[row]) == value else repr(value)
        return cells

    def search(self, parser: TableParser, columns: list[int]) -> dict[int, list[str]]:
        """Return the first filled cells of some columns."""
        lines = self.lines[self.lines >= parser.top_line]
        found = {at: [cell for cell in self.cells(at, lines) if cell.strip().lower() not in MISSING] for at in columns}
        return {at: cells[: TAIL_ROWS * TELLING_CELLS] for at, cells in found.items() if cells}

    def parse(self, lines: Array, parser: TableParser) -> tuple[Block, Captions] | None:
        """Return some rows, unless one is empty or has an analysed cell that is neither a number nor missing."""
        import pyarrow.compute as pc

        chosen, span = parser.selection, slice(lines[0] - 1, lines[-1])
        values = self.values[span][:, chosen.values]
        if (
            len(values) != len(lines)
            or parser.decimal == ","
            or any(chosen.units)
            or np.isnan(values).all(axis=1).any()
        ):
            return None
        if any(text != "#N/A" and at in chosen.values for (_, at), text in self._errors.items()):
            return None
        for at, column in zip(chosen.values, values.T, strict=True):
            texts = self._texts.column(at)[span]
            # As numbers, the library gives NaN for a word, and 0 or 1 for a truth value.
            bits = np.packbits(np.isnan(column) | (column == 0) | (column == 1), bitorder="little")
            doubtful = pa.Array.from_buffers(pa.bool_(), len(texts), [None, pa.py_buffer(bits)])
            found = pc.unique(texts.filter(doubtful)).drop_null().to_pylist()
            if not all(cell in ("0", "1") or cell.strip().lower() in MISSING for cell in found):
                return None
        return parser.block(values, lines, {at: self.cells(at, lines) for at in parser.text_columns})


def read_workbook(file: Stored, options: ReadOptions) -> HeldReader:
    sheet, name, names = open_sheet(file, options)
    several = len(names) > 1 and options.sheet is None
    choice = f" {option('sheet')} chooses among {listed(names)}." * several
    try:
        reader = _read_sheet(sheet, f'{file.name} (sheet "{name}")' if len(names) > 1 else file.name, options)
    except InputError as error:
        raise InputError(f"{error}{choice}") from None
    if several:
        reader.notes.add(f'Read sheet "{name}" of {file.name}.{choice}')
    return reader


def open_sheet(file: Stored, options: ReadOptions) -> tuple[Sheet, str, list[str]]:
    """Return the chosen sheet, or else the first that is visible and not empty, with its name and all the names."""
    with file.watched():
        _check_size(file)
        content = file.path.read_bytes()
    try:
        names = fastexcel.read_excel(content).sheet_names
        tried = names if options.sheet is None else [_named(file, names, options.sheet)]
        for name in tried:
            sheet = Sheet(content, name, options.skipped_lines)
            if (sheet.visible or options.sheet is not None) and sheet.is_filled():
                return sheet, name, names
    except fastexcel.FastExcelError as error:
        raise _unreadable(file, str(error).splitlines()[0]) from None
    raise InputError(f"{file.name} has no rows of data in {listed(tried)}.")


def _read_sheet(sheet: Sheet, file: str, options: ReadOptions) -> HeldReader:
    count = max(HEAD_CELLS // sheet.width, TOP_ROWS + SAMPLE_ROWS)
    head, middle, tail = sheet.lines[:count], sheet.lines[count:-TAIL_ROWS], sheet.lines[-TAIL_ROWS:]
    rows = sheet.rows(head)
    if whole := not len(middle) or not any(map(Row.has_number, rows)):
        rows += sheet.rows(sheet.lines[count:])
    parser = TableParser(file, "row", rows, options, search=None if whole else sheet.search)
    if whole:
        reader = HeldReader(parser, rows)
    elif parsed := sheet.parse(middle, parser):
        data = RowFilter(parser)
        first = data.from_rows((row for row in rows if row.line >= parser.top_line), last=False)
        reader = HeldReader(parser, (), [first, data.from_block(*parsed), data.from_rows(sheet.rows(tail), last=True)])
    else:
        reader = HeldReader(parser, rows + sheet.rows(sheet.lines[count:]))
    if parser.decimal == ",":
        values = sheet.values[sheet.lines[sheet.lines >= parser.top_line] - 1]
        for at in parser.selection.values:
            if (np.abs(np.modf(values[:, at])[0]) > 0).any():
                raise InputError(
                    f'{file}: column "{parser.selection.name(at)}" has decimal points, '
                    "and other numbers are text with decimal commas. Convert that text to numbers."
                )
    return reader


def _named(file: Stored, names: list[str], wanted: str) -> str:
    for name in names:
        if folded(name) == folded(wanted):
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f'{file.name} has no sheet "{wanted}". Its sheets are {listed(names)}.')


def _load(content: bytes, name: str, kind: Any) -> fastexcel.ExcelSheet:
    # A reader serves one thread, so each opens its own.
    return fastexcel.read_excel(content).load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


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
    while piece := xml.read(SCANNED_BYTES):
        last_row, last_column = _furthest_cell(rest + piece)
        rows, columns = max(rows, last_row), max(columns, last_column)
        check_columns(file.name, columns, MAX_SHEET_COLUMNS)
        if rows * columns > MAX_SHEET_CELLS:
            raise InputError(
                f"{file.name} has a sheet that reaches row {rows:,} and column {columns:,}, past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Clear any stray cells far from the table, or save the sheet as CSV."
            )
        rest = piece[-LONGEST_TAG:]


def _furthest_cell(xml: bytes) -> tuple[int, int]:
    """Return the last row and column among tags such as <c r="B7">. An empty cell closes its own tag."""
    codes = np.frombuffer(xml + bytes(LONGEST_ADDRESS + 3), np.uint8)
    starts, ends = np.flatnonzero(codes == ord("=")), np.flatnonzero(codes == ord(">"))
    starts = starts[(codes[starts - 1] == ord("r")) & (codes[starts - 2] <= ord(" ")) & (starts < ends.max(initial=0))]
    starts = starts[np.isin(codes[starts + 1], list(b"\"'"))]
    at = starts[codes[ends[np.searchsorted(ends, starts)] - 1] != ord("/")] + 2
    rows, columns = np.zeros((2, len(at)), np.int64)
    for _ in range(LONGEST_ADDRESS):
        # Bytes wrap around, so any character but a letter or a digit is past the end of both ranges.
        letters, digits = (codes[at] | 32) - np.uint8(ord("a")), codes[at] - np.uint8(ord("0"))
        is_letter, is_digit = letters < 26, digits < 10
        if not (is_letter | is_digit).any():
            break
        columns = np.where(is_letter, np.minimum(26 * columns + letters + 1, 2**40), columns)
        rows = np.where(is_digit, 10 * rows + digits, rows)
        at += is_letter | is_digit
    cells = (rows > 0) & (columns > 0)
    return int(rows.max(initial=0, where=cells)), int(columns.max(initial=0, where=cells))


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
