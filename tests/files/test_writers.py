import csv
import errno
import stat

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from isotrope.core.errors import InputError
from isotrope.files.atomic import atomic
from isotrope.files.writers import check_writable, write_rows
from isotrope.sources.block import Block

LOADERS = {
    "npy": np.load,
    "CSV": lambda path: np.loadtxt(path, delimiter=",", skiprows=1),
    "tsv": lambda path: np.loadtxt(path, delimiter="\t", skiprows=1),
    "parquet": lambda path: np.column_stack(pyarrow.parquet.read_table(path).columns),
}
TEXTS = ["=1+1", "+A1", "-2+3", "@x", " =x", "007", "-1", "-", 'a,"b"\nc', "喙"]


@pytest.mark.parametrize("suffix", LOADERS)
@given(values=arrays("f4", (5, 2)) | arrays("f8", (5, 2)))
def test_numbers_round_trip(suffix, values, saved):
    path = saved("", f"out.{suffix}")
    chunks = [Block.of(values[:2]), Block.of(values[:0]), Block.of(np.asfortranarray(values[2:]))]
    assert write_rows(path, iter(chunks), ["a", "b"]) == 5
    assert_array_equal(LOADERS[suffix](path).astype(values.dtype), values)


def test_threads_write_rows_in_order(tmp_path):
    values, ids = np.random.default_rng(0).random((30_000, 5)), [f"é{at}" for at in range(30_000)]
    write_rows(tmp_path / "out.csv", [Block.of(values, ids)], list("abcde"), "id")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as stream:
        _, *rows = csv.reader(stream)
    assert [row[0] for row in rows] == ids
    assert_array_equal([list(map(float, row[1:])) for row in rows], values)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_rows(tmp_path / "out.csv", [Block.of(np.ones((10, 1)), TEXTS, TEXTS)], ["=x"], "id", "@label")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["id", "'@label", "'=x"]
    assert rows == [[text, text, "1"] for text in ["'" + text for text in TEXTS[:5]] + TEXTS[5:]]


def test_parquet_keeps_text_as_typed(tmp_path):
    write_rows(tmp_path / "out.parquet", [Block.of(np.ones((10, 1)), labels=TEXTS)], ["x"], label_name="kind")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict() == {"kind": TEXTS, "x": [1] * 10}


def test_a_workbook_keeps_text_as_text(tmp_path):
    texts = [*TEXTS, "{=A1}", "http://example.org", "<r><t>a</t></r>", "<r>&"]
    values = np.random.default_rng(0).standard_normal((len(texts), 2))
    values[3, 0] = np.nan
    write_rows(tmp_path / "out.xlsx", [Block.of(values[:4], texts[:4]), Block.of(values[4:], texts[4:])], "=b", "id")
    ids, *numbers = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in ids] == [(t, "s", None) for t in ["id", *texts]]
    assert [column[0].value for column in numbers] == ["=", "b"]
    assert_allclose(np.array([[cell.value for cell in column[1:]] for column in numbers], float).T, values, 1e-15)


@pytest.mark.parametrize(("shape", "text"), [((2**20, 1), ""), ((1, 2**14), ""), ((1, 1), "x" * 2**15)], ids=range(3))
def test_a_workbook_is_never_cut_short(shape, text, tmp_path):
    with pytest.raises(InputError, match="A sheet holds at most"):
        write_rows(tmp_path / "out.xlsx", [Block.of(np.zeros(shape), [text] * shape[0])], ["x"] * shape[1], "id")
    assert list(tmp_path.iterdir()) == []


def test_parquet_as_one_vector_column(tmp_path):
    values, path = np.arange(6, dtype="f4").reshape(3, 2), tmp_path / "out.parquet"
    chunks = [Block.of(np.asfortranarray(values), list("abc")), Block.of(values[:0])]
    write_rows(path, chunks, ["x", "y"], "id", vector_column="embedding")
    table = pyarrow.parquet.read_table(path)
    assert table.to_pydict() == {"id": list("abc"), "embedding": values.tolist()}
    assert table["embedding"].type == pyarrow.list_(pyarrow.float32(), 2)
    with pytest.raises(InputError, match=r"ends with \.parquet"):
        write_rows(tmp_path / "out.csv", chunks, ["x", "y"], vector_column="embedding")


def test_standard_output(capfd):
    write_rows("-", [Block.of(np.array([[1.5, -2]]), ["r"])], ["a", "b"], "id")
    assert capfd.readouterr().out == 'id,a,b\n"r",1.5,-2\n'


def test_no_rows_make_an_empty_array(tmp_path):
    assert write_rows(tmp_path / "out.npy", [], ["a", "b"]) == 0
    assert np.load(tmp_path / "out.npy").shape == (0, 2)


@pytest.mark.parametrize("suffix", [*LOADERS, "xlsx"])
@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), InputError)]
)
def test_a_failure_leaves_the_old_file_alone(suffix, failure, raised, tmp_path):
    def chunks():
        yield Block.of(np.ones((3, 1)))
        raise failure

    path = tmp_path / f"out.{suffix}"
    path.write_text("old")
    with pytest.raises(raised):
        write_rows(path, chunks(), ["a"])
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_permissions_and_links_are_those_of_a_plain_write(tmp_path):
    plain, new, link = tmp_path / "plain", tmp_path / "new", tmp_path / "link"
    plain.touch()
    with atomic(new) as temporary:
        temporary.write_text("one")
    assert new.stat().st_mode == plain.stat().st_mode
    new.chmod(0o600)
    link.symlink_to(new)
    with atomic(link) as temporary:
        temporary.write_text("two")
    assert (new.read_text(), stat.S_IMODE(new.stat().st_mode), link.is_symlink()) == ("two", 0o600, True)


@pytest.mark.parametrize(("name", "message"), [("out.txt", "which format"), ("none/out.csv", "no folder")])
def test_a_bad_place_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / name)
