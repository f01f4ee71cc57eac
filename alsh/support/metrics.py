"""The metrics by their definitions: true scores, and search by brute force."""

from typing import Any

import numpy as np

from alsh.support.checks import Array, as_integer, as_matrix, as_metric
from alsh.support.threads import map_spans, serial_blas, thread_count

# Scores this close, relative to their size, are the same number to a float32 search.
TIE = 1e-6
_QUERY_SPAN = 256
_TILE = 1024


def unit_rows(vectors: Array) -> Array:
    """`vectors` with each row scaled to length 1. Rows of zeros stay as they are."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(vectors.dtype)[:, None]


class ExactSearch:
    """Brute force as fast as NumPy goes: tiled float32 BLAS products, and little selection."""

    def __init__(self, items: Any, metric: str = "ip") -> None:
        self._items = as_matrix(items, "items")
        self._centre = None
        if (metric := as_metric(metric)) == "cosine":
            self._items = unit_rows(self._items)
        elif metric == "l2":
            # The nearest x has the largest q·x − |x|²/2. Centring keeps the digits that decide.
            self._centre = self._items.mean(axis=0, dtype=np.float64).astype(np.float32)
            self._items = self._items - self._centre
            self._offsets = np.einsum("ij,ij->i", self._items, self._items) / 2

    def search(self, queries: Any, k: int, *, threads: int | None = None) -> Array:
        """Each query's best `min(k, len(items))` row numbers, best first."""
        queries = as_matrix(queries, "queries", dimensions=self._items.shape[1])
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
