import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from isotrope.core.errors import InputError

pytestmark = pytest.mark.usefixtures("small_blocks")

VALUES = np.random.default_rng(0).integers(0, 99, (300, 4))


@pytest.fixture
def parquet(tmp_path):
    def save(columns, name="table.parquet"):
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / name, row_group_size=70)
        return tmp_path / name

    return save


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i8"])
def test_numeric_columns_keep_their_type(dtype, parquet, read):
    columns = dict(zip("abcd", VALUES.T.astype(dtype), strict=True))
    result = read(parquet({"row": range(300), "t": [f"{at:03}" for at in range(300)], **columns}), id="t")
    assert_array_equal(result.values, VALUES)
    assert (result.values.dtype, result.names, result.ids[7]) == (dtype, tuple("abcd"), "007")
    assert result.rows == list(range(1, 301))


def test_null_whole_numbers_are_missing(parquet, read):
    path = parquet({"a.b": [5, None, 2], "c": [4, 1, 1]})
    assert_array_equal(read(path).values, [[5, 4], [np.nan, 1], [2, 1]])
    assert_array_equal(read(parquet({"v": [[5, 4], [None, 1]]})).values, [[5, 4], [np.nan, 1]])


def test_mixed_types(parquet, read):
    day = datetime.date(2020, 1, 2)
    columns = {"a": [decimal.Decimal("1.25"), None], "b": np.float32([1, 2]), "c": [2**40 + 1, 0], "day": [day, None]}
    result = read(parquet({**columns, "kind": pa.array(["x", "y"]).dictionary_encode()}), id="day", label="kind")
    assert_array_equal(result.values, [[1.25, 1, 2**40 + 1], [np.nan, 2, 0]])
    assert (result.ids, result.labels) == (["2020-01-02", ""], ["x", "y"])


def test_a_pandas_index_is_set_aside(read, tmp_path):
    import pandas as pd

    pd.DataFrame({"a": [1.5, 2, 0]}, index=[9, 4, 6]).to_parquet(tmp_path / "frame")
    assert read(tmp_path / "frame").names == ("a",)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.int16()), pa.list_(pa.float16(), 4)], ids=str
)
def test_one_list_column_is_the_rows(kind, parquet, read):
    lists = pa.array(VALUES.tolist()).cast(kind)
    result = read(parquet({"doc": range(300), "vector": lists}), id="doc")
    assert_array_equal(result.values, VALUES)
    assert (result.names, result.dataset.id_name, result.ids[-1]) == (None, "doc", "299")
    assert result.values.dtype == kind.value_type.to_pandas_dtype()


def test_a_list_column_beside_numbers_is_chosen_by_name(parquet, read):
    path = parquet({"score": [0.5, 1.5, 1], "vector": [None, [1, None], [3, 4]]})
    assert read(path, drop=("vector",)).names == ("score",)
    assert_array_equal(read([path, path], column="vector").values, [[np.nan, np.nan], [1, np.nan], [3, 4]] * 2)


def test_faults_are_named(parquet, read, saved):
    with pytest.raises(InputError, match="row 251: its list has 3 values, but the first has 4"):
        read(parquet({"v": [*VALUES[:250].tolist(), [1, 2, 3]]}))
    with pytest.raises(InputError, match='column "a" holds double, not lists of numbers'):
        read(parquet({"a": [1.5]}), column="a")
    with pytest.raises(InputError, match=r"columns of .*narrow differ .* it has 1, not 2"):
        read([parquet({"v": [[1, 2]]}), parquet({"v": [[1]]}, "narrow")])
    with pytest.raises(InputError, match="truncated or damaged"):
        read(saved(parquet({"a": [1.5]}).read_bytes()[:-30]))
    with pytest.raises(InputError, match="column needs a Parquet file"):
        read(saved("a,b\n1,2\n"), column="a")


@pytest.mark.parametrize(
    ("columns", "rounded"),
    [
        ({"t": [None, 2**60 + 1, 2**60 + 30], "k": [4, 9, 2]}, True),
        ({"t": [2**60 + 1, 2**60 + 30], "k": [1e30, 2.5]}, True),
        ({"t": [[2**60 + 1, None], [2**60 + 30, 5]]}, True),
        ({"t": [2**60 + 1, 2**60 + 30], "k": [4, 9]}, False),
        ({"t": [None, 7], "k": [1e30, 2.5]}, False),
    ],
)
def test_huge_whole_numbers_say_if_they_are_rounded(columns, rounded, parquet, read):
    notes = read(parquet(columns)).dataset.notes
    assert [note.partition(" to ")[0] for note in notes] == ['The whole numbers in "t" are rounded'] * rounded
