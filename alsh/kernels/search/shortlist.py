"""From a block's counts to a shortlist.

An item's estimated score is `base + scale * unit * (count - middle)`. It has a ceiling and a floor,
a slack times its own coding error above and below that. Items whose ceiling reaches the query's
cutoff are shortlisted, and the best floors raise the cutoff.
"""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WINDOW, at_least, store_bytes
from alsh.kernels.common.lanes import (
    any_set,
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
    trailing_zeros,
    where_bits,
)
from alsh.kernels.common.scoring import Lanes
from alsh.kernels.common.structs import BytePtr, Int64Ptr, Real, Uint16Ptr, on_stack, real
from alsh.kernels.jit import stage, step
from alsh.kernels.search.layout import Codes
from alsh.kernels.search.ordering import count_from, reals
from alsh.kernels.search.workspace import Planes, Query, Shortlist

_BISECTIONS = 24


@step
def _least_count(codes: Codes, block: int, base: Real, planes: Planes, query: Query) -> int:
    """A count that an item needs for its ceiling to reach the cutoff, whatever its scale."""
    extremes, gap = codes.extremes[4 * block :], query.cutoff - base
    product = gap / extremes[1 if gap > 0 else 0] - query.slack * extremes[2] - query.padding
    count = planes.middle + product / planes.unit
    return int(min(count, 1 << WINDOW)) if count > 0 else 0  # NaN lets every item through


@step
def _widened(halves: Uint16Ptr, slot: int) -> Lanes:
    words = convert(load(halves, slot, 16), np.int32) << splat(np.int32(16), 16)
    return reinterpret(words, np.float32)


@step
def _products(counts: BytePtr, group: int, planes: Planes) -> Lanes:
    """Those of 16 items' codes with the weights."""
    some = convert(
        convert(load(counts, (group & 7) * 32 + (group >> 3) * 16, 16), np.int32), np.float32
    )
    return (some - reals(planes.middle)) * reals(planes.unit)


@step
def _append(
    shortlist: Shortlist, size: int, ceilings: Lanes, floors: Lanes, slots: Lanes, marks: int
) -> int:
    store_marked(shortlist.ceilings, size, ceilings, marks)
    store_marked(shortlist.floors, size, floors, marks)
    store_marked(shortlist.slots, size, slots, marks)
    return size + count_ones(marks)


@step
def shortlist_block(
    codes: Codes,
    block: int,
    base: Real,
    digits: Int64Ptr,
    eligible: Lanes,
    planes: Planes,
    query: Query,
    shortlist: Shortlist,
) -> None:
    """Shortlist those of a block's `eligible` items whose ceiling reaches the cutoff.

    Most blocks are ruled out while the `digits` of their counts are still bit-sliced.
    """
    needed = _least_count(codes, block, base, planes, query)
    eligible = eligible & at_least(digits, WINDOW, needed)
    if needed >= 1 << WINDOW or not any_set(eligible):
        return
    counts, marks = on_stack(np.uint8, BLOCK), on_stack(np.uint16, 16)
    store(marks, 0, eligible)
    store_bytes(digits, counts)
    scales, errors = codes.scales[block * BLOCK :], codes.errors[block * BLOCK :]
    bases, cutoffs, padding = reals(base), reals(query.cutoff), reals(query.padding)
    above, below = reals(query.slack), reals(query.floor_slack)
    for group in range(BLOCK // 16):
        estimates = bases + _widened(scales, 16 * group) * (
            _products(counts, group, planes) + padding
        )
        marks[group] &= lanes_at_least(estimates + _widened(errors, 16 * group) * above, cutoffs)
    groups = lanes_at_least(load(marks, 0, 16), splat(np.uint16(1), 16))
    size, rising = shortlist.size, shortlist.rising
    while groups:
        group = trailing_zeros(groups)
        groups &= groups - 1
        estimates = bases + _widened(scales, 16 * group) * (
            _products(counts, group, planes) + padding
        )
        error, passed = _widened(errors, 16 * group), np.int64(marks[group])
        floors = estimates - error * below
        slots = lane_numbers(16) + splat(np.int32(block * BLOCK + 16 * group), 16)
        size = _append(shortlist, size, estimates + error * above, floors, slots, passed)
        rising += count_ones(lanes_at_least(floors, cutoffs) & passed)
    shortlist.size, shortlist.rising = size, rising


@stage
def raise_cutoff(shortlist: Shortlist, depth: int, query: Query) -> None:
    """Bisect for a cutoff just under the last of the best `depth` floors, and drop what it rules
    out.

    Unlike a heap, this hardly ever mispredicts a branch.
    """
    floors, size, shortlist.rising = shortlist.floors, shortlist.size, 0
    store(floors, size, reals(np.nan))
    store(shortlist.ceilings, size, reals(np.nan))
    highs = lows = reals(-np.inf)
    for start in range(0, size, 16):
        values = load(floors, start, 16)
        highs, lows = maximum(values, highs), maximum(reals(0) - values, lows)
    low, high = max(query.cutoff, -largest(lows)), largest(highs)
    count = count_from(floors, size, low)
    if count < depth or low == -np.inf:
        return
    for _ in range(_BISECTIONS):
        if count <= depth + depth // 16:
            break
        middle = low + (high - low) * real(0.5)
        reached = count_from(floors, size, middle)
        enough = reached >= depth
        low, high = middle if enough else low, high if enough else middle
        count = reached if enough else count
    kept, lows = 0, reals(-np.inf)
    for start in range(0, size, 16):
        ceilings, values = load(shortlist.ceilings, start, 16), load(floors, start, 16)
        reaching = lanes_at_least(values, reals(low))
        lows = maximum(where_bits(reaching, reals(0) - values, lows), lows)
        passed = lanes_at_least(ceilings, reals(low))
        kept = _append(shortlist, kept, ceilings, values, load(shortlist.slots, start, 16), passed)
    shortlist.size, query.cutoff = kept, -largest(lows)
