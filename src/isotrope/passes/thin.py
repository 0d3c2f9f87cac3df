"""The parts of a scatter matrix that involve mostly-zero columns. Importing this loads Numba."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import DType, Matrix, Vector, aligned
from isotrope.kernels.thin import Entries, assemble
from isotrope.sources.block import Piece
from isotrope.sources.split import Split


class ThinSums:
    """The parts of a scatter that involve the thin columns."""

    def __init__(self, split: Split, dtype: DType) -> None:
        thin, filled = len(split.thin), len(split.filled)
        self.split = split
        self.sums, self.squares = np.zeros(thin), np.zeros(thin)
        self.pairs, self.cross = np.zeros((thin, thin)), np.zeros((thin, filled))
        self.scratch = aligned(thin, filled, dtype)

    def add(self, piece: Piece) -> float:
        """Add a piece, and return its largest sum of squares."""
        assert isinstance(piece.thin, Entries)
        squares = np.zeros_like(self.squares)
        piece.thin.add_sums(piece.lead, self.sums, squares)
        piece.thin.add_pairs(self.pairs)
        self.scratch.fill(0)
        piece.thin.add_transposed_product(piece.dense, self.scratch)
        self.cross += self.scratch
        self.squares += squares
        peak = squares.max(initial=0)
        return np.inf if peak > np.finfo(self.scratch.dtype).max else peak

    def merged(self, products: Matrix, sums: Vector) -> tuple[Matrix, Vector]:
        """Put these beside the filled columns' sums, in the columns' own order."""
        filled, thin = self.split.filled, self.split.thin
        width = len(filled) + len(thin)
        all_products, all_sums = np.empty((width, width)), np.empty(width)
        assemble(filled, thin, products, self.cross, self.pairs, self.squares, all_products)
        all_sums[filled], all_sums[thin] = sums, self.sums
        return all_products, all_sums
