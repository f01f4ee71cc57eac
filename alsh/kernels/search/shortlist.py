"""From a block's counts to a shortlist.

An item's estimated score is `base + scale * unit * (count - middle)`, and its error grows with its
scale. So each item has a ceiling and a floor, a slack times its scale above and below
the estimate. The threshold is the k-th best floor. Items whose ceiling reaches it are shortlisted.

A calibrated search under a filter also shortlists barred items, with NaN for a floor, to count how
many of them beat the threshold.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.counters import BLOCK, WINDOW, WORDS, at_least, store_bytes
from alsh.kernels.common.lanes import (
    any_set,
    convert,
    count_ones,
    lane_numbers,
    lanes_at_least,
    largest,
    load,
    maximum,
    peek,
    reinterpret,
    splat,
    store,
    store_marked,
    trailing_zeros,
    where_bits,
)
from alsh.kernels.common.scoring import exclusions_from
from alsh.kernels.jit import stage, step
from alsh.kernels.search.routing import count_from
from alsh.support.checks import Array

FLOOR_SHARE = 0.5  # of the slack above an estimate, that a calibrated search takes below it

# How one query's search stands.
STATE = np.dtype(
    [
        ("shift", "f8"),  # a true score is `shift + factor * estimate`
        ("factor", "f8"),
        ("threshold", "f4"),
        ("rerank_slack", "f4"),
        ("floor_slack", "f4"),
        ("doubt", "f4"),  # as in `Gauges`
        ("size", "i4"),  # of the shortlist
        ("rising", "i4"),  # the floors that have passed the threshold since it was raised
        ("found", "i4"),  # results
        ("taken", "i4"),  # results, with those that were pushed out since
        ("underrated", "i4"),  # results that proved better than their ceiling
        ("barred", "i4"),  # items that the filter bars, and that would have been results
        ("key", "i4"),  # its fingerprint
        ("led", "i4"),  # where its visits of the first round end
        ("rest", "i4"),  # and those of the second
        ("candidates", "i4"),  # the blocks that it has rated
        ("trail", "i4"),  # the slots that its walk has seen
        ("centres", "i4"),  # read so far, as are the rest
        ("blocks", "i4"),
        ("sketches", "i4"),
        ("lists", "i4"),
        ("rows", "i4"),
    ],
    align=True,
)


class Codes(NamedTuple):
    """Blocks of codes. After its bits, a block has one more plane, which marks the slots in use.

    Each slot has a scale, as the upper half of a float32, and the row of its item.
    """

    planes: Array
    scales: Array
    rows: Array


class Shortlist(NamedTuple):
    """A query's entries. The arrays can be written 16 places beyond the last."""

    floors: Array
    ceilings: Array
    slots: Array


@step
def least_count(plan: Any, gap: float, least: float, greatest: float, rerank_slack: float) -> int:
    """A count that an item needs for its ceiling to be `gap` above its base, whatever its scale."""
    scale = greatest if gap > 0 else least
    count = plan.middle + (gap / scale - rerank_slack) / plan.unit + np.float32(0.5)
    return int(min(count, 1 << WINDOW)) if count > 0 else 0  # NaN lets every item through


@step
def mark_survivors(
    planes: Array, allowed: Array, block: int, digits: Array, needed: int, marks: Array
) -> bool:
    """Mark a block's allowed items that have the count `needed`. Returns whether there are any."""
    passed = at_least(digits, WINDOW, needed)
    passed = passed & load(planes, ((block + 1) * planes.shape[1] - 1) * WORDS, WORDS)
    if len(allowed):
        passed = passed & load(allowed, block * WORDS, WORDS)
    store(marks, 0, passed)
    return any_set(passed) & (needed < 1 << WINDOW)


@step
def unmark_excluded(call: Any, number: int, block: int, marks: Array) -> None:
    first, stop = exclusions_from(call, number, block * BLOCK)
    for index in range(first, stop):
        slot = call.excluded[index] - block * BLOCK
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
def _estimates(scales: Array, block: int, group: int, values: Array, plan: Any) -> Any:
    """For 16 items: their scales, and their codes' products with the weights."""
    counts = convert(load(values, (group & 7) * 32 + (group >> 3) * 16, 16), np.int32)
    wide = convert(load(scales, block * BLOCK + 16 * group, 16), np.int32) << splat(
        np.int32(16), 16
    )
    centred = convert(counts, np.float32) - splat(plan.middle, 16)
    return reinterpret(wide, np.float32), centred * splat(plan.unit, 16)


@step
def take_survivors(
    codes: Codes,
    block: int,
    marked: tuple[Array, Array, Array],
    plan: Any,
    base: np.float32,
    state: Any,
    shortlist: Shortlist,
) -> None:
    """Shortlist the marked items whose ceiling reaches the threshold.

    `marked` has their marks as uint16, their counts' digits, and a block of bytes for scratch.
    """
    marks, digits, values = marked
    store_bytes(digits, values)
    thresholds, bases = splat(state.threshold, 16), splat(base, 16)
    above, below = (
        splat(state.rerank_slack, 16),
        splat(state.floor_slack, 16),
    )
    for group in range(BLOCK // 16):
        scales, products = _estimates(codes.scales, block, group, values, plan)
        marks[group] &= lanes_at_least(bases + scales * (products + above), thresholds)
    groups = lanes_at_least(load(marks, 0, 16), splat(np.uint16(1), 16))
    size, rising = np.int64(state.size), np.int64(state.rising)
    while groups:
        group = trailing_zeros(groups)
        groups &= groups - 1
        scales, products = _estimates(codes.scales, block, group, values, plan)
        ceilings, floors = bases + scales * (products + above), bases + scales * (products - below)
        slots = lane_numbers(16) + splat(np.int32(block * BLOCK + 16 * group), 16)
        passed = np.int64(peek(marks, group))
        size = _append(shortlist, size, ceilings, floors, slots, passed)
        rising += count_ones(lanes_at_least(floors, thresholds) & passed)
    state.size, state.rising = size, rising


@step
def flag_barred(
    call: Any, number: int, block: int, marks: Array, entries: Any, shortlist: Shortlist
) -> None:
    """Take the floor from those of a block's `entries` that the filter bars. `marks` is scratch.

    Unless a walk may start from them, all that matters is whether that floor beats the threshold,
    so it becomes their ceiling.
    """
    allowed = call.admission.allowed
    store(marks, 0, load(allowed, block * WORDS, WORDS) if len(allowed) else splat(-1, WORDS))
    unmark_excluded(call, number, block, marks)
    for entry in entries:
        slot, floor = peek(shortlist.slots, entry) & BLOCK - 1, peek(shortlist.floors, entry)
        admitted = peek(marks, slot >> 4) >> (slot & 15) & 1 == 1
        kept = admitted | (call.params.beam >= 0.5)
        shortlist.ceilings[np.uint32(entry)] = peek(shortlist.ceilings, entry) if kept else floor
        shortlist.floors[np.uint32(entry)] = floor if admitted else np.float32(np.nan)


@step
def drop_barred(state: Any, shortlist: Shortlist) -> None:
    """Remove the entries without a floor, and count those of them that reach the threshold."""
    floors, ceilings, slots = shortlist
    kept = barred = 0
    for entry in range(state.size):
        floor, ceiling, at = peek(floors, entry), peek(ceilings, entry), np.uint32(kept)
        floors[at], ceilings[at], slots[at] = floor, ceiling, peek(slots, entry)
        kept += floor == floor
        barred += (floor != floor) & (ceiling >= state.threshold)
    state.size, state.barred = kept, state.barred + barred


@stage
def raise_threshold(
    shortlist: Shortlist, size: int, k: int, threshold: np.float32
) -> tuple[np.float32, int]:
    """Bisect for a threshold just under the k-th best floor, and drop what it rules out.

    Returns the threshold and the size. Unlike a heap, this hardly ever mispredicts a branch.
    """
    floors = shortlist.floors
    store(floors, size, splat(np.float32(np.nan), 16))
    store(shortlist.ceilings, size, splat(np.float32(np.nan), 16))
    highs = lows = splat(np.float32(-np.inf), 16)
    for start in range(0, size, 16):
        values = load(floors, start, 16)
        highs, lows = maximum(values, highs), maximum(splat(np.float32(0), 16) - values, lows)
    low, high = max(threshold, -largest(lows)), largest(highs)
    count = count_from(floors, size, low)
    if count < k:
        return threshold, size
    for _ in range(24):
        if count <= k + k // 16:
            break
        middle = low + (high - low) * np.float32(0.5)
        reached = count_from(floors, size, middle)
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
