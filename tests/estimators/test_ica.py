import dask.array
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import FastICA
from sklearn.utils.estimator_checks import check_estimator

import isotrope as iso
from benchmarks.workloads.ica import amari_distance, gradient_norm
from isotrope import ICA, InputError, IsotropeWarning
from isotrope.methods.ica import whitened
from tests.stores import REREADABLE


def mixture(n=4000, channels=4, seed=0):
    """Two super-Gaussian and two sub-Gaussian sources, their mixing matrix, and the mixed rows."""
    rng = np.random.default_rng(seed)
    sources = np.column_stack([rng.laplace(size=n), rng.exponential(size=n), rng.random(n), np.sin(0.1 * np.arange(n))])
    sources = scipy.stats.zscore(sources)
    mixing = np.linalg.qr(rng.standard_normal((channels, 4)))[0] @ (np.diag([4, 3, 2, 1]) + rng.uniform(0, 0.5, (4, 4)))
    return sources, mixing, sources @ mixing.T


def assert_recovered(found, sources, least=0.99):
    k = sources.shape[1]
    assert found.shape == sources.shape
    assert np.abs(np.corrcoef(found.T, sources.T)[:k, k:]).max(axis=0).min() > least


@pytest.mark.parametrize("method", ["auto", "fastica", "picard-o"])
@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
def test_uncorrelated_sources_are_those_of_scikit_learn(method, fun):
    _, mixing, rows = mixture()
    fitted, peer = ICA(method=method, fun=fun).fit(rows), FastICA(fun=fun, tol=1e-12, random_state=0).fit(rows)
    assert amari_distance(fitted.components_, peer.mixing_) < 1e-5
    assert amari_distance(fitted.components_, mixing) < 0.03
    assert_allclose(np.cov(fitted.transform(rows).T), np.eye(4), atol=1e-10)


def test_the_likelihood_is_level_where_picard_stops():
    sources, _, rows = mixture()
    found = ICA(method="picard").fit_transform(rows)
    assert_recovered(found, sources, 0.998)
    for index, source in enumerate(found.T):
        score = np.tanh if scipy.stats.kurtosis(source) > 0 else (lambda y: y - np.tanh(y))
        scale = scipy.optimize.brentq(lambda s, y=source, g=score: np.mean(g(s * y) * s * y) - 1, 0.1, 10)
        assert np.abs(np.delete(score(scale * source) @ found, index)).max() < 1e-5 * len(rows)


def test_picard_separates_sparse_sources_better():
    rng = np.random.default_rng(0)
    rows = rng.laplace(size=(1000, 8)) ** 3
    free, tied = (amari_distance(ICA(method=method).fit(rows).components_, np.eye(8)) for method in ("picard", "auto"))
    assert free < tied / 2


@pytest.mark.filterwarnings("ignore:The 64 columns have rank 61", "ignore:IC.* look Gaussian")
@pytest.mark.parametrize("options", [{}, {"fun": "exp"}, {"method": "picard"}], ids=str)
def test_real_data_with_wild_outliers_converges(options):
    rows = load_digits().data
    fitted = ICA(**options).fit(rows)
    assert (fitted.converged_, fitted.n_components_) == (True, 61)
    assert options or gradient_norm(fitted.components_, rows) < 1.5e-6


@pytest.mark.parametrize("n", [20_000, 300_000])
def test_a_start_on_a_sample_finishes_on_all_the_rows(n):
    _, mixing, rows = mixture(n)
    fitted = ICA().fit(rows)
    assert gradient_norm(fitted.components_, rows) == pytest.approx(fitted.gradient_norm_, abs=2e-7)
    assert fitted.gradient_norm_ <= 1e-6
    assert amari_distance(fitted.components_, mixing) < 2 / n**0.5


def test_a_source_too_rare_for_the_sample_is_found():
    sources, mixing, _ = mixture(40_000)
    sources[:, 0] = np.arange(40_000) == 1
    assert_recovered(ICA().fit_transform(sources @ mixing.T), sources)


@pytest.mark.parametrize("held_bytes", [whitened.HELD_BYTES, 0], ids=["held", "too large to hold"])
@pytest.mark.parametrize(
    "store",
    [np.asfortranarray, np.float32, scipy.sparse.csr_array, lambda rows: dask.array.from_array(rows, (7000, 2))],
    ids=["columns", "float32", "sparse", "dask"],
)
def test_every_source_gives_one_answer(store, held_bytes, monkeypatch):
    rows = mixture(20_000)[2]
    plain = ICA().fit(rows).components_
    monkeypatch.setattr(whitened, "HELD_BYTES", held_bytes)
    assert_allclose(ICA().fit(store(rows)).components_, plain, atol=1e-4)


@pytest.mark.parametrize("held_bytes", [whitened.HELD_BYTES, 0], ids=["held", "too large to hold"])
def test_weights_repeat_rows_and_gaps_drop_them(held_bytes, monkeypatch):
    monkeypatch.setattr(whitened, "HELD_BYTES", held_bytes)
    rows, weights = mixture(30_000)[2], np.random.default_rng(0).integers(0, 4, 30_000)
    repeated = ICA().fit(rows.repeat(weights, axis=0))
    rows[weights == 0, 1] = np.nan
    fitted = ICA(missing="drop").fit(rows, sample_weight=weights)
    assert_allclose(fitted.components_, repeated.components_, atol=1e-4)
    assert_allclose(fitted.kurtosis_, repeated.kurtosis_, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_components", [None, 5])
@pytest.mark.parametrize("fault", ["average reference", "dead channel"])
def test_the_rank_is_found_and_noted(fault, n_components, dtype):
    sources, _, rows = mixture(channels=5)
    rows = rows.astype(dtype)
    if fault == "dead channel":
        rows[:, 2] = 0.3
    else:
        rows -= rows.mean(axis=1, keepdims=True)
    with pytest.warns(IsotropeWarning, match="rank 4"):
        fitted = ICA(n_components).fit(rows)
    assert_recovered(fitted.transform(rows), sources)
    assert np.abs(fitted.components_).max() < 100
    assert "rank 4" in fitted.summary()


def as_text(form):
    return lambda rows: np.char.mod(form, rows).astype(float)


ROUNDINGS = {
    "float32": lambda rows: rows.astype("float32").astype(float),
    "float32 as text": lambda rows: rows.astype("float32").astype(str).astype(float),
    "float16": lambda rows: rows.astype("float16").astype(float),
    "4 decimals": as_text("%.4f"),
    "4 decimals as float32": lambda rows: rows.round(4).astype("float32"),
    "4 decimals in other units": lambda rows: (rows + 100).round(4) * 1e-6,
    "5 digits": as_text("%.5g"),
    "16-bit counts": lambda rows: np.rint(300 * rows).astype("int16"),
}


def average_referenced(seed=0):
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(4000, 7))
    rows = sources @ rng.standard_normal((7, 8))
    return sources, rows - rows.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("seed", [1, 3])
def test_earlier_rounding_is_not_a_source(rounding, seed):
    sources, rows = average_referenced(seed)
    rows = ROUNDINGS[rounding](rows)
    with pytest.warns(IsotropeWarning, match="rank 7"):
        fitted = ICA().fit(rows)
    assert fitted.rank_ == 7
    assert_recovered(fitted.transform(rows), sources)


@pytest.mark.parametrize("store", ["polars", "files", "dask", "tensor on a device"])
def test_earlier_rounding_is_seen_in_any_store_and_beside_filled_cells(store):
    rows = average_referenced()[1].round(4)
    rows[::50, 2] = np.nan
    with pytest.warns(IsotropeWarning, match="rank 7"):
        assert ICA(missing="em").fit(REREADABLE[store](rows)).n_components_ == 7


@pytest.mark.parametrize(("rounding", "size"), [(None, 1e-9), ("float32", 3e-5), ("4 decimals", 3e-4)])
def test_a_weak_source_above_the_rounding_is_kept(rounding, size):
    sources, rows = average_referenced()
    weak = np.random.default_rng(9).laplace(size=(len(rows), 1))
    rows = ROUNDINGS.get(rounding, np.asarray)(rows + size * weak)
    assert_recovered(ICA().fit_transform(rows), np.hstack([sources, weak]))


def test_exact_short_numbers_hide_no_source():
    rng = np.random.default_rng(0)
    counts, weak = np.rint(1000 * rng.laplace(size=4000)), rng.laplace(size=4000)
    events, tiny = rng.random(4000) < 0.01, rng.random(4000)
    rows = np.column_stack([counts, counts + 1e-3 * weak, events, (1e-12 * tiny).astype("float32")])
    assert_recovered(ICA().fit_transform(rows), np.column_stack([counts, weak, events, tiny]))


@pytest.mark.parametrize("n_components", [None, 4])
def test_an_offset_in_float32_is_harmless(n_components):
    sources, _, rows = mixture()
    assert_recovered(ICA(n_components).fit_transform((rows + 1e6).astype(np.float32)), sources)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("channels", "n_components"), [(4, None), (4, 4), (6, 4)])
def test_channel_scales_are_harmless(dtype, channels, n_components):
    sources, _, rows = mixture(channels=channels)
    assert_recovered(ICA(n_components).fit_transform((rows * np.logspace(-8, 8, channels)).astype(dtype)), sources)


@pytest.mark.parametrize("white", [False, True])
@settings(max_examples=15)
@given(seed=st.integers(1, 10**6))
def test_order_and_signs_do_not_depend_on_the_seed_or_the_row_order(white, seed):
    rows = iso.Whitening().fit_transform(mixture()[2]) if white else mixture()[2]
    shuffled = np.random.default_rng(seed).permutation(rows)
    assert_allclose(ICA(random_state=seed).fit(shuffled).components_, ICA().fit(rows).components_, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "picard"])
def test_the_attributes_describe_the_sources(method):
    rows = mixture()[2] + 7
    fitted = ICA(method=method).fit(rows)
    found = fitted.transform(rows)
    assert_allclose(found, (rows - fitted.mean_) @ fitted.components_.T, atol=1e-10)
    assert_allclose(fitted.inverse_transform(found), rows)
    assert_allclose(found.var(axis=0, ddof=1), 1)
    assert_allclose([fitted.kurtosis_, fitted.skewness_], [scipy.stats.kurtosis(found), scipy.stats.skew(found)])
    assert_allclose(fitted.explained_variance_ratio_, np.sum(fitted.mixing_**2, axis=0) / rows.var(0, ddof=1).sum())
    assert np.all(np.diff(fitted.explained_variance_ratio_) < 0)
    assert_array_equal(fitted.mixing_.max(axis=0), np.abs(fitted.mixing_).max(axis=0))


def test_removal_keeps_what_lies_outside_the_sources():
    rows = mixture(channels=7)[2] + np.random.default_rng(1).normal(50, 0.3, (4000, 7))
    fitted = ICA(4).fit(rows)
    assert_allclose(fitted.remove(rows, []), rows, rtol=1e-15)
    cleaned = rows - fitted.transform(rows)[:, [0, 3]] @ fitted.mixing_[:, [0, 3]].T
    assert_allclose(fitted.remove(rows, [3, 0, 3]), cleaned)
    assert_allclose(ICA(4, exclude=[0, 3]).fit_transform(rows), cleaned)
    rows[5, 6] = np.nan
    with pytest.raises(InputError, match="row 5, column 6"):
        fitted.remove(rows, [])


@pytest.mark.parametrize("components", [[4], [-1], [0.0], [True], "0"])
def test_a_component_that_is_not_there_cannot_be_removed(components):
    rows = mixture()[2]
    with pytest.raises(InputError, match="numbered from 0 to 3"):
        ICA().fit(rows).remove(rows, components)


@pytest.mark.parametrize(("options", "said"), [({}, "^"), ({"max_iter": 6, "tol": 1e-12}, "did not converge.*")])
def test_gaussian_components_are_named(options, said):
    rows = np.column_stack([10 * mixture(20_000)[2], np.random.default_rng(1).standard_normal((20_000, 3))])
    with pytest.warns(IsotropeWarning, match=f"{said}IC4, IC5, IC6 look Gaussian"):
        fitted = ICA(**options).fit(rows)
    assert fitted.converged_ == (not options)


def test_sources_with_a_gaussians_kurtosis_are_not_called_gaussian():
    sources = np.random.default_rng(0).choice([-1.0, 0, 1], (5000, 3), p=[1 / 6, 2 / 3, 1 / 6])
    fitted = ICA().fit(sources)
    assert np.abs(fitted.kurtosis_).max() < 0.2
    assert not fitted.looks_gaussian_.any()


@pytest.mark.parametrize(
    ("model", "rows", "said"),
    [
        (ICA(5), np.eye(9, 4), "too many"),
        (ICA(method="picard", fun="cube"), np.eye(9, 4), "needs a likelihood"),
        (ICA(max_iter=0), np.eye(9, 4), "max_iter"),
        (ICA(), np.ones((9, 4)), "No column varies"),
        (ICA(), iter([np.eye(9, 4)]), "only once"),
    ],
)
def test_what_cannot_be_done_is_refused(model, rows, said):
    with pytest.raises(InputError, match=said):
        model.fit(rows)


@pytest.mark.parametrize("exclude", [None, (), (0, 2), [2, 0]])
def test_a_saved_model_is_the_same_model(exclude, tmp_path):
    rows = mixture()[2]
    fitted = ICA(exclude=exclude).fit(rows)
    iso.save(fitted, tmp_path / "model")
    loaded = iso.load(tmp_path / "model")
    assert_array_equal(loaded.transform(rows), fitted.transform(rows))
    assert loaded.summary() == fitted.summary()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    check_estimator(ICA())
