"""Where the table begins among the rows of a text file or sheet: what is above it, and its header."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from isotrope.core.errors import InputError, on_command_line, option
from isotrope.files.reader import MAX_TABLE_COLUMNS, check_columns
from isotrope.files.tables.cells import Record, holds_numbers, is_comment, is_number, is_word, reading

# Instruments write up to a few hundred lines of settings above their readings.
TOP_ROWS = 400
# These many rows, at the end of the top ones, show the table's width and which columns are numeric.
BODY_ROWS = 30
# More numeric columns than this would tell no more about which row is the header.
TELLING_COLUMNS = 200
# Fewer rows than this do not show what is usual for a column.
USUAL_ROWS = 10
# One row of data in 60 runs one way by chance across this many columns. Beside a name, rising whole ones need three.
ORDERED_COLUMNS = 5
YEARS = frozenset(range(1800, 2101))


@dataclass(frozen=True)
class Outline:
    headings: list[str] | None
    width: int
    start: int
    """The index of the first record of data."""
    notes: list[str]


def find_layout(file: str, word: str, records: Sequence[Record], header: bool | None) -> Outline:
    """Find the table in a file's first records, none of them empty. ``word`` is "line" or "row"."""
    top = records[:TOP_ROWS]
    body = top[len(top) // 2 :][-BODY_ROWS:]
    width = common_width(top)
    check_columns(file, width, MAX_TABLE_COLUMNS)
    rows = [cells for _, cells in body if len(cells) == width] or [cells for _, cells in top if len(cells) == width]
    columns = list(zip(*rows, strict=True))
    numeric = list(islice((at for at, column in enumerate(columns) if holds_numbers(column)), TELLING_COLUMNS))
    used = next(at + 1 for at in reversed(range(width)) if any(map(str.strip, columns[at])))
    at, start = _header_and_start(top, numeric or list(range(width)[:TELLING_COLUMNS]), used, header)
    notes = []
    if at is None and header is not False:
        if header or _names_are_numbers(file, word, top[start:], numeric):
            at, start = start, start + 1
            notes += [] if header else [f"Took the numbers in {word} {top[at].line} of {file} as column names."]
        elif start and top[start - 1].line + 1 == top[start].line and not is_comment(top[start - 1].cells):
            # Words right above the data may be a header that does not fit, which is refused below.
            at = start - 1
    if skipped := [line for index, (line, _) in enumerate(top[:start]) if index != at]:
        where = f"{word} {skipped[0]}" if len(skipped) == 1 else f"{len(skipped)} {word}s"
        notes.append(f"Skipped {where} of {file}, above the data.")
    if at is None:
        return Outline(None, width, start, notes)

    line, headings = top[at].line, _uncommented(top[at].cells, width)
    names = [cells[0] for _, cells in top[start:]]
    fractional = any(is_number(name) and not name.strip().isdecimal() for name in names)
    if 1 < len(headings) == used - 1 and len(set(names)) == len(names) and not fractional:
        # R leaves out the heading of its row names.
        headings = ["", *headings]
    if len(headings) < used:
        raise InputError(
            f"{file}, {word} {line}: the header names {len(headings)} of {used} columns. Mend it, pass "
            f"{_no_header()} if it is a title, or pass {option('separator')} if the rows were split wrongly."
        )
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    width = max(width, len(headings))
    return Outline(headings + [""] * (width - len(headings)), width, start, notes)


def common_width(records: Sequence[Record]) -> int:
    """Return the usual number of cells in a row that has numbers. Rows count by their cells, so notes do not win."""
    weights: Counter[int] = Counter()
    numeric = [cells for _, cells in records if any(map(is_number, cells[:TELLING_COLUMNS] + cells[-TELLING_COLUMNS:]))]
    for cells in numeric or [cells for _, cells in records]:
        weights[len(cells)] += min(len(cells), USUAL_ROWS)
    return weights.most_common(1)[0][0]


def _header_and_start(
    top: Sequence[Record], numeric: list[int], used: int, header: bool | None
) -> tuple[int | None, int]:
    def count(test: Callable[[str], bool], cells: list[str]) -> int:
        cells = [""] * (used - len(cells) == 1) + cells
        return sum(test(cells[at]) for at in numeric if at < len(cells))

    def is_data(cells: list[str]) -> bool:
        return len(cells) >= used and 2 * count(is_number, cells) > len(numeric) and not is_comment(cells)

    def is_wordy(cells: list[str]) -> bool:
        fits = len(_uncommented(cells, used)) == used if is_comment(cells) else len(cells) >= used - 1
        return fits and 2 * (words := count(is_word, cells)) >= len(numeric) and words > count(is_number, cells)

    def variety(at: int) -> tuple[bool, int]:
        cells = [cell.strip() for cell in _uncommented(top[at].cells, used)]
        return not any(cells[used:]), len(set(cells) - {""})

    solid = next((at for at, record in enumerate(top) if is_data(record.cells)), len(top))
    wordy = [at for at in range(solid) if is_wordy(top[at].cells)]
    if header is False or not wordy:
        return None, next((at for at in range(solid) if not _is_remark(top[at].cells)), min(solid, len(top) - 1))
    # Of the wordy rows since the last empty one, the names are the most varied: groups and units have gaps and repeats.
    at = max((at for at in wordy if top[wordy[-1]].line - top[at].line == wordy[-1] - at), key=variety)
    start = at + 1
    while start < solid < len(top) and _is_units(top[start].cells, numeric):
        start += 1
    return at, start


def _no_header() -> str:
    return option("no_header") if on_command_line() else option("header", False)


def _is_remark(cells: list[str]) -> bool:
    """Say whether a row above a table with no header is a title or a comment, not a row with gaps."""
    return is_comment(cells) or all(is_word(cell) for cell in cells if cell.strip())


def _is_units(cells: list[str], numeric: list[int]) -> bool:
    """Say whether a row below the header gives units or is a rule, as opposed to being data with a stray word."""
    over = [cells[at].strip() for at in numeric if at < len(cells)]
    if any(over) and not "".join(cells).strip("-=: "):
        return True
    words = [cell for cell in over if is_word(cell)]
    if not words or any(map(is_number, over)):
        return False
    bare = len(words) > 1 and len(words) == sum(map(is_word, cells))
    return bare or len(set(words)) > 1 or words[0][0] in "(["


def _uncommented(cells: list[str], width: int) -> list[str]:
    """Take off the "# " that NumPy writes before a header."""
    if cells[0] == "#" and len(cells) == width + 1:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _names_are_numbers(file: str, word: str, records: Sequence[Record], numeric: list[int]) -> bool:
    """Say whether the first row holds years, wavelengths or pandas' 0, 1, 2 as names. Refuse to guess in doubt."""
    line, cells = records[0]
    rows = [row for _, row in records[1 : BODY_ROWS + 1] if len(row) == len(cells)]
    over = [at for at in numeric if at < len(cells) and is_number(cells[at])]
    names = [reading(cells[at]) or 0.0 for at in over]
    steps = [after - before for before, after in pairwise(names)]
    indexed = not cells[0].strip() and all(row[0].strip() for row in rows)
    counts = cells[indexed:] == [str(at) for at in range(len(cells) - indexed)]
    if rows and indexed and counts:
        return True
    if not rows or not steps or min(steps) * max(steps) <= 0:
        return False
    if indexed and 0 not in numeric:
        return True

    years, unlike = all(name in YEARS for name in names), 0
    enough = years or len(rows) >= USUAL_ROWS
    for at, name in zip(over, names, strict=True):
        below = [reading(row[at]) or 0.0 for row in rows if is_number(row[at])] or [name]
        spread = max(below) - min(below)
        far = enough and not min(below) - spread <= name <= max(below) + spread
        unlike += far or (cells[at].strip().isdecimal() and not any(row[at].strip().isdecimal() for row in rows))
    stands_out, even = 2 * unlike > len(over), len(set(steps)) == 1 and (len(steps) >= 3 or (years and steps[0] == 1))
    if words := sum(is_word(cells[at]) for at in numeric if at < len(cells)):
        return words > 1 or stands_out or even
    if stands_out and (counts or (enough and is_word(cells[0]))):
        return True
    if (stands_out and enough) or (even and (enough or is_word(cells[0]))) or _alone_in_order(names, rows, over):
        raise InputError(
            f'{file}, {word} {line}: "{", ".join(cells[:4])[:80]}" could be column names or data. '
            f"Pass {option('header', True)} if they are names, or {_no_header()} if they are data."
        )
    return False


def _alone_in_order(first: list[float], rows: list[list[str]], over: list[int]) -> bool:
    """Say whether a first row that rises or falls, as times and doses do, is unlike most of the rows below it."""
    rising, whole = first[0] < first[1], all(value % 1 == 0 for value in first)
    # Falling fractions are how a correlation matrix often begins.
    if not (rising or whole) or len(first) < (3 if rising and whole and len(over) < len(rows[0]) else ORDERED_COLUMNS):
        return False

    def is_alike(row: list[str]) -> bool:
        values = [reading(row[at]) or 0.0 for at in over if is_number(row[at])]
        return values == sorted(set(values), reverse=not rising)

    return 2 * sum(map(is_alike, rows)) < len(rows)
