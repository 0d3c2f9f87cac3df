"""What the components look like in the input's own terms, and the rows that they rebuild."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Matrix
from isotrope.core.errors import InputError, whole_number
from isotrope.core.loadings import Loadings
from isotrope.core.schema import Schema
from isotrope.plot import images
from isotrope.plot.canvas import axes_for, lighten, literal, short
from isotrope.plot.colours import INK, PALETTE
from isotrope.plot.curves import are_curves, column_positions, draw_curves, label_columns, named_positions
from isotrope.plot.sample import LabelledRows
from isotrope.plot.view import NAMED_COLUMNS, View

# Images in a line of the grid, each about an inch wide.
_TILES_ACROSS = 8
# Components that are shown unless the caller says: three lines of images, or the columns of a table.
IMAGES_SHOWN, _PRINCIPAL_SHOWN, _OTHERS_SHOWN = 24, 8, 16
# A table of loadings has room for this many columns, or for this many from each component if that is more.
_COLUMNS_SHOWN, _COLUMNS_EACH = 60, 10


def components(
    model: Any, *, n: int | None = None, image_shape: Any = None, curves: bool | None = None, ax: Any = None
) -> Any:
    """Draw the first ``n`` components: as images, as curves over the columns, or as a sorted table of loadings.

    Parameters
    ----------
    model : a fitted estimator
    n : int, optional
    image_shape : tuple or "square", optional
        (height, width), or that with 3 colours first or last. A model fitted on a file of images knows its own.
    curves : bool, optional
        By default, loadings are curves where the columns run along wavelengths or time.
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
    wanted = None if n is None else whole_number("n", n)
    if shape is None and (curves or (curves is None and are_curves(view))):
        return draw_curves(view, wanted, ax)
    if shape is None:
        return _table(view, *tabulated(view, wanted), ax)
    chosen = range(min(wanted or IMAGES_SHOWN, len(view.names)))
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
    view, rows = View.of(model).ordered, LabelledRows.of(X, model=model)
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
        return _lines(versions, names, view.model.schema, ax)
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


def tabulated(view: View, count: int | None = None) -> tuple[range, Loadings]:
    """Choose what a table of loadings shows. Late principal components are noise, but every factor was asked for."""
    chosen = range(min(count or (_PRINCIPAL_SHOWN if view.is_ranked else _OTHERS_SHOWN), len(view.names)))
    return chosen, view.loadings(chosen).strongest(max(_COLUMNS_SHOWN, _COLUMNS_EACH * len(chosen))).sorted()


def _table(view: View, chosen: Sequence[int], loadings: Loadings, ax: Any) -> Any:
    values, names = loadings.values, loadings.names
    ax = axes_for(ax, (0.85 * len(chosen) + 3, min(0.32 * len(names), 0.17 * len(names) + 3) + 1.4))
    largest = np.abs(values).max() or 1.0
    cells = ax.imshow(values, cmap="RdBu_r", vmin=-largest, vmax=largest, aspect="auto")
    for row, column in np.argwhere(~loadings.small):
        colour = "white" if abs(value := values[row, column]) > 0.6 * largest else INK
        ax.text(column, row, cell_text(value, largest), ha="center", va="center", size="small", color=colour)
    ax.set_xticks(chosen, [view.title(index).replace(" ", "\n") for index in chosen])
    ax.set_yticks(range(len(names)), list(map(short, names)), **literal())
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    ax.figure.colorbar(cells, ax=ax, label="loading", shrink=min(1, 20 / len(names))).outline.set_visible(False)
    ax.set_title(loadings.note().replace("; ", "\n"), loc="left", size="small", color="grey")
    return ax


def cell_text(value: float, largest: float) -> str:
    """Write a loading in a few characters: with two decimals where all are near the scale of correlations."""
    return f"{value:z.2f}" if 0.1 < largest < 100 else f"{value:z.3g}"


def _lines(versions: list[Matrix], names: list[str], schema: Schema, ax: Any) -> Any:
    ax = axes_for(ax, (7.5, 4.2))
    lighten(ax)
    few = schema.width <= NAMED_COLUMNS and named_positions(schema) is None
    for index, (rows, name) in enumerate(zip(versions, names, strict=True)):
        style = {"color": PALETTE[(index - 1) % len(PALETTE)]} if index else {"color": INK, "ls": "--", "zorder": 3}
        ax.plot(column_positions(schema), rows.T, marker="o" if few else "", markersize=4, **style)[0].set_label(name)
    label_columns(ax, schema)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
