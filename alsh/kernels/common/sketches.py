"""Sketches: items' places in two or four bits a coordinate, which owe nothing to any fit.

A place is rotated, so that its coordinates are about normal, and each is rounded to even levels.
Its `unit` is chosen to leave the error orthogonal to it. So the nearer a query is, the smaller the
error of its estimate (Gao and Long, for RaBitQ).
"""

import numpy as np

from alsh.kernels.common.lanes import (
    BYTES,
    REGISTER,
    add_byte_products,
    convert,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    splat,
    store,
    swap_lanes,
    total,
    where_bits,
)
from alsh.kernels.common.projection import MAX_SIZE
from alsh.kernels.common.scoring import MAX_DIMENSIONS, Lanes
from alsh.kernels.common.structs import (
    BytePtr,
    FloatPtr,
    Int8Ptr,
    Int32Ptr,
    Real,
    Struct,
    on_stack,
    real,
)
from alsh.kernels.jit import pointer_kernel, stage, step

LINE = 64  # bytes. Field f of byte j in a sketch's line has the level of its coordinate 64 f + j.
CHUNK = 128  # coordinates that one Hadamard transform mixes
DEGREE = 32  # the length of a neighbour list, which then takes two cache lines
_AHEAD = 3 << 10  # bytes of sketches that are on their way from memory


class Sketcher(Struct):
    """How places of `size` coordinates become `width` levels of so many `bits`.

    What lies along the unit vector `axis` is kept exactly, as queries point mostly that way. The
    rest is rotated: by a row of `signs` and a Hadamard transform of each chunk, by the orthogonal
    `mixing` of the chunks, and by another row and transform. Levels are `spacing` deviations apart.
    """

    size: int
    width: int
    bits: int
    spacing: Real
    axis: FloatPtr
    signs: FloatPtr
    mixing: FloatPtr


class Sketches(Struct):
    """For each slot, if `row_bytes` is not 0: its levels, and its unit and product with the axis.

    If there are `lists`, each slot has its neighbours there, filled up with the slot itself.
    """

    row_bytes: int
    levels: BytePtr
    factors: FloatPtr
    linked: bool
    lists: Int32Ptr


@step
def _butterflies(values: Lanes, swapped: Lanes, upper: int) -> Lanes:
    return where_bits(upper, swapped - values, values + swapped)


@stage
def _transform(values: FloatPtr, signs: FloatPtr, width: int) -> None:
    """Multiply by the signs, and then each chunk by Hadamard's matrix."""
    for at in range(0, width, 16):
        some = load(values, at, 16) * load(signs, at, 16)
        some = _butterflies(some, swap_lanes(some, 1), 0xAAAA)
        some = _butterflies(some, swap_lanes(some, 2), 0xCCCC)
        some = _butterflies(some, swap_lanes(some, 4), 0xF0F0)
        store(values, at, _butterflies(some, swap_lanes(some, 8), 0xFF00))
    for start in range(0, width, CHUNK):
        for span in (16, 32, 64):
            for pair in range(0, CHUNK // 2, 16):
                at = start + 2 * pair - (pair & (span - 1))
                low, high = load(values, at, 16), load(values, at + span, 16)
                store(values, at, low + high)
                store(values, at + span, low - high)


@stage
def rotate(sketcher: Sketcher, place: FloatPtr, rotated: FloatPtr) -> Real:
    """Rotate the part of a place that is across the axis. Returns its product with the axis."""
    across, width, sums = on_stack(np.float32, MAX_SIZE), sketcher.width, splat(real(0), 16)
    for at in range(0, sketcher.size, 16):
        values = load_first(place, at, sketcher.size - at, np.float32)
        store(across, at, values)
        sums = sums + values * load(sketcher.axis, at, 16)
    along = total(sums)
    for at in range(0, width, 16):
        values = splat(real(0), 16)
        if at < sketcher.size:
            values = load(across, at, 16) - splat(along, 16) * load(sketcher.axis, at, 16)
        store(across, at, values)
    _transform(across, sketcher.signs, width)
    chunks = width // CHUNK
    for at in range(0, width, 64):
        weights, source = sketcher.mixing[at // CHUNK * chunks :], across[at % CHUNK :]
        mixed = splat(real(0), 64)
        for chunk in range(chunks):
            mixed = mixed + splat(weights[chunk], 64) * load(source, chunk * CHUNK, 64)
        store(rotated, at, mixed)
    _transform(rotated, sketcher.signs[width:], width)
    return along


@step
def square_and_peak(values: FloatPtr, count: int) -> tuple[Real, Real]:
    """The sum of the squares of a multiple of 16 values, and the largest size."""
    squares = peaks = splat(real(0), 16)
    for at in range(0, count, 16):
        some = load(values, at, 16)
        squares, peaks = squares + some * some, maximum(peaks, some * some)
    return total(squares), np.sqrt(largest(peaks))


@pointer_kernel
def sketch_places(
    sketcher: Sketcher, places: FloatPtr, count: int, levels: BytePtr, factors: FloatPtr
) -> None:
    """Write the sketches of `count` places. `levels` starts as zeros."""
    rotated, width, bits = on_stack(np.float32, MAX_DIMENSIONS), sketcher.width, sketcher.bits
    top, fields = real((1 << bits) - 1), 8 // bits
    for row in range(count):
        factors[2 * row + 1] = rotate(sketcher, places[row * sketcher.size :], rotated)
        square = square_and_peak(rotated, width)[0]
        inverse = real(1 / max(sketcher.spacing * np.sqrt(square / width), 1e-30))
        agreements = splat(real(0), 16)
        for at in range(0, width, 16):
            values = load(rotated, at, 16)
            scaled = values * splat(inverse, 16) + splat(real(top / 2 + 0.5), 16)
            whole = convert(minimum(maximum(scaled, splat(real(0), 16)), splat(top, 16)), np.int32)
            centred = convert(whole, np.float32) - splat(real(top / 2), 16)
            agreements = agreements + values * centred
            byte = (row * width + at) // (LINE * fields) * LINE + at % LINE
            moved = whole << splat(np.int32(at // LINE % fields * bits), 16)
            store(levels, byte, load(levels, byte, 16) | convert(moved, np.uint8))
        factors[2 * row] = square / total(agreements) if total(agreements) > 0 else 0


@step
def fetch_sketch(sketches: Sketches, slot: int) -> None:
    size = sketches.row_bytes
    prefetch(sketches.factors, 2 * slot, 1)
    for at in range(slot * size, (slot + 1) * size, LINE):
        prefetch(sketches.levels, at, 1)


@step
def fetch_list(sketches: Sketches, slot: int) -> None:
    prefetch(sketches.lists, slot * DEGREE, 1)
    prefetch(sketches.lists, slot * DEGREE + DEGREE // 2, 1)


@step
def _product(levels: BytePtr, size: int, bits: int, query: Int8Ptr) -> int:
    even = odd = splat(np.int32(0), REGISTER)
    mask = splat(np.int32(0x01010101 * ((1 << bits) - 1)), REGISTER)
    for line in range(0, size, LINE):
        for part in range(0, LINE, BYTES):
            packed = reinterpret(load(levels, line + part, BYTES), np.int32)
            for field in range(8 // bits):
                weights = load(query, line * (8 // bits) + field * LINE + part, BYTES)
                some = packed >> splat(np.int32(field * bits), REGISTER) & mask
                even, odd = odd, add_byte_products(even, some, reinterpret(weights, np.int32))
    return total(even + odd)


@stage
def multiply_sketches(
    sketches: Sketches, bits: int, query: Int8Ptr, slots: Int32Ptr, count: int, terms: FloatPtr
) -> None:
    """For each of `count` slots, write its levels' product with a query, its unit, and its product
    with the axis. Each 16 slots get 16 of the first, of the second and of the third."""
    size = sketches.row_bytes
    ahead = min(_AHEAD // size + 1, count)
    for index in range(-ahead, count):
        if index + ahead < count:
            fetch_sketch(sketches, slots[index + ahead])
        if index >= 0:
            slot, own = slots[index], terms[3 * index - 2 * (index & 15) :]
            levels = sketches.levels[slot * size :]
            own[0] = (
                _product(levels, size, 4, query) if bits == 4 else _product(levels, size, 2, query)
            )
            own[16], own[32] = sketches.factors[2 * slot], sketches.factors[2 * slot + 1]
