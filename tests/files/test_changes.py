"""Files that change while they are in use."""

import gzip
import io
import os
import struct

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import isotrope as iso
from isotrope.cli import main
from isotrope.files.dataset import open_dataset

pytestmark = pytest.mark.usefixtures("small_blocks")

ROWS = np.random.default_rng(0).integers(100, 200, (3000, 4)).astype(float)


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def csv(rows):
    return pd.DataFrame(rows, columns=list("abcd")).to_csv(index=False).encode()


FORMATS = {
    "npy": lambda rows: written(lambda stream: np.save(stream, rows)),
    "fortran": lambda rows: written(lambda stream: np.save(stream, np.asfortranarray(rows))),
    "idx": lambda rows: struct.pack(">HBBII", 0, 8, 2, *rows.shape) + rows.astype("u1").tobytes(),
    "csv": csv,
    "gzip": lambda rows: gzip.compress(csv(rows)),
    "parquet": lambda rows: pd.DataFrame(rows, columns=list("abcd")).to_parquet(row_group_size=500),
}


def saved_long_ago(path, content):
    path.write_bytes(content)
    os.utime(path, (0, 0))  # A coarse clock could give the next write the same time.
    return path


CHANGES = {
    "written over": lambda path, content: path.write_bytes(content),
    "replaced": lambda path, content: saved_long_ago(path.with_name("new"), content).replace(path),
    "cut short": lambda path, content: os.truncate(path, 200),
    "deleted": lambda path, content: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_change_stops_this_pass_and_the_next(kind, change, tmp_path):
    path = saved_long_ago(tmp_path / "rows", FORMATS[kind](ROWS))
    dataset = open_dataset(path)
    chunks = dataset.chunks()
    handed_on = [next(chunks).values]
    CHANGES[change](path, FORMATS[kind](ROWS[::-1]))
    for interrupted in (chunks, dataset.chunks()):
        with pytest.raises(iso.InputError, match=r"rows (changed|was moved or deleted) while it was being read"):
            handed_on.extend(chunk.values for chunk in interrupted)
    assert_array_equal(np.vstack(handed_on), ROWS[: sum(map(len, handed_on))])


def test_a_file_replaced_between_the_fit_and_the_scores_leaves_no_output(tmp_path, monkeypatch):
    path = saved_long_ago(tmp_path / "rows.npy", FORMATS["npy"](ROWS))
    monkeypatch.setattr("isotrope.files.dataset._KEPT_BYTES", 0)
    # The notes are printed after the fit.
    monkeypatch.setattr("isotrope.cli.fitting.note", lambda *_: CHANGES["replaced"](path, FORMATS["npy"](ROWS + 1)))
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["pca", "rows.npy", "-o", "scores.npy", "--save", "model.npz"])
    assert result.exit_code == 1
    assert "rows.npy changed while it was being read" in result.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_a_change_of_working_folder_is_harmless(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    dataset = open_dataset("rows.npy")
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(np.vstack([chunk.values for chunk in dataset.chunks()]), ROWS)
