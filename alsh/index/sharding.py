"""The one internal interface on which `alsh.dask` stands. It is not public.

Shards check their arguments, hold out queries, tell copies from answers and search exactly as a
single index does, because they do so with its code. A shard never changes.
"""

import numpy as np

from alsh.index.data.filter import NO_FILTER, Filter, IdFilter
from alsh.index.data.store import STORES
from alsh.index.index import Index
from alsh.index.inputs import (
    Filters,
    as_code_options,
    as_id_filter,
    as_range_search,
    as_rows,
    as_sample,
    as_search,
    as_vectors,
    filters_of,
    refuse_positions,
)
from alsh.index.limits import MAX_DIMENSIONS, MAX_K, MAX_SEED, foresee_range, require_range_fits
from alsh.index.recall.held_out import (
    MAX_REFERENCE,
    answer,
    draw_reference,
    shuffled_sample,
    split_sample,
)
from alsh.index.search import run
from alsh.index.search.efforts import warn_unmeasured
from alsh.index.search.merging import (
    Answers,
    Listed,
    higher_is_better,
    measured_recall,
    merged,
    merged_lists,
)
from alsh.support.arrays import Flags, Ids, Vectors

__all__ = [
    "MAX_DIMENSIONS",
    "MAX_K",
    "MAX_REFERENCE",
    "MAX_SEED",
    "NO_FILTER",
    "STORES",
    "Answers",
    "Filter",
    "Filters",
    "IdFilter",
    "Index",
    "Listed",
    "as_code_options",
    "as_id_filter",
    "as_range_search",
    "as_rows",
    "as_sample",
    "as_search",
    "as_vectors",
    "build_shard",
    "filters_of",
    "foresee_range",
    "has_sample",
    "held_ids",
    "higher_is_better",
    "measured_recall",
    "merged",
    "merged_lists",
    "reference_queries",
    "refuse_positions",
    "require_range_fits",
    "search_shard",
    "search_shard_within",
    "shuffled_sample",
    "split_sample",
    "true_answers",
    "warn_unmeasured",
]


def build_shard(model: Index, vectors: Vectors, ids: Ids, held_out: Ids, threads: int) -> Index:
    """`model.build_like`, with no cell drawn around an item that is `held_out` as a query."""
    return model._build_like(vectors, ids, threads, np.flatnonzero(np.isin(ids, held_out)))


def has_sample(shard: Index) -> bool:
    return len(shard._state.settings.sample) > 0


def reference_queries(shard: Index) -> Vectors:
    """The part of its sample that the shard holds out, or else random items."""
    state = shard._state
    rng = np.random.default_rng(state.settings.seed)
    return draw_reference(state.table.store, state.settings.sample, rng)[1]


def true_answers(shard: Index, queries: Vectors, k: int, threads: int) -> tuple[Answers, Filter]:
    """The best k of held-out queries that are not their copies, and the filter that bars those."""
    table = shard._state.table
    found = answer(table.store, queries, k, threads)
    rows, copies = found.rows[:, :k], found.barred >= 0
    scores = higher_is_better(table.metric, found.scores[:, :k]).astype(np.float32)
    pairs = np.nonzero(copies)[0], table.ids[found.barred[copies]]
    return (scores, np.where(rows < 0, -1, table.ids[rows])), Filter(pairs=pairs)


def held_ids(shard: Index, ids: Ids) -> Flags:
    """Whether each id is that of an item."""
    return shard._state.table.find(ids) >= 0


def search_shard(
    shard: Index, queries: Vectors, k: int, only: Filter, recall: float, threads: int
) -> Answers:
    """`search` on checked arguments."""
    filters = [(np.arange(len(queries)), only)]
    return run.best(shard._writes.snapshot.parts, queries, k, recall, filters, threads)


def search_shard_within(
    shard: Index, queries: Vectors, threshold: float, only: Filter, recall: float, threads: int
) -> Listed:
    """`search_within` on checked arguments."""
    filters = [(np.arange(len(queries)), only)]
    return run.within(shard._writes.snapshot.parts, queries, threshold, recall, filters, threads)
