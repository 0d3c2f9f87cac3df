"""The accuracy contract, on every source, solver and type."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso
from isotrope.compute.plan import Plan
from isotrope.core.arrays import FLOAT32
from isotrope.inputs import source_of
from isotrope.passes.moments import scatter_by
from isotrope.solvers import covariance, krylov
from isotrope.sources.source import Source
from tests.oracles import assert_contract, assert_same_axes, centred, exact_svd, with_spreads
from tests.planners import ALWAYS_PACKING, AS_FOR_LARGE_DATA
from tests.stores import ROUTES, SOLVERS, STORES, as_array


def mixed_rows(dtype):
    """Filled columns far from zero, beside mostly-zero ones and a constant one."""
    rng = np.random.default_rng(1)
    filled = with_spreads(300, 6, 20 * 0.6 ** np.arange(6)) + 100
    thin = rng.integers(1, 60, (300, 13)) * (rng.random((300, 13)) < 0.06)
    return np.column_stack([filled[:, :3], thin, np.full(300, 7), filled[:, 3:]]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "uint8"])
@pytest.mark.parametrize(("store", "solver"), ROUTES)
def test_every_route_gives_the_exact_answer(store, solver, dtype, any_size):
    rows = mixed_rows(dtype)
    values, axes = exact_svd(rows)
    fitted = iso.PCA(4, solver=solver).fit(STORES[store](rows))
    close = 1e-7 if dtype in ("float64", "uint8") else 2e-3
    assert_contract(fitted.singular_values_, values, dtype)
    assert_same_axes(fitted.components_, axes, atol=close)
    assert_allclose(fitted.explained_variance_ratio_, values[:4] ** 2 / (values @ values), rtol=close)
    scores = as_array(fitted.transform(STORES[store](rows)))
    assert scores.dtype == ("float64" if close < 1e-6 else "float32")
    assert_allclose(scores, centred(rows) @ fitted.components_.T, atol=close)


@pytest.mark.parametrize(
    ("offset", "dtype"), [(1000, "float32"), (1.7e9, "float64"), (1_800_000_000_000_000_000, "int64")]
)
@pytest.mark.parametrize(("store", "solver"), ROUTES)
def test_an_offset_leaves_the_axes_alone(store, solver, offset, dtype, cloud, any_size):
    rows = (10 * cloud[:400]).astype(dtype) + np.array(offset, dtype)
    values, axes = exact_svd(rows)
    fitted = iso.PCA(solver=solver).fit(STORES[store](rows))
    assert_contract(fitted.singular_values_, values, dtype)
    assert_same_axes(fitted.components_, axes, atol=1e-3)
    assert fitted.rank_ == 6
    assert_allclose(as_array(fitted.transform(STORES[store](rows))), centred(rows) @ fitted.components_.T, atol=1e-4)


@pytest.mark.parametrize("factor", [1e20, 1e-25])
@pytest.mark.parametrize("solver", SOLVERS)
def test_float32_near_the_ends_of_its_range(solver, factor, cloud, any_size):
    rows = (cloud[:400] * factor).astype("float32")
    values, axes = exact_svd(rows)
    fitted = iso.PCA(3, solver=solver, whiten=True).fit(rows)
    assert_contract(fitted.singular_values_, values, "float32")
    assert_same_axes(fitted.components_, axes, atol=1e-3)
    assert_allclose(np.cov(fitted.transform(rows).T), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
@pytest.mark.parametrize("solver", SOLVERS)
def test_variances_that_float64_cannot_hold_are_refused(solver, factor, cloud, any_size):
    with pytest.raises(iso.InputError, match="too large or too small"):
        iso.PCA(2, solver=solver).fit(cloud[:100] * factor)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_slowly_falling_spectrum_is_exact_and_repeatable(solver):
    rows = with_spreads(700, 300, np.linspace(1, 0.8, 300))
    values, axes = exact_svd(rows)
    first, second = (iso.PCA(20, solver=solver).fit(rows) for _ in range(2))
    assert_contract(first.singular_values_, values, "float64")
    assert_same_axes(first.components_, axes, atol=1e-5)
    assert_array_equal(first.components_, second.components_)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [None, 25])
@pytest.mark.parametrize("shape", [(600, 40), (40, 600)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_weak_components_survive(solver, shape, count, dtype, any_size):
    rows = with_spreads(*shape, np.logspace(0, -10, 40)).astype(dtype)
    assert_contract(iso.PCA(count, solver=solver).fit(rows).singular_values_, exact_svd(rows)[0], dtype)


def test_near_copies_of_a_binary_column_do_not_fool_the_error_estimate():
    rng = np.random.default_rng(0)
    rows = ((rng.random((30_000, 1)) < 0.9) ^ (rng.random((30_000, 200)) < 0.002)) * np.float32(0.7)
    assert_contract(iso.PCA().fit(rows).singular_values_, exact_svd(rows)[0], "float32")


def test_a_share_beside_a_dominant_column_does_not_make_iteration_find_everything(monkeypatch):
    rows = with_spreads(3000, 400, np.r_[300, np.arange(1, 400) ** -0.7]).astype("float32")
    values, sought, block_size = exact_svd(rows)[0], [], krylov.block_size
    monkeypatch.setattr(krylov, "block_size", lambda count: sought.append(count) or block_size(count))
    reached = np.cumsum(values**2) / (values @ values)
    assert iso.PCA(reached[30:32].mean(), solver="krylov").fit(rows).n_components_ == 32
    assert max(sought) < 64


@pytest.mark.parametrize("solver", ["auto", "covariance", "krylov"])
@pytest.mark.parametrize("tail", [0, 0.02], ids=["as guessed", "more than guessed"])
def test_a_share_of_many_columns_keeps_the_exact_count(tail, solver):
    spreads = np.maximum(np.arange(1, 1101) ** -1.0, tail * np.linspace(1, 0.5, 1100) * (np.arange(1100) < 150))
    rows = np.random.default_rng(0).standard_normal((1200, 1100)) * spreads
    variances = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    fitted = iso.PCA(0.98, solver=solver).fit(rows)
    assert fitted.n_components_ == np.searchsorted(variances.cumsum(), 0.98 * variances.sum()) + 1
    assert_contract(fitted.explained_variance_**0.5, variances**0.5, "float64")
    assert_allclose(fitted.noise_variance_, variances[fitted.n_components_ :].mean())


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("outlier", "offset"), [(1e4, 0), (1, 0.2), (1, 30), (1, 1e4)])
def test_iteration_ends_when_asked_for_more_than_the_rank(outlier, offset, center):
    rows = with_spreads(2000, 200, np.ones(5)) + offset
    rows[7] *= outlier
    fitted = iso.PCA(20, center=center, solver="krylov").fit(rows)
    assert_contract(fitted.singular_values_, exact_svd(rows, center)[0], "float64")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize(("copies", "apart"), [(9, 0), (17, 0), (17, 1e-9), (12, 1e-6), (12, 3e-4), (30, 0)])
def test_iteration_finds_every_copy_of_a_value(copies, apart, solver, dtype):
    rng = np.random.default_rng(copies)
    values = np.r_[3, 2, 1 + apart * np.arange(copies)[::-1], 0.9 * np.arange(1, 499 - copies) ** -0.5]
    left, right = (np.linalg.qr(rng.standard_normal((size, 500)))[0] for size in (520, 500))
    fitted = iso.PCA(22, center=False, solver=solver).fit((left * values @ right).astype(dtype))
    assert_contract(fitted.singular_values_, values, dtype)


def test_a_column_in_other_units_needs_no_second_pass(monkeypatch):
    monkeypatch.delattr(covariance, "refine")
    rows = np.column_stack([with_spreads(20_000, 39, np.arange(1, 40) ** -0.5), np.arange(20_000)])
    fitted, (values, axes) = iso.PCA(10).fit(rows), exact_svd(rows)
    assert fitted.solver_.startswith("covariance")
    assert_contract(fitted.singular_values_, values, "float64")
    assert_same_axes(fitted.components_, axes, atol=1e-7)


@pytest.mark.parametrize("center", [False, True])
def test_the_weakest_components_of_a_square_matrix_need_no_qr(center):
    rows = with_spreads(300, 300, np.arange(1, 301) ** -0.7) + 1
    fitted, (values, axes) = iso.PCA(center=center).fit(rows), exact_svd(rows, center)
    assert fitted.solver_.startswith("covariance")
    assert fitted.rank_ == 300 - center
    assert_contract(fitted.singular_values_, values, "float64")
    assert_same_axes(fitted.components_[:-1], axes, atol=1e-7)


@pytest.mark.parametrize("top", [1.001, 1.01, 1.05])
@pytest.mark.parametrize("rank", [9, 13])
def test_iteration_finds_a_direction_that_only_two_rows_hold(rank, top):
    rng = np.random.default_rng(1)
    left = rng.standard_normal((6000, rank))
    left[:, 0] = left[[1, 7]] = 0
    left[[1, 7], 0] = 1, -1
    right = np.linalg.qr(rng.standard_normal((600, rank)))[0].T
    rows = (np.linalg.qr(left)[0] * np.r_[top, 0.9 ** np.arange(rank - 1)] @ right).astype("float32")
    assert_allclose(iso.PCA(1, center=False, solver="krylov").fit(rows).singular_values_, top, rtol=1e-4)


def test_iteration_finds_a_strong_direction_that_two_rows_of_one_column_hold():
    rows = np.zeros((20_000, 101))
    rows[:, :100] = with_spreads(20_000, 100, 0.7 ** np.arange(100))
    rows[[1, 2]] = 0
    rows[[1, 2], 100] = 80, -80
    rows = rows.astype("float32")
    assert_contract(iso.PCA(2, solver="krylov").fit(rows).singular_values_, exact_svd(rows)[0], "float32")


@pytest.mark.parametrize("solver", SOLVERS)
def test_signs_do_not_depend_on_the_order_of_the_rows(solver):
    for seed in range(10):
        rows = with_spreads(50, 2, [2, 1], seed)
        forwards, backwards = (iso.PCA(scale=True, solver=solver).fit(part).components_ for part in (rows, rows[::-1]))
        assert_allclose(forwards, backwards, atol=1e-8)
        assert (forwards[:, 0] > 0).all()


@pytest.mark.parametrize(("share", "count"), [(0.5, 2), (1.0, 4), (0.99999999, 4), (0.75, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_shares_of_equal_variances(solver, dtype, share, count, any_size):
    rows = (np.vstack([np.eye(4), -np.eye(4)]) * 0.3).astype(dtype)
    assert iso.PCA(share, solver=solver).fit(rows).n_components_ == count
    assert iso.PCA(keep_info=share, solver=solver).fit(rows).n_components_ == count


@pytest.mark.parametrize("solver", SOLVERS)
def test_null_axes_are_the_same_on_every_solver(solver, cloud):
    rows = np.column_stack([cloud[:200, :3], cloud[:200, :2] @ [[1, 2], [1, -1]], np.ones(200)])
    fitted = iso.PCA(solver=solver).fit(rows)
    assert fitted.rank_ == 3
    assert_allclose(fitted.components_ @ fitted.components_.T, np.eye(6), atol=1e-10)
    assert_allclose(fitted.components_, iso.PCA().fit(rows).components_, atol=1e-7)
    assert iso.PCA(1.0, solver=solver).fit(rows).n_components_ == 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_units_do_not_decide_the_rank(dtype, cloud, any_size):
    for scales in ([1] * 7, [1e6, 1e6, 1e-6, 1, 1e-3, 0.02, 1e6], [1e-8, 1e8, 1, 1, 1, 1, 1e4]):
        rows = (np.column_stack([cloud, cloud[:, 0] + cloud[:, 1]]) * scales).astype(dtype)
        # In its own units, float32 gives no digit to a direction under 1e-7 of the first.
        assert iso.PCA(scale=dtype == "float32").fit(rows).rank_ == 6


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    n=st.integers(2, 90),
    d=st.integers(1, 40),
    decades=st.sampled_from([0, 2, 6, 12]),
    offset=st.sampled_from([0, 3, 1e4]),
    dtype=st.sampled_from(["float32", "float64"]),
    solver=st.sampled_from(SOLVERS),
    center=st.booleans(),
    scale=st.booleans(),
    data=st.data(),
)
def test_the_contract_holds_for_any_shape_and_spectrum(
    n, d, decades, offset, dtype, solver, center, scale, data, any_size
):
    rank, count = (data.draw(st.integers(1, min(n, d))) for _ in range(2))
    rows = (with_spreads(n, d, np.logspace(0, -decades, rank), n) + offset).astype(dtype)
    analysed = centred(rows) if center else rows.astype("float64")
    if scale:
        spreads = np.linalg.norm(analysed, axis=0) / np.sqrt(n - 1)
        analysed = analysed / np.where(spreads > 0, spreads, 1)
    fitted = iso.PCA(count, center=center, scale=scale, solver=solver).fit(rows)
    assert_contract(fitted.singular_values_, np.linalg.svd(analysed, compute_uv=False), dtype)
    assert_allclose(fitted.components_ @ fitted.components_.T, np.eye(count), atol=1e-3 if dtype == "float32" else 1e-7)


@pytest.mark.parametrize("planner", [AS_FOR_LARGE_DATA, ALWAYS_PACKING])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1e2, 1e4, 1e5])
def test_a_dominant_component_of_wide_rows_stays_out_of_the_weak_scores(size, dtype, planner, monkeypatch):
    monkeypatch.setattr(Source, "planner", planner)
    rows = with_spreads(800, 200, np.arange(1.0, 201) ** -0.5).T.copy()
    rows[7, 11] = size * np.linalg.norm(rows, 2)
    rows = rows.astype(dtype)
    for center in (True, False):
        fitted = iso.PCA(5, center=center, solver="gram").fit(rows)
        scores = (centred(rows) if center else rows) @ fitted.components_.T / fitted.singular_values_
        assert_allclose(scores.T @ scores, np.eye(5), atol=5e-4 if dtype == np.float32 else 1e-7)


@pytest.mark.parametrize("wild", [np.s_[0], np.s_[7], np.s_[::128]])
@pytest.mark.parametrize("size", [300, 3000, 10_000])
def test_float32s_error_bars_hold_beside_wild_rows(size, wild):
    rows = np.random.default_rng(0).standard_normal((2**14, 64), np.float32)
    rows[wild] *= size
    found, deviations = scatter_by(Plan(FLOAT32, "blas", 2048), source_of(rows).whole()), centred(rows)
    values, axes = np.linalg.eigh(deviations.T @ deviations)
    assert (abs(np.vecdot(axes, found.scatter @ axes, axis=0) - values) <= found.rounding_error @ axes**2).all()


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array, lambda rows: pd.DataFrame(rows).assign(x=0.5)])
@pytest.mark.parametrize("first", [2**62 + 500, -(2**60) - 100, 2**54 + 2])
def test_wide_integers_that_hardly_vary_keep_their_variance(first, store, any_size):
    rows = np.full((100_000, 1), first)
    rows[-1] += 1
    assert_allclose([iso.var(store(rows))[0], iso.cov(store(rows))[0, 0]], 1e-5, rtol=1e-10)
