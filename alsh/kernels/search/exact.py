"""Exact search of some rows."""

import numpy as np

from alsh.kernels.common.heaps import is_worse, replace_worst, sort_best_first
from alsh.kernels.common.lanes import lanes_at_least, load, load_first, splat, trailing_zeros
from alsh.kernels.common.scoring import (
    L2,
    MAX_DIMENSIONS,
    Items,
    fetch_row,
    prepare_query,
    score_four,
    to_callers_units,
)
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Int64Ptr, Real, Struct, on_stack, real
from alsh.kernels.jit import pointer_kernel, step


class Listing(Struct):
    """`count` rows to score. None that scores under `floor` is wanted.

    If they are `screened`, a matrix product has bounded their scores: that of query i for place j
    is at most `products[i, j] * gains[j] + offsets[j] + lengths[i] * errors[j] + shifts[i]`. The
    arrays of the places can be read to a multiple of 16.
    """

    count: int
    rows: Int32Ptr
    floor: Real
    screened: bool
    products: FloatPtr
    gains: FloatPtr
    offsets: FloatPtr
    errors: FloatPtr
    lengths: FloatPtr
    shifts: FloatPtr


@step
def _promising(listing: Listing, number: int, start: int, least: Real) -> int:
    """A bit for each of the 16 places from `start` whose score may reach `least`."""
    left = listing.count - start
    if not listing.screened:
        return (1 << min(left, 16)) - 1
    products = load_first(listing.products, number * listing.count + start, left, np.float32)
    bounds = products * load(listing.gains, start, 16) + load(listing.offsets, start, 16)
    bounds = bounds + splat(listing.lengths[number], 16) * load(listing.errors, start, 16)
    bounds = bounds + splat(listing.shifts[number], 16)
    return lanes_at_least(bounds, splat(least, 16)) & (1 << min(left, 16)) - 1


@step
def is_listed(ids: Int64Ptr, count: int, label: int) -> bool:
    """Whether `label` is among `count` ids."""
    while count and ids[count - 1] != label:
        count -= 1
    return count > 0


@pointer_kernel
def offer_rows(
    items: Items,
    listing: Listing,
    queries: FloatPtr,
    count: int,
    starts: Int64Ptr,
    each: int,
    excluded: Int64Ptr,
    k: int,
    scores: FloatPtr,
    ids: Int64Ptr,
    begins: bool,
    ends: bool,
) -> bool:
    """Score the listing for `count` queries, into k results of each. Query i bars the ids from
    `excluded[starts[each * i]]` up to the next start.

    The results are rankings in the caller's units before the call that `begins`, and after the one
    that `ends`. Between them they are heaps. Returns False if a query has a value out of range.
    """
    query = on_stack(np.float32, MAX_DIMENSIONS)
    rows, values = on_stack(np.int32, 20), on_stack(np.float32, 4)
    sign = real(-1 if items.metric == L2 else 1)
    for number in range(count):
        kept, labels = scores[number * k :], ids[number * k :]
        for place in range((k + 1) // 2 if begins else 0):  # from worst to best, it is a heap
            other = k - 1 - place
            kept[place], kept[other] = sign * kept[other], sign * kept[place]
            labels[place], labels[other] = labels[other], labels[place]
        own, vector = starts[each * number :], queries[number * items.dimensions :]
        barred, many, waiting, prepared = excluded[own[0] :], own[1] - own[0], 0, begins
        if begins and not prepare_query(items.metric, items.dimensions, vector, query):
            return False
        for start in range(0, listing.count + 16, 16):
            if start < listing.count:
                passed = _promising(listing, number, start, max(kept[0], listing.floor))
                while passed:
                    rows[waiting] = listing.rows[start + trailing_zeros(passed)]
                    fetch_row(items, rows[waiting])
                    passed, waiting = passed & (passed - 1), waiting + 1
            while waiting >= (4 if start < listing.count else 1):
                if not prepared:
                    prepare_query(items.metric, items.dimensions, vector, query)
                taken, prepared = min(waiting, 4), True
                waiting -= taken
                for place in range(taken, 4):
                    rows[place] = rows[0]
                score_four(items, rows[waiting:], query, values)
                for place in range(taken):
                    value, label = values[place], items.ids[rows[waiting + place]]
                    if (
                        value >= listing.floor
                        and is_worse(kept[0], labels[0], value, label)
                        and not is_listed(barred, many, label)
                    ):
                        replace_worst(kept, labels, k, value, label)
        if ends:
            sort_best_first(kept, labels, k)
            for place in range(k):
                kept[place] = to_callers_units(items.metric, kept[place])
    return True
