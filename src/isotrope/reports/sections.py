"""What each part of the page shows, as plain values for the template and its script."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Matrix
from isotrope.methods.counts import component_counts
from isotrope.methods.parallel import parallel_count
from isotrope.methods.pca import PCAResult
from isotrope.plot import curves, images, variances
from isotrope.plot.colours import ACCENT, WARNING, Colouring, as_text
from isotrope.plot.patterns import IMAGES_SHOWN, cell_text, tabulated
from isotrope.plot.sample import LabelledRows, Points, Sample
from isotrope.plot.view import View
from isotrope.reports.outliers import ALPHA, OutlierTracker

Section = dict[str, Any]
RowNamer = Callable[[Points], list[str]]

# Positions keep this many digits of their range: finer than any screen, at a third of the bytes.
_DIGITS = 5
# Longer IDs and labels are cut, so that a column of essays cannot swell the page.
_TEXT_LENGTH = 120
# Enough ordinary rows to show the crowd that the outliers stand apart from.
_CHART_POINTS = 3_000
# The list of column names, which is folded away, stops at this many.
_NAMES_LISTED = 1000
# A picture is drawn twice, for a page and for a phone, so that its text keeps its size. The widths are in inches.
_WIDE, _NARROW, _DPI = 9.6, 3.8, 200
# The rules for how many to keep that are available only if the fit chose its count by them; then all, best first.
_FITTED_RULES = {"cv": "Cross-validation", "mle": "Minka's rule"}
_RULES = (*_FITTED_RULES.values(), "Parallel analysis", "Gavish-Donoho", "80% of the variance")
# The slider's stops, and the longest side of an image. Together they keep colour photographs under 4 MB.
_SLIDER_STEPS, _IMAGE_SIDE = 24, 72


def row_names(points: Points, with_path: bool) -> list[str]:
    places = (f"{path}, row " if with_path else "row " for path in points.paths)
    return [
        _shortened(as_text(name)) or f"{place}{number}"
        for name, place, number in zip(points.ids, places, points.numbers, strict=True)
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else text[:_TEXT_LENGTH] + "…"


def _rounded(values: Array) -> list[float]:
    """Round to what a chart can show."""
    decimals = _DIGITS - math.ceil(math.log10(np.ptp(values) or np.abs(values).max() or 1))
    return [round(value, decimals) for value in values.tolist()]


def what_was_read(rows: LabelledRows, sample: Sample, paths: list[str]) -> Section:
    source, schema = rows.source, rows.source.schema
    names = [_shortened(str(name)) for name in (schema.names or ())[:_NAMES_LISTED]]
    return {
        "files": [Path(path).name for path in paths],
        "rows": sample.total + sample.dropped,
        "width": schema.width,
        "columns": names,
        "image_shape": schema.image_shape,
        "notes": source.notes,
    }


def advice(view: View, principal: PCAResult | None) -> Section | None:
    """Apply the usual rules for how many components to keep, and pick one answer."""
    counts = component_counts(principal) if principal else {}
    if view.parallel_analysis:
        counts["Parallel analysis"] = parallel_count(*view.parallel_analysis)
    if principal and (chosen_by := principal.options.rule) in _FITTED_RULES:
        counts[_FITTED_RULES[chosen_by]] = len(view.names)
    if (rule := next((rule for rule in _RULES if rule in counts), None)) is None:
        return None
    count, shares = max(counts[rule], 1), view.shares() if view.principal else np.empty(0)
    return {
        "rule": rule,
        # The rules look for a few strong components. Whitening and ICA have as much use for the weak ones.
        "applies": view.model.result.kind in ("pca", "factors"),
        "count": count,
        "noun": "factor" if view.model.result.kind == "factors" else "component",
        "share": float(np.sum(shares[:count])) if count <= len(shares) else None,
        "kept": len(view.names),
        "counts": counts,
    }


def cloud(
    view: View, offered: Sequence[int], sample: Sample, tracker: OutlierTracker | None, name: RowNamer, label_name: str
) -> Section:
    listed = tracker.listed() if tracker else sample.points[:0]
    points = sample.points | listed
    colouring = Colouring.of(points.labels)
    return {
        "note": sample.note(),
        "titles": [view.title(index) for index in offered],
        "scores": [_rounded(points.values[:, index]) for index in offered],
        "rows": points.numbers.tolist() if len(offered) == 1 else None,
        "ids": name(points),
        "labels": list(map(_shortened, colouring.texts)),
        "label_name": label_name,
        "groups": colouring.groups.tolist(),
        "names": list(map(_shortened, colouring.names)),
        "colours": colouring.colours,
        "markers": colouring.markers,
        "rare": np.flatnonzero(colouring.rare).tolist(),
        "ringed": np.flatnonzero(np.isin(points.keys, listed.keys)).tolist(),
        "scale": colouring.scale and [f"{end:.5g}" for end in colouring.scale],
    }


def _picture(draw: Callable[[Any, bool], Any], height: float) -> list[str]:
    """Return a wide and a narrow version of what ``draw(ax, narrow)`` draws."""
    from matplotlib.figure import Figure

    uris = []
    for width in (_WIDE, _NARROW):
        figure = Figure((width, height), layout="constrained")
        draw(figure.add_subplot(), width == _NARROW)
        uris.append(_data_uri(partial(figure.savefig, dpi=_DPI)))
    return uris


def scree(view: View) -> Section:
    validated = view.principal is not None and view.principal.cv_errors is not None
    return {
        "picture": _picture(lambda ax, _: variances.scree(view.model, ax=ax), 3.0),
        "parallel_analysis": view.parallel_analysis is not None,
        "errors": validated and _picture(lambda ax, _: variances.cross_validation(view.model, ax=ax), 3.4),
    }


def traces(view: View, points: Points, count: int) -> Section:
    def draw(ax: Any, narrow: bool) -> None:
        curves.draw_traces(view, points[: curves.TRACE_ROWS // 3] if narrow else points, count, ax)

    return {"picture": _picture(draw, curves.traces_height(count)), "count": count, "of": len(view.names)}


def _heat_map(titles: list[str], names: list[str], values: Matrix, blank: Array, largest: float) -> Section:
    """Return a table whose cells are coloured by their share of ``largest``."""
    texts = np.where(blank, "", [[cell_text(value, largest) for value in row] for row in values.tolist()])
    cells = np.dstack([texts.astype(object), np.nan_to_num(values / largest).astype(object)]).tolist()
    return {
        "titles": list(map(_shortened, titles)),
        "rows": list(zip(map(_shortened, names), cells, strict=True)),
        "letters": max(4, *map(len, texts.ravel())),
    }


def loadings(view: View) -> Section:
    chosen, found = tabulated(view)
    largest = float(np.abs(found.values).max()) or 1.0
    table = _heat_map(list(map(view.title, chosen)), found.names, found.values, found.small, largest)
    if (communalities := getattr(view.model.result, "communalities", None)) is not None:
        table["titles"].append("h²")
        for (_, cells), column in zip(table["rows"], found.columns, strict=True):
            cells.append((f"{communalities[column]:.2f}", 0))
    return {
        "table": table,
        "shown": len(chosen),
        "communalities": communalities is not None,
        "note": found.note(),
        "of": len(view.names),
        "curves": curves.are_curves(view) and _picture(lambda ax, _: curves.draw_curves(view, None, ax), 3.6),
    }


def correlations(view: View, joint: Matrix, columns: list[int], outputs: list[int]) -> list[Section]:
    """Split the correlations of some input columns, followed by some outputs, into a table for each."""
    labels, split = view.model.schema.labels, len(columns)
    tables = []
    for names, values in (
        ([labels[column] for column in columns], joint[:split, :split]),
        ([view.names[output] for output in outputs], joint[split:, split:]),
    ):
        numbers = [str(number + 1) for number in range(len(names))]
        numbered = [f"{number}. {name}" for number, name in zip(numbers, names, strict=True)]
        tables.append(_heat_map(numbers, numbered, values, np.isnan(values), 1.0))
    return tables


def gallery(view: View, shape: images.Shape, originals: Matrix, points: Points, name: RowNamer) -> Section:
    chosen, counts = range(min(IMAGES_SHOWN, len(view.names))), view.steps(_SLIDER_STEPS)
    shares = (view.shares() if view.is_ranked else view.model.result.shares).cumsum()[np.subtract(counts, 1)]
    patterns = _thumbnails(images.signed(view.patterns(chosen), shape))
    captions = [_shortened(as_text(label)) or row for label, row in zip(points.labels, name(points), strict=True)]
    return {
        "patterns": list(zip(map(view.title, chosen), patterns, strict=True)),
        "originals": list(zip(captions, _thumbnails(images.photos(originals, originals, shape)), strict=True)),
        "steps": [
            {
                "text": f"k = {count:,}: {share:.1%} of the variance",
                "images": _thumbnails(images.photos(rebuilt, originals, shape)),
            }
            for count, share, rebuilt in zip(counts, shares, view.rebuilt(originals, counts), strict=True)
        ],
    }


def _thumbnails(tiles: Array) -> list[str]:
    from matplotlib.image import imsave

    step = math.ceil(max(tiles.shape[1:3]) / _IMAGE_SIDE)
    return [_data_uri(partial(imsave, arr=tile.copy(), origin="upper")) for tile in tiles[:, ::step, ::step]]


def _data_uri(save: Callable[..., Any]) -> str:
    """Return the PNG that ``save`` writes, as a data URI."""
    save(png := io.BytesIO(), format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def outliers(tracker: OutlierTracker, view: View, sample: Sample, name: RowNamer, label_name: str) -> Section:
    """Describe the tracker's findings. ``view`` is of the fit that judged the rows."""
    limits, points = tracker.limits, tracker.furthest() | sample.uniform[:_CHART_POINTS]
    t2, q = points.values[:, -2:].T
    # Where the components span the rows, Q holds only rounding, and says nothing unless a row leaves that span.
    has_q = bool(tracker.components.spectrum.noise_variance or tracker.counts[1])
    names, labels = name(points), [_shortened(as_text(label)) for label in points.labels]
    measures = [("T²", t2, limits.t2_limit), *[("Q", q, limits.q_limit)] * has_q]
    axes = measures if has_q else [("row", points.numbers, math.inf), *measures]
    columns, means, stds = view.model.schema.labels, view.model.result.centre.mean, view.stds
    centred = tracker.components.options.center

    def reason(column: int, value: float) -> tuple[str, str]:
        distance = f" ({(value - means[column]) / stds[column]:+z.1f} sd)" if centred and stds[column] else ""
        return _shortened(columns[column]), f"{value:.6g}{distance}"

    return {
        "alpha": ALPHA,
        "total": sample.total,
        "components": len(tracker.components.gaussian.variances),
        "training": tracker.training,
        "reduced": tracker.reduced,
        "counts": dict(zip(("t2", "q", "either"), tracker.counts.tolist(), strict=True)),
        "limits": [(title, f"{limit:.4g}" if math.isfinite(limit) else "none") for title, _, limit in measures],
        "label_name": (label_name or "label") if any(labels) else None,
        # The furthest rows come first, and so these are the listed ones.
        "rows": [
            {
                "name": names[row],
                "label": labels[row],
                "distances": [(f"{values[row]:.4g}", values[row] > limit) for _, values, limit in measures],
                "reasons": [reason(*found) for found in reasons],
            }
            for row, reasons in enumerate(tracker.reasons())
        ],
        "has_q": has_q,
        "chart": {
            "titles": [title for title, _, _ in axes],
            "columns": [_rounded(values) for _, values, _ in axes],
            "limits": [limit if math.isfinite(limit) else None for _, _, limit in axes],
            "flagged": (tracker.excess(points) > 1).astype(int).tolist(),
            "colours": [ACCENT, WARNING],
            "ids": names,
            "labels": labels,
        },
    }
