"""MATLAB's .mat, up to version 7. Version 7.3 is HDF5."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from isotrope.files.arrays import StoredArray, check_held
from isotrope.files.groups import chosen_array
from isotrope.files.isolated import parse_isolated
from isotrope.files.options import ReadOptions
from isotrope.files.stored import Stored
from isotrope.sources.sparse import is_sparse

_ITEM_BYTES = {"logical": 1, "char": 2, "single": 4, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "sparse": 0}


def open_mat(file: Stored, options: ReadOptions) -> StoredArray:
    variables = parse_isolated(file, "a .mat file", _parse)
    return chosen_array(file, options, lambda: nullcontext(variables), variables)


def _parse(path: str, name: str) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    size = sum(math.prod(shape) * _ITEM_BYTES.get(kind, 8) for _, shape, kind in whosmat(path, appendmat=False))
    check_held(name, size, "Save it with -v7.3, which is streamed.")
    variables = loadmat(path, appendmat=False)
    return dict(found for key, value in variables.items() if key[:2] != "__" for found in _arrays(key, value))


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays in a variable: a struct's by their fields, and a cell array of strings as one of text."""
    if is_sparse(value):
        value.check_format()
        yield name, value.tocsr()
    elif isinstance(value, str):  # SciPy leaves its complaint in place of a variable that it cannot read.
        raise ValueError(value)
    elif type(value) is not np.ndarray:  # An object, such as a table, whose format is not published.
        yield name, np.empty(0, object)
    elif value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _arrays(f"{name}.{field}", value[field].item())
    elif value.dtype.kind == "U":
        yield name, np.char.strip(value)
    elif value.dtype.kind != "O":
        yield name, value
    elif all(isinstance(cell, np.ndarray) and cell.dtype.kind == "U" for cell in value.flat):
        yield name, np.array(["".join(cell.flat) for cell in value.flat])
    else:
        yield name, np.empty(0, object)
