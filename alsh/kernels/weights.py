"""Weighted Hamming agreement between one query and the 256 codes of a block.

A query's real weights are rounded to zero or a power of two, with a sign. A power of two is the
digit at which a plane enters the counters, so weights cost nothing, and planes of weight zero
are not read.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.counters import (
    GROUP,
    WINDOW,
    WORDS,
    add_planes,
    empty_window,
    slide_window,
    store_window,
)
from alsh.kernels.jit import step
from alsh.kernels.lanes import (
    bit_length,
    lanes_at_least,
    largest,
    load,
    maximum,
    peek,
    splat,
    store,
    total,
    where_bits,
)
from alsh.support.checks import Array

LEVELS = 6
DIGITS = 24  # of a count: enough for 2**LEVELS times the most bits, and for a window above that
# In root mean squares of the query's weights: what weight 1 stands for, and what rounds to 0.
UNIT = 0.6
DEAD_ZONE = 0.33


class Lists(NamedTuple):
    """Scratch for one query's planes, by list: list `2 * level` is added, the next inverted.

    List i is `offsets[i * stride:ends[i]]`. The last list takes the planes of weight zero.
    """

    offsets: Array
    ends: Array
    depths: Array
    numbers: Array
    stride: int


class Weighting(NamedTuple):
    """The weights' product with a code of ±1 is about `unit * (count - middle)`."""

    unit: float
    middle: float
    length: float  # of the real weights
    levels: int
    most: int  # no count is above this
    planes: int  # how many are read


@step
def _length_and_peak(weights: Array, bits: int) -> tuple[float, float]:
    squares = peaks = splat(np.float32(0), 16)
    for bit in range(0, bits, 16):
        values = load(weights, bit, 16)
        squares, peaks = squares + values * values, maximum(peaks, values * values)
    return np.sqrt(total(squares)), np.sqrt(largest(peaks))


@step
def _round_weights(weights: Array, bits: int, unit: float, numbers: Array) -> float:
    """Write each weight's list number. Returns the product of the rounded and real weights."""
    zero = products = splat(np.float32(0), 16)
    for bit in range(0, bits, 16):
        values = load(weights, bit, 16)
        sizes = maximum(values, zero - values)
        number, rounded = splat(np.int32(2 * LEVELS), 16), zero
        sign = where_bits(
            lanes_at_least(values, zero), splat(np.int32(0), 16), splat(np.int32(1), 16)
        )
        for level in range(LEVELS):
            edge = DEAD_ZONE / UNIT if level == 0 else 0.75 * (1 << level)
            reached = lanes_at_least(sizes, splat(np.float32(edge * unit), 16))
            number = where_bits(reached, splat(np.int32(2 * level), 16) + sign, number)
            rounded = where_bits(reached, splat(np.float32(1 << level), 16), rounded)
        store(numbers, bit, number)
        products = products + rounded * sizes
    return total(products)


@step
def plan_weights(weights: Array, bits: int, lists: Lists) -> Weighting:
    """Sort a query's planes into lists by rounded weight. `weights` has zeros up to a multiple of 16.

    Lists are filled up to whole groups with the plane after the code's, which is 1 for every item.
    """
    length, peak = _length_and_peak(weights, bits)
    unit = max(UNIT * length / np.sqrt(bits), peak / (1 << (LEVELS - 1)), 1e-30)
    product = _round_weights(weights, bits, unit, lists.numbers)
    for number in range(2 * LEVELS + 1):
        lists.ends[number] = number * lists.stride
    for bit in range(bits):
        number = np.uint32(peek(lists.numbers, bit))
        end = lists.ends[number]
        lists.offsets[np.uint32(end)] = bit * WORDS
        lists.ends[number] = end + 1
    levels = most = planes = 0
    middle = 0.0
    for number in range(2 * LEVELS):
        weight, size = 1 << (number // 2), lists.ends[number] - number * lists.stride
        filling = -size % GROUP
        store(lists.offsets, lists.ends[number], splat(np.int32(bits * WORDS), GROUP))
        lists.ends[number] += filling
        added = size + (0 if number % 2 else filling)
        most += weight * added
        middle += weight * (added - size / 2)
        planes += size + filling
        lists.depths[number // 2] = bit_length(most)
        if size:
            levels = number // 2 + 1
    unit = 2 * length * length / product if product > 0 else 0.0
    return Weighting(unit, middle, length, levels, most, planes)


@step
def count_block(
    planes: Array, block: int, following: int, lists: Lists, weighting: Weighting, counts: Any
) -> int:
    """Count one block's weighted agreements while fetching the `following`. Returns the digits."""
    size = planes.shape[1] * WORDS
    pace = min(6, size // max(weighting.planes, 1) + 1)
    origin = following * size
    for place in range(WINDOW, WINDOW + LEVELS + 4):
        store(counts, place * WORDS, splat(np.int64(0), WORDS))
    window = empty_window()
    for level in range(weighting.levels):
        depth = peek(lists.depths, level)
        start, stop = 2 * level * lists.stride, peek(lists.ends, 2 * level)
        ahead = (origin - start * pace, pace)
        window = add_planes(
            window,
            planes,
            block * size,
            lists.offsets,
            start,
            stop,
            False,
            counts,
            level,
            depth,
            ahead,
        )
        origin += (stop - start) * pace
        start, stop = start + lists.stride, peek(lists.ends, 2 * level + 1)
        ahead = (origin - start * pace, pace)
        window = add_planes(
            window,
            planes,
            block * size,
            lists.offsets,
            start,
            stop,
            True,
            counts,
            level,
            depth,
            ahead,
        )
        origin += (stop - start) * pace
        window = slide_window(window, counts, level)
    store_window(window, counts, weighting.levels)
    return bit_length(weighting.most)
