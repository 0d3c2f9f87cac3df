"""Sample sheets, and files that are read the other way round, which often come with one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from isotrope.core.errors import InputError

ROW_NAMES = '"","a","b"\n"s0",1.5,2\n"s1",3,4.5\n"s2",5,7\n'
GENES = "gene,length,s0,s1,s2\nTP53,900,1.5,3,5\nEGFR,400,2,4.5,7\nMYC,650,0,1,0\n"
SHEET = pd.DataFrame({"age": [30, 40, 50], "sample": ["s2", "s0", "s1"], "group": ["z", "x", "y"]})


@pytest.mark.parametrize(
    ("sheet", "label"),
    [
        ("sample,group\ns2,z\ns1,y\ns0,x\n", None),
        ("s2\tz\ns1\ty\ns0\tx\n", None),
        ("Study 4\n\nage;sample;Group\n30;s2;z\n40;s0;x\n50;s1;y\n9;s9;w\n", "group"),
        ('"age" "group"\n"s2" 30 "z"\n"s0" 40 "x"\n"s1" 50 "y"\n', "group"),
        (lambda path: SHEET.to_parquet(path), "group"),
        (lambda path: SHEET.to_excel(path, index=False), "group"),
    ],
    ids=["two columns", "no header", "title", "R", "parquet", "xlsx"],
)
def test_a_sheet_is_joined_by_id(sheet, label, read, saved):
    path = saved(sheet if isinstance(sheet, str) else "", "sheet.xlsx")
    if callable(sheet):
        sheet(path)
    result = read(saved(ROW_NAMES), labels=path, label=label, rows=slice(1, None))
    assert (result.ids, result.labels) == (["s1", "s2"], ["y", "z"])


@pytest.mark.parametrize(
    ("data", "sheet", "message"),
    [
        (ROW_NAMES, "sample,group\ns2,z\nS1,y\ns0,x\n", 'no row for 1 of the data\'s 3 IDs: "s1". It has "S1"'),
        (ROW_NAMES, "sample,group\ns2,z\ns1,y\ns0,x\ns1,w\n", '"s1" two labels'),
        ("id,a\n1,2.5\n2,3\n3,7\n", "id,order\n3,1\n1,2\n4,3\n", 'no row for 1 of the data\'s 3 IDs: "2"'),
        (ROW_NAMES, SHEET.to_csv(index=False), 'Choose among "age", "group"'),
        (ROW_NAMES, "sample,twin\ns0,s1\ns1,s2\ns2,s0\n", "in several columns"),
        ("a,b\n1,2\n3,5\n4,4\n", "sample,group\ns2,z\ns1,y\ns0,x\n", "the data has no IDs"),
    ],
    ids=range(6),
)
def test_a_join_in_doubt_is_refused(data, sheet, message, read, saved):
    with pytest.raises(InputError, match=message):
        read(saved(data), labels=saved(sheet, "sheet.csv"))


def test_genes_in_rows(read, saved):
    sheet = saved(SHEET.to_csv(index=False), "sheet.csv")
    result = read(saved(GENES), transpose=True, drop=("length", "MYC"), labels=sheet, label="group")
    assert result.values.tolist() == [[1.5, 2], [3, 4.5], [5, 7]]
    assert (result.names, result.ids, result.labels) == (("TP53", "EGFR"), ["s0", "s1", "s2"], ["x", "y", "z"])
    assert read(saved(GENES), transpose=True, drop=("length:s0", "TP53:EGFR")).values.tolist() == [[1], [0]]


def test_each_file_is_transposed_and_matched_by_name(read, saved):
    paths = [saved("gene,s0,s1\nA,1,2.5\nB,3,4\n", "1.csv"), saved("gene,s2\nB,6.5\nA,5\n", "2.csv")]
    result = read(paths, transpose=True)
    assert (result.values.tolist(), result.ids) == ([[1, 3], [2.5, 4], [5, 6.5]], ["s0", "s1", "s2"])


def test_channels_in_rows(read, tmp_path, monkeypatch):
    np.save(tmp_path / "eeg.npy", channels := np.arange(30.0).reshape(3, 10))
    result = read(tmp_path / "eeg.npy", transpose=True, rows=slice(4, None), columns=("3", "1"))
    assert_array_equal(result.values, channels.T[4:, [2, 0]])
    monkeypatch.setattr("isotrope.files.arrays.MAX_HELD_BYTES", 200)
    with pytest.raises(InputError, match="held in memory"):
        read(tmp_path / "eeg.npy", transpose=True)
