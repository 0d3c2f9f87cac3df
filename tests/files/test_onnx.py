import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize

import isotrope as iso
from isotrope.files.models import onnx as writer
from tests.models import KINDS, NEW, ROWS, fit, wide

CLOSE = {"float32": {"rtol": 1e-5, "atol": 2e-5}, "float64": {"rtol": 1e-12, "atol": 1e-12}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(model, path, rows, **options):
    iso.export(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(["output"], {"input": np.asarray(rows, options.get("dtype", "float32"))})[0]


@pytest.mark.parametrize("dtype", CLOSE)
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"pca-em"}))
def test_onnxruntime_gives_the_estimators_results(kind, dtype, path):
    model, new = fit(kind)
    new = np.asarray(new, dtype)
    scores = model.transform(new.astype(float))
    found = run(model, path, new, dtype=dtype)
    assert found.dtype == dtype
    assert_allclose(found, scores, **CLOSE[dtype])
    assert_allclose(
        run(model, path, scores, inverse=True, dtype=dtype), model.inverse_transform(scores), **CLOSE[dtype]
    )
    unit = scores / np.linalg.norm(scores, axis=1, keepdims=True)
    assert_allclose(run(model, path, new, l2=True, dtype=dtype), unit, **CLOSE[dtype])


def test_a_large_offset_costs_no_digits_in_float32(cloud, path):
    rows = (cloud + 1e5).astype("float32")
    whitened = run(iso.Whitening().fit(rows), path, rows).astype(float)
    assert_allclose(np.cov(whitened.T), np.eye(6), atol=1e-4)
    assert_allclose(whitened.mean(axis=0), 0, atol=1e-5)


def test_a_wide_map_stays_factored(path):
    rows = np.random.default_rng(0).standard_normal((10, 3000))
    model = iso.Whitening(eps=0.1).fit(rows)
    assert_allclose(run(model, path, rows + 1), model.transform(rows + 1), atol=1e-4)
    assert path.stat().st_size < 3000**2 * 4 / 50


@pytest.mark.parametrize("dtype", CLOSE)
def test_l2_leaves_zero_rows_zero_and_takes_any_scale(dtype, path):
    model = iso.PCA(3, center=False).fit(ROWS)
    found = run(model, path, NEW.to_numpy()[0] * np.array([[0], [1e-30], [1e30]]), l2=True, dtype=dtype)
    assert_array_equal(found[0], 0)
    assert_allclose(found[1:], normalize(model.transform(NEW[:1])).repeat(2, axis=0), atol=1e-5)


def test_the_graph_has_only_operators_that_onnxruntime_1_19_runs_in_float64(path):
    iso.export(iso.Whitening(eps=0.1, missing="mean").fit(wide()), path, l2=True, dtype="float64")
    arithmetic = {"Add", "Sub", "Mul", "Div", "MatMul", "Abs", "Max", "Sqrt", "ReduceMax", "ReduceSumSquare"}
    assert {node.op_type for node in onnx.load(path).graph.node} <= arithmetic | {"Where", "IsNaN", "Greater"}


def test_em_says_that_it_does_not_fill(path):
    model, new = fit("pca-em")
    with pytest.warns(iso.IsotropeWarning, match="does not fill empty cells"):
        found = run(model, path, new)
    gaps = new.isna().any(axis=1)
    assert gaps.any()
    assert np.isnan(found[gaps]).all()
    assert_allclose(found[~gaps], model.transform(new[~gaps]), atol=1e-4)


def test_any_number_of_rows_runs_and_the_names_are_kept(path):
    assert run(iso.PCA(2).fit(ROWS), path, np.empty((0, 6)), l2=True).shape == (0, 2)
    names = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert names == {"input_names": list(ROWS), "output_names": ["PC1", "PC2"]}


def test_refusals_leave_no_file(path, monkeypatch):
    model = iso.PCA(2).fit(ROWS)
    with pytest.raises(iso.InputError, match=r"end in \.onnx"):
        iso.export(model, path.with_suffix(".csv"))
    with pytest.raises(iso.InputError, match="float32 or float64"):
        iso.export(model, path, dtype="float16")
    with pytest.raises(iso.InputError, match="got BatchNorm"):
        iso.export(iso.nn.BatchNorm(2), path)
    for scale in 1e-60, 1e60:
        with pytest.raises(iso.InputError, match="out of the range of float32"):
            iso.export(iso.Whitening().fit(ROWS * scale), path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[onnx\]"):
        iso.export(model, path)
    monkeypatch.setattr(writer, "MAX_ONNX_BYTES", 10)
    with pytest.raises(iso.InputError, match="past the limit"):
        iso.export(model, path)
    assert not list(path.parent.iterdir())
