"""The sketches and neighbour lists of the items, which lie in the same slots as their codes.

An item keeps its slot until it leaves, so no list has to follow the rows when those move.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from alsh.kernels.build.graph import Graph, bridge, link_new, prune
from alsh.kernels.common.scoring import COSINE, L2, Items
from alsh.kernels.common.sketches import DEGREE, Sketches
from alsh.support.arrays import Mask, Matrix, Packed, Rows, Slots, Vectors
from alsh.support.buffers import resized, zeros_beside

# A list starts with at most so many neighbours of the item's own choice. The rest of it leads back
# to items that have this one among their nearest, until each of those is in so many lists.
FORWARD, INWARD = 12, 16
# A neighbour is pruned when another is nearer to it by this factor, in squared distance.
_RELAX = 1.1


class SketchArrays(NamedTuple):
    """A row of each for each slot, or none, as the kernels' `Sketches` describes them."""

    levels: Packed
    factors: Matrix
    lists: Slots

    @classmethod
    def blank(cls, slots: int, row_bytes: int, vectors: Vectors | None = None) -> Self:
        """Empty slots, without lists. They are on disk if the `vectors` are."""
        levels = zeros_beside(vectors, (slots, row_bytes), np.uint8)
        return cls(levels, np.zeros((slots, 2), np.float32), np.zeros((0, DEGREE), np.int32))

    def for_kernels(self) -> Sketches:
        size = self.levels.shape[1] if len(self.levels) else 0
        return Sketches(size, self.levels, self.factors, len(self.lists) > 0, self.lists)

    def with_slots(self, slots: int) -> "SketchArrays":
        """A copy with more slots, of the arrays that have any."""
        levels, factors, lists = (resized(one, slots if len(one) else 0) for one in self)
        lists[len(self.lists) :] = np.arange(len(self.lists), len(lists))[:, None]
        return SketchArrays(levels, factors, lists)

    def unlink(self, slots: Slots, planes: Mask) -> None:
        """Mend the lists around slots that were emptied. One that still names such a slot loses
        nothing but that place."""
        if len(self.lists):
            bridge(self._graph(planes), slots.astype(np.int32), len(slots))

    def link(self, slots: Slots, forward: Slots, planes: Mask) -> None:
        """Give new slots their `pruned` neighbours, and lead back to them from those."""
        link_new(self._graph(planes), slots.astype(np.int32), forward, len(slots), FORWARD)

    def _graph(self, planes: Mask) -> Graph:
        return Graph(self.lists, planes, planes.shape[1])


def pruned(items: Items, rows: Rows, slots: Slots, candidates: Slots) -> Slots:
    """For each of some slots, `FORWARD` of its candidates. `rows` has each slot's row."""
    by_distance = replace(items, metric=COSINE if items.metric == COSINE else L2)
    forward, own = np.empty((len(slots), FORWARD), np.int32), slots.astype(np.int32)
    prune(by_distance, rows, own, candidates, *candidates.shape, _RELAX, forward, FORWARD)
    return forward
