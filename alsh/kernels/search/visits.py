"""The lists of a batch's visits to blocks, in three rounds.

Each query first visits its most promising blocks, which sets its threshold. Then come the rest of
those that the router calls for, and last any whose bound still reaches the threshold. With long
codes the second round goes block by block, so that a block is fetched once for all the queries.
One query's visits have the same order in any batch.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.lanes import load, peek, store
from alsh.kernels.common.projection import project_columns
from alsh.kernels.jit import stage, step
from alsh.kernels.search.routing import (
    CLOSED,
    MIN_LENGTH,
    MIN_LENGTH_SHARE,
    OPEN,
    bound_run,
    extremes,
    gather_bases,
    rate_run,
    select,
    total_rating,
)
from alsh.kernels.search.shortlist import FLOOR_SHARE
from alsh.kernels.search.stopping import is_routable
from alsh.kernels.search.weights import plan_weights
from alsh.kernels.search.workspace import Batch, Call, Layout, Scratch
from alsh.support.checks import Array

SHARED_FROM = 256  # bits. Shorter codes gain more from visiting the best blocks first.
_RESULTS_A_BLOCK, _LEADING = 32, 8  # the first round has a block for so many results, or visits


@step
def set_visit(visit: Any, number: int, block: int, base: float, bound: float) -> None:
    visit.number, visit.block, visit.base, visit.bound = number, block, base, bound


@step
def _length(plan: Any, extent: float) -> float:
    return max(plan.length, MIN_LENGTH_SHARE * extent, MIN_LENGTH)


@step
def _open_groups(layout: Layout, call: Call, batch: Batch, scratch: Scratch, number: int) -> int:
    """List in `scratch.opened` the groups whose cells a query rates, and count them."""
    groups, fills, priorities = layout.routes.groups, call.admission.groups, scratch.priorities
    count, bases = len(fills), batch.tops[number]
    best, extent = extremes(bases, count)
    rate_run(groups, fills, 0, count, bases, best, _length(batch.plans[number], extent), priorities)
    top = extremes(priorities, count)[0]
    level = total_rating(priorities, fills, count, top)
    batch.states[number].doubt = level - top
    cut = max(min(top, level - call.params.group_threshold), OPEN)
    opened, items = select(priorities, count, cut, scratch.opened, scratch.sorting), 0.0
    for group in scratch.opened[:opened]:
        items += BLOCK * fills[group]
    if len(call.starts):
        items -= call.starts[number + 1] - call.starts[number]
    if items < call.k:
        return select(priorities, count, OPEN, scratch.opened, scratch.sorting)
    return opened


@stage
def rate_blocks(layout: Layout, call: Call, batch: Batch, scratch: Scratch, number: int) -> int:
    """Fill a query's row of candidates with the blocks of its groups, and count them."""
    routes, state, fills = layout.routes, batch.states[number], call.admission.fills
    bases, blocks, bounds = batch.bases[number], batch.blocks[number], batch.bounds[number]
    size, products, opened = routes.group_cells, batch.tops[number], 1
    scratch.opened[0] = count = 0
    if size:
        products, opened = scratch.centres, _open_groups(layout, call, batch, scratch, number)
    for group in scratch.opened[:opened]:
        if size:
            cells = group * size, (group + 1) * size
            project_columns(routes.centres, batch.pairs[number], cells, products)
        start, stop = routes.starts[group], routes.starts[group + 1]
        gather_bases(routes.cells, start, stop, products, bases[count:])
        for offset in range(0, stop - start, 16):
            store(blocks, count + offset, load(routes.blocks, start + offset, 16))
            store(scratch.fills, count + offset, load(fills, start + offset, 16))
        count += stop - start
    state.centres = batch.tops.shape[1] + opened * size
    best, extent = extremes(bases, count)
    length, count = _length(batch.plans[number], extent), 0
    state.rerank_slack = call.params.rerank_slack * length
    state.floor_slack = FLOOR_SHARE * state.rerank_slack
    for group in scratch.opened[:opened]:
        start, stop = routes.starts[group], routes.starts[group + 1]
        own, slack = bases[count:], call.params.bound_slack * length
        rate_run(routes.terms, fills, start, stop, own, best, length, scratch.priorities[count:])
        if call.stopping.patience:  # the rule keeps each block's scale in place of a bound
            for offset in range(0, stop - start, 16):
                store(bounds, count + offset, load(routes.scales, start + offset, 16))
        else:
            bound_run(routes.spreads, fills, start, stop, own, slack, bounds[count:])
        count += stop - start
    return count


@stage
def route(
    layout: Layout, call: Call, batch: Batch, scratch: Scratch, leading: Array, others: Array
) -> None:
    """Round each query's weights, and list its visits of the first two rounds.

    A query that is screened out gets none, and -1 for its candidates.
    """
    bits, k = layout.codes.planes.shape[1] - 1, batch.scores.shape[1]
    priorities, order = scratch.priorities, scratch.order
    led = rest = 0
    for number in range(len(batch.states)):
        state, bases, bounds = batch.states[number], batch.bases[number], batch.bounds[number]
        state.led, state.rest = led, rest
        if state.candidates < 0:
            continue
        plan_weights(batch.weights[number], bits, batch.plans[number], batch.offsets[number])
        state.candidates = rated = rate_blocks(layout, call, batch, scratch, number)
        top = extremes(priorities, rated)[0]
        level = total_rating(priorities, scratch.fills, rated, top)
        doubt = state.doubt if layout.routes.group_cells else level - top
        if call.leeway >= 0 and not is_routable(layout.gauges, doubt, call.leeway):
            state.candidates = -1
            continue
        cut = max(min(top, level - call.params.probe_threshold), OPEN)
        count = select(priorities, rated, cut, order, scratch.sorting)
        first = count
        if bits >= SHARED_FROM:
            first = min(max(1 + k // _RESULTS_A_BLOCK, count // _LEADING), count)
        for index in range(count):
            chosen = np.uint32(peek(order, index))
            visit = leading[led + index] if index < first else others[rest + index - first]
            set_visit(visit, number, batch.blocks[number, chosen], bases[chosen], np.inf)
            bounds[chosen] = CLOSED
        state.led = led = led + first
        state.rest = rest = rest + count - first


@stage
def sort_by_block(visits: Array, ends: Array, result: Array) -> None:
    """A stable sort into `result`. `ends` is scratch, with one place more than there are blocks."""
    if len(visits) * len(visits) < len(ends):
        for index in range(len(visits)):
            place, visit = 0, visits[index]
            for other in range(len(visits)):
                place += visits[other].block < visit.block + (other < index)
            set_visit(result[place], visit.number, visit.block, visit.base, visit.bound)
        return
    for block in range(len(ends)):
        ends[block] = 0
    for visit in visits:
        ends[visit.block + 1] += 1
    for block in range(1, len(ends)):
        ends[block] += ends[block - 1]
    for visit in visits:
        set_visit(result[ends[visit.block]], visit.number, visit.block, visit.base, visit.bound)
        ends[visit.block] += 1


@step
def route_more(batch: Batch, scratch: Scratch, number: int, visits: Array) -> int:
    """List one query's visits of the last round, and count them."""
    state, bounds, order = batch.states[number], batch.bounds[number], scratch.order
    count = select(bounds, state.candidates, max(state.threshold, OPEN), order, scratch.sorting)
    for index in range(count):
        chosen = np.uint32(peek(order, index))
        block, base = batch.blocks[number, chosen], batch.bases[number, chosen]
        set_visit(visits[index], number, block, base, bounds[chosen])
    return count
