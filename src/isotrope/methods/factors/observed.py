"""From rows, or from a matrix that someone else worked out, to the correlations that are factored."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Array, Matrix, Vector, column_squares, reciprocal
from isotrope.core.errors import InputError, is_number, option
from isotrope.core.moments import Centre, Moments
from isotrope.core.resources import require_room
from isotrope.core.schema import Schema, listed, unit_roundoff
from isotrope.core.standardization import Standardization
from isotrope.methods.factors.correlations import Correlations, WideCorrelations
from isotrope.methods.factors.polychoric import MOST_LEVELS, PairCounts, TooManyLevels, polychoric
from isotrope.methods.imputation import WithEmptyCells
from isotrope.passes.moments import block_variances, moments_of
from isotrope.sources.block import Block
from isotrope.sources.integers import subtract_exactly
from isotrope.sources.source import InMemory, Prepared, Reduced, Source

# A given matrix may be this far from symmetric, or from having correlations within 1: it may have been float32.
_SLACK = 1e-5
# Eigenvalues that are truly negative are raised to this, which keeps the matrix invertible.
_SMOOTHED_EIGENVALUE = 1e-4
# A correlation takes two rows, and less weight than this counts as one.
_LEAST_WEIGHT = 1.5
# The rows that are looked at first, to see whether the input is symmetric.
_CORNER = 16


@dataclass(frozen=True, eq=False)
class Observed:
    """The correlations of the columns that vary, and the standardization of all the columns."""

    standardization: Standardization
    correlations: Correlations | WideCorrelations
    notes: tuple[str, ...] = ()


def from_rows(source: Source) -> Observed:
    moments = moments_of(source)
    return _observed(_standardization(source.schema, moments.centre, moments.sum_of_squares), moments.correlation())


def from_wide_rows(source: Source) -> Observed:
    """Never form a d x d matrix: the standardised rows are a root of it."""
    block = source.whole()
    require_room(2 * len(block) * block.width, "Factoring these rows", "Use fewer columns.")
    held = InMemory(block, source.schema)
    held.imputed_scatter = source.imputed_scatter
    moments = moments_of(held, diagonal=True)
    standardization, centre = _standardization(source.schema, moments.centre, moments.sum_of_squares), moments.centre
    varying, root = standardization.sum_of_squares > 0, np.empty((len(block), block.width))
    rest, lengths = centre.less(centre.mean), np.sqrt(np.where(varying, standardization.sum_of_squares, 1))
    for tile in block.tiles(centre.mean, FLOAT64, block.step(FLOAT64, 1)):
        centred = block.fetch(tile.dense) - np.outer(block.fetch(tile.sqrt_weights), rest)
        np.divide(centred, lengths, out=root[tile.rows])
    root = root if varying.all() else root[:, varying]
    hidden = np.zeros(root.shape[1]) if source.imputed_scatter is None else 1 - column_squares(root)
    if len(root) < root.shape[1]:
        return Observed(standardization, WideCorrelations(root, hidden))
    return Observed(standardization, Correlations(root.T @ root + np.diag(hidden)))


def from_pairs(source: WithEmptyCells, ratings: bool) -> Observed:
    """Take each correlation from the rows that have both its cells, and each variance from all of its column's."""
    schema = source.schema
    require_room(12 * schema.width**2, f"Correlating {schema.width:,} columns pair by pair", "Use fewer columns.")
    pairs = source.reduce(partial(_PairSums.of, source.mean), 4 * schema.width**2)
    counts, sums, squares, products = pairs.matrices
    means = sums * reciprocal(counts)
    scatter = np.where(squares - sums * means > ROUNDING[FLOAT64] * squares, squares - sums * means, 0)
    variances = scatter.diagonal() * reciprocal(np.maximum(counts.diagonal() - 1, 0))
    centre = Centre(pairs.count, source.mean, means.diagonal(), pairs.rows)
    standardization = _standardization(schema, centre, variances * (pairs.count - 1))
    if len(lacking := np.argwhere((scatter == 0) & np.outer(variances > 0, variances > 0))):
        raise InputError(
            f"Columns {column_names(schema, np.sort(lacking[0]))} have no correlation: too few rows have both, or one "
            "of them is constant in those rows. Leave one out."
        )
    if ratings:
        matrix = polychoric(_tabulated(source, lambda block: PairCounts.of(block.values, block.weights)))
    else:
        matrix = (products - sums * means.T) * reciprocal(np.sqrt(scatter) * np.sqrt(scatter.T))
        matrix = np.clip((matrix + matrix.T) / 2, -1, 1)
    return _smoothed(_observed(standardization, matrix))


@dataclass(frozen=True, eq=False)
class _PairSums:
    """Four matrices, whose entries (i, j) are sums over the rows that have cells i and j: of 1, i, i * i and i * j."""

    matrices: Array
    count: float
    rows: int

    @classmethod
    def of(cls, origin: Vector, block: Block) -> _PairSums:
        seen, weights = ~np.isnan(block.values), np.ones(len(block)) if block.weights is None else block.weights
        cells, weighted = np.where(seen, subtract_exactly(block.values, origin), 0.0), seen * weights[:, None]
        matrices = [*(part.T @ weighted for part in (seen, cells, cells**2)), cells.T @ (cells * weighted)]
        return cls(np.array(matrices, FLOAT64), block.count, len(block))

    def __add__(self, other: _PairSums) -> _PairSums:
        return _PairSums(self.matrices + other.matrices, self.count + other.count, self.rows + other.rows)


@dataclass(frozen=True, eq=False)
class _Ratings:
    moments: Moments
    pairs: PairCounts

    @classmethod
    def of(cls, block: Block) -> _Ratings:
        return cls(block_variances(block), PairCounts.of(block.values, block.weights))

    def __add__(self, other: _Ratings) -> _Ratings:
        return _Ratings(self.moments + other.moments, self.pairs + other.pairs)


def from_ratings(source: Source) -> Observed:
    ratings = _tabulated(source, _Ratings.of)
    standardization = _standardization(source.schema, ratings.moments.centre, ratings.moments.sum_of_squares)
    return _smoothed(_observed(standardization, polychoric(ratings.pairs)))


def _tabulated(source: Source, count: Callable[[Block], Reduced]) -> Reduced:
    try:
        return Prepared(source, lambda block: block).reduce(count, (MOST_LEVELS * source.schema.width) ** 2)
    except TooManyLevels as error:
        raise InputError(
            f"Column {column_names(source.schema, error.args)} has more than {MOST_LEVELS} different values, so it is "
            f"not a rating scale. Leave it out, or use {option('correlation', 'pearson')}."
        ) from None


def from_matrix(source: Source, n_obs: float) -> Observed:
    """Read the source's rows as a covariance or correlation matrix. The mean is taken to be zero."""
    if not is_number(n_obs) or not 2 <= n_obs < np.inf:
        raise InputError(f"{option('n_obs')} must be the number of rows behind the matrix, 2 or more; got {n_obs!r}.")
    block, schema = source.whole(), replace(source.schema, dtype=FLOAT64, roundoff=unit_roundoff(FLOAT64))
    if len(block) != schema.width:
        raise InputError(f"A covariance matrix is square, and this one is {len(block):,} x {schema.width:,}.")
    matrix = block.read().real.astype(FLOAT64)
    # Papers print one triangle.
    above = np.triu_indices(len(matrix), 1)
    if np.isnan(matrix[above]).all() or np.isnan(matrix.T[above]).all():
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    if not np.isfinite(matrix).all():
        _refuse(schema, ~np.isfinite(matrix), "is empty or infinite")
    variances = matrix.diagonal()
    _refuse(schema, np.diag(variances < 0), "is a negative variance")
    units = np.outer(np.sqrt(variances), np.sqrt(variances))
    _refuse(schema, np.abs(matrix - matrix.T) > _SLACK * units, "differs from its mirror image")
    _refuse(schema, np.abs(matrix) > (1 + _SLACK) * units, "gives a correlation beyond 1")
    zero = np.zeros(schema.width)
    standardization = _standardization(schema, Centre(n_obs, zero, zero, round(n_obs)), variances * (n_obs - 1))
    return _smoothed(_observed(standardization, (matrix + matrix.T) / np.where(units > 0, 2 * units, 1)))


def looks_like_matrix(source: Source) -> bool:
    """Say whether rows are as many as their columns, and symmetric as a matrix of covariances is."""
    width = source.schema.width
    # The length of a long text file is only estimated.
    may_be_square = source.n_rows == width or (source.n_rows is None and source.estimated_rows <= 2 * width)
    if not source.rereadable or not may_be_square or width < 2:
        return False
    # The first few rows rule nearly all data out.
    first = next(source.blocks(), None)
    if first is None or not _starts_symmetric(first.read(slice(_CORNER))):
        return False
    block = source.whole()
    return len(block) == width and _starts_symmetric(block.read())


def _starts_symmetric(rows: Array) -> bool:
    size = min(rows.shape)
    corner = rows[:size, :size].real.astype(FLOAT64)
    if not np.isfinite(corner).all() or (corner.diagonal() < 0).any():
        return False
    stds = np.sqrt(corner.diagonal())
    return bool((np.abs(corner - corner.T) <= _SLACK * np.outer(stds, stds)).all())


def _refuse(schema: Schema, faulty: Array, fault: str) -> None:
    if faulty.any():
        row, column = (column_names(schema, [index]) for index in np.argwhere(faulty)[0])
        raise InputError(f"This is not a covariance matrix: the entry for {row} and {column} {fault}.")


def _standardization(schema: Schema, centre: Centre, squares: Vector) -> Standardization:
    if centre.rows > 1 and 0 < centre.count < _LEAST_WEIGHT:
        raise InputError(
            f"The weights add up to {centre.count:g}, and count as that many rows: too few for factor analysis. "
            f"For weights that are shares, multiply them by {centre.rows / centre.count:g}, "
            f"so that they add up to the number of rows."
        )
    standardization = Standardization.of(schema, centre, squares, center=True, scale=True, ddof=1)
    if (varying := np.count_nonzero(squares)) < 2:
        raise InputError(f"Factor analysis needs 2 or more columns that vary; got n_features={varying}.")
    return standardization


def _observed(standardization: Standardization, matrix: Matrix) -> Observed:
    varying = standardization.sum_of_squares > 0
    return Observed(standardization, Correlations(matrix[np.ix_(varying, varying)]))


def _smoothed(observed: Observed) -> Observed:
    """Mend correlations that no rows could have, as happens when each is estimated, or rounded, by itself."""
    assert isinstance(observed.correlations, Correlations)
    if (least := observed.correlations.eigenvalues[-1]) > -_SLACK:
        return observed
    values, vectors = np.linalg.eigh(observed.correlations.matrix)
    root = vectors * np.sqrt(np.maximum(values, _SMOOTHED_EIGENVALUE))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    note = f"The correlations were not positive definite (least eigenvalue {least:.3g}), and were smoothed."
    return replace(observed, correlations=Correlations(root @ root.T), notes=(note,))


def column_names(schema: Schema, columns: Iterable[int]) -> str:
    return listed([schema.keys[column] for column in columns])
