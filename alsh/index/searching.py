"""Searching a snapshot: each of its parts, under each of the call's filters."""

from collections.abc import Iterator

import numpy as np

from alsh.index import answers
from alsh.index.data.filter import Filter, IdFilter, Ids
from alsh.index.inputs import Filters
from alsh.index.limits import require_range_fits
from alsh.index.search.exact import merge_selected
from alsh.index.search.merging import Answers, merged, merged_lists
from alsh.index.state import State
from alsh.index.write.buffer import Snapshot
from alsh.support.checks import Array, readonly

_FLOAT32 = np.dtype(np.float32)
_CONTIGUOUS = (_FLOAT32.itemsize,)
_MERGED_AT_ONCE = 1 << 20  # results


def lone(
    snapshot: Snapshot, query: Array, k: int, recall: float, allow: Ids | None, exclude: Ids | None
) -> Answers | None:
    """The answer to one query that repeats an earlier plan, with next to nothing checked.

    It takes any array, and gives None for a call that needs checks or an error message.
    """
    state = snapshot.state
    vector = (state.table.dimensions,)
    if query.shape != vector or query.dtype is not _FLOAT32 or query.strides != _CONTIGUOUS:
        if query.shape == (1, *vector):
            found = lone(snapshot, query[0], k, recall, allow, exclude)
            return found and (found[0][None], found[1][None])
        if query.shape != vector or query.dtype.kind != "f":
            return None
        with np.errstate(over="ignore"):
            query = query.astype(_FLOAT32)
    among, hidden = state.everything, snapshot.parts[0].hidden if snapshot.batches else None
    if not (allow is None and exclude is None and hidden is None):
        among = among.under(allow, exclude, hidden)
    search = state.lone_searches.get((k, recall, among.grade))
    if search is None or k > among.eligible or (found := search(query, among)) is None:
        return None
    if snapshot.batches:
        for state, hidden in snapshot.parts[1:]:
            merge_selected(query, state.everything.under(allow, exclude, hidden), *found)
    return found


def best(
    snapshot: Snapshot, queries: Array, k: int, filters: Filters, recall: float, threads: int
) -> Answers:
    """Scores and ids of each query's best k."""
    groups, metric = [], snapshot.state.table.metric
    for numbers, only in filters:
        some, found = _some(queries, numbers), list[Answers]()
        for state, own in _parts(snapshot, only):
            depth = min(k, len(state.table)) if found else k
            found.append(answers.best(state, some, depth, own, recall, threads))
            if len(found) > 1 and sum(ids.size for _, ids in found[1:]) > _MERGED_AT_ONCE:
                found = [merged(found, metric, k)]
        groups.append(merged(found, metric, k) if len(found) > 1 else found[0])
    if len(groups) == 1:
        return groups[0]
    order = np.argsort(np.concatenate([numbers for numbers, _ in filters]))
    scores, ids = (np.concatenate(arrays)[order] for arrays in zip(*groups, strict=True))
    return scores, ids


def within(
    snapshot: Snapshot,
    queries: Array,
    threshold: float,
    filters: Filters,
    recall: float,
    threads: int,
) -> tuple[Array, Array, Array]:
    """Offsets, scores and ids of all that reach `threshold`."""
    if len(filters) == 1 and not snapshot.batches:
        return answers.within(snapshot.state, queries, threshold, filters[0][1], recall, threads)
    found: list[tuple[Array, ...]] = []
    total = 0
    for numbers, only in filters:
        some = _some(queries, numbers)
        for state, own in _parts(snapshot, only):
            offsets, scores, ids = answers.within(state, some, threshold, own, recall, threads)
            require_range_fits(total := total + len(ids), f"threshold {threshold}")
            found.append((np.repeat(numbers, np.diff(offsets)), scores, ids))
    return merged_lists(found, snapshot.state.table.metric, len(queries))


def _some(queries: Array, numbers: Array) -> Array:
    return queries if len(numbers) == len(queries) else readonly(queries[numbers])


def _parts(snapshot: Snapshot, only: Filter) -> Iterator[tuple[State, Filter]]:
    """Each part's state and filter. Where many look for the same ids, those are sorted once."""
    if len(snapshot.parts) > 2:
        allow, exclude = (IdFilter(ids) if isinstance(ids, np.ndarray) else ids for ids in only[:2])
        only = only._replace(allow=allow, exclude=exclude)
    for state, hidden in snapshot.parts:
        yield state, only if hidden is None else only._replace(hidden=hidden)
