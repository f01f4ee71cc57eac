"""Scanning a round's blocks into a query's shortlist."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import load, prefetch, splat
from alsh.kernels.common.sketches import fetch_sketch
from alsh.kernels.common.structs import on_stack
from alsh.kernels.jit import stage, step
from alsh.kernels.search.layout import Admitted, Codes, Layout
from alsh.kernels.search.proof import proven_base
from alsh.kernels.search.shortlist import raise_cutoff, shortlist_block
from alsh.kernels.search.weights import DIGITS, count_block
from alsh.kernels.search.workspace import Workspace

_COUNT_WORDS = DIGITS * WORDS
_FETCHED = 4  # sketches of a block, that come from memory while the next is counted
_BASE_ERROR = np.float32(1.5)  # from rounding a query, which matters only among near-ties


@step
def _fetch_slots(codes: Codes, admitted: Admitted, block: int) -> None:
    prefetch(codes.extremes, 4 * block, 1)
    prefetch(admitted.mask, block * WORDS, 1)
    for slot in range(block * BLOCK, (block + 1) * BLOCK, 32):
        prefetch(codes.scales, slot, 1)
        prefetch(codes.errors, slot, 1)


@stage
def scan(
    layout: Layout, admitted: Admitted, depth: int, start: int, stop: int, work: Workspace
) -> int:
    """Make the `visits` from `start` to `stop`, or until the shortlist is full. Returns the
    next."""
    codes, planes, query, shortlist = layout.codes, work.planes, work.query, work.shortlist
    counts, names, visits = on_stack(np.int64, _COUNT_WORDS), work.blocks.names, work.visits
    following, size = names[visits[start]], (codes.bits + 1) * WORDS
    for word in range(following * size, (following + 1) * size, 8):
        prefetch(codes.planes, word, 1)
    _fetch_slots(codes, admitted, following)
    while start < stop and shortlist.size + BLOCK <= shortlist.room:
        block, base, bound = (
            following,
            work.blocks.bases[visits[start]],
            work.blocks.bounds[visits[start]],
        )
        start += 1
        following = names[visits[min(start, stop - 1)]]
        _fetch_slots(codes, admitted, following)
        if layout.proof.certified:
            if bound < query.cutoff:
                continue
            base = proven_base(layout, block, base, bound, query)
        elif layout.items.itemsize:
            base += _BASE_ERROR
        count_block(codes, block, following, planes, counts)
        unseen = load(work.seen.bits, block * WORDS, WORDS) ^ splat(-1, WORDS)
        eligible, digits = (
            load(admitted.mask, block * WORDS, WORDS) & unseen,
            counts[planes.lowest * WORDS :],
        )
        listed = shortlist.size
        shortlist_block(codes, block, base, digits, eligible, planes, query, shortlist)
        if query.round and layout.sketches.row_bytes:  # nearly all of these will be scored
            for place in range(listed, min(shortlist.size, listed + _FETCHED)):
                fetch_sketch(layout.sketches, shortlist.slots[place])
        if shortlist.rising > depth // 2 and (
            start == stop
            or shortlist.rising * 16 > shortlist.size
            or shortlist.size + BLOCK > shortlist.room
        ):
            raise_cutoff(shortlist, depth, query)
    return start
