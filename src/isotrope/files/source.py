"""Files as a source. Small ones are read once and kept; large ones are read on every pass, ahead of the work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from isotrope.core.layout import Layout
from isotrope.files.ahead import ahead
from isotrope.files.chunk import Chunk
from isotrope.files.dataset import Dataset
from isotrope.sources.block import Block
from isotrope.sources.source import RowFunction, Source

# Wraps each pass over the chunks, given about how many rows they hold, to show progress.
Watch = Callable[[Iterator[Chunk], int], Iterable[Chunk]]

# Keeping up to this much saves reading twice, and leaves the process well under 500 MB.
_KEPT_BYTES = 192 * 2**20
# Reading a cell again, in BLAS multiply-adds: from a binary file, and from text.
_BINARY_COST, _TEXT_COST = 200.0, 5000.0


class Files(Source):
    def __init__(self, dataset: Dataset, watch: Watch = lambda chunks, rows: chunks) -> None:
        self.dataset, self.watch = dataset, watch
        self.layout = replace(
            Layout.of(dataset.n_columns, dataset.dtype, dataset.names), image_shape=dataset.image_shape
        )
        self.n_rows, self.estimated_rows = dataset.n_rows, dataset.estimated_rows
        self.kept: list[Chunk] | None = None
        if dataset.estimated_rows * dataset.n_columns * dataset.dtype.itemsize <= _KEPT_BYTES:
            self.kept = list(self.chunks())
        else:
            self.rereading = _TEXT_COST if dataset.n_rows is None else _BINARY_COST

    def chunks(self) -> Iterator[Chunk]:
        if self.kept is not None:
            yield from self.kept
            return
        seen = 0
        for chunk in self.watch(ahead(self.dataset.chunks()), self.estimated_rows):
            seen += len(chunk)
            yield chunk
        self.n_rows = self.estimated_rows = seen

    def block_of(self, chunk: Chunk) -> Block:
        return Block(chunk.values, chunk.row_numbers, self.estimated_rows, None, self.layout.names, str(chunk.path))

    def read(self) -> Iterator[Block]:
        return map(self.block_of, self.chunks())

    def mapped(self, function: RowFunction, width: int) -> Iterator[Chunk]:
        """Yield the chunks with results in place of their values, and their IDs and labels as they were."""
        for chunk in self.chunks():
            block = self.block_of(chunk)
            yield replace(
                chunk,
                values=self.results(self.carry(block) if self.carry else block, function, width, self.layout.dtype),
            )
