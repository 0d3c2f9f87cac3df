"""The product of a block's pieces with a matrix: by BLAS, by the loop for narrow matrices, and skipping zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotrope.core.arrays import aligned
from isotrope.core.projection import Affine
from isotrope.sources.block import Block, Piece
from isotrope.sources.buffers import frozen
from isotrope.sources.split import Split

# Up to this many vectors, the compiled loop beats BLAS, on rows of at least this many numbers.
_NARROW, _LONG_ENOUGH = 64, 24
# What it saves on a cell, in BLAS multiply-adds: in one pass, and over all the passes of an iteration.
SAVING_ONCE, SAVING_IN_ALL = 40, 250


class Factor:
    """A map's first factor, laid out for the quickest way to multiply one block's pieces by it.

    ``origin`` is what the pieces should have taken off, and the compiled loop takes off the rest.
    """

    def __init__(self, block: Block, affine: Affine, split: Split | None, saving: float, pad: bool = False) -> None:
        first, self.origin, self.thin = affine.factors[0], affine.origin, None
        self.count, dtype = first.shape[1], first.dtype
        if split:
            self.thin = aligned(len(split.thin), self.count, dtype, first[split.thin] if len(split.filled) else first)
            first = first[split.filled]
        self.compiled = 0 < self.count <= _NARROW and len(first) >= _LONG_ENOUGH and block.suits_loops(saving)
        if not self.compiled:
            self.matrix = block.send(first)
            return
        from isotrope.kernels.narrow import in_whole_units, products_scratch

        self.matrix = aligned(len(first), in_whole_units(self.count, dtype) if pad else self.count, dtype)
        self.matrix[:, : self.count], self.late = first, np.zeros(len(first), dtype)
        if not split and block.lies_in_rows(dtype):
            self.origin, self.late = self.late, self.origin
        self.scratch = products_scratch(self.late)

    def add_products(self, piece: Piece, image: Any, cross: Any = None) -> None:
        """``image += piece @ factor``, and then ``cross += image.T @ piece`` for the filled columns."""
        if piece.thin and self.thin is not None:
            piece.thin.add_product(self.thin, image)
        if self.compiled and piece.dense.flags.c_contiguous:
            from isotrope.kernels.narrow import add_products

            part = aligned(0 if cross is None else len(cross), len(self.matrix), image.dtype)
            add_products(frozen(piece.dense), self.late, self.scratch, self.matrix, image, part)
            if cross is not None:
                cross += part
        elif len(self.matrix):
            image += piece.dense @ self.matrix
            if cross is not None:
                cross += (piece.dense.T @ image).T

    def times(self, piece: Piece, out: Any) -> Any:
        """Return ``piece @ factor``, in ``out`` if that is given and saves a copy."""
        if self.compiled:
            image = np.zeros((len(piece.lead), self.matrix.shape[1]), self.matrix.dtype)
            self.add_products(piece, image)
            return image[:, : self.count]
        image = times(piece.dense, self.matrix, out)
        if piece.thin and self.thin is not None:
            piece.thin.add_product(self.thin, image)
        return image


def times(left: Any, right: Any, out: Any) -> Any:
    return left @ right if out is None else np.matmul(left, right, out=out)
