"""Guessing how many components reach a share of the variance, so that iteration can be told how many to find."""

from __future__ import annotations

import math
from collections.abc import Callable

from isotrope.core.arrays import Matrix
from isotrope.kernels.pool import single_threaded_blas
from isotrope.solvers.lanczos import Search

# How many components the guess is made from.
FIRST_GUESS = 24
# The look ends, after three or four passes, when residuals are this share of their values and that of the largest.
_ROUGH, _FLOOR = 0.15, 1e-10


def likely_count(apply: Callable[[Matrix], Matrix], start: Matrix, total: float, share: float) -> int:
    """Guess from a rough look at an operator's leading eigenvalues. It tends to be a little too many."""
    with single_threaded_blas():
        found = Search(
            apply, math.inf, lambda values: _ROUGH * abs(values) + _FLOOR * values[0], unit=total or 1.0
        ).from_block(start)
    assert found
    values = found.values[:FIRST_GUESS]
    left, wanted = total - values.sum(), total * (1 - share)
    if left <= wanted or values[-1] <= 0:
        return min(int(values.cumsum().searchsorted(share * total)) + 2, len(values))
    # What is left over is taken to go on falling as a power of the count, as it does here.
    power = len(values) * values[-1] / left
    return int(len(values) * math.exp(min(math.log(left / wanted) / power, math.log(start.size)))) + 2
