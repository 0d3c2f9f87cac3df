"""A method's result with what surrounds it: the columns it expects, and what it does about empty cells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import InputError, option
from isotrope.core.layout import Layout
from isotrope.core.moments import Centre
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, Record, chosen_options
from isotrope.core.summary import Summary
from isotrope.kernels.pool import cached_job, job
from isotrope.methods.gaps import Gaps
from isotrope.methods.imputation import without_gaps
from isotrope.passes.products import apply
from isotrope.sources.source import RowFunction, Source


class Result(Protocol):
    """What every method returns. ``kind`` names it in a model file, and ``estimator`` in the package."""

    kind: ClassVar[str]
    estimator: ClassVar[str]

    @property
    def options(self) -> Any: ...

    @property
    def centre(self) -> Centre: ...

    @property
    def projection(self) -> Projection: ...

    def output_names(self, layout: Layout) -> list[str]: ...

    def summary(self, layout: Layout) -> Summary: ...

    def to_fields(self) -> Fields:
        """Return what a model file holds, less the options. ``from_record(record, layout)`` reads both back."""

    def figures(self) -> dict[str, Any]:
        """Return the numbers that ``--json`` prints."""


Found = TypeVar("Found", bound=Result, covariant=True)


class Method(Protocol[Found]):
    """A method's options, which know how to fit."""

    def fit(self, source: Source) -> Found: ...


@dataclass(frozen=True, eq=False)
class Model(Generic[Found]):
    layout: Layout
    gaps: Gaps
    result: Found

    @classmethod
    @job
    def fit(cls, method: Method[Found], source: Source, missing: str = "error") -> Model[Found]:
        complete, gaps = without_gaps(source, missing)
        result = method.fit(complete)
        return cls(source.layout, gaps.counted(source.n_rows, result.centre.rows), result)

    def to_fields(self) -> Fields:
        method = {"kind": self.result.kind, "options": chosen_options(self.result.options)}
        return method | self.layout.to_fields() | self.gaps.to_fields() | self.result.to_fields()

    @classmethod
    def from_record(cls, record: Record, result_type: Any) -> Model[Any]:
        layout = Layout.from_record(record)
        return cls(layout, Gaps.from_record(record), result_type.from_record(record, layout))

    @property
    def output_names(self) -> list[str]:
        return self.result.output_names(self.layout)

    def forward(self, source: Source, owner: str = "the model") -> tuple[RowFunction, int]:
        """Check a source's columns, and return the function that scores its rows, with how many scores it gives."""
        self.layout.check(source.layout, owner)
        affine = self.result.projection.forward
        return self.gaps.guard(partial(apply, affine)), affine.width

    def backward(self, source: Source) -> tuple[RowFunction, int]:
        """Likewise for the function that rebuilds rows from scores."""
        affine = self.result.projection.backward
        if source.layout.width != len(affine.origin):
            raise InputError(f"Expected {len(affine.origin)} scores a row; got {source.layout.width}.")
        if source.layout.names and set(source.layout.names) == set(self.output_names):
            replace(source.layout, names=tuple(self.output_names)).check(source.layout)
        # Rows that were dropped have NaN for scores, and stay dropped.
        gaps = self.gaps if self.gaps.policy == "drop" else Gaps()
        return gaps.guard(partial(apply, affine)), affine.width

    def transform(self, source: Source, owner: str = "the model") -> Any:
        return source.map(*self.forward(source, owner), source.layout.dtype)

    def inverse_transform(self, source: Source) -> Any:
        return source.map(*self.backward(source), source.layout.dtype)

    def measure(self, source: Source, function: RowFunction, width: int = 1, owner: str = "the model") -> Any:
        """Return a few float64 numbers for each row."""
        self.layout.check(source.layout, owner)
        found = source.map(self.gaps.guard(function), width, FLOAT64)
        return np.concatenate(list(found)) if isinstance(found, Iterator) else found

    def summary(self) -> Summary:
        summary, note = self.result.summary(self.layout), self.gaps.note()
        return Summary(summary.headline, [*summary.facts, note], summary.tables) if note else summary


@dataclass(frozen=True, eq=False)
class Batches:
    """Rows that have been tallied, and are decomposed only when the model is first used.

    The method provides ``gather(source)``, ``join(tally, tally)`` and ``solve(tally, layout)``.
    """

    method: Any
    layout: Layout
    gaps: Gaps
    tally: Any

    @classmethod
    @job
    def of(cls, method: Any, source: Source, missing: str) -> Batches:
        _check_policy(missing)
        complete, gaps = without_gaps(source, missing)
        tally = method.gather(complete)
        return cls(method, source.layout, gaps.counted(source.n_rows, tally.centre.rows), tally)

    @classmethod
    def behind(cls, fitted: Model[Any] | Batches) -> Batches:
        """Return the tally that a fit kept."""
        if isinstance(fitted, Batches):
            return fitted
        _check_policy(fitted.gaps.policy)
        if fitted.result.tally is None:
            raise InputError(
                f"This fit kept no moments for more rows to join ({fitted.result.spectrum.solver}). "
                f"Fit with partial_fit, or with {option('solver', 'covariance')}."
            )
        return cls(fitted.result.options, fitted.layout, fitted.gaps, fitted.result.tally)

    @job
    def joined(self, other: Batches, method: Any, owner: str) -> Batches:
        layout = self.layout.join(other.layout, owner, self.tally.centre.count, other.tally.centre.count)
        dropped = None if self.gaps.rows is None or other.gaps.rows is None else self.gaps.rows + other.gaps.rows
        return Batches(method, layout, Gaps(other.gaps.policy, rows=dropped), method.join(self.tally, other.tally))

    @cached_job
    def model(self) -> Model[Any]:
        return Model(self.layout, self.gaps, self.method.solve(self.tally, self.layout))


def _check_policy(missing: str) -> None:
    if missing in ("mean", "em"):
        raise InputError(
            f"{option('missing', missing)} needs all the rows at once. Batches can use {option('missing', 'drop')}."
        )
