"""Eigenvalues as new rows would show them, by cross-validation.

A sample's weakest axes were picked for being weak in that sample, so their variances are too low, and whitening
by them blows up noise. Each fold's rows measure the axes of the other folds, which they did not pick.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Array, Vector
from isotrope.core.errors import InputError, option
from isotrope.core.memory import require_room
from isotrope.core.moments import Centre, Moments
from isotrope.core.projection import Affine
from isotrope.core.record import Fields, Record, prefixed
from isotrope.kernels.pool import cached_job
from isotrope.passes.scatter import block_moments
from isotrope.sources.block import Block
from isotrope.sources.source import Source

# With ten, each fit sees nine tenths of the rows, and so is nearly as good as the final one.
FOLDS = 10
# Cells sorted into folds at a time: enough that each fold's share outweighs its d x d matrix.
_PART_CELLS = 2**22
# An odd number with well-mixed bits.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# The share of the axes that count as the weakest: enough to pool many rows, too few to blur the spectrum.
_WEAKEST = 0.02


@dataclass(frozen=True, eq=False)
class Folds:
    """The moments of ten parts of the rows.

    A row's part follows from its own numbers. So order, batches and storage do not matter, and copies of a row stay
    together, where they cannot vouch for one another.
    """

    folds: tuple[Moments, ...]

    @classmethod
    def gather(cls, source: Source, scores: Affine | None = None) -> Folds:
        """Summarise the rows or, if a map is given, their scores."""
        width = scores.width if scores else source.layout.width
        require_room(4 * FOLDS * width**2, f"Shrinkage on {width:,} columns", "Reduce them with PCA first.")
        return source.reduce(partial(cls.of, scores), FOLDS * width**2)

    @classmethod
    def of(cls, scores: Affine | None, block: Block) -> Folds:
        def summarise(rows: slice) -> Folds:
            part = block[rows].holding(block.read(rows))
            part.check_finite()
            places, values = _places(part.values), scores(part.values) if scores else part.values
            members = (places == fold for fold in range(FOLDS))
            return cls(tuple(block_moments(part.holding(values[rows], rows), careful=True) for rows in members))

        step = max(1, _PART_CELLS // block.width)
        return reduce(operator.add, map(summarise, block.steps(step) if len(block) else [slice(0)]))

    def to_fields(self) -> Fields:
        folds = (prefixed(f"fold{index}_", fold.to_fields()) for index, fold in enumerate(self.folds))
        return reduce(operator.or_, folds)

    @classmethod
    def from_record(cls, record: Record) -> Folds:
        return cls(tuple(Moments.from_record(record.within(f"fold{index}_")) for index in range(FOLDS)))

    def __add__(self, other: Folds) -> Folds:
        return Folds(tuple(map(operator.add, self.folds, other.folds)))

    @cached_job
    def total(self) -> Moments:
        return reduce(operator.add, self.folds)

    @property
    def centre(self) -> Centre:
        return self.total.centre

    def variances(self, width: int, scale: Vector | None) -> Vector:
        """Return the falling variances along ``width`` axes. Those past the folds' own columns are null in them."""
        from scipy.optimize import isotonic_regression

        held_out = sum(fold.count for fold in self.folds if fold.count < self.total.count)
        if not held_out and (self.total.squares.any() or self.centre.rows < 2):
            raise InputError(f"{option('shrinkage')} needs more distinct rows; got n_samples={self.centre.rows}.")
        units = 1.0 if scale is None else np.outer(scale, scale)
        measured = np.zeros(width)
        for index, held in enumerate(self.folds):
            if not 0 < held.count < self.total.count:
                continue
            others = reduce(operator.add, self.folds[:index] + self.folds[index + 1 :])
            values, axes = np.linalg.eigh(others.scatter / units)
            gap = held.centre.gap(others.centre)
            about_their_mean = (held.scatter + held.count * np.outer(gap, gap)) / units
            squares = np.einsum("ij,ij->j", axes, about_their_mean @ axes)[::-1]
            # Null axes have no order, so they share what is found among them.
            rank = min(int(np.count_nonzero(values > ROUNDING[FLOAT64] * values[-1])), width)
            measured[:rank] += squares[:rank]
            measured[rank:] += squares[rank:].sum() / max(width - rank, 1)
        variances = isotonic_regression(measured / self.total.count, increasing=False).x
        # The weakest directions, such as pixels that are nearly always blank, are measured by a few rows or none.
        # A new row may still move along them, so none is taken to be weaker than their mean.
        seen = variances[variances > ROUNDING[FLOAT64] * variances[0]]
        return np.maximum(variances, seen[int(len(seen) * (1 - _WEAKEST)) :].mean() if len(seen) else 0)


def _places(rows: Array) -> Array:
    """Hash each row to a fold, in whole numbers so that no rounding can send its copy elsewhere."""
    bits = np.add(rows.real, 0.0, dtype=FLOAT64, casting="same_kind").view(np.uint64)  # Adding 0 makes -0 plain.
    bits ^= bits >> 32
    mixed = bits @ (np.arange(1, 2 * rows.shape[1], 2, dtype=np.uint64) ** 3 * _MIXER)
    return ((mixed ^ mixed >> 29) * _MIXER >> 32) % FOLDS
