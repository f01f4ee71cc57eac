"""A call, from its filters to its merged answer: each part of an index, under each filter."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from alsh.index.data.filter import Filter, IdFilter
from alsh.index.inputs import Filters
from alsh.index.limits import max_range_results, require_range_fits
from alsh.index.search.merging import Answers, Listed, higher_is_better, merged_lists
from alsh.index.search.searcher import Searcher
from alsh.support.arrays import Vectors

# A threshold search is one for the best k. It asks for so many at first, and for so many times more
# wherever this share of them reach the threshold.
_FIRST_K, _FIRST_EXACT_K, _K_GROWTH, _FULL_SHARE = 10, 128, 6, 0.7
# It is allowed this share of the misses. Calibration lets an equal score stand in for one that is
# missed, and a search that has missed many is the likeliest to look complete.
_RANGE_MISSES = 0.5
_RESULTS_AT_ONCE = 1 << 21  # 24 MiB of scores and ids
_MAX_UNCOUNTED = 1 << 23  # results that are kept before it is known that all are within the limit


class Part(NamedTuple):
    """Some of an index's items: those of a table, but for any that a pending write has `hidden`.

    Only the first part of an index has codes.
    """

    searcher: Searcher
    hidden: IdFilter | None = None


def best(
    parts: Sequence[Part], queries: Vectors, k: int, recall: float, filters: Filters, threads: int
) -> Answers:
    """Scores and ids of the best k for each query, or for one vector."""
    if len(parts) == len(filters) == 1 and parts[0].hidden is None:
        return parts[0].searcher.best(queries, k, recall, filters[0][1], threads)
    if len(filters) > 1:
        scores, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        for one in filters:
            scores[one[0]], ids[one[0]] = best(parts, queries[one[0]], k, recall, [one], threads)
        return scores, ids
    only, found = filters[0][1], None
    if len(parts) > 2:
        only = only.prepared()
    for searcher, hidden in parts:
        own = only if hidden is None else only._replace(hidden=hidden)
        found = searcher.best(queries, k, recall, own, threads, -np.inf, found)
    assert found
    return found


def within(
    parts: Sequence[Part],
    queries: Vectors,
    threshold: float,
    recall: float,
    filters: Filters,
    threads: int,
) -> Listed:
    """Offsets, scores and ids of all that reach `threshold`."""
    metric, bound = parts[0].searcher.table.metric, f"threshold {threshold}"
    floor = float(higher_is_better(metric, np.array(threshold)))
    if parts[0].searcher.is_calibrated and parts[0].searcher.table.store.has_vectors:
        recall = 1 - _RANGE_MISSES * (1 - recall)

    def search() -> Iterator[Listed]:
        yield np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64)
        for numbers, only in filters:
            for searcher, hidden in parts:
                own = only.prepared()._replace(hidden=hidden)
                for some, scores, ids in reaching(
                    searcher, queries[numbers], floor, recall, own, threads
                ):
                    yield numbers[some], scores, ids

    risky = len(queries) * sum(len(part.searcher.table) for part in parts) > max_range_results()
    found, total = [], 0
    for listed in search():
        require_range_fits(total := total + len(listed[0]), bound)
        found.append(listed)
        if risky and total > _MAX_UNCOUNTED:
            found.clear()
    return merged_lists(found or list(search()), metric, len(queries))


def reaching(
    searcher: Searcher, queries: Vectors, floor: float, recall: float, only: Filter, threads: int
) -> Iterator[Listed]:
    """Parts that list the query, score and id of each of a table's items that reach `floor`."""
    among, waiting = searcher.resolve(only)[0], np.arange(len(queries))
    k = _FIRST_K if searcher.setting(_FIRST_K, recall, among.grade) else _FIRST_EXACT_K
    while len(waiting):
        k, unfinished = min(k, max(among.eligible, 1)), []
        for numbers in np.array_split(waiting, -(-len(waiting) // max(_RESULTS_AT_ONCE // k, 1))):
            own = only.for_queries(numbers)
            scores, ids = searcher.best(queries[numbers], k, recall, own, threads, floor)
            kept = (ids >= 0) & (higher_is_better(searcher.table.metric, scores) >= floor)
            full = (kept.sum(axis=1) >= _FULL_SHARE * k) & (k < among.eligible)
            kept[full] = False
            yield np.repeat(numbers, kept.sum(axis=1)), scores[kept], ids[kept]
            unfinished.append(numbers[full])
        waiting, k = np.concatenate(unfinished), k * _K_GROWTH
