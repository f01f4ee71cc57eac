"""Scanning blocks into the shortlists of the queries that visit them."""

from typing import Any

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import peek, prefetch
from alsh.kernels.jit import spliced, stage, step
from alsh.kernels.search.finish import (
    SCAN,
    clock,
    finish,
    shortlist_of,
)
from alsh.kernels.search.shortlist import (
    flag_barred,
    least_count,
    mark_survivors,
    raise_threshold,
    take_survivors,
    unmark_excluded,
)
from alsh.kernels.search.weights import count_block
from alsh.kernels.search.workspace import Batch, Call, Layout, Scratch
from alsh.support.checks import Array


@step
def _raise_threshold(batch: Batch, number: int) -> None:
    state, shortlist, k = batch.states[number], shortlist_of(batch, number), batch.scores.shape[1]
    state.threshold, state.size = raise_threshold(
        shortlist, np.int64(state.size), k, state.threshold
    )
    state.rising = 0


@step
def _fetch_visit(scales: Array, batch: Batch, visit: Any, previous: Any) -> None:
    if visit.block != previous.block:
        for line in range(0, BLOCK, 32):
            prefetch(scales, visit.block * BLOCK + line, 1)
    if visit.number != previous.number:
        prefetch(batch.states, visit.number, 1)
        prefetch(batch.plans, visit.number, 1)
        for line in range(0, 128, 32):
            prefetch(batch.offsets, visit.number * batch.offsets.shape[1] + line, 1)


@step
def _fetch_block(layout: Layout, block: int) -> None:
    """Fetch a block that no earlier visit could."""
    size = layout.codes.planes.shape[1] * WORDS
    for word in range(block * size, (block + 1) * size, 8):
        prefetch(layout.codes.planes, word, 1)
    for line in range(0, BLOCK, 32):
        prefetch(layout.codes.scales, block * BLOCK + line, 1)


@step
def _is_swamped(call: Call, rows: int) -> bool:
    """Whether a query has already reranked all that its probe threshold is worth.

    A search with a beam has sketches, which leave many items to rerank only among near-copies. The
    router rates their blocks alike, so past some threshold the query would read them all.
    """
    worth = call.k * 2 ** (min(call.params.probe_threshold, 64.0) - 1)
    return call.params.beam > 0 and rows > worth


@stage
def _scan(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, visits: Array, start: int
) -> int:
    """Make the visits from `start` on. Returns the one after which a shortlist is full, if any."""
    codes, routes, marks, counts = layout.codes, layout.routes, scratch.marks, scratch.counts
    counted, room = call.max_barred >= 0, batch.slots.shape[1] - BLOCK - 16
    allowed = call.admission.allowed[:0] if counted else call.admission.allowed
    _fetch_block(layout, visits[start].block)
    for index in range(start, len(visits)):
        visit, following = visits[index], visits[min(index + 1, len(visits) - 1)]
        number, block, base = np.int64(np.uint32(visit.number)), np.int64(visit.block), visit.base
        state, plan = batch.states[number], batch.plans[number]
        if visit.bound < state.threshold or (counted and state.barred > call.max_barred):
            continue
        if state.rows and _is_swamped(call, state.rows):
            continue
        state.blocks += 1
        _fetch_visit(codes.scales, batch, following, visit)
        least, greatest = peek(routes.least, block), peek(routes.greatest, block)
        needed = least_count(plan, state.threshold - base, least, greatest, state.rerank_slack)
        count_block(codes.planes, block, following.block, plan, batch.offsets[number], counts)
        digits = counts[plan.lowest * WORDS :]
        if not mark_survivors(codes.planes, allowed, block, digits, needed, marks):
            continue
        if not counted:
            unmark_excluded(call, number, block, marks)
        shortlist, before = shortlist_of(batch, number), state.size
        take_survivors(codes, block, (marks, digits, scratch.values), plan, base, state, shortlist)
        if counted:
            flag_barred(call, number, block, marks, range(before, state.size), shortlist)
        if state.rising > call.k // 2 or state.size > room:
            _raise_threshold(batch, number)
            if state.size > room:
                return index
    return len(visits)


@spliced
def make_visits(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, visits: Array, seen: Array
) -> None:
    """Make some visits. A shortlist that fills up is reranked early, without a walk."""
    index = 0
    while index < len(visits):
        index = _scan(layout, call, batch, scratch, visits, index) + 1
        clock(call, SCAN)
        if index <= len(visits):
            finish(layout, call, batch, scratch, np.int64(visits[index - 1].number), seen[:0])


@step
def settle(batch: Batch, number: int) -> None:
    """Bring a query's threshold up to date with its shortlist."""
    if batch.states[number].rising:
        _raise_threshold(batch, number)
