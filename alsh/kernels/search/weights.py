"""Weighted Hamming agreement between one query and the 256 codes of a block.

A query's real weights are rounded to whole numbers. Each binary digit of a weight is a digit at
which its plane enters the counters, and a plane of weight zero is not read. So weights are rounded
to zero or a power of two, unless a proof needs them unbiased.
"""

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
    bit_length,
    convert,
    count_ones,
    lane_numbers,
    lanes_at_least,
    largest,
    load,
    maximum,
    reinterpret,
    splat,
    store,
    store_marked,
    total,
    where_bits,
)
from alsh.kernels.common.scoring import Lanes
from alsh.kernels.common.sketches import square_and_peak
from alsh.kernels.common.structs import FloatPtr, Int64Ptr, Real
from alsh.kernels.jit import stage, step
from alsh.kernels.search.layout import Codes, Proof
from alsh.kernels.search.ordering import reals
from alsh.kernels.search.workspace import Planes

LEVELS = 8  # digits of a weight
DIGITS = 24  # of a count: enough for the sum of the weights, and for a window above that
# In root mean squares of the query's weights: what weight 1 stands for, and what rounds to 0.
UNIT, DEAD_ZONE = 0.8, 0.5
ROUNDING = 0.045  # the share of their square that weights lose by this rounding
DITHERED_UNIT = 0.6  # what weight 1 stands for under a proof
SURE_SHARE = 0.75  # of their length, at least, is not rounding; so they fit their digits
_MAX_POWER = 32


@step
def _ints(value: int) -> Lanes:
    return splat(np.int32(value), 16)


@step
def _nearest_powers(values: Lanes) -> Lanes:
    """Sizes from `DEAD_ZONE / UNIT` on become powers of two, the greater from 1.5 times one on."""
    sizes = maximum(values, reals(0) - values)
    powers = (reinterpret(maximum(sizes, reals(1)), np.int32) + _ints(1 << 22)) & _ints(255 << 23)
    signed = reinterpret(powers | reinterpret(values, np.int32) & _ints(-1 << 31), np.float32)
    return where_bits(lanes_at_least(sizes, reals(DEAD_ZONE / UNIT)), signed, reals(0))


@stage
def round_weights(weights: FloatPtr, bits: int, proof: Proof, planes: Planes) -> Real:
    """List a query's planes by its weights, which are 0 up to a multiple of 16. Returns their
    length.

    Lists are filled up to whole groups with the plane after the code's, which is 1 for every item.
    """
    square, peak = square_and_peak(weights, bits)
    typical = np.sqrt(square / bits)
    unit = max(UNIT * typical, peak / _MAX_POWER)
    if proof.certified:  # from a length that the exact weights are sure to have
        unit = DITHERED_UNIT * max(typical - proof.length / np.sqrt(bits), SURE_SHARE * typical)
    inverses, products, peaks = reals(1 / max(unit, 1e-30)), reals(0), reals(0)
    for bit in range(0, bits, 16):
        values = load(weights, bit, 16)
        if proof.certified:
            values = values * inverses + load(proof.dither, bit, 16)
            whole = convert(convert(values, np.int32), np.float32)
            whole = where_bits(lanes_at_least(values, whole), whole, whole - reals(1))
        else:
            whole = _nearest_powers(values * inverses)
        store(planes.whole, bit, convert(whole, np.int32))
        products, peaks = (
            products + whole * values,
            maximum(peaks, maximum(whole, reals(0) - whole)),
        )
    if not proof.certified:  # the estimate of the weights' own direction is then right
        unit = square / total(products) if total(products) > 0 else 0.0
    _list_planes(bits, min(bit_length(np.int64(largest(peaks))), LEVELS), planes)
    planes.unit = 2 * unit * (1 << planes.lowest)
    return np.sqrt(square)


@step
def _list_planes(bits: int, levels: int, planes: Planes) -> None:
    offsets, most, middle, end = planes.offsets, 0, 0.0, 0
    planes.starts[0] = 0
    for level in range(levels):
        weight = 1 << level
        for inverted in range(2):
            start, flips = end, _ints(-inverted)
            for bit in range(0, bits, 16):
                sizes = maximum((load(planes.whole, bit, 16) ^ flips) - flips, _ints(0))
                marks = lanes_at_least(sizes & _ints(weight), _ints(1))
                store_marked(offsets, end, (lane_numbers(16) + _ints(bit)) * _ints(WORDS), marks)
                end += count_ones(marks)
            store(offsets, end, splat(np.int32(bits * WORDS), GROUP))
            count, end = end - start, end + (-end & (GROUP - 1))
            added = count if inverted else end - start
            most, middle = most + weight * added, middle + weight * (added - count / 2)
            planes.starts[2 * level + inverted + 1] = end
        planes.depths[level] = bit_length(most)
    planes.levels, planes.lowest = levels, max(bit_length(most) - WINDOW, 0)
    coarseness = 1 << planes.lowest
    planes.middle = (middle - (coarseness - 1) / 2) / coarseness


@step
def count_block(codes: Codes, block: int, following: int, planes: Planes, counts: Int64Ptr) -> None:
    """Count one block's weighted agreements, and fetch the `following` if that is another."""
    size, words, offsets = (codes.bits + 1) * WORDS, codes.planes, planes.offsets
    base, ahead = block * size, (following * size, 0 if following == block else 6)
    for place in range(WINDOW, WINDOW + LEVELS + 2):
        store(counts, place * WORDS, splat(np.int64(0), WORDS))
    window = empty_window()
    for level in range(planes.levels):
        depth, starts = planes.depths[level], planes.starts[2 * level :]
        window = add_planes(
            window, words, base, offsets, starts[0], starts[1], False, counts, level, depth, ahead
        )
        window = add_planes(
            window, words, base, offsets, starts[1], starts[2], True, counts, level, depth, ahead
        )
        window = slide_window(window, counts, level)
    store_window(window, counts, planes.levels)
