"""The totals and notes below a table."""

from __future__ import annotations

import re
from collections.abc import Sequence

from isotrope.files.tables.cells import Record, is_comment, is_number, is_word

# Totals, means and a few lines of notes.
FOOT_ROWS = 20
SUMMARY = re.compile(
    r"((grand|sub|overall) ?)?(totals?|sum|mean|average|median|st\.? ?dev)\W*|totals?\b.*:|"
    r"summe|gesamt|totale|totaal|итого|合计|总计|合計",
    re.I,
)
# These are also codes of places and products, so they make a summary only below another.
SPREADS = ("sd", "std", "se")


def foot_start(records: Sequence[Record], width: int, sample: Sequence[Record]) -> int:
    """Return the index among a file's last records where totals and notes begin."""
    end = len(records)
    while end > max(0, len(records) - FOOT_ROWS):
        line, cells = records[end - 1]
        at, first = next(((at, cell.strip()) for at, cell in enumerate(cells) if cell.strip()), (0, ""))
        alone = width > 1 and is_word(first) and sum(bool(cell.strip()) for cell in cells) == 1
        note = alone and (len(cells) < width or line > records[end - 2].line + 1 or ":" in first or first[0] in "*#")
        above = records[end - 2].cells[at : at + 1] if first.lower() in SPREADS else []
        summary = width > 1 and any(SUMMARY.fullmatch(cell.strip()) for cell in [first, *above])
        # A word that labels other rows too is a category, not a total.
        summary = summary and not any(row[at : at + 1] == [cells[at]] for other, row in sample if other != line)
        comment = is_comment(cells) and not (len(cells) == width and any(map(is_number, cells)))
        if not (note or summary or comment):
            break
        end -= 1
    return end
