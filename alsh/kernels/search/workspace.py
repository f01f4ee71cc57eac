"""What a search reads, and how it lays out its workspace for a batch of queries."""

from typing import NamedTuple

import numpy as np

from alsh.kernels.common.arena import carve
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.projection import Projection, Space
from alsh.kernels.common.scoring import Items
from alsh.kernels.jit import step
from alsh.kernels.search.routing import BUCKETS, Routes
from alsh.kernels.search.shortlist import STATE, Codes
from alsh.kernels.search.weights import DIGITS, PLAN, SPARE
from alsh.support.checks import Array

# A visit to a block is left out if the query's threshold has risen above its bound by then.
VISIT = np.dtype([("number", "i4"), ("block", "i4"), ("base", "f4"), ("bound", "f4")], align=True)
# A shortlist has room for so many results and blocks. When it is full, it is reranked early.
_ROOM_RESULTS, _ROOM_BLOCKS = 5, 3


class Layout(NamedTuple):
    """Everything that a search reads. `projection` gives a query a weight for each bit."""

    space: Space
    projection: Projection
    routes: Routes
    codes: Codes
    items: Items


class Admission(NamedTuple):
    """For each block, the share of its slots that may be returned, and a plane of them, if any."""

    fills: Array
    allowed: Array


class SearchParams(NamedTuple):
    """How hard a search tries. More of each finds more.

    It visits the blocks with at least `2**-probe_threshold` of the router's total rating, and then
    any other whose base is within `bound_slack` of the k-th best score so far. It reranks the items
    whose estimate is within `rerank_slack` of that score. Both slacks are in units of the items'
    scale times the length of the query's weights.
    """

    probe_threshold: float
    bound_slack: float
    rerank_slack: float


class Batch(NamedTuple):
    """A row of each array for each query."""

    queries: Array
    pairs: Array
    weights: Array
    centres: Array
    states: Array
    plans: Array
    offsets: Array
    floors: Array
    ceilings: Array
    slots: Array
    scores: Array
    ids: Array


class Scratch(NamedTuple):
    """Room for the work on one query, or on one block."""

    bases: Array
    priorities: Array
    order: Array
    sorting: Array
    counts: Array
    marks: Array
    values: Array
    lifted: Array
    visits: Array


@step
def lay_out(layout: Layout, scores: Array, ids: Array, memory: Array) -> tuple[Batch, Scratch, int]:
    """The arrays for a search with these results, and the bytes of `memory` that they need."""
    (count, k), blocks = scores.shape, len(layout.routes.cells)
    bits, room = layout.codes.planes.shape[1] - 1, _ROOM_RESULTS * k + _ROOM_BLOCKS * BLOCK
    queries, end = carve(memory, 0, (count, layout.items.vectors.shape[1]), np.float32)
    pairs, end = carve(memory, end, (count, layout.projection.panels.shape[1]), np.int32)
    weights, end = carve(memory, end, (count, len(layout.projection.steps)), np.float32)
    centres, end = carve(memory, end, (count, len(layout.routes.centres.steps)), np.float32)
    states, end = carve(memory, end, (count,), STATE)
    plans, end = carve(memory, end, (count,), PLAN)
    offsets, end = carve(memory, end, (count, bits + SPARE), np.uint16)
    floors, end = carve(memory, end, (count, room), np.float32)
    ceilings, end = carve(memory, end, (count, room), np.float32)
    slots, end = carve(memory, end, (count, room), np.int32)
    batch = Batch(
        queries,
        pairs,
        weights,
        centres,
        states,
        plans,
        offsets,
        floors,
        ceilings,
        slots,
        scores,
        ids,
    )
    bases, end = carve(memory, end, (blocks,), np.float32)
    priorities, end = carve(memory, end, (blocks,), np.float32)
    order, end = carve(memory, end, (max(blocks, room),), np.int32)
    sorting, end = carve(memory, end, (2 * max(blocks, room) + BUCKETS + 1,), np.int32)
    counts, end = carve(memory, end, (DIGITS * WORDS,), np.int64)
    marks, end = carve(memory, end, (BLOCK // 16,), np.uint16)
    values, end = carve(memory, end, (BLOCK,), np.uint8)
    lifted, end = carve(memory, end, (len(layout.space.gains),), np.float64)
    visits, end = carve(memory, end, (3, count * blocks), VISIT)
    return (
        batch,
        Scratch(bases, priorities, order, sorting, counts, marks, values, lifted, visits),
        end,
    )
