"""Finding a model's columns in files that may have more of them, in another order, or no names at all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

from isotrope.core.errors import InputError, option
from isotrope.core.schema import listed, quoted
from isotrope.files.columns import distinct_names, folded
from isotrope.files.dataset import Dataset, open_dataset
from isotrope.files.options import ReadOptions
from isotrope.files.stored import Stored
from isotrope.files.writers import FORMULA


@dataclass(frozen=True)
class _Reopenable:
    """An input's path under the input's name. A pipe's copy can be opened twice, which the pipe cannot."""

    stored: Stored

    def __fspath__(self) -> str:
        return str(self.stored.path)

    def __str__(self) -> str:
        return self.stored.name


def open_columns(
    paths: Sequence[str | PathLike[str]],
    options: ReadOptions,
    names: Sequence[str],
    named: bool,
    positions: Sequence[int] | None = None,
    units: Sequence[str] = (),
) -> Dataset:
    """Open the columns that have these names, in this order.

    They go by position in files without names, where ``options`` chooses them, and where ``named`` says that the
    names are only placeholders. Unless ``options`` chooses, they must be in the ``units`` of the fit, and cannot go by
    position if the fit took its own from ``positions`` out of order.
    """
    inputs = [_Reopenable(Stored(path)) for path in paths]
    if options.columns or options.column is not None:
        return _by_position(open_dataset(inputs, options), inputs, names)
    faults = []
    for spelling in _spellings(names, options):
        # A first row that holds all the names is the header, even if they are numbers.
        by_name = replace(options, columns=spelling, header=options.header is not False)
        try:
            dataset = open_dataset(inputs, by_name)
        except InputError as error:
            faults.append(error)
            continue
        if list(map(folded, dataset.names or ())) == list(map(folded, spelling)):
            return _in_units(dataset, names, units)
    dataset = open_dataset(inputs, options)
    if named and dataset.names is not None:
        fault = faults[0] if faults else f"{inputs[0]} does not have the columns that the model takes."
        raise InputError(f"{fault} The model takes {listed(names)}; {option('columns')} can stand others in for them.")
    if positions:
        raise InputError(
            f"The model was fitted on columns {listed(positions)} of its file, in that order. Pass the same "
            f"{option('columns')} if {inputs[0]} is laid out as that file was, "
            f"or {option('columns', f'1:{len(names)}')} if it is in the model's order."
        )
    return _in_units(_by_position(dataset, inputs, names), names, units)


def _in_units(dataset: Dataset, names: Sequence[str], units: Sequence[str]) -> Dataset:
    for name, fitted, found in zip(names, units, dataset.units, strict=False):
        if fitted and found and fitted != found:
            raise InputError(
                f"Column {quoted(name)} had the unit {quoted(fitted)} in the fit, and has {quoted(found)} in "
                f"{dataset.files[0].name}. Convert it or, if those are one unit, choose with {option('columns')}."
            )
    return dataset


def _spellings(names: Sequence[str], options: ReadOptions) -> list[tuple[str, ...]]:
    """Return the names as a header of ours would have them, with the mark before formulas and without."""
    carried = [name for name in (options.id, options.label) if name is not None]
    written = distinct_names([*carried, *names])[len(carried) :]
    marked = tuple("'" + name if FORMULA.match(name) else name for name in written)
    return list(dict.fromkeys([written, tuple(names), marked]))


def _by_position(dataset: Dataset, inputs: Sequence[_Reopenable], names: Sequence[str]) -> Dataset:
    if dataset.n_columns != len(names):
        fault = f"The model takes {len(names):,} column(s), and {inputs[0]} gives {dataset.n_columns:,}."
        raise InputError(" ".join([fault, *dataset.notes, f"Choose with {option('columns')} or {option('drop')}."]))
    known = set(map(folded, names))
    for found, name in zip(dataset.names or (), names, strict=False):
        if folded(found) != folded(name) and folded(found) in known:
            raise InputError(f'Column "{found}" is where the model takes "{name}". Its order is {listed(names)}.')
    return dataset
