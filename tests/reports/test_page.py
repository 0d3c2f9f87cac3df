import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import zscore

import isotrope as iso
from isotrope.cli import main
from isotrope.files import dataset, reader
from tests.oracles import EXAMPLES

PENGUINS = [str(EXAMPLES / "penguins.csv"), "--id", "id", "--label", "species", "--drop", "year", "--missing", "drop"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "page.html"


def data_in(path):
    return json.loads(re.search('type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def words_in(path):
    return " ".join(re.sub("<.*?>", " ", path.read_text("utf-8")).split())


def test_ids_labels_and_scores_stay_together_past_dropped_rows(cloud, path):
    cloud[::7, 2] = np.nan
    frame = pd.DataFrame(cloud, index=[f"{row:05}" for row in range(2000)])
    pca = iso.PCA(4, missing="drop").fit(frame)
    shown = data_in(iso.report(pca, frame, path, np.arange(2000) % 3, max_points=500))["cloud"]
    rows = np.array(shown["ids"], int)
    assert len(set(rows[:500])) == 500
    assert set(range(500, len(rows))) <= set(shown["ringed"])
    assert_allclose(np.transpose(shown["scores"]), pca.transform(frame)[rows], atol=1e-3)
    assert shown["labels"] == [str(row % 3) for row in rows]
    assert "A random sample of 500 of 1,714 rows, without 286 that have empty cells" in words_in(path)


@pytest.mark.parametrize("training", [False, True])
def test_outliers_are_sought_among_all_the_rows(cloud, path, training):
    pca = iso.PCA(2).fit(cloud)
    cloud[1234] += 30
    iso.report(pca, iter(np.split(cloud, 10)), path, training=training, max_points=5)
    found = pca.outliers(cloud, training=training)
    counts = re.search(r"rows, (\d+) .*? T², (\d+) .*? Q, and (\d+) ", words_in(path)).groups()
    assert list(map(int, counts)) == [found.by_t2.sum(), found.by_q.sum(), found.flagged.sum()]
    assert data_in(path)["outliers"]["ids"][0] == "row 1234"
    assert data_in(path)["outliers"]["limits"] == pytest.approx([found.t2_limit, found.q_limit])


@pytest.mark.parametrize(
    "rows",
    [
        np.ones((5, 3)),
        np.eye(2),
        np.arange(6.0)[:, None],
        np.random.default_rng(0).standard_normal((4, 50)),
        np.random.default_rng(0).standard_normal((30, 3)).astype("float32") * np.float32(1e-25),
        np.random.default_rng(0).standard_normal((30, 3)).astype("float32") * np.float32(1e20),
    ],
)
@pytest.mark.parametrize("kind", [iso.PCA, iso.Whitening])
def test_degenerate_data_gives_a_page_of_finite_numbers(path, kind, rows):
    shown = data_in(iso.report(kind(missing="drop").fit(rows), rows, path))
    assert np.isfinite(shown["cloud"]["scores"]).all()
    assert np.isfinite(shown["outliers"]["columns"]).all()
    assert len(shown["cloud"]["ids"]) == len(rows)


@pytest.mark.parametrize("store", [sparse.csr_array, lambda rows: torch.tensor(rows, dtype=torch.bfloat16)])
def test_a_fit_of_only_the_leading_components_gets_a_whole_page(mnist, path, store):
    rows = store(mnist[:300].astype("float32"))
    pca = iso.PCA(3, solver="krylov").fit(rows)
    shown = data_in(iso.report(pca, rows, path, image_shape="square"))
    assert shown["outliers"]["limits"][1] == pytest.approx(pca.outliers(rows, training=True).q_limit)
    assert [len(step["images"]) for step in shown["steps"]] == [10, 10, 10]


def test_the_same_call_writes_the_same_page_and_a_failed_one_nothing(cloud, path):
    pca = iso.PCA(3).fit(cloud)
    first = iso.report(pca, cloud, path, max_points=50).read_bytes()
    assert iso.report(pca, cloud, path, max_points=50).read_bytes() == first
    assert "PCA(n_components=3)" in words_in(path)
    assert "2,000 rows of 6 columns." in words_in(path)
    with pytest.raises(iso.InputError, match="3 ids, but X has 2,000 rows"):
        iso.report(pca, cloud, path, ids=list("abc"))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [first]


def test_a_page_does_not_replace_its_data(cloud, tmp_path):
    np.save(data := tmp_path / "rows.npy", cloud)
    with pytest.raises(iso.InputError, match=r"\.html"):
        iso.report(iso.PCA().fit(data), data, data)
    assert_allclose(np.load(data), cloud)


def test_large_images_keep_the_page_small(path):
    noise = np.random.default_rng(0).integers(256, size=(40, 144 * 144 * 3), dtype="uint8")
    assert iso.report(iso.PCA().fit(noise), noise, path, image_shape=(144, 144, 3)).stat().st_size < 10e6


@pytest.mark.parametrize(
    "words",
    [
        "pca --scale",
        "pca -k cv --scale --robust --rotation promax",
        "whiten",
        "fa -k 1",
        "ica -k 3 --scale",
        "ica --exclude 0",
    ],
)
def test_every_command_writes_both(words, path):
    svg = path.with_suffix(".svg")
    run = CliRunner().invoke(main, [*words.split(), *PENGUINS, "--report", str(path), "--plot", str(svg), "--json"])
    assert json.loads(run.stdout)["n_rows"] == 342
    assert run.exit_code == 0
    assert "Chinstrap" in svg.read_text("utf-8")
    assert sorted(map(int, data_in(path)["cloud"]["ids"])) == [row for row in range(1, 345) if row not in (4, 272)]
    assert all(part in words_in(path) for part in ("Loadings", "bill_depth_mm", "Outliers", "How many"))
    assert ('id="traces"' in path.read_text("utf-8")) == words.startswith("ica")


def test_files_that_are_not_held_give_the_same_points(cloud, path, monkeypatch):
    files = [str(path.with_name(name)) for name in ("a.npy", "b.npy")]
    for file, rows in zip(files, np.split(cloud, 2), strict=True):
        np.save(file, rows)
    monkeypatch.setattr(dataset, "_KEPT_BYTES", 0)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 5000)
    assert CliRunner().invoke(main, ["pca", *files, "--report", str(path)]).exit_code == 0
    shown = data_in(path)["cloud"]
    at = shown["ids"].index(f"{files[1]}, row 1")
    assert_allclose(np.transpose(shown["scores"])[at], iso.PCA().fit_transform(cloud)[1000], atol=1e-3)


@pytest.mark.parametrize("output", [("--plot", "a.csv"), ("--plot", "a"), ("--report", "a.pdf")])
def test_a_bad_suffix_is_refused_before_anything_is_read(tmp_path, output):
    run = CliRunner().invoke(main, ["pca", "absent.csv", output[0], str(tmp_path / output[1])])
    assert run.exit_code == 1
    assert re.search(r"must end in .*\.(png|html)", run.stderr)


def test_a_plot_loads_no_more_than_it_needs_and_takes_any_script(command, tmp_path):
    (data := tmp_path / "rows.csv").write_text("组,体重,$x$\n甲,1,2\n乙,2,1\n甲,4,5\n乙,0,3\n", "utf-8")
    log = command("whiten", data, "--label", "组", "--plot", tmp_path / "a.png").stderr
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "matplotlib.figure" in log
    assert not re.search("sklearn|pyplot|jinja2|numba|Glyph", log)


def table_in(path, name):
    rows = re.findall("<tr.*?</tr>", re.search(f'id="{name}".*?</(?:section)>', path.read_text("utf-8"), re.S)[0], re.S)
    return [
        [" ".join(re.sub("<.*?>", " ", cell).split()) for cell in re.findall("<t[dh].*?</t[dh]>", row)] for row in rows
    ]


@pytest.mark.parametrize("columns", [[40], slice(None)])
@pytest.mark.parametrize("model", [iso.PCA(), iso.PCA(scale=True), iso.PCA(58), iso.Whitening()])
def test_a_far_row_is_flagged_though_every_component_is_kept(path, model, columns):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((60, 3)) @ rng.standard_normal((3, 200)) + rng.standard_normal((60, 200))
    rows[17, columns] += 50 * rows.std(axis=0)[columns]
    iso.report(model.fit(rows), rows, path, training=True)
    listed = {row[0]: row[-1] for row in table_in(path, "furthest")[1:]}
    assert re.search(r"judged by only [1-4] of them", words_in(path))
    assert columns != [40] or listed["row 17"].startswith(f"x40 = {rows[17, 40]:.6g} (+7.")
    assert next(iter(listed)) == "row 17"


def test_an_outlier_is_given_with_its_limits_and_leading_columns_and_is_drawn(cloud, path):
    frame = pd.DataFrame(np.c_[cloud, cloud + np.random.default_rng(0).normal(0, 0.1, cloud.shape)]).add_prefix("<c>")
    pca = iso.PCA(6, missing="drop").fit(frame)
    frame.iloc[1500, 4] += 3
    frame.iloc[::7, 0] = np.nan
    shown = data_in(iso.report(pca, frame, path, max_points=5))["cloud"]
    found, (header, first, *others) = pca.outliers(frame), table_in(path, "furthest")
    assert header == ["row", f"T² limit {found.t2_limit:.4g}", f"Q limit {found.q_limit:.4g}", "leading columns"]
    assert first[:3] == ["1500", f"{found.t2[1500]:.4g}", f"{found.q[1500]:.4g} *"]
    given = re.findall(r"&lt;c&gt;(\d+) = (\S+)", first[3])
    assert set(given[:2]) == {(str(column), f"{frame.iloc[1500, column]:.6g}") for column in (4, 10)}
    assert {shown["ids"][at] for at in shown["ringed"]} == {row[0] for row in (first, *others)}


@pytest.mark.parametrize(
    "model",
    [
        iso.PCA(3),
        iso.PCA(3, center=False),
        iso.Whitening(),
        *(iso.PCA(3, scale=True, missing=missing) for missing in ("drop", "mean", "em")),
    ],
    ids=repr,
)
def test_the_fitted_rows_are_told_from_new_ones(path, model):
    # A fitted row's T2 is at most (n - 1)^2 / n, which here is under the limit for new rows.
    fitted, new = np.random.default_rng(0).normal(1, size=(2, 14, 5)).astype("float32")
    fitted[3, 2], fitted[:, 4], new[:, 4] = 30, 0.1, 0.1
    if model.missing != "error":
        fitted[5, 0] = new[5, 0] = np.nan
    iso.report(model.fit(fitted), fitted, path)
    assert table_in(path, "furthest")[1][0] == "row 3"
    assert "1% of the fitted rows exceed" in words_in(path)
    iso.report(model, new, path)
    assert "1% of new rows exceed" in words_in(path)


@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize("training", [True, False])
def test_a_filled_cell_is_not_blamed_for_q(path, training, count):
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 3, (600, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(600, 40))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    pca, judged = iso.PCA(count, missing="mean").fit(rows[:300]), rows[:300] if training else rows[300:]
    iso.report(pca, judged, path)
    by_q = int(re.search(r"(\d+) \(\S+\) that of Q", words_in(path))[1])
    assert by_q <= 9
    if training:
        assert by_q == iso.PCA(3, missing="mean").fit(judged).outliers(judged, training=True).by_q.sum()
    for name, t2, _, reasons in table_in(path, "furthest")[1:]:
        blamed = list(map(int, re.findall(r"x(\d+) =", reasons)))
        assert "*" in t2 or not np.isnan(judged[int(name.split()[1]), blamed]).any()


def test_an_outliers_values_are_measured_against_the_rows_that_judged_it(cloud, path):
    factors = iso.FactorAnalysis(1, method="minres").fit_covariance(0.5 + np.eye(6) / 2, 2000)
    cloud[9, 4] += 20 * cloud[:, 4].std()
    iso.report(factors, cloud, path)
    assert f"x4 = {cloud[9, 4]:.6g} ({zscore(cloud[:, 4], ddof=1)[9]:+.1f} sd)" in table_in(path, "furthest")[1][-1]


def test_null_components_are_not_counted_in_t2(cloud, path):
    rows = np.c_[cloud, 2 * cloud[:, 0]]
    iso.report(iso.PCA().fit(rows), rows, path)
    assert "within 6 principal components" in words_in(path)


def test_the_page_leads_with_how_many_and_shows_every_factor(path):
    rng = np.random.default_rng(0)
    rows = np.kron(rng.standard_normal((800, 10)) * np.linspace(2, 0.8, 10), np.ones(5)) + rng.standard_normal(
        (800, 50)
    )
    iso.report(iso.FactorAnalysis(10, rotation="varimax").fit(rows), rows, path)
    assert 0 < words_in(path).index("Keep 10 factors") < words_in(path).index("What was read")
    filled = [[bool(cell) for cell in row[1:-1]] for row in table_in(path, "loadings")[1:]]
    assert_allclose(filled, np.kron(np.eye(10), np.ones((5, 1))))


def test_the_strongest_columns_of_each_component_are_listed(path):
    rows = np.random.default_rng(0).standard_normal((60, 200))
    iso.report(iso.PCA().fit(rows), rows, path)
    shown, axes = {row[0]: row[1:] for row in table_in(path, "loadings")}, np.linalg.svd(rows - rows.mean(axis=0))[2]
    assert all(shown[f"x{column}"][k] for k in range(8) for column in np.argsort(-np.abs(axes[k]))[:10])


@pytest.mark.parametrize("model", [iso.Whitening(eps=1), iso.Whitening(n_components=3, eps=1)])
def test_whitening_shows_the_correlations_before_and_after_under_one_set_of_names(cloud, path, model):
    shown = data_in(iso.report(model.fit(cloud), iter(np.split(cloud, 4)), path, max_points=9))["cloud"]
    rows = [row for row in table_in(path, "correlations") if row[0]]
    assert_allclose(np.array([row[1:] for row in rows[:6]], float), np.corrcoef(cloud.T), atol=0.006)
    assert_allclose(np.array([row[1:] for row in rows[6:]], float), np.corrcoef(model.transform(cloud).T), atol=0.006)
    names = list(model.get_feature_names_out())
    assert [row[0][3:] for row in rows[6:]] == shown["titles"] == table_in(path, "loadings")[0][1:] == names
