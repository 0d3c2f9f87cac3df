"""Anything that a user may pass as data, opened as a source. This is the one place that looks at a container's type."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotrope.compute.device import Device, is_tensor, to_host
from isotrope.core.arrays import FLOAT64, Vector
from isotrope.core.errors import InputError, option
from isotrope.core.schema import Name, listed, quoted
from isotrope.sources.array import check_shape, explained, readable, real_array
from isotrope.sources.axes import Axes
from isotrope.sources.sliced import Sliced, StoredSparse
from isotrope.sources.source import InMemory, Source
from isotrope.sources.sparse import SparseBlock, is_sparse, sparse_rows
from isotrope.sources.stream import Repeatable, Stream
from isotrope.sources.tensors import Tensors, on_device


def source_of(x: Any, weights: Any = None, device: Any = None, feature_axis: int | str | None = None) -> Source:
    """Open rows of any supported kind. ``device`` names a torch device for the products to run on."""
    place = None if device is None else Device.named(device)
    source: Source
    if type(x) is np.ndarray and feature_axis is None and x.ndim == 2:
        source = _in_memory(real_array(x))
    elif isinstance(x, Source) or is_paths(x):
        source = _files(x, feature_axis)
    elif is_stream(x):
        source = (Stream if isinstance(x, Iterator) else Repeatable)(x, partial(_batch, feature_axis))
    else:
        source = _opened(x, place, feature_axis, lazily=True)
    if place:
        source.device, source.carry = place, partial(on_device, device=place)
    if weights is not None:
        source.weights = _checked_weights(_in_row_order(weights, x, source), source)
    source.announce()
    return source


def hold(x: Any, feature_axis: int | str | None = None) -> InMemory:
    """Open rows that are few enough to be all at hand."""
    source = _opened(x, None, feature_axis, lazily=False)
    assert isinstance(source, InMemory)
    return source


def is_paths(x: Any) -> bool:
    first = x[0] if isinstance(x, (list, tuple)) and x else x
    return isinstance(first, str) or hasattr(type(first), "__fspath__")


def is_dask(x: Any) -> bool:
    return hasattr(x, "__dask_graph__") and hasattr(x, "to_delayed")


def is_store(x: Any) -> bool:
    """Say whether ``x`` has a shape and slices, and is none of the containers that are held in memory."""
    if not (hasattr(x, "shape") and hasattr(x, "__getitem__")) or isinstance(x, np.ndarray):
        return False
    return not (is_tensor(x) or is_sparse(x) or is_table(x) or is_dask(x) or len(x.shape or ()) < 2)


def is_stream(x: Any) -> bool:
    if not isinstance(x, Iterable) or isinstance(x, Sequence):
        return False
    with explained(x):
        return not any(hasattr(x, name) for name in ("shape", "__array__", "keys"))


def is_table(x: Any) -> bool:
    return hasattr(x, "shape") and hasattr(x, "columns")


def row_index(x: Any) -> Any:
    """Return the pandas index that names a container's rows, or None."""
    return None if _is_a(x, "xarray", "DataArray") and x.ndim != 2 else _index(x, 0)


def _index(x: Any, axis: int) -> Any:
    """Return the pandas index along one of a container's axes, or None."""
    if hasattr(x, "iloc") and not is_dask(x):
        return x.axes[axis]
    if _is_a(x, "xarray", "DataArray"):
        return x.indexes.get(x.dims[axis])
    return (x.obs_names, x.var_names)[axis] if _is_a(x, "anndata", "AnnData") else None


def _row_names(x: Any) -> tuple[str, ...] | None:
    """Return the names of a table's rows, if they are words. With ``feature_axis=0`` they name the variables."""
    index = row_index(x)
    return tuple(index) if index is not None and all(isinstance(name, str) for name in index) else None


def _names_in_list(items: Sequence[Any], feature_axis: int) -> tuple[str, ...] | None:
    """Check that a list's Series, tables or DataArrays line up, and return the variables' names if those are words.

    Other labels may differ, as the dates of a series' windows do, but not in their order alone.
    """
    axis = feature_axis - 1
    if (first := _labels(items[0], axis)) is None:
        return None
    words = all(isinstance(label, str) for label in first)
    for at, item in enumerate(items):
        labels = _labels(item, axis) or first
        if labels != first and (words or set(labels) == set(first)):
            raise InputError(
                f"Item {at} of the list is labelled {listed(labels)}, and item 0 {listed(first)}. "
                "Give them the same labels in the same order or, to match them by position, pass their to_numpy()."
            )
    return first if words and feature_axis else None


def _labels(x: Any, axis: int) -> tuple[Any, ...] | None:
    if (index := _index(x, axis)) is not None:
        return tuple(index)
    return tuple(getattr(x, "column_names", None) or x.columns) if axis and is_table(x) else None


def _is_a(x: Any, module: str, name: str) -> bool:
    """Test for a class of a library that the user may have imported."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def _files(x: Any, feature_axis: int | str | None) -> Source:
    if not isinstance(x, Source):
        from isotrope.files.dataset import open_dataset

        x = open_dataset(x)
    if feature_axis not in (None, 1, -1) or (feature_axis is not None and x.schema.image_shape):
        raise InputError(
            f"Files are read as tables of rows, which does not suit {option('feature_axis', feature_axis)}. "
            'Pass the array itself, as from np.load(path, mmap_mode="r"), h5py or Zarr.'
        )
    return x.opened()


def _batch(feature_axis: int | str | None, batch: Any) -> InMemory:
    """Open a stream's block or, of an (x, y) pair, the first. A DataLoader gives such pairs as lists."""
    if isinstance(batch, tuple | list) and batch and len(getattr(batch[0], "shape", ())) > 1:
        shapes = [tuple(getattr(item, "shape", ())) for item in batch]
        if isinstance(batch, tuple) or is_tensor(batch[0]) or len(shapes[-1]) < 2:
            alike = len(batch) > 1 and len({shape[1:] for shape in shapes}) == 1
            if alike and shapes != [shapes[0], shapes[0]]:
                raise InputError(
                    f"A block holds {len(batch)} arrays with the same columns, so it is not a pair (x, y). "
                    "Concatenate them if all are data, or else give only the one that is."
                )
            batch = batch[0]
    return hold(batch, feature_axis)


class Contents(NamedTuple):
    """The numbers inside a container, with the columns' names and notes on what else it held."""

    values: Any
    names: tuple[Name, ...] | None = None
    notes: tuple[str, ...] = ()
    chunks: Sequence[int] | None = None


def unwrapped(x: Any) -> Contents:
    """Reach an array, tensor, sparse matrix, table, store or Dask collection."""
    if _is_a(x, "xarray", "DataArray"):
        if x.chunks or x.ndim < 2:
            return unwrapped(x.data)
        chunks = x.encoding.get("preferred_chunks", {})
        return Contents(x.variable, chunks=[int(np.max(chunks.get(dim, 1))) for dim in x.dims])
    if _is_a(x, "anndata", "AnnData"):
        if (values := x.X) is None:
            raise InputError("This AnnData has no X. Pass one of its layers.")
        return unwrapped(values)._replace(names=tuple(map(str, x.var_names)))
    if _is_a(x, "anndata.abc", "CSRDataset") or _is_a(x, "anndata.abc", "CSCDataset"):
        return Contents(StoredSparse(x.group))
    if is_dask(x) or is_tensor(x) or is_sparse(x) or is_store(x):
        return Contents(x)
    if is_table(x) or _is_column(x):
        from isotrope.sources.table import inside_table, vectors_in

        return Contents(*inside_table(x)) if is_table(x) else Contents(vectors_in(x) or real_array(x))
    if hasattr(x, "keys") and not hasattr(x, "shape"):
        keys = list(x.keys())
        raise InputError(
            f"Expected rows of numbers; got {type(x).__name__}, which holds {listed(keys) or 'nothing'}. "
            f"Pass one of them{f', as x[{quoted(keys[0])}]' if keys else ''}, or a table of them."
        )
    return Contents(real_array(x))


def _is_column(x: Any) -> bool:
    """Say whether ``x`` is one column: a Series, an Arrow array, or a NumPy vector of objects."""
    if isinstance(x, np.ndarray):
        return x.ndim == 1 and x.dtype.kind == "O"
    return hasattr(x, "to_frame") or _is_a(x, "pyarrow", "Array") or _is_a(x, "pyarrow", "ChunkedArray")


def _opened(x: Any, device: Device | None, feature_axis: int | str | None, lazily: bool) -> Source:
    """Open one container. ``lazily`` allows a source that reads it in blocks."""
    with explained(x):
        values, names, notes, chunks = unwrapped(x)
        labelled, axes = x if _is_a(x, "xarray", "DataArray") else None, None
        if feature_axis is None:
            check_shape(tuple(values.shape))
        if feature_axis is not None or labelled is not None:
            axes = Axes.of(tuple(values.shape), -1 if feature_axis is None else feature_axis, labelled)
            names = axes.names or (names if axes.feature_axis else _row_names(x))
            if is_table(values) and not axes.feature_axis:
                values = values.to_dask_array(lengths=True) if is_dask(values) else hold(values).block.read()
        if isinstance(x, list | tuple) and x and values.ndim > 1:
            names = _names_in_list(x, axes.feature_axis if axes else 1)

        source: Source
        if is_store(values) or (axes and isinstance(values, np.ndarray) and not axes.is_view(values)):
            source = Sliced(values, names, axes.feature_axis if axes else None, chunks)
            source = source if lazily else InMemory(source.whole(), source.schema)
        else:
            values = axes.rows_of(values) if axes else values
            if is_dask(values) and lazily:
                from isotrope.sources.dask import DaskSource

                source = DaskSource.of(values, hold)
            else:
                source = _in_memory(values.compute() if is_dask(values) else values, device)
    source.schema = replace(source.schema, names=names) if names else source.schema
    source.schema = replace(source.schema, coordinate=axes.coordinate) if axes else source.schema
    source.axes, source.set_aside = axes, notes
    return source


def _in_memory(x: Any, device: Device | None = None) -> InMemory:
    check_shape(tuple(x.shape))
    if type(x) is not np.ndarray:
        if is_tensor(x):
            return Tensors(x, device)
        if is_sparse(x):
            return InMemory.of(sparse_rows(x), kind=SparseBlock)
        if is_table(x):
            from isotrope.sources.table import open_table

            return InMemory.of(*open_table(x))
    return InMemory.of(readable(x))


def _in_row_order(weights: Any, x: Any, source: Source) -> Any:
    """Join a Series or a DataArray by its index, if that holds just the rows' own."""
    if getattr(weights, "ndim", None) != 1 or (source.axes and len(source.axes.shape) != 2):
        return weights
    ours, theirs = _index(x, 1 - source.axes.feature_axis if source.axes else 0), _index(weights, 0)
    if ours is None or theirs is None or len(ours) != len(theirs) or ours.equals(theirs) or set(ours) != set(theirs):
        return weights
    if not theirs.is_unique:
        raise InputError(
            "The weights have the rows' index in another order, and it repeats, so they cannot be joined by it. "
            "Put them in the rows' order, and pass their to_numpy()."
        )
    return weights.to_numpy()[theirs.get_indexer(ours)]


def _checked_weights(weights: Any, source: Source) -> Vector:
    if (n_rows := source.n_rows) is None:
        raise InputError("Weights need rows whose number is known. Pass the blocks and their weights to partial_fit.")
    with explained(weights):
        if source.axes and source.axes.labelled is not None and _is_a(weights, "xarray", "DataArray"):
            weights = source.axes.broadcast(weights)
        given = np.asarray(np.asarray(readable(real_array(to_host(weights)))).real, FLOAT64)
    if given.ndim == 0 or (source.axes and given.shape == source.axes.row_shape):
        given = np.broadcast_to(given.reshape(-1), n_rows).copy()
    if given.shape != (n_rows,):
        raise InputError(f"Expected one weight for each of the {n_rows:,} rows; got shape {given.shape}.")
    bad = np.flatnonzero(~((given >= 0) & (given < np.inf)))
    if len(bad):
        raise InputError(f"Weights must be finite and 0 or more; row {bad[0]} has {given[bad[0]]}.")
    return given
