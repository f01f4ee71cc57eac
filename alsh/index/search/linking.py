"""Finding items' neighbours, for their lists."""

from dataclasses import replace

import numpy as np

from alsh.index.data.store import VectorStore
from alsh.index.search.efforts import Setting
from alsh.index.search.exact import search_exactly
from alsh.index.search.exclusions import NO_EXCLUSIONS
from alsh.index.search.scan import Scan, Scanner
from alsh.support.arrays import Slots, Vectors
from alsh.support.checks import readonly

_OLD, _NEW = 32, 16  # candidates among the items in the index, and among those added together
_NEW_ITEM_SEARCH = 1.5, 8, 32  # the slack, blocks and width that find the first
_SPAN = 2048  # new items of nearby slots, and so mostly of one cell, that are compared exactly


class SlotFinder:
    """A search of one round, which names what it finds by slot."""

    def __init__(self, scanner: Scanner, k: int, slack: float, blocks: int, width: int) -> None:
        layout, self._admitted = scanner.layout, scanner.admitted()
        items = replace(layout.items, ids=scanner.blocks.slots.astype(np.int64))
        effort = Setting.uniform(slack, 0, blocks, width).effort(k, k)
        self._scan = Scan(replace(layout, items=items, fingerprint_count=0), effort)

    def near(self, vectors: Vectors, slots: Slots, threads: int) -> Slots:
        """The best for each of some items, filled up with its own slot."""
        found = self._scan.run(readonly(vectors), self._admitted, NO_EXCLUSIONS, threads)[1]
        return np.where(found >= 0, found, slots[:, None]).astype(np.int32)


def candidates_of_new(scanner: Scanner, vectors: VectorStore, slots: Slots, threads: int) -> Slots:
    """For items that will take these `slots`, the slots that their lists are to be chosen from."""
    rows, labels = readonly(vectors.read(slice(None))), slots.astype(np.int64)
    among_new = np.empty((len(slots), _NEW), np.int32)
    for some in np.array_split(np.argsort(slots), 1 + len(slots) // _SPAN):
        found = search_exactly(
            vectors, vectors.items(labels), rows[some], _NEW, threads, rows=some
        )[1]
        among_new[some] = np.where(found >= 0, found, slots[some, None])
    return np.hstack(
        [SlotFinder(scanner, _OLD, *_NEW_ITEM_SEARCH).near(rows, slots, threads), among_new]
    )
