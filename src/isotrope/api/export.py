"""`export`: a fitted estimator as an ONNX graph."""

from __future__ import annotations

from os import PathLike
from typing import Any

from isotrope.files.models.onnx import write_onnx
from isotrope.methods.portable import Portable, model_of


def export(
    model: Any, path: str | PathLike[str], *, inverse: bool = False, l2: bool = False, dtype: Any = "float32"
) -> None:
    """Write a fitted estimator's ``transform`` as an ONNX graph from "input" to "output". Needs the ``onnx`` extra.

    Parameters
    ----------
    inverse : bool
        Write ``inverse_transform`` instead.
    l2 : bool
        Scale each row that comes out to length 1. A zero row stays zero.
    dtype : {"float32", "float64"}
        The type of the input and the output.
    """
    write_onnx(path, Portable.of(model_of(model), inverse, l2, dtype))
