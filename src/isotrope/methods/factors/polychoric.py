"""Polychoric correlations: those of the Gaussian variables that, cut into levels, would give the ratings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector

# Rating scales rarely pass 0 to 10, and with more levels than this Pearson's correlation is as good.
MOST_LEVELS = 20
# Stands in for an infinite threshold: the Gaussian tail beyond it is below rounding.
FAR = 9.0
# The likelihood of a perfectly ordered table rises all the way to 1, where the density does not exist.
LARGEST_CORRELATION = 0.9999
# Cell probabilities are differences of numbers near 1, so smaller ones are rounding.
LEAST_PROBABILITY = 1e-15
TOLERANCE = 1e-8
# Scoring converges in about five steps. After this many, plain bisection takes over, which must end.
SCORING_STEPS = 20
# One-hot cells built at a time: 8 MB, and few enough rows for float32 to count them exactly.
INDICATOR_CELLS = 2**21


class TooManyLevels(Exception):
    """A column is not a rating scale. The argument is its index."""


@dataclass(frozen=True, eq=False)
class PairCounts:
    """The two-way table of every pair of columns, as the blocks of one matrix. Adding two counts all their rows."""

    levels: tuple[Vector, ...]
    counts: Matrix

    def __post_init__(self) -> None:
        _check_levels(self.levels)

    @classmethod
    def of(cls, rows: Array, weights: Vector | None = None) -> PairCounts:
        """Count some rows. An empty cell has no level, so each table is of the rows that have both its cells."""
        levels = tuple(np.unique(column[column == column]) for column in rows.T)
        _check_levels(levels)
        column = np.repeat(np.arange(len(levels)), [len(each) for each in levels])
        values = np.concatenate(levels)
        counts = np.zeros((len(values), len(values)))
        step = max(1, INDICATOR_CELLS // max(1, len(values)))
        for start in range(0, len(rows), step):
            hot = (rows[start : start + step, column] == values).astype(np.float32)
            counts += hot.T @ (hot if weights is None else hot * weights[start : start + step, None])
        return cls(levels, counts)

    def __add__(self, other: PairCounts) -> PairCounts:
        levels = tuple(map(np.union1d, self.levels, other.levels))
        counts = np.zeros((sum(map(len, levels)),) * 2)
        for part in (self, other):
            present = np.concatenate(list(map(np.isin, levels, part.levels)))
            counts[np.ix_(present, present)] += part.counts
        return PairCounts(levels, counts)


def _check_levels(levels: tuple[Vector, ...]) -> None:
    for column, values in enumerate(levels):
        if len(values) > MOST_LEVELS:
            raise TooManyLevels(column)


def polychoric(pairs: PairCounts) -> Matrix:
    """Take thresholds from each column's shares, then each pair's most likely correlation (Olsson's two steps).

    A column with one level is given no correlation with any other.
    """
    from scipy.special import ndtri

    sizes = np.array([len(each) for each in pairs.levels])
    d, widest = len(sizes), sizes.max()
    # Every column is padded with empty levels, so that all tables have one shape.
    real = np.arange(widest) < sizes[:, None]
    places = np.where(real, (np.cumsum(sizes) - sizes)[:, None] + np.arange(widest), 0)
    below = np.cumsum(pairs.counts.diagonal()[places] * real, axis=1)
    cuts = np.clip(ndtri(np.pad(below / below[:, -1:], ((0, 0), (1, 0)))), -FAR, FAR)

    matrix = np.eye(d)
    varying = np.flatnonzero(sizes > 1)
    for position, column in enumerate(varying[:-1]):
        others = varying[position + 1 :]
        cells = real[column, :, None] & real[others, None, :]
        tables = pairs.counts[places[column, :, None], places[others, None, :]] * cells
        # One empty cell would send a 2 x 2 table to a correlation of 1. The custom is to count it as half a row.
        two_by_two = (sizes[column] == 2) & (sizes[others, None, None] == 2)
        tables[cells & two_by_two & (tables == 0)] = 0.5
        matrix[column, others] = matrix[others, column] = _most_likely(tables, cuts[column], cuts[others])
    return matrix


def _most_likely(tables: Array, row_cuts: Vector, column_cuts: Matrix) -> Vector:
    """Find where each table's likelihood is level, by Fisher scoring inside a shrinking bracket."""
    rho = np.zeros(len(tables))
    low, high = rho - LARGEST_CORRELATION, rho + LARGEST_CORRELATION
    active, steps = np.arange(len(tables)), 0
    while len(active):
        now, counts = rho[active], tables[active]
        cdf, density = _bivariate_normal(row_cuts[:, None], column_cuts[active, None, :], now[:, None, None])
        chance, slope = (np.diff(np.diff(each, axis=1), axis=2) for each in (cdf, density))
        ratio = slope / np.maximum(chance, LEAST_PROBABILITY)
        score = np.sum(counts * ratio, axis=(1, 2))
        information = counts.sum(axis=(1, 2)) * np.sum(slope * ratio, axis=(1, 2))
        # Rows in a cell whose chance is lost in rounding can only mean that the correlation is too strong.
        overshot = np.any((counts > 0) & (chance < LEAST_PROBABILITY), axis=(1, 2))
        rising = np.where(overshot, now < 0, score > 0)
        low[active], high[active] = np.where(rising, now, low[active]), np.where(rising, high[active], now)
        guess = now + score / np.maximum(information, LEAST_PROBABILITY)
        trusted = (steps < SCORING_STEPS) & ~overshot & (low[active] <= guess) & (guess <= high[active])
        rho[active] = np.where(trusted, guess, (low[active] + high[active]) / 2)
        active, steps = active[np.abs(rho[active] - now) > TOLERANCE], steps + 1
    return rho


def _bivariate_normal(h: Array, k: Array, rho: Array) -> tuple[Array, Array]:
    """Return the standard bivariate normal's distribution function (by Owen's formula) and density."""
    from scipy.special import ndtr, owens_t

    h, k = (np.where(each == 0, LEAST_PROBABILITY, each) for each in (h, k))  # The formula divides by both.
    residual_std = np.sqrt(1 - rho**2)
    corners = owens_t(h, (k - rho * h) / (h * residual_std)) + owens_t(k, (h - rho * k) / (k * residual_std))
    cdf = (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - corners
    return cdf, np.exp((2 * rho * h * k - h**2 - k**2) / (2 * residual_std**2)) / (2 * np.pi * residual_std)
