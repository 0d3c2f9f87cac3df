"""A file whose variables lie in its rows, read the other way round."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, option
from isotrope.files.arrays import ArrayReader, StoredArray, check_held
from isotrope.files.columns import distinct_names, folded
from isotrope.files.formats import open_identified
from isotrope.files.options import ReadOptions
from isotrope.files.reader import Reader
from isotrope.files.stored import Stored


def open_transposed(file: Stored, options: ReadOptions) -> Reader:
    """Turn a file's headings into IDs, and its IDs into headings.

    ``id`` is the file's column that names the variables. ``drop`` takes the names of the file's columns or of its rows.
    """
    as_saved = replace(options, transpose=False, columns=(), drop=(), label=None)
    reader = open_identified(file, as_saved)
    headings = set(map(folded, reader.selection.header or ()))
    columns = tuple(
        name for name in options.drop if folded(name) in headings or headings.issuperset(map(folded, name.split(":")))
    )
    if columns:
        reader = open_identified(file, replace(as_saved, drop=columns))
    chosen = reader.selection

    parts: list[Array] = []
    ids: list[str] = []
    n_rows, size = 0, len(chosen.values) * reader.dtype.itemsize
    what, advice = f"For {option('transpose', True)}, {file.name}", "Save it the other way round."
    check_held(what, (reader.n_rows or 0) * size, advice)
    for chunk in reader.chunks():
        check_held(what, (n_rows := n_rows + len(chunk)) * size, advice)
        parts.append(np.asarray(chunk.values))
        ids += chunk.ids or ()
    if not n_rows:
        raise InputError(f"{file.name} has no rows of data.")
    values = np.concatenate(parts)
    del parts
    if (shape := reader.image_shape) and shape[0] == 1:  # A picture's lines: its pixels keep their colours together.
        values = np.swapaxes(values.reshape(len(values), *shape), 0, 2).swapaxes(1, 2)
    else:
        values = values.T

    names = chosen.names if chosen.header else None
    array = StoredArray.of(
        file,
        values,
        header=distinct_names(ids) if ids else None,
        annotations={"id": lambda: names} if names else {},
        id="id" if names else None,
        full_scale=reader.full_scale if isinstance(reader, ArrayReader) else None,
        notes=[*chosen.notes, *reader.notes],
    )
    return ArrayReader(
        array, replace(options, id=None, drop=tuple(name for name in options.drop if name not in columns))
    )
