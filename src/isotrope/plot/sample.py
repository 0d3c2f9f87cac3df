"""One pass over rows of any number, which keeps a seeded sample of their scores with their IDs and labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.compute.device import to_host
from isotrope.core.arrays import FLOAT64, Array, Matrix, Vector
from isotrope.core.errors import InputError, seed_of, whole_number
from isotrope.core.schema import listed
from isotrope.inputs import row_index, source_of
from isotrope.methods.model import Model
from isotrope.plot.colours import SMALL_GROUP, as_text
from isotrope.sources.block import Block
from isotrope.sources.source import RowFunction, Source

# Rows scored at a time: enough to keep the threads busy, and a few megabytes of results.
_BATCH_ROWS = 2**16
# More different labels than this are a quantity or names, and not groups.
_MOST_GROUPS = 200


def smallest(measure: Vector, count: int) -> Array:
    """Return the places of the smallest values, in order, without sorting the others."""
    places = np.argpartition(measure, count)[:count] if count < len(measure) else np.arange(len(measure))
    return places[np.argsort(measure[places], kind="stable")]


def ranks_within(groups: Array) -> Array:
    """Number each group's members from 0, in the order in which they come."""
    order = np.argsort(groups, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return numbers


@dataclass(frozen=True, eq=False)
class Points:
    """Some rows' results. ``keys`` are random: they identify the rows, and the smallest make a uniform sample."""

    values: Matrix
    keys: Vector
    paths: Array
    numbers: Array
    ids: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Any) -> Points:
        return Points(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Points) -> Points:
        return Points(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __or__(self, other: Points) -> Points:
        """Return these rows, followed by those of the others that are not among them."""
        return self + other[~np.isin(other.keys, self.keys)]

    def least(self, measure: Vector, count: int) -> Points:
        """Return the rows that are least by a measure, in its order."""
        return self[smallest(measure, count)]


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """A source, with any labels and IDs that were given beside it."""

    source: Source
    labels: Array | None = None
    ids: Array | None = None
    label_name: str = ""

    @classmethod
    def of(cls, x: Any, labels: Any = None, ids: Any = None, model: Any = None) -> LabelledRows:
        """Open rows as the estimator ``model`` would. A pandas Series is joined to them by its index."""
        source = source_of(x, feature_axis=getattr(model, "feature_axis", None))
        source.order_matters = labels is not None or ids is not None
        index = row_index(x) if source.axes is None or source.axes.feature_axis == 1 else None
        labels, ids = _joined("labels", labels, index, source), _joined("ids", ids, index, source)
        ids = index if ids is None else ids
        name = source.label_name if labels is None else getattr(labels, "name", "")
        rows = cls(source, _column("labels", labels), _column("ids", ids), name if isinstance(name, str) else "")
        if source.n_rows is not None:
            rows._check_lengths(source.n_rows)
        return rows

    def _check_lengths(self, seen: int, finished: bool = True) -> None:
        for name, given in (("labels", self.labels), ("ids", self.ids)):
            if given is not None and (len(given) < seen or (finished and len(given) > seen)):
                count = f"{seen:,}" if finished else "more"
                raise InputError(f"There are {len(given):,} {name}, but X has {count} rows. Give one for each row.")

    def measured(
        self, model: Model[Any], function: RowFunction, width: int, seed: Any
    ) -> Iterator[tuple[Block, Points]]:
        """Yield each block with its results, which are NaN for the rows that the model drops."""
        model.schema.check(self.source.schema)
        draws, start = np.random.default_rng(seed_of(seed)), 0
        for block in (whole[rows] for whole in self.source.blocks() for rows in whole.steps(_BATCH_ROWS)):
            here, start = slice(start, start + len(block)), start + len(block)
            self._check_lengths(start, finished=False)
            values = to_host(self.source.results(block, model.missing_values.guard(function), width, FLOAT64))
            texts = [
                np.broadcast_to(np.asarray(read, object), len(block)) if given is None else given[here]
                for read, given in ((block.path, None), (block.ids, self.ids), (block.labels, self.labels))
            ]
            yield block, Points(values, draws.random(len(block)), texts[0], np.asarray(block.numbers), *texts[1:])
        self._check_lengths(start)


def _joined(name: str, given: Any, index: Any, source: Source) -> Any:
    """Put a Series in the order of the rows' index, or of their IDs in a file. Without either, position decides."""
    if not hasattr(given, "iloc"):
        return given
    is_numbered = np.array_equal(given.index, np.arange(len(given)))
    if index is None and source.id_name and not is_numbered:
        index = [name for block in source.blocks() for name in block.ids or ()]
        given = given.set_axis(given.index.map(str))
    if index is None or given.index.equals(index):
        return given
    if not given.index.is_unique:
        fault = f"repeats {listed(given.index[given.index.duplicated()].unique().tolist())}"
    elif len(absent := np.flatnonzero((places := given.index.get_indexer(index)) < 0)):
        if is_numbered:  # A default index says nothing of which rows are meant.
            return given
        fault = f"lacks {listed([index[row] for row in absent])}"
    else:
        return given.iloc[places]
    raise InputError(f"The index of {name} {fault}. To match them to the rows by position, pass {name}.to_numpy().")


def _column(name: str, given: Any) -> Array | None:
    if given is None:
        return None
    if hasattr(given, "iloc") or hasattr(given, "nlevels"):
        # NumPy would turn pandas' dates into nanoseconds, and its integers with gaps into floats.
        given = given.astype(object) if hasattr(given, "iloc") else given.to_flat_index().astype(object)
    column = np.asarray(to_host(given), object if isinstance(given, list) else None)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise InputError(f"{name} must hold one value for each row; got shape {column.shape}.")
    return column.reshape(-1)


def read_rows(block: Block, rows: Array) -> Block:
    """Read a few rows into the host's memory, in float64."""
    values = np.concatenate([block.read(slice(0)), *(block.read(slice(row, row + 1)) for row in rows.tolist())])
    return block.holding(values.astype(float), rows)


class Sample:
    """Up to ``most`` of the complete rows that it is shown, in a random order so that no label hides another.

    Where that leaves a group with only a few rows, or none, more of its rows follow.
    """

    def __init__(self, rows: LabelledRows, most: int) -> None:
        self.most, self.total, self.dropped = whole_number("max_points", most), 0, 0
        self._labelled = rows.labels is not None or rows.source.label_name is not None
        self._kept: Points | None = None
        self._members: Points | None = None
        self._groups: dict[str, int] = {}

    def add(self, points: Points) -> Points:
        """Consider some rows, and return those of them that are complete."""
        dropped = np.isnan(points.values[:, 0])
        complete = points[~dropped] if dropped.any() else points
        self.total, self.dropped = self.total + len(complete), self.dropped + len(points) - len(complete)
        entering = complete.least(complete.keys, self.most)
        pooled = entering if self._kept is None else self._kept + entering
        self._kept = pooled.least(pooled.keys, self.most)
        if self._labelled and len(self._groups) <= _MOST_GROUPS:
            self._members = self._few_of_each(complete if self._members is None else self._members + complete)
        return complete

    def _few_of_each(self, points: Points) -> Points | None:
        order = np.argsort(points.keys)
        groups = [self._groups.setdefault(as_text(label), len(self._groups)) for label in points.labels[order]]
        return None if len(self._groups) > _MOST_GROUPS else points[order[ranks_within(np.array(groups)) < SMALL_GROUP]]

    @property
    def uniform(self) -> Points:
        if not self._kept:
            raise InputError("There are no complete rows to draw.")
        return self._kept

    @property
    def points(self) -> Points:
        return self.uniform | self._members if self._members else self.uniform

    def note(self) -> str:
        """Say which rows are shown."""
        shown = f"{self.total:,} rows"
        if self.total > self.most:
            shown = f"A random sample of {self.most:,} of {shown}"
        if added := len(self.points) - len(self.uniform):
            shown += f", plus {added:,} from small groups"
        return shown + (f", without {self.dropped:,} that have empty cells" if self.dropped else "")
