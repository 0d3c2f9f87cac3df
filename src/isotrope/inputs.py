"""Anything that a user may pass as data, opened as a source. This is the one place that looks at a container's type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotrope.compute.device import Device, is_tensor, to_host
from isotrope.core.arrays import FLOAT64, Vector
from isotrope.core.errors import InputError
from isotrope.sources.array import check_shape, readable, real_array
from isotrope.sources.sliced import Sliced
from isotrope.sources.source import InMemory, Source
from isotrope.sources.sparse import SparseBlock, is_sparse, sparse_rows
from isotrope.sources.stream import Stream
from isotrope.sources.tensors import Tensors, on_device


def source_of(x: Any, weights: Any = None, device: Any = None) -> Source:
    """Open rows of any supported kind. ``device`` names a torch device for the products to run on."""
    place = None if device is None else Device.named(device)
    source: Source
    if isinstance(x, Source):
        source = x.opened()
    elif type(x) is np.ndarray:
        source = hold(x)
    elif is_paths(x):
        from isotrope.files.dataset import open_dataset

        source = open_dataset(x).opened()
    elif is_dask(x):
        from isotrope.sources.dask import DaskSource

        source = DaskSource.of(x, hold)
    elif is_store(x):
        check_shape(tuple(x.shape))
        source = Sliced(x)
    elif is_stream(x):
        source = Stream(x, hold)
    else:
        source = hold(x, place)
    if place:
        source.device, source.carry = place, partial(on_device, device=place)
    if weights is not None:
        source.weights = _checked_weights(weights, source.n_rows)
    return source


def is_paths(x: Any) -> bool:
    first = x[0] if isinstance(x, (list, tuple)) and x else x
    return isinstance(first, str) or hasattr(type(first), "__fspath__")


def is_dask(x: Any) -> bool:
    return hasattr(x, "__dask_graph__")


def is_store(x: Any) -> bool:
    """Say whether ``x`` has a shape and slices, and is none of the containers that are held in memory."""
    if not (hasattr(x, "shape") and hasattr(x, "__getitem__")):
        return False
    return not (isinstance(x, np.ndarray) or is_tensor(x) or is_sparse(x) or is_table(x) or len(x.shape) < 2)


def is_stream(x: Any) -> bool:
    return (
        not hasattr(x, "shape")
        and isinstance(x, Iterable)
        and not isinstance(x, Sequence)
        and not hasattr(x, "__array__")
    )


def is_table(x: Any) -> bool:
    return hasattr(x, "shape") and hasattr(x, "columns")


def hold(x: Any, device: Device | None = None) -> InMemory:
    """Open rows that are all at hand."""
    if type(x) is not np.ndarray:
        if is_tensor(x):
            return Tensors(x, device)
        if is_sparse(x):
            return InMemory.of(sparse_rows(x), kind=SparseBlock)
        if is_table(x):
            from isotrope.sources.table import open_table

            return InMemory.of(*open_table(x))
    array = real_array(x)
    check_shape(array.shape)
    return InMemory.of(readable(array))


def _checked_weights(weights: Any, n_rows: int | None) -> Vector:
    if n_rows is None:
        raise InputError("Weights need rows whose number is known. Pass the blocks and their weights to partial_fit.")
    given = np.asarray(np.asarray(readable(real_array(to_host(weights)))).real, FLOAT64)
    given = np.full(n_rows, given) if given.ndim == 0 else given
    if given.shape != (n_rows,):
        raise InputError(f"Expected one weight for each of the {n_rows:,} rows; got shape {given.shape}.")
    bad = np.flatnonzero(~((given >= 0) & (given < np.inf)))
    if len(bad):
        raise InputError(f"Weights must be finite and 0 or more; row {bad[0]} has {given[bad[0]]}.")
    return given
