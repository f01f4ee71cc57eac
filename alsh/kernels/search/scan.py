"""The approximate search: project, route, scan, rescore."""

from typing import Any

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import peek, prefetch
from alsh.kernels.common.projection import project_queries
from alsh.kernels.common.scoring import Request, to_callers_units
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
from alsh.kernels.search.visits import VISIT, plan_last_visits, plan_visits, sort_by_block
from alsh.kernels.search.weights import count_block
from alsh.kernels.search.workspace import Admission, Batch, Layout, Scratch, SearchParams, new_batch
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
    """Make some visits, and leave every query's bar up to date."""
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


@kernel
def search_blocks(
    layout: Layout, admission: Admission, params: SearchParams, request: Request, k: int
) -> tuple[Array, Array, int, int]:
    """Scores and ids of each query's best k, and the number of blocks and of rows read in all.

    It needs a query, and reserves 48 bytes for each pair of a query and a block.
    """
    fills, allowed = admission
    count, bits, blocks = len(request.queries), layout.codes.planes.shape[1] - 1, len(fills)
    projected = project_queries(layout.space, layout.projection, request.queries)
    batch, scratch = new_batch(projected, request.floor, bits, blocks, k)
    first, second = np.empty(count * blocks, VISIT), np.empty(count * blocks, VISIT)
    spare = np.empty(count * blocks, VISIT)

    plan_visits(layout, fills, params, batch, scratch, first, second)
    first, second = first[: batch.states[-1].led], second[: batch.states[-1].rest]
    _scan(layout, allowed, request, batch, scratch, first)
    if len(second):
        sort_by_block(second, scratch.sorting[: blocks + 1], spare)
        _scan(layout, allowed, request, batch, scratch, spare[: len(second)])
    third = spare[: plan_last_visits(layout, fills, batch, scratch, (first, second), spare)]
    _scan(layout, allowed, request, batch, scratch, third)

    visited = read = 0
    for number in range(count):
        _rerank(layout, request.floor, batch, scratch, number)
        to_callers_units(layout.items.metric, batch.scores[number])
        visited, read = visited + batch.states[number].blocks, read + batch.states[number].rows
    return batch.scores, batch.ids, visited, read
