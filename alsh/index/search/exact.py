"""Exact search.

A matrix product only rules rows out, with room for its rounding. The scores come from the same
kernel as those of a scan, so they do not depend on the batch or on the BLAS.
"""

import numpy as np

from alsh.index.data.store import VectorStore
from alsh.index.search.exclusions import NO_EXCLUSIONS, Exclusions
from alsh.index.search.merging import Answers, OutOfRange, no_results
from alsh.kernels.common.scoring import COSINE, L2, Items
from alsh.kernels.search.exact import Listing, offer_rows
from alsh.support.arrays import Reals, Rows, Vectors
from alsh.support.checks import readonly
from alsh.support.metrics import unit_rows
from alsh.support.products import product
from alsh.support.threads import checkpoint, map_spans, serial_blas

MIN_FOR_BLAS = 8  # queries; for fewer, preparing a product costs more than it saves
MAX_LISTED_VALUES = (
    1 << 22
)  # that one query scores in one call of the kernel, so that Ctrl-C is heard
_QUERY_SPAN, _ROW_SPAN = 512, 1024  # the sides of one product, which then stays in cache
# Below these, float32 loses the digits of a square or of a product.
_MIN_SQUARE, _UNDERFLOW = 1e-24, 1e-36
_NONE = np.empty(0, np.float32)


def plain_listing(rows: Rows, floor: float = -np.inf) -> Listing:
    """Rows that are all to be scored."""
    return Listing(len(rows), rows.astype(np.int32), floor, False, *[_NONE] * 6)


def search_exactly(
    store: VectorStore,
    items: Items,
    queries: Vectors,
    k: int,
    threads: int,
    barred: Exclusions = NO_EXCLUSIONS,
    rows: Rows | None = None,
    floor: float = -np.inf,
    found: Answers | None = None,
) -> Answers:
    """Scores and ids of each query's best k among `rows` of the store, by default all, but none
    under `floor`. They are merged into what was `found` among other items, if that is given."""
    count = len(queries)
    scores, ids = found or no_results(items.metric, (count, k))

    def search(start: int, stop: int) -> None:
        own, results = barred.from_query(start), (scores[start:stop], ids[start:stop])
        _search_span(store, items, readonly(queries[start:stop]), own, rows, floor, results)

    if count < MIN_FOR_BLAS:
        map_spans(search, count, MIN_FOR_BLAS, 1)
    else:
        spans = -(-count // (_QUERY_SPAN * threads)) * threads
        with serial_blas():
            map_spans(search, count, max(-(-count // spans), MIN_FOR_BLAS), threads)
    return scores, ids


def _search_span(
    store: VectorStore,
    items: Items,
    queries: Vectors,
    barred: Exclusions,
    rows: Rows | None,
    floor: float,
    results: Answers,
) -> None:
    (count, k), total = results[0].shape, len(store) if rows is None else len(rows)
    screen = Screen(items.metric, queries) if count >= MIN_FOR_BLAS else None
    step = _ROW_SPAN if screen else 1 + MAX_LISTED_VALUES // items.dimensions
    for start in range(0, max(total, 1), step):
        checkpoint()
        stop = min(start + step, total)
        some = np.arange(start, stop) if rows is None else rows[start:stop]
        if screen:
            listing = screen.listing(
                some, store.read(slice(start, stop) if rows is None else some), floor
            )
        else:
            listing = plain_listing(some, floor)
        if not offer_rows(
            items, listing, queries, count, *barred, k, *results, start == 0, stop == total
        ):
            raise OutOfRange


class Screen:
    """Upper bounds on some queries' scores, from float32 products whose terms are added in any
    order."""

    def __init__(self, metric: int, queries: Vectors) -> None:
        self._metric, self._slack = metric, 4 * (queries.shape[1] + 4) * float(np.finfo("f4").eps)
        self._queries = (
            unit_rows(queries.astype(float)).astype("f4") if metric == COSINE else queries
        )
        squares = np.einsum("ij,ij->i", self._queries, self._queries, dtype=np.float64)
        self._lengths = np.sqrt(squares).astype(np.float32)
        self._shifts = ((self._slack - 1) * squares * (metric == L2) + _UNDERFLOW).astype(
            np.float32
        )

    def listing(self, rows: Rows, vectors: Vectors, floor: float) -> Listing:
        """These rows, whose vectors are given, with their bounds."""
        terms = np.zeros((3, len(rows) + 15), np.float32)
        gains, offsets, errors = terms[:, : len(rows)]
        with np.errstate(all="ignore"):  # a damaged mapped file may hold anything
            products = product(self._queries, vectors.T)
            squares = np.einsum("ij,ij->i", vectors, vectors)
            lengths = np.sqrt(np.maximum(squares, _MIN_SQUARE))
            gains[:], errors[:] = 1 + (self._metric == L2), self._slack * lengths
            if self._metric == COSINE:
                gains[:], errors[:], offsets[squares < _MIN_SQUARE] = 1 / lengths, self._slack, 2
            elif self._metric == L2:
                offsets[:] = (self._slack - 1) * squares
        sides: tuple[Reals, ...] = (*terms, self._lengths, self._shifts)
        return Listing(len(rows), rows.astype(np.int32), floor, True, products, *sides)
