"""Q for rows with empty cells. It is measured on their other cells, since a filled cell is no evidence of anything."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope.core.arrays import GOLDEN, Array, Matrix, Vector
from isotrope.methods.gaussian import Gaussian
from isotrope.methods.missing import MissingValues, condition_low_rank
from isotrope.methods.outliers import cumulants
from isotrope.passes.residuals import project
from isotrope.sources.block import Block
from isotrope.sources.source import Prepared, Source

# An incomplete row's Q is scaled so that it exceeds a complete row's limit as often as one would, at this rate.
_MATCHED_ALPHA = 0.01
# Lets least squares run where a row's observed cells do not settle all its scores. A second solve removes the bias.
_RIDGE = 1e-9
# About this many training rows are measured, which places a limit well enough. Under the fewest, none is placed.
_SAMPLE_ROWS, _FEWEST_ROWS = 4000, 5
# A row with more leverage than this has an axis to itself, and its residual says little of a new row's.
_MOST_LEVERAGE = 0.9


@dataclass(frozen=True, eq=False)
class IncompleteGaussian(Gaussian):
    """A `Gaussian` whose Q ignores a block's filled cells."""

    def distances(self, block: Block, out: Any) -> None:
        super().distances(block, out)
        if block.filled is not None and out.shape[1] > 1:
            block.store(out[:, 1], slice(None), self._squared_residuals(block, block.filled).sum(axis=1))

    def contributions(self, block: Block, out: Any) -> None:
        super().contributions(block, out)
        if block.filled is not None:
            block.store(out[:, block.width :], slice(None), self._squared_residuals(block, block.filled))

    def residual_dof(self, empty: Array) -> Vector:
        """Return how many more observed cells each row has than there are axes. Constant columns do not count."""
        return np.count_nonzero(~empty & (self.standardization.sum_of_squares > 0), axis=1) - len(self.axes)

    def _squared_residuals(self, block: Block, empty: Array) -> Matrix:
        """Fit each row's observed cells by least squares, and scale the squared errors up to a complete row's."""
        from scipy.special import chdtri

        if len(self.axes) == block.width:
            return np.zeros(empty.shape)
        tiles = project(self.standardization, self.axes, block)
        residuals = np.concatenate([block.fetch(tile) for _, _, tile in tiles])
        for _ in range(2):
            residuals[empty] = 0
            condition_low_rank(residuals, empty, np.full(block.width, 1 + _RIDGE), self.axes)
            residuals -= residuals @ self.axes.T @ self.axes
        dof = np.maximum(self.residual_dof(np.vstack([empty, np.zeros(block.width, bool)])), 1)
        distinct, places = np.unique(dof, return_inverse=True)
        quantiles = chdtri(distinct, _MATCHED_ALPHA)[places]
        return np.where(empty, 0, residuals**2) * (quantiles[-1] / quantiles[:-1, None])


def observed_q(
    gaussian: IncompleteGaussian, source: Source, missing_values: MissingValues, outlier_share: float
) -> Matrix | None:
    """Return the mean, standard deviation and skewness of Q's cube root: for new rows, and then for fitted ones.

    They come from a sample of the training rows, less the share of them that a robust fit set aside.
    """
    centre = gaussian.standardization.centre
    rate = _SAMPLE_ROWS / centre.rows
    parts = Prepared(source, missing_values.zeroed).reduce(partial(_sampled, gaussian, missing_values, rate))
    sample = np.concatenate(parts)
    t2, q, share_observed, weights = sample[np.argsort(sample[:, 1])[: round(len(sample) * (1 - outlier_share))]].T
    if np.count_nonzero(q) < _FEWEST_ROWS:
        return None
    # Each column is a regression on the scores of the rows that have it. Leaving a row out of a regression divides its
    # residual by one less its leverage.
    leverage = (1 + t2 * centre.count / gaussian.standardization.dof) / max(centre.count, centre.rows)
    leverage /= leverage + (1 - leverage) * np.average(share_observed, weights=weights)
    left_out = q / (1 - np.minimum(leverage, _MOST_LEVERAGE)) ** 2
    return np.array([cumulants(np.cbrt(values), weights) for values in (left_out, q)])


def _sampled(gaussian: IncompleteGaussian, missing_values: MissingValues, rate: float, block: Block) -> list[Matrix]:
    """Return the T2, Q, share of observed cells and weight of some rows that have a residual to measure."""
    skipped = (block.row_numbers() * GOLDEN % 1 >= rate) | (gaussian.residual_dof(np.isnan(block.values)) < 1)
    block = block.without(skipped if block.weights is None else skipped | (block.weights == 0))
    distances, weights = np.empty((len(block), 2)), np.ones(len(block)) if block.weights is None else block.weights
    missing_values.guard(gaussian.distances)(replace(block, weights=None), distances)
    return [np.column_stack([distances, 1 - np.isnan(block.values).mean(axis=1), weights])]
