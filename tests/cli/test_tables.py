"""Tables that are easy to misread: the command keeps every measurement and ID, or gives advice that works."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from isotrope.cli import main
from tests.oracles import DATA

ROWS = pd.DataFrame(np.random.default_rng(0).laplace(size=(300, 3)).round(4), columns=list("abc"))


@pytest.fixture(autouse=True)
def _among_the_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "tables", tmp_path / "tables"))


def run(line, fails=False):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == fails, result.stderr
    return result


def output(line):
    return pd.read_csv(io.StringIO(run(f"{line} -o -").stdout), dtype={"time": str, "ring": str})


def assert_reads(arguments, expected):
    found = output(f"cov {arguments}").set_index("column").astype(float)
    assert_allclose(found, expected.cov(), atol=1e-12)
    if isinstance(expected.columns[0], str):
        assert list(found) == list(expected)


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        *((f"{name}.csv", {}) for name in ("nitric_oxide", "age", "pid", "average", "factor_drv", "factor_likert")),
        ("numeric_header.tsv", {"sep": "\t"}),
        ("short_header.csv", {}),
        ("western.csv", {"encoding": "cp1252"}),
        ("marked_table.txt", {"sep": "\t", "skiprows": 3, "nrows": 3}),
    ],
)
def test_every_measurement_is_read(name, reading):
    assert_reads(name, pd.read_csv(name, **reading).select_dtypes("number"))


def test_a_long_footer_is_left_out_under_the_right_names():
    expected = pd.read_csv("long_footer.csv", skiprows=1, nrows=30, usecols=range(4))
    assert_reads("long_footer.csv", expected.rename(columns=lambda name: name.replace(".1", " (2)")))


@pytest.mark.parametrize(
    ("name", "advice", "reading"),
    [
        ("chance_sum.csv", "--keep-totals", {}),
        ("chance_sum.csv", "--skip 6:6", {"nrows": 4}),
        ("type_rows.tab", "--skip 2:3", {"sep": "\t", "skiprows": [1, 2]}),
        ("doubled_tabs.txt", "--separator space", {"sep": r"\s+", "header": None}),
        ("wavelengths.csv", "--header", {}),
    ],
)
def test_the_advice_works(name, advice, reading):
    assert advice in run(f"cov {name}", fails=True).stderr
    assert_reads(f"{name} {advice}", pd.read_csv(name, **reading).select_dtypes("number"))


def test_advice_to_skip_keeps_what_is_skipped_already():
    Path("two.csv").write_text("7,7,7\n" + ROWS.to_csv(index=False) + "\nx,y\n" + "1,2\n" * 5)
    assert "--skip 1,304: if the table ends" in run("cov two.csv --skip 1", fails=True).stderr
    assert_reads("two.csv --skip 1,304:", ROWS)
    assert_reads("two.csv --skip 2,304: --no-header", ROWS.set_axis(range(3), axis=1))


@pytest.mark.parametrize("skip", ["-1", "3:2", "0:4", "a", "1:2:3", "1:"])
def test_a_bad_skip_is_refused(skip):
    assert "--skip" in run(f"cov age.csv --skip {skip}", fails=True).stderr


def test_sample_numbers_as_names_are_not_taken_for_data():
    Path("bare.tsv").write_text(Path("numeric_header.tsv").read_text().removeprefix("#"))
    assert "could be column names" in run("cov bare.tsv", fails=True).stderr


@pytest.mark.parametrize(("name", "noted"), [("age", "age"), ("pid", "pid"), ("nitric_oxide", ""), ("average", "")])
def test_only_a_likely_id_is_noted(name, noted):
    notes = run(f"cov {name}.csv").stderr
    assert "".join(re.findall(r'Analysed "(\w+)"', notes)) == noted
    assert "summary" not in notes


def test_repeated_means_among_the_data_are_noted():
    groups = [f"x,{at},1\nx,{at + 2},5\nMean,{at + 1},3\n" for at in range(5)]
    Path("means.csv").write_text("k,a,b\n" + "".join(groups) + "x,1,1\n")
    assert "Kept 5 rows named like a summary" in run("cov means.csv").stderr


@pytest.mark.parametrize("levels", [["1st", "2nd", "3rd"], ["1", "2", "3+"], ["2", "2a", "2a"]])
def test_a_sorted_category_is_text(levels):
    ROWS.assign(g=np.repeat(levels, 100)).to_csv("sorted.csv", index=False)
    assert_reads("sorted.csv", ROWS)


@pytest.mark.parametrize("word", ["rotary", "8a"])
def test_one_word_among_numbers_is_a_category_only_in_quotes(word):
    table = ROWS.assign(g=["4", "6"] * 149 + ["8", word])
    table.to_csv("quoted.csv", index=False, quoting=2)
    assert_reads("quoted.csv", ROWS)
    table.to_csv("bare.csv", index=False)
    assert f'"{word}" is not a number' in run("cov bare.csv", fails=True).stderr


@pytest.mark.parametrize("word", ["<1", "#DIV/0!"])
def test_counts_with_repeated_faults_are_not_lost_as_a_category(word):
    ROWS.assign(g=["4", "6", word] * 100).to_csv("counts.csv", index=False)
    assert f'"{word}" is not a number' in run("cov counts.csv", fails=True).stderr


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("--columns a:c", "abc"),
        ("--columns 3:2,A", "cba"),
        ("--drop b:c", ["a", "age"]),
        ("--columns a:c --drop b", "ac"),
    ],
)
def test_ranges_of_columns(choice, names):
    assert_reads(f"age.csv {choice}", pd.read_csv("age.csv")[list(names)])


def test_an_output_may_not_replace_an_input_by_another_name():
    Path("parts").mkdir()
    pd.read_csv("age.csv").to_parquet("parts/0.parquet")
    assert "would be lost" in run("pca parts -o parts/0.parquet", fails=True).stderr
    Path("other.csv").hardlink_to("age.csv")
    assert "would be lost" in run("pca age.csv -o other.csv", fails=True).stderr


@pytest.mark.parametrize("triangle", ["lower", "upper"])
def test_one_triangle_is_a_correlation_matrix(triangle):
    matrix = pd.read_csv("lower_triangle.csv", index_col=0)
    (matrix if triangle == "lower" else matrix.T).to_csv("half.csv")
    found = pd.read_json(io.StringIO(run("fa half.csv --n-obs 200 -k 1 --json").stdout), typ="series")
    # With three variables and one factor, the products of the loadings are the correlations.
    assert_allclose(np.ravel(found["loadings"]) ** 2, [0.5 * 0.4 / 0.45, 0.5 * 0.45 / 0.4, 0.4 * 0.45 / 0.5], rtol=1e-3)


@pytest.mark.parametrize("size", [3, 4, 12, 70])
@pytest.mark.parametrize("separator", [",", ", ", " ", "\t", ";"])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("row_names", [False, True])
def test_a_triangle_needs_no_trailing_separators(size, separator, header, row_names):
    loadings, names = np.resize([0.8, 0.5, 0.7, 0.6], size), [f"x{at}" for at in range(size)]
    lines = [[""] * row_names + names] * header
    for at, loading in enumerate(loadings):
        lines.append([names[at]] * row_names + [f"{loading * other:.2f}" for other in loadings[:at]] + ["1"])
    Path("typed.txt").write_text("".join(separator.join(line) + "\n" for line in lines))
    found = pd.read_json(io.StringIO(run("fa typed.txt --n-obs 200 -k 1 --json").stdout), typ="series")
    assert_allclose(np.ravel(found["loadings"]), loadings, rtol=1e-3)


@pytest.mark.parametrize("drop", ["", "--drop 1"])
def test_messages_count_columns_as_the_options_do(drop):
    assert "Column 2 holds" in run(f"pca column_numbering.csv {drop}").stdout
    Path("gap.csv").write_text("1.5,2,3\n4.5,5,\n2.5,1,7\n")
    assert "column 3)" in run(f"pca gap.csv {drop}", fails=True).stderr


@pytest.mark.parametrize("command", ["cov", "pca", "whiten", "fa", "ica"])
def test_dropping_every_row_names_the_emptiest_columns(command):
    assert '"a" (50%), "b" (50%).' in run(f"{command} nocomplete.csv --missing drop", fails=True).stderr


def test_a_control_character_shows():
    assert r'"6.2\x1a" is not a number' in run("cov ctrl_z.csv", fails=True).stderr


def test_row_names_reach_every_output():
    names = [f"s{at}" for at in range(30)]
    assert output("pca rownames.csv --save model.npz")["id"].tolist() == names
    assert output("apply model.npz rownames.csv rownames.csv")["id"].tolist() == names * 2


def test_apply_carries_the_id_of_the_fit_where_a_file_has_it():
    ROWS.assign(ring=["007", "012"] * 150).to_csv("rings.csv", index=False)
    fitted = output("pca rings.csv --id ring --save model.npz")
    assert fitted["ring"].tolist() == ["007", "012"] * 150
    assert output("apply model.npz rings.csv").equals(fitted)
    ROWS.to_csv("plain.csv", index=False)
    assert output("apply model.npz plain.csv").equals(fitted.drop(columns="ring"))


def test_time_passes_through_ica_as_typed():
    times = [f"{at / 256:.3f}" for at in range(300)]
    ROWS.to_csv("plain.csv", index=False)
    ROWS.assign(time=times).to_csv("timed.csv", index=False)
    expected = output("ica plain.csv --exclude 0 --save plain.npz")
    for line in ("ica timed.csv --exclude 0", "apply plain.npz timed.csv"):
        cleaned = output(line)
        assert cleaned.pop("time").tolist() == times
        assert_allclose(cleaned, expected)
    assert_reads("timed.csv", pd.read_csv("timed.csv"))


def test_parquet_follows_the_same_rules():
    ROWS.assign(time=np.arange(300) / 4, age=range(1, 301)).to_parquet("timed.parquet")
    assert 'Analysed "time", "age"' in run("cov timed.parquet").stderr
    cleaned = output("ica timed.parquet --drop age --exclude 0")
    assert list(cleaned) == ["time", *ROWS]
    assert_allclose(cleaned["time"].astype(float), np.arange(300) / 4)
    assert "use --rows" in run("cov timed.parquet --skip 1", fails=True).stderr
