"""From a shortlist to a shorter one by the items' sketches, and on to their neighbours."""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.beam import Beam, clear_beam, enter_beam
from alsh.kernels.common.lanes import peek, prefetch
from alsh.kernels.common.projection import LENGTH
from alsh.kernels.common.sketches import (
    DEGREE,
    Sketches,
    fetch_list,
    fetch_sketch,
    four_products,
    pad_slots,
)
from alsh.kernels.jit import stage, step
from alsh.kernels.search.masks import admits
from alsh.kernels.search.routing import select
from alsh.kernels.search.shortlist import Shortlist
from alsh.support.checks import Array

# Rounding errs by a deviation of 1/√12 steps; the query's own rounding adds up to a fifteenth.
_DEVIATION = 0.31
_AHEAD = 12  # shortlisted sketches that are on their way from memory
FANOUT = 2  # lists expanded together, so that their sketches' misses overlap


class Refiner(NamedTuple):
    """One query's means of scoring sketches.

    `pairs` is its rounded place, and `last` the coordinate that L2 adds. `slack` is in deviations
    of a sketch's error. The `beam` keeps the best `size` floors; the k-th is the threshold.
    `reach` is that of `SearchParams`, and `perfect` a perfect match's estimate.

    A walk passes through the items that `allowed` or `excluded` bar. The threshold then comes from
    a second beam, of the k best that are `admitted`.
    """

    sketches: Sketches
    rows: Array
    pairs: Array
    last: float
    slack: float
    beam: Beam
    size: int
    k: int
    allowed: Array
    excluded: Array
    admitted: Beam
    reach: np.float32
    perfect: np.float32


@step
def _is_filtered(refiner: Refiner) -> bool:
    return len(refiner.allowed) + len(refiner.excluded) > 0


@step
def _least_in_reach(refiner: Refiner) -> np.float32:
    """The floor that an item needs for its list to be followed. It only ever rises."""
    kth = peek(refiner.beam.scores, refiner.k - 1)
    if _is_filtered(refiner):
        kth = peek(refiner.admitted.scores, refiner.k - 1)
    least = kth - refiner.reach * max(refiner.perfect - kth, np.float32(0))
    return least if least > -np.inf else np.float32(-np.inf)  # not so for NaN


@step
def _score_four(
    refiner: Refiner,
    slots: Array,
    bounds: Array,
    first: int,
    stop: int,
    state: Any,
    shortlist: Shortlist,
) -> int:
    """Offer `slots[first:stop]`, four at most, to the shortlist and the beam.

    `bounds` has their codes' ceilings, if any. Returns the first place of the beam that changed.
    """
    sketches, beam, size = refiner.sketches, refiner.beam, refiner.size
    products = four_products(sketches.values, refiner.pairs, slots, first)
    changed, filtered, least = size, _is_filtered(refiner), _least_in_reach(refiner)
    for index in range(min(4, stop - first)):
        slot = np.int64(peek(slots, first + index))
        unit, extra = peek(sketches.factors, 2 * slot), peek(sketches.factors, 2 * slot + 1)
        estimate = unit * products[index] + np.float32(refiner.last) * extra
        error = np.float32(refiner.slack * _DEVIATION) * (np.float32(LENGTH) * unit + abs(extra))
        if estimate + error >= state.threshold:
            entry = np.uint32(state.size)
            shortlist.ceilings[entry], shortlist.slots[entry] = estimate + error, slot
            shortlist.floors[entry] = estimate - error
            state.size += 1
            prefetch(refiner.rows, slot, 1)
            if filtered and not admits(refiner.allowed, refiner.excluded, slot):
                shortlist.ceilings[entry], shortlist.floors[entry] = estimate - error, np.nan
            elif filtered and estimate - error > peek(refiner.admitted.scores, refiner.k - 1):
                enter_beam(refiner.admitted, refiner.k, estimate - error, slot)
                state.threshold = max(state.threshold, peek(refiner.admitted.scores, refiner.k - 1))
        if estimate - error > max(peek(beam.scores, size - 1), least):
            changed = min(changed, enter_beam(beam, size, estimate - error, slot))
            if not filtered:
                state.threshold = max(state.threshold, peek(beam.scores, refiner.k - 1))
            if len(bounds):
                state.underrated += estimate - error > peek(bounds, first + index)
            if len(sketches.lists):
                fetch_list(sketches, slot)
    state.sketches += min(4, stop - first)
    return changed


@stage
def tighten(
    refiner: Refiner, least: float, state: Any, shortlist: Shortlist, order: Array, sorting: Array
) -> int:
    """Replace the shortlist's bounds, and the threshold, with the far tighter ones of the sketches.

    No score under `least` is wanted. Returns how many slots were scored, which then lead `order`.
    """
    count = select(shortlist.ceilings, state.size, state.threshold, order, sorting)
    ceilings = sorting.view(np.float32)
    for index in range(count):
        entry = peek(order, index)
        ceilings[index], order[index] = (
            peek(shortlist.ceilings, entry),
            peek(shortlist.slots, entry),
        )
    clear_beam(refiner.beam, refiner.size)
    clear_beam(refiner.admitted, refiner.k)
    state.size, state.threshold = 0, least
    taken = scored = 0
    for index in range(count + 1):
        if index < count and peek(ceilings, index) >= state.threshold:
            order[np.uint32(taken)], ceilings[np.uint32(taken)] = (
                peek(order, index),
                peek(ceilings, index),
            )
            fetch_sketch(refiner.sketches, peek(order, taken))
            taken += 1
        if index == count and taken:
            pad_slots(order, taken)
        while taken - scored >= (_AHEAD if index < count else 1):
            _score_four(refiner, order, ceilings, scored, taken, state, shortlist)
            scored += 4
    return taken


@stage
def walk(
    refiner: Refiner, width: int, state: Any, shortlist: Shortlist, seen: Array, trail: Array
) -> None:
    """Score the neighbours of the beam's best `width`, until each of those in reach is expanded.

    `seen` has a bit for each slot that is not to be scored. Slots that get one are added to
    `trail[:state.trail]`. The walk pauses when the shortlist is full, and ends when the trail is.
    """
    sketches, beam = refiner.sketches, refiner.beam
    place, end = 0, np.int64(state.trail)
    while end + FANOUT * DEGREE + 8 <= len(trail) and has_room(state, shortlist):
        start, expanded, least = end, 0, _least_in_reach(refiner)
        while place < width and expanded < FANOUT and peek(beam.scores, place) >= least:
            slot = np.int64(peek(beam.slots, place))
            if slot >= 0:
                beam.slots[np.uint32(place)] = ~slot
                expanded += 1
                for link in range(slot * DEGREE, (slot + 1) * DEGREE):
                    other = np.int64(peek(sketches.lists, link))
                    word = peek(seen, other >> 6)
                    seen[np.uint32(other >> 6)] = word | 1 << (other & 63)
                    trail[np.uint32(end)] = other
                    end += ~word >> (other & 63) & 1
            place += 1
        if not expanded:
            break
        state.lists += expanded
        for index in range(start, end):
            fetch_sketch(sketches, peek(trail, index))
        if end > start:
            pad_slots(trail, end)
        for first in range(start, end, 4):
            place = min(
                place, _score_four(refiner, trail, beam.scores[:0], first, end, state, shortlist)
            )
    state.trail = end


@step
def has_room(state: Any, shortlist: Shortlist) -> bool:
    """Whether the shortlist can take one more step of a walk."""
    return state.size + FANOUT * DEGREE + 16 <= len(shortlist.slots)
