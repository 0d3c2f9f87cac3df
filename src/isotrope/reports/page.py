"""From a model and its rows to the page, in one pass over the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from isotrope.core import __version__
from isotrope.core.moments import Moments
from isotrope.files.atomic import atomic, check_folder, check_suffix
from isotrope.methods.model import Model
from isotrope.methods.pca import PCAMethod
from isotrope.passes.moments import moments_of
from isotrope.plot import images
from isotrope.plot.curves import TRACES, Window
from isotrope.plot.sample import LabelledRows, Points, Sample, smallest
from isotrope.plot.view import View
from isotrope.reports import sections
from isotrope.reports.outliers import OutlierTracker
from isotrope.sources.source import InMemory, concatenated

# A cloud of this many points still turns smoothly without a graphics card.
MOST_POINTS = 10_000
# The scatter's menus offer this many of the first components.
_SCORES_OFFERED = 6
# Images beside the slider: one line of them.
_EXAMPLES = 10
# A table of correlations has room for this many columns.
_CORRELATED = 12
# A fit to more rows than this has nearly the same outlier limits for those rows as for new ones.
_SMALL_FIT = 100_000
# The fitted rows give back the fit's sums to this relative error. Other rows miss by about 1 / sqrt(n).
_SAME_SUMS = 1e-4


def check_report(path: str | PathLike[str]) -> None:
    check_suffix("report", path, ".html", ".htm")
    check_folder(path)


def write_report(
    view: View,
    rows: LabelledRows,
    path: str | PathLike[str],
    made_by: str,
    training: bool | None,
    seed: Any,
    most: int = MOST_POINTS,
    image_shape: Any = None,
) -> None:
    check_report(path)
    model, source = view.model, rows.source
    model.schema.check(source.schema)
    shape, sample = images.shape_of(image_shape, model.schema, source.schema), Sample(rows, most)
    shown = view.ordered if shape else view.for_scores
    auxiliary = None if view.principal else _auxiliary_pca(view.ordered, rows)
    principal = (auxiliary or view).principal
    advice = sections.advice(view.ordered, principal)
    advised = advice["count"] if advice else 1
    training = auxiliary is not None or (_were_fitted(view, rows) if training is None else training)
    tracker = OutlierTracker(principal, model.missing_values, source, advised, training) if principal else None
    window = Window() if model.result.kind == "ica" and not shape else None
    # The columns whose correlations are shown before whitening, and the outputs whose are shown after it.
    compared = _most_varied(view) if model.result.kind == "whitening" else []
    outputs = compared if view.names == model.schema.labels else list(range(min(len(compared), len(view.names))))

    # Each row gives its scores, then any columns to compare before and after whitening, then T2 and Q.
    scored = min(TRACES if window else _SCORES_OFFERED, len(shown.names))
    parts = [(shown.scorer(range(scored)), scored)]
    if compared:
        parts += [(view.deviations(compared), len(compared)), (view.scorer(outputs), len(outputs))]
    if tracker:
        parts.append((tracker.components.gaussian.distances, 2))
    paths: dict[str, None] = {}
    examples = None
    moments: Moments | None = None
    for block, points in rows.measured(model, *concatenated(*parts), seed):
        complete = sample.add(points)
        if tracker:
            tracker.add(points, block)
        if window:
            window.add(points)
        if compared and len(complete):
            more = moments_of(InMemory.of(complete.values[:, scored:-2]))
            moments = moments + more if moments else more
        if shape and examples is None and len(complete):
            examples = images.examples(model, block, points, _EXAMPLES)
        if block.path:
            paths[str(block.path)] = None

    name: Callable[[Points], list[str]] = partial(sections.row_names, with_path=len(paths) > 1)
    summary, offered = model.summary(), range(min(_SCORES_OFFERED, scored))
    page = _render(
        headline=view.headline,
        facts=summary.facts,
        tables=[table for table in summary.tables if "loadings" not in table.title.lower()],  # Those are shown apart.
        read=sections.what_was_read(rows, sample, list(paths)),
        advice=advice,
        cloud=sections.cloud(shown, offered, sample, tracker, name, rows.label_name),
        on_principal_axes=shown is not view and view.principal is not None,
        traces=window and sections.traces(shown, window.points, scored),
        correlations=moments and sections.correlations(view, moments.correlation(), compared, outputs),
        scree=sections.scree(view.ordered if view.parallel_analysis else auxiliary or view.ordered),
        loadings=None if shape else sections.loadings(shown),
        gallery=shape and examples and sections.gallery(shown, shape, *examples, name),
        outliers=tracker and sections.outliers(tracker, auxiliary or view, sample, name, rows.label_name),
        auxiliary=auxiliary and principal and principal.options,
        made_by=made_by,
    )
    with atomic(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _auxiliary_pca(view: View, rows: LabelledRows) -> View | None:
    """Fit as many principal components as there are factors or sources, for the rules and the outliers."""
    if not rows.source.rereadable or rows.source.estimated_rows <= len(view.names) + 1:
        return None
    options = PCAMethod(len(view.names), scale=getattr(view.model.result.options, "scale", True))
    policy = view.model.missing_values.policy
    return View(Model.fit(options, rows.source, "mean" if policy == "pairwise" else policy))


def _were_fitted(view: View, rows: LabelledRows) -> bool:
    """Say whether the rows have the count of those that were fitted, and their means or, if not centred, squares."""
    model, fitted = view.model, view.model.result.centre.rows
    if not view.principal or not rows.source.rereadable or fitted > _SMALL_FIT:
        return False
    columns, parts = _most_varied(view), []
    for _, points in rows.measured(model, view.deviations(columns), len(columns), 0):
        parts.append(points.values[~np.isnan(points.values[:, 0])])
        if sum(map(len, parts)) > fitted:
            return False
    if sum(map(len, parts)) < fitted:
        return False
    values, squares = np.concatenate(parts), view.principal.spectrum.standardization.sum_of_squares[columns]
    if view.principal.options.center:
        return bool((np.abs(values.sum(axis=0)) <= _SAME_SUMS * np.sqrt(squares * fitted)).all())
    return np.allclose(np.square(values).sum(axis=0), squares, rtol=_SAME_SUMS, atol=0)


def _most_varied(view: View) -> list[int]:
    return sorted(smallest(-view.stds, _CORRELATED).tolist())


def _render(**parts: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__, "templates"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return templates.get_template("page.html").render(parts, version=__version__)
