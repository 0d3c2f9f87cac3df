"""The scree plot."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotrope.core.errors import whole_number
from isotrope.plot.canvas import axes_for, lighten
from isotrope.plot.colours import ACCENT, GREY, PALETTE
from isotrope.plot.view import View

# Up to this many components get a bar each. More are one outline on a log axis, which spreads out the first.
BARS = 40


def scree(model: Any, *, n: int | None = None, ax: Any = None) -> Any:
    """Draw each component's share of the variance, and their running total. Those that the model kept are coloured.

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
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    view = View.of(model).ordered
    shares = view.shares()[: None if n is None else whole_number("n", n)]
    numbers, kept, few = np.arange(1, len(shares) + 1), len(view.names), len(shares) <= BARS
    ax = axes_for(ax, (8.0, 4.0))
    lighten(ax)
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
    elif few:
        ax.set_xlim(0.4, len(shares) + 0.6)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        ax.set(xscale="log", xlim=(0.7, len(shares) + 0.5))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.tick_params("x", which="minor", color=GREY, labelbottom=False)
    ax.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
