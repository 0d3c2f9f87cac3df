"""What a caller may say about how files are read."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from os import PathLike

from isotrope.core.errors import InputError, option


@dataclass(frozen=True)
class ReadOptions:
    """Which rows and columns to read, and what to assume where a file leaves it open.

    A column is given by its name or, where no column has that name, by its position counted from 1. In
    ``columns`` and ``drop``, ``"x1:x9"`` stands for those two and all between them.
    """

    columns: tuple[str, ...] = ()
    """The columns to analyse, in this order. By default, every column of measurements."""
    drop: tuple[str, ...] = ()
    id: str | None = None
    label: str | None = None
    labels: str | PathLike[str] | None = None
    """A sample sheet, whose column ``label`` is joined by ID. Or a file with only a label for each row of the input."""
    column: str | None = None
    """The Parquet column whose lists are the rows."""
    sheet: str | None = None
    array: str | None = None
    """The array's name, in an HDF5, Zarr or .mat file that has several."""
    transpose: bool = False
    """Whether each file has its variables in rows."""
    flatten: bool = False
    """Whether an image file is one row, as it is among several, and not a matrix."""
    rows: slice = field(default_factory=lambda: slice(None))
    """A range over the data rows of all the files together, counted from 0."""
    separator: str | None = None
    """One character, ``"tab"``, or ``"space"`` for runs of white space."""
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int | str = 0
    """Lines of text, or rows of a sheet, to leave out: a count from the top, or ranges such as ``"2:3,40:"``."""
    keep_totals: bool = False
    """Whether rows that look like totals or means are data."""
    time_axis: bool = False
    """Whether an evenly rising column named as time is carried as the ID, and not analysed. ``ica`` sets this."""
    usual_id: str | None = None
    """The column that serves as ``id`` if that is not given, in any file that has it."""

    @property
    def skipped_lines(self) -> list[range]:
        """The lines that ``skip`` names, counted from 1, as ranges in rising order."""
        found = []
        for part in str(self.skip).replace(" ", "").split(","):
            if not (ends := re.fullmatch(r"([0-9]{1,18})|([0-9]{0,18}):([0-9]{0,18})", part)):
                raise InputError(f'{option("skip")} takes a count of lines, or ranges such as 2:3,40:; got "{part}".')
            first, last = int(ends[2] or 1), int(ends[1] or ends[3] or sys.maxsize - 1)
            if not ends[1] and not 1 <= first <= last:
                raise InputError(f'{option("skip")} counts lines from 1, and a range must rise; got "{part}".')
            found.append(range(first, last + 1))
        return sorted(filter(None, found), key=lambda lines: lines.start)

    def skipping(self, first: int, last: int | None) -> str:
        """Spell the option that leaves out these lines too, for a message. No ``last`` means to the end."""
        return option("skip", f"{self.skip}," * bool(self.skipped_lines) + f"{first}:{last or ''}")

    def __post_init__(self) -> None:
        self.skipped_lines  # noqa: B018 - Refuses a bad value now.
        if self.rows.step is not None and self.rows.step < 1:
            raise InputError(f"The step of {option('rows')} must be at least 1; got {self.rows.step}.")
        if not isinstance(self.header, bool | None):  # To pandas, header=0 means that there is one.
            raise InputError(f"header must be True or False; got {self.header!r}. skip leaves out any lines above it.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'{option("decimal")} must be "." or ","; got "{self.decimal}".')
        if (mark := self.separator) is not None:
            mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(mark, mark)
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise InputError(f'{option("separator")} must be one punctuation mark, "tab" or "space"; got "{mark}".')
            object.__setattr__(self, "separator", mark)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f'{option("encoding")}: there is no encoding called "{self.encoding}".') from None
