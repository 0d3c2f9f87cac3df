"""Eigenvalues as new rows would show them, by cross-validation.

A sample's weakest axes were picked for being weak in that sample, so their variances are too low, and whitening
by them blows up noise. Each fold's rows measure the axes of the other folds, which they did not pick.
"""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, Vector
from isotrope.core.errors import InputError, option
from isotrope.methods.folds import Folds

# The share of the axes that count as the weakest: enough to pool many rows, too few to blur the spectrum.
_WEAKEST = 0.02


def shrunk_variances(folds: Folds, width: int, scale: Vector | None) -> Vector:
    """Return the falling variances along ``width`` axes. On wide data, that exceeds the folds' own width."""
    from scipy.optimize import isotonic_regression

    total = folds.total
    if sum(fold.count > 0 for fold in folds.folds) < 2 and (total.sum_of_squares.any() or total.centre.rows < 2):
        raise InputError(f"{option('shrinkage')} needs more distinct rows; got n_samples={total.centre.rows}.")
    units = 1.0 if scale is None else np.outer(scale, scale)
    measured = np.zeros(width)
    for training, held in folds.splits():
        values, axes = np.linalg.eigh(training / units)
        squares = np.einsum("ij,ij->j", axes, held / units @ axes)[::-1]
        # Null axes have no order, so they share what is found among them.
        rank = min(int(np.count_nonzero(values > ROUNDING[FLOAT64] * values[-1])), width)
        measured[:rank] += squares[:rank]
        measured[rank:] += squares[rank:].sum() / max(width - rank, 1)
    variances = isotonic_regression(measured / total.count, increasing=False).x
    # The weakest directions, such as pixels that are nearly always blank, are measured by a few rows or none.
    # A new row may still move along them, so none is taken to be weaker than their mean.
    seen = variances[variances > ROUNDING[FLOAT64] * variances[0]]
    return np.maximum(variances, seen[int(len(seen) * (1 - _WEAKEST)) :].mean() if len(seen) else 0)
