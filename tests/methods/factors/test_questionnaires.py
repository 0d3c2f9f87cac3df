"""Reliability, pairwise correlations and the scores of ratings."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import isotrope as iso
from isotrope.cli import main
from tests.oracles import DATA, matching, table

BFI = table("bfi")
COMPLETE = BFI.dropna()


@pytest.mark.parametrize("trait", ["N", "A"])
def test_alpha_and_omega_match_psych(trait, expected):
    fitted = iso.FactorAnalysis(1).fit(COMPLETE.filter(regex=f"^{trait}"))  # A1 is reversed.
    assert_allclose([fitted.alpha_[0], fitted.omega_[0]], expected["alpha_and_omega_bfi"][trait], atol=1e-5)


@pytest.mark.filterwarnings("ignore::isotrope.IsotropeWarning")
@pytest.mark.parametrize("n", [20, 2000])
def test_each_factor_has_the_reliability_of_its_own_items(n):
    rows = COMPLETE[:n]
    fitted = iso.FactorAnalysis(3, rotation="varimax").fit(rows)
    for factor, loadings in enumerate(fitted.loadings_.T):
        own = np.abs(loadings) == np.abs(fitted.loadings_).max(axis=1)
        variance = ((rows / rows.std()).to_numpy()[:, own] @ np.sign(loadings[own])).var(ddof=1)
        assert_allclose(fitted.alpha_[factor], own.sum() / (own.sum() - 1) * (1 - own.sum() / variance))
        assert_allclose(fitted.omega_[factor], 1 - fitted.uniquenesses_[own].sum() / variance)
    assert f"{fitted.alpha_[0]:.3f}  {fitted.omega_[0]:.3f}" in fitted.summary()


def test_pairwise_correlations_match_psych(expected):
    psych, fitted = expected["pairwise_bfi"], iso.FactorAnalysis(5, rotation="oblimin", missing="pairwise").fit(BFI)
    assert_allclose(fitted.loadings_ @ matching(fitted.loadings_, psych["loadings"]), psych["loadings"], atol=1e-4)
    assert_allclose(fitted.uniquenesses_, psych["uniquenesses"], atol=1e-4)
    assert_allclose(fitted.chi2_, psych["chi2"], atol=0.01)
    assert_allclose([fitted.mean_, fitted.scale_], [BFI.mean(), BFI.std()])
    assert_allclose(fitted.transform(BFI), fitted.transform(BFI.fillna(BFI.mean())), atol=1e-12)


@pytest.mark.filterwarnings("ignore:Left out constant")
@pytest.mark.parametrize("correlation", ["pearson", "polychoric"])
def test_pairwise_takes_weights_offsets_and_constant_columns(correlation):
    def fit(rows, missing="pairwise", **weights):
        return iso.FactorAnalysis(2, correlation=correlation, missing=missing).fit(rows, **weights).loadings_

    rows, weights = BFI.to_numpy()[:600, :10], np.arange(600) % 3
    awkward = np.column_stack([rows + 1e9, np.where(weights == 1, np.nan, 0.1)])
    assert_allclose(fit(awkward, sample_weight=weights)[:10], fit(np.repeat(rows, weights, axis=0)), atol=1e-5)
    complete = COMPLETE.to_numpy()[:600, :10]
    assert_allclose(fit(complete), fit(complete, "error"), atol=1e-5)
    assert_allclose(fit(rows), fit(rows, "drop"), atol=0.05)


def test_columns_that_never_meet_are_named():
    rows = COMPLETE.copy()
    rows.loc[rows.index[:1000], "A2"] = rows.loc[rows.index[1000:], "C1"] = np.nan
    with pytest.raises(iso.InputError, match=r"A2.*C1.* have no correlation"):
        iso.FactorAnalysis(2, missing="pairwise").fit(rows)
    with pytest.raises(iso.InputError, match="missing must be one of"):
        iso.PCA(missing="pairwise").fit(rows)


def test_the_command_and_a_saved_model_follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "-k 5 --rotation varimax --missing pairwise --json --save m.npz -o scores.npy --report page.html"
    printed = json.loads(CliRunner().invoke(main, ["fa", str(DATA / "bfi.csv"), *line.split()]).stdout)
    loaded = iso.load("m.npz")
    assert_allclose([printed["alpha"], printed["omega"]], [loaded.alpha_, loaded.omega_])
    assert_allclose(np.load("scores.npy"), loaded.transform(BFI), atol=1e-12)
    assert "508 cell(s) in 364 row(s) are empty" in loaded.summary()


def as_in_psych(fitted, ratings):
    return (ratings - fitted.mean_) / fitted.scale_ @ np.linalg.solve(np.corrcoef(ratings.T), fitted.structure_)


def test_psychs_polychoric_scores_come_from_pearsons_correlations(expected):
    psych = expected["polychoric_bfi"]
    fitted = iso.FactorAnalysis(5, rotation="oblimin", correlation="polychoric").fit(COMPLETE.to_numpy())
    order = matching(fitted.loadings_, psych["loadings"])
    assert_allclose(fitted.loadings_ @ order, psych["loadings"], atol=2e-4)
    assert_allclose(as_in_psych(fitted, COMPLETE.to_numpy())[:5] @ order, psych["scores"], atol=1e-3)


def test_our_polychoric_scores_lie_closer_to_the_factor():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((5000, 1))
    ratings = (factor + rng.standard_normal((5000, 6)) > 1).astype(float)
    fitted = iso.FactorAnalysis(1, correlation="polychoric").fit(ratings)
    ours, theirs = (np.mean((each - factor) ** 2) for each in (fitted.transform(ratings), as_in_psych(fitted, ratings)))
    assert ours < 0.95 * theirs
