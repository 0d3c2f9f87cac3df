"""Rows that add up other rows: subtotals among the data, and an unlabelled sum at the end."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from isotrope.core.arrays import Array, Vector
from isotrope.files.reader import Notes
from isotrope.files.tables.foot import SUMMARY
from isotrope.sources.block import Block

# The cells of a chunk in each of the columns that could say "Total".
Captions = Sequence[Sequence[str]]

# Every summary's caption has one of these in it. Looking for them is many times quicker than matching each cell.
STEMS = ("tota", "sum", "mean", "average", "median", "dev", "gesamt", "итого", "计", "計")
# As in "Adelie Total" and "Total 2019".
OF_A_GROUP = re.compile(r"(sub[ -]?)?totals?\b.*|.*\b(sub[ -]?)?total", re.I)
# Published figures are rounded after they are added. A spreadsheet rounds far less, which a bare sum has to show.
CAPTIONED_TOLERANCE, BARE_TOLERANCE = 1e-3, 1e-6
# Among fewer rows than this, the last may be the sum of the others by chance.
SUMMED_ROWS = 4

_SKIPPED = "Skipped {count} row{s} of subtotals in {first}."
_KEPT = "Kept {count} row{s} named like a summary in {first}. Delete any that is not data."


class Totals:
    """One pass over a table of ``width`` analysed columns, whose lines have the name ``word``."""

    def __init__(self, word: str, width: int, notes: Notes) -> None:
        self._word, self._notes = word, notes
        self._all, self._rows = np.zeros(width), 0
        # The rows since the last caption, and whether that one was skipped.
        self._group, self._group_rows, self._after_total = np.zeros(width), 0, False
        # Captioned rows that added up, less those that did not.
        self._trust = 0

    @np.errstate(all="ignore")
    def without(self, chunk: Block, captions: Captions, last: bool) -> Block:
        """Return a chunk less its totals. Every chunk has to come through here, in order."""
        if named := _named(captions):
            chunk = self._without_subtotals(chunk, named)
        sums = _sums(chunk.values)
        if not named:
            self._group, self._group_rows = self._group + sums, self._group_rows + len(chunk)
        if last and len(chunk) and self._rows + len(chunk) > SUMMED_ROWS and _ends_in_sum(chunk.values, self._all):
            line = chunk.numbers[-1]
            self._notes.add(f"Skipped {self._word} {line} of {chunk.path}, which is the sum of those above it.")
            return chunk[:-1]
        self._all, self._rows = self._all + sums, self._rows + len(chunk)
        return chunk

    def _without_subtotals(self, chunk: Block, named: dict[int, str]) -> Block:
        rows = np.array(sorted(named))
        others = np.vstack([self._group, chunk.values, np.zeros_like(self._group)])
        others[np.isnan(others)] = others[rows + 1] = 0
        sums = np.add.reduceat(others, np.append(0, rows + 2))
        sizes = np.diff(rows, prepend=-1 - self._group_rows, append=len(chunk)) - 1
        self._group, self._group_rows, sums, sizes = sums[-1], sizes[-1], sums[:-1], sizes[:-1]

        # A subtotal may leave some columns empty, and hold a mean or a rate in others.
        given = np.abs(values := chunk.values[rows]) > 0
        agreeing = (given & np.isclose(values, sums, rtol=CAPTIONED_TOLERANCE, atol=0)).sum(axis=1)
        adds_up = (agreeing > 0) & (2 * agreeing >= given.sum(axis=1))
        # Where "total" is a category, a row adds up now and then by chance, and most do not.
        self._trust += int(np.sum(adds_up & (sizes > 1)) - np.sum(~adds_up & (sizes > 0)))
        skipped = adds_up & (self._trust > 0)
        for at in np.flatnonzero(sizes == 0):  # Straight after a total comes a grander one, or a mean.
            skipped[at] = skipped[at - 1] if at else self._after_total
        self._after_total = skipped[-1]

        for note, some in ((_SKIPPED, rows[skipped]), (_KEPT, rows[~skipped])):
            if lines := np.asarray(chunk.numbers)[some].tolist():
                self._notes.count(
                    note, lines, f'{chunk.path} (first: {self._word} {lines[0]}, "{named[some[0]][:40]}")'
                )
        return chunk.without(rows[skipped])


def _named(captions: Captions) -> dict[int, str]:
    """Return the rows that are named like a summary, with those names."""
    named: dict[int, str] = {}
    for cells in captions:
        if any(map("\n".join(cells).lower().__contains__, STEMS)):
            found = {
                cell for cell in set(cells) if SUMMARY.fullmatch(cell.strip()) or OF_A_GROUP.fullmatch(cell.strip())
            }
            # What nearly every row says is no caption: a table of totals by year is data.
            rows = {row: cell.strip() for row, cell in enumerate(cells) if cell in found}
            named |= rows if 2 * len(rows) <= len(cells) + 1 else {}
    return named


def _sums(values: Array) -> Vector:
    sums = values.sum(axis=0)
    return np.nansum(values, axis=0) if np.isnan(sums).any() else sums


def _ends_in_sum(values: Array, earlier: Vector) -> bool:
    last, given = values[-1], np.isfinite(values[-1])
    # Small whole numbers of either sign add up by chance, but then the row looks like any other.
    towers = (np.abs(last) > np.fmax.reduce(np.abs(values[:-1]), initial=0)).sum() >= 2
    return bool(towers and np.allclose(last[given], (earlier + _sums(values[:-1]))[given], rtol=BARE_TOLERANCE, atol=0))
