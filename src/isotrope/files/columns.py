"""Which columns of a file are analysed, which are carried along, and which are set aside."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed
from isotrope.files.options import ReadOptions

EMPTY, TEXT, ROW_NAMES, IDS, TIMES = "empty", "text or dates", "row names", "row numbers or IDs", "the time axis"
LIKELY_ID = "likely ID"
# A measurement may count 1, 2, 3 by chance, but hardly this far.
EVIDENT_COUNT = 10
# These may also name a measurement, as NO and obs do, so the values have to count the rows.
COUNTER_NAME = re.compile(r"#|n[or]\.?|obs|index|idx|row(.?(n[or]\.?|num|number))?", re.I)
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|row.?names?|unnamed: 0(\.\d)?|\.\.\.1)|.*[a-z]I[Dd]")
# These only hint at an ID: "pid" is one, and "lipid" is not.
ID_HINT = re.compile(
    r".*id|(.*[ _.-])?(subj(ect)?|patient|participant|case|sample|code|key|(?-i:[Nn]o)\.?|index)", re.I
)
TIME_NAME = re.compile(r"(t|times?|timestamp)([ _.]?[(\[]?(s|sec|seconds|ms|us|µs|ns)[)\]]?)?|seconds", re.I)
# What stands for the missing name of a column of row names, in our reader and in pandas.
_UNNAMED = re.compile(r"column 1|Unnamed: 0|__index_level_0__")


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
    stated_units: tuple[str, ...] = ()
    """The same or, where the cells carry nothing, what a row below the header gives."""

    def name(self, position: int) -> str:
        return self.header[position] if self.header else str(position + 1)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the analysed columns."""
        return tuple(map(self.name, self.values))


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


def identifier_kind(name: str, values: Iterable[float | None], options: ReadOptions) -> str | None:
    """Say whether a numeric column is IDS or TIMES by both its name and its first values, or LIKELY_ID by one."""
    rest = iter(values)
    first = next(rest, None)
    if TIME_NAME.fullmatch(name):
        return (TIMES if options.time_axis else LIKELY_ID) if _rises_evenly([first, *rest]) else None
    if first is None or first % 1 != 0:
        return None
    seen = [first, *rest]
    if ID_NAME.fullmatch(name):
        whole = all(value is not None and value % 1 == 0 for value in seen)
        return IDS if _are_distinct_codes(seen, 2) else LIKELY_ID if whole else None
    if COUNTER_NAME.fullmatch(name) and _counts_rows(seen, 2):
        return IDS
    hinted = ID_HINT.fullmatch(name) and _are_distinct_codes(seen, EVIDENT_COUNT)
    return LIKELY_ID if hinted or _counts_rows(seen, EVIDENT_COUNT) else None


def _rises_evenly(times: Sequence[float | None]) -> bool:
    """Allow for rounding and jitter."""
    if len(times) < EVIDENT_COUNT:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(np.array(times, float))
        return bool((np.abs(steps / steps.mean() - 1) < 0.5).all() and steps[0] > 0)


def _are_distinct_codes(values: Sequence[float | None], fewest: int) -> bool:
    return all(value is not None and value % 1 == 0 for value in values) and len(set(values)) == len(values) >= fewest


def _counts_rows(values: Sequence[float | None], fewest: int) -> bool:
    return len(values) >= fewest and values[0] in (0, 1) and all(b == (a or 0) + 1 for a, b in pairwise(values))


def select(
    file: str,
    header: tuple[str, ...] | None,
    width: int,
    options: ReadOptions,
    why_not: Callable[[int], str | None] | None = None,
    names_rows: Callable[[int], bool] = lambda position: False,
) -> Selection:
    """Choose columns.

    ``why_not`` says what the column at a position holds, if that is not a measurement. A LIKELY_ID is analysed all
    the same, with a note. ``names_rows`` says whether a column of text differs in every row.
    """
    find = _finder(file, header, width)
    id_, label = (None if name is None else find(name) for name in (options.id, options.label))
    dropped = {position for name in options.drop for position in _span(name, find)}
    chosen = [position for name in options.columns for position in _span(name, find) if position not in dropped]
    if len(set(chosen)) < len(chosen):
        raise InputError(f"{option('columns')} names a column of {file} twice.")
    if id_ is None and options.usual_id is not None:
        usual = (at for at, name in enumerate(header or ()) if folded(name) == folded(options.usual_id))
        id_ = next((at for at in usual if at not in dropped and at not in chosen and at != label), None)

    values: Sequence[int] = chosen if options.columns else range(width)
    aside: dict[str, list[int]] = {}
    if why_not or (not options.columns and (dropped or id_ is not None or label is not None)):
        others = sorted(set(range(width)).difference(chosen, dropped, (id_, label)))
        for at in others:
            if why_not and (reason := why_not(at)):
                aside.setdefault(reason, []).append(at)
        left_out = {at for reason, positions in aside.items() if reason != LIKELY_ID for at in positions}
        values = chosen if options.columns else [at for at in others if at not in left_out]
    if id_ is None:
        # Choose the ID to carry. An unnamed column of numbers often just counts the rows, so it comes last.
        unnamed, text = aside.get(ROW_NAMES, []), aside.get(TEXT, [])
        likeliest = chain(
            aside.get(TIMES, ()), filter(names_rows, unnamed), aside.get(IDS, ()), filter(names_rows, text)
        )
        id_ = next(chain(likeliest, unnamed), None)

    def names(positions: Sequence[int]) -> tuple[str, ...]:
        return tuple(header[at] if header else str(at + 1) for at in positions)

    aside = {} if options.columns else aside
    likely = names(aside.pop(LIKELY_ID, ()))
    notes = tuple(f"Set aside as {reason}: {listed(names(positions))}." for reason, positions in aside.items())
    if likely:
        advice = f"If so, pass {option('id', likely[0])} or {option('drop')}."
        notes += (f"Analysed {listed(likely)}, which may only number the rows. {advice}",)
    if not values:
        raise InputError(" ".join([f"{file} has no columns of numbers to analyse.", *notes]))
    id_name = None if id_ is None else header[id_] if header and not _UNNAMED.fullmatch(header[id_]) else "id"
    label_name = None if label is None else header[label] if header else "label"
    return Selection(header, width, values, id_, label, id_name, label_name, notes, names(aside.get(EMPTY, ())))


def _span(name: str, find: Callable[[str], int]) -> range:
    """Return the position of one column, or those of a range such as x1:x9, which includes both ends."""
    try:
        return range(position := find(name), position + 1)
    except InputError:
        if name.count(":") != 1:
            raise
    first, last = (find(end.strip()) for end in name.split(":"))
    return range(first, last + 1) if first <= last else range(first, last - 1, -1)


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
