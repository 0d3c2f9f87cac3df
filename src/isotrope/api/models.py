"""`save`, `load` and `export`: between estimators and files."""

from __future__ import annotations

import importlib
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope.core.errors import InputError
from isotrope.files.models.file import Contents, read_model, write_model
from isotrope.files.models.onnx import write_onnx
from isotrope.methods.portable import Portable, exported_model, model_of
from isotrope.nn.layer import BatchNorm
from isotrope.nn.state import BatchNormState

if TYPE_CHECKING:
    from isotrope.estimators.base import Estimator

_PLAIN = (type(None), int, float, str, np.generic, tuple, list)


def save(model: Estimator | BatchNorm, path: str | PathLike[str]) -> None:
    """Write a fitted estimator, or an `isotrope.nn.BatchNorm`, to one file that holds no code.

    Everything is kept but ``device``, which belongs to the machine. A save that fails leaves the old file.

    Parameters
    ----------
    model : fitted estimator or BatchNorm
    path : str or path

    Examples
    --------
    >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
    >>> iso.save(iso.PCA(1).fit(X), "pca.npz")
    >>> np.load("pca.npz")["mean"]
    array([3., 2.])
    """
    if isinstance(model, BatchNorm):
        write_model(path, Contents(model.state()))
        return
    fitted = model_of(model)
    implied = type(model).from_model(fitted).get_params()
    # What is not plain, such as a random generator, is among the options as the fit understood it: a seed.
    changed = {
        name: value
        for name, value in model.get_params().items()
        if name != "device" and isinstance(value, _PLAIN) and repr(value) != repr(implied[name])
    }
    write_model(path, Contents(fitted, changed))


def load(path: str | PathLike[str]) -> Estimator | BatchNorm:
    """Read what `save` or ``--save`` wrote. Loading runs nothing from the file, and a damaged one is refused.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator or BatchNorm
        Of the class that was saved. Tell a type checker which with ``isinstance``.

    Examples
    --------
    >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
    >>> iso.save(iso.PCA(1).fit(X), "pca.npz")
    >>> iso.load("pca.npz")
    PCA(n_components=1)
    """
    contents = read_model(path)
    if isinstance(contents.model, BatchNormState):
        return BatchNorm.from_state(contents.model)
    # The package imports each estimator, and with it scikit-learn, on first use.
    estimator = getattr(importlib.import_module("isotrope"), contents.model.result.estimator).from_model(contents.model)
    if not contents.parameters.keys() <= estimator.get_params().keys() - {"device"}:
        raise InputError(f"{path} is damaged: it has parameters that {type(estimator).__name__} does not take.")
    return estimator.set_params(**contents.parameters)


def export(
    model: Estimator, path: str | PathLike[str], *, inverse: bool = False, l2: bool = False, dtype: Any = "float32"
) -> None:
    """Write a fitted estimator's ``transform`` as an ONNX graph from "input" to "output". Needs the ``onnx`` extra.

    Parameters
    ----------
    model : fitted estimator
    path : str or path
    inverse : bool
        Write ``inverse_transform`` instead.
    l2 : bool
        Scale each row that comes out to length 1. A zero row stays zero.
    dtype : {"float32", "float64"}
        The type of the input and the output.

    Examples
    --------
    >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
    >>> iso.export(iso.PCA(1).fit(X), "pca.onnx")
    >>> import onnxruntime
    >>> onnxruntime.InferenceSession("pca.onnx").run(None, {"input": np.float32(X)})[0].shape
    (4, 1)
    """
    write_onnx(path, Portable.of(exported_model(model), inverse, l2, dtype))
