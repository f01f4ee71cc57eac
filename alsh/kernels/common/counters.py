"""Bit-sliced counting: 256 counters at once, one SIMD word for each binary digit.

A block holds 256 codes. Its plane j is bit j of every code: `WORDS` int64, with the code in slot i
at bit `i % 64` of word `i // 64`. Counts have the same form, plane j being their j-th digit.

Eight digits (a window) stay in registers. Carries beyond them go to `counts` in memory, up to a
depth that the caller takes from the largest possible sum, so a counter never wraps.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.lanes import (
    any_set,
    interleave,
    load,
    majority,
    parity,
    peek,
    prefetch,
    splat,
    store,
)
from alsh.kernels.jit import step

BLOCK = 256
WORDS = BLOCK // 64
GROUP = 8  # planes are added this many at a time
WINDOW = 8
_ODD, _PAIRS, _NIBBLES = 0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F


@step
def empty_window() -> Any:
    zero = splat(np.int64(0), WORDS)
    return zero, zero, zero, zero, zero, zero, zero, zero


@step
def _add_pair(digit: Any, a: Any, b: Any, inverted: bool) -> Any:
    """A full adder: the new digit and the carry. Inverting both inputs changes only the carry."""
    carry = majority(digit, a, b, 1) if inverted else majority(digit, a, b, 0)
    return parity(digit, a, b), carry


@step
def _add_four(
    ones: Any, twos: Any, planes: Any, base: int, offsets: Any, at: int, inverted: bool
) -> Any:
    a = load(planes, base + peek(offsets, at), WORDS)
    b = load(planes, base + peek(offsets, at + 1), WORDS)
    ones, first = _add_pair(ones, a, b, inverted)
    a = load(planes, base + peek(offsets, at + 2), WORDS)
    b = load(planes, base + peek(offsets, at + 3), WORDS)
    ones, second = _add_pair(ones, a, b, inverted)
    twos, carry = _add_pair(twos, first, second, False)
    return ones, twos, carry


@step
def _fetch_ahead(planes: Any, origin: int, pace: int, offset: int) -> None:
    if pace:
        for line in range(6):
            prefetch(planes, origin + offset * pace + 8 * line, 1)


@step
def add_planes(
    window: Any,
    planes: Any,
    base: int,
    offsets: Any,
    start: int,
    stop: int,
    inverted: bool,
    counts: Any,
    lowest: int,
    depth: int,
    ahead: Any = None,
) -> Any:
    """Add the planes at `base + offsets[start:stop]`, a multiple of `GROUP` of them, to a window.

    The window stands for digits `lowest` onward; `counts` holds those above it, up to `depth`.
    With `ahead = (origin, pace)`, the group at offset i prefetches from `origin + i * pace`,
    unless the pace is 0.
    """
    c0, c1, c2, c3, c4, c5, c6, c7 = window
    while start < stop:
        if ahead is not None:
            _fetch_ahead(planes, ahead[0], ahead[1], start)
        c0, c1, first = _add_four(c0, c1, planes, base, offsets, start, inverted)
        c0, c1, second = _add_four(c0, c1, planes, base, offsets, start + 4, inverted)
        c2, eights = _add_pair(c2, first, second, False)
        start += GROUP
        if start < stop:
            if ahead is not None:
                _fetch_ahead(planes, ahead[0], ahead[1], start)
            c0, c1, first = _add_four(c0, c1, planes, base, offsets, start, inverted)
            c0, c1, second = _add_four(c0, c1, planes, base, offsets, start + 4, inverted)
            c2, more = _add_pair(c2, first, second, False)
            c3, carry = _add_pair(c3, eights, more, False)
            start += GROUP
        else:
            c3, carry = c3 ^ eights, c3 & eights
        c4, carry = c4 ^ carry, c4 & carry
        c5, carry = c5 ^ carry, c5 & carry
        c6, carry = c6 ^ carry, c6 & carry
        c7, carry = c7 ^ carry, c7 & carry
        place = lowest + WINDOW
        while place < depth:
            digit = load(counts, place * WORDS, WORDS)
            store(counts, place * WORDS, digit ^ carry)
            carry, place = digit & carry, place + 1
            if place == depth or not any_set(carry):  # which also keeps the loop from unrolling
                break
    return c0, c1, c2, c3, c4, c5, c6, c7


@step
def slide_window(window: Any, counts: Any, lowest: int) -> Any:
    """Retire digit `lowest` to `counts`, so that planes added from now on weigh twice as much."""
    store(counts, lowest * WORDS, window[0])
    above = load(counts, (lowest + WINDOW) * WORDS, WORDS)
    return window[1], window[2], window[3], window[4], window[5], window[6], window[7], above


@step
def store_window(window: Any, counts: Any, lowest: int) -> None:
    for place in range(WINDOW):
        store(counts, (lowest + place) * WORDS, window[place])


@step
def at_least(counts: Any, depth: int, bound: int) -> Any:
    """A plane that marks the counters at or above `bound`, which is in `range(2**depth)`."""
    marks = splat(np.int64(-1), WORDS)
    for place in range(depth):
        clear = splat(((bound >> place) & 1) - 1, WORDS)
        marks = majority(marks, load(counts, place * WORDS, WORDS), clear, 0)
    return marks


@step
def _swap_bits(low: Any, high: Any, distance: int, mask: int) -> Any:
    """Exchange the bits of `high` in `mask` with those of `low` that are `distance` above them."""
    shift = splat(np.int64(distance), WORDS)
    difference = ((low >> shift) ^ high) & splat(np.int64(mask), WORDS)
    return low ^ (difference << shift), high ^ difference


@step
def store_bytes(counts: Any, values: Any) -> None:
    """Turn the first eight digits of `counts` into a byte for each counter.

    `values` gets 16 counters from the first half of the block, then 16 from the second, and so on.
    """
    a, b = _swap_bits(load(counts, 0, WORDS), load(counts, WORDS, WORDS), 1, _ODD)
    c, d = _swap_bits(load(counts, 2 * WORDS, WORDS), load(counts, 3 * WORDS, WORDS), 1, _ODD)
    e, f = _swap_bits(load(counts, 4 * WORDS, WORDS), load(counts, 5 * WORDS, WORDS), 1, _ODD)
    g, h = _swap_bits(load(counts, 6 * WORDS, WORDS), load(counts, 7 * WORDS, WORDS), 1, _ODD)
    (a, c), (b, d) = _swap_bits(a, c, 2, _PAIRS), _swap_bits(b, d, 2, _PAIRS)
    (e, g), (f, h) = _swap_bits(e, g, 2, _PAIRS), _swap_bits(f, h, 2, _PAIRS)
    (a, e), (b, f) = _swap_bits(a, e, 4, _NIBBLES), _swap_bits(b, f, 4, _NIBBLES)
    (c, g), (d, h) = _swap_bits(c, g, 4, _NIBBLES), _swap_bits(d, h, 4, _NIBBLES)
    # Byte i of the j-th of these is now counter 8 * i + j.
    (a, b), (c, d) = interleave(a, b, 1), interleave(c, d, 1)
    (e, f), (g, h) = interleave(e, f, 1), interleave(g, h, 1)
    (a, c), (b, d) = interleave(a, c, 2), interleave(b, d, 2)
    (e, g), (f, h) = interleave(e, g, 2), interleave(f, h, 2)
    parts = interleave(a, e, 4) + interleave(c, g, 4) + interleave(b, f, 4) + interleave(d, h, 4)
    for place in range(8):
        store(values, 32 * place, parts[place])
