"""The pairs of items that reach a threshold."""

import threading

import numpy as np

from alsh.index.data.filter import NO_FILTER
from alsh.index.data.table import Table
from alsh.index.limits import max_range_results
from alsh.index.search.merging import higher_is_better
from alsh.index.search.run import reaching
from alsh.index.state import State
from alsh.support.checks import Array, readonly
from alsh.support.progress import progress

_SPAN = 1024  # items whose vectors are read at a time


class _Found:
    """The pairs so far, by row. Threads may add to them at once, and a pair may come twice."""

    def __init__(self, table: Table, threshold: float) -> None:
        self.table, self.threshold = table, threshold
        self.limit = max_range_results()
        self._by_id, self._ranks = np.argsort(table.ids), np.empty(len(table), np.int64)
        self._ranks[self._by_id] = np.arange(len(table))
        self._keys, self._scores = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        self._count, self._lock = 0, threading.Lock()

    def add(self, rows: Array, others: Array, scores: Array) -> None:
        """A key has both ranks among the ids, and last whether the larger id was the query."""
        own, other = self._ranks[rows], self._ranks[others]
        keys = np.minimum(own, other) << 32 | np.maximum(own, other) << 1 | (own > other)
        with self._lock:
            self._keys.append(keys)
            self._scores.append(scores)
            self._count += int(np.count_nonzero(own < other))
        self.require_fit(self._count)

    def require_fit(self, count: float) -> None:
        if count > self.limit:
            raise ValueError(
                f"threshold {self.threshold:g} admits more than {self.limit:,} pairs; expected at "
                "most that many, to fit in memory (choose a stricter one, or use neighbors)"
            )

    def in_order(self) -> tuple[Array, Array, Array]:
        """Each pair once, by id, with its score in the caller's units. This empties the parts."""
        keys, self._keys = np.concatenate(self._keys), []
        scores, self._scores = np.concatenate(self._scores), []
        order = np.argsort(keys)
        keys, scores = keys[order] >> 1, scores[order]
        del order
        fresh, ids = np.diff(keys, prepend=-1) > 0, self.table.ids[self._by_id]
        keys, scores = keys[fresh], higher_is_better(self.table.metric, scores[fresh])
        return ids[keys >> 31], ids[keys & (1 << 31) - 1], scores + np.float32(0)  # no -0.0


def pairs_within(
    state: State, threshold: float, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """The ids and scores of the pairs that reach `threshold`, the smaller id first."""
    table, found = state.table, _Found(state.table, threshold)
    floor = float(higher_is_better(table.metric, np.array(threshold)))
    with progress(f"pairs among {len(table):,} items") as report:
        for start in range(0, len(table), _SPAN):
            report("searching", start / len(table))
            queries = readonly(table.store.read(slice(start, start + _SPAN)))
            for numbers, scores, ids in reaching(
                state.searcher, queries, floor, recall, NO_FILTER, threads
            ):
                rows, others = start + numbers, table.find(ids)
                real, scores = rows != others, higher_is_better(table.metric, scores)
                found.add(rows[real], others[real], scores[real])
    return found.in_order()
