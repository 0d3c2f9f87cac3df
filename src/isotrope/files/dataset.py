"""One or more files of any format, read as one table."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope.compute.plan import Costs
from isotrope.compute.workers import ahead
from isotrope.core.arrays import FLOAT64, Array, DType
from isotrope.core.errors import InputError, option
from isotrope.core.schema import Schema, listed
from isotrope.files.arrays import ArrayReader, as_text, sparse_block
from isotrope.files.columns import Selection, folded
from isotrope.files.formats import open_identified, open_reader
from isotrope.files.options import ReadOptions
from isotrope.files.reader import Notes, Reader, huge_columns, rounding_note
from isotrope.files.stored import Stored
from isotrope.files.transposed import open_transposed
from isotrope.sources.block import Block
from isotrope.sources.source import Source
from isotrope.sources.sparse import SparseBlock

if TYPE_CHECKING:
    from isotrope.files.labels import LabelList, SampleSheet

# Wraps each pass over the blocks, given about how many rows they hold, to show progress.
Watch = Callable[[Iterator[Block], int], Iterable[Block]]

# Keeping up to this much saves reading twice, and leaves the process well under 500 MB.
_KEPT_BYTES = 192 * 2**20
# Reading a cell again, in BLAS multiply-adds: from a binary file, and from text.
_BINARY_COST, _TEXT_COST = 200.0, 5000.0


def open_dataset(
    paths: str | PathLike[str] | Iterable[str | PathLike[str]], options: ReadOptions | None = None
) -> Dataset:
    """Work out the layout of some files, where ``"-"`` is standard input. Large ones are not read yet."""
    options = options or ReadOptions()
    files = [Stored(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    if not files:
        raise InputError("Name at least one file to read.")
    if any(file.is_folder or file.magic.startswith(b"PAR1") for file in files):
        from isotrope.files.parquet import parquet_parts

        files = parquet_parts(files)
    options = replace(options, flatten=options.flatten or len(files) > 1)
    labels, read = None, open_reader
    if options.labels is not None:
        from isotrope.files.labels import read_labels

        labels = read_labels(options.labels, options)
        options = replace(options, label=None)  # It named a column of the sample sheet.
        read = open_identified if labels.joins_by_id else read
    return Dataset(files, _open_alike(files, open_transposed if options.transpose else read, options), options, labels)


def _open_alike(
    files: list[Stored], read: Callable[[Stored, ReadOptions], Reader], options: ReadOptions
) -> list[Reader]:
    """Open the columns of the first file in every file, so that none is set aside in some files only."""
    readers = [read(files[0], options)]
    first, first_file = readers[0].selection, files[0].name
    unnamed = first.header is None and isinstance(first.values, range)
    alike = options if unnamed else replace(options, columns=first.names)
    if first.header and first.id is not None:
        alike = replace(alike, usual_id=first.name(first.id))
    by_units = {first.stated_units: (first_file, first)}
    for file in files[1:]:
        readers.append(reader := read(file, alike))
        if fault := _disagreement(first, reader.selection, chosen=bool(options.columns)):
            raise InputError(f"The columns of {file.name} differ from those of {first_file}: {fault}.")
        for earlier in by_units.values():
            _check_units(*earlier, file.name, reader.selection)
        by_units.setdefault(reader.selection.stated_units, (file.name, reader.selection))
        _check_medium(first_file, readers[0], file.name, reader)
        if first.empty and (filled := sorted(set(first.empty) & set(read(file, options).selection.names))):
            raise InputError(
                f"{file.name} has numbers in {listed(filled)}, and {first_file} has none. "
                f"Choose with {option('columns')} or {option('drop')}."
            )
    return readers


class Dataset(Source):
    """The chosen rows and columns of some files. ``chunks`` reads them, as often as it is called.

    A job reads small files once and keeps them. It reads large ones on every pass, ahead of the work.
    """

    _watch: Watch | None = None
    _kept: list[Block] | None = None

    def __init__(
        self,
        files: Sequence[Stored],
        readers: Sequence[Reader],
        options: ReadOptions,
        labels: LabelList | SampleSheet | None = None,
    ) -> None:
        self.files, self._readers = files, readers
        chosen = readers[0].selection
        self.names = chosen.names if chosen.header else None
        self.n_columns = len(chosen.values)
        stated = zip(*filter(any, (reader.selection.stated_units for reader in readers)), strict=True)
        self.units = tuple(map(max, stated))  # The files agree, but some may leave a unit blank.
        self.dtype: DType = np.result_type(*{reader.dtype for reader in readers})
        self.image_shape = readers[0].image_shape
        self.id_name, self.label_name = chosen.id_name, chosen.label_name
        self.id_column = chosen.name(chosen.id) if chosen.header and chosen.id is not None else None

        self.schema = replace(Schema.of(self.n_columns, self.dtype, self.names), **_medium(readers[0]))
        self._sparse = next((r.array.sparse for r in readers if isinstance(r, ArrayReader) and r.array.sparse), None)
        if self.names is None:
            whole = isinstance(chosen.values, range)
            positions = range(1, self.n_columns + 1) if whole else tuple(at + 1 for at in chosen.values)
            self.schema = replace(self.schema, positions=positions)

        rows = options.rows
        must_count = options.labels is not None or min(rows.start or 0, rows.stop or 0) < 0
        counts = [sum(map(len, r.chunks())) if must_count and r.n_rows is None else r.n_rows for r in readers]
        total = None if None in counts else sum(filter(None, counts))
        self._rows = range(sys.maxsize if total is None else total)[rows]
        self.n_rows = None if total is None else len(self._rows)
        self.estimated_rows = self.n_rows or max(1, len(range(sum(r.estimated_rows for r in readers))[rows]))
        self._counted_rows = self.n_rows
        if not self._rows:
            raise _no_rows(total)

        self._labels: Array | None = None
        self._notes = Notes(*chosen.notes)
        if self.schema.sample_rate and len(files) > 1:
            self._notes.add("Read the recordings one after another. To use them as channels, merge them into one file.")
        if labels is not None and total is not None:
            ids = (name for reader in readers for chunk in reader.chunks() for name in chunk.ids or ())
            self.label_name, self._labels = labels.for_rows(total, ids, self.id_name, self._notes)

    @property
    def notes(self) -> list[str]:
        """What was skipped or set aside. The foot of a long text file is seen only by a pass over it."""
        return list(dict.fromkeys(chain(*(reader.notes for reader in self._readers), self._notes)))

    def opened(self, watch: Watch = lambda blocks, rows: blocks) -> Dataset:
        if self._watch:
            return self
        opened = copy.copy(self)
        opened._watch = watch
        row_bytes = self._sparse.row_bytes if self._sparse else self.n_columns * self.dtype.itemsize
        if self.estimated_rows * row_bytes <= _KEPT_BYTES:
            opened._kept = list(opened.read())
        else:
            opened.rereading = _TEXT_COST if self.n_rows is None else _BINARY_COST
        return opened

    def costs(self) -> Costs:
        costs = self._sparse.costs() if self._sparse else Costs()
        return costs._replace(rereading=self.rereading * costs.density)

    def read(self) -> Iterator[Block]:
        if self._kept is not None:
            yield from self._kept
            return
        seen, blocks = 0, ahead(self.chunks())
        for block in self._watch(blocks, self.estimated_rows) if self._watch else blocks:
            seen += len(block)
            yield block
        self.n_rows = self.estimated_rows = seen

    def chunks(self) -> Iterator[Block]:
        wanted, seen = self._rows, 0
        for reader in self._readers:
            if isinstance(reader, ArrayReader):
                skipped = min(max(0, wanted.start - seen), reader.estimated_rows)
                chunks, seen = reader.chunks(skipped), seen + skipped
            else:
                chunks = reader.chunks()
            for chunk in chunks:
                here = range(wanted.start, min(wanted.stop, seen + len(chunk)), wanted.step)
                if here:
                    yield self._finished(chunk[here.start - seen : here.stop - seen : here.step], here)
                wanted, seen = wanted[len(here) :], seen + len(chunk)
                # A pass that wants the last row runs to the end, where a gzipped file is verified.
                if not wanted and seen != self._counted_rows:
                    for file in self.files:
                        file.check_unchanged()
                    return
        if wanted == self._rows:
            raise _no_rows(seen)

    def _finished(self, chunk: Block, rows: range) -> Block:
        labels = chunk.labels if self._labels is None else as_text(self._labels[rows.start : rows.stop : rows.step])
        if self._sparse:  # Blocks that are stacked must all be of one kind.
            from scipy.sparse import csr_array

            stored = chunk.values.stored() if isinstance(chunk, SparseBlock) else chunk.values
            return sparse_block(replace(chunk, labels=labels), csr_array(stored, dtype=self.dtype))
        values = chunk.values.astype(self.dtype, copy=False)
        if chunk.values.dtype.kind in "iu" and self.dtype == FLOAT64:
            for at in huge_columns(values):
                self._notes.add(rounding_note(self.names[at] if self.names else str(at + 1)))
        return replace(chunk, values=values, labels=labels)


def _medium(reader: Reader) -> dict[str, Any]:
    """Return the fields of a `Schema` that say how rows make images or sound."""
    if not isinstance(reader, ArrayReader):
        return {"image_shape": reader.image_shape}
    return {"image_shape": reader.image_shape, "full_scale": reader.full_scale, "sample_rate": reader.array.sample_rate}


def _disagreement(first: Selection, other: Selection, chosen: bool) -> str | None:
    if first.header and other.header:
        known = set(map(folded, first.header))
        extra = [
            name for at, name in enumerate(other.header) if folded(name) not in known and name != f"column {at + 1}"
        ]
        return f"it also has {listed(extra)}" if extra and not chosen else None
    if first.header or other.header:
        return "only one of them has column names"
    return None if first.width == other.width else f"it has {other.width:,}, not {first.width:,}"


def _check_units(first_file: str, first: Selection, file: str, other: Selection) -> None:
    """Refuse two units for one column. Cells that carry a unit in one file must have one in the other."""
    pairs = zip_longest(first.stated_units, other.stated_units, first.units, other.units, fillvalue="")
    for at, (*units, carried, other_carried) in enumerate(pairs):
        if units[0] != units[1] and (all(units) or carried or other_carried):
            name = first.name(first.values[at])
            one, another = (f'the unit "{unit}"' if unit else "no unit" for unit in units)
            raise InputError(
                f'Column "{name}" has {one} in {first_file}, and {another} in {file}. '
                f"Use one unit, or leave the column out with {option('drop', name)}."
            )


def _check_medium(first_file: str, first: Reader, file: str, other: Reader) -> None:
    expected = _medium(first)
    for name, value in _medium(other).items():
        if len({value, expected.get(name)} - {None}) > 1:
            raise InputError(
                f"The {name.replace('_', ' ')} is {expected[name]} in {first_file}, and {value} in {file}. "
                "Convert the files to one."
            )


def _no_rows(total: int | None) -> InputError:
    if total == 0:
        return InputError("The input has no rows of data.")
    return InputError(f"{option('rows')} selects no rows" + (f": the input has {total:,}." if total else "."))
