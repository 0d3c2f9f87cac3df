"""The hyperbolic tangent and its slope in one vectorised loop. NumPy's tanh alone is most of an ICA pass."""

from __future__ import annotations

import numpy as np

from isotrope.compute.kernels.jit import kernel
from isotrope.core.arrays import Array

# Here the fraction below reaches 1, and tanh of twice this is 1 in float32.
_SATURATED = np.float32(4.97)
# Lambert's continued fraction for tanh x, cut after seven terms, is x P(x^2) / Q(x^2). Highest power first.
_P = tuple(np.float32(term / 135135) for term in (1, 378, 17325, 135135))
_Q = tuple(np.float32(term / 135135) for term in (28, 3150, 62370, 135135))
_HALF, _ONE = np.float32(0.5), np.float32(1)


@kernel
def tanh_and_slope(values: Array, tanh: Array, slope: Array) -> None:
    """Fill flat float32 arrays, to float32's accuracy: the fraction is taken at half the value, and then doubled."""
    for at in range(len(values)):
        x = min(max(values[at] * _HALF, -_SATURATED), _SATURATED)
        square = x * x
        p = x * (((_P[0] * square + _P[1]) * square + _P[2]) * square + _P[3])
        q = ((_Q[0] * square + _Q[1]) * square + _Q[2]) * square + _Q[3]
        result = (p + p) * q / (p * p + q * q)
        tanh[at] = result
        slope[at] = _ONE - result * result
