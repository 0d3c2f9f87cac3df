"""Short vectors that stay in registers, for loops that Numba would vectorise badly or not at all.

They are made of LLVM's own vector types, which it maps onto whatever the processor has. A vector's length is given in
units of 32 bytes, and 0 units is one number. The matrices that they come from must have contiguous rows.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target

from isotrope.compute.processor import host

UNIT_BYTES, WORD_BITS = 32, 64
# The length of a row from `stack_lanes`. Several such rows fit in the L1 cache together.
MAX_LANES = 1024
# Whether `cast` can read float16. Without an instruction for that, LLVM calls a library that Numba does not link.
_MACHINE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
READS_FLOAT16 = _MACHINE.startswith(("aarch64", "arm64")) or "+f16c" in _FEATURES
UNITS_A_REGISTER = max(4 * host().lanes // UNIT_BYTES, 1)
# The compiler supplies an intrinsic's first argument, which type checkers cannot know.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """Held as one LLVM vector a register or unit: a single one whose length is no power of two gets taken apart."""

    def __init__(self, dtype: Any, units: int) -> None:
        joined = UNITS_A_REGISTER if not units % UNITS_A_REGISTER else 1
        self.dtype, self.parts = dtype, max(units // joined, 1)
        self.each = joined * UNIT_BYTES * 8 // dtype.bitwidth if units else 1
        super().__init__(f"Lanes({dtype}, {units})")


@extending.register_model(Lanes)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        part = ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.each)
        super().__init__(manager, lanes, ir.ArrayType(part, lanes.parts))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """Return the place of ``matrix[row, column]``, the first three arguments, with no bounds check."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column = (context.cast(builder, arguments[at], signature.args[at], types.intp) for at in (1, 2))
    start = cgutils.pointer_add(builder, matrix.data, builder.mul(row, builder.extract_value(matrix.strides, 0)))
    return builder.bitcast(builder.gep(start, [column]), kind.as_pointer())


@intrinsic(prefer_literal=True)
def lane_count(typing: Any, matrix: Any, units: Any) -> Any:
    """How many of a matrix's numbers fit in ``units``, as a constant."""
    lanes = Lanes(matrix.dtype, units.literal_value)
    return types.intp(matrix, units), lambda context, *_: context.get_constant(types.intp, lanes.parts * lanes.each)


@intrinsic(prefer_literal=True)
def load(typing: Any, matrix: Any, row: Any, column: Any, units: Any) -> Any:
    lanes = Lanes(matrix.dtype, units.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_value_type(lanes)), align=1)

    return lanes(matrix, row, column, units), build


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments, arguments[3].type), align=1)

    return types.void(matrix, row, column, lanes), build


@intrinsic
def add_scaled(typing: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """``total + factor * lanes``"""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (total, factor, lanes), part = arguments, arguments[0].type.element
        first = builder.insert_element(part(ir.Undefined), factor, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), part.count)(None))
        for at in range(total.type.count):
            product = builder.fmul(spread, builder.extract_value(lanes, at), flags=["contract"])
            total = builder.insert_value(
                total, builder.fadd(builder.extract_value(total, at), product, flags=["contract"]), at
            )
        return total

    return total(total, total.dtype, lanes), build


@intrinsic
def prefetch(typing: Any, place: Any) -> Any:
    """Start fetching a cache line. An address that holds nothing does no harm."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, word = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])

    return types.void(place), build


@intrinsic
def strided(typing: Any, matrix: Any) -> Any:
    """Forget a matrix's layout and that it is writable, so that one compiled loop serves all kinds."""
    general = matrix.copy(layout="A", readonly=True)
    return general(matrix), lambda context, builder, _, given: impl_ret_borrowed(context, builder, general, given[0])


@intrinsic
def nonzero_bits(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return a word with a bit set, from the lowest, for each of 64 numbers that is not zero. NaN is not zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(matrix.dtype), WORD_BITS)
        values = builder.load(_address(context, builder, signature, arguments, kind), align=1)
        compare = builder.fcmp_unordered if isinstance(matrix.dtype, types.Float) else builder.icmp_unsigned
        return builder.bitcast(compare("!=", values, kind(None)), ir.IntType(WORD_BITS))

    return types.uint64(matrix, row, column), build


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """Return the place of a word's lowest set bit."""
    return word(word), lambda context, builder, _, given: builder.cttz(given[0], cgutils.true_bit)


@intrinsic
def cast(typing: Any, pointer: Any, value: Any) -> Any:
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
        lanes = cgutils.alloca_once(builder, context.get_data_type(pointer.dtype), MAX_LANES)
        lanes.align = 64
        return lanes

    return pointer(pointer), build
