"""Going through a table's rows, to keep those that are data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE
from isotrope.files.reader import rows_per_chunk
from isotrope.files.tables.cells import Record
from isotrope.files.tables.empty_rows import EmptyRows
from isotrope.files.tables.foot import foot_start
from isotrope.files.tables.table import Table
from isotrope.files.tables.totals import Captions, Totals
from isotrope.sources.block import Block


class Pass:
    """Takes each block of a table once, in order."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._empty = EmptyRows(table.word, table.width, table.notes)
        self._totals = Totals(table.word, len(table.selection.values), table.notes)

    def of_records(self, records: Iterable[Record], last: bool) -> Block:
        rows = self._empty.without(records)
        return self.of_numbers(*self._table.chunk(self._without_foot(rows) if last else rows), last)

    def of_numbers(self, chunk: Block, captions: Captions, last: bool = False) -> Block:
        chunk = self._totals.without(chunk, captions, last)
        self._empty.note_above(chunk)
        return chunk

    def _without_foot(self, records: Sequence[Record]) -> Sequence[Record]:
        """Leave out the totals and notes that end a file's last records, and say so."""
        table = self._table
        end = foot_start(records, table.width, table.head)
        for line, cells in records[end:]:
            shown = " ".join(" ".join(cells).split())[:40]
            table.notes.add(f'Skipped {table.word} {line} of {table.file}, below the data: "{shown}".')
        return records[:end]


class HeldReader:
    """A table that is read at once and held in memory."""

    def __init__(self, table: Table, records: Sequence[Record]) -> None:
        self._chunk = chunk = Pass(table).of_records((row for row in records if row.line >= table.top_line), last=True)
        self.selection, self.notes = table.selection, table.notes
        if (np.abs(chunk.values) >= EXACT_WHOLE).any():
            try:
                lines = dict(records)
                whole = [[int(lines[line][at]) for at in self.selection.values] for line in chunk.numbers]
                self._chunk = replace(chunk, values=np.array(whole, np.int64))
            except (ValueError, OverflowError):
                table.note_rounding(chunk.values)
        self._chunk.values.flags.writeable = False
        self.dtype = self._chunk.values.dtype
        self.estimated_rows = len(chunk)
        self.n_rows: int | None = len(chunk)
        self.image_shape: tuple[int, ...] | None = None

    def chunks(self) -> Iterator[Block]:
        size = rows_per_chunk(len(self.selection.values), self.dtype.itemsize)
        return (self._chunk[start : start + size] for start in range(0, len(self._chunk), size))
