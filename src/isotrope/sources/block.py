"""A run of rows in memory, and how it is cut into centred tiles that stay in cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Protocol, Self

import numpy as np

from isotrope.compute.device import library, to_host
from isotrope.compute.plan import FOR_A_PROGRAM, Planner, Split, Storage, compiles, tile_length
from isotrope.core.arrays import Array, DType, Vector, column_squares
from isotrope.core.errors import InputError, option
from isotrope.core.schema import Name, quoted
from isotrope.sources.buffers import Buffers, by_column, frozen
from isotrope.sources.integers import has_wide_integers

# Enough rows to place an origin within a tenth of a standard deviation, and to see which columns are mostly zero.
_SAMPLE_ROWS = 128
_SAMPLE_CELLS = 2**18


class EmptyCell(InputError):
    """A cell is empty or NaN."""


class SparseColumns(Protocol):
    """The sparse columns of a tile."""

    def add_product(self, right: Array, out: Array) -> None:
        """``out += sparse @ right``"""

    def add_transposed_product(self, right: Array, out: Array) -> None:
        """``out += sparse.T @ right``"""

    def add_sums(self, sqrt_weights: Array, sums: Vector, squares: Vector) -> None:
        """Add each column's product with the roots of the weights, and its sum of squares."""

    def scale_rows(self, factors: Array) -> None: ...


class Tile(NamedTuple):
    """Some ``rows`` of a block, less the origin and times ``sqrt_weights``, the square roots of their weights.

    Under a `Split`, ``dense`` holds the dense columns and ``sparse`` the others.
    """

    rows: slice
    sqrt_weights: Any
    dense: Any
    sparse: SparseColumns | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that can be sliced without reading them.

    Attributes
    ----------
    values
        Has a ``shape`` and a ``dtype``, is indexed by rows, and is read by `numpy.asarray`.
    numbers
        The rows' numbers as the user knows them, which with ``path`` and ``names`` place a bad cell.
    ids, labels : sequence of str or None
        What names and what groups each row, where a reader found them.
    job_rows : int
        About how many rows the whole job has. The source sets this, the ``weights``, ``names`` and ``planner``.
    filled : ndarray of bool or None
        Marks the cells that were empty and have been imputed. Parts of the block do not keep it.
    """

    values: Any
    numbers: Any
    ids: Sequence[str] | None = None
    labels: Sequence[str] | None = None
    path: str | None = None
    weights: Vector | None = None
    names: Sequence[Name] | None = None
    job_rows: int = 0
    planner: Planner = FOR_A_PROGRAM
    filled: Array | None = None

    on_host: ClassVar[bool] = True

    @classmethod
    def of(cls, values: Any, ids: Sequence[str] | None = None, labels: Sequence[str] | None = None) -> Self:
        """Return rows that are numbered from 0."""
        return cls(values, range(values.shape[0]), ids, labels)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> Self:
        return self._with(self.values[rows], rows)

    def _with(self, values: Any, rows: slice | Array) -> Self:
        """Return a block of ``values``, with the numbers, IDs, labels and weights of these rows."""
        if isinstance(rows, slice):
            numbers = self.numbers[rows]
            ids, labels = (texts and texts[rows] for texts in (self.ids, self.labels))
        else:
            numbers = self.row_numbers()[rows]
            indices = np.arange(len(self))[rows] if self.ids or self.labels else ()
            ids, labels = (texts and [texts[row] for row in indices] for texts in (self.ids, self.labels))
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, values=values, numbers=numbers, ids=ids, labels=labels, weights=weights, filled=None)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def dtype(self) -> DType:
        return np.dtype(self.values.dtype)

    @property
    def count(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum())

    @property
    def storage(self) -> Storage:
        if not isinstance(values := self.values, np.ndarray):
            return "wrapped"
        return "rows" if values.flags.c_contiguous else "columns" if by_column(values) else "strided"

    @property
    def splits(self) -> dict[Any, Split | None]:
        """Where a planner may keep the splits that it has worked out for these rows' source."""
        return {}

    @property
    def cells(self) -> int:
        """How many numbers a pass has to touch."""
        return len(self) * self.width

    def read(self, rows: slice | Array = slice(None)) -> Array:
        return np.asarray(self.values[rows])

    def load(self, rows: slice | Array = slice(None)) -> Any:
        """Return rows as they are stored, in the memory of the device that multiplies them."""
        return self.read(rows)

    def stacked(self, blocks: Sequence[Block]) -> Any:
        """Return the values of some blocks like this one, end to end."""
        return np.concatenate([block.read() for block in blocks])

    def columns(self, columns: slice) -> Self:
        return replace(self, values=self.values[:, columns], names=None, filled=None)

    def holding(self, values: Array, rows: slice | Array = slice(None)) -> Block:
        """Return a block of other values that stand for some of these rows."""
        return self._with(values, rows)

    def row_numbers(self) -> Array:
        if isinstance(numbers := self.numbers, range):
            return np.arange(numbers.start, numbers.stop, numbers.step)
        return np.asarray(numbers)

    def rows_with(self, test: Literal["isnan", "isinf"]) -> Array:
        """Mark the rows that have a NaN, or an infinity. The block must come from `sub_blocks`."""
        if self.dtype.kind not in "iub" and (cells := getattr(library(self.values), test)(self.values)).any():
            return self.fetch(cells.any(1))
        return np.zeros(len(self), bool)

    def without(self, dropped: Array) -> Block:
        """Return the block less some rows, which are marked or listed."""
        kept = np.delete(np.arange(len(self)), dropped)
        return self if len(kept) == len(self) else self.holding(self.values[kept], kept)

    def steps(self, step: int) -> Iterator[slice]:
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def sub_blocks(self, on_device: bool = False) -> Iterator[tuple[slice, Block]]:
        """Read the rows a bounded number at a time. An empty block yields one empty block.

        They hold NumPy arrays, unless the caller can work ``on_device`` and there is one.
        """
        for rows in self.steps(tile_length(self.width, 8, 8 * self.width)) if len(self) else [slice(0, 0)]:
            yield rows, self.holding(self.read(rows), rows)

    def sample(self, most: int = _SAMPLE_ROWS) -> Array:
        """Return a few evenly spaced rows, with double-doubles rounded. Weighted rows are picked in proportion."""
        size = max(4, min(most, _SAMPLE_CELLS // self.width))
        if self.weights is None:
            return self.read(slice(None, None, max(1, len(self) // size))).real
        reached = np.cumsum(self.weights)
        return self.read(reached.searchsorted((np.arange(size) + 0.5) * (reached[-1] / size))).real

    def density(self) -> Vector | None:
        """Estimate each column's share of non-zeros, if a sample can."""
        sample = self.sample()
        return np.count_nonzero(sample, axis=0) / len(sample) if len(sample) >= _SAMPLE_ROWS / 2 else None

    def step(self, dtype: DType, least: int) -> int:
        """Return a good height for tiles, where the pass would like ``least`` rows or more."""
        return self.tile_length(self.width, dtype, least)

    def tile_length(self, across: int, dtype: DType, least: int) -> int:
        """Return how many rows, or columns, of ``across`` numbers each make a tile."""
        return tile_length(across, dtype.itemsize, least)

    def tiles(self, origin: Array, dtype: DType, step: int, split: Split | None = None) -> Iterator[Tile]:
        """Yield the rows less ``origin``, ``step`` at a time. Each tile overwrites the last."""
        step = min(step, len(self)) or 1
        ones = np.ones(step, dtype)
        buffers = Buffers(step, dtype)
        for rows in self.steps(step):
            sqrt_weights = ones[: rows.stop - rows.start]
            if split:
                dense, sparse = self._split(rows, origin, split, buffers)
            else:
                dense, sparse = buffers.less(self.read(rows), origin), None
            if self.weights is not None:
                sqrt_weights = np.sqrt(self.weights[rows]).astype(dtype)
                dense = dense * sqrt_weights[:, None]
                if sparse:
                    sparse.scale_rows(sqrt_weights)
            yield Tile(rows, sqrt_weights, dense, sparse)

    def _split(self, rows: slice, origin: Array, split: Split, buffers: Buffers) -> tuple[Array, SparseColumns]:
        from isotrope.compute.kernels.sparse import Entries, sparse_masks, split_dense

        values = self.read(rows)
        dense_origin = origin[split.dense]
        if not compiles(values.dtype) or has_wide_integers(values.dtype, origin):
            values, dense_origin = buffers.less(values, origin), np.zeros_like(dense_origin)
        dense, sparse = buffers.for_split(len(values), len(split.dense), buffers.step * len(split.sparse))
        dense_origin = dense_origin.astype(np.promote_types(values.dtype, dense.dtype))
        masks = sparse_masks(split.sparse, self.width)
        split_dense(frozen(values), split.dense, split.places, masks, dense_origin, dense, *sparse)
        return dense, Entries(*sparse)

    def arithmetic(self) -> AbstractContextManager[Any]:
        """Return the context in which to work on the tiles. Sources enter it for the passes that they run."""
        return nullcontext()

    def send(self, array: Array) -> Any:
        """Move an array to where the tiles are."""
        return array

    def fetch(self, array: Any) -> Array:
        return to_host(array)

    def add_products(self, total: Any, left: Any, right: Any) -> None:
        """``total += left.T @ right``, within ROUNDING however many rows there are. ``total`` comes from `zeros`."""
        total += left.T @ right

    def column_squares(self, dense: Any) -> Vector:
        return column_squares(dense)

    def zeros(self, *shape: int) -> Any:
        return np.zeros(shape)

    def empty(self, width: int, dtype: DType) -> Any:
        """Allocate results for these rows, where the rows are stored."""
        return np.empty((len(self), width), dtype)

    def store(self, out: Any, rows: slice, results: Any) -> None:
        out[rows] = results

    def refuse(self) -> NoReturn:
        """Explain why a pass over these rows came to no finite result."""
        self.check_finite()
        raise InputError(
            "The values are too large or too small for their squares to be held (1e-140 to 1e150 is safe). "
            "Rescale them."
        )

    def check_finite(self, whole: bool = False, missing_allowed: bool = False) -> None:
        """Raise an error that places the first bad cell, if there is one. ``whole`` adds how many rows have gaps."""
        first, gaps = None, 0
        for _, part in self.sub_blocks(on_device=True):
            empty = np.zeros(len(part), bool) if missing_allowed else part.rows_with("isnan")
            if first is None and len(bad := np.flatnonzero(empty | part.rows_with("isinf"))):
                cells = part.read(bad[:1])[0]
                column = int((np.isinf(cells) if missing_allowed else ~np.isfinite(cells)).argmax())
                name = column if self.names is None else self.names[column]
                first = (f"row {part.numbers[bad[0]]}, column {quoted(name)}", cells[column].real)
            gaps += int(empty.sum())
            if first and not whole:
                break
        if first is None:
            return
        place, value = first
        where = f"{self.path}: " if self.path else ""
        if np.isinf(value):
            raise InputError(f"{where}The value at {place} is {value}. Infinite values cannot be analysed.")
        extent = f"{gaps:,} of {len(self):,} rows have" if whole else "Some rows have"
        raise EmptyCell(
            f"{where}{extent} empty or NaN cells (first: {place}).\n"
            f"Fit with {option('missing', 'drop')} to leave them out, or {option('missing', 'em')} to estimate them."
        )
