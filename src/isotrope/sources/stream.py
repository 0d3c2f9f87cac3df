"""An iterator of blocks, which can be read only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from isotrope.compute.threads import out_of_queue
from isotrope.core.arrays import DType
from isotrope.core.errors import InputError
from isotrope.sources.block import Block
from isotrope.sources.source import InMemory, RowFunction, Source


def _fetched(items: Iterable[Any]) -> Iterator[Any]:
    """The iterator may be waiting for another thread that fits or transforms, so it must not keep that one waiting."""
    iterator = iter(items)
    while True:
        with out_of_queue():
            try:
                item = next(iterator)
            except StopIteration:
                return
        yield item


class Stream(Source):
    """Each block is finished with before the next is asked for, so the iterator may reuse its buffer."""

    rereadable = False

    def __init__(self, items: Iterable[Any], hold: Callable[[Any], InMemory]) -> None:
        self.sources = map(hold, _fetched(items))
        first = next(self.sources, None)
        if first is None:
            raise InputError("The iterator gave no blocks (n_samples=0). It may have been used up already.")
        self.schema, self.device, self.first = first.schema, first.device, [first]

    def _held(self) -> Iterator[InMemory]:
        if not self.first:
            raise InputError("An iterator can be read only once, and this job has to read the rows again.")
        seen = 0
        for source in chain([self.first.pop()], self.sources):
            self.schema = self.schema.join(source.schema, "the first block", seen, len(source.block))
            start, seen = seen, seen + len(source.block)
            source.block = replace(source.block, numbers=range(start, seen))
            source.n_rows, source.carry, source.planner = None, self.carry, self.planner
            yield source
        self.n_rows = self.estimated_rows = seen

    def read(self) -> Iterator[Block]:
        return (source.block for source in self._held())

    def map(self, function: RowFunction, width: int, dtype: DType) -> Iterator[Any]:
        return (source.map(function, width, dtype) for source in self._held())
