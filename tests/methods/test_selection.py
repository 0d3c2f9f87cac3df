import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import isotrope as iso
from isotrope.cli import main
from tests.oracles import with_spreads


def planted(n, d, k, noise):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, k)) @ rng.standard_normal((k, d)) + noise * rng.standard_normal((n, d))


@pytest.mark.parametrize("rule", ["cv", "mle"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("noise", [0, 1e-3, 0.5])
@pytest.mark.parametrize(("n", "d"), [(300, 20), (60, 60), (30, 300)])
def test_each_rule_finds_a_planted_rank(n, d, noise, dtype, rule):
    rows = np.column_stack([planted(n, d, 4, noise) + 3, np.ones(n)]).astype(dtype)
    assert iso.PCA(rule).fit(rows).n_components_ == 4


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("d", [5, 40])
def test_the_curve_is_the_error_in_predicting_each_held_out_cell(d, scale, center):
    """Five rows that fall in five folds make it leave-one-out, and copies of them stay in the same folds."""
    rows = np.random.default_rng(0).standard_normal((5, d)) + 1
    curve = iso.PCA("cv", scale=scale, center=center).fit(np.repeat(rows, 2, axis=0)).cv_errors_
    rows /= np.sqrt(2 * ((rows - center * rows.mean(axis=0)) ** 2).sum(axis=0) / 9) if scale else 1
    errors = np.zeros(3)
    for row in range(5):
        others = np.delete(rows, row, axis=0)
        mean = center * others.mean(axis=0)
        axes, held = np.linalg.svd(others - mean)[2].T, rows[row] - mean
        for k, cell in np.ndindex(3, d):
            scores = np.linalg.lstsq(np.delete(axes[:, :k], cell, axis=0), np.delete(held, cell))[0]
            errors[k] += (held[cell] - axes[cell, :k] @ scores) ** 2
    assert_allclose(curve[:3], errors / rows.size)


@pytest.mark.parametrize("shape", [(200, 12), (20, 90)])
def test_the_curve_ignores_order_and_takes_weights_as_copies(shape):
    rows, weights = planted(*shape, 2, 0.5), np.arange(shape[0]) % 3
    repeated = iso.PCA("cv").fit(np.repeat(rows, weights, axis=0)[::-1])
    assert_allclose(iso.PCA("cv").fit(rows, sample_weight=weights).cv_errors_[:6], repeated.cv_errors_[:6])
    assert iso.PCA("mle").fit(rows, sample_weight=weights > 0).n_components_ == 2


def test_mle_is_scikit_learns():
    rng, counts = np.random.default_rng(0), set()
    for seed in range(40):
        d = rng.integers(2, 15)
        rows = with_spreads(rng.integers(20, 100), d, np.exp(rng.normal(0, 0.5, d)), seed)
        theirs, ours = PCA("mle").fit(rows), iso.PCA("mle").fit(iter([rows[:9], rows[9:]]))
        assert ours.n_components_ == theirs.n_components_
        assert_allclose(ours.noise_variance_, theirs.noise_variance_)
        counts.add(ours.n_components_)
    assert len(counts) > 5


def test_the_curve_is_printed_saved_and_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", planted(200, 12, 3, 0.5))
    printed = json.loads(CliRunner().invoke(main, "pca rows.npy -k cv --json --save m.npz").stdout)
    assert printed["n_components"] == np.argmin(printed["cv_errors"]) == 3
    curve, chosen = iso.plot.cross_validation(iso.load("m.npz")).lines
    assert_array_equal(curve.get_ydata(), printed["cv_errors"][:11])
    assert list(chosen.get_xdata()) == [3, 3]
    plt.close("all")


def test_what_cannot_be_chosen_is_refused(cloud):
    for call, message in [
        (lambda: iso.PCA("cv").partial_fit(cloud), "all the rows at once"),
        (lambda: iso.PCA("cv").fit(np.ones((9, 3))), "more distinct rows"),
        (lambda: iso.PCA("best").fit(cloud), "'parallel', 'cv', 'mle'"),
        (lambda: iso.PCA("mle", keep_info=0.5).fit(cloud), "only one"),
        (lambda: iso.plot.cross_validation(iso.PCA(2).fit(cloud)), 'n_components="cv"'),
    ]:
        with pytest.raises(iso.InputError, match=message):
            call()


@pytest.mark.parametrize("shape", [(200, 12), (20, 90)])
def test_a_column_that_says_nothing_moves_no_row_to_another_fold(shape):
    rows = planted(*shape, 2, 0.5)
    gappy, curve = np.insert(rows, 3, np.nan, axis=1), iso.PCA("cv").fit(rows).cv_errors_
    with pytest.warns(iso.IsotropeWarning, match="no values"):
        chosen, shrunk = (
            iso.PCA("cv", missing="drop").fit(gappy),
            iso.Whitening(shrinkage="auto", missing="drop").fit(gappy),
        )
    assert_allclose(chosen.cv_errors_, curve)
    expected = iso.Whitening(shrinkage="auto").fit_transform(rows)
    assert_allclose(np.delete(shrunk.transform(gappy), 3, axis=1), expected, atol=1e-9)
    constant = iso.PCA("cv").fit(np.insert(rows, 3, 0.7, axis=1)).cv_errors_
    assert_allclose(constant * (shape[1] + 1), curve * shape[1])


@pytest.mark.parametrize("shape", [(300, 12), (40, 90)])
@pytest.mark.parametrize("step", [1, 256])
def test_rows_of_wide_integers_are_told_apart(shape, step):
    rows = (100 * planted(*shape, 3, 0.3)).astype(np.int64) * step
    assert iso.PCA("cv").fit(rows + 2**60).n_components_ == 3
    found, expected = (iso.Whitening(shrinkage="auto").fit(x).variances_[:3] for x in (rows + 2**60, rows))
    assert_allclose(found, expected, rtol=0.3)
