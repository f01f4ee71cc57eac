"""What a search reads, and how it lays out its workspace for a batch of queries."""

from typing import NamedTuple

import numpy as np

from alsh.kernels.common.arena import carve
from alsh.kernels.common.beam import BEAM_SPARE, Beam
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.projection import Projection, Space
from alsh.kernels.common.scoring import L2, Items
from alsh.kernels.common.sketches import DEGREE, LINE, Sketches
from alsh.kernels.jit import step
from alsh.kernels.search.routing import BUCKETS, Routes
from alsh.kernels.search.shortlist import STATE, Codes
from alsh.kernels.search.stopping import GAUGES, ROUNDS, Gauges, Stopping
from alsh.kernels.search.weights import DIGITS, PLAN, SPARE
from alsh.support.checks import Array

# A visit to a block is left out if the query's threshold has risen above its bound by then.
VISIT = np.dtype([("number", "i4"), ("block", "i4"), ("base", "f4"), ("bound", "f4")], align=True)
# A tally has what the queries read in all, and then the processor's ticks in each stage.
COUNTS = ("centres", "blocks", "sketches", "lists", "rows")
STAGES = ("project", "route", "scan", "sketch", "walk", "rerank")
# A shortlist has room for so many results and blocks. When it is full, it is reranked early.
_ROOM_RESULTS, _ROOM_BLOCKS = 5, 3
_SPARE_LISTS = 64  # a walk may expand so many beyond twice its width, on its way to the best items


class Layout(NamedTuple):
    """Everything that a search reads. `projection` gives a query a weight for each bit."""

    space: Space
    projection: Projection
    routes: Routes
    codes: Codes
    sketches: Sketches
    fingerprints: Array
    gauges: Gauges
    items: Items


class Admission(NamedTuple):
    """The share of its slots that routing counts on, for each of the routes' blocks and groups;
    and if there is a filter, the mask of the slots that may be returned."""

    fills: Array
    groups: Array
    allowed: Array


class SearchParams(NamedTuple):
    """How hard a search tries. More of each finds more.

    It opens the groups with at least `2**-group_threshold` of the router's total rating, and visits
    their blocks with at least `2**-probe_threshold` of it. Then it visits any other of their blocks
    whose base is within `bound_slack` of the k-th best score so far. It reranks the items whose
    estimate is within `rerank_slack` of that score. Both slacks are in units of the items' scale
    times the length of the query's weights.

    Last it follows the lists of its best `beam` items, but only of those within `reach` of the k-th
    score. That is a share of how far this score lies under a perfect match's, which is `perfect`
    times the length of the query's place. So a query with no near answers walks the furthest.
    With a beam, the visits end once `k * 2**(probe_threshold - 1)` items have been reranked.
    """

    probe_threshold: float
    bound_slack: float
    rerank_slack: float
    group_threshold: float = 0.0
    beam: float = 0.0
    reach: float = np.inf
    perfect: float = 0.0


class Call(NamedTuple):
    """All that a search is told, but its queries.

    It leaves out a query that lies further than `leeway` beyond the validation queries, or for
    which more than `max_barred` barred items beat the k-th result. If those are negative, it does
    not look. It also leaves out one whose sketches, lists and rows come to over 1 at the `prices`.
    `starts` and `excluded` are those of a `Request`. The search adds to `tally`, unless that is
    empty.
    """

    admission: Admission
    params: SearchParams
    stopping: Stopping
    leeway: float
    max_barred: int
    prices: tuple[float, float, float]
    k: int
    starts: Array
    excluded: Array
    tally: Array


class Batch(NamedTuple):
    """A row of each array for each query.

    `tops` has its products with the routes' top level. `blocks`, `bases` and `bounds` describe the
    blocks that it has rated, and `floors`, `ceilings` and `slots` are its shortlist.
    """

    queries: Array
    pairs: Array
    weights: Array
    tops: Array
    states: Array
    plans: Array
    offsets: Array
    blocks: Array
    bases: Array
    bounds: Array
    floors: Array
    ceilings: Array
    slots: Array
    scores: Array
    ids: Array


class Scratch(NamedTuple):
    """Room for the work on one query, or on one block."""

    lifted: Array
    screened: Array
    centres: Array
    opened: Array
    fills: Array
    priorities: Array
    order: Array
    sorting: Array
    counts: Array
    marks: Array
    values: Array
    beam: Beam
    admitted: Beam
    trail: Array
    gauged: Array
    history: Array
    visits: Array
    mask_fills: Array
    mask_groups: Array


@step
def beam_width(layout: Layout, params: SearchParams) -> int:
    """How many of its best items a walk expands."""
    return int(min(params.beam + 0.5, len(layout.sketches.lists)))


@step
def _lay_out_batch(layout: Layout, scores: Array, ids: Array, memory: Array) -> tuple[Batch, int]:
    (count, k), blocks = scores.shape, len(layout.routes.blocks)
    bits, room = layout.codes.planes.shape[1] - 1, _ROOM_RESULTS * k + _ROOM_BLOCKS * BLOCK
    padded = len(layout.space.gains) + -len(layout.space.gains) % LINE
    dimensions = len(layout.space.gains) - (layout.space.metric == L2)
    queries, end = carve(memory, 0, (count, dimensions), np.float32)
    pairs, end = carve(memory, end, (count, padded // 2), np.int32)
    weights, end = carve(memory, end, (count, len(layout.projection.steps)), np.float32)
    tops, end = carve(memory, end, (count, len(layout.routes.top.steps)), np.float32)
    states, end = carve(memory, end, (count,), STATE)
    plans, end = carve(memory, end, (count,), PLAN)
    offsets, end = carve(memory, end, (count, bits + SPARE), np.uint16)
    rated, end = carve(memory, end, (count, blocks), np.int32)
    bases, end = carve(memory, end, (count, blocks), np.float32)
    bounds, end = carve(memory, end, (count, blocks), np.float32)
    floors, end = carve(memory, end, (count, room), np.float32)
    ceilings, end = carve(memory, end, (count, room), np.float32)
    slots, end = carve(memory, end, (count, room), np.int32)
    projected, shortlists = (queries, pairs, weights, tops), (floors, ceilings, slots)
    routed = states, plans, offsets, rated, bases, bounds
    return Batch(*(projected + routed + shortlists + (scores, ids))), end


@step
def lay_out(
    layout: Layout, params: SearchParams, scores: Array, ids: Array, memory: Array
) -> tuple[Batch, Scratch, int]:
    """The arrays for a search with these results, and the bytes of `memory` that they need."""
    batch, end = _lay_out_batch(layout, scores, ids, memory)
    (count, k), width = scores.shape, beam_width(layout, params)
    most = max(batch.blocks.shape[1], batch.tops.shape[1], batch.slots.shape[1]) + 16
    lifted, end = carve(memory, end, (len(layout.space.gains),), np.float64)
    screened, end = carve(memory, end, (count,), np.int64)
    centres, end = carve(memory, end, (len(layout.routes.centres.steps),), np.float32)
    opened, end = carve(memory, end, (batch.tops.shape[1],), np.int32)
    fills, end = carve(memory, end, (most,), np.float32)
    priorities, end = carve(memory, end, (most,), np.float32)
    order, end = carve(memory, end, (most,), np.int32)
    sorting, end = carve(memory, end, (2 * most + BUCKETS + 1,), np.int32)
    counts, end = carve(memory, end, (DIGITS * WORDS,), np.int64)
    marks, end = carve(memory, end, (BLOCK // 16,), np.uint16)
    values, end = carve(memory, end, (BLOCK,), np.uint8)
    best, end = carve(memory, end, (max(k, width) + BEAM_SPARE,), np.float32)
    slots, end = carve(memory, end, (max(k, width) + BEAM_SPARE,), np.int32)
    trail, end = carve(
        memory, end, ((2 * width + _SPARE_LISTS) * DEGREE + batch.slots.shape[1],), np.int32
    )
    gauged, end = carve(memory, end, (2 * GAUGES,), np.float32)
    history, end = carve(memory, end, (ROUNDS + 1, 2), np.int64)
    visits, end = carve(memory, end, (3, count * batch.blocks.shape[1]), VISIT)
    admitted, end = carve(memory, end, (k + BEAM_SPARE,), np.float32)
    admitted_slots, end = carve(memory, end, (k + BEAM_SPARE,), np.int32)
    mask_fills, end = carve(memory, end, (batch.blocks.shape[1],), np.float32)
    mask_groups, end = carve(memory, end, (layout.routes.groups.shape[1],), np.float32)
    routing = lifted, screened, centres, opened, fills, priorities, order, sorting
    walking = Beam(best, slots), Beam(admitted, admitted_slots), trail
    others = gauged, history, visits, mask_fills, mask_groups
    return batch, Scratch(*(routing + (counts, marks, values) + walking + others)), end
