"""The product of a block's pieces with a matrix: by BLAS, by the loop for narrow matrices, and skipping zeros."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, aligned
from isotrope.sources.block import Block, Piece
from isotrope.sources.buffers import by_column, frozen
from isotrope.sources.split import Split

# Up to this many vectors, the compiled loop beats BLAS, on rows of at least this many numbers.
_NARROW, _LONG_ENOUGH = 64, 24
# What it saves on a byte of the rows, in BLAS multiply-adds.
LOOP_SAVING = 10


class Factor:
    """A matrix, laid out for the quickest way to multiply one block's pieces by it.

    ``pad`` lets the compiled loop add columns of zeros, up to a whole vector.
    """

    def __init__(self, block: Block, matrix: Array, split: Split | None, pad: bool = False) -> None:
        self.block, self.split, self.count, dtype = block, split, matrix.shape[1], matrix.dtype
        filled = len(split.filled) if split else block.width
        self.compiled = (
            0 < self.count <= _NARROW
            and filled >= _LONG_ENOUGH
            and block.suits_loops(LOOP_SAVING * dtype.itemsize)
            and (split.compiled if split else not by_column(block.read(slice(2))))
        )
        if self.compiled and pad:
            from isotrope.kernels.narrow import in_whole_units

            if spare := in_whole_units(self.count, dtype) - self.count:
                matrix = np.hstack([matrix, np.zeros((len(matrix), spare), dtype)])
        if split:
            self.thin = aligned(len(split.thin), matrix.shape[1], dtype, matrix[split.thin] if filled else matrix)
            matrix = matrix[split.filled]
        self.matrix = aligned(filled, matrix.shape[1], dtype, matrix) if self.compiled else block.send(matrix)
        self.origin = np.zeros(filled, dtype)

    def take_over(self, origin: Array) -> Array:
        """Have the compiled loop take the origin off, if it can. Return what is left for the pieces to take off."""
        if self.compiled and not self.split and self.block.lies_in_rows(origin.dtype):
            self.origin, origin = origin, self.origin
        return origin

    @cached_property
    def _scratch(self) -> Array:
        from isotrope.kernels.narrow import products_scratch

        return products_scratch(self.origin)

    def add_products(self, piece: Piece, image: Any, cross: Any = None) -> None:
        """``image += piece @ factor``, and then ``cross += image.T @ piece`` for the filled columns."""
        if piece.thin:
            piece.thin.add_product(self.thin, image)
        if self.compiled and piece.dense.flags.c_contiguous:
            from isotrope.kernels.narrow import add_products

            part = aligned(0 if cross is None else len(cross), len(self.matrix), image.dtype)
            add_products(frozen(piece.dense), self.origin, self._scratch, self.matrix, image, part)
            if cross is not None:
                cross += part
        elif len(self.matrix):
            image += piece.dense @ self.matrix
            if cross is not None:
                self.block.add_products(cross.T, piece.dense, image)

    def times(self, piece: Piece, out: Any) -> Any:
        """Return ``piece @ factor``, in ``out`` if that is given and saves a copy."""
        if self.compiled:
            image = np.zeros((len(piece.lead), self.matrix.shape[1]), self.matrix.dtype)
            self.add_products(piece, image)
            return image[:, : self.count]
        image = times(piece.dense, self.matrix, out)
        if piece.thin:
            piece.thin.add_product(self.thin, image)
        return image


def times(left: Any, right: Any, out: Any) -> Any:
    return left @ right if out is None else np.matmul(left, right, out=out)
