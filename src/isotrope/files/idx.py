"""IDX, the format of MNIST: two zero bytes, a type code, the number of axes, their lengths, and the values."""

from __future__ import annotations

import struct
from os import PathLike

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError
from isotrope.files.arrays import StoredArray
from isotrope.files.binary import RawArray
from isotrope.files.options import ReadOptions
from isotrope.files.stored import Stored

TYPES = {
    b"\0\0\x08": "u1",
    b"\0\0\x09": "i1",
    b"\0\0\x0b": ">i2",
    b"\0\0\x0c": ">i4",
    b"\0\0\x0d": ">f4",
    b"\0\0\x0e": ">f8",
}
# Video with colour channels has five.
MAX_AXES = 8


def open_idx(file: Stored, options: ReadOptions) -> StoredArray:
    return idx_array(file).described()


def idx_array(file: Stored) -> RawArray:
    if file.magic[:3] not in TYPES:
        raise InputError(f"{file.name} is not an IDX file.")
    with file.open() as stream:
        axes = int.from_bytes(stream.read(4)[3:])
        lengths = stream.read(4 * axes)
    if not 1 <= axes <= MAX_AXES or len(lengths) < 4 * axes:
        raise InputError(f"{file.name} is truncated or damaged: its IDX header cannot be read.")
    return RawArray(file, 4 + 4 * axes, struct.unpack(f">{axes}I", lengths), np.dtype(TYPES[file.magic[:3]]))


def read_idx(path: str | PathLike[str]) -> Array:
    """Return the array in an IDX file, gzipped or not, in its stored shape and type."""
    return idx_array(Stored(path)).whole()
