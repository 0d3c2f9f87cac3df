"""Code that was written for scikit-learn gets its answers, but for the differences in docs/switching.md."""

import inspect

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import isotrope as iso
from tests.oracles import make_cloud, with_spreads

ATTRIBUTES = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(n=st.integers(12, 60), d=st.integers(2, 8), whiten=st.booleans(), seed=st.integers(0, 99))
def test_pca_agrees_with_scikit_learn_signs_included(n, d, whiten, seed):
    rows, count = with_spreads(n, d, np.linspace(3, 1, d), seed) + 5, 1 + seed % d
    ours = iso.PCA(count, whiten=whiten).fit(rows)
    theirs = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(rows)
    for name in [*ATTRIBUTES, "noise_variance_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    scores = theirs.transform(rows)
    assert_allclose(ours.transform(rows), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


def test_partial_fit_agrees_with_incremental_pca_where_that_is_exact():
    ours, theirs = iso.PCA(), decomposition.IncrementalPCA()
    for batch in np.split(make_cloud(), 4):
        ours.partial_fit(batch)
        theirs.partial_fit(batch)
    for name in [*ATTRIBUTES, "n_samples_seen_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)


def test_uncentred_pca_is_truncated_svd_with_variances_about_zero():
    rows = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.3, (60, 25)).astype(float))
    ours = iso.PCA(4, center=False).fit(rows)
    theirs = decomposition.TruncatedSVD(4, algorithm="arpack", random_state=0).fit(rows)
    assert_allclose(ours.transform(rows), theirs.transform(rows), atol=1e-9)
    assert_allclose(ours.explained_variance_ratio_, theirs.singular_values_**2 / np.sum(rows.data**2))


def test_noise_variance_keeps_the_total_variance_of_wide_data():
    rows = np.random.default_rng(0).standard_normal((10, 40))
    assert_allclose(np.trace(iso.PCA(3).fit(rows).get_covariance()), rows.var(axis=0, ddof=1).sum())


@pytest.mark.parametrize("kind", [iso.PCA, iso.Whitening, iso.FactorAnalysis, iso.ICA])
def test_fitted_arrays_cannot_be_edited_behind_the_models_back(kind):
    rng = np.random.default_rng(0)
    rows = rng.laplace(size=(2000, 2)) @ rng.standard_normal((2, 6)) + rng.standard_normal((2000, 6)) / 2 + 1
    fitted = kind(n_components=2).fit(rows)
    before = fitted.transform(rows)
    with pytest.raises(ValueError, match="read-only"):
        fitted.components_[0] *= -1
    with pytest.raises(ValueError, match="read-only"):
        fitted.mean_[:] = 0
    assert_array_equal(fitted.transform(rows), before)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (decomposition.PCA, iso.PCA),
        (decomposition.PCA, iso.Whitening),
        (decomposition.IncrementalPCA, iso.PCA),
        (decomposition.TruncatedSVD, iso.PCA),
        (decomposition.FactorAnalysis, iso.FactorAnalysis),
        (decomposition.FastICA, iso.ICA),
    ],
)
def test_each_of_scikit_learns_keywords_is_taken_or_answered(theirs, ours):
    params = theirs().get_params()
    foreign = params.keys() - inspect.signature(ours).parameters.keys()
    for attempt in ours, ours().set_params:
        with pytest.raises(iso.InputError) as error:
            attempt(**params)
        assert [name for name in foreign if f"scikit-learn's {name}. Leave it out" not in str(error.value)] == []
    taken = {name: params[name] for name in params.keys() - foreign}
    assert ours(**taken).get_params().items() >= taken.items()


def test_a_subclass_may_take_such_a_keyword_and_a_misspelling_is_a_type_error():
    class Tolerant(iso.PCA):
        def __init__(self, n_components=None, svd_solver="full"):
            super().__init__(n_components)
            self.svd_solver = svd_solver

    assert Tolerant(svd_solver="arpack").set_params(svd_solver="auto").svd_solver == "auto"
    with pytest.raises(TypeError, match="n_component"):
        iso.PCA(n_component=2)
