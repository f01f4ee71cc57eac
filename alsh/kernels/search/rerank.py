"""From a shortlist to true scores."""

from typing import Any

import numpy as np

from alsh.kernels.common.heaps import is_worse
from alsh.kernels.common.lanes import peek
from alsh.kernels.common.scoring import Items, fetch_row, score_four
from alsh.kernels.jit import stage, step
from alsh.kernels.search.routing import select
from alsh.kernels.search.shortlist import Shortlist
from alsh.support.checks import Array

_AHEAD = 8  # rows that are on their way from memory


@step
def insert_result(scores: Array, ids: Array, state: Any, value: np.float32, label: int) -> None:
    """Add a result to a query's ranking, unless it is there: a walk may find an item again.

    Results come nearly in order, so few have to move.
    """
    place = found = int(state.found)
    while place > 0 and is_worse(peek(scores, place - 1), peek(ids, place - 1), value, label):
        place -= 1
    if place == len(scores) or (place > 0 and peek(ids, place - 1) == label):
        return
    for moved in range(min(found, len(scores) - 1), place, -1):
        scores[np.uint32(moved)], ids[np.uint32(moved)] = (
            peek(scores, moved - 1),
            peek(ids, moved - 1),
        )
    scores[place], ids[place] = value, label
    state.found, state.taken = min(found + 1, len(scores)), state.taken + 1


@stage
def rerank(
    items: Items,
    rows: Array,
    query: Array,
    state: Any,
    shortlist: Shortlist,
    scratch: tuple[Array, Array],
    results: tuple[Array, Array],
) -> None:
    """Empty the shortlist into the (scores, ids) so far.

    An entry is scored if its ceiling reaches the k-th best true score. `rows` has each slot's row.
    Without vectors, ceilings stand in for true scores.
    """
    (order, sorting), (scores, ids) = scratch, results
    shift, factor = state.shift, state.factor
    ceilings, places = shortlist.ceilings, shortlist.slots
    for entry in range(state.size):
        places[entry] = peek(rows, places[entry])
    count = select(ceilings, state.size, state.threshold, order, sorting)
    stored, last = len(items.vectors) > 0, len(scores) - 1
    waiting, values, bounds = sorting[:4], shortlist.floors[:4], shortlist.floors[4:8]
    fetched = index = 0
    while index < count:
        while fetched < min(count, index + _AHEAD):
            fetch_row(items, peek(places, peek(order, fetched)))
            fetched += 1
        taken = 0
        while taken < 4 and index < count:
            entry = peek(order, index)
            waiting[taken], values[taken] = (
                peek(places, entry),
                shift + factor * peek(ceilings, entry),
            )
            taken += values[taken] >= peek(scores, last)
            index += 1
        for place in range(4):
            bounds[place] = values[place]
        if stored and taken:
            for spare in range(1, 4):
                waiting[spare] = waiting[spare if spare < taken else 0]
            score_four(items, waiting, query, values)
            state.rows += taken
        for place in range(taken):
            if values[place] >= peek(scores, last):
                state.underrated += values[place] > bounds[place]
                insert_result(scores, ids, state, values[place], peek(items.ids, waiting[place]))
    state.size = 0
