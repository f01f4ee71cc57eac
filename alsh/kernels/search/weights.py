"""Weighted Hamming agreement between one query and the 256 codes of a block.

A query's real weights are rounded to zero or a power of two, with a sign. A power of two is the
digit at which a plane enters the counters, so weights cost nothing, and planes of weight zero
are not read.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.counters import (
    GROUP,
    WINDOW,
    WORDS,
    add_planes,
    empty_window,
    slide_window,
    store_window,
)
from alsh.kernels.common.lanes import (
    SET_BITS,
    bit_length,
    convert,
    count_ones,
    keep_between,
    lanes_at_least,
    largest,
    load,
    maximum,
    peek,
    splat,
    store,
    total,
)
from alsh.kernels.jit import step
from alsh.support.checks import Array

LEVELS = 6
DIGITS = 24  # of a count: enough for 2**LEVELS times the most bits, and for a window above that
# In root mean squares of the query's weights: what weight 1 stands for, and what rounds to 0.
UNIT = 0.8
DEAD_ZONE = 0.5
ROUNDING = 0.045  # the share of their square that weights lose by this rounding


# A query's planes are in lists, one after another: list `2 * level` is added, the next inverted.
# Of a count only the leading 8 digits are kept, those from `lowest` on. The weights' product with
# a code of ±1 is about `unit * (those digits - middle)`.
PLAN = np.dtype(
    [
        ("unit", "f4"),
        ("middle", "f4"),
        ("length", "f4"),  # of the real weights
        ("levels", "i2"),
        ("lowest", "i2"),
        ("starts", "i2", 2 * LEVELS + 1),
        ("depths", "i2", LEVELS),  # the digits that a count may have after each level
    ],
    align=True,
)
SPARE = (2 * LEVELS + 2) * GROUP  # the lists take at most so many more places than there are bits


@step
def _length_and_peak(weights: Array, bits: int) -> tuple[float, float]:
    squares = peaks = splat(np.float32(0), 16)
    for bit in range(0, bits, 16):
        values = load(weights, bit, 16)
        squares, peaks = squares + values * values, maximum(peaks, values * values)
    return np.sqrt(total(squares)), np.sqrt(largest(peaks))


@step
def _list_planes(
    weights: Array, bits: int, sign: float, edges: tuple[float, float], offsets: Array, end: int
) -> tuple[int, float]:
    """Add to `offsets[:end]` the planes whose weight times `sign` is between the edges.

    Returns the new end, and the sum of those weights.
    """
    signs, sums = splat(np.float32(sign), 8), splat(np.float32(0), 8)
    low, high = splat(np.float32(edges[0]), 8), splat(np.float32(edges[1]), 8)
    places, words = splat(np.uint16(0), 8), splat(np.uint16(WORDS), 8)
    for bit in range(0, bits, 8):
        values = load(weights, bit, 8) * signs
        values = keep_between(values, low, high)
        marks = lanes_at_least(values, low)
        store(offsets, end, (places + convert(load(SET_BITS, 8 * marks, 8), np.uint16)) * words)
        end, sums, places = end + count_ones(marks), sums + values, places + splat(np.uint16(8), 8)
    return end, total(sums)


@step
def plan_weights(weights: Array, bits: int, plan: Any, offsets: Array) -> None:
    """Sort a query's planes by rounded weight. `weights` has room up to a multiple of 16.

    Lists are filled up to whole groups with the plane after the code's, which is 1 for every item.
    """
    for bit in range(bits, bits + -bits % 16):
        weights[bit] = 0
    length, peak = _length_and_peak(weights, bits)
    unit = max(UNIT * length / np.sqrt(bits), peak / (1 << (LEVELS - 1)), 1e-30)
    most = planes = level = plan.starts[0] = 0
    middle = product = 0.0
    low = DEAD_ZONE / UNIT * unit
    while level < LEVELS and low <= peak:
        weight = 1 << level
        for inverted in range(2):
            edges = (low, 1.5 * weight * unit)
            end, size = _list_planes(weights, bits, 1 - 2 * inverted, edges, offsets, planes)
            store(offsets, end, splat(np.uint16(bits * WORDS), GROUP))
            count, planes = end - planes, end + -end % GROUP
            added = count + (0 if inverted else planes - end)
            most, middle = most + weight * added, middle + weight * (added - count / 2)
            product += weight * size
            plan.starts[2 * level + inverted + 1] = planes
        plan.depths[level] = bit_length(most)
        level, low = level + 1, 1.5 * weight * unit
    plan.levels, plan.lowest, plan.length = level, max(bit_length(most) - WINDOW, 0), length
    coarseness = 1 << plan.lowest
    plan.unit = 2 * length * length / product * coarseness if product > 0 else 0.0
    plan.middle = (middle - (coarseness - 1) / 2) / coarseness


@step
def count_block(
    planes: Array, block: int, following: int, plan: Any, offsets: Array, counts: Array
) -> None:
    """Count one block's weighted agreements, and fetch the `following` if that is another."""
    size = planes.shape[1] * WORDS
    base, ahead = block * size, (following * size, 0 if following == block else 6)
    for place in range(WINDOW, WINDOW + LEVELS + 4):
        store(counts, place * WORDS, splat(np.int64(0), WORDS))
    window = empty_window()
    for level in range(plan.levels):
        depth = np.int64(peek(plan.depths, level))
        start, middle, stop = _bounds(plan.starts, 2 * level)
        window = add_planes(
            window, planes, base, offsets, start, middle, False, counts, level, depth, ahead
        )
        window = add_planes(
            window, planes, base, offsets, middle, stop, True, counts, level, depth, ahead
        )
        window = slide_window(window, counts, level)
    store_window(window, counts, plan.levels)


@step
def _bounds(starts: Array, at: int) -> tuple[Any, Any, Any]:
    return (
        np.int64(peek(starts, at)),
        np.int64(peek(starts, at + 1)),
        np.int64(peek(starts, at + 2)),
    )
