"""From vectors to the space where every metric is an inner product, and on to query weights.

Queries are projected in 16-bit integers, by a matrix of 8 or 16 bits. That is exact, so a query
gets the same weights in any batch and on any machine.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.lanes import (
    BYTES,
    HALVES,
    REGISTER,
    add_pair_products,
    convert,
    load,
    peek,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
)
from alsh.kernels.common.scoring import L2, prepare_query
from alsh.kernels.jit import kernel, stage, step
from alsh.support.checks import Array

PANEL = 32
NARROW, WIDE = 2 * PANEL, 4 * PANEL  # the bytes in a row of a panel
# Queries and columns are scaled to this length, so that no sum of products overflows int32.
LENGTH = 32000.0
_LARGEST = 1e12  # of a place, so that its square fits float32
_TILE = 32  # queries projected together
_STRIP = 2 * REGISTER  # columns whose sums are kept together: a panel has one or two such strips
_AHEAD = 2048  # bytes of a panel that are on their way to a lone query


class Space(NamedTuple):
    """Item x stands at `(x - origin) * gains` and query q at `q / gains`.

    For cosine both are first scaled to unit length. For L2 the query loses `origin` as well, and
    there is one more coordinate: -|x - origin|²/2 for items and 1 for queries.
    """

    metric: int
    origin: Array
    gains: Array


class Projection(NamedTuple):
    """Column j of a matrix is `steps[j]` times integers in `panels[j // PANEL]`.

    A row of a panel has two consecutive rows of the matrix: for each column in turn, a pair of
    int16, or in a panel of half the width a pair of int8. Its own dtype is int8 either way.
    """

    panels: Array
    steps: Array


@kernel
def lift_items(space: Space, vectors: Array) -> Array:
    """Where items stand in the space."""
    count, dimensions = vectors.shape
    lifted = np.empty((count, len(space.gains)), np.float32)
    vector = np.empty(dimensions, np.float32)
    for row in range(count):
        prepare_query(space.metric, vectors, row, vector)
        place, origin, gains = lifted[row], space.origin, space.gains
        for column in range(dimensions):
            value: Any = (peek(vector, column) - peek(origin, column)) * peek(gains, column)
            value = value if value < _LARGEST else _LARGEST
            place[np.uint32(column)] = value if value > -_LARGEST else -_LARGEST
        if space.metric == L2:
            square = 0.0
            for column in range(dimensions):
                square += (vector[column] - space.origin[column]) ** 2
            value = (-square / 2 - space.origin[dimensions]) * space.gains[dimensions]
            lifted[row, dimensions] = min(max(value, -_LARGEST), _LARGEST)
    return lifted


@step
def _dot(left: Array, right: Array, dimensions: int) -> float:
    sums = splat(0.0, 16)
    for column in range(0, dimensions - 15, 16):
        sums = sums + load(left, column, 16) * load(right, column, 16)
    value = total(sums)
    for column in range(dimensions - dimensions % 16, dimensions):
        value += left[column] * right[column]
    return value


@step
def lift_query(space: Space, query: Array, lifted: Array, whole: Array) -> tuple[float, float]:
    """Round a prepared query's place in the space into the int16 `whole`; `lifted` is scratch.

    Returns (shift, factor): a true score is `shift + factor * (whole · the item's place)`.
    """
    dimensions, size = len(query), len(space.gains)
    for column in range(dimensions):
        lifted[column] = query[column]
    if space.metric == L2:
        for column in range(dimensions):
            lifted[column] -= space.origin[column]
        lifted[dimensions] = 1.0
        shift, factor = 2 * space.origin[dimensions] - _dot(lifted, lifted, dimensions), 2.0
    else:
        shift, factor = _dot(lifted, space.origin, dimensions), 1.0
    for column in range(size):
        lifted[column] /= space.gains[column]
    length = np.sqrt(_dot(lifted, lifted, size))
    scale = LENGTH / length if length > 0 else 1.0
    for column in range(size, len(whole)):
        whole[column] = 0
    for column in range(size):
        whole[column] = np.int32(np.rint(lifted[column] * scale))
    return shift, factor / scale


@step
def _write(projection: Projection, products: Array, start: int, column: int, sums: Any) -> None:
    values = convert(sums, np.float32) * load(projection.steps, column, REGISTER)
    store(products, start + column, values)


@step
def _columns(panels: Array, at: int, narrow: bool) -> Any:
    """A register of pairs of int16, from the pair number `at` of the panels."""
    if narrow:
        return reinterpret(convert(load(panels, 2 * at, HALVES), np.int16), np.int32)
    return reinterpret(load(panels, 4 * at, BYTES), np.int32)


@step
def _project_four(
    projection: Projection, pairs: Array, rows: Any, column: int, products: Array, narrow: bool
) -> None:
    panels, stride, height = projection.panels, pairs.shape[1], projection.panels.shape[1]
    start = column // PANEL * height * PANEL + column % PANEL
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(np.int32(0), REGISTER)
    for pair in range(height):
        left = _columns(panels, start + pair * PANEL, narrow)
        right = _columns(panels, start + pair * PANEL + REGISTER, narrow)
        query = splat(peek(pairs, rows[0] * stride + pair), REGISTER)
        a0, a1 = add_pair_products(a0, query, left), add_pair_products(a1, query, right)
        query = splat(peek(pairs, rows[1] * stride + pair), REGISTER)
        b0, b1 = add_pair_products(b0, query, left), add_pair_products(b1, query, right)
        query = splat(peek(pairs, rows[2] * stride + pair), REGISTER)
        c0, c1 = add_pair_products(c0, query, left), add_pair_products(c1, query, right)
        query = splat(peek(pairs, rows[3] * stride + pair), REGISTER)
        d0, d1 = add_pair_products(d0, query, left), add_pair_products(d1, query, right)
    sums = (a0, a1, b0, b1, c0, c1, d0, d1)
    for place in range(8):
        first = rows[place // 2] * products.shape[1]
        _write(projection, products, first, column + place % 2 * REGISTER, sums[place])


@step
def _add_strip(panels: Array, start: int, pairs: Array, at: int, sums: Any, narrow: bool) -> Any:
    """Add the products of the strip's row that lies `at` so many pairs into a panel."""
    query = splat(peek(pairs, at // PANEL), REGISTER)
    left = add_pair_products(sums[0], query, _columns(panels, start + at, narrow))
    return left, add_pair_products(sums[1], query, _columns(panels, start + at + REGISTER, narrow))


@step
def _project_one(
    projection: Projection, pairs: Array, column: int, products: Array, narrow: bool
) -> None:
    """One pass over a panel, in the order of its bytes, into sums that do not wait for each other.

    A lone query finds few of them in cache, so the wait for memory must overlap the products.
    """
    panels, height, size = projection.panels, projection.panels.shape[1], 2 if narrow else 4
    start, rows = column * height, 4 * _STRIP // PANEL
    a = b = c = d = splat(np.int32(0), REGISTER), splat(np.int32(0), REGISTER)
    for row in range(0, height - height % rows, rows):
        at = row * PANEL
        for line in range(0, 4 * _STRIP * size, 64):
            prefetch(panels, (start + at) * size + line + _AHEAD, 1)
        a = _add_strip(panels, start, pairs, at, a, narrow)
        b = _add_strip(panels, start, pairs, at + _STRIP, b, narrow)
        c = _add_strip(panels, start, pairs, at + 2 * _STRIP, c, narrow)
        d = _add_strip(panels, start, pairs, at + 3 * _STRIP, d, narrow)
    for row in range(height - height % rows, height):
        a = _add_strip(panels, start, pairs, row * PANEL, a, narrow)
        if _STRIP < PANEL:
            b = _add_strip(panels, start, pairs, row * PANEL + _STRIP, b, narrow)
    for half in range(2):
        even, odd, first = a[half] + c[half], b[half] + d[half], column + half * REGISTER
        _write(projection, products, 0, first, even if _STRIP < PANEL else even + odd)
        if _STRIP < PANEL:
            _write(projection, products, 0, first + _STRIP, odd)


@stage
def project_columns(
    projection: Projection, pairs: Array, columns: tuple[int, int], products: Array
) -> None:
    """Multiply one rounded query by a range of whole panels, into those places of `products`."""
    for column in range(columns[0], columns[1], PANEL):
        if projection.panels.shape[2] == NARROW:
            _project_one(projection, pairs, column, products, True)
        else:
            _project_one(projection, pairs, column, products, False)


@stage
def project(projection: Projection, pairs: Array, rows: Array, products: Array) -> None:
    """Multiply some `rows` of rounded queries, as pairs of int16, by the matrix."""
    fours, columns = len(rows) - len(rows) % 4, len(projection.steps)
    for first in range(0, fours, _TILE):
        for column in range(0, columns, _STRIP):
            for at in range(first, min(first + _TILE, fours), 4):
                four = peek(rows, at), peek(rows, at + 1), peek(rows, at + 2), peek(rows, at + 3)
                if projection.panels.shape[2] == NARROW:
                    _project_four(projection, pairs, four, column, products, True)
                else:
                    _project_four(projection, pairs, four, column, products, False)
    for row in rows[fours:]:
        project_columns(projection, pairs[row], (0, columns), products[row])


@kernel
def project_queries(space: Space, projection: Projection, queries: Array) -> Any:
    """The queries' products with the columns, and their (shift, factor)."""
    count, dimensions = queries.shape
    prepared, lifted = np.empty(dimensions, np.float32), np.empty(len(space.gains), np.float64)
    pairs = np.empty((count, projection.panels.shape[1]), np.int32)
    units = np.empty((count, 2), np.float64)
    products = np.empty((count, len(projection.steps)), np.float32)
    for row in range(count):
        prepare_query(space.metric, queries, row, prepared)
        units[row, 0], units[row, 1] = lift_query(
            space, prepared, lifted, pairs[row].view(np.int16)
        )
    project(projection, pairs, np.arange(count), products)
    return products, units
