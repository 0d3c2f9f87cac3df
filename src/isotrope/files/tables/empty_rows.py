"""The rows with nothing in them, which are skipped, and counted where they lie inside the data."""

from __future__ import annotations

from collections.abc import Iterable

from isotrope.files.reader import Notes
from isotrope.files.tables.cells import Record
from isotrope.sources.block import Block

_NOTE = "Skipped {count} empty row{s} inside the data of {first}. To keep a row as missing values, write NA in it."


class EmptyRows:
    """One pass over a table, whose lines have the name ``word``."""

    def __init__(self, word: str, width: int, notes: Notes) -> None:
        self._word, self._width, self._notes = word, width, notes
        self._waiting: list[int] = []

    def without(self, records: Iterable[Record]) -> list[Record]:
        """Return the rows of data. In a lone column, "" is one: that is how pandas writes a missing value."""
        kept = []
        for record in records:
            if record.is_filled() or len(record.cells) == self._width == 1:
                kept.append(record)
            # A blank line cannot stand for a row of several cells.
            elif record.cells or self._width == 1:
                self._waiting.append(record.line)
        return kept

    def note_above(self, chunk: Block) -> None:
        """Count those above a chunk's last row. The rest may yet prove to be padding at the foot."""
        if len(chunk) and (inside := [line for line in self._waiting if line < chunk.numbers[-1]]):
            self._notes.count(_NOTE, inside, f"{chunk.path} (first: {self._word} {inside[0]})")
            del self._waiting[: len(inside)]
