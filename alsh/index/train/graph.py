"""Sketches and neighbour lists: whether lists would pay, and letting the index find its own."""

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.neighbours import FORWARD, INWARD, RELAX, blank_sketches, for_reading, sketch
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.space import item_places
from alsh.index.recall.routing import Routing
from alsh.index.recall.validation import ValidationQueries
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import plain_request
from alsh.index.search.scan import Method, Scanner
from alsh.kernels.build.graph import link_all, nearest_slots, prune, squared_lengths
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import Space
from alsh.kernels.common.scoring import COSINE, L2
from alsh.kernels.common.sketches import DEGREE
from alsh.kernels.search.workspace import SearchParams
from alsh.support.buffers import zeros_beside
from alsh.support.checks import Array, readonly
from alsh.support.threads import map_spans

MIN_TO_WALK = 16_384  # items; a scan of all their 64 blocks takes as long as a walk
# On the real sets where walks saved time, 90% of the answers or more were linked.
_MIN_LINKED = 0.8
_MAX_LENGTH_SPREAD = 0.1  # of the items' mean length, for the best products to be near the query
_K, _QUERIES, _SAMPLED = 10, 24, 1024
# An item's first neighbours come from a scan that reaches this share of a validation query's
# answers, in blocks and in groups, with this share of the code's noise as its rerank slack.
_FIRST_LINKS, _FIRST_BLOCKS, _FIRST_GROUPS, _FIRST_SLACK = 16, 0.65, 0.85, 0.3
# Then come rounds of walks, each with so many candidates and so wide a beam. These found about 85%
# of each item's nearest sixteen. A third round found 4% more, and no search gained from it.
_ROUNDS = ((24, 7), (40, 14))
_SKETCH_SPAN, _SPAN = 256, 1 << 14  # items whose places stay in cache; items between Ctrl-Cs
_MAX_READ = 1 << 23  # coordinates at a time, since a narrow store makes a copy of them


def answers_are_linked(vectors: VectorStore, validation: ValidationQueries, threads: int) -> bool:
    """Whether a query's answers are among each other's nearest, so that a walk could find them."""
    lengths = np.linalg.norm(vectors.read(slice(None, None, len(vectors) // _SAMPLED + 1)), axis=1)
    metric = vectors.metric
    if metric not in (COSINE, L2) and lengths.std() > _MAX_LENGTH_SPREAD * lengths.mean():
        return False
    answers, rows = validation.rows[:_QUERIES, :_K], np.arange(len(vectors))
    request = plain_request(readonly(vectors.read(answers.ravel())))
    nearest = search_exactly(vectors, rows, request, DEGREE + 1, threads)[1]
    lists = (nearest.reshape(*answers.shape, 1, -1) == answers[:, None, :, None]).any(axis=3)
    linked = (lists | lists.transpose(0, 2, 1)) & ~np.eye(answers.shape[1], dtype=bool)
    return bool(linked.any(axis=1).mean() >= _MIN_LINKED)


def add_sketches(blocks: Blocks, table: Table, space: Space, threads: int) -> None:
    """Give new blocks a sketch of each row."""
    count = len(blocks.codes.planes) * BLOCK
    blocks.sketches = sketches = blank_sketches(count, table.dimensions, table.store.array)

    def fill(start: int, stop: int) -> None:
        places = item_places(space, table.store.read(slice(start, stop)))
        slots = blocks.slots[start:stop]
        sketches.values[slots], sketches.factors[slots] = sketch(places, table.dimensions)

    map_spans(fill, len(table), _SKETCH_SPAN, threads)


def add_lists(scanner: Scanner, routing: Routing, table: Table, threads: int) -> None:
    """Give new blocks with sketches a list for each slot.

    Slots are taken in order, so the few blocks around them stay in cache.
    """
    sketches = scanner.blocks.sketches
    every = np.arange(len(sketches.values))
    squares, found = (
        squared_lengths(sketches, every),
        _scan_for_each(scanner, routing, table, threads),
    )

    def room(columns: int) -> Array:
        return zeros_beside(table.store.array, (len(every), columns), np.int32)

    lists = room(DEGREE)
    for size, width in _ROUNDS:
        link_all(found, found, FORWARD, INWARD, lists)
        rough, found = for_reading(sketches._replace(lists=lists)), room(size)

        def refine(start: int, stop: int) -> None:
            slots = np.arange(start, stop, dtype=np.int32)
            found[start:stop] = nearest_slots(rough, squares, slots, width, size)  # noqa: B023

        map_spans(refine, len(every), _SPAN, threads)
    forward = room(FORWARD)

    def choose(start: int, stop: int) -> None:
        forward[start:stop] = prune(sketches, every[start:stop], found[start:stop], FORWARD, RELAX)

    map_spans(choose, len(every), _SPAN, threads)
    link_all(found, forward, FORWARD, INWARD, lists)
    scanner.blocks.sketches = sketches._replace(lists=lists)
    scanner.refresh(every[:0], table.items)


def _scan_for_each(scanner: Scanner, routing: Routing, table: Table, threads: int) -> Array:
    """For each slot, the best that a short scan and their sketches find for its item."""
    blocks, slots = scanner.blocks, scanner.blocks.slots.astype(np.int64)
    params = SearchParams(
        np.quantile(routing.blocks.thresholds[:, :_K], _FIRST_BLOCKS),
        0.0,
        _FIRST_SLACK * scanner.quantizer.code.noise,
        np.quantile(routing.groups.thresholds[:, :_K], _FIRST_GROUPS) if routing.groups else 0.0,
    )
    unstored = scanner.around(blocks, table.store.first(0).items(slots))
    found = zeros_beside(table.store.array, (len(blocks.sketches.values), _FIRST_LINKS), np.int32)
    found[:] = np.arange(len(found))[:, None]
    step = min(_SPAN, _MAX_READ // table.dimensions)
    for start in range(0, len(table), step):
        span = slice(start, start + step)
        request = plain_request(readonly(table.store.read(span)))
        best = unstored.search(request, _FIRST_LINKS, Method(params), threads)[1]
        found[slots[span]] = np.where(best >= 0, best, slots[span, None])
    return found
