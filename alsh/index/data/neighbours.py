"""The sketches and neighbour lists of the items, which lie in the same slots as their codes.

An item keeps its slot until it leaves, so no list has to follow the rows when those move.
"""

from typing import NamedTuple

import numpy as np

from alsh.kernels.build.graph import bridge, link_new, prune, sketch_places
from alsh.kernels.common.sketches import DEGREE, LINE, Sketches
from alsh.support.buffers import resized, zeros_beside
from alsh.support.checks import Array, readonly

# A list starts with at most so many neighbours of the item's own choice. The rest of it leads back
# to items that have this one among their nearest, until each of those is in so many lists.
FORWARD, INWARD = 12, 16
# A neighbour is pruned when another is nearer to it by this factor, in squared distance.
RELAX = 1.1


class NewSketches(NamedTuple):
    """The sketches of items to be added, and for each the slots that its list is chosen from."""

    values: Array
    factors: Array
    candidates: Array


def sketch_width(dimensions: int) -> int:
    return dimensions + -dimensions % LINE


def blank_sketches(slots: int, dimensions: int, vectors: Array | None = None) -> Sketches:
    """Empty slots, without lists. They are on disk if the `vectors` are."""
    values = zeros_beside(vectors, (slots, sketch_width(dimensions)), np.int8)
    return Sketches(
        values, np.full((slots, 2), np.nan, np.float32), np.zeros((0, DEGREE), np.int32)
    )


def sketch(places: Array, dimensions: int) -> tuple[Array, Array]:
    """The values and factors of the sketches of some places."""
    values, factors, _ = blank_sketches(len(places), dimensions)
    sketch_places(places, dimensions, values, factors)
    return values, factors


def for_reading(sketches: Sketches) -> Sketches:
    """A view that is read-only, as mapped sketches are, so that one compiled kernel serves both."""
    return Sketches(*map(readonly, sketches))


def with_slots(sketches: Sketches, slots: int) -> Sketches:
    """A copy with more slots, of the arrays that have any."""
    values, factors, lists = (resized(one, slots if len(one) else 0) for one in sketches)
    factors[len(sketches.factors) :] = np.nan
    lists[len(sketches.lists) :] = np.arange(len(sketches.lists), len(lists))[:, None]
    return Sketches(values, factors, lists)


def erase(sketches: Sketches, slots: Array) -> None:
    """Empty some slots. A list that still names one loses nothing but that place."""
    if len(sketches.values):
        sketches.factors[slots] = np.nan
    if len(sketches.lists):
        bridge(sketches, slots)


def insert(sketches: Sketches, slots: Array, new: NewSketches) -> None:
    """Fill some slots, and link them with their neighbours."""
    sketches.values[slots], sketches.factors[slots] = new.values, new.factors
    if len(sketches.lists):
        link_new(sketches, slots, prune(sketches, slots, new.candidates, FORWARD, RELAX))
