"""The end of one query's search: tighten its shortlist, walk from it, and rerank."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.fingerprints import home
from alsh.kernels.common.lanes import peek, ticks
from alsh.kernels.common.projection import LENGTH
from alsh.kernels.common.scoring import L2, exclusions_from, score
from alsh.kernels.jit import stage, step
from alsh.kernels.search.rerank import insert_result, rerank
from alsh.kernels.search.shortlist import Shortlist, drop_barred
from alsh.kernels.search.walk import Refiner, has_room, tighten, walk
from alsh.kernels.search.workspace import COUNTS, STAGES, Batch, Call, Layout, Scratch, beam_width
from alsh.support.checks import Array

PROJECT, ROUTE, SCAN, SKETCH, WALK, RERANK = range(len(COUNTS), len(COUNTS) + len(STAGES))
# A sketch's bounds lie so many deviations from its estimate, and further with the rerank slack.
_SKETCH_SLACK = 2.5


@step
def clock(call: Call, ended: int) -> None:
    """Charge the ticks since the last call to a stage. The tally's last entry has their start."""
    if len(call.tally):
        now = ticks()
        call.tally[ended] += now - call.tally[-1]
        call.tally[-1] = now


@step
def shortlist_of(batch: Batch, number: int) -> Shortlist:
    return Shortlist(batch.floors[number], batch.ceilings[number], batch.slots[number])


@step
def _mark(slots: Array, seen: Array) -> None:
    for slot in slots:
        seen[np.uint32(slot >> 6)] |= 1 << (slot & 63)


@step
def _unmark(slots: Array, seen: Array) -> None:
    for slot in slots:
        seen[np.uint32(slot >> 6)] = 0


@stage
def finish(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, number: int, seen: Array
) -> None:
    """Empty a query's shortlist into its results.

    If there is a `seen`, which is all zeros before and after, the query also walks on from its best
    items. If barred items are counted, the walk passes through them. Otherwise it avoids the
    query's own exclusions, and there must be no mask.
    """
    state, shortlist = batch.states[number], shortlist_of(batch, number)
    results, sorting = (batch.scores[number], batch.ids[number]), (scratch.order, scratch.sorting)
    width, scanned = beam_width(layout, call.params) if len(seen) else 0, state.threshold
    pairs, last = batch.pairs[number], 0.0
    if layout.items.metric == L2:
        last = pairs.view(np.int16)[batch.queries.shape[1]]
    slack, size = (
        _SKETCH_SLACK + call.params.rerank_slack + call.stopping.deviations / 2,
        max(call.k, width),
    )
    scored, excluded, allowed = 0, call.excluded[:0], call.admission.allowed[:0]
    if width and len(call.starts):
        excluded = call.excluded[call.starts[number] : call.starts[number + 1]]
    counted, avoided, passed = call.max_barred >= 0, excluded, excluded[:0]
    if counted and width:
        allowed, avoided, passed = call.admission.allowed, passed, avoided
    elif counted:
        drop_barred(state, shortlist)
    scoring = layout.sketches, layout.codes.rows, pairs, last, slack
    beams = scratch.beam, size, call.k, allowed, passed, scratch.admitted
    perfect = call.params.perfect * LENGTH - state.shift / state.factor
    refiner = Refiner(*(scoring + beams + (np.float32(call.params.reach), np.float32(perfect))))
    if len(layout.sketches.values):
        least = (results[0][-1] - state.shift) / state.factor
        scored = tighten(refiner, least, state, shortlist, *sorting)
        clock(call, SKETCH)
    if width:
        state.trail = scored
        for index in range(scored):
            scratch.trail[index] = scratch.order[index]
        _mark(scratch.trail[:scored], seen)
        _mark(avoided, seen)
    paused = True
    while paused:
        if width:
            walk(refiner, width, state, shortlist, seen, scratch.trail)
            clock(call, WALK)
        paused = width > 0 and not has_room(state, shortlist)
        if counted and width:
            drop_barred(state, shortlist)
        query = batch.queries[number]
        rerank(layout.items, layout.codes.rows, query, state, shortlist, sorting, results)
        clock(call, RERANK)
    if width:
        _unmark(scratch.trail[: state.trail], seen)
        _unmark(avoided, seen)
    state.threshold = max(state.threshold, scanned, (results[0][-1] - state.shift) / state.factor)


@stage
def offer_equals(layout: Layout, call: Call, batch: Batch, number: int, key: int) -> None:
    """Score the admitted items whose fingerprint is the query's `key`."""
    table, planes, allowed = layout.fingerprints, layout.codes.planes, call.admission.allowed
    place = home(table, key)
    for _ in range(len(table)):
        entry, place = peek(table, place), place + 1 if place + 1 < len(table) else 0
        slot = entry & 0xFFFFFFFF
        if entry < 0:
            break
        if entry >> 32 != key or slot // BLOCK >= len(planes):
            continue
        word = planes[slot // BLOCK, -1, slot // 64 % WORDS] & (
            allowed[slot // 64] if len(allowed) else -1
        )
        first, stop = exclusions_from(call, number, slot)
        if word >> slot % 64 & 1 and not (first < stop and call.excluded[first] == slot):
            row = peek(layout.codes.rows, slot)
            value, label = score(layout.items, row, batch.queries[number]), layout.items.ids[row]
            insert_result(
                batch.scores[number], batch.ids[number], batch.states[number], value, label
            )
