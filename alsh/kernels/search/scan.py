"""The approximate search: project, route, scan, and finish each query."""

from typing import Any

import numpy as np

from alsh.kernels.common.arena import as_rows
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.frozen import thaw
from alsh.kernels.common.lanes import peek, prefetch, ticks
from alsh.kernels.common.projection import lift_query, project
from alsh.kernels.common.scoring import LARGEST_VALUE, prepare_query, to_callers_units
from alsh.kernels.jit import kernel, stage, step
from alsh.kernels.search.finish import PROJECT, ROUTE, SCAN, clock, finish, shortlist_of
from alsh.kernels.search.shortlist import (
    least_count,
    mark_survivors,
    raise_threshold,
    take_survivors,
    unmark_excluded,
)
from alsh.kernels.search.visits import route, route_more, sort_by_block
from alsh.kernels.search.weights import count_block
from alsh.kernels.search.workspace import Batch, Call, Layout, Scratch, lay_out
from alsh.support.checks import Array

REFUSED = -1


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


@stage
def _scan(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, visits: Array, start: int
) -> int:
    """Make the visits from `start` on. Returns the one after which a shortlist is full, if any."""
    codes, routes, marks, counts = layout.codes, layout.routes, scratch.marks, scratch.counts
    allowed, room = call.admission.allowed, batch.slots.shape[1] - BLOCK - 16
    _fetch_block(layout, visits[start].block)
    for index in range(start, len(visits)):
        visit, following = visits[index], visits[min(index + 1, len(visits) - 1)]
        number, block, base = np.int64(np.uint32(visit.number)), np.int64(visit.block), visit.base
        state, plan = batch.states[number], batch.plans[number]
        if visit.bound < state.threshold:
            continue
        state.blocks += 1
        _fetch_visit(codes.scales, batch, following, visit)
        least, greatest = peek(routes.least, block), peek(routes.greatest, block)
        needed = least_count(plan, state.threshold - base, least, greatest, state.rerank_slack)
        count_block(codes.planes, block, following.block, plan, batch.offsets[number], counts)
        digits = counts[plan.lowest * WORDS :]
        if not mark_survivors(codes.planes, allowed, block, digits, needed, marks):
            continue
        unmark_excluded(call, number, block, marks)
        marked = (marks, digits, scratch.values)
        take_survivors(codes, block, marked, plan, base, state, shortlist_of(batch, number))
        if state.rising > call.k // 2 or state.size > room:
            _raise_threshold(batch, number)
            if state.size > room:
                return index
    return len(visits)


@step
def _visit(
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
def _settle(batch: Batch, number: int) -> None:
    if batch.states[number].rising:
        _raise_threshold(batch, number)


@step
def _start(layout: Layout, call: Call, queries: Array, batch: Batch, scratch: Scratch) -> None:
    """Project the queries, and empty their shortlists and results."""
    for number in range(len(queries)):
        state, query = batch.states[number], batch.queries[number]
        prepare_query(layout.space.metric, queries, number, query)
        whole = batch.pairs[number].view(np.int16)
        state.shift, state.factor = lift_query(layout.space, query, scratch.lifted, whole)
        state.threshold = (call.floor - state.shift) / state.factor
        state.size = state.rising = state.found = 0
        state.blocks = state.sketches = state.lists = state.rows = 0
        for place in range(call.k):
            batch.scores[number, place], batch.ids[number, place] = -np.inf, -1
    project(layout.projection, batch.pairs, batch.weights)
    project(layout.routes.top, batch.pairs, batch.tops)


@step
def _count(call: Call, state: Any) -> None:
    if len(call.tally):
        counts = state.centres, state.blocks, state.sketches, state.lists, state.rows
        for place in range(len(counts)):
            call.tally[place] += counts[place]


@stage
def _search(
    frozen: Any, told: Any, values: Array, scores: Array, ids: Array, memory: Array, seen: Array
) -> int:
    layout, call = thaw(frozen), thaw(told)
    within = True
    for index in range(len(values)):
        within &= abs(peek(values, index)) <= np.float32(LARGEST_VALUE)
    if not within:
        return REFUSED
    results = as_rows(scores, call.k), as_rows(ids, call.k)
    batch, scratch, needed = lay_out(layout, call.params, results[0], results[1], memory)
    if needed > len(memory) or 64 * len(seen) < len(layout.sketches.lists):
        return needed
    if len(call.tally):
        call.tally[-1] = ticks()
    _start(layout, call, as_rows(values, batch.queries.shape[1]), batch, scratch)
    clock(call, PROJECT)
    first, second, spare = scratch.visits[0], scratch.visits[1], scratch.visits[2]
    route(layout, call, batch, scratch, first, second)
    shared = batch.states[-1].rest
    sort_by_block(second[:shared], scratch.sorting[: batch.blocks.shape[1] + 1], spare)
    clock(call, ROUTE)
    _visit(layout, call, batch, scratch, first[: batch.states[-1].led], seen)
    for number in range(len(batch.states)):
        _settle(batch, number)
    _visit(layout, call, batch, scratch, spare[:shared], seen)

    for number in range(len(batch.states)):
        state = batch.states[number]
        _settle(batch, number)
        third = spare[: route_more(batch, scratch, number, spare)]
        _visit(layout, call, batch, scratch, third, seen)
        _settle(batch, number)
        clock(call, SCAN)
        walks = seen[:0] if len(call.admission.allowed) else seen
        finish(layout, call, batch, scratch, number, walks)
        to_callers_units(layout.items.metric, batch.scores[number])
        _count(call, state)
    return 0


@kernel
def search_blocks(
    layout: Any, call: Any, queries: Array, scores: Array, ids: Array, memory: Array, seen: Array
) -> int:
    """Fill `scores` and `ids` with each query's best k, and return 0. There must be a query.

    `layout` and `call` are frozen, and the arrays are flat. `seen` is all zeros, before and after.
    Nothing is done if a query has a value out of range, which returns `REFUSED`. Nor if `seen`
    lacks a bit for each neighbour list or `memory` is too small, which returns the size it needs.
    """
    return _search(layout, call, queries, scores, ids, memory, seen)
