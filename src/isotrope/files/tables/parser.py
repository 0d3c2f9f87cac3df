"""What a table's columns hold, and how its rows of cells become blocks of numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, repeat, takewhile

import numpy as np

from isotrope.core.arrays import FLOAT64, Array
from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed
from isotrope.files import columns
from isotrope.files.lines import check_decoded
from isotrope.files.options import ReadOptions
from isotrope.files.reader import Notes, huge_columns, rounding_note
from isotrope.files.tables.cells import (
    LIST_START,
    Row,
    common_unit,
    decimal_mark,
    filled,
    has_word,
    holds_numbers,
    lacks_unit,
    loose_number,
    number,
    plain_numbers,
    shown,
)
from isotrope.files.tables.layout import find_layout, foot_start
from isotrope.sources.block import Block

# A block's cells in each of the columns that could say "Total".
Captions = Sequence[Sequence[str]]
# Given the parser and some columns, returns a few filled cells of each from anywhere in the file.
FindCells = Callable[["TableParser", list[int]], dict[int, list[str]]]

# A column's kind is judged on about this many cells of the table, which is all of most files that are held.
SAMPLE_CELLS = 100_000
# The fewest rows in that sample, however wide they are.
SAMPLE_ROWS = 12
# A column is taken as text once it has this many words and no number.
TELLING_CELLS = 5
# The word that marks a row as a total is looked for in this many of the columns that are not analysed.
CAPTION_COLUMNS = 3


class TableParser:
    """The layout and columns that a file's first ``rows`` show. ``word`` is what messages call one: "line" or "row".

    Where there are more rows, ``search`` is asked about the columns that are nearly empty in these. The file's
    writer has marked the ``quoted`` columns as text, so one word makes such a column text.
    """

    def __init__(
        self,
        file: str,
        word: str,
        rows: Sequence[Row],
        options: ReadOptions,
        separator: str | None = None,
        search: FindCells | None = None,
        quoted: Collection[int] = (),
    ) -> None:
        self.file, self.word, self.options, self.separator = file, word, options, separator
        self._quoted = quoted
        head = list(filter(Row.is_filled, rows))
        layout = find_layout(file, word, head, options) if head else None
        if layout is None or layout.start == len(head):
            outside = f" outside the lines of {option('skip')}" if options.skipped_lines else ""
            raise InputError(f"{file} has no rows of data{outside}.")
        self.width, self.notes, self._headings = layout.width, Notes(*layout.notes), layout.headings
        self.head = data = head[layout.start :]
        self.top_line = data[0].line
        if layout.headings is not None or self.width == 1:
            # Reading starts at any empty rows above the first filled one, so that they are counted.
            above = head[layout.start - 1].line if layout.start else 0
            self.top_line = next(line for line, cells in rows if cells and line > above)

        data = data[: foot_start(data, self.width, data, options.keep_totals)]
        # Words alone, or too many cells, show a row that is no part of the table. It says nothing about the columns.
        data = [row for row in data if self.width == 1 or (row.has_number() and not self._overflows(row))] or data
        sample = data[: max(SAMPLE_ROWS, SAMPLE_CELLS // self.width)]
        self._sampled, self._cells = len(sample), defaultdict(list, filled(sample, range(self.width)))
        if unsettled := self._unsettled():
            self._cells |= filled(self.head[: foot_start(self.head, self.width, self.head, False)], unsettled)
        if search and not options.columns and (unsettled := self._unsettled()):
            self._cells |= search(self, unsettled)
        self._choose_columns(dict(enumerate(layout.units)))
        self.decimal = options.decimal
        with suppress(InputError):  # A later row may settle the doubt.
            self._find_decimal(sample)

    def _choose_columns(self, header_units: dict[int, str]) -> None:
        last_filled = max(self._cells, default=0)
        header = None if self._headings is None else columns.distinct_names(self._headings)
        check_decoded(self.file, header or ())
        chosen = columns.select(self.file, header, self.width, self.options, self._why_not, self._names_rows)
        # A row may stop short of the columns that are empty anyway.
        self._fewest_cells = 1 + max(last_filled, max(chosen.values), chosen.id or 0, chosen.label or 0)
        units = tuple(common_unit(self._cells[at]) for at in chosen.values)
        stated = tuple(unit or header_units.get(at, "") for at, unit in zip(chosen.values, units, strict=True))
        self.selection = replace(chosen, units=units, stated_units=stated)
        if named := [f"{chosen.name(at)} ({unit})" for at, unit in zip(chosen.values, units, strict=True) if unit]:
            self.notes.add(f"Read the numbers without their units in {listed(named)}.")
        others = sorted(set(range(self.width)).difference(chosen.values))
        for at in () if self.options.columns else others:
            if self._cells[at] and all(map(LIST_START.fullmatch, self._cells[at])):
                raise InputError(
                    f'{self.file}, column "{chosen.name(at)}": {shown(self._cells[at][0])} starts a list, as in JSON. '
                    f"Save the numbers without brackets, or as Parquet, or choose with {option('columns')}."
                )
        worded = (at for at in others if at == 0 or (self._cells[at] and not holds_numbers(self._cells[at])))
        self.captions = list(islice(worded, CAPTION_COLUMNS))

    @property
    def text_columns(self) -> list[int]:
        """The columns whose cells `block` needs as text."""
        return sorted({at for at in (self.selection.id, self.selection.label, *self.captions) if at is not None})

    def parse(self, rows: Sequence[Row]) -> tuple[Block, Captions]:
        """Convert rows of cells, or name the first fault in them."""
        chosen = self.selection
        for row in rows:
            if len(row.cells) < self._fewest_cells or self._overflows(row):
                raise self._ragged(row)
        self._find_decimal(rows)
        plain = self.decimal != "," and not any(chosen.units)
        values = np.empty((len(rows), len(chosen.values)), FLOAT64)
        for index, row in enumerate(rows):
            cells = [row.cells[at] for at in chosen.values]
            values[index] = (plain and plain_numbers(cells)) or self._numbers(row, cells)
        texts = {at: [cells[at] if at < len(cells) else "" for _, cells in rows] for at in self.text_columns}
        return self.block(values, np.array([row.line for row in rows], np.int64), texts)

    def block(self, values: Array, lines: range | Array, texts: dict[int, list[str]]) -> tuple[Block, Captions]:
        """Put numbers together with the cells of the `text_columns`."""
        chosen = self.selection
        ids, labels = (None if at is None else list(map(str.strip, texts[at])) for at in (chosen.id, chosen.label))
        check_decoded(self.file, labels or ())
        try:
            check_decoded(self.file, ids or ())
        except InputError as error:
            if self.options.id is not None:
                raise
            # IDs that nobody asked for are no reason to stop.
            ids = [cell.encode(errors="replace").decode() for cell in ids or ()]
            self.notes.add(f'Wrote "?" for some letters of the IDs: {error}')
        return Block(values, lines, ids, labels, self.file), [texts[at] for at in self.captions]

    def note_rounding(self, values: Array) -> None:
        for column in huge_columns(values):
            at = self.selection.values[column]
            if all(cell.strip().lstrip("-").isdecimal() for cell in self._cells[at]):
                self.notes.add(rounding_note(self.selection.name(at)))

    def _unsettled(self) -> list[int]:
        """Return the columns that would be set aside on the evidence of very few cells."""
        seen = (self._cells.get(at, ()) for at in range(self.width))
        return [at for at, cells in enumerate(seen) if len(cells) < TELLING_CELLS and not holds_numbers(cells)]

    def _why_not(self, at: int) -> str | None:
        cells, heading = self._cells[at], None if self._headings is None else self._headings[at].strip()
        if not cells:
            return columns.EMPTY
        if at == 0 and heading in ("", "Unnamed: 0") and self.width > 1:
            return columns.ROW_NAMES
        coded = at in self._quoted or columns.ID_NAME.fullmatch(heading or "")
        if not holds_numbers(cells) or (coded and has_word(cells)):
            return columns.TEXT
        if self.width == 1:
            return None
        if self._headings and not any(map(str.strip, islice(self._headings, at + 1))):
            return columns.LIKELY_ID  # pandas leaves each level of an index unnamed.
        kind = columns.identifier_kind(heading or "", map(loose_number, cells), self.options)
        # With no header to go by, a count is an ID only in the first column.
        return columns.IDS if kind and heading is None and at == 0 else kind

    def _names_rows(self, at: int) -> bool:
        cells = self._cells[at]
        # A few IDs may read as missing, as Namibia's NA does.
        return len(set(cells)) == len(cells) >= max(2, int(0.9 * self._sampled)) and has_word(cells)

    def _overflows(self, row: Row) -> bool:
        return any(map(str.strip, row.cells[self.width :]))

    def _find_decimal(self, rows: Sequence[Row]) -> None:
        if self.decimal is None:
            places = list(zip(self.selection.values, self.selection.units, strict=True))
            cells = ((line, row[at], unit) for line, row in rows for at, unit in places if at < len(row))
            # Programs that separate cells by semicolons are those of countries where a point may group thousands.
            self.decimal = decimal_mark(f"{self.file}, {self.word}", cells, points_may_group=self.separator == ";")

    def _numbers(self, row: Row, cells: list[str]) -> list[float | None]:
        values = list(map(number, cells, repeat(self.decimal or "."), self.selection.units))
        if None in values:
            raise self._not_a_number(row, self.selection.values[values.index(None)])
        for at, cell, unit, value in zip(self.selection.values, cells, self.selection.units, values, strict=True):
            if lacks_unit(cell, unit, value):
                raise InputError(
                    f'{self._place(row, at)}: {shown(cell)} lacks the "{unit}" that other cells have. '
                    f"Use one unit, or leave the column out with {option('drop', self.selection.name(at))}."
                )
        return values

    def _ragged(self, row: Row) -> InputError:
        count = len(row.cells)
        if self.separator == "\t" and len(" ".join(row.cells).split()) == self.width:
            fix = f"If any run of tabs or spaces parts two cells, pass {option('separator', 'space')}."
        else:
            fix = f"Mend that row; a cell that holds the separator needs quotes. {self._how_to_skip(row)}"
        return InputError(
            f"{self.file}, {self.word} {row.line} has {count} cell{'s' * (count > 1)}, "
            f"but the table has {self.width} columns. {fix}"
        )

    def _not_a_number(self, row: Row, at: int) -> InputError:
        cell, name = row.cells[at].strip(), self.selection.name(at)
        fix = f"Mend the cell, empty it if it is missing, or leave the column out with {option('drop', name)}."
        if number(cell, other := "," if self.decimal != "," else ".") is not None:
            fix += f' The decimal mark was taken to be "{self.decimal}"; {option("decimal", other)} changes that.'
        elif self._headings is None and row.line == self.head[0].line:
            fix += f" If this {self.word} holds the column names, pass {option('header', True)}."
        elif not row.has_number():
            fix = f"Mend the cell, or empty it if it is missing. {self._how_to_skip(row)}"
        return InputError(f"{self._place(row, at)}: {shown(cell)} is not a number. {fix}")

    def _how_to_skip(self, row: Row) -> str:
        """Say how to leave out a row, with any rows of words that follow it."""
        below = (other for other in self.head if other.line > row.line)
        last = max((other.line for other in takewhile(lambda other: not other.has_number(), below)), default=row.line)
        advice = f"To leave it out, pass {self.options.skipping(row.line, last)}"
        if row.line == self.head[0].line:
            return f"{advice}."
        return f"{advice}, or {self.options.skipping(row.line, None)} if the table ends above it."

    def _place(self, row: Row, at: int) -> str:
        return f'{self.file}, {self.word} {row.line}, column "{self.selection.name(at)}"'
