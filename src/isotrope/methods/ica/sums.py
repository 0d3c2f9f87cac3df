"""What ICA learns from a pass over whitened rows. Sums for two sets of rows add, so any source can be reduced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope.compute.device import library
from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.methods.ica.densities import Density, Exp
from isotrope.sources.block import Block
from isotrope.sources.source import Source

# Cells in a tile: its arrays stay in cache, and calls last long enough that threads seldom wait for the GIL.
TILE_CELLS = 2**16
# With many components the products dominate, and they want long tiles more than they want the cache.
SHORTEST_TILE = 512
# With few components the cache would allow sums long enough to lose digits in float32.
LONGEST_TILE = 4096
# On a device, tiles are this many times smaller than other passes', since a density makes several arrays of their size.
_SMALLER_ON_DEVICE = 2
# Standard errors within which a shape is Gaussian. It is generous, since ICA seeks out the noise's oddest directions.
_GAUSSIAN_WITHIN = 4.5
# The mean of the exp contrast of a standardised Gaussian sample, and its standard error times sqrt(n).
_EXP_MEAN, _EXP_ERROR = -(0.5**0.5), (3**-0.5 - 9 / 16) ** 0.5


def _tiles(block: Block, unmixing: Matrix) -> Iterator[tuple[Any, Any]]:
    """Yield the sources of a few rows at a time, one component a row, and those rows' weights."""
    dtype = block.dtype
    step = min(max(TILE_CELLS // len(unmixing), SHORTEST_TILE), LONGEST_TILE)
    step = step if block.on_host else max(step, block.step(dtype, step) // _SMALLER_ON_DEVICE)
    sent = block.send(unmixing.astype(dtype))
    for tile in replace(block, weights=None).tiles(np.zeros(block.width, dtype), dtype, step):
        weights = tile.sqrt_weights if block.weights is None else block.send(block.weights[tile.rows].astype(dtype))
        yield sent @ tile.dense.T, weights


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """Sums over rows of G'(y_i) y_j, of G''(y_i), and, where asked for, of G''(y_i) y_j^2."""

    products: Matrix
    slopes: Vector
    curvatures: Matrix

    @classmethod
    def of(cls, density: Density, unmixing: Matrix, with_curvatures: bool, block: Block) -> ScoreSums:
        k = len(unmixing)
        products, slopes, curvatures = block.zeros(k, k), block.zeros(k), block.zeros(k, k)
        for y, weights in _tiles(block, unmixing):
            score, slope = density.derivatives(y)
            block.add_products(slopes, weights, slope.T)
            if block.weights is not None:
                score *= weights
                slope *= weights
            block.add_products(products, score.T, y.T)
            if with_curvatures:
                y *= y
                block.add_products(curvatures, slope.T, y.T)
        return cls(*map(block.fetch, (products, slopes, curvatures)))

    def __add__(self, other: ScoreSums) -> ScoreSums:
        return ScoreSums(self.products + other.products, self.slopes + other.slopes, self.curvatures + other.curvatures)


def _total(function: Callable[[Any], Any], count: int, unmixing: Matrix, block: Block) -> Array:
    """Sum a function that gives ``count`` rows for each source."""
    total = block.zeros(count * len(unmixing))
    for y, weights in _tiles(block, unmixing):
        block.add_products(total, weights, function(y).T)
    return block.fetch(total)


def _third_and_fourth(y: Any) -> Any:
    square = y * y
    return library(y).concatenate([square * y, square * square])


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
        return self.source.reduce(partial(_total, self.density.contrast, 1, unmixing), heavy=True) / self.count

    def shapes(self, unmixing: Matrix) -> tuple[Vector, Vector]:
        """Return the skewness and excess kurtosis of sources that have variance 1."""
        third, fourth = self.source.reduce(partial(_total, _third_and_fourth, 2, unmixing)).reshape(2, -1) / self.count
        return third, fourth - 3


def looks_gaussian(rows: WhiteRows, unmixing: Matrix, skewness: Vector, kurtosis: Vector) -> Array:
    """Mark the sources whose skewness, kurtosis and peak are all within chance of a Gaussian's."""
    chance = _GAUSSIAN_WITHIN / rows.count**0.5
    # A Gaussian sample's kurtosis is skewed upwards. Its reciprocal is nearly symmetric, and so is tested instead.
    evened = 3 * kurtosis / (kurtosis + 3)
    gaussian = (np.abs(skewness) < chance * 6**0.5) & (np.abs(evened) < chance * 24**0.5)
    if gaussian.any():  # Only then is another pass worth making.
        peaks = replace(rows, density=Exp()).contrasts(unmixing[gaussian])
        gaussian[gaussian] = np.abs(peaks - _EXP_MEAN) < chance * _EXP_ERROR
    return gaussian
