import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2

import isotrope as iso
from tests.memory import memory_under
from tests.oracles import with_spreads
from tests.stores import REREADABLE, STORES, as_array


def holed(rows, share=0.1):
    return np.where(np.random.default_rng(3).random(rows.shape) < share, np.nan, rows)


@pytest.mark.parametrize("store", STORES)
def test_drop_leaves_rows_out_and_keeps_scores_in_line(store, cloud):
    rows = holed(cloud[:300])
    complete = ~np.isnan(rows).any(axis=1)
    fitted = iso.PCA(2, missing="drop").fit(STORES[store](rows))
    scores = as_array(fitted.transform(STORES[store](rows)))
    assert_allclose(scores[complete], iso.PCA(2).fit_transform(rows[complete]), atol=1e-10)
    assert np.isnan(scores[~complete]).all()
    assert store == "dask table" or f"Left out {(~complete).sum()} row" in fitted.summary()


@pytest.mark.parametrize("store", REREADABLE)
def test_mean_fills_with_the_columns_means(store, cloud):
    rows = holed(cloud[:300] + 5)
    filled = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    fitted = iso.PCA(2, missing="mean").fit(STORES[store](rows))
    assert_allclose(as_array(fitted.transform(STORES[store](rows))), iso.PCA(2).fit_transform(filled), atol=1e-10)
    assert f"Filled {np.isnan(rows).sum()} empty cell" in fitted.summary()


def test_a_merged_fit_follows_its_own_policy(cloud):
    dropping, strict = iso.PCA(2, missing="drop").fit(cloud), iso.PCA(2).fit(cloud)
    assert np.isnan(dropping.merge(strict).transform(cloud[:1] * np.nan)).all()
    with pytest.raises(iso.InputError, match="empty or NaN"):
        strict.merge(dropping).transform(cloud[:1] * np.nan)


def test_drop_honours_ddof_and_masks():
    rows = np.ma.masked_invalid([[1, 2], [np.nan, np.nan], [3, 8], [4, 1]])
    rows.data[1] = 1e9
    assert_allclose(iso.cov(rows, missing="drop", ddof=0), np.cov([[1, 3, 4], [2, 8, 1]], ddof=0))


@pytest.mark.parametrize("shape", [(1000, 12), (40, 60)])
def test_em_recovers_cells_better_than_the_mean(shape):
    n, d = shape
    truth = with_spreads(2 * n, d, np.r_[9, 6, 4, np.full(d - 3, 0.3)]) * np.logspace(-2, 2, d) + 7
    rows, errors = holed(truth), {}
    for policy in ("mean", "em"):
        fitted = iso.Whitening(missing=policy, eps=1e-6).fit(rows[:n])
        rebuilt = fitted.inverse_transform(fitted.transform(rows[n:]))
        errors[policy] = np.mean(((rebuilt - truth[n:]) / truth.std(axis=0))[np.isnan(rows[n:])] ** 2)
    assert errors["em"] < errors["mean"] / 3


def test_em_gives_the_maximum_likelihood_covariance():
    # With gaps in one column only, the answer has a closed form: a regression on the complete rows.
    rows = with_spreads(3000, 2, [2, 1])
    rows[rows[:, 0] > 0.5, 1] = np.nan
    seen = np.cov(rows[rows[:, 0] <= 0.5].T, ddof=0)
    slope, first = seen[0, 1] / seen[0, 0], rows[:, 0].var()
    exact = [[first, slope * first], [slope * first, seen[1, 1] + slope**2 * (first - seen[0, 0])]]
    assert_allclose(iso.cov(rows, missing="em", ddof=0), exact, rtol=1e-3)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_em_keeps_a_null_direction_null(offset, cloud):
    rows = np.column_stack([cloud[:300, :3], cloud[:300, 0] + cloud[:300, 1]]) + offset
    rows[::10, 0] = np.nan
    fitted = iso.Whitening(missing="em").fit(rows)
    assert fitted.rank_ == 3
    assert fitted.amplification_ == pytest.approx(iso.Whitening(missing="drop").fit(rows).amplification_, rel=0.1)


def rank_three(n, d, noise):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + noise * rng.standard_normal((n, d))


def with_gaps(rows, share):
    """Empty this share of the cells, and at least one."""
    rows = holed(rows, share)
    rows[3, 1] = np.nan
    return rows


@pytest.mark.parametrize(
    ("shape", "noise", "share"),
    [
        ((2000, 10), 1e-6, 0),
        ((200, 50), 3e-3, 0.1),
        ((200, 50), 1e-6, 0.1),
        ((100, 50), 0.3, 0.5),
        ((40, 60), 1e-5, 0.3),
    ],
)
def test_em_keeps_faint_noise_and_fills_to_within_it(shape, noise, share):
    truth = rank_three(*shape, noise)
    rows = with_gaps(truth, share)
    fitted = iso.PCA(missing="em").fit(rows)
    assert fitted.rank_ == min(shape[0] - 1, shape[1])
    errors = (fitted.inverse_transform(fitted.transform(rows)) - truth)[np.isnan(rows)]
    assert np.sqrt(np.mean(errors**2)) < 2 * noise


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("dependence", "shape", "noise", "share", "rank"),
    [
        ("sum", (200, 50), 1, 0.1, 49),
        ("sum", (500, 8), 1e-3, 0.2, 7),
        ("average", (500, 8), 1, 0.1, 7),
        ("average", (100, 50), 1, 0, 49),
        ("low rank", (200, 50), 0, 0.1, 3),
        ("low rank", (40, 400), 0, 0.3, 3),
    ],
)
def test_em_gives_dependent_columns_nothing_to_whiten(dependence, shape, noise, share, rank, dtype):
    truth = rank_three(*shape, noise)
    if dependence == "sum":
        truth[:, -1] = truth[:, 0] + truth[:, 1]
    elif dependence == "average":
        truth -= truth.mean(axis=1, keepdims=True)
    fitted = iso.Whitening(missing="em").fit(with_gaps(truth, share).astype(dtype))
    assert fitted.rank_ == rank
    assert fitted.amplification_ < 3 * iso.Whitening().fit(truth).amplification_


@pytest.mark.parametrize(("n", "d", "rank"), [(30, 20, 3), (100, 20, 5), (60, 50, 5), (40, 60, 3), (40, 100, 5)])
def test_em_finds_no_extra_direction_with_half_the_cells_empty(n, d, rank):
    fitted = iso.PCA(missing="em").fit(holed(with_spreads(n, d, np.linspace(3, 2, rank), seed=1), 0.5))
    assert fitted.rank_ == rank
    assert max(fitted.component_counts().values()) == rank


@pytest.mark.parametrize("shape", [(300, 6), (30, 60)])
def test_em_settles_far_from_zero(shape):
    rows = holed(rank_three(*shape, 1))
    assert_allclose(iso.var(rows + 1e13, missing="em"), iso.var(rows, missing="em"), rtol=0.01)


@pytest.mark.parametrize("dtype", [float, int, object])
@pytest.mark.parametrize(
    "nest", [list, tuple, lambda rows: [list(row) for row in rows], lambda rows: iter([list(rows)])]
)
def test_masked_cells_in_a_list_are_missing(nest, dtype):
    rows = np.ma.masked_equal([[1, 2], [-999, 5], [3, 8], [4, 1]], -999).astype(dtype)
    with pytest.raises(iso.InputError, match="row 1, column 0"):
        iso.PCA().fit(nest(rows))
    assert_allclose(iso.cov(nest(rows), missing="drop"), np.cov([[1, 3, 4], [2, 8, 1]]))


def test_masks_count_wherever_they_are():
    rows = np.ma.masked_equal([[1, 2], [-999, 5], [3, 8], [4, 1]], -999)
    assert_allclose(iso.var([[1, 2], *rows[1:]], missing="drop"), np.var([[1, 3, 4], [2, 8, 1]], axis=1, ddof=1))
    assert iso.var(rows[:, 0].astype(object), missing="drop") == pytest.approx(np.var([1, 3, 4], ddof=1))
    assert np.isnan(iso.PCA(1, missing="drop").fit(rows).transform(list(rows))[1, 0])
    with pytest.raises(iso.InputError, match="row 1 has nan"):
        iso.var(rows.data, weights=np.ma.masked_equal([1, 999, 1, 1], 999))
    with pytest.raises(iso.InputError, match="Row 1 has 1 values"):
        iso.var([rows[0], rows[1, :1]])


def test_em_on_wide_rows_needs_no_d_by_d_matrix(tmp_path):
    truth = rank_three(70, 2500, 0.3)
    rows = holed(truth)
    iso.PCA(3, missing="em").fit(rows[:, :100])  # Imports are not the fit's memory.
    with memory_under(12 * rows.nbytes):
        fitted = iso.PCA(3, missing="em").fit(rows[:60])
    # New rows have fewer gaps than the fit had rows, or more, and either way fill as the Gaussian says.
    rows[60:65] = holed(truth[60:65], 0.01)
    assert_allclose(fitted.transform(rows[60:]), fitted.transform(truth[60:]), atol=1)
    iso.save(fitted, tmp_path / "model.npz")
    assert_array_equal(iso.load(tmp_path / "model.npz").transform(rows), fitted.transform(rows))


@pytest.mark.parametrize("store", REREADABLE)
def test_em_on_wide_rows_restores_their_variance_from_any_store(store):
    truth = rank_three(40, 100, 2)
    found = as_array(iso.var(REREADABLE[store](holed(truth, 0.2)), missing="em"))
    assert found.sum() == pytest.approx(truth.var(axis=0, ddof=1).sum(), rel=0.04)


def test_em_on_wide_rows_honours_weights():
    rows, weights = holed(rank_three(30, 100, 0.3)), np.arange(30) % 3
    weighted = iso.var(rows, weights=weights, missing="em")
    assert_allclose(weighted, iso.var(rows.repeat(weights, axis=0), missing="em"), rtol=1e-4)


@pytest.mark.parametrize("height", [5, 2000])
@pytest.mark.parametrize("policy", ["mean", "em"])
def test_a_constant_column_with_gaps_stays_constant(policy, height, cloud):
    rows = holed(np.column_stack([cloud, np.full(2000, 0.1)]))[:height]
    rows[1, -1] = np.nan
    assert_array_equal(iso.cov(rows, missing=policy)[-1], 0)


@pytest.mark.parametrize("rule", ["cv", "mle"])
def test_a_rule_that_filled_cells_mislead_says_so(rule):
    with pytest.warns(iso.IsotropeWarning, match="31% of the cells were filled"):
        iso.PCA(rule, missing="em").fit(holed(rank_three(200, 30, 0.5), 0.3))


def test_what_cannot_be_filled_is_refused(cloud):
    with pytest.raises(iso.InputError, match="No row has a value"):
        iso.PCA(missing="mean").fit(cloud * np.nan)
    with pytest.raises(iso.InputError, match="all the rows at once"):
        iso.PCA(missing="em").partial_fit(cloud)
    cloud[4, 2], cloud[1, 1] = np.inf, np.nan
    for policy in ("drop", "mean", "em"):
        with pytest.raises(iso.InputError, match="row 4, column 2 is inf"):
            iso.PCA(missing=policy).fit(cloud)


@pytest.mark.parametrize("policy", ["mean", "em"])
@pytest.mark.parametrize(("n", "d", "share"), [(1000, 10, 0.3), (300, 40, 0.02), (300, 40, 0.3), (50, 200, 0.1)])
def test_q_flags_about_alpha_of_new_rows_with_gaps_or_without(n, d, share, policy):
    flagged = []
    for seed in range(5):
        truth = with_spreads(n + 600, d, np.r_[np.sqrt(d) * np.array([1.2, 1, 0.8]), np.full(d - 3, 0.3)], seed)
        rows = holed(truth, share)
        fitted = iso.PCA(3, missing=policy).fit(rows[:n])
        flagged.append([fitted.outliers(new[n:], 0.02).by_q.mean() for new in (truth, rows)])
    assert 0.02 / 3 < np.mean(flagged, axis=0).min() <= np.mean(flagged, axis=0).max() < 0.02 * 3


@pytest.mark.parametrize("policy", ["mean", "em"])
@pytest.mark.parametrize("store", REREADABLE)
def test_q_is_measured_on_the_observed_cells(store, policy, tmp_path):
    rows = holed(rank_three(200, 12, 0.3))
    fitted = iso.PCA(3, missing=policy).fit(REREADABLE[store](rows))
    expected = []
    for row in rows - fitted.mean_:
        seen = ~np.isnan(row)
        squares = np.linalg.lstsq(fitted.components_.T[seen], row[seen])[1][0]
        expected.append(squares * chi2.isf(0.01, 12 - 3) / chi2.isf(0.01, seen.sum() - 3))
    found, parts = fitted.outliers(REREADABLE[store](rows)), fitted.contributions(REREADABLE[store](rows)).q
    assert_allclose(found.q, expected)
    assert_allclose(parts.sum(axis=1), expected)
    assert not parts[np.isnan(rows)].any()
    assert found.q_limit == pytest.approx(iso.PCA(3, missing=policy).fit(rows).outliers(rows).q_limit)
    iso.save(fitted, tmp_path / "model.npz")
    assert iso.load(tmp_path / "model.npz").outliers(rows).q_limit == found.q_limit


def test_a_gap_does_not_take_a_row_off_an_exact_subspace():
    rows = rank_three(100, 12, 0)
    assert not iso.PCA(3, missing="mean").fit(rows).outliers(holed(rows, 0.3)).by_q.any()


def test_the_rows_that_a_robust_fit_sets_aside_do_not_widen_the_limit():
    rows = rank_three(400, 20, 0.3)
    rows[:80] += np.random.default_rng(1).normal(0, 3, (80, 20))
    rows = holed(rows, 0.02)
    flagged = iso.PCA(3, robust=True, missing="em").fit(rows).outliers(rows, training=True).by_q
    assert flagged[:80].all()
    assert flagged[80:].mean() < 0.05
