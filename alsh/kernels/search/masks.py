"""Filters as masks, with a bit for each slot."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import count_ones, peek
from alsh.kernels.jit import kernel, stage, step
from alsh.kernels.search.routing import Routes
from alsh.support.checks import Array


@kernel
def set_marks(mask: Array, slots: Array, rows: Array, value: bool) -> int:
    """Give the bits of these rows' slots a value, and count those that change. -1 is no row."""
    changed = 0
    for row in rows:
        if row >= 0:
            slot = np.int64(peek(slots, row))
            differs = (peek(mask, slot >> 6) >> (slot & 63) & 1) ^ np.int64(value)
            mask[np.uint32(slot >> 6)] ^= differs << (slot & 63)
            changed += differs
    return changed


@kernel
def mark_listed(mask: Array, slots: Array, ids: Array, listed: Array, first: int) -> int:
    """Set the bits of the slots whose rows' ids are `listed`, and count them.

    That has a bit for each id from `first`, and a last one, which is 0, for all other ids.
    """
    count, last = np.int64(0), np.uint64(8 * len(listed) - 1)
    word, bits = np.int64(-1), np.int64(0)
    for row in range(len(ids)):
        place = np.int64(min(np.uint64(peek(ids, row) - first), last))
        bit = np.int64(peek(listed, place >> 3)) >> (place & 7) & 1
        slot = np.int64(peek(slots, row))
        if slot >> 6 != word:  # seldom, as rows are mostly in the order of their slots
            word = slot >> 6
            bits = peek(mask, word)
        bits |= bit << (slot & 63)
        mask[np.uint32(word)] = bits
        count += bit
    return int(count)


@kernel
def id_range(ids: Array) -> tuple[int, int]:
    """The least and the greatest of some ids, in less time than NumPy takes to start on either."""
    least = greatest = ids[0]
    for index in range(len(ids)):
        least, greatest = min(least, peek(ids, index)), max(greatest, peek(ids, index))
    return least, greatest


@step
def admits(allowed: Array, excluded: Array, slot: int) -> bool:
    """Whether a slot is in the mask `allowed`, if there is one, and not among the `excluded`."""
    low, high = 0, len(excluded)
    while low < high:
        middle = (low + high) >> 1
        if peek(excluded, middle) < slot:
            low = middle + 1
        else:
            high = middle
    if low < len(excluded) and peek(excluded, low) == slot:
        return False
    return len(allowed) == 0 or peek(allowed, slot >> 6) >> (slot & 63) & 1 == 1


@stage
def count_fills(routes: Routes, used: Array, allowed: Array, fills: Array, groups: Array) -> None:
    """Write the share of its slots that a mask admits for each of the routes' blocks, and their
    sum for each group. `used` has the shares without a mask."""
    for index in range(len(fills)):
        first, count = peek(routes.blocks, index) * WORDS, 0
        for word in range(WORDS):
            count += count_ones(peek(allowed, first + word))
        fills[index] = count / BLOCK if peek(used, index) > 0 else 0
    for group in range(len(groups)):
        groups[group] = 0
        for index in range(routes.starts[group], routes.starts[group + 1]):
            groups[group] += peek(fills, index)
