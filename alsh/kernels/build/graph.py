"""Making sketches, and making and mending the neighbour lists among them.

Items are neighbours by the Euclidean distance between their sketches. A list that is not full is
filled up with its own slot.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.beam import BEAM_SPARE, Beam, clear_beam, enter_beam
from alsh.kernels.common.lanes import peek
from alsh.kernels.common.sketches import (
    DEGREE,
    Sketches,
    fetch_list,
    fetch_sketch,
    four_products,
    pad_slots,
)
from alsh.kernels.jit import kernel, stage, step
from alsh.support.checks import Array

_LINKED_AT_ONCE = 4  # of one slot's neighbours, before the next slot has its turn at the room


@kernel
def sketch_places(places: Array, dimensions: int, values: Array, factors: Array) -> None:
    """Round the first `dimensions` of each place into `values`, which are zero, and `factors`."""
    for row in range(len(places)):
        place, sketch = places[row], values[row]
        sizes, peak = place.view(np.int32), np.int32(0)
        for column in range(dimensions):  # floats of one sign are ordered as their bits are
            peak = max(peak, np.int32(sizes[column] & 0x7FFFFFFF))
        unit = max(np.int32(peak).view(np.float32), np.float32(1e-30)) / np.float32(127)
        inverse = np.float32(1) / unit
        for column in range(dimensions):
            sketch[column] = np.int32(np.rint(place[column] * inverse))
        factors[row, 0] = unit
        factors[row, 1] = place[dimensions] if len(place) > dimensions else 0


@kernel
def squared_lengths(sketches: Sketches, slots: Array) -> Array:
    """Those of some sketches, or NaN for an empty slot."""
    squares = np.empty(len(slots), np.float32)
    for index in range(len(slots)):
        squares[index] = _square(sketches, slots[index])
    return squares


@step
def _square(sketches: Sketches, slot: int) -> np.float32:
    sketch, whole = sketches.values[slot], np.int32(0)
    for column in range(len(sketch)):
        whole = np.int32(whole + np.int32(sketch[column]) * np.int32(sketch[column]))
    return np.float32(whole) * sketches.factors[slot, 0] ** 2


@step
def _widen(sketches: Sketches, slot: int, pairs: Array) -> None:
    sketch, whole = sketches.values[slot], pairs.view(np.int16)
    for column in range(len(sketch)):
        whole[column] = sketch[column]


@stage
def _products(
    sketches: Sketches, slot: int, pairs: Array, others: Array, count: int, products: Array
) -> None:
    """Twice the products of a slot, whose sketch is in `pairs`, with `count` others."""
    if count:
        pad_slots(others, count)
    twice = np.float32(2) * sketches.factors[slot, 0]
    for first in range(0, count, 4):
        sums = four_products(sketches.values, pairs, others, first)
        for index in range(4):
            unit = peek(sketches.factors, 2 * peek(others, first + index))
            products[np.uint32(first + index)] = twice * unit * sums[index]


@step
def _unseen_links(sketches: Sketches, slot: int, stamps: Array, stamp: int, fresh: Array) -> int:
    """Put those of a slot's list that lack the stamp into `fresh`, stamp them and count them."""
    count = 0
    for link in range(slot * DEGREE, (slot + 1) * DEGREE):
        other = np.uint32(peek(sketches.lists, link))
        fresh[np.uint32(count)] = other
        count += stamps[other] != stamp
        stamps[other] = stamp
    for index in range(count):
        fetch_sketch(sketches, peek(fresh, index))
    if count:
        pad_slots(fresh, count)
    return count


@kernel
def nearest_slots(sketches: Sketches, squares: Array, slots: Array, width: int, kept: int) -> Array:
    """For each of `slots`, the `kept` nearest others that a walk from it meets, nearest first.

    A walk follows the lists of its best `width`. `squares` has each sketch's squared length. A row
    that is not full is filled up with its own slot.
    """
    size, found = max(width, kept), np.empty((len(slots), kept), np.int32)
    beam = Beam(np.empty(size + BEAM_SPARE, np.float32), np.empty(size + BEAM_SPARE, np.int32))
    pairs = np.empty(sketches.values.shape[1] // 2, np.int32)
    fresh, stamps = np.empty(DEGREE + 8, np.int32), np.full(len(sketches.lists), -1, np.int32)
    for number in range(len(slots)):
        own = slots[number]
        _widen(sketches, own, pairs)
        clear_beam(beam, size)
        stamps[own], slot, place, twice = number, own, 0, np.float32(2) * sketches.factors[own, 0]
        while slot >= 0:
            count = _unseen_links(sketches, slot, stamps, number, fresh)
            for first in range(0, count, 4):
                products = four_products(sketches.values, pairs, fresh, first)
                for index in range(min(4, count - first)):
                    other = peek(fresh, first + index)
                    product = twice * peek(sketches.factors, 2 * other) * products[index]
                    nearness = product - peek(squares, other)  # NaN for an empty slot
                    if nearness > peek(beam.scores, size - 1):
                        fetch_list(sketches, other)
                        place = min(place, enter_beam(beam, size, nearness, other))
            while place < width and beam.slots[place] < 0:
                place += 1
            slot = beam.slots[place] if place < width else -1
            if slot >= 0:
                beam.slots[place] = ~slot
        for place in range(kept):
            slot = max(beam.slots[place], ~beam.slots[place])
            found[number, place] = slot if beam.scores[place] > -np.inf else own
    return found


@kernel
def prune(sketches: Sketches, slots: Array, candidates: Array, most: int, relax: float) -> Array:
    """A list for each of `slots`, of at `most` so many of its row of `candidates`.

    They are taken nearest first. One is left out if a neighbour that was taken is nearer to it
    than the slot is, by the factor `relax` in squared distance: a walk gets there through that one.
    """
    size = candidates.shape[1]
    lists, pairs = (
        np.empty((len(slots), most), np.int32),
        np.empty(sketches.values.shape[1] // 2, np.int32),
    )
    beam = Beam(np.empty(size + BEAM_SPARE, np.float32), np.empty(size + BEAM_SPARE, np.int32))
    left, products = np.empty(size + 8, np.int32), np.empty(size + 8, np.float32)
    squares, limits = np.empty(size, np.float32), np.empty(size, np.float32)
    for row in range(len(slots)):
        own = slots[row]
        _order(sketches, own, candidates[row], (pairs, left, products, squares), beam)
        count = taken = 0
        square = _square(sketches, own)
        while count < size and beam.scores[count] > -np.inf:
            count += 1
        for index in range(count):
            left[index], products[index] = (
                candidates[row, beam.slots[index]],
                squares[beam.slots[index]],
            )
            limits[index] = (square - beam.scores[index]) / relax
        for index in range(count):
            squares[index] = products[index]
        while count and taken < most:
            slot, square, kept = left[0], squares[0], 0
            lists[row, taken] = slot
            taken += 1
            _widen(sketches, slot, pairs)
            _products(sketches, slot, pairs, left, count, products)
            for index in range(1, count):
                stays = (square + squares[index] - products[index] >= limits[index]) & (
                    left[index] != slot
                )
                left[kept], squares[kept], limits[kept] = left[index], squares[index], limits[index]
                kept += stays
            count = kept
        for place in range(taken, most):
            lists[row, place] = own
    return lists


@step
def _order(sketches: Sketches, own: int, candidates: Array, scratch: Any, beam: Beam) -> None:
    """Fill the beam with the places of the candidates that are other items, nearest first."""
    pairs, slots, products, squares = scratch
    size = len(candidates)
    for index in range(size):
        slots[index] = candidates[index]
        fetch_sketch(sketches, slots[index])
    _widen(sketches, own, pairs)
    _products(sketches, own, pairs, slots, size, products)
    clear_beam(beam, size)
    count = 0
    for index in range(size):
        if slots[index] != own:
            squares[index] = _square(sketches, slots[index])
            if products[index] - squares[index] > -np.inf:
                count += 1
                enter_beam(beam, count, products[index] - squares[index], index)


@step
def _link(sketches: Sketches, slot: int, other: int) -> bool:
    """Put `other` in a vacant place of a slot's list. Returns whether it is there afterwards."""
    vacant = -1
    for place in range(DEGREE - 1, -1, -1):
        listed = sketches.lists[slot, place]
        if listed == other:
            return True
        if listed == slot or np.isnan(sketches.factors[listed, 0]):
            vacant = place
    if vacant >= 0:
        sketches.lists[slot, vacant] = other
    return vacant >= 0


@step
def _link_back(near: Array, lists: Array, sizes: Array, listed: Array, wanted: int) -> None:
    """Enter each slot in the lists of those `near` it, nearest first, until it is in `wanted`."""
    for first in range(0, near.shape[1], _LINKED_AT_ONCE):
        for slot in range(len(near)):
            for other in near[slot, first : first + _LINKED_AT_ONCE]:
                if listed[slot] < wanted and other != slot and sizes[other] < DEGREE:
                    there = False
                    for place in range(DEGREE):
                        there |= peek(lists, other * DEGREE + place) == slot
                    if not there:
                        lists[other, sizes[other]] = slot
                        sizes[other], listed[slot] = sizes[other] + 1, listed[slot] + 1


@kernel
def link_all(nearest: Array, forward: Array, links: int, inward: int, lists: Array) -> None:
    """Write `lists` that start with so many `links` of each row of `forward`, and lead back along
    them where they have room.

    An item that few lists have is hard to reach, so it also enters those of its `nearest`, until
    it is in `inward` lists.
    """
    count, forward = len(forward), forward[:, :links]
    sizes, listed = np.zeros(count, np.int32), np.zeros(count, np.int32)
    for slot in range(count):
        lists[slot] = slot
        for other in forward[slot]:
            if other != slot:
                lists[slot, sizes[slot]] = other
                sizes[slot], listed[other] = sizes[slot] + 1, listed[other] + 1
    _link_back(forward, lists, sizes, listed, count)
    _link_back(nearest, lists, sizes, listed, inward)


@kernel
def link_new(sketches: Sketches, slots: Array, forward: Array) -> None:
    """Give new slots these lists, and enter each slot in its neighbours' lists.

    If none of those has room, it takes the last place of the nearest, so that a walk can reach it.
    """
    lists, links = sketches.lists, forward.shape[1]
    for row in range(len(slots)):
        for place in range(DEGREE):
            lists[slots[row], place] = forward[row, place] if place < links else slots[row]
    for row in range(len(slots)):
        linked = False
        for other in forward[row]:
            if other != slots[row]:
                linked |= _link(sketches, other, slots[row])
        if not linked:
            lists[forward[row, 0], -1] = slots[row]


@kernel
def bridge(sketches: Sketches, gone: Array) -> None:
    """Where a neighbour of an emptied slot lists it, put another of its neighbours in its place."""
    lists, factors = sketches.lists, sketches.factors
    for slot in gone:
        for other in lists[slot]:
            for place in range(DEGREE):
                if other != slot and lists[other, place] == slot:
                    lists[other, place] = other
                    for third in lists[slot]:
                        if not (np.isnan(factors[third, 0]) or third in lists[other]):
                            lists[other, place] = third
                            break
