"""Other libraries' containers give the result that their numbers would in a NumPy array."""

import anndata
import dask.array
import dask.dataframe
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader, TensorDataset

import isotrope as iso
from tests.memory import memory_under
from tests.oracles import assert_contract, exact_svd
from tests.stores import Batches, as_array, in_hdf5

ROWS = np.random.default_rng(0).integers(0, 9, (120, 6)) * np.arange(1.0, 7)
ESTIMATORS = [iso.PCA, iso.Whitening, iso.FactorAnalysis, iso.ICA]


def table(rows):
    return pd.DataFrame(rows, columns=list("abcdef"))


def stored_sparse(matrix, group):
    group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0", "shape": matrix.shape})
    for name in ("data", "indices", "indptr"):
        group[name] = getattr(matrix, name)
    return anndata.io.sparse_dataset(group)


CONTAINERS = {
    "xarray": xarray.DataArray,
    "xarray over Dask": lambda rows: xarray.DataArray(rows).chunk(50),
    "zarr": lambda rows: zarr.array(rows, chunks=(7, 4)),
    "anndata": anndata.AnnData,
    "sparse anndata": lambda rows: anndata.AnnData(scipy.sparse.csr_matrix(rows)),
    "stored csr": lambda rows: stored_sparse(scipy.sparse.csr_matrix(rows), in_hdf5(rows).file.create_group("X")),
    "stored csc": lambda rows: stored_sparse(scipy.sparse.csc_matrix(rows), in_hdf5(rows).file.create_group("X")),
    "pandas over Arrow": lambda rows: table(rows).astype({"a": "double[pyarrow]", "b": "int32[pyarrow]"}),
    "pandas nullable": lambda rows: table(rows).astype({"a": "Float64", "b": "Int64"}),
    "pandas sparse": lambda rows: table(rows).astype(pd.SparseDtype(float, 0)),
    "pandas sparse over NaN": lambda rows: table(rows).astype(pd.SparseDtype(float)),
    "pandas partly sparse": lambda rows: table(rows).astype({"a": pd.SparseDtype(int, 0)}),
    "pandas objects": lambda rows: table(rows).astype({"a": object, "b": "category", "c": str}),
    "numbers as text": lambda rows: rows.astype(str),
    "record batch": lambda rows: pa.RecordBatch.from_pandas(table(rows)),
    "series of arrays": lambda rows: pd.Series(list(rows)),
    "array of arrays": lambda rows: pd.Series(list(rows)).to_numpy(),
    "series of tensors": lambda rows: pd.Series(list(torch.tensor(rows))),
    "pandas column of lists": lambda rows: pd.DataFrame({"v": rows.tolist()}),
    "series of Arrow lists": lambda rows: pd.Series(rows.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
    "polars lists": lambda rows: pl.Series(rows.tolist()),
    "polars arrays": lambda rows: pl.DataFrame({"v": rows}),
    "arrow lists": lambda rows: pa.table({"v": rows.astype(int).tolist()}),
    "arrow tensors": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(rows.reshape(-1, 2, 3)),
    "permuted tensors": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(
        rows.reshape(-1, 2, 3).transpose(0, 2, 1).copy().transpose(0, 2, 1)
    ),
    "torch coo": lambda rows: torch.tensor(rows).to_sparse(),
    "torch csr": lambda rows: torch.tensor(rows).to_sparse_csr(),
    "bfloat16": lambda rows: rows.astype(ml_dtypes.bfloat16),
    "data loader": lambda rows: DataLoader(TensorDataset(torch.tensor(rows), torch.arange(len(rows))), 32),
}


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_container_gives_the_result_of_its_numbers(kind):
    held, (values, axes) = CONTAINERS[kind](ROWS), exact_svd(ROWS)
    assert_allclose(as_array(iso.cov(held)), np.cov(ROWS.T), atol=1e-10)
    assert_allclose(as_array(iso.PCA(3).fit_transform(held)), iso.PCA(3).fit_transform(ROWS), atol=1e-4)
    for solver in ("gram", "krylov"):
        fitted = iso.PCA(2, solver=solver).fit(held)
        assert_contract(fitted.singular_values_, values, "float32")
        assert_allclose(np.abs(fitted.components_), np.abs(axes[:2]), atol=1e-3)


def test_bfloat16_rounding_adds_no_rank():
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((300, 2)) @ rng.standard_normal((2, 5))).astype(ml_dtypes.bfloat16)
    assert iso.PCA().fit(rows).rank_ == iso.PCA().fit(xarray.DataArray(rows)).rank_ == 2


@pytest.mark.parametrize("dtype", ["double[pyarrow]", "int64[pyarrow]", "Int64", "Sparse[float]", object])
def test_pandas_nulls_are_missing(dtype):
    rows = ROWS.copy()
    rows[::7, 1] = np.nan
    assert_allclose(iso.cov(table(rows).astype({"b": dtype}), missing="drop"), table(rows).dropna().cov())


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_vectors_beside_other_columns(make):
    with pytest.raises(
        iso.InputError, match=r'vectors in "embedding", and numbers in "n_tokens".*table\["embedding"\]'
    ):
        iso.PCA().fit(make({"embedding": ROWS.tolist(), "n_tokens": list(range(120))}))
    with pytest.warns(iso.IsotropeWarning, match='Set aside as not numbers: "text"'):
        fitted = iso.PCA().fit(make({"text": ["a"] * 120, "embedding": ROWS.tolist()}))
    assert_allclose(fitted.mean_, ROWS.mean(axis=0))
    assert '"text"' in fitted.summary()


class Recorded:
    """A store of 160 MB that makes its rows up, and records the slices that are asked of it."""

    shape = (400_000, 100)

    def __init__(self, chunks):
        self.chunks, self.asked = chunks, []
        self.rows = np.random.default_rng(0).standard_normal((1000, 100), np.float32)

    def __getitem__(self, rows):
        self.asked.append(rows)
        return self.rows[np.arange(*rows.indices(self.shape[0])) % 1000]


def test_a_store_is_read_once_in_whole_chunks_and_little_memory():
    store = Recorded((9001, 10))
    iso.PCA(5).fit(store)
    store.asked.clear()
    with memory_under(64e6):
        fitted = iso.PCA(5).fit(store)
    assert all(rows.start % 9001 == 0 for rows in store.asked)
    assert sum(rows.stop - rows.start for rows in store.asked) == 400_000
    assert_contract(fitted.singular_values_, exact_svd(store.rows)[0] * 20, "float32")


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_matrix])
def test_backed_anndata_keeps_its_names(store, tmp_path, monkeypatch):
    monkeypatch.setattr("isotrope.sources.sliced._BLOCK_BYTES", 1000)
    obs, var = (pd.DataFrame(index=pd.Index([f"n{at}" for at in range(size)], object)) for size in ROWS.shape)
    anndata.AnnData(store(ROWS), obs, var).write_h5ad(tmp_path / "cells.h5ad")
    cells, fitted = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), iso.PCA(3)
    assert_allclose(fitted.fit_transform(cells), iso.PCA(3).fit_transform(ROWS), atol=1e-10)
    assert list(fitted.feature_names_in_) == list(var.index)


def test_a_closed_store_is_named(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        rows = file.create_dataset("rows", data=ROWS)
    with pytest.raises(iso.InputError, match="Cannot read the Dataset"):
        iso.PCA().fit(rows)


def test_variances_of_a_store_of_images():
    images = ROWS.reshape(-1, 2, 3)
    for axis in (0, 1):
        assert_allclose(iso.var(in_hdf5(images), axis=axis), images.var(axis=axis, ddof=1))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    "store", [np.asarray, np.asfortranarray, torch.tensor, in_hdf5, xarray.DataArray, dask.array.from_array]
)
def test_scores_take_the_place_of_the_feature_axis(store, axis, monkeypatch):
    monkeypatch.setattr("isotrope.sources.sliced._BLOCK_BYTES", 500)  # Less than one step of the first axis.
    grid, weights = np.moveaxis(ROWS.reshape(2, 4, 15, 6), -1, axis).copy(), np.arange(120) % 3
    flat = iso.PCA(3).fit(ROWS, sample_weight=weights)
    fitted = iso.PCA(3, feature_axis=axis).fit(store(grid), sample_weight=weights.reshape(2, 4, 15))
    scores = fitted.transform(store(grid))
    assert_allclose(np.moveaxis(as_array(scores), axis, -1).reshape(-1, 3), flat.transform(ROWS), atol=1e-10)
    rebuilt = np.moveaxis(as_array(fitted.inverse_transform(scores)), axis, -1)
    assert_allclose(rebuilt.reshape(-1, 6), flat.inverse_transform(flat.transform(ROWS)), atol=1e-10)
    assert_allclose(as_array(fitted.q(store(grid))), flat.q(ROWS).reshape(2, 4, 15))
    assert_allclose(fitted.row_contributions(store(grid)), flat.row_contributions(ROWS), atol=1e-12)


@pytest.mark.filterwarnings("ignore::isotrope.core.errors.IsotropeWarning")
@pytest.mark.parametrize("store", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_feature_axis_is_saved(estimator, store, tmp_path):
    iso.save(estimator(n_components=2, feature_axis=0).fit(store(ROWS.T)), tmp_path / "model.npz")
    square, expected = ROWS[:6].T.copy(), estimator(n_components=2).fit(ROWS).transform(ROWS[:6]).T
    assert_allclose(iso.load(tmp_path / "model.npz").transform(store(square)), expected, atol=1e-5)


@pytest.mark.parametrize("axis", [3, "band", 1.0, True])
def test_a_feature_axis_that_is_not_there(axis):
    with pytest.raises(iso.InputError, match="feature_axis must be from -3 to 2"):
        iso.PCA(feature_axis=axis).fit(ROWS.reshape(-1, 2, 3))


def test_xarray_keeps_its_coordinates():
    coords = {"band": list("abcdef"), "lat": np.linspace(0, 70, 8), "lon": range(15), "nm": ("band", range(6))}
    field = xarray.DataArray(ROWS.T.reshape(6, 8, 15), coords, ("band", "lat", "lon"))
    weights = np.cos(np.radians(field.lat))
    fitted = iso.PCA(feature_axis="band").fit(field, sample_weight=weights[::-1])
    assert_allclose(fitted.mean_, field.weighted(weights).mean(["lat", "lon"]))
    scores = fitted.transform(field.transpose("lon", "lat", "band"))
    assert (scores.dims, scores.band[0]) == (("lon", "lat", "band"), "PC1")
    xarray.testing.assert_allclose(fitted.inverse_transform(scores).transpose(*field.dims), field.drop_vars("nm"))
    assert_array_equal(fitted.t2(field).lat, field.lat)
    with pytest.raises(iso.InputError, match="out of order"):
        fitted.transform(field[::-1])


@pytest.mark.parametrize("kind", ["fractions", "dates", "stacked"])
def test_any_coordinate_of_the_variables_has_to_match(kind, tmp_path):
    def labelled(dtype):
        if kind == "stacked":
            grid = {"lat": np.array([0.1, 0.2], dtype), "lon": [0, 5, 10]}
            return xarray.DataArray(ROWS.reshape(-1, 2, 3), grid, ("row", "lat", "lon")).stack(at=["lat", "lon"])
        points = np.linspace(0.1, 0.7, 6).astype(dtype) if kind == "fractions" else pd.date_range("2020", periods=6)
        return xarray.DataArray(ROWS, {"at": points}, ("row", "at"))

    iso.save(iso.PCA(2).fit(labelled("f8")), tmp_path / "model.npz")
    fitted = iso.load(tmp_path / "model.npz")
    assert_allclose(fitted.transform(labelled("f4")), iso.PCA(2).fit_transform(ROWS), atol=1e-9)
    for use in (fitted.transform, fitted.partial_fit):
        with pytest.raises(iso.InputError, match="coordinate runs from"):
            use(labelled("f8")[:, [0, 2, 1, 3, 4, 5]])


@pytest.mark.parametrize("points", [np.arange(6), 1.7e9 + np.arange(6), 1.7e9 + np.arange(6) / 8 + 0.1])
def test_a_reversed_coordinate_is_refused_whatever_its_type(points):
    fitted = iso.PCA(2).fit(xarray.DataArray(ROWS, {"at": points}, ("row", "at")))
    as_floats = xarray.DataArray(ROWS, {"at": points.astype(float)}, ("row", "at"))
    assert_allclose(fitted.transform(as_floats), fitted.transform(ROWS), atol=1e-9)
    with pytest.raises(iso.InputError, match="coordinate runs from"):
        fitted.transform(as_floats[:, ::-1])


def test_a_series_of_weights_is_joined_by_its_index():
    table, weights = pd.DataFrame(ROWS), pd.Series(np.arange(len(ROWS)))
    expected = np.average(ROWS, axis=0, weights=weights)
    assert_allclose(iso.PCA().fit(table.sample(frac=1, random_state=0), sample_weight=weights).mean_, expected)
    assert_allclose(iso.PCA().fit(table.set_axis(table.index + 1), sample_weight=weights).mean_, expected)


def test_weights_are_joined_whichever_way_the_table_lies():
    table, weights = pd.DataFrame(ROWS), pd.Series(np.arange(len(ROWS)))
    field, expected = xarray.DataArray(table), np.average(ROWS, axis=0, weights=weights)
    for rows, axis in ((table, None), (table.T, 0), (field, None), (field.T, 0)):
        for backwards in (weights[::-1], xarray.DataArray(weights)[::-1]):
            assert_allclose(iso.PCA(feature_axis=axis).fit(rows, sample_weight=backwards).mean_, expected)
    pairs = pd.MultiIndex.from_arrays([table.index // 2, table.index % 2])
    for others in (weights, weights.set_axis(pairs)[::-1]):
        assert_allclose(iso.PCA().fit(table.set_axis(pairs), sample_weight=others).mean_, expected)
    table, weights = table.set_axis(table.index // 2), weights.set_axis(table.index // 2)
    assert_allclose(iso.PCA().fit(table, sample_weight=weights).mean_, expected)
    with pytest.raises(iso.InputError, match="it repeats"):
        iso.PCA().fit(table, sample_weight=weights[::-1])


@pytest.mark.parametrize("names", [list("abcdef"), range(6)])
@pytest.mark.parametrize("kind", [pd.Series, xarray.DataArray])
def test_the_labelled_items_of_a_list_have_to_line_up(kind, names):
    table = pd.DataFrame(ROWS, columns=names)
    rows = [kind(row) for _, row in table.iterrows()]
    assert_allclose(iso.PCA().fit(rows).mean_, ROWS.mean(axis=0))
    for items, axis in (([*rows, rows[0][::-1]], None), ([table, table.iloc[:, ::-1]], -1)):
        with pytest.raises(iso.InputError, match="of the list is labelled"):
            iso.PCA(feature_axis=axis).fit(items)


def test_a_list_of_series_is_named_by_words_and_not_by_dates():
    table = pd.DataFrame(ROWS, columns=list("abcdef"))
    with pytest.raises(iso.InputError, match="out of order"):
        iso.PCA().fit(table).transform([table.iloc[0][::-1]])
    series = pd.Series(ROWS[:, 0], pd.date_range("2020", periods=len(ROWS)))
    windows = [series[start : start + 4] for start in range(20)]
    assert_allclose(iso.PCA().fit(windows).mean_, np.mean(windows, axis=0))


def loader(rows, **options):
    return DataLoader(TensorDataset(torch.tensor(rows), torch.arange(len(rows))), 32, **options)


def test_a_shuffled_loader_is_read_as_often_as_a_fit_needs():
    sources = np.random.default_rng(0).laplace(size=(2000, 3)) @ np.tri(3)
    assert_allclose(iso.ICA().fit(loader(sources, shuffle=True)).mixing_, iso.ICA().fit(sources).mixing_, atol=1e-3)
    sources[::9, 1] = np.nan
    assert_allclose(iso.PCA(missing="mean").fit(loader(sources, shuffle=True)).mean_, np.nanmean(sources, axis=0))


def test_scores_in_an_unknown_order_are_refused():
    shuffled = loader(ROWS, shuffle=True, generator=torch.Generator().manual_seed(0))
    for call in (iso.PCA().fit_transform, iso.PCA().fit(ROWS).transform):
        with pytest.raises(iso.InputError, match="another order"):
            call(shuffled)
    assert len(list(iso.PCA().fit(ROWS).transform(iter(shuffled)))) == 4


class Changing:
    def __init__(self, *passes):
        self.passes = iter(passes)

    def __iter__(self):
        return iter(Batches(next(self.passes)))


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("later", [ROWS[:0], ROWS[:-1], np.tile(ROWS, (2, 1)), -ROWS, np.sort(ROWS, axis=0)])
def test_other_rows_on_a_later_pass_are_refused(later, store):
    class Stored(Changing):
        def __iter__(self):
            return map(store, super().__iter__())

    assert_allclose(iso.PCA().fit(Stored(ROWS, later)).mean_, ROWS.mean(axis=0))
    with pytest.raises(iso.InputError, match="other rows"):
        iso.ICA().fit(Stored(ROWS, later))


@pytest.mark.parametrize("lengths", [[40, 40, 40], [50, 70]])
def test_a_batch_of_several_sequences_is_not_cut_to_its_first(lengths):
    with pytest.raises(iso.InputError, match="not a pair"):
        iso.PCA(feature_axis=-1).fit(iter([list(torch.tensor(ROWS).split(lengths))]))


def test_variables_in_a_tables_rows_keep_their_names():
    genes = pd.DataFrame(ROWS.T, index=list("abcdef"))
    fitted = iso.PCA(2, feature_axis=0).fit(genes)
    assert list(fitted.feature_names_in_) == list("abcdef")
    assert_allclose(fitted.transform(genes), iso.PCA(2).fit_transform(ROWS).T, atol=1e-9)
    with pytest.raises(iso.InputError, match="out of order"):
        fitted.transform(genes[::-1])


def test_batches_of_tokens_of_any_length():
    batches = [ROWS[:40].reshape(4, 10, 6), ROWS[40:].reshape(5, 16, 6)]
    fitted = iso.PCA(2, feature_axis=-1).fit(iter(batches))
    assert_allclose(fitted.components_, iso.PCA(2).fit(ROWS).components_)
    assert [scores.shape for scores in fitted.transform(iter(batches))] == [(4, 10, 2), (5, 16, 2)]
    assert fitted.transform(loader(ROWS.reshape(40, 3, 6))).shape == (40, 3, 2)


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_gram_counts_the_rows_of_a_dask_table(missing):
    fitted = iso.PCA(2, solver="gram", missing=missing).fit(dask.dataframe.from_pandas(table(ROWS), 4))
    assert_contract(fitted.singular_values_, exact_svd(ROWS)[0], "float64")


@pytest.mark.filterwarnings("ignore::isotrope.core.errors.IsotropeWarning")
@pytest.mark.parametrize("missing", ["drop", "mean", "em"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_column_with_no_values_is_left_out(estimator, missing, tmp_path):
    rows = ROWS.cumsum(axis=1) ** 2
    rows[::11, 4] = np.nan
    masked = np.insert(rows, [1, 6], np.nan, axis=1)
    with pytest.warns(iso.IsotropeWarning, match=r"Left out 2 column\(s\) with no values: 1, 7"):
        iso.save(estimator(n_components=2, missing=missing).fit(masked), tmp_path / "model.npz")
    fitted, plain = iso.load(tmp_path / "model.npz"), estimator(n_components=2, missing=missing).fit(rows)
    scores = fitted.transform(masked)
    assert_allclose(scores, plain.transform(rows), atol=0.01 * np.nanstd(scores) if missing == "em" else 1e-4)
    assert_array_equal(np.isnan(fitted.inverse_transform(scores)[1]), np.isnan(masked[1]))
    assert "Left out 2 column" in fitted.summary()


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("solver", ["covariance", "gram", "qr"])
def test_a_column_with_no_values_is_no_dimension(solver):
    masked, options = np.insert(ROWS, 2, np.nan, axis=1), {"missing": "drop", "solver": solver}
    assert iso.PCA(**options).fit(masked).n_components_ == 6
    assert_allclose(iso.PCA(2, **options).fit(masked).score_samples(masked), iso.PCA(2).fit(ROWS).score_samples(ROWS))
    assert_allclose(iso.cov(masked, missing="drop"), np.cov(masked.T))


def test_a_series_of_labels_is_joined_by_its_index(tmp_path):
    rows = table(ROWS).set_axis([f"s{at}" for at in range(120)])
    rows.to_csv(tmp_path / "rows.csv", index_label="sample")
    groups, fitted = pd.Series(np.repeat(["x", "y"], [20, 100]), rows.index), iso.PCA(2).fit(rows)

    for x in (rows, iso.open_dataset(tmp_path / "rows.csv", id="sample")):
        assert page_of(fitted, x, groups[::-1], tmp_path) == page_of(fitted, x, groups.to_numpy(), tmp_path)
        with pytest.raises(iso.InputError, match='index of labels lacks "s0"'):
            page_of(fitted, x, groups[1:], tmp_path)


def page_of(fitted, x, labels, folder):
    return iso.report(fitted, x, folder / "report.html", labels).read_text(encoding="utf-8")


def test_what_a_reader_leaves_out_is_reported(tmp_path):
    table(ROWS).assign(site="north").to_csv(tmp_path / "rows.csv", index=False)
    with pytest.warns(iso.IsotropeWarning, match='"site"'):
        iso.save(iso.PCA().fit(tmp_path / "rows.csv"), tmp_path / "model.npz")
    assert '"site"' in iso.load(tmp_path / "model.npz").summary()
    chosen = iso.open_dataset(tmp_path / "rows.csv", drop=["site", "a"], rows=slice(50))
    assert_allclose(iso.PCA(2).fit_transform(chosen), iso.PCA(2).fit_transform(ROWS[:50, 1:]), atol=1e-10)
    with pytest.raises(iso.InputError, match="no reading option called 'sep'"):
        iso.open_dataset(tmp_path / "rows.csv", sep=",")


def test_a_module_needs_the_variables_last():
    fitted, cube = iso.PCA(2, feature_axis=0).fit(ROWS.T), torch.tensor(ROWS[:36].reshape(6, 6, 6))
    with pytest.raises(iso.InputError, match=r"set_params\(feature_axis=-1\)"):
        iso.torch.as_module(fitted)
    assert_allclose(iso.torch.as_module(fitted.set_params(feature_axis=-1))(cube), fitted.transform(cube))


@pytest.mark.parametrize("table", ["pandas", "polars"])
def test_scores_that_are_no_table_are_not_made_one(table):
    cube, square = ROWS[:36].reshape(6, 6, 6), ROWS[:6]
    for axis, rows in [(-1, cube), (0, square), (None, iter([ROWS, ROWS]))]:
        fitted = iso.PCA(feature_axis=axis).fit(square).set_output(transform=table)
        with pytest.raises(iso.InputError, match=r'set_output\(transform="default"\)'):
            fitted.transform(rows)
    assert list(iso.PCA(2, feature_axis=-1).set_output(transform=table).fit_transform(ROWS).columns) == ["PC1", "PC2"]
