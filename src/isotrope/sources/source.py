"""What solvers know of the data: blocks of rows, which can be reduced or mapped on all cores."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Self, TypeVar

import numpy as np

from isotrope.compute import threads
from isotrope.compute.device import Device
from isotrope.compute.plan import FOR_A_PROGRAM, Costs
from isotrope.core.arrays import DType, Matrix, Vector
from isotrope.core.errors import InputError, IsotropeWarning, on_command_line
from isotrope.core.resources import require_room
from isotrope.core.schema import Name, Schema
from isotrope.sources.array import schema_of
from isotrope.sources.axes import Axes
from isotrope.sources.block import Block, EmptyCell

Reduced = TypeVar("Reduced")
# Writes the results for a block's rows into the array that it is given.
RowFunction = Callable[[Block, Any], None]


def concatenated(*parts: tuple[RowFunction, int]) -> tuple[RowFunction, int]:
    """Join functions of rows, each given with its width, into one whose results hold all of theirs."""
    return partial(_write_each, parts), sum(width for _, width in parts)


def _write_each(parts: tuple[tuple[RowFunction, int], ...], block: Block, out: Any) -> None:
    start = 0
    for function, width in parts:
        function(block, out[:, start : start + width])
        start += width


@threads.job
def share(work: Callable[[slice], Reduced], length: int, block: Block, n_threads: int | None) -> list[Reduced]:
    """Split ``length`` rows or columns of a block among at most so many threads, or for None leave that to BLAS."""
    if n_threads is None:
        with block.arithmetic():
            return [work(slice(0, length))]
    with threads.single_threaded_blas():
        return threads.run(work, threads.spans(length, min(n_threads, threads.thread_count())))


class Source:
    """Rows, wherever they live.

    Attributes
    ----------
    schema : Schema
    n_rows : int or None
        None while it is unknown.
    estimated_rows : int
    rereadable : bool
    rereading : float
        What reading one cell again costs, in BLAS multiply-adds.
    weights : ndarray or None
        One for each row.
    planner : Planner
    id_name, label_name : str or None
        What the blocks' IDs and labels are called, if they carry any.
    device : Device or None
        Where the products run, if not in NumPy.
    carry : callable or None
        Hands a block that is stored elsewhere to that device.
    imputed_scatter : ndarray or None
        The scatter that filling empty cells with their expected values has hidden.
    axes : Axes or None
        Where the rows lay, if the input was not a plain matrix.
    order_matters : bool
        Whether the rows are matched by position with something else. A source that may shuffle them then checks.
    set_aside : tuple of str
        Notes on what the container held besides the rows.
    """

    schema: Schema
    n_rows: int | None = None
    estimated_rows: int = 0
    rereadable = True
    rereading = 0.0
    weights: Vector | None = None
    planner = FOR_A_PROGRAM
    id_name: str | None = None
    label_name: str | None = None
    device: Device | None = None
    carry: Callable[[Block], Block] | None = None
    imputed_scatter: Matrix | None = None
    axes: Axes | None = None
    order_matters = False
    set_aside: tuple[str, ...] = ()
    _announced: tuple[str, ...] = ()

    def read(self) -> Iterator[Block]:
        """Yield the stored rows in order. This is all that a new kind of source has to provide."""
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        """What was skipped or set aside in reading."""
        return list(self.set_aside)

    def announce(self) -> tuple[str, ...]:
        """Warn of the notes that are new, and return them all. A command prints them itself."""
        notes = () if on_command_line() else tuple(self.notes)
        new = [note for note in notes if note not in self._announced]
        self._announced = notes
        for note in new:
            warnings.warn(note, IsotropeWarning, stacklevel=4)
        return notes

    def opened(self) -> Self:
        """Return this source ready for one job, which may give it weights and a device."""
        return self

    def blocks(self) -> Iterator[Block]:
        """Yield the rows with all that a pass needs to know of them."""
        names = self.schema.keys
        start = 0
        for block in self.read():
            weights = block.weights if self.weights is None else self.weights[start : start + len(block)]
            start += len(block)
            job_rows = max(self.estimated_rows, len(block))
            block = replace(block, weights=weights, names=names, job_rows=job_rows, planner=self.planner)
            yield self.carry(block) if self.carry else block

    def reduce(self, summarise: Callable[[Block], Reduced], size: int = 0, heavy: bool = False) -> Reduced:
        """Add up the summaries of all the rows, in a fixed order.

        ``size`` is about how many numbers one holds. ``heavy`` says that a cell takes much more work than a product.
        """
        total: Any = None
        for block in self.blocks():
            n_threads = self.planner.threads(block, size, size / block.width / 2, heavy)
            for summary in self._shared(block, lambda part, _: summarise(part), n_threads):
                total = summary if total is None else total + summary
        if total is None:
            raise InputError("There are no rows (n_samples=0).")
        return total

    def results(self, block: Block, function: RowFunction, width: int, dtype: DType) -> Any:
        """Return ``width`` results for each row of one block."""
        out = block.empty(width, dtype)
        self._shared(block, lambda part, rows: function(part, out[rows]), self.planner.threads(block, 0, width))
        return out

    def map(self, function: RowFunction, width: int, dtype: DType) -> Any:
        """Return ``width`` results for each row, in the kind of container that suits the input."""
        results = [self.results(block, function, width, dtype) for block in self.blocks()]
        return results[0] if len(results) == 1 else np.concatenate([np.empty((0, width), dtype), *results])

    def transformed(self, function: RowFunction, width: int, names: Callable[[], Sequence[Name] | None]) -> Any:
        """Do as `map` does, but lay the results out as the input was. ``names`` gives those of their columns."""
        results = self.in_place(self.map(function, width, self.schema.dtype), names)
        self.announce()
        return results

    def in_place(self, results: Any, names: Callable[[], Sequence[Name] | None] = lambda: None) -> Any:
        return self.axes.in_place(results, names()) if self.axes else results

    def counted_rows(self) -> int:
        """Return the number of rows, at the price of a pass if it is not known."""
        self.estimated_rows = self.reduce(len) if self.n_rows is None else self.n_rows
        return self.estimated_rows

    def mapped(self, function: RowFunction, width: int) -> Iterator[Block]:
        """Yield the blocks with results in place of their values, and their IDs and labels as they were."""
        for block in self.blocks():
            yield Block(self.results(block, function, width, self.schema.dtype), block.numbers, block.ids, block.labels)

    def whole(self) -> Block:
        """Return all the rows as one block, for routes that cut them by column."""
        require_room(self.estimated_rows * self.schema.width, "Holding these rows", "Ask for fewer components.")
        blocks = list(self.blocks())
        values = blocks[0].stacked(blocks)
        weights = None if blocks[0].weights is None else np.concatenate([block.weights for block in blocks])
        return replace(blocks[0].holding(values), numbers=range(len(values)), ids=None, labels=None, weights=weights)

    def costs(self) -> Costs:
        return self.planner.costs(self.schema.dtype, self.estimated_rows, self.schema.width, self.rereading)

    def between_passes(self) -> AbstractContextManager[None]:
        """Return the BLAS limit that keeps its spinning threads off the cores during a job of several passes."""
        width = self.schema.width
        return threads.quiet_blas(width) if self.planner.is_tall(self.estimated_rows, width) else nullcontext()

    def like(self, array: Any) -> Any:
        """Return a statistic as the kind of array that the input was."""
        return array

    def _shared(self, block: Block, work: Callable[[Block, slice], Reduced], n_threads: int | None) -> list[Reduced]:
        def on_rows(rows: slice) -> Reduced:
            return work(block if rows.stop - rows.start == len(block) else block[rows], rows)

        try:
            return share(on_rows, len(block), block, n_threads)
        except EmptyCell:
            if len(block) == self.n_rows:
                block.check_finite(whole=True)
            raise


class InMemory(Source):
    """Rows that are all at hand as one block: an array, a memory map, a table, a sparse matrix or a tensor."""

    def __init__(self, block: Block, schema: Schema) -> None:
        self.block, self.schema = block, schema
        self.n_rows = self.estimated_rows = len(block)
        if block.job_rows:  # It comes from another source.
            self.planner = block.planner

    @classmethod
    def of(cls, values: Any, schema: Schema | None = None, kind: type[Block] = Block) -> InMemory:
        return InMemory(kind.of(values), schema or schema_of(values))

    def read(self) -> Iterator[Block]:
        yield self.block

    def whole(self) -> Block:
        return next(self.blocks())

    def costs(self) -> Costs:
        return self.planner.costs_of(self.whole())


class Prepared(Source):
    """Another source's rows, put through a function a few at a time. See `Block.sub_blocks`."""

    def __init__(
        self, inner: Source, prepare: Callable[[Block], Block], schema: Schema | None = None, on_device: bool = False
    ) -> None:
        self.inner = inner
        self.schema = schema or inner.schema
        self.device, self.planner = inner.device, inner.planner
        self.prepared_parts = partial(_prepared_parts, prepare, on_device)
        self.estimated_rows, self.rereadable, self.rereading = inner.estimated_rows, inner.rereadable, inner.rereading

    def read(self) -> Iterator[Block]:
        return (part for block in self.inner.blocks() for part in self.prepared_parts(block))

    def reduce(self, summarise: Callable[[Block], Reduced], size: int = 0, heavy: bool = False) -> Reduced:
        # Preparing a block takes several calls to NumPy, whatever is then done with it.
        return self.inner.reduce(partial(_summarise_parts, self.prepared_parts, summarise), size, heavy=True)

    def like(self, array: Any) -> Any:
        return self.inner.like(array)


def _prepared_parts(prepare: Callable[[Block], Block], on_device: bool, block: Block) -> Iterator[Block]:
    for _, part in block.sub_blocks(on_device):
        with part.arithmetic():
            prepared = prepare(part)
        yield prepared


def _summarise_parts(
    parts_of: Callable[[Block], Iterator[Block]], summarise: Callable[[Block], Reduced], block: Block
) -> Reduced:
    return reduce(operator.add, map(summarise, parts_of(block)))
