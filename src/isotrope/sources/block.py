"""A run of rows in memory, and how it is cut into centred pieces that stay in cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from isotrope.core.arrays import Array, DType, Vector, column_squares
from isotrope.core.errors import InputError, option
from isotrope.core.layout import Name, quoted
from isotrope.sources.buffers import Buffers, compiles, frozen, piece_rows
from isotrope.sources.device import library, to_host
from isotrope.sources.integers import has_wide_integers
from isotrope.sources.split import FULLEST, Split, Thin, worth_compiling

# Enough rows to place an origin within a tenth of a standard deviation, and to see which columns are mostly zero.
_SAMPLE_ROWS = 128
_SAMPLE_CELLS = 2**18


class EmptyCell(InputError):
    """A cell is empty or NaN."""


class Piece(NamedTuple):
    """Some ``rows`` of a block, less the origin and times ``lead``, the square roots of their weights.

    Under a `Split`, ``dense`` holds the filled columns and ``thin`` the others.
    """

    rows: slice
    lead: Any
    dense: Any
    thin: Thin | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that can be sliced without reading them.

    Attributes
    ----------
    values
        Has a ``shape`` and a ``dtype``, is indexed by rows, and is read by `numpy.asarray`.
    numbers
        The rows' numbers as the user knows them, which with ``path`` and ``names`` place a bad cell.
    job_rows : int
        About how many rows the whole job has.
    """

    values: Any
    numbers: Any
    job_rows: int
    weights: Vector | None = None
    names: tuple[Name, ...] | None = None
    path: str | None = None

    on_host: ClassVar[bool] = True
    # In BLAS multiply-adds: what reading and centring one cell costs, and what looking at it for zeros does.
    cell_cost: ClassVar[int] = 20
    scan_cost: ClassVar[int] = 14

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, values=self.values[rows], numbers=self.numbers[rows], weights=weights)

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
    def is_plain(self) -> bool:
        """Whether the values are all that there is to know, and are to be multiplied here."""
        return self.weights is None and self.on_host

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
        return replace(self, values=self.values[:, columns], names=None)

    def holding(self, values: Array, rows: slice | Array = slice(None)) -> Block:
        """Return a block of other values that stand for some of these rows."""
        numbers = self.numbers[rows] if isinstance(rows, slice) else self.row_numbers()[rows]
        return replace(
            self, values=values, numbers=numbers, weights=None if self.weights is None else self.weights[rows]
        )

    def row_numbers(self) -> Array:
        numbers = self.numbers
        return (
            np.arange(numbers.start, numbers.stop, numbers.step) if isinstance(numbers, range) else np.asarray(numbers)
        )

    def rows_with(self, test: Literal["isnan", "isinf"]) -> Array:
        """Mark the rows of a part that have such a cell."""
        if self.dtype.kind not in "iub" and (cells := getattr(library(self.values), test)(self.values)).any():
            return self.fetch(cells.any(1))
        return np.zeros(len(self), bool)

    def without(self, dropped: Array) -> Block:
        """Return a part less the marked rows."""
        kept = np.flatnonzero(~dropped)
        return self if len(kept) == len(self) else self.holding(self.values[kept], kept)

    def steps(self, step: int) -> Iterator[slice]:
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def parts(self, on_device: bool = False) -> Iterator[tuple[slice, Block]]:
        """Read the rows a bounded number at a time. An empty block has one empty part.

        The parts hold NumPy arrays, unless the caller can work ``on_device`` and there is one.
        """
        for rows in self.steps(piece_rows(self.width, 8, 8 * self.width)) if len(self) else [slice(0, 0)]:
            yield rows, self.holding(self.read(rows), rows)

    def sample(self, most: int = _SAMPLE_ROWS) -> Array:
        """Return a few evenly spaced rows, with double-doubles rounded. Heavy rows are as likely as their weight."""
        size = max(4, min(most, _SAMPLE_CELLS // self.width))
        if self.weights is None:
            return self.read(slice(None, None, max(1, len(self) // size))).real
        reached = np.cumsum(self.weights)
        return self.read(reached.searchsorted((np.arange(size) + 0.5) * (reached[-1] / size))).real

    def fill(self) -> Vector | None:
        """Estimate each column's share of non-zeros, if a sample can."""
        sample = self.sample()
        return np.count_nonzero(sample, axis=0) / len(sample) if len(sample) >= _SAMPLE_ROWS / 2 else None

    def split(self, width: int | None, origin: Vector | None = None) -> Split | None:
        """Return the split that speeds a pass up, if one does. Columns with an ``origin`` must stay filled."""
        plain = self.width * (self.width / 2 if width is None else width + 1)
        scan = self.scan_cost * self.width
        if not worth_compiling((plain - scan) * self.job_rows) or (fill := self.fill()) is None or fill.min() > FULLEST:
            return None
        split = Split.cheapest(fill if origin is None else np.where(origin == 0, fill, 1.0), width)
        return split if worth_compiling((plain - scan - split.cost) * self.job_rows) else None

    def suits_loops(self, saving: float) -> bool:
        """Say whether to use a compiled loop that saves this many BLAS multiply-adds a cell."""
        return self.on_host and worth_compiling(saving * self.job_rows * self.width)

    def lies_in_rows(self, dtype: DType) -> bool:
        """Say whether this is a C-contiguous array of that type, with no weights, which loops can read as it lies."""
        values = self.values
        return self.is_plain and isinstance(values, np.ndarray) and values.dtype == dtype and values.flags.c_contiguous

    def step(self, dtype: DType, least: int, split: Split | None = None) -> int:
        """Return a good height for pieces, where the pass would like ``least`` rows or more."""
        return self.piece_length(max(len(split.filled), self.width // 2) if split else self.width, dtype, least)

    def piece_length(self, across: int, dtype: DType, least: int) -> int:
        """Return how many rows, or columns, of ``across`` numbers each make a piece."""
        return piece_rows(across, dtype.itemsize, least)

    def pieces(self, origin: Array, dtype: DType, step: int, split: Split | None = None) -> Iterator[Piece]:
        """Yield the rows less ``origin``, ``step`` at a time. Each piece overwrites the last."""
        step = min(step, len(self)) or 1
        ones, buffers = np.ones(step, dtype), Buffers(step, dtype)
        for rows in self.steps(step):
            lead = ones[: rows.stop - rows.start]
            dense, thin = (
                self._split(rows, origin, split, buffers) if split else (buffers.less(self.read(rows), origin), None)
            )
            if self.weights is not None:
                lead = np.sqrt(self.weights[rows]).astype(dtype)
                dense = dense * lead[:, None]
                if thin:
                    thin.scale_rows(lead)
            yield Piece(rows, lead, dense, thin)

    def _split(self, rows: slice, origin: Array, split: Split, buffers: Buffers) -> tuple[Array, Thin]:
        from isotrope.kernels.thin import Entries, split_dense

        values, at = self.read(rows), origin[split.filled]
        if not compiles(values.dtype) or has_wide_integers(values.dtype, origin):
            values, at = buffers.less(values, origin), np.zeros_like(at)
        dense, thin = buffers.for_split(len(values), len(split.filled), buffers.step * len(split.thin))
        at = at.astype(np.promote_types(values.dtype, dense.dtype))
        split_dense(frozen(values), split.filled, split.places, split.masks, at, dense, *thin)
        return dense, Entries(*thin)

    def arithmetic(self) -> AbstractContextManager[Any]:
        """Return the context in which to work on the pieces. Sources enter it for the passes that they run."""
        return nullcontext()

    def send(self, array: Array) -> Any:
        """Move an array to where the pieces are."""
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

    def check_finite(self, whole: bool = False, gaps_allowed: bool = False) -> None:
        """Raise an error that places the first bad cell, if there is one. ``whole`` adds how many rows have gaps."""
        first, gaps = None, 0
        for _, part in self.parts(on_device=True):
            empty = np.zeros(len(part), bool) if gaps_allowed else part.rows_with("isnan")
            if first is None and len(bad := np.flatnonzero(empty | part.rows_with("isinf"))):
                cells = part.read(bad[:1])[0]
                column = int((np.isinf(cells) if gaps_allowed else ~np.isfinite(cells)).argmax())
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
