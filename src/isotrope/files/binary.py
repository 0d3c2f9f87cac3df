"""An array stored as raw numbers after a header, as IDX and .npy are."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from isotrope.core.arrays import Array, DType
from isotrope.core.errors import InputError
from isotrope.files.arrays import StoredArray, check_shape
from isotrope.files.options import ReadOptions
from isotrope.files.reader import rows_per_chunk
from isotrope.files.stored import Stored

# Binary rows need no parser's scratch space, so chunks can be larger, and fewer d x d summaries need merging.
_CHUNKS_JOINED = 3

# Deflate cannot pack more bytes than this into one.
BEST_GZIP_RATIO = 1032
# Room for any two-dimensional shape, so that a header can be rewritten once the number of rows is known.
HEADER_BYTES = 128


@dataclass(frozen=True)
class RawArray:
    """Where a file keeps its array. Making one checks the header's promise against the file."""

    file: Stored
    offset: int
    shape: tuple[int, ...]
    dtype: DType
    fortran: bool = False

    def __post_init__(self) -> None:
        name = self.file.name
        check_shape(self.file, self.shape)
        promised = math.prod(self.shape) * self.dtype.itemsize
        if (held := self._size(self.offset + promised) - self.offset) != promised:
            fault = "is truncated, or its header is wrong" if held < promised else "holds more than its header says"
            size = " x ".join(f"{length:,}" for length in self.shape)
            raise InputError(
                f"{name} {fault}: the header promises {size} values ({promised:,} bytes), and {held:,} bytes follow."
            )

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def described(self) -> StoredArray:
        size = _CHUNKS_JOINED * rows_per_chunk(self.width, self.dtype.itemsize)
        return StoredArray(self.file, self.shape, self.dtype, partial(self.blocks, size=size))

    def blocks(self, start: int, size: int) -> Iterator[Array]:
        """Yield flattened rows from ``start`` on. They are copied, since a mapped file that shrinks raises SIGBUS."""
        n = self.shape[0]
        with self.file.open() as stream:
            for first in range(start, n, size):
                count = min(size, n - first)
                if self.fortran:
                    columns = np.empty((self.width, count), self.dtype)
                    for position, column in enumerate(columns):
                        self._fill(column, stream, position * n + first)
                    block = columns.reshape(*self.shape[:0:-1], count).T.reshape(count, -1)
                else:
                    block = np.empty((count, self.width), self.dtype)
                    self._fill(block, stream, first * self.width)
                self.file.check_unchanged()
                yield block.astype(self.dtype.newbyteorder("="), copy=False)
            # Gzip verifies its checksum only on reaching the end.
            stream.read(1)

    def whole(self) -> Array:
        blocks = list(self.blocks(0, max(1, self.shape[0])))
        return blocks[0].reshape(self.shape) if blocks else np.empty(self.shape, self.dtype.newbyteorder("="))

    def _fill(self, target: Array, stream: io.BufferedIOBase, index: int) -> None:
        stream.seek(self.offset + index * self.dtype.itemsize)
        if stream.readinto(target.reshape(-1).view(np.uint8).data) < target.nbytes:
            raise InputError(f"{self.file.name} is truncated: it ends before the rows that its header promises.")

    def _size(self, expected: int) -> int:
        file = self.file
        if not file.gzipped:
            return file.size
        if file.stated_size() == expected % 2**32 and expected <= BEST_GZIP_RATIO * file.size:
            return expected
        with file.open() as stream:
            return stream.seek(0, io.SEEK_END)


def open_npy(file: Stored, options: ReadOptions) -> StoredArray:
    return npy_array(file).described()


def npy_array(file: Stored) -> RawArray:
    with file.open() as stream:
        try:
            read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = read(stream)
        except (ValueError, TypeError, SyntaxError, TokenError):
            raise InputError(f"{file.name} is truncated or damaged: its .npy header cannot be read.") from None
        offset = stream.tell()
    if dtype.kind in "OV" or dtype.itemsize == 0:
        raise InputError(f"{file.name} holds Python objects or records. Save a plain array of numbers instead.")
    if fortran and file.gzipped:
        raise InputError(f"{file.name} is stored by columns, so its rows cannot be read while gzipped. Unpack it.")
    return RawArray(file, offset, shape, dtype, fortran)


def npy_header(shape: tuple[int, int], dtype: DType) -> bytes:
    fields = repr({"descr": dtype.str, "fortran_order": False, "shape": shape}).encode()
    start = npy.magic(1, 0) + struct.pack("<H", HEADER_BYTES - npy.MAGIC_LEN - 2)
    return (start + fields).ljust(HEADER_BYTES - 1) + b"\n"
