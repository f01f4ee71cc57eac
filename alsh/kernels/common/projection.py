"""From vectors to the space where every metric is an inner product, and on to query weights.

Queries are projected in 16-bit integers. That is twice as fast as float32, and exact, so a query
gets the same weights in any batch and on any machine.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.lanes import (
    REGISTER,
    convert,
    load,
    pair_products,
    peek,
    splat,
    store,
    total,
)
from alsh.kernels.common.scoring import L2, prepare_query
from alsh.kernels.jit import kernel, stage, step
from alsh.support.checks import Array

PANEL = 32
# Queries and columns are scaled to this length, so that no sum of products overflows int32.
LENGTH = 32000.0
_LARGEST = 1e12  # of a place, so that its square fits float32
_TILE = 32  # queries projected together


class Space(NamedTuple):
    """Item x stands at `(x - origin) * gains` and query q at `q / gains`.

    For cosine both are first scaled to unit length. For L2 the query loses `origin` as well, and
    there is one more coordinate: -|x - origin|²/2 for items and 1 for queries.
    """

    metric: int
    origin: Array
    gains: Array


class Projection(NamedTuple):
    """Column j of a matrix is `steps[j]` times the int16 `panels[j // PANEL, :, j % PANEL]`.

    Each int32 of `panels` holds the int16 of two consecutive rows.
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
        for column in range(dimensions):
            value: Any = (vector[column] - space.origin[column]) * space.gains[column]
            lifted[row, column] = min(max(value, -_LARGEST), _LARGEST)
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
    whole[-1] = 0  # it fills up a pair if the size is odd
    for column in range(size):
        whole[column] = np.int32(np.rint(lifted[column] * scale))
    return shift, factor / scale


@step
def _write(projection: Projection, weights: Array, row: int, column: int, sums: Any) -> None:
    values = convert(sums, np.float32) * load(projection.steps, column, REGISTER)
    store(weights, row * weights.shape[1] + column, values)


@step
def _project_four(
    projection: Projection, pairs: Array, row: int, column: int, weights: Array
) -> None:
    height = pairs.shape[1]
    start = column // PANEL * height * PANEL + column % PANEL
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(np.int32(0), REGISTER)
    for pair in range(height):
        left = load(projection.panels, start + pair * PANEL, REGISTER)
        right = load(projection.panels, start + pair * PANEL + REGISTER, REGISTER)
        query = splat(peek(pairs, row * height + pair), REGISTER)
        a0, a1 = a0 + pair_products(query, left), a1 + pair_products(query, right)
        query = splat(peek(pairs, (row + 1) * height + pair), REGISTER)
        b0, b1 = b0 + pair_products(query, left), b1 + pair_products(query, right)
        query = splat(peek(pairs, (row + 2) * height + pair), REGISTER)
        c0, c1 = c0 + pair_products(query, left), c1 + pair_products(query, right)
        query = splat(peek(pairs, (row + 3) * height + pair), REGISTER)
        d0, d1 = d0 + pair_products(query, left), d1 + pair_products(query, right)
    sums = (a0, a1, b0, b1, c0, c1, d0, d1)
    for place in range(8):
        _write(projection, weights, row + place // 2, column + place % 2 * REGISTER, sums[place])


@step
def _project_one(
    projection: Projection, pairs: Array, row: int, column: int, weights: Array
) -> None:
    height = pairs.shape[1]
    start = column // PANEL * height * PANEL + column % PANEL
    left = right = splat(np.int32(0), REGISTER)
    for pair in range(height):
        query = splat(peek(pairs, row * height + pair), REGISTER)
        at = start + pair * PANEL
        left = left + pair_products(query, load(projection.panels, at, REGISTER))
        right = right + pair_products(query, load(projection.panels, at + REGISTER, REGISTER))
    _write(projection, weights, row, column, left)
    _write(projection, weights, row, column + REGISTER, right)


@stage
def project(projection: Projection, pairs: Array, weights: Array) -> None:
    """Multiply rounded queries, as pairs of int16, by the matrix."""
    for first in range(0, len(pairs), _TILE):
        stop = min(first + _TILE, len(pairs))
        for column in range(0, len(projection.steps), 2 * REGISTER):
            for row in range(first, stop - 3, 4):
                _project_four(projection, pairs, row, column, weights)
            for row in range(stop - stop % 4, stop):
                _project_one(projection, pairs, row, column, weights)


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
    project(projection, pairs, products)
    return products, units
