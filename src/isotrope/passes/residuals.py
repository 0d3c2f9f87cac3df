"""What is left of each row once its scores along some axes are taken out, in float64."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT64, Matrix, Vector
from isotrope.core.standardization import Standardization
from isotrope.passes.products import Multiplier
from isotrope.sources.block import Block

# Q is found by subtraction while it is at least this share of what it is subtracted from, which leaves it ten digits.
_LEAST_SHARE = 1e-4


def project(
    standardization: Standardization, axes: Matrix, block: Block, with_residuals: bool = True
) -> Iterator[tuple[slice, Any, Any]]:
    """Yield the scores and the residuals of a few rows at a time, each row scaled by the root of its weight."""
    affine = standardization.map_in(axes.T)
    shift = block.send(standardization.centre.less(affine.origin))
    bias, vectors = block.send(affine.bias), block.send(axes)
    factor = _multiplier(block, affine.factors[0])
    for tile in factor.tiles(affine.origin, centred=True):
        sqrt_weights = 1 if block.weights is None else tile.sqrt_weights[:, None]
        scores = factor.times(tile, None) + sqrt_weights * bias
        residuals = None
        if with_residuals:
            residuals = tile.dense - sqrt_weights * shift
            if standardization.scale is not None:
                residuals /= block.send(standardization.scale)
            residuals -= scores @ vectors
            # A long column leaves its rounding along the axes, where it could drown short ones.
            if standardization.is_graded:
                residuals -= residuals @ vectors.T @ vectors
        yield tile.rows, scores, residuals


def squared_distances(
    standardization: Standardization, axes: Matrix, block: Block
) -> Iterator[tuple[slice, Any, Vector]]:
    """Yield the scores of a few unweighted rows at a time, and Q: their squared distances from the axes' span.

    Pythagoras gives Q in half the work of forming the residuals. From the first rows where that would cancel, they are
    formed after all.
    """
    affine = standardization.map_in(axes.T)
    scale = standardization.scale
    # A tile t is centred only on the origin, so a row's squared length is |t|^2 + |shift|^2 - 2 t'shift, in scaled
    # units. One more column in the product gives the last term.
    shift = standardization.centre.less(affine.origin)
    scaled_shift = shift if scale is None else shift / scale**2
    squared_shift = float(shift @ scaled_shift)
    factor = _multiplier(block, np.column_stack([affine.factors[0], scaled_shift]))
    bias = block.send(affine.bias)
    # This is the identity, but for however far the axes are from orthonormal.
    metric = block.send(2 * np.eye(len(axes)) - axes @ axes.T)
    done = 0
    for tile in factor.tiles(affine.origin, centred=True):
        image = factor.times(tile, None)
        scores = image[:, :-1] + bias
        scaled = tile.dense if scale is None else tile.dense / block.send(scale)
        lengths = block.column_squares(scaled.T) + squared_shift
        q = lengths - block.fetch(2 * image[:, -1] + ((scores @ metric) * scores).sum(1))
        if not (q >= _LEAST_SHARE * lengths).all():
            break
        done = tile.rows.stop
        yield tile.rows, scores, q
    if done < len(block):
        for rows, scores, residuals in project(standardization, axes, block[done:]):
            yield slice(done + rows.start, done + rows.stop), scores, block.column_squares(residuals.T)


def _multiplier(block: Block, matrix: Matrix) -> Multiplier:
    plan = block.planner.product(block, matrix.shape[1], FLOAT64, None)
    return Multiplier(plan._replace(tile_rows=block.step(FLOAT64, 512)), block, matrix, pad=True)


@dataclass(frozen=True, eq=False)
class ResidualSums:
    """For scores Y, residuals E and probes Z, one a row: the sum of squares of E, Y'Y, Y'E and Z E'E."""

    sum_of_squares: float
    gram: Matrix
    cross: Matrix
    images: Matrix

    @classmethod
    def of(cls, standardization: Standardization, axes: Matrix, probes: Matrix, block: Block) -> ResidualSums:
        total = 0.0
        vectors = block.send(probes)
        gram, cross, images = block.zeros(len(axes), len(axes)), block.zeros(*axes.shape), block.zeros(*probes.shape)
        for _, scores, residuals in project(standardization, axes, block):
            total += float(np.sum(block.column_squares(residuals)))
            block.add_products(gram, scores, scores)
            block.add_products(cross, scores, residuals)
            block.add_products(images, residuals @ vectors.T, residuals)
        return cls(total, *map(block.fetch, (gram, cross, images)))

    def __add__(self, other: ResidualSums) -> ResidualSums:
        total = self.sum_of_squares + other.sum_of_squares
        return ResidualSums(total, self.gram + other.gram, self.cross + other.cross, self.images + other.images)
