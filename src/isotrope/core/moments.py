"""The count, mean and scatter of some rows, or the R factor of that scatter, and how two sets of rows merge."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Array, Matrix, Vector, add_outer, column_squares
from isotrope.core.errors import InputError, option
from isotrope.core.record import Fields, SavedFields

# Rows in one leaf of TSQR. Repeated values round the same way each time, so Householder QR's error grows with the
# number of rows. Up to this many, it stays well within atol.
_LEAF_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Centre:
    """How many rows there are, and their mean as ``origin + shift``.

    One float64 cannot tell apart the means of two batches of nanosecond timestamps. An origin near the data and a
    small shift from it can. ``count`` is the total weight, and ``rows`` the number of rows that carry it.
    """

    count: float
    origin: Vector
    shift: Vector
    rows: int = 0

    @property
    def mean(self) -> Vector:
        return self.origin + self.shift

    def normalized(self) -> Centre:
        """Return the same centre with the mean as its origin, and its rounding error (by TwoSum) as the shift."""
        mean = self.mean
        part = mean - self.origin
        return Centre(self.count, mean, (self.origin - (mean - part)) + (self.shift - part), self.rows)

    def to_fields(self) -> Fields:
        centre = self.normalized()
        return {
            "n_samples": self.rows,
            "sum_of_weights": self.count,
            "mean": centre.origin,
            "mean_correction": centre.shift,
        }

    @classmethod
    def from_record(cls, record: SavedFields) -> Centre:
        count, rows = record.value("sum_of_weights", float), record.value("n_samples", int)
        record.require(0 <= count < np.inf and rows >= 0, "sum_of_weights", "n_samples")
        return cls(count, record.array("mean", "d"), record.array("mean_correction", "d"), rows)

    def less(self, point: Vector) -> Vector:
        """Return the mean less a point, with all its digits if the point is near it."""
        return (self.origin - point) + self.shift

    def gap(self, other: Centre) -> Vector:
        """Return the other's mean less this one."""
        return (other.origin - self.origin) + (other.shift - self.shift)

    def join(self, other: Centre) -> tuple[Centre, Vector]:
        """Return the centre of both sets of rows, and the vector v of Chan's update: the scatter gains v v'."""
        if len(self.origin) != len(other.origin):
            raise InputError(f"Cannot merge rows of {len(self.origin)} columns with rows of {len(other.origin)}.")
        rows = self.rows + other.rows
        if not self.count or not other.count:
            return replace(self if self.count else other, rows=rows), np.zeros_like(self.origin)
        # Only the gap between the means is squared, so a large offset costs no digits.
        count = self.count + other.count
        gap = self.gap(other)
        joined = Centre(count, self.origin, self.shift + gap * (other.count / count), rows)
        return joined, gap * np.sqrt(self.count * other.count / count)

    def degrees_of_freedom(self, ddof: float) -> float:
        if self.rows and not self.count:
            raise InputError("Every weight is zero.")
        # Weights that were scaled to add up to 1 may round to just over it, and would divide by that rounding.
        if ddof and self.rows > ddof and self.count < ddof + 0.5 and self.count != self.rows:
            raise InputError(
                f"The weights add up to {self.count:g}, and count as that many rows: too few for "
                f"{option('ddof', ddof)}. For weights that are shares, use {option('ddof', 0)}."
            )
        if self.count <= ddof:
            raise InputError(
                f"A variance with {option('ddof', ddof)} needs more than {ddof:g} row(s); got n_samples={self.count:g}."
            )
        return self.count - ddof


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, mean and scatter about the mean of some rows. Adding two gives those of all their rows.

    Attributes
    ----------
    centre : Centre
        The count and the mean.
    scatter : ndarray of shape (d, d), or (d,) where only the variances were gathered
        The sums of products of deviations from the mean.
    rounding_error : ndarray of shape (d,)
        Entry (i, j) of the scatter is off by about ``sqrt(e[i] * e[j])``, for this vector e.
    rounding_peak : ndarray of shape (d,) or None
        If the rows were rounded stochastically to fixed point, the largest variance of that rounding in each column.
    """

    centre: Centre
    scatter: Matrix
    rounding_error: Vector
    rounding_peak: Vector | None = field(default=None, kw_only=True)

    @classmethod
    def from_sums(
        cls, count: float, origin: Vector, sums: Vector, products: Array, rounding: float | Vector, rows: int = 0
    ) -> Moments:
        """Build from the sums, and sums of products (or of squares), of rows less an origin near their mean.

        ``products`` is overwritten. ``rounding`` is the relative error of the arithmetic that summed it.
        """
        shift = sums / count if count else sums
        squares = products if products.ndim == 1 else products.diagonal()
        rounding_error = rounding * squares
        # A constant column must get a variance of exactly 0, even where the origin differs slightly from its value.
        constant = (squares - sums * shift < rounding_error).nonzero()[0]
        if products.ndim == 1:
            products -= sums * shift
            products[constant] = 0
        else:
            scaled = shift * count**0.5
            add_outer(products, -scaled, scaled)
            if len(constant):
                products[constant] = products[:, constant] = 0
        return cls(Centre(count, origin, shift, rows), products, rounding_error)

    def to_fields(self) -> Fields:
        return self.centre.to_fields() | {
            "scatter": self.scatter,
            "rounding_error": self.rounding_error,
            "rounding_peak": self.rounding_peak,
        }

    @classmethod
    def from_record(cls, record: SavedFields) -> Moments:
        return cls(
            Centre.from_record(record),
            record.array("scatter", "d d"),
            record.array("rounding_error", "d"),
            rounding_peak=record.array("rounding_peak", "d", None),
        )

    @property
    def count(self) -> float:
        """The number of rows, or their total weight."""
        return self.centre.count

    @property
    def mean(self) -> Vector:
        """Each column's mean."""
        return self.centre.mean

    @property
    def sum_of_squares(self) -> Vector:
        """Each column's sum of squared deviations."""
        return self.scatter if self.scatter.ndim == 1 else np.maximum(self.scatter.diagonal(), 0.0)

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        centre, between = self.centre.join(other.centre)
        scatter = self.scatter + other.scatter
        if scatter.ndim == 1:
            scatter += between * between
        else:
            add_outer(scatter, between, between)
        peaks = [peak for peak in (self.rounding_peak, other.rounding_peak) if peak is not None]
        peak = np.max(peaks, 0) if peaks else None
        return Moments(centre, scatter, self.rounding_error + other.rounding_error, rounding_peak=peak)

    def variance(self, ddof: float = 1) -> Vector:
        """Return each column's variance.

        Parameters
        ----------
        ddof : float
            The sums are divided by ``count - ddof``.

        Returns
        -------
        ndarray of shape (d,)

        Examples
        --------
        >>> iso.Moments.of([[1, 6], [3, 2]]).variance(ddof=0)
        array([1., 4.])
        """
        return self.sum_of_squares / self.centre.degrees_of_freedom(ddof)

    def covariance(self, ddof: float = 1) -> Matrix:
        """Return the covariance matrix.

        Parameters
        ----------
        ddof : float
            The scatter is divided by ``count - ddof``.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> iso.Moments.of([[1, 6], [3, 2]]).covariance()
        array([[ 2., -4.],
               [-4.,  8.]])
        """
        return self.scatter / self.centre.degrees_of_freedom(ddof)

    def correlation(self) -> Matrix:
        """Return Pearson's correlations. A constant column has none: its row and column are NaN.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> iso.Moments.of([[1, 1], [2, 3], [3, 2]]).correlation()[0]
        array([1. , 0.5])
        """
        self.centre.degrees_of_freedom(0 if self.centre.rows > 1 else 1)  # Raises for too few rows.
        std = np.sqrt(np.where(self.sum_of_squares > 0, self.sum_of_squares, np.nan))
        correlation = np.clip(self.scatter / np.outer(std, std), -1, 1)
        np.fill_diagonal(correlation, std / std)
        return correlation


def mean_squares(sample: Array, origin: Vector) -> Vector:
    """Return each column's mean squared distance from an origin."""
    return column_squares(np.subtract(sample, origin, dtype=FLOAT64)) / len(sample)


def leaf_rows(width: int) -> int:
    """Return the most rows that one QR should take at a time."""
    return max(_LEAF_ROWS, 4 * width)


def tsqr(*stacked: Matrix) -> Matrix:
    """Return at most d rows with the same sums of products as all the given ones."""
    rows = np.vstack(stacked)
    if (leaves := len(rows) // leaf_rows(rows.shape[1])) > 1:
        return tsqr(*map(tsqr, np.array_split(rows, leaves)))
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows


@dataclass(frozen=True, eq=False)
class RFactor:
    """The centre of some rows, and a ``factor`` R of their scatter R'R."""

    centre: Centre
    factor: Matrix

    @property
    def sum_of_squares(self) -> Vector:
        return column_squares(self.factor)

    def to_fields(self) -> Fields:
        return self.centre.to_fields() | {"r_factor": self.factor}

    def moments(self) -> Moments:
        return Moments(self.centre, self.factor.T @ self.factor, ROUNDING[self.factor.dtype] * self.sum_of_squares)

    def __add__(self, other: RFactor | Moments) -> RFactor | Moments:
        if isinstance(other, Moments):
            return self.moments() + other
        centre, between = self.centre.join(other.centre)
        return RFactor(centre, tsqr(self.factor, other.factor, between))

    def __radd__(self, other: Moments) -> Moments:
        return other + self.moments()


# All that a direct solver needs to know about the rows.
SufficientStats = Moments | RFactor


def stats_from_record(record: SavedFields) -> SufficientStats | None:
    if "r_factor" in record:
        return RFactor(Centre.from_record(record), record.array("r_factor", "* d"))
    return Moments.from_record(record) if "scatter" in record else None
