import gzip
import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import isotrope as iso
from isotrope.cli import main
from tests.oracles import DATA, EXAMPLES, assert_contract, assert_same_axes, exact_svd, table

IMAGES = EXAMPLES / "train-images-idx3-ubyte.gz"


def isotrope(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_headline_job_without_scikit_learn_or_numba():
    code = "from isotrope.cli import main; main(standalone_mode=False)\n"
    code += "import sys; print({'sklearn', 'numba'} & set(sys.modules))"
    arguments = ["pca", IMAGES, "--rows", "5000:", "--no-center", "--keep-info", "0.8"]
    printed = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith("PCA: 55,000 x 784 -> 231 in ")
    assert printed.endswith("set()\n")


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ("--labels state", "For a column of labels, use --label."),
        ("--column Murder,Rape", "use --columns."),
        ("--drop Asault", 'Did you mean "Assault"?'),
        ("--save scores.csv", "-o writes the scores"),
        ("model.npz", "isotrope apply model.npz"),
    ],
)
def test_a_slip_is_shown_its_remedy(slip, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Wrote model.npz." in isotrope("pca", DATA / "usarrests.csv", "--save", "model.npz").stderr
    result = isotrope("pca", DATA / "usarrests.csv", *slip.split())
    assert result.exit_code
    assert said in result.stderr


@pytest.mark.parametrize(("share", "count"), [("1%", 1), ("95%", 3), ("100%", 4)])
def test_a_share_may_be_a_percentage(share, count):
    assert f"-> {count} in" in isotrope("pca", DATA / "usarrests.csv", "--scale", "-k", share).stdout


def test_json_and_scores_match_r(expected, tmp_path):
    r = expected["prcomp"]["usarrests"]
    result = isotrope(
        "pca", DATA / "usarrests.csv", "--scale", "-k", "2", "--id", "state", "--json", "-o", tmp_path / "s.csv"
    )
    printed, scores = json.loads(result.stdout), pd.read_csv(tmp_path / "s.csv", index_col="state")
    assert (printed["n_rows"], printed["n_features"], printed["n_components"]) == (50, 4, 2)
    assert_allclose(np.sqrt(printed["explained_variance"]), r["sdev"][:2], atol=1e-6)
    assert_same_axes(
        scores.loc[["Alabama", "Alaska", "Arizona"]].to_numpy().T, np.transpose(r["first_scores"][:3]), atol=1e-6
    )


def test_a_file_too_large_to_keep_streams_with_progress(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr("isotrope.files.dataset._KEPT_BYTES", 0)
    monkeypatch.setattr("isotrope.files.reader.CHUNK_BYTES", 4000)
    monkeypatch.setattr("isotrope.cli.console._QUIET_SECONDS", 0)
    np.save(tmp_path / "rows.npy", cloud)
    result = isotrope("pca", tmp_path / "rows.npy", "-k", "3", "-o", tmp_path / "scores.npy", "--json")
    assert_contract(json.loads(result.stdout)["singular_values"], exact_svd(cloud)[0], "float64")
    assert_allclose(np.load(tmp_path / "scores.npy"), iso.PCA(3).fit_transform(cloud), atol=1e-10)
    assert "of about 2,000 rows" in result.stderr


def test_counts_shows_what_each_rule_keeps():
    # USArrests' standardised variances are 2.48, 0.99, 0.36 and 0.17.
    arguments = ["pca", DATA / "usarrests.csv", "--scale", "--counts"]
    counts = json.loads(isotrope(*arguments, "--json").stdout)["counts"]
    assert (counts["Kaiser (above the mean variance)"], counts["80% of the variance"]) == (1, 2)
    assert "Gavish-Donoho" in isotrope(*arguments).stdout


def test_whiten_writes_white_rows_to_standard_output():
    white = pd.read_csv(io.StringIO(isotrope("whiten", DATA / "hald.csv", "-o", "-").stdout))
    assert list(white.columns) == ["x1", "x2", "x3", "x4"]
    assert_allclose(white.cov(), np.eye(4), atol=1e-10)


def test_cov_prints_the_matrix(tmp_path):
    printed = pd.read_csv(io.StringIO(isotrope("cov", DATA / "iris.csv", "--ddof", "0").stdout), index_col=0)
    assert_allclose(printed, table("iris").cov(ddof=0))
    result = isotrope("cov", DATA / "iris.csv", "--corr", "--json", "-o", tmp_path / "r.npy")
    for matrix in (json.loads(result.stdout)["correlation"], np.load(tmp_path / "r.npy")):
        assert_allclose(matrix, table("iris").corr())


def test_dropped_rows_are_counted_and_keep_their_place(tmp_path):
    result = isotrope(
        "pca", EXAMPLES / "penguins.csv", "--id", "id", "--missing", "drop", "--json", "-o", tmp_path / "s.csv"
    )
    assert json.loads(result.stdout)["n_rows"] == 342
    assert "Left out 2 row(s)" in result.stderr
    scores = pd.read_csv(tmp_path / "s.csv", index_col="id")
    assert list(scores.index[scores["PC1"].isna()]) == [4, 272]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (
            b"a,b\n1,2\n3,\n5,9\n",
            [],
            '1 of 3 rows have empty or NaN cells (first: row 3, column "b").\nFit with --missing drop',
        ),
        (b"a,b\n1,2\n3,inf\n5,9\n", [], 'row 3, column "b" is inf'),
        (b"a,b\n1,2\n", [], "n_samples=1"),
        (b"a,b\n7,2\n3,5\n", ["-k", "3"], "-k 3 is too many"),
        (b"a,b\n7,2\n3,5\n", ["-k", "many"], "-k must be a count"),
        (b"a,b\n7,2\n3,5\n", ["-k", "1", "--keep-info", "0.5"], "-k and --keep-info both"),
        (b"a,b\n7,2\n3,5\n", ["--labels", EXAMPLES / "t10k-labels-idx1-ubyte.gz"], "10,000"),
        (b"a,b\n7,2\n3,5\n", ["--rows", "5"], "not a range"),
        (gzip.compress(b"\0\0\x08\x02\0\0\0\x09\0\0\0\x02abcd", mtime=0), [], "in.dat"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_the_output_alone(content, arguments, message, tmp_path):
    (tmp_path / "in.dat").write_bytes(content)
    (tmp_path / "out.csv").write_text("before")
    result = isotrope("pca", tmp_path / "in.dat", "-o", tmp_path / "out.csv", *arguments)
    assert result.exit_code
    assert message in result.stderr
    assert (tmp_path / "out.csv").read_text() == "before"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_no_output(interruption, tmp_path, monkeypatch):
    def interrupted(chunks):
        yield next(chunks)
        signal.raise_signal(interruption)

    monkeypatch.setattr("isotrope.cli.fitting.ahead", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        assert (
            isotrope("pca", DATA / "hald.csv", "-o", tmp_path / "scores.csv", "--save", tmp_path / "m").exit_code == 1
        )
    finally:
        signal.signal(signal.SIGINT, before)
    assert list(tmp_path.iterdir()) == []


def test_an_output_may_not_replace_an_input(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n7,2\n3,5\n")
    assert "would be lost" in isotrope("pca", tmp_path / "a.csv", "-o", tmp_path / "a.csv").stderr
    assert (tmp_path / "a.csv").read_text() == "a,b\n7,2\n3,5\n"
