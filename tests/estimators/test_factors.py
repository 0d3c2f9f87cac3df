import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.utils.estimator_checks import check_estimator

import isotrope as iso
from isotrope import FactorAnalysis, InputError, IsotropeWarning
from tests.memory import memory_under
from tests.oracles import table
from tests.stores import REREADABLE

HEYWOOD = np.array([[1, 0.85, 0.75], [0.85, 1, 0.45], [0.75, 0.45, 1]])


@pytest.fixture(scope="module")
def items():
    return table("bfi").dropna()


def two_factors(n=500, d=8, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 2)) @ rng.uniform(-1.5, 1.5, (2, d)) + rng.standard_normal((n, d))


def turn_towards(ours, theirs):
    """The signed permutation that lines our factors up with theirs."""
    cosines = (ours / np.linalg.norm(ours, axis=0)).T @ np.array(theirs)
    return np.sign(cosines) * (np.abs(cosines) == np.abs(cosines).max(axis=0))


def varimax_value(loadings):
    return np.var(np.square(loadings) / np.square(loadings).sum(axis=1, keepdims=True), axis=0).sum()


@pytest.mark.parametrize("case", ["ability_cov_1", "ability_cov_2", "harman74_4", "harman74_5"])
@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_matrices_match_factanal(expected, case, rotation):
    r = expected["factanal"][case]
    matrix = table("ability_cov" if case.startswith("ability") else "harman74_cor")
    fitted = FactorAnalysis(r["factors"], rotation=rotation).fit_covariance(matrix, r["n_obs"])
    theirs = r.get(rotation, r["varimax"])
    assert_allclose(fitted.uniquenesses_, r["uniquenesses"], atol=1e-4)
    assert_allclose(fitted.loadings_ @ turn_towards(fitted.loadings_, theirs), theirs, atol=5e-3)
    assert (fitted.chi2_, fitted.dof_) == (pytest.approx(r["chi2"], abs=1e-4), r["dof"])
    assert fitted.p_value_ == pytest.approx(scipy.stats.chi2.sf(r["chi2"], r["dof"]), rel=1e-4)
    assert list(fitted.feature_names_in_) == list(matrix.columns)


@pytest.mark.parametrize("case", ["ability_cov_2", "harman74_5"])
def test_where_varimax_differs_from_r_it_is_better(expected, case):
    theirs = np.array(expected["factanal"][case]["varimax"])
    matrix = theirs @ theirs.T + np.diag(1 - np.sum(theirs**2, axis=1))  # R's own model, so only the rotation differs.
    ours = FactorAnalysis(theirs.shape[1], rotation="varimax", tol=1e-9).fit_covariance(matrix, 100).loadings_
    assert varimax_value(ours) > varimax_value(theirs) + 1e-7


@pytest.mark.parametrize("method", ["ml", "minres", "paf"])
def test_the_personality_items_match_psych(expected, items, method):
    both = expected["psych_bfi_complete_rows"]
    r, fitted = both[method], FactorAnalysis(method=method, rotation="oblimin", missing="drop").fit(table("bfi"))
    turn = turn_towards(fitted.loadings_, r["oblimin_pattern"])
    assert (fitted.n_components_, fitted.n_samples_, fitted.dof_) == (5, both["n_obs"], r["dof"])
    assert_allclose(fitted.uniquenesses_, r["uniquenesses"], atol=1e-4)
    assert_allclose(fitted.loadings_ @ turn, r["oblimin_pattern"], atol=1e-4)
    assert_allclose(turn.T @ fitted.factor_correlation_ @ turn, r["factor_correlation"], atol=1e-4)
    assert_allclose([fitted.chi2_, fitted.bic_], [r["chi2"], r["bic"]], atol=0.01)
    assert_allclose([fitted.rmsea_, fitted.tli_, fitted.kmo_], [r["rmsea"], r["tli"], both["kmo"]], atol=1e-6)
    assert fitted.bartlett_chi2_ == pytest.approx(both["bartlett_chi2"])
    assert_allclose(fitted.communalities_ + fitted.uniquenesses_, 1, atol=1e-5)
    assert np.all(np.diff(fitted.explained_variance_) < 0)
    assert_array_equal(fitted.loadings_.max(axis=0), np.abs(fitted.loadings_).max(axis=0))


@pytest.mark.parametrize("method", ["ml", "minres"])
def test_scores_are_the_two_kinds_of_least_squares(items, method):
    standard = scipy.stats.zscore(items.to_numpy(), ddof=1)
    fitted = FactorAnalysis(5, method=method, rotation="promax").fit(items)
    assert_allclose(fitted.transform(items), standard @ np.linalg.solve(items.corr(), fitted.structure_), atol=1e-9)
    noise = np.sqrt(fitted.uniquenesses_)
    unbiased = np.linalg.lstsq(fitted.loadings_ / noise[:, None], (standard / noise).T)[0].T
    assert_allclose(fitted.set_params(scores="bartlett").fit_transform(items), unbiased, atol=1e-9)
    assert_allclose(fitted.inverse_transform(unbiased), unbiased @ fitted.components_ + items.mean().to_numpy())


def test_the_gaussian_is_the_models_and_no_less_likely_than_scikit_learns():
    rows = two_factors() * np.arange(1, 9) + 5
    fitted, peer = FactorAnalysis(2, rotation="oblimin").fit(rows), decomposition.FactorAnalysis(2).fit(rows)
    covariance = fitted.components_.T @ fitted.factor_correlation_ @ fitted.components_ + np.diag(
        fitted.noise_variance_
    )
    assert_allclose(fitted.get_covariance(), covariance)
    assert_allclose(fitted.get_precision(), np.linalg.inv(covariance), atol=1e-12)
    assert_allclose(fitted.score_samples(rows), scipy.stats.multivariate_normal(rows.mean(0), covariance).logpdf(rows))
    assert fitted.score(rows) > peer.score(rows) - 1e-5


@pytest.mark.parametrize("correlation", ["pearson", "polychoric"])
@pytest.mark.parametrize(
    "store",
    [np.float32, scipy.sparse.csr_array, lambda rows: iter(np.array_split(rows, [1, 1, 900])), dask.array.from_array],
    ids=["float32", "sparse", "iterator", "dask"],
)
def test_every_source_gives_one_answer(items, store, correlation):
    rows, model = items.to_numpy()[:, :10] - 1, FactorAnalysis(2, correlation=correlation)
    plain = model.fit(rows).loadings_
    assert_allclose(model.fit(store(rows)).loadings_, plain, atol=1e-6)


@pytest.mark.parametrize("correlation", ["pearson", "polychoric"])
def test_a_weight_repeats_its_row(items, correlation):
    rows, model = items.to_numpy()[:300, :5], FactorAnalysis(1, correlation=correlation)
    weights = np.random.default_rng(0).integers(0, 4, 300)
    repeated = model.fit(rows.repeat(weights, axis=0)).chi2_
    assert model.fit(rows, sample_weight=weights).chi2_ == pytest.approx(repeated)


def test_polychoric_loadings_see_through_coarse_ratings():
    rng = np.random.default_rng(0)
    hidden = 0.8 * rng.standard_normal((20_000, 1)) + 0.6 * rng.standard_normal((20_000, 5))
    ratings = np.digitize(hidden + np.linspace(-0.7, 0.7, 5), [0, 1])
    assert_allclose(FactorAnalysis(1, correlation="polychoric").fit(ratings).loadings_, 0.8, atol=0.02)
    assert FactorAnalysis(1).fit(ratings).loadings_.max() < 0.75


@pytest.mark.parametrize("method", ["ml", "minres", "paf"])
@pytest.mark.parametrize("units", [[100, 1, 1, 1, 1, 1, 1, 1], 1e-7])
def test_units_make_no_difference(method, units):
    rows, model = two_factors(), FactorAnalysis(2, method=method, rotation="varimax")
    plain, scores = model.fit(rows).uniquenesses_, model.transform(rows)
    assert_allclose(model.fit(rows * units).uniquenesses_, plain, atol=1e-6)
    assert_allclose(model.transform(rows * units), scores, atol=1e-5)


@pytest.mark.parametrize("method", ["ml", "minres", "paf"])
def test_a_heywood_case_stops_at_the_bound_and_is_named(method):
    with pytest.warns(IsotropeWarning, match='Heywood case.*"a"'):
        fitted = FactorAnalysis(1, method=method).fit_covariance(pd.DataFrame(HEYWOOD, columns=list("abc")), 200)
    assert list(fitted.heywood_) == [True, False, False]
    assert fitted.uniquenesses_[0] == pytest.approx(0.005)
    assert fitted.communalities_.max() < 1
    assert "Heywood" in fitted.summary()
    if method == "ml":
        assert_allclose(fitted.uniquenesses_[1:], [0.28, 0.44], atol=0.005)


@pytest.mark.parametrize("store", REREADABLE)
def test_wide_rows_give_what_their_covariance_gives(store):
    rows = two_factors(20, 120) * np.r_[0, np.geomspace(1e-3, 1e3, 119)] + 1e4
    with pytest.warns(IsotropeWarning, match="constant column"):
        wide, whole = (
            FactorAnalysis(2).fit(REREADABLE[store](rows)),
            FactorAnalysis(2).fit_covariance(np.cov(rows.T), 20),
        )
    assert_allclose(wide.loadings_, whole.loadings_, atol=1e-5)


def test_a_higher_maximum_is_noted():
    rng = np.random.default_rng(19)
    rows = rng.standard_normal((150, 1)) + rng.standard_normal((150, 9))
    with pytest.warns(IsotropeWarning) as raised:
        first, best = (FactorAnalysis(2, n_starts=n_starts).fit(rows) for n_starts in (1, 20))
    assert best.chi2_ < first.chi2_
    assert sum("several maxima" in str(warning.message) for warning in raised) == 1


@pytest.mark.parametrize("method", ["ml", "minres", "paf"])
@pytest.mark.parametrize(
    ("shape", "count", "missing"), [((20, 120), 2, "error"), ((30, 150), 4, "em"), ((20, 30), 2, "em")]
)
@pytest.mark.filterwarnings("ignore:Heywood")
def test_every_method_gives_wide_rows_what_it_gives_their_covariance(method, shape, count, missing):
    rows = two_factors(*shape)
    if missing == "em":
        rows[np.random.default_rng(1).random(shape) < 0.1] = np.nan
    wide = FactorAnalysis(count, method=method, missing=missing, n_starts=1).fit(rows)
    whole = FactorAnalysis(count, method=method, n_starts=1).fit_covariance(iso.cov(rows, missing=missing), len(rows))
    assert wide.converged_
    assert_allclose(wide.loadings_, whole.loadings_, atol=1e-4)
    assert_allclose(wide.noise_variance_, whole.noise_variance_, atol=1e-4)


@pytest.mark.parametrize("store", ["array", "pandas", "csr", "files", "dask", "tensor"])
@pytest.mark.parametrize("missing", ["error", "drop"])
def test_a_matrix_given_as_rows_is_refused(items, store, missing):
    for matrix in (items.corr(), items.cov().astype("float32")):
        with pytest.raises(InputError, match=r"square and symmetric.*fit_covariance"):
            FactorAnalysis(1, missing=missing).fit(REREADABLE[store](matrix.to_numpy()))


def test_square_rows_that_only_start_symmetric_are_data():
    rows = two_factors(30, 30)
    rows[:20, :20] = np.abs(rows[:20, :20] + rows[:20, :20].T)
    assert FactorAnalysis(1).fit(REREADABLE["dask"](rows)).n_samples_ == 30


@pytest.mark.parametrize(
    ("shape", "correlation"), [((300, 8), "pearson"), ((20, 40), "pearson"), ((300, 8), "polychoric")]
)
def test_the_advice_for_weights_that_are_shares_works(shape, correlation):
    rows, shares = np.digitize(two_factors(*shape), [-1, 0, 1]), np.full(shape[0], 1 / shape[0])
    model = FactorAnalysis(1, correlation=correlation)
    with pytest.raises(InputError, match=f"add up to 1,.*multiply them by {shape[0]},") as refusal:
        model.fit(rows, sample_weight=shares)
    assert "ddof" not in str(refusal.value)
    assert_allclose(model.fit(rows, sample_weight=shares * shape[0]).loadings_, model.fit(rows).loadings_, atol=1e-5)


@pytest.mark.parametrize(("method", "missing"), [("ml", "error"), ("minres", "error"), ("paf", "error"), ("ml", "em")])
def test_wide_rows_never_meet_a_d_by_d_matrix(method, missing):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((60, 2))
    rows = factors @ rng.standard_normal((2, 2500)) + rng.standard_normal((60, 2500))
    expected = decomposition.FactorAnalysis(2).fit(rows).noise_variance_ * 60 / 59
    if missing == "em":
        rows[np.arange(60), np.arange(60)] = np.nan
    fitted = FactorAnalysis(method=method, missing=missing)
    fitted.fit(rows[:, :100])  # Imports are not the fit's memory.
    with memory_under(2500**2 * 8 / 4):
        fitted.fit(rows)
    assert fitted.n_components_ == 2
    assert np.isnan(fitted.chi2_)
    assert np.linalg.lstsq(fitted.transform(rows), factors - factors.mean(axis=0))[1].max() < 0.1
    assert_allclose(fitted.noise_variance_[60:], expected[60:], rtol=0.01, atol=0.1)


def test_a_constant_column_is_left_out_and_named():
    rows = two_factors()
    padded = np.insert(rows, 3, 0.1, axis=1)
    with pytest.warns(IsotropeWarning, match=r"constant column\(s\) 3"):
        fitted = FactorAnalysis(2, rotation="varimax").fit(padded)
    plain = FactorAnalysis(2, rotation="varimax").fit(rows)
    assert_allclose(fitted.transform(padded), plain.transform(rows), atol=1e-6)
    assert fitted.chi2_ == pytest.approx(plain.chi2_)
    assert not fitted.get_covariance()[3].any()


@pytest.mark.parametrize(
    ("model", "rows", "said"),
    [
        (FactorAnalysis(3), two_factors(d=5), r"Too few degrees of freedom \(-2\).*at most 2"),
        (FactorAnalysis(2), two_factors()[:, [0, *range(8)]], r"Heywood case.* 0, 1 "),
        (FactorAnalysis(2, max_iter=1), two_factors(), "had not converged"),
        (FactorAnalysis(2, method="paf", max_iter=1), two_factors(), "had not converged"),
        (FactorAnalysis(), np.linalg.qr(two_factors())[0], "no factor stronger than noise"),
    ],
)
def test_doubts_are_warned_of_and_kept(model, rows, said):
    with pytest.warns(IsotropeWarning) as caught:
        model.fit(rows)
    assert pd.Series([str(warning.message) for warning in caught]).str.contains(said).any()
    assert all(str(warning.message) in model.summary() for warning in caught)


def test_impossible_correlations_are_smoothed():
    matrix = 0.5 * np.eye(5) + 0.5
    matrix[0, 1] = matrix[1, 0] = -0.6
    with pytest.warns(IsotropeWarning) as caught:
        fitted = FactorAnalysis(1).fit_covariance(matrix, 100)
    assert "not positive definite" in str(caught[0].message)
    assert np.isfinite(fitted.chi2_)


@pytest.mark.parametrize(
    ("matrix", "n_obs", "said"),
    [
        (np.ones((2, 3)), 50, "square"),
        (HEYWOOD, 1, "n_obs"),
        (np.tril(HEYWOOD), 50, "0 and 1 differs from its mirror"),
        (HEYWOOD - 0.5 * np.eye(3), 50, "0 and 1 gives a correlation beyond 1"),
        (-HEYWOOD, 50, "negative variance"),
        (HEYWOOD * [1, 1, np.nan], 50, "0 and 2 is empty"),
    ],
)
def test_what_is_not_a_covariance_matrix_is_refused(matrix, n_obs, said):
    with pytest.raises(InputError, match=said):
        FactorAnalysis(1).fit_covariance(matrix, n_obs)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"n_components": 9}, "too many"),
        ({"n_components": 0.5}, "whole number"),
        ({"rotation": "Varimax"}, "must be one of"),
        ({"min_uniqueness": 0}, "min_uniqueness"),
        ({"kaiser": "yes"}, "True or False"),
        ({"correlation": "polychoric", "missing": "mean"}, "between the levels"),
        ({"tol": -1}, "tol"),
        ({"correlation": "polychoric"}, "Column 0 has more than 20"),
    ],
)
def test_bad_options_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        FactorAnalysis(**options).fit(two_factors())


def test_a_saved_model_is_the_same_model(items, tmp_path):
    fitted = FactorAnalysis(np.int64(3), rotation="geomin").fit_covariance(items.cov(), len(items))
    iso.save(fitted, tmp_path / "model")
    loaded = iso.load(tmp_path / "model")
    assert_array_equal(loaded.transform(items), fitted.transform(items))
    assert (loaded.summary(), loaded.get_params()) == (fitted.summary(), fitted.get_params())


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    check_estimator(FactorAnalysis())
