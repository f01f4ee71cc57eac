"""SIMD values for numba: a fixed number of lanes of one dtype, with elementwise operators.

They are generic LLVM vectors, which compile for any target. The few x86 and ARM instructions that
LLVM does not find by itself sit behind a feature test, and give the same bits as the generic form.
Indices count elements from a pointer, or from the start of a contiguous array of any rank, and are
not checked.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

_I1, _I8, _I16, _I32, _I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))

# The 32-bit lanes of a machine register, for loops that keep many sums in registers.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER = 16 if "+avx512bw" in _FEATURES else 8
HALVES, BYTES = 2 * REGISTER, 4 * REGISTER  # its lanes of 16 and of 8 bits

# For each byte, the places of its set bits and then those of the others.
SET_BITS = np.array([sorted(range(8), key=lambda i: ~byte >> i & 1) for byte in range(256)], "u1")
# The same for four lanes, as the places of their bytes; and the number of ones in each nibble.
_SET_BYTES = (4 * SET_BITS[:16, :4, None] + np.arange(4, dtype="u1")).reshape(16, 16)
_NIBBLE_COUNTS = sum(nibble.bit_count() << 4 * nibble for nibble in range(16))
_BYTE_PRODUCTS = {
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}


class Lanes(types.Type):
    """The numba type of `count` lanes of `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.real = isinstance(dtype, types.Float)
        super().__init__(f"Lanes({dtype}x{count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _instruction(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _is_arm(context: Any) -> bool:
    return context.codegen().magic_tuple()[0].startswith(("aarch64", "arm64"))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    data, array = values[0], signature.args[0]
    if isinstance(array, types.Array):
        data = context.make_array(array)(context, builder, data).data
    return builder.bitcast(builder.gep(data, [values[1]]), kind.as_pointer())


def _pick(builder: Any, first: Any, second: Any, places: Any) -> Any:
    order = ir.Constant(ir.VectorType(_I32, len(places)), list(places))
    return builder.shuffle_vector(first, second, order)


@_instruction
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` (a constant) elements from `index` on."""
    lanes = Lanes(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(lanes)
        return builder.load(_address(context, builder, signature, values, kind), align=1)

    return lanes(array, types.intp, count), emit


@_instruction
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes' bytes from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), emit


@_instruction
def store_marked(typing: Any, array: Any, index: Any, lanes: Any, mask: Any) -> Any:
    """Of 16 lanes of 32 bits, write those marked in `mask` side by side, and spoil the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, bits = builder.bitcast(values[2], ir.VectorType(_I32, 16)), values[3]
        address = _address(context, builder, signature, values, _I32)
        for part, count in _marked_first(context, builder, vector, bits):
            builder.store(part, builder.bitcast(address, part.type.as_pointer()), align=1)
            address = builder.gep(address, [count])
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes, types.int64), emit


def _marked_first(context: Any, builder: Any, vector: Any, mask: Any) -> Iterator[tuple[Any, Any]]:
    """Parts of a vector, each with its marked lanes moved to the front, and with their number."""
    if _has(context, "avx512f"):
        name, marks = "llvm.x86.avx512.mask.compress.v16i32", _truths(context, builder, mask, 16)
        yield _call(builder, name, vector.type, vector, vector, marks), builder.ctpop(mask)
        return
    width = 8 if _has(context, "avx2") else 4 if _is_arm(context) else 1
    for first in range(0, 16, width):
        marks = builder.and_(builder.lshr(mask, _I64(first)), _I64((1 << width) - 1))
        part = _pick(builder, vector, vector, range(first, first + width))
        if width == 8:
            order = builder.zext(_row_of(context, builder, SET_BITS, marks), part.type)
            yield (
                _call(builder, "llvm.x86.avx2.permd", part.type, part, order),
                builder.ctpop(marks),
            )
        elif width == 4:
            order = _row_of(context, builder, _SET_BYTES, marks)
            part = builder.bitcast(part, order.type)
            count = builder.lshr(_I64(_NIBBLE_COUNTS), builder.shl(marks, _I64(2)))
            moved = _call(builder, "llvm.aarch64.neon.tbl1.v16i8", order.type, part, order)
            yield moved, builder.and_(count, _I64(15))
        else:
            yield part, marks


def _row_of(context: Any, builder: Any, table: Any, row: Any) -> Any:
    """One row of a constant table of bytes."""
    rows = context.insert_const_bytes(builder.module, table.tobytes(), "marked_first")
    rows = builder.bitcast(rows, ir.VectorType(_I8, table.shape[1]).as_pointer())
    return builder.load(builder.gep(rows, [row]), align=1)


def _truths(context: Any, builder: Any, mask: Any, count: int) -> Any:
    """The lowest bits of a mask, as lanes."""
    if not _is_arm(context):
        return builder.bitcast(builder.trunc(mask, ir.IntType(count)), ir.VectorType(_I1, count))
    kind = ir.VectorType(_I32, count)  # or else LLVM moves the bits one at a time
    first = builder.insert_element(kind(None), builder.trunc(mask, _I32), _I32(0))
    bits = kind([1 << lane for lane in range(count)])
    marks = builder.and_(_pick(builder, first, first, [0] * count), bits)
    return builder.icmp_unsigned("!=", marks, kind(None))


@_instruction
def lane_numbers(typing: Any, count: Any) -> Any:
    """0, 1, 2 and so on, as `count` (a constant) lanes of int32."""
    lanes = Lanes(types.int32, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(context.get_value_type(lanes), list(range(lanes.count)))

    return lanes(count), emit


@_instruction
def peek(typing: Any, array: Any, index: Any) -> Any:
    """One element, without numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, signature, values, kind))

    return array.dtype(array, types.intp), emit


@_instruction
def prefetch(typing: Any, array: Any, index: Any, level: Any) -> Any:
    """Ask for an element's line in the cache of `level` (a constant, 1 to 3). Any index is safe."""
    locality = _I32(4 - level.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), locality, _I32(1))
        return context.get_dummy_value()

    return types.void(array, types.intp, level), emit


@_instruction
def splat(typing: Any, value: Any, count: Any) -> Any:
    """`value` in each of `count` (a constant) lanes."""
    lanes = Lanes(types.unliteral(value), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = ir.Constant(context.get_value_type(lanes), None)
        first = builder.insert_element(empty, values[0], _I32(0))
        return _pick(builder, first, first, [0] * lanes.count)

    return lanes(lanes.dtype, count), emit


@_instruction
def convert(typing: Any, lanes: Any, dtype: Any) -> Any:
    """The lanes' values as another dtype. Reals are cut towards zero, and must fit."""
    result = Lanes(dtype.instance_type, lanes.count)
    wider = result.dtype.bitwidth > lanes.dtype.bitwidth
    if lanes.real:
        name = ("fpext" if wider else "fptrunc") if result.real else "fptosi"
    elif result.real:
        name = "sitofp" if lanes.dtype.signed else "uitofp"
    else:
        name = ("sext" if lanes.dtype.signed else "zext") if wider else "trunc"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(lanes, dtype), emit


@_instruction
def reinterpret(typing: Any, lanes: Any, dtype: Any) -> Any:
    """The same bytes as lanes of another dtype."""
    element = dtype.instance_type
    result = Lanes(element, lanes.count * lanes.dtype.bitwidth // element.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(lanes, dtype), emit


def _define_operator(symbol: Any, integer: str, real: str = "") -> None:
    @infer_global(symbol)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            fits = isinstance(arguments[0], Lanes) and arguments[0] == arguments[1]
            return arguments[0](*arguments) if fits else None

    @lower_builtin(symbol, Lanes, Lanes)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, real if signature.return_type.real else integer)(*values)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")  # zeros come in, whatever the sign


@_instruction
def interleave(typing: Any, left: Any, right: Any, size: Any) -> Any:
    """Within each 16 bytes, alternate pieces of `size` (a constant) bytes of `left` and `right`.

    Returns the mix of their lower halves, and that of their upper halves.
    """
    pair, each = types.UniTuple(left, 2), 16 // size.literal_value
    count = left.count * left.dtype.bitwidth // 8 // size.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8 * size.literal_value), count)
        a, b = (builder.bitcast(value, kind) for value in values[:2])
        lower = [i - i % each + i % each // 2 + i % 2 * count for i in range(count)]
        mixes = [_pick(builder, a, b, [i + shift for i in lower]) for shift in (0, each // 2)]
        return context.make_tuple(
            builder, pair, [builder.bitcast(m, values[0].type) for m in mixes]
        )

    return pair(left, left, size), emit


def _compare(builder: Any, lanes: Lanes, relation: str, left: Any, right: Any) -> Any:
    if lanes.real:
        return builder.fcmp_ordered(relation, left, right)
    compare = builder.icmp_signed if lanes.dtype.signed else builder.icmp_unsigned
    return compare(relation, left, right)


@_instruction
def maximum(typing: Any, left: Any, right: Any) -> Any:
    """The larger in each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_compare(builder, left, ">", *values), *values)

    return left(left, left), emit


@_instruction
def minimum(typing: Any, left: Any, right: Any) -> Any:
    """The smaller in each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_compare(builder, left, "<", *values), *values)

    return left(left, left), emit


@_instruction
def lanes_at_least(typing: Any, left: Any, right: Any) -> Any:
    """An integer whose bit i says whether `left >= right` in lane i."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        truths = _compare(builder, left, ">=", *values)
        return builder.zext(builder.bitcast(truths, ir.IntType(left.count)), _I64)

    return types.int64(left, left), emit


@_instruction
def square_root(typing: Any, lanes: Any) -> Any:
    """That of each float32 lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{lanes.count}f32", values[0].type, values[0])

    return lanes(lanes), emit


@_instruction
def swap_lanes(typing: Any, lanes: Any, distance: Any) -> Any:
    """Lane `i ^ distance` (a constant) in each lane i."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [lane ^ distance.literal_value for lane in range(lanes.count)]
        return _pick(builder, values[0], values[0], places)

    return lanes(lanes, distance), emit


@_instruction
def where_bits(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Lane i of `chosen` where bit i of `mask` is set, else of `other`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_truths(context, builder, values[0], chosen.count), *values[1:])

    return chosen(types.int64, chosen, chosen), emit


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        low = _pick(builder, value, value, range(half))
        value = combine(low, _pick(builder, value, value, range(half, 2 * half)))
    return builder.extract_element(value, _I32(0))


@_instruction
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes, always in the same order."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _fold(builder, values[0], builder.fadd if lanes.real else builder.add)

    return lanes.dtype(lanes), emit


@_instruction
def first_lane(typing: Any, lanes: Any) -> Any:
    """The value of lane 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(values[0], _I32(0))

    return lanes.dtype(lanes), emit


@_instruction
def largest(typing: Any, lanes: Any) -> Any:
    """The value of the largest lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _fold(
            builder,
            values[0],
            lambda a, b: builder.select(_compare(builder, lanes, ">", a, b), a, b),
        )

    return lanes.dtype(lanes), emit


@_instruction
def any_set(typing: Any, lanes: Any) -> Any:
    """Whether any bit of any lane is set."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = ir.IntType(lanes.count * lanes.dtype.bitwidth)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], whole), whole(0))

    return types.boolean(lanes), emit


@_instruction
def majority(typing: Any, a: Any, b: Any, c: Any, inverted: Any) -> Any:
    """Bitwise majority of a, b and c, with b and c inverted if the constant `inverted` is 1."""
    flip = inverted.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, y, z = values[:3]
        if _has_ternary_logic(context, a):
            return _ternary_logic(builder, x, y, z, 0x71 if flip else 0xE8)
        if _is_arm(context):  # a bitwise select: x where y and z differ
            differ = _opaque(builder, builder.xor(y, z))
            same = _opaque(builder, builder.not_(y)) if flip else y
            return builder.or_(builder.and_(differ, x), builder.and_(builder.not_(differ), same))
        both = builder.not_(builder.or_(y, z)) if flip else builder.and_(y, z)
        return builder.or_(both, builder.and_(x, builder.xor(y, z)))

    return a(a, a, a, inverted), emit


@_instruction
def parity(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a ^ b ^ c`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, y, z = values
        if _has_ternary_logic(context, a):
            return _ternary_logic(builder, x, y, z, 0x96)
        return builder.xor(x, builder.xor(y, z))

    return a(a, a, a), emit


def _opaque(builder: Any, words: Any) -> Any:
    """The same lanes of 64 bits, which LLVM cannot merge with what is done to them next."""
    reals = builder.bitcast(words, ir.VectorType(ir.DoubleType(), words.type.count))
    fenced = _call(builder, f"llvm.arithmetic.fence.v{words.type.count}f64", reals.type, reals)
    return builder.bitcast(fenced, words.type)


def _has_ternary_logic(context: Any, lanes: Lanes) -> bool:
    return lanes.dtype.bitwidth == 64 and lanes.count in (4, 8) and _has(context, "avx512vl")


def _ternary_logic(builder: Any, a: Any, b: Any, c: Any, table: int) -> Any:
    name = f"llvm.x86.avx512.pternlog.q.{64 * a.type.count}"
    return _call(builder, name, a.type, a, b, c, _I32(table))


@_instruction
def add_pair_products(typing: Any, sums: Any, left: Any, right: Any) -> Any:
    """Each int32 lane holds two int16: multiply them pairwise, and add both products to `sums`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(left)
        x, y = (builder.bitcast(value, ir.VectorType(_I16, 2 * left.count)) for value in values[1:])
        # With VNNI, LLVM joins either instruction and the addition into one vpdpwssd.
        if left.count == 16 and _has(context, "avx512bw"):
            return builder.add(
                values[0], _call(builder, "llvm.x86.avx512.pmaddw.d.512", kind, x, y)
            )
        if left.count == 8 and _has(context, "avx2"):
            return builder.add(values[0], _call(builder, "llvm.x86.avx2.pmadd.wd", kind, x, y))
        sums = values[0]
        for first in 0, 1:
            a, b = (_pick(builder, one, one, range(first, 2 * left.count, 2)) for one in (x, y))
            if _is_arm(context):  # with the addition, this becomes smlal
                products = _by_quads(builder, "llvm.aarch64.neon.smull.v4i32", a, b)
            else:
                products = builder.mul(builder.sext(a, kind), builder.sext(b, kind))
            sums = builder.add(sums, products)
        return sums

    return left(left, left, left), emit


@_instruction
def add_byte_products(typing: Any, sums: Any, levels: Any, weights: Any) -> Any:
    """Each int32 lane holds four bytes: add the products of `levels`, which are from 0 to 127, with
    the signed `weights` to `sums`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, count = values[0].type, sums.count
        x, y = (builder.bitcast(value, ir.VectorType(_I8, 4 * count)) for value in values[1:])
        if _has(context, "avx512vnni"):
            return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * count}", kind, *values)
        if _has(context, "avx512bw" if count == 16 else "avx2"):
            names = _BYTE_PRODUCTS[count]
            pairs = _call(builder, names[0], ir.VectorType(_I16, 2 * count), x, y)
            ones = pairs.type([1] * (2 * count))
            return builder.add(values[0], _call(builder, names[1], kind, pairs, ones))
        if _has(context, "dotprod"):
            return _by_quads(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", values[0], x, y)
        # Two products fit 16 bits, and the sums of neighbouring lanes are one instruction on ARM.
        products = builder.mul(
            *(builder.sext(one, ir.VectorType(_I16, 4 * count)) for one in (x, y))
        )
        return builder.add(
            values[0], _pair_sums(builder, _pair_sums(builder, products, _I16), _I32)
        )

    return sums(sums, sums, sums), emit


def _pair_sums(builder: Any, vector: Any, element: Any) -> Any:
    """The sums of neighbouring lanes, as lanes of `element`."""
    count = vector.type.count
    halves = [_pick(builder, vector, vector, range(first, count, 2)) for first in (0, 1)]
    if element != vector.type.element:
        halves = [builder.sext(half, ir.VectorType(element, count // 2)) for half in halves]
    return builder.add(*halves)


def _by_quads(builder: Any, name: str, *vectors: Any) -> Any:
    """An ARM instruction that gives four int32, on each half of the vectors."""
    halves = []
    for half in (0, 1):
        sizes = [vector.type.count // 2 for vector in vectors]
        parts = [
            _pick(builder, vector, vector, range(half * size, (half + 1) * size))
            for vector, size in zip(vectors, sizes, strict=True)
        ]
        halves.append(_call(builder, name, ir.VectorType(_I32, 4), *parts))
    return _pick(builder, halves[0], halves[1], range(8))


@_instruction
def load_first(typing: Any, array: Any, index: Any, count: Any, dtype: Any) -> Any:
    """16 lanes of `dtype` from an element on: the first `count` are read, and the others are 0."""
    lanes = Lanes(dtype.instance_type, 16)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(lanes)
        address = _address(context, builder, signature, values, kind)
        partial = builder.icmp_signed("<", values[2], _I64(16))
        with builder.if_else(partial, likely=False) as (some, every):
            with some:
                marks = builder.sub(builder.shl(_I64(1), values[2]), _I64(1))
                marks = _truths(context, builder, marks, 16)
                name = f"llvm.masked.load.v16{'f' if lanes.real else 'i'}{lanes.dtype.bitwidth}.p0"
                first = (
                    _call(builder, name, kind, address, _I32(1), marks, kind(None)),
                    builder.block,
                )
            with every:
                second = builder.load(address, align=1), builder.block
        result = builder.phi(kind)
        result.add_incoming(*first)
        result.add_incoming(*second)
        return result

    return lanes(array, types.intp, types.intp, dtype), emit


@_instruction
def from_float16(typing: Any, halves: Any) -> Any:
    """Lanes of uint16 that have the bits of finite float16, which numba lacks, as float32."""
    result, count = Lanes(types.float32, halves.count), halves.count

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        reals, words = context.get_value_type(result), ir.VectorType(_I32, count)
        if _has(context, "f16c") or _is_arm(context):
            floats = builder.bitcast(values[0], ir.VectorType(ir.HalfType(), count))
            return builder.fpext(floats, reals)
        # Move sign, exponent and fraction into place, then mend the exponent's bias.
        moved = builder.shl(builder.sext(values[0], words), words([13] * count))
        moved = builder.and_(moved, words([0x8FFFE000 - (1 << 32)] * count))
        return builder.fmul(builder.bitcast(moved, reals), reals([2.0**112] * count))

    return result(halves), emit


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    """The place of the lowest set bit of a non-zero word."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], _I1(1))

    return types.int64(types.int64), emit


@intrinsic
def bit_length(typing: Any, word: Any) -> Any:
    """The number of bits that a non-negative integer needs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(_I64(64), builder.ctlz(values[0], _I1(0)))

    return types.int64(types.int64), emit


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    """The number of set bits in a word."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@intrinsic
def ticks(typing: Any) -> Any:
    """The processor's time stamp, for profiles. Only x86 is sure to allow that; elsewhere 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x86 = context.codegen().magic_tuple()[0].startswith("x86")
        return _call(builder, "llvm.readcyclecounter", _I64) if x86 else _I64(0)

    return types.int64(), emit
