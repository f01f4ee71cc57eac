"""From a block's counts to a shortlist, and from the shortlist to true scores.

An item's estimated score is `base + scale * unit * (count - middle)`, and its error grows with its
scale. So each item has a ceiling and a floor, a margin of scales above and below the estimate.
The bar is the k-th best floor. Items whose ceiling reaches it are shortlisted, and are rescored
if their ceiling also reaches the k-th best true score.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.counters import BLOCK, WORDS, at_least
from alsh.kernels.heaps import is_worse
from alsh.kernels.jit import step
from alsh.kernels.lanes import (
    any_set,
    convert,
    count_ones,
    lane_numbers,
    lanes_at_least,
    largest,
    load,
    maximum,
    peek,
    prefetch,
    reinterpret,
    splat,
    store,
    store_marked,
    trailing_zeros,
    where_bits,
)
from alsh.kernels.routing import select
from alsh.kernels.scoring import Items, Request, exclusions_from, score
from alsh.kernels.weights import Weighting
from alsh.support.checks import Array

_AHEAD_BYTES = 4096  # of vectors on their way from memory while one is scored


class Codes(NamedTuple):
    """Blocks of codes. After its bits, a block has one more plane, which marks the slots in use.

    Each slot has a scale, as the upper half of a float32, and the row of its item.
    """

    planes: Array
    scales: Array
    rows: Array


class Shortlist(NamedTuple):
    """Scratch for one query: the entries, in three arrays, and room to work."""

    floors: Array
    ceilings: Array
    slots: Array
    order: Array
    sorting: Array
    counts: Array
    count_bits: Array  # `counts` as uint16
    marks: Array  # uint16, a block's worth of bits


@step
def least_count(
    weighting: Weighting, gap: float, least: float, greatest: float, margin: float
) -> int:
    """A count that an item needs for its ceiling to be `gap` above its base, whatever its scale."""
    scale = greatest if gap > 0 else least
    count = weighting.middle + (gap / scale - margin) / weighting.unit - 0.5
    if count > weighting.most:
        return weighting.most + 1
    return int(count) if count > 0 else 0  # NaN lets every item through


@step
def mark_survivors(
    codes: Codes, allowed: Array, block: int, digits: int, needed: int, shortlist: Shortlist
) -> bool:
    """Mark a block's allowed items that have the count `needed`. Returns whether there are any."""
    if needed >> digits:
        return False
    marks = at_least(shortlist.counts, digits, needed)
    marks = marks & load(codes.planes, ((block + 1) * codes.planes.shape[1] - 1) * WORDS, WORDS)
    if len(allowed):
        marks = marks & load(allowed, block * WORDS, WORDS)
    store(shortlist.marks, 0, marks)
    return any_set(marks)


@step
def unmark_excluded(request: Request, number: int, block: int, marks: Array) -> None:
    first, stop = exclusions_from(request, number, block * BLOCK)
    for index in range(first, stop):
        slot = request.excluded[index] - block * BLOCK
        if slot >= BLOCK:
            break
        marks[slot >> 4] &= ~(1 << (slot & 15))


@step
def _append(
    shortlist: Shortlist, size: int, ceilings: Any, floors: Any, slots: Any, mask: int
) -> int:
    store_marked(shortlist.ceilings, size, ceilings, mask)
    store_marked(shortlist.floors, size, floors, mask)
    store_marked(shortlist.slots, size, slots, mask)
    return size + count_ones(mask)


@step
def take_survivors(
    codes: Codes,
    block: int,
    digits: int,
    base: float,
    weighting: Weighting,
    margins: tuple[float, float],
    bar: np.float32,
    shortlist: Shortlist,
    size: int,
) -> tuple[int, int]:
    """Shortlist the marked items whose ceiling reaches the bar.

    Returns the new size, and how many floors reach the bar too.
    """
    bars, bases = splat(bar, 16), splat(np.float32(base), 16)
    groups = lanes_at_least(load(shortlist.marks, 0, 16), splat(np.uint16(1), 16))
    above = 0
    while groups:
        group = trailing_zeros(groups)
        groups &= groups - 1
        first = block * BLOCK + 16 * group
        counts, digit = splat(np.int32(0), 16), splat(np.int32(1), 16)
        for place in range(digits):
            counts = where_bits(
                peek(shortlist.count_bits, 16 * place + group), counts | digit, counts
            )
            digit = digit + digit
        wide = convert(load(codes.scales, first, 16), np.int32) << splat(np.int32(16), 16)
        scales = reinterpret(wide, np.float32)
        centred = convert(counts, np.float32) - splat(np.float32(weighting.middle), 16)
        products = centred * splat(np.float32(weighting.unit), 16)
        ceilings = bases + scales * (products + splat(np.float32(margins[0]), 16))
        floors = bases + scales * (products - splat(np.float32(margins[1]), 16))
        passed = lanes_at_least(ceilings, bars) & peek(shortlist.marks, group)
        slots = lane_numbers(16) + splat(np.int32(first), 16)
        size = _append(shortlist, size, ceilings, floors, slots, passed)
        above += count_ones(lanes_at_least(floors, bars) & passed)
        prefetch(codes.rows, first)
    return size, above


@step
def _count_from(values: Array, size: int, bound: np.float32) -> int:
    count = 0
    for start in range(0, size, 16):
        count += count_ones(lanes_at_least(load(values, start, 16), splat(bound, 16)))
    return count


@step
def raise_bar(shortlist: Shortlist, size: int, k: int, bar: np.float32) -> tuple[np.float32, int]:
    """Bisect for a bar just under the k-th best floor, and drop the entries that it rules out.

    Returns the bar and the size. Unlike a heap, this hardly ever mispredicts a branch.
    """
    floors = shortlist.floors
    store(floors, size, splat(np.float32(np.nan), 16))
    store(shortlist.ceilings, size, splat(np.float32(np.nan), 16))
    highs = lows = splat(np.float32(-np.inf), 16)
    for start in range(0, size, 16):
        values = load(floors, start, 16)
        highs, lows = maximum(values, highs), maximum(splat(np.float32(0), 16) - values, lows)
    low, high = max(bar, -largest(lows)), largest(highs)
    count = _count_from(floors, size, low)
    if count < k:
        return bar, size
    for _ in range(24):
        if count <= k + k // 16:
            break
        middle = low + (high - low) * np.float32(0.5)
        reached = _count_from(floors, size, middle)
        enough = reached >= k
        low, high = middle if enough else low, high if enough else middle
        count = reached if enough else count
    kept = 0
    lows = splat(np.float32(-np.inf), 16)
    for start in range(0, size, 16):
        ceilings, values = load(shortlist.ceilings, start, 16), load(floors, start, 16)
        reaching = lanes_at_least(values, splat(low, 16))
        lows = maximum(where_bits(reaching, splat(np.float32(0), 16) - values, lows), lows)
        passed = lanes_at_least(ceilings, splat(low, 16))
        kept = _append(shortlist, kept, ceilings, values, load(shortlist.slots, start, 16), passed)
    return -largest(lows), kept


@step
def _fetch_row(items: Items, row: int) -> None:
    width = items.vectors.shape[1]
    for column in range(0, width, 64 // items.vectors.itemsize):
        prefetch(items.vectors, row * width + column)
    prefetch(items.vectors, row * width + width - 1)
    prefetch(items.ids, row)


@step
def _insert(scores: Array, ids: Array, found: int, value: np.float32, label: int) -> int:
    """Add a result to a ranking of `found`. Results come nearly in order, so few have to move."""
    place = found
    if found == len(scores):
        place -= 1
        if not is_worse(scores[place], ids[place], value, label):
            return found
    while place > 0 and is_worse(peek(scores, place - 1), peek(ids, place - 1), value, label):
        scores[np.uint32(place)], ids[np.uint32(place)] = (
            peek(scores, place - 1),
            peek(ids, place - 1),
        )
        place -= 1
    scores[place], ids[place] = value, label
    return min(found + 1, len(scores))


@step
def rescore(
    items: Items,
    codes: Codes,
    query: Array,
    units: tuple[float, float],
    floor: float,
    bar: np.float32,
    shortlist: Shortlist,
    size: int,
    results: tuple[Array, Array, int],
) -> tuple[int, int]:
    """Empty the shortlist into the (scores, ids, found) so far. Returns `found` and the rows read.

    `units` is the (shift, factor) from estimates to true scores. Without vectors, ceilings stand in
    for true scores.
    """
    (shift, factor), (scores, ids, found) = units, results
    ceilings, order = shortlist.ceilings, shortlist.order
    count = select(ceilings, size, bar, order, shortlist.sorting)
    stored, last = len(items.vectors) > 0, len(scores) - 1
    ahead = _AHEAD_BYTES // (len(query) * items.vectors.itemsize) + 2
    fetched = read = 0
    for index in range(count):
        while stored and fetched < min(count, index + ahead):
            entry = peek(order, fetched)
            if shift + factor * peek(ceilings, entry) >= peek(scores, last):
                _fetch_row(items, peek(codes.rows, peek(shortlist.slots, entry)))
            fetched += 1
        entry = peek(order, index)
        value = np.float32(shift + factor * peek(ceilings, entry))
        if value >= peek(scores, last):
            row = peek(codes.rows, peek(shortlist.slots, entry))
            if stored:
                value = score(items, row, query)
                read += 1
            if value >= max(peek(scores, last), floor):
                found = _insert(scores, ids, found, value, peek(items.ids, row))
    return found, read
