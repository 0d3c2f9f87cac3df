"""How many components: the scree plot, and the curve of cross-validation."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotrope.core.arrays import Vector
from isotrope.core.errors import InputError, option, whole_number
from isotrope.plot.canvas import axes_for, legend_above, lighten
from isotrope.plot.colours import ACCENT, GREY, PALETTE, WARNING
from isotrope.plot.view import View

# Up to this many components get a bar each. More are one outline on a log axis, which spreads out the first.
BARS = 40
# The curve of cross-validation is drawn at least this far.
_FEWEST_COUNTS = 10


def scree(model: Any, *, n: int | None = None, ax: Any = None) -> Any:
    """Draw each component's share of the variance, and their running total. Those that the model kept are coloured.

    For a factor model, draw the eigenvalues of the correlations, and those that parallel analysis expects of noise.

    Parameters
    ----------
    model : a fitted estimator
    n : int, optional
        Show only the first so many.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 5))
    >>> ax = iso.plot.scree(iso.PCA(2).fit(X))
    """
    view, first = View.of(model).ordered, slice(None if n is None else whole_number("n", n))
    ax = axes_for(ax, (8.0, 4.0))
    lighten(ax)
    if view.parallel_analysis:
        eigenvalues, thresholds = view.parallel_analysis
        _eigenvalues(ax, eigenvalues[first], thresholds[first], len(view.names))
    else:
        _shares(ax, view.shares()[first], view)
    legend_above(ax)
    return ax


def cross_validation(model: Any, *, ax: Any = None) -> Any:
    """Draw the held-out error against the number of components, and mark the number that was kept.

    Parameters
    ----------
    model : a PCA that was fitted with ``n_components="cv"``
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 8)).cumsum(axis=1)
    >>> ax = iso.plot.cross_validation(iso.PCA("cv").fit(X))
    """
    view = View.of(model)
    if view.principal is None or (errors := view.principal.cv_errors) is None:
        raise InputError(f"Only a PCA that was fitted with {option('n_components', 'cv')} has this curve.")
    ax, kept = axes_for(ax, (8.0, 4.0)), len(view.names)
    lighten(ax)
    # The error soars as the components run out of columns, and would flatten the part that matters.
    errors = errors[: max(3 * kept, _FEWEST_COUNTS) + 1]
    ax.plot(errors, color=GREY, marker="o" if len(errors) <= BARS else "", markersize=4)
    ax.axvline(kept, color=ACCENT, linestyle="--", label=f"kept ({kept:,})")
    ax.set(xlabel="components", ylabel="mean squared error of a held-out cell")
    ax.set_ylim(0, 1.05 * min(errors.max(), 2 * errors[0]) or None)
    ax.locator_params("x", integer=True)
    legend_above(ax)
    return ax


def _eigenvalues(ax: Any, eigenvalues: Vector, thresholds: Vector, kept: int) -> None:
    numbers = np.arange(1, len(eigenvalues) + 1)
    ax.plot(numbers, eigenvalues, color=GREY, marker="o" if len(numbers) <= BARS else "", markersize=4)
    ax.plot(numbers[:kept], eigenvalues[:kept], "o", color=ACCENT, label=f"kept ({kept:,})")
    ax.plot(numbers, thresholds, color=WARNING, linestyle="--", label="parallel analysis (95%)")
    _count_along(ax, len(numbers))
    ax.set(xlabel="factor", ylabel="eigenvalue of the correlations", ylim=(0, None))


def _shares(ax: Any, shares: Vector, view: View) -> None:
    from matplotlib.ticker import PercentFormatter

    numbers, kept, few = np.arange(1, len(shares) + 1), len(view.names), len(shares) <= BARS
    for part, colour, name in ((slice(kept), ACCENT, f"kept ({kept:,})"), (slice(kept, None), GREY, "left out")):
        if len(at := numbers[part]) and few:
            ax.bar(at, shares[part], color=colour, label=name)
        elif len(at):
            ax.stairs(shares[part], np.append(at, at[-1] + 1) - 0.5, fill=True, color=colour, label=name)
    ax.plot(numbers, shares.cumsum(), color=PALETTE[1], marker="o" if few else "", markersize=4, label="running total")
    if kept < len(shares):
        reached = shares[:kept].sum()
        ax.plot([kept, kept], [shares[kept - 1], reached], color=GREY, linestyle=":")
        ax.annotate(f"{reached:.1%}", (kept, reached), (6, -14), textcoords="offset points")
    if view.principal is None and few:
        ax.set_xticks(numbers, view.names[: len(shares)], rotation=90 * (len(shares) > BARS / 3))
    else:
        _count_along(ax, len(shares))
    kind = "component" if view.principal is None else "principal component" + ", before rotation" * (not view.is_ranked)
    ax.set(xlabel=kind, ylabel="share of the variance", ylim=(0, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def _count_along(ax: Any, count: int) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator

    if count <= BARS:
        ax.set_xlim(0.4, count + 0.6)
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    else:
        ax.set(xscale="log", xlim=(0.7, count + 0.5))
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if count < 500 else (1,)))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.tick_params("x", which="minor", color=GREY, labelbottom=False)
