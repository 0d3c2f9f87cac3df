import json

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import isotrope as iso
from isotrope.cli import main


def run(line):
    return CliRunner().invoke(main, line.split())


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    mixed = rng.laplace(size=(3000, 4)) @ rng.standard_normal((4, 4)) + 20
    np.save("mixed.npy", mixed)
    return mixed


def test_the_sources_are_the_estimators(rows):
    figures, fitted = json.loads(run("ica mixed.npy -o sources.npy --json").stdout), iso.ICA().fit(rows)
    assert_allclose(np.load("sources.npy"), fitted.transform(rows), atol=1e-9)
    assert_allclose(figures["kurtosis"], fitted.kurtosis_)
    assert (figures["n_rows"], figures["n_components"], figures["converged"]) == (3000, 4, True)


def test_a_model_that_excludes_cleans_wherever_it_goes(rows):
    assert "IC0, IC2 removed" in run("ica mixed.npy -k 3 --exclude 0,2 -o clean.npy --save model").stdout
    run("apply model mixed.npy -o applied.npy")
    run("export model model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: rows.astype(np.float32)})[0]
    for found in (np.load("clean.npy"), np.load("applied.npy"), exported):
        assert_allclose(found, iso.ICA(3).fit(rows).remove(rows, [0, 2]), rtol=1e-5)


@pytest.mark.parametrize("saved_with", ["", "--exclude 1"])
def test_sources_can_be_excluded_after_the_fit(rows, saved_with):
    run(f"ica mixed.npy --save model {saved_with}")
    run("apply model mixed.npy --exclude IC0,2 -o applied.npy")
    run("export model model.onnx --exclude 0,2 --dtype float64")
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"input": rows})[0]
    fitted = iso.ICA().fit(rows)
    clean = rows - fitted.transform(rows)[:, [0, 2]] @ fitted.mixing_.T[[0, 2]]
    assert_allclose([np.load("applied.npy"), exported], [clean, clean], rtol=1e-9)


@pytest.mark.parametrize(("fit", "extra", "said"), [("pca", "", "not an ICA model"), ("ica", "--inverse", "no scores")])
def test_an_exclusion_needs_sources_and_rows(rows, fit, extra, said):
    run(f"{fit} mixed.npy --save model")
    assert said in run(f"apply model mixed.npy --exclude 0 -o out.npy {extra}").stderr


@pytest.mark.parametrize(("text", "said"), [("0-2", "such as 0,3"), ("4", "numbered from 0 to 3")])
def test_a_bad_exclusion_writes_nothing(rows, tmp_path, text, said):
    assert said in run(f"ica mixed.npy --exclude {text} -o clean.npy").stderr
    assert not (tmp_path / "clean.npy").exists()
