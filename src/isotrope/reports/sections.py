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
from isotrope.core.summary import TextTable
from isotrope.plot import images, variances
from isotrope.plot.colours import ACCENT, WARNING, Colouring, as_text
from isotrope.plot.patterns import IMAGES_SHOWN, LOADINGS_SHOWN, cell_text
from isotrope.plot.sample import LabelledRows, Points, Sample
from isotrope.plot.view import NAMED_COLUMNS, View
from isotrope.reports.unusual import ALPHA, Unusual

Section = dict[str, Any]
Namer = Callable[[Points], list[str]]

# Positions keep this many digits of their range: finer than any screen, at a third of the bytes.
_DIGITS = 5
# Longer IDs and labels are cut, so that a column of essays cannot swell the page.
_TEXT_LENGTH = 120
# Enough ordinary rows to show the crowd that the outliers stand apart from.
_CHART_POINTS = 3_000
_OUTLIERS_LISTED = 10
# The page's width, at twice a plain screen's density.
_SCREE_SIZE, _SCREE_DPI = (10.4, 3.1), 200
# The slider's stops, and the longest side of an image. Together they keep colour photographs under 4 MB.
_SLIDER_STEPS, _IMAGE_SIDE = 24, 72


def row_names(points: Points, with_path: bool) -> list[str]:
    places = (f"{path}, row " if with_path else "row " for path in points.paths)
    return [
        _cut(as_text(name)) or f"{place}{number}"
        for name, place, number in zip(points.ids, places, points.numbers, strict=True)
    ]


def _cut(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else text[:_TEXT_LENGTH] + "…"


def _numbers(values: Array) -> list[float]:
    """Round to what a chart can show."""
    decimals = _DIGITS - math.ceil(math.log10(np.ptp(values) or np.abs(values).max() or 1))
    return [round(value, decimals) for value in values.tolist()]


def what_was_read(rows: LabelledRows, sample: Sample, paths: list[str]) -> Section:
    source, schema = rows.source, rows.source.schema
    return {
        "files": [Path(path).name for path in paths],
        "rows": sample.total + sample.dropped,
        "width": schema.width,
        "columns": list(map(str, (schema.names or ())[:NAMED_COLUMNS])),
        "image_shape": schema.image_shape,
        "notes": source.notes,
    }


def cloud(view: View, offered: Sequence[int], sample: Sample, name: Namer, label_name: str) -> Section:
    points = sample.points
    colouring = Colouring.of(points.labels)
    return {
        "note": sample.note(),
        "titles": [view.title(index) for index in offered],
        "scores": [_numbers(points.values[:, index]) for index in offered],
        "rows": points.numbers.tolist() if len(offered) == 1 else None,
        "ids": name(points),
        "labels": list(map(_cut, colouring.texts)),
        "label_name": label_name,
        "groups": colouring.groups.tolist(),
        "names": list(map(_cut, colouring.names)),
        "colours": colouring.colours,
        "scale": colouring.scale and [f"{end:.5g}" for end in colouring.scale],
    }


def scree(view: View) -> str:
    from matplotlib.figure import Figure

    figure = Figure(_SCREE_SIZE, layout="constrained")
    variances.scree(view.model, ax=figure.add_subplot())
    return _address(partial(figure.savefig, dpi=_SCREE_DPI))


def loadings(view: View) -> Section:
    chosen = range(min(LOADINGS_SHOWN, len(view.names)))
    columns, values = view.loadings(chosen, NAMED_COLUMNS)
    largest = float(np.abs(values).max()) or 1.0
    cells = [[(cell_text(value, largest), value / largest) for value in row] for row in values.tolist()]
    return {"titles": list(map(view.title, chosen)), "rows": list(zip(columns, cells, strict=True))}


def gallery(view: View, shape: images.Shape, originals: Matrix, points: Points, name: Namer) -> Section:
    chosen, counts = range(min(IMAGES_SHOWN, len(view.names))), view.steps(_SLIDER_STEPS)
    shares = view.shares().cumsum()[np.subtract(counts, 1)]
    patterns = _encoded(images.signed(view.patterns(chosen), shape))
    captions = [_cut(as_text(label)) or row for label, row in zip(points.labels, name(points), strict=True)]
    return {
        "patterns": list(zip(map(view.title, chosen), patterns, strict=True)),
        "originals": list(zip(captions, _encoded(images.photos(originals, originals, shape)), strict=True)),
        "steps": [
            {
                "text": f"k = {count:,}: {share:.1%} of the variance",
                "images": _encoded(images.photos(rebuilt, originals, shape)),
            }
            for count, share, rebuilt in zip(counts, shares, view.rebuilt(originals, counts), strict=True)
        ],
    }


def _encoded(tiles: Array) -> list[str]:
    from matplotlib.image import imsave

    step = math.ceil(max(tiles.shape[1:3]) / _IMAGE_SIDE)
    return [_address(partial(imsave, arr=tile.copy(), origin="upper")) for tile in tiles[:, ::step, ::step]]


def _address(save: Callable[..., Any]) -> str:
    """Return a picture as the address that holds it."""
    save(png := io.BytesIO(), format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def outliers(unusual: Unusual, sample: Sample, name: Namer, label_name: str) -> Section:
    limits, furthest, others = unusual.limits, unusual.furthest(), sample.points[:_CHART_POINTS]
    points = furthest + others[~np.isin(others.keys, furthest.keys)]
    t2, q = points.values[:, -2:].T
    # Where the components span the rows, Q holds only rounding, and says nothing unless a row leaves that span.
    has_q = bool(unusual.components.spectrum.noise_variance or unusual.counts[1])
    names, labels, flagged = name(points), [_cut(as_text(label)) for label in points.labels], unusual.excess(points) > 1

    axes = [("T²", t2, limits.t2_limit), *[("Q", q, limits.q_limit)] * has_q]
    listed = np.flatnonzero(flagged)[:_OUTLIERS_LISTED]
    columns = [("", names), *[(label_name or "label", labels)] * any(labels)]
    for title, values, limit in axes:
        columns.append((title, [f"{value:.4g}{' *' * bool(value > limit)}" for value in values]))
    axes = axes if has_q else [("row", points.numbers, math.inf), *axes]
    rows = [[cells[row] for _, cells in columns] for row in listed]
    return {
        "alpha": ALPHA,
        "total": sample.total,
        "counts": dict(zip(("t2", "q", "either"), unusual.counts.tolist(), strict=True)),
        "table": TextTable("Furthest out (* past its limit)", [title for title, _ in columns], rows) if rows else None,
        "has_q": has_q,
        "chart": {
            "titles": [title for title, _, _ in axes],
            "columns": [_numbers(values) for _, values, _ in axes],
            "limits": [limit if math.isfinite(limit) else None for _, _, limit in axes],
            "flagged": flagged.astype(int).tolist(),
            "colours": [ACCENT, WARNING],
            "ids": names,
            "labels": labels,
        },
    }
