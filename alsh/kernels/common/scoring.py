"""True scores. Every search ends here, so a pair scores the same whichever way it was found.

Higher is always better: squared L2 distances are negated.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.heaps import is_worse, replace_worst, sort_best_first
from alsh.kernels.common.lanes import (
    convert,
    lanes_at_least,
    load,
    load_stored,
    peek,
    prefetch,
    splat,
    total,
    trailing_zeros,
)
from alsh.kernels.jit import kernel, stage, step
from alsh.support.checks import Array

INNER_PRODUCT, COSINE, L2 = range(3)
LARGEST_VALUE = 1e16  # of a coordinate, so that no score overflows float32
# A cosine is taken in float64 where squares underflow, or where float32 could carry it past 1.
_MIN_SQUARE, _MAX_COSINE = 1e-24, 0.9999


class Items(NamedTuple):
    """What is scored. `vectors` are rows of bytes, with `itemsize` of them to a coordinate.

    So all stores have one type, and share the machine code of the search.
    """

    metric: int
    vectors: Array
    ids: Array
    itemsize: int


class Request(NamedTuple):
    """Queries, and what they may not return: scores below `floor`, and their excluded rows.

    Query i excludes the ascending `excluded[starts[i]:starts[i + 1]]`, if there are any `starts`.
    A scan takes slots there in place of rows, and may also return scores below the floor.
    """

    queries: Array
    floor: float
    starts: Array
    excluded: Array


@kernel
def all_within(values: Array, limit: float) -> bool:
    """Whether no entry of a matrix is NaN or beyond `limit` in size."""
    within = True
    for value in values.reshape(-1):
        within &= abs(value) <= np.float32(limit)
    return within


@step
def _terms(metric: int, query: Any, vector: Any, sums: Any, squares: Any) -> Any:
    if metric == L2:
        return sums - (query - vector) * (query - vector), squares
    if metric == COSINE:
        squares = squares + vector * vector
    return sums + query * vector, squares


@step
def _add_terms(items: Items, row: int, query: Array, column: int, sums: Any, dtype: Any) -> Any:
    vector = load_stored(items.vectors, row, column, 16, dtype)
    return _terms(items.metric, load(query, column, 16), vector, sums[0], sums[1])


@step
def score(items: Items, row: int, query: Array) -> np.float32:
    """The score of one row for a query from `prepare_query`."""
    if items.itemsize == 4:
        return _score(items, row, query, np.float32)
    if items.itemsize == 2:
        return _score(items, row, query, np.uint16)
    return _score(items, row, query, np.int8)


@stage
def _score(items: Items, row: int, query: Array, dtype: Any) -> np.float32:
    sums = splat(np.float32(0), 16), splat(np.float32(0), 16)
    for column in range(0, len(query) - 15, 16):
        sums = _add_terms(items, row, query, column, sums, dtype)
    return _finish(items, row, query, sums, dtype)


@step
def score_four(items: Items, rows: Array, query: Array, scores: Array) -> None:
    """`score` for four rows. Read side by side, they come from memory half as fast again."""
    if items.itemsize == 4:
        _score_four(items, rows, query, scores, np.float32)
    elif items.itemsize == 2:
        _score_four(items, rows, query, scores, np.uint16)
    else:
        _score_four(items, rows, query, scores, np.int8)


@stage
def _score_four(items: Items, rows: Array, query: Array, scores: Array, dtype: Any) -> None:
    a = b = c = d = splat(np.float32(0), 16), splat(np.float32(0), 16)
    first, second, third, fourth = rows[0], rows[1], rows[2], rows[3]
    for column in range(0, len(query) - 15, 16):
        a, b = (
            _add_terms(items, first, query, column, a, dtype),
            _add_terms(items, second, query, column, b, dtype),
        )
        c, d = (
            _add_terms(items, third, query, column, c, dtype),
            _add_terms(items, fourth, query, column, d, dtype),
        )
    scores[0], scores[1] = (
        _finish(items, first, query, a, dtype),
        _finish(items, second, query, b, dtype),
    )
    scores[2], scores[3] = (
        _finish(items, third, query, c, dtype),
        _finish(items, fourth, query, d, dtype),
    )


@step
def fetch_row(items: Items, row: int) -> None:
    """Ask for a row's first lines. The processor fetches the rest by itself."""
    start = row * items.vectors.shape[1]
    prefetch(items.vectors, start, 1)
    prefetch(items.vectors, start + 64, 1)
    prefetch(items.ids, row, 1)


@step
def _finish(items: Items, row: int, query: Array, sums: Any, dtype: Any) -> np.float32:
    """A score from the sums over the whole groups of 16 columns."""
    value, square = total(sums[0]), total(sums[1]) if items.metric == COSINE else np.float32(0)
    if len(query) % 16 or items.metric == COSINE:
        return _finish_rest(items, row, query, value, square, dtype)
    return value


@stage
def _finish_rest(
    items: Items, row: int, query: Array, value: np.float32, square: np.float32, dtype: Any
) -> np.float32:
    dimensions, metric = len(query), items.metric
    column = dimensions - dimensions % 16
    few = few_squares = splat(np.float32(0), 4)
    while column + 4 <= dimensions:
        part = load_stored(items.vectors, row, column, 4, dtype)
        few, few_squares = _terms(metric, load(query, column, 4), part, few, few_squares)
        column += 4
    last = last_squares = splat(np.float32(0), 1)
    while column < dimensions:
        one = load_stored(items.vectors, row, column, 1, dtype)
        last, last_squares = _terms(metric, load(query, column, 1), one, last, last_squares)
        column += 1
    value += total(few) + total(last)
    if metric != COSINE:
        return value
    square += total(few_squares) + total(last_squares)
    cosine = value / np.sqrt(square)
    plain = square > _MIN_SQUARE and abs(cosine) < _MAX_COSINE
    return cosine if plain else _careful_cosine(items, row, query, dtype)


@step
def _careful_cosine(items: Items, row: int, query: Array, dtype: Any) -> np.float32:
    """The cosine in float64, so that it is 1 for equal vectors and never more. Zeros score 0."""
    value = square = own = 0.0
    for column in range(len(query)):
        entry = np.float64(total(load_stored(items.vectors, row, column, 1, dtype)))
        value, square = value + entry * query[column], square + entry**2
        own += np.float64(query[column]) ** 2
    return np.float32(value / np.sqrt(square * own) if square * own > 0 else 0.0)


@step
def _length(vectors: Array, row: int) -> float:
    dimensions = vectors.shape[1]
    sums = splat(0.0, 16)
    for column in range(0, dimensions - 15, 16):
        values = convert(load(vectors, row * dimensions + column, 16), np.float64)
        sums = sums + values * values
    square = total(sums)
    for column in range(dimensions - dimensions % 16, dimensions):
        square += np.float64(vectors[row, column]) ** 2
    return np.sqrt(square)


@step
def prepare_query(metric: int, queries: Array, number: int, query: Array) -> None:
    """Copy a query out, at unit length if the metric is cosine."""
    factor = 1.0
    if metric == COSINE:
        length = _length(queries, number)
        factor = 1 / length if length > 0 else 0.0
    for column in range(len(query)):
        query[column] = queries[number, column] * factor


@step
def exclusions_from(request: Any, number: int, row: int) -> tuple[int, int]:
    """The span of `excluded` that holds a query's exclusions from `row` on."""
    if len(request.starts) == 0:
        return 0, 0
    low, stop = request.starts[number], request.starts[number + 1]
    high = stop
    while low < high:
        middle = (low + high) >> 1
        if peek(request.excluded, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low, stop


@step
def to_callers_units(metric: int, scores: Array) -> None:
    if metric == L2:
        for place in range(len(scores)):
            scores[place] = abs(scores[place])


@kernel
def finish_rankings(metric: int, scores: Array, ids: Array) -> None:
    """Sort each query's heap of results, and put its scores in the caller's units."""
    for number in range(len(scores)):
        sort_best_first(scores[number], ids[number])
        to_callers_units(metric, scores[number])


@kernel
def widen(metric: int, vectors: Array, are_queries: bool) -> Array:
    """Rows with three more columns, such that a float32 product of a query's and an item's is never
    below their `score`, in whatever order its terms are added. Rows of zeros fill up to 16."""
    count, dimensions = vectors.shape
    slack = 4 * (dimensions + 4) * np.finfo(np.float32).eps
    wide = np.zeros(((count + 15) // 16 * 16, dimensions + 3), np.float32)
    for row in range(count):
        prepare_query(metric, vectors, row, wide[row, :dimensions])
        length = 1.0 if metric == COSINE else _length(vectors, row)
        constant = 1e-37 + (slack - 1) * length**2 * (metric == L2)
        wide[row, dimensions] = length * np.sqrt(slack)
        wide[row, dimensions + 1 + are_queries], wide[row, dimensions + 2 - are_queries] = (
            constant,
            1.0,
        )
        if metric == L2 and are_queries:
            for column in range(dimensions):
                wide[row, column] *= 2
    return wide


@kernel
def offer_rows(
    items: Items,
    rows: Array,
    request: Request,
    ceilings: Array,
    scores: Array,
    ids: Array,
) -> None:
    """Score `rows` for each query, into its heap of results.

    `ceilings` is empty, or has an upper bound on each query's score for each of the rows; its
    width is a multiple of 16. Rows that it rules out are not read.
    """
    query = np.empty(request.queries.shape[1], np.float32)
    for number in range(len(request.queries)):
        prepare_query(items.metric, request.queries, number, query)
        kept, labels = scores[number], ids[number]
        for start in range(0, len(rows), 16):
            passed = (1 << min(16, len(rows) - start)) - 1
            if len(ceilings):
                bounds = load(ceilings, number * ceilings.shape[1] + start, 16)
                passed &= lanes_at_least(bounds, splat(max(kept[0], np.float32(request.floor)), 16))
            while passed:
                row = rows[start + trailing_zeros(passed)]
                passed &= passed - 1
                first, stop = exclusions_from(request, number, row)
                if first < stop and request.excluded[first] == row:
                    continue
                value, label = score(items, row, query), items.ids[row]
                if value >= request.floor and is_worse(kept[0], labels[0], value, label):
                    replace_worst(kept, labels, len(kept), value, label)


@kernel
def merge_rows(
    metric: int,
    vectors: Array,
    labels: Array,
    itemsize: int,
    rows: Array,
    query: Array,
    scores: Array,
    ids: Array,
) -> bool:
    """Score `rows` into one query's finished ranking, which has none of them yet.

    The first four arguments are `Items`, which take longer to pass as one. It returns False,
    and does nothing, if the query has a value out of range.
    """
    within = True
    for value in query:
        within &= abs(value) <= np.float32(LARGEST_VALUE)
    if not within:
        return False
    items, prepared = Items(metric, vectors, labels, itemsize), np.empty(len(query), np.float32)
    prepare_query(metric, query.reshape(1, -1), 0, prepared)
    # From worst to best, a ranking is a heap.
    kept, named = scores[::-1] * np.float32(-1 if metric == L2 else 1), ids[::-1].copy()
    four, values = np.empty(4, np.int64), np.empty(4, np.float32)
    for start in range(0, len(rows), 4):
        for place in range(4):
            four[place] = rows[min(start + place, len(rows) - 1)]
            fetch_row(items, rows[min(start + place + 8, len(rows) - 1)])
        score_four(items, four, prepared, values)
        for place in range(min(4, len(rows) - start)):
            if is_worse(kept[0], named[0], values[place], labels[four[place]]):
                replace_worst(kept, named, len(kept), values[place], labels[four[place]])
    sort_best_first(kept, named)
    to_callers_units(metric, kept)
    for place in range(len(scores)):
        scores[place], ids[place] = kept[place], named[place]
    return True
