"""The search: project, rate the blocks, and then scan, refine and walk in rounds until the rule
says that enough is found."""

import numpy as np

from alsh.kernels.common.beam import widen_beam
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.fingerprints import fingerprint, home
from alsh.kernels.common.idmap import look_up
from alsh.kernels.common.lanes import prefetch
from alsh.kernels.common.projection import Projection, project, project_four, round_query
from alsh.kernels.common.scoring import prepare_query, to_callers_units
from alsh.kernels.common.structs import FloatPtr, Int16Ptr, Int64Ptr, Real, on_stack
from alsh.kernels.jit import pointer_kernel, stage
from alsh.kernels.search.gauges import adapt, first_slack, gauge
from alsh.kernels.search.layout import FEATURES, ROUNDS, TRACED, Admitted, Effort, Layout
from alsh.kernels.search.ordering import count_from
from alsh.kernels.search.rerank import most_missing, offer_equals, rerank
from alsh.kernels.search.routing import (
    OPEN,
    add_tails,
    is_hollow,
    open_groups,
    rate_top,
    restart_odds,
    take,
)
from alsh.kernels.search.rule import is_quiet, least_missing, measure_progress, predict
from alsh.kernels.search.scan import scan
from alsh.kernels.search.walk import prepare_sketching, settle_clump, tighten, walk
from alsh.kernels.search.weights import round_weights
from alsh.kernels.search.workspace import (
    MAX_WIDTH,
    MIN_ROOM,
    PROJECT,
    RERANK,
    ROOM_A_RESULT,
    ROUTE,
    SCAN,
    SKETCH,
    TILE,
    TRAIL,
    WALK,
    Seen,
    Workspace,
    clock,
    mark_seen,
)

# From one round to the next, the blocks and the walk's width grow by these factors. A walk soon
# meets only what it has seen, and the answers that it lacks are then cheaper to find in new blocks.
GROWTH, WIDTH_GROWTH = 1.6, 1.2
MAX_EXCLUDED = 256  # ids of one query; more are cheaper as a mask
# The first round has 1 / share**this times the blocks, where a share is admitted.
FILTER_POWER = 0.6
_HARMLESS_SHORTFALL = 0.3  # of the first slack, in deviations
_COLUMNS = FEATURES + len(TRACED)


@stage
def _project_tile(
    projection: Projection, rounded: Int16Ptr, stride: int, count: int, products: FloatPtr
) -> None:
    project_four(projection, rounded, stride, count >> 2, products)
    for number in range(count & -4, count):
        own = products[number * projection.columns :]
        project(projection, rounded[number * stride :], 0, projection.columns, own)


@stage
def _exclude(layout: Layout, ids: Int64Ptr, count: int, seen: Seen) -> None:
    """Mark the slots of some ids as seen."""
    rows = on_stack(np.int64, MAX_EXCLUDED)
    look_up(layout.id_table, ids, count, rows)
    for index in range(count):
        if rows[index] >= 0:
            mark_seen(seen, layout.codes.slots[rows[index]])


@stage
def _forget(layout: Layout, seen: Seen) -> None:
    if seen.count > TRAIL:
        for word in range(layout.codes.blocks * WORDS):
            seen.bits[word] = 0
    else:
        for index in range(seen.count):
            seen.bits[seen.trail[index] >> 6] = 0
    seen.count = 0


@stage
def _start(layout: Layout, effort: Effort, admitted: Admitted, row: int, work: Workspace) -> None:
    """Begin the search of a query of the tile, which has been projected."""
    query, results, sketched = work.query, work.results, layout.sketches.row_bytes > 0
    weights = work.weights[row * layout.decoder.columns :]
    query.length = round_weights(weights, layout.codes.bits, layout.proof, work.planes)
    gauge(layout, effort, work.gauged[row * layout.gauges.projection.columns :], work.planes, query)
    query.threshold = query.cutoff = query.best = -np.inf
    query.blocks = query.sketches = query.lists = query.rows = query.walked = 0
    results.size = effort.k if sketched else effort.depth
    results.filled = 0
    for place in range(results.size + 16):
        results.scores[place], results.ids[place] = -np.inf, -1
    if sketched:
        prepare_sketching(layout.sketcher, query.rounded, work.sketching)
    clock(effort.trace, PROJECT)
    rate_top(layout, admitted, work.tops[row * layout.routes.top.columns :], work)
    if not layout.proof.certified:
        first_slack(effort, query)


@stage
def _refine(layout: Layout, effort: Effort, work: Workspace) -> None:
    """Empty the shortlist, by its sketches if there are any."""
    if layout.sketches.row_bytes:
        tighten(layout, effort, work)
    else:
        rerank(layout, work.shortlist, False, work)
    clock(effort.trace, SKETCH if layout.sketches.row_bytes else RERANK)


@stage
def _shortlist_misfits(layout: Layout, effort: Effort, admitted: Admitted, work: Workspace) -> None:
    shortlist = work.shortlist
    for index in range(layout.codes.misfit_count):
        slot, place = layout.codes.misfits[index], shortlist.size
        if (admitted.mask[slot >> 6] & ~work.seen.bits[slot >> 6]) >> (slot & 63) & 1:
            mark_seen(work.seen, slot)
            shortlist.floors[place], shortlist.ceilings[place] = np.nan, np.inf  # it has no floor
            shortlist.slots[place], shortlist.size = slot, place + 1
            if shortlist.size + BLOCK == shortlist.room:
                _refine(layout, effort, work)


@stage
def _visit(layout: Layout, effort: Effort, admitted: Admitted, count: int, work: Workspace) -> None:
    """Make so many `visits`, and refine what they find."""
    visited = 0
    while visited < count:
        visited = scan(layout, admitted, effort.depth, visited, count, work)
        clock(effort.trace, SCAN)
        _refine(layout, effort, work)


@stage
def _visit_first(
    layout: Layout, effort: Effort, admitted: Admitted, count: int, best: int, work: Workspace
) -> None:
    """The first round learns only from its own results what slack they needed. If they are near
    ties, it had far too little, and makes its visits again. `best` is the query's best block."""
    query, used = work.query, work.query.slack
    _visit(layout, effort, admitted, count, work)
    if layout.codes.misfit_count:  # last, when the threshold rules most of them out
        _shortlist_misfits(layout, effort, admitted, work)
        _refine(layout, effort, work)
    adapt(layout, effort, best, query)
    if query.slack > used + _HARMLESS_SHORTFALL * query.noise:
        _visit(layout, effort, admitted, count, work)


@stage
def _search_rounds(
    layout: Layout, effort: Effort, admitted: Admitted, trace: FloatPtr, work: Workspace
) -> None:
    query, blocks, sketches = work.query, work.blocks, layout.sketches
    planned, widths, quiet = effort.blocks / admitted.share**FILTER_POWER, effort.width, 0
    best, hollow = 0, not layout.proof.certified
    for number in range(ROUNDS):
        query.round = number
        wanted = max(int(min(planned, 1e9) + 0.5) - query.blocks, 1)
        width = int(min(widths, effort.depth + MAX_WIDTH) + 0.5)
        by_bounds = (layout.proof.certified or layout.routes.crowded) and query.threshold > -np.inf
        bar = max(query.threshold, OPEN) if by_bounds else np.inf
        open_groups(layout, admitted, wanted, bar, work)
        count = take(blocks, wanted, bar, work.visits)
        query.blocks, query.taken, query.bettered = query.blocks + count, 0, 0
        if hollow and count:
            best = blocks.names[work.visits[0]]
            hollow = is_hollow(admitted, best)
        if sketches.row_bytes:
            widen_beam(work.sketching.beam, effort.depth + 2 * width)
        count = add_tails(layout, count, work)
        clock(effort.trace, ROUTE)
        if number:
            _visit(layout, effort, admitted, count, work)
        else:
            _visit_first(layout, effort, admitted, count, best, work)
        if sketches.linked:
            walk(layout, effort, admitted, width, work)
            clock(effort.trace, WALK)
        if sketches.row_bytes:
            settle_clump(layout, effort, work)
        if hollow:  # the odds that it spent say nothing of what is left to find
            restart_odds(blocks)
            restart_odds(work.groups)
        quiet = quiet + 1 if is_quiet(query.taken, effort.depth) and not hollow else 0
        measure_progress(layout, admitted, effort.depth, width, quiet, work)
        adapt(layout, effort, best, query)
        bound = max(blocks.bound, work.groups.bound) if layout.routes.crowded else blocks.bound
        may_stop = query.threshold > -np.inf and bound <= query.threshold and not hollow
        missing = max(predict(effort.rule, work.features), least_missing(work))
        missing = missing if may_stop else np.inf
        missing = min(missing, most_missing(layout, quiet, work)) if quiet else missing
        if effort.trace.kept:
            _record(work, missing, trace[query.round * _COLUMNS :])
        if missing <= query.limit or not (blocks.open or work.groups.open):
            break
        planned, widths = GROWTH * max(planned, query.blocks), WIDTH_GROWTH * widths
    clock(effort.trace, ROUTE)
    if sketches.row_bytes:
        rerank(layout, work.sketching.doubtful, True, work)


@stage
def _record(work: Workspace, missing: Real, row: FloatPtr) -> None:
    query = work.query
    for place in range(FEATURES):
        row[place] = work.features[place]
    row = row[FEATURES:]
    row[0], row[2], row[3] = missing, query.centres, query.blocks
    row[4], row[5], row[6] = query.sketches, query.lists, query.rows
    doubtful = work.sketching.doubtful  # of which a search that stopped here would score about half
    row[6] += (
        (count_from(doubtful.ceilings, doubtful.size & -16, query.threshold) + 16) / 2
        if query.sketches
        else 0
    )


@pointer_kernel
def search_blocks(
    layout: Layout,
    effort: Effort,
    admitted: Admitted,
    work: Workspace,
    queries: FloatPtr,
    count: int,
    starts: Int64Ptr,
    each: int,
    excluded: Int64Ptr,
    scores: FloatPtr,
    ids: Int64Ptr,
) -> bool:
    """Write the best k of `count` queries to `scores` and `ids`. Query i bars the ids from
    `excluded[starts[each * i]]` up to the next start, which are at most `MAX_EXCLUDED`.

    Returns False if a query has a value out of range.
    """
    space, query, results, trace = layout.space, work.query, work.results, effort.trace
    stride, k = space.size + 15 & -16, effort.k
    shifts, factors = on_stack(np.float64, TILE), on_stack(np.float64, TILE)
    work.shortlist.room = work.sketching.doubtful.room = ROOM_A_RESULT * effort.depth + MIN_ROOM
    for first in range(0, count, TILE):
        clock(trace, RERANK)
        tile = min(TILE, count - first)
        for row in range(tile):
            vector, given = (
                work.vectors[row * stride :],
                queries[(first + row) * space.dimensions :],
            )
            if not prepare_query(space.metric, space.dimensions, given, vector):
                return False
            shifts[row], factors[row] = round_query(space, vector, work.rounded[row * stride :])
        _project_tile(layout.decoder, work.rounded, stride, tile, work.weights)
        _project_tile(layout.gauges.projection, work.rounded, stride, tile, work.gauged)
        _project_tile(layout.routes.top, work.rounded, stride, tile, work.tops)
        for row in range(tile):
            number, key = first + row, 0
            if layout.fingerprint_count:
                given = queries[number * space.dimensions :]
                key = fingerprint(given, space.dimensions, layout.items.itemsize == 2)
                prefetch(layout.fingerprints, home(layout.fingerprint_count, key), 1)
            own = starts[each * number :]
            barred, many = excluded[own[0] :], own[1] - own[0]
            _exclude(layout, barred, many, work.seen)
            query.vector, query.rounded = work.vectors[row * stride :], work.rounded[row * stride :]
            query.shift, query.factor = shifts[row], factors[row]
            results.goal = trace.goals[number] if trace.kept else np.nan
            rounds = trace.rounds[number * ROUNDS * _COLUMNS :]
            _start(layout, effort, admitted, row, work)
            _search_rounds(layout, effort, admitted, rounds, work)
            for place in range(query.round + 1 if trace.kept else 0):
                rounds[place * _COLUMNS + FEATURES + 1], results.found[place] = (
                    results.found[place],
                    0,
                )
            _forget(layout, work.seen)
            if layout.fingerprint_count:
                offer_equals(layout, admitted, key, barred, many, work)
            for place in range(k):
                scores[number * k + place] = to_callers_units(space.metric, results.scores[place])
                ids[number * k + place] = results.ids[place]
            clock(trace, RERANK)
    return True
