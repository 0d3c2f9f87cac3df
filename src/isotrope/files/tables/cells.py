"""What the text of a cell means: a number, a missing value or a word."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from isotrope.core.errors import InputError, option

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "missing", "\\n"}
MISSING |= {"?", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
GROUPING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
# Digits are grouped in threes or, in India, in twos before the last three. Fortran's exponent needs its sign,
# since 1D2 is more often a code.
NUMBER = {
    decimal: re.compile(
        rf"[+\-\N{{MINUS SIGN}}]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{GROUPING}]\d{{3}})+"
        rf"|[1-9]\d?(?:,\d\d)+{other}\d{{3}}|\d+)(?:{fraction})?|[{decimal}]\d+)(?:[eE][+-]?\d+|[dD][+-]\d+)?"
        r"|[+-]?(?i:inf|infinity)"
    )
    for decimal, other, fraction in ((".", ",", r"\.\d*"), (",", ".", r",\d+"))
}
PLAIN = {
    decimal: str.maketrans({"\N{MINUS SIGN}": "-", decimal: ".", "d": "e", "D": "e"} | dict.fromkeys(GROUPING + other))
    for decimal, other in ((".", ","), (",", "."))
}
# Full-width digits and signs, as East Asian keyboards type them.
NARROW = {code + 0xFEE0: code for code in range(ord("+"), ord("9") + 1)}
# A number with a currency sign or a unit. An ordinal such as 1st, or a label such as "1. Never", is a word.
WITH_UNIT = re.compile(
    r"[-+]?([$£¥€₹])\s?[-+]?\d[\d.,\s]*"
    r"|[-+]?\d(?:[\d.,]*\d)?\s?([$£¥€₹%‰°]\w?|(?<=\s)[^\W\d]\S{0,7}|(?!(?:st|nd|rd|th)$)[a-zµ]{1,3})"
)
# A measurement beyond what its instrument can detect, such as <0.1.
CENSORED = re.compile(r"[<>≤≥]=?\s?[-+]?[\d.,]+([eE][-+]?\d+)?")
# The first number of a list that the separator has cut up, such as "[0.25".
LIST_START = re.compile(r".*[\[({]\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*")
# A column with at most this many different numbers may be a category, as 1, 2 and "3+" are.
MOST_LEVELS = 12
# Whether a row is data, a header or a note is judged on at most this many columns.
TELLING_COLUMNS = 200
# The decimal mark is settled once this many numbers agree on it.
DECISIVE_VOTES = 100


class Row(NamedTuple):
    """The cells of one row, and the line where it starts."""

    line: int
    cells: list[str]

    def is_filled(self) -> bool:
        return any(map(str.strip, self.cells))

    def has_number(self) -> bool:
        """Say whether there is a number among the cells, or in a very long row among those at either end."""
        first, last = (
            self.cells[:TELLING_COLUMNS],
            self.cells[max(TELLING_COLUMNS, len(self.cells) - TELLING_COLUMNS) :],
        )
        return any(map(is_number, first + last))


def number(cell: str, decimal: str, unit: str = "") -> float | None:
    """Return a cell's value: NaN if it is missing, and None if it is not a number."""
    if unit:
        cell = cell.replace(unit, "", 1) if cell.strip().lower() not in MISSING else ""
    if decimal == "." and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.strip()
    if cell.lower() in MISSING:
        return math.nan
    if cell.startswith("(") and cell.endswith(")") and cell[1].isdigit():
        cell = "-" + cell[1:-1]
    cell = cell if cell.isascii() else cell.translate(NARROW)
    if not NUMBER[decimal].fullmatch(cell):
        return None
    try:
        return float(cell.translate(PLAIN[decimal]))
    except ValueError:
        return None


def loose_number(cell: str) -> float | None:
    """Return a cell's value with either decimal mark and any unit, which is enough to tell the layout."""
    if (value := number(cell, ".")) is not None:
        return value
    unit = _unit(cell)
    return next((value for decimal in ".," if (value := number(cell, decimal, unit)) is not None), None)


def is_number(cell: str) -> bool:
    return (value := loose_number(cell)) is not None and not math.isnan(value)


def is_word(cell: str) -> bool:
    return loose_number(cell) is None


def shown(cell: str) -> str:
    """Quote a cell for a message, with any invisible character spelled out."""
    return '"' + "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in cell.strip()[:40]) + '"'


def is_comment(cells: list[str]) -> bool:
    """Say whether a row is a comment or a code fence. An ID such as #12 is neither."""
    return cells[0] == "#" or cells[0].startswith(("# ", "##", "```", "\x1a"))


def filled(rows: Iterable[Row], columns: Sequence[int]) -> dict[int, list[str]]:
    """Return the cells that are not missing, for each of some columns that has any."""
    by_column = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    found = {}
    for at in filter(range(len(by_column)).__contains__, columns):
        # Plain numbers need no look at each cell, unless one is "nan".
        if (values := plain_numbers(by_column[at])) and not any(map(math.isnan, values)):
            found[at] = list(by_column[at])
        elif cells := [cell for cell in by_column[at] if cell.strip().lower() not in MISSING]:
            found[at] = cells
    return found


def holds_numbers(cells: Sequence[str]) -> bool:
    """Say whether a column is meant to be numeric, so that any word in it is a fault to report."""
    if values := plain_numbers(cells):
        return not all(map(math.isnan, values))
    unit, numbers, words = common_unit(cells), Counter[float](), Counter[str]()
    for cell, count in Counter(cells).items():
        value = number(cell, ".", unit)
        if (value is None and (value := number(cell, ",", unit)) is None) or lacks_unit(cell, unit, value):
            words[cell.strip()] += count
        elif not math.isnan(value):
            numbers[value] += count
    if not words or not numbers:
        return bool(numbers)
    # Words make a category only if there are several. Errors such as #DIV/0!, and values such as <0.1, do not count.
    labels = sum(count for word, count in words.items() if word[0] not in "<#")
    if (
        labels > 1
        and len(numbers) <= MOST_LEVELS
        and numbers.total() + words.total() >= 2 * (len(numbers) + len(words))
    ):
        return False
    return len(numbers) >= len(words) or 2 * words.total() <= numbers.total()


def has_word(cells: Sequence[str]) -> bool:
    """Say whether any cell is more than a number, as the code 207a is."""
    return not plain_numbers(cells) and any(number(cell, ".") is number(cell, ",") is None for cell in set(cells))


def lacks_unit(cell: str, unit: str, value: float | None) -> bool:
    """Say whether a number lacks its column's unit. Zero is often written bare, and needs none."""
    return unit not in cell and bool(value) and value == value


def common_unit(cells: Sequence[str]) -> str:
    """Return the unit or currency sign that most of a column's cells carry, or nothing."""
    if plain_numbers(cells):
        return ""
    units: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        units[_unit(cell)] += count * (cell.strip().lower() not in MISSING)
    return next((unit for unit, count in units.most_common(1) if count > max(1, units.total() / 2)), "")


def plain_numbers(cells: Sequence[str]) -> list[float] | None:
    """Read cells the quick way, if every one is a number as Python would write it."""
    try:
        values = list(map(float, cells))
    except ValueError:
        return None
    return None if "_" in "".join(cells) else values


def _unit(cell: str) -> str:
    match = WITH_UNIT.fullmatch(cell.strip())
    return match[1] or match[2] if match else ""


def decimal_mark(place: str, cells: Iterable[tuple[int, str, str]], points_may_group: bool) -> str | None:
    """Tell the decimal mark from the line, text and unit of some cells. Whole numbers leave it open."""
    votes: Counter[str] = Counter()
    doubtful: dict[str, tuple[int, str]] = {}
    for line, cell, unit in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if number(cell, mark, unit) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
                if votes[marks[0]] == DECISIVE_VOTES:
                    break
            elif marks and cell.strip().lower() not in MISSING:
                doubtful.setdefault("," if "," in cell else ".", (line, cell.strip()))
    if votes:
        return votes.most_common(1)[0][0]
    if "," in doubtful or (doubtful and points_may_group):
        mark = "," if "," in doubtful else "."
        line, cell = doubtful[mark]
        name, other = ("comma", ".") if mark == "," else ("point", ",")
        raise InputError(
            f'{place} {line}: "{cell}" can be read in two ways. Pass {option("decimal", mark)} if its {name} '
            f"is a decimal {name}, or {option('decimal', other)} if it separates thousands."
        )
    return "." if doubtful else None
