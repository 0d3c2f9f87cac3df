import numpy as np
import pandas as pd

import isotrope as iso
from tests.oracles import table


def loadings_in(model):
    return next(shown for shown in model.summary().tables if "oadings" in shown.title)


def test_a_questionnaire_is_sorted_into_its_scales_with_small_loadings_blank():
    items = table("bfi").filter(regex=r"^[ACENO]\d").dropna()
    factors = iso.FactorAnalysis(5, rotation="varimax").fit(items)
    rows, exact = loadings_in(factors).rows, pd.DataFrame(factors.loadings_, items.columns)
    assert [len({row[0][0] for row in rows[start : start + 5]}) for start in range(0, 25, 5)] == [1] * 5
    assert [row[0] for row in rows[:5]] == list(exact[0].abs().nlargest(5).index)
    for name, *cells in rows:
        assert cells[:5] == [f"{value:.3f}" if abs(value) >= 0.3 else "" for value in exact.loc[name]]


def test_small_is_judged_against_each_columns_own_spread():
    arrests = table("usarrests")
    pca = iso.PCA().fit(arrests)
    correlations = pd.DataFrame(np.corrcoef(arrests.T, pca.transform(arrests).T)[:4, 4:], arrests.columns)
    for name, *cells in loadings_in(pca).rows:
        assert list(map(bool, cells)) == list(correlations.loc[name].abs() >= 0.3)


def test_a_wide_table_shows_the_strongest_of_each_component():
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((60, 200))).add_prefix("gene")
    pca = iso.PCA(6).fit(frame)
    shown = {row[0] for row in loadings_in(pca).rows}
    assert len(shown) == 30
    assert set(frame.columns[np.argsort(-np.abs(pca.components_))[:, :5].ravel()]) <= shown
