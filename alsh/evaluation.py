"""Measure a search: exact answers, recall that allows for ties, and timers."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from alsh.support.checks import Array, as_array, as_integer
from alsh.support.metrics import TIE, ExactSearch, true_scores


@dataclass(frozen=True)
class Workload:
    """Items, test queries, a separate sample of queries, and perhaps the tests' best items."""

    name: str
    items: Array
    queries: Array
    sample: Array | None = None
    metric: str = "ip"
    neighbors: Array | None = None


class Truth:
    """The right answers to a workload's first `count` queries, down to rank `depth`.

    `neighbors` and `scores` have one row a query, best first. The workload's own neighbours are
    used where they go deep enough; otherwise they are found by exact search.
    """

    def __init__(
        self, workload: Workload, depth: int, count: int | None = None, threads: int | None = None
    ) -> None:
        self.workload = workload
        self.queries = workload.queries[:count]
        depth = min(as_integer(depth, "k"), len(workload.items))
        # Ten spare candidates let float64 settle what float32 left in doubt.
        if workload.neighbors is not None and workload.neighbors.shape[1] >= depth:
            rows = workload.neighbors[:count, : depth + 10]
        else:
            exact = ExactSearch(workload.items, workload.metric)
            rows = exact.search(self.queries, depth + 10, threads=threads)
        scores = true_scores(workload.items, self.queries, rows, workload.metric)
        order = np.lexsort((rows, -scores))[:, :depth]
        self.neighbors = np.take_along_axis(rows, order, axis=1)
        self.scores = np.take_along_axis(scores, order, axis=1)

    def recall(self, found: Any) -> float:
        """The share of the true top k in `found`, which has k row numbers for each query.

        An item counts once, if its true score reaches or ties the k-th best.
        """
        found = as_array(found, "found")
        k = min(found.shape[-1], len(self.workload.items))
        if found.ndim != 2 or len(found) != len(self.queries) or k > self.scores.shape[1]:
            raise ValueError(
                f"found has shape {found.shape}; expected {len(self.queries)} rows of at most "
                f"{self.scores.shape[1]} ids"
            )
        rows = np.sort(found.astype(np.int64), axis=1)
        # Each query's rows get a range of numbers to themselves, so that one lookup serves all.
        count = len(self.workload.items)
        starts = (count + 2) * np.arange(len(rows))[:, None]
        hits = np.isin(rows.clip(-1, count) + starts, self.neighbors[:, :k] + starts)
        query, place = np.nonzero(~hits)
        scores = true_scores(
            self.workload.items, self.queries[query], rows[query, place, None], self.workload.metric
        )
        last = self.scores[query, k - 1]
        hits[query, place] = scores[:, 0] >= last - TIE * np.abs(last)
        hits[:, 1:] &= rows[:, 1:] != rows[:, :-1]
        return float(hits.sum() / (k * len(found)))


def timed(
    call: Callable[[], Any], clock: Callable[[], float] = time.perf_counter
) -> tuple[Any, float]:
    """The pair of what `call()` returns and the seconds it takes."""
    start = clock()
    result = call()
    return result, clock() - start


def best_time(
    call: Callable[[], Any], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The seconds that the quickest of `repeats` calls takes. Warm it up first."""
    return min(timed(call, clock)[1] for _ in range(repeats))


def latencies(call: Callable[[Array], Any], queries: Array) -> Array:
    """The seconds that `call` takes on each query alone."""
    seconds = np.empty(len(queries))
    for row, query in enumerate(queries):
        start = time.perf_counter()
        call(query)
        seconds[row] = time.perf_counter() - start
    return seconds
