"""The approximate search: project, route, scan, and finish each query."""

from typing import Any

import numpy as np

from alsh.kernels.common.arena import as_rows
from alsh.kernels.common.fingerprints import fingerprint, home
from alsh.kernels.common.frozen import freeze_here, thaw
from alsh.kernels.common.lanes import peek, prefetch, ticks
from alsh.kernels.common.projection import lift_query, project
from alsh.kernels.common.scoring import LARGEST_VALUE, prepare_query, to_callers_units
from alsh.kernels.jit import kernel, spliced, stage, step
from alsh.kernels.search.finish import (
    PROJECT,
    ROUTE,
    SCAN,
    clock,
    finish,
    offer_equals,
)
from alsh.kernels.search.masks import count_fills
from alsh.kernels.search.routing import CLOSED, select
from alsh.kernels.search.scan import make_visits, settle
from alsh.kernels.search.stopping import (
    ROUNDS,
    expected_left,
    gauge,
    is_like,
    is_patient,
    order_blocks,
    round_cut,
    widened,
)
from alsh.kernels.search.visits import (
    SHARED_FROM,
    rate_blocks,
    route,
    route_more,
    set_visit,
    sort_by_block,
)
from alsh.kernels.search.weights import plan_weights
from alsh.kernels.search.workspace import Admission, Batch, Call, Layout, Scratch, lay_out
from alsh.support.checks import Array

REFUSED, UNLIKE = -1, -2
_TILE = 16  # queries that share no blocks go so many at a time, whose workspace stays in cache


@step
def _start(layout: Layout, call: Call, queries: Array, batch: Batch, scratch: Scratch) -> None:
    """Project the queries, and empty their shortlists and results.

    One that is unlike the validation queries is not projected, and gets -1 for its candidates.
    """
    passed = 0
    for number in range(len(queries)):
        state, query = batch.states[number], batch.queries[number]
        prepare_query(layout.space.metric, queries, number, query)
        if len(layout.fingerprints):
            state.key = fingerprint(queries[number], layout.items.itemsize == 2)
            prefetch(layout.fingerprints, home(layout.fingerprints, state.key), 1)
        whole = batch.pairs[number].view(np.int16)
        state.shift, state.factor = lift_query(layout.space, query, scratch.lifted, whole)
        state.threshold = -np.inf
        state.size = state.rising = state.found = state.taken = state.underrated = state.centres = 0
        state.blocks = state.sketches = state.lists = state.rows = state.barred = 0
        for place in range(call.k):
            batch.scores[number, place], batch.ids[number, place] = -np.inf, -1
        pairs, leeway = batch.pairs[number], call.leeway
        like = leeway < 0 or is_like(layout.gauges, pairs, leeway, scratch.gauged)
        state.candidates, scratch.screened[passed] = 0 if like else -1, number
        passed += like
    project(layout.projection, batch.pairs, scratch.screened[:passed], batch.weights)
    project(layout.routes.top, batch.pairs, scratch.screened[:passed], batch.tops)


@step
def _count(call: Call, state: Any) -> None:
    if len(call.tally):
        counts = state.centres, state.blocks, state.sketches, state.lists, state.rows
        for place in range(len(counts)):
            call.tally[place] += counts[place]


@spliced
def _visit_as_routed(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, seen: Array
) -> None:
    """Make the first two rounds of a calibrated search, for all queries."""
    first, second, spare = scratch.visits[0], scratch.visits[1], scratch.visits[2]
    route(layout, call, batch, scratch, first, second)
    shared = batch.states[-1].rest
    sort_by_block(second[:shared], scratch.sorting[: batch.blocks.shape[1] + 1], spare)
    clock(call, ROUTE)
    make_visits(layout, call, batch, scratch, first[: batch.states[-1].led], seen)
    for number in range(len(batch.states)):
        settle(batch, number)
    make_visits(layout, call, batch, scratch, spare[:shared], seen)


@spliced
def _search_by_rule(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, number: int, seen: Array
) -> None:
    """Scan and rerank in rounds, until the stopping rule is met or no block is left."""
    state, plan, bases, stopping = (
        batch.states[number],
        batch.plans[number],
        batch.bases[number],
        call.stopping,
    )
    priorities, history, visits = scratch.priorities, scratch.history, scratch.visits[0]
    plan_weights(
        batch.weights[number], layout.codes.planes.shape[1] - 1, plan, batch.offsets[number]
    )
    state.candidates = rate_blocks(layout, call, batch, scratch, number)
    spread = gauge(layout.gauges, stopping, batch.pairs[number], plan, state, scratch.gauged)
    scales, fills = batch.bounds[number], scratch.fills
    order_blocks(state.candidates, spread, bases, scales, fills, priorities)
    history[0, 0] = history[0, 1] = 0
    for rounds in range(ROUNDS):
        patient = state.found == call.k and is_patient(stopping, history, rounds, call.k)
        if (
            patient
            and expected_left(state, spread, bases, scales, fills) <= stopping.leftover * call.k
        ):
            break
        cut = round_cut(priorities, state.candidates, state.blocks)
        count = select(priorities, state.candidates, cut, scratch.order, scratch.sorting)
        if not count:
            break
        for index in range(count):
            chosen = scratch.order[index]
            set_visit(visits[index], number, batch.blocks[number, chosen], bases[chosen], np.inf)
            fills[chosen], priorities[chosen] = 0, CLOSED
        clock(call, ROUTE)
        visited, again = state.blocks + count, True
        while again:
            taken, state.underrated = state.taken, 0
            make_visits(layout, call, batch, scratch, visits[:count], seen)
            if state.size:
                settle(batch, number)
                finish(layout, call, batch, scratch, number, seen[:0])
            again, state.blocks = widened(state, state.taken - taken), visited
        history[rounds + 1, 0], history[rounds + 1, 1] = visited, state.taken


@step
def _with_mask(layout: Layout, call: Call, scratch: Scratch, allowed: Array) -> Call:
    """The call under a filter. A calibrated search is routed as it was measured, without one."""
    fills, groups = call.admission.fills, call.admission.groups
    if len(allowed) and call.max_barred < 0:
        count_fills(layout.routes, fills, allowed, scratch.mask_fills, scratch.mask_groups)
        fills, groups = scratch.mask_fills, scratch.mask_groups
    return Call(*((Admission(fills, groups, allowed),) + call[1:]))


@spliced
def _search_tile(
    layout: Layout,
    plain: Call,
    allowed: Array,
    queries: Array,
    results: tuple[Array, Array],
    memory: Array,
    seen: Array,
) -> int:
    rows, room, needed = lay_out(layout, plain.params, results[0], results[1], memory)
    if needed > len(memory) or 64 * len(seen) < len(layout.sketches.lists):
        return needed
    if len(plain.tally):
        plain.tally[-1] = ticks()
    batch, scratch = freeze_here(rows), freeze_here(room)
    call = freeze_here(_with_mask(layout, plain, scratch, allowed))
    _start(layout, call, queries, batch, scratch)
    clock(call, PROJECT)
    if not call.stopping.patience:
        _visit_as_routed(layout, call, batch, scratch, seen)
    status = 0
    for number in range(len(batch.states)):
        state = batch.states[number]
        if call.stopping.patience:
            _search_by_rule(layout, call, batch, scratch, number, seen)
        elif state.candidates < 0:
            status = batch.ids[number, 0] = UNLIKE
            continue
        else:
            settle(batch, number)
            last = scratch.visits[2, : route_more(batch, scratch, number, scratch.visits[2])]
            make_visits(layout, call, batch, scratch, last, seen)
            settle(batch, number)
            clock(call, SCAN)
            counted = call.max_barred >= 0
            walks = counted or not len(allowed)
            finish(layout, call, batch, scratch, number, seen if walks else seen[:0])
            sketch, links, row = call.prices
            crowded = sketch * state.sketches + links * state.lists + row * state.rows > 1
            if crowded or (counted and (state.barred > call.max_barred or state.found < call.k)):
                status = batch.ids[number, 0] = UNLIKE
                continue
        if len(layout.fingerprints):
            offer_equals(layout, call, batch, number, state.key)
        to_callers_units(layout.items.metric, batch.scores[number])
        _count(call, state)
    return status


@stage
def _search(
    layout: Layout,
    told: Any,
    allowed: Array,
    values: Array,
    scores: Array,
    ids: Array,
    memory: Array,
    seen: Array,
) -> int:
    call, within = thaw(told), True
    for index in range(len(values)):
        within &= abs(peek(values, index)) <= np.float32(LARGEST_VALUE)
    if not within:
        return REFUSED
    count, status = len(ids) // call.k, 0
    queries = as_rows(values, len(values) // count)
    tile = count if layout.codes.planes.shape[1] > SHARED_FROM else _TILE
    for first in range(0, count, tile):
        places = slice(first * call.k, (first + tile) * call.k)
        results = as_rows(scores[places], call.k), as_rows(ids[places], call.k)
        own = Call(*(call[:-3] + (call.starts[first:],) + call[-2:]))
        some = queries[first : first + tile]
        outcome = _search_tile(layout, own, allowed, some, results, memory, seen)
        if outcome > 0:
            return outcome
        status = min(status, outcome)
    return status


@kernel
def search_blocks(
    layout: Any,
    call: Any,
    allowed: Array,
    queries: Array,
    scores: Array,
    ids: Array,
    memory: Array,
    seen: Array,
) -> int:
    """Fill `scores` and `ids` with each query's best k, and return 0. There must be a query.

    If it leaves out some queries, it returns `UNLIKE` and puts that in their first id. `allowed` is
    empty, or the mask of those slots in use that may be returned.
    `layout` and `call` are frozen, and the arrays are flat. `seen` is all zeros, before and after.
    Nothing is done if a query has a value out of range, which returns `REFUSED`. Nor if `seen`
    lacks a bit for each neighbour list or `memory` is too small, which returns the size it needs.
    """
    return _search(layout, call, allowed, queries, scores, ids, memory, seen)
