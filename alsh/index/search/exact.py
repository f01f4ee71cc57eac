"""Exact search.

A matrix product only rules rows out, with room for its rounding. The scores come from the same
kernel as those of a scan, so they do not depend on the batch or on the BLAS.
"""

from functools import partial

import numpy as np

from alsh.index.search.requests import in_spans
from alsh.kernels.common.scoring import Items, Request, finish_rankings, offer_rows, widen
from alsh.support.checks import Array, readonly
from alsh.support.threads import checkpoint, serial_blas

_MIN_FOR_BLAS = 12
_NO_CEILINGS = np.empty((0, 0), np.float32)


def search_exactly(
    items: Items, request: Request, k: int, threads: int, rows: Array | None = None
) -> tuple[Array, Array]:
    """Scores and ids of each query's best k among `rows`, by default all."""
    count = len(request.queries)
    search = partial(_search_span, items, k, rows)
    if count < _MIN_FOR_BLAS:
        return search(request)
    spans = -(-count // (512 * threads)) * threads
    with serial_blas():
        return in_spans(search, request, max(-(-count // spans), _MIN_FOR_BLAS), threads)


def _search_span(items: Items, k: int, rows: Array | None, request: Request) -> tuple[Array, Array]:
    count, dimensions = request.queries.shape
    scores, ids = np.full((count, k), -np.inf, np.float32), np.full((count, k), -1, np.int64)
    by_blas = count >= _MIN_FOR_BLAS
    if by_blas:
        queries = widen(items.metric, request.queries, True)[:count]
    vectors = items.vectors.view(np.float16) if items.vectors.dtype == np.uint16 else items.vectors
    total = len(vectors) if rows is None else len(rows)
    step = 1024 if by_blas else 1 + (1 << 22) // dimensions
    for start in range(0, total, step):
        checkpoint()
        stop = min(start + step, total)
        some = np.arange(start, stop) if rows is None else rows[start:stop]
        ceilings = _NO_CEILINGS
        if by_blas:
            chunk = vectors[start:stop] if rows is None else vectors[some]
            chunk = readonly(chunk.astype(np.float32, copy=False))
            ceilings = queries @ widen(items.metric, chunk, False).T
        offer_rows(items, some, request, ceilings, scores, ids)
    finish_rankings(items.metric, scores, ids)
    return scores, ids
