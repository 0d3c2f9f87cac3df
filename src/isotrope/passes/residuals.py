"""What is left of each row once its scores along some axes are taken out, in float64."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT64, Matrix
from isotrope.core.standardization import Standardization
from isotrope.passes.products import Multiplier
from isotrope.sources.block import Block


def project(
    standardization: Standardization, axes: Matrix, block: Block, with_residuals: bool = True
) -> Iterator[tuple[slice, Any, Any]]:
    """Yield the scores and the residuals of a few rows at a time, each row scaled by the root of its weight."""
    affine = standardization.map_in(axes.T)
    rest, bias, vectors = map(block.send, (standardization.centre.less(affine.origin), affine.bias, axes))
    plan = block.planner.product(block, len(axes), FLOAT64, None)._replace(tile_rows=block.step(FLOAT64, 512))
    factor = Multiplier(plan, block, affine.factors[0], pad=True)
    for tile in factor.tiles(affine.origin, centred=True):
        sqrt_weights = 1 if block.weights is None else tile.sqrt_weights[:, None]
        scores, residuals = factor.times(tile, None) + sqrt_weights * bias, None
        if with_residuals:
            residuals = tile.dense - sqrt_weights * rest
            if standardization.scale is not None:
                residuals /= block.send(standardization.scale)
            residuals -= scores @ vectors
            if (
                standardization.is_graded
            ):  # A long column leaves its rounding along the axes, where it could drown short ones.
                residuals -= residuals @ vectors.T @ vectors
        yield tile.rows, scores, residuals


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
