import json

import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from isotrope.cli import main
from tests.oracles import DATA, table


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command, name, words: CliRunner().invoke(main, [command, str(DATA / name), *words.split()])


def test_the_command_draws_each_plot(run, tmp_path):
    expected = {
        "scatter": "PCA: 50",
        "scatter2d": "PC3 (8.9%)",
        "biplot": "UrbanPop",
        "scree": "running total",
        "loadings": "blank: under 0.3",
        "traces": "PC4 (4.3%)",
        "reconstruction": "original",
    }
    plots = " ".join(f"--plot {kind}={kind}.svg" for kind in expected)
    assert run("pca", "usarrests.csv", f"--scale --plot-axes PC1,PC3 {plots}").exit_code == 0
    assert [kind for kind, text in expected.items() if text not in (tmp_path / f"{kind}.svg").read_text("utf-8")] == []
    assert "PC2" not in (tmp_path / "biplot.svg").read_text("utf-8")


def test_a_matrix_gives_the_plots_that_need_no_rows(run, tmp_path):
    assert run("fa", "harman74_cor.csv", "--n-obs 145 --plot scree=a.svg --loadings a.npy -k 4").exit_code == 0
    assert "parallel analysis" in (tmp_path / "a.svg").read_text("utf-8")
    assert np.load(tmp_path / "a.npy").shape == (24, 4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--plot scre=a.png", "not one of scatter"),
        ("--plot a.png --plot scree=a.png", "also another output"),
        ("--plot scree=a.png --plot b.png --plot-axes PC1,PC9", 'up to 3 of "PC1"'),
        ("--loadings a.doc", "Cannot tell which format"),
        ("--loadings - --json", "standard output"),
    ],
)
def test_a_bad_request_writes_nothing(run, tmp_path, words, message):
    result = run("pca", "usarrests.csv", words)
    assert result.exit_code
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_loadings_reach_a_workbook_and_json_in_full_with_names_as_text(run, tmp_path):
    arrests = table("usarrests").set_axis(names := ["=1+1", "@a", "<b>", "体重"], axis=1)
    arrests.to_csv(data := tmp_path / "rows.csv", index=False)
    printed = json.loads(run("pca", data, "--header --scale -k 2 --json --loadings out.xlsx").stdout)["loadings"]
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    values, vectors = np.linalg.eigh(arrests.corr())
    assert [cell.value for cell in header] == ["column", "PC1", "PC2"]
    assert [(row[0].value, row[0].data_type) for row in rows] == [(name, "s") for name in names]
    assert_allclose([[cell.value for cell in row[1:]] for row in rows], printed)
    assert_allclose(np.abs(printed), np.abs(vectors * np.sqrt(values))[:, :1:-1])
