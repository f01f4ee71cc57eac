"""In a self-join, an item that finds another may also be one of that other's best."""

import numpy as np

from alsh.kernels.common.heaps import is_worse
from alsh.kernels.common.lanes import splat, store
from alsh.kernels.common.scoring import (
    L2,
    MAX_DIMENSIONS,
    Items,
    coordinates,
    prepare_query,
    score_four,
    to_callers_units,
)
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Int64Ptr, Real, on_stack, real
from alsh.kernels.jit import pointer_kernel, step
from alsh.kernels.search.exact import is_listed


@step
def _score(items: Items, query_row: int, row: int) -> Real:
    """As a search for the query gives it. From the other end, a cosine may round differently."""
    query, stored = (
        on_stack(np.float32, MAX_DIMENSIONS),
        items.vectors[query_row * items.row_bytes :],
    )
    rows, scores = on_stack(np.int32, 4), on_stack(np.float32, 4)
    for column in range(0, items.dimensions, 16):
        store(query, column, coordinates(stored, items.itemsize, column, items.dimensions - column))
    prepare_query(items.metric, items.dimensions, query, query)
    store(rows, 0, splat(np.int32(row), 4))
    score_four(items, rows, query, scores)
    return scores[0]


@pointer_kernel
def offer_back(
    items: Items,
    start: int,
    stop: int,
    k: int,
    others: Int32Ptr,
    given: FloatPtr,
    places: Int64Ptr,
    scores: FloatPtr,
    ids: Int64Ptr,
) -> None:
    """Offer each row from `start` to `stop` to the k `others` that it found, with `given` scores.

    Row i's ranking is row `places[i]` of `scores` and `ids`. All scores are in the caller's units,
    and -1 is no row.
    """
    sign = real(-1 if items.metric == L2 else 1)
    for index in range(start * k, stop * k):
        row, other = index // k, others[index]
        if other < 0:
            continue
        kept, labels, label = scores[places[other] * k :], ids[places[other] * k :], items.ids[row]
        better = is_worse(sign * kept[k - 1], labels[k - 1], sign * given[index], label)
        if better and not is_listed(labels, k, label):
            value, place = _score(items, other, row), k
            while place and is_worse(sign * kept[place - 1], labels[place - 1], value, label):
                place -= 1
                if place + 1 < k:
                    kept[place + 1], labels[place + 1] = kept[place], labels[place]
            if place < k:
                kept[place], labels[place] = to_callers_units(items.metric, value), label
