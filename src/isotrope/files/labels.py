"""A file of labels, one for each row of the data."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, option
from isotrope.files.binary import is_npy, npy_array
from isotrope.files.idx import idx_array, is_idx
from isotrope.files.lines import Lines, check_decoded, decode
from isotrope.files.reader import Notes
from isotrope.files.stored import Stored


def read_labels(path: str | PathLike[str], n_rows: int, encoding: str | None, notes: Notes) -> Array:
    if str(path) != "-" and not Path(path).exists():
        raise InputError(f"Cannot read {path}: there is no such file. For a column of labels, use {option('label')}.")
    file = Stored(path)
    if is_idx(file) or is_npy(file):
        array = idx_array(file) if is_idx(file) else npy_array(file)
        if array.width != 1:
            raise InputError(f"{file.name} has {array.width:,} values in each row; {option('labels')} needs one.")
        labels = array.whole().reshape(-1)
    else:
        texts = [_unquoted(decode(line)) for block in Lines(file, encoding).blocks() for line in block.splitlines()]
        check_decoded(file.name, texts)
        while len(texts) > n_rows and not texts[-1]:
            texts.pop()
        # A heading is not a label too, so one that comes again shows that the file is simply too long.
        if len(texts) == n_rows + 1 and texts.count(texts[0]) == 1 and not texts[0].lstrip("-").isdecimal():
            notes.add(f'Took the first line of {file.name}, "{texts.pop(0)}", as a heading.')
        labels = np.array(texts, object)
    if len(labels) != n_rows:
        raise InputError(
            f"{file.name} has {len(labels):,} labels, but the data has {n_rows:,} rows. "
            f"Give one label for each row, counting those that {option('rows')} leaves out."
        )
    return labels


def _unquoted(line: str) -> str:
    line = line.strip()
    return line[1:-1].replace('""', '"') if len(line) > 1 and line[0] == line[-1] == '"' else line
