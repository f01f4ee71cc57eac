"""The lists of a batch's visits to blocks, in three rounds.

Each query first visits its most promising blocks, which sets its threshold. Then come the rest of
those that the router calls for, and last any whose bound still reaches the threshold. With long
codes the second round goes block by block, so that a block is fetched once for all the queries.
One query's visits have the same order in any batch.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.lanes import peek
from alsh.kernels.jit import stage, step
from alsh.kernels.search.routing import (
    CLOSED,
    MIN_LENGTH,
    MIN_LENGTH_SHARE,
    OPEN,
    bound_blocks,
    gather_bases,
    rate_blocks,
    select,
)
from alsh.kernels.search.weights import plan_weights
from alsh.kernels.search.workspace import Batch, Layout, Scratch, SearchParams
from alsh.support.checks import Array

_GROUPED_FROM = 256  # bits. Shorter codes gain more from visiting the best blocks first.
_RESULTS_A_BLOCK, _LEADING = 32, 8  # the first round has a block for so many results, or visits


@step
def _set_visit(visit: Any, number: int, block: int, base: float, bound: float) -> None:
    visit.number, visit.block, visit.base, visit.bound = number, block, base, bound


@stage
def route(
    layout: Layout,
    fills: Array,
    params: SearchParams,
    batch: Batch,
    scratch: Scratch,
    leading: Array,
    others: Array,
) -> None:
    """Round each query's weights, and list its visits of the first two rounds."""
    bits, k = layout.codes.planes.shape[1] - 1, batch.scores.shape[1]
    bases, priorities, order = scratch.bases, scratch.priorities, scratch.order
    led = rest = 0
    for number in range(len(batch.states)):
        state, plan = batch.states[number], batch.plans[number]
        plan_weights(batch.weights[number], bits, plan, batch.offsets[number])
        best, extent = gather_bases(layout.routes, batch.centres[number], bases)
        length = max(plan.length, MIN_LENGTH_SHARE * extent, MIN_LENGTH)
        state.rerank_slack, state.bound_slack = (
            params.rerank_slack * length,
            params.bound_slack * length,
        )
        top, level = rate_blocks(layout.routes, fills, bases, best, length, priorities)
        cut = max(min(top, level - params.probe_threshold), OPEN)
        count = select(priorities, len(bases), cut, order, scratch.sorting)
        first = (
            min(max(1 + k // _RESULTS_A_BLOCK, count // _LEADING), count)
            if bits >= _GROUPED_FROM
            else count
        )
        for index in range(count):
            block = peek(order, index)
            visit = leading[led + index] if index < first else others[rest + index - first]
            _set_visit(visit, number, block, peek(bases, block), np.inf)
        state.led = led = led + first
        state.rest = rest = rest + count - first


@stage
def sort_by_block(visits: Array, ends: Array, result: Array) -> None:
    """A stable sort into `result`. `ends` is scratch, with one place more than there are blocks."""
    for block in range(len(ends)):
        ends[block] = 0
    for visit in visits:
        ends[visit.block + 1] += 1
    for block in range(1, len(ends)):
        ends[block] += ends[block - 1]
    for visit in visits:
        _set_visit(result[ends[visit.block]], visit.number, visit.block, visit.base, visit.bound)
        ends[visit.block] += 1


@stage
def route_more(
    layout: Layout,
    fills: Array,
    batch: Batch,
    scratch: Scratch,
    made: tuple[Array, Array],
    visits: Array,
) -> int:
    """List the visits of the last round, given those `made` before, and count them."""
    bases, priorities, order = scratch.bases, scratch.priorities, scratch.order
    total = led = rest = 0
    for number in range(len(batch.states)):
        state = batch.states[number]
        gather_bases(layout.routes, batch.centres[number], bases)
        bound_blocks(layout.routes, fills, bases, state.bound_slack, priorities)
        for visit in made[0][led : state.led]:
            priorities[visit.block] = CLOSED
        for visit in made[1][rest : state.rest]:
            priorities[visit.block] = CLOSED
        led, rest = state.led, state.rest
        count = select(priorities, len(bases), max(state.threshold, OPEN), order, scratch.sorting)
        for block in order[:count]:
            _set_visit(visits[total], number, block, peek(bases, block), peek(priorities, block))
            total += 1
    return total
