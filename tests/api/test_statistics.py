import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso
from tests.oracles import centred
from tests.stores import STORES, as_array


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
@pytest.mark.parametrize("store", STORES)
def test_every_store_gives_numpys_float64_answer(store, dtype, cloud, any_size):
    rows = np.column_stack([100 * cloud[:300] + 1000, np.maximum(100 * cloud[300:600] - 300, 0)]).astype(dtype)
    exact = np.cov(centred(rows).T)
    assert_allclose(as_array(iso.cov(STORES[store](rows))), exact, rtol=1e-9, atol=1e-9)
    assert_allclose(as_array(iso.var(STORES[store](rows))), exact.diagonal(), rtol=1e-12)


def test_a_million_float32_rows_far_from_zero():
    rows = (np.random.default_rng(0).standard_normal((1_000_000, 2)) * [2, 1] + 1000).astype("float32")
    assert_allclose(iso.var(rows), [4, 1], rtol=5e-3)
    assert_allclose(iso.var(rows), centred(rows).var(axis=0, ddof=1), rtol=1e-12)


def test_float16_does_not_saturate():
    rows = np.random.default_rng(0).standard_normal((80_000, 2)).astype("float16")
    assert_allclose(iso.var(rows), rows.astype("float64").var(axis=0, ddof=1), rtol=1e-12)


@pytest.mark.parametrize("value", [(0.1, 0.7), (1_800_000_000_000_000_001, 3)])
@pytest.mark.parametrize("store", STORES)
def test_constant_columns_have_no_variance_and_no_correlation(store, value, any_size):
    rows = np.tile(value, (1000, 1))
    assert_array_equal(as_array(iso.var(STORES[store](rows))), 0)
    assert_array_equal(as_array(iso.cov(STORES[store](rows))), 0)
    assert np.isnan(as_array(iso.corr(STORES[store](rows)))).all()


def test_integers_past_float64_keep_their_spread():
    steps = np.random.default_rng(0).integers(-50, 50, 500)
    stamps, exact = steps + 1_800_000_000_000_000_000, steps.var(ddof=1)
    for held in (stamps, stamps.astype("uint64"), stamps.tolist(), pd.Series(stamps), pl.Series(stamps)):
        assert iso.var(held) == pytest.approx(exact, rel=1e-12)


def test_nist_numacc4():
    assert np.sqrt(iso.var([10000000.2] + [10000000.1, 10000000.3] * 500)) == pytest.approx(0.1, rel=1e-8)


def test_the_conventions_of_matlab():
    both = iso.cov([[2, 0, -9], [3, 4, 1]], [[5, 2, 6], [-4, 4, 9]])
    assert_allclose(both, [[22.1667, -6.9333], [-6.9333, 19.4667]], atol=1e-4)
    assert isinstance(iso.cov([1, 2, 4]), float)
    assert iso.cov([1, 2, 4]) == iso.var([1, 2, 4]) == pytest.approx(7 / 3)
    with pytest.raises(iso.InputError, match="same shape"):
        iso.cov(np.ones((2, 3)), np.ones((3, 2)))


@given(
    values=arrays("float64", array_shapes(max_dims=4, min_side=2, max_side=4), elements=st.integers(-99, 99)),
    data=st.data(),
)
def test_var_along_any_axis(values, data):
    axis = data.draw(st.none() | st.integers(-values.ndim, values.ndim - 1))
    for held in (values, torch.tensor(values)):
        assert_allclose(np.asarray(iso.var(held, axis=axis, ddof=0)), values.var(axis=axis), atol=1e-10, strict=True)


def test_weights_count_as_copies(cloud):
    weights = np.arange(2000) % 4
    assert_allclose(iso.cov(cloud, weights=weights), np.cov(cloud.T, fweights=weights))
    assert_allclose(iso.corr(cloud, weights=weights), np.corrcoef(np.repeat(cloud, weights, axis=0).T))
    assert_allclose(iso.var(cloud, weights=weights / 7, ddof=0), np.cov(cloud.T, aweights=weights, ddof=0).diagonal())
    for bad, message in (
        (-weights, "row 1 has -1"),
        (weights[:5], "one weight for each"),
        (0 * weights, "Every weight is zero"),
    ):
        with pytest.raises(iso.InputError, match=message):
            iso.var(cloud, weights=bad)


@pytest.mark.parametrize("weights", [np.full(40, 1 / 40, "float32"), np.full(40, 0.02501), np.full(40, 0.025)])
def test_weights_that_are_shares_need_ddof_0(weights, cloud):
    with pytest.raises(iso.InputError, match="use ddof=0"):
        iso.var(cloud[:40], weights=weights)
    assert_allclose(iso.var(cloud[:40], weights=weights, ddof=0), cloud[:40].var(axis=0))
    assert_allclose(iso.corr(cloud[:40], weights=weights), np.corrcoef(cloud[:40].T))


def test_moments_of_reordered_columns_do_not_merge(cloud):
    rows = pd.DataFrame(cloud[:, :3], columns=list("abc"))
    with pytest.raises(iso.InputError, match='out of order: "c", "a"'):
        iso.Moments.of(rows) + iso.Moments.of(rows) + iso.Moments.of(rows[list("cba")])


@given(cuts=st.lists(st.integers(0, 60), max_size=5), offset=st.sampled_from([0, 1e9]))
def test_merged_moments_equal_those_of_all_the_rows(cuts, offset):
    rows = np.random.default_rng(0).standard_normal((60, 3)) + offset
    first, *others = (iso.Moments.of(part) for part in np.split(rows, sorted(cuts)))
    merged = sum(others, first)
    assert merged.count == 60
    assert_allclose(merged.mean, rows.mean(axis=0), atol=1e-14)
    assert_allclose(merged.covariance(), np.cov(centred(rows).T), atol=1e-13)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray])
def test_a_stray_first_row_costs_few_digits(store):
    rows = 1000 + 1e-3 * np.random.default_rng(0).standard_normal((400_000, 2))
    rows[0] = -2000
    exact = (centred(rows) ** 2).sum(axis=0, dtype=np.longdouble).astype(float) / 399_999
    assert_allclose(iso.var(store(rows)), exact, rtol=1e-10)
    assert_allclose(iso.cov(store(rows)).diagonal(), exact, rtol=1e-12)
