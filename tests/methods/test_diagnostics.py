import numpy as np
import pytest
from numpy.testing import assert_allclose

import isotrope as iso
from tests.oracles import table, with_spreads


def test_t2_matches_r_on_halds_cement(expected):
    assert_allclose(iso.PCA().fit(table("hald")).t2(table("hald")), expected["prcomp"]["hald"]["t2"], atol=1e-6)


def test_q_is_the_squared_error_of_the_reconstruction(cloud):
    fitted = iso.PCA(2, whiten=True).fit(cloud)
    assert_allclose(fitted.q(cloud), ((cloud - fitted.inverse_transform(fitted.transform(cloud))) ** 2).sum(axis=1))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "solver"), [(2000, 6, "auto"), (60, 10, "auto"), (300, 100, "auto"), (2000, 100, "krylov")]
)
def test_each_limit_flags_about_alpha_of_clean_rows(n, d, solver, training):
    flagged = []
    for seed in range(12_000 // n):
        rows = with_spreads(2 * n, d, np.r_[9, 7, 5, np.linspace(1, 0.3, d - 3)], seed)
        found = (
            iso.PCA(3, solver=solver)
            .fit(rows[:n])
            .outliers(rows[:n] if training else rows[n:], 0.05, training=training)
        )
        flagged.append([found.by_t2.mean(), found.by_q.mean()])
    assert_allclose(np.mean(flagged, axis=0), 0.05, atol=0.015)


def test_the_two_kinds_of_outlier_are_told_apart(cloud):
    fitted = iso.PCA(2).fit(cloud)
    rows = 30 * iso.PCA().fit(cloud).components_[[0, 5]]
    found = fitted.outliers(np.vstack([rows, fitted.mean_]))
    assert (found.by_t2.tolist(), found.by_q.tolist()) == ([True, False, False], [False, True, False])
    assert np.asarray(found).tolist() == [True, True, False]
    assert not iso.PCA().fit(cloud).outliers(rows).by_q.any()


@pytest.mark.parametrize("whiten", [False, True])
def test_contributions_add_up_to_one(whiten, cloud):
    fitted = iso.PCA(3, whiten=whiten).fit(cloud)
    assert_allclose(fitted.row_contributions(cloud).sum(axis=0), 1)
    assert_allclose(fitted.variable_contributions_.sum(axis=0), 1)


def test_scaled_loadings_are_correlations_with_the_scores():
    rows = table("usarrests").to_numpy()
    fitted = iso.PCA(scale=True).fit(rows)
    assert_allclose(fitted.loadings_, np.corrcoef(rows.T, fitted.transform(rows).T)[:4, 4:])


def test_the_rules_find_a_planted_rank():
    rows = with_spreads(1000, 40, np.r_[9, 7, 5, np.ones(37)])
    counts = iso.PCA(2).fit(rows).component_counts()
    assert counts["Kaiser (above the mean variance)"] == counts["Parallel analysis"] == counts["Gavish-Donoho"] == 3
    assert counts["95% of the variance"] == iso.PCA(0.95).fit(rows).n_components_
    assert iso.PCA("parallel").fit(rows).n_components_ == iso.PCA("parallel").fit(iter([rows])).n_components_ == 3
    assert iso.PCA("parallel", ddof=0).fit(rows, sample_weight=0.003).n_components_ == 3


@pytest.mark.parametrize("k", [2, None])
def test_each_variables_part_of_t2_and_q(k, cloud):
    fitted = iso.PCA(k, scale=True).fit(cloud)
    rows = (cloud - cloud.mean(axis=0)) / cloud.std(axis=0, ddof=1)
    variances, axes = (part[..., ::-1][..., :k] for part in np.linalg.eigh(np.corrcoef(cloud.T)))
    parts = fitted.contributions(cloud)
    assert_allclose(parts.t2, (rows @ axes / np.sqrt(variances) @ axes.T) ** 2, atol=1e-8)
    assert_allclose(parts.q, (rows - rows @ axes @ axes.T) ** 2, atol=1e-8)
    assert_allclose(np.sum(parts, axis=2), [fitted.t2(cloud), fitted.q(cloud)], atol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("unit", [1, 1e4, 1e9])
@pytest.mark.parametrize("solver", ["covariance", "gram", "qr"])
def test_beside_a_constant_column_only_a_row_that_changes_it_leaves_the_span(cloud, dtype, unit, solver):
    rows = np.column_stack([cloud[:200] * [unit, 1, 1, 1, 1, 1], np.full(200, 7)]).astype(dtype)
    fitted = iso.PCA(scale=dtype == "float32", solver=solver).fit(rows)
    rows[17, -1] += 1e-3
    assert np.flatnonzero(fitted.outliers(rows).by_q).tolist() == [17]


def test_a_negligible_direction_flags_no_row(cloud):
    rows = np.column_stack([cloud, 1e-9 * np.sin(np.arange(len(cloud)))]).astype("float32")
    assert not iso.PCA().fit(rows).outliers(rows).by_q.any()


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("offset", [0, 10, 1e6])
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_q_keeps_its_digits_as_rows_near_the_components(solver, offset, scale, any_size):
    rng = np.random.default_rng(0)
    signal, noise = rng.standard_normal((9000, 4)) @ rng.standard_normal((4, 100)), rng.standard_normal((9000, 100))
    fitted = iso.PCA(4, scale=scale, solver=solver).fit((signal + 1e-3 * noise + offset).astype(np.float32))
    axes, units = fitted.components_.astype(np.longdouble), fitted.scale_ if scale else 1
    rows = fitted.mean_ + (signal @ axes.T @ axes + np.logspace(1, -4, 9000)[:, None] * noise).astype(float) * units
    deviations = (rows - fitted.mean_) / units
    assert_allclose(fitted.q(rows), ((deviations - deviations @ axes.T @ axes) ** 2).sum(axis=1), rtol=1e-6)
