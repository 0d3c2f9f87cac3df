"""Dask arrays and DataFrames: each chunk is summarised where it lies, and the summaries merge up a tree."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import dask
import dask.array
import numpy as np

from isotrope.compute import threads
from isotrope.compute.plan import Planner
from isotrope.core.arrays import DType, Vector
from isotrope.core.errors import InputError
from isotrope.core.resources import memory_bytes
from isotrope.core.schema import Name, Schema, listed
from isotrope.sources.array import check_shape
from isotrope.sources.block import Block
from isotrope.sources.source import InMemory, Reduced, RowFunction, Source

# Summaries merged by one task: more would hold more d x d matrices on one worker, fewer would add rounds.
_FAN_IN = 4
# Chunks may be recomputed, and every pass pays the scheduler, so one pass beats several on all but the widest data.
_REREADING = 500.0
# Assumed for a chunk whose length is unknown.
_CHUNK_CELLS = 2**23
# Counting the rows may compute every chunk. With no more columns than this, the covariance route suits any number.
_NARROW = 256
# Rows are fetched this share of the memory at a time. Separate computations share nothing, so each may read every
# chunk again, as for `x - x.mean(0)`.
_FETCHED_SHARE = 1 / 16


class DaskSource(Source):
    """Lazy chunks of rows. ``hold`` opens one on a worker, and ``lengths`` are NaN where unknown."""

    rereading = _REREADING

    def __init__(self, chunks: list[Any], lengths: list[float], schema: Schema, hold: Callable[[Any], Block]) -> None:
        self.chunks, self.lengths, self.schema, self.hold = chunks, lengths, schema, hold
        self.n_rows = None if np.isnan(lengths).any() else int(sum(lengths))
        self.guessed_length = max(1, _CHUNK_CELLS // schema.width)

    @threads.cached_job
    def estimated_rows(self) -> int:
        """Count the rows if they may be fewer than the columns. Only a fit asks, so transforms stay lazy."""
        if self.n_rows is None and self.schema.width > _NARROW:
            counts = list(map(dask.delayed(len), self.chunks))
            (first,) = _computed(counts[:1])
            if first >= self.schema.width:
                self.guessed_length = first
            else:
                self.lengths = [first, *_computed(counts[1:])]
                self.n_rows = int(sum(self.lengths))
        return int(self._likely_lengths().sum())

    def _likely_lengths(self) -> Vector:
        return np.nan_to_num(self.lengths, nan=self.guessed_length)

    @classmethod
    def of(cls, x: Any, hold: Callable[[Any], InMemory]) -> DaskSource:
        if isinstance(x, dask.array.Array):
            check_shape(x.shape)
            x = x.rechunk({1: -1}) if len(x.chunks[1]) > 1 else x
            chunks, lengths = x.to_delayed().ravel(), x.chunks[0]
            empty, columns = np.empty((0, x.shape[1]), x.dtype), None
        else:
            chunks = x.to_delayed()
            lengths = [np.nan] * len(chunks)
            empty, columns = x._meta, list(getattr(x, "columns", ()))
        return cls(list(chunks), list(lengths), hold(empty).schema, partial(_block_of, hold, columns))

    def _tasks(self, work: Callable[[Block], Any]) -> list[Any]:
        job_rows = int(self._likely_lengths().sum())
        shared = _ChunkTask(self.hold, self.carry, self.planner, self.schema.names, job_rows, work)
        starts = np.cumsum([0, *self.lengths])
        tasks = []
        for index, chunk in enumerate(self.chunks):
            start = None if np.isnan(starts[index]) else int(starts[index])
            weights = None if self.weights is None else self.weights[start : int(starts[index + 1])]
            run = replace(shared, index=index, start=start, weights=weights).run
            tasks.append(dask.delayed(run, pure=False)(chunk))
        return tasks

    def blocks(self) -> Iterator[Block]:
        tasks = self._tasks(lambda block: block)
        lengths = self._likely_lengths()
        starts = lengths.cumsum() - lengths
        batches = starts * self.schema.width * 8 // (_FETCHED_SHARE * memory_bytes())
        for batch in np.unique(batches):
            yield from _computed([tasks[index] for index in np.flatnonzero(batches == batch)])

    def reduce(self, summarise: Callable[[Block], Reduced], size: int = 0, heavy: bool = False) -> Reduced:
        return tree_total(self._tasks(summarise))

    def map(self, function: RowFunction, width: int, dtype: DType) -> Any:
        tasks = self._tasks(partial(_results, function, width, dtype))
        shapes = [(length, width) for length in self.lengths]
        return dask.array.concatenate(list(map(partial(dask.array.from_delayed, dtype=dtype), tasks, shapes)))


@dataclass(frozen=True, eq=False)
class _ChunkTask:
    """One chunk's work. ``index`` and ``start`` say where the chunk lies, for error messages."""

    hold: Callable[[Any], Block]
    carry: Callable[[Block], Block] | None
    planner: Planner
    names: tuple[Name, ...] | None
    job_rows: int
    work: Callable[[Block], Any]
    index: int = 0
    start: int | None = None
    weights: Any = None

    def run(self, chunk: Any) -> Any:
        block = self.hold(chunk)
        block = replace(block, weights=self.weights, names=self.names, job_rows=self.job_rows, planner=self.planner)
        if self.start is None:
            block = replace(block, path=f"partition {self.index}")
        else:
            block = replace(block, numbers=range(self.start, self.start + len(block)))
        block = self.carry(block) if self.carry else block
        with block.arithmetic():
            return threads.job(self.work, limit=1)(block)  # Dask already runs a task on every core.


def _block_of(hold: Callable[[Any], InMemory], columns: list[Any] | None, chunk: Any) -> Block:
    """Open a chunk. Dask does not always check that a partition has the columns that its table declares."""
    if columns and (found := list(chunk.columns)) != columns:
        if odd := sorted(map(str, set(found) ^ set(columns))):
            raise InputError(f"Only some partitions have {listed(odd)}. Select the columns that all of them have.")
        chunk = chunk[columns]
    block = hold(chunk).block
    if columns and block.width != len(columns):
        raise InputError("A Dask table's vectors have no known length. Pass them as a Dask array, or as Parquet files.")
    return block


def _computed(tasks: list[Any]) -> tuple[Any, ...]:
    with threads.out_of_queue():
        return dask.compute(*tasks)


def tree_total(tasks: list[Any]) -> Any:
    """Compute the sum of some lazy summaries, merged a few at a time and in order."""
    while len(tasks) > 1:
        tasks = [dask.delayed(_total)(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
    return _computed(tasks)[0]


def _total(*summaries: Any) -> Any:
    return reduce(operator.add, summaries)


def _results(function: RowFunction, width: int, dtype: DType, block: Block) -> Any:
    out = block.empty(width, dtype)
    function(block, out)
    return out
