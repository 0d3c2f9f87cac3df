"""What ICA learns from a pass over whitened rows. Sums for two sets of rows add, so any source can be reduced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.methods.ica.densities import Density
from isotrope.sources.block import Block
from isotrope.sources.source import Source

# Cells in a tile: its arrays stay in cache, and the calls on them are long enough to keep two threads apart.
TILE_CELLS = 2**16
# With many components the products dominate, and they want long tiles more than they want the cache.
SHORTEST_TILE = 512
# With few components the cache would allow sums long enough to lose digits in float32.
LONGEST_TILE = 4096


def _tiles(block: Block, unmixing: Matrix) -> Iterator[tuple[Array, Array]]:
    """Yield the sources of a few rows at a time, one component a row, and those rows' weights."""
    unmixing = unmixing.astype(block.dtype)
    step = min(max(TILE_CELLS // len(unmixing), SHORTEST_TILE), LONGEST_TILE)
    ones = np.ones(step, block.dtype)
    for rows in block.steps(step):
        weights = ones[: rows.stop - rows.start] if block.weights is None else block.weights[rows].astype(block.dtype)
        yield unmixing @ block.read(rows).T, weights


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """Sums over rows of G'(y_i) y_j, of G''(y_i), and, where asked for, of G''(y_i) y_j^2."""

    products: Matrix
    slopes: Vector
    curvatures: Matrix

    @classmethod
    def of(cls, density: Density, unmixing: Matrix, with_curvatures: bool, block: Block) -> ScoreSums:
        k = len(unmixing)
        products, slopes, curvatures = np.zeros((k, k)), np.zeros(k), np.zeros((k, k))
        for y, weights in _tiles(block, unmixing):
            score, slope = density.derivatives(y)
            slopes += slope @ weights
            if block.weights is not None:
                score *= weights
                slope *= weights
            products += score @ y.T
            if with_curvatures:
                curvatures += slope @ np.square(y, out=y).T
        return cls(products, slopes, curvatures)

    def __add__(self, other: ScoreSums) -> ScoreSums:
        return ScoreSums(self.products + other.products, self.slopes + other.slopes, self.curvatures + other.curvatures)


def _total(function: Callable[[Array], Array], unmixing: Matrix, block: Block) -> Array:
    return sum((function(y) @ weights for y, weights in _tiles(block, unmixing)), np.zeros(len(unmixing)))


def _third_and_fourth(y: Array) -> Array:
    powers = np.empty((2, *y.shape), y.dtype)
    np.multiply(np.square(y, out=powers[1]), y, out=powers[0])
    np.square(powers[1], out=powers[1])
    return powers


@dataclass(frozen=True, eq=False)
class WhiteRows:
    """Rows with mean 0 and mean square I, their total weight, and the density by which they are judged."""

    source: Source
    count: float
    density: Density

    def scores(self, unmixing: Matrix, with_curvatures: bool = False) -> ScoreSums:
        return self.source.reduce(
            partial(ScoreSums.of, self.density, unmixing, with_curvatures), unmixing.size, heavy=True
        )

    def contrasts(self, unmixing: Matrix) -> Vector:
        """Return each source's mean contrast."""
        return self.source.reduce(partial(_total, self.density.contrast, unmixing), heavy=True) / self.count

    def shapes(self, unmixing: Matrix) -> tuple[Vector, Vector]:
        """Return the skewness and excess kurtosis of sources that have variance 1."""
        third, fourth = self.source.reduce(partial(_total, _third_and_fourth, unmixing)) / self.count
        return third, fourth - 3
