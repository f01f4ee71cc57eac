"""Filters as masks, with a bit for each slot."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import count_ones, peek
from alsh.kernels.common.structs import BytePtr, FloatPtr, Int32Ptr, Int64Ptr
from alsh.kernels.jit import pointer_kernel
from alsh.kernels.search.layout import Routes
from alsh.support.arrays import Ids, Mask, Packed, Rows, Slots


def set_marks(mask: Mask, slots: Slots, rows: Rows, value: bool) -> int:
    """Give the bits of these rows' slots a value, and count those that change. -1 is no row."""
    return mark_rows.unchecked(mask, slots, np.ascontiguousarray(rows, np.int64), len(rows), value)


@pointer_kernel
def mark_rows(mask: Int64Ptr, slots: Int32Ptr, rows: Int64Ptr, count: int, value: bool) -> int:
    changed = 0
    for index in range(count):
        row = rows[index]
        if row >= 0:
            slot = np.int64(peek(slots, row))
            differs = (peek(mask, slot >> 6) >> (slot & 63) & 1) ^ np.int64(value)
            mask[np.uint32(slot >> 6)] ^= differs << (slot & 63)
            changed += differs
    return changed


def mark_listed(mask: Mask, slots: Slots, ids: Ids, listed: Packed, first: int) -> int:
    """Set the bits of the slots whose rows' ids are `listed`, and count them.

    That has a bit for each id from `first`, and a last one, which is 0, for all other ids.
    """
    return mark_ids(mask, slots, ids, len(ids), listed, 8 * len(listed), first)


@pointer_kernel
def mark_ids(
    mask: Int64Ptr,
    slots: Int32Ptr,
    ids: Int64Ptr,
    rows: int,
    listed: BytePtr,
    bits_listed: int,
    first: int,
) -> int:
    count, last = np.int64(0), np.uint64(bits_listed - 1)
    word, bits = np.int64(-1), np.int64(0)
    for row in range(rows):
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


@pointer_kernel
def count_fills(
    routes: Routes, used: FloatPtr, mask: Int64Ptr, fills: FloatPtr, groups: FloatPtr
) -> None:
    """Write the share of its slots that a mask admits for each of the routes' blocks, and their sum
    for each group. `used` has the shares without a mask."""
    for index in range(routes.blocks.count):
        names, count = routes.blocks.names[index:], 0
        for part in range(1 + routes.tails[names[0]] if used[index] > 0 else 0):
            for word in range(WORDS):
                count += count_ones(mask[names[part] * WORDS + word])
        fills[index] = count / BLOCK
    for group in range(routes.groups.count):
        groups[group] = 0
        for index in range(routes.starts[group], routes.starts[group + 1]):
            groups[group] += fills[index]
