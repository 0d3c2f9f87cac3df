"""The measures of non-Gaussianity. Each is a contrast G(y) with its first two derivatives.

They take tensors as well as NumPy arrays.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from isotrope.compute.device import is_tensor, library
from isotrope.core.arrays import Array


class Density(Protocol):
    # Whether the score stays within [-1, 1], so that its sums are accurate in float32 whatever the outliers.
    bounded: bool

    def contrast(self, y: Array) -> Array: ...

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        """Return the score G'(y) and its slope G''(y)."""


class LogCosh:
    """G(y) = log cosh y. Suits most sources."""

    bounded = True

    def contrast(self, y: Array) -> Array:
        return abs(y) - library(y).log(1 + abs(self.derivatives(y)[0]))  # Cannot overflow, as cosh would.

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        score = library(y).tanh(y)
        return score, 1 - score * score


class CompiledLogCosh(LogCosh):
    """The same for float32, in a loop that is worth loading for a large job."""

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        if is_tensor(y):
            return super().derivatives(y)
        from isotrope.compute.kernels.ica import tanh_and_slope

        score, slope = np.empty((2, *y.shape), y.dtype)
        tanh_and_slope(y.ravel(), score.ravel(), slope.ravel())
        return score, slope


class Exp:
    """G(y) = -exp(-y^2 / 2). Ignores outliers, and suits very sparse sources."""

    bounded = True

    def contrast(self, y: Array) -> Array:
        return -library(y).exp(y * y / -2)

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        square = y * y
        bell = library(y).exp(square / -2)
        return y * bell, (1 - square) * bell


class Cube:
    """G(y) = y^4 / 4, the kurtosis. Suits light-tailed sources without outliers."""

    bounded = False

    def contrast(self, y: Array) -> Array:
        return (y * y) ** 2 / 4

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        square = y * y
        return y * square, 3 * square


DENSITIES: dict[str, Density] = {"logcosh": LogCosh(), "exp": Exp(), "cube": Cube()}
