"""Choosing the number of components: by cross-validation, and by Minka's approximation to the evidence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Matrix, Vector, column_squares
from isotrope.core.errors import InputError, option
from isotrope.core.moments import Moments
from isotrope.core.resources import require_room
from isotrope.core.spectrum import Spectrum
from isotrope.core.standardization import Standardization
from isotrope.methods.folds import FOLDS, Folds, fold_numbers
from isotrope.passes.moments import moments_of
from isotrope.solvers.estimate import Request
from isotrope.sources.integers import subtract_exactly
from isotrope.sources.source import Source

# The errors are differences of sums of squares, and are rounding below this share of them.
_RESOLUTION = 1e-13


class _Fold(NamedTuple):
    """The other folds' axes, as columns; this fold's scatter about their mean times those; and its diagonal."""

    axes: Matrix
    images: Matrix
    squares: Vector

    def errors(self) -> Vector:
        """Return the sum of squared errors in predicting each cell from the rest of its row, for 0, 1, ... axes.

        Least squares on the other cells misses a cell by its ordinary residual over one less its column's leverage.
        """
        axes, inner = self.axes, self.axes.T @ self.images
        gains = axes * (2 * self.images - axes @ (2 * np.triu(inner, 1) + np.diag(inner.diagonal())))
        rounding = _RESOLUTION * self.squares[:, None]
        residuals = np.maximum(self.squares[:, None] - gains.cumsum(axis=1), rounding)
        free = np.maximum(1 - (axes**2).cumsum(axis=1), _RESOLUTION)
        return np.append(self.squares.sum(), (residuals / free**2).sum(axis=0))


def cross_validated_errors(source: Source, request: Request) -> Vector:
    """Return the mean squared error of a held-out cell, in the fit's units, with 0, 1, 2, ... components."""
    folds = _folds_of_rows if source.estimated_rows < source.schema.width else _folds_of_moments
    total = moments_of(source, diagonal=True)
    standardization = request.standardization(source.schema, total.centre, total.sum_of_squares)
    # With an axis for every column that counts, the other cells say nothing of the one that is left out.
    most = np.count_nonzero(standardization.sum_of_squares)
    curves = [fold.errors()[:most] for fold in folds(source, request.center, total, standardization)]
    if not curves:
        raise InputError(f"{option('n_components', 'cv')} needs more distinct rows. Give a count.")
    length = min(map(len, curves))
    return np.sum([curve[:length] for curve in curves], axis=0) / source.schema.dimensions


def best_count(errors: Vector) -> int:
    """Return the fewest components, and at least one, whose error is the least but for rounding."""
    return max(1, int(np.argmax(errors <= errors.min() + _RESOLUTION * errors[0])))


def _constant(total: Moments) -> list[int]:
    return np.flatnonzero(total.sum_of_squares == 0).tolist()


def _folds_of_moments(
    source: Source, center: bool, total: Moments, standardization: Standardization
) -> Iterator[_Fold]:
    scale = standardization.scale
    units = 1.0 if scale is None else np.outer(scale, scale)
    for split in Folds.gather(source, constant=_constant(total)).splits(center):
        training, held = (scatter / units / total.count for scatter in split)
        axes = _eigenvectors(training)[1]
        yield _Fold(axes, held @ axes, held.diagonal())


def _folds_of_rows(source: Source, center: bool, total: Moments, standardization: Standardization) -> Iterator[_Fold]:
    """Work from the products of the rows, and so build nothing d x d."""
    require_room(FOLDS * source.estimated_rows * source.schema.width, "Cross-validation", "Give a count.")
    block = source.whole()
    block = block.holding(block.read())
    numbers = fold_numbers(block, _constant(total))
    rows = subtract_exactly(block.values, standardization.centre.mean).astype(FLOAT64, copy=False)
    rows /= 1.0 if standardization.scale is None else standardization.scale
    shares = (np.ones(len(rows)) if block.weights is None else block.weights) / total.count
    for inside in numbers == np.arange(FOLDS)[:, None]:
        if shares[inside].any() and shares[~inside].any():
            mean = np.average(rows[~inside], axis=0, weights=shares[~inside]) * center
            held, others = ((rows[part] - mean) * np.sqrt(shares[part])[:, None] for part in (inside, ~inside))
            values, left = _eigenvectors(others @ others.T)
            axes = others.T @ (left / np.sqrt(values))
            yield _Fold(axes, held.T @ (held @ axes), column_squares(held))


def _eigenvectors(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Return the eigenvalues that are not rounding error, falling, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    real = np.flatnonzero(values > ROUNDING[FLOAT64] * values[-1])[::-1]
    return values[real], vectors[:, real]


def most_likely_count(spectrum: Spectrum, center: bool) -> int:
    """Return the count with the most evidence under probabilistic PCA (Minka, 2000), given the whole spectrum.

    Wide rows are judged as their transpose, which has the same singular values. Constant columns do not count.
    """
    from scipy.special import gammaln

    standardization, values = spectrum.standardization, spectrum.values[~spectrum.null]
    n, d = standardization.height, int(np.count_nonzero(standardization.sum_of_squares))
    if (independent := standardization.centre.rows - center) < d:
        # A few rows that repeat others lower the rank, and are no sign of a subspace.
        n, d = d, len(values) if 2 * len(values) > independent else independent
    if len(values) < max(d, 2):  # Rows that lie exactly in a subspace are infinitely likely there.
        return max(len(values), 1)
    variances, k = (values[:d] / values[0]) ** 2, np.arange(1, d)
    kept, noise = variances[:-1], variances[::-1].cumsum()[::-1][1:] / (d - k)
    prior = np.cumsum(gammaln((d - k + 1) / 2) - np.log(np.pi) * (d - k + 1) / 2 - np.log(2))
    log_kept = np.log(kept).cumsum()
    likelihood = -n / 2 * (log_kept + (d - k) * np.log(noise))

    def log_gaps(larger: Vector, smaller: Vector) -> float:
        return float(np.log(np.maximum(larger - smaller, _RESOLUTION * larger)).sum())

    # The log determinant of the Hessian, over the pairs of a kept axis and a later one.
    parameters = d * k - k * (k + 1) / 2
    hessian = parameters * np.log(n) + np.cumsum([log_gaps(variances[i], variances[i + 1 :]) for i in k - 1])
    hessian += np.cumsum([log_gaps(1 / kept[i], 1 / kept[:i]) for i in k - 1])
    hessian += (d - k) * np.array([log_gaps(1 / noise[i], 1 / kept[: i + 1]) for i in k - 1])
    evidence = prior + likelihood + ((parameters + k) * np.log(2 * np.pi) - hessian - k * np.log(n)) / 2
    return int(evidence.argmax()) + 1
