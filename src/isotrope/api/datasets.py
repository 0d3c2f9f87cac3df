"""Files, read from Python with the command's options."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import Any

from isotrope.core.errors import InputError
from isotrope.files import dataset
from isotrope.files.options import ReadOptions


def open_dataset(paths: str | PathLike[str] | Iterable[str | PathLike[str]], **options: Any) -> dataset.Dataset:
    """Open files as one table of rows, which every fit, transform, plot and report takes.

    Large files are read in blocks, on each pass. A fit warns of any columns or rows that were left out, and its
    ``summary()`` lists them.

    Parameters
    ----------
    paths : path, or several
        Files or folders of any format that the commands read.
    **options
        The commands' reading options, such as ``columns``, ``drop``, ``id``, ``label``, ``labels``, ``column``,
        ``sheet``, ``array``, ``transpose``, ``skip``, ``separator``, ``decimal``, ``encoding`` and ``header``.
        ``columns`` and ``drop`` take a name or a list of them, and ``rows`` takes a slice.

    Returns
    -------
    Dataset
        With ``names``, ``n_columns`` and ``notes``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "birds.csv")
    ...     _ = path.write_text("wing,tail,year\\n10,4,2020\\n14,6,2023\\n")
    ...     iso.PCA(1).fit(iso.open_dataset(path, drop="year")).mean_
    array([12.,  5.])
    """
    if unknown := sorted(options.keys() - ReadOptions.__dataclass_fields__.keys()):
        known = ", ".join(ReadOptions.__dataclass_fields__)
        raise InputError(f"There is no reading option called {unknown[0]!r}. The options are {known}.")
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(given.get("rows", slice(None)), slice):
        raise InputError(f"rows must be a slice, such as slice(100, 200); got {given['rows']!r}.")
    for name in given.keys() & {"columns", "drop"}:
        given[name] = tuple(map(str, [given[name]] if isinstance(given[name], str | int) else given[name]))
    for name in given.keys() & {"id", "label", "column", "sheet"}:
        given[name] = str(given[name])
    return dataset.open_dataset(paths, ReadOptions(**given))
