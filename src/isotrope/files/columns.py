"""Which columns of a file are analysed, which are carried along, and which are set aside."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed
from isotrope.files.options import ReadOptions

# A measurement may count 1, 2, 3 by chance, but hardly this far.
EVIDENT_COUNT = 10
EMPTY = "empty"
INDEX_NAME = re.compile(
    r"#|n[or]\.?|obs|index|idx|row(.?(n[or]\.?|num|number|names?))?|unnamed: 0(\.\d)?|\.\.\.1", re.I
)
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z]I[Dd]")


@dataclass(frozen=True)
class Selection:
    """Positions among a file's columns. ``header`` names them all, where the file does."""

    header: tuple[str, ...] | None
    width: int
    values: Sequence[int]
    id: int | None = None
    label: int | None = None
    id_name: str | None = None
    label_name: str | None = None
    notes: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    """What the cells of each analysed column carry beside the number, where the format allows that."""

    def name(self, position: int) -> str:
        return self.header[position] if self.header else str(position + 1)


def folded(name: str) -> str:
    """Return what is left of a name without its letter case, spacing and way of storing accents."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def distinct_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Name a blank heading by its position, and number the repeats of any other."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(cells, 1):
        name = stem = " ".join(cell.split()) or f"column {position}"
        while name in names:
            repeats[stem] += 1
            name = f"{stem} ({repeats[stem] + 1})"
        names[name] = None
    return tuple(names)


def numbers_rows(heading: str | None, values: Iterable[float | None]) -> bool:
    """Say whether a column's first values evidently number or identify the rows."""
    named = heading is not None and bool(INDEX_NAME.fullmatch(heading) or ID_NAME.fullmatch(heading))
    seen: set[float] = set()
    for at, value in enumerate(values):
        if value is None or value % 1 != 0 or value in seen:
            return False
        if not named and not (value - 1 in seen or (at == 0 and value in (0, 1))):
            return False
        seen.add(value)
    return len(seen) >= (2 if named else EVIDENT_COUNT)


def select(
    file: str,
    header: tuple[str, ...] | None,
    width: int,
    options: ReadOptions,
    why_not: Callable[[int], str | None] | None = None,
) -> Selection:
    """Choose columns. ``why_not`` says what the column at a position holds, if that is not a measurement."""
    find = _finder(file, header, width)
    id_, label = (None if name is None else find(name) for name in (options.id, options.label))
    dropped = {find(name) for name in options.drop}
    aside: dict[str, list[str]] = {}
    values: Sequence[int]
    if options.columns:
        values = [position for position in map(find, options.columns) if position not in dropped]
        if len(set(values)) < len(values):
            raise InputError(f"{option('columns')} names a column of {file} twice.")
    elif why_not is None and not dropped and id_ is None and label is None:
        values = range(width)
    else:
        values = []
        for position in sorted(set(range(width)) - dropped - {id_, label}):
            if why_not and (reason := why_not(position)):
                aside.setdefault(reason, []).append(header[position] if header else str(position + 1))
            else:
                values.append(position)
    notes = tuple(f"Set aside as {reason}: {listed(names)}." for reason, names in aside.items())
    if not values:
        raise InputError(" ".join([f"{file} has no columns of numbers to analyse.", *notes]))
    id_name = None if id_ is None else header[id_] if header else "id"
    label_name = None if label is None else header[label] if header else "label"
    return Selection(header, width, values, id_, label, id_name, label_name, notes, tuple(aside.get(EMPTY, ())))


def _finder(file: str, header: tuple[str, ...] | None, width: int) -> Callable[[str], int]:
    exact = {name: position for position, name in enumerate(header or ())}
    loose: dict[str, list[int]] = {}

    def find(name: str) -> int:
        if name in exact:
            return exact[name]
        if not loose:
            for heading, position in exact.items():
                loose.setdefault(folded(heading), []).append(position)
        if len(alike := loose.get(folded(name), [])) == 1:
            return alike[0]
        # Where headings are numbers themselves, a number that is not among them is a mistake, not a position.
        if name.isdecimal() and 1 <= int(name) <= width and not any(map(str.isdecimal, exact)):
            return int(name) - 1
        if not header:
            raise InputError(
                f'{file} has no column "{name}". Its columns have no names; give a position from 1 to {width}.'
            )
        from difflib import get_close_matches

        guess = "".join(
            f' Did you mean "{header[loose[near][0]]}"?' for near in get_close_matches(folded(name), loose, 1, 0.8)
        )
        raise InputError(f'{file} has no column "{name}".{guess} Its columns are {listed(header)}.')

    return find
