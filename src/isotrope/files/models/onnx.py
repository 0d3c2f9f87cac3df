"""Writing a model's steps as an ONNX graph of standard operators."""

from __future__ import annotations

import json
from os import PathLike
from typing import Any

import numpy as np

from isotrope.core import __version__
from isotrope.core.errors import InputError, import_extra, option
from isotrope.files.atomic import atomic, check_suffix
from isotrope.methods.portable import Portable

# Old enough for the runtimes that are deployed, and new enough to have every operator in float64.
_OPSET, _IR_VERSION = 13, 7
# Protocol buffers hold under 2 GiB; this leaves room for the names.
MAX_ONNX_BYTES = 2_000_000_000


class _Graph:
    """Nodes in the order that they run. An operand is the name of a result, or an array to store."""

    def __init__(self, onnx: Any) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [result], result, **attributes))
        return result

    def _constant(self, values: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(values), name))
        return name


def _add_steps(node: _Graph, steps: Portable) -> None:
    affine, number, rows = steps.affine, steps.affine.bias.dtype.type, "input"
    if steps.fill is not None:
        rows = node("Where", node("IsNaN", rows), steps.fill, rows)
    if affine.origin.any():
        rows = node("Sub", rows, affine.origin)
    image = rows
    for factor in affine.factors:
        image = node("MatMul", image, factor)
    if affine.diagonal is not None:
        image = node("Add", image, node("Mul", rows, affine.diagonal))
    image = node("Add", image, affine.bias)
    if steps.floor is not None:
        sizes = node("Abs", image)
        is_real = node("Greater", node("ReduceMax", node("Sub", sizes, steps.floor), axes=[1]), number(0))
        image = node("Div", image, node("Where", is_real, node("ReduceMax", sizes, axes=[1]), number(np.inf)))
        # Older releases of onnxruntime have no ReduceL2 in float64.
        lengths = node("Sqrt", node("ReduceSumSquare", image, axes=[1]))
        node("Div", image, node("Max", lengths, number(1)))
    node.nodes[-1].output[0] = "output"


def write_onnx(path: str | PathLike[str], steps: Portable) -> None:
    check_suffix("graph", path, ".onnx")
    if (size := sum(factor.nbytes for factor in steps.affine.factors)) > MAX_ONNX_BYTES:
        raise InputError(
            f"This model takes {size / 1e9:.1f} GB, past the limit of {MAX_ONNX_BYTES / 1e9:.0f} GB for an ONNX file. "
            f"Fit with a smaller {option('n_components')}."
        )
    onnx = import_extra("onnx", "onnx")
    helper, node = onnx.helper, _Graph(onnx)
    _add_steps(node, steps)
    names = {"input": steps.input_names, "output": steps.output_names}
    kind = helper.np_dtype_to_tensor_dtype(steps.affine.bias.dtype)
    ends = ([helper.make_tensor_value_info(end, kind, ["rows", len(columns)])] for end, columns in names.items())
    model = helper.make_model(
        helper.make_graph(node.nodes, "isotrope", *ends, node.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="isotrope",
        producer_version=__version__,
    )
    helper.set_model_props(model, {f"{end}_names": json.dumps(columns) for end, columns in names.items()})
    with atomic(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
