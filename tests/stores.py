"""Every way of holding rows, so that one test can be asked of them all."""

import io
import tempfile
from pathlib import Path

import dask.array
import dask.dataframe
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import torch

from isotrope.inputs import source_of

_FOLDER = tempfile.TemporaryDirectory()


def saved(rows):
    with tempfile.NamedTemporaryFile(suffix=".npy", dir=_FOLDER.name, delete=False) as file:
        np.save(file, rows)
    return Path(file.name)


def uneven(rows):
    """Blocks of two rows, none, one, and the rest in two parts."""
    return np.split(rows, [2, 2, 3, max(3, len(rows) // 3)])


def in_columns(rows):
    """A pandas table with no single array behind it."""
    return pd.concat([pd.Series(column.copy(), name=f"c{at}") for at, column in enumerate(rows.T)], axis=1).copy(
        deep=False
    )


def wider_than_half(rows):
    return rows.astype(np.float32) if rows.dtype == np.float16 else rows


def in_hdf5(rows, **options):
    return h5py.File(io.BytesIO(), "w").create_dataset("rows", data=rows, **options)


def as_vectors(rows):
    """An Arrow column of lists, in several chunks."""
    lists = [pa.FixedSizeListArray.from_arrays(pa.array(part.ravel()), rows.shape[1]) for part in uneven(rows)]
    return pa.chunked_array(lists)


class Batches:
    """An iterable that starts afresh, as a DataLoader does."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(uneven(self.rows))


REREADABLE = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows[::-1], 2, axis=1)[::-1, ::2],
    "swapped": lambda rows: rows.astype(rows.dtype.newbyteorder()),
    "memory map": lambda rows: np.load(saved(rows), mmap_mode="r"),
    "pandas": pd.DataFrame,
    "pandas columns": in_columns,
    "polars": lambda rows: pl.DataFrame(wider_than_half(rows), orient="row"),
    "csr": lambda rows: scipy.sparse.csr_array(wider_than_half(rows)),
    "csc": lambda rows: scipy.sparse.csc_matrix(wider_than_half(rows)),
    "files": lambda rows: [saved(part) for part in np.array_split(rows, 2)],
    "dask": lambda rows: dask.array.from_array(rows, (tuple(map(len, uneven(rows))), rows.shape[1] // 2 + 1)),
    "dask table": lambda rows: dask.dataframe.from_pandas(in_columns(rows), 3),
    "hdf5": in_hdf5,
    "vectors": as_vectors,
    "tensor": lambda rows: torch.tensor(rows),
    "tensor on a device": lambda rows: source_of(torch.tensor(rows), device="cpu"),
    "through a device": lambda rows: source_of(rows, device="cpu"),
}
STORES = REREADABLE | {"iterator": lambda rows: iter(uneven(rows)), "iterable": Batches}
SOLVERS = ["auto", "covariance", "gram", "krylov", "qr"]
# Each solver on each kind of block, and each other store on the solver that it would get.
ROUTES = [(store, "auto") for store in STORES] + [
    (store, solver)
    for store in ("array", "polars", "csr", "files", "dask", "tensor on a device")
    for solver in SOLVERS[1:]
]


def as_array(results):
    if isinstance(results, torch.Tensor):
        return results.cpu().numpy()
    return np.asarray(results) if hasattr(results, "shape") else np.concatenate(list(results))
