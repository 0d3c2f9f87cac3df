"""``--loadings``, ``--plot`` and ``--report``."""

from __future__ import annotations

import shlex
import sys
import warnings
from typing import TYPE_CHECKING, Any

from isotrope.cli.console import note
from isotrope.core.errors import InputError
from isotrope.core.schema import listed
from isotrope.files.atomic import atomic, check_suffix
from isotrope.files.dataset import Dataset
from isotrope.files.writers import check_writable, write_rows
from isotrope.methods.model import Model
from isotrope.sources.block import Block

if TYPE_CHECKING:
    from isotrope.plot.view import View

# Sharp on a high-density screen, and about a megabyte at most.
_DPI = 160
# The plots that need no rows, and the functions that draw them.
_OF_THE_MODEL = {"scree": "scree", "cv": "cross_validation", "loadings": "components"}


def needs_rows(given: dict[str, Any]) -> bool:
    return bool(given["report"]) or any(kind not in _OF_THE_MODEL for kind, _ in given["plot"])


def check_pictures(given: dict[str, Any]) -> None:
    if given["loadings"] == "-" and (given["output"] == "-" or given["as_json"]):
        raise InputError("Something else is also written to standard output. Give --loadings a file.")
    if given["loadings"] is not None:
        check_writable(given["loadings"])
    for _, path in given["plot"]:
        check_suffix("plot", path, ".png", ".svg", ".pdf", ".jpg", ".jpeg")
    if given["report"] is not None:
        from isotrope.reports.page import check_report

        check_report(given["report"])


def write_pictures(model: Model[Any], files: Dataset, given: dict[str, Any]) -> None:
    if not (given["loadings"] or given["plot"] or given["report"]):
        return
    from isotrope.plot.sample import LabelledRows
    from isotrope.plot.view import View

    view, seed = View(model), given.get("random_state", 0)
    if given["loadings"]:
        names = view.for_scores.names
        loadings = view.for_scores.loadings(range(len(names)))
        write_rows(given["loadings"], [Block.of(loadings.values, loadings.names)], names, "column")
    for kind, path in given["plot"]:
        with atomic(path) as temporary, warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            figure = _draw(kind, view, files, given["plot_axes"], seed).figure
            figure.savefig(temporary, dpi=_DPI, bbox_inches="tight", pad_inches=0.25)
        if any("Glyph" in str(warning.message) for warning in raised):
            note(f"No installed font has all the letters in {path}. Install one that does, such as Noto Sans CJK.")
    if given["report"]:
        from isotrope.reports.page import write_report

        command = shlex.join(["isotrope", *sys.argv[1:]])
        write_report(view, LabelledRows.of(files), given["report"], command, training=True, seed=seed)


def _draw(kind: str, view: View, files: Dataset, axes: tuple[str, ...], seed: int) -> Any:
    from matplotlib.figure import Figure  # Unlike pyplot's, this figure needs no backend and no display.

    from isotrope import plot

    figure, model = Figure(dpi=_DPI, layout="constrained"), view.model
    if kind in _OF_THE_MODEL:
        return getattr(plot, _OF_THE_MODEL[kind])(model, ax=figure)
    if kind in ("traces", "reconstruction"):
        return getattr(plot, kind)(model, files, ax=figure)
    names, most = (view.ordered if kind == "biplot" else view.for_scores).names, 3 if kind == "scatter" else 2
    if len(axes) > most or not set(axes) <= set(names):
        raise InputError(f"For a {kind}, --plot-axes takes up to {most} of {listed(names)}; got {listed(axes)}.")
    chosen = list(map(names.index, axes or names[:most]))
    draw = plot.biplot if kind == "biplot" else plot.scatter
    ax = draw(model, files, components=chosen, random_state=seed, ax=figure)
    if solid := ax.name == "3d":
        ax.set_box_aspect(None)  # Full size, since the file grows to hold the titles.
    if kind == "scatter":
        ax.set_title(view.headline, size="x-large", y=0.96 if solid else 1.0, pad=10)
    return ax
