"""Which sources cannot be told from Gaussian noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.methods.ica.densities import Exp
from isotrope.methods.ica.sums import WhiteRows

# Standard errors within which a shape is Gaussian. It is generous, since ICA seeks out the noise's oddest directions.
_GAUSSIAN_WITHIN = 4.5
# The mean of the exp contrast of a standardised Gaussian sample, and its standard error times sqrt(n).
_EXP_MEAN, _EXP_ERROR = -(0.5**0.5), (3**-0.5 - 9 / 16) ** 0.5


def looks_gaussian(rows: WhiteRows, unmixing: Matrix, skewness: Vector, kurtosis: Vector) -> Array:
    """Mark the sources whose skewness, kurtosis and peak are all within chance of a Gaussian's."""
    chance = _GAUSSIAN_WITHIN / rows.count**0.5
    # A Gaussian sample's kurtosis is skewed upwards. Its reciprocal is nearly symmetric, and so is tested instead.
    evened = 3 * kurtosis / (kurtosis + 3)
    gaussian = (np.abs(skewness) < chance * 6**0.5) & (np.abs(evened) < chance * 24**0.5)
    if gaussian.any():  # Only then is another pass worth making.
        peaks = replace(rows, density=Exp()).contrasts(unmixing[gaussian])
        gaussian[gaussian] = np.abs(peaks - _EXP_MEAN) < chance * _EXP_ERROR
    return gaussian
