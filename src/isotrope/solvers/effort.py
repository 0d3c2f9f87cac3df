"""How many vectors an iteration should take at a time, and how much work it is likely to be."""

from __future__ import annotations

import math
from typing import SupportsInt

import numpy as np

from isotrope.core.arrays import Vector

# The basis restarts from its better half at this many blocks, where keeping it orthogonal stops paying.
MOST_BLOCKS = 4
# Each pass costs as much as this many more vectors would: the rows are read whatever the block's size.
PASS_OVERHEAD = 10
# Chebyshev's bound supposes that the spectrum is dense below the gap, and that no vector finishes early.
_SHARE_OF_BOUND = 0.65
# The eigenproblem within a basis of m vectors, in float32 multiply-adds over m ** 3.
LOOK_COST = 25
# Likewise one entry of a new vector against one of the basis, and the calls into NumPy that a pass makes.
_ORTHOGONAL_COST, _CALLS = 6, 1e7
# A search takes about 2.5 count + 6 step products, and PASS_OVERHEAD more a pass. This is near the least of that.
_STEP_FACTOR = 1.6


def block_size(count: int) -> int:
    """Return a block with spare vectors, which widen the gap that sets the rate."""
    return in_whole_vectors(count + max(4, count // 8))


def step_size(count: int) -> int:
    """Return how few random vectors to start from: fewer need fewer products in all, but more passes."""
    return in_whole_vectors(_STEP_FACTOR * math.sqrt(count))


def usual_passes(count: int, rtol: float) -> float:
    """Estimate the passes that so few need, where the spectrum falls as a power."""
    return 2 * count / step_size(count) + 3 - math.log10(rtol)


def in_whole_vectors(count: SupportsInt) -> int:
    """Round up to fill the processor's vector registers, which costs no more than leaving them part empty."""
    return -(-int(count) // 8) * 8


def upkeep(count: int, step: int, width: int) -> float:
    """Estimate a pass's work on the basis, in float32 multiply-adds: keeping it orthogonal, and its eigenproblem."""
    room = MOST_BLOCKS * block_size(count)
    return _CALLS + step * room * (_ORTHOGONAL_COST * width + LOOK_COST * room / 2)


def passes_left(values: Vector, count: int, size: int, worst: float) -> float:
    """Apply Chebyshev's rate to the gap between the last wanted value and the last that the block covers."""
    gap = values[count - 1] / max(values[size - 1], np.finfo(float).eps * values[0], np.finfo(float).tiny) - 1
    return _SHARE_OF_BOUND * math.log(worst) / math.acosh(1 + 2 * max(gap, 1e-6))
