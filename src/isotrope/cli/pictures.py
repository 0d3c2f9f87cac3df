"""``--plot`` and ``--report``."""

from __future__ import annotations

import shlex
import sys
import warnings
from typing import Any

from isotrope.cli.console import note
from isotrope.files.atomic import atomic
from isotrope.files.dataset import Dataset
from isotrope.methods.model import Model

# Sharp on a high-density screen, and about a megabyte at most.
_DPI = 160


def check_pictures(given: dict[str, Any]) -> None:
    for kind in ("plot", "report"):
        if given[kind] is not None:
            from isotrope.plot.suffixes import check_suffix

            check_suffix(kind, given[kind])


def write_pictures(model: Model[Any], files: Dataset, given: dict[str, Any]) -> None:
    seed = given.get("random_state", 0)
    if given["plot"]:
        _write_plot(model, files, given["plot"], seed)
    if given["report"]:
        from isotrope.plot.sample import LabelledRows
        from isotrope.plot.view import View
        from isotrope.reports.page import write_report

        command = shlex.join(["isotrope", *sys.argv[1:]])
        write_report(View(model), LabelledRows.of(files), given["report"], command, training=True, seed=seed)


def _write_plot(model: Model[Any], files: Dataset, path: str, seed: int) -> None:
    from matplotlib.figure import Figure  # Unlike pyplot's, this figure needs no backend and no display.

    from isotrope.plot.clouds import FIGURE_SIZE, scatter
    from isotrope.plot.view import View

    figure, view = Figure(FIGURE_SIZE, _DPI, layout="constrained"), View(model)
    solid = len(view.for_scores.names) > 2
    ax = scatter(model, files, random_state=seed, ax=figure.add_subplot(projection="3d" if solid else None))
    if solid:
        ax.set_box_aspect(None)  # Full size, since the file grows to hold the titles.
    ax.set_title(view.headline, size="x-large", y=0.96 if solid else 1.0, pad=10)
    with atomic(path) as temporary, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        figure.savefig(temporary, dpi=_DPI, bbox_inches="tight", pad_inches=0.25)
    if any("Glyph" in str(warning.message) for warning in raised):
        note(f"No installed font has all the letters in {path}. Install one that does, such as Noto Sans CJK.")
