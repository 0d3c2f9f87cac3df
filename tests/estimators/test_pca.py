import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import isotrope as iso
from tests.oracles import DATA, assert_contract, assert_same_axes, centred, exact_svd, table, with_spreads
from tests.stores import SOLVERS, STORES, uneven


@parametrize_with_checks([iso.PCA(), iso.PCA(whiten=True, scale=True), iso.Whitening()])
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["usarrests", "hald", "iris"])
def test_it_matches_r(name, expected):
    r, rows = expected["prcomp"][name], table(name)
    fitted = iso.PCA(scale=r["scale"]).fit(rows)
    assert_allclose(np.sqrt(fitted.explained_variance_), r["sdev"], atol=1e-6)
    assert_same_axes(fitted.components_, r["axes"], atol=1e-6)
    assert_same_axes(fitted.transform(rows)[: len(r["first_scores"])].T, np.transpose(r["first_scores"]), atol=1e-6)


def test_mnist_goes_from_784_to_231(mnist):
    rows = mnist[5000:] / np.float32(255)
    fitted = iso.PCA(keep_info=0.8, center=False).fit(rows)
    assert fitted.n_components_ == 231
    assert fitted.singular_values_[0] == pytest.approx(1448.2188, abs=2e-3)
    scores = fitted.transform(rows)
    assert_allclose(scores[::50], rows[::50] @ fitted.components_.T, atol=1e-4)
    whole = iso.PCA().fit(rows)
    widths = [
        whole.reduce(rows[:1], **cut).shape[1]
        for cut in ({"keep_info": 0.8}, {"n_dimensions": 0.8}, {"n_dimensions": 0.95})
    ]
    assert widths == [239, 44, 154]


def test_every_singular_value_of_mnist_as_bytes(mnist):
    assert iso.PCA(center=False).fit(mnist[5000:]).rank_ == 710
    rows = mnist[:6000]
    fitted = iso.PCA().fit(rows)
    assert fitted.solver_.startswith("covariance")
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], "uint8")


def test_the_attributes_are_those_of_scikit_learn(cloud):
    ours, theirs = iso.PCA(3).fit(cloud), decomposition.PCA(3, svd_solver="full").fit(cloud)
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "noise_variance_",
        "n_components_",
        "n_samples_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10, err_msg=name)
    assert_allclose(ours.score_samples(cloud), theirs.score_samples(cloud))
    assert_allclose(ours.get_precision(), theirs.get_precision())
    assert ours.rank_ is None


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("whiten", [False, True])
def test_the_score_is_the_density_of_the_covariance(whiten, scale, cloud):
    rows = cloud * [1, 10, 100, 1, 1, 0.1]
    fitted = iso.PCA(3, whiten=whiten, scale=scale).fit(rows)
    covariance = fitted.get_covariance()
    assert_allclose(covariance, iso.PCA(3, scale=scale).fit(rows).get_covariance())
    assert_allclose(fitted.score_samples(rows), scipy.stats.multivariate_normal(rows.mean(0), covariance).logpdf(rows))
    assert_allclose(fitted.get_precision() @ covariance, np.eye(6), atol=1e-9)


def test_the_model_of_wide_data_keeps_the_total_variance():
    rows = with_spreads(20, 50, np.linspace(2, 1, 20))
    assert np.trace(iso.PCA(3).fit(rows).get_covariance()) == pytest.approx(rows.var(axis=0, ddof=1).sum())


def test_a_row_off_the_span_of_singular_data_is_impossible(cloud):
    rows = np.column_stack([cloud[:, :2], cloud[:, 0] + cloud[:, 1]])
    fitted = iso.PCA().fit(rows)
    density = scipy.stats.multivariate_normal(rows.mean(0), np.cov(rows.T), allow_singular=True)
    assert_allclose(fitted.score_samples(rows), density.logpdf(rows))
    assert fitted.score([[0, 0, 1]]) == -np.inf


@pytest.mark.parametrize(
    "options", [{}, {"scale": True}, {"whiten": True}, {"center": False, "scale": True, "whiten": True}]
)
def test_the_inverse_restores_the_rows(options, cloud):
    fitted = iso.PCA(**options).fit(cloud + 50)
    assert_allclose(fitted.inverse_transform(fitted.transform(cloud + 50)), cloud + 50)


def test_ddof_sets_the_divisor(cloud):
    scores = iso.PCA(whiten=True, ddof=0).fit_transform(cloud[:10])
    assert_allclose(scores.T @ scores / 10, np.eye(6), atol=1e-10)


@pytest.mark.parametrize("store", ["array", "csr", "dask", "files", "tensor on a device"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_weight_is_that_many_copies(solver, store, cloud, any_size):
    weights = np.random.default_rng(0).integers(0, 4, 200)
    rows = np.column_stack([cloud[:200] + 100, np.maximum(cloud[200:400] - 2.5, 0)])
    rows[weights == 0] = 1e9
    fitted = iso.PCA(3, solver=solver).fit(STORES[store](rows), sample_weight=weights)
    values, axes = exact_svd(np.repeat(rows, weights, axis=0))
    assert_allclose(fitted.explained_variance_, values[:3] ** 2 / (weights.sum() - 1), rtol=1e-8)
    assert_same_axes(fitted.components_, axes, atol=1e-7)


def test_compressed_rows_are_the_left_vectors_times_the_data(cloud):
    left = np.linalg.svd(centred(cloud), full_matrices=False)[0]
    assert_same_axes(iso.PCA(2).fit(cloud).compress_rows(), left[:, :2].T @ centred(cloud), atol=1e-9)


def test_fewer_compressed_rows_are_those_of_a_smaller_fit(cloud):
    fitted = iso.PCA(4).fit(cloud)
    assert_allclose(fitted.compress_rows(2), iso.PCA(2).fit(cloud).compress_rows(), atol=1e-9)
    for count in 0, 5, 0.5:
        with pytest.raises(iso.InputError, match="from 1 to 4"):
            fitted.compress_rows(count)


@pytest.mark.parametrize("options", [{}, {"whiten": True, "scale": True}, {"center": False}])
def test_inverse_transform_takes_what_reduce_returns(options, cloud):
    fitted, smaller = (iso.PCA(count, **options).fit(cloud) for count in (4, 2))
    rebuilt = fitted.inverse_transform(fitted.reduce(cloud, n_dimensions=2))
    assert_allclose(rebuilt, smaller.inverse_transform(smaller.transform(cloud)), atol=1e-9)


def test_fewer_scores_must_be_the_leading_unrotated_ones(cloud):
    fitted = iso.PCA(4).set_output(transform="pandas").fit(cloud)
    scores = fitted.transform(cloud)
    rebuilt = fitted.inverse_transform(scores[["PC1", "PC2"]])
    assert_allclose(rebuilt, fitted.inverse_transform(scores * [1, 1, 0, 0]), atol=1e-9)
    for names in ["PC2", "PC3"], ["PC2", "PC1"]:
        with pytest.raises(iso.InputError, match="PC1"):
            fitted.inverse_transform(scores[names])
    with pytest.raises(iso.InputError, match="fit with n_components=2"):
        iso.PCA(4, rotation="random").fit(cloud).inverse_transform(np.ones((1, 2)))


def test_reduce_equals_a_smaller_fit():
    rows = with_spreads(500, 200, np.arange(1, 201) ** -1.5)
    fitted = iso.PCA(30).fit(rows)
    assert_allclose(fitted.reduce(rows, n_dimensions=4), iso.PCA(4).fit_transform(rows), atol=1e-10)
    assert_allclose(fitted.reduce(rows, keep_info=0.7), iso.PCA(keep_info=0.7).fit_transform(rows), atol=1e-10)
    for cut in ({"n_dimensions": 31}, {"keep_info": 0.999}):
        with pytest.raises(iso.InputError, match="more than the 30"):
            fitted.reduce(rows, **cut)
    with pytest.raises(iso.InputError, match="Give only one"):
        fitted.reduce(rows, n_dimensions=2, keep_info=0.5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"n_components": 4, "scale": True}, {"keep_info": 0.6, "center": False}])
def test_batches_and_merges_equal_one_fit(options, dtype, cloud):
    rows = (cloud + 1000).astype(dtype)
    whole, fed = iso.PCA(**options).fit(rows), iso.PCA(**options)
    for batch in uneven(rows):
        fed.partial_fit(batch)
    first, second = iso.PCA(**options).fit(rows[:700]), iso.PCA(**options).partial_fit(rows[700:])
    for joined in (fed, first.merge(second), pickle.loads(pickle.dumps(first)).partial_fit(rows[700:])):
        assert_contract(joined.singular_values_, whole.singular_values_, dtype)
        assert_allclose(joined.components_, whole.components_, atol=1e-6)
        assert joined.n_samples_seen_ == 2000
    assert first.n_samples_ == 700


def test_batches_keep_weak_components():
    rows, fed = with_spreads(600, 8, np.logspace(0, -10, 8)), iso.PCA()
    for batch in uneven(rows):
        fed.partial_fit(batch)
    assert_contract(fed.singular_values_, exact_svd(rows)[0], "float64")


def test_a_stream_that_misses_the_contract_says_so():
    rows = with_spreads(600, 8, np.logspace(0, -10, 8))
    with pytest.warns(iso.AccuracyWarning, match="cannot be read again"):
        iso.PCA(solver="covariance").fit(iter([rows]))


def test_a_fit_without_moments_cannot_go_on(cloud):
    with pytest.raises(iso.InputError, match="kept no moments"):
        iso.PCA(2, solver="krylov").fit(cloud).partial_fit(cloud)


def test_it_works_in_a_search_with_table_output():
    flowers = pd.read_csv(DATA / "iris.csv")
    rows, species = flowers.iloc[:, :4].set_axis(range(100, 250)), flowers["Species"]
    pipeline = make_pipeline(iso.PCA(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 3]}, cv=3).fit(rows, species)
    scores = search.best_estimator_[0].transform(rows)
    assert list(scores.columns) == ["PC1", "PC2", "PC3"]
    assert scores.index.equals(rows.index)
    assert isinstance(iso.PCA(2).set_output(transform="polars").fit_transform(pl.from_pandas(rows)), pl.DataFrame)


@pytest.mark.parametrize("names", [list("abcdef"), list(range(6))])
def test_reordered_columns_are_named(names, cloud):
    rows = pd.DataFrame(cloud, columns=names)
    with pytest.raises(iso.InputError, match=f"out of order: .?{names[1]}.?, .?{names[0]}"):
        iso.PCA().fit(rows).transform(rows[[names[1], names[0], *names[2:]]])
    fitted = iso.PCA(2).set_output(transform="pandas").fit(rows)
    with pytest.raises(iso.InputError, match='out of order: "PC2", "PC1"'):
        fitted.inverse_transform(fitted.transform(rows)[["PC2", "PC1"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 7}, "n_components=7 is too many"),
        ({"n_components": 0}, "must be a count"),
        ({"n_components": 1.5}, "must be a count"),
        ({"n_components": True}, "must be a count"),
        ({"n_components": 2, "keep_info": 0.5}, "Give only one"),
        ({"keep_info": 80}, "at most 1"),
        ({"solver": "fast"}, "must be one of"),
        ({"ddof": -1}, "0 or more"),
        ({"whiten": "no"}, "True or False"),
        ({"missing": "skip"}, "must be one of"),
    ],
)
def test_bad_options_are_named(options, message, cloud):
    with pytest.raises(iso.InputError, match=message):
        iso.PCA(**options).fit(cloud)


def test_a_call_that_fails_leaves_the_estimator_as_it_was(cloud):
    fitted = iso.PCA(2).fit(cloud)
    before = fitted.transform(cloud)
    for call in (fitted.fit, fitted.partial_fit, fitted.fit_transform):
        with pytest.raises(iso.InputError):
            call(cloud * [1, 1, np.nan, 1, 1, 1])
    with pytest.raises(iso.InputError, match="n_samples=1"):
        fitted.fit(cloud[:1])
    assert_array_equal(fitted.transform(cloud), before)


def test_the_summary_reads_well_and_keeps_names_as_text():
    rows = table("usarrests").rename(columns={"Murder": "<b>"})
    fitted = iso.PCA(2).fit(rows)
    assert "50 x 4 -> 2" in fitted.summary()
    assert '"Assault" holds' in fitted.summary()
    assert "&lt;b&gt;" in fitted._repr_mimebundle_()["text/html"]
    assert "PCA" in iso.PCA()._repr_mimebundle_()["text/html"]
