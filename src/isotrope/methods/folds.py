"""Ten folds of the rows, for cross-validation, that do not depend on the rows' order or storage."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from isotrope.compute.device import library
from isotrope.compute.threads import cached_job
from isotrope.core.arrays import EXACT_WHOLE, FLOAT32, FLOAT64, GOLDEN, Array, Matrix, Vector, result_dtype
from isotrope.core.moments import Centre, Moments
from isotrope.core.projection import Affine
from isotrope.core.record import Fields, SavedFields, prefixed
from isotrope.core.resources import require_room
from isotrope.passes.moments import block_moments
from isotrope.sources.block import Block, Tile
from isotrope.sources.integers import DOUBLE_DOUBLE, has_wide_integers, held_as
from isotrope.sources.source import Source

# With ten, each fit sees nine tenths of the rows, and so is nearly as good as the final one.
FOLDS = 10
# Cells sorted into folds at a time: enough that each fold's share outweighs its d x d matrix.
_PART_CELLS = 2**22
# A row's fold is given by the fractional part of its key times one of these frequencies. At the lowest, a change of
# one ulp moves about one row in 5,000 to another fold in float32, and one in 50 million in float64. The higher ones are
# for rows that agree in their leading digits.
_FREQUENCIES = {FLOAT32: (2.0**8, 2.0**14, 2.0**21), FLOAT64: (2.0**23, 2.0**33, 2.0**42)}
# Once the keys span this many cycles through the folds, a row's fold is as good as random. The cycles are counted on a
# sample of this many keys.
_ENOUGH_CYCLES, _KEYS_SEEN = 32, 4096


@dataclass(frozen=True, eq=False)
class Folds:
    """The moments of each of ten folds of the rows.

    A row's fold is a hash of its values that ignores their last digits. So order, batches, storage and rounding do not
    matter. Copies of a row share a fold, and so cannot leak from the fitted rows into the held-out ones.
    """

    folds: tuple[Moments, ...]

    @classmethod
    def gather(cls, source: Source, scores: Affine | None = None, constant: Sequence[int] = ()) -> Folds:
        """Summarise the rows or, if a map is given, their scores. Empty and ``constant`` columns move no row."""
        width = scores.width if scores else source.schema.width
        require_room(4 * FOLDS * width**2, f"Cross-validation on {width:,} columns", "Reduce them with PCA first.")
        return source.reduce(partial(cls.of, scores, [*source.schema.empty, *constant]), FOLDS * width**2)

    @classmethod
    def of(cls, scores: Affine | None, ignored: Sequence[int], block: Block) -> Folds:
        def summarise(part: Block) -> Folds:
            places = fold_numbers(part, ignored)
            part = part if scores is None else _scored(scores, part)
            return cls(tuple(block_moments(part.without(places != fold), precision="full") for fold in range(FOLDS)))

        if not block.on_host or not len(block):
            parts = (part for _, part in block.sub_blocks(on_device=True))
        else:
            steps = block.steps(max(1, _PART_CELLS // block.width))
            parts = (block.holding(block.read(rows), rows) for rows in steps)
        return reduce(operator.add, map(summarise, parts))

    def to_fields(self) -> Fields:
        folds = (prefixed(f"fold{index}_", fold.to_fields()) for index, fold in enumerate(self.folds))
        return reduce(operator.or_, folds)

    @classmethod
    def from_record(cls, record: SavedFields) -> Folds:
        return cls(tuple(Moments.from_record(record.within(f"fold{index}_")) for index in range(FOLDS)))

    def __add__(self, other: Folds) -> Folds:
        return Folds(tuple(map(operator.add, self.folds, other.folds)))

    @cached_job
    def total(self) -> Moments:
        return reduce(operator.add, self.folds)

    @property
    def centre(self) -> Centre:
        return self.total.centre

    def splits(self, center: bool = True) -> Iterator[tuple[Matrix, Matrix]]:
        """Yield the scatter of nine folds and that of the tenth, both about the mean of the nine or about zero."""

        def scatter(rows: Moments, training: Moments) -> Matrix:
            gap = training.centre.gap(rows.centre) if center else rows.mean
            return rows.scatter + rows.count * np.outer(gap, gap)

        for index, held in enumerate(self.folds):
            training = reduce(operator.add, self.folds[:index] + self.folds[index + 1 :])
            if held.count and training.count:
                yield scatter(training, training), scatter(held, training)


def _in_float64(block: Block, origin: Vector) -> Iterator[Tile]:
    return replace(block, weights=None).tiles(origin, FLOAT64, block.step(FLOAT64, 1))


def _scored(scores: Affine, part: Block) -> Block:
    """Return a part's scores in float64, whatever its own type."""
    (matrix,), bias, out = map(part.send, scores.factors), part.send(scores.bias), part.empty(scores.width, FLOAT64)
    for tile in _in_float64(part, scores.origin):
        part.store(out, tile.rows, tile.dense @ matrix + bias)
    return replace(part, values=out, names=None)


def _keys(part: Block, ignored: Sequence[int]) -> Vector:
    """Give each row a number that moves by about e when its cells change by a share e, whatever their units.

    It is a random mix of the cells' logarithms and signs. Subnormal cells, such as zero's neighbours, count as zero.
    """
    counted, shares = np.delete(np.arange(part.width), list(ignored)), np.zeros(part.width)
    drawn = np.random.default_rng(0).uniform(-1, 1, len(counted))
    drawn += np.sign(drawn)  # None of these columns may count for nothing.
    shares[counted] = drawn / np.linalg.norm(drawn)
    mix, smallest = part.send(shares), np.finfo(result_dtype(part.dtype)).smallest_normal
    keys = np.empty(len(part))
    for tile in _in_float64(part, np.zeros(part.width)):
        xp, sizes = library(tile.dense), abs(tile.dense)
        zero = sizes < smallest
        sizes[zero] = 1
        terms = xp.log(sizes) + GOLDEN * xp.sign(tile.dense) + 1
        terms[zero] = 0
        keys[tile.rows] = part.fetch(terms @ mix)
        if part.dtype.kind != "f" and has_wide_integers(part.dtype, part.fetch(sizes.max())):
            keys[tile.rows] += _low_digits(part.read(tile.rows)) @ shares
    return keys


def _low_digits(values: Array) -> Array:
    """Return, as a fraction, the lowest 32 bits of each integer that float64 would round, and 0 for other cells.

    Such integers are exact, and may differ in nothing that a logarithm shows.
    """
    exact = held_as(values, DOUBLE_DOUBLE)
    return np.where(np.abs(exact.real) >= EXACT_WHOLE, (exact.real % 2**32 + exact.imag) / 2**32, 0)


@np.errstate(all="ignore")
def fold_numbers(part: Block, ignored: Sequence[int]) -> Array:
    """Return each row's fold, from the phase of its key. Rounding almost never changes it."""
    keys = _keys(part, ignored)
    if not np.isfinite(keys).all():
        part.refuse()
    frequencies = _FREQUENCIES[result_dtype(part.dtype)]

    def cycles(frequency: float) -> int:
        return len(np.unique(np.floor(keys[:: len(keys) // _KEYS_SEEN + 1] * frequency)))

    # If all the keys fell within one cycle, each fold would be a slice of the data and not a random sample. So take
    # the lowest frequency with enough cycles. The highest shows how many distinct rows there are to spread.
    enough = min(_ENOUGH_CYCLES, cycles(frequencies[-1]) / 2)
    frequency = next((frequency for frequency in frequencies if cycles(frequency) > enough), frequencies[-1])
    return np.floor(keys * frequency % 1 * FOLDS + GOLDEN) % FOLDS
