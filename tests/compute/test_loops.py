import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from isotrope.compute.kernels import narrow, sparse
from isotrope.compute.plan import Split
from isotrope.inputs import hold
from isotrope.sources.buffers import frozen

dtypes = st.sampled_from([np.dtype("float32"), np.dtype("float64")])
widths = st.integers(1, 900) | st.sampled_from([512, 4096, 4101])


@given(n=st.integers(1, 100), d=widths, k=st.integers(1, 45), dtype=dtypes, offset=st.booleans())
def test_both_products_of_any_shape(n, d, k, dtype, offset):
    rng = np.random.default_rng(0)
    rows, right, image = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((n, d), (d, k), (n, k)))
    expected, out = image + rows @ right, np.zeros((k, d), dtype)
    origin = (np.arange(d) % 3 * offset).astype(dtype)
    narrow.add_products(frozen(rows + origin), origin, narrow.products_scratch(origin), right, image, out)
    assert_allclose(image, expected)
    assert_allclose(out, expected.T @ rows)


@given(n=st.integers(1, 900), d=st.integers(1, 64), dtype=dtypes)
def test_the_scatter_of_any_narrow_shape(n, d, dtype):
    rows, origin = np.random.default_rng(0).integers(-9, 9, (n, d)).astype(dtype), np.arange(d) % 3.0
    sums, products = np.zeros(d), np.zeros((d, d))
    narrow.add_scatter(frozen(rows), *narrow.scatter_scratch(origin, dtype), sums, products)
    assert_allclose(sums, (rows - origin).sum(axis=0))
    assert_allclose(np.triu(products), np.triu((rows - origin).T @ (rows - origin)))


@given(d=st.integers(1, 200), order=st.sampled_from("CF"), stored=st.sampled_from(["float32", "uint8"]))
def test_splitting_rows_of_any_width(d, order, stored):
    rng = np.random.default_rng(d)
    rows = (rng.integers(1, 9, (7, d)) * (rng.random((7, d)) < 0.4)).astype(stored, order=order)
    is_thin = rng.random(d) < 0.7
    split = Split(np.flatnonzero(~is_thin).astype("uint32"), np.flatnonzero(is_thin).astype("uint32"), 0)
    piece = next(hold(rows).block.tiles(1.0 * ~is_thin, np.dtype("float32"), 7, split))
    starts, columns, entries = piece.sparse
    parts = (entries[: starts[-1]], columns[: starts[-1]], starts.astype("int32"))
    assert_allclose(scipy.sparse.csr_array(parts, shape=(7, is_thin.sum())).toarray(), rows[:, is_thin])
    assert_allclose(piece.dense, rows[:, ~is_thin] - 1.0)


@given(k=st.integers(1, 130), dtype=dtypes)
def test_thin_products_of_any_width(k, dtype):
    rng = np.random.default_rng(0)
    rows = scipy.sparse.csr_array(rng.integers(-9, 9, (20, 30)) * (rng.random((20, 30)) < 0.2), dtype=dtype)
    parts = sparse.Entries(rows.indptr.astype("uint64"), rows.indices.astype("uint32"), rows.data)
    right, image, out = rng.integers(-3, 4, (30, k)).astype(dtype), np.zeros((20, k), dtype), np.zeros((30, k), dtype)
    parts.add_product(right, image)
    parts.add_transposed_product(image, out)
    assert_allclose(image, rows @ right)
    assert_allclose(out, rows.T @ image)
