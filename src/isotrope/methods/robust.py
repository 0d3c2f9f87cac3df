"""Which rows make up the bulk of the data, by ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from isotrope.compute.threads import spans, times
from isotrope.core.arrays import CACHED_CELLS, FLOAT64, Array, Matrix, Vector, reciprocal
from isotrope.core.errors import InputError, option
from isotrope.core.resources import require_room
from isotrope.core.truncation import Truncation
from isotrope.methods.outliers import Outliers
from isotrope.solvers.estimate import Request
from isotrope.sources.integers import subtract_exactly
from isotrope.sources.source import InMemory, Source

if TYPE_CHECKING:
    from isotrope.methods.pca import PCAResult

# The core is the paper's h-subset: this share of the rows, taken to be clean. It is under three quarters so that, with
# a quarter of the rows bad, there is room to spare.
_CORE_SHARE = 0.7
# As in the paper: the directions that are searched, and the share of regular rows that each cutoff lets through.
_DIRECTIONS, _QUANTILE = 250, 0.975
# A row that is set aside comes back if it is within the control limits at this rate. So clean rows lose only a few in
# a thousand, and their variances need no correction.
_READMITTED_ALPHA = 0.001
# The limits widen as rows come back. That goes on for at most this many rounds, or until one adds only this share.
_MOST_READMISSIONS, _LEAST_GROWTH = 5, 0.1
# The core needs this many rows for each dimension of its covariance. Further dimensions are judged together, by Q.
_ROWS_PER_DIMENSION, _MOST_DIMENSIONS = 4, 50
# Outliers that got into the core add a direction of their own, which may fall just short of the kept components.
_SPARE_DIMENSIONS = 2
# Where a rule will choose the count from the regular rows, they are found at this share of the core's variance.
SCREENING_SHARE = Truncation(share=0.9)
# Of this many random rows, one is likely to lie in any cluster that is large enough to mislead the core.
_CLUSTER_STARTS = 48
# A clump is at least this share of the rows, all closer to one row than this share of the median distance from it.
_LEAST_CLUMP, _CLUMP_RADIUS = 0.1, 0.25
_SKEWNESS_STEPS = 10
# Lets the covariance of whitened scores be inverted when the core lies in a hyperplane.
_RIDGE = 1e-10
_FEWEST_ROWS = 5


def regular_rows(source: Source, request: Request, fit: Callable[[Source, int], PCAResult]) -> tuple[Source, int]:
    """Return the rows that are not outliers, and how many are. ``fit`` is ordinary PCA with a count."""
    require_room(4 * source.estimated_rows * source.schema.width, "A robust fit", "Fit a sample of the rows.")
    block = source.whole()
    if block.weights is not None:
        raise InputError(f"{option('robust', True)} takes no weights. Repeat the rows instead.")
    if len(block) < _FEWEST_ROWS:
        raise InputError(f"{option('robust', True)} needs {_FEWEST_ROWS} rows or more; got n_samples={len(block)}.")
    request.truncation.check(len(block), block.width)
    block.check_finite(whole=True)
    values = block.read()
    regular = _mark_regular(_standardised(values, request.scale), request, fit)
    kept = InMemory(replace(block.holding(values[regular], regular), job_rows=int(regular.sum())), source.schema)
    return kept, len(block) - len(kept.block)


def _standardised(values: Array, scale: bool) -> Matrix:
    """Take a median off each column and, if asked, divide by a spread that the outliers do not move."""
    sample = values[:: max(1, len(values) // _DIRECTIONS)].real.astype(FLOAT64)
    rows = subtract_exactly(values, np.median(sample, axis=0)).astype(FLOAT64, copy=False)
    if scale:
        stds = _univariate_mcd(rows.T, _core_size(len(rows)))[1]
        # A column that is mostly one value has no such spread.
        rows *= reciprocal(np.where(stds > 0, stds, rows.std(axis=0)))
    return rows


def _mark_regular(rows: Matrix, request: Request, fit: Callable[[Source, int], PCAResult]) -> Array:
    rng, size, search = np.random.default_rng(request.seed), _core_size(len(rows)), _ROBPCA(rows, fit)
    if (clump := _mark_clump(rows, rng)).any():
        # Any search for a compact core is drawn to rows that nearly coincide. So the core is sought without them, and
        # they come back like any other rows if it accepts them.
        regular = ~clump
        regular[~clump], count = _ROBPCA(rows[~clump], fit).bulk(request, size - int(clump.sum()), rng)
        # If too few rows are left, the clump was the middle of a group that is too large to be outliers.
        if (regular := search.readmitted(regular, count)).sum() >= size:
            return regular
    return search.readmitted(*search.bulk(request, size, rng))


def _mark_clump(rows: Matrix, rng: np.random.Generator) -> Array:
    """Mark the largest group of rows that nearly coincide, of those that are few enough to be outliers."""
    lengths, starts = np.vecdot(rows, rows), rng.integers(len(rows), size=_CLUSTER_STARTS)
    squares = lengths + lengths[starts, None] - 2 * times(rows[starts], rows.T)
    close = squares <= _CLUMP_RADIUS**2 * np.median(squares, axis=1, keepdims=True)
    sizes = close.sum(axis=1)
    sizes[(sizes < max(_LEAST_CLUMP * len(rows), 2)) | (sizes > len(rows) - _core_size(len(rows)))] = 0
    return close[sizes.argmax()] & sizes.any()


@dataclass(frozen=True, eq=False)
class _ROBPCA:
    rows: Matrix
    fit: Callable[[Source, int], PCAResult]

    @cached_property
    def source(self) -> Source:
        return InMemory.of(self.rows)

    def bulk(self, request: Request, size: int, rng: np.random.Generator) -> tuple[Array, int]:
        """Mark the rows that are near a core of ``size`` rows. Also return how many components judged them."""
        from scipy.special import ndtri

        core = _mark_smallest(_outlyingness(self.rows, _directions_through_pairs(self.rows, rng), size), size)
        most = min(max(size // _ROWS_PER_DIMENSION, 1), _MOST_DIMENSIONS, self.rows.shape[1])
        found = self._fitted(core, min(request.truncation.count or most, most))
        count = len(found.spectrum.values)
        if request.truncation.share:
            count = min(found.spectrum.count_for(request.truncation), count)
            found = found.truncate(Truncation(count))

        # The rows near the core's subspace fit it again. The cube root of Q is nearly Gaussian (Wilson and Hilferty).
        q = self._distances(found)[:, 1]
        mean, std = _univariate_mcd(np.cbrt(q)[None], size)
        near = _mark_smallest(q, size) | (q <= max((mean[0] + std[0] * ndtri(_QUANTILE)) ** 3, found.gaussian.rounding))
        found = self._fitted(near, min(count + _SPARE_DIMENSIONS, most))

        # Within the subspace, a second core tells which of them lie too far out.
        if len(found.gaussian.variances):
            scores = (self.rows - found.centre.mean) @ (found.gaussian.axes.T / np.sqrt(found.gaussian.variances))
            directions = np.vstack([_directions_through_pairs(scores, rng), _most_skewed(scores[near], rng)])
            near &= _within_cutoff(scores, _mark_smallest(_outlyingness(scores, directions, size), size))
        return near if near.sum() > size / 2 else core, count

    def _fitted(self, chosen: Array, count: int) -> PCAResult:
        return self.fit(InMemory.of(self.rows[chosen]), count)

    def readmitted(self, regular: Array, count: int) -> Array:
        """Add the rows that a fit to the regular ones would accept as new rows.

        The cutoffs above trim clean rows too, and on wide data nearly all that the core's axes were not fitted to.
        """
        for _ in range(_MOST_READMISSIONS):
            found = self._fitted(regular, count)
            back = ~regular & ~Outliers.of(found, self._distances(found), _READMITTED_ALPHA, training=False).flagged
            regular = regular | back
            if back.sum() <= _LEAST_GROWTH * regular.sum():
                break
        return regular

    def _distances(self, found: PCAResult) -> Matrix:
        return self.source.map(found.gaussian.distances, 2, FLOAT64)


def _mark_smallest(values: Vector, size: int) -> Array:
    """Return a mask of the ``size`` smallest values."""
    marks = np.zeros(len(values), bool)
    marks[np.argsort(values, kind="stable")[:size]] = True
    return marks


def _core_size(n: int) -> int:
    return math.ceil(_CORE_SHARE * n)


def _trimmed_variance(share: float, dimensions: int) -> float:
    """Return the variance of a standard Gaussian that is cut to the ball which holds this share of it."""
    from scipy.special import chdtr, chdtri

    return float(chdtr(dimensions + 2, chdtri(dimensions, 1 - share)) / share)


def _univariate_mcd(series: Matrix, size: int) -> tuple[Vector, Vector]:
    """Return the mean and standard deviation of each row of numbers, from its ``size`` closest values."""
    n, ordered = series.shape[1], np.array(series, order="C")
    ordered.sort(axis=1)
    # Every run holds the median. Summing outwards from it keeps an enormous outlier out of the other runs' sums.
    median = ordered[:, n // 2].copy()
    ordered -= median[:, None]
    lower, shared, upper = ordered[:, : n - size][:, ::-1], ordered[:, n - size : size], ordered[:, size:]

    def run_sums(power: int) -> Matrix:
        sums = np.repeat((shared**power).sum(axis=1, keepdims=True), n - size + 1, axis=1)
        sums[:, :-1] += (lower**power).cumsum(axis=1)[:, ::-1]
        sums[:, 1:] += (upper**power).cumsum(axis=1)
        return sums

    means = run_sums(1) / size
    variances = run_sums(2) / size - means**2
    best = np.arange(len(series)), variances.argmin(axis=1)
    return median + means[best], np.sqrt(np.maximum(variances[best], 0) / _trimmed_variance(size / n, 1))


def _directions_through_pairs(rows: Matrix, rng: np.random.Generator) -> Matrix:
    first = rng.integers(len(rows), size=_DIRECTIONS)
    return rows[first] - rows[(first + rng.integers(1, len(rows), _DIRECTIONS)) % len(rows)]


def _most_skewed(whitened: Matrix, rng: np.random.Generator) -> Matrix:
    """Return directions of locally greatest skewness, by fixed-point iteration from some random rows.

    They point at a cluster of outliers, which in ten dimensions the lines through random pairs can all miss.
    """
    directions = rng.choice(whitened, _CLUSTER_STARTS)
    for _ in range(_SKEWNESS_STEPS):
        directions = (directions @ whitened.T) ** 2 @ whitened
        directions *= reciprocal(np.linalg.norm(directions, axis=1))[:, None]
    return directions


def _outlyingness(rows: Matrix, directions: Matrix, size: int) -> Vector:
    """Return each row's Stahel-Donoho outlyingness: its largest robust z-score along any of the directions."""
    directions = directions * reciprocal(np.abs(directions).max(axis=1))[:, None]
    positions = times(directions, rows.T)

    def furthest(group: slice) -> Vector:
        means, stds = _univariate_mcd(positions[group], size)
        distances = np.abs(positions[group] - means[:, None])
        # Where the core is a single point along a direction, every row that is off that point is far out.
        stds = np.maximum(stds, _RIDGE * np.median(distances.max(axis=1)))
        return (distances * reciprocal(stds)[:, None]).max(axis=0)

    groups = spans(len(positions), min(1 + positions.size // CACHED_CELLS, len(positions)))
    return reduce(np.maximum, map(furthest, groups))


def _within_cutoff(scores: Matrix, core: Array) -> Array:
    """Mark the rows whose Mahalanobis distance from a core is within the cutoff.

    The paper goes on to minimise the core's determinant, but that draws a tight cluster of outliers back in.
    """
    from scipy.special import chdtri

    k, centred = scores.shape[1], scores - scores[core].mean(axis=0)
    covariance = centred[core].T @ centred[core] / core.sum() / _trimmed_variance(core.mean(), k)
    variances, axes = np.linalg.eigh(covariance)
    whitened = centred @ (axes / np.sqrt(np.maximum(variances, 0) + _RIDGE))
    return np.vecdot(whitened, whitened) <= chdtri(k, 1 - _QUANTILE)
