"""Exact Hamming search over bit-sliced codes.

The distance is `|q| + |x| - 2|q & x|`, so with each code's weight `|x|` stored, a query reads only
the planes of its ones, or of its zeros if those are fewer. `planes` has one row for each bit of the
codes, then one for each binary digit of their weights, then a row of zeros that fills groups.
Rows run through all the codes: only long runs of skipped memory save any time.

A hit is the integer `distance << SLOT_BITS | slot`: sorting hits puts ties in the order of slots.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.counters import (
    BLOCK,
    GROUP,
    WINDOW,
    WORDS,
    add_planes,
    at_least,
    store_window,
)
from alsh.kernels.common.lanes import (
    any_set,
    bit_length,
    count_ones,
    lanes_at_least,
    load,
    peek,
    prefetch,
    splat,
    store,
    trailing_zeros,
    where_bits,
)
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

SLOT_BITS = 36
HIT_BITS = SLOT_BITS + 18
NO_HIT = (1 << HIT_BITS) - 1
LIST_HEAD = 2

BATCH = 5  # from this many queries on, it pays to gather whole blocks
_L1_WORDS = 1 << 11
_L2_WORDS = 1 << 15
_STREAMS = 16  # rows that a lone query reads side by side; prefetchers follow no more
_RUN = 1024  # blocks for which it holds counters meanwhile


def planes_shape(count: int, bits: int) -> tuple[int, int]:
    """A row is an odd number of cache lines, so that rows fall into different cache sets."""
    return bits + bits.bit_length() + 1, 8 * (-(-count // 512) | 1)


def empty_lists(shape: tuple[int, ...], k: int) -> Array:
    """Lists that are each a length, a bound that new hits must be below, and room for 2k hits."""
    lists = np.full((*shape, LIST_HEAD + 2 * k), NO_HIT)
    lists[..., 0] = 0
    return lists


@kernel
def slice_codes(codes: Array, bits: int, planes: Array, first_word: int) -> None:
    """Write packed codes and their weights into zeroed planes, from a given word on."""
    column, weights = np.zeros(64, np.uint8), np.zeros(64, np.int64)
    top = splat(np.uint8(128), 64)
    for first in range(0, len(codes), 64):
        word, rows = first_word + first // 64, min(64, len(codes) - first)
        column[:], weights[:] = 0, 0
        for byte in range(codes.shape[1]):
            for row in range(rows):
                column[row] = value = peek(codes, (first + row) * codes.shape[1] + byte)
                weights[row] += count_ones(value)
            values = load(column, 0, 64)
            for bit in range(8 * byte, min(8 * byte + 8, bits)):
                planes[bit, word] = lanes_at_least(values, top)
                values = values + values
        for digit in range(bit_length(bits)):
            for row in range(rows):
                planes[bits + digit, word] |= (weights[row] >> digit & 1) << row


@kernel
def unslice_codes(planes: Array, bits: int, first_word: int, codes: Array) -> None:
    """The inverse of `slice_codes`."""
    column = np.empty(64, np.uint8)
    for first in range(0, len(codes), 64):
        word, rows = first_word + first // 64, min(64, len(codes) - first)
        for byte in range(codes.shape[1]):
            values = splat(np.uint8(0), 64)
            for bit in range(8 * byte, min(8 * byte + 8, bits)):
                one = splat(np.uint8(128 >> (bit & 7)), 64)
                values = where_bits(planes[bit, word], values | one, values)
            store(column, 0, values)
            for row in range(rows):
                codes[first + row, byte] = column[row]


@kernel
def scan(planes: Array, bits: int, start: int, stop: int, queries: Array, goal: Any) -> int:
    """Search blocks `start` to `stop`. `goal` is `(allowed, starts, barred, k, radius, hits)`.

    A hit's slot is in the mask `allowed`. If any slots are `barred`, those from `starts[i]` to
    `starts[i + 1]` ascend, and are no hits for query i.

    With k > 0, `hits` holds `empty_lists` for the queries. Shown their blocks in ascending order,
    they keep the k best hits, among others.

    With k = 0, the result is the number of hits within `radius`. If they fit, `hits` gets them,
    each with its query's row above its `HIT_BITS`.
    """
    shape, size = (len(queries), bits // 2 + GROUP), len(planes) * WORDS
    terms = np.empty((len(queries), 3), np.int64)
    width = (max(bit_length(bits), WINDOW) + 2) * WORDS  # the digits of a block's counts, and marks
    if len(queries) < BATCH or size > 1 << 16:
        far = np.empty(shape, np.int64)
        _plan(queries, bits, planes.shape[1], far, terms)
        runs = _aligned(min(_RUN, max(stop - start, 0)), width)
        return _stream(planes, bits, start, stop, far, terms, goal, runs)
    offsets = np.empty(shape, np.uint16)  # wider ones would crowd the blocks out of the cache
    _plan(queries, bits, WORDS, offsets, terms)
    blocks = _aligned(max(2, _L2_WORDS // size), size)
    counts, found = _aligned(1, width)[0], 0
    for first in range(start, stop, len(blocks)):
        gathered = blocks[: stop - first]
        _gather(planes, first, gathered)
        found = _sweep(gathered, bits, first, offsets, terms, goal, counts, found)
    return found


@kernel
def _aligned(rows: int, words: int) -> Array:
    room = np.empty(rows * words + 8, np.int64)
    start = -np.int64(room.ctypes.data) // 8 % 8
    return room[start : start + rows * words].reshape(rows, words)


@step
def _plan(queries: Any, bits: int, stride: int, offsets: Any, terms: Any) -> None:
    """For each query, the offsets of the planes that it reads, and three terms.

    The terms are how many offsets there are, whether they are those of its zeros, and the ceiling:
    the count of a code at distance 0. Every code's count is the ceiling minus its distance.
    """
    digits = bit_length(bits)
    for row in range(len(queries)):
        weight = 0
        for byte in range(queries.shape[1]):
            weight += count_ones(queries[row, byte])
        inverted, length = 2 * weight > bits, 0
        for bit in range(bits):
            offsets[row, length] = bit * stride
            length += (queries[row, bit >> 3] >> (7 - (bit & 7)) & 1) != inverted
        while length % GROUP:
            offsets[row, length] = (bits + digits) * stride
            length += 1
        terms[row, 0], terms[row, 1] = length, inverted
        terms[row, 2] = weight + (2 * length if inverted else (1 << digits) - 1)


@step
def _query(offsets: Any, terms: Any, row: int) -> tuple[int, int, bool, int]:
    """Where its offsets start and stop, whether it is inverted, and its ceiling."""
    start = row * offsets.shape[1]
    inverted = peek(terms, 3 * row + 1) != 0
    return start, start + peek(terms, 3 * row), inverted, peek(terms, 3 * row + 2)


@step
def _stream(
    planes: Any, bits: int, start: int, stop: int, offsets: Any, terms: Any, goal: Any, counts: Any
) -> int:
    """Serve a few queries straight from memory, which is the bottleneck, a few rows at a time."""
    stride, found = planes.shape[1], 0
    for first in range(start, stop, _RUN):
        for row in range(len(terms)):
            begin, end, inverted, ceiling = _query(offsets, terms, row)
            for at in range(begin, max(end, begin + 1), _STREAMS):
                part = at, min(at + _STREAMS, end), inverted, ceiling
                for block in range(first, min(first + _RUN, stop)):
                    base, own = block * WORDS, counts[block - first]
                    for ahead in range(at + (block & 1), part[1], 2):
                        prefetch(planes, base + peek(offsets, ahead) + 32, 1)
                    if at == begin:
                        window = _open(planes, base + bits * stride, stride, bits, part, own)
                    else:
                        window = _digits(own, 0, WORDS, 1 + WINDOW, splat(np.int64(0), WORDS))
                    _add(window, planes, base, offsets, part, own)
                    if part[1] == end:
                        found = _report(own, ceiling, row, block, goal, found)
    return found


@step
def _gather(planes: Any, first: int, blocks: Any) -> None:
    for plane in range(len(planes)):
        source = plane * planes.shape[1] + first * WORDS
        for block in range(len(blocks)):
            prefetch(planes, source + 8 * planes.shape[1] + block * WORDS, 1)
            words = load(planes, source + block * WORDS, WORDS)
            store(blocks, block * blocks.shape[1] + plane * WORDS, words)


@step
def _sweep(
    blocks: Any, bits: int, first: int, offsets: Any, terms: Any, goal: Any, counts: Any, found: int
) -> int:
    """Serve many queries from gathered blocks, each few of which stay in L1 for all of them."""
    size = blocks.shape[1]
    tile = max(1, _L1_WORDS // size)
    for lowest in range(0, len(blocks), tile):
        for row in range(len(terms)):
            query = _query(offsets, terms, row)
            for block in range(lowest, min(lowest + tile, len(blocks))):
                window = _open(blocks, block * size + bits * WORDS, WORDS, bits, query, counts)
                _add(window, blocks, block * size, offsets, query, counts)
                found = _report(counts, query[3], row, first + block, goal, found)
    return found


@step
def _digit(source: Any, base: int, stride: int, digits: int, flip: Any, place: int) -> Any:
    if place < digits:
        return load(source, base + place * stride, WORDS) ^ flip
    return splat(np.int64(0), WORDS)


@step
def _digits(source: Any, base: int, stride: int, digits: int, flip: Any) -> Any:
    """The window that begins at the second digit of a bit-sliced number."""
    return (
        _digit(source, base, stride, digits, flip, 1),
        _digit(source, base, stride, digits, flip, 2),
        _digit(source, base, stride, digits, flip, 3),
        _digit(source, base, stride, digits, flip, 4),
        _digit(source, base, stride, digits, flip, 5),
        _digit(source, base, stride, digits, flip, 6),
        _digit(source, base, stride, digits, flip, 7),
        _digit(source, base, stride, digits, flip, 8),
    )


@step
def _open(planes: Any, weights: int, stride: int, bits: int, query: Any, counts: Any) -> Any:
    """Start each count at the code's weight, or at its complement if the query's ones are read.

    The window leaves out the first digit, so every plane added to it counts twice.
    """
    digits, flip = bit_length(bits), splat(np.int64(query[2]) - 1, WORDS)
    store(counts, 0, _digit(planes, weights, stride, digits, flip, 0))
    for place in range(1 + WINDOW, bit_length(query[3])):
        store(counts, place * WORDS, _digit(planes, weights, stride, digits, flip, place))
    return _digits(planes, weights, stride, digits, flip)


@step
def _add(window: Any, planes: Any, base: int, offsets: Any, query: Any, counts: Any) -> None:
    start, stop, inverted, ceiling = query
    depth = bit_length(ceiling)
    if inverted:
        window = add_planes(window, planes, base, offsets, start, stop, True, counts, 1, depth)
    else:
        window = add_planes(window, planes, base, offsets, start, stop, False, counts, 1, depth)
    store_window(window, counts, 1)


@step
def _report(counts: Any, ceiling: int, row: int, block: int, goal: Any, found: int) -> int:
    """Turn those of a block's counts that meet the goal into hits."""
    allowed, starts, barred, k, radius, hits = goal
    own = row * (LIST_HEAD + 2 * k)
    if k:
        radius = (peek(hits, own + 1) >> SLOT_BITS) - 1
    if radius < 0:
        return found
    marked = at_least(counts, bit_length(ceiling), max(ceiling - radius, 0))
    if not any_set(marked):
        return found
    store(counts, len(counts) - WORDS, marked & load(allowed, block * WORDS, WORDS))
    if len(barred):
        _unmark(counts, block * BLOCK, barred, peek(starts, row), peek(starts, row + 1))
    for word in range(WORDS):
        first = block * BLOCK + 64 * word
        marks = peek(counts, len(counts) - WORDS + word)
        at, found = found, found + count_ones(marks)
        while marks and (k or found <= len(hits)):
            hit = _hit(counts, ceiling, word, trailing_zeros(marks)) + first
            if not k:
                hits[at] = row << HIT_BITS | hit
            elif hit < peek(hits, own + 1):
                _append(hits[own:], k, hit)
            at, marks = at + 1, marks & marks - 1
    return found


@step
def _unmark(counts: Any, first: int, barred: Any, start: int, stop: int) -> None:
    """Clear the marks of the block from slot `first` on that are in `barred[start:stop]`."""
    low, high = start, stop
    while low < high:
        middle = (low + high) >> 1
        if peek(barred, middle) < first:
            low = middle + 1
        else:
            high = middle
    for index in range(low, stop):
        place = peek(barred, index) - first
        if place >= BLOCK:
            break
        counts[len(counts) - WORDS + (place >> 6)] &= ~(1 << (place & 63))


@step
def _hit(counts: Any, ceiling: int, word: int, place: int) -> int:
    total = 0
    for digit in range(bit_length(ceiling)):
        total |= (peek(counts, digit * WORDS + word) >> place & 1) << digit
    # A count passes the ceiling only if the weights are wrong, as they may be in a mapped file.
    return max(ceiling - total, 0) << SLOT_BITS | place


@step
def _append(own: Any, k: int, hit: int) -> None:
    """Add a hit to a list. A full list is cut to its best k, which costs less than a heap would."""
    own[LIST_HEAD + own[0]] = hit
    own[0] += 1
    if own[0] < 2 * k:
        return
    listed, bound, nearer = own[LIST_HEAD : LIST_HEAD + 2 * k], 0, 0
    # Find the k-th distance digit by digit: the largest with fewer than k hits below it.
    for digit in range(bit_length(own[1]) - 1, SLOT_BITS - 1, -1):
        below = 0
        for place in range(2 * k):
            below += peek(listed, place) < bound | 1 << digit
        if below < k:
            bound, nearer = bound | 1 << digit, below
    kept, ties = 0, k - nearer  # The list is in the order of slots, so the first ties win.
    for place in range(2 * k):
        listed[kept] = hit = peek(listed, place)
        tied = (hit >> SLOT_BITS == bound >> SLOT_BITS) & (ties > 0)
        kept, ties = kept + ((hit < bound) | tied), ties - tied
    listed[k:] = NO_HIT
    own[0], own[1] = k, bound
