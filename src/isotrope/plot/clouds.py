"""Rows as points: the scatter of their scores, and the biplot."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from isotrope.core.arrays import Matrix
from isotrope.core.errors import InputError, is_number, whole_number
from isotrope.plot.canvas import axes_for, lighten, literal, short
from isotrope.plot.colours import GREY, INK, Colouring
from isotrope.plot.sample import LabelledRows, Sample
from isotrope.plot.view import View

FIGURE_SIZE = (8.0, 6.4)
# More points than this take seconds to draw, and only cover one another.
MOST_POINTS = 100_000
# Past this many points, an SVG or a PDF holds them as one image.
_VECTOR_POINTS = 5_000
# The longest arrow of a biplot reaches this share of the way to the furthest point.
_ARROW_REACH = 0.8
# About how wide a letter of an arrow's name is, and how tall its line, as shares of the longest arrow.
_LETTER, _LINE = 0.05, 0.09


def scatter(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    components: Any = None,
    max_points: int = MOST_POINTS,
    random_state: Any = 0,
    ax: Any = None,
) -> Any:
    """Draw the rows' scores, coloured by label.

    Parameters
    ----------
    model : a fitted estimator
    X : anything that it can transform
    labels : array of shape (n,), optional
        Groups get a legend, and a quantity gets a colour bar.
    components : int or sequence of int, optional
        How many of the first to draw, up to 3, or which ones, counted from 0. By default, as many as fit.
    max_points : int
        With more rows than this, a sample is drawn, and the picture says so.
    random_state : int
        Seeds that sample.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> ax = iso.plot.scatter(iso.PCA(2).fit(X), X, labels=X[:, 0] > 0)
    """
    view = View.of(model).for_scores
    chosen = _chosen(components, len(view.names), 3 if ax is None or ax.name == "3d" else 2)
    return _cloud(view, LabelledRows.of(X, labels), chosen, max_points, random_state, ax)[0]


def biplot(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    components: Any = (0, 1),
    max_arrows: int = 12,
    max_points: int = MOST_POINTS,
    random_state: Any = 0,
    ax: Any = None,
) -> Any:
    """Draw two scores as `scatter` does, with an arrow for each of the ``max_arrows`` columns that load highest.

    The arrows are the loadings, all stretched alike. The top and right edges give their scale.

    Parameters
    ----------
    model, X, labels, components, max_points, random_state, ax
        As for `scatter`.
    max_arrows : int

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> ax = iso.plot.biplot(iso.PCA(2).fit(X), X)
    """
    view = View.of(model).ordered
    chosen = _chosen(components, len(view.names), 2) if len(view.names) > 1 else []
    if len(chosen) != 2 or (ax is not None and ax.name == "3d"):
        raise InputError("A biplot needs two components, and flat axes.")
    names, loadings = view.loadings(chosen, whole_number("max_arrows", max_arrows))
    ax, scores = _cloud(view, LabelledRows.of(X, labels), chosen, max_points, random_state, ax)
    stretch = (_ARROW_REACH * np.abs(scores).max() or 1.0) / (np.abs(loadings).max() or 1.0)
    tips = loadings * stretch
    lengths = np.array([len(short(name)) + 2 for name in names])
    room = np.outer(np.sign(tips[:, 0]) * lengths, [_LETTER * np.abs(tips).max(), 0])
    ax.update_datalim([(0, 0), *_apart(tips) + room])
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 0, "shrinkB": 0}
    backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
    for name, tip, place in zip(names, tips, _apart(tips), strict=True):
        ax.annotate("", tip, (0, 0), arrowprops=arrow, zorder=2)
        side = "left" if tip[0] >= 0 else "right"
        ax.text(*place, short(name), ha=side, va="center", color=INK, size="small", bbox=backing, **literal())
    scales = (lambda score: score / stretch, lambda loading: loading * stretch)
    for edge in (ax.secondary_xaxis("top", functions=scales), ax.secondary_yaxis("right", functions=scales)):
        edge.tick_params(labelsize="small", colors="grey")
        edge.spines[:].set_color(GREY)
    return ax


def _apart(tips: Matrix) -> Matrix:
    """Place a name just past each tip, moved up where it would cover the one below."""
    line, places = _LINE * np.abs(tips).max(), tips * 1.04
    order = np.argsort(places[:, 1])
    for rank, upper in enumerate(order):
        near = [low for low in order[:rank] if abs(places[low, 0] - places[upper, 0]) < 6 * line]
        places[upper, 1] = max([places[upper, 1], *(places[near, 1] + line)])
    return places


def _chosen(components: Any, available: int, most: int) -> list[int]:
    if components is None:
        return list(range(min(available, most)))
    if is_number(components, Integral):
        return list(range(whole_number("components", components, 1, min(available, most))))
    chosen = list(components) if np.iterable(components) else []
    if not 0 < len(chosen) <= most or not all(is_number(at, Integral) and 0 <= at < available for at in chosen):
        raise InputError(f"components must be up to {most} numbers from 0 to {available - 1}; got {components!r}.")
    return chosen


def _cloud(view: View, rows: LabelledRows, chosen: list[int], most: int, seed: Any, ax: Any) -> tuple[Any, Matrix]:
    sample = Sample(whole_number("max_points", most))
    for _, points in rows.measured(view.model, view.scorer(chosen), len(chosen), seed):
        sample.add(points)
    points, titles = sample.points, [view.title(index) for index in chosen]
    coordinates, colouring = list(points.values.T), Colouring.of(points.labels)
    if len(chosen) == 1:
        coordinates, titles = [points.numbers, *coordinates], ["row", *titles]
    ax = axes_for(ax, FIGURE_SIZE, solid=len(chosen) == 3)
    lighten(ax)
    _dots(ax, coordinates, colouring, rows.label_name)
    for axis, title in zip("xyz", titles, strict=False):
        getattr(ax, f"set_{axis}label")(short(title), labelpad=8, **literal())
    if sample.dropped or sample.total > len(points):
        ax.annotate(sample.note(), (0.01, 0.01), xycoords="axes fraction", va="bottom", size="small", color="grey")
    return ax, points.values


def _dots(ax: Any, coordinates: list[Any], colouring: Colouring, label_name: str) -> None:
    """Draw all the groups as one collection, in which the nearer point is in front whatever its label."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
    from matplotlib.lines import Line2D

    count, colours = len(colouring.groups), to_rgba_array(colouring.colours)
    style = {"s": np.clip(700 / count**0.5, 2, 36), "linewidths": 0, "rasterized": count > _VECTOR_POINTS}
    if ax.name == "3d":
        style["depthshade"] = False
    ax.scatter(*coordinates, c=colours[colouring.groups], alpha=0.85, **style)
    if colouring.scale:
        scale = ScalarMappable(Normalize(*colouring.scale), ListedColormap(colours[:-1]))
        ax.figure.colorbar(scale, ax=ax, shrink=0.6, pad=0.06).set_label(short(label_name), **literal())
    if colouring.names:
        keys = [Line2D([], [], color=colour, marker="o", markersize=8, linestyle="") for colour in colouring.colours]
        beside = 1 if ax.name == "3d" else 1.06  # A biplot has a scale on that edge.
        # The names go in afterwards, since a legend leaves out those that begin with an underscore.
        legend = ax.legend(keys, ["-"] * len(keys), loc="center left", bbox_to_anchor=(beside, 0.5), frameon=False)
        legend.set_title(short(label_name))
        legend.get_title().set(**literal())
        for text, name in zip(legend.get_texts(), colouring.names, strict=True):
            text.set(text=short(name), **literal())
