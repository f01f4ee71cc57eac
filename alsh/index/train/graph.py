"""Sketches and neighbour lists: whether lists would pay, and letting the index find its own."""

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.sketches import FORWARD, INWARD, SketchArrays, pruned
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.sketcher import row_bytes, sketch
from alsh.index.model.space import item_places
from alsh.index.recall.held_out import Answered
from alsh.index.search.exact import search_exactly
from alsh.index.search.linking import SlotFinder
from alsh.index.search.scan import Scanner
from alsh.kernels.build.graph import link_back
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import Space
from alsh.kernels.common.scoring import COSINE, L2
from alsh.kernels.common.sketches import DEGREE, Sketcher
from alsh.support.arrays import Slots
from alsh.support.buffers import zeros_beside
from alsh.support.checks import readonly
from alsh.support.threads import map_spans

MIN_TO_WALK = 16_384  # items; a scan of all their 64 blocks takes as long as a walk
# On the real sets where walks saved time, 90% of the answers or more were linked.
_MIN_LINKED = 0.8
_MAX_LENGTH_SPREAD = 0.1  # of the items' mean length, for the best products to be near the query
_K, _QUERIES, _SAMPLED = 10, 16, 1024
# Each item is searched for twice: by a scan, and then by a walk along what those scans found. These
# are the results, the slack, the blocks and the width of each.
_SEARCHES = ((13, 0.5, 6, 0), (25, 0.3, 1, 12))
_SKETCH_SPAN, _SPAN = 256, 1024  # items whose places stay in cache; items between Ctrl-Cs


def answers_are_linked(vectors: VectorStore, reference: Answered, threads: int) -> bool:
    """Whether a query's answers are among each other's nearest, so that a walk could find them."""
    lengths = np.linalg.norm(vectors.read(slice(None, None, len(vectors) // _SAMPLED + 1)), axis=1)
    if vectors.metric not in (COSINE, L2) and lengths.std() > _MAX_LENGTH_SPREAD * lengths.mean():
        return False
    answers, items = reference.rows[:_QUERIES, :_K], vectors.items(np.arange(len(vectors)))
    queries = readonly(vectors.read(answers.ravel()))
    nearest = search_exactly(vectors, items, queries, DEGREE + 1, threads)[1]
    lists = (nearest.reshape(*answers.shape, 1, -1) == answers[:, None, :, None]).any(axis=3)
    linked = (lists | lists.transpose(0, 2, 1)) & ~np.eye(answers.shape[1], dtype=bool)
    return bool(linked.any(axis=1).mean() >= _MIN_LINKED)


def sketches_of(
    blocks: Blocks, table: Table, space: Space, sketcher: Sketcher, threads: int
) -> SketchArrays:
    """A sketch of each row, in its slot."""
    count = len(blocks.codes.planes) * BLOCK
    sketches = SketchArrays.blank(count, row_bytes(sketcher), table.store.array)

    def fill(start: int, stop: int) -> None:
        places, slots = (
            item_places(space, table.store.read(slice(start, stop))),
            blocks.slots[start:stop],
        )
        sketches.levels[slots], sketches.factors[slots] = sketch(sketcher, places)

    map_spans(fill, len(table), _SKETCH_SPAN, threads)
    return sketches


def add_lists(scanner: Scanner, table: Table, threads: int) -> None:
    """Give new blocks with sketches a list for each slot.

    Rows are taken in order, so the few blocks around them stay in cache.
    """
    blocks = scanner.blocks
    every = np.arange(len(blocks.sketches.levels), dtype=np.int32)

    def own_slots(columns: int) -> Slots:
        lists = zeros_beside(table.store.array, (len(every), columns), np.int32)
        lists[:] = every[:, None]
        return lists

    def link(k: int, slack: float, scanned: int, width: int) -> None:
        finder, nearest = SlotFinder(scanner, k, slack, scanned, width), own_slots(k)
        forward = own_slots(FORWARD) if width else nearest  # only a walk's results are pruned

        def search(start: int, stop: int) -> None:
            slots = blocks.slots[start:stop]
            nearest[slots] = found = finder.near(table.store.read(slice(start, stop)), slots, 1)
            if width:
                forward[slots] = pruned(table.items, blocks.codes.rows, slots, found)

        map_spans(search, len(table), _SPAN, threads)
        lists = _linked(forward, nearest, own_slots(DEGREE))
        blocks.sketches = blocks.sketches._replace(lists=lists)
        scanner.refresh(every[:0], table)

    for effort in _SEARCHES:
        link(*effort)


def _linked(forward: Slots, nearest: Slots, lists: Slots) -> Slots:
    """Fill `lists`, which start with the `forward` links, and lead back along them where there is
    room.

    An item that few lists have is hard to reach, so it also enters those of its `nearest`.
    """
    count, own = len(lists), lists[:, :1].copy()
    is_link = forward != own
    lists[:, : forward.shape[1]] = np.take_along_axis(
        forward, np.argsort(~is_link, axis=1, kind="stable"), 1
    )
    sizes, listed = (
        is_link.sum(axis=1, dtype=np.int32),
        np.bincount(forward[is_link], minlength=count).astype("i4"),
    )
    for near, wanted in (forward, count), (nearest, INWARD):
        link_back(near, *near.shape, lists, sizes, listed, wanted)
    return lists
