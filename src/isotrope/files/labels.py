"""Labels in a file of their own: a sample sheet, which is joined by ID, or just one label for each row."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed
from isotrope.files.arrays import check_held
from isotrope.files.binary import npy_array
from isotrope.files.columns import folded
from isotrope.files.formats import IDX, NPY, PARQUET, TEXT, WORKBOOK, format_of
from isotrope.files.idx import idx_array
from isotrope.files.lines import Lines, check_decoded, decode
from isotrope.files.options import ReadOptions
from isotrope.files.reader import Notes
from isotrope.files.stored import Stored
from isotrope.files.tables.dialect import open_quote, split_rows

# Cells that are held as Python strings take about this many times the room of their text.
_TEXT_GROWTH = 8
# Whether a file has several columns is judged from this many of its last lines.
_TRIAL_LINES = 50


@dataclass(frozen=True)
class LabelList:
    """A label for each row, in the rows' order. Those from text may have a heading above, and blank lines below."""

    file: str
    labels: Array
    joins_by_id = False

    def for_rows(self, n_rows: int, ids: Iterable[str], id_name: str | None, notes: Notes) -> tuple[str, Array]:
        """Return a heading, and each row's label."""
        labels = self.labels
        if labels.dtype == object:
            while len(labels) > n_rows and not labels[-1]:
                labels = labels[:-1]
            # A heading is not a label too, so one that comes again shows that the file is simply too long.
            if len(labels) == n_rows + 1 and labels[0] not in labels[1:] and not labels[0].lstrip("-").isdecimal():
                notes.add(f'Took the first line of {self.file}, "{labels[0]}", as a heading.')
                labels = labels[1:]
        if len(labels) != n_rows:
            raise InputError(
                f"{self.file} has {len(labels):,} labels, but the data has {n_rows:,} rows. "
                f"Give one label for each row, counting those that {option('rows')} leaves out."
            )
        return "label", labels


@dataclass(frozen=True)
class SampleSheet:
    """A table with a row for each ID, in any order. ``label`` names the column that is wanted."""

    file: str
    rows: list[list[str]]
    label: str | None
    joins_by_id = True

    def for_rows(self, n_rows: int, ids: Iterable[str], id_name: str | None, notes: Notes) -> tuple[str, Array]:
        """Return the heading of the labels, and the label of each of the data's IDs."""
        if len(ids := list(ids)) != n_rows:
            raise InputError(
                f"{self.file} has several columns, so it is joined by ID, and the data has no IDs. Name their column "
                f"with {option('id')}, or give a file with only a label for each row, in quotes if it has a comma."
            )
        wanted, width = set(ids), max(map(len, self.rows))
        rows = [row + [""] * (width - len(row)) for row in self.rows]
        label = folded(self.label or "")
        top = next((at for at, row in enumerate(rows) if label and label in map(folded, row)), 0)
        header, rows = rows[top], rows[top:]
        if self.rows[top] != header and len(self.rows[top]) == width - 1 < min(map(len, self.rows[top + 1 :])):
            header = ["", *header[:-1]]  # R writes no heading over its row names.
        key = self._key(header, rows, wanted, id_name)
        at = self._label_column(header, key)
        has_header = label in map(folded, header) if label else header[key] not in wanted

        found: dict[str, str] = {}
        for row in rows[has_header:]:
            if row[key] and found.setdefault(row[key], row[at]) != row[at] and row[key] in wanted:
                raise InputError(
                    f'{self.file} gives "{row[key]}" two labels, "{found[row[key]]}" and "{row[at]}". Keep one.'
                )
        spare = [name for name in found if name not in wanted]
        if lacking := [name for name in dict.fromkeys(ids) if name not in found]:
            raise InputError(
                f"{self.file} has no row for {len(lacking):,} of the data's {len(wanted):,} IDs: {listed(lacking)}. "
                + f"It has {listed(spare)}, which the data lacks. " * bool(spare)
                + f"Spell the IDs alike, or name the data's column of them with {option('id')}."
            )
        if spare:
            notes.add(f"{self.file} also has IDs that are not in the data: {listed(spare)}.")
        return header[at] if has_header and header[at] else "label", np.array([found[name] for name in ids], object)

    def _key(self, header: list[str], rows: list[list[str]], wanted: set[str], id_name: str | None) -> int:
        """Return the column that is headed like the data's IDs and has some, or else the one that has the most."""
        counts = [len(wanted.intersection(column)) for column in zip(*rows, strict=True)]
        best = [at for at, count in enumerate(counts) if count == max(counts)]
        named = [at for at, count in enumerate(counts) if count and folded(header[at]) == folded(id_name or "")]
        if not named and max(counts) and len({tuple(row[at] for row in rows[1:]) for at in best}) > 1:
            raise InputError(
                f"The data's IDs are in several columns of {self.file}: {listed([header[at] for at in best])}. "
                f'Head the one to join by with "{id_name}".'
            )
        return (named or best)[0]

    def _label_column(self, header: list[str], key: int) -> int:
        others = [at for at in range(len(header)) if at != key]
        if self.label is None and len(others) == 1:
            return others[0]
        if self.label is not None:
            alike = [at for at, name in enumerate(header) if folded(name) == folded(self.label)]
            if alike:
                return header.index(self.label) if self.label in header else alike[0]
            if self.label.isdecimal() and 1 <= int(self.label) <= len(header):
                return int(self.label) - 1
        fault = "has several columns" if self.label is None else f'has no column "{self.label}"'
        raise InputError(
            f"{self.file} {fault}. Choose among {listed([header[at] for at in others])} with {option('label')}."
        )


def read_labels(path: str | PathLike[str], options: ReadOptions) -> LabelList | SampleSheet:
    if str(path) != "-" and not Path(path).exists():
        raise InputError(f"Cannot read {path}: there is no such file. For a column of labels, use {option('label')}.")
    file = Stored(path)
    kind = format_of(file, options.encoding)
    if kind in (IDX, NPY):
        array = idx_array(file) if kind == IDX else npy_array(file)
        if array.width != 1 or options.label is not None:
            fault = f"{option('labels')} needs one" if array.width != 1 else f"leave {option('label')} out"
            raise InputError(f"{file.name} has {array.width:,} value(s) in each row; {fault}.")
        return LabelList(file.name, array.whole().reshape(-1))
    if kind not in (TEXT, WORKBOOK, PARQUET):
        raise InputError(f"{file.name} is {kind.name}. {option('labels')} takes text, .xlsx, Parquet, .npy or IDX.")
    rows = (
        _text_rows(file, options) if kind == TEXT else _workbook_rows(file) if kind == WORKBOOK else _parquet_rows(file)
    )
    rows = [[cell.strip() for cell in row] for row in rows]
    if max(map(len, rows), default=0) > 1:
        return SampleSheet(file.name, list(filter(any, rows)) or rows, options.label)
    labels = [row[0] if row else "" for row in rows]
    if options.label is not None and list(map(folded, labels[:1])) != [folded(options.label)]:
        raise InputError(
            f'{file.name} has one column, and it is not headed "{options.label}". Leave {option("label")} out.'
        )
    return LabelList(file.name, np.array(labels[options.label is not None :], object))


def _text_rows(file: Stored, options: ReadOptions) -> list[list[str]]:
    text = ""
    for block in Lines(file, options.encoding).blocks():
        text += decode(block)
        check_held(file.name, _TEXT_GROWTH * len(text), "Save the labels as .npy.")
    check_decoded(file.name, [text])
    lines = re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r"))
    trial = "\n".join([line for line in lines if line.strip()][-_TRIAL_LINES:])
    # A label may hold spaces, so a space separates columns only if a column is asked for by name.
    for mark in "\t,;|" + " " * (options.label is not None):
        with suppress(InputError):
            widths = [len(cells) for _, cells in split_rows(file.name, trial, mark)[0]]
            if widths and 2 * sum(width > 1 for width in widths) > len(widths) and widths[-1] > 1:
                break
    else:
        return [[_unquoted(line)] for line in lines]
    records, unclosed = split_rows(file.name, text, mark)
    if unclosed:
        raise open_quote(file.name, len(records) + 1)
    return [cells for _, cells in records]


def _workbook_rows(file: Stored) -> list[list[str]]:
    from isotrope.files.tables.workbook import open_sheet

    sheet = open_sheet(file, ReadOptions())[0]
    return [cells for _, cells in sheet.rows(sheet.lines)]


def _parquet_rows(file: Stored) -> list[list[str]]:
    import pyarrow.parquet

    from isotrope.files.arrow import texts

    with file.watched(), file.parsed_as("Parquet"), pyarrow.parquet.ParquetFile(file.path) as stored:
        names = [field.name for field in stored.schema_arrow if not pyarrow.types.is_nested(field.type)]
        check_held(file.name, _TEXT_GROWTH**2 * stored.metadata.num_rows * len(names), "Keep only its IDs and labels.")
        return [names, *map(list, zip(*map(texts, stored.read(names).columns), strict=True))]


def _unquoted(line: str) -> str:
    line = line.strip()
    return line[1:-1].replace('""', '"') if len(line) > 1 and line[0] == line[-1] == '"' else line
