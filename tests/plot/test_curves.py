import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso

WAVELENGTHS = np.arange(900, 1100, 2)
DAYS = np.arange("2020-01-01", 100, dtype="datetime64[D]")


@pytest.fixture
def noise():
    return np.random.default_rng(0).standard_normal((50, 100))


@pytest.mark.parametrize(
    ("names", "positions"),
    [
        (WAVELENGTHS, WAVELENGTHS),
        ([f"{value / 4} cm" for value in WAVELENGTHS[::-1]], WAVELENGTHS[::-1] / 4),
        (DAYS.astype(str), DAYS),
    ],
)
def test_loadings_over_wavelengths_or_time_are_curves(noise, flat, names, positions):
    ax = iso.plot.components(iso.PCA(2).fit(pd.DataFrame(noise, columns=names)), ax=flat)
    _, values, axes = np.linalg.svd(noise - noise.mean(axis=0))
    assert_array_equal(ax.lines[1].get_xdata(), positions)
    assert_allclose(np.abs(ax.lines[1].get_ydata()), np.abs(axes[1]) * values[1] / 7)


@pytest.mark.parametrize("names", [range(100), [f"Q{number}" for number in WAVELENGTHS]])
def test_numbered_columns_are_curves_only_if_smooth_or_on_request(noise, names):
    rough, smooth = (iso.PCA(2).fit(pd.DataFrame(rows, columns=names)) for rows in (noise, noise.cumsum(axis=1)))
    asked = [(rough, None), (smooth, None), (rough, True), (smooth, False)]
    assert [bool(iso.plot.components(pca, curves=curves).lines) for pca, curves in asked] == [False, True, True, False]


def test_traces_show_the_sources_in_the_order_of_the_rows(flat):
    time = np.arange(3000)
    sources = np.column_stack([np.sin(time / 9), np.random.default_rng(0).laplace(size=3000)])
    rows = sources @ [[9, 5], [1, -1]]
    ica = iso.ICA(exclude=[1]).fit(rows)
    ax = iso.plot.traces(ica, iter(np.split(rows, 10)), start=250, length=400, ax=flat)
    for line, source in zip(ax.lines, sources[250:650].T, strict=True):
        assert_array_equal(line.get_xdata(), time[250:650])
        assert abs(np.corrcoef(line.get_ydata(), source)[0, 1]) > 0.99
    assert ax.lines[0].get_ydata().min() > ax.lines[1].get_ydata().max()
    with pytest.raises(iso.InputError, match="X has 3,000 rows"):
        iso.plot.traces(ica, rows, start=3000)


def test_the_legend_of_curves_leaves_room_for_other_subplots(noise):
    figure = Figure((15, 4), layout="constrained")
    ax = iso.plot.components(iso.PCA(8).fit(noise), n=8, curves=True, ax=figure.subplots(1, 3)[1])
    figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().width < figure.bbox.width / 3
