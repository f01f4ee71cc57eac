"""The kernels of a self-join, in which every query is an item."""

import numpy as np

from alsh.kernels.common.beam import BEAM_SPARE, Beam, clear_beam, enter_beam
from alsh.kernels.common.heaps import is_worse, replace_worst
from alsh.kernels.common.lanes import peek
from alsh.kernels.common.scoring import Items, prepare_query, score_four
from alsh.kernels.common.sketches import DEGREE, Sketches, fetch_sketch, four_products, pad_slots
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

Lists = tuple[Array, Array]  # (starts, rows): list i is the int32 `rows[starts[i]:starts[i + 1]]`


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
def walk_from(sketches: Sketches, squares: Array, slots: Array, width: int, kept: int) -> Array:
    """For each of `slots`, the `kept` nearest others that a walk from it meets, nearest first.

    A walk follows the lists of its best `width`. `squares` has each sketch's squared length. A row
    that is not full is filled up with its own slot.
    """
    size, found = max(width, kept), np.empty((len(slots), kept), np.int32)
    beam = Beam(np.empty(size + BEAM_SPARE, np.float32), np.empty(size + BEAM_SPARE, np.int32))
    pairs = np.empty(sketches.values.shape[1] // 2, np.int32)
    fresh, stamps = np.empty(DEGREE + 8, np.int32), np.full(len(sketches.lists), -1, np.int32)
    for number in range(len(slots)):
        own, query = slots[number], pairs.view(np.int16)
        for column in range(len(query)):
            query[column] = sketches.values[own, column]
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
def transpose(candidates: Array) -> Lists:
    """For each row, the other rows that have it, ascending. Every entry is the number of a row."""
    starts = np.zeros(len(candidates) + 2, np.int64)
    for row in range(len(candidates)):
        for other in candidates[row]:
            starts[other + 2] += other != row
    for row in range(len(candidates)):
        starts[row + 2] += starts[row + 1]
    listers = np.empty(starts[-1], np.int32)
    for row in range(len(candidates)):
        for other in candidates[row]:
            if other != row:
                listers[starts[other + 1]] = row
                starts[other + 1] += 1
    return starts[:-1], listers


@kernel
def join_lists(own: Array, candidates: Array, listed: Lists, limit: int) -> Lists:
    """For each i, the distinct rows of `candidates[i]` and of list i of `listed`, but for `own[i]`.

    All rows are under `limit`.
    """
    (firsts, listers), width, count = listed, candidates.shape[1], 0
    starts, marks = np.zeros(len(own) + 1, np.int64), np.zeros(limit // 64 + 1, np.int64)
    rows = np.empty(candidates.size + firsts[len(own)] - firsts[0] + 1, np.int32)
    for number in range(len(own)):
        marks[own[number] >> 6] = 1 << (own[number] & 63)
        for place in range(-width, firsts[number + 1] - firsts[number]):
            row = (
                candidates[number, width + place] if place < 0 else listers[firsts[number] + place]
            )
            rows[np.uint32(count)] = row
            count += peek(marks, row >> 6) >> (row & 63) & 1 == 0
            marks[np.uint32(row >> 6)] |= 1 << (row & 63)
        starts[number + 1], marks[own[number] >> 6] = count, 0
        for index in range(starts[number], count):
            marks[np.uint32(peek(rows, index) >> 6)] = 0
    return starts, rows[:count]


@kernel
def score_lists(items: Items, queries: Array, lists: Lists, floor: float) -> Array:
    """The score of each row of list i for query i, in the order of the rows.

    A list is scored in fours. After a four that is all under `floor`, the rest of it gets -inf.
    """
    starts, rows = lists
    scores, query = np.empty(len(rows), np.float32), np.empty(queries.shape[1], np.float32)
    four, values = np.empty(4, np.int32), np.empty(4, np.float32)
    for number in range(len(queries)):
        stop, promising = starts[number + 1], True
        if starts[number] < stop:
            prepare_query(items.metric, queries, number, query)
        for first in range(starts[number], stop, 4):
            for index in range(4):
                four[index], values[index] = peek(rows, min(first + index, stop - 1)), -np.inf
            if promising:
                score_four(items, four, query, values)
            promising = False
            for index in range(min(4, stop - first)):
                scores[first + index] = values[index]
                promising |= values[index] >= floor
    return scores


@kernel
def offer_lists(lists: Lists, values: Array, labels: Array, scores: Array, ids: Array) -> None:
    """Offer the rows of list i, with their `values`, to the heap `scores[i]` and `ids[i]`."""
    starts, rows = lists
    for number in range(len(scores)):
        kept, named = scores[number], ids[number]
        for index in range(starts[number], starts[number + 1]):
            if values[index] >= kept[0]:
                label = labels[rows[index]]
                if is_worse(kept[0], named[0], values[index], label):
                    replace_worst(kept, named, len(kept), values[index], label)
