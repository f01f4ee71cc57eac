"""Which blocks a query visits, and in what order.

A large index has its cells in groups. A query rates the groups first, and then only the blocks of
the best. The blocks of one group are a run, which is filled up to a multiple of 16 with empty ones.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.lanes import (
    convert,
    count_ones,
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
    """`top` has the groups' centres, with `group_cells` of the `centres` in each. Without groups
    that number is 0, and `top` has all the centres.

    Group i has the run from `starts[i]` to `starts[i + 1]` of the `blocks`, and of their `cells`,
    greatest scales (`spreads`), typical `scales` and `terms`. `least` and `greatest` are scales by
    a block's number.

    `terms` and the `groups`' terms have three rows. With g the query's product with the centre and
    `best` the largest g, both in lengths of the query's weights, a priority is
    `terms[0] * g + terms[1] * best + terms[2]`.
    """

    top: Projection
    centres: Projection
    group_cells: int
    groups: Array
    starts: Array
    blocks: Array
    cells: Array
    spreads: Array
    scales: Array
    terms: Array
    least: Array
    greatest: Array


@step
def gather_bases(cells: Array, start: int, stop: int, products: Array, bases: Array) -> None:
    """Copy the product with its centre for each block of a run."""
    for index in range(stop - start):
        bases[np.uint32(index)] = peek(products, peek(cells, start + index))


@step
def extremes(values: Array, count: int) -> tuple[float, float]:
    """The largest of a multiple of 16 values, and the largest size."""
    high = low = splat(np.float32(CLOSED), 16)
    for start in range(0, count, 16):
        some = load(values, start, 16)
        high, low = maximum(some, high), maximum(splat(np.float32(0), 16) - some, low)
    return largest(high), largest(maximum(high, low))


@step
def count_from(values: Array, count: int, bound: np.float32) -> int:
    """How many values reach `bound`. They can be read to a multiple of 16."""
    reached = 0
    for at in range(0, count, 16):
        reached += count_ones(lanes_at_least(load(values, at, 16), splat(np.float32(bound), 16)))
    return reached


@step
def rate_run(
    terms: Array,
    fills: Array,
    start: int,
    stop: int,
    bases: Array,
    best: float,
    length: float,
    priorities: Array,
) -> None:
    """Write the priorities of a run, from its `bases`."""
    inverse, pull = splat(np.float32(1 / length), 16), splat(np.float32(best / length), 16)
    for at in range(start, stop, 16):
        values = load(terms, at, 16) * (load(bases, at - start, 16) * inverse)
        values = values + load(terms, terms.shape[1] + at, 16) * pull
        values = values + load(terms, 2 * terms.shape[1] + at, 16)
        store(priorities, at - start, _if_open(fills, at, values))


@step
def total_rating(priorities: Array, fills: Array, count: int, top: float) -> float:
    """log2 of Σ fill * 2**priority, given the largest priority."""
    sums = splat(np.float32(0), 16)
    for start in range(0, count, 16):
        powers = power_of_two(load(priorities, start, 16) - splat(np.float32(top), 16))
        sums = sums + powers * load(fills, start, 16)
    return top + np.log2(total(sums))


@step
def _if_open(fills: Array, block: int, priorities: Any) -> Any:
    empty = lanes_at_least(splat(np.float32(0), 16), load(fills, block, 16))
    return where_bits(empty, splat(np.float32(CLOSED), 16), priorities)


@step
def power_of_two(exponents: Any) -> Any:
    """2**x for x ≤ 0, to within 6%: x is written straight into a float's exponent field."""
    biased = maximum(exponents, splat(np.float32(-100), 16)) + splat(np.float32(127), 16)
    return reinterpret(convert(biased * splat(np.float32(1 << 23), 16), np.int32), np.float32)


@step
def bound_run(
    spreads: Array, fills: Array, start: int, stop: int, bases: Array, slack: float, bounds: Array
) -> None:
    """Write `base + slack * greatest scale` for each block of a run."""
    for at in range(start, stop, 16):
        values = load(bases, at - start, 16) + load(spreads, at, 16) * splat(np.float32(slack), 16)
        store(bounds, at - start, _if_open(fills, at, values))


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
