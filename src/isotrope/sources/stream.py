"""Blocks that come one after another: from an iterator, read once, or from an iterable that starts afresh."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from isotrope.compute.device import library
from isotrope.compute.threads import cached_job, out_of_queue
from isotrope.core.arrays import Array, DType
from isotrope.core.errors import InputError
from isotrope.core.schema import Name
from isotrope.sources.block import Block
from isotrope.sources.source import InMemory, RowFunction, Source

# Making a batch again runs the user's code, which may decode images or run a network. In BLAS multiply-adds a cell.
_REREADING = 5000.0
# With no more columns than this, the covariance route suits any number of rows, so they need not be counted.
_NARROW = 4096


def _fetched_out_of_queue(items: Iterable[Any]) -> Iterator[Any]:
    """Yield the items, giving up this job's turn at BLAS's limit while each is fetched.

    The user's iterator may wait for another thread that fits or transforms, and the two would deadlock.
    """
    iterator = iter(items)
    while True:
        with out_of_queue():
            try:
                item = next(iterator)
            except StopIteration:
                return
        yield item


class Stream(Source):
    """An iterator of blocks. ``hold`` opens one of its items as a source.

    Each block is finished with before the next is asked for, so the iterator may reuse its buffer.
    """

    rereadable = False

    def __init__(self, items: Iterable[Any], hold: Callable[[Any], InMemory]) -> None:
        self.items, self.hold = items, hold
        sources = self._started()
        first = next(sources, None)
        if first is None:
            raise InputError("The iterator gave no blocks (n_samples=0). It may have been used up already.")
        self.schema, self.device, self.set_aside = first.schema, first.device, first.set_aside
        self.first_length = len(first.block)
        self._first_pass: Iterator[InMemory] | None = chain(iter([first]), sources)

    def _started(self) -> Iterator[InMemory]:
        return map(self.hold, _fetched_out_of_queue(self.items))

    def _sources(self) -> Iterator[InMemory]:
        sources, self._first_pass = self._first_pass, None
        if sources is None:
            raise InputError("An iterator can be read only once, and this job has to read the rows again.")
        return sources

    def _held(self) -> Iterator[InMemory]:
        seen = 0
        for source in self._sources():
            self.schema = self.schema.join(source.schema, "the first block", seen, len(source.block))
            start, seen = seen, seen + len(source.block)
            source.block = replace(source.block, numbers=range(start, seen))
            source.n_rows = None  # So that an error does not count this block's rows as if they were all.
            source.carry, source.planner = self.carry, self.planner
            yield source
        self.n_rows = self.estimated_rows = seen

    def read(self) -> Iterator[Block]:
        return (source.block for source in self._held())

    def map(self, function: RowFunction, width: int, dtype: DType) -> Any:
        return self._joined((source.map(function, width, dtype), 0) for source in self._held())

    def transformed(self, function: RowFunction, width: int, names: Callable[[], Sequence[Name] | None]) -> Any:
        dtype = self.schema.dtype

        def laid_out(source: InMemory) -> tuple[Any, int]:
            rows_axis = 1 if source.axes and source.axes.feature_axis == 0 else 0
            return source.in_place(source.map(function, width, dtype), names), rows_axis

        return self._joined(laid_out(source) for source in self._held())

    def _joined(self, parts: Iterator[tuple[Any, int]]) -> Any:
        """Return the blocks' results, each of which comes with the axis along which they follow one another."""
        return (results for results, _ in parts)


class Repeatable(Stream):
    """An iterable that starts afresh, such as a DataLoader. Each pass is checked against the first."""

    rereadable = True
    rereading = _REREADING

    def __init__(self, items: Iterable[Any], hold: Callable[[Any], InMemory]) -> None:
        super().__init__(items, hold)
        self._expected: _Checksum | None = None
        self._unfinished: Iterator[InMemory] = iter(())

    @cached_job
    def estimated_rows(self) -> int:
        if isinstance(self.items, Sized):
            with suppress(TypeError):  # A DataLoader has a length only if its dataset has.
                return max(1, len(self.items) * self.first_length)
        if self.schema.width <= _NARROW:
            return max(self.first_length, 4 * self.schema.width)
        return sum(map(len, self.read()))

    def blocks(self) -> Iterator[Block]:
        self.estimated_rows  # noqa: B018 (any count must end before this pass begins)
        return super().blocks()

    def _sources(self) -> Iterator[InMemory]:
        if self._first_pass is not None:
            self._unfinished = self._recorded(super()._sources())
            return self._unfinished
        for _ in self._unfinished:  # A first pass that only peeked has not shown what to expect.
            pass
        return self._checked(self._started())

    def _recorded(self, sources: Iterator[InMemory]) -> Iterator[InMemory]:
        total, first = _Checksum(), None
        for source in sources:
            total = self._added(total, source.block)
            first = first or total
            yield source
        self._expected = total
        # The job may make no second pass, so fetch the first block again, which shows any shuffling.
        if self.order_matters and (again := next(self._started(), None)):
            self._compare(self._added(_Checksum(), again.block), first)

    def _checked(self, sources: Iterator[InMemory]) -> Iterator[InMemory]:
        total, expected = _Checksum(), self._expected
        for source in sources:
            total = self._added(total, source.block)
            if expected is None or total.rows > expected.rows:
                self._refuse("other rows")
            yield source
        self._compare(total, expected)

    def _compare(self, found: _Checksum, expected: _Checksum | None) -> None:
        if found != expected and (self.order_matters or self.weights is not None):
            self._refuse("other rows, or another order,")
        if expected is None or (found.rows, found.unordered) != (expected.rows, expected.unordered):
            self._refuse("other rows")

    def _refuse(self, fault: str) -> NoReturn:
        raise InputError(
            f"The {type(self.items).__name__} gave {fault} when it was read again. Turn off any shuffling, "
            "random augmentation or drop_last. Or pass iter() of it, which is read once and gives results by the block."
        )

    @cached_property
    def _multipliers(self) -> Array:
        return np.random.default_rng(0).integers(0, 2**64, 4 * self.schema.width, np.uint64) | np.uint64(1)

    def _added(self, total: _Checksum, block: Block) -> _Checksum:
        self.schema.check(replace(self.schema, width=block.width), "the first block")
        if block.storage == "sparse":
            return total.added((block.values.stored() @ (self._multipliers[::4] / 2**64)).astype(float).view(np.uint64))
        for _, part in block.sub_blocks():
            # Long doubles have bytes of padding, which hold anything.
            cells = np.ascontiguousarray(part.values, float if part.dtype == np.longdouble else None)
            words = cells.view(f"u{min(cells.itemsize, 4)}")  # In 64-bit words, two changes of sign would cancel.
            total = total.added(np.einsum("ij,j->i", words, self._multipliers[: words.shape[1]]))
        return total

    def _joined(self, parts: Iterator[tuple[Any, int]]) -> Any:
        self.order_matters = True
        results, axes = zip(*parts, strict=True)
        if len({part.shape[: axes[0]] + part.shape[axes[0] + 1 :] for part in results}) > 1:
            raise InputError(
                f"The blocks of the {type(self.items).__name__} differ in shape, so their results cannot be joined. "
                "Transform iter() of it, which gives results by the block."
            )
        return library(results[0]).concatenate(results, axes[0])


@dataclass(frozen=True)
class _Checksum:
    """The number of some rows, and hashes of them as a set and as a sequence, however they are cut into blocks."""

    rows: int = 0
    unordered: int = 0
    ordered: int = 0

    def added(self, hashes: Array) -> _Checksum:
        hashes = _mixed(hashes)
        placed = _mixed(hashes + np.arange(self.rows, self.rows + len(hashes), dtype=np.uint64))
        return _Checksum(
            self.rows + len(hashes),
            (self.unordered + int(hashes.sum())) % 2**64,
            (self.ordered + int(placed.sum())) % 2**64,
        )


def _mixed(words: Array) -> Array:
    """SplitMix64's finaliser. Without it, a sum of linear hashes would see only the columns' totals."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ (words >> shift)) * np.uint64(factor)
    return words
