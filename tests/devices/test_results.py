"""A device's answers meet the contract: the stand-in's everywhere, and a real card's where there is one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import isotrope as iso
from isotrope.compute.device import to_host
from isotrope.inputs import source_of
from isotrope.passes.moments import block_moments
from tests.devices.conftest import needs_cuda
from tests.devices.structured import STRUCTURED, mixed
from tests.oracles import assert_contract, assert_same_axes, centred, exact_svd, with_spreads
from tests.torch_settings import DEVICES, reduced


def make(name, n, d, dtype="float32"):
    return STRUCTURED[name](np.random.default_rng(0), n, d).astype(dtype)


def alike(found, given):
    return type(found) is type(given) and found.device == given.device


@pytest.mark.parametrize("name", STRUCTURED)
@pytest.mark.parametrize(
    ("solver", "n", "d", "k"),
    [("covariance", 4000, 128, None), ("gram", 304, 800, 6), ("krylov", 3008, 200, 3), ("qr", 1008, 40, None)],
)
def test_every_route_meets_the_contract_on_structured_rows(name, solver, n, d, k, put, small_pieces):
    rows = make(name, n, d)
    assert_contract(iso.PCA(k, solver=solver).fit(put(rows)).singular_values_, exact_svd(rows)[0], rows.dtype)


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "uint16", "int64", "bool"])
def test_other_types_meet_the_contract(dtype, put, small_pieces):
    rows = np.abs(make("ordinary", 3000, 100, "float64") * 30)
    rows = rows > 3 if dtype == "bool" else rows.astype(dtype) + np.array(2**60 if dtype == "int64" else 0, dtype)
    fitted, deviations = iso.PCA(5).fit(put(rows)), centred(rows)
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], dtype)
    assert_allclose(to_host(fitted.transform(put(rows))), deviations @ fitted.components_.T, atol=1e-4)


def test_a_great_many_runs_add_up(put):
    rows = make("two values", 70 * 64 * 256 + 300, 4)
    assert_contract(iso.PCA().fit(put(rows)).singular_values_, exact_svd(rows)[0], rows.dtype)


def test_a_large_eigenproblem_gives_the_exact_axes(put):
    rows = make("ordinary", 2000, 400)
    fitted, (values, axes) = iso.PCA(20).fit(put(rows)), exact_svd(rows)
    assert_contract(fitted.singular_values_, values, rows.dtype)
    assert_same_axes(fitted.components_, axes, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-22, 1e20])
def test_rows_whose_squares_leave_float32_are_still_exact(scale, put):
    rows = make("ordinary", 3000, 100) * np.float32(scale)
    assert_contract(iso.PCA(5).fit(put(rows)).singular_values_, exact_svd(rows)[0], rows.dtype)


def test_whitening_weak_axes_climbs_to_float64(put):
    rows = with_spreads(4000, 80, np.logspace(0, -4, 80)).astype("float32")
    fitted = iso.Whitening().fit(put(rows))
    assert_allclose(np.cov(centred(rows) @ fitted.whitening_.T, rowvar=False), np.eye(80), atol=2e-4)


def test_results_come_back_where_the_rows_are(put, small_pieces):
    rows = make("large offset", 3000, 100)
    given = put(rows)
    fitted = iso.PCA(5).fit(given)
    scores = fitted.transform(given)
    rebuilt = fitted.inverse_transform(scores)
    assert alike(scores, given)
    assert alike(rebuilt, given)
    assert to_host(scores).dtype == np.float32
    assert_allclose(to_host(scores), centred(rows) @ fitted.components_.T, atol=1e-5)
    assert_allclose(to_host(rebuilt), to_host(scores) @ fitted.components_ + fitted.mean_, rtol=3e-7)
    assert_allclose(to_host(fitted.score_samples(given)), fitted.score_samples(rows))
    assert np.array_equal(to_host(given), rows)


def test_weighted_statistics_keep_all_their_digits(put, small_pieces):
    rows, weights = make("large offset", 3000, 100), np.random.default_rng(1).integers(0, 4, 3000)
    exact = np.cov(centred(rows), rowvar=False, fweights=weights)
    assert_allclose(to_host(iso.cov(put(rows), weights=weights)), exact, atol=1e-14)
    assert_allclose(to_host(iso.var(put(rows), weights=weights)), exact.diagonal(), rtol=1e-12)
    found = iso.PCA(5).fit(put(rows), sample_weight=weights).singular_values_
    assert_contract(found, exact_svd(np.repeat(rows, weights, axis=0))[0], rows.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", ">f4"])
def test_host_rows_stream_through_a_device(dtype, put, small_pieces):
    if not isinstance(tensor := put(np.zeros(1, "float32")), torch.Tensor):
        pytest.skip("device= names a torch device")
    rows = make("large offset", 3000, 100, dtype)
    fitted = iso.PCA(5, device=tensor.device)
    scores = fitted.fit_transform(rows)
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], rows.dtype.name)
    assert_allclose(scores, centred(rows) @ fitted.components_.T, atol=1e-5)


@pytest.mark.parametrize(("n", "d"), [(4000, 100), (200, 600)])
def test_rows_with_gaps_are_dropped_and_score_nan(n, d, put, small_pieces):
    rows = make("ordinary", n, d)
    rows[5::7, 3] = rows[:20, 0] = np.nan
    complete = ~np.isnan(rows).any(axis=1)
    fitted = iso.PCA(4, missing="drop").fit(put(rows))
    assert_contract(fitted.singular_values_, exact_svd(rows[complete])[0], rows.dtype)
    assert_allclose(to_host(fitted.transform(put(rows))), (rows - fitted.mean_) @ fitted.components_.T, atol=1e-5)
    assert np.array_equal(np.isnan(to_host(fitted.q(put(rows)))), ~complete)


@pytest.mark.parametrize("missing", ["mean", "em"])
def test_gaps_are_filled_as_on_the_host(missing, put):
    rows = make("ordinary", 500, 6)
    rows[5::7, 3] = np.nan
    found, expected = (iso.PCA(2, missing=missing).fit_transform(x) for x in (put(rows), rows))
    assert_allclose(to_host(found), expected, atol=1e-5)


@pytest.mark.parametrize(("bad", "message"), [(np.nan, "2 of 3,000 rows .* row 2700, column 7"), (np.inf, "is inf")])
def test_a_bad_cell_is_placed(bad, message, put, small_pieces):
    rows = make("ordinary", 3000, 100)
    rows[[2700, 2900], 7] = bad
    with pytest.raises(iso.InputError, match=message):
        iso.PCA(3).fit(put(rows))


@pytest.mark.parametrize(("n", "d"), [(3000, 100), (60, 200)])
def test_shrinkage_deals_the_same_folds_as_the_host(n, d, put, small_pieces):
    rows = make("ordinary", n, d)
    found, expected = (iso.Whitening(shrinkage="auto").fit(x).variances_ for x in (put(rows), rows))
    assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("place", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_come_back_as_tensors_whatever_the_matmul_setting(dtype, place, cloud):
    rows = torch.tensor(cloud + 10, dtype=dtype, device=place, requires_grad=True)
    with reduced("medium"):
        fitted = iso.PCA(3, device=place).fit(rows)
        scores = fitted.transform(rows)
    assert (scores.device.type, scores.dtype) == (place, torch.float32)
    assert_contract(fitted.singular_values_, exact_svd(rows.detach().double().cpu().numpy())[0], "float64")
    assert fitted.inverse_transform(scores).device.type == iso.cov(rows).device.type == place


@pytest.mark.parametrize("view", [lambda rows: rows, lambda rows: rows.T.contiguous().T, lambda rows: rows[::2, 1::3]])
def test_bfloat16_on_the_host_is_read_exactly(view, any_size):
    given = view(torch.tensor(make("ordinary", 3000, 200) - 0.1).bfloat16())
    rows, fitted = given.float().numpy(), iso.PCA(5).fit(given)
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], rows.dtype)
    scores = fitted.transform(given)
    assert alike(scores, given)
    assert_allclose(scores, centred(rows) @ fitted.components_.T, atol=1e-5)


@needs_cuda
def test_host_rows_stream_through_a_gpu(cloud, tmp_path):
    np.save(path := tmp_path / "rows.npy", cloud)
    assert_allclose(iso.PCA(3, device="cuda").fit_transform(path), iso.PCA(3).fit_transform(cloud), atol=1e-9)


def test_cupy_arrays_come_back_as_cupy_arrays(cloud):
    cupy = pytest.importorskip("cupy", reason="CuPy needs a GPU")
    assert_allclose(iso.PCA(3).fit_transform(cupy.asarray(cloud)).get(), iso.PCA(3).fit_transform(cloud), atol=1e-9)


def laplace_mixture(n, k):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(n, k))
    return sources, (sources @ rng.standard_normal((k, k)) + 5).astype("float32")


@pytest.mark.parametrize(
    ("options", "held"),
    [({}, True), ({}, False), ({"fun": "exp"}, True), ({"fun": "cube"}, True), ({"method": "picard"}, True)],
)
def test_ica_finds_the_sources(options, held, put, small_pieces, monkeypatch):
    if not held:
        monkeypatch.setattr("isotrope.methods.ica.whitened.DEVICE_BYTES", 0)
        monkeypatch.setattr("isotrope.methods.ica.whitened.HELD_BYTES", 0)
    sources, rows = laplace_mixture(20_000, 4)
    weights = np.arange(len(rows)) % 3
    fitted = iso.ICA(**options).fit(put(rows), sample_weight=weights)
    found = to_host(fitted.transform(put(rows)))
    assert np.abs(np.corrcoef(found.T, sources.T)[:4, 4:]).max(axis=1).min() > 0.995
    assert_allclose(fitted.kurtosis_, iso.ICA(**options).fit(rows, sample_weight=weights).kurtosis_, rtol=1e-3)


def test_factor_analysis_and_batches_agree_with_the_host(put):
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((900, 2)) @ rng.standard_normal((2, 8)) + rng.standard_normal((900, 8))).astype(
        "float32"
    )
    assert_allclose(
        iso.FactorAnalysis(2).fit(put(rows)).loadings_, iso.FactorAnalysis(2).fit(rows).loadings_, atol=1e-5
    )
    fed = iso.PCA(3)
    for batch in np.split(rows, [0, 1, 400]):
        fed.partial_fit(put(batch))
    assert_contract(fed.singular_values_, exact_svd(rows)[0], rows.dtype)


@needs_cuda
@pytest.mark.parametrize("name", STRUCTURED)
@pytest.mark.parametrize(("n", "d"), [(2**21, 8), (2**16, 264)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_rounding_estimate_holds_on_a_real_card(name, n, d, dtype):
    """Only cuBLAS can show this: it adds a product's terms in longer runs than a CPU's BLAS."""
    rows = make(name, n, d, dtype)
    deviations = centred(rows)
    exact = sum((run.T @ run).astype(np.longdouble) for run in np.split(deviations, n // 128))
    for given in (torch.tensor(rows, device="cuda"), *([cupy.asarray(rows)] if (cupy := _cupy()) else [])):
        found = source_of(given).reduce(block_moments)
        assert (np.abs(found.scatter - exact) <= np.sqrt(np.outer(found.rounding_error, found.rounding_error))).all()


def _cupy():
    try:
        import cupy
    except ImportError:
        return None
    return cupy


@needs_cuda
def test_cupys_own_tf32_switch_changes_nothing(tmp_path):
    pytest.importorskip("cupy")
    rows = mixed(np.random.default_rng(0), 20_000, 128)
    np.save(tmp_path / "rows.npy", rows)
    script = (
        "import sys, cupy, isotrope; rows = cupy.load(sys.argv[1]);"
        "cupy.save(sys.argv[1], isotrope.PCA(16).fit_transform(rows))"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "rows.npy"], env=os.environ | {"CUPY_TF32": "1"}, check=True
    )
    exact = centred(rows) @ exact_svd(rows)[1][:16].T
    assert_allclose(np.abs(np.load(tmp_path / "rows.npy")), np.abs(exact), atol=2e-5)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_cupy_works_on_the_card_that_holds_the_rows():
    cupy, rows = pytest.importorskip("cupy"), make("ordinary", 3000, 100)
    with cupy.cuda.Device(1):
        given = cupy.asarray(rows)
    scores = iso.PCA(5).fit_transform(given)
    assert alike(scores, given)
    assert_allclose(scores.get(), iso.PCA(5).fit_transform(rows), atol=1e-4)
