"""Anything with a shape and slices that is not in memory as a matrix: h5py, Zarr, xarray and backed AnnData."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isotrope.compute.plan import Costs
from isotrope.compute.workers import ahead
from isotrope.core.resources import require_room
from isotrope.core.schema import Name
from isotrope.sources.array import check_shape, explained, readable, real_array, schema_of
from isotrope.sources.block import Block
from isotrope.sources.source import Source
from isotrope.sources.sparse import SparseBlock, is_sparse, sparse_rows

# Three blocks are alive at a time: the last, the one in use, and the one being read.
_BLOCK_BYTES = 16 * 2**20
# A chunk that is cut is unpacked once for each part, so a block may grow to this size to keep its chunks whole.
_WHOLE_CHUNKS_BYTES = 128 * 2**20
# Reading a cell again, in BLAS multiply-adds.
_REREADING = 200.0
# Rows that are read to learn how dense a sparse store is.
_SAMPLE_ROWS = 512


def guarded(store: Any) -> Any:
    """Return the store, made to refuse truncated chunks if it is a Zarr array compressed with Blosc."""
    if any(type(codec).__name__.startswith("Blosc") for codec in getattr(store, "compressors", ())[-1:]):
        from isotrope.sources.blosc import checking_lengths

        return store if store.shards else checking_lengths(store)  # A shard ends with a checksum.
    return store


class Sliced(Source):
    """A store that is read a slice at a time, in whole chunks and ahead of the work.

    The store has a ``shape``, and its slices are arrays, masked arrays or SciPy sparse matrices. ``feature_axis``
    holds the variables, and all the other axes count rows, in C order. Without it, rows lie along the first axis and
    are flattened. ``chunks`` is the shape of the store's chunks, if it has no attribute of that name.
    """

    n_rows: int

    def __init__(
        self,
        store: Any,
        names: tuple[Name, ...] | None = None,
        feature_axis: int | None = None,
        chunks: Sequence[int] | None = None,
    ) -> None:
        self.store, self.shape = guarded(store), tuple(store.shape)
        self.feature_axis = feature_axis
        self.chunks = chunks or getattr(store, "chunks", None)
        self.row_axes = [0] if feature_axis is None else [at for at in range(len(self.shape)) if at != feature_axis]
        self.n_rows = self.estimated_rows = math.prod(self.shape[axis] for axis in self.row_axes)
        self.width = math.prod(length for axis, length in enumerate(self.shape) if axis not in self.row_axes)
        check_shape((self.n_rows, self.width))

        empty = self._block([slice(0, 0)])
        self.dtype, self.sparse = empty.dtype, isinstance(empty, SparseBlock)
        self.schema = replace(schema_of(empty.values), names=names)
        self.sample = self._block([slice(0, _SAMPLE_ROWS)]) if self.sparse else None
        self.density = self.sample.cells / max(1, len(self.sample) * self.width) if self.sample else 1.0
        # A sparse entry also stores its column.
        self.row_bytes = max(1, math.ceil(self.width * self.density * (self.dtype.itemsize + 8 * self.sparse)))
        self.rereading = _REREADING * self.density
        self.at_once = self.n_rows * self.row_bytes <= _BLOCK_BYTES
        self._kept: Block | None = None

    def opened(self) -> Sliced:
        return copy.copy(self)

    def read(self) -> Iterator[Block]:
        if not self.at_once:
            return ahead(self.blocks_from(0))
        if self._kept is None:
            self._kept = self._block([slice(None)])
        return iter([self._kept])

    def blocks_from(self, start: int) -> Iterator[Block]:
        """Yield the rows from ``start`` on, numbered from 0 at the store's first."""
        for index, first, count in self._slices():
            if first + count > start:
                block = replace(self._block(index), numbers=range(first, first + count))
                yield block[start - first :] if start > first else block

    def whole(self) -> Block:
        require_room(self.n_rows * self.row_bytes / 8, "Holding these rows", "Ask for fewer components.")
        held = copy.copy(self)
        held.at_once = True
        return next(held.blocks())

    def costs(self) -> Costs:
        rereading = 0.0 if self.at_once else self.rereading
        if self.sample is None:
            return Costs(rereading)
        return self.planner.costs_of(replace(self.sample, job_rows=self.n_rows))._replace(rereading=rereading)

    def _slices(self) -> Iterator[tuple[list[slice], int, int]]:
        """Yield each block's slices along the row axes, with the number of its first row and how many it has."""
        lengths = [self.shape[axis] for axis in self.row_axes]
        # Cut the outermost axis of which one step fits in a block.
        depth = 0
        while (step_rows := math.prod(lengths[depth + 1 :])) > 1 and step_rows * self.row_bytes > _BLOCK_BYTES:
            depth += 1
        step = self._step(self.row_axes[depth], step_rows * self.row_bytes)
        first = 0
        for outer in np.ndindex(*lengths[:depth]):
            for start in range(0, lengths[depth], step):
                stop = min(start + step, lengths[depth])
                count = (stop - start) * step_rows
                yield [*(slice(at, at + 1) for at in outer), slice(start, stop)], first, count
                first += count

    def _step(self, axis: int, step_bytes: int) -> int:
        """Return how far a block reaches along an axis: a whole number of chunks, or else an even part of one."""
        step_bytes = max(1, step_bytes)
        chunk = self.chunks[axis] if self.chunks else 1
        if parts := chunk * step_bytes // _WHOLE_CHUNKS_BYTES:
            return math.ceil(chunk / (parts + 1))
        return chunk * max(1, _BLOCK_BYTES // (chunk * step_bytes))

    def _block(self, slices: Sequence[slice]) -> Block:
        index = [slice(None)] * (self.row_axes[len(slices) - 1] + 1)
        for axis, part in zip(self.row_axes, slices, strict=False):
            index[axis] = part
        with explained(self.store):
            values = self.store[index[0] if len(index) == 1 else tuple(index)]
            values = values if is_sparse(values) else real_array(values)
        if is_sparse(values):
            return SparseBlock.of(sparse_rows(values.T if self.feature_axis == 0 else values))
        if self.feature_axis is not None:
            values = np.moveaxis(values, self.feature_axis, -1)
        return Block.of(readable(values.reshape(-1, self.width)))


class StoredSparse:
    """A sparse matrix in an HDF5 or Zarr group, as AnnData writes it, with slices of rows.

    AnnData's own slices lean on SciPy's private methods, and fail with some versions of it. A matrix that is stored by
    columns has no rows to slice, so it is held in memory, still sparse.
    """

    def __init__(self, group: Any) -> None:
        attributes = group.attrs
        self.shape = tuple(map(int, attributes["shape"] if "shape" in attributes else attributes["h5sparse_shape"]))
        self.data, self.indices, self.indptr = (guarded(group[name]) for name in ("data", "indices", "indptr"))
        if attributes.get("encoding-type", attributes.get("h5sparse_format")).startswith("csc"):
            rows = self._compressed(0, *self.shape[::-1]).T.tocsr()
            self.data, self.indices, self.indptr = rows.data, rows.indices, rows.indptr

    def __getitem__(self, rows: slice) -> Any:
        start, stop, _ = rows.indices(self.shape[0])
        return self._compressed(start, stop, self.shape[1])

    def _compressed(self, start: int, stop: int, width: int) -> Any:
        from scipy.sparse import csr_array

        indptr = self.indptr[start : stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        # Narrow indices let the compiled loops take the entries without a copy.
        starts = (indptr - indptr[0]).astype(np.int32 if entries.stop - entries.start < 2**31 else np.int64)
        matrix = csr_array((self.data[entries], self.indices[entries], starts), (stop - start, width))
        matrix.check_format()  # The compiled loops trust the indices.
        return matrix
