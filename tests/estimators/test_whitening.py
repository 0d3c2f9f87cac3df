import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import OAS, LedoitWolf

import isotrope as iso
from tests.oracles import assert_same_axes, centred, exact_svd, table, with_spreads
from tests.stores import SOLVERS, STORES, as_array, uneven

METHODS = ["zca", "pca", "cholesky", "zca-cor", "pca-cor"]


def assert_white(scores, rank, atol):
    variances = np.linalg.eigvalsh(np.cov(np.asarray(scores, "float64").T))[::-1]
    assert_allclose(variances, np.arange(len(variances)) < rank, atol=atol)


@pytest.mark.parametrize(
    ("method", "covariance", "correlation"), [("zca", 2.9829, 3.0742), ("zca-cor", 2.8495, 3.1914)]
)
def test_the_published_traces_on_iris(method, covariance, correlation):
    rows = table("iris").to_numpy()
    white = iso.Whitening(method).fit_transform(rows)
    assert np.trace(np.cov(white.T, rows.T)[:4, 4:]) == pytest.approx(covariance, abs=1e-4)
    assert np.trace(np.corrcoef(white.T, rows.T)[:4, 4:]) == pytest.approx(correlation, abs=1e-4)


def test_cholesky_is_the_lower_factor_of_the_precision(cloud):
    assert_allclose(
        iso.Whitening("cholesky").fit(cloud).whitening_, np.linalg.cholesky(np.linalg.inv(np.cov(cloud.T))), atol=1e-10
    )


HARD = {
    "condition 1e10": (lambda cloud: with_spreads(2000, 6, np.logspace(0, -10, 6)), 6, 1e-4),
    "scales 1e-6 to 1e6": (lambda cloud: cloud * [1, 1e-6, 1e6, 1e-3, 1e3, 1], 6, 1e-7),
    "scales in float32": (lambda cloud: (cloud * [1, 1e-3, 1e3, 1e-2, 1e2, 1]).astype("float32"), 6, 1e-3),
    "tiny float32": (lambda cloud: (cloud * 1e-8).astype("float32"), 6, 1e-3),
    "a sum of columns": (lambda cloud: np.column_stack([cloud[:, :3], cloud[:, 0] + cloud[:, 1]]), 3, 1e-7),
    "a sum in float32": (
        lambda cloud: np.column_stack([cloud[:, :3] + 1000, cloud[:, 0] + cloud[:, 1] + 2000]).astype("float32"),
        3,
        1e-3,
    ),
    "a sum among scales": (
        lambda cloud: np.column_stack([cloud[:, :3], cloud[:, 0] + cloud[:, 1]]) * [1e6, 1e-3, 1e-6, 1],
        3,
        1e-6,
    ),
    "20 x 50": (lambda cloud: np.random.default_rng(0).standard_normal((20, 50)), 19, 1e-7),
    "many scales": (
        lambda cloud: (
            with_spreads(500, 60, np.linspace(1, 2, 60)) * np.random.default_rng(0).permutation(np.logspace(-6, 6, 60))
        ),
        60,
        1e-6,
    ),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("method", METHODS)
def test_the_output_is_white_on_the_true_rank(method, name, cloud, any_size):
    make, rank, atol = HARD[name]
    rows = make(cloud)
    fitted = iso.Whitening(method).fit(rows)
    white = fitted.transform(rows)
    assert fitted.rank_ == rank
    assert_white(white, rank, atol)
    assert_allclose((fitted.inverse_transform(white) - rows) / rows.std(axis=0), 0, atol=atol)


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(
    ("store", "solver"),
    [
        *(("array", solver) for solver in SOLVERS[1:]),
        *((store, "auto") for store in ("iterator", "dask", "csr", "tensor on a device")),
    ],
)
def test_every_route_whitens_hard_inputs(store, solver, name, cloud):
    make, rank, atol = HARD[name]
    rows = make(cloud)[:300]
    fitted = iso.Whitening(solver=solver).fit(STORES[store](rows))
    assert_white(as_array(fitted.transform(STORES[store](rows))), rank, atol)


@pytest.mark.parametrize("method", ["zca", "pca", "cholesky"])
def test_null_directions_give_zero_on_new_rows(method, cloud):
    rows = np.column_stack([cloud[:, :3], cloud[:, 0] + cloud[:, 1], np.full(2000, 5)])
    fitted = iso.Whitening(method).fit(rows)
    assert_allclose(fitted.transform(fitted.mean_ + np.array([[1, 1, 0, -1, 3]])), 0, atol=1e-10)
    assert_array_equal(fitted.transform(cloud[:, :5])[:, -1], 0)
    assert "Rank 3 of 5" in fitted.summary()


def test_blank_pixels_give_zero(mnist):
    rows = mnist[:5000] / np.float32(255)
    fitted = iso.Whitening().fit(rows)
    assert_white(fitted.transform(rows), np.linalg.matrix_rank(centred(mnist[:5000])), 1e-3)
    assert_array_equal(fitted.transform(np.ones((1, 784), "float32"))[0, ~rows.any(axis=0)], 0)


def test_eps_follows_the_textbook_formula(cloud):
    values, axes = exact_svd(cloud / 300)
    expected = centred(cloud / 300) @ axes.T / np.sqrt(values**2 / 2000 + 1e-5)
    assert_same_axes(iso.Whitening("pca", eps=1e-5, ddof=0).fit_transform(cloud / 300).T, expected.T, atol=1e-10)


@given(n=st.integers(3, 30), d=st.integers(1, 30), power=st.floats(0, 0.5), method=st.sampled_from(["zca", "cholesky"]))
def test_power_and_eps_give_that_power_of_the_covariance(n, d, power, method):
    rows = np.random.default_rng(n).standard_normal((n, d))
    values, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)) + 0.1 * np.eye(d))
    expected = axes * values**-power @ axes.T
    fitted = iso.Whitening(method, eps=0.1, power=power).fit(rows)
    assert_allclose(
        fitted.whitening_, expected if method == "zca" else np.linalg.cholesky(expected @ expected), atol=1e-8
    )
    new = np.random.default_rng(0).standard_normal((3, d))
    assert_allclose(fitted.inverse_transform(fitted.transform(new.tolist())), new, atol=1e-8)


@pytest.mark.parametrize("eps", [0, 0.5])
@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("method", ["zca", "zca-cor"])
def test_truncated_zca_stays_in_the_inputs_columns(method, count, eps, cloud, tmp_path):
    scale = cloud.std(axis=0, ddof=1) if method == "zca-cor" else 1
    rows = (cloud - cloud.mean(axis=0)) / scale
    variances, axes = (part[..., -count:] for part in np.linalg.eigh(np.cov(rows.T)))
    iso.save(iso.Whitening(method, count, keep_columns=True, eps=eps).fit(cloud), tmp_path / "model.npz")
    fitted = iso.load(tmp_path / "model.npz")
    assert_allclose(white := fitted.transform(cloud), rows @ axes / np.sqrt(variances + eps) @ axes.T, atol=1e-9)
    assert_allclose(fitted.inverse_transform(white), rows @ axes @ axes.T * scale + cloud.mean(axis=0), atol=1e-9)
    assert fitted.amplification_ == pytest.approx((variances[0] + eps) ** -0.5)
    assert f"Whitening ({method})" in fitted.summary()
    assert f"Truncated to {count} component" in fitted.summary()


@pytest.mark.parametrize(("method", "done"), [("zca", "pca"), ("cholesky", "pca"), ("zca-cor", "pca-cor")])
def test_the_summary_of_a_reduction_names_what_was_done(method, done, cloud):
    summary = iso.Whitening(method, 2).fit(cloud).summary()
    assert f"Whitening ({done})" in summary
    assert "keep_columns=True" in summary
    with pytest.raises(iso.InputError, match='needs method="zca"'):
        iso.Whitening(done, 2, keep_columns=True).fit(cloud)


@pytest.mark.parametrize("method", METHODS)
def test_n_components_reduces_as_it_whitens(method, cloud):
    white = iso.Whitening(method, 2).fit_transform(cloud)
    assert_allclose(np.cov(white.T), np.eye(2), atol=1e-10)


@pytest.mark.parametrize("n", [400, 100])
def test_shrinkage_beats_linear_shrinkage_on_new_rows(n):
    rows = with_spreads(n + 5000, 200, np.arange(1, 201) ** -0.8)
    seen, new = rows[:n], rows[n:]
    fitted = iso.Whitening("pca", shrinkage="auto").fit(seen)
    variances = fitted.transform(new).var(axis=0)
    # With 100 rows, the single worst axis runs from 1.3 to 1.9 with the luck of the sample and of the folds.
    assert 0.5 < variances.min() < variances.max() < 2
    assert np.log(variances).std() < (0.1 if n == 400 else 0.2)
    density = scipy.stats.multivariate_normal(fitted.mean_, fitted.get_covariance()).logpdf(new).mean()
    assert fitted.score(new) == pytest.approx(density)
    assert density > max(peer().fit(seen).score(new) for peer in (LedoitWolf, OAS))


def test_shrinkage_copes_with_blank_and_rare_pixels(mnist):
    seen, new = mnist[:2000, 200:600] / 255, mnist[50_000:, 200:600] / 255
    assert iso.Whitening(shrinkage="auto").fit(seen).score(new) > max(
        peer().fit(seen).score(new) for peer in (LedoitWolf, OAS)
    )


def test_shrinkage_does_not_depend_on_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2000, 20)) + np.tile(5 * rng.standard_normal((10, 20)), (200, 1))
    fitted = iso.Whitening("pca", shrinkage="auto").fit(rows)
    assert_allclose(fitted.transform(rows).var(axis=0), 1, atol=0.2)
    assert_allclose(fitted.variances_, iso.Whitening("pca", shrinkage="auto").fit(rng.permutation(rows)).variances_)


SHRUNK = {
    "gaussian": lambda rng: rng.standard_normal((300, 40)),
    "wide": lambda rng: rng.standard_normal((30, 80)),
    "small integers": lambda rng: rng.integers(-2, 3, (300, 40)).astype(float),
    "powers of two": lambda rng: 2.0 ** rng.integers(-3, 4, (300, 40)),
    "binary": lambda rng: (rng.random((300, 40)) < 0.2).astype(float),
    "one decimal": lambda rng: rng.normal(5, 1, (300, 40)).round(1),
    "graded units": lambda rng: rng.standard_normal((300, 40)) * np.logspace(-100, -98, 40),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "float64") for name in SHRUNK), ("gaussian", "float32"), ("binary", "float32")]
)
def test_shrinkage_is_not_moved_by_one_ulp(name, dtype):
    rng = np.random.default_rng(0)
    rows = SHRUNK[name](rng).astype(dtype)
    moved = np.nextafter(rows, rng.choice([-np.inf, np.inf], rows.shape).astype(dtype))
    found, expected = (iso.Whitening(shrinkage="auto").fit(x).variances_ for x in (moved, rows))
    assert_allclose(found, expected, rtol=1e-9 if dtype == "float64" else 1e-4)


@pytest.mark.parametrize(("offset", "dtype"), [(1e3, "float64"), (1e9, "float64"), (1e12, "float64"), (1e4, "float32")])
@pytest.mark.parametrize("flag", [False, True])
def test_shrinkage_deals_even_folds_of_rows_that_agree_in_their_leading_digits(offset, dtype, flag):
    rows = (np.random.default_rng(0).standard_normal((2000, 40)) + offset).astype(dtype)
    if flag:
        rows[:, 0] = np.arange(2000) % 2 * 2
    fitted = iso.Whitening(shrinkage="auto").fit(rows)
    assert min(fold.count for fold in fitted.model_.result.stats.folds) > 140
    assert_allclose(fitted.variances_, 1, atol=0.15)


@pytest.mark.parametrize("store", ["array", "csr", "dask", "polars", "tensor on a device"])
def test_under_shrinkage_copies_of_a_row_are_a_weight(store):
    rows = np.random.default_rng(0).standard_normal((100, 60))
    copied = iso.Whitening(shrinkage="auto").fit(STORES[store](np.repeat(rows, 5, axis=0)))
    assert_allclose(copied.variances_, iso.Whitening(shrinkage="auto").fit(rows, sample_weight=5).variances_)


@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_batches_equal_one_fit(shrinkage, cloud):
    fed = iso.Whitening(shrinkage=shrinkage)
    for batch in uneven(cloud[:100]):
        fed.partial_fit(batch)
    assert_allclose(fed.whitening_, iso.Whitening(shrinkage=shrinkage).fit(cloud[:100]).whitening_, atol=1e-10)


@pytest.mark.parametrize("options", [{"method": "zac"}, {"eps": -1}, {"power": 1}, {"shrinkage": 0.1}])
def test_bad_options_are_named(options, cloud):
    with pytest.raises(iso.InputError, match=next(iter(options))):
        iso.Whitening(**options).fit(cloud)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_wide_rows_far_from_zero_are_centred_for_every_part_of_the_map(dtype, any_size):
    rows = (np.random.default_rng(0).standard_normal((12, 90)) + 500).astype(dtype)
    values, axes = np.linalg.eigh(np.cov(rows.T))
    exact = (rows - rows.mean(axis=0, dtype=float)) @ (axes / np.sqrt(values + 0.1) @ axes.T)
    assert_allclose(iso.Whitening(eps=0.1).fit_transform(rows), exact, atol=1e-4)
