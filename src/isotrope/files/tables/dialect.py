"""How the lines of a text file split into cells."""

from __future__ import annotations

import csv
import io
import re
from contextlib import suppress
from itertools import islice

from isotrope.core.errors import InputError
from isotrope.files.reader import MAX_TABLE_COLUMNS, check_columns
from isotrope.files.tables.cells import Row, is_number
from isotrope.files.tables.layout import BODY_ROWS, TOP_ROWS, common_width

# In order of preference: the earlier a mark, the less likely it is to be part of a cell. A space stands for any run.
SEPARATORS = "\t;|, "
# Each separator is tried on this much of the file's head, and scored on this many cells at the end of each row.
TRIAL_CELLS = 50
TRIAL_CHARACTERS = 2**18
QUOTED_NUMBER = re.compile(r'"[\d.]+"')
EXCEL_HINT = re.compile(r'"?sep=([^\w\r\n"])"?[\r\n]')


def split_rows(file: str, text: str, separator: str, first_line: int = 1) -> tuple[list[Row], str]:
    """Return the rows, and the text of a last one whose quote is still open. A blank line has no cells."""
    lines = io.StringIO(text, newline="").readlines()
    _check_widths(file, lines, separator)
    tidy = [line.replace("\t", " ").strip() + "\n" for line in lines] if separator == " " else lines
    # The extra line is an empty row, unless an open quote swallows it.
    reader = csv.reader([*tidy, "\n"], delimiter=separator, skipinitialspace=True)
    rows, done = [], 0
    try:
        for cells in reader:
            if reader.line_num > len(lines):
                break
            if reader.line_num > done + 1:
                # A quote left open in one row and "closed" by the next would merge the two.
                next(csv.reader(tidy[done : reader.line_num], delimiter=separator, skipinitialspace=True, strict=True))
            rows.append(Row(first_line + done, [] if len(cells) == 1 and lines[done].isspace() else cells))
            done = reader.line_num
    except csv.Error:
        raise open_quote(file, first_line + done) from None
    return rows, "".join(lines[done:])


def quoted_columns(text: str, separator: str) -> set[int]:
    """Return the columns where a plain number is in quotes beside a bare one, which is how R writes a category."""
    found: set[int] = set()
    if QUOTED_NUMBER.search(text):
        with suppress(InputError):
            # Tripled quotes survive the split.
            for _, cells in split_rows("", text.replace('"', '"""'), separator)[0]:
                if any(map(is_number, cells)):
                    found.update(at for at, cell in enumerate(cells) if QUOTED_NUMBER.fullmatch(cell))
    return found


def open_quote(file: str, line: int) -> InputError:
    return InputError(
        f"{file}, line {line}: a quote is not closed, "
        f"or a cell is longer than the limit of {csv.field_size_limit():,} characters."
    )


def find_separator(file: str, text: str) -> str:
    """Return the mark that splits the most digits into numbers, in rows of equal width."""
    if hint := EXCEL_HINT.match(text):
        return hint[1]
    lines = list(islice((line for line in io.StringIO(text, newline="") if not line.isspace()), TOP_ROWS))
    while len(lines) > 2 and sum(map(len, lines)) > TRIAL_CHARACTERS:
        lines.pop(0)
    trial = "".join(lines)
    _check_widths(file, lines, max(SEPARATORS, key=trial.count))
    scores = {mark: _score(file, trial, mark) for mark in SEPARATORS if mark in trial or mark == " "}
    best = max(scores, key=lambda mark: scores[mark][0])
    if best == " " and len(scores) > 1:
        # Spaces also split "Sample 1". They lose to a mark that makes more even rows, or to tabs that do as well.
        rival = max(list(scores)[:-1], key=lambda mark: scores[mark][0])
        (digits, rows), (rival_digits, rival_rows) = scores[" "], scores[rival]
        if rival_digits and (
            rival_rows > rows or (rival == "\t" and rival_rows == rows and 2 * rival_digits >= digits)
        ):
            return rival
    # With no numbers to go by, any mark that makes columns gives the best message. A lone column needs none.
    return best if scores[best][0] else next((mark for mark in scores if scores[mark][1] and mark != " "), "\t")


def _score(file: str, text: str, mark: str) -> tuple[int, int]:
    """Return how many characters a mark leaves in numbers, and how many rows it leaves of the usual width."""
    rows: list[Row] = []
    # A quote left open is reported later, and must not hide the separator.
    for trial in (text, text.replace('"', "")):
        with suppress(InputError):
            rows = rows or list(filter(Row.is_filled, split_rows(file, trial, mark)[0]))
    if not rows or max(len(cells) for _, cells in rows) == 1 or (width := common_width(rows)) == 1:
        return 0, 0
    even = [cells for _, cells in rows if len(cells) == width]
    tried = (cell for cells in even[-BODY_ROWS:] for cell in cells[-TRIAL_CELLS:])
    return sum(len(cell.strip()) for cell in tried if is_number(cell)), len(even)


def _check_widths(file: str, lines: list[str], separator: str) -> None:
    """Refuse too many columns before a line is split into them."""
    for line in lines:
        if len(line) >= MAX_TABLE_COLUMNS:
            count = len(line.split(None, MAX_TABLE_COLUMNS)) if separator == " " else line.count(separator) + 1
            check_columns(file, count, MAX_TABLE_COLUMNS)
