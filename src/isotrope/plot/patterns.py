"""What the components look like in the input's own terms, and the rows that they rebuild."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Matrix
from isotrope.core.errors import InputError, whole_number
from isotrope.plot import images
from isotrope.plot.canvas import axes_for, lighten, literal, short
from isotrope.plot.colours import INK, PALETTE
from isotrope.plot.sample import LabelledRows
from isotrope.plot.view import NAMED_COLUMNS, View

# Images in a line of the grid, each about an inch wide.
_TILES_ACROSS = 8
# Components that are shown unless the caller says: three lines of images, or the columns of a table.
IMAGES_SHOWN, LOADINGS_SHOWN = 24, 8


def components(model: Any, *, n: int | None = None, image_shape: Any = None, ax: Any = None) -> Any:
    """Draw the first ``n`` components: as images if the rows are images, and otherwise as a table of loadings.

    Parameters
    ----------
    model : a fitted estimator
    n : int, optional
    image_shape : tuple or "square", optional
        (height, width), or that with 3 colours first or last. A model fitted on a file of images knows its own.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 16))
    >>> ax = iso.plot.components(iso.PCA(4).fit(X), image_shape=(4, 4))
    """
    view = View.of(model).ordered
    shape = images.shape_of(image_shape, view.model.schema)
    count = whole_number("n", n) if n is not None else IMAGES_SHOWN if shape else LOADINGS_SHOWN
    chosen = range(min(count, len(view.names)))
    if shape is None:
        return _loadings(view, chosen, ax)
    tiles, across = images.signed(view.patterns(chosen), shape), min(len(chosen), _TILES_ACROSS)
    ax, corners = _grid(tiles, across, 0.3, ax)
    for index, (left, top) in enumerate(corners):
        ax.text(left + tiles.shape[2] / 2, top, view.title(index), ha="center", va="bottom", size="small")
    return ax


def reconstruction(
    model: Any, X: Any, k: Any = None, *, n: int | None = None, image_shape: Any = None, ax: Any = None
) -> Any:
    """Draw the first ``n`` complete rows of ``X``, and the same rebuilt from each count of components in ``k``.

    Images (see `components`) make a grid, 8 across by default. Other rows are lines over the columns, 1 by default.

    Parameters
    ----------
    model, X, ax
        As for `scatter`.
    k : int or sequence of int, optional
    n : int, optional
    image_shape : tuple or "square", optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 16))
    >>> ax = iso.plot.reconstruction(iso.PCA(8).fit(X), X, k=[2, 8], image_shape="square")
    """
    view, rows = View.of(model).ordered, LabelledRows.of(X)
    shape = images.shape_of(image_shape, view.model.schema, rows.source.schema)
    given = view.steps(5) if k is None else k if np.iterable(k) else [k]
    counts = [whole_number("k", count, 1, len(view.names)) for count in given]
    wanted = whole_number("n", n) if n is not None else _TILES_ACROSS if shape else 1
    originals = np.empty((0, view.model.schema.width))
    for block, points in rows.measured(view.model, view.scorer([0]), 1, 0):
        originals = np.vstack([originals, images.examples(view.model, block, points, wanted - len(originals))[0]])
        if len(originals) == wanted:
            break
    if not len(originals):
        raise InputError("There are no complete rows to draw.")
    versions, names = [originals, *view.rebuilt(originals, counts)], ["original", *(f"k = {k:,}" for k in counts)]
    if shape is None:
        return _lines(versions, names, view.model.schema.labels, ax)
    tiles = images.photos(np.vstack(versions), originals, shape)
    ax, corners = _grid(tiles, len(originals), 0.06, ax)
    ax.set_yticks([top + tiles.shape[1] / 2 for _, top in corners[:: len(originals)]], names)
    return ax


def _grid(tiles: Array, across: int, headroom: float, ax: Any) -> tuple[Any, list[tuple[float, float]]]:
    """Lay images out on one pair of axes, and return the top left corner of each."""
    count, height, width, _ = tiles.shape
    down, step_x, step_y = math.ceil(count / across), width * 1.06, height + headroom * width
    ax = axes_for(ax, (1.1 * across + 1.4, min(1.1 * down * step_y / step_x + 0.2, 20)))
    corners = [(index % across * step_x, index // across * step_y) for index in range(count)]
    for tile, (left, top) in zip(tiles, corners, strict=True):
        ax.imshow(tile, extent=(left, left + width, top + height, top), interpolation="nearest")
    ax.set(xlim=(0, across * step_x), ylim=(corners[-1][1] + height, height - step_y), xticks=[], yticks=[])
    ax.set_frame_on(False)
    ax.tick_params(length=0)
    return ax, corners


def _loadings(view: View, chosen: Sequence[int], ax: Any) -> Any:
    names, loadings = view.loadings(chosen, NAMED_COLUMNS)
    ax = axes_for(ax, (0.85 * len(chosen) + 3, 0.32 * len(names) + 1.4))
    largest = np.abs(loadings).max() or 1.0
    cells = ax.imshow(loadings, cmap="RdBu_r", vmin=-largest, vmax=largest, aspect="auto")
    for (row, column), value in np.ndenumerate(loadings):
        colour = "white" if abs(value) > 0.6 * largest else INK
        ax.text(column, row, cell_text(value, largest), ha="center", va="center", size="small", color=colour)
    ax.set_xticks(chosen, [view.title(index).replace(" ", "\n") for index in chosen])
    ax.set_yticks(range(len(names)), list(map(short, names)), **literal())
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    ax.figure.colorbar(cells, ax=ax, label="loading").outline.set_visible(False)
    if len(names) < (width := view.model.schema.width):
        ax.set_title(f"The {len(names)} of {width:,} columns that load highest", loc="left", size="small", color="grey")
    return ax


def cell_text(value: float, largest: float) -> str:
    """Write a loading in a few characters: with two decimals where all are on the scale of correlations."""
    return f"{value:z.2f}" if 0.1 < largest < 10 else f"{value:.3g}"


def _lines(versions: list[Matrix], names: list[str], columns: list[str], ax: Any) -> Any:
    ax = axes_for(ax, (7.5, 4.2))
    lighten(ax)
    few = len(columns) <= NAMED_COLUMNS
    for index, (rows, name) in enumerate(zip(versions, names, strict=True)):
        style = {"color": PALETTE[(index - 1) % len(PALETTE)]} if index else {"color": INK, "ls": "--", "zorder": 3}
        ax.plot(rows.T, marker="o" if few else "", markersize=4, **style)[0].set_label(name)
    if few:
        ax.set_xticks(range(len(columns)), list(map(short, columns)), rotation=30, ha="right", **literal())
    else:
        ax.set_xlabel("column")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
