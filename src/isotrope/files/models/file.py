"""Saving a model field by field, and reading it back. A file can only pick types from the one table of them."""

from __future__ import annotations

import math
import struct
import zipfile
from dataclasses import dataclass, field, fields
from functools import partial
from os import PathLike
from tokenize import TokenError
from typing import Any

import numpy as np

from isotrope import __version__
from isotrope.core.arrays import Array
from isotrope.core.errors import InputError
from isotrope.files.models.archive import Archive, Damaged, open_archive, write_archive
from isotrope.files.models.checks import Lengths, check_model
from isotrope.files.models.types import TYPES, VERSION
from isotrope.methods.model import Model
from isotrope.nn.state import BatchNormState

FORMAT = "isotrope-model"

_NAMES = {kind: name for name, (kind, _) in TYPES.items()}
_CODES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_DTYPES = {dtype.name: dtype for dtype in map(np.dtype, _CODES)}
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


def write_model(path: str | PathLike[str], contents: Contents) -> None:
    """Write a model file. If that fails, any file that was there stays as it was."""
    arrays: dict[str, Array] = {}
    encoded = partial(_encoded, arrays=arrays, lengths=Lengths())
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "written_by": f"isotrope {__version__}"}
    # The reader's checks run now too, while the rows are still there to fit again.
    try:
        header["parameters"] = {name: encoded(value, name) for name, value in contents.parameters.items()}
        header["model"] = encoded(contents.model, "model")
        if isinstance(contents.model, Model):
            check_model(contents.model)
    except Damaged as error:
        raise InputError(f"Cannot write {path}: {error}.") from None
    write_archive(path, header, arrays)


def read_model(path: str | PathLike[str]) -> Contents:
    """Read a model file, and check it."""
    try:
        with open_archive(path) as archive:
            header = archive.header()
            _check_version(path, header)
            return _contents(header, archive)
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"There is not enough memory to load {path}.") from None
    except _SYMPTOMS as error:
        reason = str(error) if isinstance(error, Damaged) else f"it cannot be read ({str(error)[:200]})"
        raise InputError(f"{path} is damaged, or is not a model file: {reason}. Save or copy it again.") from None


def read_fitted(path: str | PathLike[str]) -> Model[Any]:
    """Read a model file that holds a map from rows to scores."""
    model = read_model(path).model
    if not isinstance(model, Model):
        raise InputError(f"{path} holds a batch-norm layer, which works on batches. Load it with iso.load.")
    return model


def _check_version(path: str | PathLike[str], header: Any) -> None:
    match header:
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise InputError(
                f"{path} is from a newer isotrope: it is in version {version} of the model format, and "
                f"isotrope {__version__} reads up to version {VERSION}. Upgrade isotrope to load it."
            )
        case {"format": name, "version": version, "model": _, "parameters": dict()} if name == FORMAT:
            if version == VERSION:
                return
    raise Damaged("its header is not that of a model")


def _contents(header: dict[str, Any], archive: Archive) -> Contents:
    lengths = Lengths()
    try:
        model = _decoded(header["model"], "model", archive, lengths)
        if isinstance(model, Model):
            check_model(model)
        elif not isinstance(model, BatchNormState):
            raise Damaged("it holds no model")
        return Contents(model, {k: _decoded(v, k[:80], archive, lengths) for k, v in header["parameters"].items()})
    except InputError as error:
        raise Damaged(str(error).rstrip(".")) from None


def _stored_fields(kind: type[Any]) -> list[str]:
    return [field.name for field in fields(kind) if field.init]


def _encoded(value: Any, place: str, arrays: dict[str, Array], lengths: Lengths) -> Any:
    """Return a value as JSON can hold it. Arrays go into ``arrays``, under their places in the tree."""
    match value:
        case np.ndarray():
            arrays[place] = value
            return {"array": place}
        case np.generic() if value.dtype.name in _DTYPES:
            return {"scalar": value.dtype.name, "value": _encoded(value.item(), place, arrays, lengths)}
        case np.dtype():
            return {"dtype": value.name}
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            items = [_encoded(item, f"{place}.{at}", arrays, lengths) for at, item in enumerate(value)]
            return items if isinstance(value, tuple) else {"list": items}
    if type(value) not in _NAMES:
        raise Damaged(f"{place} is a {type(value).__name__}, which a model file cannot hold")
    name, values = _NAMES[type(value)], {key: getattr(value, key) for key in _stored_fields(type(value))}
    parts = {key: _encoded(item, f"{place}.{key}", arrays, lengths) for key, item in values.items()}
    lengths.check_fields(*TYPES[name], values, place)
    lengths.check_part(value, place)
    return {"type": name, "fields": parts}


def _decoded(node: Any, place: str, archive: Archive, lengths: Lengths) -> Any:
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return tuple(_decoded(item, place, archive, lengths) for item in node)
        case {"list": list(items)}:
            return list(_decoded(items, place, archive, lengths))
        case {"array": str(name)}:
            return archive.array(name)
        case {"scalar": str(name), "value": bool() | int() | float() | {"float": _} as value} if name in _DTYPES:
            with np.errstate(over="raise"):
                return _DTYPES[name].type(_decoded(value, place, archive, lengths))
        case {"dtype": str(name)} if name in _DTYPES:
            return _DTYPES[name]
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"type": str(name), "fields": dict(given)} if name in TYPES:
            kind, shapes = TYPES[name]
            if given.keys() != set(_stored_fields(kind)):
                raise Damaged(f"{place} does not have the fields of the type {name!r}")
            values = {key: _decoded(item, f"{place}.{key}", archive, lengths) for key, item in given.items()}
            lengths.check_fields(kind, shapes, values, place)
            part = kind(**values)
            lengths.check_part(part, place)
            return part
    raise Damaged(f"{place} is of an unknown type")
