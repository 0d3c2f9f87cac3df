import json

import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.stats import chi2

import isotrope as iso
from isotrope.cli import main
from tests.oracles import DATA, exact_svd, table

# The six samples with added alcohol, counted from 0. rrcov::PcaHubert(octane, k = 2) flags just these.
WITH_ALCOHOL = [24, 25, 35, 36, 37, 38]
OCTANE = table("octane").to_numpy()


def spoilt(n, d, k, kind):
    """Rows near k axes, of which the first quarter are outliers of some kind."""
    rng = np.random.default_rng(0)
    axes, bad = np.linalg.qr(rng.standard_normal((d, k + 1)))[0].T, slice(n // 4)
    rows = rng.standard_normal((n, k)) * np.linspace(6, 3, k) @ axes[:k] + rng.normal(0, 2 / d**0.5, (n, d))
    if kind == "a cluster along an axis":
        rows[bad] += 40 * axes[k - 1]
    elif kind == "one point along an axis":
        rows[bad] = 40 * axes[k - 1]
    elif kind == "a cluster off the axes":
        rows[bad] += 8 * axes[k]
    elif kind == "noisy rows":
        rows[bad] += rng.normal(0, 30 / d**0.5, (n // 4, d))
    else:
        rows[np.arange(n // 4), rng.integers(d, size=n // 4)] = 1e30
    return rows


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_it_flags_the_six_octane_samples(seed, scale):
    fitted = iso.PCA(2, robust=True, scale=scale, random_state=seed).fit(OCTANE)
    assert np.flatnonzero(fitted.outliers(OCTANE, training=True)).tolist() == WITH_ALCOHOL
    assert (fitted.n_outliers_, fitted.n_samples_) == (6, 39)
    clean = np.delete(OCTANE, WITH_ALCOHOL, axis=0)
    assert_allclose(fitted.singular_values_, exact_svd(clean / (clean.std(axis=0, ddof=1) if scale else 1))[0][:2])


@pytest.mark.parametrize(
    "kind", ["a cluster along an axis", "one point along an axis", "a cluster off the axes", "noisy rows", "wild cells"]
)
@pytest.mark.parametrize(("n", "d", "k"), [(200, 10, 3), (1000, 50, 8), (100, 500, 4)])
def test_it_follows_the_bulk_with_a_quarter_of_the_rows_bad(n, d, k, kind):
    rows = spoilt(n, d, k, kind)
    fitted, (values, axes) = iso.PCA(k, robust=True).fit(rows), exact_svd(rows[n // 4 :])
    assert subspace_angles(fitted.components_.T, axes[:k].T).max() < 0.1
    assert_allclose(fitted.explained_variance_, values[:k] ** 2 / (n - n // 4 - 1), rtol=0.15)
    flagged = fitted.outliers(rows, training=True).flagged
    assert flagged[: n // 4].all()
    assert flagged[n // 4 :].mean() < 0.08


@pytest.mark.parametrize("jitter", [0, 0.1])
@pytest.mark.parametrize(("n", "d", "k"), [(100, 5, 1), (200, 10, 3), (60, 300, 2), (400, 30, 15)])
def test_a_quarter_of_the_rows_at_one_point_just_past_the_limit_are_set_aside(n, d, k, jitter):
    clean = spoilt(n, d, k, "noisy rows")[n // 4 :]
    values, axes = exact_svd(clean)
    point = clean.mean(axis=0) + 1.5 * chi2.isf(0.001, k) ** 0.5 * values[k - 1] / len(clean) ** 0.5 * axes[k - 1]
    fitted = iso.PCA(k, robust=True).fit(np.vstack([point + jitter * clean[: n // 4], clean]))
    assert n // 4 <= fitted.n_outliers_ <= n // 4 + 3
    assert_allclose(fitted.explained_variance_, values[:k] ** 2 / (len(clean) - 1), rtol=0.15)


def test_copies_of_a_regular_row_are_kept_beside_a_quarter_of_bad_rows():
    rows = spoilt(400, 10, 3, "a cluster off the axes")
    rows[300:] = rows[100:].mean(axis=0)
    fitted = iso.PCA(3, robust=True).fit(rows)
    assert 100 <= fitted.n_outliers_ < 110
    assert fitted.outliers(rows).flagged[:100].all()


@pytest.mark.parametrize("gap", [10, 20, 40, 80])
@pytest.mark.parametrize("size", [160, 200])
def test_two_large_groups_are_both_regular(size, gap, cloud):
    rows = cloud[:400] + gap * (np.arange(400) < size)[:, None] / 6**0.5
    assert iso.PCA(3, robust=True).fit(rows).n_outliers_ < 10


def test_clean_rows_give_nearly_the_ordinary_fit(cloud):
    fitted = iso.PCA(3, robust=True).fit(cloud)
    assert fitted.n_outliers_ < 0.01 * len(cloud)
    assert_allclose(fitted.explained_variance_, exact_svd(cloud)[0][:3] ** 2 / (len(cloud) - 1), rtol=0.03)


@pytest.mark.parametrize("count", [None, 0.9, "parallel", "cv", "mle"])
def test_every_way_of_counting_sees_only_the_bulk(count):
    rows = spoilt(400, 30, 3, "a cluster off the axes")
    fitted = iso.PCA(count, robust=True).fit(rows)
    assert fitted.n_components_ == iso.PCA(count).fit(rows[100:]).n_components_
    assert 100 <= fitted.n_outliers_ < 106


def test_it_repeats_exactly_from_any_source():
    rows = spoilt(200, 10, 3, "noisy rows")
    first = iso.PCA(3, robust=True).fit(rows)
    for same in (rows.copy(), scipy.sparse.csr_array(rows), iter([rows[:70], rows[70:]])):
        assert_array_equal(iso.PCA(3, robust=True).fit(same).components_, first.components_)
    gappy = iso.PCA(3, robust=True, missing="drop").fit(np.vstack([rows, np.full(10, np.nan)]))
    assert_allclose(gappy.components_, first.components_)
    assert "Left out 1 row(s)" in gappy.summary()


def test_rows_that_lie_exactly_in_a_subspace_are_not_outliers():
    rng = np.random.default_rng(0)
    rows = rng.uniform(size=(100, 2)) @ rng.standard_normal((2, 6))
    rows[:10, 0] += 1e-3
    assert np.flatnonzero(iso.PCA(2, robust=True).fit(rows).outliers(rows).by_q).tolist() == list(range(10))
    assert iso.PCA(robust=True).fit(np.ones((20, 3))).n_outliers_ == 0


def test_what_it_cannot_do_is_refused(cloud):
    fitted = iso.PCA(2, robust=True).fit(cloud)
    for call, message in [
        (lambda: fitted.partial_fit(cloud), "all the rows at once"),
        (lambda: fitted.merge(fitted), "all the rows at once"),
        (lambda: iso.PCA(2).fit(cloud).merge(fitted), "set some of its rows aside"),
        (lambda: fitted.fit(cloud, sample_weight=np.ones(len(cloud))), "no weights"),
        (lambda: fitted.fit(cloud[:4]), "5 rows or more"),
        (lambda: fitted.fit(np.where(cloud > 5, np.nan, cloud)), "empty or NaN"),
        (lambda: iso.PCA(robust=True, center=False).fit(cloud), "has to centre"),
    ]:
        with pytest.raises(iso.InputError, match=message):
            call()


def test_the_command_saves_a_model_that_flags_them(tmp_path):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout

    model, judged = tmp_path / "model.npz", tmp_path / "judged.npy"
    assert (
        json.loads(run("pca", DATA / "octane.csv", "-k", 2, "--robust", "--save", model, "--json"))["n_outliers"] == 6
    )
    run("apply", model, DATA / "octane.csv", "--outliers", "-o", judged)
    assert np.flatnonzero(np.load(judged)[:, -1]).tolist() == WITH_ALCOHOL
    assert "6 outlier(s) were set aside" in iso.load(model).summary()
