"""HDF5, Zarr, AnnData, MATLAB, SPSS and Stata, written by their own libraries; and formats that are not read."""

import bz2
import datetime
import gzip
import pickle
import struct
import sys

import h5py
import numcodecs
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import scipy.io
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso
from isotrope.core.errors import InputError
from isotrope.files.dataset import open_dataset
from isotrope.files.options import ReadOptions

ROWS = np.random.default_rng(0).standard_normal((40, 6))
GROUPS = np.arange(40) % 3


def hdf5(path, **arrays):
    with h5py.File(path, "w") as root:
        for name, values in arrays.items():
            root.create_dataset(name, data=values, compression="gzip", fletcher32=True)


def zarr_group(path, version=3, **arrays):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        root.create_array(name, data=values)


def mat73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as root:
        for name, values in arrays.items():
            root.create_dataset(name, data=np.atleast_2d(values).T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


STORES = {
    "hdf5": hdf5,
    "zarr": zarr_group,
    "zarr 2": lambda path, **arrays: zarr_group(path, 2, **arrays),
    "mat": lambda path, **arrays: scipy.io.savemat(path, arrays, appendmat=False, do_compression=True),
    "mat 7.3": mat73,
}


@pytest.mark.parametrize("kind", STORES)
def test_the_only_array(kind, read, tmp_path):
    STORES[kind](tmp_path / "store", images=ROWS.reshape(40, 2, 3))
    result = read(tmp_path / "store", rows=slice(7, None))
    assert_array_equal(result.values, ROWS[7:])
    assert (result.dataset.image_shape, result.rows) == ((2, 3), list(range(8, 41)))


@pytest.mark.parametrize("kind", STORES)
def test_several_arrays_ask_which(kind, read, tmp_path):
    STORES[kind](tmp_path / "store", y=GROUPS, X=ROWS, Z=ROWS[:5])
    with pytest.raises(InputError, match=r'several arrays: X \(40 x 6\), y .*array="X"'):
        read(tmp_path / "store")
    result = read(tmp_path / "store", array="X", label="y", drop=("1",))
    assert_array_equal(result.values, ROWS[:, 1:])
    assert result.labels == list(map(str, GROUPS))


def test_a_zarr_array_alone(read, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=ROWS, chunks=(7, 4))
    assert_array_equal(read(tmp_path / "a.zarr").values, ROWS)


def test_matlab_structs_strings_and_sparse_matrices(read, tmp_path):
    species = np.array([["a"], ["bb"]] * 20, object)
    scipy.io.savemat(tmp_path / "a.mat", {"s": {"X": scipy.sparse.csc_array(ROWS), "fs": 100}, "species": species})
    result = read(tmp_path / "a.mat", label="species")
    assert_array_equal(result.values, ROWS)
    assert result.labels == ["a", "bb"] * 20
    assert 'and not "s.fs"' in result.notes


def test_netcdf_packing_is_undone(read, tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as root:
        root["t"] = np.array([[2, -999], [4, 6]], "i2")
        root["t"].attrs.update(_FillValue=np.int16([-999]), scale_factor=[0.5], add_offset=[10.0])
    assert_array_equal(read(tmp_path / "a.nc").values, [[11, np.nan], [12, 13]])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_netcdf_marks_gaps_without_a_fill_value_attribute(dtype, read, tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as root:
        root.create_dataset("t", (2, 2), dtype, fillvalue=9.969209968386869e36)[0] = [1, 2]
    assert_array_equal(read(tmp_path / "a.nc").values, [[1, 2], [np.nan, np.nan]])


def test_netcdf_keeps_unsigned_numbers_in_a_signed_type(read, tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as root:
        root["t"] = np.array([[2, 65535], [40000, 6]], "u2").view("i2")
        root["t"].attrs.update(_FillValue=np.int16([-1]), _Unsigned=np.bytes_("true"))
    assert_array_equal(read(tmp_path / "a.nc").values, [[2, np.nan], [40000, 6]])


@pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr", "ignore:.*infer_string", 'ignore:Read "X"')
@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("writer", ["write_h5ad", "write_zarr"])
def test_anndata(writer, layout, read, tmp_path):
    import anndata

    counts, cells = np.floor(ROWS.clip(0) * 3), [f"c{at}" for at in range(40)]
    with pd.option_context("future.infer_string", False):
        obs = pd.DataFrame({"type": pd.Categorical(["T", "B", None, "T"] * 10)}, cells)
        data = anndata.AnnData(layout(counts), obs, pd.DataFrame(index=list("abcdef")), obsm={"pcs": ROWS[:, :2]})
        getattr(data, writer)(path := tmp_path / "cells")
    result = read(path, label="type", drop=("b",), rows=slice(1, None, 2))
    assert_array_equal(result.values, np.delete(counts, 1, 1)[1::2])
    assert (result.names, result.ids, result.labels) == (tuple("acdef"), cells[1::2], ["B", "T"] * 10)
    assert read(path, label="type").labels[2] == ""
    assert_array_equal(read(path, array="obsm/pcs").values, ROWS[:, :2])
    np.save(tmp_path / "counts.npy", counts)
    for solver in ("covariance", "gram", "krylov"):
        variances = iso.PCA(2, solver=solver).fit(path).explained_variance_
        assert_allclose(variances, np.linalg.eigvalsh(np.cov(counts.T))[:-3:-1], 1e-8)


SURVEY = pd.DataFrame(
    {"q1": [1, 99, 3, -2], "name": list("wxyz"), "sex": [1, 2, 1, 2], "on": datetime.date(2020, 1, 2), "q2": 2.5}
)
SEXES = {"variable_value_labels": {"sex": {1: "male", 2: "female"}}}
SURVEYS = {
    "spss": lambda path: pyreadstat.write_sav(SURVEY, path, missing_ranges={"q1": [99, {"lo": -9, "hi": -1}]}, **SEXES),
    "stata": lambda path: pyreadstat.write_dta(
        SURVEY.assign(q1=[1.0, "a", 3.0, "b"]), path, missing_user_values={"q1": ["a", "b"]}, **SEXES
    ),
}


@pytest.mark.parametrize("kind", SURVEYS)
def test_user_defined_missing_values_are_empty_cells(kind, read, tmp_path):
    SURVEYS[kind](tmp_path / "survey")
    result = read(tmp_path / "survey", label="SEX")
    assert_array_equal(result.values, [[1, 2.5], [np.nan, 2.5], [3, 2.5], [np.nan, 2.5]])
    assert (result.names, result.ids, result.labels) == (("q1", "q2"), list("wxyz"), ["male", "female"] * 2)
    assert 'text or dates: "name", "on"' in result.notes


WRITERS = {kind: lambda path, write=write: write(path, X=ROWS) for kind, write in STORES.items()} | SURVEYS


def largest_file(path):
    return max(filter(type(path).is_file, [path, *path.rglob("*")]), key=lambda file: file.stat().st_size)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_is_cut_short(kind, read, tmp_path):
    WRITERS[kind](path := tmp_path / "store")
    dataset, file = open_dataset(path), largest_file(path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10 - 20])
    with pytest.raises(InputError, match="store changed while it was being read"):
        list(dataset.chunks())
    with pytest.raises(InputError, match="store is truncated or damaged"):
        read(path)


@pytest.mark.parametrize(("version", "blosc"), [(2, numcodecs.Blosc()), (3, zarr.codecs.BloscCodec())])
def test_a_short_blosc_chunk_is_never_unpacked(version, blosc, read, tmp_path):
    zarr.create_array(path := tmp_path / "store", data=ROWS, zarr_format=version, compressors=blosc)
    assert_array_equal(read(path).values, ROWS)
    (chunk := largest_file(path)).write_bytes(chunk.read_bytes()[:-3])
    with pytest.raises(InputError, match="is cut short"):
        read(path)
    with pytest.raises(InputError, match="is cut short"):
        iso.PCA().fit(zarr.open_array(path, mode="r"))


@pytest.mark.parametrize("part", ["data", "indices"])
def test_a_short_blosc_chunk_of_a_sparse_matrix(part, read, tmp_path):
    matrix, group = scipy.sparse.csr_array(ROWS), zarr.open_group(path := tmp_path / "store").create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": ROWS.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), compressors=zarr.codecs.BloscCodec())
    assert_allclose(iso.PCA(1).fit(path).mean_, ROWS.mean(axis=0))
    (chunk := path / "X" / part / "c" / "0").write_bytes(chunk.read_bytes()[:-3])
    with pytest.raises(InputError, match="is cut short"):
        iso.PCA(1).fit(path)


@pytest.mark.parametrize(
    ("at", "patch", "message"),
    [(176, b"\xff\x7f", "damaged"), (180, b"\xf0\xff\xff\x7f", "damaged"), (160, b"\0\0\0\x70", "over the limit")],
    ids=["crashes SciPy", "asks for 2 GB", "declares 90 GB"],
)
def test_a_damaged_mat_file_harms_nothing(at, patch, message, read, tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"X": ROWS})
    content = path.read_bytes()
    path.write_bytes(content[:at] + patch + content[at + len(patch) :])
    with pytest.raises(InputError, match=message):
        read(path)


def test_a_survey_that_declares_too_many_rows(read, tmp_path):
    SURVEYS["spss"](path := tmp_path / "a.sav")
    content = path.read_bytes().replace(struct.pack("<qq", 1, 4), struct.pack("<qq", 1, 2**26))
    path.write_bytes(content[:80] + struct.pack("<i", 2**26) + content[84:])
    with pytest.raises(InputError, match="limit of 50,000,000"):
        read(path)


@pytest.mark.parametrize(("shape", "message"), [((2**40, 8), "never written"), ((2, 2**26), "columns")])
def test_an_array_that_is_only_declared(shape, message, read, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("X", shape, "u1", chunks=(1, 8))
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.h5")


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    hdf5(tmp_path / "a.h5", X=ROWS)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[hdf5\]"):
        open_dataset(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"%PDF-1.7\n1,2\n3,4\n", "a PDF document"),
        (gzip.compress(b"X\n\0\0\0\3" + bytes(40)), "an R data file"),
        (pickle.dumps(ROWS), "a Python pickle"),
        (bz2.compress(b"1,2\n"), "a bzip2 file"),
        (gzip.compress(b"\x89HDF\r\n\x1a\n"), "an HDF5 file inside a gzip file"),
        (ROWS.tobytes(), "binary format"),
        (np.random.default_rng(0).bytes(9000), "binary format"),
    ],
    ids=range(7),
)
def test_a_format_that_is_not_read_is_named(content, message, read, saved):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_an_option_for_another_format(saved):
    with pytest.raises(InputError, match="array needs an HDF5"):
        open_dataset(saved("1,2\n3,4\n"), ReadOptions(array="X"))
