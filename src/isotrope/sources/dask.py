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

from isotrope.core.arrays import DType
from isotrope.core.layout import Layout
from isotrope.kernels.pool import single_threaded_blas
from isotrope.sources.block import Block
from isotrope.sources.dense import check_shape
from isotrope.sources.source import Held, RowFunction, Source, Summary

# Summaries merged by one task: more would hold more d x d matrices on one worker, fewer would add rounds.
_FAN_IN = 4
# Chunks may be recomputed, and every pass pays the scheduler, so one pass beats several on all but the widest data.
_REREADING = 500.0
# Assumed for a chunk whose length is unknown.
_CHUNK_CELLS = 2**23


class Chunks(Source):
    """Lazy chunks of rows. ``hold`` opens one on a worker, and ``lengths`` are NaN where unknown."""

    rereading = _REREADING

    def __init__(self, chunks: list[Any], lengths: list[float], layout: Layout, hold: Callable[[Any], Block]) -> None:
        self.chunks, self.lengths, self.layout, self.hold = chunks, lengths, layout, hold
        self.estimated_rows = int(np.nan_to_num(lengths, nan=_CHUNK_CELLS // layout.width).sum())
        self.n_rows = None if np.isnan(lengths).any() else self.estimated_rows

    @classmethod
    def of(cls, x: Any, hold: Callable[[Any], Held]) -> Chunks:
        if isinstance(x, dask.array.Array):
            check_shape(x.shape)
            x = x.rechunk({1: -1}) if len(x.chunks[1]) > 1 else x
            chunks, lengths, empty = x.to_delayed().ravel(), x.chunks[0], np.empty((0, x.shape[1]), x.dtype)
        else:
            chunks, empty = x.to_delayed(), x._meta
            lengths = [np.nan] * len(chunks)
        return cls(list(chunks), list(lengths), hold(empty).layout, partial(_block_of, hold))

    def _tasks(self, work: Callable[[Block], Any]) -> list[Any]:
        starts, tasks = np.cumsum([0, *self.lengths]), []
        for index, chunk in enumerate(self.chunks):
            start = None if np.isnan(starts[index]) else int(starts[index])
            weights = None if self.weights is None else self.weights[start : int(starts[index + 1])]
            job = _Job(self.hold, self.carry, work, index, start, self.estimated_rows, weights)
            tasks.append(dask.delayed(job.run, pure=False)(chunk))
        return tasks

    def blocks(self) -> Iterator[Block]:
        return (task.compute() for task in self._tasks(lambda block: block))

    def reduce(self, summarise: Callable[[Block], Summary], size: int = 0, heavy: bool = False) -> Summary:
        return tree_total(self._tasks(summarise))

    def map(self, function: RowFunction, width: int, dtype: DType) -> Any:
        tasks = self._tasks(partial(_results, function, width, dtype))
        shapes = [(length, width) for length in self.lengths]
        return dask.array.concatenate(list(map(partial(dask.array.from_delayed, dtype=dtype), tasks, shapes)))


@dataclass(frozen=True, eq=False)
class _Job:
    """One chunk's work, with what places a bad cell in it."""

    hold: Callable[[Any], Block]
    carry: Callable[[Block], Block] | None
    work: Callable[[Block], Any]
    index: int
    start: int | None
    rows: int
    weights: Any

    def run(self, chunk: Any) -> Any:
        block = replace(self.hold(chunk), job_rows=self.rows, weights=self.weights)
        if self.start is None:
            block = replace(block, path=f"partition {self.index}")
        else:
            block = replace(block, numbers=range(self.start, self.start + len(block)))
        with single_threaded_blas():  # Dask already runs a task on every core.
            return self.work(self.carry(block) if self.carry else block)


def _block_of(hold: Callable[[Any], Held], chunk: Any) -> Block:
    return hold(chunk).block


def tree_total(tasks: list[Any]) -> Any:
    """Compute the sum of some lazy summaries, merged a few at a time and in order."""
    while len(tasks) > 1:
        tasks = [dask.delayed(_total)(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
    return tasks[0].compute()


def _total(*summaries: Any) -> Any:
    return reduce(operator.add, summaries)


def _results(function: RowFunction, width: int, dtype: DType, block: Block) -> Any:
    out = block.empty(width, dtype)
    function(block, out)
    return out
