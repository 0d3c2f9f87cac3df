"""The protocol of a reader, its notes to the user, and the limits on its input, which docs/files.md states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE, Array, DType
from isotrope.core.errors import InputError
from isotrope.sources.block import Block

if TYPE_CHECKING:
    from isotrope.files.columns import Selection

# Large enough to keep BLAS and the parser's threads busy, small enough that a few can be in flight.
CHUNK_BYTES = 16 * 2**20
# A gene-expression table has some 60,000 columns, and a methylation array 930,000.
MAX_TABLE_COLUMNS = 1_000_000
# A row has to fit in memory many times over; this is a colour image of 11 megapixels.
MAX_ARRAY_COLUMNS = 2**25
# Room for the widest table at full precision.
MAX_LINE_BYTES = 32 * 2**20
# A sheet is held whole, at some 150 bytes a cell, whether the cell is filled or not.
MAX_SHEET_CELLS = 10_000_000
# Excel has no more, and the time to load a sheet grows with the square of its width.
MAX_SHEET_COLUMNS = 16_384
# The XML of a sheet with that many cells, once unpacked.
MAX_WORKBOOK_BYTES = 512 * 2**20
# What cannot be streamed is copied once or twice on its way, and should still fit in a laptop.
MAX_HELD_BYTES = 2**30
# The library gives each cell of an SPSS or Stata file as a Python object, of some 40 bytes.
MAX_SURVEY_CELLS = 50_000_000
# A little more than a camera's largest photographs, and under the size at which Pillow warns.
MAX_PIXELS = 2**26
# Real data does not pack this well in HDF5 or Zarr, where chunks that were never written take no room.
MAX_PACKING_RATIO = 10_000

# The files that are read from a folder.
IMAGE_SUFFIXES, PARQUET_SUFFIXES = (".png", ".jpg", ".jpeg"), (".parquet", ".pq")


class Reader(Protocol):
    """One file, whose layout is known and whose columns are chosen."""

    selection: Selection
    dtype: DType
    n_rows: int | None
    estimated_rows: int
    image_shape: tuple[int, ...] | None
    notes: Notes

    def chunks(self) -> Iterator[Block]: ...


def rows_per_chunk(n_columns: int, itemsize: int) -> int:
    return max(1, CHUNK_BYTES // (n_columns * itemsize))


class Notes:
    """Sentences in the order in which they arose. A later pass over the same lines repeats none of them."""

    def __init__(self, *texts: str) -> None:
        self._texts = {text: text for text in texts}
        self._counts: dict[str, tuple[int, str, int]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._texts.values()))

    def add(self, text: str) -> None:
        self._texts[text] = text

    def count(self, template: str, lines: Sequence[int], first: str) -> None:
        """Add rising ``lines`` to a sentence that has places for their {count}, its plural {s}, and the {first}."""
        count, first, reached = self._counts.get(template, (0, first, 0))
        if new := [line for line in lines if line > reached]:
            count += len(new)
            self._counts[template] = count, first, new[-1]
            self._texts[template] = template.format(count=f"{count:,}", s="s" * (count > 1), first=first)


def check_columns(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{name} has more than the limit of {limit:,} columns.")


def huge_columns(values: Array) -> list[int]:
    """Return the columns whose values start past 2 ** 53, where float64 skips whole numbers.

    A column that starts lower and then passes it has a spread that dwarfs the rounding.
    """
    unsure = np.flatnonzero(~(np.abs(values[:1]) < EXACT_WHOLE))
    huge: list[int] = unsure[(np.abs(values[:, unsure]) >= EXACT_WHOLE).any(axis=0)].tolist()
    return huge


def rounding_note(name: str) -> str:
    return (
        f'The whole numbers in "{name}" are rounded to 16 digits. '
        "If they differ only in the last few, subtract a common offset from them."
    )
