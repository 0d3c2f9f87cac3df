"""What is done about empty cells: refuse them, drop their rows, or fill them in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope.core.arrays import CACHED_CELLS, FLOAT64, Array, Matrix, Vector
from isotrope.core.record import Fields, SavedFields
from isotrope.sources.block import Block
from isotrope.sources.integers import subtract_exactly
from isotrope.sources.source import RowFunction

POLICIES = ("error", "drop", "mean", "em")
# Factor analysis alone can fit rows that keep their empty cells. It then scores rows as "mean" does.
PAIRWISE = "pairwise"


@dataclass(frozen=True, eq=False)
class MissingValues:
    """A policy for empty cells, with what it learnt and counted during a fit.

    Attributes
    ----------
    mean : ndarray of shape (d,) or None
        The value of an empty cell about which nothing else is known.
    precision : ndarray of shape (d, d) or (d,), or None
        Under "em", the inverse covariance by which a row's other cells move that value.
    rows : int or None
        How many training rows had empty cells, where that is known.
    cells : int
        How many training cells were filled.
    factors : ndarray of shape (r, d) or None
        After a fit to fewer rows than columns, the inverse covariance is ``diag(precision) - factors.T @ factors``.
    empty : tuple of int
        The columns that had no value in any training row. They read as zero, whatever they hold.
    """

    policy: str = "error"
    mean: Vector | None = None
    precision: Matrix | None = None
    rows: int | None = 0
    cells: int = 0
    factors: Matrix | None = None
    empty: tuple[int, ...] = ()

    def to_fields(self) -> Fields:
        return {
            "missing": self.policy,
            "fill_mean": self.mean,
            "fill_precision": self.precision,
            "fill_factors": self.factors,
            "n_incomplete_rows": self.rows,
            "n_filled_cells": self.cells,
            "empty_columns": self.empty or None,
        }

    @classmethod
    def from_record(cls, record: SavedFields) -> MissingValues:
        policy = record.value("missing", str)
        record.require(policy in (*POLICIES, PAIRWISE), "missing")
        mean = record.array("fill_mean", "d") if policy in ("mean", "em", PAIRWISE) else None
        precision = factors = None
        if policy == "em" and "fill_factors" in record:
            precision, factors = record.array("fill_precision", "d"), record.array("fill_factors", "* d")
            record.require((precision > (factors**2).sum(axis=0)).all(), "fill_precision", "fill_factors")
        elif policy == "em":
            precision = record.array("fill_precision", "d d")
            record.require(np.linalg.slogdet(precision)[0] > 0, "fill_precision")
        rows, cells = record.value("n_incomplete_rows", int, None), record.value("n_filled_cells", int)
        empty, width = record.items("empty_columns", int, ()), record.value("n_features", int)
        record.require(len(empty) == len(set(empty)) < width and all(0 <= at < width for at in empty), "empty_columns")
        return cls(policy, mean, precision, rows, cells, factors, empty)

    def zeroed(self, block: Block) -> Block:
        """Hold the empty columns of a block from `Block.sub_blocks` at zero, where they add to no product."""
        if not self.empty:
            return block
        values = block.read().copy()
        values[:, self.empty] = 0
        return block.holding(values)

    def blanking(self, function: RowFunction) -> RowFunction:
        """Make a function that rebuilds rows give NaN for the empty columns."""
        return partial(self._blanked, function) if self.empty else function

    def _blanked(self, function: RowFunction, block: Block, out: Any) -> None:
        function(block, out)
        out[:, list(self.empty)] = np.nan

    def impute(self, block: Block) -> Block:
        """Drop or fill the empty cells of a block from `Block.sub_blocks`."""
        block = self.zeroed(block)
        if self.policy == "drop":
            return block.without(block.rows_with("isnan"))
        empty = np.isnan(block.values)
        if not empty.any():
            return block
        block.check_finite(missing_allowed=True)
        values = self.filled(block.values, empty).astype(np.promote_types(block.dtype, np.float32))
        return replace(block.holding(values), filled=empty)

    def filled(self, values: Array, empty: Array) -> Array:
        """Return the rows with each empty cell at its expected value."""
        assert self.mean is not None
        if self.precision is None:
            return np.where(empty, self.mean, values)
        deviations = np.where(empty, 0.0, subtract_exactly(values, self.mean)).astype(FLOAT64, copy=False)
        if self.factors is None:
            condition(deviations, empty, self.precision)
        else:
            condition_low_rank(deviations, empty, self.precision, self.factors)
        return np.where(empty, self.mean + deviations, values)

    def guard(self, function: RowFunction) -> RowFunction:
        """Make a function of rows follow the policy. Dropped rows give NaN, so that results stay in line."""
        return function if self.policy == "error" else partial(self._guarded, function)

    def _guarded(self, function: RowFunction, block: Block, out: Any) -> None:
        for rows, part in block.sub_blocks(on_device=self.policy == "drop"):
            if self.policy != "drop":
                function(self.impute(part), out[rows])
                continue
            part = self.zeroed(part)
            dropped = part.rows_with("isnan")
            kept = rows.start + np.flatnonzero(~dropped)
            results = out[kept]  # A copy, of the right type and in the right place.
            function(part.without(dropped), results)
            out[rows] = np.nan
            out[kept] = results

    def counted(self, n_rows: int | None, kept: int) -> MissingValues:
        """Record how many rows were dropped, now that a pass has seen them all."""
        return replace(self, rows=None if n_rows is None else n_rows - kept) if self.policy == "drop" else self

    def note(self) -> str | None:
        if self.policy == "error" or self.rows == 0:
            return None
        if self.policy == "drop":
            return f"Left out {'the' if self.rows is None else format(self.rows, ',')} row(s) with empty cells."
        if self.policy == PAIRWISE:
            return (
                f"{self.cells:,} cell(s) in {self.rows:,} row(s) are empty. Each correlation is of the rows that have "
                "both its cells, and scores take an empty cell as its column's mean."
            )
        how = "their columns' means" if self.policy == "mean" else "estimates from the rest of the row (EM)"
        return f"Filled {self.cells:,} empty cell(s) in {self.rows:,} row(s) with {how}."


def inverse_root(matrices: Matrix) -> Matrix:
    """Return R with ``R.T @ R`` the inverse. Unlike a plain inverse, that stays positive definite under rounding."""
    return np.linalg.inv(np.linalg.cholesky(matrices))


def condition(deviations: Matrix, empty: Array, precision: Matrix, weights: Vector | None = None) -> Matrix | None:
    """Move the empty cells of zero-mean Gaussian rows to their conditional means, in place.

    Given ``weights``, return the weighted sum of the rows' conditional covariances.
    """
    hidden = None if weights is None else np.zeros_like(precision)
    for rows, columns in _batches(empty):
        pairs = (columns[:, :, None], columns[:, None, :])
        gradient = np.take_along_axis(deviations[rows] @ precision, columns, axis=1)
        # Multiplying by the inverse would lose the digits that keep a dependent column dependent.
        deviations[rows[:, None], columns] -= np.linalg.solve(precision[pairs], gradient[:, :, None])[:, :, 0]
        if hidden is not None and weights is not None:
            roots = inverse_root(precision[pairs])
            np.add.at(hidden, pairs, roots.mT @ roots * weights[rows, None, None])
    return hidden


def condition_low_rank(deviations: Matrix, empty: Array, diagonal: Vector, factors: Matrix) -> None:
    """Do as `condition` does, for the precision ``diag(diagonal) - factors.T @ factors`` and empty cells at zero."""
    scores, scale, rank = deviations @ factors.T, diagonal**-0.5, len(factors)
    scaled = np.ascontiguousarray((factors * scale).T)
    for rows, columns in _batches(empty, rank):
        parts, count = scaled[columns], columns.shape[1]
        # The push-through identity gives a choice of two systems, and the smaller is solved.
        if count <= rank:
            moves = np.linalg.solve(np.eye(count) - parts @ parts.mT, parts @ scores[rows, :, None])
        else:
            moves = parts @ np.linalg.solve(np.eye(rank) - parts.mT @ parts, scores[rows, :, None])
        deviations[rows[:, None], columns] = moves[:, :, 0] * scale[columns]


def _batches(empty: Array, rank: int | None = None) -> Iterator[tuple[Array, Array]]:
    """Yield rows that have equally many empty cells, and so can share a batched solve, with those cells' columns.

    A row's system holds ``rank`` numbers for each of its empty cells or, without a rank, is square.
    """
    counts = empty.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        cells = len(alike) * count * (count if rank is None else rank)
        for rows in np.array_split(alike, min(len(alike), cells // (8 * CACHED_CELLS) + 1)):
            yield rows, empty[rows].nonzero()[1].reshape(-1, count)
