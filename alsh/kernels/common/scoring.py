"""True scores. Every search ends here, so a pair scores the same whichever way it was found.

Higher is always better: squared L2 distances are negated.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.lanes import (
    convert,
    from_float16,
    lanes_at_least,
    load,
    load_first,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
    where_bits,
)
from alsh.kernels.common.structs import BytePtr, FloatPtr, Int32Ptr, Int64Ptr, Real, Struct, real
from alsh.kernels.jit import stage, step

INNER_PRODUCT, COSINE, L2 = range(3)
LARGEST_VALUE = 1e16  # of a coordinate, so that no score overflows float32
_LARGEST_SQUARE = np.float32(LARGEST_VALUE) ** 2
MAX_DIMENSIONS = 8192
INT8_HEAD = 8  # bytes before an int8 row's coordinates: their float32 scale and offset
# A cosine is taken in float64 where squares underflow, or where float32 could carry it past 1.
_MIN_SQUARE, _MAX_COSINE = 1e-24, 0.9999
_FETCHED_BYTES = 512  # of a row are asked for in advance; the processor fetches the rest by itself

Lanes = Any  # a SIMD value of `lanes.py`


class Items(Struct):
    """What is scored. `vectors` has rows of float32, float16 or int8, or none if `itemsize` is
    0."""

    metric: int
    dimensions: int
    itemsize: int
    row_bytes: int
    vectors: BytePtr
    ids: Int64Ptr


@step
def coordinates(row: BytePtr, itemsize: int, column: int, count: int) -> Lanes:
    """16 coordinates of a stored row from `column` on, with zeros after the first `count`."""
    if itemsize == 4:
        return load_first(row, 4 * column, count, np.float32)
    if itemsize == 2:
        return from_float16(load_first(row, 2 * column, count, np.uint16))
    levels = convert(load_first(row, INT8_HEAD + column, count, np.int8), np.float32)
    scale, offset = _real_at(row, 0), _real_at(row, 4)
    values = levels * splat(scale, 16) + splat(offset, 16)
    return where_bits((1 << min(count, 16)) - 1, values, splat(real(0), 16))


@step
def _real_at(row: BytePtr, place: int) -> Real:
    return total(reinterpret(load(row, place, 4), np.float32))


@step
def _added(metric: int, query: Lanes, vector: Lanes, sums: tuple[Lanes, Lanes]) -> Any:
    """The sums of a score's terms, and for a cosine of the vector's squares."""
    if metric == L2:
        return sums[0] - (query - vector) * (query - vector), sums[1]
    return sums[0] + query * vector, sums[1] + vector * vector if metric == COSINE else sums[1]


@stage
def score_four(items: Items, rows: Int32Ptr, query: FloatPtr, scores: FloatPtr) -> None:
    """Score four rows for a query from `prepare_query`. Side by side, they come from memory half as
    fast again."""
    metric, dimensions, itemsize = items.metric, items.dimensions, items.itemsize
    vectors, size = items.vectors, items.row_bytes
    first, second = vectors[rows[0] * size :], vectors[rows[1] * size :]
    third, fourth = vectors[rows[2] * size :], vectors[rows[3] * size :]
    a = b = c = d = splat(real(0), 16), splat(real(0), 16)
    plain = dimensions & -16 if itemsize == 4 else 0
    for column in range(0, plain, 16):
        values = load(query, column, 16)
        a = _added(metric, values, coordinates(first, 4, column, 16), a)
        b = _added(metric, values, coordinates(second, 4, column, 16), b)
        c = _added(metric, values, coordinates(third, 4, column, 16), c)
        d = _added(metric, values, coordinates(fourth, 4, column, 16), d)
    for column in range(plain, dimensions, 16):
        values, left = load(query, column, 16), dimensions - column
        a = _added(metric, values, coordinates(first, itemsize, column, left), a)
        b = _added(metric, values, coordinates(second, itemsize, column, left), b)
        c = _added(metric, values, coordinates(third, itemsize, column, left), c)
        d = _added(metric, values, coordinates(fourth, itemsize, column, left), d)
    scores[0], scores[1], scores[2], scores[3] = total(a[0]), total(b[0]), total(c[0]), total(d[0])
    if metric == COSINE:
        squares = total(a[1]), total(b[1]), total(c[1]), total(d[1])
        for place in range(4):
            scores[place] /= np.sqrt(squares[place])
            if not (squares[place] > _MIN_SQUARE and abs(scores[place]) < _MAX_COSINE):
                scores[place] = _careful_cosine(items, vectors[rows[place] * size :], query)


@stage
def _careful_cosine(items: Items, row: BytePtr, query: FloatPtr) -> float:
    """The cosine in float64, so that it is 1 for equal vectors and never more. Zeros score 0."""
    products = squares = own = splat(0.0, 16)
    for column in range(0, items.dimensions, 16):
        vector = coordinates(row, items.itemsize, column, items.dimensions - column)
        x, y = convert(vector, np.float64), convert(load(query, column, 16), np.float64)
        products, squares, own = products + x * y, squares + x * x, own + y * y
    square = total(squares) * total(own)
    return total(products) / np.sqrt(square) if square > 0 else 0.0


@step
def fetch_row(items: Items, row: int) -> None:
    start = row * items.row_bytes
    for at in range(start, start + min(items.row_bytes, _FETCHED_BYTES), 64):
        prefetch(items.vectors, at, 1)
    prefetch(items.ids, row, 1)


@stage
def prepare_query(metric: int, dimensions: int, vector: FloatPtr, query: FloatPtr) -> bool:
    """Copy a vector out, at unit length for cosine, and fill it up with zeros to a multiple of 16.

    Returns whether all its values are within `LARGEST_VALUE`.
    """
    squares, limits, within = splat(0.0, 16), splat(real(_LARGEST_SQUARE), 16), 0xFFFF
    for column in range(0, dimensions, 16):
        values = load_first(vector, column, dimensions - column, np.float32)
        store(query, column, values)
        within &= lanes_at_least(limits, values * values)
        wide = convert(values, np.float64)
        squares = squares + wide * wide
    if metric == COSINE and total(squares) > 0:
        factors = splat(1 / np.sqrt(total(squares)), 16)
        for column in range(0, dimensions, 16):
            wide = convert(load(query, column, 16), np.float64)
            store(query, column, convert(wide * factors, np.float32))
    return within == 0xFFFF


@step
def to_callers_units(metric: int, score: Real) -> Real:
    return abs(score) if metric == L2 else score
