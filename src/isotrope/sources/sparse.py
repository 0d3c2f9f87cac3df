"""SciPy sparse matrices. Columns that are mostly non-zero are centred; the others keep their zeros."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from isotrope.compute.plan import Split, Storage, compiles
from isotrope.core.arrays import Array, DType, Vector
from isotrope.sources.array import check_shape, real_array
from isotrope.sources.block import Block, SparseColumns
from isotrope.sources.buffers import Buffers, frozen
from isotrope.sources.integers import has_wide_integers

# Entries whose columns are counted at a time, which bounds the memory that it takes.
_ENTRIES_COUNTED = 2**20


def is_sparse(x: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(x))


class _Matrix:
    """A matrix in canonical compressed-row form, with what is worked out from it once."""

    def __init__(self, matrix: Any) -> None:
        self.rows = matrix.tocsr()
        if not self.rows.has_canonical_format:
            # Repeated entries add up, and must not wrap around in a narrow integer.
            self.rows = self.rows.astype(matrix.dtype if matrix.dtype.kind == "f" else np.int64)
            self.rows.sum_duplicates()
        self.splits: dict[Any, Split | None] = {}

    @cached_property
    def by_column(self) -> Any:
        return self.rows.tocsc()

    @cached_property
    def density(self) -> Vector:
        height, width = self.rows.shape
        counts = np.zeros(width)
        for start in range(0, self.rows.nnz, _ENTRIES_COUNTED):
            stop = min(start + _ENTRIES_COUNTED, self.rows.nnz)
            counts += np.bincount(self.rows.indices[start:stop], minlength=width)
        return counts / max(height, 1)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A run of a sparse matrix's rows. SciPy's own slices would copy them."""

    matrix: _Matrix
    span: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.span), self.matrix.rows.shape[1]

    @property
    def dtype(self) -> DType:
        return np.dtype(self.matrix.rows.dtype)

    @property
    def indptr(self) -> Array:
        return np.asarray(self.matrix.rows.indptr[self.span.start : self.span.start + len(self.span) + 1])

    def __getitem__(self, index: Any) -> SparseRows:
        if isinstance(index, slice) and index.step in (None, 1):
            return SparseRows(self.matrix, self.span[index])
        if isinstance(index, tuple):
            return sparse_rows(self.matrix.by_column[:, index[1]])[self.span.start : self.span.stop]
        return sparse_rows(self.matrix.rows[np.arange(self.span.start, self.span.stop)[index]])

    def stored(self) -> Any:
        """Return the rows as a SciPy matrix, which must not be changed."""
        rows = self.matrix.rows
        if len(self.span) == rows.shape[0]:
            return rows
        indptr = self.indptr
        entries = slice(indptr[0], indptr[-1])  # SciPy's own slicing would test each entry's column.
        return type(rows)((rows.data[entries], rows.indices[entries], indptr - indptr[0]), self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.stored().toarray())


def sparse_rows(matrix: Any) -> SparseRows:
    check_shape(matrix.shape)
    real_array(np.empty(0, matrix.dtype))  # Refuses a type that is not real.
    return SparseRows(_Matrix(matrix), range(matrix.shape[0]))


class _SciPyEntries:
    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def add_product(self, right: Array, out: Array) -> None:
        out += self.rows @ right

    def add_transposed_product(self, right: Array, out: Array) -> None:
        out += self.rows.T @ right

    def add_sums(self, sqrt_weights: Array, sums: Vector, squares: Vector) -> None:
        sums += self.rows.T @ sqrt_weights
        squares += np.bincount(self.rows.indices, self.rows.data**2, len(squares))

    def scale_rows(self, factors: Array) -> None:
        self.rows = self.rows.multiply(factors[:, None]).tocsr()


class SparseBlock(Block):
    @property
    def storage(self) -> Storage:
        return "sparse"

    @property
    def splits(self) -> dict[Any, Split | None]:
        return cast("dict[Any, Split | None]", self.values.matrix.splits)

    @property
    def cells(self) -> int:
        indptr = self.values.indptr
        return int(indptr[-1] - indptr[0])

    def holding(self, values: Array, rows: slice | Array = slice(None)) -> Block:
        return Block(**vars(self)).holding(values, rows)

    def density(self) -> Vector:
        """Return each column's share of non-zeros: of the rows or, where that is more, of their weight."""
        density: Vector = self.values.matrix.density
        if self.weights is None:
            return density
        weight = np.zeros(self.width)
        for rows in self.steps(max(1, _ENTRIES_COUNTED * len(self) // (self.cells or 1))):
            part = self.values[rows].stored()
            weight += np.bincount(part.indices, self.weights[rows].repeat(np.diff(part.indptr)), self.width)
        return np.maximum(density, weight / (self.count or 1))

    def _split(self, rows: slice, origin: Array, split: Split, buffers: Buffers) -> tuple[Array, SparseColumns]:
        if not split.compiled:
            part = self.values[rows].stored()
            dense = np.empty((part.shape[0], 0), buffers.dtype)
            if len(split.dense):
                dense = buffers.less(part[:, split.dense].toarray(), origin[split.dense])
                part = part[:, split.sparse]
            return dense, _SciPyEntries(part.astype(buffers.dtype, copy=False))

        from isotrope.compute.kernels.sparse import Entries, split_sparse

        matrix, indptr = self.values.matrix.rows, self.values[rows].indptr
        stored = slice(indptr[0], indptr[-1])
        data = matrix.data[stored] if compiles(self.dtype) else matrix.data[stored].astype(np.float64)
        native = data.dtype == buffers.dtype and matrix.indices.dtype == np.int32
        if native and not len(split.dense) and self.weights is None:  # The entries can be used where they lie.
            starts = (indptr - indptr[0]).astype(np.uint64)
            columns = matrix.indices[stored].view(np.uint32)
            return np.empty((len(starts) - 1, 0), data.dtype), Entries(starts, columns, data)
        dense, sparse = buffers.for_split(len(indptr) - 1, len(split.dense), len(data))
        indices = frozen(matrix.indices[stored])
        dense_origin = origin[split.dense].astype(np.float64)
        split_sparse(indptr - indptr[0], indices, frozen(data), split.places, dense_origin, dense, *sparse)
        if has_wide_integers(self.dtype, origin):  # The loop rounded them to float64 before it subtracted.
            dense = buffers.less(self.values[rows].stored()[:, split.dense].toarray(), dense_origin)
        return dense, Entries(*sparse)

    def check_finite(self, whole: bool = False, missing_allowed: bool = False) -> None:
        indptr = self.values.indptr
        bad = np.flatnonzero(~np.isfinite(self.values.matrix.rows.data[indptr[0] : indptr[-1]]))
        if len(bad):
            row = int(indptr.searchsorted(indptr[0] + bad[0], side="right")) - 1
            Block.check_finite(self[row:], missing_allowed=missing_allowed)
