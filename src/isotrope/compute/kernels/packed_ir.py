"""The LLVM code that packs rows and multiplies them, for any vector width, input type and arithmetic.

A panel of rows is packed a group of columns at a time, one column a lane. Each word of a group holds one row as
float64, two as int16 or four as int8, so that one instruction takes them all. Every argument is an int64: an address, a
count, or a stride in bytes. Only `_dot` may name an instruction of one processor, and it can do without.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

I8, I32, I64 = map(ir.IntType, (8, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
Vec = ir.VectorType

# Of each column in a panel. More would spend less time adding tiles up, but leave the cache and round more coarsely.
_PANEL_BYTES = 1024
# By Cauchy-Schwarz, columns no longer than this have no sum of products past int32. Rounding up needs a little room.
LONGEST, LARGEST = 46_200.0, 32_700.0
# A panel whose largest deviation is under these has squares that float32, or float64, cannot hold.
SMALLEST, SMALLEST_IN_FLOAT64 = 1e-15, 1e-145
# A good multiplier for a 32-bit congruential generator, from L'Ecuyer's tables.
_MULTIPLIER = 741_103_597
# The rows of the table that holds one float64 for each packed column. The first two are given, and the rest filled in.
ORIGIN, GAIN, STEP, SUMS, SQUARES, ROUNDED_SUMS, VARIANCE, PEAK, FAULT = range(TABLE_ROWS := 9)


class Variant(NamedTuple):
    """What a kernel is compiled for.

    Attributes
    ----------
    lanes : int
        The 32-bit words in a vector.
    vnni : bool
        Whether bytes are multiplied by the instruction for it.
    stored : str
        The input's NumPy type, as "f4" or "u1".
    by_column : bool
        Whether the input's columns are contiguous, rather than its rows.
    depth : int
        The rows in a word: 1 for float64, 2 for int16, 4 for int8.
    """

    lanes: int
    vnni: bool
    stored: str
    by_column: bool
    depth: int

    @property
    def strip_groups(self) -> int:
        """The groups across a tile. Integer products need a spare register, unless VNNI adds them as it multiplies."""
        return 3 if self.vnni or self.depth == 1 else 2

    @property
    def tile_columns(self) -> int:
        """With a strip's vectors, these keep their sums in 24 of AVX-512's 32 registers, or up to 12 of others' 16."""
        return 8 if self.lanes == 16 and self.depth > 1 else 4

    @property
    def word_type(self) -> Any:
        return F64 if self.depth == 1 else I32

    @property
    def word_bytes(self) -> int:
        return 8 if self.depth == 1 else 4

    @property
    def panel_words(self) -> int:
        return _PANEL_BYTES // self.word_bytes

    @property
    def group_bytes(self) -> int:
        """The room for one packed group. The spare word keeps groups from competing for the same cache sets."""
        return (self.panel_words + 1) * self.word_bytes * self.lanes

    @property
    def itemsize(self) -> int:
        return int(self.stored[1])

    @property
    def staged_type(self) -> Any:
        if self.depth == 4:
            return I8
        return F64 if self.depth == 1 or self.stored in ("f8", "i4", "u4", "i8", "u8") else F32


class _Code:
    """An IR builder with the few vector idioms that the kernels share."""

    def __init__(self, builder: Any, variant: Variant) -> None:
        self.b, self.variant, self.lanes = builder, variant, variant.lanes

    def at(self, address: Any, *terms: tuple[Any, Any]) -> Any:
        """Return an address plus some products of an index and a stride."""
        for index, stride in terms:
            index, stride = (I64(part) if isinstance(part, int) else part for part in (index, stride))
            address = self.b.add(address, self.b.mul(index, stride))
        return address

    def load(self, address: Any, kind: Any) -> Any:
        return self.b.load(self.b.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: Any, address: Any) -> None:
        self.b.store(value, self.b.inttoptr(address, value.type.as_pointer()), align=1)

    def shuffle(self, first: Any, second: Any, places: Any) -> Any:
        return self.b.shuffle_vector(first, second, Vec(I32, len(places))(list(places)))

    def splat(self, value: Any) -> Any:
        first = self.b.insert_element(Vec(value.type, self.lanes)(ir.Undefined), value, I32(0))
        return self.shuffle(first, first, [0] * self.lanes)

    def constant(self, kind: Any, value: float, count: int = 0) -> Any:
        return Vec(kind, count or self.lanes)([value] * (count or self.lanes))

    def variable(self, kind: Any) -> Any:
        return cgutils.alloca_once_value(self.b, Vec(kind, self.lanes)(None))

    def floats(self, vector: Any, kind: Any) -> Any:
        if vector.type.element == kind:
            return vector
        return (self.b.fptrunc if vector.type.element == F64 else self.b.fpext)(vector, Vec(kind, self.lanes))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.b.call(cgutils.get_or_insert_function(self.b.module, kind, name), arguments)

    def math(self, name: str, vector: Any) -> Any:
        return self.call(f"llvm.{name}.v{self.lanes}f{64 if vector.type.element == F64 else 32}", vector.type, vector)

    def larger(self, first: Any, second: Any) -> Any:
        return self.b.select(self.b.fcmp_ordered(">", first, second), first, second)

    def multiply_add(self, first: Any, second: Any, total: Any) -> Any:
        return self.b.fadd(total, self.b.fmul(first, second, flags=["contract"]), flags=["contract"])

    def prefetch(self, address: Any) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), self.b.inttoptr(address, I8.as_pointer()), I32(0), I32(2), I32(1))


class _Columns:
    """One group's entries in the table."""

    def __init__(self, code: _Code, table: Any, stride: Any) -> None:
        self.code, self.table, self.stride = code, table, stride

    def __getitem__(self, row: int) -> Any:
        return self.code.load(self.code.at(self.table, (row, self.stride)), Vec(F64, self.code.lanes))

    def __setitem__(self, row: int, vector: Any) -> None:
        self.code.store(vector, self.code.at(self.table, (row, self.stride)))

    def add(self, row: int, vector: Any) -> None:
        self[row] = self.code.b.fadd(self[row], vector)


def _dot(code: _Code, total: Any, left: Any, right: Any) -> Any:
    """Add each word's dot product to its lane. In bytes, ``left`` is signed and ``right`` is unsigned."""
    b, lanes, depth = code.b, code.lanes, code.variant.depth
    if depth == 1:
        return code.multiply_add(left, right, total)
    if depth == 4 and code.variant.vnni:  # LLVM 22 takes vectors of bytes here, and upgrades this older form itself.
        return code.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total.type, total, right, left)
    # LLVM knows this pattern in int16, and selects vpdpwssd, or pmaddwd and an add.
    narrow, wide = Vec(ir.IntType(32 // depth), depth * lanes), Vec(I32, depth * lanes)
    left, right = b.bitcast(left, narrow), b.bitcast(right, narrow)
    products = b.mul(b.sext(left, wide), (b.zext if depth == 4 else b.sext)(right, wide))
    first, *others = (code.shuffle(products, products, range(at, depth * lanes, depth)) for at in range(depth))
    for other in others:
        first = b.add(first, other)
    return b.add(total, first)


def _converted(code: _Code, address: Any) -> Any:
    """Load a vector of the input as the staged type. Unsigned bytes become signed ones, 128 lower."""
    b, stored, staged = code.b, code.variant.stored, Vec(code.variant.staged_type, code.lanes)
    if stored[0] == "f":
        kind = {"f2": ir.HalfType(), "f4": F32, "f8": F64}[stored]
        return code.floats(code.load(address, Vec(kind, code.lanes)), staged.element)
    values = code.load(address, Vec(ir.IntType(8 * code.variant.itemsize), code.lanes))
    if staged.element == I8:
        return b.xor(values, code.constant(I8, -128)) if stored == "u1" else values
    return (b.uitofp if stored[0] == "u" else b.sitofp)(values, staged)


def _stage(code: _Code, source: Any, stride: Any, height: Any, staged: Any, step: int) -> None:
    """Copy one group of columns into contiguous rows. ``height`` is at least the lanes."""
    b, lanes = code.b, code.lanes
    if not code.variant.by_column:
        with cgutils.for_range(b, height) as row:
            code.store(_converted(code, code.at(source, (row.index, stride))), code.at(staged, (row.index, step)))
        return
    last = b.sub(height, I64(lanes))
    with cgutils.for_range_slice(b, I64(0), height, I64(lanes)) as (start, _):
        start = b.select(b.icmp_signed("<", start, last), start, last)  # The last square overlaps the one before.
        corner = code.at(source, (start, code.variant.itemsize))
        square = [_converted(code, code.at(corner, (column, stride))) for column in range(lanes)]
        zipped = [place // 2 + lanes * (place % 2) for place in range(2 * lanes)]
        for _ in range(lanes.bit_length() - 1):  # So many perfect shuffles make a transpose.
            pairs = zip(square[: lanes // 2], square[lanes // 2 :], strict=True)
            square = [code.shuffle(*pair, half) for pair in pairs for half in (zipped[:lanes], zipped[lanes:])]
        for row, vector in enumerate(square):
            code.store(vector, code.at(staged, (start, step), (row, step)))


def pack(builder: Any, variant: Variant, *arguments: Any) -> None:
    """Pack one group of one panel, and add to its entries in the table.

    The arguments are ``source``, its ``stride``, ``height``, the ``staged`` scratch, ``packed``, the group's place in
    the ``table``, the table's stride, and the generator's ``state``: two words a lane.
    """
    source, stride, height, staged, packed, table, table_stride, state = arguments
    code, depth, kind = _Code(builder, variant), variant.depth, variant.staged_type
    columns = _Columns(code, table, table_stride)
    step = variant.lanes * {I8: 1, F32: 4, F64: 8}[kind]
    staged = packed if depth == 1 else staged  # In float64 they are packed once they are centred.
    _stage(code, source, stride, height, staged, step)
    # Rows that deviate by nothing fill up the last word.
    nothing = code.constant(I8, 0) if depth == 4 else code.floats(columns[ORIGIN], kind)
    for spare in range(max(depth - 1, 1)):
        code.store(nothing, code.at(staged, (height, step), (spare, step)))
    words = builder.udiv(builder.add(height, I64(depth - 1)), I64(depth))
    if depth == 4:
        _pack_bytes(code, staged, words, packed, columns)
        return
    squares, largest = _centre(code, staged, step, height, columns)
    if depth == 1:
        _note_underflow(code, columns, largest, SMALLEST_IN_FLOAT64)
    else:
        _round(code, staged, step, words, packed, columns, _scale(code, height, columns, squares, largest), state)


def _pack_bytes(code: _Code, staged: Any, words: Any, packed: Any, columns: _Columns) -> None:
    b, lanes, sums = code.b, code.lanes, code.variable(I32)
    with cgutils.for_range(b, words) as word:
        rows = code.load(code.at(staged, (word.index, 4 * lanes)), Vec(I8, 4 * lanes))
        woven = code.shuffle(rows, rows, [place // 4 + lanes * (place % 4) for place in range(4 * lanes)])
        code.store(woven := b.bitcast(woven, Vec(I32, lanes)), code.at(packed, (word.index, 4 * lanes)))
        b.store(_dot(code, b.load(sums), woven, code.constant(I32, 0x01010101)), sums)
    columns.add(SUMS, b.sitofp(b.load(sums), Vec(F64, lanes)))


def _centre(code: _Code, staged: Any, step: int, height: Any, columns: _Columns) -> tuple[Any, Any]:
    """Centre the staged rows and record their sums. Return their sums of squares and their largest sizes."""
    b, kind = code.b, code.variant.staged_type
    origin, gain = code.floats(columns[ORIGIN], kind), code.floats(columns[GAIN], kind)
    running = [[code.variable(kind) for _ in range(3)] for _ in range(2)]  # Two sets, so that neither waits.
    with cgutils.for_range(b, b.udiv(b.add(height, I64(1)), I64(2))) as word:
        for row, (sums, squares, largest) in enumerate(running):
            place = code.at(staged, (word.index, 2 * step), (row, step))
            code.store(value := b.fmul(b.fsub(code.load(place, origin.type), origin), gain), place)
            b.store(b.fadd(b.load(sums), value), sums)
            b.store(code.multiply_add(value, value, b.load(squares)), squares)
            b.store(code.larger(code.math("fabs", value), b.load(largest)), largest)
    even, odd = ([code.floats(b.load(total), F64) for total in totals] for totals in running)
    columns.add(SUMS, b.fadd(even[0], odd[0]))
    columns.add(SQUARES, squares := b.fadd(even[1], odd[1]))
    return squares, code.larger(even[2], odd[2])


def _note_underflow(code: _Code, columns: _Columns, largest: Any, smallest: float) -> None:
    b = code.b
    nonzero = b.fcmp_ordered(">", largest, code.constant(F64, 0))
    too_small = b.fcmp_ordered("<", largest, code.constant(F64, smallest))
    columns.add(FAULT, b.uitofp(b.and_(nonzero, too_small), largest.type))


def _scale(code: _Code, height: Any, columns: _Columns, squares: Any, largest: Any) -> Any:
    """Return the scale that makes int16 of a panel's columns, and record the steps that it rounds them to."""
    b = code.b

    def number(value: float) -> Any:
        return code.constant(F64, value)

    step_size = code.larger(b.fdiv(code.math("sqrt", squares), number(LONGEST)), b.fdiv(largest, number(LARGEST)))
    if code.variant.stored[0] != "f":  # Integers are not scaled, and so not rounded, if they fit.
        columns.add(FAULT, b.uitofp(b.fcmp_ordered(">", step_size, number(1)), largest.type))
        return code.constant(F32, 1)
    _note_underflow(code, columns, largest, SMALLEST)
    # The scale is applied in float32, so the step is the reciprocal of a number that float32 holds.
    scale = code.floats(b.fdiv(number(1), code.larger(step_size, number(SMALLEST / LARGEST))), F32)
    columns[STEP] = step_size = b.fdiv(number(1), code.floats(scale, F64))
    variance = b.select(b.fcmp_ordered(">", largest, number(0)), b.fmul(step_size, step_size), number(0))
    columns.add(VARIANCE, b.fmul(variance, code.splat(b.sitofp(height, F64))))
    columns[PEAK] = code.larger(columns[PEAK], variance)
    return scale


def _round(
    code: _Code, staged: Any, step: int, words: Any, packed: Any, columns: _Columns, scale: Any, state: Any
) -> None:
    """Round stochastically: add 16 random bits below the point, and cut them off.

    The errors are then independent with mean zero, however the data repeats. Whole numbers stay as they are.
    """
    b, lanes = code.b, code.lanes
    whole, sixteen = Vec(I32, lanes), code.constant(I32, 16)
    scale = b.fmul(scale, code.constant(F32, 2**16))
    sums = code.variable(I32)
    places = [code.at(state, (row, 4 * lanes)) for row in range(2)]
    generators = [cgutils.alloca_once_value(b, code.load(place, whole)) for place in places]
    with cgutils.for_range(b, words) as word:
        fixed = []
        for row, generator in enumerate(generators):
            address = code.at(staged, (word.index, 2 * step), (row, step))
            value = code.load(address, Vec(code.variant.staged_type, lanes))
            b.store(bits := b.mul(b.load(generator), code.constant(I32, _MULTIPLIER)), generator)
            fixed.append(b.add(b.fptosi(b.fmul(code.floats(value, F32), scale), whole), b.lshr(bits, sixteen)))
        pair = b.or_(b.lshr(fixed[0], sixteen), b.and_(fixed[1], code.constant(I32, -(2**16))))
        code.store(pair, code.at(packed, (word.index, 4 * lanes)))
        b.store(b.add(b.load(sums), b.add(*(b.ashr(value, sixteen) for value in fixed))), sums)
    for place, generator in zip(places, generators, strict=True):
        code.store(b.load(generator), place)
    columns.add(ROUNDED_SUMS, b.fmul(b.sitofp(b.load(sums), Vec(F64, lanes)), columns[STEP]))


def multiply(builder: Any, variant: Variant, *arguments: Any) -> None:
    """Add one tile's sums of products, in the units of the table, to its float64 totals.

    The arguments are the packed ``left`` columns and ``right`` strip, their steps, the ``words`` in each, the
    ``totals``, how many of the strip's groups to ``skip``, and an address to prefetch from, with its stride a word.
    """
    left, right, left_steps, right_steps, words, totals, skip, ahead, pace = arguments
    code, b, lanes = _Code(builder, variant), builder, variant.lanes
    kind, size = variant.word_type, variant.word_bytes
    whole, wide, line = Vec(kind, lanes), Vec(F64, lanes), size * lanes
    for skipped in range(variant.strip_groups):
        with b.if_then(b.icmp_signed("==", skip, I64(skipped))):
            groups, columns = range(skipped, variant.strip_groups), range(variant.tile_columns)
            sums = {(column, group): code.variable(kind) for column in columns for group in groups}
            with cgutils.for_range(b, words) as word:
                code.prefetch(code.at(ahead, (word.index, pace)))
                vectors = {}
                for group in groups:
                    vectors[group] = code.load(code.at(right, (word.index, line), (group, variant.group_bytes)), whole)
                if variant.depth == 4:  # The instruction wants one side unsigned. The caller takes the 128 off again.
                    sign_bits = code.constant(I32, 0x80808080)
                    vectors = {group: b.xor(vector, sign_bits) for group, vector in vectors.items()}
                for column in columns:
                    spread = code.splat(code.load(code.at(left, (word.index, line), (column, size)), kind))
                    for group in groups:
                        b.store(_dot(code, b.load(sums[column, group]), spread, vectors[group]), sums[column, group])
            for (column, group), total in sums.items():
                place = code.at(totals, (column * variant.strip_groups + group, 8 * lanes))
                total = b.load(total)
                if variant.depth == 1:
                    code.store(b.fadd(code.load(place, wide), total), place)
                    continue
                left_step = code.splat(code.load(code.at(left_steps, (column, 8)), F64))
                unit = b.fmul(left_step, code.load(code.at(right_steps, (group, 8 * lanes)), wide))
                code.store(code.multiply_add(b.sitofp(total, wide), unit, code.load(place, wide)), place)
