"""Exact search.

A matrix product only rules rows out, with room for its rounding. The scores come from the same
kernel as those of a scan, so they do not depend on the batch or on the BLAS.
"""

from functools import partial

import numpy as np

from alsh.index.data.filter import Selection
from alsh.index.data.store import VectorStore
from alsh.index.search.requests import LoneSearch, in_spans
from alsh.kernels.common.scoring import (
    L2,
    Items,
    Request,
    finish_rankings,
    merge_rows,
    offer_rows,
    widen,
)
from alsh.support.checks import Array, readonly
from alsh.support.threads import checkpoint, serial_blas

_MIN_FOR_BLAS = 12  # queries; for fewer, widening the rows costs more than the product saves
_QUERY_SPAN, _ROW_SPAN = 512, 1024  # the sides of one product, which then stays in cache
_MAX_VALUES = 1 << 22  # scored in one call of the kernel, so that Ctrl-C is heard
_NO_CEILINGS = np.empty((0, 0), np.float32)


def search_exactly(
    store: VectorStore,
    labels: Array,
    request: Request,
    k: int,
    threads: int,
    rows: Array | None = None,
) -> tuple[Array, Array]:
    """Scores and ids of each query's best k among `rows`, by default all. `labels` are the ids."""
    count = len(request.queries)
    search = partial(_search_span, store, store.items(labels), k, rows)
    if count < _MIN_FOR_BLAS:
        return search(request)
    spans = -(-count // (_QUERY_SPAN * threads)) * threads
    with serial_blas():
        return in_spans(search, request, max(-(-count // spans), _MIN_FOR_BLAS), threads)


def _search_span(
    store: VectorStore, items: Items, k: int, rows: Array | None, request: Request
) -> tuple[Array, Array]:
    count, dimensions = request.queries.shape
    scores, ids = np.full((count, k), -np.inf, np.float32), np.full((count, k), -1, np.int64)
    by_blas = count >= _MIN_FOR_BLAS
    if by_blas:
        queries = widen(items.metric, request.queries, True)[:count]
    total = len(store) if rows is None else len(rows)
    step = _ROW_SPAN if by_blas else 1 + _MAX_VALUES // dimensions
    for start in range(0, total, step):
        checkpoint()
        stop = min(start + step, total)
        some = np.arange(start, stop) if rows is None else rows[start:stop]
        ceilings = _NO_CEILINGS
        if by_blas:
            chunk = readonly(store.read(slice(start, stop) if rows is None else some))
            ceilings = queries @ widen(items.metric, chunk, False).T
        offer_rows(items, some, request, ceilings, scores, ids)
    finish_rankings(items.metric, scores, ids)
    return scores, ids


def merge_selected(query: Array, among: Selection, scores: Array, ids: Array) -> bool:
    """Score a selection into the ranking of a float32 vector, unless that is out of range."""
    return merge_rows(*among.table.items, among.rows, readonly(query), scores, ids)


def lone_exactly(metric: int, dimensions: int, k: int) -> LoneSearch:
    """The exact counterpart of `Scanner.lone`."""
    scores, ids = (part[0] for part in no_results(metric, 1, k))

    def search(query: Array, among: Selection) -> tuple[Array, Array] | None:
        if among.eligible * dimensions > _MAX_VALUES:
            return None
        found = scores.copy(), ids.copy()
        return found if merge_selected(query, among, *found) else None

    return search


def no_results(metric: int, count: int, k: int) -> tuple[Array, Array]:
    """Scores and ids with every place missing."""
    worst = np.inf if metric == L2 else -np.inf
    return np.full((count, k), worst, np.float32), np.full((count, k), -1, np.int64)
