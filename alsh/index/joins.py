"""Self-joins: every item's neighbours, and all pairs of items within a threshold."""

import numpy as np

from alsh.index import answers
from alsh.index.data.filter import NO_FILTER, Filter
from alsh.index.state import State
from alsh.support.checks import Array, readonly


def neighbors(
    state: State, rows: Array, k: int, recall: float, threads: int
) -> tuple[Array, Array]:
    """The scores and ids of the best k other items, for each of some rows."""
    queries, only = readonly(state.table.store.read(rows)), Filter(own=state.table.ids[rows])
    return answers.best(state, queries, k, only, recall, threads)


def pairs_within(
    state: State, threshold: float, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """The ids and scores of the pairs that reach `threshold`, the smaller id first."""
    queries = readonly(state.table.store.read(slice(None)))
    offsets, scores, second = answers.within(state, queries, threshold, NO_FILTER, recall, threads)
    first = np.repeat(state.table.ids, np.diff(offsets))
    order = np.lexsort((second, first))
    order = order[first[order] < second[order]]
    return first[order], second[order], scores[order]
