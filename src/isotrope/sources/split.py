"""Choosing which columns are so empty that a loop which skips their zeros beats BLAS.

The choice changes the speed and never the answer. Costs are in BLAS multiply-adds a row.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from isotrope.core.arrays import Array, Vector
from isotrope.core.errors import on_command_line

# Thin columns are not centred. Up to this fill, a column's mean is within one standard deviation of zero.
FULLEST = 0.5
# A vectorised multiply-add that loads and stores its target, and a scalar one at a scattered address.
_STREAMED, _SCATTERED = 4, 30
# Past this many columns their products no longer fit in cache, and scattered ones cost this many times more.
_CACHED_ORDER, _UNCACHED = 1024, 4
# Rows of filled columns that end part-way through a vector register cost about this much more.
_WHOLE_VECTORS, _RAGGED = 8, 1.1
# Loading Numba takes half a second. A program may earn that back over many calls; a command has just the one.
_LIBRARY_SAVING, _COMMAND_SAVING = 5e8, 4e10


def worth_compiling(saving: float) -> bool:
    """Say whether a job should use the compiled loops, given the multiply-adds that they would save."""
    return saving > (_COMMAND_SAVING if on_command_line() else _LIBRARY_SAVING)


class Thin(Protocol):
    """The thin columns of a piece of rows."""

    def add_product(self, right: Array, out: Array) -> None:
        """``out += thin @ right``"""

    def add_transposed_product(self, right: Array, out: Array) -> None:
        """``out += thin.T @ right``"""

    def add_sums(self, lead: Array, sums: Vector, squares: Vector) -> None:
        """Add each column's product with ``lead``, and its sum of squares."""

    def scale_rows(self, factors: Array) -> None: ...


def _product_cost(filled: Any, entries: Any, width: int) -> Any:
    return (filled + _STREAMED * entries) * width + _SCATTERED * entries


@dataclass(frozen=True, eq=False)
class Split:
    """The indices of the filled and of the thin columns, and the cost of a row once they are split."""

    filled: Array
    thin: Array
    cost: float
    compiled: bool = True

    @classmethod
    def cheapest(cls, fill: Vector, width: int | None) -> Split:
        """Split for a product with ``width`` float32 columns or, where that is None, for the scatter.

        ``fill`` is each column's share of non-zeros.
        """
        order = np.argsort(fill, kind="stable")
        entries = np.append(0, np.cumsum(fill[order[: np.count_nonzero(fill <= FULLEST)]]))
        filled = len(fill) - np.arange(len(entries))
        if width is None:
            costs = (
                filled**2 / 2
                + _STREAMED * entries * filled
                + _SCATTERED * (_UNCACHED if len(fill) > _CACHED_ORDER else 1) * entries**2 / 2
            )
        else:
            costs = _product_cost(filled, entries, width)
        best = int(np.where(filled % _WHOLE_VECTORS, _RAGGED * costs, costs).argmin())
        return cls(np.sort(order[best:]).astype(np.uint32), np.sort(order[:best]).astype(np.uint32), costs[best])

    @classmethod
    def all_thin(cls, columns: int, entries: float, width: int) -> Split:
        return cls(np.empty(0, np.uint32), np.arange(columns, dtype=np.uint32), _product_cost(0, entries, width))

    @cached_property
    def masks(self) -> Array:
        from isotrope.kernels.thin import thin_masks

        return thin_masks(self.thin, len(self.places))

    @cached_property
    def places(self) -> Array:
        """Each column's index among the thin ones, or the complement of its index among the filled ones."""
        places = np.empty(len(self.filled) + len(self.thin), np.int32)
        places[self.thin], places[self.filled] = np.arange(len(self.thin)), ~np.arange(len(self.filled))
        return places
