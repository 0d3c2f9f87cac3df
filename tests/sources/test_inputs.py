"""What each kind of container gives back, and how bad ones are refused."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso
from tests.memory import memory_under
from tests.oracles import assert_contract, centred, exact_svd
from tests.stores import ROUTES, STORES, as_array, saved


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "-inf")])
@pytest.mark.parametrize(("store", "solver"), ROUTES)
def test_a_bad_cell_is_placed(store, solver, value, cause, cloud, any_size):
    fitted = iso.PCA(2).fit(cloud)
    cloud[57, 3] = value
    place = "row 58, column 4" if store == "files" else r"row 57, column \"?(c|column_)?3"  # Files count from 1.
    for call in (iso.PCA(2, solver=solver).fit, lambda rows: as_array(fitted.transform(rows))):
        with pytest.raises(iso.InputError, match=place) as caught:
            call(STORES[store](cloud[:300]))
        assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((3, 2), complex), "Complex"),
        ([[1, 2], [3, "four"]], "row 1, column 1, 'four'"),
        ([[1, 2], [3]], "Row 1 has 1 values"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), 'Column "b" holds String'),
        (pl.DataFrame({"a": [1, None, 3]}), r'1 of 3 rows .* row 1, column "a"'),
        (pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [True, False, True]}), r'row 1, column "a"'),
        (np.ma.masked_equal([[1, 2], [3, 9], [5, 5]], 9), "row 1, column 1"),
        (pl.LazyFrame({"a": [1, 2]}), r"Call its collect\(\) first"),
        (np.ones(5), "Reshape your data"),
        (np.ones((5, 2, 2)), r"reshape\(len\(x\), -1\).*feature_axis=-1"),
        ({"a": [1, 2], "b": [3, 4]}, r'holds "a", "b". Pass one of them, as x\["a"\]'),
        ([np.ones((3, 2)), np.ones((4, 2))], r"pass iter\(x\)"),
        ([torch.ones(2, requires_grad=True)] * 2, "Cannot read the list"),
        (torch.ones(3, 2, device="meta"), "Cannot read the Tensor"),
        (pd.DataFrame({"a": [1, 2], "b": pd.to_datetime([1, 2])}), 'Column "b" holds Datetime'),
        (pd.Series([[1.0, 2.0], [3.0]]), "Row 1: its list has 1 values"),
        (pd.Series([[1.0, 2.0], None]), "row 1, column 0"),
        (pd.DataFrame({"a": pd.array([1, None, 3], "double[pyarrow]"), "b": 1}), r'row 1, column "a"'),
        (np.ones((0, 2)), "n_samples=0"),
        (np.ones((3, 2), "datetime64[s]"), "not numbers"),
        (iter([]), "no blocks"),
        (iter([np.ones((3, 2)), np.ones((3, 4))]), "4 features, but the first block"),
    ],
)
def test_what_is_not_rows_of_numbers_is_refused(rows, message):
    with pytest.raises(iso.InputError, match=message):
        iso.PCA().fit(rows)


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8"])
def test_a_memory_map_is_read_in_blocks(dtype):
    rows = np.load(
        saved(np.tile(np.random.default_rng(0).integers(0, 200, (1000, 100)).astype(dtype), (400, 1))), mmap_mode="r"
    )
    iso.PCA(5).fit(rows)
    with memory_under(min(64e6, rows.nbytes)):
        fitted = iso.PCA(5).fit(rows)
    assert_contract(fitted.singular_values_, exact_svd(rows[:1000])[0] * np.sqrt(400), dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
@pytest.mark.parametrize("far", [0, 1])
def test_a_small_sparse_matrix_with_weights(far, dtype, any_size):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 9, (200, 300)) * (rng.random((200, 300)) < 0.03)
    rows[:, 5] += 10_000 * far
    weights, stored = rng.integers(0, 3, 200), scipy.sparse.csr_array(rows.astype(dtype))
    fitted, repeated = iso.PCA(3, solver="krylov").fit(stored, sample_weight=weights), rows.repeat(weights, axis=0)
    assert_contract(fitted.singular_values_, exact_svd(repeated)[0], dtype)
    assert_allclose(iso.var(stored, weights=weights), repeated.var(axis=0, ddof=1), rtol=1e-11)
    assert_allclose(fitted.transform(stored), (rows - repeated.mean(axis=0)) @ fitted.components_.T, atol=1e-4)
    assert (stored.toarray() == rows).all()


@pytest.mark.parametrize("store", [scipy.sparse.csr_array, np.asarray])
@pytest.mark.parametrize("solver", ["covariance", "krylov", "gram"])
def test_weights_that_pick_the_rows_of_a_mostly_zero_column_far_from_zero(solver, store, any_size):
    rng = np.random.default_rng(2)
    rows, picked = rng.standard_normal((1500, 80)) * (rng.random((1500, 80)) < 0.05), rng.random(1500) < 0.1
    rows[:, 0] = picked * (1.7e9 + rng.standard_normal(1500))
    exact = centred(rows[picked])
    assert_allclose(iso.var(store(rows), weights=picked), exact.var(axis=0, ddof=1), rtol=1e-11)
    assert_allclose(iso.cov(store(rows), weights=picked), np.cov(exact.T), atol=1e-12)
    fitted = iso.PCA(3, solver=solver).fit(store(rows), sample_weight=picked)
    assert_contract(fitted.singular_values_, exact_svd(exact)[0], "float64")


def test_repeated_sparse_entries_add_up_and_stay_as_they_were(any_size):
    data, indices, indptr = np.array([200, 100, 3, 4, 5], "uint8"), np.array([0, 0, 1, 1, 0]), np.array([0, 2, 3, 5])
    rows = scipy.sparse.csr_array((data, indices, indptr), shape=(3, 2))
    assert_allclose(iso.cov(rows), np.cov([[300, 0, 5], [0, 3, 4]]))
    assert_array_equal(rows.data, [200, 100, 3, 4, 5])


@pytest.mark.parametrize("solver", ["auto", "gram", "krylov", "qr"])
@pytest.mark.parametrize("count", [2, 0.9])
def test_all_zeros_have_zero_variances(count, solver, any_size):
    fitted = iso.PCA(count, solver=solver, whiten=True).fit(scipy.sparse.csr_array((40, 9)))
    assert_array_equal(fitted.explained_variance_ratio_, 0)
    assert_array_equal(fitted.transform(np.ones((2, 9))), 0)


@pytest.mark.parametrize("count", [5, 0.1])
def test_a_large_sparse_matrix_with_a_column_far_from_zero(count):
    rng = np.random.default_rng(0)
    thin = scipy.sparse.random_array((3000, 500), density=0.01, rng=rng) * np.arange(1, 501) ** -0.3
    rows = scipy.sparse.hstack([thin, rng.normal(1e8, 0.05, (3000, 1))], format="csr")
    fitted, values = iso.PCA(count, solver="krylov").fit(rows), exact_svd(rows.toarray())[0]
    assert_contract(fitted.singular_values_, values, "float64")
    assert fitted.n_components_ == (
        5 if count == 5 else np.searchsorted(np.cumsum(values**2) / (values @ values), count) + 1
    )
    assert_allclose(fitted.transform(rows), centred(rows.toarray()) @ fitted.components_.T, atol=1e-9)


def test_an_iterator_may_reuse_its_buffer(cloud):
    def blocks():
        buffer = np.empty((500, 6))
        for block in np.split(cloud, 4):
            buffer[:] = block
            yield buffer

    assert_allclose(iso.cov(blocks()), np.cov(cloud.T))
    with pytest.raises(iso.InputError, match="only once"):
        iso.PCA().fit_transform(blocks())


def test_a_device_that_is_not_there_is_named(cloud):
    with pytest.raises(iso.InputError, match='device="cuda:99" cannot be used'):
        iso.PCA(device="cuda:99").fit(cloud)


def test_plain_rows_do_not_import_masked_arrays():
    script = "import sys, isotrope; isotrope.cov([[1, 2], [3, 5]]); assert 'numpy.ma' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
