"""Counting and roughly sorting float32 values, which can be read to a multiple of 16."""

import numpy as np

from alsh.kernels.common.lanes import (
    convert,
    count_ones,
    lane_numbers,
    lanes_at_least,
    largest,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    store_marked,
    where_bits,
)
from alsh.kernels.common.scoring import Lanes
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Real, on_stack, real
from alsh.kernels.jit import stage, step

_BUCKETS = 32
_ROOM = _BUCKETS + 16
_UNBOUNDED = 1e20  # a misfit's ceiling is higher, and must not stretch the buckets


@step
def reals(value: Real) -> Lanes:
    """A value in each of 16 lanes."""
    return splat(value, 16)


@step
def power_of_two(exponents: Lanes) -> Lanes:
    """2**x to within 6%, for x from -100 to 100: x is written straight into a float's exponent."""
    biased = minimum(maximum(exponents, reals(-100)), reals(100)) + reals(127)
    return reinterpret(convert(biased * reals(1 << 23), np.int32), np.float32)


@step
def log_two(values: Lanes) -> Lanes:
    """The inverse of `power_of_two`."""
    return convert(reinterpret(values, np.int32), np.float32) * reals(2.0**-23) - reals(127)


@step
def count_from(values: FloatPtr, count: int, bound: Real) -> int:
    """How many of a multiple of 16 values reach `bound`."""
    reached = 0
    for at in range(0, count, 16):
        reached += count_ones(lanes_at_least(load(values, at, 16), reals(bound)))
    return reached


@stage
def select(values: FloatPtr, count: int, floor: Real, order: Int32Ptr, scratch: Int32Ptr) -> int:
    """Put the places of those of `count` values that reach `floor` in `order`, and count them.

    They come roughly from largest to smallest. `scratch` has 16 places more than twice the count.
    """
    chosen, highs, lows = 0, reals(-np.inf), reals(-np.inf)
    for start in range(0, count, 16):
        some = load(values, start, 16)
        passed = lanes_at_least(some, reals(floor)) & (1 << min(16, count - start)) - 1
        store_marked(scratch, chosen, lane_numbers(16) + splat(np.int32(start), 16), passed)
        chosen += count_ones(passed)
        bounded = passed & lanes_at_least(reals(_UNBOUNDED), some)
        highs = where_bits(bounded, maximum(some, highs), highs)
        lows = where_bits(passed, maximum(reals(0) - some, lows), lows)
    order[0] = scratch[0]
    if chosen <= 1:
        return chosen
    ends, buckets = on_stack(np.int32, _ROOM), scratch[chosen:]
    for start in range(0, _ROOM, 16):
        store(ends, start, splat(np.int32(0), 16))
    high = largest(highs)
    scale = real(_BUCKETS - 1) / (high + largest(lows))
    for index in range(chosen):
        distance = (high - values[scratch[index]]) * scale
        buckets[index] = np.int32(distance) if 0 < distance < _BUCKETS else 0  # not so for NaN
        ends[buckets[index] + 1] += 1
    for bucket in range(_BUCKETS):
        ends[bucket + 1] += ends[bucket]
    for index in range(chosen):
        order[ends[buckets[index]]] = scratch[index]
        ends[buckets[index]] += 1
    return chosen
