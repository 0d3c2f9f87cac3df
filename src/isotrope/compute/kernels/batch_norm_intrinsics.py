"""What batch normalisation needs and Numba has no words for: atomics, calls by address, float16, hashes, the stack."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from isotrope.compute.kernels.lanes import intrinsic

# Lanes in a tile: what keeps their numbers in the nearest cache, and on the stack.
MOST_LANES = 1024
# An odd multiplier for each place in a row, so that a hash notices values that have changed places.
_KEYS = (np.random.default_rng(0).integers(2**31, size=MOST_LANES) | 1).tolist()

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
def add_word(typing: Any, pointer: Any, index: Any, word: Any) -> Any:
    """Add atomically to the bits of a float64 cell, as to an integer."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        return builder.atomic_rmw("add", cell, values[2], "monotonic")

    return types.uint64(pointer, types.int64, types.uint64), build


@intrinsic
def no_hash(typing: Any, pointer: Any) -> Any:
    """Return a zero of the type in which `hashed` sums the values that a pointer points to."""
    word = types.uint64 if pointer.dtype == types.float64 else types.uint32
    return word(pointer), lambda context, builder, signature, values: context.get_constant(word, 0)


@intrinsic
def hashed(typing: Any, total: Any, value: Any, place: Any) -> Any:
    """Add a value's bits times its place's key to a total. In Numba, the integers would be widened to 64 bits.

    The high half of the bits is first folded onto the low half, or any two changes of sign would cancel. Both steps
    can be undone, so a different value always gives a different total.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keys = builder.module.globals.get("hash_keys")
        if keys is None:
            keys = cgutils.global_constant(builder, "hash_keys", ir.ArrayType(ir.IntType(32), MOST_LANES)(_KEYS))
            keys.align = 64  # Loads that straddle cache lines slow the pass by several percent.
        word, key = values[0].type, builder.load(builder.gep(keys, [values[2].type(0), values[2]]))
        bits = builder.zext(builder.bitcast(values[1], ir.IntType(value.bitwidth)), word)
        folded = builder.xor(bits, builder.lshr(bits, word(word.width // 2)))
        return builder.add(values[0], builder.mul(folded, builder.zext(key, word)))

    return total(total, value, types.int64), build


@intrinsic
def stack_lanes(typing: Any, pointer: Any) -> Any:
    """Reserve a row of lanes on the stack, where the compiler knows that nothing overlaps it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = cgutils.alloca_once(builder, context.get_data_type(pointer.dtype), MOST_LANES)
        lanes.align = 64
        return lanes

    return pointer(pointer), build
