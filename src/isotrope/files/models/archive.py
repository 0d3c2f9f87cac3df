"""The container of a model file: an uncompressed .npz with one JSON entry.

Nothing is compressed, so no entry can hold more than the file does, and every size is checked before it is used.
"""

from __future__ import annotations

import io
import json
import math
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError
from isotrope.core.record import Damaged
from isotrope.core.resources import require_room
from isotrope.files.atomic import atomic

# Room for a whitening of 30,000 columns with its moments.
MAX_MODEL_BYTES = 16 * 2**30
# Room for the names of the widest table, which a model holds twice.
MAX_JSON_BYTES = 64 * 2**20
MAX_JSON_ITEMS = 2_100_000
# No read of a valid file is longer: its list of entries is a few kilobytes, and entries are read in pieces.
_LARGEST_READ = 2**21

JSON_ENTRY = "model.json"
_ARRAY_TYPES = ("float64", "float32", "int64", "bool")
# Matches text with too many commas and opening brackets outside its strings, without building anything.
_CROWDED = re.compile(rb'(?:(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+")*+[\[{,]){%d}+' % MAX_JSON_ITEMS)


def write_archive(path: str | PathLike[str], header: Any, arrays: Mapping[str, Array]) -> None:
    text = json.dumps(header, allow_nan=False).encode()
    if len(text) > MAX_JSON_BYTES or _CROWDED.match(text):
        raise InputError(f"Cannot write {path}: the column names pass the limit of a model file. Fit without them.")
    # The last term is more than the headers of the entries take.
    _check_size(path, len(text) + sum(array.nbytes for array in arrays.values()) + _LARGEST_READ)
    # An entry that is named by a ZipInfo has a fixed date, so the same model gives the same bytes.
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(JSON_ENTRY), text)
        for name, array in arrays.items():
            if array.dtype.name not in _ARRAY_TYPES:
                raise InputError(f"Cannot write {path}: {name} is an array of {array.dtype}.")
            # BLAS rounds by memory order, so a view keeps the order of its strides.
            packed = array if array.flags.forc else array.copy(order="K")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                npy.write_array(entry, packed, (1, 0), allow_pickle=False)


def _check_size(path: str | PathLike[str], size: int) -> None:
    if size > MAX_MODEL_BYTES:
        limit = f"{MAX_MODEL_BYTES // 2**30} GiB"
        raise InputError(f"{path} comes to {size / 2**30:,.1f} GiB, past the limit of {limit} for a model file.")


class _Bounded(io.BufferedReader):
    """zipfile reads its whole list of entries at once, at whatever size the file declares."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > _LARGEST_READ:
            raise Damaged("its list of entries is too long")
        return super().read(size)


class Archive:
    """The entries of an open model file. Each can be taken once."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & 1 for entry in entries):
            raise Damaged("it is compressed or encrypted, which a model file never is")
        if sum(entry.file_size for entry in entries) > size or any(not 0 <= e.header_offset < size for e in entries):
            raise Damaged("its entries declare more bytes than it holds")
        self._archive, self._left = archive, {entry.filename: entry for entry in entries}

    def _take(self, name: str) -> zipfile.ZipInfo:
        if name not in self._left:
            raise Damaged(f"it has no entry {name[:80]!r}")
        return self._left.pop(name)

    def array_names(self) -> list[str]:
        return [name.removesuffix(".npy") for name in self._left if name.endswith(".npy")]

    def header(self) -> Any:
        entry, text = self._take(JSON_ENTRY), io.BytesIO()
        if entry.file_size > MAX_JSON_BYTES:
            raise Damaged(f"{JSON_ENTRY} is past the limit of {MAX_JSON_BYTES // 2**20} MiB")
        with self._archive.open(entry) as stream:
            shutil.copyfileobj(stream, text)
        if _CROWDED.match(text.getvalue()):
            raise Damaged(f"{JSON_ENTRY} is past the limit of {MAX_JSON_ITEMS:,} items")
        return json.loads(text.getvalue().decode())

    def array(self, name: str) -> Array:
        entry = self._take(f"{name}.npy")
        with self._archive.open(entry) as stream:
            if npy.read_magic(stream) != (1, 0):
                raise Damaged(f"{name} is not in version 1.0 of the .npy format")
            shape, _, dtype = npy.read_array_header_1_0(stream)
            if dtype.name not in _ARRAY_TYPES:
                raise Damaged(f"{name} is not an array of plain numbers")
            if math.prod(shape) * dtype.itemsize != entry.file_size - stream.tell():
                raise Damaged(f"{name} declares the shape {shape}, which is not what it holds")
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False).astype(np.dtype(dtype.name), copy=False)


@contextmanager
def open_archive(path: str | PathLike[str]) -> Iterator[Archive]:
    size = Path(path).stat().st_size
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder or a device, not a model file.")
    _check_size(path, size)
    require_room(size / 8, f"Loading {path}", "Load it on a larger machine.")
    with _Bounded(io.FileIO(path)) as stream:
        if stream.read(4) != b"PK\3\4":
            raise InputError(f"{path} is not a model file. Those are written by iso.save and by --save.")
        with zipfile.ZipFile(stream) as archive:
            yield Archive(archive, size)
