"""The report, from Python."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

from isotrope.plot.sample import LabelledRows
from isotrope.plot.view import View
from isotrope.reports.page import MOST_POINTS, write_report


def report(
    model: Any,
    X: Any,
    path: str | PathLike[str],
    labels: Any = None,
    *,
    ids: Any = None,
    image_shape: Any = None,
    training: bool | None = None,
    max_points: int = MOST_POINTS,
    random_state: Any = 0,
) -> Path:
    """Write one HTML page, which works offline, on a fitted model and some rows. Return its path.

    Parameters
    ----------
    model : a fitted estimator
    X : anything that it can transform
    path : str or path
    labels : array of shape (n,), optional
        Colours the points: by group, or along a scale for a quantity.
    ids : array of shape (n,), optional
        Names the rows. By default, a pandas table's index, or the rows' numbers.
    image_shape : tuple or "square", optional
        Shows rows as images: (height, width), or that with 3 colours first or last. Files of images know their own.
    training : bool, optional
        Whether these are the rows that were fitted, which changes the outlier limits of a small table. By default
        they are recognised by their count and sums. Give it for an iterator, and after a weighted or robust fit.
    max_points : int
        With more rows than this, the scatter shows a sample, and says so. Outliers are sought among all the rows.
    random_state : int
        Seeds that sample.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> iso.report(iso.PCA(2).fit(X), X, "pca.html").name
    'pca.html'
    """
    view = View.of(model)
    made_by = repr(view.model.result.options if model is view.model else model)
    write_report(
        view, LabelledRows.of(X, labels, ids, model), path, made_by, training, random_state, max_points, image_shape
    )
    return Path(path)
