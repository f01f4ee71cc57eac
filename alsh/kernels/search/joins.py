"""The kernels of a self-join, in which every query is an item."""

import numpy as np

from alsh.kernels.common.heaps import is_worse, replace_worst
from alsh.kernels.common.lanes import peek
from alsh.kernels.common.scoring import Items, prepare_query, score_four
from alsh.kernels.jit import kernel
from alsh.support.checks import Array

Lists = tuple[Array, Array]  # (starts, rows): list i is the int32 `rows[starts[i]:starts[i + 1]]`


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
