"""Making and mending the neighbour lists. One that is not full is filled up with its own slot."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import lanes_at_least, load, splat, store
from alsh.kernels.common.scoring import (
    COSINE,
    MAX_DIMENSIONS,
    Items,
    coordinates,
    fetch_row,
    prepare_query,
    score_four,
)
from alsh.kernels.common.sketches import DEGREE
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Int64Ptr, Real, Struct, on_stack, real
from alsh.kernels.jit import pointer_kernel, stage, step

MAX_CANDIDATES = 64  # for one list
_ROOM = MAX_CANDIDATES + 4
_LINKED_AT_ONCE = 4  # of one slot's neighbours, before the next slot has its turn at the room


class Graph(Struct):
    """The `lists`, and the blocks' `planes`, of which the last of `height` marks the slots in
    use."""

    lists: Int32Ptr
    planes: Int64Ptr
    height: int


@stage
def _distances(items: Items, row: int, others: Int32Ptr, count: int, distances: FloatPtr) -> None:
    """Write numbers that are in proportion to the squared distances from a row to `count`
    others."""
    query, stored = on_stack(np.float32, MAX_DIMENSIONS), items.vectors[row * items.row_bytes :]
    for column in range(0, items.dimensions, 16):
        store(query, column, coordinates(stored, items.itemsize, column, items.dimensions - column))
    prepare_query(items.metric, items.dimensions, query, query)
    store(others, count, splat(np.int32(row), 4))
    for first in range(0, count, 4):
        score_four(items, others[first:], query, distances[first:])
    for index in range(count):
        distances[index] = real(items.metric == COSINE) - distances[index]


@pointer_kernel
def prune(
    items: Items,
    rows: Int32Ptr,
    slots: Int32Ptr,
    candidates: Int32Ptr,
    count: int,
    size: int,
    relax: Real,
    lists: Int32Ptr,
    most: int,
) -> None:
    """Write a list of `most` for each of `count` slots, from its `size` candidates.

    They are taken nearest first. One is left out if a neighbour that was taken is nearer to it than
    the slot is, by the factor `relax` in squared distance: a walk gets there through that one.
    """
    left, others = on_stack(np.int32, MAX_CANDIDATES), on_stack(np.int32, _ROOM)
    own, apart = on_stack(np.float32, _ROOM), on_stack(np.float32, _ROOM)
    for number in range(count):
        slot, waiting = slots[number], 0
        for index in range(size):
            left[waiting] = candidates[number * size + index]
            others[waiting] = rows[left[waiting]]
            fetch_row(items, others[waiting])
            waiting += left[waiting] != slot
        _distances(items, rows[slot], others, waiting, own)
        for place in range(most):
            nearest, kept = 0, 0
            for index in range(waiting):
                nearest = index if own[index] < own[nearest] else nearest
            chosen = lists[number * most + place] = left[nearest] if waiting else slot
            if waiting and place + 1 < most:
                _distances(items, rows[chosen], others, waiting, apart)
                for index in range(waiting):
                    stays = (relax * apart[index] >= own[index]) & (left[index] != chosen)
                    left[kept], others[kept], own[kept] = left[index], others[index], own[index]
                    kept += stays
            waiting = kept


@step
def _is_in(links: Int32Ptr, slot: int) -> bool:
    listed, wanted = load(links, 0, DEGREE), splat(np.int32(slot), DEGREE)
    return lanes_at_least(listed, wanted) & lanes_at_least(wanted, listed) != 0


@step
def _is_used(graph: Graph, slot: int) -> bool:
    word = graph.planes[((slot // BLOCK + 1) * graph.height - 1) * WORDS + slot // 64 % WORDS]
    return word >> slot % 64 & 1 == 1


@pointer_kernel
def link_back(
    near: Int32Ptr,
    count: int,
    size: int,
    lists: Int32Ptr,
    sizes: Int32Ptr,
    listed: Int32Ptr,
    wanted: int,
) -> None:
    """Enter each of `count` slots in the lists of the `size` that are `near` it, nearest first,
    until it is in `wanted`. `sizes` has the length of each slot's list, and `listed` how many have
    it."""
    for first in range(0, size, _LINKED_AT_ONCE):
        for slot in range(count):
            for place in range(first, min(first + _LINKED_AT_ONCE, size)):
                other = near[slot * size + place]
                if listed[slot] < wanted and other != slot and sizes[other] < DEGREE:
                    links = lists[other * DEGREE :]
                    if not _is_in(links, slot):
                        links[sizes[other]] = slot
                        sizes[other], listed[slot] = sizes[other] + 1, listed[slot] + 1


@pointer_kernel
def link_new(graph: Graph, slots: Int32Ptr, forward: Int32Ptr, count: int, size: int) -> None:
    """Give new slots these lists of `size`, and enter each slot in its neighbours' lists.

    If none of those has room, it takes the last place of the nearest, so that a walk can reach it.
    """
    for row in range(count):
        links = graph.lists[slots[row] * DEGREE :]
        for place in range(DEGREE):
            links[place] = forward[row * size + place] if place < size else slots[row]
    for row in range(count):
        slot, linked = slots[row], False
        for index in range(row * size, (row + 1) * size):
            other = forward[index]
            links = graph.lists[other * DEGREE :]
            for place in range(DEGREE if other != slot else 0):
                if not _is_in(links, slot) and (
                    links[place] == other or not _is_used(graph, links[place])
                ):
                    links[place] = slot
            linked |= other != slot and _is_in(links, slot)
        if not linked:
            graph.lists[(forward[row * size] + 1) * DEGREE - 1] = slot


@pointer_kernel
def bridge(graph: Graph, gone: Int32Ptr, count: int) -> None:
    """Where a neighbour of an emptied slot lists it, put another of its neighbours in its place."""
    for index in range(count):
        slot = gone[index]
        own = graph.lists[slot * DEGREE :]
        for link in range(DEGREE):
            links = graph.lists[own[link] * DEGREE :]
            for place in range(DEGREE if own[link] != slot else 0):
                if links[place] == slot:
                    links[place] = own[link]
                    for third in range(DEGREE):
                        if _is_used(graph, own[third]) and not _is_in(links, own[third]):
                            links[place] = own[third]
                            break
