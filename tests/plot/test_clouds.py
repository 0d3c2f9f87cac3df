import io
from xml.etree import ElementTree

import dask.array
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, stats

import isotrope as iso
from isotrope.plot.colours import GREY, PALETTE, Colouring
from tests.memory import memory_under
from tests.oracles import table

NAMES = ["</script>", "<b>", "$x$", r"$\frac$", "_hidden", "%{x}", "=1+1", "体重"]


def drawn(ax):
    dots = ax.collections[0]
    return np.column_stack(dots._offsets3d) if ax.name == "3d" else np.asarray(dots.get_offsets())


def by_first(rows):
    return rows[np.argsort(rows[:, 0])]


def legend(ax):
    keys = ax.get_legend()
    return {t.get_text(): to_hex(h.get_color()) for t, h in zip(keys.get_texts(), keys.legend_handles, strict=True)}


def test_the_points_are_the_scores_of_an_svd(cloud):
    ax = iso.plot.scatter(iso.PCA().fit(cloud), cloud)
    u, s, _ = np.linalg.svd(cloud - cloud.mean(axis=0), full_matrices=False)
    assert_allclose(by_first(np.abs(drawn(ax))), by_first(np.abs(u * s)[:, :3]), atol=1e-9)
    assert ax.get_zlabel() == f"PC3 ({s[2] ** 2 / (s @ s):.1%})"
    assert ax.get_legend() is None


@pytest.mark.parametrize(
    "store",
    [
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_array,
        torch.tensor,
        lambda rows: dask.array.from_array(rows, (700, -1)),
        lambda rows: iter([rows[:5], rows[:0], rows[5:]]),
    ],
)
def test_each_point_has_its_own_label_in_any_container(cloud, flat, store):
    pca = iso.PCA().fit(cloud)
    labels = np.where(pca.transform(cloud)[:, 0] > 0, "right", "left")
    ax = iso.plot.scatter(pca, store(cloud), labels, max_points=300, ax=flat)
    colours = [to_hex(colour) for colour in ax.collections[0].get_facecolors()]
    assert colours == [legend(ax)["right" if x > 0 else "left"] for x, _ in drawn(ax)]
    assert len(colours) == 300
    assert ax.texts[0].get_text() == "A random sample of 300 of 2,000 rows"


@pytest.mark.parametrize(
    "model", [iso.Whitening(), iso.Whitening("cholesky"), iso.PCA(3, whiten=True), iso.FactorAnalysis(2), iso.ICA(3)]
)
@pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")
def test_every_method_draws_what_it_transforms(cloud, flat, model):
    ax = iso.plot.scatter(model.fit(cloud), cloud, components=(1, 0), ax=flat)
    assert_allclose(by_first(drawn(ax)), by_first(model.transform(cloud)[:, [1, 0]]), atol=1e-9)


def test_whitening_that_is_kept_as_factors_is_drawn_too(flat):
    rows = np.random.default_rng(0).standard_normal((5, 20))
    model = iso.Whitening(eps=0.1).fit(rows)
    new = rows[::-1] ** 2
    assert_allclose(by_first(drawn(iso.plot.scatter(model, new, ax=flat))), by_first(model.transform(new)[:, :2]))


def test_whitened_images_are_not_drawn_by_their_blank_corners(mnist):
    ax = iso.plot.scatter(iso.Whitening().fit(mnist[:900]), mnist[:900])
    assert_allclose(np.cov(drawn(ax).T), np.eye(3), atol=1e-6)


def test_fewer_components_give_flat_pictures(cloud):
    assert drawn(iso.plot.scatter(iso.PCA(2).fit(cloud), cloud)).shape == (2000, 2)
    one = iso.PCA(1).fit(cloud)
    assert_allclose(by_first(drawn(iso.plot.scatter(one, cloud))), np.c_[np.arange(2000), one.transform(cloud)])


def test_dropped_rows_are_left_out_and_counted(cloud, flat):
    cloud[[3, 7], 1] = np.nan
    ax = iso.plot.scatter(iso.PCA(missing="drop").fit(cloud), cloud, ax=flat)
    assert np.isfinite(drawn(ax)).sum() == 2 * 1998
    assert ax.texts[0].get_text() == "1,998 rows, without 2 that have empty cells"


def test_the_sample_is_fair_seeded_and_blind_to_blocks():
    rows = np.arange(200_000.0)[:, None]
    pca = iso.PCA().fit(rows)

    def picked(x, seed=0):
        return drawn(iso.plot.scatter(pca, x, max_points=2000, random_state=seed, ax=Figure().add_subplot()))[:, 0]

    assert stats.kstest(picked(rows) / len(rows), "uniform").pvalue > 0.01
    assert picked(rows).tolist() == picked(iter(np.array_split(rows, 7))).tolist() != picked(rows, 1).tolist()


def test_memory_does_not_grow_with_the_rows(cloud, flat):
    pca, block = iso.PCA().fit(cloud), np.tile(cloud, (10, 1))
    with memory_under(12e6):  # The two scores of all the rows would take 32 MB.
        iso.plot.scatter(pca, (block for _ in range(100)), max_points=100, ax=flat)


def test_numbers_as_labels_are_groups_until_they_are_many(cloud):
    pca = iso.PCA(2).fit(cloud)
    groups = legend(iso.plot.scatter(pca, cloud, np.arange(2000) % 12))
    assert list(groups) == [str(number) for number in range(12)]
    assert len(set(groups.values())) == 12
    ax = iso.plot.scatter(pca, cloud, pd.Series(cloud[:, 0], name="mass"))
    bar = ax.figure.axes[1]
    assert (ax.get_legend(), bar.get_ylabel()) == (None, "mass")
    assert_allclose(bar.get_ylim(), (cloud[:, 0].min(), cloud[:, 0].max()))


def test_rare_and_missing_labels_are_grey():
    many = Colouring.of(np.array([f"k{number}" for number in [*range(130), *range(10)]] + [None, np.nan], object))
    assert many.names == [*(f"k{number}" for number in range(10)), "(120 others or no label)"]
    assert many.colours == [*PALETTE[:10], GREY]
    assert np.bincount(many.groups).tolist() == [2] * 10 + [122]


def test_no_row_is_singled_out_when_every_label_differs(cloud):
    ax = iso.plot.scatter(iso.PCA(2).fit(cloud), cloud, pd.date_range("2020", periods=2000))
    assert list(legend(ax)) == ["(2,000 labels)"]


@pytest.mark.parametrize("gap", [np.inf, "n/a"])
def test_a_quantity_with_a_stray_value_keeps_its_scale(cloud, gap):
    ax = iso.plot.scatter(iso.PCA(2).fit(cloud), cloud, [gap, *cloud[1:, 0]])
    assert ax.get_legend() is None
    assert_allclose(ax.figure.axes[1].get_ylim(), (cloud[1:, 0].min(), cloud[1:, 0].max()))


@given(st.lists(st.none() | st.text(max_size=3) | st.floats() | st.integers(), min_size=1, max_size=60))
def test_any_labels_get_colours_and_equal_labels_the_same(labels):
    colouring = Colouring.of(np.array(labels * 2, object))
    assert 0 <= colouring.groups.min() <= colouring.groups.max() < len(colouring.colours)
    assert colouring.groups[: len(labels)].tolist() == colouring.groups[len(labels) :].tolist()


def test_a_biplots_arrows_are_the_correlations_with_the_scores():
    arrests = table("usarrests")
    pca = iso.PCA(scale=True).fit(arrests)
    ax = iso.plot.biplot(pca, arrests)
    ax.figure.draw_without_rendering()
    stretch = np.divide(ax.get_xlim(), ax.child_axes[0].get_xlim())[0]
    tips = np.array([text.xy for text in ax.texts if not text.get_text()][:4])
    assert_allclose(tips / stretch, np.corrcoef(arrests.T, pca.transform(arrests).T)[:4, 4:6], atol=1e-9)
    assert [text.get_text() for text in ax.texts if text.get_text()] == list(arrests)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_and_settings_stay_as_they_were():
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((40, 8)), columns=NAMES)
    pca, labels = iso.PCA().fit(frame), pd.Series(NAMES * 5, name="$y$")
    iso.plot.scree(pca)  # pyplot settles on a backend with its first figure.
    settings = dict(matplotlib.rcParams)
    pictures = [
        (iso.plot.scatter(pca, frame, labels), [*NAMES, "$y$"]),
        (iso.plot.scatter(iso.Whitening().fit(frame), frame, components=(1, 2, 3)), NAMES[1:4]),
        (iso.plot.biplot(pca, frame), NAMES),
        (iso.plot.components(pca), NAMES),
        (iso.plot.reconstruction(pca, frame), NAMES),
    ]
    assert dict(matplotlib.rcParams) == settings
    for ax, names in pictures:
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(svg := io.BytesIO(), format="svg")
        assert set(names) <= {node.text for node in ElementTree.fromstring(svg.getvalue()).iter()}


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda pca, x: iso.plot.scatter(pca, x, [1, 2]), "2 labels, but X has 2,000 rows"),
        (lambda pca, x: iso.plot.scatter(pca, iter([x]), [1, 2]), "2 labels, but X has more rows"),
        (lambda pca, x: iso.plot.scatter(pca, iter([x[:1]]), [1, 2]), "2 labels, but X has 1 rows"),
        (lambda pca, x: iso.plot.scatter(pca, x, x), "one value for each row"),
        (lambda pca, x: iso.plot.scatter(pca, x, components=(0, 6)), "from 0 to 5"),
        (lambda pca, x: iso.plot.scatter(pca, x, components=4), "from 1 to 3"),
        (lambda pca, x: iso.plot.scatter(pca, x, max_points=0), "max_points"),
        (lambda pca, x: iso.plot.scatter(pca, x[:, :2]), "has 2 features"),
        (lambda pca, x: iso.plot.scatter(pca, x * np.nan), "NaN"),
        (lambda pca, x: iso.plot.scatter(pca, x[:0]), "no complete rows"),
        (lambda pca, x: iso.plot.scatter(x, pca), "fitted estimator of isotrope"),
        (lambda pca, x: iso.plot.biplot(iso.PCA(1).fit(x), x), "two components"),
    ],
)
def test_bad_input_is_named(cloud, draw, message):
    with pytest.raises(iso.InputError, match=message):
        draw(iso.PCA().fit(cloud), cloud)


def test_a_small_group_is_drawn_whole_and_on_top(flat):
    rows, labels = np.random.default_rng(0).standard_normal((60_000, 2)), np.full(60_000, "honest")
    labels[rare := [5, 30_000, 59_999]] = "fraud"
    pca = iso.PCA().fit(rows)
    ax = iso.plot.scatter(pca, iter(np.split(rows, 6)), labels, max_points=500, ax=flat)
    assert list(legend(ax)) == ["fraud", "honest"]
    assert_allclose(by_first(ax.collections[-1].get_offsets()), by_first(pca.transform(rows[rare])))
    assert ax.texts[0].get_text() == "A random sample of 500 of 60,000 rows, plus 3 from small groups"


def test_forty_groups_each_have_their_own_look(cloud, flat):
    ax = iso.plot.scatter(iso.PCA().fit(cloud), cloud, [f"site {row % 40}" for row in range(2000)], ax=flat)
    assert len({(key.get_color(), key.get_marker()) for key in ax.get_legend().legend_handles}) == 40
    assert [len(dots.get_offsets()) for dots in ax.collections] == [1000, 1000]


def test_a_biplots_names_sit_by_their_arrows_and_cover_no_other():
    items = table("bfi").filter(regex=r"^[ACENO]\d").dropna().add_prefix("item ")
    ax = iso.plot.biplot(iso.PCA(2, scale=True).fit(items), items, max_arrows=25)
    ax.figure.draw_without_rendering()
    names = [text for text in ax.texts if text.get_text()]
    boxes = [text.get_window_extent() for text in names]
    tips = ax.transData.transform([text.xy for text in names])
    gaps = [np.linalg.norm(tip - np.clip(tip, box.p0, box.p1)) for tip, box in zip(tips, boxes, strict=True)]
    assert np.median(gaps) * 72 / ax.figure.dpi < 6
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 25
