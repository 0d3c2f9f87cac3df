"""The rows that readers yield and writers take, and what every reader offers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Protocol

import numpy as np

from isotrope.core.arrays import Array, DType
from isotrope.files.notes import Notes

if TYPE_CHECKING:
    from isotrope.files.columns import Selection

# Large enough to keep BLAS and the parser's threads busy, small enough that a few can be in flight.
CHUNK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file."""

    values: Array
    """Rows by columns, in either memory order, with NaN for an empty cell. It may be read-only."""
    ids: Sequence[str] | None = None
    labels: Sequence[str] | None = None
    path: str = ""
    row_numbers: range | Array = range(0)
    """Where the user finds each row, counted from 1: its line in a text file, or its row in a sheet or array."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Chunk:
        ids, labels = (None if texts is None else texts[rows] for texts in (self.ids, self.labels))
        return Chunk(self.values[rows], ids, labels, self.path, self.row_numbers[rows])

    def without(self, rows: Array) -> Chunk:
        kept = np.ones(len(self), bool)
        kept[rows] = False
        ids, labels = (None if texts is None else list(compress(texts, kept)) for texts in (self.ids, self.labels))
        return Chunk(self.values[kept], ids, labels, self.path, np.asarray(self.row_numbers)[kept])


class Reader(Protocol):
    """One file, whose layout is known and whose columns are chosen."""

    selection: Selection
    dtype: DType
    n_rows: int | None
    estimated_rows: int
    image_shape: tuple[int, ...] | None
    notes: Notes

    def chunks(self) -> Iterator[Chunk]: ...


def rows_per_chunk(n_columns: int, itemsize: int) -> int:
    return max(1, CHUNK_BYTES // (n_columns * itemsize))
