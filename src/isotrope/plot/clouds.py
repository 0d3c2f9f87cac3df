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

_WIDTH, _HEIGHT = 8.0, 6.4
# More points than this take seconds to draw, and only cover one another.
MOST_POINTS = 100_000
# Past this many points, an SVG or a PDF holds them as one image.
_VECTOR_POINTS = 5_000
# The longest arrow of a biplot reaches this share of the way to the furthest point.
_ARROW_REACH = 0.8
# An arrow's name is tried at these distances from its tip, in points, and in this many directions.
_GAPS, _DIRECTIONS = (3, 12, 22, 34, 48, 64), 16
# A legend runs on into another column after this many names.
_LEGEND_LINES = 25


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
    chosen = _chosen(components, len(view.names), 3 if getattr(ax, "name", "3d") == "3d" else 2)
    return _cloud(view, LabelledRows.of(X, labels, model=model), chosen, max_points, random_state, ax)[0]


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
    """Draw two scores as `scatter` does, with an arrow for the ``max_arrows`` columns that load highest on them.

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
    if len(chosen) != 2 or getattr(ax, "name", "") == "3d":
        raise InputError("A biplot needs two components, and flat axes.")
    loadings = view.loadings(chosen).strongest(whole_number("max_arrows", max_arrows))
    ax, scores = _cloud(view, LabelledRows.of(X, labels, model=model), chosen, max_points, random_state, ax)
    stretch = (_ARROW_REACH * np.abs(scores).max() or 1.0) / (np.abs(loadings.values).max() or 1.0)
    tips = loadings.values * stretch
    ax.update_datalim([(0, 0), *tips / _ARROW_REACH])
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "-|>", "color": INK, "shrinkA": 0, "shrinkB": 0})
    scales = (lambda score: score / stretch, lambda loading: loading * stretch)
    for edge in (ax.secondary_xaxis("top", functions=scales), ax.secondary_yaxis("right", functions=scales)):
        edge.tick_params(labelsize="small", colors="grey")
        edge.spines[:].set_color(GREY)
    _name_arrows(ax, loadings.names, tips)
    return ax


def _name_arrows(ax: Any, names: list[str], tips: Matrix) -> None:
    """Put each name as near its tip as it can go without covering another, an arrow or the frame."""
    style = {"textcoords": "offset points", "ha": "center", "va": "center", "color": INK, "size": "small", "zorder": 4}
    style |= {"bbox": {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}, "in_layout": False}
    texts = [ax.annotate(short(name), tip, (0, 0), **style, **literal()) for name, tip in zip(names, tips, strict=True)]
    ax.figure.draw_without_rendering()  # The sizes of the axes and the names are known only once they are laid out.
    per_pixel = 72 / ax.figure.dpi
    ends, origin = ax.transData.transform(tips) * per_pixel, ax.transData.transform((0, 0)) * per_pixel
    low, high = ax.bbox.get_points() * per_pixel
    # What a name must keep clear of, as boxes: dots along the arrows, and then each name once it is placed.
    centres = np.linspace(np.broadcast_to(origin, ends.shape), ends, 40).reshape(-1, 2)
    halves, penalties = np.ones_like(centres), np.full(len(centres), 6.0)
    gaps, swings = (
        grid.ravel() for grid in np.meshgrid(_GAPS, np.linspace(-np.pi, np.pi, _DIRECTIONS, endpoint=False))
    )
    for at in np.argsort(-np.linalg.norm(tips, axis=1)):
        half = texts[at].get_window_extent().size * per_pixel / 2
        angles = np.arctan2(*tips[at, ::-1]) + swings
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        offsets = gaps[:, None] * directions + half * np.clip(2 * directions, -1, 1)
        places = ends[at] + offsets
        covered = (np.abs(places[:, None] - centres) < half + halves).all(axis=2) @ penalties
        outside = (np.maximum(low - places + half, 0) + np.maximum(places + half - high, 0)).sum(axis=1)
        best = np.argmin(gaps + 4 * np.abs(swings) + covered + 20 * outside)
        texts[at].set_position(offsets[best])
        if gaps[best] > _GAPS[0]:
            line = {"arrowstyle": "-", "color": "grey", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 1}
            ax.annotate("", tips[at], gaps[best] * directions[best], textcoords="offset points", arrowprops=line)
        centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half + 0.5])
        penalties = np.append(penalties, 1000)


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
    sample = Sample(rows, most)
    for _, points in rows.measured(view.model, view.scorer(chosen), len(chosen), seed):
        sample.add(points)
    points, titles = sample.points, [view.title(index) for index in chosen]
    coordinates, colouring = list(points.values.T), Colouring.of(points.labels)
    if len(chosen) == 1:
        coordinates, titles = [points.numbers, *coordinates], ["row", *titles]
    ax = axes_for(ax, (_WIDTH + len(colouring.names) // _LEGEND_LINES, _HEIGHT), is_3d=len(chosen) == 3)
    lighten(ax)
    _dots(ax, coordinates, colouring, rows.label_name)
    for axis, title in zip("xyz", titles, strict=False):
        getattr(ax, f"set_{axis}label")(short(title), labelpad=8, **literal())
    if sample.dropped or sample.total > len(points):
        ax.annotate(sample.note(), (0.01, 0.01), xycoords="axes fraction", va="bottom", size="small", color="grey")
    return ax, points.values


def _dots(ax: Any, coordinates: list[Any], colouring: Colouring, label_name: str) -> None:
    """Draw one collection for each marker, since matplotlib sorts by depth only within one. Small groups go on top."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
    from matplotlib.lines import Line2D

    count, colours = len(colouring.groups), to_rgba_array(colouring.colours)
    markers, rare = np.array(colouring.markers)[colouring.groups], colouring.rare
    crowd = {
        "s": np.clip(700 / count**0.5, 2, 36),
        "linewidths": 0,
        "alpha": 0.85,
        "rasterized": count > _VECTOR_POINTS,
    }
    shading = {"depthshade": False} if (is_3d := ax.name == "3d") else {}
    if is_3d:
        ax.computed_zorder = False
    for layer, style in ((~rare, crowd), (rare, {"s": 36, "linewidths": 0.8, "edgecolors": INK})):
        for marker in np.unique(markers[layer]):
            rows = layer & (markers == marker)
            places = [values[rows] for values in coordinates]
            ax.scatter(*places, c=colours[colouring.groups[rows]], marker=marker, zorder=2, **style, **shading)
    if colouring.scale:
        scale = ScalarMappable(Normalize(*colouring.scale), ListedColormap(colours[:-1]))
        ax.figure.colorbar(scale, ax=ax, shrink=0.6, pad=0.06).set_label(short(label_name), **literal())
    if colouring.names:
        looks = zip(colouring.colours, colouring.markers, strict=True)
        keys = [Line2D([], [], color=colour, marker=marker, markersize=8, linestyle="") for colour, marker in looks]
        beside = 1 if is_3d else 1.06  # A biplot has a scale on that edge.
        layout = {"loc": "center left", "bbox_to_anchor": (beside, 0.5), "ncols": -(-len(keys) // _LEGEND_LINES)}
        if len(keys) > _LEGEND_LINES:
            layout |= {"fontsize": "small", "markerscale": 0.8, "columnspacing": 0.5, "handletextpad": 0.1}
        # The names go in afterwards, since a legend leaves out those that begin with an underscore.
        legend = ax.legend(keys, ["-"] * len(keys), frameon=False, **layout)
        legend.set_title(short(label_name))
        legend.get_title().set(**literal())
        for text, name in zip(legend.get_texts(), colouring.names, strict=True):
            text.set(text=short(name), **literal())
