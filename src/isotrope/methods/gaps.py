"""What is done about empty cells: refuse them, drop their rows, or fill them in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope.core.arrays import CACHED_CELLS, Array, Matrix, Vector
from isotrope.core.record import Fields, Record
from isotrope.sources.block import Block
from isotrope.sources.source import RowFunction

POLICIES = ("error", "drop", "mean", "em")


@dataclass(frozen=True, eq=False)
class Gaps:
    """A policy for empty cells, with what it learnt and counted during a fit.

    Attributes
    ----------
    mean : ndarray of shape (d,) or None
        The value of an empty cell about which nothing else is known.
    precision : ndarray of shape (d, d) or None
        Under "em", the inverse covariance by which a row's other cells move that value.
    rows : int or None
        How many training rows had empty cells, where that is known.
    cells : int
        How many training cells were filled.
    """

    policy: str = "error"
    mean: Vector | None = None
    precision: Matrix | None = None
    rows: int | None = 0
    cells: int = 0

    def to_fields(self) -> Fields:
        return {
            "missing": self.policy,
            "fill_mean": self.mean,
            "fill_precision": self.precision,
            "n_incomplete_rows": self.rows,
            "n_filled_cells": self.cells,
        }

    @classmethod
    def from_record(cls, record: Record) -> Gaps:
        policy = record.value("missing", str)
        record.require(policy in POLICIES, "missing")
        mean = record.array("fill_mean", "d") if policy in ("mean", "em") else None
        precision = record.array("fill_precision", "d d") if policy == "em" else None
        record.require(precision is None or np.linalg.slogdet(precision)[0] > 0, "fill_precision")
        rows, cells = record.value("n_incomplete_rows", int, None), record.value("n_filled_cells", int)
        return cls(policy, mean, precision, rows, cells)

    def mend(self, block: Block) -> Block:
        """Return a bounded block without empty cells."""
        empty = np.isnan(block.values)
        if not empty.any():
            return block
        if self.policy == "drop":
            complete = ~empty.any(axis=1)
            return block.holding(block.values[complete], complete)
        block.check_finite(gaps_allowed=True)
        return block.holding(self.filled(block.values, empty)[0].astype(np.promote_types(block.dtype, np.float32)))

    def filled(self, values: Array, empty: Array, weights: Any = None) -> tuple[Array, Matrix | None]:
        """Fill cells with their expected values. Given ``weights``, also sum the covariances about those values."""
        assert self.mean is not None
        filled = np.where(empty, self.mean, values)
        hidden = None if weights is None else np.zeros(2 * self.mean.shape)
        if self.precision is None:
            return filled, hidden
        counts = empty.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            # Rows with as many gaps share one batched solve.
            for rows in np.array_split(alike, min(len(alike), len(alike) * count**2 // (8 * CACHED_CELLS) + 1)):
                columns = empty[rows].nonzero()[1].reshape(-1, count)
                pairs = (columns[:, :, None], columns[:, None, :])
                covariances = np.linalg.inv(self.precision[pairs])
                pull = np.take_along_axis((filled[rows] - self.mean) @ self.precision, columns, axis=1)
                filled[rows[:, None], columns] -= np.einsum("rij,rj->ri", covariances, pull)
                if hidden is not None:
                    np.add.at(hidden, pairs, covariances * weights[rows, None, None])
        return filled, hidden

    def guard(self, function: RowFunction) -> RowFunction:
        """Make a function of rows follow the policy. Dropped rows give NaN, so that results stay in line."""
        return function if self.policy == "error" else partial(self._guarded, function)

    def _guarded(self, function: RowFunction, block: Block, out: Any) -> None:
        for rows, part in block.parts():
            mended = self.mend(part)
            results = np.full((len(part), out.shape[1]), np.nan)
            kept = np.empty((len(mended), out.shape[1]), np.promote_types(part.dtype, np.float32))
            function(mended, kept)
            results[~np.isnan(part.values).any(axis=1) if self.policy == "drop" else slice(None)] = kept
            block.store(out, rows, results)

    def counted(self, n_rows: int | None, kept: int) -> Gaps:
        """Record how many rows were dropped, now that a pass has seen them all."""
        return replace(self, rows=None if n_rows is None else n_rows - kept) if self.policy == "drop" else self

    def note(self) -> str | None:
        if self.policy == "error" or self.rows == 0:
            return None
        if self.policy == "drop":
            return f"Left out {'the' if self.rows is None else format(self.rows, ',')} row(s) with empty cells."
        how = "their columns' means" if self.policy == "mean" else "estimates from the rest of the row (EM)"
        return f"Filled {self.cells:,} empty cell(s) in {self.rows:,} row(s) with {how}."
