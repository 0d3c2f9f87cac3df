"""Rows of cells, from a text file or a sheet, as chunks of numbers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, repeat

import numpy as np

from isotrope.core.arrays import FLOAT64, Array
from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed
from isotrope.files.columns import EMPTY, distinct_names, numbers_rows, select
from isotrope.files.lines import check_decoded
from isotrope.files.options import ReadOptions
from isotrope.files.reader import Notes, huge_columns, rounding_note
from isotrope.files.tables.cells import Record, common_unit, decimal_mark, filled, holds_numbers, number, plain_numbers
from isotrope.files.tables.foot import foot_start
from isotrope.files.tables.layout import find_layout
from isotrope.files.tables.totals import Captions
from isotrope.sources.block import Block

# A column's kind is judged on about this many cells of the table, which takes some 20 ms.
SAMPLE_CELLS = 20_000
# The fewest rows in that sample, however wide they are.
SAMPLE_ROWS = 12
# So many filled cells with no number among them show that a column is text, not numbers with a stray word.
TELLING_CELLS = 5
# The word that marks a row as a total is looked for in this many of the columns that are not analysed.
CAPTION_COLUMNS = 3


class Table:
    """What the first records of a file show of its layout and columns, and how any of its records become numbers.

    ``later`` returns some filled cells, from anywhere in the file, of columns that are nearly blank at first.
    """

    def __init__(
        self,
        file: str,
        word: str,
        records: Sequence[Record],
        options: ReadOptions,
        points_may_group: bool = False,
        later: Callable[[int, int, list[int]], dict[int, list[str]]] | None = None,
    ) -> None:
        if not (head := list(filter(Record.is_filled, records))):
            raise InputError(f"{file} has no rows of data.")
        self.file, self.word, self._points_may_group = file, word, points_may_group
        layout = find_layout(file, word, head, options.header)
        self.width, self.notes, self._headings = layout.width, Notes(*layout.notes), layout.headings
        self.head = data = head[layout.start :]
        if not data:
            raise InputError(f"{file} has no rows of data.")
        self.first_line = self.top_line = data[0].line
        if layout.headings is not None or self.width == 1:
            # Reading starts at any empty rows above the first filled one.
            above = head[layout.start - 1].line if layout.start else 0
            self.top_line = next(line for line, cells in records if cells and line > above)
        data = data[: foot_start(data, self.width, data)]
        self._sample = data[: max(SAMPLE_ROWS, SAMPLE_CELLS // self.width)]
        self._cells = defaultdict(list, filled(self._sample, range(self.width)))
        self._cells |= filled(data, self._unsettled())
        if later and (unsettled := self._unsettled()):
            self._cells |= later(self.first_line, self.width, unsettled)
        # A row may stop short of the columns that are empty anyway.
        self._needed = max(self._cells, default=0) + 1

        header = None if layout.headings is None else distinct_names(layout.headings)
        check_decoded(file, header or ())
        self.selection = chosen = select(file, header, self.width, options, self._why_not)
        self._needed = max(self._needed, max(chosen.values) + 1, (chosen.id or 0) + 1, (chosen.label or 0) + 1)
        units = tuple(common_unit(self._cells[at]) for at in chosen.values)
        self.selection = replace(chosen, units=units)
        if named := [f"{chosen.name(at)} ({unit})" for at, unit in zip(chosen.values, units, strict=True) if unit]:
            self.notes.add(f"Read the numbers without their units in {listed(named)}.")
        others = sorted(set(range(self.width)).difference(chosen.values))
        worded = (at for at in others if at == 0 or (self._cells[at] and not holds_numbers(self._cells[at])))
        self.captions = list(islice(worded, CAPTION_COLUMNS))
        self.decimal = options.decimal
        self._settle_decimal(self._sample, certain=False)

    def chunk(self, records: Sequence[Record]) -> tuple[Block, Captions]:
        chosen = self.selection
        for line, cells in records:
            if len(cells) < self._needed or (len(cells) > self.width and any(map(str.strip, cells[self.width :]))):
                raise InputError(
                    f"{self.file}, {self.word} {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, "
                    f"but the table has {self.width} columns. "
                    "Mend that row; a cell that holds the separator needs quotes."
                )
        self._settle_decimal(records, certain=True)
        plain = self.decimal != "," and not any(self.selection.units)
        values = np.empty((len(records), len(chosen.values)), FLOAT64)
        for row, record in enumerate(records):
            cells = [record.cells[at] for at in chosen.values]
            values[row] = (plain and plain_numbers(cells)) or self._numbers(record, cells)
        ids, labels = (
            None if at is None else [cells[at].strip() for _, cells in records] for at in (chosen.id, chosen.label)
        )
        check_decoded(self.file, (ids or []) + (labels or []))
        lines = np.array([record.line for record in records], np.int64)
        captions = [[cells[at] if at < len(cells) else "" for _, cells in records] for at in self.captions]
        return Block(values, lines, ids, labels, self.file), captions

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
            return EMPTY
        if at == 0 and heading in ("", "Unnamed: 0") and self.width > 1:
            return "row names"
        if not holds_numbers(cells):
            return "text or dates"
        if self.width > 1 and numbers_rows(heading, (number(cell, ".") for cell in cells)):
            return "row numbers or IDs"
        return None

    def _settle_decimal(self, records: Sequence[Record], certain: bool) -> None:
        """Look for the decimal mark until it is found. A doubt is an error only once no more can be seen."""
        if self.decimal is not None:
            return
        places = list(zip(self.selection.values, self.selection.units, strict=True))
        cells = ((line, row[at], unit) for line, row in records for at, unit in places if at < len(row))
        try:
            self.decimal = decimal_mark(f"{self.file}, {self.word}", cells, self._points_may_group)
        except InputError:
            if certain:
                raise

    def _numbers(self, record: Record, cells: list[str]) -> list[float | None]:
        values = list(map(number, cells, repeat(self.decimal or "."), self.selection.units))
        if None in values:
            raise self._stray(record, self.selection.values[values.index(None)])
        for at, cell, unit, value in zip(self.selection.values, cells, self.selection.units, values, strict=True):
            # Zero is often written bare, and needs no unit.
            if unit not in cell and value and not math.isnan(value):
                raise InputError(
                    f'{self._place(record, at)}: "{cell.strip()[:40]}" lacks the "{unit}" that other cells have. '
                    f"Use one unit, or leave the column out with {option('drop', self.selection.name(at))}."
                )
        return values

    def _stray(self, record: Record, at: int) -> InputError:
        cell, name = record.cells[at].strip(), self.selection.name(at)
        fix = f"Mend the cell, empty it if it is missing, or leave the column out with {option('drop', name)}."
        if number(cell, other := "," if self.decimal != "," else ".") is not None:
            fix = (
                f'The decimal mark was taken to be "{self.decimal}". Mend the cell, or pass {option("decimal", other)}.'
            )
        elif self._headings is None and record.line == self.first_line:
            fix += f" If this {self.word} holds the column names, pass {option('header', True)}."
        return InputError(f'{self._place(record, at)}: "{cell[:40]}" is not a number. {fix}')

    def _place(self, record: Record, at: int) -> str:
        return f'{self.file}, {self.word} {record.line}, column "{self.selection.name(at)}"'
