"""Which of a table's rows are data: not the empty ones, the totals, or the notes at the foot."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE, Array, Vector
from isotrope.core.errors import InputError, option
from isotrope.files.lines import is_among
from isotrope.files.reader import rows_per_chunk
from isotrope.files.tables.cells import Row, shown
from isotrope.files.tables.layout import SUMMARY, foot_start
from isotrope.files.tables.parser import Captions, TableParser
from isotrope.sources.block import Block

# Every summary's caption has one of these in it. Looking for them is many times quicker than matching each cell.
STEMS = ("tota", "sum", "mean", "average", "median", "dev", "gesamt", "итого", "计", "計")
# As in "Adelie Total" and "Total 2019".
GROUP_TOTAL = re.compile(r"(sub[ -]?)?totals?\b.*|.*\b(sub[ -]?)?total", re.I)
# Published figures are rounded after they are added. A row with no caption has to add up far more closely.
CAPTIONED_TOLERANCE, BARE_TOLERANCE = 1e-3, 1e-6
# Among fewer rows than this, the last is too often the sum of the others by chance.
SUMMED_ROWS = 4

_EMPTY = "Skipped {count} empty row{s} inside the data of {first}. To keep a row as missing values, write NA in it."
_SKIPPED = "Skipped {count} row{s} of subtotals in {first}."
_KEPT = "Kept {count} row{s} named like a summary in {first}. Delete any that is not data."


class RowFilter:
    """One pass over a table. Every block has to come through here, in order."""

    def __init__(self, parser: TableParser) -> None:
        self._parser, self._empty_lines = parser, list[int]()
        zeros = np.zeros(len(parser.selection.values))
        # The sums and counts of all the data so far, and of the rows since the last summary.
        self._sums, self._count, self._group_sums, self._group_count = zeros, 0, zeros, 0
        self._after_total = False
        # How many rows that are named as totals have added up, less how many have not.
        self._balance = 0

    def from_rows(self, rows: Iterable[Row], last: bool) -> Block:
        """Return the data among some rows of cells."""
        parser, kept = self._parser, []
        for row in rows:
            # In a lone column, "" is a row: that is how pandas writes a missing value.
            if row.is_filled() or len(row.cells) == parser.width == 1:
                kept.append(row)
            elif row.cells or parser.width == 1:
                self._empty_lines.append(row.line)
        end = foot_start(kept, parser.width, parser.head, parser.options.keep_totals) if last else len(kept)
        if foot := kept[end:]:
            lines = f"{parser.word} {foot[0].line}" + f" and {len(foot) - 1:,} more" * (len(foot) > 1)
            text = shown(" ".join(" ".join(foot[0].cells).split()))
            parser.notes.add(f"Skipped {lines} of {parser.file}, below the data: {text}.")
        return self.from_block(*parser.parse(kept[:end]), last)

    def from_block(self, block: Block, captions: Captions, last: bool = False) -> Block:
        """Return the data among rows that are parsed already."""
        if not self._parser.options.keep_totals:
            block = self._without_totals(block, captions, last)
        # An empty row is reported only once data follows it. At the foot it is mere padding.
        if len(block) and (above := [line for line in self._empty_lines if line < block.numbers[-1]]):
            del self._empty_lines[: len(above)]
            if inside := np.array(above)[~is_among(np.array(above), self._parser.options.skipped_lines)].tolist():
                self._parser.notes.count(_EMPTY, inside, f"{block.path} (first: {self._parser.word} {inside[0]})")
        return block

    @np.errstate(all="ignore")
    def _without_totals(self, block: Block, captions: Captions, last: bool) -> Block:
        if named := _summary_rows(captions):
            block = self._without_subtotals(block, named)
        if last and len(block) and self._count + len(block) > SUMMED_ROWS and _ends_in_sum(block.values, self._sums):
            parser, line = self._parser, int(block.numbers[-1])
            raise InputError(
                f"{parser.file}, {parser.word} {line} is the sum of the rows above it, but is not labelled as a total. "
                f"Pass {parser.options.skipping(line, line)} if it is one, "
                f"or {option('keep_totals', True)} if it is data."
            )
        sums = _column_sums(block.values)
        self._sums, self._count = self._sums + sums, self._count + len(block)
        if not named:
            self._group_sums, self._group_count = self._group_sums + sums, self._group_count + len(block)
        return block

    def _without_subtotals(self, block: Block, named: dict[int, str]) -> Block:
        """Leave out each named row that adds up the rows since the one before, and note the others."""
        rows = np.array(sorted(named))
        others = np.vstack([self._group_sums, block.values, np.zeros_like(self._group_sums)])
        others[np.isnan(others)] = others[rows + 1] = 0
        sums = np.add.reduceat(others, np.append(0, rows + 2))
        sizes = np.diff(rows, prepend=-1 - self._group_count, append=len(block)) - 1
        self._group_sums, self._group_count, sums, sizes = sums[-1], sizes[-1], sums[:-1], sizes[:-1]

        adds_up = _mostly_equal(block.values[rows], sums, CAPTIONED_TOLERANCE)
        # Where "total" is a category, a row adds up now and then by chance, and most do not.
        self._balance += int(np.sum(adds_up & (sizes > 1))) - int(np.sum(~adds_up & (sizes > 0)))
        skipped = adds_up & (self._balance > 0)
        for at in np.flatnonzero(sizes == 0):  # A summary straight after a total is a grand total or a mean.
            skipped[at] = skipped[at - 1] if at else self._after_total
        self._after_total = skipped[-1]

        # A name that repeats, as the rating "Average" does, is a category unless its rows are their groups' means.
        averages = _mostly_equal(block.values[rows], sums / sizes[:, None], 10 * CAPTIONED_TOLERANCE)
        repeats = Counter(named.values())
        doubtful = np.array([repeats[named[row]] == 1 or bool(GROUP_TOTAL.fullmatch(named[row])) for row in rows])
        doubtful |= 2 * averages.sum() > len(rows)
        for note, some in ((_SKIPPED, rows[skipped]), (_KEPT, rows[~skipped & doubtful])):
            if lines := np.asarray(block.numbers)[some].tolist():
                first = f"{block.path} (first: {self._parser.word} {lines[0]}, {shown(named[some[0]])})"
                self._parser.notes.count(note, lines, first)
        return block.without(rows[skipped])


class HeldReader:
    """A table that is read at once and held in memory: some ``rows`` of cells, or ``blocks`` that are made already."""

    def __init__(self, parser: TableParser, rows: Sequence[Row], blocks: Sequence[Block] = ()) -> None:
        self.selection, self.notes = parser.selection, parser.notes
        if not blocks:
            block = RowFilter(parser).from_rows((row for row in rows if row.line >= parser.top_line), last=True)
            blocks = [_with_exact_integers(block, dict(rows), parser.selection.values)]
        for block in blocks:
            block.values.flags.writeable = False
            if block.values.dtype.kind == "f":
                parser.note_rounding(block.values)
        self._blocks, self.dtype = blocks, blocks[0].values.dtype
        self.estimated_rows = sum(map(len, blocks))
        self.n_rows: int | None = self.estimated_rows
        self.image_shape: tuple[int, ...] | None = None

    def chunks(self) -> Iterator[Block]:
        size = rows_per_chunk(len(self.selection.values), self.dtype.itemsize)
        return (block[start : start + size] for block in self._blocks for start in range(0, len(block), size))


def _with_exact_integers(block: Block, cells: dict[int, list[str]], columns: Sequence[int]) -> Block:
    """Read a table of whole numbers again as int64, if float64 would round some of them."""
    if (np.abs(block.values) >= EXACT_WHOLE).any():
        with suppress(ValueError, OverflowError):
            whole = [[int(cells[line][at]) for at in columns] for line in block.numbers]
            return replace(block, values=np.array(whole, np.int64))
    return block


def _summary_rows(captions: Captions) -> dict[int, str]:
    """Return the rows that are named like a summary, with those names."""
    named: dict[int, str] = {}
    for cells in captions:
        if any(map("\n".join(cells).lower().__contains__, STEMS)):
            found = {
                cell for cell in set(cells) if SUMMARY.fullmatch(cell.strip()) or GROUP_TOTAL.fullmatch(cell.strip())
            }
            rows = {row: cell.strip() for row, cell in enumerate(cells) if cell in found}
            # Where most rows are named so, as in a table of totals by year, they are the data.
            named |= rows if 2 * len(rows) <= len(cells) + 1 else {}
    return named


def _mostly_equal(values: Array, expected: Array, tolerance: float) -> Array:
    """Say of each row whether half its values agree. A summary may leave columns empty, or hold rates in them."""
    given = np.abs(values) > 0
    agreeing = (given & np.isclose(values, expected, rtol=tolerance, atol=0)).sum(axis=1)
    return (agreeing > 0) & (2 * agreeing >= given.sum(axis=1))


def _column_sums(values: Array) -> Vector:
    sums = values.sum(axis=0)
    return np.nansum(values, axis=0) if np.isnan(sums).any() else sums


def _ends_in_sum(values: Array, earlier: Vector) -> bool:
    last, given = values[-1], np.isfinite(values[-1])
    # Small whole numbers of either sign add up by chance, but then the last row is no larger than the others.
    stands_out = (np.abs(last) > np.fmax.reduce(np.abs(values[:-1]), initial=0)).sum() >= 2
    sums = earlier + _column_sums(values[:-1])
    return bool(stands_out and np.allclose(last[given], sums[given], rtol=BARE_TOLERANCE, atol=0))
