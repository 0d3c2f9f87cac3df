"""The outliers among rows of any number: how many pass each limit, and which lie furthest out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isotrope.core.arrays import Vector
from isotrope.methods.outliers import Outliers
from isotrope.methods.pca import PCAResult
from isotrope.plot.sample import Points, smallest

ALPHA = 0.01
# Of all the rows, this many with the largest T2 and this many with the largest Q are always drawn.
_FURTHEST = 100


def _furthest_of(points: Points) -> Points:
    return points[np.union1d(*(smallest(-distances, _FURTHEST) for distances in points.values[:, -2:].T))]


class Unusual:
    """Takes points whose last two values are T2 and Q."""

    def __init__(self, components: PCAResult, training: bool) -> None:
        self.components = components
        self.limits = Outliers.of(components, np.empty((0, 2)), ALPHA, training)
        self.counts = np.zeros(3, int)
        self._furthest: Points | None = None

    def add(self, points: Points) -> None:
        """Add rows to the ``counts`` by T2, by Q and by either, and keep the furthest."""
        entering = _furthest_of(points)
        self._furthest = entering if self._furthest is None else _furthest_of(self._furthest + entering)
        judged = replace(self.limits, t2=points.values[:, -2], q=points.values[:, -1])
        self.counts += np.count_nonzero([judged.by_t2, judged.by_q, judged.flagged], axis=1)

    def excess(self, points: Points) -> Vector:
        """Return the larger of each row's two distances, as a multiple of its limit."""
        limits = np.array([self.limits.t2_limit, self.limits.q_limit])
        return np.max(points.values[:, -2:] / np.where(limits > 0, limits, np.inf), axis=1)

    def furthest(self) -> Points:
        """Return the rows that lie furthest out, the furthest first."""
        assert self._furthest is not None
        return self._furthest.least(-self.excess(self._furthest), len(self._furthest))
