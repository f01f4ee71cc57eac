"""Measure a search: exact answers, recall that allows for ties, and timers."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from alsh.support.checks import METRICS, Array, as_array, as_choice, as_integer, as_matrix
from alsh.support.threads import map_spans, serial_blas, thread_count

# Scores this close, relative to their size, are the same number to a float32 search.
TIE = 1e-6

_QUERY_SPAN = 256
_TILE = 1024


@dataclass(frozen=True)
class Workload:
    """Items, test queries, a separate sample of queries, and perhaps the tests' best items."""

    name: str
    items: Array
    queries: Array
    sample: Array | None = None
    metric: str = "ip"
    neighbors: Array | None = None


def unit_rows(vectors: Array) -> Array:
    """`vectors` with each row scaled to length 1. Rows of zeros stay as they are."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(vectors.dtype)[:, None]


class ExactSearch:
    """Brute force as fast as NumPy goes: tiled float32 BLAS products, and little selection."""

    def __init__(self, items: Any, metric: str = "ip") -> None:
        self._items = as_matrix(items, "items")
        self._centre = None
        if as_choice(metric, "metric", METRICS) == "cosine":
            self._items = unit_rows(self._items)
        elif metric == "l2":
            # The nearest x has the largest q·x − |x|²/2. Centring keeps the digits that decide.
            self._centre = self._items.mean(axis=0, dtype=np.float64).astype(np.float32)
            self._items = self._items - self._centre
            self._offsets = np.einsum("ij,ij->i", self._items, self._items) / 2

    def search(self, queries: Any, k: int, *, threads: int | None = None) -> Array:
        """Each query's best `min(k, len(items))` row numbers, best first."""
        queries = as_matrix(queries, "queries", width=self._items.shape[1])
        k = min(as_integer(k, "k"), len(self._items))
        if self._centre is not None:
            queries = queries - self._centre
        threads = thread_count(threads)
        span = min(_QUERY_SPAN, -(-len(queries) // threads))
        with serial_blas():
            parts = map_spans(lambda a, b: self._top(queries[a:b], k), len(queries), span, threads)
        return np.concatenate(parts)

    def _scores(self, queries: Array, start: int, stop: int) -> Array:
        scores = queries @ self._items[start:stop].T
        if self._centre is not None:
            scores -= self._offsets[start:stop]
        return scores

    def _top(self, queries: Array, k: int) -> Array:
        """Tiles stay in cache, and only scores above a query's k-th so far are ever sorted."""
        count = len(self._items)
        first = self._scores(queries, 0, max(_TILE, k))
        rows = np.argpartition(first, -k, axis=1)[:, -k:]
        scores = np.take_along_axis(first, rows, axis=1)
        floor = scores.min(axis=1, keepdims=True)
        waiting: list[tuple[Array, Array, Array]] = []
        for start in range(first.shape[1], count, _TILE):
            tile = self._scores(queries, start, start + _TILE)
            query, column = np.divmod(np.flatnonzero(tile > floor), tile.shape[1])
            waiting.append((query, tile[query, column], start + column))
            if sum(len(part[0]) for part in waiting) > rows.size:
                scores, rows = _merged(scores, rows, waiting)
                floor, waiting = scores[:, -1:], []
        return _merged(scores, rows, waiting)[1]


def _merged(
    scores: Array, rows: Array, waiting: list[tuple[Array, Array, Array]]
) -> tuple[Array, Array]:
    """Each query's best scores and rows, in order, with (query, score, row) candidates added."""
    count, k = rows.shape
    held = (np.repeat(np.arange(count), k), scores.ravel(), rows.ravel())
    query, score, row = map(np.concatenate, zip(held, *waiting, strict=True))
    order = np.argsort(-score)
    order = order[np.argsort(query[order].astype(np.int16), kind="stable")]  # a radix sort
    best = order[np.searchsorted(query[order], np.arange(count))[:, None] + np.arange(k)]
    return score[best], row[best]


def true_scores(items: Array, queries: Array, rows: Array, metric: str) -> Array:
    """Each query's float64 scores for its `rows` of the items. Larger is better, so `l2` gives
    negated squared distances, and a row number that names no item gives −∞."""
    present = (rows >= 0) & (rows < len(items))
    scores = np.empty(rows.shape)
    step = max(1, (1 << 18) // (rows.shape[1] * items.shape[1]))
    for start in range(0, len(rows), step):
        span = slice(start, start + step)
        found = items[np.where(present[span], rows[span], 0)].astype(np.float64)
        asked = queries[span].astype(np.float64)
        if metric == "l2":
            found -= asked[:, None]
            scores[span] = -np.einsum("qkd,qkd->qk", found, found)
            continue
        if metric == "cosine":
            asked = unit_rows(asked)
            found = unit_rows(found.reshape(-1, items.shape[1])).reshape(found.shape)
        scores[span] = np.einsum("qkd,qd->qk", found, asked)
    return np.where(present, scores, -np.inf)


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
        hits = np.zeros(rows.shape, bool)
        for rank in range(k):
            hits |= rows == self.neighbors[:, rank, None]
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
