"""The command with standard streams that are closed, or in a narrow encoding."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from isotrope.cli import main

ROWS = np.random.default_rng(0).laplace(size=(300, 4)) @ (np.eye(4) + 0.5)


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", ROWS, delimiter=",", header="δ13C,año,c,d", comments="", encoding="utf-8")


def in_cp1252(arguments, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    main(arguments.split(), standalone_mode=False)
    return printed.getvalue()


@pytest.mark.parametrize("command", ["pca", "fa -k 1"])
def test_a_summary_escapes_only_what_the_encoding_lacks(command, monkeypatch):
    printed = in_cp1252(f"{command} rows.csv", monkeypatch).decode("cp1252")
    assert r"\u03b413C" in printed
    assert "año" in printed


def test_results_keep_their_names_in_any_encoding(monkeypatch):
    assert in_cp1252("cov rows.csv", monkeypatch).decode().startswith("column,δ13C,año,")
    assert json.loads(in_cp1252("cov rows.csv --json", monkeypatch))["columns"][:2] == ["δ13C", "año"]


def in_shell(arguments):
    return subprocess.run(["sh", "-c", f'"$0" -m isotrope {arguments}', sys.executable], capture_output=True, text=True)


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
class TestClosedStreams:
    @pytest.mark.parametrize(
        "arguments", ["pca rows.csv -o - >&-", "pca rows.csv --json >&-", "cov rows.csv >&-", "pca - <&-"]
    )
    def test_one_that_is_needed_is_named(self, arguments):
        done = in_shell(arguments)
        assert done.returncode == 1
        assert done.stderr.startswith("Error: Cannot")
        assert f"standard {'input' if '<' in arguments else 'output'}: it is closed" in done.stderr

    def test_those_that_are_not_needed_do_no_harm(self):
        assert in_shell("cov rows.csv -o out.npy <&- >&- 2>&-").returncode == 0
        assert_allclose(np.load("out.npy"), np.cov(ROWS.T))


def test_progress_needs_no_standard_error(monkeypatch):
    monkeypatch.setattr("isotrope.cli.console._QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", None)
    main(["cov", "rows.csv", "-o", "out.npy"], standalone_mode=False)
    assert_allclose(np.load("out.npy"), np.cov(ROWS.T))
