import io
import json
import re
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import isotrope as iso
from isotrope.files.models import archive as model_archive
from isotrope.files.models.file import RESULTS, VERSION
from tests.models import KINDS, NEW, ROWS, SAVED, fit, trained_batch_norm

KEPT = sorted(SAVED.glob("v*/*.npz"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path):
    iso.save(model, path)
    return iso.load(path)


def public_attributes(model):
    return {name for name in dir(model) if re.fullmatch("[a-z].*_", name) and hasattr(model, name)} - {"model_"}


def field_names(file):
    with np.load(file) as stored:
        return {*json.loads(stored["model.json"]), *stored.files}


@pytest.mark.parametrize("kind", KINDS)
def test_the_fields_are_those_of_this_version(kind, path):
    iso.save(fit(kind)[0], path)
    assert field_names(path) == field_names(SAVED / f"v{VERSION}" / f"{kind}.npz"), "See docs/model-format.md."


def test_the_kept_files_of_this_version_hold_every_kind_of_result():
    headers = [json.loads(np.load(file)["model.json"]) for file in (SAVED / f"v{VERSION}").iterdir()]
    assert {header["kind"] for header in headers} == {*RESULTS, "batch-norm"}


def test_every_field_is_in_the_manual():
    manual = (SAVED.parents[2] / "docs" / "model-format.md").read_text()
    names = set().union(*map(field_names, (SAVED / f"v{VERSION}").iterdir()))
    assert {name for name in names if f"`{re.sub('^moments_(fold._)?', '', name)}`" not in manual} == set()


@pytest.mark.parametrize("kind", KINDS)
def test_the_defaults_that_a_file_leaves_out_are_those_of_version_1(kind):
    """Version 1 spelt every option out. Changing a default would change the meaning of later files."""
    old, new = (iso.load(SAVED / f"v{version}" / f"{kind}.npz") for version in (1, VERSION))
    assert new.get_params() == old.get_params()


@pytest.mark.parametrize("kind", KINDS)
def test_a_version_1_file_opens_whole(kind, path):
    old, (fresh, new) = iso.load(SAVED / "v1" / f"{kind}.npz"), fit(kind)
    assert old.get_params() == fresh.get_params()
    assert_allclose(reloaded(old, path).transform(new), old.transform(new), rtol=1e-5, atol=1e-5)
    # Which rows share a fold is not part of the format.
    shrunk = getattr(old, "shrinkage", None)
    # Version 1 kept no correlations to work the reliabilities out from.
    skipped = {"gradient_norm_", "n_iter_", "alpha_", "omega_"}
    for name in public_attributes(fresh) - skipped if not shrunk else ["components_", "mean_"]:
        ours, theirs = getattr(old, name), getattr(fresh, name)
        if np.asarray(theirs).dtype.kind == "f":
            assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, err_msg=name)
        else:
            assert_array_equal(ours, theirs, err_msg=name)


@pytest.mark.parametrize("kind", ["pca", "pca-float32", "pca-qr-drop", "zca", "cholesky-shrunk", "pca-cor"])
def test_a_version_1_file_goes_on_with_partial_fit(kind):
    make, rows, new = KINDS[kind]
    both = make().fit(pd.concat([rows, new]))
    resumed = iso.load(SAVED / "v1" / f"{kind}.npz").partial_fit(new)
    assert resumed.n_samples_ == both.n_samples_
    assert_allclose(resumed.singular_values_, both.singular_values_, rtol=1e-6)
    assert_allclose(resumed.components_, both.components_, atol=1e-6)


@pytest.mark.parametrize("file", KEPT, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_kept_file_gives_what_it_gave_when_it_was_saved(file):
    model, expected = iso.load(file), np.load(f"{file.parent}-expected.npz")
    rows, scores = expected[f"{file.stem} rows"], expected[f"{file.stem} scores"]
    # Another processor may round differently.
    close = {"rtol": 1e-4, "atol": 1e-5} if rows.dtype == np.float32 else {"rtol": 1e-10, "atol": 1e-11}
    if isinstance(model, iso.nn.BatchNorm):
        assert_allclose(model(rows), scores, **close)
    else:
        assert_allclose(model.transform(rows), scores, **close)
        assert_allclose(model.inverse_transform(scores), expected[f"{file.stem} rebuilt"], **close)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_is_the_same_to_the_bit(kind, path):
    model, new = fit(kind)
    loaded = reloaded(model, path)
    assert type(loaded) is type(model)
    assert repr(loaded.get_params()) == repr(model.get_params())
    assert loaded.summary() == model.summary()
    scores = model.transform(new)
    assert_array_equal(loaded.transform(new), scores, strict=True)
    assert_array_equal(loaded.transform(new[:1]), model.transform(new[:1]), strict=True)
    assert_array_equal(loaded.inverse_transform(scores), model.inverse_transform(scores), strict=True)
    assert_array_equal(loaded.get_feature_names_out(), model.get_feature_names_out())
    for name in public_attributes(model):
        assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True, err_msg=name)
    first = path.read_bytes()
    iso.save(loaded, path)
    assert path.read_bytes() == first


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(4, 60), st.integers(1, 50)),
    dtype=st.sampled_from(["f2", "f4", "f8", "i8"]),
    order=st.sampled_from("CF"),
    solver=st.sampled_from(["auto", "covariance", "gram", "qr"]),
    method=st.sampled_from([None, "zca", "pca", "cholesky", "zca-cor", "pca-cor"]),
    extra=st.sampled_from([{}, {"eps": 0.01}, {"shrinkage": "auto"}, {"n_components": 1}]),
    constant=st.sampled_from([0, 1, 100]),
)
def test_any_spectral_fit_comes_back(tmp_path_factory, shape, dtype, order, solver, method, extra, constant):
    rows = np.asarray(np.random.default_rng(0).standard_normal(shape) * 9 + 20, dtype, order)
    rows[:, :constant] = 3
    model = iso.Whitening(method, solver=solver, **extra) if method else iso.PCA(solver=solver, whiten=bool(extra))
    loaded = reloaded(model.fit(rows), tmp_path_factory.getbasetemp() / "any.npz")
    assert_array_equal(loaded.transform(rows + 1), model.transform(rows + 1), strict=True)
    assert_array_equal(loaded.transform(rows[:1]), model.transform(rows[:1]), strict=True)


def test_numpy_alone_applies_a_pca(path):
    iso.save(model := iso.PCA(2, scale=True).fit(ROWS), path)
    with np.load(path, allow_pickle=False) as stored:
        header = json.loads(stored["model.json"])
        assert_allclose((NEW - stored["mean"]) / stored["scale"] @ stored["components"].T, model.transform(NEW))
        values = np.linalg.svd((ROWS - ROWS.mean()) / ROWS.std(), compute_uv=False)
        assert_allclose(stored["singular_values"], values[:2])
    assert (header["format"], header["version"]) == ("isotrope-model", VERSION)
    assert (header["feature_names"], header["options"]) == (list(ROWS), {"n_components": 2, "scale": True})


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_components": np.int64(2), "scale": np.True_, "ddof": np.float32(0.1), "random_state": np.uint8(3)},
        {"n_components": np.float32(0.7), "random_state": None},
        {"n_components": 1.0, "ddof": 0},
        {"n_components": 1, "solver": np.str_("krylov")},
        {"n_components": "parallel"},
    ],
)
def test_parameters_keep_their_values_and_types(parameters, path):
    model = iso.PCA(**parameters).fit(ROWS)
    loaded = reloaded(model, path)
    assert loaded.get_params() == model.get_params()
    assert all(type(getattr(loaded, name)) is type(parameters[name]) for name in parameters.keys() - {"solver"})
    assert_array_equal(loaded.transform(NEW), model.transform(NEW))


def test_parameters_set_after_the_fit_do_not_change_it(path):
    model = iso.PCA(2).fit(ROWS).set_params(n_components=4, whiten=True)
    loaded = reloaded(model, path)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.transform(NEW), model.transform(NEW))


def test_a_generator_becomes_its_seed_and_the_device_stays_behind(path):
    model = iso.PCA(2, random_state=np.random.default_rng(5)).fit(ROWS).set_params(device="cuda")
    loaded = reloaded(model, path)
    assert loaded.random_state == int.from_bytes(np.random.default_rng(5).bytes(4))
    assert loaded.device is None


@pytest.mark.parametrize("names", [[3, 1, 2], ['[{"a",', "\\", "\0\udcff\n"], [0, "0", "é"]])
def test_column_names_are_kept_and_checked(names, path):
    rows = pd.DataFrame(ROWS.to_numpy()[:, :3], columns=pd.Index(names, dtype=object))
    loaded = reloaded(iso.PCA().fit(rows), path)
    assert loaded.model_.schema.names == tuple(names)
    with pytest.raises(iso.InputError, match="out of order"):
        loaded.transform(rows.iloc[:, ::-1])


@pytest.mark.parametrize(
    "make",
    [iso.PCA, lambda: iso.PCA(2, solver="qr"), iso.Whitening, lambda: iso.Whitening(shrinkage="auto")],
)
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_loaded_model_goes_on_with_partial_fit(make, start, path):
    loaded = reloaded(getattr(make(), start)(ROWS[:47]), path).partial_fit(ROWS[47:])
    assert_allclose(loaded.transform(NEW), make().fit(ROWS).transform(NEW), atol=1e-9)


def test_a_fit_to_a_covariance_matrix_comes_back(path):
    model = iso.FactorAnalysis(2).fit_covariance(ROWS.cov(), len(ROWS))
    assert_array_equal(reloaded(model, path).loadings_, model.loadings_)


def test_batch_norm_comes_back_and_goes_on_training(path):
    layer = trained_batch_norm()
    loaded = reloaded(layer, path)
    assert repr(loaded) == repr(layer)
    for mode in False, True, False:
        assert_array_equal(loaded(NEW.to_numpy()), layer(NEW.to_numpy()))
        loaded.train(not mode), layer.train(not mode)
    assert loaded.num_batches_tracked == 4


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: iso.PCA(), NotFittedError, "not fitted"),
        (lambda: iso.PCA, iso.InputError, "the class PCA"),
        (lambda: iso.PCA(3).partial_fit(ROWS[:1]), iso.InputError, "rows it has so far.*n_samples=1"),
        (lambda: make_pipeline(iso.PCA()).fit(ROWS), iso.InputError, "got Pipeline"),
        (lambda: iso.PCA(Fraction(1, 2)).fit(ROWS), iso.InputError, "n_components is a Fraction"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(make, error, message, path):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        iso.save(make(), path)
    assert path.read_bytes() == b"old"


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def write_array(stream: io.IOBase, *_, **__):
        stream.write(b"part")
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(model_archive.npy, "write_array", write_array)
    with pytest.raises(iso.InputError, match="No space left"):
        iso.save(iso.PCA().fit(ROWS), path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("limit", ["MAX_MODEL_BYTES", "MAX_JSON_BYTES"])
def test_no_file_is_written_that_would_be_too_large_to_load(limit, path, monkeypatch):
    monkeypatch.setattr(model_archive, limit, 100)
    with pytest.raises(iso.InputError, match="limit"):
        iso.save(iso.PCA().fit(ROWS), path)
    assert not path.exists()


def test_batch_norm_is_saved_and_loaded_without_scikit_learn(path):
    script = "import sys, isotrope as iso; iso.save(iso.nn.BatchNorm(2), sys.argv[1]); iso.load(sys.argv[1]); "
    subprocess.run([sys.executable, "-c", script + "assert 'sklearn' not in sys.modules", path], check=True)
