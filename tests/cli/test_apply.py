"""``--save``, ``isotrope apply`` and ``isotrope export``."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import isotrope as iso
from isotrope.cli import main
from isotrope.files import dataset, reader
from tests.models import NEW, ROWS, gappy


@pytest.fixture(autouse=True)
def _in_a_folder_with_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("train.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    iso.save(iso.PCA(3).fit(ROWS), "pca.npz")


def run(line, stdin=None, fails=None):
    result = CliRunner().invoke(main, line.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == (1 if fails else 0), result.stderr
    assert (fails or "") in result.stderr
    return result


def table(line, **options):
    return pd.read_csv(io.StringIO(run(f"{line} -o -", **options).stdout), dtype={"ring": str})


@pytest.fixture(scope="module")
def scores():
    return PCA(3, svd_solver="full").fit(ROWS).transform(NEW)


@pytest.mark.parametrize("fit", ["pca -k 0.9 --scale", "whiten --shrinkage auto", "fa -k 2", "ica -k 2"])
def test_a_saved_model_gives_the_fits_own_scores(fit):
    run(f"{fit} train.csv --save model.npz -o fitted.csv")
    run("apply model.npz train.csv -o applied.csv")
    assert Path("applied.csv").read_bytes() == Path("fitted.csv").read_bytes()
    assert_allclose(iso.load("model.npz").transform(ROWS), pd.read_csv("fitted.csv"), atol=1e-10)


@pytest.mark.parametrize("name", ["wider.csv", "wider.parquet", "wider.xlsx", "-"])
def test_columns_are_found_by_name_and_ids_are_carried(name, scores):
    wider = NEW.iloc[:, ::-1].rename(columns={"d e": "D_E"})
    wider = wider.assign(extra=[1.5] * 8 + ["oops"], ring=[f"00{at}" for at in range(9)], kind=list("xyzxyzxyz"))
    wider.to_csv("wider.csv", index=False)
    wider.astype({"extra": str}).to_parquet("wider.parquet")
    wider.to_excel("wider.xlsx", index=False)
    found = table(f"apply pca.npz {name} --id ring --label kind", stdin=Path("wider.csv").read_bytes())
    assert list(found) == ["ring", "kind", "PC1", "PC2", "PC3"]
    assert found[["ring", "kind"]].equals(wider[["ring", "kind"]])
    assert_allclose(found.iloc[:, 2:], scores, atol=1e-10)


def test_several_files_may_differ_in_order(scores):
    NEW.iloc[:, ::-1].assign(extra=0.5).to_csv("other.csv", index=False)
    assert_allclose(table("apply pca.npz new.csv other.csv --rows 5:"), np.vstack([scores[5:], scores]), atol=1e-10)


def test_files_without_names_go_by_position(scores):
    np.save("new.npy", NEW)
    assert_allclose(table("apply pca.npz new.npy"), scores, atol=1e-10)
    assert_allclose(table("apply pca.npz -", stdin=NEW.to_csv(index=False, header=False)), scores, atol=1e-10)
    pd.DataFrame({"vector": list(NEW.to_numpy())}).to_parquet("lists.parquet")
    assert_allclose(table("apply pca.npz lists.parquet"), scores, atol=1e-10)


def test_a_model_without_names_goes_by_position(scores):
    iso.save(iso.PCA(3).fit(ROWS.to_numpy()), "plain.npz")
    assert_allclose(table("apply plain.npz new.csv"), scores, atol=1e-10)
    run("apply plain.npz new.csv --drop a -o out.csv", fails="takes 6 column(s), and new.csv gives 5")


@pytest.mark.parametrize("name", ["plain.npy", "plain.csv"])
def test_unnamed_columns_that_were_fitted_out_of_order_have_to_be_chosen_again(name):
    np.save("plain.npy", rows := ROWS.to_numpy()[:, :3])
    np.savetxt("plain.csv", rows, delimiter=",")
    run(f"pca {name} --columns 3,1,2 -k 2 --save turned.npz")
    iso.save(iso.load("turned.npz"), "turned.npz")
    run(f"apply turned.npz {name} -o out.csv", fails="fitted on columns 3, 1, 2 of its file")
    expected = PCA(2).fit_transform(rows[:, [2, 0, 1]])
    assert_allclose(table(f"apply turned.npz {name} --columns 3,1,2"), expected, atol=1e-10)


@pytest.mark.parametrize("text", ["w,h\n1 {0},5\n2 {0},7\n4 {0},6\n", "w,h\n({0}),(cm)\n1,5\n2,7\n4,6\n"])
def test_a_file_in_other_units_than_the_fit_is_refused(text):
    for unit in ("kg", "g"):
        Path(f"{unit}.csv").write_text(text.format(unit))
    Path("bare.csv").write_text("h,w\n5,1\n7,2\n6,4\n")
    run("pca kg.csv --save model.npz")
    run("apply model.npz g.csv -o out.csv", fails='"w" had the unit "kg" in the fit, and has "g" in g.csv')
    run("pca kg.csv g.csv", fails='the unit "kg" in kg.csv, and the unit "g" in g.csv')
    run("pca bare.csv kg.csv g.csv", fails='the unit "kg" in kg.csv')
    expected = PCA().fit_transform([[1, 5], [2, 7], [4, 6]])
    for given in ("kg.csv", "bare.csv", "g.csv --columns w,h"):
        assert_allclose(table(f"apply model.npz {given}"), expected, atol=1e-10)


def test_numbers_as_names_are_never_taken_for_positions():
    iso.save(model := iso.PCA(2).fit(ROWS.iloc[:, :3].set_axis([3, 1, 2], axis=1)), "numbered.npz")
    np.save("three.npy", NEW.iloc[:, :3])
    assert_allclose(table("apply numbered.npz three.npy"), model.transform(NEW.to_numpy()[:, :3]))
    run("apply numbered.npz new.csv -o out.csv", fails='The model takes "3", "1", "2"')


def test_other_columns_can_stand_in(scores):
    NEW.rename(columns={"a": "first"}).to_csv("renamed.csv", index=False)
    run("apply pca.npz renamed.csv -o out.csv", fails='renamed.csv has no column "a"')
    assert_allclose(table("apply pca.npz renamed.csv --columns first,b,größe,d_e,f,g"), scores, atol=1e-10)
    run("apply pca.npz new.csv --columns b,a,größe,d_e,f,g -o out.csv", fails='"b" is where the model takes "a"')
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "npy", "parquet"])
@pytest.mark.parametrize("method", ["zca", "pca"])
@pytest.mark.parametrize("names", [list(ROWS), [400, 410, 425, 430, 450, 455], ["=a", "-b", "c  d", "id", "x", "@y"]])
def test_inverse_reads_back_its_own_scores(suffix, method, names):
    iso.save(iso.Whitening(method).fit(ROWS.set_axis(names, axis=1)), "model.npz")
    NEW.set_axis(names, axis=1).assign(ring=[31, 4, 15, 9, 26, 5, 35, 8, 97]).to_csv("named.csv", index=False)
    run(f"apply model.npz named.csv --id ring -o scores.{suffix}")
    assert_allclose(table(f"apply model.npz scores.{suffix} --inverse"), NEW, atol=1e-10)


def test_a_label_may_be_one_of_the_models_columns():
    iso.save(iso.Whitening().fit(ROWS), "zca.npz")
    run("apply zca.npz new.csv --label a -o scores.csv")
    assert_allclose(table("apply zca.npz scores.csv --label a --inverse").iloc[:, 1:], NEW, atol=1e-10)


def test_l2_gives_unit_rows_and_leaves_zero_rows_zero(scores):
    assert_allclose(table("apply pca.npz new.csv --l2"), normalize(scores), atol=1e-10)
    for model in iso.PCA(3).fit(ROWS), iso.Whitening().fit(ROWS * 7.3 + 1e4), iso.PCA(3, center=False).fit(ROWS):
        iso.save(model, "model.npz")
        np.save("mean.npy", [model.mean_, model.mean_ + 1e-6])
        found = table("apply model.npz mean.npy --l2").to_numpy()
        assert_array_equal(found[0], 0)
        assert_allclose(np.linalg.norm(found[1]), 1)


@pytest.mark.parametrize("method", ["pca", "zca"])
def test_l2_takes_no_real_row_for_zero_when_a_direction_is_very_weak(method):
    rows = (np.random.default_rng(0).standard_normal((500, 2)) @ [[1, 1, 1], [1e-4, -1e-4, 0]] + [1, -1, 0]).astype(
        "f4"
    )
    iso.save(iso.Whitening(method).fit(rows), "model.npz")
    np.save("rows.npy", rows)
    assert_allclose(np.linalg.norm(table("apply model.npz rows.npy --l2"), axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("policy", ["drop", "mean", "em"])
def test_empty_cells_are_treated_as_in_the_fit(policy):
    gappy(NEW).to_csv("gaps.csv", index=False)
    iso.save(model := iso.PCA(3, missing=policy).fit(gappy(ROWS)), "model.npz")
    run("apply model.npz gaps.csv -o scores.csv")
    assert_allclose(pd.read_csv("scores.csv"), expected := model.transform(gappy(NEW)), atol=1e-10)
    assert_allclose(table("apply model.npz scores.csv --inverse"), model.inverse_transform(expected), atol=1e-10)


def test_the_advice_about_empty_cells_can_be_followed():
    gappy(NEW).to_csv("gaps.csv", index=False)
    run("apply pca.npz gaps.csv -o out.csv", fails="--missing drop")
    run("apply pca.npz gaps.csv -o out.csv --missing em", fails="needs a model that was fitted with it")
    found = table("apply pca.npz gaps.csv --missing drop --l2")
    assert found.isna().all(axis=1).equals(gappy(NEW).isna().any(axis=1))


def test_a_long_file_streams_and_keeps_its_precision(monkeypatch):
    monkeypatch.setattr(dataset, "_KEPT_BYTES", 0)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 500)
    np.save("long.npy", ROWS.astype("float32"))
    assert "120 x 3" in run("apply pca.npz long.npy -o out.npy --l2").stderr
    expected = normalize(iso.load("pca.npz").transform(ROWS)).astype("float32")
    assert_allclose(np.load("out.npy"), expected, atol=1e-4, strict=True)


def test_nothing_is_overwritten_and_bad_models_are_explained():
    Path("pca.npz").rename("pca.npy")
    run("apply pca.npy new.csv -o new.csv", fails="also an input")
    run("apply pca.npy new.csv -o pca.npy", fails="also an input")
    run("export pca.npy pca.npy", fails="also an input")
    run("pca train.csv --save train.csv", fails="also an input")
    run("apply new.csv pca.npy -o out.csv", fails="new.csv is not a model file")
    run("apply absent.npz new.csv -o out.csv", fails="absent.npz: No such file")
    iso.save(iso.nn.BatchNorm(6), "layer.npz")
    run("apply layer.npz new.csv -o out.csv", fails="batch-norm layer")


def test_export_writes_what_onnxruntime_runs(scores):
    run("export pca.npz pca.onnx --l2")
    found = onnxruntime.InferenceSession("pca.onnx").run(None, {"input": NEW.to_numpy("float32")})[0]
    assert_allclose(found, normalize(scores), atol=1e-4)
    run("export pca.npz back.onnx --inverse --dtype float64")
    found = onnxruntime.InferenceSession("back.onnx").run(None, {"input": scores})[0]
    assert_allclose(found, PCA(3).fit(ROWS).inverse_transform(scores))


def test_apply_imports_no_heavy_library():
    script = """
import sys
from isotrope.cli import main
main("apply pca.npz new.csv -o out.csv --l2".split(), standalone_mode=False)
assert not {"sklearn", "numba", "scipy", "torch", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_rows_are_judged_beside_their_scores(scores):
    rows = NEW.copy()
    rows.iloc[0] += 50 * iso.load("pca.npz").components_[0] * ROWS.std().max()
    rows.iloc[1, 0] += 50 * ROWS.std().max()
    rows.iloc[2, 0] = np.nan
    rows.to_csv("batch.csv", index=False)
    written = table("apply pca.npz batch.csv --outliers --alpha 0.05 --missing drop")
    found = iso.load("pca.npz").outliers(rows.dropna(), 0.05)
    assert list(written) == ["PC1", "PC2", "PC3", "T2", "Q", "by_T2", "by_Q", "flagged"]
    assert written.iloc[2].isna().all()
    assert_allclose(written.dropna().iloc[:, 3:].T, [found.t2, found.q, found.by_t2, found.by_q, found.flagged])
    assert (written.by_T2[0], written.by_Q[1]) == (1, 1)
    assert_allclose(written.iloc[3:, :3].abs(), np.abs(scores[3:]), atol=1e-9)
    run("whiten train.csv --save zca.npz")
    run("apply zca.npz new.csv --outliers -o -", fails="--outliers needs a PCA")
    run("apply pca.npz new.csv --outliers -o out.parquet --vector-column v", fails="into the vectors")
