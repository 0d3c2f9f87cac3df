"""Learning how to fill empty cells: the columns' means, or a Gaussian fitted by EM."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from isotrope.core.arrays import FLOAT64, Matrix, Vector, reciprocal
from isotrope.core.errors import InputError, IsotropeWarning, check_choice, option
from isotrope.core.moments import Moments
from isotrope.core.resources import require_room
from isotrope.core.schema import Schema, listed, quoted
from isotrope.methods.missing import PAIRWISE, POLICIES, MissingValues, condition, inverse_root
from isotrope.passes.moments import block_moments, moments_of
from isotrope.sources.block import Block
from isotrope.sources.integers import subtract_exactly
from isotrope.sources.source import Prepared, Source

# EM stops when no mean or covariance moves by more than this, in standard deviations.
_EM_TOLERANCE = 1e-5
# On wide rows, that unit is at most this many standard deviations of the noise, so that faint noise is resolved.
_NOISE_REACH = 100
# A variance far below the tolerance may still be on its way to zero, so each must also move by under this share.
_RELATIVE_TOLERANCE = 1e-2
# Give up, with a warning, after this many passes. EM is that slow only when most of the information is missing.
_MAX_EM_PASSES = 500
# The least ridge, as a share of the correlations' trace. It keeps their condition number within float64's reach.
_LEAST_RIDGE = 1e-13
# In standard deviations: the most by which that ridge moves a cell that the rest of its row determines.
_FILL_ERROR = 5e-8
# The ridge is divided by this power of the share of cells that are seen. In trials, EM then coped with half of them.
_SEEN_POWER = 3
# Past this share of a column's variance, that division may at most double it.
_LARGE_RESIDUAL = 0.1

# Under the least ridge, fills go on improving after the covariance has stopped showing it. They converge linearly, so
# this many times the passes takes their errors from 1e-6 to under `_FILL_ERROR`.
_OVERRUN = 1.4

_EMPTIEST_SHOWN = 5
_REFUSE_MISSING = MissingValues()

Found = TypeVar("Found")


class WithEmptyCells(Prepared):
    """Rows that keep their empty cells, with the mean of each column's other cells."""

    def __init__(self, inner: Source, mean: Vector) -> None:
        super().__init__(inner, lambda block: block)
        self.mean = mean


def without_missing(source: Source, policy: str, pairwise: bool = False) -> tuple[Source, MissingValues]:
    """Learn what the policy needs, and return the rows as it leaves them. ``pairwise`` allows that policy too."""
    if policy == "error":
        return source, _REFUSE_MISSING
    check_choice("missing", policy, (*POLICIES, PAIRWISE) if pairwise else POLICIES)
    missing_values, hidden, schema = MissingValues(policy), None, source.schema
    if policy != "drop":
        if not source.rereadable:
            raise InputError(
                f"{option('missing', policy)} has to read the rows more than once. Use {option('missing', 'drop')}."
            )
        seen = _ObservedCells.in_source(source)
        if seen.empty:
            raise InputError("No row has a value to estimate the empty cells from (n_samples=0).")
        missing_values = MissingValues(policy, seen.mean, None, seen.rows, seen.cells)
    if policy == PAIRWISE:
        return WithEmptyCells(source, seen.mean), missing_values
    if policy == "em":
        wide = seen.height < schema.width
        missing_values, hidden, variances = (
            _em_of_wide_rows(source, missing_values, seen) if wide else _em(source, missing_values, seen)
        )
        error = _FILL_ERROR * np.sqrt(seen.share_empty * variances)
        roundoff = error * reciprocal(np.hypot(seen.mean, np.sqrt(variances)))
        schema = replace(schema, roundoff=np.maximum(schema.roundoff, roundoff))
    imputed = Prepared(source, missing_values.impute, schema, on_device=policy == "drop")
    imputed.imputed_scatter = hidden
    return imputed, missing_values


def on_complete_rows(
    work: Callable[[Source], Found], source: Source, policy: str, pairwise: bool = False
) -> tuple[Found, MissingValues]:
    """Run a job on the rows as the policy leaves them.

    If that leaves too few rows, columns with no values are left out and the job is run again. If there are no such
    columns, the error names the emptiest.
    """
    try:
        complete, missing_values = without_missing(source, policy, pairwise)
        return work(complete), missing_values
    except InputError as error:
        if policy == "error" or not source.rereadable or "n_samples=" not in str(error):
            raise
        seen = _ObservedCells.in_source(source)
        if not 0 < len(seen.empty) < source.schema.width:
            if policy == "drop":
                _name_emptiest_columns(source, seen)
            raise
    schema = replace(source.schema, empty=seen.empty)
    zeroed = Prepared(source, MissingValues(empty=seen.empty).zeroed, schema)
    found, missing_values = on_complete_rows(work, zeroed, policy, pairwise)
    warnings.warn(note_on_empty(schema), IsotropeWarning, stacklevel=2)
    return found, replace(missing_values, empty=seen.empty)


def note_on_empty(schema: Schema) -> str:
    return (
        f"Left out {len(schema.empty):,} column(s) with no values: {listed([schema.keys[at] for at in schema.empty])}."
    )


def complete_moments(
    source: Source, policy: str, diagonal: bool = False, ddof: float = 0
) -> tuple[Moments, MissingValues]:
    """Return the moments under a policy. Those of a column with no values are NaN."""

    def gather(complete: Source) -> Moments:
        moments = moments_of(complete, diagonal)
        moments.centre.degrees_of_freedom(ddof)  # Refuses too few rows.
        return moments

    moments, missing_values = on_complete_rows(gather, source, policy)
    if empty := list(missing_values.empty):
        moments.scatter[empty] = moments.scatter[..., empty] = np.nan
    return moments, missing_values


def _name_emptiest_columns(source: Source, seen: _ObservedCells) -> None:
    if seen.complete > 1 or not seen.rows:
        return
    shares = seen.share_empty
    worst = [at for at in np.argsort(-shares, kind="stable")[:_EMPTIEST_SHOWN].tolist() if shares[at]]
    raise InputError(
        f"{option('missing', 'drop')} leaves {seen.complete} of {seen.height:,} rows. The emptiest columns are "
        + ", ".join(f"{quoted(source.schema.keys[at])} ({shares[at]:.0%})" for at in worst)
        + f". Leave some of them out, or pass {option('missing', 'em')} to estimate the empty cells."
    ) from None


@dataclass(frozen=True, eq=False)
class _ObservedCells:
    """Each column's weight of cells that are not empty, and their mean.

    ``cells`` counts the empty cells, and ``rows`` the rows that have any. ``height`` counts the rows of non-zero
    weight, and ``complete`` those of them with no empty cell. ``count`` is the total weight.
    """

    weight: Vector
    mean: Vector
    rows: int
    cells: int
    height: int
    complete: int
    count: float

    @property
    def share_empty(self) -> Vector:
        return np.maximum(1 - self.weight / self.count, 0) * bool(self.cells)

    @property
    def empty(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.weight == 0).tolist())

    @classmethod
    def in_source(cls, source: Source) -> _ObservedCells:
        return Prepared(source, lambda block: block).reduce(cls.of)

    @classmethod
    def of(cls, block: Block) -> _ObservedCells:
        block.check_finite(missing_allowed=True)
        empty = np.isnan(block.values)
        weights = _weights(block)
        weight = weights @ ~empty
        # Starting from a seen value makes the mean of a constant column exactly that value.
        first = np.nan_to_num(np.fmax.reduce(block.values.real.astype(FLOAT64), axis=0, initial=np.nan))
        mean = first + weights @ np.where(empty, 0, subtract_exactly(block.values, first)) * reciprocal(weight)
        incomplete = empty.any(axis=1)
        rows, cells, height, complete = (
            int(np.count_nonzero(x)) for x in (incomplete, empty, weights, weights[~incomplete])
        )
        return cls(weight, mean.astype(FLOAT64), rows, cells, height, complete, block.count)

    def __add__(self, other: _ObservedCells) -> _ObservedCells:
        weight = self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * (other.weight / np.where(weight > 0, weight, 1))
        rows, cells = self.rows + other.rows, self.cells + other.cells
        height, complete = self.height + other.height, self.complete + other.complete
        return _ObservedCells(weight, mean, rows, cells, height, complete, self.count + other.count)


@dataclass(frozen=True, eq=False)
class _EStep:
    """The moments of the filled rows, and the ``hidden`` scatter: the filled cells' conditional covariances, summed."""

    moments: Moments
    hidden: Matrix

    @classmethod
    def of(cls, mean: Vector, precision: Matrix | None, block: Block) -> _EStep:
        """Take EM's expectation step. The moments are those of the rows less ``mean``."""
        empty, hidden = np.isnan(block.values), None
        deviations = np.where(empty, 0.0, subtract_exactly(block.values, mean)).astype(FLOAT64, copy=False)
        if precision is not None:
            hidden = condition(deviations, empty, precision, _weights(block))
        moments = block_moments(block.holding(deviations))
        return cls(moments, np.zeros_like(moments.scatter) if hidden is None else hidden)

    def __add__(self, other: _EStep) -> _EStep:
        return _EStep(self.moments + other.moments, self.hidden + other.hidden)


def _weights(block: Block) -> Vector:
    return np.ones(len(block)) if block.weights is None else block.weights


def _ridge(residuals: Vector, seen: _ObservedCells) -> Vector:
    """Return what is added to the diagonal of the correlations, so that EM does not overfit few rows.

    ``residuals`` are the shares of the columns' variances that the other columns fail to predict, by
    cross-validation. A ridge in step with them neither swamps slight noise nor blurs an exact dependence.
    """
    width = len(residuals)
    # Filled cells are free parameters that cross-validation has not counted, so the residuals are too small.
    corrected = residuals / (1 - seen.share_empty.mean()) ** _SEEN_POWER
    # A large ridge makes large residuals by itself. Raising those as much would hold EM at the columns' means.
    corrected = np.minimum(corrected, np.clip(2 * residuals, _LARGE_RESIDUAL, 1))
    return min(width / max(seen.count, seen.height), 1.0) ** 2 * corrected + _LEAST_RIDGE * width


def _has_converged(moved: float, variances: Vector, previous: Vector) -> bool:
    return moved < _EM_TOLERANCE and bool(np.abs(variances / previous - 1).max() < _RELATIVE_TOLERANCE)


def _warn_unconverged() -> None:
    warnings.warn(f"EM had not settled after {_MAX_EM_PASSES} passes: too many cells are empty.", IsotropeWarning, 3)


def _em(source: Source, missing_values: MissingValues, seen: _ObservedCells) -> tuple[MissingValues, Matrix, Vector]:
    """Fit a Gaussian to the observed cells. Return it, the filled cells' conditional scatter, and its variances."""
    width, mean, precision = source.schema.width, np.asarray(missing_values.mean), None
    require_room(8 * width**2, f"EM on {width:,} columns", f"Use {option('missing', 'mean')}.")
    parts, previous = Prepared(source, lambda block: block), np.zeros((width, width))
    # Where there are enough complete rows, they show any exact dependence at once, and need no ridge.
    start = Prepared(source, MissingValues("drop").impute) if seen.complete > width + 1 else parts
    last_step = None
    for step in range(_MAX_EM_PASSES):
        expected = (parts if step else start).reduce(partial(_EStep.of, mean, precision), width**2)
        moments = expected.moments
        varying, height = moments.sum_of_squares > 0, max(moments.count, moments.centre.rows)
        # A constant column stays constant: it is filled with its value, and says nothing about the others.
        hidden = expected.hidden * np.outer(varying, varying)
        covariance = (moments.scatter + hidden) / moments.count
        std = np.sqrt(np.where(varying, covariance.diagonal(), 1.0))
        units = np.outer(std, std)
        updated = mean + moments.mean
        moved = max(np.abs((covariance - previous) / units).max(), np.abs((updated - mean) / std).max())

        # Column j of ``rows @ inverse``, over ``inverse[j, j]``, is what the other columns fail to predict of it.
        inverse = np.eye(width) if precision is None else precision * units
        fitted = inverse @ (moments.scatter / units / moments.count)
        unfitted = max(1 - fitted.trace() / height, 1 / height)
        residuals = np.maximum(np.vecdot(fitted, inverse), 0) / (inverse.diagonal() * unfitted) ** 2
        ridge = _ridge(residuals / (seen.weight / seen.count) * (step > 0 or start is parts), seen)
        root = inverse_root(covariance / units + np.diag(ridge))
        before, inverse = inverse.diagonal(), root.T @ root
        mean, precision, previous = updated, inverse / units, covariance
        if last_step is None and step and _has_converged(moved, inverse.diagonal(), before):
            has_dependence = ridge[varying].min(initial=1) < 2 * _LEAST_RIDGE * width
            last_step = round(step * _OVERRUN) if has_dependence else step
        if step == last_step:
            break
    if last_step is None:
        _warn_unconverged()
    return replace(missing_values, mean=mean, precision=precision), hidden, covariance.diagonal()


def _em_of_wide_rows(
    source: Source, missing_values: MissingValues, seen: _ObservedCells
) -> tuple[MissingValues, Vector, Vector]:
    """Do as `_em` does with n x n matrices, keeping only the diagonal of the hidden scatter.

    For standardised rows Z and a ridge D, the filled cells are at their conditional means exactly when
    ``inv(I + Z inv(D) Zt) Z`` is zero there. That is the same problem for the columns, with an n x n precision.
    """
    width, mean, count = source.schema.width, seen.mean, seen.count
    rows, weights = _distinct_rows(source.whole(), mean)
    empty = np.isnan(rows)
    sqrt_weights, share_seen = np.sqrt(weights / count), seen.weight / count
    columns = np.ascontiguousarray(np.where(empty, 0.0, rows).T * sqrt_weights)
    del rows
    variances = np.vecdot(columns, columns) / share_seen
    std = np.sqrt(np.where(variances > 0, variances, 1.0))
    columns /= std[:, None]
    ridge, previous, moved = np.ones(width), np.full(width, np.inf), np.inf
    # A ridge that fell faster than the fills can follow would lock in their errors. With more gaps they follow slower.
    fall = max(1 - share_seen.mean() ** _SEEN_POWER, 0.5)
    for step in range(_MAX_EM_PASSES + 1):
        shift = columns @ sqrt_weights
        columns -= np.outer(shift, sqrt_weights)
        mean = mean + shift * std
        scaled = columns / np.sqrt(ridge)[:, None]
        root = inverse_root(scaled.T @ scaled + np.eye(len(sqrt_weights)))
        factors = np.matmul(scaled, root.T, out=scaled)
        if _has_converged(moved, ridge, previous):
            break
        if step == _MAX_EM_PASSES:
            _warn_unconverged()
            break
        # The mean is fitted too, so a shift of a whole column is projected out of the precision.
        root -= np.outer(root @ sqrt_weights, sqrt_weights)
        precision = root.T @ root
        # Leave-one-out errors: each cell is predicted without its row, and then corrected for leaving out its column.
        errors = factors @ (root * reciprocal(precision.diagonal()))
        squares = np.vecdot(errors, errors) * ridge / (1 - np.vecdot(factors, factors)) ** 2
        residuals = np.where(variances > 0, squares / share_seen, 1.0)
        # With few rows, some columns are well predicted by chance, and would then take the model over.
        pooled = np.maximum(residuals, np.median(residuals) / 2)
        previous, ridge, before = ridge, np.maximum(_ridge(pooled, seen), ridge * fall), columns.copy()
        condition(columns, empty.T, precision)
        moved = (np.linalg.norm(columns - before, axis=1) / np.minimum(np.sqrt(ridge) * _NOISE_REACH, 1)).max()
    hidden = np.minimum(residuals, 1) * variances * seen.share_empty * count
    scale = 1 / (np.sqrt(ridge) * std)
    return replace(missing_values, mean=mean, precision=scale**2, factors=factors.T * scale), hidden, variances


def _distinct_rows(block: Block, origin: Vector) -> tuple[Matrix, Vector]:
    """Return the rows that have weight, less an origin, with copies merged so that they cannot predict one another."""
    weights = _weights(block)
    rows = np.ascontiguousarray(subtract_exactly(block.read()[weights > 0], origin), FLOAT64)
    _, first, copies = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    return rows[first], np.asarray(np.bincount(copies, weights[weights > 0]), FLOAT64)
