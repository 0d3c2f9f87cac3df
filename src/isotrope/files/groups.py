"""Files that hold arrays by name: HDF5 and Zarr, with AnnData's, netCDF's and MATLAB's ways of using them."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, import_extra, option
from isotrope.core.schema import listed, quoted
from isotrope.files.arrays import StoredArray, as_text, check_held
from isotrope.files.columns import distinct_names
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_HELD_BYTES, MAX_PACKING_RATIO
from isotrope.files.stored import Stored
from isotrope.sources.sliced import StoredSparse, guarded
from isotrope.sources.sparse import is_sparse

# Opens the file for one use, and gives its arrays and groups by their paths.
Opener = Callable[[], AbstractContextManager[Any]]

# What netCDF writes for a missing float, unless the variable has a _FillValue.
_NETCDF_DEFAULT_FILL = 9.969209968386869e36


def open_hdf5(file: Stored, options: ReadOptions) -> StoredArray:
    h5py = import_extra("h5py", "hdf5")

    @contextmanager
    def opened() -> Iterator[Any]:
        with file.parsed_as("HDF5"), h5py.File(file.path, "r") as root:
            yield root

    with opened() as root:
        nodes: dict[str, Any] = {}
        root.visititems(nodes.__setitem__)  # This follows no link to another file.
        return _array_among(file, options, opened, nodes)


def open_zarr(file: Stored, options: ReadOptions) -> StoredArray:
    zarr = import_extra("zarr", "zarr")

    @contextmanager
    def opened() -> Iterator[Any]:
        with file.parsed_as("Zarr"):
            root = zarr.open(file.path, mode="r")
            yield {file.path.name: root} if _is_array(root) else root

    with opened() as root:
        return _array_among(file, options, opened, root if isinstance(root, dict) else dict(root.members(None)))


def _array_among(file: Stored, options: ReadOptions, opened: Opener, nodes: Mapping[str, Any]) -> StoredArray:
    sparse = tuple(f"{name}/" for name, node in nodes.items() if _is_sparse_group(node))
    arrays = {
        name: node
        for name, node in sorted(nodes.items())
        if (_is_array(node) or _is_sparse_group(node)) and not name.startswith((*sparse, "#"))
        if node.attrs.get("MATLAB_class") != b"char"
    }
    if not all(name in nodes and "_index" in nodes[name].attrs for name in ("obs", "var")):
        return chosen_array(file, options, opened, arrays)

    # AnnData, whose rows are named in "obs" and whose columns are named in "var".
    matrices = {
        name: arrays[name] for name in arrays if name in ("X", "raw/X") or name.startswith(("layers/", "obsm/"))
    }
    name = _chosen(file, options.array or ("X" if "X" in matrices else None), matrices)
    array = chosen_array(file, replace(options, array=name), opened, {name: matrices[name]})
    var, obs = "raw/var" if name == "raw/X" else "var", nodes["obs"].attrs
    header = None
    if not name.startswith("obsm/"):
        header = distinct_names(_texts(file, opened, f"{var}/{nodes[var].attrs['_index']}", array.shape[1]))
    id_name = "obs" if obs["_index"] == "_index" else obs["_index"]
    columns = {column: column for column in obs["column-order"]} | {id_name: obs["_index"]}
    annotations = {text: partial(_texts, file, opened, f"obs/{path}", array.shape[0]) for text, path in columns.items()}
    notes = [f'Read "X" of {file.name}. {option("array")} chooses among {listed(list(matrices))}.']
    notes *= options.array is None and len(matrices) > 1
    return replace(array, header=header, annotations=annotations, id=id_name, notes=notes)


def chosen_array(file: Stored, options: ReadOptions, opened: Opener, arrays: Mapping[str, Any]) -> StoredArray:
    """Describe the array that is asked for, or the only one. Any other with a value for each row can label them."""
    shapes = {name: _shape(node) for name, node in arrays.items()}
    numeric = {name: node for name, node in arrays.items() if _is_sparse_group(node) or node.dtype.kind in "biufc"}
    if options.array is None:
        carried = (options.id, options.label)
        numeric = {name: node for name, node in numeric.items() if math.prod(shapes[name]) > 1 and name not in carried}
    name = _chosen(file, options.array, numeric)
    n_rows = next(iter(shapes[name]), 0)

    def described(root: Any) -> StoredArray:
        node = root[name]
        if _is_sparse_group(node):
            for part in ("data", "indices", "indptr"):
                _check_size(file, node[part], held=node.attrs["encoding-type"] == "csc_matrix")
            return StoredArray.of(file, StoredSparse(node))
        _check_size(file, node)
        return StoredArray.of(file, _Decoded(node) if hasattr(node, "attrs") else node)

    def blocks(start: int) -> Iterator[Any]:
        with opened() as root:
            yield from described(root).blocks(start)

    vectors = [other for other, shape in shapes.items() if n_rows in shape and math.prod(shape) == n_rows]
    annotations = {other: partial(_texts, file, opened, other, n_rows) for other in vectors if other != name}
    unused = [other for other in arrays if other not in (name, options.id, options.label)]
    notes = [f'Read "{name}" of {file.name}, and not {listed(unused)}.'] * (options.array is None and bool(unused))
    with opened() as root:
        return replace(described(root), blocks=blocks, annotations=annotations, notes=notes)


def _chosen(file: Stored, wanted: str | None, arrays: Mapping[str, Any]) -> str:
    if not arrays:
        raise InputError(f"{file.name} holds no array of numbers. Save the rows as a plain matrix, or as CSV.")
    if wanted is None and len(arrays) == 1:
        return next(iter(arrays))
    if wanted is not None and wanted.strip("/") in arrays:
        return wanted.strip("/")
    largest = sorted(arrays, key=lambda name: -math.prod(_shape(arrays[name])))
    shown = listed(largest, lambda name: f"{quoted(name)[1:-1]} ({' x '.join(map(str, _shape(arrays[name])))})")
    fault = "has several arrays:" if wanted is None else f'has no array of numbers called "{wanted}". It has'
    raise InputError(f"{file.name} {fault} {shown}. Choose one, as in {option('array', largest[0])}.")


class _Decoded:
    """An array as its writer meant it: MATLAB reverses the axes, and netCDF packs numbers and marks missing ones."""

    def __init__(self, node: Any) -> None:
        self.node, self.shape, self.reversed = guarded(node), _shape(node), "MATLAB_class" in node.attrs
        self.chunks = node.chunks[::-1] if node.chunks and self.reversed else node.chunks
        attributes = node.attrs
        self.unsigned = node.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
        self.missing = _missing_marks(node)
        self.scale = np.asarray(attributes.get("scale_factor", 1), float).item()
        self.offset = np.asarray(attributes.get("add_offset", 0), float).item()

    def __getitem__(self, rows: slice) -> Array:
        stored = self.node[..., rows].T if self.reversed else self.node[rows]
        values = stored.astype(f"u{stored.itemsize}") if self.unsigned else stored
        if len(self.missing):
            values = np.where(np.isin(stored, self.missing), np.nan, values)
        return np.asarray(values if (self.scale, self.offset) == (1, 0) else values * self.scale + self.offset)


def _missing_marks(node: Any) -> Array:
    """Return the stored values, other than NaN, that netCDF's conventions take as missing."""
    fill = node.attrs.get("_FillValue", ())
    if "_ARRAY_DIMENSIONS" in node.attrs and node.fill_value is not None:  # As xarray writes Zarr's format 2.
        fill = node.fill_value
    elif isinstance(fill, str):  # As it writes format 3.
        fill = np.frombuffer(base64.b64decode(fill), "<f8")
    elif node.dtype.kind == "f" and float(getattr(node, "fillvalue", 0)) == _NETCDF_DEFAULT_FILL:
        fill = np.append(fill, _NETCDF_DEFAULT_FILL)
    marks = np.concatenate([np.ravel(fill), np.ravel(node.attrs.get("missing_value", ()))])
    return marks[~np.isnan(marks)].astype(node.dtype) if len(marks) else marks


def _texts(file: Stored, opened: Opener, path: str, length: int) -> list[str]:
    """Return a vector as text. AnnData keeps one with categories or gaps as a group."""

    def spelled(node: Any) -> list[str]:
        if _is_array(node):
            _check_size(file, node, held=True)
            return as_text(np.ravel(node.toarray() if is_sparse(node) else guarded(node)[...]))
        if "codes" in node:
            categories = [*spelled(node["categories"]), ""]  # A missing one has the code -1.
            return [categories[int(code)] for code in spelled(node["codes"])]
        return [
            "" if gap == "True" else text
            for text, gap in zip(*map(spelled, (node["values"], node["mask"])), strict=True)
        ]

    with opened() as root:
        texts = spelled(root[path])
    if len(texts) != length:
        raise InputError(f'{file.name} is damaged: "{path}" has {len(texts):,} values, where {length:,} are needed.')
    return texts


def _check_size(file: Stored, node: Any, held: bool = False) -> None:
    """Refuse an array that a small file merely declares, and chunks that are too large to unpack."""
    if is_sparse(node):
        return
    size = math.prod(node.shape) * node.dtype.itemsize
    if size > max(MAX_HELD_BYTES, MAX_PACKING_RATIO * file.size):
        raise InputError(
            f"{file.name} declares {size:,} bytes of values in {file.size:,} bytes, over the limit of "
            f"{MAX_PACKING_RATIO:,} to 1. Most of them were never written."
        )
    chunk = math.prod(getattr(node, "chunks", None) or ()) * node.dtype.itemsize
    check_held(f"A chunk of {file.name}", chunk, "Write it again in smaller chunks.")
    check_held(f"A part of {file.name}", size * held, "If that is a CSC matrix, save it as CSR, which is streamed.")


def _is_array(node: Any) -> bool:
    return getattr(node, "shape", None) is not None


def _is_sparse_group(node: Any) -> bool:
    return str(getattr(node, "attrs", {}).get("encoding-type")) in ("csr_matrix", "csc_matrix")


def _shape(node: Any) -> tuple[int, ...]:
    shape = tuple(map(int, node.attrs["shape"] if _is_sparse_group(node) else node.shape))
    return shape[::-1] if "MATLAB_class" in getattr(node, "attrs", ()) else shape
