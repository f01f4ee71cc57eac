"""From vectors to the space where every metric is an inner product, and on to a query's products.

Queries are projected in integers: in 16 bits by a matrix of 8 or 16, or in 8 by one of 4. That is
exact, so a query gets the same products in any batch and on any machine.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.lanes import (
    BYTES,
    HALVES,
    REGISTER,
    add_byte_products,
    add_pair_products,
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
    total,
)
from alsh.kernels.common.scoring import L2, MAX_DIMENSIONS, Lanes, prepare_query
from alsh.kernels.common.structs import (
    DoublePtr,
    FloatPtr,
    Int8Ptr,
    Int16Ptr,
    Real,
    Struct,
    on_stack,
    real,
)
from alsh.kernels.jit import pointer_kernel, stage, step

PANEL = 32
COARSE, NARROW, WIDE = PANEL, 2 * PANEL, 4 * PANEL  # the bytes in a row of a panel
MIDDLE = 7.5  # the level of a coarse matrix that stands for 0
# Queries and columns are scaled to this length, so that no sum of products overflows int32.
LENGTH = 32000.0
LARGEST_PLACE = 1e12  # of a coordinate, so that its square fits float32
MAX_SIZE = MAX_DIMENSIONS + 16
_STRIP = 2 * REGISTER  # columns whose sums are kept together: a panel has one or two such strips
_AHEAD = 2048  # bytes of a panel that are on their way to a lone query
_ROUNDER = 1.5 * 2**52  # a float64 that has this added is rounded to a whole number


class Space(Struct):
    """Item x stands at `(x - origin) * gains` and query q at `q / gains`. Those have `size`
    entries.

    For cosine both are first scaled to unit length. For L2 the query loses `origin` as well, and
    there is one more coordinate: -|x - origin|²/2 for items and 1 for queries.
    """

    metric: int
    dimensions: int
    size: int
    origin: DoublePtr
    gains: DoublePtr


class Projection(Struct):
    """Column j of a matrix is `steps[j]` times integers in `panels[j // PANEL]`.

    Each of a panel's `height` rows has `width` bytes, for two consecutive rows of the matrix: for
    each column in turn, a pair of int16, or if it is `NARROW` of int8. `COARSE` rows go in fours,
    with four bytes for each column: its first four levels in their low halves, and the next in the
    high. `columns` fills whole panels.
    """

    columns: int
    height: int
    width: int
    panels: Int8Ptr
    steps: FloatPtr


@step
def _centred(space: Space, vector: FloatPtr, column: int) -> Lanes:
    origin = load_first(space.origin, column, space.dimensions - column, np.float64)
    return convert(load(vector, column, 16), np.float64) - origin


@pointer_kernel
def lift_items(space: Space, vectors: FloatPtr, count: int, places: FloatPtr) -> None:
    """Write where items stand in the space. `places` has room for 16 values beyond the last."""
    vector, dimensions = on_stack(np.float32, MAX_DIMENSIONS), space.dimensions
    high, low = splat(LARGEST_PLACE, 16), splat(-LARGEST_PLACE, 16)
    for row in range(count):
        prepare_query(space.metric, dimensions, vectors[row * dimensions :], vector)
        place, squares = places[row * space.size :], splat(0.0, 16)
        for column in range(0, dimensions, 16):
            centred = _centred(space, vector, column)
            values = centred * load_first(space.gains, column, dimensions - column, np.float64)
            store(place, column, convert(maximum(minimum(values, high), low), np.float32))
            squares = squares + centred * centred
        if space.metric == L2:
            value = (-total(squares) / 2 - space.origin[dimensions]) * space.gains[dimensions]
            place[dimensions] = min(max(value, -LARGEST_PLACE), LARGEST_PLACE)


@stage
def round_query(space: Space, query: FloatPtr, rounded: Int16Ptr) -> tuple[float, float]:
    """Round a prepared query's place in the space, and fill that up with zeros to a multiple of 16.

    Returns (shift, factor): a true score is `shift + factor * (rounded · the item's place)`.
    """
    lifted, dimensions = on_stack(np.float64, MAX_SIZE), space.dimensions
    shifts = squares = splat(0.0, 16)
    for column in range(0, dimensions, 16):
        left, values = dimensions - column, convert(load(query, column, 16), np.float64)
        origin = load_first(space.origin, column, left, np.float64)
        if space.metric == L2:
            origin = values = values - origin
        shifts = shifts + values * origin
        values = values / maximum(
            load_first(space.gains, column, left, np.float64), splat(1e-300, 16)
        )
        store(lifted, column, values)
        squares = squares + values * values
    shift, factor, square = total(shifts), 1.0, total(squares)
    if space.metric == L2:
        store(lifted, dimensions, splat(0.0, 16))
        lifted[dimensions] = 1 / space.gains[dimensions]
        shift, factor = 2 * space.origin[dimensions] - shift, 2.0
        square += lifted[dimensions] ** 2
    scale = LENGTH / np.sqrt(square) if square > 0 else 1.0
    for column in range(0, space.size, 16):
        values = load(lifted, column, 16) * splat(scale, 16) + splat(_ROUNDER, 16)
        store(rounded, column, convert(reinterpret(values, np.int64), np.int16))
    return shift, factor / scale


@step
def _write(projection: Projection, products: FloatPtr, column: int, sums: Lanes) -> None:
    store(products, column, convert(sums, np.float32) * load(projection.steps, column, REGISTER))


@step
def _columns(panels: Int8Ptr, at: int, narrow: bool) -> Lanes:
    """A register of pairs of int16, from the pair number `at` of the panels."""
    if narrow:
        return reinterpret(convert(load(panels, 2 * at, HALVES), np.int16), np.int32)
    return reinterpret(load(panels, 4 * at, BYTES), np.int32)


@step
def _add_strip(strip: tuple[Lanes, Lanes], rounded: Int16Ptr, pair: int, sums: Any) -> Any:
    query = splat(total(reinterpret(load(rounded, 2 * pair, 2), np.int32)), REGISTER)
    return add_pair_products(sums[0], query, strip[0]), add_pair_products(sums[1], query, strip[1])


@step
def _strip(panels: Int8Ptr, at: int, narrow: bool) -> tuple[Lanes, Lanes]:
    return _columns(panels, at, narrow), _columns(panels, at + REGISTER, narrow)


@step
def _round_to_bytes(rounded: Int16Ptr, count: int, whole: Int8Ptr) -> tuple[Real, Real]:
    """Returns what 1 stands for, and the sum."""
    peaks = splat(np.int32(1), 16)
    for at in range(0, count, 16):
        some = convert(load_first(rounded, at, count - at, np.int16), np.int32)
        peaks = maximum(peaks, maximum(some, splat(np.int32(0), 16) - some))
    factor, sums = (127 << 16) // largest(peaks), splat(np.int32(0), 16)
    for at in range(0, count, 16):
        some = convert(load_first(rounded, at, count - at, np.int16), np.int32)
        some = some * splat(np.int32(factor), 16) + splat(np.int32(257 << 15), 16)
        some = (some >> splat(np.int32(16), 16)) - splat(np.int32(128), 16)
        store(whole, at, convert(some, np.int8))
        sums = sums + some
    return real((1 << 16) / factor), real(total(sums))


@step
def _add_levels(panels: Int8Ptr, at: int, low: Lanes, high: Lanes, sums: Lanes) -> Lanes:
    packed, mask = (
        reinterpret(load(panels, at, BYTES), np.int32),
        splat(np.int32(0x0F0F0F0F), REGISTER),
    )
    sums = add_byte_products(sums, packed & mask, low)
    return add_byte_products(sums, packed >> splat(np.int32(4), REGISTER) & mask, high)


@step
def _four(whole: Int8Ptr, at: int) -> Lanes:
    return splat(total(reinterpret(load(whole, at, 4), np.int32)), REGISTER)


@stage
def _project_coarsely(
    projection: Projection, rounded: Int16Ptr, start: int, stop: int, products: FloatPtr
) -> None:
    whole, size = on_stack(np.int8, MAX_SIZE), 2 * projection.height
    unit, summed = _round_to_bytes(rounded, size, whole)
    middles, units = splat(real(MIDDLE * summed), REGISTER), splat(unit, REGISTER)
    for column in range(start, stop, PANEL):
        panel = projection.panels[column * projection.height :]
        a = b = c = d = splat(np.int32(0), REGISTER)
        for at in range(0, size, 8):
            low, high = _four(whole, at), _four(whole, at + 4)
            prefetch(panel, 16 * at + _AHEAD, 1)
            prefetch(panel, 16 * at + _AHEAD + 64, 1)
            a = _add_levels(panel, 16 * at, low, high, a)
            b = _add_levels(panel, 16 * at + BYTES, low, high, b)
            if _STRIP < PANEL:
                c = _add_levels(panel, 16 * at + 2 * BYTES, low, high, c)
                d = _add_levels(panel, 16 * at + 3 * BYTES, low, high, d)
        sums = a, b, c, d
        for part in range(PANEL // REGISTER):
            first = column + part * REGISTER
            values = (convert(sums[part], np.float32) - middles) * units
            store(products, first, values * load(projection.steps, first, REGISTER))


@stage
def project_four(
    projection: Projection, rounded: Int16Ptr, stride: int, fours: int, products: FloatPtr
) -> None:
    """Multiply so many `fours` of rounded queries, which lie `stride` apart, by the matrix."""
    if projection.width == COARSE:
        for row in range(4 * fours):
            own = products[row * projection.columns :]
            _project_coarsely(projection, rounded[row * stride :], 0, projection.columns, own)
        return
    panels, height, narrow = projection.panels, projection.height, projection.width == NARROW
    for column in range(0, projection.columns, _STRIP):
        start = column // PANEL * height * PANEL + column % PANEL
        for first in range(0, 4 * fours, 4):
            queries = rounded[first * stride :]
            a = b = c = d = splat(np.int32(0), REGISTER), splat(np.int32(0), REGISTER)
            for pair in range(height):
                strip = _strip(panels, start + pair * PANEL, narrow)
                a = _add_strip(strip, queries, pair, a)
                b = _add_strip(strip, queries[stride:], pair, b)
                c = _add_strip(strip, queries[2 * stride :], pair, c)
                d = _add_strip(strip, queries[3 * stride :], pair, d)
            sums = a + b + c + d
            for place in range(8):
                own = products[(first + (place >> 1)) * projection.columns :]
                _write(projection, own, column + (place & 1) * REGISTER, sums[place])


@stage
def project(
    projection: Projection, rounded: Int16Ptr, start: int, stop: int, products: FloatPtr
) -> None:
    """Multiply one rounded query by the columns of some whole panels, into those `products`.

    It passes over a panel in the order of its bytes, into sums that do not wait for each other. A
    lone query finds few of them in cache, so the wait for memory must overlap the products.
    """
    if projection.width == COARSE:
        _project_coarsely(projection, rounded, start, stop, products)
        return
    panels, height, narrow = projection.panels, projection.height, projection.width == NARROW
    size, rows = 2 if narrow else 4, 4 * _STRIP // PANEL
    for column in range(start, stop, PANEL):
        a = b = c = d = splat(np.int32(0), REGISTER), splat(np.int32(0), REGISTER)
        for row in range(0, height - height % rows, rows):
            at = column * height + row * PANEL
            for line in range(0, 4 * _STRIP * 2, 64):
                prefetch(panels, at * size + line * (size >> 1) + _AHEAD, 1)
            a = _add_strip(_strip(panels, at, narrow), rounded, row, a)
            b = _add_strip(_strip(panels, at + _STRIP, narrow), rounded, row + rows // 4, b)
            c = _add_strip(_strip(panels, at + 2 * _STRIP, narrow), rounded, row + rows // 2, c)
            d = _add_strip(_strip(panels, at + 3 * _STRIP, narrow), rounded, row + rows - 1, d)
        for row in range(height - height % rows, height):
            at = column * height + row * PANEL
            a = _add_strip(_strip(panels, at, narrow), rounded, row, a)
            if _STRIP < PANEL:
                b = _add_strip(_strip(panels, at + _STRIP, narrow), rounded, row, b)
        for half in range(2):
            even, odd, first = a[half] + c[half], b[half] + d[half], column + half * REGISTER
            _write(projection, products, first, even if _STRIP < PANEL else even + odd)
            if _STRIP < PANEL:
                _write(projection, products, first + _STRIP, odd)


@pointer_kernel
def project_rows(projection: Projection, rounded: Int16Ptr, fours: int, products: FloatPtr) -> None:
    """`project_four`, for rows that have nothing between them."""
    project_four(projection, rounded, 2 * projection.height, fours, products)
