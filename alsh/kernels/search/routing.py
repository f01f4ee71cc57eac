"""Which blocks a query visits, and in what order.

Arrays with one entry for each block are filled up to a multiple of 16 with empty blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.lanes import (
    convert,
    lanes_at_least,
    largest,
    load,
    maximum,
    peek,
    reinterpret,
    splat,
    store,
    total,
    trailing_zeros,
    where_bits,
)
from alsh.kernels.common.projection import Projection
from alsh.kernels.jit import stage, step
from alsh.support.checks import Array

CLOSED = -3e38  # the priority of a block that has nothing to return
OPEN = -1e38  # every other priority is above this
BUCKETS = 32  # of `select`
# The length of a query's weights is taken to be at least this, and this share of its largest base.
MIN_LENGTH, MIN_LENGTH_SHARE = 1e-20, 1e-6


class Routes(NamedTuple):
    """The centres, and for each block its cell, its range of scales and its priority's terms.

    With g the query's product with the cell's centre and `best` the largest g, both in lengths of
    the query's weights, the priority is `slope * g + pull * best + bias`.
    """

    centres: Projection
    cells: Array
    least: Array
    greatest: Array
    slopes: Array
    pulls: Array
    biases: Array


@step
def gather_bases(routes: Routes, products: Array, bases: Array) -> tuple[float, float]:
    """Copy each block's product with its centre. Returns the largest, and the largest size."""
    for block in range(len(bases)):
        bases[block] = peek(products, peek(routes.cells, block))
    high = low = load(bases, 0, 16)
    zero = splat(np.float32(0), 16)
    for block in range(0, len(bases), 16):
        values = load(bases, block, 16)
        high, low = maximum(high, values), maximum(low, zero - values)
    return largest(high), largest(maximum(high, low))


@step
def rate_blocks(
    routes: Routes, fills: Array, bases: Array, best: float, length: float, priorities: Array
) -> tuple[float, float]:
    """Write each block's priority. Returns the largest, and log2 of Σ fill * 2**priority."""
    inverse, pull = splat(np.float32(1 / length), 16), splat(np.float32(best / length), 16)
    high = splat(np.float32(CLOSED), 16)
    for block in range(0, len(bases), 16):
        values = load(routes.slopes, block, 16) * (load(bases, block, 16) * inverse)
        values = values + load(routes.pulls, block, 16) * pull + load(routes.biases, block, 16)
        values = _if_open(fills, block, values)
        store(priorities, block, values)
        high = maximum(high, values)
    top = largest(high)
    sums = splat(np.float32(0), 16)
    for block in range(0, len(bases), 16):
        powers = _power_of_two(load(priorities, block, 16) - splat(top, 16))
        sums = sums + powers * load(fills, block, 16)
    return top, top + np.log2(total(sums))


@step
def _if_open(fills: Array, block: int, priorities: Any) -> Any:
    empty = lanes_at_least(splat(np.float32(0), 16), load(fills, block, 16))
    return where_bits(empty, splat(np.float32(CLOSED), 16), priorities)


@step
def _power_of_two(exponents: Any) -> Any:
    """2**x for x ≤ 0, to within 6%: x is written straight into a float's exponent field."""
    biased = maximum(exponents, splat(np.float32(-100), 16)) + splat(np.float32(127), 16)
    return reinterpret(convert(biased * splat(np.float32(1 << 23), 16), np.int32), np.float32)


@step
def bound_blocks(
    routes: Routes, fills: Array, bases: Array, bound_slack: float, priorities: Array
) -> None:
    """Write `base + reach * greatest scale` for each block."""
    for block in range(0, len(bases), 16):
        spread = load(routes.greatest, block, 16) * splat(np.float32(bound_slack), 16)
        store(priorities, block, _if_open(fills, block, load(bases, block, 16) + spread))


@stage
def select(values: Array, count: int, floor: float, order: Array, scratch: Array) -> int:
    """Put the places of those of `values[:count]` that reach `floor` in `order`, and count them.

    They come roughly from largest to smallest. `values` can be read to a multiple of 16, and
    `scratch` has `BUCKETS + 1` places more than twice the count.
    """
    chosen = 0
    high, low = np.float32(-np.inf), np.float32(np.inf)
    places = scratch[BUCKETS + 1 :]
    for start in range(0, count, 16):
        passed = lanes_at_least(load(values, start, 16), splat(np.float32(floor), 16))
        passed &= (1 << min(16, count - start)) - 1
        while passed:
            place = start + trailing_zeros(passed)
            passed &= passed - 1
            places[np.uint32(chosen)] = place
            chosen += 1
            high, low = max(high, peek(values, place)), min(low, peek(values, place))
    if chosen <= 1:
        order[0] = places[0]
        return chosen
    for bucket in range(BUCKETS + 1):
        scratch[bucket] = 0
    scale = np.float32(BUCKETS - 1) / (high - low)
    for index in range(chosen):
        distance = (high - peek(values, peek(places, index))) * scale
        bucket = int(distance) if distance < BUCKETS else 0  # not so for NaN
        places[np.uint32(chosen + index)] = bucket
        scratch[np.uint32(bucket + 1)] += 1
    for bucket in range(BUCKETS):
        scratch[bucket + 1] += scratch[bucket]
    for index in range(chosen):
        own = np.uint32(peek(places, chosen + index))
        order[np.uint32(scratch[own])] = peek(places, index)
        scratch[own] += 1
    return chosen
