"""IDX and .npy files, alone and together."""

import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from isotrope.core.errors import InputError
from isotrope.files.idx import read_idx
from tests.oracles import EXAMPLES

pytestmark = pytest.mark.usefixtures("small_blocks")

IMAGES = np.random.default_rng(0).integers(0, 100, (90, 4, 5))
FLAT = IMAGES.reshape(90, 20)


def idx(array, code=8, dtype="u1", shape=None):
    shape = shape or array.shape
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape) + array.astype(dtype).tobytes()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def test_mnist(mnist):
    assert_array_equal(read_idx(EXAMPLES / "train-images-idx3-ubyte.gz"), mnist.reshape(-1, 28, 28))
    assert read_idx(EXAMPLES / "train-labels-idx1-ubyte.gz")[:5].tolist() == [5, 0, 4, 1, 9]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda raw: gzip.compress(raw[:99]) + gzip.compress(raw[99:])])
@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")])
def test_idx(code, dtype, pack, read, saved):
    result = read(saved(pack(idx(IMAGES, code, dtype)), "images"))
    assert_array_equal(result.values, FLAT)
    assert result.values.dtype == result.dataset.dtype == np.dtype(dtype.lstrip(">"))
    assert (result.dataset.image_shape, result.dataset.n_rows, result.names) == ((4, 5), 90, None)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i8", "u1", "?"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("array", [IMAGES, FLAT, FLAT[:, 0]], ids=["images", "table", "vector"])
def test_npy(array, order, dtype, read, saved):
    stored = np.asarray(array, dtype, order)
    result = read(saved(npy(stored), "a.npy"), rows=slice(7, None))
    assert_array_equal(result.values, stored.reshape(90, -1)[7:])
    assert result.values.dtype == stored.dtype.newbyteorder("=")
    assert result.rows == list(range(8, 91))


def test_a_column_of_an_array_as_label(read, saved):
    result = read(saved(npy(np.array([[1.5, 2, 7], [3, 4, 0.5]])), "a.npy"), label="3")
    assert (result.values.tolist(), result.labels) == ([[1.5, 2], [3, 4]], ["7", "0.5"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "promises 90 x 4 x 5 values"),
        (idx(IMAGES)[:9], "header cannot be read"),
        (idx(IMAGES) + b"x", "more than its header says"),
        (idx(IMAGES, shape=(2**32 - 1,) * 3), "header is wrong"),
        (gzip.compress(idx(IMAGES, shape=(2**31, 4, 5))), "header is wrong"),
        (gzip.compress(idx(IMAGES))[:-20], "truncated or damaged"),
        (gzip.compress(idx(IMAGES))[:-8] + b"oops" + gzip.compress(idx(IMAGES))[-4:], "truncated or damaged"),
        (npy(FLAT)[:-8], "is truncated"),
        (npy(FLAT)[:40], "header cannot be read"),
        (npy(FLAT[:0]), "no rows of data"),
        (npy(np.float64(3)), "no rows of numbers"),
        (npy(FLAT * 1j), "complex128"),
        (npy(FLAT.astype(str)), "only real numbers"),
        (npy(FLAT.astype(object)), "Python objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_are_refused(content, message, read, saved):
    with pytest.raises(InputError, match=message):
        read(saved(content, "bad"))


def test_a_missing_file_and_a_folder(read, tmp_path):
    for path in (tmp_path / "none.npy", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read(path)


@pytest.mark.parametrize(
    "content",
    [
        idx(np.arange(90) % 10),
        npy(np.arange(90.0)[:, None] % 10),
        npy((np.arange(90) % 10).astype(str)),
        "".join(f"{at % 10}\r\n" for at in range(90)) + "\r\n",
        "digit\n" + "".join(f'"{at % 10}"\n' for at in range(90)),
    ],
    ids=["idx", "floats", "strings", "text", "heading"],
)
def test_labels_count_rows_before_the_range(content, read, saved):
    result = read(saved(npy(FLAT), "a.npy"), labels=saved(content, "labels"), rows=slice(48, 52))
    assert result.labels == ["8", "9", "0", "1"]


@pytest.mark.parametrize("content", [idx(np.arange(89)), "1\n" * 91, "cat\n" * 91], ids=["short", "long", "long text"])
def test_labels_of_the_wrong_length(content, read, saved):
    with pytest.raises(InputError, match=r"has \d\d labels, but the data has 90 rows"):
        read(saved(npy(FLAT), "a.npy"), labels=saved(content, "labels"))


@given(cuts=st.lists(st.integers(0, 90), max_size=3), rows=st.slices(90).filter(lambda rows: (rows.step or 1) > 0))
def test_a_range_over_many_files_is_that_of_their_concatenation(cuts, rows, read, saved):
    paths = [saved(npy(part), f"{at}.npy") for at, part in enumerate(np.split(FLAT, sorted(cuts)))]
    if len(FLAT[rows]):
        assert_array_equal(read(paths, rows=rows).values, FLAT[rows])
    else:
        with pytest.raises(InputError, match="selects no rows"):
            read(paths, rows=rows)


def test_files_of_different_types_share_the_wider(read, saved):
    result = read([saved(idx(FLAT), "a"), saved(npy(np.float32(FLAT / 2)), "b")])
    assert {chunk.values.dtype for chunk in result.chunks} == {np.dtype("f4")}
    assert_array_equal(result.values, np.vstack([FLAT, FLAT / 2]))


def test_columns_are_matched_by_name_across_files(read, saved):
    result = read([saved("a,t,b\n1,x,2\n", "1.csv"), saved("b;a;t\n4,5;3;7\n", "2.csv")], label="t")
    assert (result.values.tolist(), result.labels) == ([[1, 2], [3, 4.5]], ["x", "7"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (npy(FLAT), npy(FLAT[:, 1:])),
        (npy(IMAGES), npy(IMAGES.reshape(90, 5, 4))),
        (npy(FLAT[:, :2]), "a,b\n1,2\n"),
        ("a,b\n1,2\n", npy(FLAT[:, :2])),
        ("a,b\n1,2\n", "a,c\n1,2\n"),
        ("a,b\n1,2\n", "a,b,c\n1,2,3\n"),
        ("a,b\n1,\n", "a,b\n1,2\n"),
        ("a,b\n1,2\n", "a,b\n1,x\n"),
    ],
    ids=range(8),
)
def test_files_that_disagree_are_named(first, second, read, saved):
    with pytest.raises(InputError, match="second"):
        read([saved(first, "first"), saved(second, "second")])
