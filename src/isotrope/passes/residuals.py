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
    rest, bias, vectors = map(block.send, (standardization.centre.less(affine.origin), affine.bias, axes))
    factor = _multiplier(block, affine.factors[0])
    for tile in factor.tiles(affine.origin, centred=True):
        sqrt_weights = 1 if block.weights is None else tile.sqrt_weights[:, None]
        scores, residuals = factor.times(tile, None) + sqrt_weights * bias, None
        if with_residuals:
            residuals = tile.dense - sqrt_weights * rest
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
    affine, done = standardization.map_in(axes.T), 0
    rest, scale = standardization.centre.less(affine.origin), standardization.scale
    scaled_rest = rest if scale is None else rest / scale**2
    factor, offset = _multiplier(block, np.column_stack([affine.factors[0], scaled_rest])), float(rest @ scaled_rest)
    # This is the identity, but for however far the axes are from orthonormal.
    bias, metric = block.send(affine.bias), block.send(2 * np.eye(len(axes)) - axes @ axes.T)
    for tile in factor.tiles(affine.origin, centred=True):
        image = factor.times(tile, None)
        scores, scaled = image[:, :-1] + bias, tile.dense if scale is None else tile.dense / block.send(scale)
        lengths = block.column_squares(scaled.T) + offset
        q = lengths - block.fetch(2 * image[:, -1] + ((scores @ metric) * scores).sum(1))
        if not (q >= _LEAST_SHARE * lengths).all():
            break
        done = tile.rows.stop
        yield tile.rows, scores, q
    for rows, scores, residuals in project(standardization, axes, block[done:]) if done < len(block) else ():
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
        total, sent = 0.0, block.send(probes)
        gram, cross, images = block.zeros(len(axes), len(axes)), block.zeros(*axes.shape), block.zeros(*probes.shape)
        for _, scores, residuals in project(standardization, axes, block):
            total += float(np.sum(block.column_squares(residuals)))
            block.add_products(gram, scores, scores)
            block.add_products(cross, scores, residuals)
            block.add_products(images, residuals @ sent.T, residuals)
        return cls(total, *map(block.fetch, (gram, cross, images)))

    def __add__(self, other: ResidualSums) -> ResidualSums:
        return ResidualSums(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )
