"""SciPy sparse matrices. Filled columns are centred like dense ones; the others keep their zeros."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from isotrope.core.arrays import Array, DType, Vector
from isotrope.sources.block import Block
from isotrope.sources.buffers import Buffers, compiles, frozen, piece_rows
from isotrope.sources.dense import check_shape, real_array
from isotrope.sources.integers import has_wide_integers
from isotrope.sources.split import FULLEST, Split, Thin, worth_compiling

# Sorting one entry into the filled or the thin part, in BLAS multiply-adds.
_COPY_COST = 150
# One entry in SciPy's products, which serve jobs too small to compile: alone, and for each column it meets.
_SCIPY_ENTRY, _SCIPY_COLUMN = 100, 12
# Likewise one entry in the sums and squares of the columns.
_SCIPY_SUMS = 300
# Entries whose columns are counted at a time, which bounds the memory that it takes.
_ENTRIES_COUNTED = 2**20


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
    def fill(self) -> Vector:
        height, width = self.rows.shape
        counts = np.zeros(width)
        for start in range(0, self.rows.nnz, _ENTRIES_COUNTED):
            counts += np.bincount(
                self.rows.indices[start : min(start + _ENTRIES_COUNTED, self.rows.nnz)], minlength=width
            )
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
    real_array(np.empty(0, matrix.dtype))
    return SparseRows(_Matrix(matrix), range(matrix.shape[0]))


class _SciPyEntries:
    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def add_product(self, right: Array, out: Array) -> None:
        out += self.rows @ right

    def add_transposed_product(self, right: Array, out: Array) -> None:
        out += self.rows.T @ right

    def add_sums(self, lead: Array, sums: Vector, squares: Vector) -> None:
        sums += self.rows.T @ lead
        squares += np.bincount(self.rows.indices, self.rows.data**2, len(squares))

    def scale_rows(self, factors: Array) -> None:
        self.rows = self.rows.multiply(factors[:, None]).tocsr()


class SparseBlock(Block):
    cell_cost: ClassVar[int] = _SCIPY_ENTRY
    # Reading a sparse row without a split would first write all its zeros, so a split saves that too.
    scan_cost: ClassVar[int] = -40

    @property
    def cells(self) -> int:
        indptr = self.values.indptr
        return int(indptr[-1] - indptr[0])

    def holding(self, values: Array, rows: slice | Array = slice(None)) -> Block:
        return Block(self.values, self.numbers, self.job_rows, self.weights, self.names, self.path).holding(
            values, rows
        )

    def fill(self) -> Vector:
        """Return each column's share of non-zeros: of the rows or, where that is more, of their weight."""
        fill: Vector = self.values.matrix.fill
        if self.weights is None:
            return fill
        weight = np.zeros(self.width)
        for rows in self.steps(max(1, _ENTRIES_COUNTED * len(self) // (self.cells or 1))):
            part = self.values[rows].stored()
            weight += np.bincount(part.indices, self.weights[rows].repeat(np.diff(part.indptr)), self.width)
        return np.maximum(fill, weight / (self.count or 1))

    def split(self, width: int | None, origin: Vector | None = None) -> Split | None:
        # With no origin yet, the split decides which columns are centred, and that depends on these rows' weights.
        known = {} if origin is None and self.weights is not None else self.values.matrix.splits
        key = width, origin is None or origin.nonzero()[0].tobytes()
        if key not in known:
            known[key] = super().split(None, origin) if width is None else self._for_product(width, origin)
        return cast("Split | None", known[key])

    def _for_product(self, width: int, origin: Vector | None) -> Split | None:
        matrix = self.values.matrix.rows
        entries = matrix.nnz / max(matrix.shape[0], 1)
        by_scipy = entries * (_SCIPY_SUMS if origin is None else _SCIPY_ENTRY + _SCIPY_COLUMN * width)
        compiled = worth_compiling(by_scipy * self.job_rows)
        # Without the loops, or for sums alone, BLAS gains nothing on a column that need not be centred.
        if not compiled or origin is None:
            filled = self.fill() > FULLEST if origin is None else origin != 0
            quicker = compiled or by_scipy < self.width * (width - self.scan_cost)
            return Split(filled.nonzero()[0], (~filled).nonzero()[0], by_scipy, compiled) if quicker else None
        split = super().split(width, origin)
        if split and not origin.any():
            # With no filled columns at all, the stored entries can be multiplied where they lie.
            whole = Split.all_thin(self.width, entries, width)
            return whole if whole.cost < split.cost + _COPY_COST * entries else split
        return split

    def step(self, dtype: DType, least: int, split: Split | None = None) -> int:
        width = len(split.filled) + 2 * self.cells // max(len(self), 1) if split else self.width
        return piece_rows(width, dtype.itemsize, max(least, 4096) if split else least)

    def _split(self, rows: slice, origin: Array, split: Split, buffers: Buffers) -> tuple[Array, Thin]:
        if not split.compiled:
            part = self.values[rows].stored()
            dense = np.empty((part.shape[0], 0), buffers.dtype)
            if len(split.filled):
                dense, part = buffers.less(part[:, split.filled].toarray(), origin[split.filled]), part[:, split.thin]
            return dense, _SciPyEntries(part.astype(buffers.dtype, copy=False))

        from isotrope.kernels.thin import Entries, split_sparse

        matrix, indptr = self.values.matrix.rows, self.values[rows].indptr
        stored = slice(indptr[0], indptr[-1])
        data = matrix.data[stored] if compiles(self.dtype) else matrix.data[stored].astype(np.float64)
        if (
            not len(split.filled)
            and self.weights is None
            and (data.dtype, matrix.indices.dtype) == (buffers.dtype, np.int32)
        ):
            starts = (indptr - indptr[0]).astype(np.uint64)
            columns = matrix.indices[stored].view(np.uint32)
            return np.empty((len(starts) - 1, 0), data.dtype), Entries(starts, columns, data)
        dense, thin = buffers.for_split(len(indptr) - 1, len(split.filled), len(data))
        indices, at = frozen(matrix.indices[stored]), origin[split.filled].astype(np.float64)
        split_sparse(indptr - indptr[0], indices, frozen(data), split.places, at, dense, *thin)
        if has_wide_integers(self.dtype, origin):  # The loop rounded them to float64 before it subtracted.
            dense = buffers.less(self.values[rows].stored()[:, split.filled].toarray(), at)
        return dense, Entries(*thin)

    def check_finite(self, whole: bool = False, gaps_allowed: bool = False) -> None:
        indptr = self.values.indptr
        bad = np.flatnonzero(~np.isfinite(self.values.matrix.rows.data[indptr[0] : indptr[-1]]))
        if len(bad):
            row = int(indptr.searchsorted(indptr[0] + bad[0], side="right")) - 1
            Block.check_finite(self[row:], gaps_allowed=gaps_allowed)
