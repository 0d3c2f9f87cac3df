"""Saving a model as flat fields, and reading it back. Nothing that a file names is imported or run."""

from __future__ import annotations

import math
import struct
import zipfile
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from tokenize import TokenError
from typing import Any

import numpy as np

from isotrope.core import __version__
from isotrope.core.errors import InputError
from isotrope.core.projection import Affine
from isotrope.core.record import Damaged, Fields, SavedFields, is_finite
from isotrope.files.models.archive import Archive, open_archive, write_archive
from isotrope.files.models.migration import from_version_1
from isotrope.methods.factors.analysis import FactorResult
from isotrope.methods.ica.analysis import ICAResult
from isotrope.methods.model import Model
from isotrope.methods.pca import PCAResult
from isotrope.methods.whitening import WhiteningResult
from isotrope.nn.state import BatchNormState

FORMAT, VERSION = "isotrope-model", 2

# The result that each value of "kind" stands for.
RESULTS: dict[str, Any] = {result.kind: result for result in (PCAResult, WhiteningResult, FactorResult, ICAResult)}
_CODES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_DTYPES = {dtype.name: dtype for dtype in map(np.dtype, _CODES)}
# The fields that hold values by name.
_DICTS = ("options", "parameters")
# What zipfile, json, NumPy and a model's own arithmetic raise on values that make no sense.
_SYMPTOMS = (
    *(zipfile.BadZipFile, struct.error, EOFError, SyntaxError, TokenError),
    *(ValueError, TypeError, LookupError, ArithmeticError, RuntimeError),
)


@dataclass(frozen=True)
class Contents:
    """A model, and those of its estimator's parameters that are not the options it was fitted with."""

    model: Model[Any] | BatchNormState
    parameters: dict[str, Any] = field(default_factory=dict)
    id_column: str | None = None
    """The column that named the rows of the file that a command fitted."""
    units: tuple[str, ...] = ()
    """The unit of each column of that file, or a blank, if it stated any."""


def write_model(path: str | PathLike[str], contents: Contents) -> None:
    """Write a model file. If that fails, any file that was there stays as it was."""
    of_file = {"id_column": contents.id_column, "feature_units": contents.units or None}
    values: Fields = {"parameters": contents.parameters} | of_file | contents.model.to_fields()
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "written_by": f"isotrope {__version__}"}
    try:
        for name, value in values.items():
            if name in _DICTS:
                header[name] = {key: _encoded(item, key) for key, item in value.items()}
            elif name not in arrays and value is not None:
                header[name] = _encoded(value, name)
        _contents(values)  # The reader's checks run now too, while the rows are still there to fit again.
    except Damaged as error:
        raise InputError(f"Cannot write {path}: {error}.") from None
    write_archive(path, header, arrays)


def read_model(path: str | PathLike[str]) -> Contents:
    """Read a model file, and check it."""
    try:
        with open_archive(path) as archive:
            return _contents(_read_fields(path, archive))
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"There is not enough memory to load {path}.") from None
    except _SYMPTOMS as error:
        reason = str(error) if isinstance(error, Damaged) else f"it cannot be read ({str(error)[:200]})"
        raise InputError(f"{path} is damaged, or is not a model file: {reason}. Save or copy it again.") from None


def read_fitted(path: str | PathLike[str]) -> tuple[Model[Any], Contents]:
    """Read a model file that holds a map from rows to scores. Return that, and all that the file holds."""
    contents = read_model(path)
    if not isinstance(contents.model, Model):
        raise InputError(f"{path} holds a batch-norm layer, which works on batches. Load it with iso.load.")
    return contents.model, contents


@np.errstate(all="ignore")
def _read_fields(path: str | PathLike[str], archive: Archive) -> Fields:
    match header := archive.header():
        case {"format": name, "version": int(version), "parameters": dict()} if name == FORMAT and version == 1:
            values = from_version_1(header.get("model"), partial(_decoded, archive=archive))
            return values | {"parameters": _decoded_dict(header["parameters"])}
        case {"format": name, "version": int(version)} if name == FORMAT and version == VERSION:
            values = {key: (_decoded_dict if key in _DICTS else _decoded)(node) for key, node in header.items()}
            return values | {name: archive.array(name) for name in archive.array_names()}
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise InputError(
                f"{path} is from a newer isotrope: it is in version {version} of the model format, and "
                f"isotrope {__version__} reads up to version {VERSION}. Upgrade isotrope to load it."
            )
    raise Damaged("its header is not that of a model")


@np.errstate(all="ignore")
def _contents(values: Fields) -> Contents:
    """Build the model and try it, so that it fails now or not at all."""
    record = SavedFields(values)
    kind, parameters = record.value("kind", str), record.value("parameters", dict)
    try:
        if kind == BatchNormState.kind:
            return Contents(BatchNormState.from_record(record), parameters)
        if kind not in RESULTS:
            raise Damaged(f"its kind, {kind[:80]!r}, is unknown")
        model = Model.from_record(record, RESULTS[kind])
        projection, width = model.result.projection, len(model.output_names)
    except InputError as error:
        raise Damaged(str(error).rstrip(".")) from None
    if not (width and _maps(projection.forward, model.schema.width, width)):
        raise Damaged("it does not map its columns to finite scores")
    if not _maps(projection.backward, width, model.schema.width):
        raise Damaged("it does not map its scores back to finite rows")
    units = record.items("feature_units", str, ())
    record.require(len(units) in (0, model.schema.width), "feature_units", "n_features")
    return Contents(model, parameters, record.value("id_column", str, None), units)


def _maps(affine: Affine, width_in: int, width_out: int) -> bool:
    image = affine(np.ones((1, width_in)))
    return (len(affine.origin), affine.width) == (width_in, width_out) and is_finite(image)


def _encoded(value: Any, name: str) -> Any:
    """Return a value as JSON can hold it."""
    match value:
        case np.generic() if value.dtype.name in _DTYPES:
            return {"scalar": value.dtype.name, "value": _encoded(value.item(), name)}
        case np.dtype():
            return {"dtype": value.name}
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            items = [_encoded(item, name) for item in value]
            return items if isinstance(value, tuple) else {"list": items}
    raise Damaged(f"{name} is a {type(value).__name__}, which a model file cannot hold")


def _decoded(node: Any, archive: Archive | None = None) -> Any:
    """Undo `_encoded`. Only version 1 refers to the entries of its ``archive`` from the header."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return tuple(map(_decoded, node))
        case {"list": list(items)}:
            return list(map(_decoded, items))
        case {"array": str(name)} if archive:
            return archive.array(name)
        case {"scalar": str(name), "value": bool() | int() | float() | {"float": _} as value} if name in _DTYPES:
            with np.errstate(over="raise"):
                return _DTYPES[name].type(_decoded(value))
        case {"dtype": str(name)} if name in _DTYPES:
            return _DTYPES[name]
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
    raise Damaged("it holds a value of an unknown type")


def _decoded_dict(node: Any) -> Any:
    return {name: _decoded(item) for name, item in node.items()} if isinstance(node, dict) else node
