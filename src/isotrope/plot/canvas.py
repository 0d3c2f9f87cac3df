"""Axes in the package's look, and users' names as plain text. No global setting of matplotlib is touched."""

from __future__ import annotations

from functools import cache
from typing import Any

from isotrope.plot.colours import GREY

_GRID = "#e1e5e9"
# A longer name would squeeze the picture out of its figure.
_NAME_LENGTH = 32
# matplotlib's own font has no Chinese, Japanese or Korean. It falls back on those of these that are installed.
_FALLBACKS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans GB", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)


def axes_for(ax: Any, size: tuple[float, float], is_3d: bool = False) -> Any:
    """Return the caller's axes, new ones that fill the caller's figure, or new ones that pyplot and notebooks show."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained")
    if not hasattr(ax, "add_subplot"):
        return ax
    ax.set_size_inches(size)
    return ax.add_subplot(projection="3d" if is_3d else None)


def legend_above(ax: Any, across: int = 3) -> None:
    """Put the legend where it takes no width from the picture."""
    ax.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=across, frameon=False, columnspacing=1, handlelength=1.4
    )


def lighten(ax: Any) -> None:
    """Let the frame and the grid recede behind the data."""
    if ax.name == "3d":
        for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
            axis.set_pane_color("#fafbfc")
            axis.line.set_color(GREY)
            axis._axinfo["grid"]["color"] = _GRID  # 3-D axes have no public setting for it.
        ax.view_init(elev=16, azim=-142)
        ax.set_box_aspect((1, 1, 0.85), zoom=0.88)  # matplotlib's layout leaves no room for 3-D titles.
        ax.locator_params(nbins=5)
        ax.margins(0)
    else:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.set_axisbelow(True)
    ax.grid(True)
    ax.tick_params(labelsize="small", color=GREY, grid_color=_GRID)


def short(name: str) -> str:
    """Fit a name on one short line."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def literal() -> dict[str, Any]:
    """Return the text properties under which a name such as $x$ is not typeset."""
    from matplotlib import rcParams

    return {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], *_installed_fallbacks()]}


@cache
def _installed_fallbacks() -> list[str]:
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return [family for family in _FALLBACKS if family in installed]
