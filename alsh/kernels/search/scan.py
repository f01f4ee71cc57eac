"""The approximate search: project, route, scan, rerank."""

from typing import Any

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import peek, prefetch
from alsh.kernels.common.projection import lift_query, project
from alsh.kernels.common.scoring import Request, prepare_query, to_callers_units
from alsh.kernels.jit import kernel, stage, step
from alsh.kernels.search.rerank import rerank
from alsh.kernels.search.shortlist import (
    Shortlist,
    least_count,
    mark_survivors,
    raise_threshold,
    take_survivors,
    unmark_excluded,
)
from alsh.kernels.search.visits import route, route_more, sort_by_block
from alsh.kernels.search.weights import count_block
from alsh.kernels.search.workspace import Admission, Batch, Layout, Scratch, SearchParams, lay_out
from alsh.support.checks import Array


@step
def _shortlist(batch: Batch, number: int) -> Shortlist:
    return Shortlist(batch.floors[number], batch.ceilings[number], batch.slots[number])


@step
def _raise_threshold(batch: Batch, number: int) -> None:
    state, shortlist, k = batch.states[number], _shortlist(batch, number), batch.scores.shape[1]
    state.threshold, state.size = raise_threshold(
        shortlist, np.int64(state.size), k, state.threshold
    )
    state.rising = 0


@step
def _rerank(layout: Layout, floor: float, batch: Batch, scratch: Scratch, number: int) -> None:
    rerank(
        layout.items,
        layout.codes.rows,
        batch.queries[number],
        floor,
        batch.states[number],
        _shortlist(batch, number),
        (scratch.order, scratch.sorting),
        (batch.scores[number], batch.ids[number]),
    )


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


@stage
def _scan(
    layout: Layout, allowed: Array, request: Request, batch: Batch, scratch: Scratch, visits: Array
) -> None:
    """Make some visits, and leave every query's threshold up to date."""
    codes, routes, marks, counts = layout.codes, layout.routes, scratch.marks, scratch.counts
    k, room = batch.scores.shape[1], batch.slots.shape[1] - BLOCK - 16
    for index in range(len(visits)):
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
        unmark_excluded(request, number, block, marks)
        marked = (marks, digits, scratch.values)
        take_survivors(codes, block, marked, plan, base, state, _shortlist(batch, number))
        if state.rising > k // 2 or state.size > room:
            _raise_threshold(batch, number)
            if state.size > room:
                _rerank(layout, request.floor, batch, scratch, number)
    for query in range(len(batch.states)):
        if batch.states[query].rising:
            _raise_threshold(batch, query)


@stage
def _start(layout: Layout, request: Request, batch: Batch, scratch: Scratch) -> None:
    """Project the queries, and empty their shortlists and results."""
    for number in range(len(batch.states)):
        state, query = batch.states[number], batch.queries[number]
        prepare_query(layout.space.metric, request.queries, number, query)
        whole = batch.pairs[number].view(np.int16)
        state.shift, state.factor = lift_query(layout.space, query, scratch.lifted, whole)
        state.threshold = (request.floor - state.shift) / state.factor
        state.size = state.rising = state.found = state.blocks = state.rows = 0
        for place in range(batch.scores.shape[1]):
            batch.scores[number, place], batch.ids[number, place] = -np.inf, -1
    project(layout.projection, batch.pairs, batch.weights)
    project(layout.routes.centres, batch.pairs, batch.centres)


@stage
def _search(
    layout: Layout,
    admission: Admission,
    params: SearchParams,
    request: Request,
    scores: Array,
    ids: Array,
    memory: Array,
) -> tuple[int, int, int]:
    batch, scratch, needed = lay_out(layout, scores, ids, memory)
    if needed > len(memory):
        return needed, 0, 0
    fills, allowed = admission
    _start(layout, request, batch, scratch)
    first, second, spare = scratch.visits[0], scratch.visits[1], scratch.visits[2]
    route(layout, fills, params, batch, scratch, first, second)
    first, second = first[: batch.states[-1].led], second[: batch.states[-1].rest]
    _scan(layout, allowed, request, batch, scratch, first)
    if len(second):
        sort_by_block(second, scratch.sorting[: len(fills) + 1], spare)
        _scan(layout, allowed, request, batch, scratch, spare[: len(second)])
    third = spare[: route_more(layout, fills, batch, scratch, (first, second), spare)]
    _scan(layout, allowed, request, batch, scratch, third)

    visited = read = 0
    for number in range(len(scores)):
        _rerank(layout, request.floor, batch, scratch, number)
        to_callers_units(layout.items.metric, scores[number])
        visited, read = visited + batch.states[number].blocks, read + batch.states[number].rows
    return 0, visited, read


@kernel
def search_blocks(
    layout: Layout,
    admission: Admission,
    params: SearchParams,
    request: Request,
    scores: Array,
    ids: Array,
    memory: Array,
) -> tuple[int, int, int]:
    """Fill `scores` and `ids` with each query's best. There must be a query.

    Returns 0, and the number of blocks and of rows read in all. If `memory` is too small it does
    nothing, and returns the size that it needs in place of the 0.
    """
    return _search(layout, admission, params, request, scores, ids, memory)
