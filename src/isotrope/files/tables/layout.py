"""Where the table lies among the rows of a text file or sheet: its header, and what is above and below it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from isotrope.core.errors import InputError, on_command_line, option
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_TABLE_COLUMNS, check_columns
from isotrope.files.tables.cells import (
    CENSORED,
    TELLING_COLUMNS,
    Row,
    common_unit,
    holds_numbers,
    is_comment,
    is_number,
    is_word,
    loose_number,
)

# Instruments write up to a few hundred lines of settings above their readings.
TOP_ROWS = 400
# The last so many of those rows show which columns are numeric.
BODY_ROWS = 30
# Fewer rows than this do not show what is usual for a column.
USUAL_ROWS = 10
# A first row of this many numbers that only rise or only fall may be names. By chance, 1 row in 60 does so.
ORDERED_COLUMNS = 5
# Fewer rows than this that grow by a cell each are more likely a fault than a triangle.
TRIANGLE_ROWS = 3
YEARS = frozenset(range(1800, 2101))
SUMMARY = re.compile(
    r"((grand|sub|overall) ?)?(totals?|sum|mean|average|median|st\.? ?dev)\W*|totals?\b.*:|"
    r"summe|gesamt|totale|totaal|итого|合计|总计|合計",
    re.I,
)
# These are also codes of places and products, so they name a summary only below another.
DEVIATIONS = ("sd", "std", "se")


@dataclass(frozen=True)
class TableLayout:
    headings: list[str] | None
    width: int
    start: int
    """The index of the first row of data."""
    notes: list[str]
    units: Sequence[str] = ()
    """The row of units below the header, if there is one."""


def find_layout(file: str, word: str, filled_rows: Sequence[Row], options: ReadOptions) -> TableLayout:
    """Find the table in a file's first rows. ``word`` is what messages call one: "line" or "row"."""
    top, header = filled_rows[:TOP_ROWS], options.header
    width = common_width(top)
    check_columns(file, width, MAX_TABLE_COLUMNS)
    fitting = [row for row in top if len(row.cells) == width]
    body = [row for row in fitting if row.has_number()] or fitting
    columns = list(zip(*(cells for _, cells in body[len(body) // 2 :][-BODY_ROWS:]), strict=True))
    numeric = list(islice((at for at, column in enumerate(columns) if holds_numbers(column)), TELLING_COLUMNS))
    used = next(at + 1 for at in reversed(range(width)) if any(map(str.strip, columns[at])))
    at, start = _header_and_start(top, numeric or list(range(width)[:TELLING_COLUMNS]), used, header)
    if any(lines.start == 1 for lines in options.skipped_lines) and (at is not None or start or header):
        # The caller has said where the table begins, so nothing more is a title.
        at, start = (None, 0) if header is False else (0, start if at == 0 else 1)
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
        if header is None and is_word(top[start].cells[0]):
            notes.append(
                f"Read {word} {top[start].line} of {file} as data. "
                f"If it has the column names, pass {option('header', True)}."
            )
        return TableLayout(None, width, start, notes)

    line, headings = top[at].line, _uncommented(top[at].cells, width)
    names = [cells[0] for _, cells in top[start:]]
    fractional = any(is_number(name) and not name.strip().isdecimal() for name in names)
    if 1 < len(headings) == used - 1 and (0 not in numeric or (len(set(names)) == len(names) and not fractional)):
        # R leaves out the heading of its row names.
        headings = ["", *headings]
    if len(headings) < used:
        raise InputError(
            f"{file}, {word} {line}: the header names {len(headings)} of {used} columns. Mend it, leave it out with "
            f"{options.skipping(line, line)}, or pass {option('separator')} if the rows were split wrongly."
        )
    while len(headings) > width and not headings[-1].strip():
        headings = headings[:-1]
    width = max(width, len(headings))
    units = next((cells for _, cells in top[at + 1 : start] if not _is_rule(cells)), [])
    units = [""] * (len(units) == used - 1 and not headings[0]) + [cell.strip("()[] \t") for cell in units]
    return TableLayout(headings + [""] * (width - len(headings)), width, start, notes, units)


def with_triangle_padded(rows: list[Row]) -> list[Row]:
    """Add the empty cells that a lower triangle lacks as people type it, with one more cell in each row."""
    filled = list(filter(Row.has_number, rows))
    end = max(range(len(filled)), key=lambda at: (len(filled[at].cells), at), default=0)
    start = end
    while start and len(filled[start - 1].cells) == len(filled[start].cells) - 1:
        start -= 1
    if end - start + 1 < TRIANGLE_ROWS or len(filled[start].cells) > 2:  # The first row is a number, perhaps named.
        return rows
    width = len(filled[end].cells)
    padded = {line: cells + [""] * (width - len(cells)) for line, cells in filled[start:end]}
    return [Row(line, padded.get(line, cells)) for line, cells in rows]


def foot_start(rows: Sequence[Row], width: int, head: Sequence[Row], keep_totals: bool) -> int:
    """Return the index among a file's last rows where notes and labelled totals begin. ``head`` has its first rows."""
    for end in range(len(rows), 0, -1):
        line, cells = row = rows[end - 1]
        at, first = next(((at, cell.strip()) for at, cell in enumerate(cells) if cell.strip()), (0, ""))
        above = rows[max(0, end - 2)]
        if width > 1 and is_word(first) and not row.has_number():
            alone = sum(bool(cell.strip()) for cell in cells) == 1
            set_off = line > above.line + 1 or ":" in first or first[0] in "*#"
            if len(cells) != width or (alone and set_off):
                continue
        if is_comment(cells) and not (len(cells) == width and row.has_number()):
            continue
        labels = [first, *above.cells[at : at + 1]] if first.lower() in DEVIATIONS else [first]
        if keep_totals or width == 1 or not any(SUMMARY.fullmatch(label.strip()) for label in labels):
            return end
        # A word that labels other rows too is a category, not a total.
        if any(other.cells[at : at + 1] == [cells[at]] for other in (*head, above) if other.line != line):
            return end
    return 0


def common_width(rows: Sequence[Row]) -> int:
    """Return the usual number of cells in a row that has numbers. Short rows, such as notes, weigh less."""
    weights: Counter[int] = Counter()
    for _, cells in list(filter(Row.has_number, rows)) or rows:
        weights[len(cells)] += min(len(cells), USUAL_ROWS)
    return weights.most_common(1)[0][0]


def _header_and_start(top: Sequence[Row], numeric: list[int], used: int, header: bool | None) -> tuple[int | None, int]:
    """Return the index of a header of words, if there is one, and that of the first row of data."""

    def count(test: Callable[[str], bool], cells: list[str]) -> int:
        cells = [""] * (used - len(cells) == 1) + cells
        return sum(test(cells[at]) for at in numeric if at < len(cells))

    def is_data(cells: list[str]) -> bool:
        return len(cells) >= used and 2 * count(is_number, cells) > len(numeric) and not is_comment(cells)

    def is_wordy(cells: list[str]) -> bool:
        fits = len(_uncommented(cells, used)) == used if is_comment(cells) else len(cells) >= used - 1
        return fits and 2 * (words := count(is_word, cells)) >= len(numeric) and words > count(is_number, cells)

    def variety(at: int) -> tuple[bool, int, int]:
        cells = [cell.strip() for cell in _uncommented(top[at].cells, used)]
        return not any(cells[used:]), len(set(cells) - {""}), sum(map(bool, cells))

    first_data = next((at for at, row in enumerate(top) if is_data(row.cells)), len(top))
    wordy = [at for at in range(first_data) if is_wordy(top[at].cells)]
    if header is False or not wordy:
        return None, next(
            (at for at in range(first_data) if not _is_remark(top[at].cells)), min(first_data, len(top) - 1)
        )
    # The header is in the last unbroken run of wordy rows. It is the most varied, as groups and units repeat.
    run = [at for back, at in enumerate(reversed(wordy)) if top[at].line == top[wordy[-1]].line - back]
    at = max(reversed(run), key=variety)
    start = at + 1
    while start < first_data < len(top) and _is_units(top[start].cells, numeric):
        start += 1
    return at, start


def _is_remark(cells: list[str]) -> bool:
    """Say whether a row above a table with no header is a title or a comment, not a row with gaps."""
    return is_comment(cells) or all(is_word(cell) for cell in cells if cell.strip())


def _is_rule(cells: list[str]) -> bool:
    return not "".join(cells).strip("-=: ")


def _is_units(cells: list[str], numeric: list[int]) -> bool:
    """Say whether a row below the header gives units or is a rule, as opposed to being data with a stray word."""
    over = [cells[at].strip() for at in numeric if at < len(cells)]
    if any(over) and _is_rule(cells):
        return True
    words = [cell for cell in over if is_word(cell)]
    if not words or any(map(is_number, over)) or any(map(CENSORED.fullmatch, words)):
        return False
    bare = len(words) > 1 and len(words) == sum(map(is_word, cells))
    return bare or len(set(words)) > 1 or words[0][0] in "(["


def _uncommented(cells: list[str], width: int) -> list[str]:
    """Take off the "# " that NumPy writes before a header."""
    if cells[0] == "#" and len(cells) == width + 1:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _names_are_numbers(file: str, word: str, top: Sequence[Row], numeric: list[int]) -> bool:
    """Say whether the first row holds years, wavelengths or pandas' 0, 1, 2 as names. Refuse to guess in doubt."""
    cells = top[0].cells
    rows = [row for _, row in top[1 : BODY_ROWS + 1] if len(row) == len(cells)]
    over = [at for at in numeric if at < len(cells) and is_number(cells[at])]
    names = [loose_number(cells[at]) or 0.0 for at in over]
    steps = [after - before for before, after in pairwise(names)]
    indexed = not cells[0].strip() and all(row[0].strip() for row in rows)
    counts = cells[indexed:] == [str(at) for at in range(len(cells) - indexed)]
    marked = cells[0].startswith("#") and not any(row[0].startswith("#") for row in rows)
    if rows and (marked or (indexed and (counts or 0 not in numeric or any(map(is_word, cells))))):
        return True
    # A unit that no cell below has, as in "900 nm", belongs to a name.
    if (
        rows
        and (unit := common_unit([cells[at] for at in over]))
        and not any(unit in row[at] for row in rows for at in over)
    ):
        return True
    if not rows or not steps:
        return False
    if min(steps) * max(steps) <= 0:
        # Numbers that neither rise nor fall may still be the IDs of samples.
        if len(set(names)) == len(names) and all(_dwarfs(cells[at], [row[at] for row in rows]) for at in over):
            raise _header_or_data(file, word, top[0])
        return False

    years, unlike = all(name in YEARS for name in names), 0
    enough = years or len(rows) >= USUAL_ROWS
    for at, name in zip(over, names, strict=True):
        below = [loose_number(row[at]) or 0.0 for row in rows if is_number(row[at])] or [name]
        spread = max(below) - min(below)
        far = enough and not min(below) - spread <= name <= max(below) + spread
        unlike += far or (cells[at].strip().isdecimal() and not any(row[at].strip().isdecimal() for row in rows))
    stands_out = 2 * unlike > len(over)
    even = len(set(steps)) == 1 and (len(steps) >= 3 or (years and steps[0] == 1))
    if words := sum(is_word(cells[at]) for at in numeric if at < len(cells)):
        return words > 1 or stands_out or even
    if stands_out and (counts or (enough and is_word(cells[0]))):
        return True
    if (stands_out and enough) or (even and (enough or is_word(cells[0]))) or _alone_in_order(names, rows, over):
        raise _header_or_data(file, word, top[0])
    return False


def _header_or_data(file: str, word: str, row: Row) -> InputError:
    no_header = option("no_header") if on_command_line() else option("header", False)
    return InputError(
        f'{file}, {word} {row.line}: "{", ".join(row.cells[:4])[:80]}" could be column names or data. '
        f"Pass {option('header', True)} if they are names, or {no_header} if they are data."
    )


def _dwarfs(cell: str, below: list[str]) -> bool:
    """Say whether a cell is a whole number over ten times the size of any below it."""
    sizes = [abs(loose_number(other) or 0.0) for other in below if is_number(other)]
    return cell.strip().isdecimal() and len(sizes) > 2 and (loose_number(cell) or 0.0) > 10 * max(sizes)


def _alone_in_order(first: list[float], rows: list[list[str]], over: list[int]) -> bool:
    """Say whether a first row that rises or falls, as times and doses do, is unlike most of the rows below it."""
    rising, whole = first[0] < first[1], all(value % 1 == 0 for value in first)
    # Falling fractions are how a correlation matrix often begins.
    if not (rising or whole) or len(first) < (3 if rising and whole and len(over) < len(rows[0]) else ORDERED_COLUMNS):
        return False

    def is_alike(row: list[str]) -> bool:
        values = [loose_number(row[at]) or 0.0 for at in over if is_number(row[at])]
        return values == sorted(set(values), reverse=not rising)

    return 2 * sum(map(is_alike, rows)) < len(rows)
