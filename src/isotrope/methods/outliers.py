"""Control limits for a row's distance within the components (Hotelling's T2) and from them (Q)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.errors import InputError, is_number

if TYPE_CHECKING:
    from isotrope.methods.pca import PCAResult

# Simulated rows. Their first three cumulants then place a limit to about a twentieth of Q's standard deviation.
_DRAWS = 4000
# The unkept eigenvalues are drawn in this many groups, which are smallest next to the kept ones.
_LEVELS = 64
# A component this many times stronger than what is left out leaks into Q as an infinitely strong one would.
_STRONG_RATIO = 100.0
# The trapezoidal rule in log y errs by exp(-pi^2 / step), which is 1e-6 here, over this range of y.
_STEP, _LOWEST, _HIGHEST = 0.7, 1e-5, 1e9
# Less skewness than this would ask for a chi-square of endless degrees of freedom.
_LEAST_SKEWNESS = 1e-3

# A simulation takes some milliseconds, and one model may judge many batches.
_simulated: WeakKeyDictionary[PCAResult, list[tuple[float, float, float]]] = WeakKeyDictionary()


class Contributions(NamedTuple):
    """Each variable's part of each row's two distances, as two n x d arrays. A row of each adds up to the distance."""

    t2: Matrix
    q: Matrix


@dataclass(frozen=True, eq=False)
class Outliers:
    """Each row's two distances and their limits. As an array, it marks the rows that exceed either limit."""

    t2: Vector
    q: Vector
    t2_limit: float
    q_limit: float

    @classmethod
    def of(cls, components: PCAResult, distances: Matrix, alpha: float, training: bool) -> Outliers:
        """Judge the T2 and Q of rows that the fit did (``training``) or did not see."""
        if not is_number(alpha) or not 0 < alpha < 1:
            raise InputError(f"alpha must be between 0 and 1; got {alpha!r}.")
        t2, q = distances.T
        return cls(t2, q, _t2_limit(components, alpha, training), _q_limit(components, alpha, training))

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


def _sample_size(components: PCAResult) -> float:
    """Weights count as copies of their rows, unless they add up to fewer than the rows and so must be shares."""
    centre = components.spectrum.standardization.centre
    return max(centre.count, centre.rows)


def _t2_limit(components: PCAResult, alpha: float, training: bool) -> float:
    from scipy.special import betainccinv

    n, k = _sample_size(components), len(components.gaussian.variances)
    dof = components.spectrum.standardization.dof * n / components.spectrum.standardization.centre.count
    if not 0 < k < n - 1:
        return math.inf
    if training:  # A row helped to set the covariance that it is measured by, which bounds its distance.
        return float(dof * (n - 1) / n * betainccinv(k / 2, (n - k - 1) / 2, alpha))
    share = betainccinv(k / 2, (n - k) / 2, alpha)
    return float(dof * (n + 1) / n * share / (1 - share))


def _q_limit(components: PCAResult, alpha: float, training: bool) -> float:
    from scipy.special import ndtri, stdtrit

    spectrum, n, k = components.spectrum, _sample_size(components), len(components.gaussian.variances)
    if n - components.options.center - k < 2 and k < np.count_nonzero(spectrum.standardization.sum_of_squares):
        return math.inf  # So few rows would lie on or near the components whatever their distribution.
    if not spectrum.noise_variance or not k:
        return components.gaussian.rounding
    if components.observed_q is not None:
        # The cube root of Q is nearly Gaussian (Wilson and Hilferty), and Student's t allows for its estimated moments.
        mean, std, skewness = components.observed_q[int(training)]
        if not training and alpha < 0.5:
            std *= math.sqrt((n + 1) / (n - 1)) * stdtrit(n - 1, alpha) / ndtri(alpha)
        return _upper_quantile(mean, std, max(skewness, 0), alpha) ** 3
    # The mean, too, was fitted to the training rows.
    centring = 1 + components.options.center / n * (-1 if training else 1)
    squares = spectrum.residual.sum_of_squares * n / spectrum.standardization.centre.count
    return _upper_quantile(*_q_moments(components)[training], alpha) * centring * squares


def cumulants(values: Vector, weights: Vector | None = None) -> tuple[float, float, float]:
    """Return the mean, standard deviation and skewness."""
    mean = np.average(values, weights=weights)
    std = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(mean), float(std), float(np.average(((values - mean) / (std or 1)) ** 3, weights=weights))


def _upper_quantile(mean: float, std: float, skewness: float, alpha: float) -> float:
    """Match a chi-square to three cumulants, which unlike Jackson and Mudholkar's form cannot fail."""
    from scipy.special import chdtri

    skewness = math.copysign(max(abs(skewness), _LEAST_SKEWNESS), skewness)
    dof = 8 / skewness**2
    return float(mean + std * (chdtri(dof, alpha if skewness > 0 else 1 - alpha) - dof) * skewness / 4)


def _q_moments(components: PCAResult) -> list[tuple[float, float, float]]:
    """Return the mean, standard deviation and skewness of Q over the residual sum of squares: new rows, then fitted."""
    if components not in _simulated:
        _simulated[components] = [cumulants(draws) for draws in _simulate_q(components)]
    return _simulated[components]


def _simulate_q(components: PCAResult) -> tuple[Vector, Vector]:
    """Draw Q, over the residual sum of squares, for a row that is left out of the fit and for one that is not.

    The axes lean towards the noise in the rows that were fitted, so a new row's scores leak into its Q. On wide data
    that is most of Q's variance. For Gaussian rows it can be had from the sample's eigenvalues alone: one row's scores
    x are the singular values times a random unit vector, and leaving the row out takes xx' from the scatter.
    """
    spectrum, rng = components.spectrum, np.random.default_rng(0)
    kept = spectrum.values[~spectrum.null] ** 2 / spectrum.residual.sum_of_squares
    rows = _sample_size(components) - components.options.center
    dof = rows - len(kept)
    unkept, copies = _unkept_levels(
        components, max(min(dof, int(np.count_nonzero(spectrum.standardization.sum_of_squares)) - len(kept)), 1)
    )
    unit = max(unkept[0], 1 / dof)
    eigenvalues = np.append(unkept, np.minimum(kept, _STRONG_RATIO * unit))
    dofs = np.r_[copies, np.ones(len(kept)), max(dof - copies.sum(), 0)]
    draws = rng.gamma(dofs / 2, size=(_DRAWS, len(dofs)))
    squares = eigenvalues * draws[:, :-1] / draws.sum(axis=1, keepdims=True)

    # With f(z) the sum of x^2 / (z - eigenvalue), the new eigenvalues are the roots of 1 + f. They interlace the old,
    # so a vertical line through the largest unkept one parts the kept from the rest. Integrating along it sums the
    # row's squared scores on the rest, which is Q, and the amounts by which those eigenvalues fell.
    heights = unit * np.exp(np.arange(math.log(_LOWEST / rows), math.log(_HIGHEST), _STEP))
    poles = 1 / (unkept[0] + 1j * heights - eigenvalues[:, None])
    real, imaginary = squares @ poles.real, squares @ poles.imag
    excess, half = real * (2 + real) + imaginary**2, squares.sum(axis=1) / 2
    q = half + ((excess - real) / (1 + excess)) @ heights * (_STEP / math.pi)
    fall = half + np.log1p(excess) @ heights * (_STEP / 2 / math.pi)
    return q / (1 - fall) * (dof - 1) / dof, squares[:, : len(unkept)].sum(axis=1)


def _unkept_levels(components: PCAResult, count: float) -> tuple[Vector, Vector]:
    """Approximate the unkept eigenvalues' shares by a few falling values. Return those, and how many of each."""
    spectrum = components.spectrum
    last = spectrum.values[~spectrum.null][-1] ** 2 / spectrum.residual.sum_of_squares
    if spectrum.residual.concentration:
        return _two_levels(count, *spectrum.residual.concentration, last)
    if components.bounds and (unkept := components.bounds.values[len(spectrum.values) :][: int(count)] ** 2).any():
        edges = np.unique(np.geomspace(1, len(unkept) + 1, _LEVELS).round().astype(int) - 1)
        return np.add.reduceat(unkept, edges[:-1]) / np.diff(edges) / unkept.sum(), np.diff(edges).astype(float)
    # A file in version 1 may hold neither. No eigenvalue that was left out exceeds the last one kept.
    return _two_levels(count, min(last, 1), min(last, 1) ** 2, last)


def _two_levels(count: float, squares: float, cubes: float, ceiling: float) -> tuple[Vector, Vector]:
    """Return two values, and how many of each, that add up to 1 and have these sums of powers: Gauss quadrature."""
    mean = 1 / count
    std = math.sqrt(max(squares / count - mean**2, (_LEAST_SKEWNESS * mean) ** 2))
    skewness = (cubes / count - 3 * mean * std**2 - mean**3) / std**3
    above = (skewness + math.hypot(skewness, 2)) / 2
    # The sums may be estimates. Keep the lower value positive, and the upper one under the ceiling, with a whole copy.
    above = max(min(above, (ceiling - mean) / std, math.sqrt(max(count - 1, 1))), 1.001 * std / mean, _LEAST_SKEWNESS)
    values = np.minimum(mean + std * np.array([above, -1 / above]), max(ceiling, mean))
    return values, count * np.array([1, above**2]) / (1 + above**2)
