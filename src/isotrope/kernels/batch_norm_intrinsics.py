"""What batch normalisation needs and Numba has no words for: atomics, calls by address, float16, room on the stack."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from isotrope.kernels.lanes import intrinsic

# Lanes in a tile: what keeps their numbers in the nearest cache, and on the stack.
MOST_LANES = 1024

# Without an instruction that widens float16, LLVM calls a library that Numba does not link.
_MACHINE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
READS_HALVES = _MACHINE.startswith(("aarch64", "arm64")) or "+f16c" in _FEATURES


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, board: Any, cell: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, _cell(context, builder, signature, values), values[2], "seq_cst")

        return types.int64(board, types.int64, types.int64), build

    return change


# Atomic changes to a cell. Each returns what the cell held before.
swap, add = _atomic("xchg"), _atomic("add")


@intrinsic
def read(typing: Any, board: Any, cell: Any) -> Any:
    """Read a cell that another thread may be changing."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "seq_cst", 8)

    return types.int64(board, types.int64), build


@intrinsic
def call(typing: Any, function: Any, *words: Any) -> Any:
    """Call the C function at an address, with arguments that are each one machine word."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [builder.extract_value(values[1], i) for i in range(len(words))]
        kind = ir.FunctionType(values[0].type, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.int64(types.int64, types.StarArgTuple.from_types(words)), build


@intrinsic
def like(typing: Any, pointer: Any, value: Any) -> Any:
    """Convert a value to the type that a pointer points to. Numba has no float16, so a uint16 stands for one."""

    def widen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(builder.bitcast(values[1], ir.HalfType()), context.get_value_type(pointer.dtype))

    if value == types.uint16:
        return pointer.dtype(pointer, value), widen
    return pointer.dtype(pointer, pointer.dtype), lambda context, builder, signature, values: values[1]


@intrinsic
def stack_lanes(typing: Any, pointer: Any) -> Any:
    """Reserve a row of lanes on the stack, where the compiler knows that nothing overlaps it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = cgutils.alloca_once(builder, context.get_data_type(pointer.dtype), MOST_LANES)
        lanes.align = 64
        return lanes

    return pointer(pointer), build
