"""What solvers know of the data: blocks of rows, which can be reduced or mapped on all cores."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from isotrope.core.arrays import CACHED_CELLS, DType, Matrix, Vector
from isotrope.core.errors import InputError
from isotrope.core.layout import Layout
from isotrope.core.memory import require_room
from isotrope.kernels import pool
from isotrope.sources.block import Block, EmptyCell
from isotrope.sources.device import Device

Summary = TypeVar("Summary")
# Writes the results for a block's rows into the array that it is given.
RowFunction = Callable[[Block, Any], None]

# In BLAS multiply-adds: what a thread must have to do to earn back its start and its waits for the GIL.
_WORK_A_THREAD = 1.5e7
# Likewise what a few elementwise calls to NumPy add to a cell.
_HEAVY = 100
# Each thread builds its own summary, which must be this many times smaller than the rows that it stands for.
_SUMMARY_SHARE = 2
# With this many rows a column, the passes outweigh the work on d x d matrices between them.
_TALL = 16
# With no more columns than this, skipping zeros cannot change the choice of solver.
_FEW_COLUMNS = 64
# A sparse multiply-add, beside one in BLAS.
_SPARSE_PRODUCT = 4


class Costs(NamedTuple):
    """What steers the choice of solver, beyond the shape."""

    rereading: float = 0.0
    fill: float = 1.0
    """The share of the cells that are stored."""
    scatter: float = 1.0
    """The share of a scatter's work that is left once zeros are skipped."""

    def product(self, dtype: DType) -> float:
        """Return what a cell costs, in float32 multiply-adds, when one vector goes through the scatter."""
        return dtype.itemsize / 2 * min(1, _SPARSE_PRODUCT * self.fill)


DENSE = Costs()


@pool.job
def share(work: Callable[[slice], Summary], length: int, block: Block, size: int, depth: float) -> list[Summary]:
    """Split ``length`` rows or columns of a block among threads, each of which builds about ``size`` numbers.

    ``depth`` is about how many multiply-adds each cell goes into.

    Threads with their own rows and a single-threaded BLAS beat a threaded BLAS on all the rows.
    """
    if not block.on_host:
        with block.arithmetic():
            return [work(slice(0, length))]
    cells = block.cells
    paying = int(cells * (block.cell_cost + depth) / _WORK_A_THREAD)
    most = min(paying, cells // max(_SUMMARY_SHARE * size, 1), length)
    # BLAS's own threads take over where a summary for each of ours would be too large.
    if most < 2 and (paying >= 2 or cells < CACHED_CELLS):
        return [work(slice(0, length))]
    with pool.single_threaded_blas():
        return pool.run(work, pool.spans(length, min(most, pool.thread_count())))


class Source:
    """Rows, wherever they live.

    Attributes
    ----------
    layout : Layout
    n_rows : int or None
        None while it is unknown.
    estimated_rows : int
    rereadable : bool
    rereading : float
        What fetching one cell again costs, in BLAS multiply-adds.
    weights : ndarray or None
        One for each row.
    device : Device or None
        Where the products run, if not in NumPy.
    carry : callable or None
        Hands a block that is stored elsewhere to that device.
    imputed_scatter : ndarray or None
        The scatter that filling empty cells with their expected values has hidden.
    """

    layout: Layout
    n_rows: int | None = None
    estimated_rows: int = 0
    rereadable = True
    rereading = 0.0
    weights: Vector | None = None
    device: Device | None = None
    carry: Callable[[Block], Block] | None = None
    imputed_scatter: Matrix | None = None

    def read(self) -> Iterator[Block]:
        """Yield the stored rows in order. This is all that a new kind of source has to provide."""
        raise NotImplementedError

    def blocks(self) -> Iterator[Block]:
        """Yield the rows with their weights, ready for a pass."""
        start = 0
        for block in self.read():
            if self.weights is not None:
                block = replace(block, weights=self.weights[start : start + len(block)])
            start += len(block)
            yield self.carry(block) if self.carry else block

    def reduce(self, summarise: Callable[[Block], Summary], size: int = 0, heavy: bool = False) -> Summary:
        """Add up the summaries of all the rows, in a fixed order.

        ``size`` is about how many numbers one holds. ``heavy`` says that a cell takes much more work than a product.
        """
        total: Any = None
        for block in self.blocks():
            for summary in self._shared(
                block, lambda part, _: summarise(part), size, size / block.width / 2 + _HEAVY * heavy
            ):
                total = summary if total is None else total + summary
        if total is None:
            raise InputError("There are no rows (n_samples=0).")
        return total

    def results(self, block: Block, function: RowFunction, width: int, dtype: DType) -> Any:
        """Return ``width`` results for each row of one block."""
        out = block.empty(width, dtype)
        self._shared(block, lambda part, rows: function(part, out[rows]), 0, width)
        return out

    def map(self, function: RowFunction, width: int, dtype: DType) -> Any:
        """Return ``width`` results for each row, in the kind of container that suits the input."""
        results = [self.results(block, function, width, dtype) for block in self.blocks()]
        return results[0] if len(results) == 1 else np.concatenate([np.empty((0, width), dtype), *results])

    def whole(self) -> Block:
        """Return all the rows as one block, for routes that cut them by column."""
        require_room(self.estimated_rows * self.layout.width, "Holding these rows", "Ask for fewer components.")
        blocks = list(self.blocks())
        values = blocks[0].stacked(blocks)
        weights = None if blocks[0].weights is None else np.concatenate([block.weights for block in blocks])
        return replace(blocks[0].holding(values), numbers=range(len(values)), weights=weights)

    def costs(self) -> Costs:
        return Costs(self.rereading)

    def between_passes(self) -> AbstractContextManager[None]:
        """Return the BLAS limit for a job of several passes, whose threads should not find the cores taken."""
        rows, width = self.estimated_rows, self.layout.width
        return pool.quiet_blas(width) if rows >= _TALL * width and rows * width > CACHED_CELLS else nullcontext()

    def like(self, array: Any) -> Any:
        """Return a statistic as the kind of array that the input was."""
        return array

    def _shared(self, block: Block, work: Callable[[Block, slice], Summary], size: int, depth: float) -> list[Summary]:
        try:
            return share(
                lambda rows: work(block if rows.stop - rows.start == len(block) else block[rows], rows),
                len(block),
                block,
                size,
                depth,
            )
        except EmptyCell:
            if len(block) == self.n_rows:
                block.check_finite(whole=True)
            raise


class Held(Source):
    """Rows that are all at hand as one block: an array, a memory map, a table, a sparse matrix or a tensor."""

    def __init__(self, block: Block, layout: Layout) -> None:
        self.block, self.layout = block, layout
        self.n_rows = self.estimated_rows = len(block)

    def read(self) -> Iterator[Block]:
        yield self.block

    def whole(self) -> Block:
        return next(self.blocks())

    def costs(self) -> Costs:
        block = self.block
        if not self.n_rows or self.layout.width <= _FEW_COLUMNS or self.carry:
            return DENSE
        split = block.split(None)
        work = 1 if split is None else (split.cost + max(block.scan_cost, 0) * block.width) / (block.width**2 / 2)
        return Costs(0, block.cells / (len(block) * block.width), work)


class Prepared(Source):
    """Another source's rows, each bounded part put through a function on its way. See `Block.parts`."""

    def __init__(
        self, inner: Source, prepare: Callable[[Block], Block], layout: Layout | None = None, on_device: bool = False
    ) -> None:
        self.inner, self.layout, self.device = inner, layout or inner.layout, inner.device
        self.prepared_parts = partial(_prepared_parts, prepare, on_device)
        self.estimated_rows, self.rereadable, self.rereading = inner.estimated_rows, inner.rereadable, inner.rereading

    def read(self) -> Iterator[Block]:
        return (part for block in self.inner.blocks() for part in self.prepared_parts(block))

    def reduce(self, summarise: Callable[[Block], Summary], size: int = 0, heavy: bool = False) -> Summary:
        return self.inner.reduce(partial(_summarise_parts, self.prepared_parts, summarise), size, heavy=True)

    def like(self, array: Any) -> Any:
        return self.inner.like(array)


def _prepared_parts(prepare: Callable[[Block], Block], on_device: bool, block: Block) -> Iterator[Block]:
    for _, part in block.parts(on_device):
        with part.arithmetic():
            prepared = prepare(part)
        yield prepared


def _summarise_parts(
    parts_of: Callable[[Block], Iterator[Block]], summarise: Callable[[Block], Summary], block: Block
) -> Summary:
    return reduce(operator.add, map(summarise, parts_of(block)))
