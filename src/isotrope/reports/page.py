"""From a model and its rows to the page, in one pass over the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

from isotrope.core import __version__
from isotrope.core.errors import whole_number
from isotrope.files.atomic import atomic, check_folder
from isotrope.methods.counts import counts_table
from isotrope.methods.model import Model
from isotrope.methods.pca import PCAMethod
from isotrope.plot import images
from isotrope.plot.sample import LabelledRows, Points, Sample
from isotrope.plot.suffixes import check_suffix
from isotrope.plot.view import View
from isotrope.reports import sections
from isotrope.reports.unusual import Unusual
from isotrope.sources.block import Block
from isotrope.sources.source import RowFunction

# A cloud of this many points still turns smoothly without a graphics card.
MOST_POINTS = 10_000
# The scatter's menus offer this many of the first components.
_SCORES_OFFERED = 6
# Images beside the slider: one line of them.
_EXAMPLES = 10


def write_report(
    view: View,
    rows: LabelledRows,
    path: str | PathLike[str],
    made_by: str,
    training: bool,
    seed: Any,
    most: int = MOST_POINTS,
    image_shape: Any = None,
) -> None:
    check_suffix("report", path)
    check_folder(path)
    model, shown, source = view.model, view.for_scores, rows.source
    model.schema.check(source.schema)
    shape = images.shape_of(image_shape, model.schema, source.schema)
    sample, offered = Sample(whole_number("max_points", most)), range(min(_SCORES_OFFERED, len(shown.names)))
    stand_in = None if view.principal else _stand_in(view.ordered, rows)
    principal = (stand_in or view).principal
    unusual = principal and Unusual(principal, training or stand_in is not None)

    function, width = shown.scorer(offered), len(offered)
    if principal:
        function, width = partial(_with_distances, function, principal.gaussian.distances), width + 2
    paths: dict[str, None] = {}
    examples = None
    for block, points in rows.measured(model, function, width, seed):
        complete = sample.add(points)
        if unusual:
            unusual.add(complete)
        if shape and examples is None and len(complete):
            examples = images.examples(model, block, points, _EXAMPLES)
        paths[str(block.path)] = None

    name: Callable[[Points], list[str]] = partial(sections.row_names, with_path=len(paths) > 1)
    summary = model.summary()
    page = _render(
        headline=view.headline,
        facts=summary.facts,
        tables=[*summary.tables, *([counts_table(principal)] if principal else [])],
        read=sections.what_was_read(rows, sample, list(paths)),
        cloud=sections.cloud(shown, offered, sample, name, rows.label_name),
        turned=shown is not view and view.principal is not None,
        scree=sections.scree(stand_in or view.ordered),
        loadings=None if shape else sections.loadings(view.ordered),
        gallery=shape and examples and sections.gallery(view.ordered, shape, *examples, name),
        outliers=unusual and sections.outliers(unusual, sample, name, rows.label_name),
        stand_in=stand_in and principal and principal.options,
        made_by=made_by,
    )
    with atomic(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _stand_in(view: View, rows: LabelledRows) -> View | None:
    """Fit as many principal components as there are factors or sources, for the scree plot and the outliers."""
    if not rows.source.rereadable or rows.source.estimated_rows <= len(view.names) + 1:
        return None
    options = PCAMethod(len(view.names), scale=getattr(view.model.result.options, "scale", True))
    return View(Model.fit(options, rows.source, view.model.missing_values.policy))


def _with_distances(scores: RowFunction, distances: RowFunction, block: Block, out: Any) -> None:
    scores(block, out[:, :-2])
    distances(block, out[:, -2:])


def _render(**parts: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__, "templates"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return templates.get_template("page.html").render(parts, version=__version__)
