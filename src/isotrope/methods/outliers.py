"""Control limits for a row's distance within the components (Hotelling's T2) and from them (Q)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.checks import is_number
from isotrope.core.errors import InputError
from isotrope.methods.pca import Components

# With this many rows, their own distances tell the spread of Q better than a bound does.
_ROWS_TO_MEASURE = 50
# The standard deviation of a Gaussian over its median absolute deviation.
_MAD_TO_SD = 1.4826


@dataclass(frozen=True, eq=False)
class Outliers:
    """Each row's two distances and their limits. As an array, it marks the rows that pass either limit."""

    t2: Vector
    q: Vector
    t2_limit: float
    q_limit: float

    @classmethod
    def of(cls, components: Components, distances: Matrix, alpha: float, training: bool) -> Outliers:
        """Judge the T2 and Q of rows that the fit did (``training``) or did not see."""
        if not is_number(alpha) or not 0 < alpha < 1:
            raise InputError(f"alpha must be between 0 and 1; got {alpha!r}.")
        t2, q = distances.T
        return cls(t2, q, _t2_limit(components, alpha, training), _q_limit(components, q, alpha, training))

    @property
    def by_t2(self) -> Array:
        return self.t2 > self.t2_limit

    @property
    def by_q(self) -> Array:
        return self.q > self.q_limit

    @property
    def flagged(self) -> Array:
        return self.by_t2 | self.by_q

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.flagged, dtype)


def _t2_limit(components: Components, alpha: float, training: bool) -> float:
    from scipy.special import betainccinv

    n, k, degrees = components.centre.count, len(components.gaussian.variances), components.spectrum.frame.degrees
    if not 0 < k < n - 1:
        return math.inf
    if training:  # A row helped to set the covariance that it is measured by, which bounds its distance.
        return float(degrees * (n - 1) / n * betainccinv(k / 2, (n - k - 1) / 2, alpha))
    share = betainccinv(k / 2, (n - k) / 2, alpha)
    return float(degrees * (n + 1) / n * share / (1 - share))


def _q_limit(components: Components, q: Vector, alpha: float, training: bool) -> float:
    """Match a chi-square to the first three moments of Q, which unlike Jackson and Mudholkar's form cannot fail."""
    from scipy.special import chdtri, ndtri

    spectrum, frame = components.spectrum, components.spectrum.frame
    n, k = frame.centre.count, len(spectrum.values)
    if not spectrum.noise_variance or n <= k + 2:
        return components.gaussian.rounding
    values = components.all_values
    if values is not None:
        first, second, third = (float(np.sum((values[k:] ** 2 / (n - k - 1)) ** power)) for power in (1, 2, 3))
        # A sample's eigenvalues are more spread out than the truth.
        left, others = n - k - 1, frame.layout.width - k
        second = max(second - first**2 / left, first**2 / others)
        third = max(third - 3 * first * second / left - first**3 / left**2, second**2 / first)
    elif np.isfinite(q).sum() >= _ROWS_TO_MEASURE:
        roots = np.cbrt(q[np.isfinite(q)])  # Nearly Gaussian, as Wilson and Hilferty found.
        middle = np.median(roots)
        return float((middle - ndtri(alpha) * _MAD_TO_SD * np.median(np.abs(roots - middle))) ** 3)
    else:  # No variance that was left out exceeds the last one kept.
        first = spectrum.noise_variance * (frame.layout.width - k)
        second, third = (first * min(spectrum.variances[-1], first) ** power for power in (1, 2))
    freedom = second**3 / third**2
    limit = first + (chdtri(freedom, alpha) - freedom) * third / second
    # The axes lean towards the rows that they were fitted on, and so away from new ones.
    return float(limit * (1 + (k + 1) / n * (-1 if training else 1)))
