"""Rows that add up other rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

NORTH = "north,a,1.5,10,2019\nnorth,b,2.5,,2019\nnorth,c,4,30,2020\n"
SOUTH = "south,d,7,5,2019\nsouth,e,1,8,2021\n"
HEADER = "region,shop,sales,staff,opened\n"
VALUES = [[1.5, 10, 2019], [2.5, np.nan, 2019], [4, 30, 2020], [7, 5, 2019], [1, 8, 2021]]


@pytest.mark.parametrize("caption", ["Total,", "Subtotal,", "{} Total,", "{},TOTAL", "Total {},", ",Summe", "合计,"])
@pytest.mark.parametrize("foot", ["", "Grand Total,,16,53,\n"])
@pytest.mark.parametrize("year", ["", "2020"])
def test_subtotals_are_left_out_and_noted(caption, foot, year, read, saved):
    north, south = f"{caption.format('north')},8,40,{year}\n", f"{caption.format('south')},8,13,{year}\n"
    result = read(saved(HEADER + NORTH + north + SOUTH + south + foot), id="shop")
    assert_array_equal(result.values, VALUES)
    assert (result.ids, result.rows) == (list("abcde"), [2, 3, 4, 6, 7])
    assert "of subtotals" in result.notes
    assert "first: line 5" in result.notes


def test_a_total_of_subtotals_and_a_group_of_one(read, saved):
    text = f"{HEADER}{NORTH}Total,,8,40,\nwest,w,3,3,2000\nTotal,,3,3,\nGrand total,,11,43,\n{SOUTH}"
    result = read(saved(text), id="shop")
    assert result.ids == list("abcwde")
    assert "Skipped 3 rows of subtotals" in result.notes


@pytest.mark.parametrize("name", ["Total", "Mean", "Total protein"])
def test_a_row_that_does_not_add_up_is_kept_and_noted(name, read, saved):
    result = read(saved(f"{HEADER}{NORTH}{name},x,3,9,2020\n{SOUTH}"))
    assert len(result.values) == 6
    assert "Kept 1 row named like a summary" in result.notes
    assert f'line 5, "{name}"' in result.notes


@pytest.mark.parametrize("share", [0.1, 0.4, 1])
def test_a_category_called_total_loses_no_row(share, read, saved):
    rng = np.random.default_rng(0)
    kinds, ratings = np.where(rng.random(500) < share, "total", "partial"), rng.integers(0, 4, (500, 2))
    lines = [f"{kind},{pain},{stiffness}" for kind, (pain, stiffness) in zip(kinds, ratings, strict=True)]
    assert_array_equal(read(saved("\n".join(["surgery,pain,stiffness", *lines]))).values, ratings)
