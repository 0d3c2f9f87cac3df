"""Loadings as a reader wants them: the strongest of each component, sorted, with the small ones blank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.summary import TextTable

# The customary cutoff: a correlation under this explains less than a tenth of a column's variance.
_CUTOFF = 0.3
# After a rotation, loadings are what a reader came for, so a summary shows those of even a long questionnaire.
ITEMS_SHOWN, FACTORS_SHOWN = 120, 12


@dataclass(frozen=True, eq=False)
class Loadings:
    """Some of the input's ``columns``, with a row of ``values`` for each.

    ``labels`` and ``stds`` cover all the input's columns. The latter are in the units of the loadings.
    """

    labels: Sequence[str]
    stds: Vector
    columns: Array
    values: Matrix

    @classmethod
    def of(cls, labels: Sequence[str], stds: Vector, values: Matrix) -> Loadings:
        return cls(labels, stds, np.arange(len(values)), values)

    @property
    def names(self) -> list[str]:
        return [self.labels[column] for column in self.columns]

    def _rows(self, rows: Array) -> Loadings:
        return replace(self, columns=self.columns[rows], values=self.values[rows])

    def strongest(self, most: int) -> Loadings:
        """Keep ``most`` columns. The components take turns to pick their strongest, so a weak one is not left out."""
        picks = np.argsort(-np.abs(self.values), axis=0, kind="stable")[:most].ravel()
        first_picked = np.sort(np.unique(picks, return_index=True)[1])
        return self._rows(np.sort(picks[first_picked[:most]]))

    def sorted(self) -> Loadings:
        """Group the columns by the component on which each loads highest, and put the strongest first."""
        sizes = np.abs(self.values)
        return self._rows(np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1), ~sizes.any(axis=1))))

    @property
    def small(self) -> Array:
        """Mark the loadings to leave blank. Those that lead their column or their component show, however weak."""
        sizes = np.abs(self.values)
        leading = (sizes == sizes.max(axis=1, keepdims=True)) | (sizes > sizes.max(axis=0) / 2)
        return (sizes < _CUTOFF * self.stds[self.columns, None]) & ~leading

    def note(self) -> str:
        """Say what is left out."""
        notes = []
        if len(self.columns) < len(self.labels):
            notes.append(f"{len(self.columns):,} of {len(self.labels):,} columns, the strongest of each component")
        if self.small.any():
            unit = "" if np.allclose(self.stds[self.stds > 0], 1) else " of the column's standard deviation"
            notes.append(f"blank: under {_CUTOFF}{unit}")
        return "; ".join(notes)

    def table(self, title: str, header: Sequence[str], style: str, *extras: Vector) -> TextTable:
        """``extras`` hold a value for each of the input's columns, to go on the right."""
        cells = np.column_stack([self.values, *(extra[self.columns] for extra in extras)])
        blank = np.pad(self.small, ((0, 0), (0, len(extras))))
        rows = [
            [name, *("" if hidden else format(value, style) for value, hidden in zip(row, hide, strict=True))]
            for name, row, hide in zip(self.names, cells, blank, strict=True)
        ]
        return TextTable(f"{title} ({note})" if (note := self.note()) else title, ["", *header], rows)
