import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import isotrope as iso
from isotrope.cli import main
from tests.oracles import matching, table, with_spreads

BFI = table("bfi").dropna().to_numpy()
ROTATIONS = ["varimax", "quartimax", "promax", "oblimin", "geomin", "random"]


@pytest.mark.parametrize("rotation", ["varimax", "quartimax", "promax", "oblimin"])
def test_it_matches_psych_principal(rotation, expected):
    psych, fitted = expected["principal_bfi"][rotation], iso.PCA(5, scale=True, whiten=True, rotation=rotation).fit(BFI)
    # stats::varimax stops turning early.
    order, atol = matching(fitted.loadings_, psych["loadings"]), 3e-3 if rotation in ("varimax", "promax") else 1e-4
    assert_allclose(fitted.loadings_ @ order, psych["loadings"], atol=atol)
    assert_allclose(fitted.transform(BFI[:5]) @ order, psych["scores"], atol=3 * atol)
    assert_allclose(fitted.explained_variance_ @ abs(order), psych["variances"], atol=3 * atol)
    assert_allclose(order.T @ fitted.component_correlation_ @ order, psych.get("phi", np.eye(5)), atol=atol)


@pytest.mark.parametrize(("rotation", "kaiser"), [("geomin", None), ("varimax", None), ("oblimin", True)])
def test_it_matches_gparotation(rotation, kaiser, expected):
    ours = iso.PCA(5, scale=True, rotation=rotation, kaiser=kaiser).fit(BFI).loadings_
    theirs = expected["gparotation_bfi"][rotation]
    assert_allclose(ours @ matching(ours, theirs), theirs, atol=1e-5)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_the_scores_are_as_the_attributes_say_and_rebuild_the_same_rows(rotation, whiten):
    plain, fitted = (iso.PCA(4, whiten=whiten, rotation=each).fit(BFI) for each in (None, rotation))
    scores = fitted.transform(BFI)
    assert_allclose(fitted.inverse_transform(scores), plain.inverse_transform(plain.transform(BFI)), atol=1e-9)
    assert_allclose(scores, plain.transform(BFI) @ fitted.rotation_matrix_, atol=1e-9)
    assert_allclose(np.corrcoef(scores.T), fitted.component_correlation_, atol=1e-9)
    assert_allclose(scores.var(axis=0, ddof=1), 1 if whiten else (fitted.loadings_**2).sum(axis=0))
    assert_allclose(np.linalg.lstsq(scores / scores.std(axis=0, ddof=1), BFI)[0].T, fitted.loadings_, atol=1e-9)
    assert_allclose(fitted.components_.T * np.linalg.norm(fitted.loadings_, axis=0), fitted.loadings_)
    assert_allclose(fitted.explained_variance_ratio_.sum(), plain.explained_variance_ratio_.sum())
    assert_allclose(fitted.row_contributions(BFI).sum(axis=0), 1)
    assert_allclose(fitted.compress_rows(), plain.compress_rows(), atol=1e-9)
    fewer = iso.PCA(2, whiten=whiten, rotation=rotation).fit_transform(BFI)
    assert_allclose(fitted.reduce(BFI, n_dimensions=2), fewer, atol=1e-5)


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_common_unit_and_a_constant_column_change_nothing(rotation, unit):
    padded = np.column_stack([BFI * unit, np.full(len(BFI), 0.1)])
    scores = iso.PCA(3, rotation=rotation).fit_transform(padded) / unit
    assert_allclose(scores, iso.PCA(3, rotation=rotation).fit_transform(BFI), atol=1e-4)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("rotation", ["oblimin", "random"])
def test_null_components_rebuild_the_rows(rotation, whiten):
    rows = with_spreads(50, 5, [3, 2, 1])
    fitted = iso.PCA(rotation=rotation, whiten=whiten).fit(rows)
    assert_allclose(fitted.inverse_transform(fitted.transform(rows)), rows, atol=1e-12)
    assert_allclose(fitted.explained_variance_ratio_.sum(), 1)
    assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1)


def test_components_that_collapse_are_refused():
    rows = with_spreads(300, 6, [5, 3, 0.2, 0.2, 0.2, 0.2]) * np.logspace(0, 9, 6)
    with pytest.raises(iso.InputError, match="scale=True"):
        iso.PCA(rotation="promax").fit(rows)
    assert_allclose(iso.PCA(rotation="promax", scale=True).fit(rows).explained_variance_ratio_.sum(), 1)


def test_a_random_rotation_keeps_distances_and_spreads_the_variance():
    rows = with_spreads(300, 80, np.arange(1, 81) ** -0.5)
    plain, turned = (iso.PCA(64, rotation=each).fit_transform(rows) for each in (None, "random"))
    assert_allclose(pdist(turned), pdist(plain))
    assert turned.var(axis=0).max() < 6 * turned.var(axis=0).min() < plain.var(axis=0).max() / 2
    assert not np.allclose(iso.PCA(64, rotation="random", random_state=1).fit_transform(rows), turned)


@pytest.mark.parametrize("rotation", ["promax", "random"])
def test_the_command_batches_save_apply_and_export_follow(rotation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", BFI)
    for line in (
        f"pca rows.npy -k 3 --rotation {rotation} --save m.npz -o fitted.npy",
        "apply m.npz rows.npy -o applied.npy",
        "export m.npz m.onnx",
    ):
        assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    batches = iso.PCA(3, rotation=rotation).partial_fit(BFI[:500]).partial_fit(BFI[500:])
    assert_allclose(np.load("fitted.npy"), batches.transform(BFI), atol=1e-5)
    assert_array_equal(np.load("applied.npy"), np.load("fitted.npy"))
    graph = onnxruntime.InferenceSession("m.onnx")
    assert_allclose(
        graph.run(None, {graph.get_inputs()[0].name: BFI.astype("f4")})[0], np.load("fitted.npy"), atol=1e-4
    )
    assert iso.load("m.npz").get_feature_names_out().tolist() == ["RC1", "RC2", "RC3"]
