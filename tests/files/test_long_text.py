"""Text files that span many blocks."""

import csv
import gzip
import io
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from isotrope.core.errors import InputError
from isotrope.files.tables import blocks
from isotrope.files.tables.parser import TableParser

pytestmark = pytest.mark.usefixtures("small_blocks")

VALUES = np.random.default_rng(0).normal(size=(400, 3)).round(4)
LINES = ["name,a,b,c", *(f"r{at:04},{a},{b},{c}" for at, (a, b, c) in enumerate(VALUES))]
WHOLE = "".join(f"{at % 7};{at % 5}\n" for at in range(1000))


def with_line(number, line):
    return "\n".join([*LINES[: number - 1], line, *LINES[number - 1 :]]) + "\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("separator", [",", "\t", " ", "   ", ", "])
def test_regular_lines_go_through_pyarrow(separator, end, read, saved, monkeypatch):
    slow, parse = [], TableParser.parse
    monkeypatch.setattr(TableParser, "parse", lambda self, rows: slow.append(rows) or parse(self, rows))
    result = read(saved(end.join(["Title", *LINES]).replace(",", separator)), id="name")
    assert_array_equal(result.values, VALUES)
    assert result.ids == [f"r{at:04}" for at in range(400)]
    step = end.count("\r") or 1
    assert result.rows == list(range(1 + 2 * step, 1 + 402 * step, step))
    assert len(result.chunks) > 10
    assert len(slow) == 1


@pytest.mark.parametrize("store", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())])
def test_other_storage_streams_too(store, read, saved):
    result = read(saved(store("\n".join(LINES))))
    assert_array_equal(result.values, VALUES)
    assert result.dataset.n_rows is None
    assert 300 < result.dataset.estimated_rows < 500


@pytest.mark.parametrize("line", ["", ",,,", "  ", '"","","",""'])
def test_an_empty_row_late_is_skipped(line, read, saved):
    result = read(saved(with_line(200, line)))
    assert_array_equal(result.values, VALUES)
    assert result.rows == [*range(2, 200), *range(201, 403)]


def test_a_row_of_missing_values_late_is_kept(read, saved):
    assert np.isnan(read(saved(with_line(200, "x,,NA,"))).values[198]).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [("x,1,oops,3", 'line 300, column "b"'), ("x,1,2", "line 300 has 3 cells"), ('"x,1,2,3', "line 300: a quote")],
)
def test_a_late_fault_has_its_line(line, message, read, saved):
    with pytest.raises(InputError, match=message):
        read(saved(with_line(300, line)))


@pytest.mark.parametrize("late", ["2.5", "2,5"])
def test_decimals_that_begin_late(late, read, saved):
    assert read(saved(f"a;b\n{WHOLE}1;{late}\n{WHOLE}")).values[1000].tolist() == [1, 2.5]


def test_an_ambiguous_number_late_is_not_guessed(read, saved):
    with pytest.raises(InputError, match=r'line 1002: "1\.000" can be read in two ways'):
        read(saved(f"a;b\n{WHOLE}1;1.000\n{WHOLE}"))


def test_a_column_that_begins_late_is_kept(read, saved):
    blank = WHOLE.replace("\n", ";;;\n")
    result = read(saved(f"a;b;late;never;remark\n{blank}1;2;7;;\n{blank}1;2;;;wet\n{blank}"))
    assert result.names == ("a", "b", "late")
    assert np.nansum(result.values[:, 2]) == 7
    assert result.notes == 'Set aside as empty: "never". Set aside as text or dates: "remark".'


def test_a_total_is_left_out_and_noted(read, saved):
    result = read(saved(with_line(402, "Total,1,2,3")))
    assert_array_equal(result.values, VALUES)
    assert "Skipped line 402" in result.notes


def test_a_late_legacy_byte_matters_only_where_it_is_used(read, saved):
    path = saved(with_line(300, "é,1,2,3").encode("cp1252"))
    assert (result := read(path)).ids[298] == "?"
    assert 'Wrote "?" for some letters' in result.notes
    with pytest.raises(InputError, match="encoding"):
        read(path, id="name")
    assert read(path, id="name", encoding="cp1252").ids[298] == "é"


def test_rows_and_labels_over_a_file_of_unknown_length(read, saved):
    path, labels = saved("\n".join(LINES)), saved("\n".join(map(str, range(400))), "labels.txt")
    assert_array_equal(read(path, rows=slice(100, 300, 7)).values, VALUES[100:300:7])
    assert read(path, rows=slice(-2, None), labels=labels).labels == ["398", "399"]
    with pytest.raises(InputError, match="selects no rows: the input has 400"):
        read(path, rows=slice(500, None))


def test_a_wide_file(read, saved):
    values = np.random.default_rng(1).integers(0, 99, (40, 900)) / 4
    text = ",".join(f"g{at}" for at in range(900)) + "\n" + "\n".join(",".join(map(str, row)) for row in values)
    assert_array_equal(read(saved(text)).values, values)


@given(
    odd=st.dictionaries(st.integers(0, 399), st.text('ab ,;"\n\r\té', max_size=12), max_size=30),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    place=st.sampled_from([0, 3]),
)
def test_whatever_the_csv_module_writes_comes_back(odd, separator, quoting, place, read, saved):
    ids = [odd.get(at, f"r{at}") for at in range(400)]
    stream = io.StringIO(newline="")
    writer = csv.writer(stream, delimiter=separator, quoting=quoting)
    lines = []
    for name, cells in zip(["name", *ids], [list("abc"), *VALUES.tolist()], strict=True):
        lines.append(len(stream.getvalue().encode().splitlines()) + 1)
        writer.writerow([*cells[:place], name, *cells[place:]])
    result = read(saved(stream.getvalue()), id="name")
    assert_array_equal(result.values, VALUES)
    assert result.ids == [name.strip() for name in ids]
    assert result.rows == lines[1:]


def test_a_stray_word_does_not_hide_a_column_that_begins_late(read, saved):
    blank = WHOLE.replace("\n", ";\n")
    with pytest.raises(InputError, match='line 2, column "late"'):
        read(saved(f"a;b;late\n1;2;soon\n{blank}1;2;7\n{blank}"))


def test_an_unlabelled_sum_is_not_guessed(read, saved):
    path = saved(with_line(402, ",{:.4f},{:.4f},{:.4f}".format(*VALUES.sum(axis=0))))
    with pytest.raises(InputError, match=r'line 402 is the sum .* skip="402:402" .* keep_totals=True'):
        read(path)
    assert_array_equal(read(path, skip="402:402").values, VALUES)
    assert len(read(path, keep_totals=True).values) == 401


@given(
    top=st.integers(0, 300),
    cut=st.lists(st.integers(0, 400), min_size=2, max_size=2).map(sorted),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_skipped_lines_may_hold_anything_and_keep_their_numbers(top, cut, end, read, saved):
    junk, (start, stop) = '7,"8;9', cut
    lines = [*[junk] * top, *LINES[: 1 + start], *[junk] * (stop - start + 1), *LINES[1 + start :], *[junk] * 200]
    skip = f"{top},{top + start + 2}:{top + stop + 2},{len(lines) - 199}:"
    result = read(saved(end.join(lines)), skip=skip)
    assert_array_equal(result.values, VALUES)
    assert [lines[row - 1].partition(",")[0] for row in result.rows] == result.ids == [f"r{at:04}" for at in range(400)]


def test_empty_rows_are_counted_once_and_not_at_the_foot(read, saved):
    result = read(saved(f"a;b\n{WHOLE};\n{WHOLE};\n;\n{WHOLE}" + ";\n" * 1000))
    assert sum(map(len, result.dataset.chunks())) == len(result.values) == 3000
    (note,) = result.dataset.notes
    assert "3 empty rows" in note
    assert "line 1002" in note


def test_a_lone_column_keeps_its_missing_rows_and_counts_blank_lines(read, saved):
    result = read(saved("a\n" + '""\n1.5\n' * 500 + "2.5\n" * 500 + "\n" + "2.5\n" * 500))
    assert_array_equal(result.values[:, 0], [np.nan, 1.5] * 500 + [2.5] * 1000)
    assert "Skipped 1 empty row " in result.notes


def wide_lines(values, before="", after=""):
    return [before.format(at) + ",".join(map(str, row)) + after.format(at) for at, row in enumerate(values.tolist())]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(("before", "after"), [("r{},", ""), ('"r{}",', ",wet,"), ("", ",r{}")])
def test_wide_rows_are_stacked(before, after, end, read, saved, monkeypatch):
    monkeypatch.setattr(blocks, "STACKED_FROM", 10)
    monkeypatch.setattr(blocks, "_by_column", None)
    values = np.random.default_rng(1).normal(size=(80, 12)).round(3)
    values[[40, 41, 41], [5, 0, 11]] = np.nan
    lines = [line.replace("nan", "") for line in wide_lines(values, before, after)]
    first = 1 + bool(before)
    chosen = tuple(str(first + at) for at in (11, 0, 5))
    path = saved(end.join([*lines[:50], "", *lines[50:]]))
    result = read(path, id="1" if before else "13")
    assert_array_equal(result.values, values)
    assert result.ids == [f"r{at}" for at in range(80)]
    assert result.rows == [*range(1, 51), *range(52, 82)]
    assert_array_equal(read(path, columns=chosen).values, values[:, [11, 0, 5]])


def test_stacking_hides_no_fault(read, saved, monkeypatch):
    monkeypatch.setattr(blocks, "STACKED_FROM", 3)
    assert read(saved(with_line(300, '"x,7",1,2,3')), id="name").ids[298] == "x,7"
    with pytest.raises(InputError, match="line 300 has 3 cells"):
        read(saved(with_line(300, "x,1,2\nx,1,2,3,4")))
    with pytest.raises(InputError, match="line 300 has 3 cells"):
        read(saved(with_line(300, '"x,1",2,3')))


@pytest.mark.parametrize("late", ["1;2;7", "1;2;7;"])
def test_a_last_column_that_begins_late_is_kept(late, read, saved):
    blank = WHOLE.replace("\n", ";\n")
    assert read(saved(f"a;b;late\n{blank}{late}\n{blank}")).names == ("a", "b", "late")


@given(cuts=st.sets(st.integers(2, 199).map(lambda half: 2 * half), min_size=1, max_size=20))
def test_subtotals_are_left_out_wherever_the_blocks_end(cuts, read, saved):
    lines = LINES[:1]
    for start, stop in pairwise([0, *sorted(cuts), 400]):
        lines += [*LINES[1 + start : 1 + stop], "Subtotal,{:.4f},{:.4f},{:.4f}".format(*VALUES[start:stop].sum(axis=0))]
    result = read(saved("\n".join(lines)), id="name")
    assert_array_equal(result.values, VALUES)
    assert result.ids == [f"r{at:04}" for at in range(400)]
    assert sum(map(len, result.dataset.chunks())) == 400
    assert "Kept" not in " ".join(result.dataset.notes)
