import datetime
import io

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from isotrope.core.errors import InputError
from isotrope.files.tables import workbook


@pytest.fixture
def xlsx(saved):
    def save(**sheets):
        book, stream = openpyxl.Workbook(), io.BytesIO()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(stream)
        return saved(stream.getvalue(), "book.xlsx")

    return save


def test_a_sheet_as_people_lay_it_out(xlsx, read):
    day = datetime.date(2020, 1, 2)
    rows = [
        [],
        [None, "Readings"],
        [],
        [None, "code", "day", "tiny", None, "mass", "wet"],
        [None, "007", day, 1.23456789012345e-12, None, 1e20, True],
        [],
        [None, 8, day, 1 / 3, None, " 2.5 ", False],
        [None, "A9", day, "#N/A", None, "NA", False],
        [None, "Total", None, 0.33, None, 1e20],
    ]
    result = read(xlsx(data=rows), id="code")
    assert_allclose(result.values, [[1.23456789012345e-12, 1e20], [1 / 3, 2.5], [np.nan, np.nan]], rtol=1e-15)
    assert (result.names, result.ids, result.rows) == (("tiny", "mass"), ["007", "8", "A9"], [5, 7, 8])


def test_choosing_a_sheet(xlsx, read):
    path = xlsx(blank=[], first=[["a"], [1.5], [2]], Second=[["b"], [3], [5]])
    assert read(path).names == ("a",)
    assert 'Read sheet "first"' in read(path).notes
    assert read(path, sheet="second").names == read(path, sheet="3").names == ("b",)
    with pytest.raises(InputError, match=r'no sheet "x"\. Its sheets are "blank", "first", "Second"'):
        read(path, sheet="x")


def test_a_cover_sheet_points_to_the_others(xlsx, read):
    with pytest.raises(InputError, match='sheet chooses among "cover", "data"'):
        read(xlsx(cover=[["Read me"], ["Made in May"]], data=[["b"], [3], [5]]))


@pytest.mark.parametrize("cell", ["oops", "#DIV/0!"])
def test_a_stray_cell_has_its_row(cell, xlsx, read):
    with pytest.raises(InputError, match='row 4, column "b"'):
        read(xlsx(data=[[], [None, "a", "b"], [None, 1, 2], [None, 5, cell], [None, 3, 4]]))


def test_decimal_commas_in_text_never_rescale_true_numbers(xlsx, read):
    assert_array_equal(read(xlsx(data=[["a", "b"], ["1,5", 2], ["2,5", 7]])).values, [[1.5, 2], [2.5, 7]])
    with pytest.raises(InputError, match='column "b" has decimal points'):
        read(xlsx(data=[["a", "b"], ["1,5", 1.234], ["2,5", 7]]))


def test_limits_and_damage(xlsx, read, saved, monkeypatch):
    with pytest.raises(InputError, match="reaches row 1,001 and column 16,384"):
        read(xlsx(data=[[1]] * 1000 + [{"XFD": 1}]))
    path = xlsx(data=[["a"], [1], [5]])
    with pytest.raises(InputError, match=r"cannot be read as an \.xlsx"):
        read(saved(path.read_bytes()[:-200]))
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 2 * path.stat().st_size)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read(path)


def test_a_sheet_wider_than_excel_allows(xlsx, read):
    with pytest.raises(InputError, match="limit of 16,384 columns"):
        read(xlsx(data=[{"A": 1, "ZZZ": 2}]))


def test_long_fractions_are_exact_and_text_stays_as_typed(xlsx, read):
    rows = [["code", "x"], [1 / 3, 1e-12], ["2.50", 1e300], ["0.12345678901230", -2 / 3], ["12E-12", 0.5]]
    result = read(xlsx(data=rows), id="code")
    assert_allclose(result.values[:, 0], [1e-12, 1e300, -2 / 3, 0.5], rtol=1e-15)
    assert result.ids == [repr(1 / 3), "2.50", "0.12345678901230", "12E-12"]


@pytest.mark.parametrize("odd", [2.5, " 2.5", "NA", "#N/A", None, "oops", True, "#DIV/0!"])
def test_the_middle_of_a_large_sheet_is_read_as_its_top_is(odd, xlsx, read, monkeypatch):
    monkeypatch.setattr(workbook, "HEAD_CELLS", 0)
    values = np.random.default_rng(0).normal(size=(600, 2))
    rows = [[f"r{at}", *row, None] for at, row in enumerate(values.tolist())]
    rows[450][1], rows[460][3] = odd, 7
    path = xlsx(data=[["Title"], ["name", "a", "b", "late"], *rows, ["Total", 1, 2], ["Source: us"]])
    if odd in ("oops", True, "#DIV/0!"):
        with pytest.raises(InputError, match='row 453, column "a"'):
            read(path)
        return
    values[450, 0] = 2.5 if odd in (2.5, " 2.5") else np.nan
    result = read(path)
    assert_allclose(result.values[:, :2], values, rtol=1e-15)
    assert (result.ids, np.nansum(result.values[:, 2])) == ([f"r{at}" for at in range(600)], 7)
    assert read(path, skip="1,440:459,600:").rows == [*range(3, 440), *range(460, 600)]
