"""From a shortlist to a far shorter one by the items' sketches, and on to their neighbours.

The beam keeps the best floors that the sketches give, which set the query's threshold. Items whose
ceiling reaches it wait among the `doubtful`, to be scored exactly when the search ends.
"""

import numpy as np

from alsh.kernels.common.beam import enter_beam
from alsh.kernels.common.lanes import (
    convert,
    count_ones,
    lanes_at_least,
    load,
    maximum,
    splat,
    square_root,
    store,
    store_marked,
    total,
    trailing_zeros,
)
from alsh.kernels.common.projection import MAX_SIZE
from alsh.kernels.common.sketches import (
    DEGREE,
    Sketcher,
    fetch_list,
    multiply_sketches,
    rotate,
    square_and_peak,
)
from alsh.kernels.common.structs import Int16Ptr, Int32Ptr, on_stack
from alsh.kernels.jit import stage
from alsh.kernels.search.layout import Admitted, Effort, Layout
from alsh.kernels.search.ordering import count_from, reals, select
from alsh.kernels.search.rerank import rerank
from alsh.kernels.search.workspace import TRAIL, Sketching, Workspace, mark_seen

# Lists are expanded together, so that the waits for their sketches overlap: at least so many, one
# for so much of the walk's width, and at most so many.
_MIN_FANOUT, _WIDTH_A_LIST, _MAX_FANOUT = 2, 4, 4
AT_ONCE = _MAX_FANOUT * DEGREE  # sketches
_TERMS = 3 * AT_ONCE
_CHUNK = 16  # shortlisted items that are scored before the threshold is looked at again
# A level errs by this deviation. To the square of a query's sine with an item this much is added,
# for the rounding of the query and of the sine itself.
_DEVIATION, _MIN_SINE = 0.32, 0.03
# A sketch's ceiling lies so many deviations above its estimate, and this share of a code's further.
# Its floor lies so many below.
_LEAST_SLACK, _SLACK_SHARE, _FLOOR_SLACK = 1.0, 0.6, 0.5
_CLUMP = 64  # items in doubt, beyond a few for each result
_ROUNDER = 1.5 * 2**23  # a float32 that has this added is rounded to a whole number


@stage
def prepare_sketching(sketcher: Sketcher, rounded: Int16Ptr, sketching: Sketching) -> None:
    """Rotate a query's place, and round it to 8 bits."""
    place, rotated = on_stack(np.float32, MAX_SIZE), on_stack(np.float32, MAX_SIZE)
    for at in range(0, sketcher.size, 16):
        store(place, at, convert(convert(load(rounded, at, 16), np.int32), np.float32))
    sketching.along = rotate(sketcher, place, rotated)
    square, peak = square_and_peak(rotated, sketcher.width)
    sketching.step, sketching.length = max(peak / 127, 1e-6), max(np.sqrt(square), 1e-6)
    sums, inverses = reals(0), reals(1 / sketching.step)
    for at in range(0, sketcher.width, 16):
        whole = load(rotated, at, 16) * inverses + reals(_ROUNDER) - reals(_ROUNDER)
        store(sketching.whole, at, convert(convert(whole, np.int32), np.int8))
        sums = sums + whole
    sketching.middle = total(sums) * ((1 << sketcher.bits) - 1) / 2
    sketching.beam.size = sketching.doubtful.size = sketching.unexpanded = 0


@stage
def _score(layout: Layout, effort: Effort, slots: Int32Ptr, count: int, work: Workspace) -> None:
    """Offer up to `AT_ONCE` slots to the beam and the doubtful."""
    sketcher, sketching, query = layout.sketcher, work.sketching, work.query
    beam, doubtful, terms = sketching.beam, sketching.doubtful, on_stack(np.float32, _TERMS)
    if doubtful.size + AT_ONCE > doubtful.room:
        query.cutoff = query.threshold
        rerank(layout, doubtful, True, work)
    multiply_sketches(layout.sketches, sketcher.bits, sketching.whole, slots, count, terms)
    cosines = reals(sketcher.spacing / (sketching.length * np.sqrt(sketcher.width)))
    for at in range(0, count, 16):
        products = (load(terms, 3 * at, 16) - reals(sketching.middle)) * reals(sketching.step)
        units, cosine = load(terms, 3 * at + 16, 16), products * cosines
        estimates = products * units + load(terms, 3 * at + 32, 16) * reals(sketching.along)
        sines = square_root(maximum(reals(1) - cosine * cosine, reals(0)) + reals(_MIN_SINE))
        deviations = sines * units * reals(_DEVIATION * sketching.length)
        floors, real_ones = (
            estimates - deviations * reals(_FLOOR_SLACK),
            (1 << min(16, count - at)) - 1,
        )
        entering = lanes_at_least(floors, reals(beam.scores[beam.size - 1])) & real_ones
        store(terms, 0, floors)
        while entering:
            lane = trailing_zeros(entering)
            entering &= entering - 1
            if terms[lane] > beam.scores[beam.size - 1]:
                place = enter_beam(beam, terms[lane], slots[at + lane])
                query.taken += place < effort.depth
                sketching.unexpanded = min(sketching.unexpanded, place)
                if layout.sketches.linked:
                    fetch_list(layout.sketches, slots[at + lane])
        query.threshold = beam.scores[effort.depth - 1]
        ceilings = estimates + deviations * reals(_LEAST_SLACK + _SLACK_SHARE * query.deviations)
        passed = lanes_at_least(ceilings, reals(query.threshold)) & real_ones
        store_marked(doubtful.ceilings, doubtful.size, ceilings, passed)
        store_marked(doubtful.slots, doubtful.size, load(slots, at, 16), passed)
        store(doubtful.rounds, doubtful.size, splat(np.int32(query.round), 16))
        doubtful.size += count_ones(passed)
    query.best, query.sketches = beam.scores[0], query.sketches + count


@stage
def tighten(layout: Layout, effort: Effort, work: Workspace) -> None:
    """Empty the shortlist by its sketches, the most promising first."""
    shortlist, query, slots = work.shortlist, work.query, on_stack(np.int32, _CHUNK)
    order, index = shortlist.rounds, 0
    count = select(shortlist.ceilings, shortlist.size, query.cutoff, order, work.sorting)
    while index < count:
        taken = 0
        while taken < _CHUNK and index < count:
            slots[taken] = shortlist.slots[order[index]]
            taken, index = taken + (shortlist.ceilings[order[index]] >= query.threshold), index + 1
        for place in range(taken):
            mark_seen(work.seen, slots[place])
        _score(layout, effort, slots, taken, work)
    shortlist.size = shortlist.rising = 0
    query.cutoff = query.threshold


@stage
def settle_clump(layout: Layout, effort: Effort, work: Workspace) -> None:
    """End a round. Sketches cannot tell near copies apart, and would take their own noise for
    progress. So once very many items are in doubt, true scores say what a round has found."""
    query, doubtful, most = work.query, work.sketching.doubtful, _CLUMP + 4 * effort.depth
    if query.rows or (
        doubtful.size > most
        and count_from(doubtful.ceilings, doubtful.size & -16, query.threshold) > most
    ):
        rerank(layout, doubtful, True, work)
        query.taken, query.walked = query.bettered, min(query.walked, query.bettered)


@stage
def walk(layout: Layout, effort: Effort, admitted: Admitted, width: int, work: Workspace) -> None:
    """Score the admitted neighbours of the beam's best `width`, until each of those is expanded."""
    sketching, seen, query = work.sketching, work.seen, work.query
    beam, bits, mask, taken = sketching.beam, seen.bits, admitted.mask, query.taken
    fresh, fanout = (
        on_stack(np.int32, _TERMS),
        min(max(width // _WIDTH_A_LIST, _MIN_FANOUT), _MAX_FANOUT),
    )
    while True:
        count = expanded = 0
        place = sketching.unexpanded
        while place < width and expanded < fanout:
            slot = beam.slots[place]
            if slot >= 0:
                beam.slots[place], expanded = ~slot, expanded + 1
                links = layout.sketches.lists[slot * DEGREE :]
                for link in range(DEGREE):
                    other = fresh[count] = links[link]
                    word = bits[other >> 6]
                    bits[other >> 6] = word | (mask[other >> 6] & 1 << (other & 63))
                    count += (mask[other >> 6] & ~word) >> (other & 63) & 1
            place += 1
        sketching.unexpanded = place
        if not expanded:
            break
        for index in range(count):
            seen.trail[(seen.count + index) & (TRAIL - 1)] = fresh[index]
        seen.count, query.lists = seen.count + count, query.lists + expanded
        _score(layout, effort, fresh, count, work)
    query.walked, query.cutoff = query.taken - taken, query.threshold
