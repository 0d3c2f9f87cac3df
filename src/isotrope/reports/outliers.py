"""The outliers among rows of any number: how many exceed each limit, which lie furthest out, and why."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from isotrope.core.arrays import FLOAT64, Matrix, Vector
from isotrope.core.truncation import Truncation
from isotrope.methods.missing import MissingValues
from isotrope.methods.outliers import Outliers
from isotrope.methods.pca import PCAResult
from isotrope.plot.sample import Points, read_rows, smallest
from isotrope.sources.block import Block
from isotrope.sources.source import InMemory, Source

ALPHA = 0.01
# Of all the rows, this many with the largest T2 and this many with the largest Q are always drawn.
_FURTHEST = 100
# This many rows are listed, each with this many of its columns.
_LISTED, _REASONS = 10, 3
# T2 on all the components still picks out odd rows if they are at most this many, with this many rows for each.
_FEW_COMPONENTS, _ROWS_PER_COMPONENT = 30, 10


def _furthest_by_either(points: Points) -> Points:
    return points[np.union1d(*(smallest(-distances, _FURTHEST) for distances in points.values[:, -2:].T))]


def _limits(components: PCAResult, training: bool) -> Outliers:
    return Outliers.of(components, np.empty((0, 2)), ALPHA, training)


def _cut(components: PCAResult, count: int, missing_values: MissingValues, fitted_rows: Source | None) -> PCAResult:
    """Keep fewer components. If cells were filled, Q's limit has to be measured again on the rows that were fitted."""
    cut = components.truncate(Truncation(count))
    if cut.filled and fitted_rows is not None and fitted_rows.rereadable:
        return cut.with_observed_q(fitted_rows, missing_values)
    # A column's mean can lie far from the components, so Q still ignores it, though the limit is then too high.
    return replace(cut, filled=False) if missing_values.precision is None else cut


class OutlierTracker:
    """Counts the outliers block by block, and keeps the furthest. Each point's last two values are its T2 and Q.

    Components that span the rows leave only rounding for Q, and on wide data give every row the same T2. Unless they
    are few, rows are then judged by the ``advised`` count of them.
    """

    def __init__(
        self, components: PCAResult, missing_values: MissingValues, source: Source, advised: int, training: bool
    ) -> None:
        spectrum, kept = components.spectrum, len(components.spectrum.values)
        spanning = kept >= spectrum.standardization.size - 1 and not spectrum.noise_variance
        few = kept <= min(_FEW_COMPONENTS, components.centre.rows / _ROWS_PER_COMPONENT)
        self.training, self.components, self.limits = training, components, _limits(components, training)
        self.reduced = advised < kept and not few and (spanning or math.isinf(self.limits.q_limit))
        if self.reduced:
            self.components = _cut(components, advised, missing_values, source if training else None)
            self.limits = _limits(self.components, training)
        self.counts, self._missing_values = np.zeros(3, int), missing_values
        self._furthest: Points | None = None
        self._values: dict[float, Vector] = {}

    def add(self, points: Points, block: Block) -> None:
        """Add a block's rows to the ``counts`` by T2, by Q and by either."""
        judged = replace(self.limits, t2=points.values[:, -2], q=points.values[:, -1])
        self.counts += np.count_nonzero([judged.by_t2, judged.by_q, judged.flagged], axis=1)
        entering = _furthest_by_either(points)
        entering = entering[~np.isnan(entering.values[:, -1])]
        self._furthest = entering if self._furthest is None else _furthest_by_either(self._furthest + entering)
        listed = self.listed().keys
        if len(rows := np.flatnonzero(np.isin(points.keys, listed))):
            self._values.update(zip(points.keys[rows], read_rows(block, rows).values, strict=True))
        self._values = {key: self._values[key] for key in listed}

    def _against_limits(self, points: Points) -> Matrix:
        limits = np.array([self.limits.t2_limit, self.limits.q_limit])
        return points.values[:, -2:] / np.where(limits > 0, limits, np.inf)

    def excess(self, points: Points) -> Vector:
        """Return the larger of each row's two distances, as a multiple of its limit."""
        return self._against_limits(points).max(axis=1)

    def furthest(self) -> Points:
        """Return the rows that lie furthest out, the furthest first."""
        assert self._furthest is not None
        return self._furthest.least(-self.excess(self._furthest), len(self._furthest))

    def listed(self) -> Points:
        """Return the rows for the page's table: the furthest few that exceed a limit."""
        furthest = self.furthest()[:_LISTED]
        return furthest[self.excess(furthest) > 1]

    def reasons(self) -> list[list[tuple[int, float]]]:
        """For each listed row, return the columns that add most to the distances that it exceeds, with their values."""
        if not len(listed := self.listed()):
            return []
        given = InMemory.of(np.array([self._values[key] for key in listed.keys]))
        rows, ratios = self._missing_values.impute(given.block).values, self._against_limits(listed)
        contributions = self._missing_values.guard(self.components.gaussian.contributions)
        parts = given.map(contributions, 2 * rows.shape[1], FLOAT64)
        weights = np.divide(ratios, listed.values[:, -2:], out=np.zeros_like(ratios), where=ratios > 1)
        shares_by_column = np.einsum("nk,nkd->nd", weights, parts.reshape(len(rows), 2, -1))
        return [
            [(column, row[column]) for column in smallest(-shares, _REASONS).tolist() if shares[column]]
            for row, shares in zip(rows, shares_by_column, strict=True)
        ]
