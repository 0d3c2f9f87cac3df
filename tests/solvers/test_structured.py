"""Inputs whose structure misleads a solver's own error estimate, and what is read off their fits."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import isotrope as iso
from tests.memory import memory_under
from tests.oracles import assert_contract, centred, exact_svd, with_spreads
from tests.stores import SOLVERS, STORES


@pytest.mark.parametrize("dtype", ["float64", "float32", "bool", "uint8"])
def test_two_blocks_of_ones(dtype):
    rows = np.kron(np.eye(2), np.ones((500, 150))).astype(dtype)
    fitted = iso.PCA().fit(rows)
    assert (fitted.rank_, "check" in fitted.solver_) == (1, False)
    assert_contract(fitted.singular_values_, np.r_[75_000**0.5, np.zeros(299)], dtype)
    assert iso.Whitening().fit_transform(rows).var(axis=0, ddof=1).sum() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(("categories", "each"), [(3000, 500), (60_000, 100)])
def test_one_category_with_one_more_row(categories, each):
    columns = np.append(np.arange(categories * each) % categories, 1234).astype("int32")
    rows = scipy.sparse.csr_array(
        (np.ones(len(columns), "float32"), columns, np.arange(len(columns) + 1, dtype="int32"))
    )
    fitted = iso.PCA(1).fit(rows)
    # The scatter is the diagonal of counts less an outer product, so its eigenvalues solve a secular equation.
    counts = np.bincount(columns)
    largest = brentq(lambda value: np.sum(counts**2 / (counts - value)) - len(columns), each + 1e-6, each + 1 - 1e-9)
    assert_contract(fitted.singular_values_, np.sqrt([largest]), "float32")
    assert fitted.components_[0].argmax() == 1234


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.001), ("float32", 1.0002), ("float64", 1 + 3e-8)])
@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
def test_one_value_just_above_a_plateau(solver, dtype, factor):
    rng = np.random.default_rng(0)
    values = np.r_[factor, np.ones(599)]
    rows = np.linalg.qr(centred(rng.standard_normal((700, 600))))[0] * values @ np.linalg.qr(rng.random((600, 600)))[0]
    fitted = iso.PCA(3, solver=solver).fit(rows.astype(dtype))
    assert "check" not in fitted.solver_
    assert_contract(fitted.singular_values_, values, dtype)


@pytest.mark.parametrize("per_year", [3.2e10, 3.2e16], ids=["milliseconds", "nanoseconds"])
@pytest.mark.parametrize(
    ("store", "solver"),
    [("array", "auto"), ("array", "qr"), ("iterator", "auto"), ("iterator", "covariance"), ("csr", "auto")],
)
def test_timestamps_beside_unit_columns(store, solver, per_year):
    rng = np.random.default_rng(0)
    rows = np.column_stack([per_year * (54 + rng.random(1000)), rng.standard_normal((1000, 4))])
    fitted = iso.PCA(2, solver=solver).fit(STORES[store](rows))
    # So long a column leaves the others as it leaves their residuals in a regression.
    others = np.linalg.qr(centred(rows), mode="r")[1:, 1:]
    assert fitted.noise_variance_ == pytest.approx(np.mean(np.linalg.svd(others)[1][1:] ** 2) / 999, rel=0.01)
    assert np.isfinite(fitted.score(rows))
    assert 0.007 < fitted.outliers(rows).flagged.mean() < 0.04


def low_rank(n, d, rank, noise, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d)) + noise * rng.standard_normal((n, d))


@pytest.mark.parametrize("shape", [(20_000, 100), (5000, 600)])
def test_faint_noise_under_float32_components(shape):
    rows = low_rank(*shape, 5, 1e-4).astype("float32")
    fitted = iso.PCA(5).fit(rows)
    assert fitted.noise_variance_ == pytest.approx(1e-8, rel=0.01)
    assert iso.PCA(5, solver="covariance").fit(rows).component_counts()["Gavish-Donoho"] == 5
    assert fitted.component_counts().get("Gavish-Donoho", 5) == 5


@pytest.mark.parametrize(("dtype", "noise"), [("float32", 1e-4), ("float64", 1e-9)])
@pytest.mark.parametrize("store", ["array", "csr", "dask", "tensor on a device"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_residual_is_measured_where_subtraction_would_cancel(solver, store, dtype, noise, any_size):
    rows, weights = (low_rank(200, 60, 3, noise) + 9).astype(dtype), np.arange(200) % 3
    fitted = iso.PCA(3, solver=solver).fit(STORES[store](rows), sample_weight=weights)
    values = exact_svd(rows.repeat(weights, axis=0))[0]
    assert fitted.noise_variance_ == pytest.approx(np.mean(values[3:] ** 2) / (weights.sum() - 1), rel=0.01)


def test_a_stream_that_cannot_measure_its_residual_says_so():
    with pytest.warns(iso.AccuracyWarning, match="variance that was left out"):
        iso.PCA(3, solver="covariance").fit(iter([low_rank(200, 60, 3, 1e-9)]))


def test_a_count_that_the_unkept_values_cannot_settle_is_not_guessed():
    rows = low_rank(400, 60, 3, 1e-9)
    fitted, values = iso.PCA(3).fit(rows), exact_svd(rows)[0]
    assert fitted.component_counts().get("Gavish-Donoho", 3) == 3
    with pytest.raises(iso.InputError, match="Fit with keep_info"):
        fitted.reduce(rows, keep_info=values[:3].sum() / values.sum() - 1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_limit_for_q_does_not_depend_on_the_rows_that_are_judged(solver, tmp_path):
    rows = low_rank(350, 100, 3, 0.3)
    fitted = iso.PCA(3, solver=solver).fit(rows[:300])
    noisy = rows[300:] + 30 * np.random.default_rng(1).standard_normal((50, 100))
    assert fitted.outliers(noisy).by_q.all()
    iso.save(fitted, tmp_path / "model.npz")
    assert iso.load(tmp_path / "model.npz").outliers(rows[:1]).q_limit == fitted.outliers(noisy).q_limit


@pytest.mark.parametrize(
    ("n", "d", "k", "noise", "solver"),
    [
        (50, 400, 3, 0.3, "auto"),
        (50, 2000, 3, 0.3, "auto"),
        (20, 2000, 3, 0.3, "auto"),
        (50, 400, 2, 0.3, "krylov"),
        (50, 400, 3, 1e-9, "gram"),
        (50, 400, 15, 0.3, "auto"),
        (150, 150, 50, 0.3, "auto"),
    ],
)
def test_q_flags_about_alpha_of_new_rows_of_wide_data(n, d, k, noise, solver):
    samples = (low_rank(n + 200, d, 3, noise, seed) for seed in range(30))
    flagged = [iso.PCA(k, solver=solver).fit(rows[:n]).outliers(rows[n:], 0.01).by_q.mean() for rows in samples]
    assert 0.01 / 3 < np.mean(flagged) < 0.01 * 3


@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_batch_of_another_type_changes_nothing(order, cloud):
    rows = cloud[:, :4] * [1, 1, 1, 1e-3] + [0, 0, 0, 1e6]
    batches, whole = [rows, np.empty((0, 4), "float32")][::order], iso.PCA().partial_fit(rows)
    weightless = iso.PCA().partial_fit(rows).partial_fit(rows[:3].astype("float32"), sample_weight=np.zeros(3))
    for fitted in (iso.PCA().partial_fit(batches[0]).partial_fit(batches[1]), iso.PCA().fit(iter(batches)), weightless):
        assert fitted.rank_ == 4
        assert_allclose(fitted.singular_values_, whole.singular_values_, rtol=1e-12)


@pytest.mark.parametrize("solver", SOLVERS)
def test_dead_dimensions_of_float32_embeddings_are_null(solver):
    rows = 0.05 * with_spreads(500, 40, np.arange(1, 41) ** -0.5 * 4)
    rows[:, [3, 11, 20]] = np.random.default_rng(0).standard_normal((500, 3)) * [2e-33, 2e-33, 7e-9]
    rows = rows.astype("float32")
    with pytest.warns(iso.IsotropeWarning, match="3 direction.*counts as null"):
        fitted = iso.Whitening(solver=solver).fit(rows)
    assert fitted.rank_ == iso.PCA(solver=solver).fit(rows).rank_ == 37
    assert "3 direction(s)" in fitted.summary()
    assert fitted.amplification_ < 1e3
    assert_array_equal(abs(fitted.transform(rows + np.float32(1e-3))) < 10, True)
    free_of_units = iso.Whitening("zca-cor", solver=solver), iso.PCA(scale=True, solver=solver)
    assert [estimator.fit(rows).rank_ for estimator in free_of_units] == [40, 40]
    assert iso.Whitening(solver=solver).fit(rows.astype("float64")).rank_ == 40


def test_heavy_weights_on_wide_rows_add_no_components():
    rows = np.random.default_rng(0).standard_normal((50, 20_000))
    with memory_under(15 * rows.nbytes):
        fitted = iso.PCA().fit(rows, sample_weight=np.full(50, 5000))
    assert (fitted.n_components_, fitted.rank_) == (50, 49)
    assert_contract(fitted.singular_values_[:49], exact_svd(rows)[0] * 5000**0.5, "float64")


@pytest.mark.parametrize(("height", "width"), [(50_000, 3), (30, 20_000)])
@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_long_runs_of_one_value_leave_no_false_component(solver, height, width):
    fitted = iso.PCA(solver=solver).fit(np.kron(np.eye(3, 2), np.full((height, width), 0.3)))
    exact = np.pad(0.3 * np.sqrt(height * width * np.array([1, 1 / 3])), (0, fitted.n_components_ - 2))
    assert fitted.rank_ == 2
    assert_contract(fitted.singular_values_, exact, "float64")


@pytest.mark.parametrize(
    ("units", "k"), [([9e9, 1, 1, 1, 1], 2), ([1e9, 1e3, 1, 1e-6, 1e-9], 4), ([1e9, 1e3, 1, 1e-6, 1e-6], 3)]
)
def test_the_precision_of_columns_in_far_apart_units(units, k):
    rows = np.random.default_rng(1).standard_normal((500, 5)) * units
    distances = np.einsum("ij,jk,ik->", centred(rows), iso.PCA(k).fit(rows).get_precision(), centred(rows))
    assert distances / 499 == pytest.approx(5, rel=1e-3)


@pytest.mark.parametrize("n_components", [0.95, None])
def test_too_few_rows_set_no_limit_for_q(n_components):
    rows = np.random.default_rng(0).standard_normal((40, 1000))
    assert not iso.PCA(n_components).fit(rows[:20]).outliers(rows).by_q.any()


@pytest.mark.parametrize("weight", [1 / 200, 0.1])
def test_weights_that_are_shares_leave_the_limits_and_counts_alone(weight):
    rows = low_rank(200, 20, 3, 0.3)
    plain, weighted = (iso.PCA(3, ddof=0).fit(rows, sample_weight=each) for each in (1, weight))
    ours, theirs = weighted.outliers(rows), plain.outliers(rows)
    assert_allclose([ours.t2_limit, ours.q_limit], [theirs.t2_limit, theirs.q_limit], rtol=1e-6)
    assert weighted.component_counts() == plain.component_counts()


def test_enormous_weights_are_counted():
    assert iso.PCA(3).fit(low_rank(40, 8, 3, 1e-9), sample_weight=1e19).component_counts()["Parallel analysis"] <= 3


@pytest.mark.parametrize("per_year", [3e10, 3e13])
def test_a_long_column_does_not_hide_a_broken_dependence(per_year):
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((500, 2))
    rows = np.column_stack([per_year * (54 + rng.random(500)), parts, parts.sum(axis=1)])
    fitted, broken = iso.PCA(3).fit(rows), rows + np.array([0, 0, 0, 0.2])
    assert (fitted.outliers(rows).by_q.any(), fitted.outliers(broken).by_q.all()) == (False, True)
    assert fitted.score(broken) == -np.inf < fitted.score(rows)


@pytest.mark.parametrize("factor", [1e100, 1e-100])
@pytest.mark.parametrize("n_components", [3, 0.9])
def test_iteration_far_from_unit_size(n_components, factor):
    rows = low_rank(300, 200, 3, 0.3) * factor
    assert_contract(iso.PCA(n_components, solver="krylov").fit(rows).singular_values_, exact_svd(rows)[0], "float64")


@pytest.mark.parametrize("level", [0.1, 0.7, 7, 1 / 3])
@pytest.mark.parametrize("solver", ["gram", "krylov", "covariance"])
def test_wide_rows_that_share_a_large_part_leave_the_right_variance(level, solver):
    rows = np.full((215, 640), level, np.float32)
    rows[:, :60] = np.random.default_rng(0).standard_normal((215, 60)) * level / 60
    left = np.sum(np.linalg.svd(rows.astype(np.float64), compute_uv=False)[1:] ** 2)
    fitted = iso.PCA(1, center=False, solver=solver).fit(rows)
    assert fitted.noise_variance_ == pytest.approx(left / 214 / 639, rel=0.002)
