"""Lines: loadings along the columns, and scores along the rows."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, reciprocal
from isotrope.core.errors import InputError, whole_number
from isotrope.core.schema import Schema
from isotrope.plot.canvas import axes_for, legend_above, lighten, literal, short
from isotrope.plot.colours import GREY, LINES
from isotrope.plot.sample import LabelledRows, Points
from isotrope.plot.view import NAMED_COLUMNS, View

# A name such as 1650, 1650.5 nm or X1650.
_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
# Fewer columns than this read better as a table.
_FEWEST_COLUMNS = 8
# More curves than this hide one another.
_CURVES = 5
# Loadings are smooth if their second differences hold less than this share of their sum of squares. Noise gives
# about 6, and spectra under 0.05.
_ROUGHNESS = 0.1
# A legend over the curves gets one column for so many inches of their axes.
_LEGEND_ENTRY = 1.2
# Traces that fit on a page, and rows that a screen can tell apart.
TRACES, TRACE_ROWS = 20, 1000


def named_positions(schema: Schema) -> Array | None:
    """Return the numbers or dates in the columns' names, if they are monotonic and not just 1, 2, 3 and so on."""
    if schema.width < _FEWEST_COLUMNS:
        return None
    parts, positions = list(map(_NUMBERED.fullmatch, schema.labels)), None
    if len({part and part.group(1, 3) for part in parts}) == 1 and parts[0]:
        positions = np.array([float(part[2]) for part in parts if part])
        if positions[0] in (0, 1) and (np.diff(positions) == 1).all():
            return None
    elif all(re.fullmatch(r"\d{4}-\d\d[-\d T:]*", label) for label in schema.labels):
        with suppress(ValueError):
            positions = np.array(schema.labels, "datetime64[s]")
    if positions is None:
        return None
    steps = np.diff(positions).astype(float)
    return positions if (steps > 0).all() or (steps < 0).all() else None


def column_positions(schema: Schema) -> Array:
    named = named_positions(schema)
    return np.arange(schema.width) if named is None else named


def are_curves(view: View) -> bool:
    """Whether the columns are named by bare numbers or dates in order, or are many, with smooth loadings."""
    schema = view.model.schema
    if named_positions(schema) is not None and not schema.labels[0][0].isalpha():
        return True
    if schema.width <= NAMED_COLUMNS:
        return False
    values = view.loadings(range(min(2, len(view.names)))).values
    return bool(np.sum(np.diff(values, 2, axis=0) ** 2) < _ROUGHNESS * np.sum((values - values.mean(axis=0)) ** 2))


def label_columns(ax: Any, schema: Schema) -> None:
    """Label an axis on which the columns lie at their `column_positions`."""
    from matplotlib.dates import ConciseDateFormatter

    positions = named_positions(schema)
    if positions is None and schema.width <= NAMED_COLUMNS:
        ax.set_xticks(range(schema.width), list(map(short, schema.labels)), rotation=30, ha="right", **literal())
    elif positions is not None and positions.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        unit = "" if positions is None else _NUMBERED.sub(r"\3", schema.labels[0]).strip(" _")
        ax.set_xlabel(short(unit) or "column", **literal())
        ax.xaxis.set_inverted(positions is not None and positions[0] > positions[-1])


def draw_curves(view: View, count: int | None, ax: Any) -> Any:
    schema, chosen = view.model.schema, range(min(count or _CURVES, len(view.names)))
    ax, positions = axes_for(ax, (8.0, 4.2)), column_positions(schema)
    lighten(ax)
    for index, values in enumerate(view.loadings(chosen).values.T):
        ax.plot(positions, values, color=LINES[index % len(LINES)], linewidth=1.3, label=view.title(index))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    ax.set_ylabel("loading")
    ax.margins(x=0)
    label_columns(ax, schema)
    legend_above(ax, max(int(ax.bbox.width / ax.figure.dpi / _LEGEND_ENTRY), 1))
    return ax


def traces(model: Any, X: Any, *, n: int = TRACES, start: int = 0, length: int = TRACE_ROWS, ax: Any = None) -> Any:
    """Draw the first ``n`` scores, such as ICA's sources, one above another along consecutive rows.

    Parameters
    ----------
    model, X, ax
        As for `scatter`.
    n : int
    start, length : int
        The first row to draw, counted from 0, and how many. Each trace is scaled to its own range in them.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> time = np.arange(500)
    >>> X = np.column_stack([np.sin(time / 9), time % 40]) @ [[1, 2], [0.3, 0.1]]
    >>> ax = iso.plot.traces(iso.ICA().fit(X), X)
    """
    view = View.of(model).for_scores
    chosen, window = range(min(whole_number("n", n), len(view.names))), Window(start, length)
    for _, points in LabelledRows.of(X, model=model).measured(view.model, view.scorer(chosen), len(chosen), 0):
        if window.add(points):
            break
    return draw_traces(view, window.points, len(chosen), ax)


class Window:
    """Keeps ``length`` consecutive rows of those that it is shown."""

    def __init__(self, start: int = 0, length: int = TRACE_ROWS) -> None:
        self._start, self._seen = whole_number("start", start, 0), 0
        self._stop = start + whole_number("length", length)
        self._parts: list[Points] = []

    def add(self, points: Points) -> bool:
        """Consider the next rows, and say whether the window is full."""
        if len(rows := np.arange(max(self._start - self._seen, 0), min(self._stop - self._seen, len(points)))):
            self._parts.append(points[rows])
        self._seen += len(points)
        return self._seen >= self._stop

    @property
    def points(self) -> Points:
        if not self._parts:
            raise InputError(f"There is nothing to draw from row {self._start:,}: X has {self._seen:,} rows.")
        return sum(self._parts[1:], self._parts[0])


def draw_traces(view: View, points: Points, count: int, ax: Any) -> Any:
    """Stack the first ``count`` values of some consecutive rows. A dropped row leaves a gap."""
    ax, values = axes_for(ax, (9.0, traces_height(count))), points.values[:, :count]
    lighten(ax)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    heights = 0.9 * (values - (low + high) / 2) * reciprocal(np.nan_to_num(high - low)) - np.arange(count)
    # Each file numbers its own rows, so the count runs on from the first.
    ax.plot(points.numbers[0] + np.arange(len(points)), heights, color=LINES[0], linewidth=0.7)
    ax.set_yticks(-np.arange(count), [short(view.title(index)) for index in range(count)], **literal())
    ax.set(xlabel="row", ylim=(0.4 - count, 0.6), xmargin=0)
    ax.grid(False, axis="y")
    return ax


def traces_height(count: int) -> float:
    return min(0.8 * count, 0.3 * count + 2.5) + 0.7
