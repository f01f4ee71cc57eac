"""What a search reads, and what it keeps for a batch of queries while it runs."""

from typing import NamedTuple

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.projection import Projection, Space
from alsh.kernels.common.scoring import Items
from alsh.kernels.jit import kernel
from alsh.kernels.search.routing import BUCKETS, Routes
from alsh.kernels.search.shortlist import STATE, Codes
from alsh.kernels.search.weights import DIGITS, PLAN, SPARE
from alsh.support.checks import Array


class Layout(NamedTuple):
    """Everything that a search reads. The projection's columns are the bits, then the centres."""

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

    It visits the blocks with at least 2**-breadth of the total rating, then any other whose base is
    within `reach` of the bar. `reach` and `margin` are in scales times the length of the weights.
    """

    probe_threshold: float
    bound_slack: float
    rerank_slack: float


class Batch(NamedTuple):
    """A row of each array for each query."""

    queries: Array
    products: Array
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


@kernel
def new_batch(
    projected: tuple[Array, Array, Array], floor: float, bits: int, blocks: int, k: int
) -> tuple[Batch, Scratch]:
    """The start of a search, from what `project_queries` returned."""
    queries, products, units = projected
    count, room = len(queries), 5 * k + 3 * BLOCK
    states = np.empty(count, STATE)
    scores, ids = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    for number in range(count):
        state = states[number]
        state.shift, state.factor = units[number, 0], units[number, 1]
        state.threshold = (floor - state.shift) / state.factor
        state.size = state.rising = state.found = state.blocks = state.rows = 0
        for place in range(k):
            scores[number, place], ids[number, place] = -np.inf, -1
    batch = Batch(
        queries,
        products,
        states,
        np.empty(count, PLAN),
        np.empty((count, bits + SPARE), np.uint16),
        np.empty((count, room), np.float32),
        np.empty((count, room), np.float32),
        np.empty((count, room), np.int32),
        scores,
        ids,
    )
    counts = np.empty(DIGITS * WORDS + 8, np.int64)
    return batch, Scratch(
        np.empty(blocks, np.float32),
        np.empty(blocks, np.float32),
        np.empty(max(blocks, room), np.int32),
        np.empty(2 * max(blocks, room) + BUCKETS + 1, np.int32),
        counts[-np.int64(counts.ctypes.data) % 64 // 8 :],  # on a cache line
        np.empty(BLOCK // 16, np.uint16),
        np.empty(BLOCK, np.uint8),
    )
