"""Directions that hold only the rounding of an earlier, coarser copy of the data.

A dtype says how numbers are held now, and they may have been float32 or short text before. Whitening would turn that
rounding into a source, and a false source spoils true ones. So the precision is read off the values themselves.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType, Vector
from isotrope.core.schema import unit_roundoff
from isotrope.core.spectrum import Spectrum
from isotrope.sources.block import Block
from isotrope.sources.source import Source

# If rounding would explain more than this share of a column's standard deviation, the column is taken to be discrete,
# like a count or a rating, and not rounded.
_DISCRETE_SHARE = 0.03
# A direction is rounding if its standard deviation is within these factors of what rounding gives on average. One that
# varies far less shows that the short numbers are exact, and that it is a weak source.
_LOWER_FACTOR, _UPPER_FACTOR = 0.25, 1.25
# A mean taken off in a narrow type leaves errors of several times that type's roundoff.
_CENTRING_ROUNDOFFS = 8
# With more significant digits than this, a type's own rounding hides whether a number is a short decimal.
_MOST_DIGITS = {FLOAT32: 6, FLOAT64: 13}
# The significant bits of bfloat16 and float16.
_HALF_BITS = (8, 11)
# Enough of a column's values to meet its rare large ones, which rounding to a number of digits moves the most.
_SAMPLE_ROWS = 2048


def without_rounding(spectrum: Spectrum, source: Source) -> Spectrum:
    """Mark as null the axes along which the rows vary no more than rounding to their visible precision would."""
    standardization = spectrum.standardization
    std = np.sqrt(standardization.sum_of_squares / standardization.centre.count)
    axes = spectrum.axes if standardization.scale is None else spectrum.axes / standardization.scale
    # Noise has singular values up to this many times their average.
    edge = 1 + np.sqrt(len(std) / standardization.centre.rows)

    def along_axes(errors: Vector) -> Vector:
        return np.linalg.norm(axes * errors, axis=1) * np.sqrt(standardization.centre.count)

    if not (spectrum.values <= _UPPER_FACTOR * edge * along_axes(_DISCRETE_SHARE * std))[~spectrum.null].any():
        return spectrum
    sample = np.concatenate(source.reduce(_sample))
    errors = np.array([_rounding_errors(column) for column in sample[:: -(-len(sample) // _SAMPLE_ROWS)].T]).T
    least, most = map(along_axes, np.where(errors[1] <= _DISCRETE_SHARE * std, errors, 0.0))
    null = spectrum.null | (
        (_LOWER_FACTOR * least <= spectrum.values) & (spectrum.values <= _UPPER_FACTOR * edge * most)
    )
    return replace(spectrum, null=null, rank=None if spectrum.rank is None else int(np.count_nonzero(~null)))


def _sample(block: Block) -> list[Array]:
    """Return a block's share of the sample."""
    return [block.sample(_SAMPLE_ROWS * len(block) // max(block.job_rows, 1))] if block.count else []


@np.errstate(all="ignore")
def _rounding_errors(column: Array) -> tuple[float, float]:
    """Return the least and the most that a column's root mean square error can be, if it has been rounded.

    A majority of the values decides, because cells that were empty have been filled at full precision.
    """
    values = np.unique(np.abs(column[column != 0].astype(FLOAT64)))
    if not len(values):
        return 0.0, 0.0
    size, leading = np.sqrt(np.mean(values**2)), 10.0 ** np.floor(np.log10(values))
    is_float32 = np.mean(values.astype(FLOAT32) == values) > 0.5
    steps = _last_places(values, leading, FLOAT64)
    # A float32 that went through text is the nearest decimal of its length to that float32.
    was_float32 = np.mean(np.abs(values.astype(FLOAT32) - values) <= steps / 2) > 0.5
    if is_float32:
        steps = np.maximum(steps, _last_places(values, leading, FLOAT32))
    # Rounding to a number of decimals fixes the last place, and rounding to a number of digits moves it.
    # The values of each power of ten show which it was.
    either = np.maximum(np.median(steps), np.median(steps / leading) * leading)
    for decade in np.unique(leading):
        steps[leading == decade] = np.median(steps[leading == decade])
    step = np.sqrt(np.mean(np.minimum(steps, either) ** 2))
    fractions, exponents = np.frexp(values)
    for bits in _HALF_BITS:
        # Small whole numbers have few bits too, but their step is the decimal one.
        if np.mean(np.ldexp(fractions, bits) % 1 == 0) > 0.5 and (values % 1).any():
            step = max(step, np.sqrt(np.mean(np.ldexp(1.0, exponents - bits) ** 2)))
    error = float(step / np.sqrt(12))
    return error, max(error, _CENTRING_ROUNDOFFS * unit_roundoff(FLOAT32) * size * was_float32)


def _last_places(values: Vector, leading: Vector, held_as: DType) -> Vector:
    """Return the value of each number's last decimal place, or 0 where it is not a short decimal."""
    counts = values / leading * 10.0 ** np.arange(_MOST_DIGITS[held_as])[:, None]
    whole = np.abs(counts - np.rint(counts)) <= (unit_roundoff(held_as) + 3 * unit_roundoff(FLOAT64)) * counts
    return np.where(whole.any(axis=0), leading / 10.0 ** whole.argmax(axis=0), 0.0)
