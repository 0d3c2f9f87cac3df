"""A method's result with what surrounds it: the columns it expects, and what it does about empty cells."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from isotrope.compute.threads import cached_job, job
from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import InputError, IsotropeWarning, option
from isotrope.core.moments import Centre
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, SavedFields, chosen_options
from isotrope.core.schema import Name, Schema
from isotrope.core.summary import Summary
from isotrope.methods.imputation import note_on_empty, on_complete_rows, without_missing
from isotrope.methods.missing import MissingValues
from isotrope.passes.products import apply
from isotrope.sources.source import RowFunction, Source

# With no more than this share of the cells filled, the rules that choose a count are trusted.
_HARMLESS_FILLED_SHARE = 0.02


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

    def output_names(self, schema: Schema) -> list[str]: ...

    def summary(self, schema: Schema) -> Summary: ...

    def to_fields(self) -> Fields:
        """Return what a model file holds, less the options. ``from_record(record, schema)`` reads both back."""

    def figures(self) -> dict[str, Any]:
        """Return the numbers that ``--json`` prints."""


FittedResult = TypeVar("FittedResult", bound=Result, covariant=True)


class Method(Protocol[FittedResult]):
    """A method's options, which know how to fit."""

    def fit(self, source: Source) -> FittedResult: ...


@dataclass(frozen=True, eq=False)
class Model(Generic[FittedResult]):
    """``notes`` say what the reader left out of the rows that were fitted."""

    schema: Schema
    missing_values: MissingValues
    result: FittedResult
    notes: tuple[str, ...] = ()

    @classmethod
    @job
    def fit(cls, method: Method[FittedResult], source: Source, missing: str = "error") -> Model[FittedResult]:
        result, missing_values = on_complete_rows(method.fit, source, missing, getattr(method, "takes_pairwise", False))
        if missing_values.cells and hasattr(result, "with_observed_q"):  # It judges outliers.
            result = result.with_observed_q(source, missing_values)
        schema = replace(source.schema, empty=missing_values.empty) if missing_values.empty else source.schema
        if (rule := getattr(method, "rule", None)) in ("cv", "mle"):
            _warn_of_filled_cells(rule, missing_values.cells / result.centre.rows / schema.dimensions)
        return cls(schema, missing_values.counted(source.n_rows, result.centre.rows), result, source.announce())

    def to_fields(self) -> Fields:
        method = {
            "kind": self.result.kind,
            "options": chosen_options(self.result.options),
            "reading_notes": self.notes or None,
        }
        return method | self.schema.to_fields() | self.missing_values.to_fields() | self.result.to_fields()

    @classmethod
    def from_record(cls, record: SavedFields, result_type: Any) -> Model[Any]:
        schema = Schema.from_record(record)
        missing_values, notes = MissingValues.from_record(record), record.items("reading_notes", str, ())
        schema = replace(schema, empty=missing_values.empty)
        return cls(schema, missing_values, result_type.from_record(record, schema), notes)

    @property
    def output_names(self) -> list[str]:
        return self.result.output_names(self.schema)

    def forward(self, source: Source, owner: str = "the model") -> tuple[RowFunction, int]:
        """Check a source's columns, and return the function that scores its rows, with how many scores it gives."""
        self.schema.check(source.schema, owner)
        affine = self.result.projection.forward
        function = self.missing_values.guard(partial(apply, affine))
        gives_rows = getattr(self.result.options, "exclude", None) is not None
        return self.missing_values.blanking(function) if gives_rows else function, affine.width

    def backward(self, source: Source) -> tuple[RowFunction, int]:
        """Check a source of scores, and return the function that rebuilds rows from them, with the rows' width."""
        affine = self.result.projection.backward
        if source.schema.width != len(affine.origin):
            raise InputError(f"Expected {len(affine.origin)} scores a row; got {source.schema.width}.")
        if source.schema.names and set(source.schema.names) == set(self.output_names):
            replace(source.schema, names=tuple(self.output_names)).check(source.schema)
        # Rows that were dropped have NaN for scores, and stay dropped.
        scores = MissingValues("drop" if self.missing_values.policy == "drop" else "error")
        return self.missing_values.blanking(scores.guard(partial(apply, affine))), affine.width

    def transform(self, source: Source, owner: str = "the model") -> Any:
        return source.transformed(*self.forward(source, owner), self._output_coordinate)

    def inverse_transform(self, source: Source) -> Any:
        return source.transformed(*self.backward(source), lambda: self.schema.names)

    def _output_coordinate(self) -> Sequence[Name] | None:
        """Results that keep the input's columns keep their names too, so that the two line up."""
        return self.schema.names if (names := self.output_names) == self.schema.labels else names

    def measure(self, source: Source, function: RowFunction, width: int = 1, owner: str = "the model") -> Any:
        """Return a few float64 numbers for each row."""
        self.schema.check(source.schema, owner)
        found = source.map(self.missing_values.guard(function), width, FLOAT64)
        return np.concatenate(list(found)) if isinstance(found, Iterator) else found

    def summary(self) -> Summary:
        summary, notes = self.result.summary(self.schema), list(filter(None, [*self.notes, self.missing_values.note()]))
        notes += [note_on_empty(self.schema)] if self.schema.empty else []
        return Summary(summary.headline, [*summary.facts, *notes], summary.tables)


@dataclass(frozen=True, eq=False)
class Batches:
    """The sufficient statistics of some batches, which are decomposed only when the model is first used.

    The method provides ``gather(source)``, ``join(stats, stats)`` and ``solve(stats, schema)``.
    """

    method: Any
    schema: Schema
    missing_values: MissingValues
    stats: Any
    notes: tuple[str, ...] = ()

    @classmethod
    @job
    def of(cls, method: Any, source: Source, missing: str) -> Batches:
        _check_policy(missing)
        complete, missing_values = without_missing(source, missing)
        stats = method.gather(complete)
        return cls(
            method, source.schema, missing_values.counted(source.n_rows, stats.centre.rows), stats, source.announce()
        )

    @classmethod
    def behind(cls, fitted: Model[Any] | Batches) -> Batches:
        """Return the sufficient statistics that a fit kept."""
        if isinstance(fitted, Batches):
            return fitted
        _check_policy(fitted.missing_values.policy)
        if fitted.schema.empty:
            raise InputError("This fit left out columns with no values, so no rows can join it. Remove them first.")
        if getattr(fitted.result.options, "robust", False):
            raise InputError("A robust fit has set some of its rows aside. To add rows, fit all the rows at once.")
        if fitted.result.stats is None:
            raise InputError(
                f"This fit kept no moments for more rows to join ({fitted.result.spectrum.solver}). "
                f"Fit with partial_fit, or with {option('solver', 'covariance')}."
            )
        return cls(fitted.result.options, fitted.schema, fitted.missing_values, fitted.result.stats, fitted.notes)

    @job
    def joined(self, other: Batches, method: Any, missing: str, owner: str) -> Batches:
        _check_policy(missing)
        schema = self.schema.join(other.schema, owner, self.stats.centre.count, other.stats.centre.count)
        ours, theirs = self.missing_values.rows, other.missing_values.rows
        missing_values = MissingValues(missing, rows=None if ours is None or theirs is None else ours + theirs)
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Batches(method, schema, missing_values, method.join(self.stats, other.stats), notes)

    @cached_job
    def model(self) -> Model[Any]:
        return Model(self.schema, self.missing_values, self.method.solve(self.stats, self.schema), self.notes)


def _warn_of_filled_cells(rule: str, share: float) -> None:
    if share > _HARMLESS_FILLED_SHARE:
        warnings.warn(
            f"{share:.0%} of the cells were filled, and {option('n_components', rule)} takes them for data, so it may "
            f"keep too many components. Compare with {option('n_components', 'parallel')}.",
            IsotropeWarning,
            stacklevel=2,
        )


def _check_policy(missing: str) -> None:
    if missing in ("mean", "em"):
        raise InputError(
            f"{option('missing', missing)} needs all the rows at once. Batches can use {option('missing', 'drop')}."
        )
