"""The approximate search: project, route, scan, rescore."""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.counters import BLOCK, GROUP, WORDS
from alsh.kernels.jit import kernel, step
from alsh.kernels.lanes import peek, prefetch
from alsh.kernels.projection import PANEL, Projection, Space, lift_query, project
from alsh.kernels.routing import (
    BUCKETS,
    CLOSED,
    OPEN,
    Routes,
    bound_blocks,
    gather_bases,
    rate_blocks,
    select,
)
from alsh.kernels.scoring import (
    Items,
    Request,
    prepare_query,
    to_callers_units,
)
from alsh.kernels.shortlist import (
    Codes,
    Shortlist,
    least_count,
    mark_survivors,
    raise_bar,
    rescore,
    take_survivors,
    unmark_excluded,
)
from alsh.kernels.weights import DIGITS, LEVELS, Lists, count_block, plan_weights
from alsh.support.checks import Array

_TILE = 32  # queries projected together
_FLOOR_SHARE = 0.5  # of the margin above an estimate, taken below it


class Layout(NamedTuple):
    """Everything that a search reads. The projection's columns are the bits, then the centres."""

    space: Space
    projection: Projection
    routes: Routes
    codes: Codes
    items: Items


class Admission(NamedTuple):
    """For each block, the share of its slots that may be returned, and a plane of them (or none)."""

    fills: Array
    allowed: Array


class Effort(NamedTuple):
    """How hard a search tries. More of each finds more.

    It visits the blocks with at least 2**-breadth of the total rating, then any other whose base is
    within `reach` of the bar. `reach` and `margin` are in scales times the length of the weights.
    """

    breadth: float
    reach: float
    margin: float


class _Visits(NamedTuple):
    bases: Array
    priorities: Array
    order: Array
    sorting: Array


@kernel
def _aligned(count: int, dtype: Any) -> Array:
    raw = np.zeros(count + 64, dtype)
    start = (64 - np.int64(raw.ctypes.data) % 64) // raw.itemsize
    return raw[start : start + count]


@kernel
def project_queries(space: Space, projection: Projection, queries: Array) -> Any:
    """The prepared queries, their products with the columns, and their (shift, factor)."""
    count, width = queries.shape
    prepared = np.empty((count, width), np.float32)
    lifted = np.empty(len(space.gains), np.float64)
    pairs = np.zeros((count, projection.panels.shape[1]), np.int32)
    wholes = pairs.view(np.int16)
    units = np.empty((count, 2), np.float64)
    for row in range(count):
        prepare_query(space.metric, queries, row, prepared[row])
        units[row, 0], units[row, 1] = lift_query(space, prepared[row], lifted, wholes[row])
    weights = np.empty((count, len(projection.steps)), np.float32)
    project(projection, pairs, count, weights)
    return prepared, weights, units


@kernel
def _scratch(bits: int, blocks: int, k: int) -> Any:
    stride = bits + 2 * GROUP
    lists = Lists(
        np.empty((2 * LEVELS + 1) * stride, np.int32),
        np.empty(2 * LEVELS + 1, np.int32),
        np.empty(LEVELS, np.int32),
        np.empty(bits + 16, np.int32),
        stride,
    )
    visits = _Visits(
        np.empty(blocks, np.float32),
        np.empty(blocks, np.float32),
        np.empty(blocks, np.int32),
        np.empty(2 * blocks + BUCKETS + 1, np.int32),
    )
    room = 6 * k + 16 * BLOCK
    counts = _aligned(DIGITS * WORDS, np.int64)
    shortlist = Shortlist(
        np.empty(room, np.float32),
        np.empty(room, np.float32),
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        np.empty(2 * room + BUCKETS + 1, np.int32),
        counts,
        counts.view(np.uint16),
        np.empty(BLOCK // 16, np.uint16),
    )
    return lists, visits, shortlist


@step
def _search_one(
    layout: Layout,
    admission: Admission,
    effort: Effort,
    request: Request,
    number: int,
    projected: Any,
    scratch: Any,
    scores: Array,
    ids: Array,
) -> tuple[int, int]:
    query, weights, units = projected
    lists, visits, shortlist = scratch
    routes, codes, items = layout.routes, layout.codes, layout.items
    bases, priorities, order = visits.bases, visits.priorities, visits.order
    bits, k = codes.planes.shape[1] - 1, len(scores)
    weighting = plan_weights(weights, bits, lists)
    best, extent = gather_bases(routes, weights[(bits + PANEL - 1) // PANEL * PANEL :], bases)
    length = max(weighting.length, 1e-6 * extent, 1e-20)
    margin = effort.margin * length
    margins = (margin, _FLOOR_SHARE * margin)
    bar = np.float32((request.floor - units[0]) / units[1])
    for place in range(k):
        scores[place], ids[place] = -np.inf, -1

    top, level = rate_blocks(routes, admission.fills, bases, best, length, priorities)
    cut = max(min(top, level - effort.breadth), OPEN)
    count = select(priorities, len(bases), cut, order, visits.sorting)
    size = rising = found = visited = read = index = 0
    bounded = False
    while True:
        ended = index == count
        if rising > k // 4 or (ended and rising):
            bar, size = raise_bar(shortlist, size, k, bar)
            rising = 0
        if ended and not bounded:
            bound_blocks(routes, admission.fills, bases, effort.reach * length, priorities)
            for done in range(count):
                priorities[order[done]] = CLOSED
            count = select(priorities, len(bases), max(bar, OPEN), order, visits.sorting)
            bounded, index, ended = True, 0, count == 0
        if ended or size + BLOCK + 32 > len(shortlist.slots):
            found, rows = rescore(
                items,
                codes,
                query,
                units,
                request.floor,
                bar,
                shortlist,
                size,
                (scores, ids, found),
            )
            size, read = 0, read + rows
        if ended:
            break
        block = peek(order, index)
        index += 1
        if bounded and peek(priorities, block) < bar:
            continue
        visited += 1
        following = peek(order, min(index, count - 1))
        for line in range(0, BLOCK, 32):
            prefetch(codes.scales, block * BLOCK + line)
        digits = count_block(codes.planes, block, following, lists, weighting, shortlist.counts)
        base = peek(bases, block)
        least, greatest = peek(routes.least, block), peek(routes.greatest, block)
        needed = least_count(weighting, bar - base, least, greatest, margin)
        if mark_survivors(codes, admission.allowed, block, digits, needed, shortlist):
            unmark_excluded(request, number, block, shortlist.marks)
            size, above = take_survivors(
                codes, block, digits, base, weighting, margins, bar, shortlist, size
            )
            rising += above
    to_callers_units(items.metric, scores)
    return visited, read


@kernel
def search_blocks(
    layout: Layout, admission: Admission, effort: Effort, request: Request, k: int
) -> tuple[Array, Array, int, int]:
    """Scores and ids of each query's best k, and the number of blocks and of rows read in all."""
    count = len(request.queries)
    scores, ids = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    scratch = _scratch(layout.codes.planes.shape[1] - 1, len(layout.routes.cells), k)
    blocks = rows = 0
    for first in range(0, count, _TILE):
        tile = request.queries[first : first + _TILE]
        prepared, weights, units = project_queries(layout.space, layout.projection, tile)
        for row in range(len(tile)):
            number = first + row
            projected = (prepared[row], weights[row], (units[row, 0], units[row, 1]))
            visited, read = _search_one(
                layout,
                admission,
                effort,
                request,
                number,
                projected,
                scratch,
                scores[number],
                ids[number],
            )
            blocks, rows = blocks + visited, rows + read
    return scores, ids, blocks, rows
