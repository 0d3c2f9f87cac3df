"""A fitted model in words and small tables: plain text for a terminal, and HTML for a notebook or a report."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from isotrope.core.arrays import Matrix, Vector

# A longer table shows its head and its last row.
_ROWS_SHOWN = 12


@dataclass(frozen=True)
class TextTable:
    """Cells that are already formatted. The first column names the rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def shortened(cls, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> TextTable:
        if len(rows) > _ROWS_SHOWN:
            rows = [*rows[: _ROWS_SHOWN - 2], ["...", *[""] * (len(header) - 1)], rows[-1]]
        return cls(title, header, rows)

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(_display_width, column)) for column in zip(*lines, strict=True)]

        def padded(line: Sequence[str]) -> str:
            gaps = [" " * (width - _display_width(cell)) for cell, width in zip(line, widths, strict=True)]
            return "  ".join([line[0] + gaps[0], *map(str.__add__, gaps[1:], line[1:])]).rstrip()

        return "\n".join([self.title, *map(padded, lines)])

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(row(cells, "td") for cells in self.rows)
        head = f"<caption>{escape(self.title)}</caption><thead>{row(self.header, 'th')}</thead>"
        return f"<table>{head}<tbody>{body}</tbody></table>"


def variance_table(names: Sequence[str], variances: Vector, shares: Vector, style: str) -> TextTable:
    rows = [
        [name, format(variance, style), f"{share:.2%}", f"{total:.2%}"]
        for name, variance, share, total in zip(names, variances, shares, shares.cumsum(), strict=True)
    ]
    return TextTable.shortened("Variance explained", ["", "variance", "share", "cumulative"], rows)


def correlation_table(title: str, names: Sequence[str], matrix: Matrix) -> list[TextTable]:
    """Return the table of the first few correlations, or none if they would all show as zero."""
    names, matrix = names[:_ROWS_SHOWN], matrix[:_ROWS_SHOWN, :_ROWS_SHOWN]
    rows = [[name, *(f"{value:z.3f}" for value in row)] for name, row in zip(names, matrix, strict=True)]
    return [TextTable(title, ["", *names], rows)] if np.triu(matrix, 1).round(3).any() else []


def _display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


class Summary(str):
    """The text itself, which keeps its parts for other renderings."""

    headline: str
    facts: tuple[str, ...]
    tables: tuple[TextTable, ...]

    def __new__(cls, headline: str, facts: Iterable[str] = (), tables: Iterable[TextTable] = ()) -> Summary:
        facts, tables = tuple(facts), tuple(tables)
        self = super().__new__(cls, "\n\n".join(["\n".join([headline, *facts]), *(table.text() for table in tables)]))
        self.headline, self.facts, self.tables = headline, facts, tables
        return self

    def __getnewargs__(self) -> Any:
        return self.headline, self.facts, self.tables

    def __repr__(self) -> str:
        return str.__str__(self)

    def _repr_html_(self) -> str:
        facts = "".join(f"<br>{escape(fact)}" for fact in self.facts)
        # The classes keep a notebook from typesetting names such as $x$.
        head = f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(self.headline)}</strong>{facts}</p>'
        return head + "".join(table.html() for table in self.tables) + "</div>"
