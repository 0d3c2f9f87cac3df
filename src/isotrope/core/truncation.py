"""How many components to keep, and whether singular values are known well enough to tell."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from isotrope.core.arrays import Array, DType, Vector
from isotrope.core.errors import InputError, is_number, option
from isotrope.core.standardization import TOLERANCES

# Shares this close are equal: half of four equal variances is two of them, whichever way the last bit fell.
_TIE = 2.0**-46


@dataclass(frozen=True)
class Truncation:
    """How many components to keep: a ``count``, a ``share`` of the singular values to some ``power``, or all."""

    count: int | None = None
    share: float | None = None
    power: int = 2

    @classmethod
    def of(cls, n_components: Any = None, keep_info: Any = None, name: str = "n_components") -> Truncation:
        if n_components is not None and keep_info is not None:
            raise InputError(f"{option(name)} and {option('keep_info')} both choose how many to keep. Give only one.")
        if keep_info is not None:
            if not is_number(keep_info) or not 0 < keep_info <= 1:
                raise InputError(f"{option('keep_info')} must be a share above 0 and at most 1; got {keep_info!r}.")
            return cls(share=float(keep_info), power=1)
        if n_components is None:
            return cls()
        if is_number(n_components, Integral) and n_components >= 1:
            return cls(int(n_components))
        if is_number(n_components) and 0 < n_components <= 1:
            return cls(share=float(n_components))
        raise InputError(
            f"{option(name)} must be a count of 1 or more, or a share of the variance above 0 and at most 1; "
            f"got {n_components!r}."
        )

    @property
    def by_variance(self) -> bool:
        """Whether this is a share of the variance under 1, which needs only the leading values and the total."""
        return self.share is not None and self.share < 1 and self.power == 2

    def check(self, n_rows: float, width: int) -> None:
        if self.count is not None and self.count > min(n_rows, width):
            rows = f"n_samples={n_rows:.0f} and " if n_rows < np.inf else ""
            raise InputError(
                f"{option('n_components', self.count)} is too many: data with {rows}n_features={width} "
                f"has at most {min(n_rows, width):.0f} components."
            )

    def reached(self, values: Vector, total_variance: float) -> int:
        """Return the fewest leading singular values that reach the share: one more than all, if they fall short.

        ``total_variance`` is the sum of all their squares. A share of the values themselves needs them all.
        """
        assert self.share is not None
        total = total_variance if self.power == 2 else values.sum()
        return int(np.cumsum(values**self.power).searchsorted((self.share - _TIE) * total)) + 1


class Bounds(NamedTuple):
    """Singular values, falling, with the least and the most that each may be."""

    values: Vector
    low: Vector
    high: Vector

    @classmethod
    def of(cls, eigenvalues: Vector, errors: Vector) -> Bounds:
        squares = np.maximum(eigenvalues, 0)
        return cls(np.sqrt(squares), np.sqrt(np.maximum(squares - errors, 0)), np.sqrt(squares + errors))

    def within_contract(self, dtype: DType) -> Array:
        rtol, atol = TOLERANCES[dtype]
        errors = np.maximum(self.high - self.values, self.values - self.low)
        return errors <= rtol * self.values + atol * self.values[:1]

    def beyond_contract(self, dtype: DType) -> Bounds:
        """Take the values that meet the contract as exact."""
        exact = self.within_contract(dtype)
        return Bounds(self.values, np.where(exact, self.values, self.low), np.where(exact, self.values, self.high))

    def agreed_count(self, rule: Callable[[Vector], int]) -> int | None:
        """Return the count that a rule keeps, or None unless every spectrum within the bounds gives the same."""
        count = rule(self.values)
        # A rule compares the kept values with the others. So its count is most likely to change when those on one
        # side of the cut are all at their lower bounds, and those on the other side at their upper bounds.
        heads = [np.arange(len(self.values)) < cut for cut in (count - 1, count, count + 1)]
        extremes = (np.where(side, self.low, self.high) for head in heads for side in (head, ~head))
        return count if all(rule(values) == count for values in extremes) else None
